"""Turns nodes into the expressions that are printed.

A `let`, a large constant and any part that is too long are replaced by a name, whose body is
converted only when its definition is listed. So the work is bounded by what is printed, however
much the graph shares.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import sympy

from dslc.compiler.derivation import algebra, selection
from dslc.compiler.derivation.algebra import ONE, Expr, Name, kind_of, op, shape_of
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, CONDITIONS, FUNCTIONS, Array
from dslc.dsl.nodes import SCALAR, Node

LONGEST = 400  # operations, written out as a tree, in a part that gets no name
DEEPEST = 40
MOST_BLOCKS = 30
MOST_NUMBERS = 36  # in a constant that is printed
_SYMPY_FUNCTIONS = {name: getattr(sympy, name, sympy.Abs) for name in FUNCTIONS}
_SPELLINGS = {"smallest": "min", "largest": "max"}


def is_symmetric(node: Node) -> bool:
    return node.value is not None and np.array_equal(node.value, node.value.T)


class Converter(ABC):
    def __init__(self) -> None:
        self.shown: dict[Node, Expr] = {}
        self._extents: dict[Node, tuple[int, int]] = {}  # size and depth, as printed
        self._too_long: set[Node] = set()
        self._with_names: set[Node] = set()

    @abstractmethod
    def abbreviation(self, node: Node) -> Name:
        """A name for a node that is not written out where it is used."""

    def __call__(self, node: Node) -> Expr:
        if node not in self.shown:
            self._measure(node)
            is_leaf = node.op in ("symbol", "param") or (node.op == "named" and not _is_range(node))
            found = None if is_leaf or node in self._too_long else self.written_out(node, False)
            self.shown[node] = self._unnamed(node) if found is None else found
        return self.shown[node]

    def compact(self, node: Node) -> Expr:
        return _compact(self(node))

    def _unnamed(self, node: Node) -> Expr:
        if node.op == "number" and node.T in self.shown:
            return algebra.transpose(self.shown[node.T])
        if node.op == "number" and node.shape[0] == 1:
            return algebra.transpose(self(node.T))
        return self.abbreviation(node)

    def _measure(self, root: Node) -> None:
        for node in nodes.walk([root], self._extents.__contains__):
            if node in self._extents:
                continue
            if node.op == "named" or not self._with_names.isdisjoint(node.args):
                self._with_names.add(node)
            size = 1 + sum(self._extents[arg][0] for arg in node.args)
            depth = 1 + max((self._extents[arg][1] for arg in node.args), default=0)
            if node.op == "named" or self._is_plain(node):
                size = depth = 1
            elif size > LONGEST or depth > DEEPEST:
                # The long operands get the names, so that this node can still be written out.
                long = {a for a in node.args if max(self._extents[a]) > DEEPEST // 2}
                self._too_long |= long if len(node.args) <= MOST_BLOCKS else {node}
                size = 1 + sum(1 if a in long else self._extents[a][0] for a in node.args)
                size, depth = (1, 1) if node in self._too_long else (size, DEEPEST // 2 + 1)
            self._extents[node] = size, depth

    def _is_plain(self, node: Node) -> bool:
        """Whether it is better read as numbers than as the way they were computed."""
        if not node.literal or node in self._with_names or node.op in ("chol", "sqrtm"):
            return False
        return node.size > 1 or not node.args or not algebra.number(float(node)).is_Float

    def written_out(self, node: Node, in_full: bool = True) -> Expr | None:
        """One level of the node, without a name for it; None if it is too large to print."""
        self._measure(node)
        if node.op == "param" or self._is_plain(node):
            if node.op != "number" and node.op != "param" and not in_full:
                return self(nodes.number(node.array))
            return _constant(node.array, MOST_NUMBERS if in_full else algebra.MOST_ENTRIES)
        if node.op in ("symbol", "named"):
            return self(node.args[0] if _is_range(node) else node)
        if len(node.args) > MOST_BLOCKS:
            return None
        if (found := selection.recognised(node, self)) is not None:
            return found
        if node.op == "gather":
            return selection.gathered(node, self)
        if node.op in CONDITIONS or _is_conjunction(node):
            return op("indicator", self.condition(node), shape=node.shape)
        if node.op == "where":
            return self._branches(node)
        return _operation(node, [self(arg) for arg in node.args])

    def condition(self, node: Node) -> Expr:
        """The node as a statement, which is true where it is not zero."""
        self._measure(node)
        if _is_range(node):
            return self.condition(node.args[0])
        if node not in self._too_long and (node.op in ("and", "or") or _is_conjunction(node)):
            kind, parts = (
                ("and", node.args[0].args) if node.op == "smallest" else (node.op, node.args)
            )
            return _chained(kind, [self.condition(part) for part in parts])
        if node.op == "not" and node not in self._too_long:
            return op("not", self.condition(node.args[0]))
        if (
            node.op in ("eq", "ne")
            and node.args[0].op in CONDITIONS
            and nodes.is_literal(node.args[1], 0)
        ):
            inner = self.condition(node.args[0])
            return inner if node.op == "ne" else op("not", inner)
        if node.op in COMPARISONS:
            return op(node.op, *(_compact(self(arg)) for arg in node.args))
        return op("ne", self(node), algebra.ZERO)

    def _branches(self, node: Node) -> Expr:
        condition, chosen, otherwise = node.args
        if (
            otherwise.literal and np.isnan(otherwise.array).all()
        ):  # past the end of an index's range
            return algebra.add([self(chosen)], node.shape)
        if _is_range(condition) and nodes.is_literal(otherwise, 0):
            return algebra.scaled(self(condition), self(chosen))
        if _is_guard(node):
            return self(chosen)
        branches = (_compact(self(branch)) for branch in (chosen, otherwise))
        return op("if", self.condition(condition), *branches, shape=node.shape)


def _is_range(node: Node) -> bool:
    """The compiler's own condition that a jump stays in range, whose name is no identifier."""
    return node.op == "named" and " " in node.data


