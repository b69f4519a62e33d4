"""Chooses the steps, the length of an endless run and the number of paths, to meet a tolerance.

A small pilot is run on one plan after another until the plan is sound: stable, fine enough and
long enough. Then paths are added, and the same questions are asked again as the evidence grows.
Work is counted, never timed, so the result depends on the seed alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.solvers.interface import Progress
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import faults
from dslc.solvers.simulation.allocation import LEAST_PATHS, MOST_GROWTH, Allocation, more_paths
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.loop import Forced
from dslc.solvers.simulation.plan import MOST_STEPS, Plan, first_plan, resolved
from dslc.solvers.simulation.runner import Workers, run_paths
from dslc.solvers.simulation.step import Scheme
from dslc.solvers.simulation.tally import Score, Tally, tally_of
from dslc.solvers.simulation.trial import MOST_SAMPLES
from dslc.solvers.simulation.verdict import COARSE_VALUE, EXTRAPOLATED, SINGLE, VALUE, Finding

PILOT, SMALLEST_PILOT = 512, 128
SURE_STEPS = 1024  # before which a fault may be the step's
OVERDRAFT = 2.0  # seconds of work beyond the budget, to get any answer at all
ROUGH_PATHS = 2**48  # the number of the first path that is run at the longest step alone
SURVEY_WORK = 0.2  # to find a course, whose value is not wanted
RELATIVE = 1e-3  # the tolerance where none is given


@dataclass(frozen=True)
class Goal:
    tolerance: float | None
    work: float
    seed: int
    progress: Progress
    cautious: bool  # the certainty equivalent is wanted, not the mean
    paths: int | None = None
    workers: Workers = field(default_factory=Workers)
    least_steps: int = 16
    least_paths: int = 0  # at every level, where they are cheap
    device: str = "cpu"


def caution_at_start(problem: Problem) -> float:
    if not is_random(problem):
        return 0.0
    return float(problem.risk) * math.exp(-float(problem.discount) * problem.start_time)


def converge(problem: Problem, policy: Policy, forced: Forced, goal: Goal) -> Finding:
    return _Refinement(problem, policy, forced, goal).run()


class _Refinement:
    def __init__(self, problem: Problem, policy: Policy, forced: Forced, goal: Goal) -> None:
        self.problem, self.policy, self.goal = problem, policy, goal
        self.random = is_random(problem)
        self.caution = caution_at_start(problem) if goal.cautious else 0.0
        scheme = Scheme(
            not self.random, hedged=self.random, cautious=bool(self.caution), device=goal.device
        )
        self.engine = engine_for(problem, policy, scheme, forced)
        self.hedged = self.engine.scheme.hedged
        self.left = goal.work
        self.best: Finding | None = None

    def run(self) -> Finding:
        plan = first_plan(self.problem, self.engine, self.goal.least_steps)
        found = self._pilot(plan)
        while True:
            if self._hedge_failed(found):
                self.hedged = False
            elif not found.is_sound or faults.breach(found.course, found.tally):
                plan = plan.finer(found.course, 2)
                if outcome := self._given_up(found, last_try=not self._affords(plan, OVERDRAFT)):
                    return outcome
            elif better := self._better(plan, found):
                plan = better
            elif allocation := self._allocation(found):
                found = self._enlarged(found, allocation)
                continue
            else:  # shorter steps may have left too little work to match an earlier plan
                best = self.best or found
                return self._concluded(best if best.paths > found.paths else found)
            found = self._pilot(plan)

    def _hedge_failed(self, found: Finding) -> bool:
        to_blame = bool(found.course.caution) or not found.tally.faults.any()
        return found.score.hedged and not found.is_sound and to_blame

    def _given_up(self, found: Finding, last_try: bool) -> Finding | None:
        """The outcome, unless shorter steps may yet cure what went wrong."""
        course, tally, best = found.course, found.tally, self.best
        persists = found.is_sound or tally.faults[-1] >= max(0.7 * tally.faults[1], 1)
        if not (last_try or (persists and course.steps >= SURE_STEPS)):
            return None
        undefined = None if found.is_sound else faults.undefined_cost(course, tally)
        # What has no value on a wall is the lesser cause, where paths really go through it.
        breach = None if undefined and undefined.unstable else faults.breach(course, tally)
        fault = breach or undefined
        assert fault is not None
        if fault.unstable and not last_try:
            return None
        if best and fault.overflow and not (best.is_settling and tally.faults[-1]):
            return self._concluded(best)
        return replace(
            found, fault=fault.message, inconclusive=fault.unstable, breached=fault.breached
        )

    def _concluded(self, found: Finding) -> Finding:
        if found.is_settling or found.verdict.tail <= self._tolerance(found):
            return found
        end = found.course.mesh[-1]
        return replace(found, fault=f"the cost is still not settling at t = {end:.4g}")

    def _course(self, plan: Plan) -> Course:
        return plan.course(self.problem, self.policy, self.engine, self.goal.seed)

    def _affords(self, plan: Plan, overdraft: float) -> bool:
        samples = self.engine.loop.terms.samples(self.problem.start_time, plan.end)
        if plan.steps > MOST_STEPS or samples > MOST_SAMPLES:
            return False
        course = self._course(plan)
        cost = self._pilot_paths(course) * course.path_seconds + self._setup_seconds(course)
        return cost <= self.left + overdraft

    def _setup_seconds(self, course: Course) -> float:
        return 2 * course.steps * self.engine.schedule.row_seconds + 1e-3

    def _pilot_paths(self, course: Course) -> int:
        if not self.random:
            return 1
        costly = PILOT * course.path_seconds > self.goal.work / 8
        return min(SMALLEST_PILOT if costly else PILOT, self.goal.paths or PILOT)

    def _pilot(self, plan: Plan) -> Finding:
        """With the hedge or without it, whichever leaves less variance."""
        course, value = self._course(plan), self.engine.loop.value
        self.goal.progress(f"simulating with {course.steps:,} steps", None)
        self.left -= self._setup_seconds(course)
        scored = self._first_paths(course)
        plain = scored(False)
        if value is None or not self.hedged or not plain.is_sound:
            return plain
        if self.caution:
            anchor = self.engine.values([value], course.mesh[0], self.problem.start)[0].item()
            scored = self._first_paths(replace(course, caution=self.caution, anchor=anchor))
        hedged = scored(True)
        helps = hedged.is_sound and hedged.verdict.stderr <= plain.verdict.stderr
        return hedged if helps else plain

    def _first_paths(self, course: Course) -> Callable[[bool], Finding]:
        """Runs them once, to be scored with the hedge or without."""
        count = self._pilot_paths(course)
        batch = Batch(course, -(-count // 64) * 64 if self.random else 1)
        steps = max(batch.walk(0))
        batch.finish()
        self.left -= count * course.path_seconds * (steps + 1) / len(course.mesh)
        costs = batch.field("paid")[-1, 0]
        if course.caution:
            costs = costs + batch.field("likelihood")[-1, 0] / course.caution

        def scored(hedged: bool) -> Finding:
            contrasts = EXTRAPOLATED if self.random else SINGLE
            score = Score.centred(contrasts, hedged, self.caution, costs)
            return Finding(course, score, tally_of(batch, score, 0, count, steps))

        return scored

    def _tolerance(self, found: Finding) -> float:
        if self.goal.tolerance is not None:
            return self.goal.tolerance
        spread = math.sqrt(found.tally.gauges["paid"].variance[0])
        return RELATIVE * max(abs(found.verdict.value), spread, 1e-9)

    def _better(self, plan: Plan, found: Finding) -> Plan | None:
        better = resolved(plan, found.course, found.tally, eager=self.left > self.goal.work / 2)
        if better and self._affords(better, OVERDRAFT):
            self.best = None
            return better
        best = self.best
        if best is None or best.course is found.course or found.verdict.error < best.verdict.error:
            self.best = found
        return self._less_biased(plan, found)

    def _less_biased(self, plan: Plan, found: Finding) -> Plan | None:
        """If bias is what stands between the estimate and its goal, and the work allows."""
        now, tally, tolerance = found.verdict, found.tally, self._tolerance(found)
        affordable = self.goal.paths or tally.count * (1 + max(self.left, 0) / tally.seconds)
        # Bias need not fall far below the sampling error that the work allows.
        target = max(tolerance, now.sampling * math.sqrt(tally.count / affordable), 1e-300)
        variance, factors = tally.scores.variance, []
        ample = 2 * LEAST_PATHS * found.course.path_seconds < self.left
        unsteady = variance[COARSE_VALUE] > (10 if ample else 1e3) * variance[VALUE]
        if unsteady and now.sampling > 1.5 * tolerance:
            factors = [2.0]  # the variance is the step's, and falls faster than the work grows
        elif now.error > tolerance and (
            now.sure_bias > 0.5 * target or (now.bias > 0.7 * target and now.sampling < target)
        ):
            factors = [min(max(math.sqrt(now.sure_bias / (0.3 * target)), 1.5), 4), 1.5]
        options = [plan.finer(found.course, factor) for factor in factors]
        wild = now.bias > max(abs(now.value) / 2, target)
        if now.tail > 0.15 * target and not wild:
            options.insert(0, plan.longer(found.course))
        # Unless the answer is worthless as it is, as much work again is kept for more paths.
        overdraft = OVERDRAFT if wild or now.tail > abs(now.value) else -self.left / 2 * self.random
        return next((option for option in options if self._affords(option, overdraft)), None)

    def _allocation(self, found: Finding) -> Allocation | None:
        if not self.random:
            return None
        if self.goal.paths is None:
            return more_paths(found, self._tolerance(found), self.left, self.goal.least_paths)
        count = found.tally.count
        more = min(self.goal.paths, MOST_GROWTH * count) - count
        return Allocation(more) if more else None

    def _enlarged(self, found: Finding, allocation: Allocation) -> Finding:
        course, score, tally, rough = found.course, found.score, found.tally, found.rough
        if allocation.full:
            tally += self._ran(course, score, tally.count, allocation.full)
        if allocation.rough:
            course, score = replace(course, levels=1), replace(score, contrasts=np.eye(1))
            first = ROUGH_PATHS + (rough.count if rough else 0)
            more = self._ran(course, score, first, allocation.rough)
            rough = rough + more if rough else more
        return replace(found, tally=tally, rough=rough)

    def _ran(self, course: Course, score: Score, first: int, count: int) -> Tally:
        paths = range(first, first + count)
        tally = run_paths(course, score, paths, self.goal.workers, self.goal.progress)
        self.left -= tally.seconds
        return tally
