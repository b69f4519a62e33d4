"""One discretisation of a problem, and what solving it gives."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.compiler.problem import Mode
from dslc.dsl.arrays import Array
from dslc.solvers.grid.axes import Axis
from dslc.solvers.grid.lattice import Lattice

SECONDS = 90.0  # where the request has no budget


@dataclass(frozen=True, eq=False)
class Plan:
    axes: tuple[Axis, ...]
    box: Array  # where paths go: a row of (lower, upper) for each state
    patience: float  # the time that matters: to the horizon, or until the discount tells
    scale: float  # a typical size of the value
    slack: float  # the absolute error that iterations may leave
    steps: int = 8  # in time, before any split
    splits: int = 1  # of each of those steps
    points: int = 16  # of the quadrature over a jump's size
    layer: float = math.inf  # the time in which the value first changes, back from the horizon
    widenings: int = 0  # of all that is cut off: the domain, an endless horizon, infinite prices
    monotone: bool = False  # first order everywhere, which is the most robust

    def halved(self) -> Plan:
        axes = tuple(axis.halved() for axis in self.axes)
        return replace(self, axes=axes, splits=2 * self.splits, points=2 * self.points)

    def widened(self) -> Plan:
        axes = tuple(axis.widened() for axis in self.axes)
        return replace(self, axes=axes, widenings=self.widenings + 1)

    @property
    def is_widest(self) -> bool:
        return any(axis.is_widest for axis in self.axes)

    @property
    def severity(self) -> float:
        """How large the numbers are that stand for infinity."""
        return 4.0**self.widenings

    @property
    def wildest(self) -> float:
        """The bound on a control that has none, in its natural units."""
        return 1e5 * self.severity


@dataclass(frozen=True, eq=False)
class Slices:
    """One mode at S times. Where the data break, both sides have a slice."""

    value: Array  # (S, N)
    control: Array  # (S, controls, N)
    held: Array  # (S, N): 1 where the controller stops or paths exit, -1 where the adversary does


@dataclass(frozen=True, eq=False)
class Sheet:
    plan: Plan
    lattice: Lattice
    times: Array  # increasing; the start alone if the problem is stationary
    modes: Mapping[Mode, Slices]
    value: Array  # (N) at the start time, in the problem's own mode, after any stop that is due
    control: Array  # (controls, N), likewise
    is_unbounded: bool  # whether the control at the start is as large as it was let be
    unsettled: float  # how far the value at the start still moved when iterations ended
    steps: int


class OutOfTime(Exception):
    """The deadline passed in the middle of a solve."""


class Deadline:
    """A user's budget is by the clock. The solver's own limit is in this thread's CPU time, so that
    a busy machine gives the answers of an idle one.
    """

    def __init__(self, budget: float | None = None) -> None:
        self.clock = time.perf_counter if budget else time.thread_time
        self.moment = self.clock() + (budget or SECONDS)

    def check(self, ahead: float = 0.0) -> None:
        if self.clock() + ahead > self.moment:
            raise OutOfTime
