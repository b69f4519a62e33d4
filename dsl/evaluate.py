"""The one tree walker, and its two simplest uses: substitution and NumPy evaluation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.nodes import Node, Operand, lift, rebuild, spread, walk

Value = TypeVar("Value")

SMALL_BATCH = 2048  # points that are always evaluated at once
MOST_ENTRIES = 4_000_000  # of intermediate values held at once


class Backend(Protocol[Value]):
    def constant(self, node: Node) -> Value:
        """A node that has a value."""

    def apply(self, node: Node, args: Sequence[Value]) -> Value:
        """Any other node, given its arguments."""


def lower(
    roots: Sequence[Node], backend: Backend[Value], known: Mapping[Node, Value]
) -> dict[Node, Value]:
    """Every node under the roots in the back end's terms. `known` must cover their symbols."""
    values = dict(known)
    for node in walk(roots, lambda node: node in known or node.value is not None):
        if node in known:
            continue
        if node.value is not None:
            values[node] = backend.constant(node)
        elif node.op == "symbol":
            raise KeyError(f"no value was given for {node.data}")
        else:
            values[node] = backend.apply(node, [values[arg] for arg in node.args])
    return values


def parts(variable: Node) -> Iterator[tuple[Node, slice]]:
    """The symbols in a stack of them, such as a problem's whole state, each with its rows."""
    first = 0
    for part in _symbols_in(variable):
        yield part, slice(first, first + part.shape[0])
        first += part.shape[0]


def _symbols_in(variable: Node) -> list[Node]:
    if variable.op == "stack":
        return [symbol for block in variable.args for symbol in _symbols_in(block)]
    return [variable] if variable.size else []


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Operand]) -> list[Node]:
    """The roots with symbols, or stacks of symbols, replaced all at once."""
    new: dict[Node, Node] = {}
    for variable, replacement in replacements.items():
        whole = spread(lift(replacement), variable.shape)
        new.update((part, whole[rows]) for part, rows in parts(variable))
    replaced = frozenset(new)
    for node in walk(roots, lambda node: replaced.isdisjoint(node.symbols)):
        if node not in new:
            new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return [new[root] for root in roots]


def exchanged(root: Node, params: Mapping[Node, Node]) -> Node:
    """With other nodes in place of these params. What their values simplified stays simplified."""
    new = dict(params)
    for node in walk([root], lambda node: node.literal or node in params):
        if node not in new:
            new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return new[root]


def split_inputs(inputs: Mapping[Node, Any]) -> dict[Node, Any]:
    """Arrays of shape (..., rows, columns) for variables, as arrays for their symbols."""
    return {
        part: value[..., rows, :]
        for variable, value in inputs.items()
        for part, rows in parts(variable)
    }


def trace(roots: Sequence[Node], inputs: Mapping[Node, Array]) -> dict[Node, Array]:
    """The NumPy value of every node under the roots. Undefined entries are NaN."""
    with np.errstate(all="ignore"):
        return lower(roots, NUMPY, split_inputs(inputs))


def evaluate(roots: Sequence[Node], inputs: Mapping[Node, Array]) -> list[Array]:
    """The roots at inputs of shape (..., rows, columns), each broadcast to the whole batch."""
    batch = np.broadcast_shapes(*(value.shape[:-2] for value in inputs.values()))
    if (points := math.prod(batch)) > SMALL_BATCH:
        work = points * sum(n.size for n in walk(roots, lambda n: not n.symbols) if n.symbols)
        if (pieces := min(work // MOST_ENTRIES, points * 4 // SMALL_BATCH, max(batch))) > 1:
            return _in_pieces(roots, inputs, batch, pieces)
    values = trace(roots, inputs)
    return [np.broadcast_to(values[root], (*batch, *root.shape)) for root in roots]


def _in_pieces(
    roots: Sequence[Node], inputs: Mapping[Node, Array], batch: tuple[int, ...], pieces: int
) -> list[Array]:
    """Along the longest axis, since a large batch of intermediate values takes gigabytes."""
    axis = batch.index(max(batch)) - len(batch) - 2
    split = [
        np.array_split(v, pieces, axis) if v.ndim >= -axis and v.shape[axis] > 1 else [v] * pieces
        for v in inputs.values()
    ]
    found = [
        evaluate(roots, dict(zip(inputs, own, strict=True))) for own in zip(*split, strict=True)
    ]
    return [np.concatenate(parts, axis) for parts in zip(*found, strict=True)]


def culprit(root: Node, inputs: Mapping[Node, Array]) -> Node | None:
    """The operation that makes the root NaN or infinite at one point; None if it is finite."""
    values = trace([root], inputs)

    def broken(node: Node) -> bool:
        return not np.isfinite(values.get(node, node.value)).all()  # type: ignore[arg-type]

    node = root
    if not broken(node):
        return None
    while True:
        suspects = node.args
        if node.op == "where":
            taken = values.get(suspects[0], suspects[0].value) != 0
            suspects = suspects[1:2] * bool(np.any(taken)) + suspects[2:] * (not np.all(taken))
        if (deeper := next(filter(broken, suspects), None)) is None:
            return node
        node = deeper
