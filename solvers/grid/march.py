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
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.plan import Deadline, Plan, Sheet, Slices
from dslc.solvers.grid.scheme import schemes

KEPT_NUMBERS = 1_500_000  # nodes times slices
NATIVE_WORK = 20_000_000  # links visited in one native call, so that Ctrl-C acts soon
MOST_SWEEPS = 600
VANISHING = 1e-6  # the discount that stands for none, per patience

# Sees a mode's equation after each step, or after the steady state, with the step's length.
Observer = Callable[[Mode, Equation, float], None]


class Diverged(Exception):
    """The value is no longer finite."""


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
        self.core = self.lattice.inside(plan.box)
        self.equations: dict[Mode, Equation] = {}
        for mode, scheme in schemes(problem).items():
            self.equations[mode] = Equation(scheme, self.lattice, plan, dict(self.equations))
        self.own = self.equations[problem.mode]
        self.stretches = clock.stretches(problem, plan)
        self.steps = sum(len(times) - 1 for times in self.stretches)
        self.discount = float(problem.discount)
        if problem.is_endless and not self.discount:
            self.discount = VANISHING / (plan.patience * plan.severity)
        self.effort = max(NATIVE_WORK // (self.own.chain.weights.size + 8 * self.lattice.size), 8)
        self.times: list[float] = []
        self.records = {mode: _Record() for mode in self.equations}
        self.unsettled, self.layer = 0.0, math.inf

    def solve(self, coarser: Sheet | None = None) -> Sheet:
        problem = self.problem
        last = self.stretches[0][0] if self.stretches else problem.start_time
        for mode, equation in self.equations.items():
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

    def _slack(self, steps: int, enough: float = 0.0) -> Array:
        absolute = self.plan.slack / steps
        return np.array([absolute, absolute / self.plan.scale, enough])

    def _glide(self, times: Array, kept: list[bool]) -> None:
        """With a chain that never changes, many steps take one native call."""
        equation, record, count = self.own, self.records[self.problem.mode], self.lattice.size
        equation.linearise()
        strides = clock.strides(times, euler=False)
        chunk = min(max(self.effort // 16, 1), len(strides))
        values, held = np.empty((chunk + 2, count)), np.empty((chunk, count))
        values[:2] = equation.value
        for done in range(0, len(strides), chunk):
            self.deadline.check()
            some = strides[done : done + chunk]
            given = (equation.source, self.discount, self._slack(self.steps), MOST_SWEEPS)
            misfit = sweeps.advance(equation.chain, values, held, some, done == 0, *given)
            self._note(misfit, len(some) / self.steps)
            wanted = np.flatnonzero(kept[done + 1 : done + 1 + len(some)])
            self.times += times[done + 1 + wanted].tolist()
            record.values += list(values[2 + wanted])
            record.held += list(held[wanted].astype(np.int8))
            record.controls += [equation.control] * len(wanted)
            values[:2] = values[len(some) : len(some) + 2]
        equation.value[:] = values[1]
        if self.observer:
            for length in times[:-1] - times[1:]:
                self.observer(self.problem.mode, equation, length)

    def _note(self, misfit: float, share: float) -> None:
        if not math.isfinite(misfit):
            raise Diverged
        if misfit > 1:
            self.unsettled += misfit * share * self.plan.slack

    def _step(self, times: Array, kept: list[bool]) -> None:
        euler, carried = self.observer is not None, np.empty(self.lattice.size)
        recent = {mode: (e.value.copy(), e.value.copy()) for mode, e in self.equations.items()}
        slack = self._slack(self.steps, 0.01)
        for k, stride in enumerate(clock.strides(times, euler), 1):
            # The data of a stretch hold strictly inside it.
            time = times[k] + (1e-9 * stride + 1e-13 * times[k]) * (k == len(times) - 1)
            for mode, equation in self.equations.items():
                later, latest = recent[mode]
                shift = sweeps.begin_step(
                    later, latest, stride, euler or k == 1, equation.value, carried
                )
                equation.move_to(time)
                equation.confine()
                if euler and k == 1:
                    self._measure_layer(equation)
                self._iterate(equation, carried, shift, slack, 40 if k <= 2 else 12)
                recent[mode] = equation.value.copy(), later
                if self.observer:
                    self.observer(mode, equation, stride)
            if kept[k]:
                self._keep(times[k])

    def _measure_layer(self, equation: Equation) -> None:
        equation.linearise()
        free = self.core[equation.chain.floor[self.core] < equation.chain.ceiling[self.core]]
        if len(free) and (rate := np.abs(equation.change_rate()[free]).max()) > 0:
            layer = np.ptp(equation.value[free]) / rate or math.inf
            self.layer = min(self.layer, max(layer, 1e-9 * self.plan.patience))

    def _iterate(
        self, equation: Equation, carried: Array | float, shift: float, slack: Array, most: int
    ) -> float:
        """Policy iteration. Returns how far the value at the start may still be from its limit."""
        value, start, moves = equation.value, self.lattice.start, []
        close, shift = 10 * slack[1], shift + self.discount
        for turn in range(most):
            before = value.copy()
            # Weights that followed the value at once would go round in circles at a kink.
            equation.linearise(renewal=1.0 if turn < 2 else 0.5)
            load = equation.source + carried
            misfit = self._settle(equation, load, shift, slack)
            change = np.abs(value - before) / (np.abs(value) + self.plan.scale)
            if not change.max() <= 0.03 and equation.breaks_maximum_principle(load, shift):
                value[:] = before
                equation.linearise_monotone()
                misfit = self._settle(equation, equation.source + carried, shift, slack)
            if not math.isfinite(misfit):
                raise Diverged
            moves.append(abs(value[start] - before[start]))
            inner = change[self.core]
            if misfit <= 1 and inner.max() <= close and change.max() <= 0.03:
                return 0.0
            if turn > 6 and max(moves[-4:]) <= 5 * slack[0] and inner.mean() <= close:
                break
        return max(moves[-4:])

    def _settle(self, equation: Equation, load: Array, shift: float, slack: Array) -> float:
        effort = min(self.effort, MOST_SWEEPS)
        for _ in range(MOST_SWEEPS // effort):
            self.deadline.check()
            misfit = sweeps.settle(equation.chain, equation.value, load, shift, slack, effort)
            if not 1 < misfit < math.inf:
                break
        return misfit

    def _steady(self, mode: Mode, equation: Equation, coarser: Sheet | None) -> None:
        """From nothing, ever longer steps in time lead to the stabilising solution."""
        slack = self._slack(1, 0.02)
        if coarser is None:
            equation.confine()
            for length in self.plan.patience * 4.0 ** np.arange(
                -6, 6 - 4 * bool(float(self.problem.discount))
            ):
                self._iterate(equation, equation.value / length, 1 / length, slack, 4)
        else:
            known = coarser.modes[mode]
            equation.value[:] = coarser.lattice.resampled(known.value[-1], self.lattice)
            if equation.chooser:
                equation.chooser.start_from(
                    coarser.lattice.resampled(known.control[-1], self.lattice)
                )
            equation.confine()
        unsettled = self._iterate(equation, 0.0, 0.0, slack, 60)
        if not self.stretches:
            self.unsettled += unsettled
        if self.observer:
            for length in self.plan.patience * 2.0 ** np.arange(2, -9, -1):
                self.observer(mode, equation, length)
