"""The language's operators and brackets on nodes, with their shape rules.

Errors raised here carry no span; dsl.expressions adds that of the operation.
"""

from __future__ import annotations

import numpy as np

from dslc.dsl import budget, limits, nodes
from dslc.dsl.arrays import Indices
from dslc.dsl.errors import ModelError
from dslc.dsl.nodes import SCALAR, Node, Shape, apply


def describe(shape: Shape) -> str:
    rows, columns = shape
    if shape == SCALAR:
        return "a scalar"
    if columns == 1:
        return f"a vector of {rows}"
    return f"a row of {columns}" if rows == 1 else f"a {rows}x{columns} matrix"


def is_vector(node: Node) -> bool:
    return min(node.shape) == 1


def as_column(node: Node) -> Node:
    if not is_vector(node) and node.size:
        raise ModelError(f"a vector is needed here, not {describe(node.shape)}")
    return node if node.shape[1] == 1 else node.T


def check_size(rows: float, columns: float = 1) -> None:
    if rows * columns > limits.ARRAY_ENTRIES:
        raise ModelError(f"this array is past the limit of {limits.ARRAY_ENTRIES:,} entries")


def whole_numbers(node: Node, what: str) -> Indices:
    if node.value is None:
        raise ModelError(f"{what} must be constant", hint="use numbers, params and loop variables")
    rounded = np.round(np.clip(node.value, -1e15, 1e15))
    if not (np.abs(np.clip(node.value, -1e15, 1e15) - rounded) < 1e-9).all():
        raise ModelError(f"{what} must be a whole number, not {node.value.flat[0]:g}")
    return rounded.astype(np.intp)


def whole_number(node: Node, what: str) -> int:
    if node.shape != SCALAR:
        raise ModelError(f"{what} must be a scalar, not {describe(node.shape)}")
    return int(whole_numbers(node, what).item())


def elementwise(op: str, *args: Node) -> Node:
    shapes = list(dict.fromkeys(arg.shape for arg in args if arg.shape != SCALAR))
    if len(shapes) > 1:
        hint = "transpose one with `'`" if shapes[0] == shapes[1][::-1] else None
        message = f"the shapes differ: {describe(shapes[0])} and {describe(shapes[1])}"
        raise ModelError(message, hint=hint or "both need the same shape, unless one is a scalar")
    return apply(op, *args)


def product(a: Node, b: Node) -> Node:
    if SCALAR in (a.shape, b.shape):
        return a * b
    if a.shape[1] != b.shape[0]:
        hint = "the left side needs as many columns as the right has rows"
        if a.shape == b.shape:
            hint = "write `a'*b` for the inner product, or `a .* b` to multiply by element"
        elif b.shape[0] == a.shape[0]:
            hint = "transpose the left side with `'`"
        elif b.shape[1] == a.shape[1]:
            hint = "transpose the right side with `'`"
        raise ModelError(f"cannot multiply {describe(a.shape)} by {describe(b.shape)}", hint=hint)
    check_size(a.shape[0], b.shape[1])
    return a @ b


def quotient(a: Node, b: Node) -> Node:
    if b.shape != SCALAR and not (a.shape == SCALAR and is_vector(b)):
        hint = "write `./` to divide by element" + ("" if is_vector(b) else ", or use `inv(A)`")
        raise ModelError(f"cannot divide {describe(a.shape)} by {describe(b.shape)}", hint=hint)
    return a / b


def power(base: Node, exponent: Node) -> Node:
    if is_vector(base) and is_vector(exponent):
        return elementwise("pow", base, exponent)
    if base.shape[0] != base.shape[1] or exponent.shape != SCALAR:
        message = f"cannot raise {describe(base.shape)} to {describe(exponent.shape)}"
        raise ModelError(message, hint="write `.^` for powers by element")
    count = whole_number(exponent, "the power of a matrix")
    if abs(count) > limits.MATRIX_POWER:
        raise ModelError(f"the power of a matrix is limited to {limits.MATRIX_POWER}")
    products = abs(count).bit_length() + abs(count).bit_count() - 2
    budget.foresee(multiplications=products * base.shape[0] ** 3 * (base.value is not None))
    factor, result = apply("inv", base) if count < 0 else base, nodes.number(np.eye(base.shape[0]))
    for bit in f"{abs(count):b}":
        result = result @ result @ factor if bit == "1" else result @ result
    return result


def inner(a: Node, b: Node) -> Node:
    a, b = as_column(a), as_column(b)
    if a.shape != b.shape:
        raise ModelError(f"the lengths differ: {a.size} and {b.size}")
    return nodes.dot(a, b)


