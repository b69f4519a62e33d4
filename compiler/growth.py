"""Finds noise that grows faster than its own state, as in dS = S^2 dW.

Such noise need not average out: this S has no drift, and yet its mean falls.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import CONDITIONS, Array
from dslc.dsl.degree import Degrees, degrees
from dslc.dsl.nodes import Node

_SLOW = (*CONDITIONS, "sign", "sin", "cos", "asin", "acos", "atan", "atan2", "tanh", "erf", "log")
_AS_FAST = ("abs", "floor", "min", "max", "smallest", "largest", "norm")


def wildly_shaken(problem: Problem) -> set[int]:
    """The entries of x with such noise, and those whose noise holds one of them."""
    x, noise = problem.x, problem.diffusion
    suspects = np.flatnonzero(_growth(noise, x, np.ones(x.size)) > 1).tolist()
    wild = [i for i in suspects if _growth(noise[i], x, np.arange(x.size) == i)[0] > 1]
    if not wild:
        return set()
    (held,) = degrees([noise], {x: np.isin(np.arange(x.size), wild)})
    return set(np.flatnonzero((held > 0).any(1)).tolist())


def _growth(matrix: Node, x: Node, weights: np.ndarray) -> Array:
    (found,) = degrees([matrix], {x: weights}, _Growth())
    return np.asarray(found.max(1, initial=0))


class _Growth(Degrees):
    """The power with which each entry grows, far out."""

    def apply(self, node: Node, args: Sequence[Array]) -> Array:
        first, exponent = args[0], node.args[-1].value
        if node.op in _SLOW or node.op == "locate":
            return np.zeros(node.shape)
        if node.op in _AS_FAST or node.op in ("sqrt", "chol"):
            highest = max(0.0, *(arg.max() for arg in args))
            return np.full(node.shape, highest if node.op in _AS_FAST else highest / 2)
        if node.op == "pow" and exponent is not None:
            return np.broadcast_to(np.fmax(np.maximum(first, 0) * exponent, 0), node.shape)
        if node.op == "div":
            return np.broadcast_to(first, node.shape)
        return super().apply(node, args)
