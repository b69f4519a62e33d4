"""Fits a policy, values it on fresh paths, and says how much of its optimality is shown."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dslc.compiler import cole_hopf
from dslc.compiler.features import rates
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.solvers.blas import one_blas_thread
from dslc.solvers.interface import CONFIDENCE, Request, Result
from dslc.solvers.path_integral import single_pass
from dslc.solvers.path_integral.cloud import new_seed
from dslc.solvers.path_integral.duality import dual_bound
from dslc.solvers.path_integral.scouts import Scouts
from dslc.solvers.path_integral.steps import Dynamics
from dslc.solvers.path_integral.strategy import has_decisions, is_steered
from dslc.solvers.path_integral.tilted import tilted
from dslc.solvers.path_integral.times import at_start
from dslc.solvers.path_integral.training import Trained, Trainer
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import simulate
from dslc.solvers.simulation.refine import Goal, converge
from dslc.solvers.simulation.step import FEW_STATES
from dslc.solvers.simulation.verdict import Finding

COLE_HOPF, FEYNMAN_KAC, BSDE = "Cole-Hopf", "Feynman-Kac", "regression BSDE"
WORK = 55.0  # roughly core-seconds, for the fresh paths
MORE_WORK = 4.0  # times as much, where that is cheap and would meet the tolerance
ASTRAY = 0.25  # of the size of the cost
AIM = 0.9  # of the allowed error
FEWEST_EFFECTIVE = 100


def solve(problem: Problem, request: Request) -> Result:
    options = request.options
    is_fixed = not request.check and "steps" in options
    with np.errstate(all="ignore"):
        if is_fixed and "paths" in options and single_pass.applies(problem):
            return single_pass.run(problem, request)
        return _solved(problem, request, is_fixed)


def _solved(problem: Problem, request: Request, is_fixed: bool) -> Result:
    began, method = time.perf_counter(), method_for(problem)
    passive = cole_hopf.transform(problem).passive if method == COLE_HOPF else None
    fitting = dict(request.options)
    # Where the value is an expectation, the paths that were asked for go to it, and none is stored.
    paths = None if method == BSDE else fitting.pop("paths", None)
    with one_blas_thread():
        trainer = Trainer(_steered_by_drift(problem), replace(request, options=fitting), passive)
        trained = trainer.run()
    result = unchecked(trained, method)
    if result.status == "failed" or (is_fixed and method == BSDE):
        return result
    sampled, policy = tilted(passive, trained.policy) if passive else (problem, trained.policy)
    if is_fixed:
        return _by_fixed_steps(result, sampled, policy, request)
    work = WORK if request.budget is None else request.budget - (time.perf_counter() - began)
    goal = Goal(None, max(min(work, WORK), 0.2), request.seed, request.progress, True, paths)
    goal = replace(goal, least_steps=_least_steps(problem), device=request.device)
    found = _on_fresh_paths(sampled, policy, goal, request.allowed, trained.value)
    if found.fault:
        return failure(method, found.fault)
    result = _with_value(result, found, _notes(problem, trained.policy, method))
    if method == BSDE:
        return _with_dual_bound(result, trainer, trained)
    dynamics = trainer.dynamics[problem.mode]
    if not trainer.scouts and dynamics.noises and nodes.vanishes((passive or problem).risk):
        trainer.scouts = Scouts(Dynamics(passive or problem), trained.mesh, trainer.random)
    return _with_unseen(result, trainer, trained, trainer.scouts) if trainer.scouts else result


def _steered_by_drift(problem: Problem) -> Problem:
    """Without the control where today's params leave it no effect, as in `0*u dW`."""
    if not problem.u.size:
        return problem
    kept = {name: getattr(problem, name) for name in ("controls", "drift", "running", "applied")}
    found = problem.remember("steered", lambda: replace(problem.rewritten({problem.u: 0}), **kept))
    return found.starting(problem.start_time, problem.start)


def _least_steps(problem: Problem) -> int:
    """Where the hedge is of first order, its variance falls with the step, which costs nothing."""
    if problem.x.size <= FEW_STATES or rates(problem):
        return 128
    return 1536 if any(stop.dates is None for stop in problem.stops) else 512


def failure(method: str, reason: str) -> Result:
    return Result("failed", None, None, None, None, method, notes=(reason,))


def method_for(problem: Problem) -> str:
    if has_decisions(problem):
        return BSDE
    if is_steered(problem) and cole_hopf.why_not_cole_hopf(problem) is None:
        return COLE_HOPF
    return BSDE if problem.u.size else FEYNMAN_KAC


def unchecked(trained: Trained, method: str) -> Result:
    """The fit's own value, with no error bar."""
    if not math.isfinite(trained.value + trained.control.sum()):
        reason = (
            "The fit has no value at the start: the model is undefined or overflows along paths."
        )
        return failure(method, reason)
    level = trained.level
    details = {"steps": len(trained.mesh) - 1, "paths": level.paths, "features": trained.features}
    return Result(
        "local",
        trained.value,
        None,
        trained.control,
        lambda: trained.policy,
        method,
        details=details,
        region=trained.region,
    )


