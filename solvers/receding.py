"""What planners that run in a loop have in common."""

from __future__ import annotations

from collections import deque
from typing import Protocol

import numpy as np

from dslc.dsl.arrays import Array

_PAUSE, _REMEMBERED = 0.1, 8  # a share of the horizon, and a number of ticks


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


class Clock:
    """Foresees from the last few ticks how long the user will hold a control."""

    def __init__(self, horizon: float) -> None:
        self.horizon, self.last = horizon, 0.0
        self.ticks: deque[float] = deque(maxlen=_REMEMBERED)

    def note(self, lapse: float) -> None:
        """The time since the last step. A long one is a pause, unless the one before was too."""
        longest = min(max(_PAUSE * self.horizon, 4 * self.last), 3 * _PAUSE * self.horizon)
        if lapse > longest:
            self.ticks.clear()
        elif lapse:
            self.ticks.append(lapse)
        self.last = lapse or self.last

    def reset(self) -> None:
        self.last = 0.0
        self.ticks.clear()

    @property
    def tick(self) -> float:
        """Zero if none is known. The long ones count for most, since they do the most harm."""
        return sum(h**3 for h in self.ticks) / sum(h**2 for h in self.ticks) if self.ticks else 0.0

    def held(self, times: Array, controls: Array) -> Array:
        """The steady control that is nearest to a plan over a tick. Its first could overshoot."""
        ticks = np.array(self.ticks)[:, None]
        ends = np.minimum(times - times[0], ticks)
        weights = (ends[:, -1] ** 2) @ (ends[:, 1:] - ends[:, :-1])
        mean: Array = weights @ controls / weights.sum()
        return mean


class Replanner(Protocol):
    def control(self, time: float, end: float, state: Array) -> Array:
        """The first control of a plan up to `end`, warm-started from the plan before."""