def cross(a: Node, b: Node) -> Node:
    a, b = as_column(a), as_column(b)
    if a.size != 3 or b.size != 3:
        raise ModelError(f"a cross product takes two vectors of 3, not of {a.size} and {b.size}")
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]


def multiply(sign: str, a: Node, b: Node) -> Node:
    both_vectors = all(node.shape[1] == 1 and node.size > 1 for node in (a, b))
    match sign:
        case "·" if both_vectors:
            return inner(a, b)
        case "×" if both_vectors:
            return cross(a, b)
        case "/":
            return quotient(a, b)
        case ".*" | "./":
            return elementwise("mul" if sign == ".*" else "div", a, b)
    return product(a, b)


def compare(sign: str, a: Node, b: Node) -> Node:
    if sign in (">", ">=", "≥"):
        a, b = b, a
    op = {"<": "lt", ">": "lt", "==": "eq", "!=": "ne", "≠": "ne"}.get(sign, "le")
    return elementwise(op, a, b)


def vector(items: list[Node]) -> Node:
    for item in items:
        if item.shape[1] != 1:
            hint = "write the rows of a matrix in brackets of their own: `[[a, b], [c, d]]`"
            raise ModelError(f"a vector cannot hold {describe(item.shape)}", hint=hint)
    check_size(sum(item.size for item in items))
    return nodes.stack(items)


def matrix(rows: list[list[Node]]) -> Node:
    """Each row lists numbers and vectors, or else blocks of one height."""
    check_size(sum(item.size for row in rows for item in row))
    built = []
    for row in rows:
        if all(item.shape[1] == 1 for item in row):
            built.append(nodes.stack(row).T)
        elif len({item.shape[0] for item in row}) == 1:
            built.append(nodes.beside(row))
        else:
            raise ModelError("the blocks of one row must have the same height")
    for i, block in enumerate(built):
        if block.shape[1] != built[0].shape[1]:
            widths = f"{built[0].shape[1]} entries and row {i + 1} has {block.shape[1]}"
            raise ModelError(f"row 1 has {widths}", hint="every row needs the same length")
    return nodes.stack(built)


def positions(shape: Shape, subscripts: list[Node | None], name: str) -> Indices:
    """The row-major positions that constant subscripts select. None stands for `:`."""
    axes: list[Indices | None] = [None, None]
    for axis, subscript in subscripted_axes(shape, subscripts, name):
        if subscript is not None:
            chosen = whole_numbers(as_column(subscript), "an index").ravel()
            check_range(chosen, shape[axis], name)
            axes[axis] = chosen - 1
    rows, columns = (np.arange(n) if a is None else a for a, n in zip(axes, shape, strict=True))
    check_size(len(rows), len(columns))
    return rows[:, None] * shape[1] + columns


def subscripted_axes(
    shape: Shape, subscripts: list[Node | None], name: str
) -> list[tuple[int, Node | None]]:
    if len(subscripts) == 1 and min(shape) <= 1:
        return [(int(shape[1] > 1), subscripts[0])]
    if len(subscripts) != 2:
        hint = f"write `{name}[i, j]`, or `{name}[i, :]` for a row" if min(shape) > 1 else None
        count = "two indices" if min(shape) > 1 else "one index"
        raise ModelError(f"`{name}` is {describe(shape)}, so it takes {count}", hint=hint)
    return list(enumerate(subscripts))


def check_range(chosen: Indices, length: int, name: str) -> None:
    if (chosen < 1).any():
        hint = f"the first is `{name}[1]` and the last `{name}[{length}]`"
        raise ModelError(f"indices start at 1, and this one is {chosen.min()}", hint=hint)
    if (chosen > length).any():
        raise ModelError(f"index {chosen.max()} is past the end of `{name}`, which is at {length}")


def pick(options: list[Node], index: Node) -> Node:
    """The option that an integer state selects, from 1; NaN outside the range."""
    if all(option.value is not None for option in options):
        table = nodes.beside(nodes.reshape(option, option.size) for option in options).T
        return nodes.reshape(pick_row(table, index), *options[0].shape)
    result = nodes.number(np.nan)
    for i, option in enumerate(options):
        result = nodes.where(apply("eq", index, i + 1), option, result)
    return result


def pick_row(rows: Node, index: Node) -> Node:
    """As `pick`, among the rows of a matrix."""
    count = rows.shape[0]
    if rows.value is None:
        if count > limits.DIMENSION:
            raise ModelError(
                f"an index into what varies is limited to {limits.DIMENSION:,} entries"
            )
        return pick([rows[i] for i in range(count)], index)
    valid = apply("and", apply("le", 1, index), apply("le", index, count))
    return nodes.where(valid, nodes.lookup(rows, index - 1).T, np.nan)