def _is_conjunction(node: Node) -> bool:
    parts = node.args[0].args if node.op == "smallest" and node.args[0].op == "stack" else ()
    return 0 < len(parts) <= MOST_BLOCKS and all(part.op in CONDITIONS for part in parts)


def _is_guard(node: Node) -> bool:
    """if(w != 0, w*slope, 0), by which dsl.calculus keeps an undefined slope out."""
    test, chosen, otherwise = node.args
    is_product = test.op == "ne" and chosen.op == "mul" and chosen.args[0] is test.args[0]
    return is_product and nodes.is_literal(test.args[1], 0) and nodes.is_literal(otherwise, 0)


def _chained(kind: str, parts: list[Expr]) -> Expr:
    """With a ≤ b and b ≤ c as a ≤ b ≤ c."""
    first, last = parts[0], parts[-1]
    same = kind == "and" and len(parts) == 2 and kind_of(first) == kind_of(last) in ("le", "lt")
    if same and first.operands[-1] == last.operands[0]:
        return op(first.kind, *first.operands, *last.operands[1:])
    return op(kind, *parts)


def _compact(expr: Expr) -> Expr:
    """A repeated scalar as that scalar, for where it broadcasts."""
    scalar, factors = algebra.split(expr)
    kinds = list(map(kind_of, factors))
    return scalar if kinds == ["ones"] else algebra.ZERO if kinds == ["zeros"] else expr


def _constant(array: Array, most: int) -> Expr | None:
    shape, first = (array.shape[0], array.shape[1]), float(array[0, 0])
    if array.size == 1 or (array == first).all():
        return algebra.filled(algebra.number(first), shape)
    if shape[0] == shape[1] and np.array_equal(array, np.diag([first] * shape[0])):
        return algebra.number(first) * op("eye", shape=shape)
    if array.size > most or max(shape) > algebra.MOST_ENTRIES:
        return None
    return algebra.blocks([[algebra.number(entry) for entry in row] for row in array.tolist()])


