"""The CasADi back end of the tree walker."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from dslc.compiler import native
from dslc.compiler.program import Program, fixed_exponent, search_depth
from dslc.dsl.arrays import ARITHMETIC, COMPARISONS
from dslc.dsl.evaluate import lower, parts
from dslc.dsl.nodes import Node

TINY = 1e-300  # keeps the slope of a norm finite at zero


def _fold(pair: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    return lambda a: functools.reduce(pair, ca.vertsplit(ca.vec(ca.densify(a))))


def _cholesky(a: Any) -> Any:
    pivots, upper, _ = ca.ldl(ca.densify(a + a.T) / 2, False)
    return (upper.T + ca.SX.eye(a.size1())) @ ca.diag(ca.sqrt(pivots))


_OPERATIONS: Mapping[str, Any] = {
    **ARITHMETIC,
    **COMPARISONS,
    "abs": ca.fabs,
    "min": ca.fmin,
    "max": ca.fmax,
    "and": ca.logic_and,
    "or": ca.logic_or,
    "not": ca.logic_not,
    "where": ca.if_else,
    "named": lambda a: a,
    "matmul": ca.mtimes,
    "stack": ca.vertcat,
    "sum": lambda a: ca.sum1(ca.sum2(a)),
    "prod": _fold(operator.mul),
    "smallest": _fold(ca.fmin),
    "largest": _fold(ca.fmax),
    "norm": lambda a: ca.sqrt(ca.sumsqr(a) + TINY),
    "chol": _cholesky,
}


def build_function(program: Program, flat: bool = False) -> ca.Function:
    inputs = [ca.SX.sym(f"in{i}", *variable.shape) for i, variable in enumerate(program.inputs)]
    constants = ca.SX.sym("constants", len(program.constants))
    row = ca.SX.sym("scheduled", sum(int(pattern.sum()) for pattern in program.timed.values()))
    known = {
        part: given[rows, :]
        for variable, given in zip(program.inputs, inputs, strict=True)
        for part, rows in parts(variable)
    }
    known |= _unpacked(program.fixed, constants) | _unpacked(program.timed, row)
    first = len(program.constants) - 2 * len(program.tables)
    places = {
        table: (constants[first + 2 * i], constants[first + 2 * i + 1])
        for i, table in enumerate(program.tables)
    }
    values = lower(program.outputs, _CasADi(places), known)
    outputs = [values[node] for node in program.outputs]
    if flat:
        outputs = [ca.densify(ca.vec(output.T)) for output in outputs]
    return ca.Function("program", [*inputs, constants, row], outputs, {"cse": True})


def _unpacked(patterns: Mapping[Node, NDArray[np.bool_]], packed: Any) -> dict[Node, Any]:
    unpacked, first = {}, 0
    for node, pattern in patterns.items():
        sparsity = ca.sparsify(ca.DM(pattern * 1.0)).sparsity()
        unpacked[node] = ca.SX(sparsity, packed[first : first + sparsity.nnz(), 0])
        first += sparsity.nnz()
    return unpacked


class _CasADi:
    def __init__(self, places: Mapping[Node, tuple[Any, Any]]) -> None:
        self.places = places  # where each table starts, and how many rows it has

    def constant(self, node: Node) -> Any:
        # Tables and fixed exponents are the only others; their operations read them directly.
        return ca.SX(ca.sparsify(ca.DM(node.array))) if node.literal else None

    def apply(self, node: Node, args: Sequence[Any]) -> Any:
        if (exponent := fixed_exponent(node)) is not None:
            return _fixed_power(args[0], exponent)
        match node.op:
            case "gather":
                entries = ca.vec(args[0].T)[node.data.T.ravel().tolist(), 0]
                return ca.reshape(entries, *node.shape)
            case "lookup":
                return self._lookup(node.args[0], args[1])
            case "locate":
                return self._locate(node.args[0], ca.densify(args[1]))
            case "pow" | "div":
                args = [args[0], ca.densify(args[1])]  # a structural zero would hide 1/0
        return (_OPERATIONS.get(node.op) or getattr(ca, node.op))(*args)

    def _lookup(self, table: Node, row: Any) -> Any:
        start, rows = self.places[table]
        row = ca.floor(ca.fmin(ca.fmax(ca.densify(row), 0), rows - 1))
        return native.peek(start + row * table.shape[1] + ca.DM(range(table.shape[1])))

    def _locate(self, knots: Node, position: Any) -> Any:
        start, rows = self.places[knots]
        piece = ca.SX(ca.DM.zeros(position.shape))
        for power in reversed(range(search_depth(knots))):
            later = ca.fmin(piece + 2**power, rows - 2)
            piece += (native.peek(start + later) <= position) * (later - piece)
        return piece


def _fixed_power(base: Any, exponent: float) -> Any:
    if exponent % 1 == 0:
        return ca.densify(base) ** int(exponent)
    return ca.sqrt(base) if exponent == 0.5 else ca.constpow(ca.densify(base), exponent)
