"""The optimum on one mesh from one start, with its units and the price of excess set as it goes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.interior import Ending, Interior
from dslc.solvers.ilqg.constrained.records import PRICE
from dslc.solvers.ilqg.constrained.scales import remeasured
from dslc.solvers.ilqg.constrained.workspace import Path, Units, Workspace
from dslc.solvers.ilqg.failure import Unsolved

COLD, WARM = 0.1, 1e-3  # barriers: to start from a guess, and from a path that was central
_HIGHEST_LAST, _LOWEST = 2e-5, 1e-13
_SHARE = 0.03  # of the tolerance, that the barrier may cost
_NEGLIGIBLE = 0.2  # of the tolerance
MOST_ITERATIONS, _ROUNDS = 400, 24
_RAISE, _RAISES = 100.0, 8
_SHRINKS, _MISJUDGED = 3, 30.0  # a factor between the units in use and those of the path
_REASONS = {
    "stalled": "no step makes progress; the model may not be smooth along the path, or the best "
    "path may lie where the model ceases to have a value",
    "exhausted": f"the iteration has not converged in {MOST_ITERATIONS} steps; the problem may "
    "need a better `guess`",
    "undefined": "the model or its slope has no value along the path; a better `guess` may help",
    "outgrown": "the path grows without limit; the problem may be unbounded",
}


@dataclass(frozen=True, eq=False)
class Optimum:
    path: Path
    central: Path  # under a barrier that is still high: the start for a problem nearby
    units: Units
    cost: float
    gap: float  # what the barrier, the last step and rounded kinks leave in doubt
    misses: Array  # for each row, by how much it cannot be met; zero where it is
    is_saddle: bool
    was_concave: bool  # somewhere on the way

    @property
    def miss(self) -> float:
        return float((self.misses / self.units.rows).max(initial=0.0))


class Optimiser:
    """Its methods raise Unsolved."""

    def __init__(self, allowed: Callable[[float], float]) -> None:
        self.allowed, self.iterations = allowed, 0
        self._held: tuple[Optimum, Interior] | None = None  # what the workspace holds just now

    def centred(
        self,
        work: Workspace,
        path: Path,
        units: Units,
        barrier: float,
        raises: int = _RAISES,
        patience: int = MOST_ITERATIONS,
    ) -> Optimum:
        """Under the barrier WARM, in units that suit it."""
        gauge = _Gauge(work, units, raises, is_cold=barrier == COLD)
        last, was_concave = self.iterations + patience, False
        for _ in range(_ROUNDS):
            work.load(path, gauge.units, barrier)
            if gauge.is_raised:
                work.recentre()
            run = Interior(work, barrier, last - self.iterations, is_bold=barrier < COLD)
            ending = self._follow(run, WARM, 1.0)
            central, was_concave = work.path(), was_concave or run.was_concave
            again = gauge.revised(path, central, run, ending)
            if ending == "centred" and again is None:
                found = central, central, work.units, run.now.cost, run.gap, run.misses()
                self._held = Optimum(*found, run.is_at_saddle, was_concave), run
                return self._held[0]
            if ending not in ("centred", "outgrown") and not gauge.is_raised:
                raise Unsolved(_REASONS[ending], ending)
            path, barrier = again or central, COLD if ending == "outgrown" else 10 * WARM
        raise Unsolved(_REASONS["outgrown"], "unbounded")

    def finished(self, work: Workspace, centre: Optimum, raises: int = _RAISES) -> Optimum:
        """With the barrier as low as the tolerance needs."""
        if self._held is not None and self._held[0] is centre:
            run = self._held[1]
        else:
            work.load(centre.path, centre.units, WARM)
            run = Interior(work, WARM, MOST_ITERATIONS, is_bold=True)
        self._held = None
        while run.barrier > 1.5 * (lowest := self._lowest(run)):
            if (ending := self._follow(run, lowest, 0.3)) != "centred":
                if run.gap <= _NEGLIGIBLE * self.allowed(run.now.cost) and run.barrier < WARM:
                    break  # rounding has stopped it, near enough
                raise Unsolved(_REASONS[ending], ending)
        misses = run.misses()
        if raises and misses.any() and not centre.miss:  # too slight to show under a high barrier
            units = centre.units._replace(cost=_RAISE * centre.units.cost)
            return self.finished(work, self.centred(work, centre.path, units, WARM), raises // 2)
        cost, bias = _sharp_cost(work, run.now.cost)
        return replace(centre, path=work.path(), cost=cost, gap=run.gap + bias, misses=misses)

    def settled(self, work: Workspace, centre: Optimum) -> Optimum:
        """As `finished`; and again in the optimum's own units, if the barrier hid them."""
        found = self.finished(work, centre)
        if found.miss or not 10 * found.gap < abs(found.cost) < 10 * abs(centre.cost - found.cost):
            return found
        units = remeasured(work, found.path.z, found.units)
        if units.cost < found.units.cost / _MISJUDGED:
            with contextlib.suppress(Unsolved):
                again = self.solved(work, found.path, units)
                if not again.miss and again.cost <= found.cost + self.allowed(found.cost):
                    return again
        return found

    def solved(self, work: Workspace, path: Path, units: Units) -> Optimum:
        """From a path that was central for a problem nearby."""
        try:
            centre = self.centred(work, path, units, 30 * WARM if work.form.kinks else WARM)
        except Unsolved:
            centre = self.centred(work, path, units, COLD)
        return centre if centre.miss else self.finished(work, centre)

    def _follow(self, run: Interior, lowest: float, precision: float) -> Ending:
        before = run.iterations
        ending = run.follow(lowest, precision)
        self.iterations += run.iterations - before
        return ending

    def _lowest(self, run: Interior) -> float:
        share = _SHARE * self.allowed(run.now.cost) / run.work.units.cost / run.rows
        return min(max(share, _LOWEST), _HIGHEST_LAST)