def _by_fixed_steps(result: Result, problem: Problem, policy: Policy, request: Request) -> Result:
    found = simulate(problem, policy, seed=request.seed, device=request.device, **request.options)
    if found.fault:
        return failure(result.method, found.fault)
    spread = float(problem.risk) * (found.certainty_error or 0) / CONFIDENCE
    details = {**result.details, **_sample(found.paths, found.steps, spread)}
    value = found.mean if found.certainty_equivalent is None else found.certainty_equivalent
    return replace(result, value=value, details=details)


def _with_value(result: Result, found: Finding, notes: list[str]) -> Result:
    verdict, fitted = found.verdict, result.value or 0.0
    sample = _sample(found.paths, found.course.steps, found.score.caution * verdict.stderr)
    result = replace(
        result,
        status="local" if result.method == BSDE else "converged",
        value=verdict.value,
        error=verdict.error,
        notes=tuple(notes),
        details={**result.details, **sample},
    )
    if (effective := sample["effective_sample_size"]) < min(FEWEST_EFFECTIVE, found.paths / 2):
        reason = f"Only {effective} of {found.paths:,} paths carry the weight."
        return replace(result, status="failed", notes=(reason, *notes))
    scale = abs(verdict.value) + math.sqrt(found.tally.gauges["paid"].variance[0])
    if result.status == "local" and abs(fitted - verdict.value) > ASTRAY * scale + verdict.error:
        reason = "The regression did not settle: its strategies do not cost what it foresaw."
        return replace(result, status="failed", notes=(reason, *notes), gave_up=True)
    return result


def _with_unseen(result: Result, trainer: Trainer, trained: Trained, scouts: Scouts) -> Result:
    """Widens the bar by what the scouts find where the fresh paths did not go."""
    slope = trained.policy.modes[trainer.problem.mode].gradient
    assert slope and result.value is not None and result.error is not None
    unseen = scouts.unseen(slope, trained.mesh, result.value, result.details["fresh_paths"])
    if unseen < trainer.request.allowed(result.value):
        return replace(result, error=result.error + unseen)
    reason = "The value depends on rare paths that the fitted sampler does not reach."
    return replace(result, status="failed", error=None, notes=(reason, *result.notes))


def _with_dual_bound(result: Result, trainer: Trainer, trained: Trained) -> Result:
    problem = trainer.problem
    value, seed = trained.policy.modes[problem.mode].value, new_seed(trainer.random)
    bound = None if value is None else dual_bound(problem, value, trained.mesh, seed)
    if bound is None or result.value is None:
        return result
    gap, bound = abs(bound - result.value), problem.sign * bound
    note = (
        f"By duality, no stopping rule on these steps beats {bound:.6g}, which is {gap:.2g} away."
    )
    return replace(
        result, notes=(*result.notes, note), details={**result.details, "dual_bound": bound}
    )


def _on_fresh_paths(
    problem: Problem, policy: Policy, goal: Goal, allowed: Callable[[float], float], guess: float
) -> Finding:
    """Twice, if the guess allowed too much, or if the work was cheaper than counted."""

    def aiming_at(value: float, work: float) -> Finding:
        aim = replace(goal, tolerance=AIM * allowed(value), work=work)
        return converge(problem, policy, (), aim)

    began = time.process_time()
    found = aiming_at(guess, goal.work)
    if found.fault or found.verdict.error <= allowed(found.verdict.value):
        return found
    value, error = found.verdict.value, found.verdict.error
    if error <= AIM * allowed(guess):
        return aiming_at(value, goal.work)
    is_cheap = (time.process_time() - began) * MORE_WORK < goal.work
    is_near = error < math.sqrt(MORE_WORK) * allowed(value)
    return aiming_at(value, MORE_WORK * goal.work) if is_cheap and is_near else found


def _sample(paths: int, steps: int, spread: float) -> dict[str, int]:
    """`spread` is the relative standard error of the mean weight."""
    effective = round(paths / (1 + paths * spread**2))
    return {"fresh_paths": paths, "fresh_steps": steps, "effective_sample_size": effective}


def _notes(problem: Problem, policy: Policy, method: str) -> list[str]:
    notes = []
    if method == BSDE and problem.u.size and (why := cole_hopf.why_not_cole_hopf(problem)):
        notes.append(f"Cole-Hopf does not apply: {why}.")
    decisions = policy.modes[problem.mode].decisions
    for failure in (failure for failure in problem.failures if failure.rate is None):
        if at_start(problem, decisions[failure.span]).item() >= 0:
            notes.append(f"The adversary fails `{failure.name}` at once.")
    return notes
