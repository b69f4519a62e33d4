"""What is fixed before paths are run: the steps, the length of the run and the rate of events."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints
from dslc.dsl.calculus import jacobian
from dslc.dsl.errors import ModelError
from dslc.solvers.policy import Policy
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import Engine
from dslc.solvers.simulation.mesh import graded_mesh, is_timed
from dslc.solvers.simulation.tally import Tally
from dslc.solvers.simulation.trial import MOST_SAMPLES
from dslc.solvers.simulation.verdict import LEVELS

HALVINGS = 2 ** (LEVELS - 1)
MOST_STEPS = 2**19
TIMED_STEPS = 256  # at the finest level, so that no short pulse in time slips between them all
DISCOUNTED_LENGTH = 10.0  # in units of 1/discount
FEW_BREAKPOINTS = 100
INSTANT = 1e-10  # of the run; a stop this early is at the start
PATIENCE = 2**12  # how much longer than at first to wait for a stop that no path has reached


@dataclass(frozen=True)
class Plan:
    steps: int  # at the coarsest level
    end: float
    rate: float
    focus: float = math.inf  # how long paths last, if that is a small part of the run
    waited: float = 1.0

    def course(self, problem: Problem, policy: Policy, engine: Engine, seed: int) -> Course:
        start, crowds = problem.start_time, [] if policy.mesh is None else [policy.mesh]
        if math.isfinite(self.focus):
            offset = self.focus / 4
            crowds += [start - offset + np.geomspace(offset, self.end - start + offset, 257)] * 2
        if problem.is_endless and (fading := float(problem.discount) / 2) > 0:
            # A step's error counts for less as money fades.
            worths = np.linspace(1, math.exp(-fading * (self.end - start)), 257)
            crowds += [np.minimum(start - np.log(worths + 1e-300) / fading, self.end)] * 2
        dates = [time for _, time in engine.loop.forced]
        dates += engine.loop.terms.dates(start, self.end).tolist()
        may_switch = bool(problem.constraints) or policy.end is not None
        if engine.scheme.runge_kutta and policy.mesh is not None and may_switch:
            dates += policy.mesh.tolist()  # bang-bang controls jump at their knots
        mesh = graded_mesh(problem, crowds, dates, self.end, self.steps)
        return Course(problem, engine, mesh, LEVELS, seed, self.rate)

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
    if engine.loop.terms.samples(problem.start_time, end) > MOST_SAMPLES:
        hint = "hold for longer, or leave the hold out, as so short a one changes little"
        message = f"the hold takes more than {MOST_SAMPLES:,} samples up to t = {end:.4g}"
        raise ModelError(message, hint=hint)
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
    better = _for_stops(plan, course, tally, eager) if "ended" in tally.gauges else None
    return better or (_for_events(plan, course, tally) if "busiest" in tally.gauges else None)


def _for_events(plan: Plan, course: Course, tally: Tally) -> Plan | None:
    """The shortest steps must see the state between one event and the next."""
    rate, mesh = float(tally.gauges["busiest"].mean[0]), course.mesh
    last = math.inf if tally.stops[0] else tally.gauges["ended"].mean[0]
    longest = float(np.diff(mesh)[mesh[:-1] <= last].max(initial=0))
    if rate > 1.5 * plan.rate and rate * longest > 0.05:
        return replace(plan, rate=rate)
    crowding = plan.rate * longest / HALVINGS
    return plan.finer(course, 1.1 * crowding) if crowding > 1 else None


def _for_stops(plan: Plan, course: Course, tally: Tally, eager: bool) -> Plan | None:
    """The steps, and an endless run, must be on the scale of the time that paths last."""
    start, ended, stopped = course.mesh[0], tally.gauges["ended"], tally.count - tally.stops[0]
    length, endless = plan.end - start, course.problem.is_endless
    if not stopped:
        waits = endless and float(course.problem.discount) <= 0 and plan.waited < PATIENCE
        longer = replace(plan, end=start + 4 * length, waited=4 * plan.waited)
        return longer if waits and eager else None
    last, typical = ended.highest[0] - start, ended.mean[0] * tally.count / stopped - start
    if typical <= INSTANT * plan.end:
        return None
    if endless and not tally.stops[0] and last < length / 8:
        return replace(plan, end=start + 3 * last)
    if stopped > tally.count / 10 and typical < min(plan.focus, length) / 6:
        return replace(plan, focus=typical, steps=max(plan.steps, 16))
    return None
