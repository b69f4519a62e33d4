"""Recognises a function of one positive variable that is made of straight pieces.

So `max(K - S, 0)`, `if(S < K, K - S, 0)` and `(abs(K - S) + K - S)/2` are one payoff.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, CONDITIONS, Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import Degrees
from dslc.dsl.evaluate import evaluate, lower
from dslc.dsl.nodes import Node

MOST_PIECES = 200
_BENDS = ("abs", "min", "max", "smallest", "largest")
_STEPS = (*CONDITIONS, "sign", "locate")


@dataclass(frozen=True)
class Piece:
    """offset + slope x, for x from `first` to `last`."""

    first: float
    last: float
    offset: float
    slope: float


def straight_pieces(scalar: Node, x: Node) -> list[Piece] | None:
    """From 0 to infinity, with equal neighbours joined; None if it is not such a function."""
    with np.errstate(invalid="ignore"):
        degrees = lower([scalar], _DegreesOfPieces(), {x: np.ones((1, 1))})
    if degrees[scalar].item() > 1:
        return None
    knots = np.zeros(1)
    # Arguments come first, so each switch is straight between the knots found before it.
    for node in nodes.walk([scalar], lambda node: node.value is not None):
        if node.value is None and (switch := _switch(node)) is not None:
            offsets, slopes = _lines(switch, x, knots)
            with np.errstate(all="ignore"):
                roots = -offsets / slopes
            inside = (roots > knots[:, None]) & (roots < np.append(knots[1:], np.inf)[:, None])
            knots = np.union1d(knots, roots[inside])
            knots = knots[np.append(True, np.diff(knots) > 1e-12 * knots[1:])]
            if len(knots) > MOST_PIECES:
                return None
    return _joined(knots, *(part[:, 0] for part in _lines(scalar, x, knots)))


class _DegreesOfPieces(Degrees):
    def apply(self, node: Node, args: Sequence[Array]) -> Array:
        highest = max(arg.max() for arg in args)
        if node.op in (*_BENDS, *_STEPS) and highest <= 1:
            return np.full(node.shape, max(highest, 0.0) if node.op in _BENDS else 0.0)
        return super().apply(node, args)


def _switch(node: Node) -> Node | None:
    """A column with a zero wherever the node may bend or step."""
    if node.op in (*COMPARISONS, "min", "max"):
        gaps = node.args[0] - node.args[1]
    elif node.op in ("abs", "sign"):
        gaps = node.args[0]
    elif node.op in ("locate", "smallest", "largest"):
        a, b = (nodes.reshape(arg, arg.size) for arg in (node.args[0], node.args[-1]))
        gaps = nodes.stack(a - b[i] for i in range(b.size))
    else:
        return None
    return nodes.reshape(gaps, gaps.size)


def _lines(column: Node, x: Node, knots: Array) -> tuple[Array, Array]:
    """The offsets and slopes of its entries, with a row for the piece after each knot."""
    middles = np.append((knots[:-1] + knots[1:]) / 2, 2 * knots[-1] or 1.0)[:, None]
    found = evaluate([column, jacobian(column, x)], {x: middles[..., None]})
    values, slopes = (part[..., 0] for part in found)
    offsets = values - slopes * middles
    return np.where(np.abs(offsets) <= 1e-14 * np.abs(values), 0.0, offsets), slopes


def _joined(knots: Array, offsets: Array, slopes: Array) -> list[Piece]:
    pieces: list[Piece] = []
    ends = itertools.pairwise([*knots.tolist(), math.inf])
    for (first, last), offset, slope in zip(ends, offsets.tolist(), slopes.tolist(), strict=True):
        if pieces and np.allclose([offset, slope], [pieces[-1].offset, pieces[-1].slope], 1e-12, 0):
            first = pieces.pop().first
        pieces.append(Piece(first, last, offset, slope))
    return pieces
