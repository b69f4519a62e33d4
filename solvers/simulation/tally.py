"""Turns batches of paths into statistics of a fixed size, which add up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.simulation import watches
from dslc.solvers.simulation.batch import Batch, Course

MOST_KEPT = 2**18  # paths whose costs and stop times are kept for quantiles
MOST_EXPONENT = 300.0  # its exponential can still be squared


@dataclass(frozen=True, eq=False)
class Moments:
    """Of each row of some figures, over the paths."""

    count: int
    mean: Array
    squares: Array  # of the deviations from the mean
    lowest: Array
    highest: Array

    @staticmethod
    def of(figures: Array) -> Moments:
        mean = figures.sum(-1) / figures.shape[-1]
        deviations = figures - mean[..., None]
        squares = np.einsum("...i,...i->...", deviations, deviations)
        return Moments(figures.shape[-1], mean, squares, figures.min(-1), figures.max(-1))

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + gap * (other.count / count),
            self.squares + other.squares + gap**2 * (self.count * other.count / count),
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    @property
    def variance(self) -> Array:
        return self.squares / max(self.count - 1, 1)

    @property
    def stderr(self) -> Array:
        return np.sqrt(self.variance / self.count)

    @property
    def reach(self) -> Array:
        """The largest deviation."""
        return np.maximum(self.highest - self.mean, self.mean - self.lowest)

    def dominance(self, row: int) -> float:
        """The share of the variance that the most extreme path holds."""
        return float(self.reach[row] ** 2 / self.squares[row]) if self.squares[row] else 0.0


@dataclass(frozen=True, eq=False)
class Score:
    """Turns each path into figures whose means are wanted: `contrasts` of its levels' yields.

    A yield is the cost less the hedge. Under risk aversion g, the cost is replaced by
    (exp(g (cost - centre)) - 1)/g, which cannot overflow near the certainty equivalent.
    """

    contrasts: Array
    hedged: bool = False
    caution: float = 0.0
    centre: float = 0.0
    thinning: int = 1  # of each batch's costs in order, one in so many is kept for quantiles
    rival: Rival | None = None  # whose yields on the same noise are subtracted

    @staticmethod
    def centred(contrasts: Array, hedged: bool, caution: float, costs: Array) -> Score:
        """On the certainty equivalent of these costs."""
        if not caution:
            return Score(contrasts, hedged)
        exponents = caution * costs
        top = exponents.max()
        centre = (top + np.log(np.exp(exponents - top).mean())) / caution
        return Score(contrasts, hedged, caution, float(centre))

    def yields(self, batch: Batch) -> Array:
        paid, scale = batch.field("paid")[:, 0], 1.0
        if self.caution:
            exponent = self.caution * (paid - self.centre) + batch.field("likelihood").sum(1)
            paid = np.expm1(np.minimum(exponent, MOST_EXPONENT)) / self.caution
            scale = np.exp(min(self.caution * (batch.course.anchor - self.centre), MOST_EXPONENT))
        return paid - scale * batch.field("hedge")[:, 0] if self.hedged else paid


@dataclass(frozen=True, eq=False)
class Rival:
    course: Course
    score: Score


@dataclass(frozen=True, eq=False)
class Tally:
    """Where no level is named, it is the finest."""

    scores: Moments
    gauges: dict[str, Moments]  # of the fields of `Path` that the problem has, and of limits
    faults: Array  # at each level, how many paths met one
    first_fault: int | None  # the number of a path that did
    stops: Array  # how many paths ran to the end, and then how many each stop ended
    modes: Array  # how many paths ended in each
    costs: tuple[Array, ...]  # of the first paths
    endings: tuple[Array, ...]  # of the first paths: a row of stops, and one of their times
    seconds: float  # the work that was done

    @property
    def count(self) -> int:
        return self.scores.count

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.scores + other.scores,
            {name: moments + other.gauges[name] for name, moments in self.gauges.items()},
            self.faults + other.faults,
            other.first_fault if self.first_fault is None else self.first_fault,
            self.stops + other.stops,
            self.modes + other.modes,
            self.costs + other.costs,
            self.endings + other.endings,
            self.seconds + other.seconds,
        )


def tally_of(
    batch: Batch,
    score: Score,
    first_path: int,
    count: int,
    steps: int,
    against: Array | None = None,
) -> Tally:
    """Of the first paths of a batch that has finished after so many mesh steps.

    `against` is what the score's rival yields.
    """
    course, loop = batch.course, batch.engine.loop

    def finest(name: str) -> Array:
        return batch.field(name)[-1, :, :count]

    def counts(name: str, kinds: int) -> Array:
        if not finest(name).size:
            return np.append(float(count), np.zeros(kinds - 1))
        return np.bincount(finest(name)[0].astype(np.intp), minlength=kinds).astype(float)

    watched = ("paid", "ended", "busiest", "depth", "room", "late")
    gauges = {name: Moments.of(finest(name)) for name in watched if finest(name).size}
    if "depth" in gauges:
        gauges |= _limit_gauges(batch, count)
    yields = score.yields(batch) if against is None else score.yields(batch) - against
    has_endings = bool(loop.system.stops) and first_path < MOST_KEPT
    kept = first_path < MOST_KEPT * score.thinning
    broken = ~np.isfinite(batch.field("paid")[:, 0, :count])
    return Tally(
        scores=Moments.of(np.einsum("cl,lp->cp", score.contrasts, yields[:, :count])),
        gauges=gauges,
        faults=np.array([np.count_nonzero(level) for level in broken], dtype=float),
        first_fault=first_path + int(broken[-1].argmax()) if broken[-1].any() else None,
        stops=counts("stop", len(loop.system.stops) + 1),
        modes=counts("mode", len(loop.modes)),
        costs=(_thinned(finest("paid")[0], score.thinning),) if kept else (),
        endings=(np.vstack([finest("stop"), finest("ended")]),) if has_endings else (),
        seconds=batch.width * course.path_seconds * (steps + 1) / len(course.mesh),
    )


def _limit_gauges(batch: Batch, count: int) -> dict[str, Moments]:
    depths, limits = batch.field("depth")[..., :count], batch.engine.step.limits
    figures = {"broken": watches.broken(limits, depths, batch.field("room")[-1, :, :count])}
    if len(depths) > 2:
        figures |= {"drift": np.abs(depths[-1] - depths[-3:]).max(0), "coarse depth": depths[-3]}
    return {name: Moments.of(rows) for name, rows in figures.items()}


def _thinned(costs: Array, thinning: int) -> Array:
    return (np.sort(costs) if thinning > 1 else costs)[thinning // 2 :: thinning].copy()
