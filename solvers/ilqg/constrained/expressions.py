"""The CasADi functions of one node, which `workspace` runs in lanes across the mesh.

With w the barrier's weight, a row's conditions slack dual = w = excess dual give the change of
its multiplier as dy = -stiffness (d margin + shortfall). So rows enter the Newton step as terms
of the cost, and a Riccati pass finds it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from dslc.dsl.nodes import walk
from dslc.solvers.ilqg.constrained.records import BETWEEN, PRICE, Column, Setting
from dslc.solvers.ilqg.constrained.transcription import Kind, Transcription, Window
from dslc.solvers.ilqg.expressions import finite, symbols
from dslc.solvers.ilqg.scheme import INTEGRATORS

_KINDS: tuple[Kind, ...] = ("control", "state", "terminal")
_PULL = 1e-2  # of the barrier's weight: the price of a slack, which would otherwise run away


class _Point(NamedTuple):
    rate: Any
    running: Any
    terminal: Any
    margins: Any
    kinks: Any
    written: Any  # the running cost, with no kink lifted


@dataclass(frozen=True)
class _Step:
    points: list[tuple[Any, Any]]  # the share and z of each Runge-Kutta stage
    following: Any
    cost: Any
    margins: Any


def _split(vector: Any, *sizes: int) -> list[Any]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [vector[first:last, 0] for first, last in itertools.pairwise(ends)]


def _largest(*vectors: Any) -> Any:
    return functools.reduce(ca.fmax, ca.vertsplit(ca.densify(ca.vertcat(0, *vectors))))


def _only(condition: Any, value: Any) -> Any:
    return ca.if_else(condition, value, 0)


class Expressions:
    def __init__(self, form: Transcription, integrator: str) -> None:
        self.form, self.stages = form, INTEGRATORS[integrator]
        self.function, self.middle = form.program.function(), min(1, len(self.stages) - 1)
        self.n, self.m, self.count = n, m, count = form.x.size, form.v.size, len(form.rows)
        self.branches = any(node.op == "where" for node in walk(form.program.outputs))
        constants = len(form.program.constants)
        sizes = len(Setting), len(Window._fields), form.kinks, n + m, count, constants
        self.settings, self.row = symbols(sum(sizes), len(Column))
        _, self.window, self.widths, self.units, self.row_units, self.constants = _split(
            self.settings, *sizes
        )
        self.here, self.ahead = symbols(2 * n + m + 4 * count, 2 * n)
        self.length, self.moves = self.row[Column.LENGTH], 1 - self.row[Column.LAST]
        columns = {"control": Column.LENGTH, "state": Column.BEFORE, "terminal": Column.LAST}
        self.shares = ca.vertcat(ca.SX(0, 1), *(self.row[columns[r.kind]] for r in form.rows))
        self.held, cost = self.shares > 0, self.settings[Setting.COST]
        self.weights = self.settings[Setting.BARRIER] * cost * self.shares
        self.elastic, equal = (
            ca.SX(ca.DM(1.0 * flags)) for flags in (form.elastic, form.equalities)
        )
        self.price = PRICE * cost / self.row_units
        self.slack_price = equal * self.price + (1 - equal) * _PULL * self.weights / self.row_units
        self.may_widen = self.elastic * (1 - equal)

    def _compiled(self, inputs: list[Any], *outputs: Any) -> Any:
        inputs, dense = [*inputs, self.row, self.settings], list(map(ca.densify, outputs))
        return ca.Function("node", inputs, dense, {"cse": True})

    def _parts(self, iterate: Any) -> list[Any]:
        return _split(iterate, self.n, self.n + self.m, *[self.count] * 4)

    def _at(self, share: Any, z: Any) -> _Point:
        inputs = share, z[: self.n], z[self.n :], self.widths, self.window, self.constants
        return _Point(*self.function(*inputs, ca.SX(0, 1)))

    def _jacobian(self, vector: Any, variable: Any) -> Any:
        """In reverse mode, an undefined slope would leak out of a branch that is not taken."""
        return finite(ca.jacobian(vector, variable, {"allow_reverse": not self.branches}))

    def _step(self, z: Any) -> _Step:
        start, end, x = self.row[Column.START], self.row[Column.END], z[: self.n]
        points, found, rate, moved, paid = [], [], ca.SX(self.n, 1), 0, 0
        for offset, weight in self.stages:
            staged = ca.vertcat(x + offset * self.length * rate, z[self.n :])
            points.append((start + offset * (end - start), staged))
            found.append(self._at(*points[-1]))
            rate = found[-1].rate
            moved, paid = moved + weight * rate, paid + weight * found[-1].running
        margins, inside = ca.SX(found[0].margins), self.form.of_kind("control")
        margins[inside, 0] = found[self.middle].margins[inside, 0]
        cost = ca.if_else(self.moves, self.length * paid, found[0].terminal)
        return _Step(points, x + self.length * moved, cost, _only(self.held, margins))

    def _gap(self, step: _Step, ahead: Any) -> Any:
        return _only(self.moves, step.following - ahead[self.n :])

    def _multipliers(self, iterate: Any) -> Any:
        return self.held * (self._parts(iterate)[4] - self.slack_price)

    def _springs(self, margins: Any) -> tuple[Any, Any]:
        """The stiffness and the shortfall of each row."""
        _, _, slack, excess, dual, excess_dual = self._parts(self.here)
        least = self.settings[Setting.COMPLIANCE] * self.row_units**2 / self.settings[Setting.COST]
        compliance = slack / dual + self.elastic * (excess / excess_dual + least)
        shortfall = margins + self.weights * (self.elastic / excess_dual - 1 / dual)
        return self.held / compliance, shortfall

    @functools.cached_property
    def _derivatives(self) -> Any:
        """(share, z, weights of the outputs) -> the slopes and the curvature of each output.

        They are apart, so that an output with no value where it is not read spoils no other.
        """
        share, z, costate, running, terminal, multipliers = inputs = symbols(
            1, self.n + self.m, self.n, 1, 1, self.count
        )
        point, outputs = self._at(share, z), []
        margins = [point.margins[self.form.of_kind(kind), 0] for kind in _KINDS]
        weights = [-multipliers[self.form.of_kind(kind), 0] for kind in _KINDS]
        vectors = [ca.vertcat(point.rate, point.running), point.terminal, *margins]
        for vector, weight in zip(
            vectors, [ca.vertcat(costate, running), terminal, *weights], strict=True
        ):
            pull = ca.jacobian(ca.dot(weight, vector), z, {"allow_reverse": not self.branches})
            outputs += [self._jacobian(vector, z), self._jacobian(pull.T, z)]
        return ca.Function("derivatives", [*inputs, self.settings], outputs, {"cse": True})

    def model(self) -> tuple[Any, dict[str, Any]]:
        """-> the Lagrangian's slope, the gap, and the nonzeros of each stage's two matrices.

        These are the rate's Jacobian, and the curvature at the weights that the stage has in the
        Lagrangian. The Riccati pass applies the chain rule to them.
        """
        costate, z = self._parts(self.here)[:2]
        step, multipliers, n = self._step(z), self._multipliers(self.here), self.n
        stiffness, shortfall = self._springs(step.margins)
        forces, onward = stiffness * shortfall - multipliers, self.ahead[:n]
        slope, passed = ca.vertcat(onward - costate, ca.SX(self.m, 1)), 0
        matrices: list[Any] = []
        for i, (offset, weight) in reversed(list(enumerate(self.stages))):
            share = weight * self.length
            weights = ca.vertcat(share * onward + passed, share)
            last = self.row[Column.LAST]
            found = self._derivatives(
                *step.points[i], weights[:n], share, last, multipliers, self.settings
            )
            pull, curvature = found[0].T @ weights, found[1]
            if i == 0:
                pull, curvature = pull + last * found[2].T, curvature + found[3]
            for rows, normals, bend in self._rows_at(i, found):
                pull += normals.T @ forces[rows, 0]
                curvature += bend + normals.T @ ca.diag(stiffness[rows, 0]) @ normals
            slope, passed = slope + pull, offset * self.length * pull[:n]
            matrices = [found[0][:n, :], ca.sparsify(curvature), *matrices]
        values = [entry for matrix in matrices for entry in matrix.nonzeros()]
        output = ca.vertcat(ca.densify(slope), ca.densify(self._gap(step, self.ahead)), *values)
        places = [matrix.sparsity().get_triplet() for matrix in matrices]
        return self._compiled([self.here, self.ahead], output), {"places": places}

    def _rows_at(self, stage: int, found: list[Any]) -> Iterator[tuple[list[int], Any, Any]]:
        for kind, normals, bend in zip(_KINDS, found[4::2], found[5::2], strict=True):
            if (rows := self.form.of_kind(kind)) and stage == self.middle * (kind == "control"):
                yield rows, normals, bend

    def direction(self) -> Any:
        """-> the row changes; the merit's slope; how fast the primal and dual variables near zero,
        and the size of the change in units."""
        change, model = symbols(2 * self.n + self.m, 2 * self.n + self.m)
        _, z, slack, excess, dual, excess_dual = self._parts(self.here)
        step, dz = self._step(z), change[self.n :]
        d_margins, (stiffness, shortfall) = self._along(step, dz), self._springs(step.margins)
        # Summed over the path, the Lagrangian's slope gives the cost's.
        lagrangian, gap = _split(model, self.n + self.m, self.n)
        forces = stiffness * shortfall - self._multipliers(self.here)
        d_cost = ca.dot(lagrangian, dz) + ca.dot(self.ahead[: self.n], gap)
        d_cost -= ca.dot(forces, d_margins)
        dy = -stiffness * (d_margins + shortfall)
        ds = self.held * ((self.weights - slack * dy) / dual - slack)
        dp = self.held * self.elastic * ((self.weights + excess * dy) / excess_dual - excess)
        slope = d_cost + ca.dot(self.slack_price - self.weights / slack, ds)
        slope += ca.dot(self.price - self.weights / excess, dp)
        limits = ca.vertcat(
            _largest(-ds / slack, -dp / excess),
            _largest(-dy / dual, self.elastic * dy / excess_dual),
            _largest(ca.fabs(dz) / self.units),
        )
        slope /= self.settings[Setting.COST]
        return self._compiled(
            [self.here, self.ahead, change, model], ca.vertcat(ds, dp, dy), slope, limits
        )

    def _along(self, step: _Step, dz: Any) -> Any:
        """The change of the margins, by the same slopes as in `model`."""
        margins, rate = ca.SX(self.count, 1), ca.SX(self.n, 1)
        for i, (offset, _) in enumerate(self.stages[: self.middle + 1]):
            staged = dz + ca.vertcat(offset * self.length * rate, ca.SX(self.m, 1))
            found = self._derivatives(*step.points[i], 0, 0, 0, 0, self.settings)
            rate = found[0][: self.n, :] @ staged
            for rows, normals, _ in self._rows_at(i, found):
                margins[rows, 0] = normals @ staged
        return margins

    def trial(self) -> Any:
        """-> the iterate a stride on; its violation, merit and cost, and what violation costs."""
        n, count = self.n, self.count
        inputs = change, change_ahead, row_changes = symbols(2 * n + self.m, 2 * n, 3 * count)
        stride, dual_stride = self.settings[Setting.STRIDE], self.settings[Setting.DUAL_STRIDE]
        ds, dp, dy = _split(row_changes, count, count, count)
        duals = dual_stride * ca.vertcat(dy, -self.elastic * dy)
        moved = self.here + ca.vertcat(stride * ca.vertcat(change, ds, dp), duals)
        costate, z, slack, excess, *duals = self._parts(moved)
        step, ahead = self._step(z), self.ahead + stride * change_ahead
        reached = step.margins + self.elastic * excess
        slack += _only(self.may_widen * self.held, ca.fmax(reached - slack, 0))
        gap, misfit = ca.fabs(self._gap(step, ahead)), self.held * ca.fabs(reached - slack)
        violation = ca.sum1(gap / self.units[:n]) + ca.dot(self.shares, misfit / self.row_units)
        prices = self.slack_price * slack + self.elastic * self.price * excess
        merit = step.cost + ca.dot(self.held, prices) - ca.dot(self.weights, ca.log(slack * excess))
        doubt = ca.dot(ca.fabs(ahead[:n]), gap) + ca.dot(ca.fabs(self._multipliers(moved)), misfit)
        unit = self.settings[Setting.COST]
        return self._compiled(
            [self.here, self.ahead, *inputs],
            ca.vertcat(costate, z, slack, excess, *duals),
            ca.vertcat(violation, merit / unit, step.cost, doubt / unit),
        )

    def advance(self) -> Any:
        """(x, v) -> the next x."""
        inputs = symbols(self.n, self.m)
        return self._compiled(inputs, self._step(ca.vertcat(*inputs)).following)

    def survey(self) -> Any:
        """z -> the cost, the rate, the margins and the kinks' arguments."""
        (z,) = symbols(self.n + self.m)
        step = self._step(z)
        point = self._at(*step.points[0])
        return self._compiled([z], ca.vertcat(step.cost, point.rate, step.margins, point.kinks))

    def audit(self) -> Any:
        """-> what the step misses: the defects of its cost and its state against Simpson's rule,
        the change over it of the Hamiltonian's slope in v, and each row's deepest breach inside."""
        n, (costate, z), start = self.n, self._parts(self.here)[:2], self.row[Column.START]
        x, v, following, length = z[:n], z[n:], self.ahead[n:], self.length
        first = self._at(start, z)
        last = self._at(self.row[Column.END], ca.vertcat(following, v))

        def inside(s: float) -> _Point:
            bow = s * (1 - s) * length * ((1 - s) * first.rate - s * last.rate)
            state = x + s * s * (3 - 2 * s) * (following - x) + bow
            return self._at(start + s * length, ca.vertcat(state, v))

        flows = [ca.vertcat(p.written, p.rate) for p in (first, inside(0.5), last)]
        simpson = length * (flows[0] + 4 * flows[1] + flows[2]) / 6
        defects = ca.vertcat(self._step(z).cost, following - x) - simpson
        rows, walls = self.form.of_kind("control"), self.form.of_kind("state")
        multipliers = self._multipliers(self.here)[rows, 0]
        early, late = (
            length * (p.running + ca.dot(price, p.rate)) - ca.dot(multipliers, p.margins[rows, 0])
            for p, price in ((first, costate), (last, self.ahead[:n]))
        )
        points = [first, *map(inside, np.arange(1, BETWEEN) / BETWEEN), last]
        margins = [p.margins[walls, 0] for p in points]
        breaches, signs = ca.SX.zeros(self.count), ca.DM(1.0 * self.form.equalities[walls])
        for before, margin, after in zip(margins, margins[1:], margins[2:], strict=False):
            # A convex margin can dip between samples by half its second difference at most.
            dip = _only(
                margin <= ca.fmax(before, after), ca.fmax(before + after - 2 * margin, 0) / 2
            )
            breaches[walls, 0] = ca.fmax(breaches[walls, 0], ca.fmax(dip - margin, signs * margin))
        output = ca.vertcat(defects, self._jacobian(late - early, v).T, breaches)
        return self._compiled([self.here, self.ahead], finite(ca.fabs(output)))


# A problem's kernels are built one after another, so the last is the one to keep.
expressions_of = functools.lru_cache(maxsize=1)(Expressions)