class _Gauge:
    """Revises the units from run to run. The price of excess follows the unit of cost, which is
    raised for as long as a row is missed and that moves the path."""

    def __init__(self, work: Workspace, units: Units, raises: int, is_cold: bool) -> None:
        self.work, self.units, self.raises, self.is_cold = work, units, raises, is_cold
        self.is_raised, self.least_cost, self.cost = False, 0.0, math.nan
        self.unshrunk: list[tuple[Path, Units]] = []

    def revised(self, start: Path, end: Path, run: Interior, ending: Ending) -> Path | None:
        """Where to run again from, or None if the units were sound."""
        old = self.units
        is_doubted = self.is_cold or ending == "outgrown"
        fresh = remeasured(self.work, end.z, old) if is_doubted else old
        is_stuck = self.is_raised and (
            math.isclose(run.now.cost, self.cost, rel_tol=1e-3) or _is_near(end.z, start.z, fresh)
        )
        misses, self.cost = bool(run.misses().any()), run.now.cost
        self.is_raised = misses and self.raises > 0 and ending != "undefined" and not is_stuck
        if self.is_raised:
            self.raises, self.least_cost = self.raises - 1, _RAISE * old.cost
        elif self.least_cost and not misses:  # the price need be no higher than this
            pull = (np.abs(end.multipliers) * fresh.rows)[:, self.work.form.elastic].max()
            self.least_cost = min(self.least_cost, _MISJUDGED * pull / PRICE)
        self.units = fresh._replace(cost=max(fresh.cost, self.least_cost))
        if self.units.cost >= old.cost / _MISJUDGED:
            return end if self.is_raised or _is_grown(self.units, old) else None
        self.unshrunk.append((end, old))
        if len(self.unshrunk) > _SHRINKS:  # only the barrier moves it, so it would shrink for ever
            (end, self.units), self.is_cold = self.unshrunk[0], False
        return end


def _is_grown(fresh: Units, old: Units) -> bool:
    return bool((fresh.z > _MISJUDGED * old.z).any() or fresh.cost > _MISJUDGED * old.cost)


def _is_near(z: Array, other: Array, units: Units) -> bool:
    return bool((np.abs(z - other).mean(axis=0) <= 0.01 * units.z).all())


def _sharp_cost(work: Workspace, rounded: float) -> tuple[float, float]:
    """The cost with its kinks as they were written, and how far rounding them may have moved it."""
    if not work.form.kinks:
        return rounded, 0.0
    blunt, path = work.survey(work.z), work.path()
    work.widths[:] = 0.0
    sharp = work.survey(work.z)
    drifts = np.abs(path.costates * (sharp.rates - blunt.rates))[:-1].sum(1) @ np.diff(path.shares)
    pushes = np.abs(path.multipliers * (sharp.margins - blunt.margins)).sum()
    return float(sharp.costs.sum()), float(
        np.abs(sharp.costs - blunt.costs).sum() + drifts + pushes
    )
