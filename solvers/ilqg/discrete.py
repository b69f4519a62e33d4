"""One discrete problem: the arrays of a path on a mesh, and the native passes over them.

    states   (steps + 1, n)      controls   (steps, m)      gains   (steps, m, n)

A trial path follows v = controls + stride d + gains (x - states), and `accept` makes it nominal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.native import Call
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.ilqg import kernels
from dslc.solvers.ilqg.frame import Pass, aligned
from dslc.solvers.ilqg.kernels import Field
from dslc.solvers.ilqg.matrices import padded
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.ilqg.scheme import (
    NEWTON,
    STRIDE,
    TOTALS,
    WIDTHS,
    Scheme,
    Step,
    discount_factors,
    schedule,
)
from dslc.solvers.ilqg.sweep import Sweep, Tally

_FIELDS = ("slope", "gradient", "curvature")
_NOISE_FIELDS = ("noise", "noise_slope")
_FLOOR = 1e-2  # the damping's least size, in costs per squared range of the control


@dataclass(frozen=True, eq=False)
class Plan:
    """A path and the feedback about it, in arrays of its own."""

    times: Array
    states: Array
    controls: Array
    gains: Array | None = None


def _directions(count: int) -> Array:
    """The unit vectors; one empty row for a kernel that takes none."""
    return np.eye(max(count, 1), count)


class Discrete:
    """It owns its arrays, so it serves one thread at a time."""

    def __init__(self, problem: Problem, scheme: Scheme, times: Array) -> None:
        self.plant = plant = plant_of(problem)
        self.scheme, self.steps = scheme, len(times) - 1
        n, m, steps = plant.x.size, plant.v.size, self.steps
        leading, self._table = np.zeros(WIDTHS + plant.widths.size), plant.program.table
        self._settings = np.r_[leading, plant.lower, plant.upper, plant.program.constants]
        self.widths = self._settings[WIDTHS : WIDTHS + plant.widths.size]
        self._nominal, self._path, self._points = self._new_path()
        self._trial, self._trial_path, self._trial_points = self._new_path()
        self.states, self.controls = self._path[:, :n], self._points[:, 0, 1 + n :]
        self._values = aligned(steps + 1, 1 + n, padded(n))
        self._gains = aligned(steps, 1 + m, padded(max(n, m)))
        self.first_change = self._gains[0, 0, :m]  # of the control, by the last sweep
        self.slopes, self.curvatures = self._values[:, 0, :n], self._values[:, 1:, :n]
        self._schedule, self._ending = np.zeros((steps, len(Step))), np.zeros(2)
        self._limits = np.array([plant.lower, plant.upper, np.ones(m), np.ones(m)])
        self._totals, self._tally = np.zeros(TOTALS), np.zeros(len(Tally))
        # Memory views read and write single numbers several times faster than arrays.
        self.tally: Any = self._tally.data
        self._setting: Any = self._settings.data
        self._total: Any = self._totals.data
        self._fields = problem.remember("ilqg fields", self._compile_fields)
        self.retime(problem, times)
        self._bind_forward()
        self._bind_backward(Feature.RISK in features(problem))

    def _new_path(self) -> tuple[Array, Array, Array]:
        """One block of memory, and in it the states with totals and costates, and the points."""
        n, m, steps = self.plant.x.size, self.plant.v.size, self.steps
        split = (steps + 1) * (n + TOTALS + n)
        memory = np.zeros(split + steps * self.scheme.points * (1 + n + m))
        points = memory[split:].reshape(steps, self.scheme.points, -1)
        return memory, memory[:split].reshape(steps + 1, -1), points

    def _compile_fields(self) -> dict[str, Field]:
        names = _FIELDS + _NOISE_FIELDS * self.plant.is_noisy
        return {name: kernels.field(self.plant, name) for name in names}

    def retime(self, problem: Problem, times: Array) -> None:
        """Moves to another mesh of as many steps. Costs are in the money of its start."""
        self.times, rate = times, float(problem.discount)
        linear = self._fields["slope"].nonzeros.constant
        self._schedule[:] = schedule(times, self.scheme, rate, linear)
        self.factors = discount_factors(times, rate)
        self._ending[:] = times[-1], self.factors[-1]
        self._tally[Tally.CAUTION] = float(problem.risk) * np.exp(-rate * times[0])

    def delay(self, lapse: float) -> None:
        """Moves the whole mesh later. Risk aversion must not be fading with a discount."""
        self._schedule[:, : Step.END + 1] += lapse
        self._ending[0] += lapse
        self.times = self.times + lapse

    def drop(self, count: int) -> None:
        """Moves the plan and the gains this many steps earlier; the last steps keep their own."""
        if count:
            self._points[:-count] = self._points[count:]
            self._gains[:-count] = self._gains[count:]

    def take_over(self, steps: Indices, states: Array) -> None:
        """Each step takes the control and the gains of the one in `steps`, about its new state."""
        self.controls[:] = self.controls.take(steps, axis=0)
        self._gains[:] = self._gains.take(steps, axis=0)
        self._points[:, 0, 1 : 1 + states.shape[1]] = states

    def restart(self, state: Array) -> None:
        """Later trials set out from this state, under the nominal feedback."""
        self._trial_path[0, : len(state)] = state

    def _bind_forward(self) -> None:
        plant, steps, settings, table = self.plant, self.steps, self._settings, self._table
        carried = self._trial_path[:, : plant.x.size + TOTALS]
        gains, values = self._gains.reshape(steps, -1), self._values[1:].reshape(steps, -1)
        nominal = [self._points[:, 0], gains, self._schedule, self.states[1:], values]
        outputs = [self._trial_path[1:], self._trial_points.reshape(steps, -1)]
        step = kernels.forward_step(plant, self.scheme)
        self._advance = step.bind((steps,), [carried[:-1], *nominal, settings], outputs, table)
        inputs = [carried[-1], self._ending, settings]
        self._finish = kernels.final_cost(plant).bind((), inputs, [self._totals], table)

    def _bind_backward(self, cautious: bool) -> None:
        plant, ending = self.plant, kernels.final_value(self.plant)
        directions = _directions(ending.input_sizes[2])
        inputs = [self.states[-1], self._ending, directions, self._settings]
        rows = self._values[-1].reshape(len(directions), -1)
        final = ending.bind((len(rows),), inputs, [rows], self._table)
        self._arrays: dict[str, np.ndarray] = {
            "tally": self._tally,
            "schedule": self._schedule,
            "points": self._points,
            "values": self._values,
            "gains": self._gains,
            "limits": self._limits,
        }
        self._derivatives = [final, *self._bind_fields()]
        layout = Sweep(
            *(plant.x.size, plant.v.size, self.scheme),
            bounded=plant.is_bounded,
            cautious=cautious and plant.is_noisy,
            noises=plant.noise.shape[1],
            varying_noises=plant.varying_noises,
            fields=tuple((name, field.nonzeros) for name, field in self._fields.items()),
        )
        self._sweep = Pass(layout, self._arrays, self.steps, layout.work)
        if plant.is_noisy:
            self._trial_noise = self._bind_field("noise", self._trial_points[:, :1])

    def _bind_fields(self) -> Iterator[Call]:
        points, stages = self._points, len(self.scheme.stages)
        ends = points[:, ::stages]
        where = {"slope": points[:, :stages], "gradient": ends, "curvature": ends}
        for name, field in self._fields.items():
            calls, values = self._bind_field(name, where.get(name, points[:, :1]))
            self._arrays |= {f"{name} values": values, f"{name} places": field.places}
            if field.nonzeros.constant:
                calls[0]()
            else:
                yield from calls

    def _bind_field(self, name: str, points: Array) -> tuple[list[Call], Array]:
        field = self._fields[name]
        points = points[:1, :1] if field.nonzeros.constant else points
        steps, count = points.shape[:2]
        values = np.zeros((steps, count, field.nonzeros.count))
        _, costates, growths, columns, _ = field.kernel.input_sizes
        growth = self._schedule[:steps, Step.GROWTH : Step.GROWTH + growths]
        costate = self._path[1 : steps + 1, self._path.shape[1] - costates :]
        bind, rest = (
            partial(field.kernel.bind, table=self._table),
            [_directions(columns), self._settings],
        )
        if not columns:
            inputs = [points.swapaxes(0, 1), costate, growth, *rest]
            return [bind((count, steps), inputs, [values.swapaxes(0, 1)])], values
        # The lanes hold the columns. A call for each step keeps Ctrl-C prompt.
        by_step = zip(points[:, :, None], costate, growth, strict=True)
        outputs = values.reshape(steps, count, columns, -1)
        calls = [
            bind((count, columns), [*a, *rest], [b]) for a, b in zip(by_step, outputs, strict=True)
        ]
        return calls, values

    def load(self, plan: Plan) -> None:
        """Makes a plan on this mesh the nominal one; `roll` then follows it from its start."""
        n = self.plant.x.size
        self._trial_path[0, :n] = plan.states[0]
        self.controls[:] = plan.controls
        self._gains.fill(0.0)
        if plan.gains is None:
            self._points[:, 0, 1 : 1 + n] = 0.0
        else:
            self._points[:, 0, 1 : 1 + n] = plan.states[:-1]
            self._gains[:, 1:, :n] = -plan.gains

    def assume(self, plan: Plan) -> None:
        """Takes any states as nominal, whatever the dynamics say, to find gains about them."""
        n = self.plant.x.size
        self.load(plan)
        self.states[:] = plan.states
        self._points[..., 0] = self._schedule[:, Step.START, None]
        self._points[..., 1 : 1 + n] = self.states[:-1, None]
        self._points[..., 1 + n :] = plan.controls[:, None]

    def inset_bounds(self, margins: Array | float) -> None:
        self._limits[:2] = self.plant.lower + margins, self.plant.upper - margins
        first = WIDTHS + len(self.widths)
        self._settings[first : first + self._limits[:2].size] = self._limits[:2].ravel()

    def plan(self, gains: bool = True) -> Plan:
        feedback = -self._gains[:, 1:, : self.states.shape[1]] if gains else None
        return Plan(self.times, self.states.copy(), self.controls.copy(), feedback)

    def roll(self, stride: float) -> float:
        """Makes a trial path, and gives its cost without the noise."""
        self._setting[STRIDE] = stride
        self._advance()
        self._finish()
        return float(self._total[0])

    @property
    def trial_cost(self) -> float:
        return float(self._total[0])

    @property
    def trial_size(self) -> float:
        """The sum of the sizes of the terms in the trial's cost."""
        return float(self._total[1])

    def trial_inputs(self) -> dict[Node, Array]:
        """Every point at which the trial read the model, and its end, as a batch for `evaluate`."""
        n = self.plant.x.size
        end = np.r_[self.times[-1], self._trial_path[-1, :n], self._trial_points[-1, 0, 1 + n :]]
        points = np.vstack([self._trial_points.reshape(-1, len(end)), end])[..., None]
        t, x, v = np.split(points, [1, 1 + n], axis=1)
        return {TIME: t, self.plant.x: x, self.plant.v: v}

    def accept(self) -> None:
        self._nominal[:] = self._trial
        self.cost: float = self._total[0]

    @property
    def final_cost(self) -> float:
        return self.cost - float(self._path[-1, self.plant.x.size])

    def step_costs(self) -> Array:
        return np.diff(self._path[:, self.plant.x.size])

    def differentiate(self, newton: float) -> None:
        """Along the nominal path, with this share of the true curvature at its costates."""
        self._setting[NEWTON] = newton
        for call in self._derivatives:
            call()

    def sweep(self, damping: float) -> bool:
        """Finds the step and the gains; False where the model is not convex enough to have any."""
        tally = self.tally
        tally[Tally.SLOPE] = tally[Tally.CURVATURE] = tally[Tally.FAILED] = 0.0
        tally[Tally.DAMPING] = damping
        self._sweep()
        return not tally[Tally.FAILED] and math.isfinite(
            tally[Tally.SLOPE] + tally[Tally.CURVATURE]
        )

    def speeds(self) -> Array:
        """Roughly the rate of the fastest mode of the drift, at the start of each step."""
        n, values = self.plant.x.size, self._arrays["slope values"][:, 0]
        slopes = np.zeros((len(values), n, n + self.plant.v.size))
        slopes[:, *self._fields["slope"].places.T] = np.nan_to_num(values, posinf=0, neginf=0)
        # The trace of a power does not depend on the units of the states, as a norm would.
        fourth = np.linalg.matrix_power(slopes[..., :n], 4)
        speeds: Array = np.abs(np.einsum("kij,kji->k", fourth, fourth)) ** (1 / 8)
        return np.where(speeds < 1e30, speeds, 1e30)

    def ranges(self) -> Array:
        """How far each control is known to range; 1 where nothing is known."""
        width, largest = self.plant.upper - self.plant.lower, np.abs(self.controls).max(axis=0)
        ranges = np.where(width < np.inf, np.minimum(width, 1e3 * largest), largest)
        return np.where(ranges > 0, ranges, np.where((width > 0) & (width < np.inf), width, 1.0))

    def scale_damping(self, size: float) -> None:
        self._limits[2] = ranges = self.ranges()
        self._limits[3] = _FLOOR * (size or 1.0) / (self.times[-1] - self.times[0]) / ranges**2

    def premiums(self, trial: bool = False) -> Array:
        """What the noise adds to each step's cost, by the value model of the last sweep."""
        ((call,), values), field = self._trial_noise, self._fields["noise"]
        if trial:
            call()
        else:
            values = self._arrays["noise values"]
        noise = np.zeros((len(values), *self.plant.noise.shape))
        noise[:, field.places[:, 0], field.places[:, 1]] = values[:, 0]
        curvatures, slopes = self.curvatures[1:], self.slopes[1:]
        rates = np.einsum("...ij,...ij->...", noise @ noise.mT, curvatures)
        if caution := self._tally[Tally.CAUTION]:
            if trial:
                shift = self._trial_path[1:, : self.plant.x.size] - self.states[1:]
                slopes = slopes + np.einsum("kij,kj->ki", curvatures, shift)
            rates = rates + caution * ((slopes[:, None] @ noise) ** 2).sum((1, 2))
        premiums: Array = rates * self._schedule[:, Step.LENGTH] / 2
        return premiums
