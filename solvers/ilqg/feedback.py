"""A discrete solution as a policy in continuous time.

    v = v(t) + L(t) dx,    V = V(t) + s(t)'dx + dx'S(t) dx/2,    dx = x - x(t)

Each function of time is linear over a step. The control keeps its mean over each step, and gains a
limited slope, so that it is of second order where it is smooth and keeps its jumps where not.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.ilqg.discrete import Plan
from dslc.solvers.ilqg.level import Expansion, Level
from dslc.solvers.ilqg.mesh import interpolate
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.policy import Feedback, Policy, piecewise


def _half_rises(times: Array, controls: Array, is_strict: bool = False) -> Array:
    """How much each control rises from the middle of a step to its end.

    If `is_strict`, a step is held unless the control is plainly smooth all round it.
    """
    if len(controls) < 3:
        return np.zeros_like(controls)
    lengths = (times[1:] - times[:-1])[:, None]
    slopes = (controls[1:] - controls[:-1]) * 2 / (lengths[1:] + lengths[:-1])
    left, right = slopes[:-1], slopes[1:]
    limit = np.where(left * right > 0, 2 * np.minimum(np.abs(left), np.abs(right)), 0.0)
    inner = np.minimum(np.maximum((left + right) / 2, -limit), limit)
    if is_strict:
        is_even = np.abs(left - right) <= limit / 2
        beside = np.concatenate([is_even[:1], is_even, is_even[-1:]])
        inner *= is_even & beside[2:] & beside[:-2]
    rises: Array = np.concatenate([inner[:1], inner, inner[-1:]]) * lengths / 2
    return rises


def start_place(plan: Plan) -> Array:
    """v at the start time itself."""
    place: Array = plan.controls[0] - _half_rises(plan.times[:4], plan.controls[:3])[0]
    return place


def start_control(problem: Problem, place: Array) -> Array:
    plant = plant_of(problem)
    if not plant.has_moving_bounds:
        return place
    inputs = {TIME: nodes.as_matrix(problem.start_time), plant.x: problem.start[:, None]}
    origin, unit = evaluate([plant.origin, plant.unit], inputs)
    control: Array = (origin + unit * place[:, None]).ravel()
    return control


def sharpened(fine: Level, coarse: Level, order: int) -> Level:
    """The gains and the value model, extrapolated from a level and the one with twice its steps."""

    def correction(new: Array, old: Array, order: int) -> Array:
        times = fine.plan.times[: len(new)]
        change = interpolate(times[::2], new[::2] - old, times) / (2**order - 1)
        limited: Array = np.clip(change, -np.abs(new) / 2, np.abs(new) / 2)
        return limited

    assert fine.plan.gains is not None and coarse.plan.gains is not None
    gains = fine.plan.gains + correction(fine.plan.gains, coarse.plan.gains, 1)
    return replace(
        fine,
        plan=replace(fine.plan, gains=gains),
        values=fine.values + correction(fine.values, coarse.values, order),
        slopes=fine.slopes + correction(fine.slopes, coarse.slopes, order),
        curvatures=fine.curvatures + correction(fine.curvatures, coarse.curvatures, order),
    )


def _cubic_path(problem: Problem, plan: Plan, first: Array, last: Array) -> Node:
    """With the drift under v's first and last values as its slope at the ends of each step."""
    plant, times, states = plant_of(problem), plan.times, plan.states
    halves = np.diff(times)[:, None] / 2
    inputs = {
        TIME: np.stack([times[:-1, None] + 1e-6 * halves, times[1:, None] - 1e-6 * halves]),
        plant.x: np.stack([states[:-1], states[1:]]),
        plant.v: np.stack([first, last]),
        plant.widths: np.zeros(plant.widths.size),
    }
    (rates,) = evaluate([plant.drift], {key: value[..., None] for key, value in inputs.items()})
    mean, rise = (states[1:] + states[:-1]) / 2, (states[1:] - states[:-1]) / 2
    early, late = np.where(np.isfinite(rates[..., 0]), rates[..., 0] * halves, rise)
    square, cube = (late - early) / 4, (late + early) / 4 - rise / 2
    return piecewise(
        "path", times, np.stack([mean - square, rise - cube, square, cube], 1)[..., None]
    )


def policy_of(
    problem: Problem, level: Expansion, value: float, place: Array | None, is_exact: bool = False
) -> Policy:
    """It has this value and this v at the start. With no `place`, v is held over each step.

    If `is_exact`, the path must be the one that the control leads to, as constraints need.
    """
    plant, plan, times = plant_of(problem), level.plan, level.plan.times
    assert plan.gains is not None

    def linear(name: str, first: Array, last: Array) -> Node:
        coefficients = np.stack([last + first, last - first], axis=1) / 2
        return piecewise(name, times, coefficients if first.ndim > 2 else coefficients[..., None])

    def joined(name: str, values: Array) -> Node:
        return linear(name, values[:-1], values[1:])

    rises = 0.0 if place is None else _half_rises(times, plan.controls, is_exact)
    first, last = plan.controls - rises, plan.controls + rises
    if place is not None:
        first[0] = place
    path = _cubic_path(problem, plan, first, last) if is_exact else joined("path", plan.states)
    offset = problem.x - path
    gains = joined("gains", np.concatenate([plan.gains, plan.gains[-1:]]))
    v = linear("plan", first, last) + gains @ offset
    control = nodes.clip(plant.origin + plant.unit * v, problem.lower, problem.upper)
    values = level.values + (value - level.values[0]) * (times[-1] - times) / np.ptp(times)
    slope, bend = joined("slope", level.slopes), joined("curvature", level.curvatures) @ offset
    model = joined("value", values[:, None]) + nodes.dot(offset, slope + bend / 2)
    return Policy({problem.mode: Feedback(control, model, slope + bend)}, times)
