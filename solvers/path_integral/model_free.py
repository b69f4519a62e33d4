"""The regression BSDE on a simulator whose drift, noise, jumps and state costs are hidden.

The problem holds what is known: G, R, the bounds, the discount and the payoffs. A sampled step
stands in for each expectation, so no martingale can be taken out and the error falls more slowly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import substitute
from dslc.solvers.blas import one_blas_thread
from dslc.solvers.interface import CONFIDENCE, Request, Result
from dslc.solvers.path_integral.basis import Basis
from dslc.solvers.path_integral.cloud import Walker
from dslc.solvers.path_integral.regression import Backward
from dslc.solvers.path_integral.solve import failure, unchecked
from dslc.solvers.path_integral.stage import Stage
from dslc.solvers.path_integral.steps import Dynamics, fading, held_control
from dslc.solvers.path_integral.strategy import settle
from dslc.solvers.path_integral.training import COARSE, Level, Trained, Trainer
from dslc.solvers.policy import Feedback
from dslc.solvers.simulation.mesh import graded_mesh
from dslc.solvers.simulation.tally import Moments

METHOD = "model-free regression BSDE"
FIRST, LAST = Level(32, 2**13, COARSE), Level(96, 2**17, COARSE)
BATCH, LEAST_STEPS = 2**14, 64
MOST_TRANSITIONS = 4e8  # of one state each, for the fresh paths

# (t, states by rows, controls by rows, dt, a generator) -> the next states, and the step's costs
Simulator = Callable[[float, Array, Array, float, np.random.Generator], tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Plant:
    simulator: Simulator
    random: np.random.Generator

    def step(self, mesh: Array, k: int, states: Array, controls: Array) -> tuple[Array, Array]:
        """With paths by columns. The simulator gets copies, which it may overwrite."""
        time, length = float(mesh[k]), float(mesh[k + 1] - mesh[k])
        answer = self.simulator(time, states.T.copy(), controls.T.copy(), length, self.random)
        try:
            landing, costs = (np.array(part, dtype=float) for part in answer)
        except (TypeError, ValueError):
            raise ModelError(
                "the simulator must return two arrays: next states and costs"
            ) from None
        paths = states.shape[1]
        if landing.shape != states.T.shape or costs.size not in (1, paths):
            got = f"{landing.shape} and {costs.shape}"
            raise ModelError(
                f"the simulator returned shapes {got}, not {states.T.shape} and ({paths},)"
            )
        return np.ascontiguousarray(landing.T), np.zeros((1, paths)) + costs.ravel()


class _Walker(Walker):
    def __init__(self, dynamics: Dynamics, feedback: Feedback, mesh: Array, plant: Plant) -> None:
        self.dynamics, self.mesh, self.plant = dynamics, mesh, plant
        self.stage = Stage([feedback.control], [dynamics.problem.x])
        self.timetable = self.stage.timetable(mesh)

    def step(self, k: int, states: Array, landing: Array, link: Array, seed: int) -> None:
        (controls,) = self.stage(self.timetable[k], [states])
        landing[:], costs = self.plant.step(self.mesh, k, states, controls)
        link[:] = np.isfinite((landing**2).sum(0) + costs[0])


class _Backward(Backward):
    def __init__(self, dynamics: Dynamics, basis: Basis, plant: Plant) -> None:
        super().__init__(dynamics, basis)
        problem, self.plant = dynamics.problem, plant
        later, missed = self.later[problem.mode], nodes.symbol("missed")
        self.steering = Stage(
            [*held_control(problem, later, self.slope), later], [problem.x], self.fits
        )
        self.ahead = Stage([fading(problem) * (later + missed)], [problem.x, missed], self.fits)

    def totals(self, mesh: Array, seed: int) -> Callable[..., Sequence[Array]]:
        steering, ahead = self.steering.timetable(mesh), self.ahead.timetable(mesh)

        def at(k: int, states: Array, missed: Array, fits: Sequence[Array]) -> Sequence[Array]:
            controls, stiffness, later = self.steering(steering[k], [states], fits)
            landing, costs = self.plant.step(mesh, k, states, controls)
            return costs + self.ahead(ahead[k], [landing, missed], fits)[0], stiffness, later

        return at


class _Trainer(Trainer):
    def __init__(self, problem: Problem, request: Request, simulator: Simulator) -> None:
        super().__init__(problem, request)
        self.plant = Plant(simulator, self.random)

    def walker(self, mode: Mode, mesh: Array) -> Walker:
        return _Walker(self.dynamics[mode], self.policy.modes[mode], mesh, self.plant)

    def backward(self, mode: Mode, basis: Basis) -> Backward:
        return _Backward(self.dynamics[mode], basis, self.plant)

    def run(self) -> Trained:
        self.iterated(FIRST)
        paths = LAST.paths // math.ceil(self.problem.x.size / 2)
        return self.improved(replace(LAST, **{"paths": paths, **self.request.options}))


def solve(problem: Problem, simulator: Simulator, request: Request) -> Result:
    with np.errstate(all="ignore"), one_blas_thread():
        trainer = _Trainer(problem, request, simulator)
        result = unchecked(trainer.run(), METHOD)
        if result.status == "failed":
            return result
        trial = _Trial(problem, trainer.policy.modes[problem.mode], trainer.plant)
        value, error, paths = trial.valued(request)
    if not math.isfinite(value + error):
        reason = "The simulator returned a state or a cost that is not finite."
        return failure(METHOD, reason)
    details = {**result.details, "fresh_paths": paths, "effective_sample_size": paths}
    return replace(result, value=value, error=error, details=details)


class _Trial:
    """Runs the strategies on fresh paths."""

    def __init__(self, problem: Problem, feedback: Feedback, plant: Plant) -> None:
        self.problem, self.plant, mode = problem, plant, problem.mode
        assert feedback.value is not None
        acts = nodes.total(nodes.apply("le", 0, margin) for margin in feedback.decisions.values())
        final = settle({mode: problem}, {mode: problem.terminal})[mode].value
        self.acting = Stage([feedback.control, acts, feedback.value], [problem.x])
        self.ending = Stage(substitute([final], {nodes.TIME: problem.horizon}), [problem.x])

    def valued(self, request: Request) -> tuple[float, float, int]:
        """The mean at the finer of two steps. Their gap measures its first-order bias."""
        steps, spent = LEAST_STEPS, 0.0
        coarse, fine = self._costs(steps), self._costs(2 * steps)
        while True:
            value, gap = fine.mean.item(), abs((fine.mean - coarse.mean).item())
            noise = math.hypot(fine.stderr.item(), coarse.stderr.item())
            # The value less its bias is 2 fine - coarse, so that is whose noise counts.
            error = gap + CONFIDENCE * math.hypot(2 * fine.stderr.item(), coarse.stderr.item())
            allowed, spent = request.allowed(value), spent + 3 * steps * BATCH * self.problem.x.size
            if not error > allowed or spent > MOST_TRANSITIONS:
                return value, error, fine.count
            request.progress(f"simulating {fine.count:,} paths", None)
            if gap - 2 * noise > allowed / 4:
                steps, coarse, fine = 2 * steps, fine, self._costs(4 * steps)
            else:
                fine += self._costs(2 * steps)
                if coarse.count < fine.count:
                    coarse += self._costs(steps)

    def _costs(self, steps: int) -> Moments:
        problem = self.problem
        mesh = graded_mesh(problem, [], [], problem.end, steps)
        weights = np.exp(-float(problem.discount) * (mesh - mesh[0]))
        states, paid = np.repeat(problem.start[:, None], BATCH, 1), np.zeros(BATCH)
        running = np.arange(BATCH)
        for k, row in enumerate(self.acting.timetable(mesh)[:-1]):
            controls, (acts,), (payoffs,) = self.acting(row, [states])
            if (stops := acts > 0).any():
                paid[running[stops]] += weights[k] * payoffs[stops]
                running, states, controls = running[~stops], states[:, ~stops], controls[:, ~stops]
            if not len(running):
                return Moments.of(paid[None])
            states, costs = self.plant.step(mesh, k, states, controls)
            paid[running] += weights[k] * costs[0]
        paid[running] += weights[-1] * self.ending(np.empty(0), [states])[0][0]
        return Moments.of(paid[None])
