"""The functions of the state on which values are regressed, whose number grows linearly.

With z a coordinate less its mean and over its deviation, at the step in question:

    1,  z of every coordinate,  z z of pairs of axes,  max(+-(z - knot), 0)^2,  products of soft(z)

The hinges point outwards from the median, which keeps them far from collinear, and soft(z) levels
off, so that nothing grows faster than a quadratic in the coordinates. A fit is one flat vector:
means, inverse deviations, knots, coefficients.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.path_integral.coordinates import Coordinates

SOFTENING = 1 / 20
KNOT_REACH = 2.3  # the normal score of the outermost knots
MOST_PAIRED_AXES, MOST_SQUARED_AXES, MOST_SPLINED_AXES = 16, 50, 8
HIGHEST_DEGREE = 8

Monomial = tuple[int, ...]


@dataclass(frozen=True)
class Richness:
    knots: int  # on one coordinate, at most
    hinges: int  # on all together
    products: int


@dataclass(frozen=True)
class Basis:
    coordinates: Coordinates
    richness: Richness

    @cached_property
    def scalars(self) -> Node:
        """Keys, then the axes that are not keys, then payoffs."""
        found = self.coordinates
        spare = (axis for axis, key in zip(found.axes, found.own, strict=True) if key is None)
        raw = nodes.stack([*found.keys, *spare, *found.payoffs])
        return where(apply("lt", apply("abs", raw), math.inf), raw, 0)

    @property
    def _terminal(self) -> int:
        return self.scalars.size - len(self.coordinates.payoffs)

    @cached_property
    def _axes(self) -> list[int]:
        spare = itertools.count(len(self.coordinates.keys))
        return [next(spare) if key is None else key for key in self.coordinates.own]

    @cached_property
    def _pairs(self) -> list[Monomial]:
        axes = self._axes
        squared = self._terminal if len(axes) <= MOST_SQUARED_AXES else len(self.coordinates.keys)
        mixed = (
            itertools.combinations(sorted(set(axes)), 2) if len(axes) <= MOST_PAIRED_AXES else ()
        )
        return [*((i, i) for i in range(squared)), *mixed]

    @cached_property
    def _knots(self) -> tuple[Indices, Array]:
        """The coordinate of each knot, and its normal score."""
        keys, rich = len(self.coordinates.keys), self.richness
        splined = self._terminal if len(self._axes) <= MOST_SPLINED_AXES else keys
        shares = np.where(np.arange(splined) < keys, 1.0, 0.25 if keys else 1.0)
        each = min(rich.knots, rich.hinges / max(shares.sum(), 1))
        counts = (shares * each).astype(int)
        scores = [KNOT_REACH * np.linspace(-1, 1, count + 2)[1:-1] * 1.08 for count in counts]
        return np.repeat(np.arange(splined), counts), np.concatenate([[], *scores])

    @cached_property
    def _products(self) -> list[Monomial]:
        """Whole levels of degree, in which an axis that is no key counts double."""
        keys = len(self.coordinates.keys)
        prices = [1 if i < keys or not keys else 2 for i in range(self._terminal)]
        chosen: list[Monomial] = []
        for level in range(2, HIGHEST_DEGREE + 1):
            mixed = (m for m in _monomials(prices, level) if m[0] != m[-1] and m not in self._pairs)
            room = self.richness.products - len(chosen)
            found = list(itertools.islice(mixed, room + 1))
            if len(found) > room:
                break
            chosen += found
        return chosen

    @property
    def count(self) -> int:
        return 1 + self.scalars.size + len(self._pairs) + len(self._knots[0]) + len(self._products)

    @property
    def fine_groups(self) -> list[slice]:
        """Of the features: the hinges and the products."""
        first = self.count - len(self._products)
        return [slice(first - len(self._knots[0]), first), slice(first, self.count)]

    @property
    def frame_size(self) -> int:
        return 2 * self.scalars.size + len(self._knots[0])

    @property
    def size(self) -> int:
        """Of a fit."""
        return self.frame_size + self.count

    def features(self, fit: Node) -> Node:
        z = self._standardised(fit)
        return self._features(z, self._overhangs(z, fit) ** 2)

    def value(self, fit: Node) -> Node:
        z, weights = self._standardised(fit), fit[self.frame_size :]
        hinges, overhangs = self.fine_groups[0], self._overhangs(z, fit)
        smooth = apply("sum", weights * self._features(z, nodes.zeros(overhangs.size)))
        return smooth + apply("sum", weights[hinges] * overhangs * overhangs)

    def slope(self, fit: Node, x: Node) -> Node:
        """The gradient of `value`. The hinges' share reuses its products, and needs no branch."""
        z, weights = self._standardised(fit), fit[self.frame_size :]
        free, owners = nodes.symbol("z", z.size), self._knots[0]
        smooth = apply("sum", weights * self._features(free, nodes.zeros(len(owners))))
        (in_z,) = substitute([gradient(smooth, free)], {free: z})
        if len(owners):
            membership = nodes.number(np.arange(z.size)[:, None] == owners)
            in_z += 2 * (membership @ (weights[self.fine_groups[0]] * self._overhangs(z, fit)))
        return substitute([gradient(nodes.dot(free, z), x)], {free: in_z})[0]

    def _standardised(self, fit: Node) -> Node:
        size = self.scalars.size
        return (self.scalars - fit[:size]) * fit[size : 2 * size]

    def _overhangs(self, z: Node, fit: Node) -> Node:
        owners, scores = self._knots
        beyond = z[owners] - fit[2 * self.scalars.size : self.frame_size]
        lower, upper = np.flatnonzero(scores < 0), np.flatnonzero(scores >= 0)
        sides = nodes.stack([apply("min", beyond[lower], 0), apply("max", beyond[upper], 0)])
        return sides[np.argsort(np.append(lower, upper))]

    def _features(self, z: Node, hinges: Node) -> Node:
        pairs = np.array(self._pairs, dtype=np.intp).reshape(-1, 2)
        parts = [nodes.number(1), z, z[pairs[:, 0]] * z[pairs[:, 1]], hinges]
        if self._products:
            parts += _multiplied(z / apply("sqrt", 1 + SOFTENING * z**2), self._products)
        return nodes.stack(parts)

    def frame(self, scalars: Array) -> Array:
        """The part of a fit that a sample of `scalars`, by columns, decides."""
        owners, scores = self._knots
        mean, deviation = scalars.mean(1), scalars.std(1)
        inverse = np.where(deviation > 1e-11 * np.abs(mean), 1 / deviation, 0)
        places = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])
        ordered = np.sort(scalars[: owners.max(initial=-1) + 1], axis=1)
        knots = ordered[owners, (places * scalars.shape[1]).astype(int)]
        return np.concatenate([mean, inverse, (knots - mean[owners]) * inverse[owners]])

    def terminal_fit(self) -> Array:
        """The terminal term, exactly."""
        fit = np.zeros(self.size)
        fit[self.scalars.size + self._terminal] = fit[self.frame_size + 1 + self._terminal] = 1
        return fit


def _monomials(prices: list[int], total: int, first: int = 0) -> Iterator[Monomial]:
    if not total:
        yield ()
    for i in range(first, len(prices) if total > 0 else 0):
        if prices[i] <= total:
            yield from ((i, *rest) for rest in _monomials(prices, total - prices[i], i))


def _multiplied(factors: Node, monomials: list[Monomial]) -> list[Node]:
    """A column for each degree, made from the one before with one product an entry."""
    columns, level, known = [], factors, [(i,) for i in range(factors.size)]
    for degree in range(2, max(map(len, monomials)) + 1):
        needed = list(dict.fromkeys(m[:degree] for m in monomials if len(m) >= degree))
        places: dict[Monomial, int] = {m: place for place, m in enumerate(known)}
        level = level[[places[m[:-1]] for m in needed]] * factors[[m[-1] for m in needed]]
        columns.append(level[[needed.index(m) for m in monomials if len(m) == degree]])
        known = needed  # type: ignore[assignment]
    return columns
