"""Streams paths into statistics of a fixed size, on all cores.

Batches are cut and merged in the order of their paths, so no figure depends on the threads.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.interface import Progress
from dslc.solvers.pool import available_cores
from dslc.solvers.simulation.batch import LANES, Batch, Course

MOST_KEPT = 2**18  # paths whose costs are kept for quantiles
TASK_SECONDS = 1e-3  # of work, below which a thread is not worth waking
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
class Tally:
    """Where no level is named, it is the finest."""

    scores: Moments
    gauges: dict[str, Moments]  # of the fields of `Path` that the problem has, and "drift"
    faults: Array  # at each level, how many paths met one
    first_fault: int | None  # the number of a path that did
    stops: Array  # how many paths ran to the end, and then how many each stop ended
    modes: Array  # how many paths ended in each
    costs: tuple[Array, ...]  # of the first paths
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
            self.seconds + other.seconds,
        )


def tally_of(batch: Batch, score: Score, first_path: int, count: int, steps: int) -> Tally:
    """Of the first paths of a batch that has finished after so many mesh steps."""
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
        depths = batch.field("depth")[..., :count]
        gauges["drift"] = Moments.of(np.abs(depths[-1] - depths[-3:]).max(0))
    kept = first_path < MOST_KEPT * score.thinning
    broken = ~np.isfinite(batch.field("paid")[:, 0, :count])
    return Tally(
        scores=Moments.of(np.einsum("cl,lp->cp", score.contrasts, score.yields(batch)[:, :count])),
        gauges=gauges,
        faults=np.array([np.count_nonzero(level) for level in broken], dtype=float),
        first_fault=first_path + int(broken[-1].argmax()) if broken[-1].any() else None,
        stops=counts("stop", len(loop.system.stops) + 1),
        modes=counts("mode", len(loop.modes)),
        costs=(_thinned(finest("paid")[0], score.thinning),) if kept else (),
        seconds=batch.width * course.path_seconds * (steps + 1) / len(course.mesh),
    )


def _thinned(costs: Array, thinning: int) -> Array:
    return (np.sort(costs) if thinning > 1 else costs)[thinning // 2 :: thinning].copy()


def batch_width(course: Course, count: int) -> int:
    """Wide where paths are short, so that Python's share of the time stays small."""
    if course.engine.scheme.runge_kutta:
        return 1
    widest = 16 * LANES if course.engine.draws_inside or course.steps <= 32 else 2 * LANES
    width = min(widest, 2**18 / course.engine.size, max(0.02 / course.path_seconds, LANES))
    width = 1 << max(int(width).bit_length() - 1, 6)
    if count <= width:
        return min(width, 1 << max((count - 1).bit_length(), 6))
    # The narrowest width that needs no more batches, counted in pairs, keeps the cores even.
    unit, batches = min(width, LANES), 2 * math.ceil(count / width / 2)
    return unit * math.ceil(count / batches / unit)


def run_paths(
    course: Course,
    score: Score,
    paths: range,
    threads: int | None,
    progress: Progress,
) -> Tally:
    width = batch_width(course, len(paths))
    length = width * max(int(TASK_SECONDS / (course.path_seconds * width)), 1)
    firsts, own, cancelled = paths[::length], threading.local(), threading.Event()

    def batches(first: int) -> Iterator[Tally]:
        if not hasattr(own, "batch"):
            own.batch = Batch(course, width)
        for path in range(first, min(first + length, paths.stop), width):
            for steps in own.batch.walk(path):  # noqa: B007
                if cancelled.is_set():
                    raise InterruptedError
            own.batch.finish()
            yield tally_of(own.batch, score, path, min(width, paths.stop - path), steps)

    def task(first: int) -> Tally:
        with np.errstate(all="ignore"):
            return reduce(Tally.__add__, batches(first))

    results = _in_order(task, firsts, min(threads or available_cores(), len(firsts)), cancelled)
    total = next(results)
    for tally in results:
        with np.errstate(all="ignore"):
            total += tally
        progress(f"simulating {len(paths):,} paths", total.count / len(paths))
    return total


def _in_order(
    task: Callable[[int], Tally], firsts: range, threads: int, cancelled: threading.Event
) -> Iterator[Tally]:
    """This thread works too. Few tasks run ahead, so that memory does not grow with the paths."""
    if threads == 1:
        yield from map(task, firsts)
        return
    pending: deque[tuple[int, Future[Tally]]] = deque()
    taken: dict[int, Tally] = {}

    def oldest() -> Tally:
        for first, future in pending:
            if pending[0][1].done():
                break
            if first not in taken and future.cancel():
                taken[first] = task(first)
        first, future = pending.popleft()
        return taken.pop(first) if first in taken else future.result()

    with ThreadPoolExecutor(threads - 1) as pool:
        try:
            for first in firsts:
                pending.append((first, pool.submit(task, first)))
                if len(pending) > 8 * threads:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            cancelled.set()
