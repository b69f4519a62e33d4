"""Computes what a kernel is told at each step: whatever depends on the time alone.

Most of that work, for a large policy, is its matrices' polynomials in time. The steps in one piece
share their coefficients, so one matrix product takes the place of Horner's rule.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.evaluate import evaluate, lower, split_inputs
from dslc.dsl.nodes import Node

LARGE = 256  # entries of a polynomial, from which arithmetic outweighs Python
ENTRY_SECONDS = 3e-9


@dataclass(frozen=True, eq=False)
class _Polynomial:
    variable: Node
    piece: Node
    tables: list[Array]  # for each power, a row for each piece

    def at(self, inputs: Mapping[Node, Array]) -> Array:
        variable, piece = (a.ravel() for a in evaluate([self.variable, self.piece], inputs))
        powers = variable[:, None] ** np.arange(len(self.tables))
        pieces = np.clip(piece, 0, len(self.tables[0]) - 1).astype(int)
        found = np.empty((len(pieces), self.tables[0].shape[1]))
        for row in np.unique(pieces):
            found[pieces == row] = powers[pieces == row] @ [table[row] for table in self.tables]
        return found[..., None]


def _polynomial(node: Node) -> _Polynomial | None:
    """If the node is (... (lookup * s + lookup) * s ...) + lookup, all in the same row."""
    lookups, variables = [], set()
    while node.op == "add" and node.args[0].op == "mul" and node.args[1].op == "lookup":
        lookups.append(node.args[1])
        node, variable = node.args[0].args
        variables.add(variable)
    if node.op != "lookup" or len(variables) != 1 or variable.size != 1:
        return None
    lookups.append(node)
    if len({(lookup.args[1], lookup.args[0].shape) for lookup in lookups}) > 1:
        return None
    return _Polynomial(variable, node.args[1], [lookup.args[0].array for lookup in lookups])


class Schedule:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.width = sum(int(pattern.sum()) for pattern in program.timed.values())

    @cached_property
    def _polynomials(self) -> dict[Node, _Polynomial]:
        def large(node: Node) -> _Polynomial | None:
            return _polynomial(node) if node.size >= LARGE and node.symbols else None

        order = nodes.walk(self.program.timed, lambda node: not node.symbols or bool(large(node)))
        return {node: found for node in order if (found := large(node))}

    @cached_property
    def row_seconds(self) -> float:
        order = nodes.walk(self.program.timed, lambda n: not n.symbols or n in self._polynomials)
        return ENTRY_SECONDS * sum(node.size for node in order if node.symbols)

    def rows(self, values: Mapping[Node, Array]) -> Array:
        """As `Program.schedule`."""
        if not self._polynomials:
            return self.program.schedule(values)
        inputs = {symbol: value.reshape(len(value), -1, 1) for symbol, value in values.items()}
        known = {node: polynomial.at(inputs) for node, polynomial in self._polynomials.items()}
        found = lower(list(self.program.timed), NUMPY, split_inputs(inputs) | known)
        timed = self.program.timed.items()
        return np.hstack([found[n].mT.reshape(-1, n.size)[:, _kept(kept)] for n, kept in timed])


def _kept(pattern: NDArray[np.bool_]) -> slice | NDArray[np.bool_]:
    return slice(None) if pattern.all() else pattern.T.ravel()
