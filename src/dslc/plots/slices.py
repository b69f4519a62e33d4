"""Chooses where to look at a function of time and many states, and evaluates it there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node
from dslc.plots.paths import Sample, quantiles
from dslc.solvers.solution import Solution

TICKS = 161
MOST_CANDIDATES = 16  # states that are tried as an axis
MARGIN = 0.1  # of the region's width: paths end at a boundary, so it may lie just outside


class Slices:
    def __init__(self, solution: Solution, paths: Sample) -> None:
        self.solution, self.paths, self.problem = solution, paths, solution.problem
        names = self.problem.state_names
        kept = [i for i, name in enumerate(names) if name not in solution.dropped]
        self.candidates = (kept or [0])[:MOST_CANDIDATES]
        # Endless paths wander far, and late times count for little.
        self.early = slice(len(paths.times) // 6 + 2 if self.problem.is_endless else None)
        self._extents = {axis: self._extent(axis) for axis in self.candidates}

    def is_integer(self, axis: int) -> bool:
        return self.problem.state_kinds[axis] == "integer"

    def ticks(self, axis: int, count: int = TICKS) -> Array:
        ticks = np.linspace(*self._extents[axis], count)
        return np.unique(ticks.round()) if self.is_integer(axis) else ticks

    def times(self) -> Array:
        """Early, halfway and late; or only the start, for an endless model."""
        first, last = self.paths.times[[0, -1]]
        shares = np.array([0] if self.problem.is_endless else [0, 0.5, 0.9])
        return np.asarray(first + (last - first) * shares)

    def anchor(self, time: float) -> Array:
        """The state of the most central path at that time."""
        states = self.paths.states[:, np.abs(self.paths.times - time).argmin()]
        states = states[np.isfinite(states).all(1)]
        if time == self.problem.start_time or not len(states):
            return self.problem.start
        distances = np.abs(states - np.median(states, 0)) / (np.ptp(states, axis=0) + 1e-300)
        return np.asarray(states[distances.sum(1).argmin()])

    def values(self, node: Node, time: ArrayLike, at: Array, moved: Mapping[int, Array]) -> Array:
        """A scalar, at the state `at` with some entries replaced. NaN where it has no value."""
        times, *columns = np.broadcast_arrays(time, *moved.values())
        points = np.tile(at, (times.size, 1))
        points[:, list(moved)] = np.reshape(columns, (len(moved), -1)).T
        moments = times.ravel() if np.ndim(time) else np.array([time])  # one is looked up once
        inputs = {TIME: moments[:, None, None], self.problem.x: points[..., None]}
        found = evaluate([node], inputs)[0]
        return np.where(np.abs(found) < 1e150, found, np.nan).reshape(times.shape)

    def ranked(self, node: Node, times: Iterable[float]) -> list[int]:
        """The states that move a scalar, the most first; integer states after the others."""
        spreads = dict.fromkeys(self.candidates, 0.0)
        for time in times:
            at = self.anchor(time)
            for axis in self.candidates:
                found = self.values(node, time, at, {axis: self.ticks(axis, 21)})
                spreads[axis] += (
                    np.ptp(found[np.isfinite(found)]) if np.isfinite(found).any() else 0
                )
        moving = [a for a in self.candidates if spreads[a] > 1e-9 * max(spreads.values())]
        return sorted(
            moving or self.candidates[:1], key=lambda a: (self.is_integer(a), -spreads[a])
        )

    def _extent(self, axis: int) -> tuple[float, float]:
        problem = self.problem
        for low, high in (problem.state_limits[axis], problem.region[axis]):
            if np.isfinite([low, high]).all():
                return low, high
        low, high = region = self.solution.region[axis]
        if np.isfinite(region).all() and low < high:
            return _widened(low, high) if problem.stops else (low, high)
        visited = np.append(self.paths.states[:, self.early, axis], problem.start[axis])
        ends = [*quantiles(visited, [0.002, 0.998]), problem.start[axis]]
        first, last = _widened(min(ends), max(ends))
        return max(first, low) if low < last else first, min(last, high) if high > first else last


def _widened(low: float, high: float) -> tuple[float, float]:
    """What is positive stays so."""
    margin = MARGIN * (high - low if high - low > 1e-9 * abs(low) else 5 * abs(low) or 10)
    return max(low - margin, low / 2) if low > 0 else low - margin, high + margin
