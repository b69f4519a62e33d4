"""The Newton step, as native code for one shape of problem.

With z = (x, v), Z_i the slope in z of stage i's point, and H_i that stage's curvature:

    Q = sum Z_i'H_i Z_i + F'S F        q = slope + F'(s + S gap)        F = dx+/dz

Every pivot is positive just if the whole Newton system has the inertia of a minimum.
"""

from __future__ import annotations

from dataclasses import dataclass

from dslc.compiler.native.ir import POINTER, REAL, Value
from dslc.solvers.ilqg.constrained.records import Column, Setting
from dslc.solvers.ilqg.frame import Nonzeros, StepWriter, riccati_rooms
from dslc.solvers.ilqg.matrices import Matrix, Sparse, combine, each, increase, multiply
from dslc.solvers.ilqg.scheme import INTEGRATORS


@dataclass(frozen=True)
class Backward:
    states: int
    controls: int
    integrator: str
    matrices: tuple[Nonzeros, ...]  # the slope and the curvature of each stage in turn

    def given(self) -> list[str]:
        places = [f"places {i}" for i in range(len(self.matrices))]
        return ["settings", "units", "schedule", "node", "transitions", "values", "gains", *places]

    def rooms(self) -> dict[str, tuple[int, int]]:
        z = self.states + self.controls
        curvatures = {f"matrix {i}": (z, z) for i in range(3, len(self.matrices), 2)}
        return riccati_rooms(self.states, self.controls) | curvatures

    @property
    def work(self) -> int:
        return (self.states + self.controls + 8) ** 3 * 12

    def write(self, frame: Value, last: Value, count: Value) -> None:
        with frame.code.loop(count) as done:
            failed = frame.load(POINTER).offset(Setting.FAILED)
            with frame.code.when(failed.load(REAL).equals(0.0)):
                _BackwardWriter(self, frame, last - done).write(failed)


class _BackwardWriter(StepWriter):
    def __init__(self, layout: Backward, frame: Value, index: Value) -> None:
        super().__init__(layout, frame, index, layout.states, layout.controls)
        self.layout, self.z = layout, self.n + self.m
        width = self.z + self.n + sum(matrix.count for matrix in layout.matrices)
        self.given = Matrix(self.array("node").offset(index * width), 1, width, width)
        self.row = self.array("schedule").offset(index * len(Column))
        self.length = self.row.offset(Column.LENGTH).load(REAL)
        self.transition = self.record("transitions", index, self.n, self.z)

    def write(self, failed: Value) -> None:
        n, z, model, half = self.n, self.z, self.room("model"), self.room("half")
        combine(model)
        self._chain()
        ahead, slope = self.value(self.index + 1), self.room("rate").part(0, 1, 0, n)
        multiply(slope, self.given.part(0, 1, z, n), ahead.part(1, n), ahead)
        multiply(model.part(0, 1), slope, self.transition, self.given)
        multiply(half.part(0, n), ahead.part(1, n), self.transition)
        multiply(model.part(1, z), self.transition.T, half.part(0, n), model.part(1, z), lower=True)
        self._damp()
        box = self.programme(failed)
        box.solve_free()
        self.store_value(box)

    def _matrix(self, i: int) -> Sparse:
        matrices = self.layout.matrices
        first = self.z + self.n + sum(matrix.count for matrix in matrices[:i])
        places = matrices[i].places or self.array(f"places {i}")
        room = self.room(f"matrix {i}" if i > 1 and i % 2 else "slope")
        return Sparse(self.given.at(0, first), places, matrices[i].count, room)

    def _chain(self) -> None:
        """F, and the stages' curvature in z."""
        identity, rate, stage = map(self.room, ("identity", "rate", "stage"))
        curvature, half = self.room("model").part(1, self.z), self.room("half").part(0, self.z)
        one = self.length.like(1.0)
        for i, (offset, weight) in enumerate(INTEGRATORS[self.layout.integrator]):
            slope, bend = self._matrix(2 * i), self._matrix(2 * i + 1)
            if i == 0:
                bend.add_to(curvature, one)
                previous = slope.expand()
                combine(self.transition, identity, (self.length * weight, previous))
                continue
            combine(stage.part(0, self.n), identity, (self.length * offset, previous))
            combine(previous := rate)
            slope.add_product(rate, stage, one)
            combine(self.transition, self.transition, (self.length * weight, rate))
            if bend.count:
                combine(half)
                bend.add_product(half, stage, one)
                multiply(curvature, stage.T, half, curvature, lower=True)

    def _damp(self) -> None:
        """In the units of z. It is never zero, so a control with no effect stays where it is."""
        settings, curvature = self.array("settings"), self.room("model").part(1, self.z)
        damping, cost = (settings.offset(i).load(REAL) for i in (Setting.DAMPING, Setting.COST))
        weight = damping * cost * (self.length + self.row.offset(Column.LAST).load(REAL))
        for i in each(self.code, self.z):
            unit = self.array("units").offset(i).load(REAL)
            increase(curvature.at(i, i), weight / (unit * unit))


@dataclass(frozen=True)
class Forward:
    """From the change of the first x, that of everything: v = d + L x, costate = s + S x."""

    states: int
    controls: int
    width: int  # of a row of the nodes' models

    def given(self) -> list[str]:
        return ["node", "transitions", "values", "gains", "change"]

    def rooms(self) -> dict[str, tuple[int, int]]:
        return {"column": (self.states + self.controls, 1), "product": (self.states, 1)}

    def write(self, frame: Value, last: Value, count: Value) -> None:
        with frame.code.loop(count) as index:
            self._write_step(StepWriter(self, frame, index, self.states, self.controls))

    def _write_step(self, step: StepWriter) -> None:
        n, m, code, index = self.states, self.controls, step.code, step.index
        column, product = step.room("column"), step.room("product")
        change = Matrix(step.array("change").offset(index * (2 * n + m)), 2, 2 * n + m, 2 * n + m)
        gains, value = step.gains(), step.value(index)
        for i in each(code, n):
            column.at(i).store(change.get(0, i + n))
        multiply(column.part(n, m), gains.part(1, m, 0, n), column.part(0, n))
        for i in each(code, m):
            control = gains.get(0, i) - column.get(i + n)
            column.at(i + n).store(control)
            change.at(0, i + 2 * n).store(control)
        multiply(product, value.part(1, n), column.part(0, n))
        for i in each(code, n):
            change.at(0, i).store(value.get(0, i) + product.get(i))
        multiply(product, step.record("transitions", index, n, n + m), column)
        gaps = step.array("node").offset(index * self.width + (n + m))
        for i in each(code, n):
            change.at(1, i + n).store(product.get(i) + gaps.offset(i).load(REAL))
