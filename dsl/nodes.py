"""Shaped SymPy nodes: the one form that every expression takes.

A node is an operation on whole matrices; a scalar is 1x1 and a vector a column. Equal nodes are
the same object, so an expression is a graph that shares its parts and `is` compares. A node with
no symbol beneath it has its `value` already. Python's operators build nodes: `*` works by
element, `@` is the matrix product, and a scalar broadcasts. Shapes are not checked here.

    leaves        number, param, symbol
    by element    dsl.arrays.ELEMENTWISE
    to a scalar   dsl.arrays.REDUCTIONS
    matrices      matmul, transpose, gather, stack, diag, inv, chol, sqrtm
    tables        locate, lookup
    a `let`       named

Construction drops literal zeros and ones. It keeps params whatever their value, so that a
derivation reads in the user's names.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
import sympy
from numpy.typing import ArrayLike

from dslc.dsl import budget
from dslc.dsl.arrays import NUMPY, Array, Indices
from dslc.dsl.shapes import SCALAR as SCALAR
from dslc.dsl.shapes import Shape as Shape
from dslc.dsl.shapes import matrix_shape, multiplications, shape_of

Operand: TypeAlias = "Node | float | Array"


if TYPE_CHECKING:  # SymPy has no type information, which would hide every mistake on a Node
    Expr = object
else:
    Expr = sympy.Expr


class Node(Expr):
    __slots__ = ("__weakref__", "data", "literal", "op", "shape", "symbols", "value")
    __array_ufunc__ = None  # so that `array * node` comes here
    _op_priority = 20.0

    op: str
    args: tuple[Node, ...]
    shape: Shape
    data: Any  # a name, or the positions of a gather
    value: Array | None
    symbols: frozenset[Node]
    literal: bool  # constant, with no param beneath it

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> Node:
        return transpose(self)

    @property
    def array(self) -> Array:
        """The value of a node that is known to be constant."""
        assert self.value is not None, "the expression is not constant"
        return self.value

    def __float__(self) -> float:
        return float(self.array.item())

    def __getitem__(self, rows: int | slice | Sequence[int] | Indices) -> Node:
        """Whole rows, counted from 0."""
        height, width = self.shape
        is_one = isinstance(rows, int | np.integer)
        chosen = np.array([range(height)[rows]]) if is_one else np.arange(height)[rows]  # type: ignore[index]
        return gather(self, chosen[:, None] * width + np.arange(width))

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Node:
        return apply("pow", self, other)

    def __matmul__(self, other: Operand) -> Node:
        return apply("matmul", self, other)

    def __rmatmul__(self, other: Operand) -> Node:
        return apply("matmul", other, self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    __hash__ = object.__hash__

    def _sympystr(self, printer: Any) -> str:
        if isinstance(self.data, str):
            return self.data
        if self.op == "number":
            return f"{float(self):g}" if self.shape == SCALAR else str(self.array.tolist())
        return f"{self.op}({', '.join(map(printer.doprint, self.args))})"


_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def _new(op: str, args: tuple[Node, ...], shape: Shape, data: Any, value: Array | None) -> Node:
    node: Node = sympy.Basic.__new__(Node, *args)
    node.op, node.shape, node.data, node.value = op, shape, data, value
    node.literal = op not in ("param", "symbol") and all(arg.literal for arg in args)
    node.symbols = frozenset()
    for arg in args:
        if not arg.symbols <= node.symbols:
            node.symbols = node.symbols | arg.symbols if node.symbols else arg.symbols
    return node


def as_matrix(value: ArrayLike) -> Array:
    """A scalar as 1x1 and a flat array as a column."""
    array = np.asarray(value, dtype=float)
    return array if array.ndim == 2 else array.reshape(-1, 1)


def number(value: ArrayLike) -> Node:
    array = as_matrix(value) + 0.0  # a private copy, without negative zeros
    if array.size > 1:
        _charge("number", (), matrix_shape(array))
    key = ("number", array.shape, array.tobytes())
    if (node := _interned.get(key)) is None:
        node = _interned.setdefault(key, _new("number", (), matrix_shape(array), None, array))
    return node


def param(name: str, value: ArrayLike) -> Node:
    """A named constant. Kernels read it at run time, so a new value compiles nothing."""
    array = as_matrix(value)
    return _new("param", (), matrix_shape(array), name, array)


def symbol(name: str, rows: int = 1, columns: int = 1) -> Node:
    """A new variable, distinct from every other, even of the same name."""
    if rows * columns == 0:
        return zeros(rows, columns)
    node = _new("symbol", (), (rows, columns), name, None)
    node.symbols = frozenset([node])
    return node


def zeros(rows: int = 1, columns: int = 1) -> Node:
    return number(np.zeros((rows, columns)))


def lift(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else number(operand)


def make(op: str, args: tuple[Node, ...], shape: Shape, data: Any = None) -> Node:
    """The node exactly as given, with no simplification."""
    if op != "named":
        _charge(op, args, shape)
    detail = (data.shape, data.tobytes()) if isinstance(data, np.ndarray) else data
    key = (op, detail, *map(id, args))  # a node keeps its arguments alive, so their ids are safe
    if (node := _interned.get(key)) is None:
        node = _new(op, args, shape, data, None)
        if not node.symbols:
            with np.errstate(all="ignore"):
                node.value = NUMPY.apply(node, [arg.value for arg in args])
        node = _interned.setdefault(key, node)
    return node


def _charge(op: str, args: tuple[Node, ...], shape: Shape) -> None:
    if (active := budget.ACTIVE.get()) is not None:
        is_worked_out = args and all(arg.value is not None for arg in args)
        work = multiplications(op, args[0].shape, shape) if is_worked_out else 0
        active.spend(0, shape[0] * shape[1], work)


def apply(op: str, *operands: Operand) -> Node:
    args = tuple(map(lift, operands))
    shape = shape_of(op, [arg.shape for arg in args])
    if 0 in shape:
        return zeros(*shape)
    rule = _RULES.get(op)
    simpler = rule(*args) if rule else None
    return simpler if simpler is not None and simpler.shape == shape else _plain(op, args, shape)


def _plain(op: str, args: tuple[Node, ...], shape: Shape) -> Node:
    if op in _ABSORBING and any(is_literal(args[i], 0) for i in _ABSORBING[op]):
        return zeros(*shape)
    return make(op, args, shape)


def is_literal(node: Node, value: float) -> bool:
    """Whether every entry is written as this number."""
    if not node.literal:
        return False
    return bool(node.array.item() == value if node.size == 1 else (node.array == value).all())


def vanishes(node: Node) -> bool:
    """Whether the node is constant and zero, with today's params."""
    return node.value is not None and not node.value.any()


