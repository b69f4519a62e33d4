"""Reads gathers and table look-ups back as the subscripts and `interp` calls that made them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import sympy

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import Expr, Name, op
from dslc.dsl import functions, nodes
from dslc.dsl.arrays import ARITHMETIC, ELEMENTWISE, Indices
from dslc.dsl.nodes import SCALAR, Node, Shape

Show = Callable[[Node], Expr]
MOST_RUNS = 12
DEEPEST = 6  # operations that are searched for a stack


def recognised(node: Node, show: Show) -> Expr | None:
    """`interp(x, xs, ys)`, `cross(a, b)` and `table[z]`, or None for any other node."""
    first = node.args[0]
    if node.op == "add" and first.op == "lookup" and first.args[1].op == "locate":
        ys, (xs, x) = first.args[0], first.args[1].args
        if functions.call("interp", [x, xs, ys]) is node:
            return op("interp", show(x), show(xs), show(ys), shape=node.shape)
    if node.op == "sub" and node.shape == (3, 1) and [a.op for a in first.args] == ["gather"] * 2:
        a, b = (side.args[0] for side in first.args)
        if a.shape == b.shape == (3, 1) and functions.call("cross", [a, b]) is node:
            return op("cross", show(a), show(b), shape=node.shape)
    if node.op != "lookup":
        return None
    table, row = show(_whole(first)), show(node.args[1]) + 1
    if node.size == 1:
        return op("index", table, row)
    return algebra.transpose(op("index", table, row, op("all"), shape=(1, node.size)))


def _whole(table: Node) -> Node:
    """The named constant that a table was copied from, row by row."""
    for node in nodes.walk([table], lambda node: node.op in ("param", "named")):
        if node.op in ("param", "named"):
            for candidate in (node, node.T):
                if np.array_equal(candidate.array, table.array):
                    return candidate
    return table


def gathered(node: Node, show: Show) -> Expr | None:
    source, positions = node.args[0], node.data
    if (positions == positions.flat[0]).all() and node.size > 1:
        return algebra.filled(show(nodes.gather(source, positions[:1, :1])), node.shape)
    whole = show(source)
    if not isinstance(whole, Name) and (taken := _taken_inside(source, positions)) is not None:
        return show(taken)
    if source.op == "stack" and (runs := _runs(source, positions)):
        return algebra.stack([show(nodes.gather(source, run)) for run in runs])
    if algebra.is_zero(whole):
        return algebra.zeros(node.shape)
    if (table := algebra.entries(whole)) and node.size <= 4 * algebra.MOST_ENTRIES:
        flat = [entry for row in table for entry in row]
        return algebra.blocks([[flat[i] for i in row] for row in positions])
    rows, columns = np.divmod(positions, source.shape[1])
    diagonal = np.arange(min(source.shape))[:, None]
    if node.size > 1 and np.array_equal(rows, diagonal) and np.array_equal(columns, diagonal):
        return op("diagonal", whole, shape=node.shape)
    if (found := _submatrix(whole, rows, columns)) is not None:
        return found
    if (found := _submatrix(whole, rows.T, columns.T)) is not None:
        return algebra.transpose(found)
    if node.size > algebra.MOST_ENTRIES:
        return None
    cells = [[nodes.gather(source, np.array([[i]])) for i in row] for row in positions]
    return algebra.blocks([[show(cell) for cell in row] for row in cells])


def _taken_inside(source: Node, positions: Indices) -> Node | None:
    """Selects from the operands instead, where they are stacks that this takes apart."""
    if source.op == "transpose":
        rows, columns = np.divmod(positions, source.shape[1])
        return nodes.gather(source.args[0], (columns * source.shape[0] + rows).T).T
    if source.op == "matmul":
        return _of_product(source, positions)
    if source.op in ELEMENTWISE and (positions.size == 1 or _is_stacked(source, DEEPEST)):
        taken = (arg if arg.size == 1 else nodes.gather(arg, positions) for arg in source.args)
        return nodes.spread(nodes.apply(source.op, *taken), (len(positions), positions.shape[1]))
    return None


def _of_product(product: Node, positions: Indices) -> Node | None:
    (left, right), width = product.args, product.shape[1]
    rows = positions[:, 0] // width
    if not np.array_equal(positions, rows[:, None] * width + np.arange(width)):
        return None
    if width == 1 and right.literal and np.count_nonzero(right.array) == 1:
        (column,) = np.flatnonzero(right.array)
        return nodes.gather(left, rows[:, None] * right.size + column) * right[int(column)]
    return left[rows] @ right if _is_stacked(left, DEEPEST) else None


def _is_stacked(node: Node, depth: int) -> bool:
    if node.op == "stack" or (node.op == "number" and node.size > 1):
        return True
    operands = node.args[:1] if node.op == "matmul" else node.args
    passes = depth > 0 and node.op in (*ARITHMETIC, "where", "matmul")
    return passes and any(_is_stacked(arg, depth - 1) for arg in operands if arg.size > 1)


def _runs(source: Node, positions: Indices) -> list[Indices]:
    """The rows of `positions` in a few groups, each from one block of the stack."""
    owners = np.searchsorted(np.cumsum([block.size for block in source.args]), positions, "right")
    cuts = np.flatnonzero(np.diff(owners[:, 0])) + 1
    mixed = (owners != owners[:, :1]).any()
    return [] if mixed or not 0 < len(cuts) < MOST_RUNS else np.split(positions, cuts)


def _submatrix(whole: Expr, rows: Indices, columns: Indices) -> Expr | None:
    if (rows != rows[:, :1]).any() or (columns != columns[:1]).any():
        return None
    size: Shape = algebra.shape_of(whole)
    chosen = [(rows[:, 0], size[0]), (columns[0], size[1])]
    if all(np.array_equal(places, np.arange(length)) for places, length in chosen):
        return whole
    subscripts = [_subscript(places, length) for places, length in chosen if length > 1]
    repeated = any(length == 1 and len(places) > 1 for places, length in chosen)
    if repeated or any(subscript is None for subscript in subscripts):
        return None
    shape = (len(rows), rows.shape[1])
    scalar, factors = algebra.split(whole)
    if shape == SCALAR and list(map(algebra.kind_of, factors)) == ["ones"]:
        return scalar
    return scalar * op("index", algebra.product(*factors), *subscripts, shape=shape)


def _subscript(places: Indices, length: int) -> Expr | None:
    counted = [sympy.Integer(int(place) + 1) for place in places]
    if len(places) > 1 and (np.diff(places) == 1).all():
        return op("all") if len(places) == length else op("range", counted[0], counted[-1])
    return algebra.stack(counted) if len(places) <= algebra.MOST_ENTRIES else None
