"""Draws and expectations of a jump's size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dslc.compiler.timing import breaks_in
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Law
from dslc.dsl.nodes import Node

SMOOTH_POINTS = 16  # for each entry of the size, where the integrand is no polynomial
MOST_POINTS = 256
PANEL_POINTS = 8


def draw(law: Law, source: Node) -> Node:
    """The size, from standard normals for a normal law and from uniforms on (0, 1) otherwise."""
    first, last = law.arguments[0], law.arguments[-1]
    match law.kind:
        case "normal":
            return first + last * source
        case "uniform":
            return first + (last - first) * source
        case "exponential":
            return -first * nodes.apply("log", source)
    size, reached = nodes.spread(first[0], source.shape), last[0]
    for i in range(1, first.size):
        size, reached = (
            nodes.where(nodes.apply("le", reached, source), first[i], size),
            reached + last[i],
        )
    return size


def gauss_points(law: Law, count: int) -> list[tuple[Node, Node]]:
    """Weights and sizes for one entry, exact to degree 2*count - 1; all outcomes of a choice."""
    first, last = law.arguments[0], law.arguments[-1]
    if law.kind == "choice":
        return [(last[i], nodes.spread(first[i], law.symbol.shape)) for i in range(first.size)]
    if law.kind == "normal":
        places, weights = np.polynomial.hermite_e.hermegauss(count)
        sizes = [first + last * place for place in places]
    elif law.kind == "uniform":
        places, weights = np.polynomial.legendre.leggauss(count)
        sizes = [first + (last - first) * ((place + 1) / 2) for place in places]
    else:
        places, weights = np.polynomial.laguerre.laggauss(count)
        sizes = [first * place for place in places]
    return list(zip(map(nodes.number, weights / weights.sum()), sizes, strict=True))


def outcomes(
    law: Law | None, order: float, smooth: int = SMOOTH_POINTS
) -> list[tuple[Node, dict[Node, Node]]]:
    """Weights, and replacements for the size, that average a polynomial of this degree exactly.

    An infinite `order` gives a rule of `smooth` points, which is not exact.
    """
    if law is None:
        return [(nodes.number(1), {})]
    entries = law.symbol.size
    count = int(max(order, 0)) // 2 + 1 if order < 2 * SMOOTH_POINTS else smooth
    points = gauss_points(law, count)
    if len(points) ** entries > MOST_POINTS and entries > 1:
        return _one_entry_at_a_time(law, points)
    return [
        (
            math.prod((weight for weight, _ in chosen), start=nodes.number(1)),
            {law.symbol: nodes.stack(size[i] for i, (_, size) in enumerate(chosen))},
        )
        for chosen in itertools.product(points, repeat=entries)
    ]


def _one_entry_at_a_time(
    law: Law, points: list[tuple[Node, Node]]
) -> list[tuple[Node, dict[Node, Node]]]:
    """Exact to degree 3, since the entries are independent."""
    mean = nodes.total(weight * size for weight, size in points)
    moved = [
        (weight, {law.symbol: mean + unit * (size - mean)})
        for unit in np.eye(law.symbol.size)
        for weight, size in points
    ]
    return [(nodes.number(1 - law.symbol.size), {law.symbol: mean}), *moved]


def is_averaged_exactly(law: Law | None, *integrands: Node) -> bool:
    if law is None or law.kind == "choice":
        return True
    highest = 3 if law.symbol.size > 2 else SMOOTH_POINTS // 2
    return all(degree(integrand, law.symbol) <= highest for integrand in integrands)


def dense_rule(
    law: Law, points: int, reach: float, integrands: Sequence[Node] = ()
) -> tuple[Array, Array]:
    """Weights, and sources for `draw`, for any function of a continuous scalar size, kinks and all.

    The points cover the normal score out to `reach` standard deviations, in panels that end
    wherever one of the integrands steps, bends or pulses.
    """
    score = nodes.symbol("score")
    source = score if law.kind == "normal" else (1 - nodes.apply("erf", score / math.sqrt(2))) / 2
    drawn = substitute(integrands, {law.symbol: draw(law, source)})
    scores, weights = panel_rule(breaks_in(drawn, score, -reach, reach), points)
    weights = weights * np.exp(-(scores**2) / 2)
    uniforms = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in scores])
    return weights / weights.sum(), scores if law.kind == "normal" else uniforms


def panel_rule(breaks: Array, points: int) -> tuple[Array, Array]:
    """About so many Gauss-Legendre places and their weights, with no panel across a break."""
    # Even the narrowest gap is cut finer as the points grow, so that a pole in it shows.
    cuts = breaks[:-1, None] + np.diff(breaks)[:, None] * np.linspace(0, 1, int(points**0.3))[:-1]
    edges = np.union1d(cuts, np.linspace(breaks[0], breaks[-1], points // PANEL_POINTS + 2))
    places, weights = np.polynomial.legendre.leggauss(PANEL_POINTS)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + places)).ravel(), (halves * weights).ravel()


def expectation(node: Node, law: Law | None, smooth: int = SMOOTH_POINTS) -> Node:
    """Over the size. Exact where the node is a polynomial in it, or the law is a choice."""
    if law is None or law.symbol not in node.symbols:
        return node
    rule = outcomes(law, degree(node, law.symbol), smooth)
    return nodes.total(weight * substitute([node], size)[0] for weight, size in rule)
