"""Fits a policy, values it on fresh paths, and says how much of its optimality is shown."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dslc.compiler import cole_hopf
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.evaluate import evaluate
from dslc.solvers.interface import Request, Result
from dslc.solvers.path_integral.strategy import has_decisions
from dslc.solvers.path_integral.tilted import tilted
from dslc.solvers.path_integral.training import Trained, Trainer, at_start
from dslc.solvers.policy import Policy
from dslc.solvers.simulation.refine import Finding, Goal, converge

COLE_HOPF, FEYNMAN_KAC, BSDE = "Cole-Hopf", "Feynman-Kac", "regression BSDE"
WORK = 25.0  # roughly core-seconds, for the fresh paths
AIM = 0.75  # of the allowed error
FEWEST_EFFECTIVE = 100


def solve(problem: Problem, request: Request) -> Result:
    began = time.perf_counter()
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        trained = Trainer(problem, request).run()
        if not request.check and "steps" in request.options:
            return unchecked(trained, BSDE)
        work = WORK if request.budget is None else request.budget - (time.perf_counter() - began)
        return _valued(problem, request, trained, max(min(work, WORK), 0.2))


def method_for(problem: Problem) -> str:
    if has_decisions(problem):
        return BSDE
    if cole_hopf.why_not_cole_hopf(problem) is None:
        if problem.u.size or not nodes.vanishes(problem.risk):
            return COLE_HOPF
    return BSDE if problem.u.size else FEYNMAN_KAC


def unchecked(trained: Trained, method: str) -> Result:
    """The fit's own value, with no error bar."""
    if not math.isfinite(trained.value + trained.control.sum()):
        reason = (
            "The fit has no value at the start: the model is undefined or overflows along paths."
        )
        return Result("failed", None, None, None, None, method, notes=(reason,))
    level = trained.level
    details = {"steps": level.steps, "paths": level.paths, "features": trained.features}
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


def _valued(problem: Problem, request: Request, trained: Trained, work: float) -> Result:
    method = method_for(problem)
    result = unchecked(trained, method)
    if result.status == "failed":
        return result
    sampled, policy = problem, trained.policy
    if method == COLE_HOPF:
        sampled, policy = tilted(cole_hopf.transform(problem).passive, policy)
    found = _on_fresh_paths(sampled, policy, request, trained.value, work)
    if found.fault:
        return Result("failed", None, None, None, None, method, notes=(found.fault,))
    effective = _effective_size(found)
    details: dict[str, Any] = {"fresh_paths": found.paths, "fresh_steps": found.course.steps}
    result = replace(
        result,
        status="local" if method == BSDE else "converged",
        value=found.verdict.value,
        error=found.verdict.error,
        notes=tuple(_notes(problem, trained.policy, method)),
        details={**result.details, **details, "effective_sample_size": round(effective)},
    )
    if effective < FEWEST_EFFECTIVE:
        reason = f"Only {effective:.0f} of {found.paths:,} paths carry the weight."
        return replace(result, status="failed", notes=(reason, *result.notes))
    return result


def _on_fresh_paths(
    problem: Problem, policy: Policy, request: Request, guess: float, work: float
) -> Finding:
    """Twice, if the first value shows that the guess allowed too much."""

    def aiming_at(value: float) -> Finding:
        goal = Goal(AIM * request.allowed(value), work, request.seed, request.progress, True)
        return converge(problem, policy, (), goal)

    found = aiming_at(guess)
    if found.fault or found.verdict.error <= request.allowed(found.verdict.value):
        return found
    was_met = found.verdict.error <= AIM * request.allowed(guess)
    return aiming_at(found.verdict.value) if was_met else found


def _effective_size(found: Finding) -> float:
    """The number of equally weighted paths that would be as precise."""
    spread = found.score.caution * found.verdict.stderr
    return found.paths / (1 + found.paths * spread**2)


def _notes(problem: Problem, policy: Policy, method: str) -> list[str]:
    notes = []
    if method == BSDE and problem.u.size and (why := cole_hopf.why_not_cole_hopf(problem)):
        notes.append(f"Cole-Hopf does not apply: {why}.")
    decisions = policy.modes[problem.mode].decisions
    for failure in (failure for failure in problem.failures if failure.rate is None):
        if evaluate([decisions[failure.span]], at_start(problem))[0].item() >= 0:
            notes.append(f"The adversary fails `{failure.name}` at once.")
    return notes
