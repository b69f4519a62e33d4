"""One discrete problem: a mesh in some memory, and the native passes over it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.memory import Memory, columns
from dslc.solvers.ilqg.constrained.records import PRICE, Column, Setting
from dslc.solvers.ilqg.constrained.transcription import INSET, Window

_PUSH = 0.1  # of a row's unit: the least slack that it starts with, if it has no multiplier


@dataclass(frozen=True, eq=False)
class Path:
    """A row for each node. Of the last v, only the lifts of the end have a meaning."""

    shares: Array
    z: Array
    costates: Array
    multipliers: Array


class Units(NamedTuple):
    """The sizes of things, without which no tolerance or damping would have a meaning."""

    z: Array
    rows: Array
    kinks: Array
    cost: float


class Survey(NamedTuple):
    costs: Array
    rates: Array
    margins: Array  # zero where a row does not hold
    kinks: Array


class Audit(NamedTuple):
    """For each step; see `Expressions.audit`."""

    cost_defects: Array
    defects: Array
    slope_changes: Array
    breaches: Array


class Workspace:
    """It serves one thread at a time."""

    def __init__(self, memory: Memory, shares: Array, window: Window) -> None:
        self.memory, self.form, self.steps = memory, memory.kernels.form, len(shares) - 1
        self.n, self.m, self.count = self.form.x.size, self.form.v.size, len(self.form.rows)
        self.shares, self.window, memory.window[:] = shares, window, window
        memory.use(nodes := len(shares))
        self.setting: Any = memory.settings.data  # reads and writes a number faster than the array
        self.widths, self.differentiate = memory.widths, memory.differentiate
        self._iterate, self._trial = memory.iterate[:nodes], memory.trial[:nodes]
        self.costates, self.z, self._rows = columns(self._iterate, self.n, self.n + self.m)
        self.values, self.gains = memory.values[:nodes], memory.gains[:nodes]
        self._figures, self._ones = memory.figures[:, :nodes], np.ones(nodes)
        self._slopes, self._limits = memory.limits[0, :nodes], memory.limits[1:, :nodes]
        self._probe = memory.probe[:nodes]
        self.stretch = 0.0  # the change of a free length, as a share of it
        lengths, schedule = shares[1:] - shares[:-1], memory.schedule[:nodes]
        inset = np.minimum(INSET, lengths / 4)
        schedule[:-1, Column.START] = shares[:-1] + inset
        schedule[:-1, Column.END] = shares[1:] - inset
        schedule[:-1, Column.LENGTH] = schedule[1:, Column.BEFORE] = lengths
        schedule[-1, [Column.START, Column.END, Column.LAST]] = 1.0
        self.row_shares = schedule[:, memory.kernels.columns]

    def survey(self, z: Array) -> Survey:
        self._probe[:] = z
        self.memory.survey()
        found, first = self.memory.surveyed[:, : len(z)].copy().T, 1 + self.n + self.count
        return Survey(
            found[:, 0], found[:, 1 : 1 + self.n], found[:, 1 + self.n : first], found[:, first:]
        )

    def audit(self, path: Path) -> Audit:
        self.z[:], self.costates[:] = path.z, path.costates
        self._rows[:, 2 * self.count : 3 * self.count] = path.multipliers + self._equality_prices()
        self.setting[Setting.BARRIER], self.widths[:] = 0.0, 0.0
        self.memory.audit()
        costs, *others = columns(self.memory.audited[:, : self.steps].copy().T, 1, self.n, self.m)
        return Audit(costs[:, 0], *others)

    def rolled(self, z: Array) -> Array:
        """With the states that the controls lead to from the first."""
        self._probe[:] = z
        self.memory.advance.shorten(self.steps)
        self.memory.advance()
        return self._probe.copy()

    def load(self, path: Path, units: Units, barrier: float) -> None:
        """With slacks that suit its multipliers, whether or not they match its margins."""
        self.units, self.memory.units[:], self.memory.row_units[:] = units, units.z, units.rows
        self.setting[Setting.COST] = units.cost
        self.z[:], self.costates[:] = path.z, path.costates
        self.set_barrier(barrier)
        margins, weights, price = self._row_terms()
        equal = self.form.equalities
        pull = np.minimum(np.maximum(path.multipliers, price * equal / -2), price / 2)
        floor = weights / np.maximum(pull, np.minimum(weights / (_PUSH * units.rows), price / 2))
        slack = np.where(self.form.elastic, np.maximum(margins, floor), margins)
        slack = np.where(equal, weights / (price + pull), slack)
        self._set_rows(slack, weights / (price + equal * price - weights / slack), weights)

    def recentre(self) -> None:
        """Gives every row the slack and the excess that are best for its margin."""
        margins, weights, price = self._row_terms()
        price = price * (1 + self.form.equalities)
        force = price * np.abs(margins)
        least = weights / price * (1 + 2 * weights / (np.hypot(force, 2 * weights) + force))
        slack = np.where(self.form.elastic, least + np.maximum(margins, 0), margins)
        self._set_rows(slack, least + np.maximum(-margins, 0), weights)

    def _row_terms(self) -> tuple[Array, Array, Array]:
        weights = self.setting[Setting.BARRIER] * self.units.cost * self.row_shares
        return self.survey(self.z).margins, weights, PRICE * self.units.cost / self.units.rows

    def _set_rows(self, slack: Array, excess: Array, weights: Array) -> None:
        rows = self._rows.reshape(self.steps + 1, 4, self.count)
        rows[:, 0], rows[:, 1] = slack, np.where(self.form.elastic, excess, 1.0)
        rows[:, 2:] = weights[:, None] / rows[:, :2]
        np.copyto(rows, 1.0, where=self.row_shares[:, None] == 0)
        self.memory.change[: self.steps + 2] = self.memory.row_changes[:, : self.steps + 1] = 0.0

    def set_barrier(self, barrier: float) -> None:
        """Kinks sharpen as the barrier falls."""
        self.setting[Setting.BARRIER] = barrier
        self.setting[Setting.COMPLIANCE] = max(1e-4 * barrier, 1e-12)
        if self.form.kinks:
            self.widths[:] = min(barrier**0.75, 0.1) * self.units.kinks

    def path(self) -> Path:
        duals = self._rows[:, 2 * self.count : 3 * self.count]
        multipliers = (duals - self._equality_prices()) * (self.row_shares > 0)
        return Path(self.shares, self.z.copy(), self.costates.copy(), multipliers)

    def _equality_prices(self) -> Array:
        return PRICE * self.units.cost / self.units.rows * self.form.equalities

    def excess(self) -> Array:
        """The largest of each row."""
        slack, excess = self._rows[:, : self.count], self._rows[:, self.count : 2 * self.count]
        net = np.abs(excess - slack * self.form.equalities) * (self.row_shares > 0)
        largest: Array = net.max(axis=0) * self.form.elastic
        return largest

    def sweep_back(self, damping: float) -> bool:
        """Finds the gains; False if the model is not convex enough to have any."""
        self.setting[Setting.DAMPING], self.setting[Setting.FAILED] = damping, 0.0
        self.memory.backward()
        return not self.setting[Setting.FAILED]

    def sweep(self, damping: float) -> bool:
        """And the change of a free length."""
        if not self.sweep_back(damping):
            return False
        if self.form.is_free:
            slope, curvature = self.values[0, :: self.n, self.n - 1].tolist()
            if not curvature > 0:
                return False
            self.memory.change[0, 2 * self.n - 1] = change = -slope / curvature
            self.stretch = change / self.z[0, self.n - 1]
        return True

    def direction(self) -> list[float]:
        """After a sweep: the figures of `Expressions.direction`, for the whole path."""
        self.memory.forward()
        self.memory.direct()
        return [float(self._slopes.dot(self._ones)), *np.maximum.reduce(self._limits, 1).tolist()]

    def attempt(self, stride: float, dual_stride: float) -> list[float]:
        """The figures of `Expressions.trial`, for the whole path."""
        self.setting[Setting.STRIDE], self.setting[Setting.DUAL_STRIDE] = stride, dual_stride
        self.memory.attempt()
        figures: list[float] = (self._figures @ self._ones).tolist()
        return figures

    def accept(self) -> None:
        self._iterate[:] = self._trial
