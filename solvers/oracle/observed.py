"""The combinations of states that any cost ever sees, such as a spread between two prices.

Over an infinite horizon the value holds no others. Left in, one that grows would pick up rounding,
and the Riccati equation would then settle on a root that pays to hold it.
"""

from __future__ import annotations

import copy

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.oracle.riccati_equation import Coefficients, Event, RiccatiEquation

CANCELLED = 1e-12  # an entry this small beside the terms that made it is rounding


def observed_part(equation: RiccatiEquation) -> tuple[RiccatiEquation, Array]:
    """The equation in y = R z, and R. The constant stays last."""
    R, pivots = _observed_rows(equation.coefficients(0), equation.d)
    if len(R) == equation.d:
        return equation, np.eye(equation.d)

    def restricted(terms: Coefficients) -> Coefficients:
        kept = [*pivots, *range(equation.d, terms.cost.shape[-1])]
        return Coefficients(
            terms.cost[:, kept][..., kept],
            R @ terms.drift[..., kept],
            R @ terms.covariance @ R.T,
            terms.decay,
            [
                Event(R @ event.factors[..., kept], event.mode, event.regimes)
                for event in terms.events
            ],
        )

    part = copy.copy(equation)
    part.steady, part.d = list(map(restricted, equation.coefficients(0))), len(R)
    return part, R


def _observed_rows(coefficients: list[Coefficients], d: int) -> tuple[Array, list[int]]:
    """In reduced echelon form. Each entry is judged by its own terms, so units do not matter."""
    moves = [terms.drift[..., :d] for terms in coefficients]
    moves += [e.factors[..., :d].reshape(-1, d, d) for t in coefficients for e in t.events]
    every = np.unique(np.concatenate(moves), axis=0)
    costs = np.concatenate([terms.cost[..., :d].reshape(-1, d) for terms in coefficients])
    rows, sizes, R, pivots = costs, np.abs(costs), np.eye(d)[-1:], [d - 1]
    while len(R) < d:
        terms = sizes + sizes[:, pivots] @ np.abs(R)
        rows = rows - rows[:, pivots] @ R
        rows[np.abs(rows) <= CANCELLED * terms] = 0
        rows, sizes = rows[rows.any(1)], np.maximum(sizes, np.abs(rows))[rows.any(1)]
        if not len(rows):
            break
        pivot = int(np.abs(rows[0]).argmax())
        new = rows[0] / rows[0, pivot]
        R, pivots = np.vstack([new, R - np.outer(R[:, pivot], new)]), [pivot, *pivots]
        rows = np.vstack([rows[1:], new @ every])
        sizes = np.vstack([sizes[1:], np.abs(new) @ np.abs(every)])
    return R, pivots
