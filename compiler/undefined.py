"""Names the expression, and the line, that has no value at some point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Diagnostic, Span
from dslc.dsl.evaluate import culprit
from dslc.dsl.nodes import TIME, Node, as_matrix, walk
from dslc.dsl.reader import why_undefined


def point(problem: Problem, time: float, state: Array, control: Array) -> dict[Node, Array]:
    """Inputs for `evaluate` and `undefined` at one point."""
    return {TIME: as_matrix(time), problem.x: as_matrix(state), problem.u: as_matrix(control)}


def undefined(
    problem: Problem, roots: Sequence[Node], inputs: Mapping[Node, Array]
) -> Diagnostic | None:
    """Why the first of the roots that is NaN or infinite at this point is so; None if none is."""
    if not all(np.isfinite(value).all() for value in inputs.values()):
        return Diagnostic("the state or the control overflows")
    for root in roots:
        if (cause := culprit(root, inputs)) is not None:
            span = origin(problem, cause)
            what = f"`{span.text}`" if span else f"`{cause.op}`" if cause.args else "an expression"
            return Diagnostic(f"{what} has no value: {why_undefined(cause)}", span)
    return None


def origin(problem: Problem, node: Node) -> Span | None:
    """Where the user wrote a node. One that a pass has rebuilt is matched by what it holds."""
    origins = problem.model.origins
    if node in origins or not node.args:
        return origins.get(node)
    alike = [written for written in origins if written.op == node.op and written.value is None]
    held = set(walk([node]))
    best = max(alike, key=lambda written: len(held.intersection(walk([written]))), default=None)
    return None if best is None else origins[best]
