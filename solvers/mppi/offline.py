"""MPPI as a solver: a plan from the start, and what it really costs."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.solvers import choice, ilqg, simulation
from dslc.solvers.interface import Request, Result
from dslc.solvers.mppi.planner import Planner
from dslc.solvers.policy import Feedback, Policy, piecewise
from dslc.solvers.receding import NoPlan

ROUNDS_A_STAGE, MOST_STAGES = 25, 60
NARROWINGS = 6  # halvings of the spread, each once a stage gains nothing
SIMULATION_WORK = 20.0


def solve(problem: Problem, request: Request) -> Result:
    planner = Planner(problem, request.options, request.seed, request.device)
    try:
        with np.errstate(all="ignore"):
            plan, cost = _settled_plan(planner, request)
    except NoPlan as reason:
        return Result("failed", None, None, None, None, "MPPI", notes=(f"MPPI failed: {reason}.",))
    times = planner.rollouts.times.copy()
    control = nodes.clip(
        piecewise("plan", times, plan[:, None, :, None]), problem.lower, problem.upper
    )
    policy = Policy({problem.mode: Feedback(control)}, times)
    details = {
        "paths": planner.rollouts.costs.size,
        "steps": len(plan),
        "rounds": planner.rounds,
        "effective_samples": planner.effective_samples,
    }
    sampled = Result("local", cost, None, plan[0], lambda: policy, "MPPI", details=details)
    if "steps" in request.options and not request.check:
        return sampled
    candidates = [_with_feedback(problem, request, sampled, policy)]
    if candidates[0] is None or (candidates[0].value or 0) > cost - request.allowed(cost):
        candidates.append(_as_simulated(problem, request, sampled, policy))
    return min(filter(None, candidates), key=lambda r: (r.status == "failed", r.value))


def _settled_plan(planner: Planner, request: Request) -> tuple[Array, float]:
    """The best sequence that any stage's last round tried, with its cost on the planner's steps."""
    problem, rollouts, began = planner.problem, planner.rollouts, time.perf_counter()
    planner.begin(problem.start_time, problem.end, problem.start)
    best, least, narrowed = planner.plan.copy(), math.inf, 0
    for stage in range(MOST_STAGES):
        for _ in range(ROUNDS_A_STAGE):
            planner.improve()
        request.progress(
            "sampling control sequences", max(stage / MOST_STAGES, narrowed / NARROWINGS)
        )
        if planner.least > least - request.allowed(planner.least):
            narrowed += 1
            rollouts.spreads /= 2
        if planner.least < least:
            winner = np.flatnonzero(rollouts.costs.ravel() == planner.least)[0]
            best, least = rollouts.tried.reshape(*best.shape, -1)[..., winner].copy(), planner.least
        if narrowed == NARROWINGS or time.perf_counter() - began > (request.budget or 30) / 2:
            break
    return best, least


def _with_feedback(
    problem: Problem, request: Request, sampled: Result, policy: Policy
) -> Result | None:
    """Sampling finds the valley; where the model allows, iLQG finds its floor and a feedback law."""
    if choice.refusal(ilqg.SOLVER, problem):
        return None
    polished = ilqg.SOLVER.run(problem, replace(request, options={}, warm=policy))
    if polished.status == "failed":
        return None
    return replace(polished, method="MPPI, polished by iLQG", details=sampled.details)


def _as_simulated(problem: Problem, request: Request, sampled: Result, policy: Policy) -> Result:
    assert sampled.value is not None
    tolerance = request.allowed(sampled.value) / 2
    found = simulation.estimate(
        problem,
        policy,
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
