"""What planners that run in a loop have in common."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from dslc.dsl.arrays import Array

LONGEST_TICK = 0.1  # of the horizon: a longer pause says nothing about the next


class NoPlan(Exception):
    """No plan from this state has a finite cost. The next call starts afresh."""


def landed(times: Array, marks: Array) -> Array:
    """The mesh, with its nearest times moved onto the marks inside it, unless they crowd it."""
    inside = marks[(marks > times[0]) & (marks < times[-1])]
    if not 0 < 2 * len(inside) < len(times) - 1:
        return times
    rank, moved = np.arange(len(inside)), times.copy()
    nearest = np.interp(inside, times, np.arange(len(times))).round().astype(int)
    places = np.clip(np.maximum.accumulate(nearest - rank), 1, len(times) - 1 - len(inside))
    moved[places + rank] = inside
    return np.sort(moved)


def mean_over(times: Array, controls: Array, tick: float) -> Array:
    """Of a plan. Its first control alone, held for a whole tick, could overshoot."""
    ends = np.minimum(times - times[0], tick)
    mean: Array = (ends[1:] - ends[:-1]) @ controls / ends[-1]
    return mean


class Replanner(Protocol):
    def control(self, time: float, end: float, state: Array) -> Array:
        """The first control of a plan up to `end`, warm-started from the plan before."""
