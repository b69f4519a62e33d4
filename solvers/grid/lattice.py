"""The nodes of a grid, their neighbours, and interpolation between them.

The N nodes are numbered with the integer states slowest and the last continuous state fastest.
Each has K links: four along each axis (STEPS), and four diagonal ones for each correlated pair.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array, Indices
from dslc.solvers.grid.axes import Axis

STEPS = (-2, -1, 1, 2)
DIAGONALS = tuple(itertools.product((-1, 1), repeat=2))
UNEVEN = 2.5  # the ratio of neighbouring cells beyond which only the monotone scheme is safe


class Row(IntEnum):
    """What a kernel knows of a node's surroundings along one axis."""

    FAR_BELOW = 0  # the widths of four cells
    BELOW = 1
    ABOVE = 2
    FAR_ABOVE = 3
    SMOOTH_BELOW = 4  # whether a parabola may be put through the nodes on that side
    SMOOTH = 5
    SMOOTH_ABOVE = 6
    INWARD = 7  # 1 at the lower end, -1 at the upper one, and otherwise 0
    MIRROR = 8  # whether that end reflects
    PRICE = 9  # of each unit that is pushed back there


@dataclass(frozen=True, eq=False)
class Blend:
    """The value at some places, as weighted sums of the values at nodes."""

    columns: Indices  # (..., terms)
    shares: Array


class Lattice:
    def __init__(self, problem: Problem, axes: Sequence[Axis]) -> None:
        self.axes = tuple(axes)
        integers = [k for k, kind in enumerate(problem.state_kinds) if kind == "integer"]
        self.order = [*integers, *(axis.terrain.index for axis in axes)]  # states, by dimension
        self.first = len(integers)  # the dimension of the first axis
        self.knots = [np.arange(low, high + 1) for low, high in problem.state_limits[integers]]
        self.knots += [axis.points() for axis in axes]
        self.periodic = [False] * self.first + [axis.terrain.periodic for axis in axes]
        self.shape = tuple(len(k) - p for k, p in zip(self.knots, self.periodic, strict=True))
        self.size = math.prod(self.shape)
        self.strides = [math.prod(self.shape[i + 1 :]) for i in range(len(self.shape))]
        self.places = np.indices(self.shape).reshape(len(self.shape), -1)
        self.states = np.empty((len(self.shape), self.size))  # (state, node)
        for dimension, k in enumerate(self.order):
            self.states[k] = self.knots[dimension][self.places[dimension]]
            if self.periodic[dimension]:
                low, high = problem.state_limits[k]
                self.states[k] = low + (self.states[k] - low) % (high - low)
        self.start = sum(
            stride * int(np.abs(knots - problem.start[k]).argmin())
            for k, knots, stride in zip(self.order, self.knots, self.strides, strict=True)
        )

    def moved(self, axis: int, step: int) -> Indices:
        """How the number of each node changes on a step along an axis; 0 past the ends."""
        dimension = self.first + axis
        here = np.arange(self.shape[dimension])
        there = (here + step) % len(here)
        change = there - here if self.periodic[dimension] else (there == here + step) * step
        return np.asarray((change * self.strides[dimension])[self.places[dimension]])

    def links(self, pairs: Sequence[tuple[int, int]]) -> Indices:
        """(K, N): the node at the other end, which is the node itself past the domain's ends."""
        moves = {(a, step): self.moved(a, step) for a in range(len(self.axes)) for step in STEPS}
        diagonal = [moves[a, i] + moves[b, j] for a, b in pairs for i, j in DIAGONALS]
        changes = np.array([*moves.values(), *diagonal], np.intp).reshape(-1, self.size)
        return changes + np.arange(self.size)

    def geometry(self, monotone: bool) -> Array:
        """(axis, Row, node), with no prices yet."""
        found = np.empty((len(self.axes), len(Row), self.size))
        for a, axis in enumerate(self.axes):
            rows = _surroundings(axis, self.knots[self.first + a], monotone)
            rows.take(self.places[self.first + a], axis=1, out=found[a], mode="clip")
        return found

    def inside(self, box: Array) -> Indices:
        """The nodes within rows of (lower, upper), one for each state."""
        slack = 1e-9 * (box[:, 1:] - box[:, :1])
        within = (box[:, :1] - slack <= self.states) & (self.states <= box[:, 1:] + slack)
        return np.flatnonzero(within.all(0))

    def refined(self, coarse: Lattice, which: Indices) -> Indices:
        """The numbers here of nodes of a lattice from which this one was halved."""
        factors = [
            max(len(a) - 1, 1) // max(len(b) - 1, 1)
            for a, b in zip(self.knots, coarse.knots, strict=True)
        ]
        return np.asarray(np.multiply(factors, self.strides) @ coarse.places[:, which])

    def blend(self, states: Array, moving: Sequence[int], monotone: bool) -> Blend:
        """At states (state, node, outcome) that differ from their node in the `moving` ones."""
        columns = np.zeros((*states.shape[1:], 1), np.intp) + np.arange(self.size)[:, None, None]
        shares = np.ones(columns.shape)
        for dimension in map(self.order.index, moving):
            knots, wraps = self.knots[dimension], self.periodic[dimension]
            place = states[self.order[dimension]]
            if dimension < self.first:
                nearest = np.clip(np.rint(place - knots[0]), 0, len(knots) - 1).astype(np.intp)
                along = Blend(nearest[..., None], np.ones(1))
            else:
                along = interpolation(knots, place, wraps, monotone)
            change = (along.columns - self.places[dimension, :, None, None]) * self.strides[
                dimension
            ]
            columns = (columns[..., None] + change[..., None, :]).reshape(*place.shape, -1)
            shares = (shares[..., None] * along.shares[..., None, :]).reshape(*place.shape, -1)
        return Blend(columns, shares)

    def resampled(self, values: Array, target: Lattice) -> Array:
        """Values (..., N) at the nodes of another lattice for the same problem."""
        shaped = values.reshape(*values.shape[:-1], *self.shape)
        for dimension in range(self.first, len(self.shape)):
            places = target.knots[dimension][: target.shape[dimension]]
            along = interpolation(self.knots[dimension], places, self.periodic[dimension], False)
            last = np.moveaxis(shaped, dimension - len(self.shape), -1)
            last = (last[..., along.columns] * along.shares).sum(-1)
            shaped = np.moveaxis(last, -1, dimension - len(self.shape))
        return shaped.reshape(*values.shape[:-1], -1)


