"""The last resort under bounds: a logarithmic barrier, lowered in stages on every mesh.

    running cost - weight sum log(4 (u - lower)(upper - u)/(upper - lower)^2)

A saturated control gives no feedback, so a path that rides an unstable motion falls off at the
least change. The barrier keeps a sliver of each range in reserve, and with it the feedback. At its
minimum, the true cost is at most `weight` too high for each control and unit of time.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node, apply
from dslc.solvers.ilqg.descent import Descent
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.level import Level
from dslc.solvers.ilqg.refinement import Limit, Refiner
from dslc.solvers.ilqg.scheme import discount_factors
from dslc.solvers.interface import Request

_HIGHEST = 0.1  # of the size of the cost
_LOWEST = 0.2  # of the tolerance
_STAGE = 3.0
_LEAP = 30.0  # in heights: a stage that gains more has found another valley
_GIVE = 1e-8  # keeps the barrier finite for a trial that is clipped


def limit_inside(plain: Refiner) -> Limit | None:
    """From the best plan that `plain` left unfinished; None if a barrier does not help."""
    plant = plain.plant
    boxed = np.flatnonzero(np.isfinite(plant.upper - plant.lower) & (plant.upper > plant.lower))
    if plain.unfinished is None or plant.is_noisy or plant.widths.size or not len(boxed):
        return None
    refiner = _BarrierRefiner(plain.problem, plain.request, boxed, plain.unfinished)
    refiner.deadline = plain.deadline
    try:
        return refiner.limit(refiner.first())
    except Unsolved:
        return None


class _BarrierRefiner(Refiner):
    """Moves between meshes under a high barrier, where the path is robust.

    A barrier's height is its bound on the loss of cost.
    """

    def __init__(self, problem: Problem, request: Request, boxed: Indices, start: Level) -> None:
        super().__init__(problem, request)
        self.boxed, self.robust, self.height = boxed, start, _HIGHEST * start.descent.size
        self.exposure = len(boxed) * float(self._durations(start.plan.times).sum())
        self.stages: dict[float, Refiner] = {}

    def first(self) -> Level:
        return self.finer(self.robust, self.robust.plan.times)

    def finer(self, level: Level, times: Array) -> Level:
        height = self.height
        level = self.robust = self._stage(height).finer(self.robust, times)
        while height > _LOWEST * self.request.allowed(level.descent.cost) + 1e-9 * self.height:
            height, before = height / _STAGE, level.descent
            level = self._stage(height).finer(level, times)
            if before.ending != "settled" or before.cost - level.descent.cost > _LEAP * height:
                self.robust, self.height = level, height
        self.iterations = sum(stage.iterations for stage in self.stages.values())
        return replace(level, descent=self._without_barrier(level, height))

    def _durations(self, times: Array) -> Array:
        factors = discount_factors(times, float(self.problem.discount))
        return np.diff(times) * (factors[1:] + factors[:-1]) / 2

    def _barrier(self, place: Node, height: float) -> Node:
        lower, upper = self.plant.lower[self.boxed], self.plant.upper[self.boxed]
        offsets = place[self.boxed] - nodes.param("lower", lower)
        shares = offsets / nodes.param("range", upper - lower)
        logs = apply("log", 4 * shares * (1 - shares) + _GIVE)
        return nodes.param("weight", -height / self.exposure) * apply("sum", logs)

    def _stage(self, height: float) -> Refiner:
        if height not in self.stages:
            problem = self.problem
            running = problem.running + self._barrier(self.plant.place(problem.u), height)
            self.stages[height] = Refiner(replace(problem, running=running), self.request)
        return self.stages[height]

    def _without_barrier(self, level: Level, height: float) -> Descent:
        v, plan, found = self.plant.v, level.plan, level.descent
        (rates,) = evaluate([self._barrier(v, height)], {v: plan.controls[..., None]})
        paid = float(rates.ravel() @ self._durations(plan.times))
        return found._replace(cost=found.cost - paid, gap=found.gap + height)
