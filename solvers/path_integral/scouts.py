"""Looks for the paths that carry an expectation, however far out they lie.

A scout is a Brownian bridge to a chosen end. The ends come from a mixture: the noise's own law,
ever wider copies of it, and normals around the ends that did best before. The weights are exact,
so the scouts show where to fit, and afterwards how much weight the fitted sampler cannot see.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.path_integral.cloud import JITTER, Cloud, Terrain, continues, new_seed, pooled
from dslc.solvers.path_integral.stage import Stage
from dslc.solvers.path_integral.steps import Dynamics
from dslc.solvers.simulation.symbols import STEP

WIDTHS = np.array([1.0, 1.0, 1.0, 1.0, 2.0, 4.0, 8.0, 16.0])  # in deviations of the noise's end
NARROWING = np.array([1.0, 0.3, 0.1, 0.03])
GROUPS, GROUP_PATHS, ROUNDS = 64, 64, 4
MOST_UNSEEN = 0.25  # of the weight; past it, the scouts cannot say how wrong the value is
SEEN = 20  # times that the sampler should have met a path's neighbourhood


@dataclass(frozen=True, eq=False)
class _Sent:
    ends: Array  # by rows
    weights: Array
    yields: Array  # the costs, less the tilt's martingale
    value: float


class Scouts:
    """`dynamics` is that of the passive problem."""

    def __init__(self, dynamics: Dynamics, mesh: Array, random: np.random.Generator) -> None:
        self.dynamics, self.mesh, self.random = dynamics, mesh, random
        self.stage = self._stage(nodes.zeros(dynamics.problem.x.size))
        self.ends = random.standard_normal((GROUPS, dynamics.noises))
        for _ in range(0 if nodes.vanishes(dynamics.problem.risk) else ROUNDS):
            sent = self._sent(self.stage, mesh)
            self.ends = random.choice(sent.ends, len(sent.ends), p=sent.weights)
            self.value = sent.value  # rough, on this mesh

    def cloud(self, mesh: Array, paths: int) -> tuple[Cloud, Terrain]:
        """Paths to where the weight is, with a spread at the start that fades as they get there."""
        start, seed = self.dynamics.problem.start, new_seed(self.random)
        record = self._record(self.random.choice(self.ends, paths))
        states, links = np.empty((len(mesh), len(start), paths)), np.empty((len(mesh) - 1, paths))
        states[0] = start[:, None]
        for k, row in enumerate(self.stage.timetable(mesh)[:-1]):
            self.stage(row, [states[k], record], (), (seed, 0, k), [states[k + 1], record])
            links[k] = record[-1]
        states = np.nan_to_num(states, posinf=0, neginf=0)
        terrain = pooled(self.dynamics, Cloud(states, links > 0), mesh, self.random)
        offsets = (
            JITTER * states.std(2).max(0)[:, None] * self.random.standard_normal(states[0].shape)
        )
        for k, left in enumerate((mesh[-1] - mesh) / (mesh[-1] - mesh[0])):
            states[k] += left * offsets
        return Cloud(states, links > 0), terrain

    def unseen(self, slope: Node, mesh: Array, value: float, paths: int) -> float:
        """How far the value may be moved by what so many paths, steered by this gradient, miss."""
        sent, sharpness = self._sent(self._stage(slope), mesh), float(self.dynamics.problem.risk)
        surprises = np.nan_to_num(sent.yields - value, posinf=0, neginf=0)
        if not sharpness:
            order = np.argsort(-np.abs(surprises))
            rarest = order[np.cumsum(sent.weights[order]) < 1 / paths]
            return abs(float(sent.weights[rarest] @ surprises[rarest]))
        share = float(sent.weights[sharpness * surprises > math.log(paths / SEEN)].sum())
        return 2 * share / abs(sharpness) if share < MOST_UNSEEN else math.inf

    def _stage(self, slope: Node) -> Stage:
        """A record is the noise still to come, the cost, the log weight over k, and being alive."""
        dynamics, problem, size = self.dynamics, self.dynamics.problem, self.dynamics.noises
        record = nodes.symbol("record", size + 3)
        aim, paid, hedge, alive = record[:size], record[size], record[size + 1], record[size + 2]
        share = apply("min", STEP / (nodes.param("end", self.mesh[-1]) - TIME), 1)
        increment = share * aim + apply("sqrt", STEP * (1 - share)) * dynamics.normals[:size]
        move, exposure = dynamics.sampled(problem.u, increment), dynamics.noise.T @ slope
        spent = move.paid + where(move.exit_chance, move.exit_cost, 0)
        tilting = nodes.dot(exposure, problem.risk * exposure * (STEP / 2) - increment)
        sums = where(alive, self._discount * nodes.stack([spent, tilting]), nodes.zeros(2))
        lives = alive * continues(move.x, move.paid, move.exit_chance)
        after = nodes.stack([aim - increment, nodes.stack([paid, hedge]) + sums, lives])
        return Stage([move.x, after], [problem.x, record], (), dynamics.normals, dynamics.uniforms)

    @property
    def _discount(self) -> Node:
        return apply(
            "exp", self.dynamics.problem.discount * (nodes.param("start", self.mesh[0]) - TIME)
        )

    def _record(self, ends: Array) -> Array:
        sums = np.repeat([[0.0], [0.0], [1.0]], len(ends), 1)
        return np.vstack([ends.T * math.sqrt(self.mesh[-1] - self.mesh[0]), sums])

    def _sent(self, stage: Stage, mesh: Array) -> _Sent:
        problem, (ends, likelihood) = self.dynamics.problem, self._drawn()
        states, record = np.repeat(problem.start[:, None], len(ends), 1), self._record(ends)
        seed = new_seed(self.random)
        for k, row in enumerate(stage.timetable(mesh)[:-1]):
            stage(row, [states, record], (), (seed, 0, k), [states, record])
        point = {TIME: np.full((1, 1), mesh[-1]), problem.x: states.T[..., None]}
        costs = record[-3] + np.where(
            record[-1], evaluate([self._discount * problem.terminal], point)[0].ravel(), 0
        )
        scores = float(problem.risk) * costs + likelihood
        scores = np.where(np.isfinite(scores), scores, -1e300)
        weights = np.exp(scores - scores.max())
        value = (scores.max() + np.log(weights.mean())) / np.float64(float(problem.risk))
        return _Sent(ends, weights / weights.sum(), costs + record[-2], float(value))

    def _drawn(self) -> tuple[Array, Array]:
        """Ends, and the logarithm of their true density over the mixture's."""
        size, half = self.dynamics.noises, GROUPS // 2
        centres = np.vstack([np.zeros((half, size)), self.random.choice(self.ends, half)])
        widths = np.append(np.resize(WIDTHS, half), np.resize(NARROWING, half))
        draws = self.random.standard_normal((GROUP_PATHS, GROUPS, size))
        ends = (centres + widths[:, None] * draws).reshape(-1, size)
        squares = (ends**2).sum(1)
        distances = squares[:, None] - 2 * ends @ centres.T + (centres**2).sum(1)
        densities = -distances / (2 * widths**2) - size * np.log(widths)
        return ends, -squares / 2 - np.logaddexp.reduce(densities, axis=1) + math.log(GROUPS)
