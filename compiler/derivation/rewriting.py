"""Rewrites nodes into the forms that templates and matrices are read from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import ELEMENTWISE
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node

DEEPEST = 20  # operations that a subscript is taken through
MOST_SCATTERED = 4
MOST_SUMMANDS = 10_000  # a sum that shares its parts could unfold into far more


def rewritten(root: Node, variable: Node, rule: Callable[[Node], Node]) -> Node:
    """With the rule applied, arguments first, to each node that holds the variable."""
    new: dict[Node, Node] = {}
    for node in nodes.walk([root], lambda node: variable.symbols.isdisjoint(node.symbols)):
        if not variable.symbols.isdisjoint(node.symbols):
            new[node] = rule(nodes.rebuild(node, [new.get(arg, arg) for arg in node.args]))
    return new.get(root, root)


def polynomial(root: Node, variable: Node) -> Node:
    """A node that today's params make a polynomial, written as one: u^p as u^2, a*log(x) as 0."""

    def rule(node: Node) -> Node:
        if node.op == "pow" and node.args[1].value is not None:
            return node.args[0] ** nodes.number(node.args[1].array)
        absent = node.op in ("mul", "matmul") and any(map(nodes.vanishes, node.args))
        return nodes.zeros(*node.shape) if absent and degree_of_factors(node) > 2 else node

    def degree_of_factors(node: Node) -> float:
        return max(degree(arg, variable) for arg in node.args)

    return rewritten(root, variable, rule)


def by_component(root: Node, vector: Node, components: Sequence[Node]) -> Node:
    """With the vector replaced by scalars, and f(u)[i] read as f(u[i])."""
    whole = nodes.stack(components)

    @functools.cache
    def entry(node: Node, place: int, depth: int) -> Node:
        if node.size == 1:
            return node
        if node.op in ELEMENTWISE and depth < DEEPEST and node.symbols & whole.symbols:
            return nodes.apply(node.op, *(entry(arg, place, depth + 1) for arg in node.args))
        return nodes.gather(node, np.array([[place]]))

    def rule(node: Node) -> Node:
        is_entry = node.op == "gather" and node.size == 1
        return entry(node.args[0], int(node.data[0, 0]), 0) if is_entry else node

    return rewritten(substitute([root], {vector: whole})[0], whole, rule)


def column(matrix: Node, i: int) -> Node:
    """Taken inside sums and products, so that what remains reads in matrix notation."""

    @functools.cache
    def of(node: Node, depth: int) -> Node:
        if node.size == 1:
            return node
        if depth < DEEPEST and node.op in ("add", "sub", "neg", "mul", "div"):
            return nodes.apply(node.op, *(of(arg, depth + 1) for arg in node.args))
        if depth < DEEPEST and node.op == "stack":
            return nodes.stack(of(arg, depth + 1) for arg in node.args)
        if depth < DEEPEST and node.op == "matmul":
            return node.args[0] @ of(node.args[1], depth + 1)
        if node.op == "diag":
            return node.args[0][i] * nodes.number(np.eye(node.shape[0])[i])
        return node.T[i].T

    return of(matrix, 0)


def summands(root: Node) -> list[Node]:
    """The terms of a sum, in order, each with its sign."""
    terms: list[Node] = []
    pending = [(root, False)]
    while pending:
        node, is_negated = pending.pop()
        opens = node.symbols and len(terms) + len(pending) < MOST_SUMMANDS
        if opens and node.op in ("add", "sub", "neg"):
            pending.append((node.args[-1], is_negated != (node.op != "add")))
            pending += [(arg, is_negated) for arg in node.args[:-1]]
        else:
            terms.append(-node if is_negated else node)
    return terms


def restacked(vector: Node) -> Node:
    """A gradient comes as a sum of vectors that are mostly zeros. Many of them become one."""
    entries, others, merged = [nodes.zeros()] * vector.size, [], 0
    for term in summands(vector):
        sign, inner = (-1, term.args[0]) if term.op == "neg" else (1, term)
        padded = inner.args[0] if inner.op == "gather" else inner
        if padded is inner or padded.op != "stack" or not nodes.is_literal(padded.args[-1], 0):
            others.append(term)
            continue
        for i in np.flatnonzero(inner.data < padded.size - padded.args[-1].size).tolist():
            entries[i] += sign * inner[i]
        merged += 1
    return nodes.total(others) + nodes.stack(entries) if merged > MOST_SCATTERED else vector


def at_zero(node: Node, *variables: Node) -> Node:
    return substitute([node], dict.fromkeys(variables, 0.0))[0]


def monomial(node: Node, variables: Sequence[Node], *factors: Node) -> Node:
    """In a scalar polynomial of the variables, the coefficient of the product of `factors`."""
    for i, factor in enumerate(factors):
        node = gradient(node, factor) / (1 + factors[:i].count(factor))
    return at_zero(node, *variables)
