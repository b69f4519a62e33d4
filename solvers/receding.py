"""What planners that run in a loop have in common."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from dslc.dsl.arrays import Array, Indices

Window = tuple[float, float]  # the first and the last time of a plan


class NoPlan(Exception):
    """No plan from this state has a finite cost. The next call starts afresh."""


class Replanner(Protocol):
    def control(self, time: float, end: float, state: Array) -> Array:
        """The first control of a plan up to `end`, warm-started from the plan before."""


def shifted_steps(old: Window, new: Window, steps: int) -> Indices:
    """For each even step of the new window, the step of the old one that holds its middle."""
    scale = (new[1] - new[0]) / (old[1] - old[0])
    first = (new[0] - old[0]) / (old[1] - old[0]) * steps + scale / 2
    places = np.arange(steps) * scale + first
    return np.minimum(np.maximum(places, 0), steps - 1).astype(np.intp)
