"""Minimises a discrete problem that Newton's method cannot take at once, through easier ones.

Kinks start wide and sharpen until they no longer change the cost. Where a slope is infinite on a
bound, as for sqrt(u), the bounds start inside and move out.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.solvers.ilqg.descent import Descent, Goal, descend
from dslc.solvers.ilqg.discrete import Discrete

_INSETS = (1e-3, 1e-5, 1e-8, 1e-11, 1e-14)  # of each control's range
_WIDTHS = np.geomspace(1, 1e-10, 17).tolist()  # of each kink's range
_NOISY_WIDTH = 0.05  # noise rounds a kink off anyway


def minimise(discrete: Discrete, goal: Goal, bias: float = 1e-6, widest: float = 1.0) -> Descent:
    """From the last trial. `bias` is the share of the cost that rounding the kinks may change."""
    if not len(discrete.widths):
        return _descend_inside(discrete, goal)
    ranges, iterations = np.ones(len(discrete.widths)), 0
    shares = [share for share in _WIDTHS if share <= widest]
    if discrete.plant.is_noisy:
        shares = [share for share in shares if share > _NOISY_WIDTH] + [_NOISY_WIDTH]
    for share in shares:
        ranges = _kink_ranges(discrete, ranges)
        discrete.accept()
        discrete.widths[:] = share * ranges
        if not math.isfinite(discrete.roll(0.0)):
            discrete.widths[:] = 0.0
            discrete.roll(0.0)
        found = _descend_inside(discrete, replace(goal, precision=goal.precision + 1e-5 * share))
        iterations += found.iterations
        discrete.widths[:] = 0.0
        change = discrete.roll(0.0) - discrete.cost
        is_sharp = share < _NOISY_WIDTH and abs(change) <= bias * found.size + goal.floor
        if is_sharp or found.ending in ("undefined", "unbounded"):
            break
    discrete.accept()
    gap = found.gap + (0.0 if discrete.plant.is_noisy else abs(change))
    return found._replace(cost=found.cost + change, gap=gap, iterations=iterations)


def _kink_ranges(discrete: Discrete, otherwise: Array) -> Array:
    sizes = np.abs(evaluate([discrete.plant.kinks], discrete.trial_inputs())[0][..., 0])
    largest = np.where(sizes < np.inf, sizes, 0.0).max(axis=0)
    return np.where(largest > 0, largest, otherwise)


def _descend_inside(discrete: Discrete, goal: Goal) -> Descent:
    found = descend(discrete, goal)
    if found.ending != "undefined" or not discrete.plant.is_bounded:
        return found
    for inset in _INSETS:
        discrete.load(discrete.plan(gains=found.ending != "undefined"))
        discrete.inset_bounds(
            inset * discrete.ranges() * (discrete.plant.upper > discrete.plant.lower)
        )
        if math.isfinite(discrete.roll(0.0)):
            found = descend(discrete, goal)
    discrete.inset_bounds(0.0)
    return found
