"""Matrix arithmetic written as LLVM IR, for sizes that are known when the code is made.

Rows are padded to whole vector registers. Operations on a row also compute its padding, which is
never read as data.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dslc.compiler.native.ir import INTEGER, REAL, Code, Operand, Value
from dslc.compiler.native.machine import register_width

Index = Value | int

WIDTH = register_width()
_MOST_UNROLLED = 4
_BLOCK_ROWS, BLOCK_COLUMNS, _BLOCK_DEPTH = max(WIDTH, 4), 2 * WIDTH, 16
_SPARSE_SHARE = 0.2  # above this share of nonzeros, a dense product is faster


def padded(columns: int) -> int:
    return -(-columns // WIDTH) * WIDTH


@dataclass(frozen=True)
class Matrix:
    address: Value
    rows: int
    columns: int
    pitch: int  # from row to row
    spacing: int = 1  # from column to column

    @property
    def T(self) -> Matrix:
        return Matrix(self.address, self.columns, self.rows, self.spacing, self.pitch)

    def at(self, row: Index, column: Index = 0) -> Value:
        address, constant = self.address, 0
        for index, stride in ((row, self.pitch), (column, self.spacing)):
            if isinstance(index, Value):
                address = address.offset(index * stride)
            else:
                constant += index * stride
        return address.offset(constant)

    def get(self, row: Index, column: Index = 0, width: int = 1) -> Value:
        return self.at(row, column).load(REAL, width)

    def part(self, row: Index, rows: int, column: Index = 0, columns: int | None = None) -> Matrix:
        columns = self.columns if columns is None else columns
        return replace(self, address=self.at(row, column), rows=rows, columns=columns)


def each(code: Code, count: int) -> Iterator[Index]:
    """The indices below `count`: a short run is unrolled, and a long one is a loop."""
    if count <= _MOST_UNROLLED:
        yield from range(count)
    else:
        with code.loop(code.constant(count)) as index:
            yield index


def _blocks(code: Code, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and length of each block: a loop over the whole ones, then what is left."""
    whole = total // size * size
    if whole > size:
        with code.loop(code.constant(whole), size) as start:
            yield start, size
    elif whole:
        yield 0, size
    if total > whole:
        yield whole, total - whole


def combine(target: Matrix, *terms: Matrix | tuple[Value, Matrix]) -> None:
    """target = the sum of some matrices, each with an optional factor; zero if there are none."""
    code = target.address.code
    scaled = [(None, t) if isinstance(t, Matrix) else (t[0].splat(WIDTH), t[1]) for t in terms]
    for i in each(code, target.rows):
        row, sources = target.part(i, 1), [(factor, m.part(i, 1)) for factor, m in scaled]
        for j in range(0, target.columns, WIDTH):
            total = None
            for factor, source in sources:
                total = _accumulated(total, source.get(0, j, WIDTH), factor)
            row.at(0, j).store(total or code.constant(0.0, REAL, WIDTH))


def _accumulated(total: Value | None, term: Value, factor: Value | None) -> Value:
    if factor is None:
        return term if total is None else total + term
    return term * factor if total is None else term.fma(factor, total)


def multiply(
    target: Matrix,
    left: Matrix,
    right: Matrix,
    onto: Matrix | None = None,
    factor: Value | None = None,
    lower: bool = False,
) -> None:
    """target = onto + factor left right. With `lower`, blocks above the diagonal are skipped."""
    code, depth = target.address.code, left.columns
    chunk = -(-depth // -(-depth // _BLOCK_DEPTH))
    if chunk < depth and onto is not target:
        combine(target, *([onto] if onto else []))
        onto = target
    for j, columns in _blocks(code, padded(target.columns), BLOCK_COLUMNS):
        for i, rows in _blocks(code, target.rows, _BLOCK_ROWS):
            needed = code.constant(0) + j < code.constant(rows) + i if lower else None
            for _ in _only_if(code, needed):
                for k, length in _blocks(code, depth, chunk):
                    _multiply_block(
                        target.part(i, rows, j, columns),
                        left.part(i, rows, k, length),
                        right.part(k, length, j, columns),
                        onto and onto.part(i, rows, j, columns),
                        factor,
                    )


def _only_if(code: Code, condition: Value | None) -> Iterator[None]:
    if condition is None:
        yield
    else:
        with code.when(condition):
            yield


def _multiply_block(
    target: Matrix, left: Matrix, right: Matrix, onto: Matrix | None, factor: Value | None
) -> None:
    """A block that is small enough to be summed in registers."""
    starts = range(0, target.columns, WIDTH)
    sums: dict[tuple[int, int], Value] = {}
    for k in range(left.columns):
        row = [right.get(k, j, WIDTH) for j in starts]
        for i in range(target.rows):
            entry = left.get(i, k).splat(WIDTH)
            for j, vector in zip(starts, row, strict=True):
                sums[i, j] = _accumulated(sums.get((i, j)), vector, entry)
    spread = factor and factor.splat(WIDTH)
    for (i, j), total in sums.items():
        target.at(i, j).store(_accumulated(onto.get(i, j, WIDTH) if onto else None, total, spread))


def mirror(square: Matrix) -> None:
    """Copies what is below the diagonal above it."""
    code = square.address.code
    if square.rows <= _MOST_UNROLLED:
        for j, i in itertools.combinations(range(square.rows), 2):
            square.at(j, i).store(square.get(i, j))
        return
    with code.loop(code.constant(square.rows)) as row, code.loop(row) as column:
        square.at(column, row).store(square.get(row, column))


def increase(address: Value, amount: Operand) -> None:
    address.store(address.load(REAL) + amount)


def all_of(*conditions: Value) -> Value:
    return functools.reduce(operator.and_, conditions)


@dataclass(frozen=True)
class Sparse:
    """`count` values, and a (row, column) pair of integers for each."""

    values: Value
    places: Value | tuple[tuple[int, int], ...]
    count: int
    dense: Matrix  # room for the whole matrix, which is zero outside those places

    def _entries(self) -> Iterator[tuple[Index, Index, Value]]:
        code = self.values.code
        if isinstance(self.places, tuple):
            for i, known in enumerate(self.places):
                yield *known, self.values.offset(i).load(REAL)
            return
        with code.loop(code.constant(self.count)) as k:
            place = self.places.offset(k * 2)
            row, column = place.load(INTEGER), place.offset(1).load(INTEGER)
            yield row, column, self.values.offset(k).load(REAL)

    def expand(self) -> Matrix:
        for row, column, value in self._entries():
            self.dense.at(row, column).store(value)
        return self.dense

    def add_to(self, target: Matrix, factor: Value) -> None:
        for row, column, value in self._entries():
            increase(target.at(row, column), value * factor)

    def add_product(self, target: Matrix, right: Matrix, factor: Value) -> None:
        """target += factor self right."""
        if self.count > _SPARSE_SHARE * self.dense.rows * self.dense.columns:
            multiply(target, self.expand(), right, target, factor)
            return
        for row, column, value in self._entries():
            changed = target.part(row, 1)
            combine(changed, changed, (value * factor, right.part(column, 1)))
