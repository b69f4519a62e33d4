"""iLQG (Todorov and Li, 2005) on native kernels.

plant, kinks               the problem in the form that is iterated on
kernels, sweep, box        native code: forwards, derivatives, and backwards
discrete, descent          one discrete problem, and Newton's method on it
continuation, starts       what gets it past kinks, overflows and saddles
realtime                   the discrete problem that `steps` fixes
barrier                    what gets it past controls that saturate on an unstable path
refinement, continuous     the continuous-time problem, its error bar and its status
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import why_not_riccati
from dslc.dsl.errors import ModelError
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.scheme import INTEGRATORS
from dslc.solvers.interface import Option, Request, Result, Solver

_MOST_NUMBERS = 2**27  # in each of a few arrays


def _refusal(problem: Problem) -> str | None:
    return None if problem.u.size else "the model has no control to optimise"


@cache
def _method(is_discrete: bool) -> Callable[[Problem, Request], Result]:
    """Imported on first use, since it loads LLVM."""
    from dslc.solvers.ilqg import continuous, realtime

    return realtime.solve_discrete if is_discrete else continuous.solve_continuous


def _run(problem: Problem, request: Request) -> Result:
    steps = request.options.get("steps")
    if steps and steps * (problem.x.size + problem.u.size + 4) ** 2 > _MOST_NUMBERS:
        raise ModelError(f"{steps:,} steps of this model need too much memory", hint="use fewer")
    try:
        return _method(steps is not None and not request.check)(problem, request)
    except Unsolved as failure:
        if failure.ending == "unbounded" and why_not_riccati(problem) is None:
            raise ModelError(str(failure), problem.model.lines.get("running")) from None
        return Result("failed", None, None, None, None, "iLQG", notes=(f"iLQG failed: {failure}.",))


SOLVER = Solver(
    name="ilqg",
    features=frozenset(
        {
            *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE),
            *(Feature.JUMPS, Feature.JUMP_PAYMENTS),
            *(Feature.DISCOUNT, Feature.RISK, Feature.BOUNDS),
        }
    ),
    options={
        "steps": Option(int, "time steps of the policy; by default, as --tol needs", most=2**20),
        "integrator": Option(tuple(INTEGRATORS), "how the dynamics take a step"),
    },
    refusal=_refusal,
    run=_run,
)
