"""The states at which values are fitted: paths under the last policy, from spread starts.

Most paths start near the start. The rest explore: they are dropped now and then anywhere in the
region, so that the fit holds there at all times. A path that exits starts again from a living one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node, apply
from dslc.solvers.path_integral.stage import Stage, rows
from dslc.solvers.path_integral.steps import Dynamics
from dslc.solvers.policy import Feedback
from dslc.solvers.simulation.symbols import STEP, is_finite

SURVEY_PATHS, POOL = 512, 4096
EXPLORERS = 4  # one path in so many
EXPLORER_WEIGHT = 0.4  # in the regression, which squares it
LIVES, ENDLESS_LIVES = 3, 24  # of an explorer
LEASH = 5.0  # deviations by which a failed mode's paths may leave those of its parent
JITTER = 0.35  # of the deviation of all that paths visit


@dataclass(frozen=True, eq=False)
class Cloud:
    states: Array  # (times, states, paths)
    links: NDArray[np.bool_]  # (steps, paths): whether the next state continues this path


@dataclass(frozen=True, eq=False)
class Terrain:
    """Where paths from the start go."""

    dynamics: Dynamics
    pool: Array  # states by columns, from all times
    survival: float  # the share of paths that meet no exit

    @cached_property
    def deviation(self) -> Array:
        """Robust, and never zero."""
        low, middle, high = np.quantile(self.pool, [0.1, 0.5, 0.9], axis=1)
        size = np.abs(middle)
        found = np.where(high - low > 1e-9 * size, (high - low) / 2.5, self.pool.std(1))
        return np.where(found > 1e-9 * size, found, np.where(size > 0, size / 10, 1.0))

    def region(self, problem: Problem) -> Array:
        found = np.quantile(self.pool, [0.005, 0.995], axis=1).T
        found = np.column_stack([found, problem.start, problem.region])
        return np.column_stack([np.nanmin(found, 1), np.nanmax(found, 1)])

    def near(self, centres: Array, random: np.random.Generator) -> Array:
        return self._valid(
            centres + JITTER * self.deviation[:, None] * random.standard_normal(centres.shape)
        )

    def anywhere(self, count: int, random: np.random.Generator) -> Array:
        points = self.near(self.pool[:, random.integers(self.pool.shape[1], size=count)], random)
        lower, upper = self.dynamics.problem.region.T[..., None]
        stated = lower + (upper - lower) * random.random(points.shape)
        return self._valid(np.where(np.isfinite(stated), stated, points))

    def _valid(self, points: Array) -> Array:
        problem = self.dynamics.problem
        whole = np.array(problem.state_kinds) == "integer"
        points[whole] = np.clip(np.round(points[whole]), *problem.state_limits[whole].T[..., None])
        inside = self.dynamics.confined(problem.x)
        return evaluate([inside], {problem.x: points.T[..., None]})[0][..., 0].T.copy()


class Walker:
    """Steps paths forwards under one feedback."""

    def __init__(self, dynamics: Dynamics, feedback: Feedback, mesh: Array) -> None:
        self.dynamics, self.mesh, problem = dynamics, mesh, dynamics.problem
        increment = apply("sqrt", STEP) * dynamics.normals[: dynamics.noises]
        if feedback.gradient is not None and not nodes.vanishes(problem.risk):
            increment += STEP * problem.caution * (dynamics.noise.T @ feedback.gradient)
        move = dynamics.sampled(feedback.control, increment)
        outputs = [move.x, continues(move.x, move.paid, move.exit_chance)]
        self.stage = Stage(outputs, [problem.x], (), dynamics.normals, dynamics.uniforms)
        self.timetable = self.stage.timetable(mesh)

    def step(self, k: int, states: Array, landing: Array, link: Array, seed: int) -> None:
        self.stage(self.timetable[k], [states], (), (seed, 0, k), [landing, link[None]])


def continues(landing: Node, paid: Node, left: Node) -> Node:
    return is_finite(nodes.stack([landing**2, paid])) * (1 - left)


def survey(walker: Walker, start: Array, random: np.random.Generator) -> Terrain:
    cloud = _walked(walker, np.repeat(start[:, None], SURVEY_PATHS, 1), random)
    return pooled(walker.dynamics, cloud, walker.mesh, random)


def pooled(dynamics: Dynamics, cloud: Cloud, mesh: Array, random: np.random.Generator) -> Terrain:
    fading = max(float(dynamics.problem.discount), 0) * dynamics.problem.is_endless
    shares = np.diff(mesh) * np.exp(-fading * (mesh[:-1] - mesh[0]))
    times = random.choice(len(shares), POOL, p=shares / shares.sum()) + 1
    pool = cloud.states[times, :, random.integers(cloud.states.shape[-1], size=POOL)].T
    return Terrain(dynamics, pool, float(cloud.links.mean(1).prod()))


def grow(
    walker: Walker,
    terrain: Terrain,
    start: Array,
    paths: int,
    random: np.random.Generator,
    parents: Sequence[Cloud] = (),
) -> Cloud:
    """In a failed mode, a path follows one of the `parents` until its own time, or if it strays."""
    steps, fresh = len(walker.mesh) - 1, terrain.anywhere(min(paths, 4 * POOL), random)
    first = terrain.near(np.repeat(start[:, None], paths, 1), random)
    # Without a horizon one fit serves at all times, so every path explores.
    apart, lives = (1, ENDLESS_LIVES) if walker.dynamics.problem.is_endless else (EXPLORERS, LIVES)
    explorers = -(-paths // apart)
    drops = explorers * lives * np.diff(walker.mesh) / (walker.mesh[-1] - walker.mesh[0])
    first[:, ::apart] = fresh[:, random.integers(fresh.shape[1], size=explorers)]
    failing = random.uniform(-0.3, 1.2, paths) * steps

    def renew(k: int, states: Array, link: Array) -> None:
        dropped = apart * random.integers(explorers, size=int(drops[k]) + 1)
        states[:, dropped] = fresh[:, random.integers(fresh.shape[1], size=len(dropped))]
        link[dropped] = 0
        for i, parent in enumerate(parents):
            own, known = states[:, i :: len(parents)], parent.states[k + 1][:, :SURVEY_PATHS]
            reach = LEASH * np.fmax(known.std(1), terrain.deviation)[:, None]
            strays = (np.abs(own - known.mean(1)[:, None]) > reach).any(0)
            waiting = np.flatnonzero((failing[i :: len(parents)] > k) | strays) * len(parents) + i
            states[:, waiting], link[waiting] = parent.states[k + 1][:, waiting], 0

    return _walked(walker, first, random, renew)


def weights(paths: int) -> Array:
    found = np.ones((1, paths))
    found[:, ::EXPLORERS] = EXPLORER_WEIGHT
    return found


def _walked(
    walker: Walker,
    first: Array,
    random: np.random.Generator,
    renew: Callable[[int, Array, Array], None] | None = None,
) -> Cloud:
    (size, paths), steps = first.shape, len(walker.mesh) - 1
    states = rows((steps + 1) * size, paths).reshape(steps + 1, size, paths)
    links, link, seed = np.empty((steps, paths), bool), np.empty(paths), new_seed(random)
    states[0] = first
    for k in range(steps):
        walker.step(k, states[k], states[k + 1], link, seed)
        if len(ended := np.flatnonzero(link == 0)):
            living = np.flatnonzero(link)
            donors = states[k + 1][:, random.choice(living, len(ended))] if len(living) else first
            states[k + 1][:, ended] = donors
        if renew:
            renew(k, states[k + 1], link)
        links[k] = link
    return Cloud(states, links)


def new_seed(random: np.random.Generator) -> int:
    return int(random.integers(2**63))
