"""A Gaussian process on the latest samples, with its kernel fitted by marginal likelihood.

    y = prior(z) + spread g(z/length) + noise e,       g of unit variance, e standard normal

With the correlation matrix of the samples as Q diag(l) Q', minus twice the log likelihood is

    sum of (Q'y)^2/d + log d,       d = spread^2 (l + JITTER) + noise^2

so each length costs one eigendecomposition, and every spread is then nearly free. The noise is the
stated one unless the samples plainly contradict it, as they do just after the truth has changed.
A curve forced through such samples would swing wildly, and the control would follow it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from dslc.compiler.beliefs import Posterior, correlation, moments
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import UnknownFunction

JITTER = 1e-12  # of the kernel's variance, which lets samples repeat and have no noise
LENGTHS = np.linspace(np.log(0.03), np.log(3e4), 13)  # over the extent of the samples
SPREADS = np.linspace(np.log(1e-3), np.log(100), 11)  # over the size of the samples
FURTHER_NOISES = np.append(0, np.geomspace(1e-6, 1, 10))  # likewise
DOUBT = 12.0  # by how much further noise must lower the misfit: odds of 400 to 1
ZOOM, ZOOMS = np.array([-2, -1, 1, 2]) / 3, 2


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """It never changes: a new sample gives a new one."""

    unknown: UnknownFunction
    points: Array  # (samples, arguments), the oldest first
    excess: Array  # of each sample over the prior
    seen: Array  # (2, arguments): the lowest and the highest of all points so far
    lengths: Array  # for each argument
    spread: float
    noise: float
    ceiling: float  # of the exploration term: the stated scale, or the first sample's size

    @classmethod
    def prior(cls, unknown: UnknownFunction) -> GaussianProcess:
        ones = np.ones(unknown.points.shape[1])
        seen = np.outer([np.inf, -np.inf], ones)
        points = np.empty((0, len(ones)))
        return cls(
            unknown,
            points,
            np.empty(0),
            seen,
            unknown.length * ones,
            unknown.scale,
            unknown.noise,
            unknown.scale,
        )

    def after(self, points: Array, excess: Array) -> GaussianProcess:
        window, bounds = self.unknown.window, np.vstack([self.seen, points])
        return replace(
            self,
            ceiling=self.ceiling if self.excess.size else max(self.ceiling, np.abs(excess).max()),
            points=np.vstack([self.points, points])[-window:],
            excess=np.append(self.excess, excess)[-window:],
            seen=np.array([np.delete(bounds, 1, 0).min(0), bounds[1:].max(0)]),
        )._fitted()

    @cached_property
    def posterior(self) -> Posterior[Array]:
        window, count = self.unknown.window, len(self.excess)
        centres, whitening = np.zeros((window, len(self.lengths))), np.zeros((window, window))
        centres[:count] = self.points / self.lengths
        strengths, directions = self._modes(self.lengths[None])
        blurred = strengths[0] + (self.noise / self.spread) ** 2
        whitening[:count, :count] = (directions[0] / np.sqrt(blurred)).T
        weights = whitening.T @ (whitening[:, :count] @ self.excess)
        spread, ceiling = np.reshape([self.spread, self.ceiling], (2, 1, 1))
        units = 1 / self.lengths[:, None]
        return Posterior(centres, units, weights[:, None], spread, whitening, ceiling)

    def at(self, points: Array) -> tuple[Array, Array]:
        """What the samples add to the prior's mean at each row of points, and the variance."""
        point = nodes.symbol("point", len(self.lengths))
        frozen = Posterior(*(nodes.param("posterior", part) for part in self.posterior))
        found = evaluate(moments(self.unknown.kernel, frozen, point.T), {point: points[..., None]})
        return found[0][:, 0, 0], np.maximum(found[1][:, 0, 0], 0)

    def _modes(self, lengths: Array) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors of the samples' correlation, for each row of lengths."""
        distances = (self.points[:, None] - self.points) ** 2 @ lengths.T**-2.0
        strengths, directions = np.linalg.eigh(_kernel(self.unknown.kernel)(distances.T))
        return np.maximum(strengths, 0) + JITTER, directions

    def _fitted(self) -> GaussianProcess:
        """Lengths keep the proportions of the ranges seen. One point says nothing of them."""
        size = max(float(np.sqrt(np.mean(self.excess**2))), self.unknown.noise)
        if not size:  # the prior is exactly right so far
            return self
        ranges = self.seen[1] - self.seen[0]
        ranges = np.where(ranges > 1e-9 * np.abs(self.seen).max(0), ranges, np.inf)
        extent = float(np.linalg.norm(np.ptp(self.points, axis=0) / ranges))

        def lengths(logs: Array) -> Array:
            fitted = np.exp(logs[:, None]) * (extent * ranges if extent > 1e-9 else np.inf)
            return np.where(np.isfinite(fitted), fitted, self.lengths)

        def misfit(logs: Array) -> Array:
            return self._best_spreads(lengths(logs[0]), size)[1][None]

        best = lengths(_lowest(misfit, LENGTHS[None])[0] if extent > 1e-9 else np.zeros(1))
        spread, _, noise = (float(found[0]) for found in self._best_spreads(best, size))
        return replace(self, lengths=best[0], spread=spread, noise=noise)

    def _best_spreads(self, lengths: Array, size: float) -> tuple[Array, Array, Array]:
        """For each row of lengths: the spread, minus twice its log likelihood, and the noise."""
        strengths, directions = self._modes(lengths)
        squares = (self.excess / size @ directions)[:, None, None] ** 2
        noises = np.hypot(self.unknown.noise / size, FURTHER_NOISES)

        def misfits(logs: Array) -> Array:
            variances = (np.exp(2 * logs)[..., None] * strengths[:, None])[:, :, None] + noises[
                :, None
            ] ** 2
            found = (squares / variances + np.log(variances)).sum(3)
            return np.asarray(found + DOUBT * (FURTHER_NOISES > 0))

        logs, least = _lowest(
            lambda logs: misfits(logs).min(2), np.tile(SPREADS, (len(lengths), 1))
        )
        return size * np.exp(logs), least, size * noises[misfits(logs[:, None])[:, 0].argmin(1)]


def _lowest(function: Callable[[Array], Array], tried: Array) -> tuple[Array, Array]:
    """For each row of an even grid: where the function is lowest, after zooming in, and how low."""
    rows, stride, found = np.arange(len(tried)), tried[0, 1] - tried[0, 0], function(tried)
    for _ in range(ZOOMS):
        near = tried[rows, found.argmin(1), None] + stride * ZOOM
        tried, found, stride = (
            np.hstack([tried, near]),
            np.hstack([found, function(near)]),
            stride / 3,
        )
    return tried[rows, found.argmin(1)], found.min(1)


@cache
def _kernel(name: str) -> Callable[[Array], Array]:
    distance = nodes.symbol("squared distance")
    formula = correlation(name, distance)
    return lambda squares: evaluate([formula], {distance: squares[..., None, None]})[0][..., 0, 0]
