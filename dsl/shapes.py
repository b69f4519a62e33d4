"""The shape that each operation gives, the shapes that it takes, and what it costs."""

from __future__ import annotations

from collections.abc import Sequence

from dslc.dsl.arrays import REDUCTIONS, Array, Indices

Shape = tuple[int, int]
SCALAR: Shape = (1, 1)
_PRODUCTS = {"matmul": 1, "chol": 1, "inv": 2, "sqrtm": 4}  # that each costs as much as


def matrix_shape(array: Array | Indices) -> Shape:
    return array.shape[0], array.shape[1]


def shape_of(op: str, shapes: Sequence[Shape]) -> Shape:
    first, last = shapes[0], shapes[-1]
    match op:
        case "matmul":
            return first[0], last[1]
        case "transpose":
            return first[1], first[0]
        case "diag":
            return first[0], first[0]
        case "stack":
            return sum(shape[0] for shape in shapes), first[1]
        case "lookup":
            return first[1], 1
        case "locate":
            return last
    if op in REDUCTIONS:
        return SCALAR
    return next((shape for shape in shapes if shape != SCALAR), SCALAR)


def multiplications(op: str, first: Shape, result: Shape) -> int:
    """Of the operations whose work grows faster than their result; 0 for the others."""
    return _PRODUCTS.get(op, 0) * result[0] * result[1] * first[1]


def fits(op: str, shapes: Sequence[Shape]) -> bool:
    (rows, columns), last = shapes[0], shapes[-1]
    match op:
        case "matmul":
            return columns == last[0]
        case "stack":
            return all(shape[1] == columns for shape in shapes)
        case "diag":
            return columns == 1
        case "inv" | "chol":
            return rows == columns
        case "locate":
            return rows > 1 and columns == 1
        case "lookup":
            return rows > 0 and last == SCALAR
    return rows * columns > 0 if op in REDUCTIONS else len(set(shapes) - {SCALAR}) <= 1
