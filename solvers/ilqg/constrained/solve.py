"""Solves a constrained problem, and says what can be claimed for the answer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.constrained.feedback import constrained_policy, control_at, times_of
from dslc.solvers.ilqg.constrained.noise import is_additive, with_premium
from dslc.solvers.ilqg.constrained.optimum import Optimiser, Optimum
from dslc.solvers.ilqg.constrained.refinement import Level, Refiner, by_refiner, first_place
from dslc.solvers.ilqg.constrained.search import best_start
from dslc.solvers.ilqg.constrained.workspace import Workspace
from dslc.solvers.ilqg.continuous import LOCAL, simulated
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.realtime import solve_discrete
from dslc.solvers.ilqg.structure import is_convex
from dslc.solvers.interface import Check, Request, Result
from dslc.solvers.policy import Policy

_UNSIMULATED = ("The value is that of the plan; the policy has not been simulated with noise.",)
_METHOD = "iLQG with an interior-point method"
_ROUGH_STEPS, _NOISY_ROUNDS, _SETTLED = 100, 8, 3e-3
_DISCRETE_SHARE = 0.01  # of the tolerance, for a problem whose steps are fixed


def solve_constrained(problem: Problem, request: Request) -> Result:
    if is_additive(problem):
        result = by_refiner(problem, request, _solved)
    else:
        result = _with_noise_priced(problem, request)
    if request.check and "steps" in request.options and not is_random(problem):
        return simulated(problem, request, result, replaces=False)
    if is_random(problem) and result.error is not None:
        return simulated(problem, request, result, replaces=True)
    return replace(result, notes=_UNSIMULATED) if is_random(problem) else result


def _with_noise_priced(problem: Problem, request: Request) -> Result:
    """From the value without the constraints, since noise may be all that bounds the problem."""
    try:
        result = solve_discrete(
            replace(problem, constraints=()), replace(request, options={"steps": _ROUGH_STEPS})
        )
    except Unsolved:
        result = by_refiner(problem, request, _solved)
    for _ in range(_NOISY_ROUNDS):
        assert result.policy is not None
        before, priced = result.control, with_premium(problem, result.policy())
        result = by_refiner(priced, request, _solved)
        assert before is not None and result.control is not None
        if np.abs(result.control - before).max() <= _SETTLED * np.abs(before).max():
            break
    return result


def _solved(refiner: Refiner) -> Result:
    problem, request = refiner.problem, refiner.request
    steps = request.options.get("steps")
    if steps and not request.check:
        return _on_fixed_steps(refiner, steps, None)
    limit = refiner.limit(refiner.first())
    optimum, is_global = limit.fine.optimum, is_convex(problem)
    result = replace(
        _described(refiner, optimum, limit.value, first_place(optimum.path, refiner.form)),
        status="converged" if is_global else "local",
        error=limit.error,
        checks=_between_nodes(refiner, limit.fine),
        notes=() if is_global else (LOCAL,),
    )
    if steps:
        assert result.policy is not None
        fixed = _on_fixed_steps(refiner, steps, result.policy())
        result = replace(result, control=fixed.control, policy=fixed.policy, details=fixed.details)
    return result


def _on_fixed_steps(refiner: Refiner, steps: int, warm: Policy | None) -> Result:
    problem, request = refiner.problem, refiner.request
    times = np.arange(steps + 1.0) if refiner.form.is_free else mesh.even(problem, steps)
    refiner.optimiser = Optimiser(lambda cost: _DISCRETE_SHARE * request.allowed(cost))
    work = refiner.workspace(refiner.shares_of(times))
    best = refiner.feasible(best_start(problem, work, refiner.optimiser, warm or request.warm))
    place = first_place(best.path, refiner.form) if request.check else None
    return _described(refiner, best, best.cost, place)


def _described(refiner: Refiner, optimum: Optimum, value: float, place: Array | None) -> Result:
    problem, form, path = refiner.problem, refiner.form, optimum.path
    details: dict[str, float] = {
        "steps": len(path.z) - 1,
        "iterations": refiner.optimiser.iterations,
    }
    if problem.horizon_range is not None:
        details["horizon"] = float(times_of(path, form, refiner.window)[-1])
    states = path.z[:, : problem.x.size]

    def policy() -> Policy:
        memory = refiner.kernels.borrow(len(states) - 1)
        work = Workspace(memory, path.shares, refiner.window)
        built = constrained_policy(problem, work, optimum, value, place)
        refiner.kernels.give_back(memory)
        return built

    return Result(
        status="local",
        value=value,
        error=None,
        control=control_at(problem, path.z[0, form.x.size :] if place is None else place),
        policy=policy,
        method=_METHOD,
        details=details,
        region=np.stack([states.min(axis=0), states.max(axis=0)], axis=1),
    )


def _between_nodes(refiner: Refiner, level: Level) -> tuple[Check, ...]:
    if not (walls := refiner.form.of_kind("state")):
        return ()
    breaches = level.breaches[:, walls].max(axis=0)
    limit = refiner.form.rows[walls[int(breaches.argmax())]].limit
    assert limit is not None
    detail = f"between steps, `{limit.span.text}` is overstepped by at most this share of its size"
    return (Check("constraints", float(breaches.max()), refiner.leeway, detail),)
