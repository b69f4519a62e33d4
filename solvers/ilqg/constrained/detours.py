"""Leads a path round the obstacles that a guess runs through, or a coarser mesh jumped over.

Left inside one, its nodes would be pushed out forwards and backwards, and it would jump.
"""

from __future__ import annotations

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.workspace import Units, Workspace

_DIFFERENCE = 1e-6  # of each unit
_DISTANCES = 2.0 ** np.arange(-1, 12)  # in lengths of the crossing
_RAMP = 3.0  # in durations of the crossing


def with_detours(work: Workspace, z: Array, units: Units, way: int = 1) -> Array:
    """With the states moved sideways wherever they enter a limit and leave it on the far side.

    `way` is 1 for the nearer side, and -1 for the other. If there is no such place, z itself.
    """
    rows = work.form.rows
    walls = [i for i in work.form.of_kind("state") if rows[i].is_curved and not rows[i].equality]
    if not (walls and ((margins := work.survey(z).margins)[:, walls] < 0).any()):
        return z
    moves = _DIFFERENCE * np.diag(units.z)[: work.n]
    normals = np.stack([work.survey(z + move).margins - margins for move in moves], axis=-1)
    for wall in walls:
        edges = np.flatnonzero(np.diff(np.r_[False, margins[:, wall] < 0, False]))
        for before, after in zip(edges[::2] - 1, np.minimum(edges[1::2], work.steps), strict=True):
            if normals[max(before, 1), wall] @ normals[after, wall] < 0:
                crossing = slice(before, after + 1)
                z = _sidestep(work, z, units, wall, crossing, way * normals[:, wall])
    return z


def _sidestep(
    work: Workspace, z: Array, units: Units, wall: int, crossing: slice, normals: Array
) -> Array:
    n, first, last = work.n, crossing.start, crossing.stop - 1
    is_read = (normals[crossing] != 0).any(axis=0)
    along = (z[last, :n] - z[first, :n]) / units.z[:n] * is_read
    side = normals[crossing].sum(axis=0)
    side -= along * (side @ along) / (along @ along)
    if is_read.sum() < 2 or not side @ side > 0:
        return z
    start, end = work.shares[[first, last]]
    ramp = _RAMP * (end - start)
    times = [max(start - ramp, 0), start, end, min(end + ramp, 1)]
    bump = np.interp(work.shares, times, [0, 1, 1, 0]) * (work.shares > 0)
    push = np.outer(bump, side * units.z[:n] * np.sqrt((along @ along) / (side @ side)))
    for distance in _DISTANCES:
        moved = np.hstack([z[:, :n] + distance * push, z[:, n:]])
        if (work.survey(moved).margins[crossing, wall] >= 0).all():
            return moved
    return z
