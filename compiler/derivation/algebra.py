"""The SymPy expressions that a derivation prints, and the little matrix algebra that tidies them.

Sums, scalar products, scalar powers and scalar functions are SymPy's own. Anything else is an
`Op`, which SymPy treats as one opaque factor. A `Mul` holds at most one factor that is not a
scalar, and the terms of an `Add` share a shape, so SymPy's commutative rules stay true.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias

import sympy
from sympy.core.symbol import Str

from dslc.dsl.arrays import Array
from dslc.dsl.nodes import SCALAR, Shape

Expr: TypeAlias = Any
ZERO, ONE = sympy.S.Zero, sympy.S.One
MOST_ENTRIES = 16  # of a matrix that is multiplied out entry by entry

# Terms and factors are printed in this order.
CONSTANT, TIME_RANK, UNKNOWN, STATE, CONTROL, SLOPE, CURVATURE, VALUE = range(8)

if TYPE_CHECKING:  # SymPy has no type information
    SymbolBase: TypeAlias = object
    ExprBase: TypeAlias = object
else:
    SymbolBase, ExprBase = sympy.Symbol, sympy.Expr

_serials = itertools.count()


class Name(SymbolBase):
    """A symbol of any shape, distinct from every other. A constant carries its `value`."""

    name: str
    latex: str
    shape: Shape
    rank: int
    symmetric: bool
    value: Array | None
    serial: int

    def __new__(
        cls,
        text: str,
        latex: str,
        shape: Shape = SCALAR,
        rank: int = CONSTANT,
        symmetric: bool = False,
        value: Array | None = None,
    ) -> Name:
        made: Name = sympy.Symbol.__xnew__(cls, text)
        made.latex, made.shape, made.rank, made.symmetric = latex, shape, rank, symmetric
        made.value, made.serial = value, next(_serials)
        return made

    def _hashable_content(self) -> tuple[str, int]:
        return self.name, self.serial


class Op(ExprBase):
    """An operation that SymPy leaves alone. Its arguments are kind, rows, columns, operands."""

    is_commutative = True
    is_number = False
    args: tuple[Expr, ...]

    @property
    def kind(self) -> str:
        return str(self.args[0].name)

    @property
    def shape(self) -> Shape:
        return self.args[1].p, self.args[2].p

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args[3:]


def op(kind: str, *operands: Expr, shape: Shape = SCALAR) -> Expr:
    return sympy.Expr.__new__(Op, Str(kind), *map(sympy.Integer, shape), *operands)


def kind_of(expr: Expr) -> str:
    return expr.kind if isinstance(expr, Op) else ""


def shape_of(expr: Expr) -> Shape:
    if isinstance(expr, Name | Op):
        return expr.shape
    if expr.is_Add:
        return shape_of(expr.args[0])
    if expr.is_Mul:
        return next((s for s in map(shape_of, expr.args) if s != SCALAR), SCALAR)
    return SCALAR


def is_zero(expr: Expr) -> bool:
    return expr is ZERO or kind_of(expr) == "zeros"


def zeros(shape: Shape) -> Expr:
    return ZERO if shape == SCALAR else op("zeros", shape=shape)


def filled(scalar: Expr, shape: Shape) -> Expr:
    return scalar if shape == SCALAR else scaled(scalar, op("ones", shape=shape))


def number(value: float) -> Expr:
    """Exact where the value is a short decimal or a simple fraction, to rounding."""
    if not math.isfinite(value):
        return op("undefined") if math.isnan(value) else op("inf") * (1 if value > 0 else -1)
    for exact in (Fraction(f"{value:.7g}"), Fraction(value).limit_denominator(100)):
        if abs(exact - value) <= 4e-15 * abs(value) and (not value or 1e-12 < abs(value) < 1e12):
            return sympy.Rational(exact.numerator, exact.denominator)
    square, turns = round(min(abs(value), 100) ** 2), value / math.pi
    if 0 < square < 1000 and abs(math.sqrt(square) - abs(value)) < 1e-15 * square:
        return sympy.sqrt(square) * (1 if value > 0 else -1)
    return sympy.Rational(turns) * sympy.pi if abs(turns) in (0.5, 1, 2) else sympy.Float(value)


def is_negative(term: Expr) -> bool:
    """Whether it is written with a minus sign."""
    return bool(term.as_coeff_Mul()[0] < 0)


def is_negated(expr: Expr) -> bool:
    return bool(expr.is_Add) and all(map(is_negative, expr.args))


def power(base: Expr, exponent: Expr) -> Expr:
    """Of scalars. Numbers are never raised exactly to large or awkward powers, which is slow."""
    if base is ONE or (base is ZERO and exponent.is_Number and exponent > 0):
        return base
    if is_negated(base) and exponent.is_Integer:
        return (-ONE) ** exponent * power(-base, exponent)
    if base.is_Number and base > 0 and exponent is sympy.S.Half:
        short = base.is_Rational and base.p * base.q < 1000
        return sympy.sqrt(base) if short else number(math.sqrt(base))
    coefficient = base.as_coeff_Mul()[0]
    modest = coefficient.is_Float or 0 < abs(coefficient.p) * coefficient.q < 10**24
    whole = exponent.is_Integer and abs(exponent) <= 8 and modest
    if whole or not any(factor.is_number for factor in sympy.Mul.make_args(base)):
        return sympy.Pow(base, exponent)
    return op("raised", base, exponent)


def split(expr: Expr) -> tuple[Expr, list[Expr]]:
    """A scalar, and the matrices that it multiplies, in order."""
    if shape_of(expr) == SCALAR:
        return expr, []
    factors = sympy.Mul.make_args(expr)
    (matrix,) = (factor for factor in factors if shape_of(factor) != SCALAR)
    scalar = sympy.Mul(*(factor for factor in factors if factor is not matrix))
    return scalar, list(matrix.operands) if kind_of(matrix) == "chain" else [matrix]


def scaled(scalar: Expr, expr: Expr) -> Expr:
    if is_zero(scalar) or is_zero(expr):
        return zeros(shape_of(expr))
    if kind_of(expr) == "blocks" and scalar is not ONE:
        return blocks([[scaled(scalar, block) for block in row] for row in rows_of(expr)])
    if is_negated(scalar):
        return sympy.Mul(-1, -scalar, expr)
    return sympy.Mul(-1, scalar, -expr) if is_negated(expr) else scalar * expr


def add(terms: Iterable[Expr], shape: Shape) -> Expr:
    kept = [t if shape_of(t) == shape else filled(t, shape) for t in terms if not is_zero(t)]
    if len(kept) > 1 and any(kind_of(term) == "blocks" for term in kept):
        tables = [table for term in kept if (table := entries(term) or _block_rows(term))]
        layouts = {tuple(tuple(map(shape_of, row)) for row in table) for table in tables}
        if len(tables) == len(kept) and len(layouts) == 1:
            rows = (zip(*same, strict=True) for same in zip(*tables, strict=True))
            return blocks([[add(cell, shape_of(cell[0])) for cell in row] for row in rows])
    total = sympy.Add(*kept)
    return zeros(shape) if total.is_Number and not total else total


def transpose(expr: Expr) -> Expr:
    height, width = shape_of(expr)
    scalar, factors = split(expr)
    if not factors or (isinstance(expr, Name) and expr.symmetric):
        return expr
    if scalar is not ONE or len(factors) > 1:
        return scaled(scalar, product(*map(transpose, reversed(factors))))
    match kind_of(expr):
        case "transpose":
            return expr.operands[0]
        case "zeros" | "ones" | "eye" | "diag" | "sqrtm":
            return op(expr.kind, *expr.operands, shape=(width, height))
        case "at" if transpose(expr.operands[0]) == expr.operands[0]:
            return expr
        case "inv" if transpose(expr.operands[0]) == expr.operands[0]:
            return expr
        case "blocks":
            return blocks([list(map(transpose, c)) for c in zip(*rows_of(expr), strict=True)])
    if expr.is_Add:
        flipped = sympy.Add(*map(transpose, expr.args))
        if _primes(flipped) <= _primes(expr):
            return flipped
    return op("transpose", expr, shape=(width, height))


def _primes(expr: Expr) -> int:
    return sum(kind_of(part) == "transpose" for part in parts(expr))


def product(*operands: Expr) -> Expr:
    """The matrix product of conforming operands; scalars among them scale it."""
    scalar: Expr = ONE
    chain: list[Expr] = []
    for operand in operands:
        factor, matrices = split(operand)
        scalar *= factor
        for matrix in matrices:
            chain = _joined(chain, matrix)
    shape = (shape_of(chain[0])[0], shape_of(chain[-1])[1]) if chain else SCALAR
    if any(map(is_zero, chain)):
        return zeros(shape)
    while len(chain) > 1 and (shorter := _multiplied_out(chain)):
        chain = shorter
    if len(chain) < 2:
        return scaled(scalar, chain[0]) if chain else scalar
    if shape == SCALAR:  # x'Ay and y'A'x are one number, so one spelling is chosen
        flipped = [transpose(factor) for factor in reversed(chain)]
        chain = min(chain, flipped, key=lambda c: (sum(map(_primes, c)), list(map(rank, c))))
    return scaled(scalar, op("chain", *chain, shape=shape))


def _joined(chain: list[Expr], matrix: Expr) -> list[Expr]:
    if not chain or kind_of(chain[-1]) == "eye":
        return [*chain[:-1], matrix]
    if kind_of(chain[-1]) in ("chol", "sqrtm") and matrix == transpose(chain[-1]):
        return [*chain[:-1], chain[-1].operands[0]]
    return chain if kind_of(matrix) == "eye" else [*chain, matrix]


def _multiplied_out(chain: list[Expr]) -> list[Expr] | None:
    """With the first two neighbours that are both written out in blocks replaced by one."""
    for i, pair in enumerate(itertools.pairwise(chain)):
        if "blocks" not in map(kind_of, pair):
            continue
        left, right = (_block_rows(side) or entries(side) for side in pair)
        if not (left and right) or max(len(left), len(right)) * len(right[0]) > 4 * MOST_ENTRIES:
            continue
        if [shape_of(block)[1] for block in left[0]] == [shape_of(row[0])[0] for row in right]:
            columns = list(zip(*right, strict=True))
            cells = [[list(map(product, row, column)) for column in columns] for row in left]
            whole = blocks([[add(cell, shape_of(cell[0])) for cell in row] for row in cells])
            return [*chain[:i], whole, *chain[i + 2 :]]
    return None


def blocks(rows: Sequence[Sequence[Expr]]) -> Expr:
    """A matrix from a table of blocks whose heights and widths line up."""
    flat = [block for row in rows for block in row]
    shape = sum(shape_of(row[0])[0] for row in rows), sum(shape_of(b)[1] for b in rows[0])
    if len(flat) == 1:
        return flat[0]
    if all(map(is_zero, flat)):
        return zeros(shape)
    return op("blocks", sympy.Integer(len(rows[0])), *flat, shape=shape)


def rows_of(expr: Expr) -> list[list[Expr]]:
    width, *flat = expr.operands
    return [flat[i : i + width.p] for i in range(0, len(flat), width.p)]


def _block_rows(expr: Expr) -> list[list[Expr]] | None:
    return rows_of(expr) if kind_of(expr) == "blocks" else None


def entries(expr: Expr) -> list[list[Expr]] | None:
    """The scalars of a matrix that is written out, or of a small multiple of 0, 1 or I."""
    height, width = shape_of(expr)
    scalar, factors = split(expr)
    if not factors:
        return [[expr]]
    if kind_of(expr) == "blocks":
        return rows_of(expr) if len(expr.operands) > height * width else None
    kind = kind_of(factors[0])
    most = {"zeros": 4 * MOST_ENTRIES, "ones": MOST_ENTRIES, "eye": MOST_ENTRIES}.get(kind, 0)
    if len(factors) > 1 or height * width > most:
        return None
    return [
        [scalar * int(kind == "ones" or (kind == "eye" and i == j)) for j in range(width)]
        for i in range(height)
    ]


def stack(layers: Sequence[Expr]) -> Expr:
    """One above another."""
    for unpack in (entries, _block_rows):
        tables = [unpack(layer) or [[layer]] for layer in layers]
        if len({tuple(shape_of(block)[1] for block in table[0]) for table in tables}) == 1:
            return blocks([row for table in tables for row in table])
    return blocks([[layer] for layer in layers])


def trace(expr: Expr) -> Expr:
    scalar, factors = split(expr)
    if is_zero(expr) or not factors:
        return ZERO if factors else expr
    if table := entries(expr):
        return sympy.Add(*(row[i] for i, row in enumerate(table)))
    matrix = product(*factors)
    return scalar * (shape_of(expr)[0] if kind_of(matrix) == "eye" else op("tr", matrix))


def ordered(terms: Iterable[Expr], shape: Shape = SCALAR) -> Expr:
    """A sum that prints in the order given."""
    kept = [term for term in terms if not is_zero(term)]
    return op("ordered", *kept, shape=shape) if len(kept) > 1 else add(kept, shape)


def rank(expr: Expr) -> tuple[int, int]:
    """That of the name in it that prints last."""
    if isinstance(expr, Name):
        return expr.rank, expr.serial
    if kind_of(expr) == "at":
        return rank(expr.operands[0])
    return max(map(rank, expr.args), default=(CONSTANT, -1))


def parts(expr: Expr) -> Iterator[Expr]:
    """The expression and everything in it."""
    yield expr
    for operand in expr.operands if isinstance(expr, Op) else expr.args:
        yield from parts(operand)
