"""From discrete problems to the continuous one: cut the steps that need it, then halve them all.

Holding the control leaves an error of order h^2, even across a switch, where halving a step at
least halves it. So does holding a constraint at the nodes alone. Each step's part in both is
estimated from the costates and multipliers, and the last halving tests the estimate.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.timing import varies_in_time
from dslc.dsl.arrays import Array, Indices
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.constrained.detours import with_detours
from dslc.solvers.ilqg.constrained.memory import Memory, kernels_of
from dslc.solvers.ilqg.constrained.optimum import Optimiser, Optimum
from dslc.solvers.ilqg.constrained.search import best_start, why_infeasible
from dslc.solvers.ilqg.constrained.starts import first_length
from dslc.solvers.ilqg.constrained.transcription import Transcription, transcription_of, window_of
from dslc.solvers.ilqg.constrained.workspace import Path, Workspace
from dslc.solvers.ilqg.discrete import Plan
from dslc.solvers.ilqg.failure import Unsolved
from dslc.solvers.ilqg.feedback import start_place
from dslc.solvers.ilqg.refinement import extrapolate
from dslc.solvers.ilqg.structure import fastest_rates, is_convex
from dslc.solvers.interface import Request

Found = TypeVar("Found")

_FIRST_STEPS, _MOST_STEPS, _MOST_NUMBERS = 32, 2**15, 2**23
_MOST_PARTS, _ROUNDS, _ATTEMPTS = 8, 30, 3
_MOST_SEARCHED = 1024  # steps, on which to start afresh where the last path is no help
_LEAP = 0.1  # of a row's size: a breach between nodes that is no mere graze
_MOST_LEAPS = 4  # refinements after which a path that still leaps has no way round
_CORNER = 8.0  # times as far, a path may cut a corner, since that shrinks only as the step does
_SHORTEST = 1e-7  # of the window
_ROUGH = 0.1  # of a state's unit: a defect that shows the steps to be too long for the dynamics
_CONTROL_ACCURACY, _SPARE_ROUNDS = 3e-3, 2


@dataclass(frozen=True, eq=False)
class Level:
    """An optimum, and for each of its steps what the mesh costs."""

    optimum: Optimum
    errors: Array  # in the value, of order h^2 on the whole
    defects: Array  # of the integrator, in units of the state
    breaches: Array  # of each row inside the step, as a share of its size

    @property
    def shares(self) -> Array:
        return self.optimum.path.shares


@dataclass(frozen=True, eq=False)
class Limit:
    value: float
    error: float
    fine: Level


def by_refiner(problem: Problem, request: Request, work: Callable[[Refiner], Found]) -> Found:
    """With the kinks of the dynamics lifted or, where that fails, rounded."""
    refiner = Refiner(problem, request, transcription_of(problem, may_relax=True))
    try:
        found = work(refiner)
    except Unsolved:
        if not refiner.form.relaxed:
            raise
        found = work(refiner := Refiner(problem, request, transcription_of(problem, False)))
    refiner.release()
    return found


class Refiner:
    def __init__(self, problem: Problem, request: Request, form: Transcription) -> None:
        self.problem, self.request, self.form = problem, request, form
        self.integrator = request.options.get("integrator", "rk4")
        self.kernels, self.window = kernels_of(problem, form, self.integrator), window_of(problem)
        self.optimiser = Optimiser(request.allowed)
        self.memory: Memory | None = None
        self.sizes = np.array([row.size for row in form.rows])
        self.lenience = np.array([_CORNER if row.has_corners else 1.0 for row in form.rows])
        self.deadline = time.monotonic() + (request.budget or math.inf)
        numbers = (self.form.x.size + self.form.v.size + 4) ** 2 + 10 * len(self.form.rows)
        self.most_steps = max(min(_MOST_STEPS, _MOST_NUMBERS // numbers), 32 * _FIRST_STEPS)
        # How far a constraint may be overstepped between nodes, as a share of its size.
        self.leeway = min(max(request.allowed(1e30) / 1e31, 1e-7), 3e-4)

    def workspace(self, shares: Array) -> Workspace:
        """It takes the place of the last."""
        self.request.progress(f"iLQG on {len(shares) - 1} steps", None)
        if self.memory is None or self.memory.nodes < len(shares):
            self.release()
            self.memory = self.kernels.borrow(len(shares) - 1)
        return Workspace(self.memory, shares, self.window)

    def release(self) -> None:
        if self.memory is not None:
            self.kernels.give_back(self.memory)
        self.memory = None

    def shares_of(self, times: Array) -> Array:
        shares: Array = (times - times[0]) / (times[-1] - times[0])
        return shares

    def feasible(self, optimum: Optimum) -> Optimum:
        if optimum.miss:
            reason = why_infeasible(self.form, optimum, is_convex(self.problem))
            steps = self.request.options.get("steps")
            is_fixed = steps == len(optimum.path.shares) - 1
            raise Unsolved(
                f"with `steps` = {steps}, {reason}" if is_fixed else reason, "infeasible"
            )
        self.require_tight(optimum)
        return optimum

    def require_tight(self, optimum: Optimum) -> None:
        """A path whose lifts in the dynamics exceed their kinks is no path of the model."""
        if self.form.relaxed:
            slack = self.workspace(optimum.path.shares).survey(optimum.path.z).margins
            slack = np.diff(optimum.path.shares)[:, None] * slack[:-1] / optimum.units.rows
            if any(slack[:, rows].min(axis=1).sum() > self.leeway for rows in self.form.relaxed):
                raise Unsolved("a kink in the dynamics cannot be lifted")

    def first(self) -> Level:
        level = self.coarse(self._first_mesh())
        self.feasible(level.optimum)
        return level

    def coarse(self, shares: Array) -> Level:
        """On this mesh, cut until it follows the dynamics and, if it can, meets the constraints."""
        miss = math.inf
        for attempts_left in reversed(range(_ATTEMPTS)):
            work = self.workspace(shares)
            is_last = not attempts_left or 16 * len(shares) > self.most_steps
            try:
                best = best_start(self.problem, work, self.optimiser, self.request.warm)
            except Unsolved:
                if is_last:
                    raise
            else:
                level = self._audited(work, best)
                is_rough = level.defects.max() > _ROUGH
                # A miss that is the mesh's own shrinks with its steps.
                is_hopeless = best.misses.sum() > miss / 2
                if is_last or not (is_rough or (best.miss and not is_hopeless)):
                    break
                miss = best.misses.sum() or math.inf
            shares = mesh.split(shares, 4)
        return level

    def _first_mesh(self) -> Array:
        problem, length = self.problem, first_length(self.window)
        steps = int(min(max(fastest_rates(problem)[0] * length, _FIRST_STEPS), self.most_steps / 8))
        if self.form.is_free or not problem.remember("varies", lambda: varies_in_time(problem)):
            return np.arange(steps + 1) / steps
        return self.shares_of(
            problem.remember_from_start(("fitted mesh", steps), lambda: mesh.fitted(problem, steps))
        )

    def _audited(self, work: Workspace, optimum: Optimum) -> Level:
        path, units, n = optimum.path, optimum.units, work.n
        audit, controls = work.audit(path), path.z[:, n:]
        jumps = np.abs(controls[1:] - controls[:-1])
        jumps[-1] = 0.0
        jumps[1:] = np.maximum(jumps[1:], jumps[:-1])
        pulls = np.abs(path.multipliers)
        errors = (audit.slope_changes * jumps).sum(1) / 12 + audit.cost_defects
        errors += (audit.defects * np.abs(path.costates[1:])).sum(1)
        errors += (audit.breaches * (pulls[1:] + pulls[:-1])).sum(1) / 2
        sizes = np.minimum(np.maximum(self.sizes, units.rows / 100), units.rows) * self.lenience
        defects = (audit.defects / units.z[:n]).max(axis=1)
        return Level(optimum, errors, defects, audit.breaches / sizes)

    def finer(self, level: Level, parts: Indices | int) -> Level:
        shares = mesh.split(level.shares, parts)
        work, old = self.workspace(shares), level.optimum
        path = moved(old.central, shares, self.form)
        if level.breaches.max(initial=0.0) > 10 * self.leeway:
            path = replace(path, z=with_detours(work, path.z, old.units))
        try:
            found = self.optimiser.solved(work, path, old.units)
        except Unsolved:
            if len(shares) > _MOST_SEARCHED:
                raise
            found = None
        if found is None or (found.miss and len(shares) <= _MOST_SEARCHED):
            found = best_start(self.problem, work, self.optimiser, self.request.warm)
        return self._audited(work, self.feasible(found))

    def _parts(self, level: Level) -> Indices:
        """For each step, so that one more halving should meet the tolerance."""
        wanted, target = np.ones(len(level.errors)), self.request.allowed(level.optimum.cost)
        if level.errors.sum() > 1.3 * target:
            roots = np.cbrt(level.errors)
            wanted = roots * math.sqrt(roots.sum() / target)
        if level.defects.sum() > 8 * self.leeway and self.integrator == "rk4":
            roots = level.defects**0.2
            wanted = np.maximum(wanted, roots * (roots.sum() / (4 * self.leeway)) ** 0.25)
        if (breaches := level.breaches.max(axis=1, initial=0.0)).max() > 3 * self.leeway:
            wanted = np.maximum(wanted, self._parts_at_contacts(level.shares, breaches))
        most = np.minimum((level.shares[1:] - level.shares[:-1]) / _SHORTEST, _MOST_PARTS)
        parts: Indices = np.maximum(np.minimum(np.ceil(wanted - 0.2), most), 1).astype(np.intp)
        return parts

    def _parts_at_contacts(self, shares: Array, breaches: Array) -> Array:
        """Steps grow only slowly away from a contact, or it would move to a long one nearby.

        A path gains most by that at a corner, which a step cuts in proportion to its length.
        """
        power, growth = (1.0, 0.02) if any(r.has_corners for r in self.form.rows) else (0.5, 0.3)
        parts, lengths = np.minimum((breaches / self.leeway) ** power, _MOST_PARTS), np.diff(shares)
        wanted, reach = (
            lengths / np.where(parts > 1, parts, 1e-9),
            growth * (shares[1:] - lengths / 2),
        )
        after = np.minimum.accumulate(wanted - reach) + reach
        before = np.minimum.accumulate((wanted + reach)[::-1])[::-1] - reach
        found: Array = lengths / np.minimum(before, after)
        return found

    def limit(self, level: Level) -> Limit:
        """Refines until the tolerance is met or the means run out."""
        costs, found, spare = [level.optimum.cost], None, _SPARE_ROUNDS
        leaps = 0
        for rounds_left in reversed(range(_ROUNDS)):
            parts = self._parts(level)
            if parts.max() > 1 and 2 * parts.sum() <= self.most_steps and rounds_left > 2:
                leaps = leaps + 1 if level.breaches.max(initial=0.0) > _LEAP else 0
                if leaps > _MOST_LEAPS:
                    raise Unsolved(self._why_leaps(level), "infeasible")
                level = self.finer(level, parts)
                costs = [level.optimum.cost]
                continue
            coarse, level = level, self.finer(level, 2)
            costs.append(level.optimum.cost)
            found, is_explained = self._extrapolated(costs, coarse, level)
            is_met = is_explained and found.error <= self.request.allowed(found.value)
            is_met &= level.breaches.max(initial=0.0) <= self.leeway
            spare -= is_met
            if is_met and (spare < 0 or self._control_has_settled(coarse, level)):
                break
            if 2 * len(level.errors) > self.most_steps or time.monotonic() > self.deadline:
                break
        assert found is not None
        return found

    def _why_leaps(self, level: Level) -> str:
        limit = self.form.rows[int(level.breaches.max(axis=0).argmax())].limit
        assert limit is not None
        return (
            "the problem appears infeasible: however short the steps, the path leaps across "
            f"`{limit.span.text}` (line {limit.span.line})"
        )

    def _extrapolated(self, costs: list[float], coarse: Level, fine: Level) -> tuple[Limit, bool]:
        """And whether the change was as foreseen, or has been seen to shrink."""
        change, gaps = costs[-1] - costs[-2], coarse.optimum.gap + fine.optimum.gap
        value = costs[-1] + change / (3 if self.integrator == "rk4" else 1)
        error = 1.5 * abs(change)
        if len(costs) > 2 and abs(change) > gaps:
            error = max(error, extrapolate(costs, 2)[1])
        foreseen = 2 * coarse.errors.sum() + gaps + self.request.allowed(value) / 50
        limit = Limit(value, float(error + fine.errors.sum() / 2 + gaps), fine)
        return limit, len(costs) > 2 or abs(change) <= foreseen

    def _control_has_settled(self, coarse: Level, fine: Level) -> bool:
        n, form = self.form.x.size, self.form
        old, new = (first_place(level.optimum.path, form) for level in (coarse, fine))
        typical = np.abs(fine.optimum.path.z[:-1, n:]).max(axis=0)
        return bool(
            (np.abs(new - old) <= _CONTROL_ACCURACY * (typical + 1e-3 * typical.max())).all()
        )


def first_place(path: Path, form: Transcription) -> Array:
    """v at the start time itself."""
    place = start_place(Plan(path.shares, path.z, path.z[:-1, form.x.size :]))
    inside: Array = np.minimum(np.maximum(place, form.lower), form.upper)
    return inside


def moved(path: Path, shares: Array, form: Transcription, old: Array | None = None) -> Path:
    """On another mesh; `old` are the path's own times as shares of the new window."""
    old, n = path.shares if old is None else old, form.x.size
    lengths, old_lengths = shares[1:] - shares[:-1], old[1:] - old[:-1]
    step = np.searchsorted(old[1:-1], shares[:-1] + lengths / 2)
    both = mesh.interpolate(old, np.concatenate([path.costates, path.z], axis=1), shares)
    costates, z = both[:, :n], both[:, n:]
    z[:-1, n:] = path.z[step, n:]
    multipliers, ratios = (
        np.zeros((len(shares), len(form.rows))),
        (lengths / old_lengths[step])[:, None],
    )
    multipliers[-1] = path.multipliers[-1]
    controls, walls = form.of_kind("control"), form.of_kind("state")
    multipliers[:-1, controls] = path.multipliers[:, controls][step] * ratios
    multipliers[1:, walls] = path.multipliers[1:, walls][step] * ratios
    return Path(shares, z, costates, multipliers)
