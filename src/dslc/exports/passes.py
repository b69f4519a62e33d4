"""Rewrites that leave only what a back end must write, in operations that every back end has."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

from dslc.dsl import nodes
from dslc.dsl.arrays import ELEMENTWISE, Indices
from dslc.dsl.nodes import Node, apply, where

Mask = NDArray[np.bool_]  # of a node's entries, row after row


def prepared(roots: Sequence[Node], native: Container[str] = ()) -> list[Node]:
    """`native` lists the factorisations that the back end has."""
    return _trimmed(_expanded(roots, native))


def varying(roots: Sequence[Node]) -> list[Node]:
    """The nodes that are not constant, arguments first."""
    return [node for node in nodes.walk(roots, lambda n: not n.symbols) if node.symbols]


def _expanded(roots: Sequence[Node], native: Container[str]) -> list[Node]:
    """Without `let`s, and with factorisations written out."""
    new: dict[Node, Node] = {}
    for node in varying(roots):
        args = [new.get(arg, arg) for arg in node.args]
        expand = {"inv": _inverse, "chol": _cholesky, "named": nodes.unnamed}.get(node.op)
        new[node] = expand(*args) if expand and node.op not in native else nodes.rebuild(node, args)
    return [new.get(root, root) for root in roots]


def _column(matrix: Node, j: int) -> Node:
    return matrix.T[j].T


def _inverse(matrix: Node) -> Node:
    """Gauss-Jordan. A pivot row is marked by a unit vector, since no index may vary."""
    size = matrix.shape[0]
    rows = nodes.beside([matrix, nodes.number(np.eye(size))])
    unused, places, pivots = nodes.number(np.ones(size)), np.arange(size, dtype=float), []
    for j in range(size):
        column = _column(rows, j)
        height = where(unused, apply("abs", column), -1)
        tallest = where(apply("eq", height, apply("largest", height)), places, size)
        pivot = apply("eq", places, apply("smallest", tallest))
        row = pivot.T @ rows / nodes.dot(pivot, column)
        rows, unused = rows - column @ row + pivot @ row, unused - pivot
        pivots.append(pivot.T)
    return nodes.stack(pivots) @ rows.T[size:].T


def _cholesky(matrix: Node) -> Node:
    size, rest, columns = matrix.shape[0], matrix, []
    for j in range(size):
        column = _column(rest, j) * (np.arange(size) >= j).astype(float)
        is_zero = apply("le", apply("abs", column[j]), 1e-14 * _column(matrix, j)[j])
        columns.append(where(is_zero, 0, column / apply("sqrt", column[j])))
        rest = rest - columns[-1] @ columns[-1].T
    return nodes.beside(columns)


def _needs(roots: Sequence[Node]) -> dict[Node, Mask]:
    """The entries of each node that reach a root."""
    needs = {root: np.ones(root.size, bool) for root in roots}
    for node in reversed(varying(roots)):
        if node.op not in (*ELEMENTWISE, "gather", "lookup"):
            needs[node][:] = True
        for arg in node.args:
            need = needs.setdefault(arg, np.zeros(arg.size, bool))
            if node.op == "gather":
                need[node.data.ravel()[needs[node]]] = True
            else:
                need |= needs[node] if node.op in ELEMENTWISE and arg.size > 1 else True
    return needs


def _trimmed(roots: Sequence[Node]) -> list[Node]:
    """Without unread entries. A grid's table also holds the value and gradient, for one."""
    needs = _needs(roots)
    kept: dict[Node, Node] = {}  # the whole node, or else a column of its needed entries

    def entries(node: Node, positions: Indices) -> Node:
        if node not in kept or node.size == 1:
            return kept.get(node, node) if node.size == 1 else nodes.gather(node, positions)
        return nodes.gather(kept[node], (np.cumsum(needs[node]) - 1)[positions])

    for node in varying(roots):
        shape = node.shape if needs[node].all() else (int(needs[node].sum()), 1)
        wanted = np.flatnonzero(needs[node]).reshape(shape)
        if node.op == "gather":
            picked = entries(node.args[0], node.data.ravel()[wanted])
            kept[node] = nodes.spread(picked, shape)
        elif node.op == "lookup":
            table = nodes.number(node.args[0].array[:, wanted.ravel()])
            kept[node] = nodes.lookup(table, kept[node.args[1]])
        elif node.op in ELEMENTWISE:
            kept[node] = apply(node.op, *(entries(arg, wanted) for arg in node.args))
        else:
            kept[node] = nodes.rebuild(node, [kept.get(arg, arg) for arg in node.args])
    return [kept.get(root, root) for root in roots]
