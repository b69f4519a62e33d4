"""Bounds on an expression over boxes, by interval arithmetic. Rounding is not allowed for."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.evaluate import lower
from dslc.dsl.nodes import Node, unnamed

Interval = tuple[Array, Array]

_RISING = (
    *("named", "transpose", "gather", "stack", "diag", "sum", "smallest", "largest", "locate"),
    *("add", "min", "max", "and", "or", "exp", "sign", "floor", "erf", "atan", "sinh", "tanh"),
)
_DOMAINS = {"log": (0, np.inf), "sqrt": (0, np.inf), "asin": (-1, 1), "acos": (-1, 1)}


def enclose(roots: Sequence[Node], variable: Node, box: Interval) -> list[Interval]:
    """`box` has the shape (..., rows, 1). Where nothing is known, the bounds are infinite."""
    with np.errstate(all="ignore"):
        found = lower(roots, _Intervals(), {variable: box})
    return [found[root] for root in roots]


class _Intervals:
    def constant(self, node: Node) -> Interval:
        return node.array, node.array

    def apply(self, node: Node, args: Sequence[Interval]) -> Interval:
        low, high = _bounds(node, args)
        return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # in place of NaN


def _bounds(node: Node, args: Sequence[Interval]) -> Interval:
    op, first, last = node.op, args[0], args[-1]
    if op in ("and", "or", "not", "where"):
        conditions = 1 if op == "where" else len(args)
        args = [*map(_truth, args[:conditions]), *args[conditions:]]
    if op in _RISING:
        lows, highs = zip(*args, strict=True)
        return NUMPY.apply(node, lows), NUMPY.apply(node, highs)
    if op in _DOMAINS:
        return _hull(*(NUMPY.apply(node, [end.clip(*_DOMAINS[op])]) for end in first))
    match op:
        case "neg":
            return -first[1], -first[0]
        case "sub":
            return first[0] - last[1], first[1] - last[0]
        case "mul" if node.args[0] is node.args[1]:
            return _power(first, np.array(2.0))
        case "mul":
            return _product(first, last)
        case "div":
            return _product(first, _power(last, np.array(-1.0)))
        case "pow" if node.args[1].value is not None:
            return _power(first, node.args[1].value)
        case "pow":
            return _hull(*(np.maximum(base, 0) ** power for base in first for power in last))
        case "matmul":
            return _matrix_product(node, first, last)
        case "prod":
            entries = (np.moveaxis(NUMPY.flat(end), -1, 0)[..., None, None] for end in first)
            return functools.reduce(_product, zip(*entries, strict=True))
        case "abs":
            return _magnitude(first)
        case "cosh" | "norm":
            low, high = (NUMPY.apply(node, [end]) for end in _magnitude(first))
            return low, high
        case "sin" | "cos":
            return _wave(first, np.pi / 2 * (op == "sin"))
        case "tan":
            has_pole = np.floor(first[0] / np.pi + 0.5) != np.floor(first[1] / np.pi + 0.5)
            return _unless(has_pole, (np.tan(first[0]), np.tan(first[1])))
        case "atan2":
            is_cut = (first[0] <= 0) & (first[1] >= 0) & (last[0] <= 0)
            return _unless(is_cut, _hull(*(np.atan2(a, b) for a in first for b in last)), np.pi)
        case "lt" | "le":
            return NUMPY.apply(node, [first[1], last[0]]), NUMPY.apply(node, [first[0], last[1]])
        case "eq" | "ne":
            is_sure = (first[0] == last[1]) & (first[1] == last[0])
            may_be = (first[0] <= last[1]) & (last[0] <= first[1])
            low, high = (is_sure, may_be) if op == "eq" else (~may_be, ~is_sure)
            return low.astype(float), high.astype(float)
        case "not":
            return 1 - args[0][1], 1 - args[0][0]
        case "where":
            low, high = ([np.where(c, args[1][end], last[end]) for c in args[0]] for end in (0, 1))
            return np.minimum(*low), np.maximum(*high)
        case "lookup":
            return _rows_between(node, *last)
    return np.full(node.shape, -np.inf), np.full(node.shape, np.inf)


def _hull(*values: Array) -> Interval:
    return functools.reduce(np.fmin, values), functools.reduce(np.fmax, values)


def _unless(is_open: np.ndarray, bounds: Interval, most: float = np.inf) -> Interval:
    return np.where(is_open, -most, bounds[0]), np.where(is_open, most, bounds[1])


def _magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def _truth(a: Interval) -> Interval:
    least, most = _magnitude(a)
    return (least > 0).astype(float), (most > 0).astype(float)


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


def _power(base: Interval, exponent: Array) -> Interval:
    is_odd, is_even = exponent % 2 == 1, exponent % 2 == 0
    ends = (
        np.where(is_even, size, np.where(is_odd, end, np.maximum(end, 0)))
        for end, size in zip(base, _magnitude(base), strict=True)
    )
    has_pole = is_odd & (exponent < 0) & (base[0] < 0) & (base[1] >= 0)
    power = exponent.item() if exponent.size == 1 else exponent  # NumPy's quick way for squares
    return _unless(has_pole, _hull(*(end**power for end in ends)))


def _matrix_product(node: Node, a: Interval, b: Interval) -> Interval:
    left, right = map(unnamed, node.args)
    if node.size == 1 and left.op == "transpose" and unnamed(left.args[0]) is right:
        low, high = _power(b, np.array(2.0))
        return low.sum(-2, keepdims=True), high.sum(-2, keepdims=True)
    low, high = _product((a[0][..., None], a[1][..., None]), (_deeper(b[0]), _deeper(b[1])))
    return low.sum(-2), high.sum(-2)


def _deeper(matrix: Array) -> Array:
    return matrix[..., None, :, :]


def _wave(angle: Interval, crest: float) -> Interval:
    early, late = ((end - crest) / (2 * np.pi) for end in angle)
    low, high = _hull(np.cos(angle[0] - crest), np.cos(angle[1] - crest))
    has_trough, has_crest = (~(np.floor(late + shift) < early + shift) for shift in (0.5, 0))
    return np.where(has_trough, -1.0, low), np.where(has_crest, 1.0, high)


def _rows_between(node: Node, first: Array, last: Array) -> Interval:
    table = node.args[0].array
    rows = np.stack([first[..., 0, 0], last[..., 0, 0]], -1).clip(0, len(table) - 1).astype(np.intp)
    runs, places = np.unique(rows @ [len(table), 1], return_inverse=True)
    parts = [table[run // len(table) : run % len(table) + 1] for run in runs]
    low, high = (np.array([end(part, 0) for part in parts]) for end in (np.min, np.max))
    return low[places][..., None], high[places][..., None]
