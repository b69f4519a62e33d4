"""Says why paths have no cost, and whether a shorter step could be the cure."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dslc.compiler import laws
from dslc.compiler.undefined import undefined
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.errors import Diagnostic, Span
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import Node
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.exits import compared
from dslc.solvers.simulation.mesh import halved
from dslc.solvers.simulation.tally import Tally

HUGE = 1e100
AGREEMENT = 0.35  # depths at different steps that agree this well are no overshoot
OVERSHOT = (
    "; a time step took the state to its limit there, which the continuous process may never reach:"
    " guard the expression with `max`, or write the model in the state's logarithm"
)

Point = dict[Node, Array]


@dataclass(frozen=True)
class Fault:
    message: str
    unstable: bool = False  # the step is too long for the dynamics there
    overflow: bool = False  # no one expression is to blame
    breached: frozenset[Span] = frozenset()  # the constraints that are


def undefined_cost(course: Course, tally: Tally) -> Fault:
    """Replays the first path that met a fault."""
    if tally.first_fault is None:
        message = f"the simulation is unstable even with {course.steps:,} steps"
        return Fault(message, unstable=True, overflow=True)
    fine = replace(course, mesh=halved(course.mesh, course.levels - 1), levels=1)
    recent, at_end, overshot = _last_moments(fine, tally.first_fault)
    points = [point for _, point in recent]
    step = recent[-1 if at_end else -2][0]
    cause = next(_causes(course, points[-1:] if at_end else points[-2:], at_end), None)
    share = _percentage(tally.faults[-1] / tally.count)
    circumstances = f"on {share} of paths (on one of them at t = {fine.mesh[step]:.4g})"
    if cause and overshot:
        circumstances += OVERSHOT
    length = np.diff(fine.mesh)[max(step - 1, 0) : step + 1].max(initial=0)
    return Fault(
        _sentence(cause or Diagnostic("the state or the cost overflows"), circumstances),
        unstable=_stiffness(course, points) * float(length) > 0.5,
        overflow=cause is None,
    )


def breach(course: Course, tally: Tally) -> Fault | None:
    """The first limit that paths overstep by more than the time step explains."""
    step, gauges = course.engine.step, tally.gauges
    if not step.has_strict_limits:
        return None
    depth = gauges["depth"]
    is_real = gauges["drift"].mean <= AGREEMENT * depth.mean
    if step.loop.terms.lenient and tally.count > 1:  # a rare breach among much overshoot
        is_rule = np.array([limit.rule is not None for limit in step.limits])
        is_real |= is_rule & (gauges["coarse depth"].highest <= (1 + AGREEMENT) * depth.highest)
    found = np.flatnonzero(_is_deep(course, tally) & is_real & (depth.highest < HUGE))
    if not len(found):
        return None
    first, rules = step.limits[found[0]], (step.limits[i].rule for i in found)
    extent = f"along paths (the limit is overstepped by up to {depth.highest[found[0]]:.3g})"
    return Fault(_sentence(first.breach, extent), breached=frozenset(filter(None, rules)))


def newly_broken(course: Course, survey: Tally, tally: Tally) -> frozenset[Span]:
    """The walls that a trial's paths went through, though none in its survey even overshot."""
    step = course.engine.step
    if not (step.has_strict_limits and step.loop.terms.lenient):
        return frozenset()
    found = np.flatnonzero(_is_deep(course, tally) & (survey.gauges["depth"].highest <= 0))
    return frozenset(filter(None, (step.limits[i].rule for i in found)))


def _is_deep(course: Course, tally: Tally) -> NDArray[np.bool_]:
    limits = course.engine.step.limits
    least = np.array([limit.slack for limit in limits]) * tally.gauges["room"].mean + 1e-12
    return np.asarray([x.watch is None for x in limits] & (tally.gauges["depth"].highest > least))


def _percentage(share: float) -> str:
    return f"{100 * share:.3g}%"


def _sentence(cause: Diagnostic, circumstances: str) -> str:
    place = f"line {cause.span.line}: " if cause.span else ""
    return f"{place}{cause.message}, {circumstances}"


def _last_moments(course: Course, path: int) -> tuple[list[tuple[int, Point]], bool, bool]:
    """The path's steps and points up to just after its fault, whether that is at the end, and
    whether a step had just taken it through a wall.
    """
    engine, lane = course.engine, path % 64
    batch = Batch(course, 1 if engine.scheme.runge_kutta else 64, stride=1)
    recent: deque[tuple[int, Array]] = deque(maxlen=4)
    watched, at_end = slice(engine.rows["paid"].stop), True
    for step in batch.walk(path - lane):
        recent.append((step, batch.state[0, :, lane].copy()))
        if not np.isfinite(recent[-1][1][watched]).all():
            at_end = False
            break
    if at_end:
        batch.finish()
        recent.append((len(course.mesh) - 1, batch.state[0, :, lane].copy()))

    def point(step: int, column: Array) -> Point:
        time, mode = course.mesh[step], column[engine.rows["mode"]].sum()
        (state,) = engine.values([engine.step.inside], time, column[engine.rows["x"]])
        return engine.point(time, state, mode)

    points = [(step, point(step, column)) for step, column in recent]
    before = recent[-1 if at_end else -2][1][engine.rows["x"]]
    read = points[-1 if at_end else -2][1][engine.loop.system.x].ravel()
    return points, at_end, bool((np.abs(read - before) > 0).any())


def _causes(course: Course, points: list[Point], at_end: bool) -> Iterator[Diagnostic]:
    system, chances = course.engine.loop.system, course.engine.step.chances
    roots = [system.terminal] if at_end else [system.drift, system.diffusion, system.running]
    roots += [side for s in system.stops if s.trigger is not None for side in compared(s.trigger)]
    roots += [chance.rate for chance in chances]
    payments = [stop.cost for stop in system.stops] + [limit.cost for limit in system.constraints]
    payments += [failure.cost for failure in system.failures]
    for chance in chances:
        for _, size in laws.outcomes(chance.size, np.inf):
            payments += substitute([chance.shift, chance.cost], size)
    points = [point for point in points if np.abs(point[system.x]).max() < HUGE]
    for point in points:
        if not at_end and not np.isfinite(evaluate([system.applied], point)[0]).all():
            yield Diagnostic("the policy's control has no value")
        if cause := undefined(system, roots, point):
            yield cause
        for chance in chances:
            if evaluate([chance.rate], point)[0].item() < 0:
                yield Diagnostic(f"the rate in `{chance.span.text}` is negative", chance.span)
    yield from filter(None, (undefined(system, payments, point) for point in reversed(points)))


def _stiffness(course: Course, points: list[Point]) -> float:
    """The fastest rate at which the closed loop decays or turns, at any of the points."""
    system, fastest = course.engine.loop.system, 0.0
    slopes = jacobian(system.drift, system.x)
    for point in points:
        (matrix,) = evaluate([slopes], point)
        if np.isfinite(matrix).all():
            rates = np.linalg.eigvals(matrix)
            fastest = max(fastest, np.abs(rates[rates.real <= 0.1 * np.abs(rates)]).max(initial=0))
    return float(fastest)
