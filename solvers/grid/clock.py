"""The times at which the equation is solved.

No step straddles a break in the data. Back from each break, steps grow as the square root of the
time to it, which keeps second order after a kinked payoff, and geometrically out of a stiff layer.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints, swings, varies_in_time
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.solvers.grid.plan import Plan

FORGOTTEN = 40.0  # the discount has hidden whatever happens this many patiences ahead
MOST_KEPT = 32  # sets of times, which the same plan asks for again and again
TAIL = 10.0  # how long a problem with no horizon is followed, in patiences, before widening


def is_timeless(problem: Problem) -> bool:
    """Whether the equation is the same at all times, the dates of stops aside."""

    def check() -> bool:
        fades = Feature.RISK in features(problem) and not nodes.vanishes(problem.discount)
        return not (fades or varies_in_time(problem))

    return problem.remember("grid timeless", check)


def is_stationary(problem: Problem) -> bool:
    return problem.is_endless and is_timeless(problem) and not len(breakpoints(problem))


def stretches(problem: Problem, plan: Plan) -> list[Array]:
    """The times between each two breaks, both included. All of them run backwards."""
    if is_stationary(problem):
        return []
    kept: dict[tuple[float, ...], list[Array]] = problem.remember("grid stretches", dict)
    key = (problem.start_time, plan.patience, plan.steps, plan.splits, plan.layer, plan.widenings)
    if (found := kept.get(key)) is None:
        if len(kept) >= MOST_KEPT:
            kept.clear()
        found = kept[key] = _stretches(problem, plan)
    return found


def _stretches(problem: Problem, plan: Plan) -> list[Array]:
    breaks = np.append(problem.start_time, breakpoints(problem))
    if not problem.is_endless:
        breaks = np.unique(np.append(breaks, problem.end))
    elif float(problem.discount) > 0:
        breaks = breaks[breaks <= breaks[0] + FORGOTTEN * plan.patience]
    last = breaks[-1] + problem.is_endless * TAIL * plan.patience / 2
    if not is_timeless(problem) and last > breaks[0]:
        cuts = swings(problem, breaks[0], last, problem.is_endless / plan.patience)
        breaks = np.union1d(breaks, cuts)
    whole = min(breaks[-1] - breaks[0], 4 * plan.patience)
    found = [_graded(*pair, whole, plan) for pair in itertools.pairwise(breaks)]
    return ([*found, _tail(breaks[-1], plan)] if problem.is_endless else found)[::-1]


def _graded(first: float, last: float, whole: float, plan: Plan) -> Array:
    length = last - first
    steps = max(plan.steps * math.sqrt(length / whole), 1)
    extra = 2 * math.log1p(length / plan.layer) if length > 30 * plan.layer else 0
    count = round(steps + extra) * plan.splits
    roots = np.arange(count + 1) / count
    if extra:
        table = np.append(0, np.geomspace(1e-3 * math.sqrt(plan.layer / length), 1, 4000))
        counted = steps * table + 2 * np.log1p(table**2 * length / plan.layer)
        roots = np.interp(roots * counted[-1], counted, table)
    times = last - length * roots**2
    times[-1] = first
    return times


def _tail(first: float, plan: Plan) -> Array:
    """Steps grow as what happens matters less. Each widening doubles the time."""
    unit, steps = plan.patience / 2, 2 * plan.steps
    growth = math.log1p(TAIL * plan.patience / unit) / steps
    count = steps + plan.widenings * math.ceil(math.log(2) / growth)
    exponents = growth / plan.splits * np.arange(count * plan.splits, -1, -1)
    return np.asarray(first + unit * np.expm1(exponents))


def strides(times: Array, euler: int) -> Array:
    """The length of each step as BDF2 sees it, after so many of Euler's.

    BDF2 is applied in the step's number.
    """
    lengths = times[:-1] - times[1:]
    lengths[euler:] = 1.5 * lengths[euler:] - 0.5 * lengths[euler - 1 : -1]
    return lengths
