"""Turns grid solutions into a policy: expressions that interpolate in tables.

A table has a row for each slice and node, with the value, the gradient, the control and each
decision. All are multilinear, but for the value, which also uses the gradients at the corners
and is then exact for a quadratic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dslc.compiler.minimiser import control_set
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.grid.exits import exit_condition
from dslc.solvers.grid.frontier import stopping_signs
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.payoffs import Obstacle, Payoffs
from dslc.solvers.grid.plan import Sheet
from dslc.solvers.grid.scheme import schemes
from dslc.solvers.policy import Feedback, Policy

MOST_NODES = 300_000
INSTANT = 1e-10  # of the latest time: a slice holds from this much before its own time


@dataclass(frozen=True, eq=False)
class Corner:
    row: Node
    weight: Node
    offset: Node  # from the corner to the state, along the axes


def grid_policy(problem: Problem, sheets: Sequence[Sheet], gain: float) -> Policy:
    """From the last sheet, with its values extrapolated by `gain` times the last difference."""
    sheet = sheets[-1]
    lattice = next(
        (s.lattice for s in reversed(sheets) if s.lattice.size <= MOST_NODES), sheets[0].lattice
    )
    feedbacks: dict[Mode, Feedback] = {}
    with np.errstate(all="ignore"):
        corners, beyond = _corners(problem, lattice, sheet.times)
        for mode, scheme in schemes(problem).items():
            value = sheet.modes[mode].value
            if gain:
                value = value + gain * _difference(sheet, sheets[-2], mode)
            table = _table(scheme.payoffs, sheet, mode, value)
            table = table[..., sheet.lattice.refined(lattice, np.arange(lattice.size))]
            rows = np.nan_to_num(
                table.transpose(0, 2, 1).reshape(-1, table.shape[1]), posinf=1e300, neginf=-1e300
            )
            feedbacks[mode] = _feedback(
                scheme.payoffs, lattice, nodes.param("grid", rows), corners, beyond, feedbacks
            )
    return Policy(feedbacks, np.unique(sheet.times) if len(sheet.times) > 1 else None)


def _difference(fine: Sheet, coarse: Sheet, mode: Mode) -> Array:
    """At the fine sheet's nodes and times, from those that both have; 0 where either stops."""
    shared = fine.lattice.refined(coarse.lattice, np.arange(coarse.lattice.size))
    ours, theirs = _slice_times(fine.times), _slice_times(coarse.times)
    partner = np.abs(theirs[:, None] - ours).argmin(1)
    both = np.abs(ours[partner] - theirs) <= INSTANT / 4 * abs(ours[-1])
    gaps = fine.modes[mode].value[partner[both]][:, shared] - coarse.modes[mode].value[both]
    place = np.interp(ours, theirs[both], np.arange(both.sum()))
    before, share = place.astype(int), (place % 1)[:, None]
    gaps = (1 - share) * gaps[before] + share * gaps[np.minimum(before + 1, len(gaps) - 1)]
    return np.asarray(coarse.lattice.resampled(gaps, fine.lattice) * (fine.modes[mode].held == 0))


def _slice_times(times: Array) -> Array:
    """Strictly increasing. At a break, the time itself reads the later side."""
    twice = np.append(times[1:] == times[:-1], False)
    early = INSTANT * abs(times[-1]) * (2.0 * twice + np.roll(twice, 1))
    return np.asarray(times - early)


def _table(payoffs: Payoffs, sheet: Sheet, mode: Mode, value: Array) -> Array:
    """(slice, column, node)."""
    lattice = sheet.lattice
    slopes = [_slope(lattice, a, value) for a in range(len(lattice.axes))]
    control = _extended(payoffs, sheet, sheet.modes[mode].control)
    columns = [value, *slopes, *control.transpose(1, 0, 2), *stopping_signs(payoffs, sheet, mode)]
    return np.stack(columns, 1)


