"""How far the value can be from the optimum, from the residual r along paths.

By Itô's formula, any policy costs V(start) + E[the discounted integral of its own residual, plus
what V misses at the end]. The minimiser's residual r is the least of all. So the optimum lies between
V + E[integral of r] along the policy's paths, and the same along the optimal ones. Those are not
known, so the integral of |r| is taken along both the policy's paths and the scouts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dslc.dsl.arrays import Array
from dslc.solvers.dare.domain import times_at
from dslc.solvers.dare.equation import Equation, Equations, at_start
from dslc.solvers.dare.paths import ENDED, OFFSETS, Cloud, Points
from dslc.solvers.interface import CONFIDENCE

ASTRAY_SHARE = 0.01  # of the policy's paths, beyond which the domain does not hold them
LOST_SCOUTS = 0.02  # the share of the scouts, the worst, that are left out
WORST_GAPS = 0.995  # the quantile that stands for the largest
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
    t, worth = times_at(
        problem, (np.arange(visits) + random.random((count, visits))).ravel() / visits
    )
    points = cloud.at(t, np.repeat(np.arange(count), visits))
    signed, size, gap, lost = _by_mode(ordered, points, lambda e, p: _residuals(e, p, random), 4)
    fading = np.exp(-float(problem.discount) * (t - problem.start_time))
    touch = _touches(gap.reshape(count, visits), fading.reshape(count, visits), cloud.own)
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
    correction = 0.0 if has_obstacles else float(signed[own].mean())
    scouts = np.sort(size[cloud.own :])[: math.ceil((1 - LOST_SCOUTS) * (count - cloud.own))]
    starts = ordered[-1].answers.at(
        np.full(count - cloud.own, problem.start_time), cloud.states[0, cloud.own :]
    )
    usual = float(np.abs(starts[0]).mean()) if not np.isnan(problem.region).all() else 0.0
    return Evidence(
        value + correction if math.isfinite(correction) else value,
        _upper_mean(size[own]) + _tail(ordered, cloud, value),
        _upper_mean(scouts) * (abs(value) / usual if usual > abs(value) else 1),
        float(np.nan_to_num(touch[own].mean())),
        bool(cloud.astray[own].mean() <= ASTRAY_SHARE) and math.isfinite(value),
        bool(np.quantile(lost[own], 0.9) > 0.3 * np.median(size[own])),
    )


def _touches(gap: Array, fading: Array, own: int) -> Array:
    """For each path, the most that V misses an obstacle by, where that binds.

    The worst gap lies along the edge of the stopping set, which paths cross between their visits.
    """
    touch: Array = (gap * fading).max(1)
    for group in (slice(own), slice(own, None)):
        if (binds := gap[group] > 0).any():
            worst = np.quantile(gap[group][binds], WORST_GAPS) * math.sqrt(binds.any(1).mean())
            touch[group] = np.maximum(touch[group], worst * fading[group][binds].max())
    return touch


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


def _residuals(equation: Equation, points: Points, random: Generator) -> Array:
    """F; the part of it that counts; the distance to an obstacle that binds; a better control's gain."""
    residual, flow = (found.ravel() for found in equation.residuals.at(points.t, points.x))
    binds = (residual != flow) & ~np.isnan(residual)
    # Where stopping is right, F need only lean towards it.
    size = np.where(binds & (flow * (flow - residual) > 0), 0, np.abs(flow))
    lost = 0 * flow if equation.choice.is_exact else _improvement(equation, points, random)
    return np.array([flow, size, binds * np.abs(residual) / equation.pull, lost])


def _improvement(equation: Equation, points: Points, random: Generator) -> Array:
    """By how much other controls lower the Hamiltonian: anywhere in the bounds, and at any distance."""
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
        (found,) = _by_mode(
            equations, points, lambda e, p, i=i: e.mismatch.at(p.t, p.x)[i].ravel(), 1
        )  # type: ignore[misc]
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
