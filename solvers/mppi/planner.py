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
from dslc.solvers.ilqg.structure import fastest_rates
from dslc.solvers.mppi.rollouts import Rollouts
from dslc.solvers.receding import NoPlan, landed

PATHS, STEPS, MOST_STEPS = 4096, 50, 400
ELITE = 0.02
MEMORY = 0.12  # of the window: how long a smooth perturbation lasts
NARROWEST = 1 / 20  # of the widest spread
FIRST_ROUNDS = 100  # on the first call, when there is no earlier plan
_GROWTH = 30.0
_SIZES = 10.0 ** np.arange(8, -8.1, -0.5)


class Planner:
    def __init__(
        self, problem: Problem, options: Mapping[str, Any], marks: Array, seed: int, device: str
    ) -> None:
        """`marks` are the times at which the data jump."""
        self.problem, self.options, self.marks = problem, options, marks
        self.seed, self.device, self.rounds = seed, device, 0
        self.least, self.effective_samples = math.inf, 0.0
        self.outgrown = math.inf  # the size of cost past which the spreads are found again
        # Steps start at anchor + k length, so that moving on seldom resamples the plan.
        self.anchor, self.length, self.is_warm = 0.0, 0.0, False
        self._allocate(options.get("steps", STEPS))

    def _allocate(self, steps: int) -> None:
        paths, integrator = self.options.get("paths", PATHS), self.options.get("integrator", "rk4")
        self.rollouts = Rollouts(self.problem, paths, steps, integrator, self.device)
        self.plan, self._counts = self.rollouts.plan, np.arange(steps + 1.0)

    def begin(self, time: float, end: float, state: Array) -> None:
        """Makes the first round from the model's guess, on more steps if all its paths overflow."""
        problem = self.problem.starting(time, state)
        steps = self.options.get("steps") or int(
            np.clip((end - time) * fastest_rates(problem)[0], STEPS, MOST_STEPS)
        )
        while True:
            if steps != len(self.plan):
                self._allocate(steps)
            self.anchor, self.length = time, (end - time) / steps
            self._move(time, end, state)
            self._guess(problem)
            try:
                return self.improve()
            except NoPlan:
                if "steps" in self.options or steps == MOST_STEPS:
                    raise
                steps = min(4 * steps, MOST_STEPS)

    def _guess(self, problem: Problem) -> None:
        """Sets the plan and the spreads."""
        rollouts, (lower, upper) = self.rollouts, start_bounds(problem)
        inputs = {TIME: rollouts.times[:-1, None, None], problem.x: problem.start[:, None]}
        guess = 0.0 if problem.guess is None else evaluate([problem.guess], inputs)[0][..., 0]
        self.plan[:] = np.clip(np.nan_to_num(guess), lower, upper)
        self._move_inside(problem, lower, upper)
        self._spread(problem)

    def _spread(self, problem: Problem) -> None:
        rollouts, (lower, upper) = self.rollouts, start_bounds(problem)
        if "spread" in self.options:
            rollouts.spreads[:] = self.options["spread"]
            return
        blocks = np.arange(rollouts.blocks)
        rollouts.remember(np.where(blocks % 2, 0, math.exp(-1 / (MEMORY * len(self.plan)))))
        widest = (upper - lower) / 4
        if not np.isfinite(widest).all():
            widest = self._best_spread(problem, widest)
        rollouts.spreads[:] = np.outer(NARROWEST ** (blocks // 2 / max(blocks[-1] // 2, 1)), widest)

    def _move_inside(self, problem: Problem, lower: Array, upper: Array) -> None:
        """Where the guess has no cost, as for log(c), takes the best steady push away from it."""
        inputs = point(problem, problem.start_time, problem.start, self.plan[0])
        if np.isfinite(evaluate([problem.running], inputs)[0]).all():
            return
        guess, self.rollouts.spreads[:] = self.plan.copy(), 0.0

        def score(push: float) -> float:
            inset = np.minimum(abs(push), (upper - lower) / 2)
            self.plan[:] = np.clip(guess + push, lower + inset, upper - inset)
            return self._least_cost()

        score(min([0.0, *_SIZES, *-_SIZES], key=score))

    def _least_cost(self) -> float:
        costs = self.rollouts.run(self.seed, 0)
        return float(costs.min(initial=math.inf, where=np.isfinite(costs)))

    def _best_spread(self, problem: Problem, quarter_ranges: Array) -> Array:
        """Free controls are scaled by their prices, and then all together by trial."""
        curvature = jacobian(gradient(problem.running, problem.u), problem.u)
        inputs = point(problem, problem.start_time, problem.start, self.plan[0])
        prices = np.diag(evaluate([curvature], inputs)[0])
        units = np.where((prices > 0) & (prices < np.inf), prices, 1.0) ** -0.5

        def spread(size: float) -> Array:
            return np.where(np.isfinite(quarter_ranges), quarter_ranges, size * units)

        def score(size: float) -> float:
            self.rollouts.spreads[:] = spread(size)
            return self._least_cost()

        scores, unchanged = np.array([score(size) for size in _SIZES]), score(0.0)
        # Where nothing beats the plan, as at rest, the prices' own scale is all that is known.
        is_better = scores.min() < unchanged * (1 - 1e-6 * np.sign(unchanged))
        self.outgrown = _GROWTH * abs(unchanged)
        return spread(2 * _SIZES[scores.argmin()] if is_better else 1.0)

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
        """Drops the steps that are past. Where the window has shrunk by half, cuts it anew."""
        plan, steps = self.plan, len(self.plan)
        if end - time <= steps * self.length / 2:
            length = (end - time) / steps
            middles = (time - self.anchor + length * (self._counts[:-1] + 0.5)) / self.length
            plan[:] = plan[np.clip(middles, 0, steps - 1).astype(int)]
            self.anchor, self.length = time, length
        elif past := min(round((time - self.anchor) / self.length), steps - 1):
            plan[:-past], plan[-past:] = plan[past:], plan[-1]
            self.anchor += past * self.length
        times = np.minimum(self.anchor + self.length * self._counts, end)
        times[0], times[-1] = time, end
        self.rollouts.retime(landed(times, self.marks) if len(self.marks) else times)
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
            if abs(self.least) > self.outgrown:
                self._spread(self.problem.starting(time, state))
        self.is_warm = True
        return np.array(self.plan[0])
