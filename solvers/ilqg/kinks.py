"""Rounds off the kinks of a model, on which Newton's method would jam.

|a| becomes sqrt(a^2 + width^2), and min, max, norms and roots of squares follow from it. A sign
becomes tanh, and an `if` blends its branches. Each kink has its own width, a run-time input in the
units of its argument.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.compiler.margins import is_sum_of_squares
from dslc.dsl import nodes
from dslc.dsl.nodes import Node, apply


@dataclass(frozen=True)
class Rounded:
    roots: list[Node]
    kinks: Node  # the argument of each kink, as it was written
    widths: Node  # a stack of symbols, one entry for each kink


def round_kinks(roots: Sequence[Node], *variables: Node) -> Rounded:
    symbols = frozenset().union(*(variable.symbols for variable in variables))
    rounder = _Rounder(symbols)
    new: dict[Node, Node] = {}
    for node in nodes.walk(roots, lambda node: symbols.isdisjoint(node.symbols)):
        if symbols.isdisjoint(node.symbols) or not node.args:
            new[node] = node
        elif _is_smooth_power(node):
            kink = nodes.unnamed(node.args[0])
            new[node] = apply(kink.op, new[kink.args[0]]) ** node.args[1]
        else:
            new[node] = rounder.rebuild(node, [new[arg] for arg in node.args])
    results = [new[root] for root in roots]
    used = {w: a for w, a in rounder.arguments.items() if any(w in r.symbols for r in results)}
    return Rounded(results, nodes.stack(used.values()), nodes.stack(used))


def _is_smooth_power(node: Node) -> bool:
    if node.op != "pow" or nodes.unnamed(node.args[0]).op not in ("abs", "norm"):
        return False
    return node.args[1].value is not None and bool((node.args[1].array >= 2).all())


class _Rounder:
    def __init__(self, symbols: frozenset[Node]) -> None:
        self.symbols = symbols
        self.arguments: dict[Node, Node] = {}  # by the symbol of the width

    def rebuild(self, node: Node, args: list[Node]) -> Node:
        first, last = args[0], args[-1]
        match node.op:
            case "abs":
                return self._root(first**2, node)
            case "sign":
                rounded = apply("tanh", first / self._width(node.args[0]))
                return nodes.where(apply("eq", first, 0), 0, rounded)
            case "norm":
                return self._root(apply("sum", first**2), node)
            case "sqrt" if is_sum_of_squares(node.args[0]):
                return self._root(first, node)
            case "min" | "max" if all(a.value is None or np.isfinite(a.value).all() for a in args):
                return self._extreme(node.op, first, last, node.args[0] - node.args[1])
            case "smallest" | "largest":
                op, flat = (
                    "min" if node.op == "smallest" else "max",
                    nodes.reshape(first, first.size),
                )
                spread = apply("largest", node.args[0]) - apply("smallest", node.args[0])
                entries = (flat[i] for i in range(flat.size))
                return functools.reduce(lambda a, b: self._extreme(op, a, b, spread), entries)
            case "where" if (
                nodes.unnamed(first).op in ("lt", "le") and first.symbols & self.symbols
            ):
                return self._blend(nodes.unnamed(node.args[0]), args)
        return nodes.rebuild(node, args)

    def _width(self, argument: Node) -> Node:
        width = nodes.symbol("width", argument.size)
        self.arguments[width] = nodes.reshape(argument, argument.size)
        return nodes.reshape(width, *argument.shape)

    def _root(self, square: Node, argument: Node) -> Node:
        return apply("sqrt", square + self._width(argument) ** 2)

    def _blend(self, written: Node, args: list[Node]) -> Node:
        """Where either branch has no value, the choice stays sharp."""
        condition, chosen, otherwise = args
        left, right = nodes.unnamed(condition).args
        side = apply("tanh", (right - left) / self._width(written.args[1] - written.args[0]))
        excess = (chosen - otherwise) * ((side + 1) / 2 - condition)
        defined = apply("lt", apply("abs", excess), np.inf)
        return nodes.where(*args) + nodes.where(defined, excess, 0)

    def _extreme(self, op: str, a: Node, b: Node, argument: Node) -> Node:
        # As a correction to the sharp extreme, which loses no digits where a and b are far apart.
        excess = (self._root((a - b) ** 2, argument) - apply("abs", a - b)) / 2
        return apply(op, a, b) + (excess if op == "max" else -excess)
