"""What planners that run in a loop have in common."""

from __future__ import annotations

from typing import Protocol

from dslc.dsl.arrays import Array


class NoPlan(Exception):
    """No plan from this state has a finite cost. The next call starts afresh."""


class Replanner(Protocol):
    def control(self, time: float, end: float, state: Array) -> Array:
        """The first control of a plan up to `end`, warm-started from the plan before."""
