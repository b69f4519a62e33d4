"""The one kind of policy: expressions in time and state, over arrays of their own.

Evaluation, simulation, warm starts and saved files all use these expressions, so a solver supplies
nothing else. A solver's arrays enter as `param` nodes, which kernels read at run time.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node


@dataclass(frozen=True, eq=False)
class Feedback:
    """What to do in one failure mode, as nodes in TIME and the problem's `x`."""

    control: Node  # the working components, in the order of `Problem.u`, within their bounds
    value: Node | None = None  # the cost to go, in the money of time t
    gradient: Node | None = None  # of the value, in x
    # By the span of each `stop optimally`, `stop adversarially` and `fail ... adversarially`:
    # a scalar that is at least 0 where its owner acts, if the date allows, and continuous across.
    decisions: Mapping[Span, Node] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Policy:
    modes: Mapping[Mode, Feedback]
    # Times that crowd together where the policy changes fast, for those who step through it.
    mesh: Array | None = None
    end: float | None = None  # the horizon that it chose, where that is free

    def settled(self, problem: Problem) -> Problem:
        """The problem that this policy runs in: a free horizon is fixed at the chosen one."""
        if problem.horizon_range is None or self.end is None:
            return problem
        return problem.ending(float(np.clip(self.end, *problem.horizon_range)))

    def seen_through(self, own: Node, meaning: Node, x: Node) -> Policy:
        """In the state x, where this policy's `own` state is a linear function of x and time."""
        (slope,) = substitute([jacobian(meaning, x)], {x: 0})

        def moved(node: Node) -> Node:
            return substitute([node], {own: meaning})[0]

        feedbacks = {
            mode: Feedback(
                moved(feedback.control),
                feedback.value and moved(feedback.value),
                feedback.gradient and slope.T @ moved(feedback.gradient),
                {span: moved(decision) for span, decision in feedback.decisions.items()},
            )
            for mode, feedback in self.modes.items()
        }
        return Policy(feedbacks, self.mesh, self.end)


def piecewise(name: str, knots: Array | None, coefficients: Array, row: Node | None = None) -> Node:
    """A matrix that is a polynomial in time between knots, and holds its end values beyond them.

    `coefficients[piece, power, row, column]` multiplies s^power, where s runs from -1 to 1.
    Without knots, `coefficients` is a constant matrix. With `row`, just that row, as a column.
    """
    if knots is None:
        whole = nodes.param(name, coefficients)
        return whole if row is None else nodes.lookup(whole, row)
    pieces, powers, rows, columns = coefficients.shape
    if not rows * columns:
        return nodes.zeros(rows, columns)
    piece = nodes.locate(nodes.param("knots", knots), TIME)
    extent = np.stack([knots[1:] + knots[:-1], np.diff(knots)], axis=1) / 2
    span = nodes.lookup(nodes.param("pieces", extent), piece)
    s = nodes.clip((TIME - span[0]) / span[1], -1, 1)
    if row is not None:
        piece, pieces, rows, columns = piece * rows + row, pieces * rows, columns, 1
    result = nodes.zeros()
    for power in reversed(range(powers)):
        table = nodes.param(name, coefficients[:, power].reshape(pieces, -1))
        result = result * s + nodes.lookup(table, piece)
    return nodes.reshape(result, rows, columns)
