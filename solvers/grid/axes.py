"""Where the nodes of one continuous state stand.

Nodes are evenly spaced in s(z) = sum of asinh((z - centre)/width) over some foci, where z is the
terrain's warped coordinate. The start, the walls and the landmarks are nodes at every level, and
each level halves the cells of the one before.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.dsl.arrays import Array, Indices
from dslc.solvers.grid.terrain import Terrain, WallKind

DEEPEST = 160.0  # how far a logarithmic axis may extend from the start, in powers of e


@dataclass(frozen=True)
class Lure:
    """A far place that may matter, in the warped coordinate."""

    place: float
    width: float


@dataclass(frozen=True)
class Core:
    """Where paths go, in the warped coordinate: nearly all of them, and the bulk."""

    low: float
    high: float
    centre: float
    width: float
    lures: tuple[Lure, ...] = ()


@dataclass(frozen=True, eq=False)
class Axis:
    terrain: Terrain
    core: Core
    start: float
    foci: Array  # rows of centre, width and weight
    anchors: Array  # in order, both ends among them
    cells: Indices  # between anchors

    def kind(self, side: int) -> WallKind:
        """Of the lower (0) or the upper (1) end; "none" where the domain is just cut off."""
        wall = self.terrain.walls[side]
        reached = wall.kind != "pole" and self.anchors[-side] == _last_node(self, side)
        return wall.kind if reached else "none"

    def points(self) -> Array:
        """On a periodic axis, the last is the first again."""
        marks = np.concatenate([[0], np.cumsum(self.cells)])
        z = self.terrain.warp(self.anchors)
        wanted = np.interp(np.arange(marks[-1] + 1), marks, _stretch(self.foci, z))
        points = self.terrain.unwarp(_unstretch(self.foci, wanted, z[0], z[-1]))
        points[marks] = self.anchors
        return points

    @property
    def is_widest(self) -> bool:
        """Whether a logarithmic axis has gone as far as floating point lets it."""
        if not self.terrain.is_logarithmic:
            return False
        z = self.terrain.warp(np.append(self.anchors[[0, -1]], self.start))
        return bool(np.abs(z[:2] - z[2]).max() > 0.8 * DEEPEST)

    def halved(self) -> Axis:
        return replace(self, cells=2 * self.cells)

    def widened(self) -> Axis:
        """Twice as far from the core's centre at each end that is cut off, with the same nodes."""
        if self.terrain.periodic:
            return self
        z = self.terrain.warp(self.anchors[[0, -1]])
        ends = _ends(
            self,
            z + np.array([-1, 1]) * np.maximum(abs(z - self.core.centre), (z[1] - z[0]) / 4),
            DEEPEST,
        )
        s = _stretch(self.foci, np.concatenate([z, self.terrain.warp(ends)]))
        extra = np.ceil(
            np.array([s[0] - s[2], s[3] - s[1]]) * self.cells.sum() / (s[1] - s[0]) - 1e-6
        )
        low, high = (int(count > 0) for count in extra)
        anchors = np.concatenate([ends[:low], self.anchors, ends[1 : 1 + high]])
        cells = np.concatenate([extra[:low], self.cells, extra[1 : 1 + high]]).astype(np.intp)
        return replace(self, anchors=anchors, cells=cells)


def axis_around(terrain: Terrain, core: Core, start: float, cells: int, nearest: float) -> Axis:
    """No landmark stands within `nearest` cells of another anchor."""
    extent = core.high - core.low
    foci = [(core.centre, core.width, 1.0)]
    axis = Axis(terrain, core, start, np.array(foci), np.empty(0), np.empty(0, np.intp))
    if terrain.periodic:
        period = terrain.walls[1].place - terrain.walls[0].place
        ends, foci = np.array([start, start + period]), [(start, 1e4 * period, 1.0)]
        landmarks = start + (terrain.landmarks - start) % period
    else:
        reach = np.maximum([core.centre - core.low, core.high - core.centre], extent / 4)
        places = [core.low - reach[0], core.high + reach[1]]
        places += [lure.place + (lure.place - core.centre) / 2 for lure in core.lures]
        ends = _ends(axis, np.array([min(places), max(places)]), DEEPEST / 4)
        foci += [(lure.place, lure.width, 0.5) for lure in core.lures]
        cells += cells // 2 * len(core.lures)
        landmarks = np.append(terrain.landmarks, 0.0)
    for wall, end in zip(terrain.walls, ends, strict=True):
        if wall.kind == "constraint" and end == wall.place:  # the value is seldom smooth there
            foci.append((float(terrain.warp(end)), core.width / 200, 0.5))
    axis = replace(axis, foci=np.array(foci))
    landmarks = landmarks[(ends[0] < landmarks) & (landmarks < ends[1])]
    return _anchored(axis, ends, landmarks, cells, nearest)


def _anchored(axis: Axis, ends: Array, landmarks: Array, cells: int, nearest: float) -> Axis:
    places = np.concatenate([ends, [axis.start], landmarks])
    s = _stretch(axis.foci, axis.terrain.warp(places))
    s *= cells / (s[1] - s[0])
    kept = [0, 1]
    for i in range(2, len(places)):
        if np.abs(s[kept] - s[i]).min() > (1e-7 if i == 2 else nearest):
            kept.append(i)
    kept.sort(key=lambda i: s[i])
    counts = np.maximum(np.rint(np.diff(s[kept])), 1).astype(np.intp)
    return replace(axis, anchors=places[kept], cells=counts)


def _ends(axis: Axis, wanted: Array, deepest: float) -> Array:
    """The ends of a domain, from warped ones that may lie beyond the walls."""
    terrain, ends = axis.terrain, []
    if terrain.is_logarithmic:
        middle = float(terrain.warp(np.array(axis.start)))
        wanted = np.clip(wanted, middle - deepest, middle + deepest)
    for side, (wall, end) in enumerate(zip(terrain.walls, terrain.unwarp(wanted), strict=True)):
        last = _last_node(axis, side)
        beyond = end - axis.start
        near = wall.kind != "pole" and abs(last - axis.start) < 1.2 * abs(beyond)
        ends.append(last if near else min(end, last) if side else max(end, last))
    return np.array(ends)


def _last_node(axis: Axis, side: int) -> float:
    wall = axis.terrain.walls[side]
    if wall.kind == "pole":  # as close as rounding lets cells be
        return wall.place + math.copysign(1e-9 * wall.place, axis.start - wall.place)
    return wall.place + 1e-9 * (axis.start - wall.place) if wall.kind == "porous" else wall.place


def _stretch(foci: Array, z: Array) -> Array:
    return np.asarray(np.arcsinh((z[:, None] - foci[:, 0]) / foci[:, 1]) @ foci[:, 2])


def _unstretch(foci: Array, s: Array, low: float, high: float) -> Array:
    if len(foci) == 1:
        return np.asarray(foci[0, 0] + foci[0, 1] * np.sinh(s))
    alone = [
        np.linspace(np.arcsinh((low - c) / w), np.arcsinh((high - c) / w), 200) for c, w, _ in foci
    ]
    table = np.sort(np.ravel(foci[:, :1] + foci[:, 1:2] * np.sinh(alone)))
    z = np.interp(s, _stretch(foci, table), table)
    for _ in range(2):
        density = (1 / np.hypot(z[:, None] - foci[:, 0], foci[:, 1])) @ foci[:, 2]
        z -= (_stretch(foci, z) - s) / density
    return z
