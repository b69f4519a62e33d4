"""Solves by forward sampling, in any dimension.

    Feynman-Kac       no choices      V = E[S]
    Cole-Hopf         see compiler.cole_hopf      V = log E[exp(k S)]/k
    regression BSDE   otherwise       V = the cost of the fitted strategies, on fresh paths

All three first fit the value by regression. It steers the paths and takes out their variance.
"""

from __future__ import annotations

from dslc.compiler.failures import modes
from dslc.compiler.features import Feature, features, is_random
from dslc.compiler.problem import Problem
from dslc.compiler.timing import varies_in_time
from dslc.dsl.degree import depends
from dslc.dsl.model import Failure, Jump, Stop
from dslc.solvers.interface import Option, Request, Result, Solver

MOST_MODES = 16

_REFUSED = {
    *(Feature.CONTROLLED_NOISE, Feature.CONTROLLED_RATES, Feature.FREE_HORIZON),
    *(Feature.STATE_CONSTRAINT, Feature.CONTROL_CONSTRAINT, Feature.TERMINAL_CONSTRAINT),
}
_CHOICES = {Feature.OPTIMAL_STOP, Feature.ADVERSARIAL_STOP, Feature.ADVERSARIAL_FAILURE}
_ENDINGS = {Feature.DISCOUNT, Feature.EXIT, Feature.HAZARD_STOP}


def _refusal(problem: Problem) -> str | None:
    if not is_random(problem):
        return "nothing in the model is random"
    rules: list[Jump | Stop | Failure] = [*problem.jumps, *problem.stops, *problem.failures]
    effects = [*(jump.shift for jump in problem.jumps), *(rule.cost for rule in rules)]
    effects += [a for jump in problem.jumps if jump.size for a in jump.size.arguments]
    effects += [stop.trigger for stop in problem.stops if stop.trigger is not None]
    if any(depends(effect, problem.u) for effect in effects):
        return "a jump, a stop or a failure depends on the control"
    if problem.failures and len(modes(problem)) > MOST_MODES:
        return f"its failures combine in more than {MOST_MODES} ways"
    if problem.is_endless and _ENDINGS.isdisjoint(features(problem)):
        return "an infinite horizon needs a discount, an exit or a hazard"
    if problem.is_endless and not _CHOICES.isdisjoint(features(problem)):
        return "it cannot choose a time to stop over an infinite horizon"
    if problem.is_endless and varies_in_time(problem):
        return "with an infinite horizon the model must not depend on time"
    return None


def _run(problem: Problem, request: Request) -> Result:
    from dslc.solvers.path_integral.solve import solve

    return solve(problem, request)


SOLVER = Solver(
    name="path-integral",
    features=frozenset(Feature) - _REFUSED,
    options={
        "paths": Option(int, "paths that the value is fitted on", 10**9),
        "steps": Option(int, "time steps that the value is fitted at", 10**5),
    },
    refusal=_refusal,
    run=_run,
    uses_devices=True,
)
