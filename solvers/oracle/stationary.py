"""The root of the risk-neutral Riccati equations that is the value over an infinite horizon.

The equations have several roots. This follows the value of ever longer horizons until its policy
stabilises the system or stops changing, and then improves that policy by Newton's method, each time
adding up what the policy really costs. So it never lands on a root that no policy achieves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.oracle.backward import Equations, Escape, Stuck, solve_back
from dslc.solvers.oracle.observed import observed_part
from dslc.solvers.oracle.riccati_equation import RiccatiEquation, closed_loop, entry_sizes

SETTLED = 1e-11
ROUNDING = 1e-12
UNSTABLE = "The optimum lets some state grow without bound, since no cost falls on its square."


@dataclass(frozen=True)
class Root:
    P: Array
    error: Array  # of each entry
    note: str | None = None


class _ClosedLoop:
    """The linear equation -dX/dt = cost + L(X) of what one policy costs."""

    def __init__(self, equation: RiccatiEquation, P: Array) -> None:
        from scipy.linalg import schur

        self.equation, d = equation, equation.d
        self.gains = equation.gains(equation.hamiltonians(0, P, 0))
        if not all(np.isfinite(K).all() for K in self.gains):
            raise Escape(0)
        costs = equation.hamiltonians(0, np.zeros_like(P), 0)
        self.cost = closed_loop(costs, self.gains)
        self.terms = closed_loop([np.abs(H) for H in costs], [np.abs(K) for K in self.gains])
        drifts = [
            terms.drift[..., :d] + terms.drift[..., d:] @ K - terms.decay * np.eye(d) / 2
            for terms, K in zip(equation.coefficients(0), self.gains, strict=True)
        ]
        self.schur = [schur(drift) for drift in np.concatenate(drifts)]
        rates = np.abs(np.concatenate([np.linalg.eigvals(T) for T, _ in self.schur]))
        self.fastest = float(rates.max()) or 1.0

    def apply(self, X: Array) -> Array:
        return closed_loop(self.equation.hamiltonians(0, X, 0, paid=False), self.gains)

    def implicit_step(self, right: Array, length: float) -> Array:
        """Solves X/length - L(X) = right, with the Lyapunov part of L as the preconditioner."""
        from scipy.linalg.lapack import dtrsyl
        from scipy.sparse.linalg import LinearOperator, gmres

        def lyapunov(flat: Array) -> Array:
            blocks = []
            for (T, U), block in zip(self.schur, flat.reshape(-1, *right.shape[2:]), strict=True):
                shifted = T - np.eye(len(T)) / (2 * length)
                solved, scale, _ = dtrsyl(shifted, shifted, -U.T @ block @ U, trana="T")
                blocks.append(U @ solved @ U.T / scale)
            return np.reshape(blocks, right.shape)

        def preconditioned(flat: Array) -> Array:
            X = lyapunov(flat)
            return (X / length - self.apply(X)).ravel()

        operator = LinearOperator((right.size, right.size), preconditioned, dtype=float)
        X = lyapunov(gmres(operator, right.ravel(), rtol=1e-13, restart=100, maxiter=2)[0])
        return (X + X.mT) / 2

    def is_stable(self, margin: float = 1e-9) -> bool:
        """In mean square, after the discount: then, and only then, x'x has a finite sum."""
        n = self.equation.d - 1
        squares = np.zeros(self.equation.shape) + np.diag([1.0] * n + [0.0])
        if any(
            np.linalg.eigvals(T).real.max() > 2 * abs(margin) * self.fastest for T, _ in self.schur
        ):
            return False
        total = self.implicit_step(squares, -1 / (margin * self.fastest))[..., :n, :n]
        return bool(np.isfinite(total).all() and (np.linalg.eigvalsh(total) > 0).all())

    def pays_for_growth(self, P: Array) -> bool:
        """Whether P holds a direction that grows. It is then a root, but no sum of costs."""
        for (T, U), block in zip(self.schur, P.reshape(-1, *P.shape[2:]), strict=True):
            rates, directions = np.linalg.eig(T)
            for v in (U @ directions).T[rates.real > 1e-5 * self.fastest]:
                rounding = 1e-11 * np.abs(v) @ np.abs(block) @ np.abs(v) + 1e-22 * np.abs(P).max()
                if abs(v.conj() @ block @ v) > rounding:
                    return True
        return False

    def total(self) -> Root:
        """By implicit steps from zero that grow tenfold, so that a sum that never ends shows."""
        X, is_constant = np.zeros_like(self.cost), np.zeros(self.cost.shape, bool)
        is_constant[..., -1, -1] = True
        only_constant = False
        for power in range(1, 15):
            rate = self.cost + self.apply(X)
            if only_constant:
                # A resting cost that is zero but for rounding would otherwise add up for ever.
                rate = np.where(is_constant & (np.abs(rate) > ROUNDING * self.terms), rate, 0)
            change = self.implicit_step(rate, 10.0**power / self.fastest)
            X = X + (change := np.where(is_constant | (not only_constant), change, 0))
            if _is_small(change, X):
                break
            only_constant = _is_small(np.where(is_constant, 0, change), np.where(is_constant, 0, X))
        return Root(X, np.abs(change))


