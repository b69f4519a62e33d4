"""Solves the continuous-time problem, and says what can be claimed for the answer."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from dslc.compiler.problem import Problem
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.barrier import limit_inside
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.feedback import policy_of, sharpened, start_control, start_place
from dslc.solvers.ilqg.refinement import Limit, Refiner
from dslc.solvers.ilqg.structure import is_convex, is_linear_quadratic
from dslc.solvers.interface import Request, Result
from dslc.solvers.policy import Policy

_APPROXIMATE_HALVINGS = 3  # where the value model is only a guide to the policy
_SIMULATION_WORK = 20.0
LOCAL = "iLQG finds a local optimum; another `guess` may lead to a better one."
_SIMULATED = "The value is the simulated cost of this policy, which need not be the best."


def solve_continuous(problem: Problem, request: Request) -> Result:
    refiner = Refiner(problem, request)
    is_approximate = refiner.plant.is_noisy and not is_linear_quadratic(problem)
    limit = _limit(refiner, _APPROXIMATE_HALVINGS if is_approximate else np.inf)
    result = _from_limit(problem, limit)
    if "steps" in request.options:
        result = _on_fixed_steps(result, refiner, request.options["steps"])
    if is_approximate or "steps" in request.options:
        result = simulated(problem, request, result, is_approximate)
    return result


def _limit(refiner: Refiner, most_halvings: float) -> Limit:
    """With a barrier's help where the iteration crawls."""
    try:
        limit = refiner.limit(refiner.first(), most_halvings)
    except Unsolved as failure:
        if failure.ending == "unbounded" or (inside := limit_inside(refiner)) is None:
            raise
        return inside
    if limit.fine.descent.ending == "exhausted" and (inside := limit_inside(refiner)):
        is_sound = inside.error <= refiner.request.allowed(inside.value)
        if is_sound and inside.value - inside.error <= limit.value + limit.error:
            return inside
    return limit


def _from_limit(problem: Problem, limit: Limit) -> Result:
    @cache
    def policy() -> Policy:
        level = sharpened(limit.fine, limit.coarse, limit.order)
        return policy_of(problem, level, limit.value, limit.place)

    times, states = limit.fine.plan.times, limit.fine.plan.states
    is_global = is_linear_quadratic(problem) or is_convex(problem)
    visited = np.stack([states.min(axis=0), states.max(axis=0)], axis=1)
    return Result(
        status="converged" if is_global else "local",
        value=limit.value,
        error=limit.error,
        control=start_control(problem, limit.place),
        policy=policy,
        method="iLQG",
        notes=() if is_global else (LOCAL,),
        details={"steps": len(times) - 1, "iterations": limit.iterations},
        region=None if is_linear_quadratic(problem) else visited,
    )


def _on_fixed_steps(result: Result, refiner: Refiner, steps: int) -> Result:
    problem = refiner.problem
    assert result.policy is not None and result.value is not None
    level = refiner.afresh(mesh.even(problem, steps), warm=result.policy())
    place = np.clip(start_place(level.plan), refiner.plant.lower, refiner.plant.upper)
    policy = policy_of(problem, level, result.value, place)
    details = {**result.details, "steps": steps}
    control = start_control(problem, place)
    return replace(result, control=control, policy=lambda: policy, details=details)


def simulated(problem: Problem, request: Request, result: Result, replaces: bool) -> Result:
    """With the policy's real cost as the value if it `replaces` it, or else inside the bar."""
    from dslc.solvers.simulation import estimate

    assert result.policy is not None and result.value is not None and result.error is not None
    value, work = result.value, min(request.budget or np.inf, _SIMULATION_WORK)
    for _ in range(2):  # again if the real cost is so much nearer zero that it needs a finer bar
        tolerance = request.allowed(value) * (0.9 if replaces else 0.4)
        found = estimate(
            problem,
            result.policy(),
            tolerance=tolerance,
            seed=request.seed,
            work=work,
            progress=request.progress,
        )
        if found.value is None or found.error is None:
            notes = (found.fault or "The policy cannot be simulated.",)
            return replace(result, status="failed", value=None, error=None, notes=notes)
        value = found.value
        if not request.allowed(value) < found.error <= tolerance:
            break
    counted = replace(result, details={**result.details, "paths": found.paths})
    if replaces:
        notes = (_SIMULATED,)
        return replace(counted, value=value, error=found.error, notes=notes, region=found.region)
    assert found.error is not None
    return replace(counted, error=max(result.error, abs(value - result.value) + found.error))
