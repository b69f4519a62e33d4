"""Widens the domain and halves the grid until the value at the start is accurate enough."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.grid import clock
from dslc.solvers.grid.appraisal import Appraisal, appraise, is_appraisable
from dslc.solvers.grid.estimate import Estimate, extrapolate
from dslc.solvers.grid.frontier import around_boundaries, boundary_doubt
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.limits import MOST_BYTES, Size, size_of
from dslc.solvers.grid.march import March
from dslc.solvers.grid.plan import Deadline, OutOfTime, Plan, Sheet
from dslc.solvers.grid.scheme import schemes
from dslc.solvers.grid.tables import grid_policy
from dslc.solvers.interface import Request

MOST_WORK = 2e9  # links times steps, on one grid
PATIENT_WORK = 3e8  # on one grid, beyond which simulating the policy may be quicker
ROUGH_PRICE = 4.0  # of a steady state that plain policy iteration does not settle
SPARE_WORK = (2e4, 4e5, 3e7, 3e7)  # to spend on the region and the control, by the number of axes
STEADY_STEPS = 40  # what a steady state costs, in steps
# In tolerances, by the number of axes, an error that is cheaper left to the next grids.
FORGIVEN = (16.0, 16.0, 1.5, 0.75)
MOST_WIDENINGS = 10
SLACK = 0.02  # the share of the tolerance that iterations may leave


class Refinement:
    """`sheets` are the solutions so far, each on a grid twice as fine as the one before."""

    def __init__(self, problem: Problem, request: Request, deadline: Deadline) -> None:
        self.problem, self.request, self.deadline = problem, request, deadline
        self.sheets: list[Sheet] = []
        self.moves: list[float] = []  # of the value at the start, on each widening
        self.rungs = 0  # how many grids judged the last widening
        self.limit: str | None = None  # what ended the refinement early
        self.appraisal: Appraisal | None = None  # of the last policy, if that ended it
        self.may_appraise = is_appraisable(problem) and request.budget is None

    def run(self, plan: Plan, rough: Sheet) -> None:
        try:
            self._refine(plan, rough)
        except OutOfTime:
            self.limit = "the time allowed"
        if self.limit and self.may_appraise and len(self.sheets) >= 3:
            allowed = self._allowed(self.sheets[-1])
            if self.cutoff < allowed < self.value().error:
                self._appraise()

    def _appraise(self) -> bool:
        self.may_appraise, value = False, self.value()
        policy = grid_policy(self.problem, self.sheets, float(value.gain))
        self.appraisal = appraise(self.problem, policy, value, self.request)
        return self.appraisal is not None

    def _refine(self, plan: Plan, rough: Sheet) -> None:
        self.sheets = [self._solve(plan, rough)]
        self._widen()
        is_plain = schemes(self.problem)[self.problem.mode].is_linear and clock.is_timeless(
            self.problem
        )
        if len(plan.axes) + (
            not is_plain and bool(rough.steps)
        ) > 1 and self.cutoff < self._allowed(self.sheets[0]):
            self._balance()
        took = 0.0
        while len(self.sheets) < 3 or not self._is_done():
            finer = self.sheets[-1].plan.halved()
            if self._is_slow(finer) and self._appraise():
                return
            if self._size(finer).memory > MOST_BYTES or self._work(finer) > MOST_WORK:
                self.limit = "the largest grid allowed"
                return
            self.deadline.check(ahead=4 * took * (len(self.sheets) >= 3))
            began = self.deadline.clock()
            self.sheets.append(self._solve(finer, self.sheets[-1]))
            took = self.deadline.clock() - began
        if self._misjudged_cutoff() and len(self.moves) < MOST_WIDENINGS:
            self._refine(self.sheets[0].plan.widened(), self.sheets[0])

    def _is_slow(self, finer: Plan) -> bool:
        """Whether it is time to try the policy, since the grids left are dear and gain little."""
        if not self.may_appraise or len(self.sheets) < 3:
            return False
        is_rough = not self.sheets[-1].steps and self.sheets[-1].unsettled > 0
        if self._work(finer) * (ROUGH_PRICE if is_rough else 1) < PATIENT_WORK:
            return False
        before, last = np.abs(np.diff([_at_start(sheet) for sheet in self.sheets[-3:]]))
        return bool(before < 3 * last or self.value().error > 4 * self._allowed(self.sheets[-1]))

    def _misjudged_cutoff(self) -> bool:
        """If the cut-off matters at all, the coarsest grid may have misjudged it."""
        plan, allowed = self.sheets[0].plan, self._allowed(self.sheets[-1])
        if plan.is_widest or not 0.002 * allowed < self.cutoff < allowed:
            return False
        rungs = len(self.sheets) - (1 if len(plan.axes) < 2 or len(self.sheets) < 4 else 2)
        if rungs <= self.rungs:
            return False
        wider = self._ladder(plan.widened(), rungs)[-1]
        move = abs(_at_start(wider) - _at_start(self.sheets[rungs - 1]))
        self.moves[-1] = max(
            self.moves[-1], move - 2 * (wider.unsettled + self.sheets[rungs - 1].unsettled)
        )
        value = self.value()
        return bool(value.error > self.request.allowed(float(value.value)))

    def _solve(self, plan: Plan, near: Sheet) -> Sheet:
        allowed = self.request.allowed(_at_start(near))
        plan = replace(plan, slack=min(max(SLACK * allowed, 1e-14 * plan.scale), 1e-4 * plan.scale))
        shape = " x ".join(str(axis.cells.sum()) for axis in plan.axes)
        self.request.progress(f"solving on a grid of {shape or 'integer'} cells", None)
        # A guess from another domain would be flat beyond its ends, which misleads the control.
        same = all(a.anchors is b.anchors for a, b in zip(plan.axes, near.plan.axes, strict=True))
        return March(self.problem, plan, self.deadline).solve(near if same else None)

    def _size(self, plan: Plan) -> Size:
        cells = [int(axis.cells.sum()) for axis in plan.axes]
        return size_of(self.problem, cells, plan.points, plan.widenings)

    def _work(self, plan: Plan) -> float:
        steps = sum(len(times) for times in clock.stretches(self.problem, plan))
        size = self._size(plan)
        return (size.links + 100) * (steps + STEADY_STEPS * self.problem.is_endless)

    def _balance(self) -> None:
        """Halves alone, while that is cheap, the axis or the step that leaves the most error."""
        for _ in range(4):
            sheet = self.sheets[0]
            plan = sheet.plan
            options = [
                replace(plan, axes=(*plan.axes[:a], axis.halved(), *plan.axes[a + 1 :]))
                for a, axis in enumerate(plan.axes)
            ]
            options += [replace(plan, splits=2 * plan.splits)] * bool(sheet.steps)
            most = MOST_WORK / 2 if len(plan.axes) > 1 else 6 * SPARE_WORK[1]
            if self._work(options[0].halved().halved()) > most:
                return
            forgiven = FORGIVEN[len(plan.axes)]
            tried = [self._solve(option, sheet) for option in options]
            moves = np.array([self._distance(sheet, other, sheet.lattice) for other in tried])
            blur = max(other.unsettled for other in (sheet, *tried)) / self._allowed(sheet)
            if moves.max() < max(2 * (moves.sum() - moves.max()), forgiven, 2 * blur):
                return
            self.sheets = [tried[moves.argmax()]]

    def _distance(self, sheet: Sheet, other: Sheet, lattice: Lattice) -> float:
        """Between two solutions near the start, in tolerances."""
        near = [
            lattice.start + lattice.moved(a, s)[lattice.start]
            for a in range(len(lattice.axes))
            for s in (-2, 2)
        ]
        gaps = np.abs(other.lattice.resampled(other.value, lattice) - sheet.value)
        return float(max(gaps[lattice.start], gaps[near].mean())) / self._allowed(sheet)

    def _allowed(self, sheet: Sheet) -> float:
        return max(self.request.allowed(_at_start(sheet)), 1e-300)

    def _ladder(self, plan: Plan, rungs: int) -> list[Sheet]:
        """A steady state is found far more surely from that of a coarser grid."""
        sheets = [self._solve(plan, self.sheets[0])]
        for _ in range(rungs - 1):
            sheets.append(self._solve(sheets[-1].plan.halved(), sheets[-1]))
        return sheets

    def _widen(self) -> None:
        """The nodes that two domains share are the same, so only the cut-off makes a difference."""
        while len(self.moves) < MOST_WIDENINGS and not self.sheets[0].plan.is_widest:
            wider = self._ladder(self.sheets[0].plan.widened(), len(self.sheets))
            move = abs(_at_start(wider[-1]) - _at_start(self.sheets[-1]))
            while self._is_too_rough(wider[-1], move):
                for sheets in (self.sheets, wider):
                    sheets.append(self._solve(sheets[-1].plan.halved(), sheets[-1]))
                move = abs(_at_start(wider[-1]) - _at_start(self.sheets[-1]))
            if self._is_blurred(wider[-1], move):  # the monotone scheme settles exactly
                plans = [replace(s.plan, monotone=True) for s in (self.sheets[0], wider[0])]
                move = float(np.ptp([_at_start(self._ladder(plan, 2)[-1]) for plan in plans]))
            self.moves.append(move)
            self.rungs = len(wider)
            is_small = move <= 0.1 * self._allowed(wider[-1])
            if is_small and (len(self.moves) > 2 or self._is_calm(wider[-1])):
                return
            self.sheets = wider

    def _is_too_rough(self, wider: Sheet, move: float) -> bool:
        """Whether a finer grid, which must be cheap, may judge a widening better."""
        if move <= 0.1 * self._allowed(wider) or len(self.sheets) > 2:
            return False
        stalls = bool(self.moves) and self.moves[-1] / 3 < move < 0.9 * self.moves[-1]
        is_cheap = self._work(wider.plan.halved()) < SPARE_WORK[len(wider.plan.axes)] / 3
        return is_cheap and (stalls or wider.plan.is_widest)

    def _is_blurred(self, wider: Sheet, move: float) -> bool:
        """Whether the move matters, and yet iterations that never settled could explain it."""
        return 0.1 * self._allowed(wider) < move < 4 * (self.sheets[-1].unsettled + wider.unsettled)

    def _is_calm(self, wider: Sheet) -> bool:
        """Whether a widening left the whole region much as it was."""
        sheet = self.sheets[-1]
        watched = self._watched(sheet)
        gaps = np.abs(wider.lattice.resampled(wider.value, sheet.lattice) - sheet.value)[watched]
        return bool(
            sheet.unsettled > 10 * sheet.plan.slack
            or (gaps <= 2 * self._allowed_at(sheet.value[watched])).all()
        )

    @property
    def cutoff(self) -> float:
        """What all further widening would add, if its effects go on shrinking as they have."""
        if len(self.moves) < 2:
            return 2 * self.moves[0] if self.moves else math.inf
        last, before = self.moves[-1], self.moves[-2]
        return max(2 * last, last / (1 - min(last / before, 0.8)) if before else 0)

    def _watched(self, sheet: Sheet) -> np.ndarray:
        """The nodes of the region that is reported."""
        return sheet.lattice.inside(self.region())

    def region(self) -> Array:
        box, asked = around_boundaries(self.problem, self.sheets[0]), self.problem.region
        return np.where(np.isfinite(asked), np.clip(asked, box[:, :1], box[:, 1:]), box)

    def _allowed_at(self, values: Array) -> Array:
        """Small values are held to the tolerance of a typical one."""
        typical = max(
            np.abs(values).mean() if len(values) else 0, abs(_at_start(self.sheets[-1])), 1e-300
        )
        return np.asarray(self.request.allowed(typical) * np.maximum(np.abs(values) / typical, 1))

    def value(self) -> Estimate:
        """At the start, with all errors together."""
        values = np.array([_at_start(sheet) for sheet in self.sheets])
        found, last = extrapolate(values), self.sheets[-1]
        rest = (
            self.cutoff + 2 * last.plan.slack + last.unsettled + boundary_doubt(self.problem, last)
        )
        least = abs(values[-1] - values[-2]) / 2 * self._may_be_luck(last)
        return replace(found, error=np.maximum(found.error, least) + rest)

    def control(self) -> Estimate:
        return extrapolate(np.array([s.control[:, s.lattice.start] for s in self.sheets]))

    def region_errors(self) -> Array:
        """In tolerances, at the nodes of the coarsest grid that lie in the region."""
        first = self.sheets[0]
        watched = self._watched(first)
        levels = [s.value[s.lattice.refined(first.lattice, watched)] for s in self.sheets[-4:]]
        found = extrapolate(np.array(levels))
        return np.asarray(found.error / self._allowed_at(found.value))

    def _may_be_luck(self, sheet: Sheet) -> bool:
        """Where a control meets a break in the payoff, errors of two orders can cancel."""
        payoffs = schemes(self.problem)[self.problem.mode].payoffs
        breaks = payoffs.switches.size or payoffs.exit
        return bool(len(sheet.plan.axes) == 1 and sheet.steps and self.problem.u.size and breaks)

    def _is_done(self) -> bool:
        last, value = self.sheets[-1], self.value()
        allowed = self.request.allowed(float(value.value))
        if value.error > allowed:
            return self.cutoff > allowed  # a finer grid would not help
        if len(self.sheets) < 4 and self._may_be_luck(last):
            return False
        if self._work(last.plan.halved()) > SPARE_WORK[len(last.plan.axes)] * (
            8 if np.isfinite(self.problem.region).any() else 1
        ):
            return True
        control, sizes = self.control(), np.abs(last.control[:, last.lattice.inside(last.plan.box)])
        typical = np.maximum(
            np.abs(control.value), np.median(sizes, axis=1) / 4 if sizes.size else 0
        )
        relative = allowed / max(abs(float(value.value)), last.plan.scale)
        sharp = (control.error <= 3 * relative * typical).all()
        # A free boundary moves by the root of an error in the value.
        has_boundary = (
            len(last.plan.axes) == 1
            and schemes(self.problem)[self.problem.mode].payoffs.standing_senses
        )
        accurate = (self.region_errors() <= (0.02 if has_boundary else 1)).all()
        return bool(sharp and accurate and not _switches_abruptly(last))


def _switches_abruptly(sheet: Sheet) -> bool:
    """The policy smears a control's jump over a cell, at a cost that the value does not show."""
    lattice = sheet.lattice
    if len(lattice.axes) != 1:
        return False
    core = lattice.inside(sheet.plan.box)
    control = sheet.control[:, core]
    steps = np.abs(sheet.control[:, core + lattice.moved(0, 1)[core]] - control)
    return bool(
        (steps > 0.3 * np.ptp(control, axis=1, keepdims=True) + 1e-3 * np.abs(control)).any()
    )


def _at_start(sheet: Sheet) -> float:
    return float(sheet.value[sheet.lattice.start])
