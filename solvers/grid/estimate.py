"""The limit of values on grids that halve each time, and its error bar."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dslc.dsl.arrays import Array


@dataclass(frozen=True, eq=False)
class Estimate:
    value: Array
    error: Array
    gain: Array  # the multiple of the last difference that was added


def extrapolate(levels: Array) -> Estimate:
    """From three or more rows of values, the coarsest first; each column is judged alone."""
    steps = np.diff(levels[-4:], axis=0)
    last, before = steps[-1], steps[-2]
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(steps[:-1] / steps[1:])
    ratio, size = ratios[-1], np.abs(last)
    # One ratio may look right by chance, so it takes two that agree to earn a narrow bar.
    is_steady = (np.abs(ratios[0] - ratio) < 0.2 * (ratio - 1)) & (len(ratios) > 1)
    is_second_order = (ratio >= 3) & (ratio <= 5.5)
    is_slow = (ratio > 1.25) & (ratio < 3)
    tail = 1 / np.maximum(ratio - 1, 0.25)
    gain = np.where(is_second_order, 1 / 3, tail * (is_slow & is_steady))
    disagreement = np.abs(4 * last - before) / 3
    error = np.where(ratio <= 0, 1.5 * size + np.abs(before) / 2, 4 * size + np.abs(before))
    error = np.where(ratio > 5.5, np.maximum(1.5 * size, np.abs(before) / 4), error)
    error = np.where(is_slow, size * tail * np.where(is_steady, 0.6, 3.0), error)
    error = np.where(is_second_order, disagreement + size * np.where(is_steady, 0.06, 0.3), error)
    if len(steps) > 2:  # two small steps after a large one may be luck
        error = np.maximum(error, np.where(is_steady, 0, np.abs(steps[0]) / 64))
    else:  # a turn among just three values says that they are not yet converging
        error = np.where(ratio <= 0, 1.5 * size + 3 * np.abs(before), error)
    return Estimate(levels[-1] + gain * last, error, gain)