def unnamed(node: Node) -> Node:
    while node.op == "named":
        node = node.args[0]
    return node


def named(name: str, body: Node) -> Node:
    return make("named", (body,), body.shape, name)


def transpose(node: Node) -> Node:
    return apply("transpose", node)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def clip(node: Operand, lower: Operand, upper: Operand) -> Node:
    return apply("min", apply("max", node, lower), upper)


def dot(a: Node, b: Node) -> Node:
    return a.T @ b


def total(terms: Iterable[Operand]) -> Node:
    return sum(map(lift, terms), zeros())


def spread(node: Node, shape: Shape) -> Node:
    """A scalar repeated to fill the shape; anything else as it is."""
    return node if node.shape == shape else gather(node, np.zeros(shape, np.intp))


def stack(blocks: Iterable[Operand], columns: int = 1) -> Node:
    """Blocks one above another; `columns` is the width when there are none."""
    kept = [block for block in map(lift, blocks) if block.shape[0]]
    if len(kept) < 2:
        return kept[0] if kept else zeros(0, columns)
    if all(block.op == "number" for block in kept):
        return number(np.concatenate([block.array for block in kept]))
    return apply("stack", *kept)


def beside(blocks: Iterable[Node], rows: int = 1) -> Node:
    """Blocks side by side; `rows` is the height when there are none."""
    return stack((block.T for block in blocks), rows).T


def gather(node: Node, positions: Indices) -> Node:
    """The entries at these row-major positions, in the shape of `positions`."""
    positions = np.ascontiguousarray(positions, dtype=np.intp)
    shape = matrix_shape(positions)
    if not positions.size:
        return zeros(*shape)
    if shape == node.shape and (positions.ravel() == np.arange(node.size)).all():
        return node
    if node.op == "number":
        return number(node.array.ravel()[positions])
    if node.op == "gather":
        return gather(node.args[0], node.data.ravel()[positions])
    if node.op == "add" and all(a.op in ("stack", "number") and a.size > 1 for a in node.args):
        return gather(node.args[0], positions) + gather(node.args[1], positions)
    if node.op == "stack":
        first, last, offset = int(positions.min()), int(positions.max()), 0
        for block in node.args:
            if offset <= first and last < offset + block.size:
                return gather(block, positions - offset)
            offset += block.size
    return make("gather", (node,), shape, positions)


