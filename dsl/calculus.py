"""Derivatives of nodes, as nodes. Vector expressions stay whole, so they read in matrix notation.

SymPy's own rules are not used here: they expand every component, and silently return 0 for some
matrix expressions. At a kink, the derivative is that of one side, or 0 for abs and norm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import CONDITIONS, ELEMENTWISE
from dslc.dsl.degree import degrees
from dslc.dsl.evaluate import parts
from dslc.dsl.nodes import SCALAR, Node, apply, where

_FLAT = (*CONDITIONS, "sign", "floor", "locate", "lookup")

# The slope of f(a), from a and f(a).
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "exp": lambda a, f: f,
    "log": lambda a, f: 1 / a,
    "sqrt": lambda a, f: 0.5 / f,
    "abs": lambda a, f: apply("sign", a),
    "erf": lambda a, f: 2 / math.sqrt(math.pi) * apply("exp", -(a**2)),
    "sin": lambda a, f: apply("cos", a),
    "cos": lambda a, f: -apply("sin", a),
    "tan": lambda a, f: 1 + f**2,
    "asin": lambda a, f: 1 / apply("sqrt", 1 - a**2),
    "acos": lambda a, f: -1 / apply("sqrt", 1 - a**2),
    "atan": lambda a, f: 1 / (1 + a**2),
    "sinh": lambda a, f: apply("cosh", a),
    "cosh": lambda a, f: apply("sinh", a),
    "tanh": lambda a, f: 1 - f**2,
}


def _slope(node: Node, i: int) -> Node:
    """Of an operation by element in its argument i; a scalar, or of the node's shape."""
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add" | "sub" | "neg":
            return nodes.number(1 if node.op == "add" or (node.op, i) == ("sub", 0) else -1)
        case "mul":
            return a if i else b
        case "div":
            return -node / b if i else 1 / b
        case "pow" if i:
            return node * apply("log", a)
        case "pow":
            lower = nodes.number(b.array - 1) if b.op == "number" else b - 1
            return b if nodes.vanishes(lower) or nodes.vanishes(b) else b * a**lower
        case "atan2":
            return (-a if i else b) / (a**2 + b**2)
        case "min" | "max":
            first_wins = apply("le", a, b) if node.op == "min" else apply("le", b, a)
            return apply("not", first_wins) if i else first_wins
        case "where":
            return apply("ne", a, 0) if i == 1 else apply("eq", a, 0)
    return _SLOPES[node.op](a, node)


def _varying(root: Node, symbols: frozenset[Node]) -> list[Node]:
    """The nodes through which the root depends smoothly on the symbols, arguments first."""

    def flat(node: Node) -> bool:
        return node.op in _FLAT or symbols.isdisjoint(node.symbols)

    live: dict[Node, None] = {}
    for node in nodes.walk([root], flat):
        smooth = node.args[1:] if node.op == "where" else node.args
        if not flat(node) and (not smooth or any(arg in live for arg in smooth)):
            live[node] = None
    return list(live)


def gradient(scalar: Node, variable: Node) -> Node:
    """A column with the shape of `variable`, which is a symbol or a stack of them."""
    order = _varying(scalar, variable.symbols)
    live = set(order)
    # Under a branch that is not taken, zero times an undefined slope must stay zero.
    guarded: set[Node] = set()
    weights = {scalar: nodes.number(1)}
    for node in reversed(order):
        if node not in weights:
            continue
        if node in guarded or node.op in ("where", "min", "max"):
            guarded.update(node.args)
        for i, arg in enumerate(node.args):
            if arg in live and (node.op, i) != ("where", 0):
                pulled = _pull_back(node, i, weights[node], node in guarded)
                weights[arg] = weights[arg] + pulled if arg in weights else pulled
    return nodes.stack(weights.get(part, nodes.zeros(*part.shape)) for part, _ in parts(variable))


def _pull_back(node: Node, i: int, weight: Node, guarded: bool) -> Node:
    """The share of a node's weight that goes to its argument i, in that argument's shape."""
    arg, a, b = node.args[i], node.args[0], node.args[-1]
    if node.op in ELEMENTWISE:
        pulled = _times(weight, _slope(node, i), guarded)
        return pulled if arg.shape == node.shape else apply("sum", pulled)
    match node.op:
        case "named":
            return weight
        case "transpose":
            return _flipped(weight)
        case "matmul":
            return _flipped(a) @ weight if i else weight @ _flipped(b)
        case "gather":
            return _scattered(weight, node)
        case "stack":
            first = sum(block.shape[0] for block in node.args[:i])
            return weight[first : first + arg.shape[0]]
        case "diag":
            return nodes.gather(weight, np.arange(a.size)[:, None] * (a.size + 1))
        case "sum":
            return nodes.spread(weight, a.shape)
        case "prod":
            entries = nodes.reshape(a, a.size)
            others = (
                apply("prod", entries[np.delete(np.arange(a.size), j)]) for j in range(a.size)
            )
            return weight * nodes.reshape(nodes.stack(others), *a.shape)
        case "smallest" | "largest":
            winners = apply("eq", a, node)
            return weight * winners / apply("sum", winners)
        case "norm":
            return weight * where(apply("lt", 0, node), a / node, 0)
        case "inv":
            return -(node.T @ weight @ node.T)
    assert node.op == "chol"
    size = node.shape[0]
    middle = (node.T @ weight) * (np.tril(np.ones((size, size))) - np.eye(size) / 2)
    pulled = apply("inv", node).T @ middle @ apply("inv", node)
    return (pulled + pulled.T) / 2


