"""`--solver mppi`: sampled control sequences, averaged by their costs."""

from __future__ import annotations

from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.solvers.ilqg.scheme import INTEGRATORS
from dslc.solvers.interface import Option, Request, Result, Solver


def _refusal(problem: Problem) -> str | None:
    return None if problem.u.size else "the model has no control to optimise"


def _run(problem: Problem, request: Request) -> Result:
    from dslc.solvers.mppi.offline import solve

    return solve(problem, request)


SOLVER = Solver(
    name="mppi",
    features=frozenset(
        {
            *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE),
            *(Feature.JUMPS, Feature.JUMP_PAYMENTS, Feature.STATE_RATES, Feature.CONTROLLED_RATES),
            *(Feature.DISCOUNT, Feature.BOUNDS, Feature.PERIODIC_STATES, Feature.EXIT),
        }
    ),
    options={
        "paths": Option(int, "control sequences tried in each round", most=2**18),
        "steps": Option(int, "time steps of a plan", most=2000),
        "integrator": Option(tuple(INTEGRATORS), "how the dynamics take a step"),
        "temperature": Option(float, "the cost by which a sample's weight falls e-fold"),
        "spread": Option(float, "the standard deviation of each step's perturbation"),
    },
    refusal=_refusal,
    run=_run,
    uses_devices=True,
)
