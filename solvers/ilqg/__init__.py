"""iLQG (Todorov and Li, 2005) on native kernels.

plant, kinks               the problem in the form that is iterated on
kernels, sweep, box        native code: forwards, derivatives, and backwards
discrete, descent          one discrete problem, and Newton's method on it
continuation, starts       what gets it past kinks, overflows and saddles
realtime                   the discrete problem that `steps` fixes
barrier                    what gets it past controls that saturate on an unstable path
refinement, continuous     the continuous-time problem, its error bar and its status
constrained                the same under constraints, or with a free horizon
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from dslc.compiler.features import Feature, features, is_random
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import why_not_riccati
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.scheme import INTEGRATORS
from dslc.solvers.interface import Option, Request, Result, Solver
from dslc.solvers.receding import Replanner

_MOST_NUMBERS = 2**27  # in each of a few arrays
# What a plan can promise only if nothing is random.
_EXACT = frozenset({Feature.STATE_CONSTRAINT, Feature.TERMINAL_CONSTRAINT, Feature.FREE_HORIZON})


def _refusal(problem: Problem) -> str | None:
    if not problem.u.size and problem.horizon_range is None:
        return "the model has no control to optimise"
    if is_random(problem) and (exact := _EXACT.intersection(features(problem))):
        return f"with noise or jumps, it cannot honour {min(f.value for f in exact)}"
    return None


def is_constrained(problem: Problem) -> bool:
    return bool(problem.constraints) or problem.horizon_range is not None


@cache
def _method(has_limits: bool, is_discrete: bool) -> Callable[[Problem, Request], Result]:
    """Imported on first use, since it loads LLVM."""
    if has_limits:
        from dslc.solvers.ilqg.constrained.solve import solve_constrained

        return solve_constrained
    from dslc.solvers.ilqg import continuous, realtime

    return realtime.solve_discrete if is_discrete else continuous.solve_continuous


def replanner(problem: Problem, options: Mapping[str, Any], marks: Array) -> Replanner:
    """For an Agent. `marks` are the times at which the data jump."""
    if is_constrained(problem):
        from dslc.solvers.ilqg.constrained.receding import ConstrainedPlanner

        return ConstrainedPlanner(problem, options, marks)
    from dslc.solvers.ilqg.receding import RecedingPlanner

    return RecedingPlanner(problem, options, marks)


def _run(problem: Problem, request: Request) -> Result:
    steps = request.options.get("steps")
    if steps and steps * (problem.x.size + problem.u.size + 4) ** 2 > _MOST_NUMBERS:
        raise ModelError(f"{steps:,} steps of this model need too much memory", hint="use fewer")
    try:
        is_discrete = steps is not None and not request.check
        return _method(is_constrained(problem), is_discrete)(problem, request)
    except Unsolved as failure:
        if failure.ending == "unbounded" and why_not_riccati(problem) is None:
            raise ModelError(str(failure), problem.model.lines.get("running")) from None
        is_infeasible = failure.ending == "infeasible"
        reason = (
            f"{str(failure)[0].upper()}{str(failure)[1:]}"
            if is_infeasible
            else f"iLQG failed: {failure}"
        )
        details = {"infeasible": True} if is_infeasible else {}
        return Result(
            "failed", None, None, None, None, "iLQG", notes=(f"{reason}.",), details=details
        )


SOLVER = Solver(
    name="ilqg",
    features=frozenset(
        {
            *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE),
            *(Feature.JUMPS, Feature.JUMP_PAYMENTS),
            *(Feature.DISCOUNT, Feature.RISK, Feature.BOUNDS, Feature.CONTROL_CONSTRAINT, *_EXACT),
        }
    ),
    options={
        "steps": Option(int, "time steps of the policy; by default, as --tol needs", most=2**20),
        "integrator": Option(tuple(INTEGRATORS), "how the dynamics take a step"),
    },
    refusal=_refusal,
    run=_run,
)
