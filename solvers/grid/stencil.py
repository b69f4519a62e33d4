"""Drift and noise at a node, as a function of the differences D[k] = V[link k] - V[node].

The drift takes central differences as far as the noise keeps them monotone, and the rest of it
takes upwind ones, which are corrected by a weighted mean of two parabolas (WENO) where the value
is smooth. Correlation takes the seven-point stencil of its sign.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import IntEnum

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.degree import depends, is_zero
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.grid.lattice import DIAGONALS, Row
from dslc.solvers.grid.terrain import continuous_indices


class Knob(IntEnum):
    """The numbers that all nodes share."""

    SCALE = 0  # of the value
    SHARPNESS = 1  # about the number of cells on an axis
    FASTEST = 2  # a node's clock is slowed to this total rate, or rounding would hide the discount
    PATIENCE = 3  # the time that matters
    WILDEST = 4  # the largest control, in natural units
    PENALTY = 5  # the running cost wherever the model has none


@dataclass(frozen=True, eq=False)
class Slopes:
    """Of the value along one axis."""

    below: Node
    central: Node
    above: Node
    curvature: Node
    diffuses: Node  # 0 at an end that does not reflect


class Stencil:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.axes = problem, continuous_indices(problem)
        self.pairs = [
            (a, b)
            for a, b in itertools.combinations(range(len(self.axes)), 2)
            if not is_zero(self._covariance(a, b))
        ]
        self.is_linear = not problem.u.size and nodes.vanishes(problem.risk)
        self.knobs = nodes.symbol("knobs", len(Knob))
        self.geometry = nodes.symbol("geometry", len(Row) * len(self.axes))
        self.differences = nodes.symbol("D", 4 * (len(self.axes) + len(self.pairs)))
        self.reference = nodes.symbol("reference", self.differences.size)  # D, lagging behind

    def _covariance(self, a: int, b: int) -> Node:
        noise = self.problem.diffusion
        return apply("sum", noise[self.axes[a]] * noise[self.axes[b]])

    def _row(self, a: int, row: Row) -> Node:
        return self.geometry[a * len(Row) + row]

    def _slopes(self, a: int, differences: Node, price: Node) -> Slopes:
        """Linear in `differences`; the weights of the parabolas come from `reference`."""
        inward, mirror = self._row(a, Row.INWARD), self._row(a, Row.MIRROR)
        h_below, h_above = self._row(a, Row.BELOW), self._row(a, Row.ABOVE)
        (down, up), (left, middle, right) = self._divided(a, differences)
        shares = self._parabola_shares(a)
        below = down + h_below * (shares[0] * left + shares[1] * middle)
        above = up - h_above * (shares[2] * right + shares[3] * middle)
        low, high, wall = apply("lt", 0, inward), apply("lt", inward, 0), -inward * price
        inner = where(low, above, where(high, below, up - h_above * middle))
        pushed = 2 * (price + mirror * inward * where(low, up, down)) / h_above
        return Slopes(
            below=where(low, wall, below),
            central=where(mirror, wall, inner),
            above=where(high, wall, above),
            curvature=where(inward, pushed, 2 * middle),
            diffuses=where(inward, mirror, 1),
        )

    def _divided(self, a: int, differences: Node) -> tuple[list[Node], list[Node]]:
        """The slopes of the two nearest cells, and the three divided differences of order 2."""
        d = [differences[4 * a + i] for i in range(4)]
        h = [self._row(a, Row(i)) for i in range(4)]
        rises = d[1] - d[0], -d[1], d[2], d[3] - d[2]
        slopes = [rise * (1 / width) for rise, width in zip(rises, h, strict=True)]
        return slopes[1:3], [
            (slopes[i + 1] - slopes[i]) * (1 / (h[i] + h[i + 1])) for i in range(3)
        ]

    def _parabola_shares(self, a: int) -> list[Node]:
        """For the slope below and then above: of the one-sided parabola, and of the central one."""
        (down, up), (left, middle, right) = self._divided(a, self.reference)
        width = self._row(a, Row.BELOW) + self._row(a, Row.ABOVE)
        harmless = (down**2 + up**2) / (width**2 * self.knobs[Knob.SHARPNESS]) + 1e-200
        central, shares = self._row(a, Row.SMOOTH), []
        bends = [left, middle, right]
        least, most = (apply(end, nodes.stack(bends)) for end in ("smallest", "largest"))
        agreed = apply("max", apply("max", 2 * least - most, least - 2 * most), 0)
        for side, row, slope, cell in (
            (left, Row.SMOOTH_BELOW, -down, self._row(a, Row.BELOW)),
            (right, Row.SMOOTH_ABOVE, up, self._row(a, Row.ABOVE)),
        ):
            rougher = 1 if self.is_linear else (side**2 + harmless) / (middle**2 + harmless)
            share = where(central, 1 / (1 + 2 * nodes.lift(rougher)), 1)
            used = self._row(a, row)
            if not self.is_linear:
                # Only at a smooth extremum may a slope change its sign, or valleys would sink.
                correction = cell * (share * side + (1 - share) * middle)
                room = apply("abs", slope) + 2 * cell * agreed
                excess = where(apply("lt", slope * correction, 0), 0, apply("abs", correction))
                used *= where(apply("lt", room, excess), room / excess, 1)
            shares += [used * share, used * (1 - share)]
        return shares

    def _twists(self, pair: int, differences: Node) -> list[Node]:
        """The mixed derivative, for a positive and for a negative correlation."""
        (a, b), first = self.pairs[pair], 4 * (len(self.axes) + pair)
        found = []
        for link, (i, j) in enumerate(DIAGONALS):
            near_a, near_b = Row.BELOW if i < 0 else Row.ABOVE, Row.BELOW if j < 0 else Row.ABOVE
            excess = differences[first + link] - differences[4 * a + near_a]
            area = i * j * self._row(a, near_a) * self._row(b, near_b)
            found.append((excess - differences[4 * b + near_b]) / area)
        at_end = apply("or", self._row(a, Row.INWARD), self._row(b, Row.INWARD))
        return [where(at_end, 0, (found[i] + found[3 - i]) / 2) for i in (0, 1)]

    def _transport(self, drift: Node, slopes: list[Slopes], differences: Node) -> Node:
        terms = []
        for a, (k, slope) in enumerate(zip(self.axes, slopes, strict=True)):
            variance = self._covariance(a, a)
            # A control that sets the noise must not also set the scheme, or it would game it.
            is_set = depends(variance, self.problem.u)
            smoothing = variance * (self._row(a, Row.MIRROR) if is_set else slope.diffuses)
            up = apply("max", drift[k] - smoothing / self._row(a, Row.ABOVE), 0)
            down = apply("max", -drift[k] - smoothing / self._row(a, Row.BELOW), 0)
            terms += [(drift[k] - up + down) * slope.central, variance * slope.curvature / 2]
            terms += [up * slope.above, -down * slope.below]
        for pair, (a, b) in enumerate(self.pairs):
            covariance = self._covariance(a, b)
            terms.append(
                covariance * where(apply("lt", 0, covariance), *self._twists(pair, differences))
            )
        return nodes.total(terms)

    def _embedded(self, along: list[Node]) -> Node:
        """A column for the whole state, from entries for the axes."""
        size = self.problem.x.size
        return nodes.stack(
            along[self.axes.index(k)] if k in self.axes else 0.0 for k in range(size)
        )

    def _hessian(self, slopes: list[Slopes]) -> Node:
        known = {(a, a): slope.curvature for a, slope in enumerate(slopes)}
        for pair, (a, b) in enumerate(self.pairs):
            known[a, b] = known[b, a] = nodes.total(self._twists(pair, self.differences)) / 2
        zero, axes = nodes.zeros(), range(len(self.axes))
        columns = {self.axes[a]: [known.get((a, b), zero) for b in axes] for a in axes}
        flat = [zero] * len(self.axes)
        return nodes.beside(
            self._embedded(columns.get(k, flat)) for k in range(self.problem.x.size)
        )
