"""The terminal cost with its kinks and steps blurred over the time that is left.

Itô's formula has a further term at a kink, which a residual taken at points cannot see. So a
kink at a = 0 is replaced by its mean under a + width Z, with the width that the noise gives a by
the horizon.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.dare.controls import idle
from dslc.solvers.dare.equation import length

_UNBLURRED = ("floor", "locate", "lookup", "eq", "ne", "atan2")
_KINKED = ("abs", "sign", "min", "max", "smallest", "largest", "lt", "le", "norm")
LEAST_WIDTH = 0.05  # of the spread of a, over the whole horizon, where no noise crosses the kink


@dataclass(frozen=True, eq=False)
class Blurred:
    value: Node
    sides: tuple[Node, ...]  # for each scalar kink, a step from -1 to 1 across its width
    has_kinks: bool


def blurred(problem: Problem, payment: Node, states: Array) -> Blurred | None:
    """`states` are typical ones, by rows. None if some operation cannot be blurred."""
    blur, new = _Blur(problem, states), {}

    def is_flat(node: Node) -> bool:
        return problem.x.symbols.isdisjoint(node.symbols)

    for node in nodes.walk([payment], is_flat):
        if is_flat(node):
            new[node] = node
        elif node.op in _UNBLURRED:
            return None
        else:
            new[node] = blur.of(node, [new[arg] for arg in node.args])
    return Blurred(new[payment], tuple(blur.sides), blur.has_kinks)


def is_smooth(payment: Node, x: Node) -> bool:
    """Whether it is made of operations that have no kink in the state."""
    held = (n for n in nodes.walk([payment]) if n.args and not x.symbols.isdisjoint(n.symbols))
    return not any(
        node.op in (*_UNBLURRED, *_KINKED) or (node.op in ("sqrt", "pow") and _may_bend(node, x))
        for node in held
    )


class _Blur:
    def __init__(self, problem: Problem, states: Array) -> None:
        self.problem, self.has_kinks = problem, False
        self.sides: list[Node] = []
        self.inputs = {TIME: np.full((1, 1), problem.end), problem.x: states[:256, :, None]}
        self.left = apply("max", problem.end - TIME, 0) + 1e-24 * length(problem)

    def of(self, node: Node, args: list[Node]) -> Node:
        if not args:
            return node
        a, b = args[0], args[-1]
        match node.op:
            case "abs":
                return self._size(a, node.args[0])
            case "sign":
                return apply("erf", a / (math.sqrt(2) * self._width(a, node.args[0])))
            case "min" | "max":
                return self._extreme(node.op == "max", args, list(node.args))
            case "smallest" | "largest":
                return self._extreme_entry(node.op == "largest", a, node.args[0])
            case "lt" | "le":
                width = self._width(b - a, node.args[1] - node.args[0])
                return (1 + apply("erf", (b - a) / (math.sqrt(2) * width))) / 2
            case "and" | "or" | "not":
                return {"and": a * b, "or": a + b - a * b, "not": 1 - a}[node.op]
            case "where" if a is not node.args[0]:
                return a * args[1] + (1 - a) * b
            case "norm":
                return self._root(apply("sum", a**2), apply("sum", node.args[0] ** 2)) ** 0.5
            case "sqrt" | "pow" if _may_bend(node, self.problem.x):
                args[0] = self._root(a, node.args[0])
        return nodes.rebuild(node, args)

    def _extreme(self, is_max: bool, pair: list[Node], sharp: list[Node]) -> Node:
        (gap,) = evaluate([sharp[0] - sharp[1]], self.inputs)
        for i, wins in enumerate((gap >= 0, gap <= 0) if is_max else (gap <= 0, gap >= 0)):
            if wins.all() and pair[i].shape == gap.shape[1:]:  # the kink is out of reach
                return pair[i]
        size = self._size(pair[0] - pair[1], sharp[0] - sharp[1])
        return (pair[0] + pair[1] + (size if is_max else -size)) / 2

    def _extreme_entry(self, is_max: bool, entries: Node, sharp: Node) -> Node:
        entries, sharp = (nodes.reshape(node, node.size) for node in (entries, sharp))
        best, best_sharp = entries[0], sharp[0]
        for i in range(1, entries.size):
            best = self._extreme(is_max, [best, entries[i]], [best_sharp, sharp[i]])
            best_sharp = apply("max" if is_max else "min", best_sharp, sharp[i])
        return best

    def _size(self, a: Node, sharp: Node) -> Node:
        width = self._width(a, sharp)
        score = a / (math.sqrt(2) * width)
        return a * apply("erf", score) + math.sqrt(2 / math.pi) * width * apply("exp", -(score**2))

    def _root(self, square: Node, sharp: Node) -> Node:
        """A sum of squares, kept off the zero at which its root has a kink."""
        (found,) = evaluate([sharp], self.inputs)
        if found.min() > 0.2 * found.mean():
            return square
        self.has_kinks = True
        return square + nodes.param("blur", 0.3 * found.mean(0) / length(self.problem)) * self.left

    def _width(self, a: Node, sharp: Node) -> Node:
        problem, column = self.problem, nodes.reshape(sharp, sharp.size)
        (noise,) = substitute([problem.diffusion], {problem.u: idle(problem)})
        gap, shake = evaluate([column, jacobian(column, problem.x) @ noise], self.inputs)
        nearest = np.argsort(np.abs(gap[..., 0]), axis=0)[: max(len(gap) // 16, 1)]
        rate = np.take_along_axis((shake**2).sum(2), nearest, 0).mean(0)
        least = (LEAST_WIDTH * gap[..., 0].std(0)) ** 2 / length(problem) + 1e-200
        width = apply(
            "sqrt", nodes.param("blur", np.fmax(rate, least).reshape(a.shape)) * self.left
        )
        self.has_kinks = True
        if a.size == 1:
            self.sides.append(a / apply("sqrt", a**2 + 4 * width**2))
        return width


def _may_bend(node: Node, x: Node) -> bool:
    """A root or a fractional power of something that can touch zero and turn back."""
    exponent = node.args[-1].value if node.op == "pow" else np.array(0.5)
    is_fraction = exponent is not None and bool(((exponent % 1 != 0) & (exponent < 2)).any())
    return is_fraction and degree(node.args[0], x) > 1
