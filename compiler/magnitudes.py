"""Evaluates an expression far out, where its parts overflow, by carrying their logarithms too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.evaluate import lower
from dslc.dsl.nodes import Node

Sized = tuple[Array, Array]  # a value, which may be infinite, and the logarithm of its magnitude


def sized(root: Node, variable: Node, points: Array) -> Sized:
    """Of a scalar, at points by rows."""
    with np.errstate(all="ignore"):
        value, size = lower([root], _Magnitudes(), {variable: _plain(points[..., None])})[root]
    return value[..., 0, 0] + np.zeros(len(points)), size[..., 0, 0] + np.zeros(len(points))


def _plain(value: Array) -> Sized:
    return value, np.log(np.abs(value))


class _Magnitudes:
    def constant(self, node: Node) -> Sized:
        return _plain(node.array)

    def apply(self, node: Node, args: Sequence[Sized]) -> Sized:
        value, size = _plain(NUMPY.apply(node, [value for value, _ in args]))
        if (is_held := np.isfinite(size)).all():
            return value, size
        sign, far = _beyond_floats(node, args, value)
        return np.where(is_held, value, sign * np.exp(far)), np.where(is_held, size, far)


def _sign(value: Array) -> Array:
    """What has underflowed keeps its sign."""
    return np.where(np.isnan(value), np.nan, np.copysign(1.0, value))


def _beyond_floats(node: Node, args: Sequence[Sized], value: Array) -> Sized:
    """The sign and the logarithm."""
    (a, size_a), (b, size_b), sign = args[0], args[-1], _sign(value)
    match node.op:
        case "named" | "transpose" | "gather" | "stack":
            return sign, NUMPY.apply(node, [size for _, size in args])
        case "neg" | "abs":
            return sign, size_a
        case "exp":
            return sign, a
        case "sinh" | "cosh":
            return sign, np.where(np.isinf(value), np.abs(a) - np.log(2), size_a)
        case "log":
            return np.where(np.isnan(value), np.nan, _sign(size_a)), np.log(np.abs(size_a))
        case "sqrt":
            return sign, size_a / 2
        case "pow":
            return sign, size_a * b
        case "mul" | "div":
            size = size_a + size_b if node.op == "mul" else size_a - size_b
            return _sign(a) * _sign(b), size
        case "add" | "sub":
            other = _sign(b) if node.op == "add" else -_sign(b)
            pairs = (_sign(a), other), (size_a, size_b)
            signs, sizes = (np.array(np.broadcast_arrays(*pair)) for pair in pairs)
            return _total(signs, sizes, 0)
        case "sum" | "norm":
            signs, sizes = _sign(NUMPY.flat(np.abs(a) if node.op == "norm" else a)), size_a
            found = _total(signs, NUMPY.flat(sizes), -1)
            return found[0][..., None, None], found[1][..., None, None]
        case "prod":
            return NUMPY.apply(node, [_sign(a)]), size_a.sum((-2, -1), keepdims=True)
        case "matmul":
            signs = _sign(a)[..., None] * _sign(b)[..., None, :, :]
            return _total(signs, size_a[..., None] + size_b[..., None, :, :], -2)
        case "where":
            return sign, np.where(a != 0, args[1][1], size_b)
        case "min" | "max":
            is_first = np.where(a == b, sign * size_a < sign * size_b, a < b) == (node.op == "min")
            return sign, np.where(is_first, size_a, size_b)
        case "smallest" | "largest":
            ranks = np.where(
                a == value, sign * size_a, np.inf if node.op == "smallest" else -np.inf
            )
            return sign, sign * NUMPY.apply(node, [ranks])
    return sign, np.where(value == 0, -np.inf, np.nan)


def _total(signs: Array, sizes: Array, axis: int) -> Sized:
    top = np.nan_to_num(sizes.max(axis, keepdims=True))
    share = (signs * np.exp(np.minimum(sizes - top, 0))).sum(axis)
    return _sign(share), top.squeeze(axis) + np.log(np.abs(share))
