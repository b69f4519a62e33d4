"""Places a free boundary between nodes.

By smooth fit, the gap between the value and its obstacle is a parabola that touches 0 at the
boundary. So its root is nearly linear, and three nodes give the parabola's vertex.
"""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.problem import Mode, Problem
from dslc.dsl.arrays import Array
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.payoffs import Payoffs
from dslc.solvers.grid.plan import Sheet
from dslc.solvers.grid.scheme import schemes

TINY = 1e-150


def stopping_signs(payoffs: Payoffs, sheet: Sheet, mode: Mode) -> list[Array]:
    """For each of `standing_senses`, (slice, node): at least 0 where that player stops."""
    return [_signs(payoffs, sheet, mode, sense) for sense in payoffs.standing_senses]


def _signs(payoffs: Payoffs, sheet: Sheet, mode: Mode, sense: int) -> Array:
    slices, states = sheet.modes[mode], sheet.lattice.states
    gaps = []
    for obstacle in payoffs.obstacles:
        if obstacle.sense == sense and obstacle.dates is None:
            times = sheet.times if payoffs.varies else sheet.times[:1]
            cost = np.array([payoffs.at([obstacle.cost], time, states)[0] for time in times])
            after = 0 if obstacle.after is None else sheet.modes[obstacle.after].value
            gaps.append(sense * (cost + after - slices.value))
    gap = np.maximum(np.nan_to_num(np.min(gaps, 0)), 0)
    stopped = (slices.held == sense) & (gap <= 1e-12 * np.abs(slices.value))
    if payoffs.exit:  # the value is pinned there by no one's choice
        stopped &= np.array(
            [payoffs.at([payoffs.exit.margin], t, states)[0] < 0 for t in sheet.times]
        )
    signs = signed_root(gap, stopped, sheet.lattice)
    # At a break nothing is chosen, and the slice before it says where the boundary is heading.
    for k in np.flatnonzero(np.append(np.diff(sheet.times) == 0, len(signs) > 1)):
        signs[k] = signs[k - 1]
    return signs


def signed_root(gap: Array, stopped: NDArray[np.bool_], lattice: Lattice) -> Array:
    """Minus the root of the gap, continued through 0 into the nodes that stop."""
    here, root = np.arange(lattice.size), np.sqrt(gap)
    total, weights = np.zeros((2, *gap.shape))
    for a, step in itertools.product(range(len(lattice.axes)), (-1, 1)):
        near, far, behind = (here + lattice.moved(a, n * step) for n in (1, 2, -1))
        rim = stopped & ~stopped[:, near]
        rows, node = np.nonzero(rim)
        place = lattice.states[lattice.order[lattice.first + a]]
        one, two, back = (np.abs(place[other[node]] - place[node]) for other in (near, far, behind))
        slope = gap[rows, near[node]] / one
        bend = (gap[rows, far[node]] / two - slope) / (two - one)
        vertex = (one - slope / bend) / 2
        # The last node to stop is the one nearest the boundary. Without smooth fit there is no
        # such parabola, and the boundary stays on that node.
        vertex = np.where((bend > 0) & (vertex > -2 * back), vertex.clip(-back / 2, one / 2), 0)
        steepness = root[rows, near[node]] / (one - vertex)
        # The axis along which the gap grows fastest knows best.
        trust = gap[rows, near[node]] ** 2 + TINY
        for target, distance, share in ((node, vertex, 1.0), (behind[node], vertex + back, 1e-6)):
            np.add.at(total, (rows, target), share * trust * steepness * distance)
            np.add.at(weights, (rows, target), share * trust)
    known = stopped & (weights > 0)
    rim_signs = np.nan_to_num(np.where(known, total / weights, 0))
    deep = np.maximum(rim_signs.max(1, keepdims=True), TINY)
    return np.where(known, rim_signs, np.where(stopped, deep, -root - TINY))


def around_boundaries(problem: Problem, sheet: Sheet) -> Array:
    """Where paths go, and with one axis also any free boundary that is not far from there."""
    box, lattice = sheet.plan.box.copy(), sheet.lattice
    if len(lattice.axes) != 1 or not schemes(problem)[problem.mode].payoffs.standing_senses:
        return box
    held = sheet.modes[problem.mode].held[0].reshape(-1, lattice.shape[-1])
    cells = np.flatnonzero((held[:, 3:-2] != held[:, 2:-3]).any(0)) + 2
    places, k = lattice.knots[-1][np.append(cells - 1, cells + 2)], lattice.order[-1]
    near = places[np.abs(places - box[k].mean()) < 1.2 * np.ptp(box[k])]
    box[k] = near.min(initial=box[k, 0]), near.max(initial=box[k, 1])
    return box


def boundary_doubt(problem: Problem, sheet: Sheet) -> float:
    """The error that depends on where in its cell a free boundary lies, which no trend shows.

    It is up to an eighth of the jump in the second difference. A boundary that moves averages it
    out, unless the start itself stops within a cell of it.
    """
    lattice, value, start = sheet.lattice, sheet.value, sheet.lattice.start
    held = sheet.modes[problem.mode].held[0] != 0
    payoffs = schemes(problem)[problem.mode].payoffs
    if not payoffs.standing_senses or not (problem.is_endless or held[start]):
        return 0.0
    candidates = np.array([start]) if held[start] else lattice.inside(sheet.plan.box)
    if payoffs.exit:
        (margin,) = payoffs.at([payoffs.exit.margin], problem.start_time, lattice.states)
        candidates = candidates[margin[candidates] < 0]
    doubts = []
    for a, step in itertools.product(range(len(lattice.axes)), (-1, 1)):
        rim = candidates[held[candidates] & ~held[candidates + lattice.moved(a, step)[candidates]]]
        five = np.array([rim + lattice.moved(a, n * step)[rim] for n in range(-2, 3)])
        widths = np.abs(np.diff(lattice.states[lattice.order[lattice.first + a], five], axis=0))
        slopes = np.diff(value[five], axis=0) / widths
        jump = np.nan_to_num(np.abs(slopes[3] - slopes[2] - slopes[1] + slopes[0]) * widths[2])
        doubts += list(jump / 6 * np.fmin(1, 2 * abs(value[start]) / np.abs(value[rim])))
    if not doubts:
        return 0.0
    return float(max(doubts) if len(lattice.axes) == 1 or held[start] else np.mean(doubts) / 2)
