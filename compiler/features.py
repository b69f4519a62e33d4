"""Lists what a problem uses, so that a solver that has not declared a feature refuses it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.degree import depends, is_zero
from dslc.dsl.errors import Span
from dslc.dsl.model import Control
from dslc.dsl.nodes import Node, vanishes


class Feature(Enum):
    """Each value completes the sentence "this solver cannot honour ..."."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are looked up often

    NOISE = "noise"
    STATE_NOISE = "noise that depends on the state"
    CONTROLLED_NOISE = "noise that depends on the control"
    JUMPS = "jumps"
    STATE_RATES = "a rate that depends on the state"
    CONTROLLED_RATES = "a rate that depends on the control"
    JUMP_PAYMENTS = "payments at jumps"
    DISCOUNT = "a discount"
    RISK = "risk aversion"
    ENDLESS = "an infinite horizon"
    FREE_HORIZON = "a free horizon (`horizon free`)"
    BOUNDS = "control bounds"
    FINITE_CONTROLS = "a finite set of controls"
    INTEGER_STATES = "integer states"
    PERIODIC_STATES = "periodic states"
    EXIT = "`stop when`"
    OPTIMAL_STOP = "`stop optimally`"
    ADVERSARIAL_STOP = "`stop adversarially`"
    HAZARD_STOP = "`stop at rate`"
    HAZARD_FAILURE = "`fail ... at rate`"
    ADVERSARIAL_FAILURE = "`fail ... adversarially`"
    STATE_CONSTRAINT = "a `constraint` on the state"
    CONTROL_CONSTRAINT = "a `constraint` that holds a control"
    TERMINAL_CONSTRAINT = "a `terminal constraint`"
    REFLECTION = "a reflecting barrier (`reflect`)"


_STOPS = {
    "when": Feature.EXIT,
    "optimally": Feature.OPTIMAL_STOP,
    "adversarially": Feature.ADVERSARIAL_STOP,
    "rate": Feature.HAZARD_STOP,
}
_STATES = {"integer": Feature.INTEGER_STATES, "periodic": Feature.PERIODIC_STATES}
RANDOM = frozenset({Feature.NOISE, Feature.JUMPS, Feature.HAZARD_STOP, Feature.HAZARD_FAILURE})


def features(problem: Problem) -> dict[Feature, Span | None]:
    """Each feature that the problem uses, with today's params, and the line that first uses it."""
    return problem.remember("features", lambda: dict(reversed(list(_uses(problem)))))


def is_random(problem: Problem) -> bool:
    return not RANDOM.isdisjoint(features(problem))


def is_bounded(control: Control) -> bool:
    ends = (control.lower, control.upper)
    return any(end.value is None or np.isfinite(end.value).any() for end in ends)


def _uses(problem: Problem) -> Iterator[tuple[Feature, Span | None]]:
    lines, x, u = problem.model.lines, problem.x, problem.u
    for feature, used, line in [
        (Feature.NOISE, not is_zero(problem.diffusion), "noise"),
        (Feature.STATE_NOISE, depends(problem.diffusion, x), "noise"),
        (Feature.CONTROLLED_NOISE, depends(problem.diffusion, u), "noise"),
        (Feature.DISCOUNT, not vanishes(problem.discount), "discount"),
        (Feature.ENDLESS, problem.is_endless, "horizon"),
        (Feature.FREE_HORIZON, problem.horizon_range is not None, "horizon"),
    ]:
        if used:
            yield feature, lines.get(line)
    yield from ((_STATES[s.kind], s.span) for s in problem.states if s.kind in _STATES)
    for control in problem.controls:
        if control.choices is not None:
            yield Feature.FINITE_CONTROLS, control.span
        elif is_bounded(control):
            yield Feature.BOUNDS, control.span
    for jump in problem.jumps:
        yield Feature.JUMPS, jump.span
        if not is_zero(jump.cost):
            yield Feature.JUMP_PAYMENTS, jump.span
    yield from ((_STOPS[stop.kind], stop.span) for stop in problem.stops)
    for failure in problem.failures:
        by_chance = failure.rate is not None
        yield Feature.HAZARD_FAILURE if by_chance else Feature.ADVERSARIAL_FAILURE, failure.span
    chances = rates(problem)
    yield from ((Feature.STATE_RATES, span) for rate, span in chances if depends(rate, x))
    yield from ((Feature.CONTROLLED_RATES, span) for rate, span in chances if depends(rate, u))
    if not vanishes(problem.risk) and (chances or not is_zero(problem.diffusion)):
        yield Feature.RISK, lines.get("risk", lines.get("terminal"))
    for limit in problem.constraints:
        path = Feature.CONTROL_CONSTRAINT if depends(limit.margin, u) else Feature.STATE_CONSTRAINT
        kinds = {"terminal": Feature.TERMINAL_CONSTRAINT, "reflect": Feature.REFLECTION}
        yield kinds.get(limit.kind, path), limit.span


def rates(problem: Problem) -> list[tuple[Node, Span]]:
    """Of the jumps, and of the stops and failures that come by chance."""
    found = [(jump.rate, jump.span) for jump in problem.jumps]
    found += [
        (s.trigger, s.span) for s in problem.stops if s.kind == "rate" and s.trigger is not None
    ]
    return found + [(f.rate, f.span) for f in problem.failures if f.rate is not None]
