"""What a grid's policy really costs, for when the grid's own value converges too slowly.

A ridge in the value leaves an error of first order in it. The policy's cost is stationary at the
optimum, so it is far closer.
"""

from __future__ import annotations

from dataclasses import dataclass

from dslc.compiler.problem import Problem
from dslc.solvers.grid.estimate import Estimate
from dslc.solvers.interface import Request
from dslc.solvers.policy import Policy

PILOT_WORK, MOST_WORK = 1.0, 30.0  # about core-seconds
HOPELESS = 6.0  # in tolerances, a pilot's bar that the most work would not bring down to one


@dataclass(frozen=True)
class Appraisal:
    value: float
    error: float
    paths: int


def is_appraisable(problem: Problem) -> bool:
    """Against an adversary, a policy's cost bounds the optimum from neither side."""
    opposed = any(stop.kind == "adversarially" for stop in problem.stops)
    return not opposed and all(failure.rate is not None for failure in problem.failures)


def appraise(
    problem: Problem, policy: Policy, optimum: Estimate, request: Request
) -> Appraisal | None:
    """None if the tolerance is out of reach, or the policy is plainly worse than the optimum."""
    from dslc.solvers.simulation import estimate

    allowed = request.allowed(float(optimum.value))
    for work in (PILOT_WORK, MOST_WORK):
        found = estimate(
            problem,
            policy,
            tolerance=allowed,
            seed=request.seed,
            work=work,
            progress=request.progress,
        )
        if found.value is None or found.error is None or found.error > HOPELESS * allowed:
            return None
        if found.value - found.error > optimum.value + optimum.error:
            return None
        if found.value + found.error < optimum.value - 3 * optimum.error:
            return None  # the paths have missed something rare that the grid sees
        if found.error <= request.allowed(found.value):
            return Appraisal(found.value, found.error, found.paths)
        allowed = 0.97 * request.allowed(found.value)
    return None
