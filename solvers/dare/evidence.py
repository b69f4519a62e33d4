"""How far the value can be from the optimum, from the residual r along paths.

By Itô's formula, any policy costs V(start) + E[the discounted integral of its own residual, plus
what V misses at the end]. The minimiser's residual r is the least of all. So the optimum lies
between V + E[integral of r] along the policy's paths, and the same along the optimal ones. Those
are not known, so the integral of |r| is taken along both the policy's paths and the scouts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.dare.domain import times_at
from dslc.solvers.dare.equation import Equation, Equations, at_start
from dslc.solvers.dare.paths import ENDED, OFFSETS, Cloud, Points
from dslc.solvers.dare.wealth import wealth_in
from dslc.solvers.interface import CONFIDENCE

ASTRAY_SHARE = 0.01  # of the policy's paths, beyond which the domain does not hold them
LOST_SCOUTS = 0.02  # the share of the scouts, the worst, that are left out
CROSSING_POINTS = 12
UNSEEN_CROSSINGS = 1.5  # allows for paths that enter the stopping set and leave it between visits
PROBES = 8


@dataclass(frozen=True)
class Evidence:
    value: float
    own: float  # the bound from the policy's own paths
    scouted: float  # and from the scouts, scaled to the size of the value at the start
    margin: float  # how near to an obstacle the value comes where it should touch it
    is_covered: bool  # whether the policy's paths stay where they could be followed
    is_beaten: bool  # whether some other control gave a lower Hamiltonian

    @property
    def bound(self) -> float:
        return max(self.own, self.scouted) if self.is_covered else math.inf

    @property
    def merit(self) -> float:
        """Ranks policies, the best lowest, also where there is no bound."""
        return (self.own + min(self.scouted, 10 * self.own)) * (1 if self.is_covered else 10)


def weigh(equations: Equations, cloud: Cloud, visits: int, random: Generator) -> Evidence:
    """From the residual at `visits` times on each path."""
    ordered = list(equations.values())
    problem, count = ordered[-1].problem, len(cloud.astray)
    points, worth = _visits(problem, cloud, visits, random)
    signed, size, gap = _by_mode(ordered, points, _gaps, 3)
    (lost,) = _by_mode(ordered, points, lambda e, p: _improvement(e, p, random), 1)

    if (wealth := wealth_in(problem)) and wealth.scales:
        # The residual scales with the value, so what a scout has squandered says nothing new.
        growth = (points.x[:, wealth.index] / problem.start[wealth.index]) ** wealth.power
        worth = worth / np.where(points.path < cloud.own, 1, np.maximum(growth, 1))
    touch = _touches(ordered, cloud, points, gap.reshape(count, visits))
    signed, size, lost = ((a * worth).reshape(count, visits).mean(1) for a in (signed, size, lost))
    missed = _missed_at_ends(ordered, cloud)
    signed, size = (
        signed + missed,
        np.nan_to_num(size + lost + np.abs(missed) + touch, nan=np.inf, posinf=np.inf),
    )
    if any(failure.rate is None for failure in problem.failures):
        size = 2 * size  # paths share their time between modes, where the adversary's need not

    own, value = slice(cloud.own), ordered[-1].answers.at(*at_start(problem))[0].item()
    has_obstacles = any(equation.obstacles for equation in ordered)
    is_covered = bool(cloud.astray[own].mean() <= ASTRAY_SHARE) and math.isfinite(value)
    correction = 0.0 if has_obstacles or not is_covered else float(signed[own].mean())
    scouts = np.sort(size[cloud.own :])[: math.ceil((1 - LOST_SCOUTS) * (count - cloud.own))]
    starts = ordered[-1].answers.at(
        np.full(count - cloud.own, problem.start_time), cloud.states[0, cloud.own :]
    )
    usual = float(np.abs(starts[0]).mean()) if not np.isnan(problem.region).all() else 0.0
    return Evidence(
        value + correction if math.isfinite(correction) else value,
        _upper_mean(size[own]) + _tail(ordered, cloud, value),
        _upper_mean(scouts) * (abs(value) / usual if usual > abs(value) else 1),
        float(np.nan_to_num(touch[own].sum() / (touch[own] > 0).sum())),
        is_covered,
        bool(np.quantile(lost[own], 0.9) > 0.3 * np.median(size[own])),
    )


def integrals(equations: Equations, cloud: Cloud, visits: int, random: Generator) -> Array:
    """For each path, the integral of the residual, plus what V misses at its end."""
    ordered = list(equations.values())
    points, worth = _visits(ordered[-1].problem, cloud, visits, random)
    flow = _by_mode(ordered, points, _gaps, 3)[0] * worth
    total: Array = flow.reshape(-1, visits).mean(1) + _missed_at_ends(ordered, cloud)
    return total


def _visits(problem: Problem, cloud: Cloud, visits: int, random: Generator) -> tuple[Points, Array]:
    """Stratified times on each path, and the discounted time that each stands for."""
    count = len(cloud.astray)
    shares = (np.arange(visits) + random.random((count, visits))).ravel() / visits
    t, worth = times_at(problem, shares)
    return cloud.at(t, np.repeat(np.arange(count), visits)), worth


def _touches(equations: list[Equation], cloud: Cloud, visits: Points, gap: Array) -> Array:
    """For each path, the most that V misses an obstacle by, where that binds. `gap` has a row each.

    The worst gap lies along the edge of the stopping set, so the first crossing is scanned.
    """
    problem = equations[-1].problem
    fading = np.exp(-float(problem.discount) * (visits.t - problem.start_time))
    touch: Array = (gap * fading.reshape(gap.shape)).max(1)
    paths = np.flatnonzero(touch > 0)
    first = (gap[paths] > 0).argmax(1)
    after = visits[paths * gap.shape[1] + first]
    earlier = np.where(first > 0, visits.t[paths * gap.shape[1] + first - 1], problem.start_time)
    back = (cloud.at(earlier, paths).x - after.x) * (np.array(problem.state_kinds) == "continuous")
    for share in np.arange(1, CROSSING_POINTS + 1) / CROSSING_POINTS:
        between = replace(after, t=after.t + share * (earlier - after.t), x=after.x + share * back)
        (found,) = _by_mode(equations, between, lambda e, p: _gaps(e, p)[2], 1)
        found *= np.exp(-float(problem.discount) * (earlier - problem.start_time))
        touch[paths] = np.fmax(touch[paths], found)
    return UNSEEN_CROSSINGS * touch


def _upper_mean(sizes: Array) -> float:
    bound = sizes.mean() + CONFIDENCE * sizes.std() / math.sqrt(len(sizes))
    return float(bound) if np.isfinite(bound) else math.inf


def _by_mode(
    equations: list[Equation], points: Points, find: Callable[[Equation, Points], Array], rows: int
) -> Array:
    """Rows of figures for the points, which are zero where a path has ended."""
    found = np.zeros((rows, len(points.t)))
    for i, equation in enumerate(equations):
        if (chosen := points.mode == i).any():
            found[:, chosen] = find(equation, points[chosen])
    return found


def _gaps(equation: Equation, points: Points) -> Array:
    """F, the part of it that counts, and the distance to an obstacle that binds."""
    residual, flow = (found.ravel() for found in equation.residuals.at(points.t, points.x))
    binds = (residual != flow) & ~np.isnan(residual)
    # Where stopping is right, F need only lean towards it.
    size = np.where(binds & (flow * (flow - residual) > 0), 0, np.abs(flow))
    return np.array([flow, size, binds * np.abs(residual) / equation.pull])


def _improvement(equation: Equation, points: Points, random: Generator) -> Array:
    """By how much other controls lower the Hamiltonian: the minimiser, and some at random."""
    if equation.choice.is_exact:
        return np.zeros(len(points.t))
    used, best, lower, upper = (found[..., 0] for found in equation.control.at(points.t, points.x))
    is_continuous = [
        c.choices is None for c in equation.problem.controls for _ in range(c.symbol.size)
    ]
    own, least = (equation.price.at(points.t, points.x, u)[0].ravel() for u in (used, best))
    for _ in range(0 if equation.minimiser.is_exact else PROBES):
        anywhere = lower + (upper - lower) * random.random(best.shape)
        size = np.where(
            random.random(best.shape) < 0.7, np.abs(best), random.choice(OFFSETS, best.shape)
        )
        other = np.where(
            np.isfinite(anywhere), anywhere, best + 2 * size * random.normal(size=best.shape)
        )
        changes = (random.random(best.shape) < 1.5 / best.shape[1]) & is_continuous
        other = np.where(changes, np.clip(other, lower, upper), best)
        least = np.fmin(least, equation.price.at(points.t, points.x, other)[0].ravel())
    gain: Array = np.maximum(own - least, 0)
    return gain


def _missed_at_ends(equations: list[Equation], cloud: Cloud) -> Array:
    problem, count = equations[-1].problem, len(cloud.astray)
    ends, missed = [cloud.exits], np.zeros(count)
    if not problem.is_endless:
        ends.append(cloud.at(np.full(count, problem.end), np.arange(count)))
    for i, points in enumerate(ends):
        found = _by_mode(
            equations, points, lambda e, p: np.array(e.mismatch.at(p.t, p.x))[..., 0, 0], 2
        )[i]
        missed[points.path] += found * np.exp(
            -float(problem.discount) * (points.t - problem.start_time)
        )
    return missed


def _tail(equations: list[Equation], cloud: Cloud, value: float) -> float:
    """An endless equation has other solutions too, which grow faster than the discount fades."""
    problem = equations[-1].problem
    if not problem.is_endless:
        return 0.0
    last = cloud.at(np.full(cloud.own, cloud.times[-1]), np.arange(cloud.own))
    (found,) = _by_mode(
        equations, last[last.mode != ENDED], lambda e, p: e.answers.at(p.t, p.x)[0].ravel(), 1
    )
    tail = (
        np.abs(found).sum()
        / cloud.own
        * math.exp(-float(problem.discount) * (cloud.times[-1] - cloud.times[0]))
    )
    return float(tail) if not tail <= 0.1 * abs(value) else 0.0
