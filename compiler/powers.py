"""Takes a utility apart: a sum into its terms, and a term into powers of linear parts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.dependence import MOST_TERMS, additive_terms
from dslc.dsl import nodes
from dslc.dsl.arrays import ELEMENTWISE
from dslc.dsl.degree import degree, depends
from dslc.dsl.nodes import SCALAR, Node, apply

MOST_DEPTH = 8


@dataclass(frozen=True)
class Power:
    base: Node  # linear in the controls
    exponent: float
    is_guarded: bool  # the term has no value where the base is negative


def scalar_terms(payment: Node, *variables: Node) -> list[tuple[Node, Node]]:
    """As `additive_terms`, with `sum(log(c))` and `w'*sqrt(c)` written out too."""
    terms = []
    for factor, term in additive_terms(payment, *variables):
        if term.op in ("sum", "matmul") and (size := term.args[0].size) <= MOST_TERMS:
            products = ([_entry(arg, i, 0) for arg in term.args] for i in range(size))
            whole = nodes.total(p[0] * p[1] if term.op == "matmul" else p[0] for p in products)
            terms += additive_terms(factor * whole, *variables)
        else:
            terms.append((factor, term))
    return terms


def _entry(node: Node, i: int, depth: int) -> Node:
    """Taken inside whatever works by element."""
    node = nodes.unnamed(node)
    if node.shape == SCALAR:
        return node
    is_flipped = node.op == "transpose" and min(node.shape) == 1
    if node.value is not None or depth > MOST_DEPTH or not (is_flipped or node.op in ELEMENTWISE):
        return nodes.gather(node, np.array([[i]]))
    return apply(node.op, *(_entry(arg, i, depth + 1) for arg in node.args))


def powers(term: Node, u: Node) -> list[Power] | None:
    """The factors that hold a control, of the term or of what it is the logarithm of."""
    is_log = term.op == "log"
    found = list(_powers(term.args[0] if is_log else term, u, 1.0, is_log, 0))
    return None if None in found else [power for power in found if power]


def _powers(
    node: Node, u: Node, exponent: float, is_guarded: bool, depth: int
) -> Iterator[Power | None]:
    node = nodes.unnamed(node)
    if not depends(node, u):
        return
    a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
    if degree(node, u) <= 1:
        yield Power(node, exponent, is_guarded)
    elif depth > MOST_DEPTH:
        yield None
    elif node.op in ("mul", "div"):
        is_guarded = is_guarded and not (depends(a, u) and depends(b, u))
        yield from _powers(a, u, exponent, is_guarded, depth + 1)
        yield from _powers(b, u, exponent if node.op == "mul" else -exponent, is_guarded, depth + 1)
    elif node.op == "sqrt" or (node.op == "pow" and b.value is not None):
        own = 0.5 if node.op == "sqrt" else float(b)
        is_guarded = own % 1 != 0 or (is_guarded and own % 2 == 1)
        yield from _powers(a, u, exponent * own, is_guarded, depth + 1)
    else:
        yield None


def bends_one_way(found: list[Power], is_log: bool) -> bool:
    """Whether the term is convex, or concave, wherever its bases are positive."""
    exponents = np.array([power.exponent for power in found])
    is_concave = (exponents > 0).all() and (is_log or exponents.sum() < 1)
    return bool(is_concave or (exponents < 0).all())
