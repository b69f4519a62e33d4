"""The ONNX back end of the tree walker, in float64 throughout.

A value has the shape (batch, rows, columns), and a constant matrix (rows, columns).
onnxruntime has several functions in float32 alone, so those are built from the ones that it has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from dslc.dsl.nodes import Node

_DIRECT = {
    **{op: op.capitalize() for op in ("add", "sub", "mul", "div", "neg", "pow", "min", "max")},
    **{op: op.capitalize() for op in ("exp", "log", "sqrt", "abs", "sign", "floor")},
    **{op: op.capitalize() for op in ("sin", "cos", "tanh")},
}
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}
_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "norm": "ReduceL2"}
_EXTREMES = {"smallest": "ReduceMin", "largest": "ReduceMax"}


class Graph:
    def __init__(self, time: str) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[tuple[Any, ...], Any] = {}
        self.batch = self.op("Shape", time)

    def op(self, kind: str, *inputs: str | float, output: str = "", **attributes: Any) -> str:
        names = [self.array(float(x)) if not isinstance(x, str) else x for x in inputs]
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def array(self, values: ArrayLike) -> str:
        array = np.asarray(values)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return str(self.constants[key].name)

    def whole_numbers(self, *values: Any) -> str:
        return self.array(np.array(values, np.int64))

    def reshaped(self, value: str, *shape: int, output: str = "") -> str:
        """Each member of the batch."""
        return self.op("Reshape", value, self.whole_numbers(0, *shape), output=output)

    def batched(self, node: Node, value: str) -> str:
        if node.symbols or node.size == 1:
            return value
        return self._repeated(node, value)

    def _repeated(self, node: Node, value: str) -> str:
        shape = self.op("Concat", self.batch, self.whole_numbers(*node.shape), axis=0)
        return self.op("Expand", value, shape)

    def number(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.DOUBLE)

    def whole(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.INT64)

    def constant(self, node: Node) -> str:
        """A scalar is repeated along the batch, or onnxruntime's optimiser reads it as float32."""
        value = self.array(node.array)
        return self._repeated(node, value) if node.size == 1 else value

    def apply(self, node: Node, args: Sequence[str]) -> str:
        op = node.op
        if op in _DIRECT:
            return self.op(_DIRECT[op], *args)
        if op in _COMPARISONS:
            return self.number(self.op(_COMPARISONS[op], *args))
        if op in _REDUCTIONS:
            return self._reduced(_REDUCTIONS[op], *args)
        if op in _EXTREMES:  # which would pass over a NaN
            gaps = self._reduced("ReduceSum", self.op("Where", self.op("IsNaN", *args), *args, 0))
            return self.op("Add", self._reduced(_EXTREMES[op], *args), gaps)
        method = getattr(self, "_" + op)
        needs_node = op in ("gather", "stack", "diag", "lookup", "locate")
        return str(method(node, *args) if needs_node else method(*args))

    def _reduced(self, kind: str, a: str) -> str:
        return self.op(kind, a, self.whole_numbers(1, 2))

    def _holds(self, a: str) -> str:
        return self.op("Not", self.op("Equal", a, 0))

    def _ne(self, a: str, b: str) -> str:
        return self.number(self.op("Not", self.op("Equal", a, b)))

    def _not(self, a: str) -> str:
        return self.number(self.op("Equal", a, 0))

    def _and(self, a: str, b: str) -> str:
        return self.number(self.op("And", self._holds(a), self._holds(b)))

    def _or(self, a: str, b: str) -> str:
        return self.number(self.op("Or", self._holds(a), self._holds(b)))

    def _where(self, condition: str, a: str, b: str) -> str:
        return self.op("Where", self.op("Equal", condition, 0), b, a)

    def _matmul(self, a: str, b: str) -> str:
        return self.op("MatMul", a, b)

    def _transpose(self, a: str) -> str:
        return self.op("Transpose", a, perm=[0, 2, 1])

    def _gather(self, node: Node, a: str) -> str:
        flat = self.reshaped(a, node.args[0].size)
        return self.op("Gather", flat, self.whole_numbers(*node.data), axis=1)

    def _stack(self, node: Node, *blocks: str) -> str:
        return self.op("Concat", *map(self.batched, node.args, blocks), axis=1)

    def _diag(self, node: Node, a: str) -> str:
        return self.op("Where", self.array(np.eye(node.shape[0], dtype=bool)), a, 0)

    def _lookup(self, node: Node, _: str, row: str) -> str:
        table = self.array(node.args[0].array)
        row = self.op("Where", self.op("Greater", row, 0), row, 0)
        row = self.whole(self.op("Min", row, node.args[0].shape[0] - 1))
        return self.reshaped(self.op("Gather", table, row), *node.shape)

    def _locate(self, node: Node, _: str, position: str) -> str:
        knots = node.args[0].array.ravel()
        piece, last = self.array(0.0), len(knots) - 2
        for power in reversed(range(max(last, 1).bit_length())):
            later = self.op("Min", self.op("Add", piece, 2**power), last)
            knot = self.op("Gather", self.array(knots), self.whole(later))
            piece = self.op("Where", self.op("Less", position, knot), piece, later)
        return piece

    def _tan(self, a: str) -> str:
        return self.op("Div", self.op("Sin", a), self.op("Cos", a))

    def _cosh(self, a: str) -> str:
        both = self.op("Add", self.op("Exp", a), self.op("Exp", self.op("Neg", a)))
        return self.op("Mul", both, 0.5)

    def _sinh(self, a: str) -> str:
        return self.op("Mul", self.op("Tanh", a), self._cosh(a))

    def _atan(self, a: str) -> str:
        """In float32, corrected by the tangent of what is left."""
        a = self.op("Min", self.op("Max", a, -1e30), 1e30)
        rough = self.number(self.op("Atan", self.op("Cast", a, to=TensorProto.FLOAT)))
        sine, cosine = self.op("Sin", rough), self.op("Cos", rough)
        across = self.op("Sub", self.op("Mul", a, cosine), sine)
        along = self.op("Add", self.op("Mul", a, sine), cosine)
        return self.op("Add", rough, self.op("Div", across, along))

    def _atan2(self, y: str, x: str) -> str:
        is_origin = self.op("And", self.op("Equal", y, 0), self.op("Equal", x, 0))
        angle = self._atan(self.op("Where", is_origin, 0, self.op("Div", y, self.op("Abs", x))))
        half_turn = self.op("Where", self.op("Less", y, 0), -math.pi, math.pi)
        return self.op("Where", self.op("Less", x, 0), self.op("Sub", half_turn, angle), angle)

    def _other_side(self, a: str) -> str:
        return self.op("Sqrt", self.op("Mul", self.op("Sub", 1, a), self.op("Add", 1, a)))

    def _asin(self, a: str) -> str:
        return self._atan2(a, self._other_side(a))

    def _acos(self, a: str) -> str:
        return self._atan2(self._other_side(a), a)

    def _erf(self, a: str) -> str:
        """Its integral by Gauss-Legendre, which is exact to rounding up to 6, where it is 1."""
        points, weights = np.polynomial.legendre.leggauss(32)
        a = self.op("Min", self.op("Max", a, -6), 6)
        square = self.op("Unsqueeze", self.op("Mul", a, a), self.whole_numbers(3))
        heights = self.op("Exp", self.op("Mul", square, self.array(-(((points + 1) / 2) ** 2))))
        return self.op("Mul", a, self._matmul(heights, self.array(weights / math.sqrt(math.pi))))
