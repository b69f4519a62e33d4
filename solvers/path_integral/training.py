"""Policy iteration: paths under the last policy, then a backward pass, on finer and finer levels.

Work is counted, not timed, so the policy depends on the seed alone unless a budget runs out.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.features import rates
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.undefined import point
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate, substitute
from dslc.solvers.interface import Request
from dslc.solvers.path_integral import cloud
from dslc.solvers.path_integral.basis import Basis, Richness
from dslc.solvers.path_integral.coordinates import Coordinates, find_coordinates
from dslc.solvers.path_integral.regression import Backward, sweep
from dslc.solvers.path_integral.scouts import Scouts
from dslc.solvers.path_integral.stage import check_room
from dslc.solvers.path_integral.steps import Dynamics
from dslc.solvers.path_integral.strategy import Fits, has_decisions, idle_control
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation.mesh import graded_mesh

COARSE, FINE = Richness(12, 48, 40), Richness(24, 110, 130)
FIRST_STEPS, FIRST_PATHS, MOST_STEPS, MOST_PATHS = 32, 2048, 512, 2**16
PATHS_PER_FEATURE, FEWEST_PATHS = 24, 64
MOST_ITERATIONS = 8
SETTLED = 0.02  # the relative change of the value at which the paths have found their place
WORK = 9.0  # roughly core-seconds
MOST_DOUBLES = 2**26  # in the clouds of all modes
DISCOUNTED_LENGTH, FROZEN = 8.0, 0.25  # of an endless run in 1/discount; the share that is used


@dataclass(frozen=True)
class Level:
    steps: int
    paths: int
    richness: Richness


@dataclass(frozen=True, eq=False)
class Trained:
    policy: Policy
    value: float  # of the fit at the start; NaN if it has none
    control: Array
    region: Array
    level: Level
    features: int


class Trainer:
    def __init__(self, problem: Problem, request: Request, passive: Problem | None = None) -> None:
        """Given Cole-Hopf's `passive` problem, the first pass goes where its scouts do."""
        self.problem, self.request, self.problems = problem, request, modes(problem)
        self.random = np.random.default_rng(request.seed)
        self.dynamics = {mode: Dynamics(p) for mode, p in self.problems.items()}
        self.policy = _first_policy(self.problems, request.warm)
        self.end, self.stiffness, self.spent = problem.end, 0.0, 0.0
        self.deadline = time.perf_counter() + (request.budget or math.inf) / 2
        self.coordinates: Coordinates | None = None
        self.backwards: dict[tuple[Mode, Richness], Backward] = {}
        if problem.is_endless:
            self.end = self._endless_end()
        self.scouts = passive and Scouts(Dynamics(passive), self.mesh(FIRST_STEPS), self.random)

    def walker(self, mode: Mode, mesh: Array) -> cloud.Walker:
        return cloud.Walker(self.dynamics[mode], self.policy.modes[mode], mesh)

    def backward(self, mode: Mode, basis: Basis) -> Backward:
        return Backward(self.dynamics[mode], basis)

    def run(self) -> Trained:
        options, problem = self.request.options, self.problem
        steps = min(max(FIRST_STEPS, self._busy_steps()), options.get("steps", MOST_STEPS))
        if self.scouts:
            self.improved(Level(FIRST_STEPS, FIRST_PATHS, FINE), self.scouts)
        found = self.iterated(Level(steps, FIRST_PATHS, COARSE))
        if options:
            steps, paths = options.get("steps", 4 * steps), options.get("paths", 8 * FIRST_PATHS)
            richness = FINE if paths >= 4 * FIRST_PATHS else COARSE
            return self.improved(Level(steps, max(paths, FEWEST_PATHS), richness))
        steers = problem.u.size or has_decisions(problem)
        found = self.improved(replace(found.level, richness=FINE))
        for _ in range(2 if steers else 1):
            if not (level := self._finer(found.level, 4 if steers else 2)):
                break
            previous, found = found, self.improved(level)
            if abs(found.value - previous.value) < self.request.allowed(found.value) / 2:
                break
        return found

    def iterated(self, level: Level) -> Trained:
        found = self.improved(level)
        steered = self.problem.u.size or not nodes.vanishes(self.problem.risk)
        for _ in range(MOST_ITERATIONS if steered else 0):
            if self.spent > WORK / 3 or time.perf_counter() > self.deadline:
                break
            previous, found = found, self.improved(level)
            if abs(found.value - previous.value) <= SETTLED * abs(found.value):
                break
        return found

    def _finer(self, level: Level, most: float) -> Level | None:
        """The level that has up to so many times the steps and paths, if the work allows any."""
        left = min(WORK - self.spent, self.deadline - time.perf_counter())
        for factor in most * 0.85 ** np.arange(12):
            steps = min(int(factor * level.steps), max(MOST_STEPS, level.steps))
            finer = Level(steps, min(int(factor * level.paths / 64) * 64, MOST_PATHS), FINE)
            doubles = steps * finer.paths * self.problem.x.size * len(self.problems)
            if factor > 1.2 and self._seconds(finer) <= left and doubles <= MOST_DOUBLES:
                return finer
        return None

    def _seconds(self, level: Level) -> float:
        assert self.coordinates is not None
        count, problem = Basis(self.coordinates, level.richness).count, self.problem
        evaluations = 5 + 6 * bool(problem.u.size) + 2 * len(rates(problem))
        path = 1.2e-11 * count**2 + 1.5e-10 * count * evaluations + 8e-9 * problem.x.size + 1e-8
        return len(self.problems) * level.steps * (level.paths * path + 3e-4 + 2e-8 * count**2)

    def improved(self, level: Level, guide: cloud.Walker | None = None) -> Trained:
        """One pass, on paths under the latest policy or the `guide`."""
        problem, mesh = self.problem, guide.mesh if guide else self.mesh(level.steps)
        walkers = {mode: guide or self.walker(mode, mesh) for mode in self.problems}
        terrain = cloud.survey(walkers[problem.mode], problem.start, self.random)
        if self.coordinates is None:
            sample = terrain.anywhere(512, self.random)
            self.coordinates = find_coordinates(problem, sample, self.end)
        basis = Basis(self.coordinates, level.richness)
        if "paths" not in self.request.options:
            level = replace(
                level, paths=max(level.paths, PATHS_PER_FEATURE * basis.count // 64 * 64)
            )
        check_room(len(mesh) * level.paths * problem.x.size * len(walkers))
        clouds = self._clouds(walkers, terrain, level.paths)
        tables: dict[Mode, Array] = {}
        activity = f"fitting {basis.count} features on {level.paths:,} paths"
        for mode in self.problems:
            if (key := (mode, level.richness)) not in self.backwards:
                self.backwards[key] = self.backward(mode, basis)
            found = sweep(
                self.backwards[key],
                clouds[mode],
                mesh,
                tables,
                self.random,
                lambda: self.request.progress(activity, None),
            )
            tables[mode], self.stiffness = found.table, found.stiffness
        self.spent += self._seconds(level)
        frozen = mesh[0] + FROZEN * (mesh[-1] - mesh[0]) if problem.is_endless else math.inf
        self.policy = Fits(basis, mesh, tables, _box(clouds)).policy(self.problems, frozen)
        feedback = self.policy.modes[problem.mode]
        assert feedback.value is not None
        value, control = evaluate([feedback.value, feedback.control], at_start(problem))
        region = terrain.region(problem)
        return Trained(self.policy, value.item(), control[:, 0], region, level, basis.count)

    def _clouds(
        self, walkers: dict[Mode, cloud.Walker], terrain: cloud.Terrain, paths: int
    ) -> dict[Mode, cloud.Cloud]:
        clouds: dict[Mode, cloud.Cloud] = {}
        for mode in reversed(self.problems):
            parents = [
                clouds[other]
                for other in clouds
                if any(mode_after(self.problems[other], f) == mode for f in self.problem.failures)
            ]
            start = self.problem.start
            clouds[mode] = cloud.grow(walkers[mode], terrain, start, paths, self.random, parents)
        return clouds

    def mesh(self, steps: int) -> Array:
        """Steps shrink towards the horizon, as far as its feedback is fast; an endless run's grow."""
        start, length = self.problem.start_time, self.end - self.problem.start_time
        if self.problem.is_endless:
            crowd = start + length * np.linspace(0, 1, 257) ** 4
        elif self.stiffness * length > 10:
            crowd = self.end - length * np.geomspace(
                1, max(0.1 / self.stiffness / length, 1e-8), 257
            )
        else:
            crowd = self.end - length * np.linspace(1, 0, 257) ** 1.5
        return graded_mesh(self.problem, [crowd], [], self.end, steps)

    def _rate(self) -> float:
        """Of all chance events, at the start."""
        total = nodes.total(rate for rate, _ in rates(self.problem))
        return float(np.nan_to_num(evaluate([total], at_start(self.problem))[0].item()))

    def _busy_steps(self) -> int:
        return int(min(3 * self._rate() * (self.end - self.problem.start_time), MOST_STEPS))

    def _endless_end(self) -> float:
        """A time by which the discount, or else the exits, have left next to nothing."""
        problem, start = self.problem, self.problem.start_time
        hazards = nodes.total(s.trigger for s in problem.stops if s.kind == "rate" and s.trigger)
        fading = float(problem.discount) + evaluate([hazards], at_start(problem))[0].item()
        longest = DISCOUNTED_LENGTH / fading if fading > 0 else 1e9
        if not self.dynamics[problem.mode].exits:
            return start + min(longest, 1e9)
        for length in longest * 2.0 ** np.arange(-60 if fading <= 0 else -16, 1):
            walker = self.walker(problem.mode, np.linspace(start, start + length, FIRST_STEPS))
            if cloud.survey(walker, problem.start, self.random).survival < 1e-3:
                break
        return start + float(length)


def at_start(problem: Problem) -> dict[nodes.Node, Array]:
    return point(problem, problem.start_time, problem.start, np.zeros(problem.u.size))


def _first_policy(problems: dict[Mode, Problem], warm: Policy | None) -> Policy:
    def first(problem: Problem) -> Feedback:
        if warm and problem.mode in warm.modes:
            return warm.modes[problem.mode]
        if problem.guess is None:
            return Feedback(idle_control(problem))
        (guess,) = substitute([problem.guess], {problem.u: 0})
        return Feedback(nodes.clip(guess, problem.lower, problem.upper))

    return Policy({mode: first(problem) for mode, problem in problems.items()})


def _box(clouds: dict[Mode, cloud.Cloud]) -> Array:
    """Around all that was fitted, with a margin."""
    lower = np.min([c.states[..., :FIRST_PATHS].min((0, 2)) for c in clouds.values()], axis=0)
    upper = np.max([c.states[..., :FIRST_PATHS].max((0, 2)) for c in clouds.values()], axis=0)
    return np.column_stack([lower - (upper - lower) / 4, upper + (upper - lower) / 4])
