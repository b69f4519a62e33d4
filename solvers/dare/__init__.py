"""DARE: a neural network for the value function, trained on the HJB equation.

equation, controls         the one residual, and the control that minimises it
domain, paths              where closed-loop paths go, which is where the network is trained
fast                       the default recipe: its steps, and when its networks widen
chart, smoothing, wealth   what its value is made of, beside the `network`
linearisation, marquardt   its rows of least squares, and their solution
published                  the paper's recipe and its two baselines
training                   the one loop
evidence, costing, outcome the error bar, the status and the policy
"""

from __future__ import annotations

from dslc.compiler.failures import modes
from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.compiler.timing import varies_in_time
from dslc.solvers.interface import Option, Request, Result, Solver

RECIPES = ("fast", "paper", "dgm-mlp", "dgm-lstm")
MOST_MODES, MOST_STATES, MOST_SIZE_ENTRIES = 16, 300, 2


def _refusal(problem: Problem) -> str | None:
    from dslc.solvers.dare.controls import why_not_minimised

    if problem.x.size > MOST_STATES:
        return f"it takes up to {MOST_STATES} states"
    if any(stop.dates is not None for stop in problem.stops):
        return "it cannot honour stopping on given dates"
    if problem.is_endless and float(problem.discount) <= 0:
        return "it needs a positive discount for an infinite horizon"
    if problem.is_endless and varies_in_time(problem):
        return "it cannot honour an infinite horizon in a model that depends on `t`"
    if any(jump.size and jump.size.symbol.size > MOST_SIZE_ENTRIES for jump in problem.jumps):
        return f"it takes jump sizes of up to {MOST_SIZE_ENTRIES} entries"
    if any(limit.equality for limit in problem.constraints):
        return "it cannot honour an equality constraint"
    if len(modes(problem)) > MOST_MODES:
        return f"it takes up to {MOST_MODES} combinations of failures"
    return problem.remember("dare refusal", lambda: why_not_minimised(problem))


def _run(problem: Problem, request: Request) -> Result:
    from dslc.solvers.dare.training import solve

    return solve(problem, request)


SOLVER = Solver(
    name="dare",
    features=frozenset(Feature)
    - {
        *(Feature.FREE_HORIZON, Feature.REFLECTION),
        *(Feature.CONTROL_CONSTRAINT, Feature.TERMINAL_CONSTRAINT),
    },
    options={
        "recipe": Option(RECIPES, "the networks, the loss and the optimiser"),
        "prior": Option(("ilqg", "none"), "where the first policy comes from"),
        "budget": Option(float, "seconds of training at most"),
        "callback": Option("function", "called after each step; returning True stops training"),
    },
    refusal=_refusal,
    run=_run,
    uses_devices=True,
)