def _slope(lattice: Lattice, a: int, value: Array) -> Array:
    dimension = lattice.first + a
    shaped, knots = value.reshape(-1, *lattice.shape), lattice.knots[dimension]
    if lattice.periodic[dimension]:
        count = lattice.shape[dimension]
        around = np.append(knots[-2] - (knots[-1] - knots[0]), knots)
        wrapped = shaped.take(np.arange(-1, count + 1) % count, dimension + 1)
        slope = np.gradient(wrapped, around, axis=dimension + 1)
        slope = slope.take(np.arange(1, count + 1), dimension + 1)
    else:
        slope = np.gradient(shaped, knots, axis=dimension + 1, edge_order=2)
    return np.asarray(slope.reshape(value.shape))


def _extended(payoffs: Payoffs, sheet: Sheet, control: Array) -> Array:
    """Nothing is chosen in an exit or at a cut-off end, so those nodes follow a neighbour."""
    lattice, control = sheet.lattice, control.copy()
    here = np.arange(lattice.size)
    idle = np.zeros((len(sheet.times), 1, lattice.size), bool)
    if payoffs.exit and control.size:
        margins = [
            payoffs.at([payoffs.exit.margin], t, lattice.states) for t in _slice_times(sheet.times)
        ]
        idle |= np.array(margins) >= 0
    for a, axis in enumerate(lattice.axes):
        for side, step in enumerate((-1, 1)):
            if axis.kind(side) == "none":
                idle |= lattice.moved(a, step) == 0
    for a, step in itertools.product(range(len(lattice.axes)), (-1, 1)):
        beside = here + lattice.moved(a, step)
        follows = idle & ~idle[..., beside]
        np.copyto(control, control[..., beside], where=follows)
        idle &= ~follows
    return control


def _corners(problem: Problem, lattice: Lattice, times: Array) -> tuple[list[Corner], Node]:
    """Of the cell that holds (t, x), and how far x lies beyond the grid along each axis."""
    row, sides, beyond = nodes.zeros(), [], []
    for dimension, k in enumerate(lattice.order):
        knots, place = lattice.knots[dimension], problem.x[k]
        first, stride = (
            nodes.param("first", knots[0]),
            nodes.param("stride", lattice.strides[dimension]),
        )
        if dimension < lattice.first:
            row += stride * nodes.clip(apply("floor", place - first + 0.5), 0, len(knots) - 1)
            continue
        if lattice.periodic[dimension]:
            period = nodes.param("period", knots[-1] - knots[0])
            place -= period * apply("floor", (place - first) / period)
        numbers = np.arange(len(knots)) % lattice.shape[dimension] * lattice.strides[dimension]
        sides.append(_sides(knots, numbers, place))
        beyond.append(place - nodes.clip(place, first, nodes.param("last", knots[-1])))
    if len(times) > 1:
        sides.append(_sides(_slice_times(times), np.arange(len(times)) * lattice.size, TIME))
    return [
        Corner(
            row + nodes.total(side.row for side in chosen),
            math.prod((side.weight for side in chosen), start=nodes.number(1)),
            nodes.stack(side.offset for side in chosen[: len(lattice.axes)]),
        )
        for chosen in itertools.product(*sides)
    ], nodes.stack(beyond)


def _sides(knots: Array, numbers: Indices, place: Node) -> list[Corner]:
    cells = np.transpose([knots[:-1], knots[1:], numbers[:-1], numbers[1:]])
    cell = nodes.lookup(
        nodes.param("cells", cells), nodes.locate(nodes.param("knots", knots), place)
    )
    inside = nodes.clip(place, cell[0], cell[1])
    share = (inside - cell[0]) / (cell[1] - cell[0])
    return [Corner(cell[2], 1 - share, inside - cell[0]), Corner(cell[3], share, inside - cell[1])]


