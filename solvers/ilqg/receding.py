"""iLQG in a loop: each call moves the last plan along, and needs one iteration if little is new."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array, Indices
from dslc.solvers.ilqg.continuation import minimise
from dslc.solvers.ilqg.descent import Goal
from dslc.solvers.ilqg.discrete import Discrete
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.feedback import start_control
from dslc.solvers.ilqg.level import has_arrived, solve_afresh
from dslc.solvers.ilqg.scheme import Scheme
from dslc.solvers.ilqg.starts import guessed
from dslc.solvers.ilqg.sweep import Tally
from dslc.solvers.receding import NoPlan

STEPS = 100
MOST_DOUBLINGS = 5  # of the default steps, while they are too long for the dynamics
_GOAL = Goal(1e-6, hasty=True)
_SMALL_CHANGE = 1e-2  # of the cost: one iteration then leaves a gap of about its square


Window = tuple[float, float]  # the first and the last time of a plan


def _shifted_steps(old: Window, new: Window, steps: int) -> Indices:
    """For each even step of the new window, the step of the old one that holds its middle."""
    scale = (new[1] - new[0]) / (old[1] - old[0])
    first = (new[0] - old[0]) / (old[1] - old[0]) * steps + scale / 2
    places = np.arange(steps) * scale + first
    return np.minimum(np.maximum(places, 0), steps - 1).astype(np.intp)


def _allowed(cost: float) -> float:
    return 1e-2 * abs(cost)


class RecedingPlanner:
    def __init__(self, problem: Problem, options: Mapping[str, Any]) -> None:
        integrator = options.get("integrator", "rk4")
        self.problem, self.scheme = (
            problem,
            Scheme(integrator, ends=1 if integrator == "euler" else 2),
        )
        self.steps, self.may_refine = options.get("steps", STEPS), "steps" not in options
        self.discrete = Discrete(problem, self.scheme, np.linspace(0, problem.end, self.steps + 1))
        self.window: Window | None = None
        plant = self.discrete.plant
        self.is_plain = not (plant.is_noisy or plant.widths.size)

    def control(self, time: float, end: float, state: Array) -> Array:
        earlier, self.window = self.window, None  # so that a failure leaves nothing stale behind
        if earlier is None or not self._follow(earlier, (time, end), state):
            self._start(time, end, state)
        self.window, place = (time, end), self.discrete.controls[0].copy()
        if self.discrete.plant.has_moving_bounds:
            return start_control(self.problem.starting(time, state), place)
        return place

    def _follow(self, earlier: Window, window: Window, state: Array) -> bool:
        discrete = self.discrete
        moved = abs(window[0] - earlier[0]) * 2 * discrete.steps >= earlier[1] - earlier[0]
        steps = _shifted_steps(earlier, window, discrete.steps) if moved else None
        discrete.slide(self.problem, *window, steps)
        discrete.restart(state)
        cost = discrete.roll(0.0)
        if not math.isfinite(cost):
            return False
        if self.is_plain:
            if self._one_iteration(cost):
                return True
            discrete.roll(0.0)
        with np.errstate(all="ignore"):
            return has_arrived(minimise(discrete, _GOAL), _allowed)

    def _one_iteration(self, cost: float) -> bool:
        discrete, size = self.discrete, self.discrete.trial_size
        discrete.accept()
        discrete.differentiate(0.0)
        if not discrete.sweep(0.0):
            return False
        gap = -(discrete.tally[Tally.SLOPE] + discrete.tally[Tally.CURVATURE] / 2)
        if gap > _SMALL_CHANGE * size and not discrete.plant.is_quadratic:
            return False
        if discrete.roll(1.0) <= cost - gap / 4:
            discrete.accept()
            return True
        return bool(gap <= _GOAL.precision * size)

    def _start(self, time: float, end: float, state: Array) -> None:
        with np.errstate(all="ignore"):
            for doublings in range(1 + MOST_DOUBLINGS * self.may_refine):
                try:
                    times = np.linspace(time, end, (self.steps << doublings) + 1)
                    self._solve(self.problem.starting(time, state), times)
                except Unsolved as failure:
                    reason = str(failure)
                    continue
                if not self.may_refine or doublings == MOST_DOUBLINGS or self._is_resolved():
                    return
        raise NoPlan(reason)

    def _solve(self, problem: Problem, times: Array) -> None:
        if len(times) != len(self.discrete.times):
            self.discrete = Discrete(problem, self.scheme, times)
        self.discrete.retime(problem, times)
        minimiser = partial(minimise, goal=_GOAL)
        solve_afresh(self.discrete, problem, guessed(problem, times), None, minimiser, _allowed)

    def _is_resolved(self) -> bool:
        times = self.discrete.times
        return bool(self.discrete.speeds().max() * (times[1] - times[0]) <= 1)