def _is_small(change: Array, P: Array, tolerance: float = SETTLED) -> bool:
    sizes = entry_sizes(P)
    return bool((np.abs(change) <= tolerance * (sizes + 1e-3 * sizes.max())).all())


def stationary_root(equation: RiccatiEquation) -> Root:
    with np.errstate(all="ignore"):
        part, R = observed_part(equation)
        root = _limit_of_horizons(part)
    lines = equation.problem.model.lines
    if root is None:
        raise ModelError(
            "the value is unbounded: ever longer horizons lead to no stabilising root"
            " of the Riccati equation",
            lines.get("horizon"),
            "some state that costs cannot be held, or one that pays grows faster than the discount;"
            " raise the `discount`, check the signs, or give a finite horizon",
        )
    if not _is_small(root.error, root.P, 1e-7):
        raise ModelError(
            "the value is unbounded: the running term never dies out, and nothing discounts it",
            lines.get("horizon"),
            "add a `discount`, or give a finite horizon",
        )
    P = R.T @ root.P @ R
    with np.errstate(all="ignore"):
        note = None if _ClosedLoop(equation, P).is_stable(-1e-7) else UNSTABLE
    return Root(P, np.abs(R.T) @ root.error @ np.abs(R), note)


def _limit_of_horizons(equation: RiccatiEquation) -> Root | None:
    P = np.zeros(equation.shape)
    equations = Equations(
        lambda _, y: equation.rate(0, y.reshape(P.shape), 0).ravel(),
        lambda y: entry_sizes(y.reshape(P.shape)).ravel(),
        lambda _, y: [],
    )
    fastest = max(np.abs(t.drift[..., :-1, :]).max(initial=0) for t in equation.coefficients(0))
    length = 1e-2 / (fastest or 1.0)
    try:
        for _ in range(40):
            before = P
            P = solve_back(equations, P.ravel(), np.array([0, length]), 1e-6).reshape(P.shape)
            loop = _ClosedLoop(equation, P)
            if loop.is_stable():
                return _improved(equation, loop)
            if length * loop.fastest > 1 and _has_settled(equation, P, before):
                root = _improved(equation, loop)
                if root is None or not _ClosedLoop(equation, root.P).pays_for_growth(root.P):
                    return root
            length *= 3
    except (Escape, Stuck, np.linalg.LinAlgError):
        pass
    return None


def _has_settled(equation: RiccatiEquation, P: Array, before: Array) -> bool:
    """Entry by entry, whatever the units. A constant that grows evenly is left to `total`."""
    small = np.abs(P - before) <= 1e-4 * entry_sizes(P) + 1e-15 * np.abs(P[..., :-1, :]).max(
        initial=0
    )
    return bool((small if float(equation.problem.discount) < 0 else small[..., :-1, :]).all())


def _improved(equation: RiccatiEquation, loop: _ClosedLoop) -> Root | None:
    """Newton's method, which is policy iteration."""
    root = loop.total()
    for _ in range(100):
        # Where the constant grows for ever the policy still settles, and the caller says why.
        loop, before = _ClosedLoop(equation, root.P), root.P
        root = loop.total()
        endless = not _is_small(root.error, root.P, 1e-7)
        part = np.s_[..., :-1, :] if endless else np.s_[...]
        change, size = np.zeros((2, *before.shape))
        change[part], size[part] = (root.P - before)[part], root.P[part]
        if _is_small(change, size, 1e-8):
            if not _is_convex(root.P) and not loop.is_stable(-1e-7):
                return None
            return Root(root.P, root.error + np.abs(root.P - before) * 1e-2)
    return None


def _is_convex(P: Array) -> bool:
    quadratic = P[..., :-1, :-1]
    return bool((np.linalg.eigvalsh(quadratic) >= -1e-9 * np.abs(quadratic).max(initial=0)).all())
