"""The meaning of each operation, on arrays of shape (..., rows, columns).

Leading axes are a batch. The class is written against the array functions that NumPy and torch
share, so it is both the NumPy back end and the base of the torch one. Conditions are 0.0 or 1.0.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dslc.dsl.nodes import Node

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

FUNCTIONS = (
    *("exp", "log", "sqrt", "abs", "sign", "floor", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
)
ARITHMETIC = {
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
}
COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}
CONDITIONS = (*COMPARISONS, "and", "or", "not")
ELEMENTWISE = frozenset((*FUNCTIONS, *ARITHMETIC, *CONDITIONS, "atan2", "min", "max", "where"))
REDUCTIONS = ("sum", "prod", "smallest", "largest", "norm")

ROUNDING = 1e-10  # relative slack when asking whether a matrix is symmetric or semidefinite


class Arrays:
    xp: Any = np

    def constant(self, node: Node) -> Any:
        return node.value

    def apply(self, node: Node, args: Sequence[Any]) -> Any:
        op = node.op
        if op in ARITHMETIC:
            return ARITHMETIC[op](*args)  # type: ignore[operator]
        if op in COMPARISONS:
            return self.number(COMPARISONS[op](*args))
        if method := getattr(self, "_" + op, None):
            return method(*args, node.data) if op == "gather" else method(*args)
        return getattr(self.xp, op)(*args)

    def number(self, condition: Any) -> Any:
        return condition.astype(float)

    def index(self, position: Any) -> Any:
        return position.astype(np.intp)

    def flat(self, a: Any) -> Any:
        return a.reshape(*a.shape[:-2], a.shape[-2] * a.shape[-1])

    def _named(self, a: Any) -> Any:
        return a

    def _erf(self, a: Any) -> Any:
        if a.size < 100_000:  # quicker than importing SciPy
            return np.vectorize(math.erf, otypes=[float])(a)
        from scipy.special import erf

        return erf(a)

    def _min(self, a: Any, b: Any) -> Any:
        return self.xp.minimum(a, b)

    def _max(self, a: Any, b: Any) -> Any:
        return self.xp.maximum(a, b)

    def _and(self, a: Any, b: Any) -> Any:
        return self.number((a != 0) & (b != 0))

    def _or(self, a: Any, b: Any) -> Any:
        return self.number((a != 0) | (b != 0))

    def _not(self, a: Any) -> Any:
        return self.number(a == 0)

    def _where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.xp.where(condition != 0, a, b)

    def _matmul(self, a: Any, b: Any) -> Any:
        """A batch of vectors meets one matrix in a single product, not in one for each."""
        if a.ndim == 2 and b.shape[-1] == 1:
            return (b[..., 0] @ a.T)[..., None]
        if b.ndim == 2 and a.shape[-2] == 1:
            return (a[..., 0, :] @ b)[..., None, :]
        return a @ b

    def _transpose(self, a: Any) -> Any:
        return a.mT

    def _gather(self, a: Any, positions: Indices) -> Any:
        return self.flat(a)[..., positions.copy()]

    def _stack(self, *blocks: Any) -> Any:
        batch = np.broadcast_shapes(*{block.shape[:-2] for block in blocks})
        if batch:
            blocks = tuple(self.xp.broadcast_to(b, (*batch, *b.shape[-2:])) for b in blocks)
        return self.xp.concatenate(blocks, -2)

    def _diag(self, a: Any) -> Any:
        return np.where(np.eye(a.shape[-2], dtype=bool), a, 0.0)

    def _sum(self, a: Any) -> Any:
        return self.flat(a).sum(-1)[..., None, None]

    def _prod(self, a: Any) -> Any:
        return self.flat(a).prod(-1)[..., None, None]

    def _smallest(self, a: Any) -> Any:
        return self.xp.amin(self.flat(a), -1)[..., None, None]

    def _largest(self, a: Any) -> Any:
        return self.xp.amax(self.flat(a), -1)[..., None, None]

    def _norm(self, a: Any) -> Any:
        return self.xp.linalg.vector_norm(self.flat(a), axis=-1)[..., None, None]

    def _locate(self, knots: Any, a: Any) -> Any:
        return self.number(self.xp.searchsorted(knots[1:-1, 0], a, side="right"))

    def _lookup(self, table: Any, row: Any) -> Any:
        row = self.xp.clip(self.xp.nan_to_num(row[..., 0, 0]), 0, len(table) - 1)
        return table[self.index(row)][..., None]

    def _inv(self, a: Any) -> Any:
        # Rows and columns are scaled first, so that mixed units do not look singular.
        rows = np.abs(a).max(-1, keepdims=True)
        columns = (sizes := np.abs(a) / rows).max(-2, keepdims=True)
        inverse = _inverse(a)
        condition = (sizes.sum(-2, keepdims=True) / columns).max(-1, keepdims=True)
        condition *= (columns @ np.abs(inverse) * rows.mT).max(-1, keepdims=True)
        return np.where(condition < 1e15, inverse, np.nan)

    def _sqrtm(self, a: Any) -> Any:
        size = np.abs(a).max((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.nan_to_num(a))
        valid = (np.abs(a - a.mT) <= ROUNDING * size) & (values[..., None] >= -ROUNDING * size)
        root = vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT
        return np.where(valid.all((-2, -1), keepdims=True), root, np.nan)

    def _chol(self, a: Any) -> Any:
        try:
            factor = np.linalg.cholesky(a)
            is_regular = bool(np.diagonal(factor**2 > 1e-14 * a, 0, -2, -1).all())
        except np.linalg.LinAlgError:
            is_regular = False
        factor = factor if is_regular else _semidefinite_factor(a)
        spread = np.sqrt(np.diagonal(a, 0, -2, -1))[..., None]
        valid = np.abs(factor @ factor.mT - a) <= 1e-7 * spread * spread.mT
        return np.where(valid.all((-2, -1), keepdims=True), factor, np.nan)


def _inverse(a: Array) -> Array:
    try:
        return np.asarray(np.linalg.inv(a), dtype=float)
    except np.linalg.LinAlgError:  # one singular matrix must not spoil the batch
        is_singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
        others = np.linalg.inv(np.where(is_singular, np.eye(a.shape[-1]), a))
        return np.where(is_singular, np.nan, others)


def _semidefinite_factor(a: Array) -> Array:
    """Column by column, since LAPACK refuses the singular matrices of perfect correlation."""
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None])[..., 0]
        pivot = column[..., :1]
        regular = pivot > 1e-14 * a[..., j, j, None]
        factor[..., j:, j] = np.where(regular, column / np.sqrt(np.abs(pivot)), 0.0)
    return factor


NUMPY = Arrays()
