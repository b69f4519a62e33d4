"""How many more paths to run, at every level and at the longest step alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.verdict import CORRECTION, GAPS, ROUGH, VALUE, Finding

LEAST_PATHS = 2048
LEAST_SECONDS, CHEAP_SECONDS = 0.005, 0.05  # always spent; and spent to reach LEAST_PATHS
DESIRED_SECONDS = 0.5  # spent on paths that the caller wants and the mean does not need
RARE_EVENTS = 30  # that each chance should have had
MOST_GROWTH, WARY_GROWTH = 16, 3  # between one look at the evidence and the next


@dataclass(frozen=True)
class Allocation:
    full: int
    rough: int = 0


def more_paths(found: Finding, tolerance: float, left: float, desired: int) -> Allocation | None:
    """None if there are enough, or if the work that is left would change little."""
    tally, have_rough = found.tally, found.rough.count if found.rough else 0
    wanted = _wanted(found, tolerance)
    desired = min(desired, int(DESIRED_SECONDS / found.course.path_seconds))
    full = max(wanted.full, _least_paths(found, tolerance, left), desired)
    most_rough = MOST_GROWTH * max(have_rough, MOST_GROWTH * tally.count)
    # Costly paths would be wasted if the bias that they confirm then called for shorter steps.
    is_wary = found.verdict.bias > tolerance / 2 and tally.seconds > CHEAP_SECONDS
    most = (WARY_GROWTH if is_wary else MOST_GROWTH) * tally.count
    growth = min(most / max(full, 1), most_rough / max(wanted.rough, 1), 1)
    more = max(growth * full - tally.count, 0)
    more_rough = max(growth * wanted.rough - have_rough, 0)
    cost = tally.seconds / tally.count * (more + _rough_price(found.course) * more_rough)
    if not cost or left < 0.1 * min(cost, tally.seconds):
        return None
    more, more_rough = (64 * math.ceil(n * min(left / cost, 1) / 64) for n in (more, more_rough))
    if not have_rough and more_rough < 2 * (tally.count + more):
        more_rough = 0  # too few to improve on the paths that run at every level
    return Allocation(more, more_rough) if more or more_rough else None


def _wanted(found: Finding, tolerance: float) -> Allocation:
    """In all, for the error bar to meet the tolerance."""
    now, count, variance = found.verdict, found.tally.count, found.tally.scores.variance
    fixed = now.sure_bias + now.tail
    room = max(tolerance - fixed, 0.3 * tolerance, 0.2 * fixed)
    if now.error <= tolerance or now.error - fixed <= room or not variance[VALUE]:
        return Allocation(0)
    growth = min(max(1.1 * ((now.error - fixed) / room) ** 2, 1.2), 1e12) if room else 1e12
    price = _rough_price(found.course)
    correction = math.sqrt(variance[CORRECTION] + variance[GAPS].max())
    coarse = math.sqrt(variance[ROUGH] * price)
    if found.rough:
        current = correction**2 / count + variance[ROUGH] / found.rough.count
    elif 2 * (correction + coarse) ** 2 < variance[VALUE] and growth > 4:
        current = variance[VALUE] / count
    else:
        return Allocation(int(growth * count))
    # Each tier in proportion to its deviation over the root of its price (Giles, 2008).
    scale = (correction + coarse) * growth / current
    return Allocation(
        int(max(scale * correction, scale * coarse / 1e3)), int(scale * coarse / price)
    )


def _least_paths(found: Finding, tolerance: float, left: float) -> int:
    """A small variance is believed only once the rare and the extreme have had their turn."""
    tally, course = found.tally, found.course
    price = course.path_seconds
    least = max(min(LEAST_PATHS, CHEAP_SECONDS / price), LEAST_SECONDS / price)
    rarest = course.engine.starting_rates(course.problem).min(initial=math.inf)
    if length := course.mesh[-1] - course.mesh[0]:
        least = max(least, min(RARE_EVENTS / (rarest * length), 1e12))
    stopped_alike = not tally.stops[0] and not tally.gauges["ended"].reach[0]
    if not tally.gauges["paid"].reach[0] and not stopped_alike:
        least = max(least, 0.2 * (left + tally.seconds) / price)
    if tally.scores.dominance(VALUE) > 0.2 and 10 * found.verdict.sampling > tolerance:
        least = max(least, 2 * tally.count)
    return int(least)


def _rough_price(course: Course) -> float:
    """What a path costs at the longest step alone, for each unit that it costs at all levels."""
    return 1.5 * replace(course, levels=1).path_seconds / course.path_seconds
