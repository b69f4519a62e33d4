"""Iterates one discrete problem along its central path.

Each round takes a Newton step on the barrier problem, damped until the model is convex, and cuts
it until a filter accepts it: it must lower the violation or the merit against every iterate kept
(Wächter and Biegler, 2006). Rows are elastic, so a step always exists, and the path of a problem
that has no solution ends at its least violation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.workspace import Workspace

Ending = Literal["centred", "outgrown", "stalled", "exhausted", "undefined"]

_FAINT, _LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1e-8, 1e12
_SHORTEST = 1e-3  # of the longest stride that the bounds allow
_MARGIN = 1e-5  # of the violation: by how much a filter's entry must be beaten
_SMALL_VIOLATION = 1e-4
_LONGEST_MOVE, _OUTGROWN = 3.0, 30.0  # in units
_MOST_SHRINKING = 0.25  # of a free length, which is hard to win back once it is near zero
_FIRST_CAUTION, _MOST_CAUTION = 0.1, 0.3
_RECOVERIES, _ROUNDING = 12, 1e-11


@dataclass
class Figures:
    """Of an iterate. All but the cost are in units."""

    violation: float
    merit: float
    cost: float
    doubt: float  # what the violation may be worth


class Interior:
    """Starts from the path that the workspace has loaded."""

    def __init__(
        self, work: Workspace, barrier: float, most_iterations: int, is_bold: bool
    ) -> None:
        self.work, self.left, self.iterations = work, most_iterations, 0
        self.rows = max(work.count, 1)
        self.origin, self.travelled = work.z.copy(), 0.0
        self.damping = self.last_damping = 0.0
        self.caution = 0.0 if is_bold else _FIRST_CAUTION  # the least damping
        self.was_concave, self.recoveries = False, 0
        self.decrement = math.inf  # the merit's slope along the last step
        self.dual_closing = math.inf  # the largest share by which that step would cut a dual
        self.is_central, self._misses = False, (-1, np.zeros(0))
        self.lower_to(barrier)
        self.most_violation = 10 * max(self.now.violation, 1.0)

    def lower_to(self, barrier: float) -> None:
        self.barrier = barrier
        self.work.set_barrier(barrier)
        self.filter: list[tuple[float, float]] = []
        self.now = Figures(*self.work.attempt(0.0, 0.0))

    @property
    def gap(self) -> float:
        """How far the cost may be from the discrete optimum."""
        share = self.barrier * self.rows + self.decrement + self.now.doubt
        return share * self.work.units.cost

    @property
    def is_at_saddle(self) -> bool:
        return self.damping > self.caution + 0.1 * self.barrier

    def misses(self) -> Array:
        """Each row's excess, where that is more than the barrier alone would leave."""
        if self._misses[0] != self.iterations:
            excess, least = self.work.excess(), max(0.1 * self.barrier, 1e-8)
            self._misses = self.iterations, excess * (excess > least * self.work.units.rows)
        return self._misses[1]

    def follow(self, lowest: float, precision: float) -> Ending:
        """Lowers the barrier to `lowest`, and ends as near the central path as `precision` says."""
        fastest = 5 if self.work.form.kinks or self.work.form.has_cones else 30
        while True:
            if self.is_central:
                next_barrier = max(min(self.barrier / 5, self.barrier**1.5), self.barrier / fastest)
                self.lower_to(
                    lowest if next_barrier < max(fastest / 5, 2) * lowest else next_barrier
                )
            is_last = self.barrier <= lowest
            ending = self._centre(precision if is_last else 1.0)
            self.is_central = ending == "centred"
            if is_last or not self.is_central:
                return ending

    def _centre(self, precision: float) -> Ending:
        if not math.isfinite(self.now.violation + self.now.merit):
            return "undefined"
        enough = precision * self.barrier * self.rows
        if self.work.form.has_cones:  # one step that is stuck at an apex barely shows in the sum
            enough /= self.work.steps
        while self.iterations < self.left:
            self.iterations += 1
            if not self._sweep():
                return "undefined"
            stride, now = self._search(), self.now
            if self.travelled > _OUTGROWN and self._has_outgrown():
                return "outgrown"
            # A short stride leaves most of the way to go, unless it is rounding that cut it short.
            distance = max(self.decrement, now.doubt, now.violation) * (1 if stride > 0.5 else 100)
            # Multipliers that are still too large stiffen the model, and so hide the distance.
            if distance <= enough + _ROUNDING and (precision == 1 or self.dual_closing < 0.5):
                return "centred"
            if not stride and not self._recover():
                return "stalled"
        return "exhausted"

    def _sweep(self) -> bool:
        """With the least damping that makes the model convex."""
        work, self.damping = self.work, self.caution
        work.differentiate()
        if work.sweep(self.damping + _FAINT * self.barrier):
            return True
        self.was_concave = True
        damping = max(self.last_damping / 4 or 1e-3, 4 * self.caution, _LEAST_DAMPING)
        while damping < _MOST_DAMPING:
            if work.sweep(damping):
                self.damping = self.last_damping = damping
                return True
            damping *= 6
        return False

    def _search(self) -> float:
        """The stride that was accepted, or 0."""
        slope, closing, dual_closing, size = self.work.direction()
        if not math.isfinite(slope + closing + dual_closing + size):
            self.decrement = math.inf
            return 0.0
        reserve = 1 - min(0.01, max(self.barrier, 1e-4))
        longest = reserve / max(closing, reserve)
        dual_stride = reserve / max(dual_closing, reserve)
        self.dual_closing = dual_closing
        boldness = max(size / _LONGEST_MOVE, -self.work.stretch / _MOST_SHRINKING, 1.0)
        stride = min(longest, 1 / boldness)
        # Damping that convexity does not call for hides how much is left to gain.
        shortest, self.decrement = (
            _SHORTEST * stride,
            abs(slope) * (1 + self.caution / self.barrier**0.5),
        )
        while stride > shortest:
            trial = Figures(*self.work.attempt(stride, dual_stride))
            if self._accepts(trial, stride, slope):
                self.work.accept()
                self.now, self.travelled = trial, self.travelled + stride * size
                self._adapt(stride / longest)
                return stride
            stride /= 2
        return 0.0

    def _accepts(self, trial: Figures, stride: float, slope: float) -> bool:
        now, violation = self.now, trial.violation
        merit = trial.merit - 1e-13 * (abs(now.merit) + 1)
        if not (violation <= self.most_violation and abs(merit) < math.inf):
            return False
        if any(violation >= kept and merit >= worth for kept, worth in self.filter):
            return False
        descends = slope < 0 and stride * min(-slope, 1e9) ** 2.3 > now.violation**1.1
        is_sufficient = merit <= now.merit + 1e-4 * stride * slope
        if descends and (is_sufficient or now.violation <= _SMALL_VIOLATION):
            return is_sufficient
        entry = (1 - _MARGIN) * now.violation, now.merit - _MARGIN * now.violation
        if violation > entry[0] + _ROUNDING and merit > entry[1]:
            return False
        self.filter.append(entry)
        return True

    def _adapt(self, share: float) -> None:
        """A step that had to be cut short was too bold for its model."""
        if share < 0.2:
            self.caution = min(max(4 * self.damping, 1e-2 * self.barrier), _MOST_CAUTION)
        elif share > 0.9:
            self.caution = self.caution / 20 if self.caution > 1e-2 * self.barrier else 0.0

    def _recover(self) -> bool:
        self.recoveries += 1
        self.caution = min(max(30 * self.damping, self.barrier), _MOST_CAUTION)
        if self.recoveries % 3 == 0:
            self.work.recentre()
        self.lower_to(self.barrier)
        return self.recoveries <= _RECOVERIES

    def _has_outgrown(self) -> bool:
        self.travelled = float((np.abs(self.work.z - self.origin) / self.work.units.z).max())
        return self.travelled > _OUTGROWN
