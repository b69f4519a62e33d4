"""The backward pass, as native code for one shape of problem.

With z = (x, u), F = dx+/dz, and S, s the curvature and slope of the next step's value:

    Q = F'S F + cost curvature + h sum_j G_j'S G_j + caution h R'R
    q = F's   + cost slope     + h sum_j G_j'S c_j + caution h R'C's

The columns c_j of C are the noises, G_j = dc_j/dz, and row j of R is c_j'S F + s'G_j. With H and G
the rows of Q for u, `box` gives the step d and the gains L; then S = Q_xx + G'L and s = q_x + G'd.

Matrices that stand for a quadratic hold its slope in row 0 and its curvature below:

    values   (steps + 1, 1 + n, n)     gains   (steps, 1 + m, max(n, m)): d, then -L
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.native import machine
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Module, Value
from dslc.dsl.cache import cached
from dslc.solvers.ilqg.box import SCRATCH_ROWS, BoxProgramme
from dslc.solvers.ilqg.matrices import (
    BLOCK_COLUMNS,
    Matrix,
    combine,
    each,
    increase,
    mirror,
    multiply,
    padded,
)
from dslc.solvers.ilqg.matrices import Sparse as SparseMatrix
from dslc.solvers.ilqg.scheme import Scheme, Step

_WORK_IN_ONE_CALL = 2e9  # multiplications; a fraction of a second


class Tally(IntEnum):
    """The numbers that Python and the sweep exchange."""

    SLOPE = 0  # of the cost along the step: the sum of g'd
    CURVATURE = 1  # the sum of d'H d
    FAILED = 2
    REACHED = 3  # the start of the last step that was worked on
    DAMPING = 4
    CAUTION = 5


@dataclass(frozen=True)
class Nonzeros:
    count: int
    constant: bool  # the same at every point, and so stored once
    places: tuple[tuple[int, int], ...]  # written into the code if few; otherwise empty


@dataclass(frozen=True)
class Layout:
    states: int
    controls: int
    scheme: Scheme
    bounded: bool
    cautious: bool
    noises: int
    varying_noises: int  # these come first
    fields: tuple[tuple[str, Nonzeros], ...]

    def rooms(self) -> dict[str, tuple[int, int]]:
        """The shape of each scratch matrix."""
        n, m, k = self.states, self.controls, self.noises
        z = n + m
        return {
            **dict.fromkeys(("identity", "transition", "stage", "curvature"), (z, z)),
            **dict.fromkeys(("half", "model"), (1 + z, z)),
            **dict.fromkeys(("rate", "slope"), (n, z)),
            "gradient": (1, z),
            "reduced": (m, z),
            "box": (SCRATCH_ROWS, m + 3),
            "noise": (n, k),
            "noise_slope": (self.varying_noises * n, z),
            "exposure": (k, n),
            "pull": (1, k),
            "risk": (k, z),
        }

    def names(self) -> list[str]:
        """The arrays whose addresses the sweep is given, in order."""
        sparse = [f"{name} {part}" for name, _ in self.fields for part in ("values", "places")]
        given = ["tally", "schedule", "points", "values", "gains", "limits"]
        return [*given, *sparse, *self.rooms()]


class Sweep:
    """The backward pass, bound to arrays. It serves one thread at a time."""

    def __init__(self, layout: Layout, arrays: Mapping[str, NDArray[np.generic]]) -> None:
        rooms = {name: aligned(r, padded(c)) for name, (r, c) in layout.rooms().items()}
        for name in ("identity", "transition", "stage"):
            np.fill_diagonal(rooms[name], 1.0)
        self._arrays = {**arrays, **rooms}
        self._frame = np.array([self._arrays[name].ctypes.data for name in layout.names()])
        self._address, (self._run, self._library) = self._frame.ctypes.data, _compiled(layout)
        work = (layout.states + layout.controls + 8) ** 3 * (6 + 2 * layout.varying_noises)
        steps, most = len(arrays["schedule"]), max(int(_WORK_IN_ONE_CALL / work), 1)
        self._runs = [(last, min(most, last + 1)) for last in range(steps - 1, -1, -most)]

    def __call__(self) -> None:
        for last, count in self._runs:
            self._run(self._address, last, count)


def aligned(*shape: int) -> NDArray[np.float64]:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 8)
    first = -memory.ctypes.data // 8 % 8
    return memory[first : first + size].reshape(shape)


@cache
def _compiled(layout: Layout) -> tuple[Callable[[int, int, int], None], machine.Loaded]:
    key = f"{machine.describe_host()}\nilqg sweep {layout}"
    loaded = machine.load(cached(key, lambda: machine.assemble(_emit(layout))))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(loaded.address), loaded


def _emit(layout: Layout) -> Module:
    module = Module()
    code = module.function("entry", [POINTER, INTEGER, INTEGER], exported=True)
    frame, last, count = code.parameters
    with code.loop(count) as done:
        failed = frame.load(POINTER).offset(Tally.FAILED)
        with code.when(failed.load(REAL).equals(0.0)):
            _StepWriter(layout, frame, last - done).write()
    return module


class _StepWriter:
    def __init__(self, layout: Layout, frame: Value, index: Value) -> None:
        self.layout, self.frame, self.index, self.code = layout, frame, index, frame.code
        self.n, self.m, self.scheme = layout.states, layout.controls, layout.scheme
        self.next_value = self._record("values", index + 1, 1 + self.n, self.n)
        self.length = self._scheduled(Step.LENGTH)

    def write(self) -> None:
        self._tally(Tally.REACHED).store(self._scheduled(Step.START))
        with self.code.when(self._scheduled(Step.FRESH) > 0):
            self._differentiate_step()
        self._pull_back()
        for j in each(self.code, self.layout.varying_noises):
            self._add_noise(self.code.constant(0) + j)
        if self.layout.cautious:
            self._add_risk()
        self._minimise()

    def _array(self, name: str) -> Value:
        return self.frame.offset(self.layout.names().index(name)).load(POINTER)

    def _room(self, name: str) -> Matrix:
        rows, columns = self.layout.rooms()[name]
        return Matrix(self._array(name), rows, columns, padded(columns))

    def _record(self, name: str, index: Value, rows: int, columns: int) -> Matrix:
        pitch = padded(columns)
        return Matrix(self._array(name).offset(index * (rows * pitch)), rows, columns, pitch)

    def _scheduled(self, entry: Step) -> Value:
        return self._array("schedule").offset(self.index * len(Step) + entry).load(REAL)

    def _tally(self, entry: Tally) -> Value:
        return self._array("tally").offset(entry)

    def _field(self, name: str, point: int = 0, points: int = 1) -> SparseMatrix:
        nonzeros, values = dict(self.layout.fields)[name], self._array(f"{name} values")
        if not nonzeros.constant:
            values = values.offset((self.index * points + point) * nonzeros.count)
        places = nonzeros.places or self._array(f"{name} places")
        return SparseMatrix(values, places, nonzeros.count, self._room(name))

    def _differentiate_step(self) -> None:
        """F, by the chain rule through the Runge-Kutta stages. Its rows for u stay [0 I]."""
        identity, rate, stage = self._room("identity"), self._room("rate"), self._room("stage")
        transition, stages = self._room("transition").part(0, self.n), self.scheme.stages
        for i, (offset, weight) in enumerate(stages):
            slope = self._field("slope", i, len(stages))
            if i == 0:
                combine(transition, identity, (self.length * weight, previous := slope.expand()))
                continue
            combine(stage.part(0, self.n), identity, (self.length * offset, previous))
            combine(previous := rate)
            slope.add_product(rate, stage, self.length.like(1.0))
            combine(transition, transition, (self.length * weight, rate))

    def _pull_back(self) -> None:
        """Q and q, without the noise."""
        n, z, ends = self.n, self.n + self.m, self.scheme.ends
        transition, half, model = self._room("transition"), self._room("half"), self._room("model")
        slope, curvature = model.part(0, 1), model.part(1, z)
        combine(model)
        self._field("gradient", 0, ends).add_to(slope, self._scheduled(Step.WEIGHT))
        self._field("curvature", 0, ends).add_to(curvature, self._scheduled(Step.WEIGHT))
        multiply(half.part(0, 1 + n), self.next_value, transition)
        if ends == 2:
            weight = self._scheduled(Step.END_WEIGHT)
            combine(half.part(1 + n, self.m))
            self._field("gradient", 1, ends).add_product(half.part(0, 1), transition, weight)
            self._field("curvature", 1, ends).add_product(half.part(1, z), transition, weight)
        reach = z if ends == 2 else n
        combine(slope, slope, half)
        multiply(curvature, transition.part(0, reach).T, half.part(1, reach), curvature, lower=True)
        if self.layout.varying_noises or self.layout.cautious:
            self._field("noise").expand()
            self._field("noise_slope").expand()

    def _add_square(self, offsets: Matrix, left: Matrix, right: Matrix, factor: Value) -> None:
        model = self._room("model")
        slope, curvature = model.part(0, 1), model.part(1, model.columns)
        multiply(slope, offsets, right, slope, factor)
        multiply(curvature, left.T, right, curvature, factor, lower=True)

    def _add_noise(self, j: Value) -> None:
        n, half = self.n, self._room("half")
        slope = self._room("noise_slope").part(j * n, n)
        multiply(half.part(0, 1 + n), self.next_value, slope)
        self._add_square(self._room("noise").T.part(j, 1), slope, half.part(1, n), self.length)
        if self.layout.cautious:
            combine(self._room("risk").part(j, 1), half)

    def _add_risk(self) -> None:
        noise, exposure, pull, risk = map(self._room, ("noise", "exposure", "pull", "risk"))
        varying = self.layout.varying_noises
        combine(risk.part(varying, risk.rows - varying))
        multiply(exposure, noise.T, self.next_value.part(1, self.n))
        multiply(risk, exposure, self._room("transition"), risk)
        multiply(pull, self.next_value.part(0, 1), noise)
        self._add_square(pull, risk, risk, self._tally(Tally.CAUTION).load(REAL) * self.length)

    def _minimise(self) -> None:
        n, m, model = self.n, self.m, self._room("model")
        gains = self._record("gains", self.index, 1 + m, max(n, m))
        box = BoxProgramme(
            rows=model.part(1 + n, m),
            gradient=model.part(0, 1, n).T,
            reduced=self._room("reduced"),
            step=gains.T,
            scratch=self._room("box"),
            failed=self._tally(Tally.FAILED),
        )
        limits = Matrix(self._array("limits"), m, 4, 1, m)
        if n + m > BLOCK_COLUMNS:
            mirror(model.part(1 + n, m, n))
        self._damp(box, limits)
        if self.layout.bounded:
            first = self.index * (self.scheme.points * (1 + n + m)) + (1 + n)
            control = Matrix(self._array("points").offset(first), m, 1, 1)
            box.solve_within(control, limits, limits.part(0, m, 1))
        else:
            box.solve_free()
        for i in each(self.code, m):
            step, slope = box.step.get(i), box.gradient.get(i)
            increase(self._tally(Tally.SLOPE), step * slope)
            increase(self._tally(Tally.CURVATURE), step * (box.residual.get(i) - slope))
        value, coupling = self._record("values", self.index, 1 + n, n), box.rows.part(0, m, 0, n)
        combine(gains.part(1, m, 0, n), box.reduced)
        multiply(value.part(0, 1), gains.part(0, 1, 0, m), coupling, model)
        curvature, minus = value.part(1, n), self.length.like(-1.0)
        multiply(curvature, coupling.T, box.reduced, model.part(1, n), minus, lower=True)
        mirror(curvature)
        self._flatten(curvature)

    def _damp(self, box: BoxProgramme, limits: Matrix) -> None:
        """Levenberg-Marquardt, in proportion to quantities that have the units of H."""
        damping, curvature = self._tally(Tally.DAMPING).load(REAL), box.rows.part(0, self.m, self.n)
        with self.code.when(damping > 0):
            for i in each(self.code, self.m):
                size = abs(curvature.get(i, i)) + abs(box.gradient.get(i)) / limits.get(i, 2)
                floor = limits.get(i, 3) * self._scheduled(Step.WEIGHT)
                increase(curvature.at(i, i), (size + floor) * damping)

    def _flatten(self, curvature: Matrix) -> None:
        """Damping of the states in which the value is concave, which that of u cannot hold back."""
        damping = self._tally(Tally.DAMPING).load(REAL)
        with self.code.when(damping > 0):
            for i in each(self.code, self.n):
                increase(
                    curvature.at(i, i), -curvature.get(i, i).at_most(0.0) * damping.at_most(1.0)
                )
