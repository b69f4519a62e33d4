"""Finite differences with policy iteration, for up to three continuous states.

min(max(V_t + min_u H - discount V, floor - V), ceiling - V) = 0

terrain, axes, lattice   walls and landmarks from structure; the nodes
scheme, jumps, payoffs   the discrete Hamiltonian and the obstacles, as kernels
equation, march, sweeps  one grid's solution: BDF2 in time, policy iteration, linear solves
survey, refine           the domain from where paths go; extrapolation and the error bar
tables, frontier         the policy
"""

from __future__ import annotations

from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.solvers.interface import Request, Result, Solver

_UNSUPPORTED = {Feature.FREE_HORIZON, Feature.TERMINAL_CONSTRAINT, Feature.CONTROL_CONSTRAINT}


def _refusal(problem: Problem) -> str | None:
    from dslc.solvers.grid.limits import refusals

    return problem.remember("grid refusal", lambda: next(refusals(problem), None))


def _run(problem: Problem, request: Request) -> Result:
    from dslc.solvers.grid.run import run

    return run(problem, request)


SOLVER = Solver("grid", frozenset(Feature) - _UNSUPPORTED, {}, _refusal, _run)