def _operation(node: Node, args: list[Expr]) -> Expr:
    a, b, shape = args[0], args[-1], node.shape
    match node.op:
        case "neg":
            return algebra.scaled(-ONE, a)
        case "add" | "sub":
            return algebra.add([a, b if node.op == "add" else algebra.scaled(-ONE, b)], shape)
        case "mul":
            return _by_element(a, b, shape)
        case "div" if shape_of(divisor := _compact(b)) == SCALAR:
            return _by_element(a, algebra.power(divisor, -ONE), shape)
        case "div":
            return op("over", _compact(a), b, shape=shape)
        case "pow" if shape == SCALAR:
            return algebra.power(a, b)
        case "pow":
            return a if b is ONE else op("raised", a, _compact(b), shape=shape)
        case "matmul":
            return algebra.product(a, b)
        case "transpose":
            return algebra.transpose(a)
        case "stack":
            return algebra.stack(args)
        case "sum":
            return _total(a)
        case "inv":
            scalar, factors = algebra.split(a)
            matrix = algebra.product(*factors)
            inverse = matrix if kind_of(matrix) == "eye" else op("inv", matrix, shape=shape)
            return algebra.power(scalar, -ONE) * inverse
        case "diag" if shape_of(_compact(a)) == SCALAR:
            return algebra.scaled(_compact(a), op("eye", shape=shape))
    return _function(_SPELLINGS.get(node.op, node.op), args, node)


def _function(kind: str, args: list[Expr], node: Node) -> Expr:
    first = args[0]
    if kind in ("abs", "sign") and (algebra.is_negative(first) or algebra.is_negated(first)):
        return (-1 if kind == "sign" else 1) * _function(kind, [-first], node)
    if node.size == 1 and kind == "sqrt":
        return algebra.power(first, sympy.S.Half)
    if node.size == 1 and kind in FUNCTIONS and not first.is_number:
        return _SYMPY_FUNCTIONS[kind](first, evaluate=False)
    if len(args) == 2:
        args = [_compact(arg) for arg in args]
    if kind == "min" and len(args) == 2 and kind_of(first) == "max" and len(first.operands) == 2:
        return op("clip", *first.operands, args[1], shape=node.shape)
    return op(kind, *args, shape=node.shape)


def _by_element(a: Expr, b: Expr, shape: nodes.Shape) -> Expr:
    a, b = sorted((_compact(a), _compact(b)), key=lambda side: shape_of(side) != SCALAR)
    if shape_of(a) == SCALAR:
        return algebra.add([algebra.scaled(a, b)], shape)
    (left, first), (right, second) = algebra.split(a), algebra.split(b)
    a, b = algebra.product(*first), algebra.product(*second)
    return left * right * op("times", a, b, shape=shape)


def _total(expr: Expr) -> Expr:
    """sum(a .* b) is a'b for vectors and tr(a'b) for matrices, and sum(a.^2) is ‖a‖^2."""
    if algebra.is_zero(expr):
        return algebra.ZERO
    if table := algebra.entries(expr):
        return sympy.Add(*(entry for row in table for entry in row))
    scalar, factors = algebra.split(expr)
    whole = algebra.product(*factors)
    if kind_of(whole) == "raised" and whole.operands[1] == 2:
        base = whole.operands[0]
        if base.is_Add or min(shape_of(base)) > 1:
            return scalar * op("norm", base) ** 2
        whole = op("times", base, base)
    if kind_of(whole) == "times":
        a, b = whole.operands
        sides = (a, algebra.transpose(b)) if shape_of(a)[0] == 1 else (algebra.transpose(a), b)
        return scalar * algebra.trace(algebra.product(*sides))
    if kind_of(whole) == "diagonal":
        return scalar * algebra.trace(whole.operands[0])
    return scalar * op("sum", whole)
