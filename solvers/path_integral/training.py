"""Policy iteration: paths under the last policy, then a backward pass, on finer and finer levels.

Work is counted, not timed, so the policy depends on the seed alone unless a budget runs out.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.features import rates
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.solvers.interface import Request
from dslc.solvers.path_integral import cloud
from dslc.solvers.path_integral.basis import Basis, Richness
from dslc.solvers.path_integral.coordinates import Coordinates, find_coordinates
from dslc.solvers.path_integral.opening import first_policy
from dslc.solvers.path_integral.regression import Backward, sweep
from dslc.solvers.path_integral.scouts import Scouts
from dslc.solvers.path_integral.stage import check_room
from dslc.solvers.path_integral.steps import Dynamics
from dslc.solvers.path_integral.strategy import Fits, has_decisions, is_steered
from dslc.solvers.path_integral.times import at_start, endless_end, fitting_mesh
from dslc.solvers.policy import Policy

QUADRATIC, COARSE, FINE = Richness(0, 0, 0), Richness(12, 48, 40), Richness(24, 110, 130)
FIRST_STEPS, FIRST_PATHS, MOST_STEPS, MOST_PATHS = 32, 2048, 384, 2**14
PATHS_PER_FEATURE, FEWEST_PATHS = 24, 64
MOST_ITERATIONS = 8
STEPS_PER_EVENT = 4  # and in the time that the feedback takes to act
SETTLED = 0.02  # the relative change of the value at which the paths have found their place
DIVERGED = 9.0  # times the mean square that the last fit left
AS_GOOD = 1.3  # times the mean square that a richer basis leaves
PATIENCE = 25.0  # real core-seconds
WORK = 6.0  # roughly core-seconds
MOST_DOUBLES = 2**26  # in the clouds of all modes
FROZEN = 0.25  # the share of an endless run whose fits are used, if its caution fades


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
    mesh: Array
    features: int
    misfit: float
    stiffness: float


class Trainer:
    def __init__(self, problem: Problem, request: Request, passive: Problem | None = None) -> None:
        """Given Cole-Hopf's `passive` problem, the first pass goes where its scouts do."""
        self.problem, self.request, self.problems = problem, request, modes(problem)
        self.random = np.random.default_rng(request.seed)
        self.dynamics = {mode: Dynamics(p) for mode, p in self.problems.items()}
        self.policy = first_policy(self.problems, request)
        self.end, self.stiffness, self.spent = problem.end, 0.0, 0.0
        self.pace = 0.0  # the feedback's typical rate; `stiffness` is its rate at the horizon
        self.patience = time.thread_time() + PATIENCE
        self.deadline = time.perf_counter() + (request.budget or math.inf) / 2
        self.backwards: dict[tuple[Mode, Basis], Backward] = {}
        if problem.is_endless:
            self.end = endless_end(problem, self._survival)
        self.scouts, self.guided = None, False
        if passive and not nodes.vanishes(passive.risk):
            self.scouts = Scouts(Dynamics(passive), self.mesh(FIRST_STEPS), self.random)

    @cached_property
    def coordinates(self) -> Coordinates:
        walker = self.walker(self.problem.mode, self.mesh(FIRST_STEPS))
        terrain = cloud.survey(walker, self.problem.start, self.random)
        return find_coordinates(self.problem, terrain.anywhere(512, self.random), self.end)

    def level(self, steps: int, richness: Richness) -> Level:
        """With as few paths as so many features can do with."""
        paths = PATHS_PER_FEATURE * Basis(self.coordinates, richness).count // 64 * 64
        return Level(steps, max(paths, FIRST_PATHS), richness)

    @property
    def left(self) -> float:
        """Seconds for more passes. Clocks matter only under a budget, or if work was misjudged."""
        patience = self.patience - time.thread_time()
        return min(WORK - self.spent, self.deadline - time.perf_counter(), patience)

    def walker(self, mode: Mode, mesh: Array) -> cloud.Walker:
        return cloud.Walker(self.dynamics[mode], self.policy.modes[mode], mesh)

    def backward(self, mode: Mode, basis: Basis) -> Backward:
        return Backward(self.dynamics[mode], basis)

    def run(self) -> Trained:
        options, problem = self.request.options, self.problem
        steps = min(
            max(FIRST_STEPS, self._steps_for(self._rate())), options.get("steps", MOST_STEPS)
        )
        found = self._scouted(self.scouts, steps) if self.scouts else self._climbed(steps)
        found = self._leaner(found)
        if options:
            steps, paths = (
                options.get("steps", 4 * steps),
                options.get("paths", 4 * found.level.paths),
            )
            return self.improved(Level(steps, max(paths, FEWEST_PATHS), found.level.richness))
        steers = problem.u.size or has_decisions(problem)
        for _ in range(2 if steers else 1):
            if not (level := self._finer(found.level, 4 if steers else 2)):
                break
            previous, found = found, self._unless_worse(found, level)
            if abs(found.value - previous.value) < self.request.allowed(found.value) / 2:
                break
        return found

    def _climbed(self, steps: int) -> Trained:
        """Through richer and richer bases, since a poor one is safer while paths are far astray."""
        ladder = [QUADRATIC] * is_steered(self.problem) + [COARSE]
        ladder += [FINE] * (self.request.options.get("paths", MOST_PATHS) >= 2 * FIRST_PATHS)
        found = self.iterated(self.level(steps, ladder[0]))
        for richness in ladder[1:]:
            found = self._unless_worse(found, self.level(found.level.steps, richness))
        return found

    def _scouted(self, scouts: Scouts, steps: int) -> Trained:
        """Paths under the fitted control take over, unless they lose what the scouts found."""
        self.guided, level = True, self.level(steps, FINE)
        self.improved(level)  # which tells how fine the last steps must be
        led, self.guided = self.improved(level), False
        free = self.iterated(level)
        margin = 0.5 / abs(float(scouts.dynamics.problem.risk)) + SETTLED * abs(scouts.value)
        if abs(free.value - scouts.value) <= abs(led.value - scouts.value) + margin:
            return free
        self.guided, self.policy, self.stiffness = True, led.policy, led.stiffness
        return led

    def iterated(self, level: Level) -> Trained:
        found = self.improved(level)
        if "steps" not in self.request.options:
            level = replace(level, steps=max(level.steps, self._steps_for(self.pace)))
        for _ in range(MOST_ITERATIONS if is_steered(self.problem) else 0):
            if self.spent > WORK / 3 or self.left <= 0:
                break
            previous, found = found, self.improved(level)
            if _agree(found, previous, SETTLED):
                break
        return found

    def _unless_worse(self, found: Trained, level: Level) -> Trained:
        """A control can chase the errors of a rich fit, until it diverges."""
        if self.left <= 0:
            return found
        other = self.improved(level)
        if other.misfit <= DIVERGED * found.misfit or _agree(other, found, SETTLED):
            return other
        self.policy = found.policy
        return found

    def _leaner(self, whole: Trained) -> Trained:
        """Without the states themselves as coordinates, if the model's own serve as well."""
        coordinates = self.coordinates
        if not coordinates.has_spare_axes or self.left <= 0:
            return whole
        self.coordinates = coordinates.keys_alone()
        lean = self.improved(whole.level)
        if lean.misfit <= AS_GOOD * whole.misfit and _agree(lean, whole, SETTLED / 4):
            return lean
        self.coordinates, self.policy = coordinates, whole.policy
        return whole

    def _finer(self, level: Level, most: float) -> Level | None:
        """The level that has up to so many times the steps and paths, if the work allows any."""
        for factor in most * 0.85 ** np.arange(12):
            steps = min(int(factor * level.steps), max(MOST_STEPS, level.steps))
            finer = Level(
                steps, min(int(factor * level.paths / 64) * 64, MOST_PATHS), level.richness
            )
            doubles = steps * finer.paths * self.problem.x.size * len(self.problems)
            if factor > 1.2 and self._seconds(finer) <= self.left and doubles <= MOST_DOUBLES:
                return finer
        return None

    def _seconds(self, level: Level) -> float:
        count, problem = Basis(self.coordinates, level.richness).count, self.problem
        evaluations = 5 + 6 * bool(problem.u.size) + 2 * len(rates(problem))
        path = 2e-11 * count**2 + 2e-10 * count * evaluations + 1.5e-8 * problem.x.size + 2e-8
        parts = nodes.walk([problem.drift, problem.diffusion, problem.running], _is_constant)
        path += 1e-9 * sum(np.count_nonzero(part.array) for part in parts if _is_constant(part))
        return len(self.problems) * level.steps * (level.paths * path + 6e-4 + 5e-8 * count**2)

    def improved(self, level: Level) -> Trained:
        """One pass, on paths under the latest policy or, if `guided`, on the scouts'."""
        problem, mesh = self.problem, self.mesh(level.steps)
        check_room(len(mesh) * level.paths * problem.x.size * len(self.problems))
        clouds, terrain = self._clouds(mesh, level.paths)
        basis = Basis(self.coordinates, level.richness)
        tables: dict[Mode, Array] = {}
        activity = f"fitting {basis.count} features on {level.paths:,} paths"
        for mode in self.problems:
            if (key := (mode, basis)) not in self.backwards:
                self.backwards[key] = self.backward(mode, basis)
            found = sweep(
                self.backwards[key],
                clouds[mode],
                mesh,
                tables,
                self.random,
                lambda: self.request.progress(activity, None),
            )
            tables[mode] = found.table
        self.stiffness, self.pace = found.stiffness[-1], float(np.median(found.stiffness))
        self.spent += self._seconds(level)
        fades = problem.caution.value is None
        frozen = mesh[0] + fades * FROZEN * (mesh[-1] - mesh[0]) if problem.is_endless else math.inf
        self.policy = Fits(basis, mesh, tables, _box(clouds)).policy(self.problems, frozen)
        feedback = self.policy.modes[problem.mode]
        assert feedback.value is not None
        value, control = (at_start(problem, node) for node in (feedback.value, feedback.control))
        region = terrain.region(problem)
        return Trained(
            self.policy,
            value.item(),
            control,
            region,
            level,
            mesh,
            basis.count,
            found.misfit,
            self.stiffness,
        )

    def _clouds(self, mesh: Array, paths: int) -> tuple[dict[Mode, cloud.Cloud], cloud.Terrain]:
        start = self.problem.start
        if self.scouts and self.guided:
            found, terrain = self.scouts.cloud(mesh, paths)
            return {self.problem.mode: found}, terrain
        walkers = {mode: self.walker(mode, mesh) for mode in self.problems}
        terrain = cloud.survey(walkers[self.problem.mode], start, self.random)
        clouds: dict[Mode, cloud.Cloud] = {}
        for mode in reversed(self.problems):
            parents = [
                clouds[other]
                for other in clouds
                if any(mode_after(self.problems[other], f) == mode for f in self.problem.failures)
            ]
            clouds[mode] = cloud.grow(walkers[mode], terrain, start, paths, self.random, parents)
        return clouds, terrain

    def mesh(self, steps: int) -> Array:
        return fitting_mesh(self.problem, self.end, steps, self.stiffness)

    def _rate(self) -> float:
        """Of all chance events, at the start."""
        total = nodes.total(rate for rate, _ in rates(self.problem))
        return float(np.nan_to_num(at_start(self.problem, total).item()))

    def _steps_for(self, rate: float) -> int:
        return int(min(STEPS_PER_EVENT * rate * (self.end - self.problem.start_time), MOST_STEPS))

    def _survival(self, end: float) -> float:
        problem = self.problem
        walker = self.walker(problem.mode, np.linspace(problem.start_time, end, FIRST_STEPS))
        return cloud.survey(walker, problem.start, self.random).survival


def _is_constant(node: nodes.Node) -> bool:
    return node.value is not None


def _agree(first: Trained, second: Trained, share: float) -> bool:
    return abs(first.value - second.value) <= share * abs(first.value)


def _box(clouds: dict[Mode, cloud.Cloud]) -> Array:
    """Around all that was fitted, with a margin."""
    lower = np.min([c.states[..., :FIRST_PATHS].min((0, 2)) for c in clouds.values()], axis=0)
    upper = np.max([c.states[..., :FIRST_PATHS].max((0, 2)) for c in clouds.values()], axis=0)
    return np.column_stack([lower - (upper - lower) / 4, upper + (upper - lower) / 4])
