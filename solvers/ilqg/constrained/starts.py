"""Paths to start from, the likeliest first. They need not obey the dynamics or the constraints."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.ilqg.constrained.detours import with_detours
from dslc.solvers.ilqg.constrained.scales import control_units, measured
from dslc.solvers.ilqg.constrained.transcription import Window
from dslc.solvers.ilqg.constrained.workspace import Path, Units, Workspace
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.ilqg.starts import following
from dslc.solvers.ilqg.structure import fastest_rates
from dslc.solvers.policy import Policy

_NUDGE = 0.01  # of each unit: enough to leave a line of symmetry
_HOP = 0.3  # of each unit
_INSIDE = 0.1  # of a control's unit
_WILD = 100.0  # a path that strays this many times further than the ends lie is a poor start
# For each later start: where a free length lies in its range, on a logarithmic scale.
_LENGTHS = (0.6, 0.6, 0.9, 0.9, 0.3, 0.3, 0.75, 0.45, 0.97, 0.1)


def first_length(window: Window, place: float = _LENGTHS[0]) -> float:
    shortest = max(window.shortest, window.longest / 100)
    return float(shortest * (window.longest / shortest) ** place)


class Starts:
    def __init__(self, problem: Problem, work: Workspace, warm: Policy | None) -> None:
        self.problem, self.work, self.form, self.warm = problem, work, work.form, warm
        end = problem.start_time + work.window.longest
        self.target = problem.remember_from_start("target", lambda: _target(problem, end))
        self.has_other_side = False  # the next start goes the other way round an obstacle
        self.plain = self._straight(problem.guess, first_length(work.window))
        self.control_units = control_units(work, self.plain, lambda: fastest_rates(problem)[1])

    def __iter__(self) -> Iterator[tuple[Path, Units]]:
        for number, z in enumerate(self._guesses()):
            units = measured(self.work, z, self.control_units)
            z = self._inside(z + _NUDGE * units.z * self._swings(number, z))
            led = with_detours(self.work, z, units)
            self.has_other_side = led is not z and not number
            yield from self._if_finite(led, units)
            if self.has_other_side:
                self.has_other_side = False
                yield from self._if_finite(with_detours(self.work, z, units, way=-1), units)

    def _if_finite(self, z: Array, units: Units) -> Iterator[tuple[Path, Units]]:
        if np.isfinite(self.work.survey(z).costs).all() and np.isfinite(z).all():
            zeros = np.zeros((len(z), self.work.n)), np.zeros((len(z), self.work.count))
            yield Path(self.work.shares, z, *zeros), units

    def near(self, path: Path, units: Units, number: int) -> Path:
        """Pushed off a saddle, each way in turn."""
        push = (-1) ** number * _HOP * units.z * self._swings(200 + number // 2, path.z)
        return replace(path, z=self._inside(path.z + push))

    def _guesses(self) -> Iterator[Array]:
        problem, window, warm = self.problem, self.work.window, self.warm
        if warm is not None and problem.mode in warm.modes:
            length = (warm.end or math.inf) - window.origin
            length = np.clip(length, 1.001 * window.shortest, 0.999 * window.longest)
            yield self._rolled(
                self._inside(self._straight(warm.modes[problem.mode].control, length))
            )
        plain = self._inside(self.plain)
        if problem.guess is None and (self.target != problem.start).any():
            yield plain
            yield self._rolled(plain)
        else:
            rolled = self._rolled(plain)
            reach = _WILD * (np.abs(plain).max() or math.inf)
            is_tame = problem.guess is not None or np.abs(rolled).max() < reach
            yield from (rolled, plain) if is_tame else (plain, rolled)
        for number, place in enumerate(_LENGTHS):
            z = self._inside(self._straight(problem.guess, first_length(window, place)))
            units, sign = measured(self.work, z, self.control_units).z, (-1) ** number
            push = sign * units * self._swings(100 + number // 2, z)
            push[:, : self.work.n] /= 2
            z = self._inside(z + push)
            yield self._rolled(z) if number // 2 % 2 else z
        yield from map(self._rolled, self._steady(plain))

    def _steady(self, plain: Array) -> Iterator[Array]:
        """Controls of very different sizes, for a model that has no value near its guess."""
        n, lower, upper = self.work.n, self.form.lower, self.form.upper
        for size, sign in itertools.product(10.0 ** np.array([-2, 2, -4, 4, -7, 7]), (1, -1)):
            z, inset = plain.copy(), np.minimum(size, (upper - lower) / 2)
            z[:, n:] = np.clip(sign * size, lower + inset, upper - inset)
            yield z

    def _straight(self, law: Node | None, length: float) -> Array:
        """A line from the start to the target, under the controls of a law."""
        problem, form, work = self.problem, self.form, self.work
        z = np.empty((work.steps + 1, work.n + work.m))
        z[:, : work.n] = length = length if form.is_free else work.window.longest
        z[:, : problem.x.size] = problem.start + work.shares[:, None] * (
            self.target - problem.start
        )
        controls, width = z[:, work.n :], form.upper - form.lower
        is_off_centre = (width < np.inf) & ((form.lower >= 0) | (form.upper <= 0))
        controls[:] = np.where(is_off_centre, form.lower + width / 2, 0.0)
        if law is not None and law.size:
            times = work.window.origin + length * work.shares
            plan = following(plant_of(problem), law, problem.start, times)
            controls[:-1, : law.size] = np.nan_to_num(plan.controls)
            controls[-1] = controls[-2]
        np.minimum(np.maximum(controls, form.lower), form.upper, out=controls)
        return z

    def _rolled(self, z: Array) -> Array:
        """Where the path overflows, it stays where it last had a value."""
        z = self.work.rolled(z)
        if len(broken := np.flatnonzero(~np.isfinite(z).all(axis=1))):
            z[broken[0] :, : self.work.n] = z[max(broken[0] - 2, 0), : self.work.n]
        return z

    def _inside(self, z: Array) -> Array:
        """With each control strictly within its bounds."""
        form, z = self.form, z.copy()
        controls, inset = (
            z[:, self.work.n :],
            _INSIDE * np.minimum(self.control_units, (form.upper - form.lower) / 2),
        )
        np.minimum(np.maximum(controls, form.lower + inset), form.upper - inset, out=controls)
        return z

    def _swings(self, seed: int, z: Array) -> Array:
        """Smooth in time and of size about 1. The states keep their ends, and the length stays."""
        phases = np.pi * self.work.shares[:, None] * np.arange(3)
        weights, size = _weights(seed, z.shape[1]), self.problem.x.size
        swings: Array = np.cos(phases) @ weights
        swings[:, :size] *= np.sin(phases[:, 1:2])
        swings[:, size : self.work.n] = 0.0
        return swings


@lru_cache(maxsize=256)
def _weights(seed: int, count: int) -> Array:
    random = np.random.default_rng(seed)
    sizes: Array = random.uniform(0.5, 1, (3, count)) * np.array([[1.0], [0.6], [0.3]])
    return np.where(random.random(sizes.shape) < 0.5, -sizes, sizes)


def _target(problem: Problem, end: float) -> Array:
    """A state near the start that meets the terminal constraints, by Gauss-Newton steps."""
    limits = [limit for limit in problem.constraints if limit.kind == "terminal"]
    if not limits:
        return problem.start

    def linearised() -> list[Node]:
        margins = nodes.stack(limit.margin for limit in limits)
        return [margins, jacobian(margins, problem.x)]

    roots, state = problem.remember("terminal margins", linearised), problem.start
    equal = np.array([limit.equality for limit in limits for _ in range(limit.margin.size)])
    for _ in range(1 if roots[1].value is not None else 8):
        margins, slopes = evaluate(roots, {TIME: np.array([[end]]), problem.x: state[:, None]})
        pressing = equal | (margins[:, 0] < 0)
        if not (
            np.isfinite(margins).all() and np.isfinite(slopes).all() and margins[pressing].any()
        ):
            break
        state = state - np.linalg.lstsq(slopes[pressing], margins[pressing, 0])[0]
    return state
