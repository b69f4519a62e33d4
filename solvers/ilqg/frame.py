"""What the native passes over a path share: named arrays behind one pointer, and a Riccati step."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.native import machine
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Module, Value
from dslc.dsl.cache import cached
from dslc.solvers.ilqg.box import SCRATCH_ROWS, BoxProgramme
from dslc.solvers.ilqg.matrices import BLOCK_COLUMNS, Matrix, combine, mirror, multiply, padded

_WORK_IN_ONE_CALL = 2e9  # multiplications; a fraction of a second
_FEW_NONZEROS = 24
_IDENTITIES = ("identity", "transition", "stage")  # the rooms that do not start as zeros

Places = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Nonzeros:
    count: int
    constant: bool  # the same at every point, and so stored once
    places: Places  # written into the code if few; otherwise empty


def nonzeros_at(triplet: list[list[int]], constant: bool) -> tuple[Nonzeros, NDArray[np.int64]]:
    """From a list of rows and one of columns; with a (row, column) pair for each nonzero."""
    places = np.array(triplet, dtype=np.int64).reshape(2, -1).T.copy()
    known = tuple((i, j) for i, j in places.tolist()) if len(places) <= _FEW_NONZEROS else ()
    return Nonzeros(len(places), constant, known), places


class Layout(Hashable, Protocol):
    """The shape of a problem. Its `repr` names its code."""

    def given(self) -> list[str]:
        """The arrays that the caller supplies."""

    def rooms(self) -> dict[str, tuple[int, int]]:
        """The shape of each scratch matrix."""

    def write(self, frame: Value, last: Value, count: Value) -> None:
        """The code for `count` steps, from `last` backwards."""


class Pass:
    """A layout's code, bound to arrays. It serves one thread at a time."""

    def __init__(
        self, layout: Layout, arrays: Mapping[str, NDArray[np.generic]], steps: int, work: int
    ) -> None:
        """`work` is the number of multiplications in a step."""
        self._run, self._library, blank, offsets, given = _compiled(layout)
        self._memory, self._arrays = aligned(len(blank)), arrays
        self._memory[:] = blank
        addresses = [arrays[name].ctypes.data for name in given]
        self._frame = np.concatenate([addresses, offsets + self._memory.ctypes.data])
        self._address, self._most = self._frame.ctypes.data, max(int(_WORK_IN_ONE_CALL / work), 1)
        self.shorten(steps)

    def shorten(self, steps: int) -> None:
        """Covers only the first so many steps."""
        most = self._most
        self._runs = [(last, min(most, last + 1)) for last in range(steps - 1, -1, -most)]

    def __call__(self) -> None:
        for last, count in self._runs:
            self._run(self._address, last, count)


def aligned(*shape: int) -> NDArray[np.float64]:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    first = -memory.ctypes.data // 8 % 8
    return memory[first : first + size].reshape(shape)


class _Compiled(NamedTuple):
    run: Callable[[int, int, int], None]
    library: machine.Loaded
    blank: NDArray[np.float64]  # all the rooms, as they are at first
    offsets: NDArray[np.int64]  # of each room, in bytes
    given: list[str]


@cache
def _compiled(layout: Layout) -> _Compiled:
    def assembled() -> bytes:
        module = Module()
        entry = module.function("entry", [POINTER, INTEGER, INTEGER], exported=True)
        layout.write(*entry.parameters)
        return machine.assemble(module)

    loaded = machine.load(cached(f"{machine.describe_host()}\nilqg pass {layout}", assembled))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    rooms = [
        np.eye(rows, padded(columns)).ravel() * (name in _IDENTITIES)
        for name, (rows, columns) in layout.rooms().items()
    ]
    offsets = np.cumsum([0, *(room.nbytes for room in rooms[:-1])])
    return _Compiled(
        signature(loaded.address), loaded, np.concatenate(rooms), offsets, layout.given()
    )


class StepWriter:
    """Writes the code of the step `index`, for n states and m controls.

    A matrix that stands for a quadratic holds its slope in row 0 and its curvature below:

        values   (steps + 1, 1 + n, n)     gains   (steps, 1 + m, max(n, m)): d, then -L
    """

    def __init__(self, layout: Layout, frame: Value, index: Value, n: int, m: int) -> None:
        self.frame, self.index, self.code, self.n, self.m = frame, index, frame.code, n, m
        self._rooms = layout.rooms()
        self._names = [*layout.given(), *self._rooms]

    def array(self, name: str) -> Value:
        return self.frame.offset(self._names.index(name)).load(POINTER)

    def room(self, name: str) -> Matrix:
        rows, columns = self._rooms[name]
        return Matrix(self.array(name), rows, columns, padded(columns))

    def record(self, name: str, index: Value, rows: int, columns: int) -> Matrix:
        pitch = padded(columns)
        return Matrix(self.array(name).offset(index * (rows * pitch)), rows, columns, pitch)

    def value(self, index: Value) -> Matrix:
        return self.record("values", index, 1 + self.n, self.n)

    def gains(self) -> Matrix:
        return self.record("gains", self.index, 1 + self.m, max(self.n, self.m))

    def programme(self, failed: Value) -> BoxProgramme:
        """For the control, from the lower triangle of the room `model`."""
        n, m, model = self.n, self.m, self.room("model")
        if n + m > BLOCK_COLUMNS:
            mirror(model.part(1 + n, m, n))
        return BoxProgramme(
            rows=model.part(1 + n, m),
            gradient=model.part(0, 1, n).T,
            reduced=self.room("reduced"),
            step=self.gains().T,
            scratch=self.room("box"),
            failed=failed,
        )

    def store_value(self, box: BoxProgramme) -> None:
        """And the gains, once the programme is solved."""
        n, m, model, gains = self.n, self.m, self.room("model"), self.gains()
        value, coupling = self.value(self.index), box.rows.part(0, m, 0, n)
        combine(gains.part(1, m, 0, n), box.reduced)
        multiply(value.part(0, 1), gains.part(0, 1, 0, m), coupling, model)
        curvature, minus = value.part(1, n), self.code.constant(-1.0, REAL)
        multiply(curvature, coupling.T, box.reduced, model.part(1, n), minus, lower=True)
        mirror(curvature)


def riccati_rooms(n: int, m: int) -> dict[str, tuple[int, int]]:
    """Those that every backward pass needs."""
    z = n + m
    return {
        **dict.fromkeys(_IDENTITIES, (z, z)),
        **dict.fromkeys(("half", "model"), (1 + z, z)),
        **dict.fromkeys(("rate", "slope"), (n, z)),
        "reduced": (m, z),
        "box": (SCRATCH_ROWS, m + 3),
    }
