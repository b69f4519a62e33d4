"""One discrete problem: its arrays, laid out as in `records`, and the native passes over them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dslc.compiler import native
from dslc.compiler.native import Call, Kernel, Role
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.records import PRICE, Column, Setting
from dslc.solvers.ilqg.constrained.riccati import Backward, Forward
from dslc.solvers.ilqg.constrained.transcription import INSET, Transcription, Window
from dslc.solvers.ilqg.frame import Pass, aligned, nonzeros_at
from dslc.solvers.ilqg.matrices import WIDTH, padded

_INPUTS = {"model": 2, "direction": 2, "trial": 5, "survey": 1, "audit": 2}  # that vary by node
_VARYING: list[Role] = ["varying"]
_SHARES = {"control": Column.LENGTH, "state": Column.BEFORE, "terminal": Column.LAST}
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


class Kernels:
    def __init__(self, form: Transcription, integrator: str) -> None:
        self.form, self.integrator = form, integrator
        self.named = {
            name: self._kernel(name, [*_VARYING * (count + 1), "shared"])
            for name, count in _INPUTS.items()
        }
        found = [nonzeros_at(places, False) for places in self.named["model"].metadata["places"]]
        self.places = {f"places {i}": places for i, (_, places) in enumerate(found)}
        n, m = form.x.size, form.v.size
        self.backward = Backward(n, m, integrator, tuple(nonzeros for nonzeros, _ in found))
        self.forward = Forward(n, m, self.named["model"].output_sizes[0])
        self.columns = [_SHARES[row.kind] for row in form.rows]

    @cached_property
    def advance(self) -> Kernel:
        return self._kernel("advance", None)

    def _kernel(self, name: str, lanes: list[Role] | None) -> Kernel:
        def build() -> Any:
            from dslc.solvers.ilqg.constrained.expressions import expressions_of

            return getattr(expressions_of(self.form, self.integrator), name)()

        return native.kernel(f"constrained {name} {self.integrator} {self.form.key}", build, lanes)


def kernels_of(problem: Problem, form: Transcription, integrator: str) -> Kernels:
    return problem.remember((form, integrator), partial(Kernels, form, integrator))


class Workspace:
    """It owns its arrays, so it serves one thread at a time."""

    def __init__(self, kernels: Kernels, steps: int) -> None:
        self.kernels, self.form, self.steps = kernels, kernels.form, steps
        form, nodes = self.form, steps + 1
        self.n, self.m, self.count = n, m, count = form.x.size, form.v.size, len(form.rows)
        sizes = len(Setting), len(Window._fields), form.kinks, n + m, count
        self._settings = np.concatenate([np.zeros(sum(sizes)), form.program.constants])
        _, self._window, self.widths, self._units, self._row_units, _ = _columns(
            self._settings, *sizes
        )
        self.setting: Any = self._settings.data  # reads and writes a number faster than the array
        self.schedule = np.zeros((nodes, len(Column)))
        self.schedule[-1] = 1, 1, 0, 0, 1
        # A spare node of zeros gives the last one something to look ahead to.
        iterate, self._trial = np.zeros((2, nodes + 1, 2 * n + m + 4 * count))
        self._iterate, self._ahead, self._trial = (
            iterate[:-1],
            iterate[1:, : 2 * n],
            self._trial[1:],
        )
        self.costates, self.z, self._rows = _columns(self._iterate, n, n + m)
        self._change = np.zeros((nodes + 1, 2 * n + m))
        self.values = aligned(nodes + 1, 1 + n, padded(n))
        self.gains = aligned(nodes, 1 + m, padded(max(n, m)))
        self._figures, self._limits = np.zeros((4, nodes)), np.zeros((4, nodes))
        self.stretch = 0.0  # the change of a free length, as a share of it
        self._ones, self._probe = np.ones(nodes), np.zeros((nodes, n + m))
        self._bind()

    def _bound(self, name: str, inputs: list[Array], outputs: list[Array]) -> Call:
        inputs = [*inputs, self.schedule, self._settings]
        return self.kernels.named[name].bind(
            (self.steps + 1,), inputs, outputs, self.form.program.table
        )

    def _bind(self) -> None:
        kernels, nodes, n = self.kernels, self.steps + 1, self.n
        here, change = [self._iterate, self._ahead], self._change[:-1]
        model = np.zeros(nodes * kernels.forward.width + WIDTH)  # rows are read in whole registers
        row_changes = np.zeros((3 * self.count, nodes)).T
        self.differentiate = self._bound("model", here, [model[:-WIDTH].reshape(nodes, -1)])
        outputs = [row_changes, self._limits[:1].T, self._limits[1:].T]
        self._direct = self._bound("direction", [self._iterate, change], outputs)
        inputs = [*here, change, self._change[1:, : 2 * n], row_changes]
        self._try = self._bound("trial", inputs, [self._trial, self._figures.T])
        self._surveyed = np.zeros((kernels.named["survey"].output_sizes[0], nodes)).T
        self._survey = self._bound("survey", [self._probe], [self._surveyed])
        arrays = {
            **kernels.places,
            "settings": self._settings,
            "units": self._units,
            "schedule": self.schedule,
            "node": model,
            "transitions": aligned(nodes, n, padded(n + self.m)),
            "values": self.values,
            "gains": self.gains,
            "change": self._change,
        }
        self._backward = Pass(kernels.backward, arrays, nodes, kernels.backward.work)
        self._forward = Pass(kernels.forward, arrays, nodes, 1)
        self._changes = self._change, row_changes

    def retime(self, shares: Array, window: Window) -> None:
        self.shares, self.window, self._window[:] = shares, window, window
        lengths, schedule = shares[1:] - shares[:-1], self.schedule
        inset = np.minimum(INSET, lengths / 4)
        schedule[:-1, Column.START], schedule[:-1, Column.END] = (
            shares[:-1] + inset,
            shares[1:] - inset,
        )
        schedule[:-1, Column.LENGTH] = schedule[1:, Column.BEFORE] = lengths
        self.row_shares = schedule[:, self.kernels.columns]

    def survey(self, z: Array) -> Survey:
        self._probe[:] = z
        self._survey()
        costs, *others = _columns(self._surveyed.copy(order="K"), 1, self.n, self.count)
        return Survey(costs[:, 0], *others)

    def audit(self, path: Path) -> Audit:
        self.z[:], self.costates[:] = path.z, path.costates
        self._rows[:, 2 * self.count : 3 * self.count] = path.multipliers + self._equality_prices()
        self.setting[Setting.BARRIER], self.widths[:] = 0.0, 0.0
        found = np.zeros((self.kernels.named["audit"].output_sizes[0], self.steps + 1)).T
        self._bound("audit", [self._iterate, self._ahead], [found])()
        costs, *others = _columns(found[:-1], 1, self.n, self.m)
        return Audit(costs[:, 0], *others)

    def rolled(self, z: Array) -> Array:
        """With the states that the controls lead to from the first."""
        self._probe[:] = z
        self._advance()
        return self._probe.copy()

    @cached_property
    def _advance(self) -> Call:
        x, v = self._probe[:, : self.n], self._probe[:, self.n :]
        inputs = [x[:-1], v[:-1], self.schedule[:-1], self._settings]
        return self.kernels.advance.bind((self.steps,), inputs, [x[1:]], self.form.program.table)

    def load(self, path: Path, units: Units, barrier: float) -> None:
        """With slacks that suit its multipliers, whether or not they match its margins."""
        self.units, self._units[:], self._row_units[:] = units, units.z, units.rows
        self.setting[Setting.COST] = units.cost
        self.z[:], self.costates[:] = path.z, path.costates
        self.set_barrier(barrier)
        margins, weights, price = self._row_terms()
        equal = self.form.equalities
        pull = np.clip(path.multipliers, -price / 2 * equal, price / 2)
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
        for change in self._changes:
            change.fill(0.0)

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
        slack, excess, _ = _columns(self._rows, self.count, self.count)
        net = np.abs(excess - slack * self.form.equalities) * (self.row_shares > 0)
        largest: Array = net.max(axis=0) * self.form.elastic
        return largest

    def sweep_back(self, damping: float) -> bool:
        """Finds the gains; False if the model is not convex enough to have any."""
        self.setting[Setting.DAMPING], self.setting[Setting.FAILED] = damping, 0.0
        self._backward()
        return not self.setting[Setting.FAILED]

    def sweep(self, damping: float) -> bool:
        """And the change of a free length."""
        if not self.sweep_back(damping):
            return False
        if self.form.is_free:
            slope, curvature = self.values[0, :: self.n, self.n - 1].tolist()
            if not curvature > 0:
                return False
            self._change[0, 2 * self.n - 1] = change = -slope / curvature
            self.stretch = change / self.z[0, self.n - 1]
        return True

    def direction(self) -> list[float]:
        """After a sweep: the figures of `Expressions.direction`, for the whole path."""
        self._forward()
        self._direct()
        return [self._limits[0] @ self._ones, *self._limits[1:].max(axis=1).tolist()]

    def attempt(self, stride: float, dual_stride: float) -> list[float]:
        """The figures of `Expressions.trial`, for the whole path."""
        self.setting[Setting.STRIDE], self.setting[Setting.DUAL_STRIDE] = stride, dual_stride
        self._try()
        figures: list[float] = (self._figures @ self._ones).tolist()
        return figures

    def accept(self) -> None:
        self._iterate[:] = self._trial


def _columns(array: Array, *sizes: int) -> list[Array]:
    """Views of so many columns each, and of the rest."""
    ends = [0, *itertools.accumulate(sizes), None]
    return [array[..., first:last] for first, last in itertools.pairwise(ends)]
