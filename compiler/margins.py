"""A constraint as scalar margins that are smooth wherever its form allows.

    abs(a) <= b        b - a, b + a                   max(a, c) <= b     b - a, b - c
    sum(a^p) >= r      its pth root
    norm(a) <= r       (r^2 - a'a)/(2 r)              norm(a) >= r       sqrt(2 (a'a + r^2)) - 2 r

Each has the sign of the margin as it was written, and the same slope where it is zero.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.degree import degree
from dslc.dsl.model import Constraint
from dslc.dsl.nodes import TIME, Node, apply

_CORE = 0.3  # of an obstacle's radius, over which its centre is rounded off
_SEEN_THROUGH = ("sub", "neg", "abs", "max", "min")


def sides(limit: Constraint) -> Iterator[tuple[Node, Node]]:
    """The smaller and the larger side of each scalar comparison."""
    for i in range(limit.margin.size):
        margin = entry(limit.margin, i)
        if margin.op == "sub":
            yield margin.args[1], margin.args[0]
        else:
            yield (margin.args[0], nodes.zeros()) if margin.op == "neg" else (nodes.zeros(), margin)


def smooth_margins(smaller: Node, larger: Node) -> Iterator[Node]:
    if terms := pieces(smaller, "max", "largest"):
        yield from (margin for piece in terms for margin in smooth_margins(piece, larger))
    elif terms := pieces(larger, "min", "smallest"):
        yield from (margin for piece in terms for margin in smooth_margins(smaller, piece))
    elif (squared := square(smaller)) and _is_positive(larger):
        yield (larger**2 - squared) / (2 * larger)
    elif (squared := square(larger)) and _is_positive(smaller):
        yield (2 * (squared + smaller**2)) ** 0.5 - 2 * smaller
    elif (
        _is_positive(smaller) and is_sum_of_squares(larger) and 2 <= (power := _power(larger)) < 99
    ):
        yield _rooted(larger, smaller, power)
    else:
        yield larger - smaller


def _power(node: Node) -> float:
    return degree(node, *(node.symbols - TIME.symbols))


def _rooted(total: Node, least: Node, power: float) -> Node:
    """A high power is flat inside an obstacle and huge outside; its root is like a distance."""
    core = _CORE**power * least
    root: Node = ((total + core) / (least + core)) ** (1 / power)
    rooted: Node = power * (least + core) * (root - 1)
    return rooted


def entry(node: Node, i: int) -> Node:
    node = nodes.unnamed(node)
    if node.op == "gather":
        return entry(node.args[0], int(node.data.flat[i]))
    if node.op in _SEEN_THROUGH:
        return apply(node.op, *(entry(arg, i if arg.size > 1 else 0) for arg in node.args))
    if node.size == 1:
        return node
    taken = nodes.reshape(node, node.size)[i]
    return taken if taken.op == "gather" and taken.args[0] is node else entry(taken, 0)


def pieces(node: Node, pairwise: str, whole: str) -> list[Node]:
    """The terms of which the node is the extreme."""
    if node.op == "abs" and pairwise == "max":
        return [node.args[0], -node.args[0]]
    if node.op == whole:
        return [entry(node.args[0], i) for i in range(node.args[0].size)]
    return list(node.args) if node.op == pairwise else []


def square(node: Node) -> Node | None:
    """What a length is the root of."""
    if node.op in ("norm", "abs"):
        return apply("sum", node.args[0] ** 2)
    return node.args[0] if node.op == "sqrt" and is_sum_of_squares(node.args[0]) else None


def is_sum_of_squares(node: Node) -> bool:
    node = nodes.unnamed(node)
    if node.value is not None:
        return bool((node.value >= 0).all())
    first, last = (node.args or (node,))[0], (node.args or (node,))[-1]
    match node.op:
        case "pow":
            return last.value is not None and not np.any(last.value % 2)
        case "mul" | "matmul" if first is last.T:
            return node.size == 1
        case "add" | "mul" | "sum":
            return all(map(is_sum_of_squares, node.args))
    return False


def _is_positive(node: Node) -> bool:
    return node.value is not None and float(node) > 0
