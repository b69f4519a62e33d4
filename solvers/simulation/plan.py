"""What is fixed before paths are run: the steps, the length of the run and the rate of events."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints
from dslc.dsl.calculus import jacobian
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import Engine
from dslc.solvers.simulation.mesh import is_timed
from dslc.solvers.simulation.tally import Tally
from dslc.solvers.simulation.verdict import LEVELS

HALVINGS = 2 ** (LEVELS - 1)
MOST_STEPS = 2**19
TIMED_STEPS = 256  # at the finest level, so that no short pulse in time slips between them all
DISCOUNTED_LENGTH = 10.0  # in units of 1/discount
FEW_BREAKPOINTS = 100
PATIENCE = 2**12  # how much longer than at first to wait for a stop that no path has reached


@dataclass(frozen=True)
class Plan:
    steps: int  # at the coarsest level
    end: float
    rate: float
    waited: float = 1.0

    def finer(self, course: Course, factor: float) -> Plan:
        return replace(self, steps=math.ceil(factor * max(len(course.mesh) - 1, self.steps)))

    def longer(self, course: Course) -> Plan:
        """Without a discount, the steps grow too: the time scale is still to be found."""
        start, discounted = course.mesh[0], float(course.problem.discount) > 0
        factor, steps = (1.5, 1.5) if discounted else (2.5, 1.25)
        return replace(self.finer(course, steps), end=start + factor * (self.end - start))


def first_plan(problem: Problem, engine: Engine, least_steps: int) -> Plan:
    rate = float(engine.starting_rates(problem).sum())
    end = _first_end(problem, engine, rate) if problem.is_endless else problem.end
    steps = least_steps
    if is_timed(problem) or problem.is_endless or engine.scheme.runge_kutta:
        steps = max(steps, TIMED_STEPS)
    elif engine.scheme.hedged or engine.step.system.stops:
        steps = max(steps, 64)
    return Plan(steps // HALVINGS, end, rate)


def _first_end(problem: Problem, engine: Engine, rate: float) -> float:
    system, start, discount = engine.loop.system, problem.start_time, float(problem.discount)
    changes = np.append(breakpoints(problem), [time for _, time in engine.loop.forced]) - start
    if discount > 0:
        length, changes = DISCOUNTED_LENGTH / discount, changes[changes * discount < 20]
    else:
        (slopes,) = engine.values([jacobian(system.drift, system.x)], start, problem.start)
        speeds = np.abs(np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0)))
        length = 8 / (max(speeds.max(), rate) or 1.0)
    if 0 < len(changes) < FEW_BREAKPOINTS:
        length += changes.max() * (1 if discount > 0 else 4)
    return start + length


def resolved(plan: Plan, course: Course, tally: Tally, eager: bool) -> Plan | None:
    """A better plan, if this one could miss something at every level alike, which no gap shows."""
    start, gauges = course.mesh[0], tally.gauges
    length = plan.end - start
    if "busiest" in gauges:
        rate = float(gauges["busiest"].mean[0])
        if rate > 1.5 * plan.rate and rate * length > 0.05 * plan.steps:
            return replace(plan, rate=rate)
        if plan.rate * length > course.steps:
            return plan.finer(course, 1.01 * plan.rate * length / course.steps)
    if "ended" not in gauges:
        return None
    last, stopped = float(gauges["ended"].highest[0]) - start, tally.count - tally.stops[0]
    if not tally.stops[0] and last > 0:
        if course.problem.is_endless and last < length / 8:
            return replace(plan, end=start + 3 * last)
        typical = float(gauges["ended"].mean[0]) - start
        if eager and np.searchsorted(course.mesh, start + typical * HALVINGS) < 3:
            return plan.finer(course, 4)
    waiting = course.problem.is_endless and float(course.problem.discount) <= 0 and not stopped
    if waiting and eager and plan.waited < PATIENCE:
        return replace(plan, end=start + 4 * length, waited=4 * plan.waited)
    return None
