"""Closes the loop: a problem and a policy become one system with no control left.

Failures change nothing but the control, so every mode shares the system, and the control, value
and decisions choose among the policy's modes by the symbol MODE.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Failure
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation.symbols import MODE

Forced = Sequence[tuple[Failure, float]]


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


def close(problem: Problem, policy: Policy, forced: Forced) -> Loop:
    failing = _with_failures(problem, [failure for failure, _ in forced])
    reached = dict(reversed(modes(failing).items()))
    reached = {problem.mode: reached.pop(problem.mode), **reached}
    feedbacks = [_feedback(problem, policy, variant) for variant in reached.values()]
    controls = [
        substitute([variant.applied], {variant.u: feedback.control})[0][problem.working]
        for variant, feedback in zip(reached.values(), feedbacks, strict=True)
    ]
    order = list(reached)
    successors = {
        failure.span: _by_mode(
            [nodes.number(order.index(mode_after(p, failure))) for p in reached.values()]
        )
        for failure in failing.failures
    }
    never = nodes.number(-1)
    spans = dict.fromkeys(span for feedback in feedbacks for span in feedback.decisions)
    values = [feedback.value for feedback in feedbacks if feedback.value is not None]
    valued = len(values) == len(feedbacks)
    return Loop(
        system=problem.rewritten({problem.u: _by_mode(controls)}, controls=(), model=failing.model),
        modes=tuple(order),
        successors=successors,
        forced=tuple(forced),
        value=_by_mode(values) if valued else None,
        gradient=_by_mode([_slope(f, problem.x) for f in feedbacks]) if valued else None,
        decisions={s: _by_mode([f.decisions.get(s, never) for f in feedbacks]) for s in spans},
    )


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
    still_working = np.flatnonzero(np.isin(problem.working, variant.working))
    return replace(nominal, control=nominal.control[still_working])


def _slope(feedback: Feedback, x: Node) -> Node:
    assert feedback.value is not None
    return gradient(feedback.value, x) if feedback.gradient is None else feedback.gradient


def _by_mode(choices: Sequence[Node]) -> Node:
    chosen = choices[0]
    for position, choice in enumerate(choices):
        if choice is not choices[0]:
            chosen = where(apply("eq", MODE, position), choice, chosen)
    return chosen
