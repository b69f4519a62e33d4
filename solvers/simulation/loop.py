"""Closes the loop: a problem and a policy become one system with no control left.

Failures change nothing but the control, so every mode shares the system, and the control, value
and decisions choose among the policy's modes by the symbol MODE.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.features import is_bounded
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Indices
from dslc.dsl.calculus import gradient
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Failure
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation.symbols import MODE
from dslc.solvers.simulation.trial import Terms, admissible, guide_of, holds_controls, terms_of

Forced = Sequence[tuple[Failure, float]]

ROUNDING = 1e-9  # of a bound


@dataclass(frozen=True, eq=False)
class Loop:
    """Nodes in TIME, the state and MODE."""

    system: Problem
    modes: tuple[Mode, ...]  # the first is where paths start
    successors: Mapping[Span, Node]  # the mode after each failure
    forced: tuple[tuple[Failure, float], ...]
    value: Node | None
    gradient: Node | None
    decisions: Mapping[Span, Node]
    terms: Terms
    sampled: Node  # the state after a look at it, which renews the controls that are held
    excesses: Mapping[Span, Node]  # by control, how far the policy asks beyond its bounds


def close(problem: Problem, policy: Policy, forced: Forced) -> Loop:
    failing = _with_failures(problem, [failure for failure, _ in forced])
    reached = dict(reversed(modes(failing).items()))
    reached = {problem.mode: reached.pop(problem.mode), **reached}
    feedbacks = [_feedback(problem, policy, variant) for variant in reached.values()]
    guides = [_feedback(problem, guide_of(policy), variant) for variant in reached.values()]
    terms, held = terms_of(policy), holds_controls(problem, policy)
    orders = [
        _Order(problem, variant, feedback.control, held, terms.confined)
        for variant, feedback in zip(reached.values(), feedbacks, strict=True)
    ]
    bounded = [c.span for c in problem.controls if terms.confined and is_bounded(c)]
    order = list(reached)
    successors = {
        failure.span: _by_mode(
            [nodes.number(order.index(mode_after(p, failure))) for p in reached.values()]
        )
        for failure in failing.failures
    }
    never = nodes.number(-1)
    spans = dict.fromkeys(span for feedback in feedbacks for span in feedback.decisions)
    values = [guide.value for guide in guides if guide.value is not None]
    valued = len(values) == len(guides)
    control = _by_mode([order.applied() for order in orders])
    return Loop(
        system=problem.rewritten({problem.u: control}, controls=(), model=failing.model),
        modes=tuple(order),
        successors=successors,
        forced=tuple(forced),
        value=_by_mode(values) if valued else None,
        gradient=_by_mode([_slope(f, problem.x) for f in guides]) if valued else None,
        decisions={s: _by_mode([f.decisions.get(s, never) for f in feedbacks]) for s in spans},
        terms=terms,
        sampled=_by_mode([order.sampled() for order in orders]),
        excesses={span: _by_mode([order.excess(span) for order in orders]) for span in bounded},
    )


@dataclass(frozen=True, eq=False)
class _Order:
    """What the policy asks for in one mode, and what the system gets."""

    problem: Problem
    variant: Problem
    feedback: Node
    is_held: bool
    is_confined: bool

    @cached_property
    def _rows(self) -> Indices:
        return _still_working(self.problem, self.variant)

    @cached_property
    def _asked(self) -> Node:
        return self.problem.states[-1].symbol[self._rows] if self.is_held else self.feedback

    @cached_property
    def _granted(self) -> Node:
        return admissible(self.variant, self._asked) if self.is_confined else self._asked

    def applied(self) -> Node:
        (whole,) = substitute([self.variant.applied], {self.variant.u: self._granted})
        return whole[self.problem.working]

    def sampled(self) -> Node:
        x = self.problem.x
        if not self.is_held:
            return x
        places = np.arange(x.size)
        places[x.size - self.problem.u.size + self._rows] = x.size + np.arange(len(self._rows))
        return nodes.stack([x, self.feedback])[places]

    def excess(self, control: Span) -> Node:
        spans = [c.span for c in self.variant.controls for _ in range(c.symbol.size)]
        rows = [row for row, span in enumerate(spans) if span == control]
        if not rows:
            return nodes.zeros()
        asked, granted = self._asked[rows], self._granted[rows]
        return apply("largest", apply("abs", asked - granted) - ROUNDING * apply("abs", granted))


def _with_failures(problem: Problem, failures: Sequence[Failure]) -> Problem:
    """A forced failure need not be one that the model mentions."""
    if not failures:
        return problem

    def joined(known: tuple[Failure, ...]) -> tuple[Failure, ...]:
        return tuple({failure.span: failure for failure in (*known, *failures)}.values())

    model = replace(problem.model, failures=joined(problem.model.failures))
    return replace(problem, model=model, failures=joined(problem.failures))


def _feedback(problem: Problem, policy: Policy, variant: Problem) -> Feedback:
    """A policy that does not know of a failure goes on with what still works."""
    if variant.mode in policy.modes:
        return policy.modes[variant.mode]
    nominal = policy.modes[problem.mode]
    return replace(nominal, control=nominal.control[_still_working(problem, variant)])


def _still_working(problem: Problem, variant: Problem) -> Indices:
    return np.flatnonzero(np.isin(problem.working, variant.working))


def _slope(feedback: Feedback, x: Node) -> Node:
    assert feedback.value is not None
    if feedback.gradient is None:
        return gradient(feedback.value, x)
    return nodes.stack([feedback.gradient, nodes.zeros(x.size - feedback.gradient.size)])


def _by_mode(choices: Sequence[Node]) -> Node:
    chosen = choices[0]
    for position, choice in enumerate(choices):
        if choice is not choices[0]:
            chosen = where(apply("eq", MODE, position), choice, chosen)
    return chosen
