"""Where to train online: paths from a recent state, followed again only once they mislead."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.dare.domain import Domain
from dslc.solvers.dare.equation import Equation, length
from dslc.solvers.dare.paths import Cloud, Points, follow

PATHS = 32, 96  # the policy's own, and scouts
STEPS, ENDLESS_STEPS = 8, 32
STOCK = 2400  # points, which is as many as a step ever takes
FARTHEST = 4.0  # in spreads of the domain that the network's inputs are scaled for


@dataclass(frozen=True, eq=False)
class _StockedCloud(Cloud):
    """Draws points in bulk and deals them out, since a draw costs much the same for few or many."""

    stock: list[Points] = field(default_factory=list)

    def sample(self, problem: Problem, count: int, random: Generator) -> Points:
        if self.stock and (ahead := self.stock[0].t >= problem.start_time).sum() >= count:
            points = self.stock.pop()[ahead]
        else:
            self.stock.clear()
            points = super().sample(problem, STOCK, random)
            points = points[random.permutation(len(points.t))]
        self.stock.append(points[count:])
        return points[:count]


@dataclass(frozen=True, eq=False)
class Territory:
    """Its arrays have a row for each time of the cloud, in the domain's coordinates."""

    cloud: Cloud
    domain: Domain
    course: Array  # the middle of the policy's own paths
    room: Array  # the spread of all the paths; infinite for states that are not continuous
    drift: Array  # along the course, when the paths were followed
    span: float

    @classmethod
    def surveyed(cls, equation: Equation, domain: Domain, random: Generator) -> Territory:
        problem = equation.problem
        steps = ENDLESS_STEPS if problem.is_endless else STEPS
        cloud = follow({problem.mode: equation}, domain, PATHS, steps, random)
        cloud = _StockedCloud(**vars(cloud))
        places = domain.coordinates(cloud.states)
        course = np.median(places[:, : cloud.own], axis=1)
        is_continuous = np.array(problem.state_kinds) == "continuous"
        room = np.where(is_continuous, np.fmax(places.std(1), domain.travel / 2), np.inf)
        drift = _drift(equation, domain, cloud.times, course)
        return cls(cloud, domain, course, room, drift, length(problem))

    def serves(self, equation: Equation) -> bool:
        """Whether paths from the equation's start, under today's policy, would lie among these."""
        problem, times = equation.problem, self.cloud.times
        if not 0 <= problem.start_time - times[0] <= self.span / 2:
            return False
        now = max(int(np.searchsorted(times, problem.start_time, side="right")) - 1, 0)
        ahead = slice(now, max(int(np.searchsorted(times, times[0] + self.span)), now + 1))
        steps = np.diff(times[now : ahead.stop + 1])[:, None]
        pushes = _drift(equation, self.domain, times[ahead], self.course[ahead]) - self.drift[ahead]
        share = (problem.start_time - times[now]) / steps[0]
        expected = self.course[now] + share * (self.course[now + 1] - self.course[now])
        gaps = self.domain.coordinates(problem.start) - expected + np.cumsum(pushes * steps, 0)
        return bool((np.abs(gaps) <= self.room[now + 1 : ahead.stop + 1]).all())

    @property
    def is_charted(self) -> bool:
        """Whether the paths are still where the network can resolve the value."""
        away = np.abs(self.course - self.domain.centre)[:, np.isfinite(self.room[0])]
        return bool((away <= FARTHEST * self.domain.spread[np.isfinite(self.room[0])]).all())


def _drift(equation: Equation, domain: Domain, times: Array, places: Array) -> Array:
    states = domain.states(places)
    still = np.zeros((len(times), equation.problem.u.size))
    drift: Array = equation.motion.at(times, states, still)[0][..., 0]
    return np.where(np.isnan(domain.floor), drift, drift / (states - domain.floor))
