"""The combinations of the integer states' values, each of which has a Riccati equation."""

from __future__ import annotations

import copy
import math

import numpy as np

from dslc.compiler import laws
from dslc.compiler.failures import modes
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.degree import is_zero
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply

MOST_SEARCHED = 2_000


class Regimes:
    """Numbered with the last integer state running fastest, leaving out any that are not kept."""

    def __init__(self, problem: Problem) -> None:
        self.rows = np.flatnonzero(np.array(problem.state_kinds) == "integer")
        self.symbol = nodes.stack(s.symbol for s in problem.states if s.kind == "integer")
        self._first, last = problem.state_limits[self.rows].T
        self._sizes = (last - self._first + 1).astype(int)
        with np.errstate(over="ignore"):  # the oracle refuses such a count
            self._strides = np.cumprod([1.0, *self._sizes[:0:-1]])[::-1][: len(self.rows)]
        self._kept: Indices | None = None
        self.count: int = math.prod(self._sizes.tolist())

    def values(self) -> Array:
        return self._values(np.arange(self.count) if self._kept is None else self._kept)

    def number(self, integers: Node) -> Node:
        """-1 for a regime that is not kept."""
        place = self._place(integers)
        if self._kept is None:
            return place
        numbers = np.full(self._sizes.prod(), -1.0)
        numbers[self._kept] = np.arange(self.count)
        return nodes.lookup(nodes.number(numbers), place)

    def only_kept(self, node: Node) -> Node:
        """The node, with no value in the other regimes."""
        if self._kept is None:
            return node
        return nodes.where(apply("le", 0, self.number(self.symbol)), node, np.nan)

    def reachable(self, problem: Problem) -> Regimes:
        """Those that jumps may lead to from the start."""
        moves = [
            substitute([jump.rate * weight, self._place(self.symbol + jump.shift[self.rows])], size)
            for mode in modes(problem).values()
            for jump in mode.jumps
            for weight, size in laws.outcomes(jump.size, 0)
        ]
        found = [round(float(self._place(nodes.number(problem.start[self.rows]))))]
        for place in found:
            for move in moves:
                rate, landing = substitute(move, {self.symbol: self._values(np.array([place]))[0]})
                if is_zero(rate):
                    continue
                if landing.value is None or float(landing) % 1 or len(found) > MOST_SEARCHED:
                    return self
                if int(float(landing)) not in found and 0 <= float(landing) < self.count:
                    found.append(int(float(landing)))
        fewer = copy.copy(self)
        fewer._kept, fewer.count = np.sort(found), len(found)
        return fewer

    def _place(self, integers: Node) -> Node:
        return nodes.dot(nodes.number(self._strides), integers - self._first)

    def _values(self, places: Indices) -> Array:
        return np.asarray(places[:, None] // self._strides % self._sizes + self._first)[..., None]
