"""MPPI as a solver: a plan from the start, and what it really costs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints
from dslc.dsl import nodes
from dslc.solvers import choice, ilqg, simulation
from dslc.solvers.interface import Request, Result
from dslc.solvers.mppi.planner import Planner
from dslc.solvers.policy import Feedback, Policy, piecewise
from dslc.solvers.receding import NoPlan

ROUNDS_A_STAGE, MOST_STAGES = 25, 60
NARROWINGS = 6  # halvings of the spread, each once a stage gains nothing
SIMULATION_WORK = 20.0


def solve(problem: Problem, request: Request) -> Result:
    planner = Planner(problem, request.options, breakpoints(problem), request.seed, request.device)
    try:
        with np.errstate(all="ignore"):
            *earlier, sampled = _improvements(planner, request)
    except NoPlan as reason:
        return Result("failed", None, None, None, None, "MPPI", notes=(f"MPPI failed: {reason}.",))
    if "steps" in request.options and not request.check:
        return sampled
    cost = sampled.value or 0.0
    candidates = list(filter(None, [_with_feedback(problem, request, sampled)]))
    if not candidates or (candidates[0].value or 0) > cost - request.allowed(cost):
        candidates.append(_as_simulated(problem, request, sampled))
    # The best plan may cut through a wall between two steps, where a rougher one keeps clear.
    while problem.stops and not is_random(problem) and earlier:
        if min(found.value or 0.0 for found in candidates) <= (earlier[-1].value or 0.0):
            break
        candidates.append(_as_simulated(problem, request, earlier.pop()))
    return min(candidates, key=lambda r: (r.status == "failed", r.value))


def _improvements(planner: Planner, request: Request) -> Iterator[Result]:
    """The best sequence of each stage's last round, whenever it beats all before it."""
    problem, began = planner.problem, time.perf_counter()
    planner.begin(problem.start_time, problem.end, problem.start)
    least, narrowed = math.inf, 0
    for stage in range(MOST_STAGES):
        for _ in range(ROUNDS_A_STAGE):
            planner.improve()
        request.progress(
            "sampling control sequences", max(stage / MOST_STAGES, narrowed / NARROWINGS)
        )
        if planner.least > least - request.allowed(planner.least):
            narrowed += 1
            planner.rollouts.spreads /= 2
        if planner.least < least:
            least = planner.least
            yield _best_sample(planner)
        if narrowed == NARROWINGS or time.perf_counter() - began > (request.budget or 30) / 2:
            break


def _best_sample(planner: Planner) -> Result:
    """With its cost on the planner's steps."""
    problem, rollouts = planner.problem, planner.rollouts
    winner = np.flatnonzero(rollouts.costs.ravel() == planner.least)[0]
    plan = rollouts.tried.reshape(*planner.plan.shape, -1)[..., winner].copy()
    times = rollouts.times.copy()
    control = nodes.clip(
        piecewise("plan", times, plan[:, None, :, None]), problem.lower, problem.upper
    )
    policy = Policy({problem.mode: Feedback(control)}, times)
    details = {
        "paths": rollouts.costs.size,
        "steps": len(plan),
        "rounds": planner.rounds,
        "effective_samples": planner.effective_samples,
    }
    return Result("local", planner.least, None, plan[0], lambda: policy, "MPPI", details=details)


def _with_feedback(problem: Problem, request: Request, sampled: Result) -> Result | None:
    """Sampling finds the valley; iLQG, where it applies, finds its floor and a feedback."""
    if choice.refusal(ilqg.SOLVER, problem):
        return None
    assert sampled.policy is not None
    polished = ilqg.SOLVER.run(problem, replace(request, options={}, warm=sampled.policy()))
    if polished.status == "failed":
        return None
    return replace(polished, method="MPPI, polished by iLQG", details=sampled.details)


def _as_simulated(problem: Problem, request: Request, sampled: Result) -> Result:
    assert sampled.value is not None and sampled.policy is not None
    tolerance = request.allowed(sampled.value) / 2
    found = simulation.estimate(
        problem,
        sampled.policy(),
        tolerance=tolerance,
        seed=request.seed,
        work=SIMULATION_WORK,
        progress=request.progress,
    )
    if found.fault:
        return replace(sampled, status="failed", notes=(found.fault,))
    note = "The policy is a plan with no feedback; `dslc.Agent` replans as the state moves."
    return replace(
        sampled, value=found.value, error=found.error, region=found.region, notes=(note,)
    )
