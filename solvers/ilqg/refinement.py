"""From discrete problems to the continuous one: grade the mesh, halve it, and extrapolate.

Holding the control over a step, and the trapezoids, leave an error of order h^2 in the value. Noise
and Euler steps leave one of order h, which one extrapolation removes first.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.continuation import minimise
from dslc.solvers.ilqg.descent import Descent, Goal
from dslc.solvers.ilqg.discrete import Discrete, Plan
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.feedback import start_place
from dslc.solvers.ilqg.level import Level, has_arrived, level_of, solve_afresh
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.ilqg.scheme import Scheme
from dslc.solvers.ilqg.starts import guessed
from dslc.solvers.ilqg.structure import is_linear_quadratic
from dslc.solvers.ilqg.sweep import Tally
from dslc.solvers.interface import Request
from dslc.solvers.policy import Policy

_FIRST_STEPS, _WARM_ITERATIONS = 64, 200
_MOST_STEPS, _MOST_NUMBERS = 2**19, 2**24  # the second bounds a mesh's arrays
_ESCAPE_STEPS = 4096  # on which an escape of the Riccati equation is confirmed and timed
_ATTEMPTS, _LONGEST_STABLE = 4, 2.5  # the second is a step times the rate of a mode
_GRADINGS, _UNEVEN = 30, 6.0
_CONTROL_ACCURACY, _SPARE_HALVINGS = 1e-3, 3
_COSTLY_CONTROL_ACCURACY = 1e-2  # where a halving takes seconds
_LEAST_BAR = 2e-5  # of the size of the cost
_ROUNDING, _KINK_BIAS, _NARROW = 1e-13, 1e-5, 0.02


@dataclass(frozen=True, eq=False)
class Limit:
    """The continuous-time answer, and the two finest levels."""

    value: float
    error: float
    place: Array  # v at the start
    fine: Level
    coarse: Level
    order: int
    iterations: int


class Refiner:
    def __init__(self, problem: Problem, request: Request) -> None:
        self.problem, self.request, self.plant = problem, request, plant_of(problem)
        self.scheme = Scheme(request.options.get("integrator", "rk4"), ends=2)
        self.order = 1 if self.plant.is_noisy or self.scheme.integrator == "euler" else 2
        self.goal = Goal(1e-11, 1e-6 * request.allowed(0.0))
        self.deadline = time.monotonic() + (request.budget or math.inf)
        numbers = (self.plant.x.size + self.plant.v.size + 4) ** 2
        self.most_steps = max(min(_MOST_STEPS, _MOST_NUMBERS // numbers), 16 * _FIRST_STEPS)
        self.iterations = 0
        self.unfinished: Level | None = None  # the cheapest that ran out of iterations

    def first(self) -> Level:
        """On the coarsest mesh that works and is stable along its path, graded to the solution."""
        times = mesh.fitted(self.problem, _FIRST_STEPS)
        times = self._stable(times, self._held(times[:2]).speeds())
        for attempts_left in reversed(range(_ATTEMPTS)):
            is_last = not attempts_left or 32 * len(times) > self.most_steps
            discrete = Discrete(self.problem, self.scheme, times)
            try:
                found = self._solve(discrete)
            except Unsolved as failure:
                is_slow = failure.ending == "exhausted" and _is_stable(discrete)
                if failure.ending == "unbounded" or is_slow or is_last:
                    raise
                times = mesh.split(times, 4)
                continue
            if is_last or _is_stable(discrete):
                break
            # The optimiser may have exploited the integrator's instability, so it starts again.
            times = self._stable(times, np.minimum(discrete.speeds().max(), 8 / np.diff(times)))
        return self._graded(level_of(discrete, found))

    def afresh(self, times: Array, warm: Policy | None = None) -> Level:
        discrete = Discrete(self.problem, self.scheme, times)
        return level_of(discrete, self._solve(discrete, warm))

    def _solve(self, discrete: Discrete, warm: Policy | None = None) -> Descent:
        problem, request, times = self.problem, self.request, discrete.times
        request.progress(f"iLQG on {len(times) - 1} steps", None)
        if is_linear_quadratic(problem) and self._escape_time(times) is not None:
            steps = min(_ESCAPE_STEPS, self.most_steps)
            self._refuse_escape(mesh.split(times, -(-steps // len(times))))
            raise Unsolved("the steps are too long for this model")
        minimiser = partial(self._minimise, goal=self.goal, bias=_KINK_BIAS, widest=1.0)
        guess, warm = guessed(problem, times), warm or request.warm
        return solve_afresh(discrete, problem, guess, warm, minimiser, request.allowed)

    def _minimise(self, discrete: Discrete, goal: Goal, bias: float, widest: float) -> Descent:
        found = minimise(discrete, goal, bias, widest)
        self.iterations += found.iterations
        best = self.unfinished
        if found.ending == "exhausted" and (best is None or found.cost < best.descent.cost):
            self.unfinished = level_of(discrete, found)
        return found

    def _held(self, times: Array) -> Discrete:
        discrete = Discrete(self.problem, self.scheme, times)
        controls = guessed(self.problem, times).controls
        discrete.assume(Plan(times, self.problem.start[None], controls))
        discrete.differentiate(newton=0.0)
        return discrete

    def _stable(self, times: Array, speeds: Array) -> Array:
        """With steps short enough for modes of these rates."""
        parts = np.ceil(np.diff(times) * speeds + 1e-9)
        shrink = max(parts.sum() * 2 ** (4 - self.order) / self.most_steps, 1.0)
        if shrink > 2.5 and is_linear_quadratic(self.problem):
            raise Unsolved(
                f"the dynamics are too stiff: following them would take {parts.sum():.3g} steps"
            )
        return mesh.split(times, np.maximum(parts // shrink, 1).astype(int))

    def _escape_time(self, times: Array) -> float | None:
        discrete = self._held(times)
        discrete.scale_damping(0.0)
        # A trace of damping lets through a control that has no effect.
        return (
            None if discrete.sweep(0.0) or discrete.sweep(1e-30) else discrete.tally[Tally.REACHED]
        )

    def _refuse_escape(self, times: Array) -> None:
        if (escape := self._escape_time(times)) is not None:
            left = times[-1] - escape
            hint = f"use a horizon under {left:.3g}" if escape < times[-2] else None
            message = f"the problem is unbounded: its Riccati equation escapes at t = {escape:.3g}"
            raise ModelError(message, self.problem.model.lines.get("horizon"), hint)

    def finer(self, level: Level, times: Array) -> Level:
        self.request.progress(f"iLQG on {len(times) - 1} steps", None)
        discrete = Discrete(self.problem, self.scheme, times)
        discrete.load(mesh.transferred(level.plan, times))
        if math.isfinite(discrete.roll(0.0)):
            tolerance = self.request.allowed(level.descent.cost) / (level.descent.size or 1.0)
            goal = replace(self.goal, most_iterations=_WARM_ITERATIONS)
            found = self._minimise(discrete, goal, min(_KINK_BIAS, tolerance / 100), _NARROW)
            if found.ending == "exhausted" or has_arrived(found, self.request.allowed):
                return level_of(discrete, found)
        return self.afresh(times)

    def _graded(self, level: Level) -> Level:
        """Cuts the steps across which the rate of cost changes far more than across the rest."""
        for _ in range(_GRADINGS):
            times = level.plan.times
            lengths = np.diff(times)
            changes = np.abs(np.diff(level.step_costs / lengths))
            changes[np.isin(times[1:-1], breakpoints(self.problem))] = 0.0
            errors = lengths * np.maximum(np.r_[0.0, changes], np.r_[changes, 0.0])
            notable = max(_UNEVEN * errors.mean(), self.request.allowed(level.descent.cost) / 4)
            rough = (errors > notable) & (lengths > 1e-10 * times[1:])
            if not rough.any() or 16 * len(times) > self.most_steps:
                break
            level = self.finer(level, mesh.split(times, 1 + 3 * rough))
        return level

    def limit(self, level: Level, most_halvings: float = math.inf) -> Limit:
        """Halves the steps until the tolerance is met or the means run out."""
        costs, places, spare = [level.descent.cost], [start_place(level.plan)], _SPARE_HALVINGS
        while True:
            coarse, level = level, self.finer(level, mesh.split(level.plan.times, 2))
            costs.append(level.descent.cost)
            places.append(start_place(level.plan))
            if len(costs) < 5 - self.order:
                continue
            value, error = extrapolate(costs, self.order)
            error += 2 * level.descent.gap + _ROUNDING * level.descent.size
            if not is_linear_quadratic(self.problem):
                # A switch or a kink can sit so that two meshes agree by chance.
                error = max(
                    error, min(self.request.allowed(value) / 10, _LEAST_BAR * level.descent.size)
                )
            is_met = error <= self.request.allowed(value)
            spare -= is_met
            is_spent = 2 * len(level.step_costs) > self.most_steps + 2 or len(costs) > most_halvings
            is_lost = not has_arrived(level.descent, self.request.allowed)
            if is_spent or is_lost or time.monotonic() > self.deadline:
                break
            if is_met and (spare < 0 or self._control_has_settled(places, level)):
                break
        if not is_met and is_linear_quadratic(self.problem) and _diverges(costs):
            reason = "the value grows without limit as the steps shrink; the problem is unbounded"
            raise Unsolved(reason, "unbounded")
        if not is_met and is_lost:
            raise Unsolved("the iteration does not converge on shorter steps")
        if not is_met and not error < abs(value) / 4:
            raise Unsolved("the value does not settle as the steps shrink; it may be unbounded")
        place = places[-1] + (places[-1] - places[-2]) / (2**self.order - 1)
        place = np.clip(place, self.plant.lower, self.plant.upper)
        return Limit(value, error, place, level, coarse, self.order, self.iterations)

    def _control_has_settled(self, places: list[Array], level: Level) -> bool:
        last, before = np.diff(places[-3:], axis=0)[::-1]
        change = np.abs(last if self.order == 2 else 2 * last - before)
        typical = np.abs(places[-1]) + np.abs(level.plan.controls).mean(axis=0)
        is_costly = 32 * len(level.step_costs) >= self.most_steps
        accuracy = _COSTLY_CONTROL_ACCURACY if is_costly else _CONTROL_ACCURACY
        return bool((change <= accuracy * typical + 1e-9 * typical.max()).all())


def _is_stable(discrete: Discrete) -> bool:
    return bool((np.diff(discrete.times) * discrete.speeds()).max() < _LONGEST_STABLE)


def extrapolate(costs: list[float], order: int) -> tuple[float, float]:
    """The limit of costs on halved meshes, and a bar that also covers the finest of them."""
    values = np.array(costs)
    if order == 1:
        values = 2 * values[1:] - values[:-1]
    before, last = np.diff(values[-3:])
    # Changes should shrink fourfold. If they shrink more slowly, the bar holds their whole tail.
    ratio = before / last if last else 4.0
    tail = 2 / max(ratio - 1, 0.1) if ratio > 0 else 2.0
    expected = abs(before) / (4 if 3 < ratio < 20 else 2)
    return float(values[-1] + last / 3), float(max(abs(last) * max(tail, 1.0), expected))


def _diverges(costs: list[float]) -> bool:
    changes = np.diff(costs[-4:])
    return len(changes) == 3 and bool((changes[1:] / changes[:-1] > 0.99).all())