def interpolation(knots: Array, places: Array, wraps: bool, monotone: bool) -> Blend:
    """Cubic, or linear where cells are very uneven; constant beyond the ends."""
    count = len(knots) - wraps
    if wraps:
        period = knots[-1] - knots[0]
        places = knots[0] + (places - knots[0]) % period
        knots = np.concatenate([knots[-2:-1] - period, knots, knots[1:2] + period])
    places = np.clip(places, knots[0], knots[-1])
    cell = np.searchsorted(knots[1:-1], places, side="right")
    first = np.clip(cell - 1, 0, len(knots) - 4)
    columns = first[..., None] + np.arange(4)
    widths = np.diff(knots)
    share = ((places - knots[cell]) / widths[cell])[..., None]
    offset = columns - cell[..., None]
    shares = (offset == 0) * (1 - share) + (offset == 1) * share
    if not monotone:
        three = np.array([widths[:-2], widths[1:-1], widths[2:]])
        even = (three.max(0) < UNEVEN * three.min(0))[first]
        x = [knots[first + i] for i in range(4)]
        for i in range(4):
            cubic = math.prod((places - x[j]) / (x[i] - x[j]) for j in range(4) if j != i)
            np.copyto(shares[..., i], cubic, where=even)
    return Blend((columns - wraps) % count, shares)


def _surroundings(axis: Axis, knots: Array, monotone: bool) -> Array:
    widths, wraps = np.diff(knots), axis.terrain.periodic
    count = len(knots) - wraps
    before, after = (widths[-2:], widths[:1]) if wraps else (widths[[0, 0]], widths[[-1, -1]])
    widths = np.concatenate([before, widths, after])
    rows = np.zeros((len(Row), count))
    for i in range(4):
        rows[i] = widths[i : i + count]
    if not monotone:
        ratios = rows[1:4] / rows[:3]
        rows[Row.SMOOTH_BELOW : Row.INWARD] = (ratios < UNEVEN) & (ratios > 1 / UNEVEN)
    if not wraps:
        rows[Row.SMOOTH_BELOW, :2] = rows[Row.SMOOTH_ABOVE, -2:] = 0
        for side, inward in ((0, 1), (1, -1)):
            rows[Row.SMOOTH, -side] = 0
            rows[Row.INWARD, -side] = 0 if axis.kind(side) == "porous" else inward
            # Paths that stuck at a cut-off end would keep a bubble's worth, however far it lay.
            is_far = axis.terrain.walls[side].kind == "none" and axis.terrain.erupts
            rows[Row.MIRROR, -side] = axis.kind(side) == "reflect" or is_far
    return rows