def _times(weight: Node, slope: Node, guarded: bool) -> Node:
    if slope.size == 1 and nodes.is_literal(slope, -1):
        return -weight
    if weight.op == "gather" and weight.args[0].shape == SCALAR and slope.shape == weight.shape:
        weight = weight.args[0]
    if guarded and slope.value is None and weight.value is None:
        return where(apply("ne", weight, 0), weight * slope, 0)
    return weight * slope


def _flipped(node: Node) -> Node:
    """The transpose, written as people do: (x'A)' is A'x."""
    if node.op == "matmul" and node.shape != SCALAR and node.args[0].op == "transpose":
        return node.args[1].T @ node.args[0].T
    return node.T


def _scattered(weight: Node, gather: Node) -> Node:
    """Adds each entry of the weight to the place that it was gathered from."""
    source, places = gather.args[0], gather.data.ravel()
    if source.size == 1:
        return apply("sum", weight)
    if np.bincount(places).max() > source.size:  # a round for each entry, not for each repeat
        flat = nodes.reshape(weight, weight.size)
        sums = (apply("sum", flat[np.flatnonzero(places == i)]) for i in range(source.size))
        return nodes.reshape(nodes.stack(sums), *source.shape)
    padded = nodes.stack([nodes.reshape(weight, weight.size), 0.0])
    result, left = nodes.zeros(*source.shape), np.arange(len(places))
    while len(left):  # once, unless an entry was gathered several times
        targets, first = np.unique(places[left], return_index=True)
        origins = np.full(source.size, len(places))
        origins[targets] = left[first]
        result, left = (
            result + nodes.gather(padded, origins.reshape(source.shape)),
            np.delete(left, first),
        )
    return result


def jacobian(vector: Node, variable: Node) -> Node:
    """A row for each entry of `vector` and a column for each entry of `variable`."""
    return nodes.beside((_Jacobians(part).of(vector) for part, _ in parts(variable)), vector.size)


class _Jacobians:
    """Forward, one matrix for each vector on the way; anything else goes a row at a time."""

    def __init__(self, symbol: Node) -> None:
        self.symbol = symbol
        self.found = {symbol: nodes.number(np.eye(symbol.size))}
        self.live: set[Node] = set()

    def of(self, root: Node) -> Node:
        order = _varying(root, self.symbol.symbols)
        self.live.update(order)
        for node in order:
            if min(node.shape) == 1 and node is not self.symbol:
                whole = self._whole(node)
                self.found[node] = nodes.stack(self._rows(node)) if whole is None else whole
        return self._known(root, root.size)

    def _known(self, node: Node, rows: int) -> Node:
        if node not in self.live:
            return nodes.zeros(rows, self.symbol.size)
        return self.found[node] if node.size == rows else self.found[node][[0] * rows]

    def _whole(self, node: Node) -> Node | None:
        if any(arg in self.live and min(arg.shape) > 1 for arg in node.args):
            return None
        a, b, rows = node.args[0], node.args[-1], node.size
        match node.op:
            case "named" | "transpose":
                return self._known(a, rows)
            case "neg" | "add" | "sub":
                return apply(node.op, *(self._known(arg, rows) for arg in node.args))
            case "stack":
                return nodes.stack(self._known(arg, arg.size) for arg in node.args)
            case "gather":
                return self._known(a, a.size)[node.data.ravel()]
            case "sum":
                return nodes.number(np.ones((1, a.size))) @ self._known(a, a.size)
            case "matmul":
                sides = [(a, b), (b.T, a)]
                return nodes.total(m @ self.found[v] for m, v in sides if v in self.live)
            case "where":
                condition = nodes.reshape(a, a.size)[[*range(a.size)] * (rows // a.size)]
                chosen = nodes.beside([condition] * self.symbol.size)
                return where(chosen, self._known(node.args[1], rows), self._known(b, rows))
            case "div" if b not in self.live and b.size == 1:
                return self._known(a, rows) / b
            case op if op in ELEMENTWISE:
                varying = [i for i, arg in enumerate(node.args) if arg in self.live]
                return nodes.total(
                    self._scaled(_slope(node, i), node.args[i], rows) for i in varying
                )
        return None

    def _scaled(self, slope: Node, arg: Node, rows: int) -> Node:
        if slope.size == 1:
            return slope * self._known(arg, rows)
        column = nodes.reshape(slope, rows) if slope.shape[1] > 1 else slope
        return (column if arg.size == 1 else apply("diag", column)) @ self.found[arg]

    def _rows(self, node: Node) -> Iterator[Node]:
        (varies,) = degrees([node], {self.symbol: 1.0})
        for i, entry_degree in enumerate(varies.flat):
            entry = nodes.gather(node, np.array([[i]])) if entry_degree > 0 else nodes.zeros()
            yield gradient(entry, self.symbol).T
