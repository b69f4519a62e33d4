"""Iterates one discrete problem to a stationary point.

Each round sweeps backwards and searches along the step. The merit is the nominal cost plus the
noise's premium, with the value model frozen. The model starts convex, and moves towards Newton's
while long steps succeed. Damping rises when a step must be cut short, or no model is convex.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dslc.solvers.ilqg.discrete import Discrete
from dslc.solvers.ilqg.sweep import Tally

Ending = Literal["settled", "stalled", "exhausted", "unbounded", "undefined"]

MOST_ITERATIONS = 1000
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e12
_WINDOW, _CREEP = 50, 1e-8  # iteration ends if so many steps gain only this share of the cost
_SHARES = (0.0, 0.5, 0.8, 0.93, 0.98, 0.995, 0.999, 1.0)  # of Newton's curvature
_NEAR = 1e-4  # of the cost: the largest gap from which convergence is forecast
_SHORTEST_STRIDE = 1e-3
_SUFFICIENT = 0.05  # the share of the predicted gain that a step must achieve
_RUNAWAY = 1e40  # a cost that falls by this many times its first size has no floor


@dataclass(frozen=True)
class Goal:
    """Iteration ends when a step would gain less than `precision` of the cost, plus `floor`."""

    precision: float
    floor: float = 0.0
    most_iterations: int = MOST_ITERATIONS
    hasty: bool = False  # whether to end on a forecast, and leave the last sweep out of date


class Descent(NamedTuple):
    ending: Ending
    cost: float  # of the nominal path, with the noise's premium
    size: float  # the sum of the sizes of its terms
    gap: float  # what more iterations might gain
    iterations: int
    is_minimum: bool  # the second-order model is strictly convex there


def descend(discrete: Discrete, goal: Goal) -> Descent:
    """From the last trial, which must be finite."""
    return _Search(discrete, goal).run()


class _Search:
    def __init__(self, discrete: Discrete, goal: Goal) -> None:
        self.discrete, self.goal, self.noisy = discrete, goal, discrete.plant.is_noisy
        # With noise each model has its own fixed point, so there are only two.
        self.shares = (
            (1.0,) if discrete.plant.is_quadratic else (0.0, 1.0) if self.noisy else _SHARES
        )
        self.rung, self.leap, self.damping = 0, len(self.shares), 0.0
        self.gap, self.earlier_gap, self.premium = math.inf, 0.0, 0.0
        self.doubted = math.inf  # the cost at which settling was last put to the test
        self._accept(discrete.trial_cost)
        self.first_size = self.size

    def _accept(self, cost: float) -> None:
        self.discrete.accept()
        self.cost, self.size = cost, self.discrete.trial_size

    def run(self) -> Descent:
        ending, iterations, earlier = None, 0, math.inf
        while ending is None:
            ending, iterations = self._iterate(), iterations + 1
            if ending is None and iterations % _WINDOW == 0:
                # When progress is this slow, the model's own forecast means little.
                gain, earlier = abs(earlier - self.cost), self.cost
                if iterations >= self.goal.most_iterations or gain <= _CREEP * self.size:
                    ending, self.gap = "exhausted", 4 * gain
        is_minimum = not self.damping and self.shares[self.rung] == 1
        cost, size = self.cost + self.premium, self.size + abs(self.premium)
        return Descent(ending, cost, size, self.gap, iterations, is_minimum)

    def _iterate(self) -> Ending | None:
        if not self._sweep():
            return "undefined"
        if self._is_settled() and self._stays_settled():
            return "settled"
        before, stride = self.size, self._search()
        if self.cost < -_RUNAWAY * (self.first_size or 1.0):
            return "unbounded"
        if self.goal.hasty and stride == 1 and self._has_surely_settled(before):
            return "settled"
        self._adapt(stride)
        return "stalled" if self.damping > _MOST_DAMPING else None

    def _has_surely_settled(self, size_before: float) -> bool:
        """After a full Newton step, if the gaps need only go on shrinking as they have."""
        plant, earlier, self.earlier_gap = self.discrete.plant, self.earlier_gap, self.gap
        if self.damping or self.shares[self.rung] < 1 or self.noisy:
            return False
        if plant.is_quadratic and not plant.is_bounded:
            return self.size > 1e-6 * size_before  # exact, unless many digits have cancelled
        return self.gap <= _NEAR * self.size and self.gap**2 <= self.enough * earlier

    def _is_settled(self) -> bool:
        tally = self.discrete.tally
        self.slope, self.curvature = tally[Tally.SLOPE], tally[Tally.CURVATURE]
        self.gap = -(self.slope + self.curvature / 2) * (1 + self.damping)
        if self.noisy:
            self.premium = float(self.discrete.premiums().sum())
        self.enough = self.goal.precision * (self.size + abs(self.premium)) + self.goal.floor
        return self.gap <= self.enough < math.inf

    def _stays_settled(self) -> bool:
        """Tries the whole second-order model, undamped, which tells a minimum from a saddle."""
        top = len(self.shares) - 1
        if (self.rung == top and not self.damping) or self.doubted - self.cost <= self.enough:
            return True
        self._accept(self.discrete.roll(0.0))  # for its costates
        self.rung, self.damping, self.doubted = top, 0.0, self.cost
        return self._sweep() and self._is_settled()

    def _sweep(self) -> bool:
        discrete = self.discrete
        if self.damping:
            discrete.scale_damping(self.size)
        while self.rung:
            discrete.differentiate(self.shares[self.rung])
            if discrete.sweep(self.damping):
                return True
            self.rung, self.leap = max(self.rung - self.leap, 0), 1
            if self.noisy:
                self.shares = self.shares[:1]
        discrete.differentiate(self.shares[0])
        if discrete.sweep(self.damping):
            return True
        discrete.scale_damping(self.size)
        while self.damping < _MOST_DAMPING:
            self.damping = max(self.damping * 8, _LEAST_DAMPING)
            if discrete.sweep(self.damping):
                return True
        return False

    def _search(self) -> float:
        """The stride that was accepted, or 0."""
        discrete, stride, merit = self.discrete, 1.0, self.cost + self.premium
        while stride > _SHORTEST_STRIDE:
            cost = discrete.roll(stride)
            premium = float(discrete.premiums(trial=True).sum()) if self.noisy else 0.0
            predicted = stride * (self.slope + stride * self.curvature / 2)
            if -math.inf < cost + premium <= merit + _SUFFICIENT * predicted:
                self._accept(cost)
                return stride
            stride /= 2
        return 0.0

    def _adapt(self, stride: float) -> None:
        if stride >= 0.5:
            self.damping = self.damping / 8 if self.damping > _LEAST_DAMPING else 0.0
        elif stride < 0.1:
            self.damping = max(self.damping * (8 if stride else 64), 1e-3)
        if stride < 0.5:
            self.rung, self.leap = max(self.rung - 2, 0), 1
        elif self.gap < 0.1 * self.size:
            self.rung = min(self.rung + self.leap, len(self.shares) - 1)
