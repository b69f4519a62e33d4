"""The built-in functions."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np

from dslc.dsl import budget, nodes
from dslc.dsl.arrays import FUNCTIONS
from dslc.dsl.errors import ModelError
from dslc.dsl.nodes import SCALAR, Node, apply
from dslc.dsl.operators import (
    as_column,
    check_size,
    cross,
    describe,
    elementwise,
    inner,
    is_vector,
    vector,
    whole_number,
)

CONSTANTS = {
    **dict.fromkeys(("pi", "π"), nodes.named("pi", nodes.number(math.pi))),
    **dict.fromkeys(("inf", "∞"), nodes.number(math.inf)),
}


def _square(node: Node, name: str) -> Node:
    if node.shape[0] != node.shape[1]:
        raise ModelError(f"`{name}` takes a square matrix, not {describe(node.shape)}")
    return node


def _extreme(op: str, reduction: str) -> Callable[..., Node]:
    def extreme(a: Node, *others: Node) -> Node:
        if not a.size:
            raise ModelError(f"`{op}` of an empty range has no value")
        pair = functools.partial(elementwise, op)
        return functools.reduce(pair, others, a) if others else apply(reduction, a)

    return extreme


def _norm(v: Node, order: Node | None = None) -> Node:
    if order is None:
        return apply("norm", v)
    if order.value is None or order.shape != SCALAR or float(order) < 1:
        raise ModelError("the order of a norm is a constant of at least 1")
    size = apply("abs", as_column(v))
    if float(order) in (2, math.inf):
        return apply("norm", v) if float(order) == 2 else apply("largest", size)
    return apply("sum", size**order) ** (1 / order)


def _diagonal(matrix: Node) -> Node:
    rows, columns = matrix.shape
    return nodes.gather(matrix, np.arange(min(rows, columns))[:, None] * (columns + 1))


def _diag(a: Node, *others: Node) -> Node:
    if not others and not is_vector(a):
        return _diagonal(a)
    entries = vector([a, *others]) if others else as_column(a)
    check_size(entries.size, entries.size)
    return apply("diag", entries)


def _filled(fill: Callable[[int, int], np.ndarray], square: bool) -> Callable[..., Node]:
    def filled(rows: Node, columns: Node | None = None) -> Node:
        height = whole_number(rows, "a size")
        width = whole_number(columns, "a size") if columns is not None else height if square else 1
        if min(height, width) < 0:
            raise ModelError("a size cannot be negative")
        check_size(max(height, 1), max(width, 1))
        return nodes.number(fill(height, width))

    return filled


def _sqrtm(A: Node) -> Node:
    if A.value is None and A.size > 1:
        raise ModelError("`sqrtm` takes a constant matrix", hint="`chol` also takes a varying one")
    return apply("sqrtm", _square(A, "sqrtm"))


def _linspace(first: Node, last: Node, count: Node) -> Node:
    points = whole_number(count, "the number of points")
    if points < 1 or first.shape != SCALAR or last.shape != SCALAR:
        raise ModelError("`linspace` takes two scalars and a positive number of points")
    check_size(points)
    share = np.linspace(0, 1, points)
    return first * (1 - share) + last * share


def _interp(x: Node, xs: Node, ys: Node) -> Node:
    """With a matrix of ys, a row for each knot, the result is a vector."""
    xs, ys = as_column(xs), as_column(ys) if is_vector(ys) else ys
    if xs.value is None or not (np.diff(xs.value[:, 0]) > 0).all():
        raise ModelError("the second argument of `interp` must be constant and strictly increasing")
    if ys.shape[0] != xs.size or xs.size < 2:
        counts = f"{xs.size} points and {ys.shape[0]} values"
        raise ModelError(f"`interp` needs two or more points and a value for each, not {counts}")
    if x.shape != SCALAR:
        budget.foresee(operations=20 * x.size)
        return vector([_interp(as_column(x)[i], xs, ys) for i in range(x.size)])
    gaps = xs[1:] - xs[:-1]
    if ys.value is None:
        return ys[0].T + (ys[1:] - ys[:-1]).T @ nodes.clip((x - xs[:-1]) / gaps, 0, 1)
    piece = nodes.locate(xs, x)
    share = (nodes.clip(x, xs[0], xs[-1]) - nodes.lookup(xs, piece)) / nodes.lookup(gaps, piece)
    return nodes.lookup(ys, piece) + share * nodes.lookup(ys[1:] - ys[:-1], piece)


def _by_element(op: str) -> Callable[[Node], Node]:
    return lambda x: apply(op, x)


BUILT_IN: dict[str, Callable[..., Node]] = {
    **{name: _by_element(name) for name in FUNCTIONS},
    "atan2": lambda y, x: elementwise("atan2", y, x),
    "min": _extreme("min", "smallest"),
    "max": _extreme("max", "largest"),
    "clip": lambda x, lower, upper: elementwise("min", elementwise("max", x, lower), upper),
    "sum": lambda v: apply("sum", v),
    "prod": lambda v: apply("prod", v),
    "dot": inner,
    "norm": _norm,
    "cross": cross,
    "trace": lambda A: apply("sum", _diagonal(_square(A, "trace"))),
    "diag": _diag,
    "eye": _filled(np.eye, square=True),
    "zeros": _filled(lambda rows, columns: np.zeros((rows, columns)), square=False),
    "ones": _filled(lambda rows, columns: np.ones((rows, columns)), square=False),
    "len": lambda v: nodes.number(v.size if is_vector(v) else v.shape[0]),
    "inv": lambda A: apply("inv", _square(A, "inv")),
    "chol": lambda A: apply("chol", _square(A, "chol")),
    "sqrtm": _sqrtm,
    "linspace": _linspace,
    "interp": _interp,
}


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(BUILT_IN[name])


def call(name: str, args: list[Node]) -> Node:
    try:
        _signature(name).bind(*args)
    except TypeError:
        wanted = ", ".join(p.name for p in _signature(name).parameters.values())
        message = f"`{name}` cannot take {len(args)} argument{'s' * (len(args) != 1)}"
        raise ModelError(message, hint=f"write `{name}({wanted})`") from None
    return BUILT_IN[name](*args)


def reduce_over(name: str, terms: list[Node]) -> Node:
    """`sum(term for i in range)`, and likewise prod, min and max. Vectors combine by element."""
    if name not in ("sum", "prod") or not terms or all(term.shape == SCALAR for term in terms):
        return call(name, [vector(terms)])
    return functools.reduce(
        functools.partial(elementwise, "add" if name == "sum" else "mul"), terms
    )
