"""iLQG in a loop: each call moves the last plan along, and needs one iteration if little is new."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.timing import varies_in_time
from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.continuation import minimise
from dslc.solvers.ilqg.descent import Goal
from dslc.solvers.ilqg.discrete import Discrete
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.feedback import start_control
from dslc.solvers.ilqg.level import has_arrived, solve_afresh
from dslc.solvers.ilqg.mesh import interpolate
from dslc.solvers.ilqg.scheme import Scheme
from dslc.solvers.ilqg.starts import guessed
from dslc.solvers.ilqg.sweep import Tally
from dslc.solvers.receding import Clock, NoPlan, landed

STEPS = 100
MOST_DOUBLINGS = 5  # of the default steps, while they are too long for the dynamics
_FIRST_STEP = 0.1  # of the mean step
_ABRUPT = 0.04  # of a control's size: its change over the first step
_KINK_BIAS, _NARROW = 1e-4, 0.02
_GOAL = Goal(1e-6, hasty=True)
_SLIGHT_CHANGE = 1e-3
_SMALL_CHANGE = 1e-2  # of the cost: one iteration then leaves a gap of about its square


def _allowed(cost: float) -> float:
    return 1e-2 * abs(cost)


def _kept_times(old: Array, ideal: Array) -> Array:
    """The old times still ahead, with steps halved where they most exceed the ideal mesh's.

    The last plan then carries over unchanged, which matters where the path is unstable.
    """
    inner = old[1:-1]
    ahead = inner[(inner > 0.8 * ideal[0] + 0.2 * ideal[1]) & (inner < ideal[-1])]
    times = np.concatenate([ideal[:1], ahead, ideal[-1:]])
    while missing := len(ideal) - len(times):
        excess = np.diff(np.interp(times, ideal, np.arange(len(ideal))))
        longest = np.argsort(-excess)[: min(missing, np.count_nonzero(excess >= excess.max() / 2))]
        times = np.sort(np.concatenate([times, (times[longest] + times[longest + 1]) / 2]))
    return times


class RecedingPlanner:
    def __init__(self, problem: Problem, options: Mapping[str, Any], marks: Array) -> None:
        """`marks` are the times at which the data jump."""
        integrator = options.get("integrator", "rk4")
        self.problem, self.marks = problem, marks
        self.scheme = Scheme(integrator, ends=1 if integrator == "euler" else 2)
        self.steps, self.may_refine = options.get("steps", STEPS), "steps" not in options
        self.shares = self._shares(self.steps)
        self.discrete = Discrete(problem, self.scheme, problem.end * self.shares)
        plant = self.discrete.plant
        self.is_plain = not (plant.is_noisy or plant.widths.size)
        self.is_timed = varies_in_time(problem)
        is_fading = bool(float(problem.risk) * float(problem.discount))
        self.may_slide = not (self.may_refine or len(marks) or is_fading)
        self.time, self.end, self.is_warm = 0.0, 0.0, False
        self.clock, self.stride = Clock(problem.end), 0.0

    def _shares(self, steps: int) -> Array:
        """Of the window. Unless the user counts them, steps are short where the control is read."""
        even = np.linspace(0, 1, steps + 1)
        return even * (_FIRST_STEP + (1 - _FIRST_STEP) * even) if self.may_refine else even

    def control(self, time: float, end: float, state: Array) -> Array:
        # A clock that goes back starts a new episode, to which the last plan would be a bad guide.
        follows = self.is_warm and self.time <= time < self.end
        self.is_warm = False  # so that a failure leaves nothing stale behind
        stride, self.stride = self.stride, 0.0
        if not (follows and self._follow(time, end, state, stride)):
            self._start(time, end, state)
        if follows and self.may_refine:
            self.clock.note(time - self.time)
        elif not follows:
            self.clock.reset()
        self.time, self.end, self.is_warm = time, end, True
        plant, controls = self.discrete.plant, self.discrete.controls
        place: Array = (
            controls[0] + self.discrete.first_change if self.stride else controls[0].copy()
        )
        if self.clock.ticks:
            place = self.clock.held(self.discrete.times, controls)
        if plant.is_bounded:
            place = np.minimum(np.maximum(place, plant.lower), plant.upper)
        if plant.has_moving_bounds:
            return start_control(self.problem.starting(time, state), place)
        return place

    def _move(self, time: float, end: float) -> None:
        discrete, tick, length = self.discrete, time - self.time, end - time
        steps = tick / length * discrete.steps
        slides = self.may_slide and abs(end - self.end - tick) <= 1e-9 * length
        if slides and abs(steps - round(steps)) < 1e-6:
            discrete.drop(round(steps))
            if self.is_timed:
                discrete.delay(tick)
            return
        old, new = discrete.times + (self.time - discrete.times[0]), time + length * self.shares
        new = landed(_kept_times(old, new) if self.may_refine else new, self.marks)
        holding = np.searchsorted(old[1:-1], (new[1:] + new[:-1]) / 2)
        discrete.take_over(holding, interpolate(old, discrete.states, new[:-1]))
        discrete.retime(self.problem, new)

    def _follow(self, time: float, end: float, state: Array, stride: float) -> bool:
        discrete = self.discrete
        self._move(time, end)
        discrete.restart(state)
        cost = discrete.roll(stride)
        if not math.isfinite(cost):
            return False
        if self.is_plain:
            if self._one_iteration(cost):
                return True
            discrete.roll(0.0)
        with np.errstate(all="ignore"):
            return has_arrived(minimise(discrete, _GOAL, _KINK_BIAS, _NARROW), _allowed)

    def _one_iteration(self, cost: float) -> bool:
        discrete, size = self.discrete, self.discrete.trial_size
        discrete.accept()
        discrete.differentiate(0.0)
        if not discrete.sweep(0.0):
            return False
        gap = -(discrete.tally[Tally.SLOPE] + discrete.tally[Tally.CURVATURE] / 2)
        if gap > _SMALL_CHANGE * size and not discrete.plant.is_quadratic:
            return False
        if gap <= _SLIGHT_CHANGE * size and not self.may_refine:
            self.stride = (
                1.0  # the next tick's first roll takes the step, which is too short to try
            )
            return True
        if discrete.roll(1.0) <= cost - gap / 4:
            discrete.accept()
            return True
        return bool(gap <= _GOAL.precision * size)

    def _start(self, time: float, end: float, state: Array) -> None:
        with np.errstate(all="ignore"):
            for doublings in range(1 + MOST_DOUBLINGS * self.may_refine):
                try:
                    self.shares = self._shares(self.steps << doublings)
                    times = landed(time + (end - time) * self.shares, self.marks)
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
        """Whether the steps follow the fastest mode, and the first one follows the control."""
        controls = self.discrete.controls
        is_abrupt = np.abs(controls[1] - controls[0]) > _ABRUPT * np.abs(controls).max(axis=0)
        is_stable = (self.discrete.speeds() * np.diff(self.discrete.times)).max() <= 1
        return bool(is_stable and not is_abrupt.any())
