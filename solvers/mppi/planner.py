"""Model predictive path integral control (Williams, Aldrich and Theodorou, 2017).

    plan <- sum of w v,      w proportional to exp(-cost of v / temperature)

Left to itself, the planner finds its own scales. The widest spread is a quarter of a control's
range or, with no bounds, the one at which samples do best; narrower ones are tried beside it. The
temperature is set at each round so that the best fiftieth of the samples carry the weight.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.soundness import start_bounds
from dslc.compiler.undefined import point, undefined
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.solvers.mppi.rollouts import Rollouts
from dslc.solvers.receding import NoPlan

PATHS, STEPS = 4096, 50
ELITE = 0.02
MEMORY = 0.12  # of the window: how long a smooth perturbation lasts
NARROWEST = 1 / 20  # of the widest spread
FIRST_ROUNDS = 100  # on the first call, when there is no earlier plan


class Planner:
    def __init__(
        self, problem: Problem, options: Mapping[str, Any], seed: int, device: str
    ) -> None:
        steps, paths = options.get("steps", STEPS), options.get("paths", PATHS)
        self.rollouts = Rollouts(problem, paths, steps, options.get("integrator", "rk4"), device)
        self.problem, self.options, self.seed, self.rounds = problem, options, seed, 0
        self.plan, self.least = self.rollouts.plan, math.inf
        # Steps start at anchor + k length, so that moving on never resamples the plan.
        self.anchor, self.length, self.is_warm = 0.0, 0.0, False
        self._counts = np.arange(steps + 1.0)
        self.effective_samples = 0.0

    def begin(self, time: float, end: float, state: Array) -> None:
        """From the model's guess."""
        rollouts, problem = self.rollouts, self.problem.starting(time, state)
        self.anchor, self.length = time, (end - time) / len(self.plan)
        self._move(time, end, state)
        lower, upper = start_bounds(problem)
        inputs = {TIME: rollouts.times[:-1, None, None], problem.x: state[:, None]}
        guess = 0.0 if problem.guess is None else evaluate([problem.guess], inputs)[0][..., 0]
        self.plan[:] = np.clip(np.nan_to_num(guess), lower, upper)
        if "spread" in self.options:
            rollouts.spreads[:] = self.options["spread"]
            return
        blocks = np.arange(rollouts.blocks)
        rollouts.remember(np.where(blocks % 2, 0, math.exp(-1 / (MEMORY * len(self.plan)))))
        widest = (upper - lower) / 4
        if not np.isfinite(widest).all():
            widest = self._best_spread(problem, widest)
        rollouts.spreads[:] = np.outer(NARROWEST ** (blocks // 2 / max(blocks[-1] // 2, 1)), widest)

    def _best_spread(self, problem: Problem, quarter_ranges: Array) -> Array:
        """Free controls are scaled by their prices, and then all together by trial."""
        prices = jacobian(gradient(problem.running, problem.u), problem.u)
        inputs = point(problem, problem.start_time, problem.start, self.plan[0])
        prices = np.diag(evaluate([prices], inputs)[0])
        units = np.where((prices > 0) & (prices < np.inf), prices, 1.0) ** -0.5

        def spread(size: float) -> Array:
            return np.where(np.isfinite(quarter_ranges), quarter_ranges, size * units)

        def score(size: float) -> float:
            self.rollouts.spreads[:] = spread(size)
            return float(
                np.nan_to_num(self.rollouts.run(self.seed, 0), nan=np.inf, posinf=np.inf).min()
            )

        sizes = 10.0 ** np.arange(8, -8.1, -0.5)
        scores = np.array([score(size) for size in sizes])
        # Where nothing beats the plan, as at rest, the prices' own scale is all that is known.
        return spread(
            2 * sizes[scores.argmin()]
            if scores.min() < scores[-2] * (1 - 1e-6 * np.sign(scores[-2]))
            else 1.0
        )

    def improve(self) -> None:
        """One round."""
        self.rounds += 1
        costs = self.rollouts.run(self.seed, self.rounds)
        tried = self.rollouts.tried.reshape(self.plan.size, -1)
        least = costs.min()
        if not math.isfinite(least):
            sound = np.isfinite(costs)
            if not sound.any():
                raise NoPlan(self._why_none())
            costs, tried = costs[sound], tried[:, sound]
            least = costs.min()
        excess = costs - least
        temperature = self.options.get("temperature")
        if temperature is None:
            elite = int(ELITE * len(costs))
            temperature = np.partition(excess, elite)[elite] / math.log(elite + 2) + 1e-300
        weights = np.exp(np.minimum(excess, 700 * temperature) / -temperature)
        total = weights.sum()
        np.matmul(tried, weights / total, out=self.plan.reshape(-1))
        self.least, self.effective_samples = float(least), float(total**2 / (weights @ weights))

    def _why_none(self) -> str:
        problem, rollouts = self.problem, self.rollouts
        inputs = point(problem, rollouts.times[0], rollouts.start, rollouts.tried[0, :, 0, 0])
        cause = undefined(problem, [problem.drift, problem.running], inputs)
        return cause.message if cause else "every sampled path meets an undefined or infinite cost"

    def _move(self, time: float, end: float, state: Array) -> None:
        """Drops the steps that are past. Where the window has shrunk by half, halves the rest."""
        plan, steps = self.plan, len(self.plan)
        while steps > 1 and end - self.anchor <= steps * self.length / 2:
            plan[:], self.length = np.repeat(plan, 2, axis=0)[:steps], self.length / 2
        if past := min(round((time - self.anchor) / self.length), steps - 1):
            plan[:-past], plan[-past:] = plan[past:], plan[-1]
            self.anchor += past * self.length
        times = np.minimum(self.anchor + self.length * self._counts, end)
        times[0], times[-1] = time, end
        self.rollouts.retime(times)
        self.rollouts.start[:] = state

    def control(self, time: float, end: float, state: Array) -> Array:
        reach = len(self.plan) * self.length
        is_near = -self.length / 2 < time - self.anchor < reach - self.length / 2
        follows = self.is_warm and is_near and end - time < 1.01 * reach + self.length
        self.is_warm = False  # so that a failure leaves nothing stale behind
        with np.errstate(all="ignore"):
            (self._move if follows else self.begin)(time, end, state)
            for _ in range(1 if follows else FIRST_ROUNDS):
                self.improve()
        self.is_warm = True
        return self.plan[0].copy()
