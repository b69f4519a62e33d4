"""Replaces a kink that the optimiser wants small by a control of its own, with margins under it.

    abs(a)  ->  e >= a, e >= -a        max(a, b)  ->  e >= a, e >= b
    norm(a)  ->  e > 0, k e >= sqrt(k (a'a + (k - 1) e^2))

This is exact, and Newton's method takes it as it takes any limit. The other kinks are rounded.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dslc.compiler.margins import entry, pieces, square
from dslc.dsl import nodes
from dslc.dsl.nodes import Node, apply

_BLUNT = 30.0  # k: near 1, Newton's steps overshoot the apex; if large, slopes outside are steep
_RISING = ("add", "sum", "named", "gather", "transpose", "stack", "exp", "max", "min")
_NEVER_NEGATIVE = ("abs", "norm", "exp", "sqrt")


class Lift(NamedTuple):
    symbol: Node
    margins: list[Node]
    least: float  # its lower bound


class Lifter:
    def __init__(self, *variables: Node) -> None:
        self.variables = frozenset().union(*(variable.symbols for variable in variables))
        self.lifts: list[Lift] = []
        self._done: dict[tuple[Node, int], Node] = {}

    def lifted(self, node: Node, sign: int) -> Node:
        """`sign` is 1 if a smaller value is better, and -1 if a larger one is."""
        if not sign or self.variables.isdisjoint(node.symbols) or not node.args:
            return node
        if (node, sign) not in self._done:
            self._done[node, sign] = self._lift(node, sign) if _has_kink(node) else node
        return self._done[node, sign]

    def relaxed(self, root: Node, control: Node) -> Node:
        """With each length of controls lifted as if it were fuel, which the answer must confirm."""
        new: dict[Node, Node] = {}
        for node in nodes.walk([root], lambda node: not node.symbols):
            args = [new.get(arg, arg) for arg in node.args]
            is_of_controls = bool(node.symbols) and node.symbols <= control.symbols
            if is_of_controls and square(node) is not None:
                new[node] = self.lifted(node, 1)
            elif is_of_controls and node.op in ("max", "min") and not any(map(_is_infinite, args)):
                # Through one lift, as charging and discharging share a loss.
                gap = self.lifted(apply("abs", node.args[0] - node.args[1]), 1)
                new[node] = (args[0] + args[1] + (gap if node.op == "max" else -gap)) / 2
            else:
                new[node] = nodes.rebuild(node, args)
        return new[root]

    def _lift(self, node: Node, sign: int) -> Node:
        convex = node.op in ("abs", "max", "largest", "norm") or square(node) is not None
        if (convex and sign > 0) or (node.op in ("min", "smallest") and sign < 0):
            entries = [self._bound(entry(node, i), sign) for i in range(node.size)]
            return nodes.reshape(nodes.stack(entries), *node.shape)
        signs = zip(node.args, _signs(node), strict=True)
        return nodes.rebuild(node, [self.lifted(arg, sign * own) for arg, own in signs])

    def _bound(self, kink: Node, sign: int) -> Node:
        e = nodes.symbol("lift")
        if terms := pieces(kink, *(("max", "largest") if sign > 0 else ("min", "smallest"))):
            terms = [self.lifted(term, sign) for term in terms if not _is_infinite(term)]
            least = 0.0 if kink.op == "abs" else -np.inf
            self.lifts.append(Lift(e, [e - sign * term for term in terms], least))
        else:
            root = (_BLUNT * ((square(kink) or kink**2) + (_BLUNT - 1) * e**2)) ** 0.5
            self.lifts.append(Lift(e, [_BLUNT * e - root], 0.0))
        return sign * e


def _has_kink(node: Node) -> bool:
    kinks = ("abs", "max", "min", "largest", "smallest", "norm", "sqrt")
    return any(part.op in kinks for part in nodes.walk([node], lambda part: not part.symbols))


def _is_infinite(node: Node) -> bool:
    return node.value is not None and bool(np.isinf(node.value).all())


def _sign(node: Node) -> int:
    """1 or -1 if every entry is known never to be below zero, or above it; otherwise 0."""
    if node.value is not None:
        return 1 if (node.value >= 0).all() else -1 if (node.value <= 0).all() else 0
    return int(nodes.unnamed(node).op in _NEVER_NEGATIVE)


def _signs(node: Node) -> list[int]:
    """For each argument, whether the node rises with it (1), falls (-1), or may do either (0)."""
    first, last = node.args[0], node.args[-1]
    match node.op:
        case "neg":
            return [-1]
        case "sub":
            return [1, -1]
        case "mul" | "matmul":
            return [_sign(last), _sign(first)]
        case "div":
            return [_sign(last), 0]
    return [int(node.op in _RISING)] * len(node.args)
