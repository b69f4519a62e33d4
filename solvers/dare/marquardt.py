"""One Levenberg-Marquardt step on residuals of the form  operator(weights) + a constant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-3, 1e-14, 1e2  # of the Gram matrix's mean diagonal
TRIES = 6


class Differentiable(Protocol):
    def __call__(self, flat: Tensor) -> Tensor: ...

    def jacobian(self, flat: Tensor) -> Tensor: ...


@dataclass
class Marquardt:
    damping: float = FIRST_DAMPING
    least: float = LEAST_DAMPING
    expected: float = float("inf")  # the recent loss on points that no step had seen

    def step(self, operator: Differentiable, weights: Tensor, residual: Tensor) -> Tensor:
        """The new weights. The points should be fresh, which shows when steps overfit them."""
        jacobian, loss = operator.jacobian(weights), float(residual @ residual)
        constant, is_tall = residual - operator(weights), len(residual) >= len(weights)
        gram = _gram(jacobian if is_tall else jacobian.T)
        unit = float(gram.diagonal().mean())
        self.damping *= (
            4 if loss > 4 * self.expected else 1 if loss > 1.5 * self.expected else 1 / 4
        )
        self.expected = loss if loss < self.expected else (loss * self.expected) ** 0.5
        for _ in range(TRIES):
            self.damping = min(max(self.damping, self.least), MOST_DAMPING)
            if solve := _solver(jacobian, gram, self.damping * unit, is_tall):
                move = solve(residual)
                first = constant + operator(weights - move)
                # What the linear model missed is solved for with the same factor.
                bent = move + solve(first - residual + jacobian @ move)
                second = constant + operator(weights - bent)
                losses = float(first @ first), float(second @ second)
                if losses[1] < min(loss, losses[0]) or losses[0] < loss:
                    return weights - (bent if losses[1] < losses[0] else move)
            self.damping *= 6
        return weights


def _gram(matrix: Tensor) -> Tensor:
    """The lower triangle of matrix'matrix, which is all that a Cholesky factor reads."""
    size = matrix.shape[1]
    if size < 192:
        return matrix.T @ matrix
    gram, stride = matrix.new_zeros(size, size), -(-size // 4)
    for first in range(0, size, stride):
        rows = slice(first, first + stride)
        gram[rows, : rows.stop] = matrix[:, rows].T @ matrix[:, : rows.stop]
    return gram


def _solver(
    jacobian: Tensor, gram: Tensor, damping: float, is_tall: bool
) -> Callable[[Tensor], Tensor] | None:
    damped = gram.clone()
    damped.diagonal().add_(damping)
    factor, failed = torch.linalg.cholesky_ex(damped)
    if failed:
        return None

    def inverse(column: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor, column[:, None], upper=False)
        whole: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
        return whole[:, 0]

    return lambda r: inverse(r @ jacobian) if is_tall else inverse(r) @ jacobian
