"""An upper bound on each entry's polynomial degree in chosen variables.

-inf marks an entry that is zero and inf one that is no polynomial. Params count with today's
values, so `abs(u)^p` is quadratic for p = 2 and `a*sin(x)` vanishes for a = 0.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dslc.dsl.arrays import NUMPY, REDUCTIONS, Array
from dslc.dsl.evaluate import lower, split_inputs
from dslc.dsl.nodes import Node, as_matrix

ZERO = -np.inf
_ZERO_AT_ZERO = ("sqrt", "abs", "sign", "sin", "tan", "asin", "atan", "sinh", "tanh", "erf", "norm")


def degrees(
    roots: Sequence[Node], weights: Mapping[Node, ArrayLike], rules: Degrees | None = None
) -> list[Array]:
    """`weights` gives the degree of each variable's entries; other symbols count as constants."""
    known = {s: np.zeros(s.shape) for root in roots for s in root.symbols}
    known |= split_inputs({v: np.zeros(v.shape) + as_matrix(w) for v, w in weights.items()})
    with np.errstate(invalid="ignore"):
        found = lower(roots, rules or Degrees(), known)
    return [found[root] for root in roots]


def degree(node: Node, *variables: Node) -> float:
    """The highest degree of any entry in these variables together."""
    return float(degrees([node], dict.fromkeys(variables, 1.0))[0].max(initial=ZERO))


def depends(node: Node, *variables: Node) -> bool:
    return any(node.symbols & v.symbols for v in variables) and degree(node, *variables) > 0


def is_zero(node: Node) -> bool:
    return degree(node) == ZERO


def _product(a: Array, b: Array) -> Array:
    return np.where((a == ZERO) | (b == ZERO), ZERO, a + b)


def _opaque(a: Array) -> Array:
    return np.where(a > 0, np.inf, 0.0)


def _matrix_product(a: Array, b: Array) -> Array:
    # Few distinct degrees occur, so boolean products per pair beat a max-plus product.
    result = np.full((a.shape[0], b.shape[1]), ZERO)
    for left in np.unique(a[a > ZERO]):
        for right in np.unique(b[b > ZERO]):
            meet = (a == left).astype(np.float32) @ (b == right).astype(np.float32) > 0
            result[meet] = np.maximum(result[meet], left + right)
    return result


def _power(base: Array, exponent: Node, exponent_degree: Array) -> Array:
    if exponent.value is None:
        return _opaque(np.maximum(base, exponent_degree))
    power = exponent.value
    whole = np.where((power > 0) & (power % 1 == 0), base * power, _opaque(base))
    return np.where(power == 0, 0.0, np.where((base == ZERO) & (power > 0), ZERO, whole))


class Degrees:
    def constant(self, node: Node) -> Array:
        return np.where(node.array == 0, ZERO, 0.0)

    def apply(self, node: Node, args: Sequence[Array]) -> Array:
        return np.broadcast_to(self._bound(node, args), node.shape)

    def _bound(self, node: Node, args: Sequence[Array]) -> ArrayLike:
        first, last = args[0], args[-1]
        match node.op:
            case "named" | "transpose" | "gather" | "stack":
                return np.asarray(NUMPY.apply(node, args))
            case "neg" | "add" | "sub":
                return np.maximum(first, last)
            case "mul":
                return _product(first, last)
            case "div":
                return _product(first, _opaque(last))
            case "pow":
                return _power(first, node.args[1], last)
            case "matmul":
                return _matrix_product(first, last)
            case "diag":
                return np.where(np.eye(len(first), dtype=bool), first, ZERO)
            case "sum":
                return float(first.max())
            case "prod":
                return ZERO if (first == ZERO).any() else float(first.sum())
            case "where":
                return _product(_opaque(first), np.maximum(args[1], last))
            case "lookup":
                return _product(first.max(0)[:, None], _opaque(last))
            case "locate":
                return _opaque(last)
        whole = node.op in (*REDUCTIONS, "inv", "chol", "sqrtm")
        highest = np.asarray(first.max()) if whole else np.maximum(first, last)
        return np.where((highest == ZERO) & (node.op in _ZERO_AT_ZERO), ZERO, _opaque(highest))
