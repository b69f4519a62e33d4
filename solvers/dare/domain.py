"""The coordinates in which paths are stepped and scattered, and the room that they take up.

A state with a floor, such as a price, is measured by the logarithm of its height above it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import ZERO, degree, degrees
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME
from dslc.solvers.dare.controls import idle

HORIZONS = 7.0  # of the discount's own time, for which endless paths are followed
UNMOVED_SHARE = 0.1  # of its size: the width given to a state that paths leave where it is


@dataclass(frozen=True, eq=False)
class Domain:
    floor: Array  # NaN where a state has none
    centre: Array  # of all paths, in the coordinates
    spread: Array
    travel: Array  # the spread of the paths from the start alone

    def coordinates(self, x: Array) -> Array:
        has_floor = ~np.isnan(self.floor)
        return np.where(has_floor, np.log(x - self.floor), x) if has_floor.any() else x

    def states(self, y: Array) -> Array:
        has_floor = ~np.isnan(self.floor)
        return np.where(has_floor, self.floor + np.exp(y), y) if has_floor.any() else y

    def around(self, own: Array, everywhere: Array) -> Domain:
        """Refitted to the states of paths from the start, which comes first, and of all paths."""
        own, everywhere = self.coordinates(own), self.coordinates(everywhere)
        size = np.where(np.isnan(self.floor), np.abs(own.mean(0)), 1)
        travel = own.std(0)
        unmoved = np.where(size > 0, UNMOVED_SHARE * size, 1)
        travel = np.where(
            travel > np.where(np.isnan(self.floor), 1e-9 * size, unmoved), travel, unmoved
        )
        spread = np.maximum(everywhere.std(0), travel)
        spread = np.maximum(spread, np.abs(own[0] - everywhere.mean(0)) / 2)
        return replace(self, centre=everywhere.mean(0), spread=spread, travel=travel)

    def resembles(self, other: Domain, unseen: Sequence[int] = ()) -> bool:
        """Whether a network that was scaled for the other domain suits this one."""
        ratio = self.spread / other.spread
        is_near = np.abs(self.centre - other.centre) < 2 * other.spread
        return bool(np.delete((ratio < 2.5) & (ratio > 0.2) & is_near, list(unseen)).all())


def unexplored(problem: Problem) -> Domain:
    """It holds no path back, and scatters none."""
    floor = problem.remember("dare floors", lambda: _floors(problem))
    floor = np.where(problem.start > floor, floor, np.nan)
    nothing = np.zeros(problem.x.size)
    return Domain(floor, nothing, nothing + np.inf, nothing)


def _floors(problem: Problem) -> Array:
    """From constraints on single states, and from noise and drift that vanish with their state."""
    size, x = problem.x.size, problem.x
    floor = np.full(size, np.nan)
    for limit in problem.constraints:
        if degree(limit.margin, x) <= 1 and TIME not in limit.margin.symbols:
            margin, slopes = evaluate(
                [limit.margin, jacobian(limit.margin, x)], {x: np.zeros((size, 1))}
            )
            for height, row in zip(margin[:, 0], slopes, strict=True):
                if np.count_nonzero(row) == 1 and row.max() > 0:
                    floor[row.argmax()] = np.fmax(floor[row.argmax()], -height / row.max())
    if not x.symbols.isdisjoint(problem.diffusion.symbols):
        random = np.random.default_rng(0)
        probe = (problem.start + (problem.start == 0)) * random.uniform(0.5, 1.5, (size, size))
        inputs = {
            TIME: np.full((1, 1), problem.start_time),
            x: (probe * (1 - np.eye(size)))[..., None],
            problem.u: random.normal(size=(problem.u.size, 1)),
        }
        drift, noise = (
            np.einsum("iij->ij", a) for a in evaluate([problem.drift, problem.diffusion], inputs)
        )
        is_noisy = (degrees([problem.diffusion], {})[0] > ZERO).any(1)
        floor[is_noisy & ~noise.any(1) & (drift[:, 0] == 0) & np.isnan(floor)] = 0
    return np.where(np.array(problem.state_kinds) == "continuous", floor, np.nan)


def growth_rate(problem: Problem) -> float:
    """At which states near the start run apart while the controls are idle; 0 if they do not."""
    (drift,) = substitute([problem.drift], {problem.u: idle(problem)})
    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: problem.start[:, None]}
    (slopes,) = evaluate([jacobian(drift, problem.x)], inputs)
    return float(np.linalg.eigvals(np.nan_to_num(slopes, posinf=0, neginf=0)).real.max(initial=0))


def last_time(problem: Problem) -> float:
    if problem.is_endless:
        return problem.start_time + HORIZONS / float(problem.discount)
    return problem.end


def times_at(problem: Problem, share: Array) -> tuple[Array, Array]:
    """Times for shares of (0, 1), and the discounted time that a unit of share stands for.

    They crowd before a horizon, where the value changes fastest, or thin out as money fades.
    """
    rate, first = float(problem.discount), problem.start_time
    if problem.is_endless:
        reach = 1 - np.exp(-HORIZONS / 2)
        left = 1 - reach * share
        return first - 2 / rate * np.log(left), 2 / rate * reach * left
    span, left = problem.end - first, 1 - share
    times = problem.end - span * np.maximum(left**2 * (2 - left), 1e-9)
    return times, span * left * (4 - 3 * left) * np.exp(-rate * (times - first))