def reshape(node: Node, rows: int, columns: int = 1) -> Node:
    return gather(node, np.arange(rows * columns).reshape(rows, columns))


def locate(knots: Node, position: Operand) -> Node:
    """The interval of the constant, increasing `knots` that holds each position, from 0.

    Positions beyond the ends get the first or the last interval.
    """
    return apply("locate", knots, position)


def lookup(table: Node, row: Operand) -> Node:
    """One row of a constant table, as a column. The row counts from 0 and is clamped."""
    return apply("lookup", table, row)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if node.op == "gather":
        return gather(args[0], node.data)
    if node.op == "stack":
        return stack(args)
    # A `let` whose body has changed no longer means what its name says.
    return args[0] if node.op == "named" else apply(node.op, *args)


def walk(roots: Iterable[Node], opaque: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node once, arguments first, without looking inside `opaque` ones."""
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if opaque is None or not opaque(node):
                pending.extend((arg, False) for arg in reversed(node.args))


def _add(a: Node, b: Node) -> Node | None:
    return b if is_literal(a, 0) else a if is_literal(b, 0) else None


def _sub(a: Node, b: Node) -> Node | None:
    return a if is_literal(b, 0) else -b if is_literal(a, 0) else None


def _mul(a: Node, b: Node) -> Node | None:
    if a is b and unnamed(a).op in ("abs", "norm"):
        return a**2
    for sign, other in ((a, b), (b, a)):
        if sign.op == "number" and sign.size == 1 and float(sign) == -1:
            return -other
    return b if is_literal(a, 1) and a.size == 1 else a if is_literal(b, 1) else None


def _div(a: Node, b: Node) -> Node | None:
    if is_literal(a, 0) and (b.value is None or b.value.all()):
        return zeros(*shape_of("div", (a.shape, b.shape)))
    return a if is_literal(b, 1) else None


def _neg(a: Node) -> Node | None:
    return a.args[0] if a.op == "neg" else number(-a.array) if a.op == "number" else None


def _pow(base: Node, exponent: Node) -> Node | None:
    if is_literal(exponent, 1):
        return base
    inner = unnamed(base)
    if exponent.value is None or exponent.size > 1 or inner.op not in ("abs", "norm", "sqrt"):
        return None
    if not math.isfinite(float(exponent)) or float(exponent) % 2 or inner.value is not None:
        return None
    # Even powers are smooth at 0, which the chain rule through abs, norm or sqrt would miss.
    (argument,) = inner.args
    if inner.op == "abs":
        return argument**exponent
    square = argument if inner.op == "sqrt" else apply("sum", argument**2)
    return square ** (exponent / 2)


def _matmul(a: Node, b: Node) -> Node | None:
    if a.shape == SCALAR or b.shape == SCALAR:
        return a * b
    if a.op == "transpose" and a.args[0].op == b.op == "stack":
        pairs = list(zip(a.args[0].args, b.args, strict=False))
        if all(left.shape[0] == right.shape[0] for left, right in pairs):  # block by block
            return total(dot(left, right) for left, right in pairs)
    return b if _is_identity(a) else a if _is_identity(b) else None


def _is_identity(node: Node) -> bool:
    rows, columns = node.shape
    return node.literal and rows == columns and np.array_equal(node.array, np.eye(rows))


def _transpose(a: Node) -> Node | None:
    if a.op == "number":
        return number(a.array.T)
    return a.args[0] if a.op == "transpose" else a if a.shape == SCALAR else None


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.value is not None and condition.size == 1:
        return spread(a if float(condition) else b, shape_of("where", (a.shape, b.shape)))
    return a if a is b else None


def _of_scalar(a: Node) -> Node | None:
    return a if a.shape == SCALAR else None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "neg": _neg,
    "pow": _pow,
    "matmul": _matmul,
    "transpose": _transpose,
    "where": _where,
    "min": lambda a, b: a if is_literal(b, math.inf) else None,
    "max": lambda a, b: a if is_literal(b, -math.inf) else None,
    "norm": lambda a: apply("abs", a) if a.shape == SCALAR else None,
    "inv": lambda a: 1 / a if a.shape == SCALAR else None,
    **dict.fromkeys(("chol", "sqrtm"), lambda a: apply("sqrt", a) if a.size == 1 else None),
    **dict.fromkeys(("sum", "prod", "smallest", "largest", "diag"), _of_scalar),
}
# The arguments in which a literal zero makes the whole result zero.
_ABSORBING = {"mul": (0, 1), "matmul": (0, 1), "sum": (0,), "diag": (0,), "transpose": (0,)}


TIME = symbol("t")
