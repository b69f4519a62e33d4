"""Finds where optimal paths go, and so the domain, by solving on a very coarse grid.

The chain of that solution carries the start's probability forward. The next domain is laid around
where it went, until the two agree. Chosen stops are ignored, so that their boundaries are covered.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.laws import expectation
from dslc.compiler.problem import Mode, Problem
from dslc.dsl.arrays import Array
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.grid import sweeps
from dslc.solvers.grid.axes import Core, axis_around
from dslc.solvers.grid.equation import Equation
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.limits import CELLS
from dslc.solvers.grid.lures import with_lures
from dslc.solvers.grid.march import March
from dslc.solvers.grid.plan import Deadline, Plan, Sheet
from dslc.solvers.grid.scheme import schemes
from dslc.solvers.grid.terrain import Terrain, terrains

DEEPEST_CORE = 9.0  # on a logarithmic axis, in powers of e from the start
ROUNDS = 12
QUANTILES = np.array([0.005, 0.16, 0.5, 0.84, 0.995])


@dataclass(frozen=True, eq=False)
class Visit:
    """A step of the chain."""

    columns: np.ndarray
    weights: Array
    kill: Array
    undefined: Array
    control: Array
    time: float
    length: float


@dataclass(frozen=True, eq=False)
class Trouble:
    """The likeliest place at which paths meet something undefined."""

    mode: Mode
    time: float
    state: Array
    control: Array
    share: float


@dataclass(frozen=True, eq=False)
class Survey:
    plan: Plan  # the coarsest to refine from
    sheet: Sheet
    trouble: Trouble | None


def survey(problem: Problem, deadline: Deadline) -> Survey:
    lands, patience = terrains(problem), _patience(problem)
    plan = _plan(problem, lands, _first_cores(problem, lands, patience), patience, 1.0)
    plan = replace(plan, scale=_first_scale(problem, plan))
    for _ in range(ROUNDS):
        tour = _Tour(problem, replace(plan, monotone=True, slack=1e-3 * plan.scale), deadline)
        cores = [replace(tour.core(a), lures=axis.core.lures) for a, axis in enumerate(plan.axes)]
        sizes = np.abs(tour.sheet.value)
        scale = float(max(sizes @ tour.mass, sizes[tour.lattice.start]) or plan.scale)
        settled = all(_agree(a.core, core) for a, core in zip(plan.axes, cores, strict=True))
        settled &= 1e-3 < scale / plan.scale < 1e3
        if settled:
            seen, cores = cores, with_lures(problem, lands, cores)
            settled = cores == seen
        plan = replace(_plan(problem, lands, cores, patience, scale), layer=tour.layer)
        if settled or (tour.trouble and tour.trouble.share > 0.05):
            break
    return Survey(plan, tour.sheet, tour.trouble)


def _patience(problem: Problem) -> float:
    if not problem.is_endless:
        return problem.end - problem.start_time or 1.0
    if discount := float(problem.discount):
        return 1 / discount
    speed, variance = _motion(problem)
    sizes = np.abs(problem.start)
    for terrain in terrains(problem):
        k = terrain.index
        sizes[k] = np.abs(np.append(terrain.landmarks, 0) - problem.start[k]).max()
    rate = np.nan_to_num(speed / sizes + variance / sizes**2, posinf=0).max()
    return float(1 / rate) if rate else 1.0


def _agree(old: Core, new: Core) -> bool:
    extent = old.high - old.low
    within = old.low - 0.4 * extent <= new.low and new.high <= old.high + 0.4 * extent
    return within and new.high - new.low > 0.4 * extent and new.width > 0.3 * old.width


def _plan(
    problem: Problem, lands: list[Terrain], cores: list[Core], patience: float, scale: float
) -> Plan:
    box, axes = problem.state_limits.copy(), []
    # Beside a sliver of a cell, the stencil for correlation is unstable.
    nearest = 0.35 if schemes(problem)[problem.mode].pairs else 1e-4
    for terrain, core in zip(lands, cores, strict=True):
        k = terrain.index
        axes.append(axis_around(terrain, core, problem.start[k], CELLS[len(lands)], nearest))
        if not terrain.periodic:
            ends = terrain.unwarp(np.array([core.low, core.high]))
            box[k] = np.clip(ends, *axes[-1].anchors[[0, -1]])
            box[k] = min(box[k, 0], problem.start[k]), max(box[k, 1], problem.start[k])
    return Plan(tuple(axes), box, patience, scale, slack=math.nan)


def _motion(problem: Problem) -> tuple[Array, Array]:
    """The speed and the variance of each state at the start, at most, under some plain controls."""

    def moments() -> list[Node]:
        speed, variance = (
            problem.drift,
            problem.diffusion**2 @ np.ones((problem.diffusion.shape[1], 1)),
        )
        for jump in problem.jumps:
            speed += jump.rate * expectation(jump.shift, jump.size)
            variance += jump.rate * expectation(jump.shift**2, jump.size)
        return [speed, variance]

    times = problem.start_time + np.array([0, 0.5, 0.9]) * min(
        problem.end - problem.start_time, 1e3
    )
    inputs = {TIME: times[:, None, None], problem.x: problem.start[:, None]}
    if problem.u.size:
        lower, upper = evaluate([problem.lower, problem.upper], inputs)
        tried = np.array([np.clip(0, lower, upper), lower, upper])
        inputs[problem.u] = np.where(np.isfinite(tried), tried, tried[0])
    found = evaluate(problem.remember("grid motion", moments), inputs)
    sizes = np.abs(np.reshape(found, (2, -1, problem.x.size)))
    speed, variance = np.where(np.isfinite(sizes), sizes, 0).max(1)
    return speed, variance


def _first_cores(problem: Problem, lands: list[Terrain], patience: float) -> list[Core]:
    speed, variance = _motion(problem)
    cores = []
    for terrain in lands:
        k, start = terrain.index, problem.start[terrain.index]
        poles = [abs(start - wall.place) for wall in terrain.walls if wall.kind == "pole"]
        reach = (speed[k] * patience + 2.5 * math.sqrt(variance[k] * patience)) / min(poles or [1])
        if depends(problem.drift[k], problem.u) or not reach:
            # The controller may want to go to any place that the model names.
            far = np.abs(np.append(terrain.landmarks, 0) - start).max()
            reach = max(reach, 2.0 if poles else far) or 1.0
        reach = min(reach, 8.0) if poles else reach
        centre = float(terrain.warp(np.array(start)))
        cores.append(
            _covering(problem, terrain, Core(centre - reach, centre + reach, centre, reach / 2))
        )
    return cores


def _covering(problem: Problem, terrain: Terrain, core: Core) -> Core:
    """Within the walls, and around the start and the region that the model asks for."""
    places = np.append(problem.region[terrain.index], problem.start[terrain.index])
    places = places[np.isfinite(places)]
    low, high = (wall.place for wall in terrain.walls)
    if terrain.is_logarithmic:
        start = places[-1]
        places = np.clip(places, start + 0.999 * (low - start), start + 0.999 * (high - start))
        # Paths may run towards a pole for ever, but what happens there soon stops mattering.
        middle = float(terrain.warp(start))
        first, last = np.clip([core.low, core.high], middle - DEEPEST_CORE, middle + DEEPEST_CORE)
        core = Core(first, last, np.clip(core.centre, middle - 1, middle + 1), min(core.width, 2.0))
    wanted = terrain.warp(np.clip(places, low, high))
    walls = terrain.warp(np.array([low, high]))
    first, last = np.clip([min(core.low, *wanted), max(core.high, *wanted)], *walls)
    width = max(min(core.width, last - first), (last - first) / 40, np.ptp(wanted) / 6)
    return Core(float(first), float(last), float(np.clip(core.centre, first, last)), float(width))


def _first_scale(problem: Problem, plan: Plan) -> float:
    lattice = Lattice(problem, plan.axes)
    states = lattice.states[:, lattice.inside(plan.box)]
    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: states.T[..., None]}
    inputs[problem.u] = np.ones((problem.u.size, 1))
    payments = [problem.terminal, problem.running * plan.patience, *(s.cost for s in problem.stops)]
    sizes = np.abs(evaluate(payments, inputs)).ravel()
    sizes = sizes[(sizes > 0) & (sizes < math.inf)]
    return float(np.sort(sizes)[len(sizes) // 2]) if len(sizes) else 1.0


class _Tour:
    """One coarse solution, and the share of the time that its paths spend at each node."""

    def __init__(self, problem: Problem, plan: Plan, deadline: Deadline) -> None:
        self.problem, self.plan = problem, plan
        self.visits: dict[Mode, list[Visit]] = {mode: [] for mode in schemes(problem)}
        march = March(problem, plan, deadline, self._record)
        self.sheet, self.lattice, self.layer = march.solve(), march.lattice, march.layer
        self.trouble: Trouble | None = None
        seed = np.zeros(self.lattice.size)
        seed[self.lattice.start] = 1
        masses = [self._follow(mode, march.equations[mode], seed) for mode in self.visits]
        self.mass = np.mean(masses, 0)
        self.from_region = self.mass
        if np.isfinite(problem.region).any():
            box = np.where(np.isfinite(problem.region), problem.region, problem.start[:, None])
            if len(nodes_in_region := self.lattice.inside(box)):
                seed[nodes_in_region] = 1
                trouble, own = self.trouble, march.equations[problem.mode]
                self.from_region = self._follow(problem.mode, own, seed / seed.sum())
                self.trouble = trouble

    def _record(self, mode: Mode, equation: Equation, length: float) -> None:
        chain = equation.chain
        links = chain.columns.copy(), chain.weights.copy(), chain.kill.copy()
        found = equation.undefined.copy(), equation.control.copy()
        self.visits[mode].append(Visit(*links, *found, equation.time[0], length))

    def _follow(self, mode: Mode, equation: Equation, seed: Array) -> Array:
        problem, mass, spent = self.problem, seed.copy(), 1e-300 * seed
        discount = max(float(problem.discount), 0.0) * problem.is_endless
        is_open = equation.chain.floor < equation.chain.ceiling
        for visit in reversed(self.visits[mode]):
            kill = visit.kill + discount
            mass = sweeps.spread(visit.columns, visit.weights, kill, mass * is_open, visit.length)
            spent += visit.length * mass
            time = visit.time + visit.length * (not problem.is_endless)
            self._look(mode, visit, mass * visit.undefined, time)
        spent /= spent.sum()
        if self.visits[mode]:
            final = spent if problem.is_endless else mass
            time = problem.start_time if problem.is_endless else problem.end
            self._look(mode, self.visits[mode][0], final * equation.unpaid, time)
        return np.asarray(spent if problem.is_endless else (spent + mass) / (1 + mass.sum()))

    def _look(self, mode: Mode, visit: Visit, mass: Array, time: float) -> None:
        if (share := float(mass.sum())) > (self.trouble.share if self.trouble else 1e-9):
            node = mass.argmax()
            state, control = self.lattice.states[:, node], visit.control[:, node]
            self.trouble = Trouble(mode, time, state, control, share)

    def core(self, a: int) -> Core:
        lattice, axis = self.lattice, self.plan.axes[a]
        if axis.terrain.periodic:
            return axis.core
        z = axis.terrain.warp(lattice.knots[lattice.first + a])
        edges = np.concatenate([z[:1], (z[1:] + z[:-1]) / 2, z[-1:]])
        found = []
        for mass in (self.mass, self.from_region):
            shares = np.bincount(lattice.places[lattice.first + a], mass, len(z))
            found.append(np.interp(QUANTILES, np.append(0, np.cumsum(shares)), edges))
        if (
            shares.max() > 0.999
            and lattice.places[lattice.first + a, lattice.start] == shares.argmax()
        ):
            return axis.core  # paths stay put, which says nothing of the scale
        low, high = min(found[0][0], found[1][0]), max(found[0][-1], found[1][-1])
        # Paths that pile up at a cut-off end would have gone much further.
        extent = high - low
        low -= 2 * extent * (axis.kind(0) == "none" and shares[0] > 0.05)
        high += 2 * extent * (axis.kind(1) == "none" and shares[-1] > 0.05)
        core = Core(low, high, found[0][2], 0.7 * (found[0][3] - found[0][1]))
        return _covering(self.problem, axis.terrain, core)
