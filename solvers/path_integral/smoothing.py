"""Least squares in which each group of fine features is shrunk as far as the noise warrants.

A group's coefficients are taken to be normal, with a variance that maximises the evidence (MacKay,
1992). Neighbouring times are alike, so one update a time step is enough.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dslc.dsl.arrays import Array

RIDGE = 1e-10  # just firm enough for features that repeat each other
WEAKEST, FIRMEST = 1e-12, 1.0  # penalties, for each unit of the paths' weight


class Smoother:
    def __init__(self, groups: Sequence[slice]) -> None:
        self.groups = [group for group in groups if group.stop > group.start]
        self.penalties = np.full(len(self.groups), 1e-6)
        self.noise = 0.0  # the mean square that the last fit left

    def coefficients(self, gram: Array, paths: int) -> Array:
        """The first row of the Gram matrix is that of the constant, and the last the target's."""
        sizes = np.sqrt(np.diag(gram)[:-1])
        unit = np.where(sizes > 0, 1 / sizes, 0)
        scaled, moments = gram[:-1, :-1] * unit * unit[:, None], gram[-1, :-1] * unit
        ridge = np.full(len(unit), RIDGE)
        for group, penalty in zip(self.groups, self.penalties, strict=True):
            ridge[group] += penalty * gram[0, 0] * unit[group] ** 2
        inverse = np.linalg.inv(scaled + np.diag(ridge))
        solved = inverse @ moments
        solved += inverse @ (moments - scaled @ solved - ridge * solved)
        self.noise = noise = max(gram[-1, -1] - solved @ (2 * moments - scaled @ solved), 0) / paths
        freedom, found = 1 - ridge * np.diag(inverse), unit * solved
        for i, group in enumerate(self.groups):
            wanted = freedom[group].sum() * noise / (found[group] @ found[group] * gram[0, 0])
            self.penalties[i] = np.clip(np.nan_to_num(wanted), WEAKEST, FIRMEST)
        return found
