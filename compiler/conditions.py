"""Rewrites an exit's condition into plain comparisons, each of which has one smooth boundary."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.nodes import TIME, Node, apply

MOST_DEPTH = 6


def plain_condition(condition: Node, span: Span, alone: bool = True) -> Node:
    """So `abs(x - 3) <= 0.1` is two bounds, and no time step can pass over the band unseen."""
    condition = nodes.unnamed(condition)
    if condition.op in ("and", "or", "not"):
        alone = alone and condition.op == "or"
        return apply(condition.op, *(plain_condition(part, span, alone) for part in condition.args))
    if condition.op == "eq" and condition.symbols == TIME.symbols:
        if not alone or TIME not in condition.args:
            hint = (
                "write `t >= c` for a deadline, or `stop optimally at [c]` for a choice on a date"
            )
            raise ModelError(
                "an exit is watched continuously, and this holds for an instant", span, hint
            )
        return apply("le", *sorted(condition.args, key=lambda side: side is TIME))
    if condition.op in ("lt", "le") and condition.value is None:
        return _below(condition.op, condition.args[0], condition.args[1])
    return condition


def _below(op: str, small: Node, large: Node, depth: int = 0) -> Node:
    for side, other, is_small in ((small, large, True), (large, small, False)):
        side = nodes.unnamed(side)
        if side.value is not None or depth > MOST_DEPTH:
            continue

        def compared(part: Node, bound: Node, op: str = op, is_small: bool = is_small) -> Node:
            return _below(op, *((part, bound) if is_small else (bound, part)), depth + 1)

        if (parts := _extremes(side)) is not None:
            is_largest = side.op in ("abs", "max", "largest")
            return _joined(
                "and" if is_largest == is_small else "or", (compared(p, other) for p in parts)
            )
        if other.value is None:
            continue
        if side.op == "pow" and nodes.is_literal(side.args[1], 2) and float(other) >= 0:
            return compared(apply("abs", side.args[0]), apply("sqrt", other))
        if side.op == "floor":
            # floor(a) <= c and c < floor(a) both turn where a reaches floor(c) + 1.
            is_above = (op == "le") == is_small
            edge = apply("floor", other) + 1 if is_above else -apply("floor", -other)
            return compared(side.args[0], edge, "lt" if is_small else "le")
    return apply(op, small, large)


def _extremes(node: Node) -> list[Node] | None:
    """The quantities of which the node is the largest or the smallest."""
    if node.op == "abs":
        return [node.args[0], -node.args[0]]
    if node.op in ("min", "max"):
        return list(node.args)
    if node.op in ("smallest", "largest") and node.args[0].size <= 8:
        return [nodes.gather(node.args[0], np.array([[i]])) for i in range(node.args[0].size)]
    return None


def _joined(op: str, conditions: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(apply, op), conditions)
