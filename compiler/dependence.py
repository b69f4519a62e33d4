"""Which states an expression really depends on, once its terms have cancelled.

Probing at a few points can show that it depends on a state. Only multiplying out can show that it
does not.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dslc.dsl.arrays import ELEMENTWISE, NUMPY
from dslc.dsl.evaluate import lower, split_inputs, trace
from dslc.dsl.nodes import Node, apply, number

CANCELLED = 1e-13  # a sum this small beside its terms is rounding
MOST_PRODUCTS = 2_000_000
MOST_TERMS = 2_000

Monomial = tuple[int, ...]  # atoms in order, repeated for powers; ~atom is its reciprocal
Polynomial = dict[Monomial, float]


def probed_dependence(roots: Sequence[Node], x: Node) -> set[int]:
    """Entries of x that the roots surely depend on."""
    return {int(i) for moved in probed_moves(roots, x) for i in np.flatnonzero(moved.any(1))}


def probed_moves(roots: Sequence[Node], x: Node) -> list[NDArray[np.bool_]]:
    """For each root, whether each entry of x surely moves each of its rows: [entry, row]."""
    random = np.random.default_rng(0)
    symbols = sorted({s for root in roots for s in root.symbols} - x.symbols, key=lambda s: s.data)
    inputs = {symbol: random.uniform(0.3, 0.9, symbol.shape) for symbol in symbols}
    moves = np.vstack([np.zeros(x.size), np.diag(random.uniform(0.5, 1.5, x.size))])
    inputs[x] = (random.uniform(0.3, 0.9, x.size) + moves)[..., None]
    values = trace(roots, inputs)
    largest = max(float(np.nan_to_num(np.abs(v), posinf=0).max(initial=0)) for v in values.values())
    with np.errstate(invalid="ignore"):
        return [
            (np.abs(values[root][1:] - values[root][0]) > 1e-9 * largest).any(2)
            if root.symbols & x.symbols
            else np.zeros((x.size, root.shape[0]), bool)
            for root in roots
        ]


def possible_dependence(roots: Sequence[Node], x: Node) -> set[int]:
    """Entries of x that the roots may depend on; they surely depend on no others."""
    roots = [root for root in roots if root.symbols & x.symbols]
    expansion = _Expansion()
    known = split_inputs({x: _filled(x, (expansion.atom({i}) for i in range(x.size)))})
    for symbol in {s for root in roots for s in root.symbols} - x.symbols:
        known[symbol] = _filled(symbol, (expansion.atom(set()) for _ in range(symbol.size)))
    try:
        values = lower(roots, expansion, known)
    except _TooLarge:
        return set(range(x.size))
    return expansion.held(entry for root in roots for entry in values[root].flat)


class _TooLarge(Exception):
    pass


def _filled(node: Node, entries: Iterable[Polynomial]) -> Any:
    return np.fromiter(entries, object, node.size).reshape(node.shape)


def _cancelled(atoms: list[int]) -> Monomial:
    for atom in [atom for atom in atoms if atom < 0] if atoms and atoms[0] < 0 else ():
        if ~atom in atoms:
            atoms.remove(atom)
            atoms.remove(~atom)
    return tuple(atoms)


def _constant(value: float) -> Polynomial:
    return {(): value} if value else {}


class _Expansion:
    """The back end whose entries are polynomials. Whatever is no polynomial becomes an atom."""

    def __init__(self) -> None:
        self.atoms: list[set[int]] = []  # the entries of x inside each
        self.products = 0

    def atom(self, inside: set[int]) -> Polynomial:
        self.atoms.append(inside)
        return {(len(self.atoms) - 1,): 1.0}

    def held(self, entries: Iterable[Polynomial]) -> set[int]:
        atoms = {atom for entry in entries for monomial in entry for atom in monomial}
        return set().union(*(self.atoms[max(atom, ~atom)] for atom in atoms))

    def constant(self, node: Node) -> Any:
        values = node.array.ravel().tolist()
        return _filled(
            node, (_constant(v) if math.isfinite(v) else self.atom(set()) for v in values)
        )

    def apply(self, node: Node, args: Sequence[Any]) -> Any:
        if node.op in ("named", "transpose", "gather", "stack"):
            return NUMPY.apply(node, args)
        if node.op in ELEMENTWISE:
            return _filled(node, (self._entry(node.op, *row) for row in np.broadcast(*args)))
        first, (rows, columns) = args[0], node.shape
        places = [(i, j) for i in range(rows) for j in range(columns)]
        match node.op:
            case "matmul":
                pairs = (zip(first[i], args[1][:, j], strict=True) for i, j in places)
                return _filled(node, map(self._sum_of_products, pairs))
            case "diag":
                return _filled(node, (first[i, 0] if i == j else {} for i, j in places))
            case "sum":
                return _filled(node, [self._sum_of_products((e, {(): 1.0}) for e in first.flat)])
        inside = self.held(entry for arg in args for entry in arg.flat)
        return _filled(node, (self.atom(inside) for _ in places))

    def _entry(self, op: str, *args: Polynomial) -> Polynomial:
        a, b = args[0], args[-1]
        one, minus = _constant(1), _constant(-1)
        known = b.get((), 0.0) if b.keys() <= {()} else None
        match op:
            case "add" | "sub":
                return self._sum_of_products([(a, one), (b, one if op == "add" else minus)])
            case "neg" | "mul":
                return self._sum_of_products([(a, b if op == "mul" else minus)])
            case "div":
                inverse = {tuple(~atom for atom in m): 1 / value for m, value in b.items()}
                return self._sum_of_products(
                    [(a, inverse if len(b) == 1 else self.atom(self.held([b])))]
                )
            case "pow" if known is not None and known in range(9):
                for _ in range(int(known)):
                    one = self._sum_of_products([(one, a)])
                return one
            case "where":
                gap = self._entry("sub", args[1], b)
                return self._sum_of_products([(b, one), (a, gap)])  # a condition is 0 or 1
        return self.atom(self.held(args))

    def _sum_of_products(self, pairs: Iterable[tuple[Polynomial, Polynomial]]) -> Polynomial:
        sums: dict[Monomial, float] = defaultdict(float)
        sizes: dict[Monomial, float] = defaultdict(float)
        for a, b in pairs:
            self.products += len(a) * len(b)
            if self.products > MOST_PRODUCTS:
                raise _TooLarge
            for left, first in a.items():
                for right, second in b.items():
                    monomial = _cancelled(sorted(left + right))
                    sums[monomial] += first * second
                    sizes[monomial] += abs(first * second)
        return {m: value for m, value in sums.items() if not abs(value) <= CANCELLED * sizes[m]}


def additive_terms(scalar: Node, *variables: Node) -> list[tuple[Node, Node]]:
    """The sum as pairs of a factor, which holds none of the variables, and a term."""
    symbols = frozenset().union(*(variable.symbols for variable in variables))
    terms: list[tuple[Node, Node]] = []
    pending = [(number(1), scalar)]
    while pending:
        factor, node = pending.pop()
        opens = node.symbols & symbols and len(terms) + len(pending) < MOST_TERMS
        op = node.op if opens else ""
        a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
        if op in ("add", "sub"):
            pending += [(factor if op == "add" else -factor, b), (factor, a)]
        elif op in ("neg", "named"):
            pending.append((-factor if op == "neg" else factor, a))
        elif op == "mul" and not a.symbols & symbols:
            pending.append((factor * a, b))
        elif op in ("mul", "div") and not b.symbols & symbols:
            pending.append((apply(op, factor, b), a))
        else:
            terms.append((factor, node))
    return terms