def _feedback(
    payoffs: Payoffs,
    lattice: Lattice,
    table: Node,
    corners: list[Corner],
    beyond: Node,
    failed: dict[Mode, Feedback],
) -> Feedback:
    problem, count = payoffs.problem, len(lattice.axes)
    slope, control = slice(1, 1 + count), slice(1 + count, 1 + count + problem.u.size)
    rows = [nodes.lookup(table, corner.row) for corner in corners]
    mean = nodes.total(c.weight * row for c, row in zip(corners, rows, strict=True))
    value = mean[0] + nodes.dot(mean[slope], beyond)
    value += (
        nodes.total(
            c.weight * nodes.dot(row[slope], c.offset) for c, row in zip(corners, rows, strict=True)
        )
        / 2
    )
    axes = lattice.order[lattice.first :]
    gradient = nodes.stack(
        mean[1 + axes.index(k)] if k in axes else 0.0 for k in range(problem.x.size)
    )
    signs = dict(zip(payoffs.standing_senses, range(control.stop, mean.size), strict=True))
    costs = {
        o: o.cost + (0 if o.after is None else failed[o.after].value or 0)
        for o in payoffs.obstacles
    }
    decisions = {
        o.span: _decision(problem, o, costs, value if o.dates is not None else mean[signs[o.sense]])
        for o in payoffs.obstacles
    }
    value = _settled(payoffs, value, costs)
    return Feedback(
        _control(problem, mean[control], corners, [row[control] for row in rows]),
        value,
        gradient,
        decisions,
    )


def _control(problem: Problem, mean: Node, corners: list[Corner], rows: list[Node]) -> Node:
    """A finite control cannot be averaged, so the nearest node's whole control is taken."""
    if len(control_set(problem).continuous) < problem.u.size:
        mean, most = rows[0], corners[0].weight
        for corner, row in zip(corners[1:], rows[1:], strict=True):
            mean, most = (
                where(apply("lt", most, corner.weight), row, mean),
                apply("max", most, corner.weight),
            )
    return nodes.clip(mean, problem.lower, problem.upper)


def _is_due(obstacle: Obstacle) -> Node:
    if obstacle.dates is None:
        return nodes.number(1)
    padded = nodes.param("dates", np.concatenate([[-1], obstacle.dates, [math.inf]]))
    slack = nodes.param("instant", INSTANT * obstacle.dates[-1])
    return apply("le", TIME - slack, nodes.lookup(padded, nodes.locate(padded, TIME + slack)))


def _decision(
    problem: Problem, obstacle: Obstacle, costs: dict[Obstacle, Node], read: Node
) -> Node:
    """`read` is the value of going on where the stop has dates, and otherwise its tabled sign."""
    sense, cost = obstacle.sense, costs[obstacle]
    decision = read if obstacle.dates is None else sense * (read - cost)
    if not problem.is_endless and obstacle.after is None:
        last = problem.terminal
        for other in costs:  # the controller also stops to forestall the adversary
            if sense > other.sense and other.after is None:
                last = where(_is_due(other), apply("max", last, other.cost), last)
        at_end = apply("le", problem.horizon * (1 - INSTANT), TIME)
        decision = where(at_end, sense * (last - cost), decision)
    for rival, price in costs.items():
        if rival is not obstacle and rival.sense == sense:
            decision = where(
                _is_due(rival), apply("min", decision, sense * (price - cost)), decision
            )
    return decision


def _settled(payoffs: Payoffs, value: Node, costs: dict[Obstacle, Node]) -> Node:
    """Exact at the horizon and wherever the process ends at once."""
    problem = payoffs.problem
    if not problem.is_endless:
        value = where(apply("le", problem.horizon, TIME), problem.terminal, value)
    for obstacle, cost in costs.items():
        value = where(
            _is_due(obstacle), apply("min" if obstacle.sense > 0 else "max", value, cost), value
        )
    if payoffs.exit:
        value = where(exit_condition(problem), payoffs.exit.cost, value)
    return value
