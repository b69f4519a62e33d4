"""Solves one plan: back in time by BDF2, or to a steady state, with policy iteration inside."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dslc.compiler.problem import Mode, Problem
from dslc.dsl.arrays import Array
from dslc.solvers.grid import clock, sweeps
from dslc.solvers.grid.equation import Equation
from dslc.solvers.grid.iteration import MOST_SWEEPS, Diverged, Iteration, effort
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.plan import Deadline, Plan, Sheet, Slices
from dslc.solvers.grid.scheme import WILD, schemes

KEPT_NUMBERS = 1_500_000  # nodes times slices
# Euler's steps after a break. A control can change the value at once, which BDF2 would overshoot.
WARY_STEPS = 3
LEAP = 1e-3  # of the value's scale, the least change that may count as sudden
# Sees a mode's equation after each step, or after the steady state, with the step's length.
Observer = Callable[[Mode, Equation, float], None]


@dataclass
class _Record:
    values: list[Array] = field(default_factory=list)
    controls: list[Array] = field(default_factory=list)
    held: list[Array] = field(default_factory=list)

    def slices(self) -> Slices:
        return Slices(*(np.array(kept[::-1]) for kept in (self.values, self.controls, self.held)))


class March:
    def __init__(
        self, problem: Problem, plan: Plan, deadline: Deadline, observer: Observer | None = None
    ) -> None:
        self.problem, self.plan, self.deadline, self.observer = problem, plan, deadline, observer
        self.lattice = Lattice(problem, plan.axes)
        self.equations: dict[Mode, Equation] = {}
        for mode, scheme in schemes(problem).items():
            self.equations[mode] = Equation(scheme, self.lattice, plan, dict(self.equations))
        self.own = self.equations[problem.mode]
        self.stretches = clock.stretches(problem, plan)
        self.steps = sum(len(times) - 1 for times in self.stretches)
        self.iteration = Iteration(problem, plan, self.lattice, deadline)
        self.times: list[float] = []
        self.records = {mode: _Record() for mode in self.equations}
        self.unsettled, self.layer = 0.0, math.inf

    def solve(self, coarser: Sheet | None = None) -> Sheet:
        problem = self.problem
        last = self.stretches[0][0] if self.stretches else problem.start_time
        for mode, equation in self.equations.items():
            if coarser is not None and equation.chooser:
                guess = coarser.lattice.resampled(coarser.modes[mode].control[-1], self.lattice)
                equation.chooser.start_from(guess)
            if problem.is_endless:
                equation.move_to(last)
                self._steady(mode, equation, coarser)
            else:
                equation.end()
        if not self.stretches:
            self._keep(last)
        for times in self.stretches:
            self._cross(times)
            for equation in self.equations.values():
                if equation.chooser and times is self.stretches[-1]:
                    equation.linearise()  # the last control was chosen for a predicted value
                equation.meet(times[-1], soften=times is not self.stretches[-1])
        if not np.isfinite(self.own.value).all():
            raise Diverged
        slices = {mode: record.slices() for mode, record in self.records.items()}
        times, own = np.array(self.times[::-1]), self.own
        return Sheet(
            self.plan,
            self.lattice,
            times,
            slices,
            own.value,
            own.control,
            bool(own.wildness[self.lattice.start] > self.plan.wildest / 8),
            self.unsettled,
            self.steps,
        )

    def _keep(self, time: float) -> None:
        self.times.append(time)
        for mode, equation in self.equations.items():
            record = self.records[mode]
            record.values.append(equation.value.copy())
            record.controls.append(equation.control.copy())
            record.held.append(equation.chain.held.astype(np.int8))

    def _cross(self, times: Array) -> None:
        """From one break to the one before, keeping as many slices as there is room for."""
        room = max(KEPT_NUMBERS // (self.lattice.size * len(self.equations)), 16)
        every = 1 << (self.steps // min(room, 512)).bit_length()
        kept = [k % every == 0 or k in (1, len(times) - 1) for k in range(len(times))]
        first = len(self.times)
        self._keep(times[0])
        is_fixed = self.own.scheme.is_linear and clock.is_timeless(self.problem)
        (self._glide if is_fixed else self._step)(times, kept)
        for record in self.records.values():  # nothing is chosen at the break itself
            record.controls[first], record.held[first] = (
                record.controls[first + 1],
                record.held[first + 1],
            )

    def _glide(self, times: Array, kept: list[bool]) -> None:
        """With a chain that never changes, many steps take one native call."""
        equation, record, count = self.own, self.records[self.problem.mode], self.lattice.size
        equation.linearise()
        strides, slack = clock.strides(times, euler=1), self.iteration.slack(self.steps, 0.0)
        chunk = min(max(effort(equation) // 16, 1), len(strides))
        values, held = np.empty((chunk + 3, count)), np.empty((chunk, count))
        values[:3] = equation.value
        for done in range(0, len(strides), chunk):
            self.deadline.check()
            some = strides[done : done + chunk]
            given = (equation.source, self.iteration.discount, slack, MOST_SWEEPS)
            misfit = sweeps.advance(equation.chain, values, held, some, done, *given)
            self._note(misfit, len(some) / self.steps)
            wanted = np.flatnonzero(kept[done + 1 : done + 1 + len(some)])
            self.times += times[done + 1 + wanted].tolist()
            record.values += list(values[3 + wanted])
            record.held += list(held[wanted].astype(np.int8))
            record.controls += [equation.control] * len(wanted)
            values[:3] = values[len(some) : len(some) + 3]
        equation.value[:] = values[2]
        if self.observer:
            for length in times[:-1] - times[1:]:
                self.observer(self.problem.mode, equation, length)

    def _note(self, misfit: float, share: float) -> None:
        if not math.isfinite(misfit):
            raise Diverged
        if misfit > 1:
            self.unsettled += misfit * share * self.plan.slack

    def _step(self, times: Array, kept: list[bool]) -> None:
        euler = len(times) if self.observer else WARY_STEPS if self.own.chooser else 1
        carried = np.empty(self.lattice.size)
        recent = {mode: np.tile(e.value, (3, 1)) for mode, e in self.equations.items()}
        paces: dict[Mode, list[float]] = {mode: [0.0] for mode in self.equations}
        for k, stride in enumerate(clock.strides(times, euler), 1):
            # The data of a stretch hold strictly inside it.
            time = times[k] + (1e-9 * stride + 1e-13 * times[k]) * (k == len(times) - 1)
            for mode, equation in self.equations.items():
                past, known = recent[mode], max(k - euler, 0)
                length = stride
                if known and equation.chooser and self._has_leapt(paces[mode], times[k - 2 : k]):
                    known, length = 0, times[k - 1] - times[k]
                shift = sweeps.begin_step(
                    past, length, known, self.plan.scale, equation.value, carried
                )
                if known and equation.chooser and self.lattice.axes:
                    _fill_dips(equation, past, carried, shift)
                equation.move_to(time)
                equation.confine()
                if self.observer and k == 1:
                    self._measure_layer(equation)
                self.iteration.step(equation, carried, shift, self.steps, 40 if k <= 2 else 12)
                past[:2], past[2] = past[1:], equation.value
                if equation.chooser:
                    change = np.abs(past[2] - past[1])[self.iteration.core].mean()
                    paces[mode].append(change / (times[k - 1] - times[k]))
                if self.observer:
                    self.observer(mode, equation, stride)
            if kept[k]:
                self._keep(times[k])

    def _has_leapt(self, paces: list[float], ends: Array) -> bool:
        """Whether the last step changed the value so suddenly that it is no guide to the next.

        It is set against several steps, since one changes little wherever a smooth value turns.
        """
        least = LEAP * self.plan.scale / (ends[0] - ends[1])
        return bool(paces[-1] > max(2 * max(paces[-4:-1]), least))

    def _measure_layer(self, equation: Equation) -> None:
        for _ in range(10):
            wildness = equation.wildness.max()
            equation.linearise()
            if equation.wildness.max() <= max(2 * wildness, WILD / 2):
                break
        core = self.iteration.core
        free = core[equation.chain.floor[core] < equation.chain.ceiling[core]]
        if len(free) and (rate := np.abs(equation.change_rate()[free]).max()) > 0:
            layer = np.ptp(equation.value[free]) / rate or math.inf
            self.layer = min(self.layer, max(layer, 1e-9 * self.plan.patience))

    def _steady(self, mode: Mode, equation: Equation, coarser: Sheet | None) -> None:
        if coarser is not None:
            equation.value[:] = coarser.lattice.resampled(
                coarser.modes[mode].value[-1], self.lattice
            )
        equation.confine()
        unsettled = self.iteration.steady(equation, coarser)
        if not self.stretches:
            self.unsettled += unsettled
        if self.observer:
            for length in self.plan.patience * 2.0 ** np.arange(2, -9, -1):
                self.observer(mode, equation, length)


def _fill_dips(equation: Equation, past: Array, carried: Array, shift: float) -> None:
    """Raises BDF2's extrapolation, and the guess, until they fall wherever the last value does.

    Beside a sudden reward they would overshoot, and a controller would collect that dip from afar.
    """
    value, lowest = past[2], past[2].min()
    below, least = np.arange(len(value)), value
    for a in range(len(equation.lattice.axes)):
        for beside in equation.links[4 * a + 1 : 4 * a + 3]:
            there = value[beside]
            below, least = np.where(there < least, beside, below), np.minimum(there, least)
    fall = min(lowest - past[1].min(), 0)
    ahead = np.maximum([carried / shift, equation.value], lowest + np.array([[fall / 3], [fall]]))
    while ((floor := np.minimum(ahead[:, below], value)) > ahead).any():
        ahead, below = np.maximum(ahead, floor), below[below]
    carried[:], equation.value[:] = shift * ahead[0], ahead[1]
