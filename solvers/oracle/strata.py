"""A second opinion on a Gaussian integral, from sampling that cannot pass over a narrow feature.

Interval arithmetic bounds the integrand on each cell. The cells that could hide the most are
halved, and all are then sampled. As in Bernstein's inequality, the error bar holds the most that
one sample could have added, so a feature that is never hit widens it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dslc.compiler.intervals import Interval, enclose
from dslc.dsl import nodes
from dslc.dsl.arrays import CONDITIONS, Array
from dslc.dsl.calculus import gradient
from dslc.dsl.nodes import Node

STANDARD_ERRORS, UNSEEN_HITS = 4.0, 5.0
FEWEST_HALVED = 256  # in each round, besides all whose doubt is within a factor e of the worst
POLE = 10.0  # where a cell has no bound, it counts as this many times its middle
CHUNK = 8_192
_JUMPING = (*CONDITIONS, "sign", "floor", "locate", "atan2")


@dataclass(frozen=True)
class Tilted:
    value: float
    error: float
    gradient: Array  # in the mean


class Strata:
    """For -log E[exp(-k g(Z))]/k with a standard normal Z, whose value is thought to be `guess`."""

    def __init__(
        self, g: Node, z: Node, at: Callable[[Array], Array], k: float, guess: float, reach: float
    ) -> None:
        self.z, self.at, self.k, self.guess = z, at, k, guess
        jumps = [node for node in nodes.walk([g]) if node.op in _JUMPING and node.symbols]
        self.roots = [g, gradient(g, z), *jumps]
        self.middles, self.halves = np.zeros((1, z.size)), np.full((1, z.size), reach)
        self.doubts = np.full(1, np.inf)  # the logarithm of each cell's volume times its range
        self.random = np.random.default_rng(0)

    def refine(self, count: int) -> None:
        while (cells := len(self.doubts)) < count:
            worst = int(np.count_nonzero(self.doubts >= self.doubts.max() - 1))
            many = min(cells, max(worst, cells // 25, FEWEST_HALVED))
            order = np.argpartition(-self.doubts, many - 1)
            chosen, rest = order[:many], order[many:]
            halves = self.halves[chosen]
            steps = halves / 2 * np.eye(self.z.size)[halves.argmax(1)]
            middles = np.vstack([self.middles[chosen] - steps, self.middles[chosen] + steps])
            halves = np.vstack([halves - steps] * 2)
            pieces = (np.array_split(a, many // CHUNK + 1) for a in (middles, halves))
            self.doubts = np.concatenate([self.doubts[rest], *map(self._doubts, *pieces)])
            self.middles = np.vstack([self.middles[rest], middles])
            self.halves = np.vstack([self.halves[rest], halves])

    def sample(self, pairs: int) -> Tilted:
        """With so many mirrored pairs of points in each cell."""
        volumes, sums, moment = (2 * self.halves).prod(1), [], np.zeros(self.z.size)
        for _ in range(pairs):
            offsets = self.halves * self.random.uniform(-1, 1, self.halves.shape)
            points = self.middles + offsets, self.middles - offsets
            masses = [volumes / 2 * self._integrand(_prior(p), self.at(p)) for p in points]
            masses = [np.where(np.isfinite(mass), mass, 0) for mass in masses]
            sums.append(masses[0] + masses[1])
            moment += (masses[0] @ points[0] + masses[1] @ points[1]) / pairs
        mean = float(np.sum(sums)) / pairs
        error = STANDARD_ERRORS * np.sqrt(np.var(sums, 0, ddof=1).sum() / pairs)
        error += UNSEEN_HITS * np.exp(self.doubts.max()) / (2 * pairs)
        if not self.k:
            return Tilted(self.guess + mean, float(error), moment)
        total = 1 - self.k * mean
        value = self.guess - np.log1p(-self.k * mean) / self.k
        error = -np.log1p(-abs(self.k) * error / total) / abs(self.k)
        return Tilted(float(value), float(error), moment / total)

    def _integrand(self, prior: Array, values: Array) -> Array:
        """Less that of the guess, which keeps its digits where k g is small."""
        if not self.k:
            return np.exp(prior) * (values - self.guess)
        tilt = -self.k * (values - self.guess)
        return np.where(tilt > 40, np.exp(prior + tilt), np.exp(prior) * np.expm1(tilt)) / -self.k

    def _doubts(self, middles: Array, halves: Array) -> Array:
        values = self.at(middles)
        (low, high), slopes, is_joined = self._enclosed(middles, halves, values)
        prior = _prior(np.maximum(np.abs(middles) - halves, 0))
        doubts = prior + np.log(high - low)
        height = prior + np.log(np.abs(self._integrand(0 * prior, values)))
        if self.k:
            top = prior - self.k * ((low if self.k > 0 else high) - self.guess)
            # With little noise, steep slopes of g and of the prior cancel where the mass lies.
            steepest = np.maximum(*(np.abs(middles + self.k * slope) for slope in slopes))
            rise = (steepest * halves).sum(1)
            sloped = _prior(middles) - self.k * (values - self.guess) + rise
            top = np.where(is_joined, np.fmin(top, sloped), top)
            doubts = top + np.log(-np.expm1(-abs(self.k) * (high - low)) / abs(self.k))
            height = np.fmin(height, np.fmax(top, prior) - np.log(abs(self.k)))
        height = np.where(height < np.inf, height, -np.inf)
        doubts = np.where(doubts < np.inf, doubts, np.fmax(height, prior) + np.log(POLE))
        # The prior varies too, even where g does not.
        bend = np.log(np.minimum(((np.abs(middles) + 1) * halves).sum(1), 1))
        return np.asarray(np.fmax(doubts, height + bend) + np.log(2 * halves).sum(1))

    def _enclosed(
        self, middles: Array, halves: Array, values: Array
    ) -> tuple[Interval, Interval, np.ndarray]:
        """Bounds on g and on its gradient, and whether g is continuous in the cell."""
        box = (middles - halves)[..., None], (middles + halves)[..., None]
        (low, high), (least, most), *jumps = enclose(self.roots, self.z, box)
        slopes = least[..., 0], most[..., 0]
        is_joined = np.ones(len(middles), bool)
        for below, above in jumps:
            is_joined &= (above - below < 1).all((-2, -1))
        # The mean value theorem is the tighter bound where terms of g cancel.
        change = (np.maximum(-slopes[0], slopes[1]) * halves).sum(1)
        change = np.where(is_joined, change, np.inf)
        bounds = np.fmax(low[..., 0, 0], values - change), np.fmin(high[..., 0, 0], values + change)
        return (bounds[0], np.maximum(*bounds)), slopes, is_joined


def _prior(scores: Array) -> Array:
    return np.asarray(
        -(np.einsum("ij,ij->i", scores, scores) + scores.shape[1] * np.log(2 * np.pi)) / 2
    )
