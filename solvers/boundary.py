"""Where a policy stops, and the edge of that region."""

from __future__ import annotations

import numpy as np

from dslc.compiler.dependence import possible_dependence
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.evaluate import evaluate
from dslc.dsl.model import Model
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.policy import Feedback

SCAN_POINTS = {1: 2001, 2: 101, 3: 21}  # along each axis, by the number of axes
MARGIN = 0.05  # of the region's width: paths end at the boundary, so it may lie just outside


def rule_spans(model: Model) -> list[Span]:
    """The keys that `Feedback.decisions` may have, in an order that depends on the text alone."""
    return [stop.span for stop in model.stops] + [failure.span for failure in model.failures]


def acting(problem: Problem, feedback: Feedback) -> dict[Span, Node]:
    """For each exit, chosen stop and adversary's failure: 1 where it acts, and 0 elsewhere."""
    dates = {stop.span: stop.dates for stop in problem.stops}
    rules = {s.span: s.trigger for s in problem.stops if s.kind == "when" and s.trigger is not None}
    for span, decision in feedback.decisions.items():
        rules[span] = apply("le", 0, decision)
        if (allowed := dates.get(span)) is not None:
            nearest = apply("smallest", apply("abs", TIME - allowed))
            rules[span] *= apply("le", nearest, 1e-9 * allowed[-1])
    return rules


def stops(problem: Problem, feedback: Feedback) -> Node:
    """1 where any rule acts, and 0 elsewhere."""
    return apply("largest", nodes.stack([0.0, *acting(problem, feedback).values()]))


def crossings(problem: Problem, rule: Node, time: float, state: Array, region: Array) -> Array:
    def stopped(points: Array) -> Array:
        inputs = {TIME: np.full((1, 1), time), problem.x: points[..., None]}
        return evaluate([rule], inputs)[0][..., 0, 0]

    held = sorted(possible_dependence([rule], problem.x))
    axes = [i for i in held if problem.state_kinds[i] != "integer"] or held
    if len(axes) > len(SCAN_POINTS):
        raise ModelError(
            "a boundary is traced in up to three states; use `stop` on your own points"
        )
    ticks = [_ticks(problem, i, state[i], region[i], SCAN_POINTS[len(axes)]) for i in axes]
    lattice = np.tile(state, (*map(len, ticks), 1))
    lattice[..., axes] = np.stack(np.meshgrid(*ticks, indexing="ij"), -1) if axes else 0
    found = [np.empty((0, len(state)))]
    for axis in range(len(axes)):
        points, flags = np.moveaxis(lattice, axis, 0), np.moveaxis(stopped(lattice), axis, 0)
        changes = flags[1:] != flags[:-1]
        is_first = (flags[:-1][changes] != 0)[:, None]
        before, after = points[:-1][changes], points[1:][changes]
        inside, outside = np.where(is_first, before, after), np.where(is_first, after, before)
        for _ in range(50 * (problem.state_kinds[axes[axis]] != "integer")):
            middle = (inside + outside) / 2
            is_inside = (stopped(middle) != 0)[:, None]
            inside, outside = (
                np.where(is_inside, middle, inside),
                np.where(is_inside, outside, middle),
            )
        found.append(inside)
    points = np.unique(np.concatenate(found), axis=0)
    return points[:, 0] if len(state) == 1 else points


def _ticks(problem: Problem, axis: int, centre: float, extent: Array, count: int) -> Array:
    if problem.state_kinds[axis] == "integer":
        return np.arange(problem.state_limits[axis, 0], problem.state_limits[axis, 1] + 1)
    if np.isfinite(extent).all():
        low, high = extent + MARGIN * (extent[1] - extent[0]) * np.array([-1, 1])
        return np.linspace(max(low, extent[0] / 2) if extent[0] >= 0 else low, high, count)
    return np.clip(centre + (abs(centre) or 1) * np.sinh(np.linspace(-14, 14, count)), *extent)
