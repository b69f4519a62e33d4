"""Solves just the discrete problem that the options fix, with as little overhead as can be."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from dslc.compiler.problem import Problem
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.continuation import minimise
from dslc.solvers.ilqg.descent import Goal
from dslc.solvers.ilqg.discrete import Discrete, Plan
from dslc.solvers.ilqg.feedback import policy_of, start_control
from dslc.solvers.ilqg.level import level_of, solve_afresh
from dslc.solvers.ilqg.scheme import Scheme
from dslc.solvers.ilqg.starts import Minimiser, guessed
from dslc.solvers.ilqg.structure import is_linear_quadratic
from dslc.solvers.interface import Request, Result
from dslc.solvers.policy import Policy

_PRECISION = 1e-7
_APPROXIMATE = ("The value is that of the quadratic model; the policy has not been simulated.",)


@dataclass
class _Bench:
    """What one call leaves for the next: memory and bound kernels, and no part of a solution."""

    discrete: Discrete
    guess: Plan
    minimiser: Minimiser
    start: tuple[float, bytes]


def solve_discrete(problem: Problem, request: Request) -> Result:
    steps, integrator = request.options["steps"], request.options.get("integrator", "rk4")
    # Each call takes a bench out of the list, so that threads never share one.
    idle: list[_Bench] = problem.remember(("ilqg benches", steps, integrator), list)
    bench = _prepared(problem, idle, steps, integrator)
    discrete = bench.discrete
    found = solve_afresh(
        discrete, problem, bench.guess, request.warm, bench.minimiser, request.allowed
    )
    plan, scheme = discrete.plan(gains=False), discrete.scheme
    idle.append(bench)
    is_approximate = discrete.plant.is_noisy and not is_linear_quadratic(problem)
    return Result(
        status="local",
        value=found.cost,
        error=None,
        control=start_control(problem, plan.controls[0].copy()),
        policy=partial(_policy, problem, scheme, plan, found.cost),
        method="iLQG",
        notes=_APPROXIMATE if is_approximate else (),
        details={"steps": steps, "integrator": integrator, "iterations": found.iterations},
    )


def _prepared(problem: Problem, idle: list[_Bench], steps: int, integrator: str) -> _Bench:
    start = problem.start_time, problem.start.tobytes()
    try:
        bench = idle.pop()
    except IndexError:
        times = mesh.even(problem, steps)
        discrete = Discrete(problem, Scheme(integrator, ends=1), times)
        minimiser = partial(minimise, goal=Goal(_PRECISION, hasty=True))
        return _Bench(discrete, guessed(problem, times), minimiser, start)
    if bench.start != start:
        if bench.start[0] != problem.start_time:
            bench.discrete.retime(problem, mesh.even(problem, steps))
        bench.guess, bench.start = guessed(problem, bench.discrete.times), start
    return bench


def _policy(problem: Problem, scheme: Scheme, plan: Plan, value: float) -> Policy:
    """The value model is too large to copy at every call, so it is found again here."""
    discrete = Discrete(problem, scheme, plan.times)
    discrete.load(plan)
    discrete.roll(0.0)
    found = minimise(discrete, Goal(10 * _PRECISION))
    return policy_of(problem, level_of(discrete, found), value, None)
