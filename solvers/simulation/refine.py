"""Chooses the steps, the length of an endless run and the number of paths, to meet a tolerance.

A small pilot is run on one plan after another until the plan is sound: stable, fine enough and
long enough. Then paths are added, and the same questions are asked again as the evidence grows.
Work is counted, never timed, so the result depends on the seed alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.solvers.interface import Progress
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import faults, verdict
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.loop import Forced
from dslc.solvers.simulation.mesh import graded_mesh
from dslc.solvers.simulation.plan import MOST_STEPS, Plan, first_plan, resolved
from dslc.solvers.simulation.step import Scheme
from dslc.solvers.simulation.tally import Score, Tally, run_paths, tally_of
from dslc.solvers.simulation.verdict import LEVELS, Verdict, judge

PILOT, LEAST_PATHS, SMALLEST_PILOT = 512, 2048, 128
SURE_STEPS = 1024  # before which a fault may be the step's
OVERDRAFT = 4.0  # seconds of work beyond the budget, to get any answer at all
RARE_EVENTS = 30  # that each chance should have had
ROUGH_PATHS = 2**48  # the number of the first path that is run at the longest step alone
RELATIVE = 1e-3  # the tolerance where none is given


@dataclass(frozen=True)
class Goal:
    tolerance: float | None
    work: float
    seed: int
    progress: Progress
    cautious: bool  # the certainty equivalent is wanted, not the mean
    paths: int | None = None
    threads: int | None = None
    least_steps: int = 16


@dataclass(frozen=True, eq=False)
class Finding:
    course: Course
    score: Score
    tally: Tally
    rough: Tally | None = None
    fault: str | None = None

    @property
    def verdict(self) -> Verdict:
        return judge(self.course, self.score, self.tally, self.rough)

    @property
    def paths(self) -> int:
        return self.tally.count + (self.rough.count if self.rough else 0)

    @property
    def is_sound(self) -> bool:
        tallies = [self.tally, self.rough] if self.rough else [self.tally]
        return all(not t.faults.any() and np.isfinite(t.scores.squares).all() for t in tallies)


def caution_at_start(problem: Problem) -> float:
    if not is_random(problem):
        return 0.0
    return float(problem.risk) * math.exp(-float(problem.discount) * problem.start_time)


def converge(problem: Problem, policy: Policy, forced: Forced, goal: Goal) -> Finding:
    with np.errstate(all="ignore"):
        return _Refinement(problem, policy, forced, goal).run()


class _Refinement:
    def __init__(self, problem: Problem, policy: Policy, forced: Forced, goal: Goal) -> None:
        self.problem, self.policy, self.goal = problem, policy, goal
        self.random = is_random(problem)
        self.caution = caution_at_start(problem) if goal.cautious else 0.0
        scheme = Scheme(not self.random, hedged=self.random, cautious=bool(self.caution))
        self.engine = engine_for(problem, policy, scheme, forced)
        self.hedged = self.engine.scheme.hedged
        self.spent = 0.0

    @property
    def left(self) -> float:
        return self.goal.work - self.spent

    def run(self) -> Finding:
        plan = first_plan(self.problem, self.engine, self.goal.least_steps)
        found, best = self._pilot(plan), None
        while True:
            if not found.is_sound or faults.breach(found.course, found.tally):
                if found.score.hedged and not found.is_sound and self._hedge_is_to_blame(found):
                    self.hedged = False
                elif outcome := self._given_up(found, best, plan := plan.finer(found.course, 2)):
                    return outcome
                found = self._pilot(plan)
                continue
            better = resolved(plan, found.course, found.tally, eager=self.left > self.goal.work / 2)
            if not (better and self._affords(better, OVERDRAFT)):
                best = found if best is None else min(found, best, key=self._doubt)
                better = self._improved(plan, found)
            if better:
                found = self._pilot(plan := better)
            elif larger := self._enlarged(found):
                found = larger
            else:
                return self._concluded(found)

    def _doubt(self, found: Finding) -> float:
        return found.verdict.error

    def _hedge_is_to_blame(self, found: Finding) -> bool:
        return bool(found.course.caution) or not found.tally.faults.any()

    def _given_up(self, found: Finding, best: Finding | None, finer: Plan) -> Finding | None:
        """The outcome, unless shorter steps may yet cure what went wrong."""
        course, tally = found.course, found.tally
        last_try = not self._affords(finer, OVERDRAFT)
        persists = found.is_sound or tally.faults[-1] >= max(0.7 * tally.faults[1], 1)
        if not (last_try or (persists and course.steps >= SURE_STEPS)):
            return None
        if best and not found.is_sound and not tally.faults[-1] and tally.count > PILOT:
            return self._concluded(best)
        fault = faults.breach(course, tally) if found.is_sound else None
        fault = fault or faults.undefined_cost(course, tally)
        return None if fault.unstable and not last_try else replace(found, fault=fault.message)

    def _concluded(self, found: Finding) -> Finding:
        tally, end = found.tally, found.course.mesh[-1]
        if (
            found.verdict.tail > self._tolerance(found)
            and verdict.decay(tally) >= verdict.UNSETTLED
        ):
            return replace(found, fault=f"the cost is still not settling at t = {end:.4g}")
        return found

    def _course(self, plan: Plan) -> Course:
        dates = [time for _, time in self.engine.loop.forced]
        mesh = graded_mesh(self.problem, self.policy.mesh, dates, plan.end, plan.steps)
        return Course(self.problem, self.engine, mesh, LEVELS, self.goal.seed, plan.rate)

    def _affords(self, plan: Plan, overdraft: float = 0.0) -> bool:
        if plan.steps > MOST_STEPS:
            return False
        course = self._course(plan)
        cost = self._pilot_paths(course) * course.path_seconds + self._setup_seconds(course)
        return cost <= self.left + overdraft

    def _setup_seconds(self, course: Course) -> float:
        return 2 * course.steps * self.engine.row_seconds + 1e-3

    def _pilot_paths(self, course: Course) -> int:
        if not self.random:
            return 1
        costly = PILOT * course.path_seconds > self.goal.work / 8
        return min(SMALLEST_PILOT if costly else PILOT, self.goal.paths or PILOT)

    def _pilot(self, plan: Plan) -> Finding:
        """With the hedge or without it, whichever leaves less variance."""
        course = self._course(plan)
        self.goal.progress(f"simulating with {course.steps:,} steps", None)
        self.spent += self._setup_seconds(course)
        tally = self._first_paths(course)
        plain = tally(False)
        if not self.hedged:
            return plain
        if self.caution:
            assert self.engine.loop.value is not None
            (anchor,) = self.engine.values(
                [self.engine.loop.value], course.mesh[0], self.problem.start
            )
            tally = self._first_paths(replace(course, caution=self.caution, anchor=anchor.item()))
        hedged = tally(True)
        helps = plain.is_sound and hedged.is_sound and _noise(hedged) <= _noise(plain)
        return hedged if helps else plain

    def _first_paths(self, course: Course) -> Callable[[bool], Finding]:
        count = self._pilot_paths(course)
        batch = Batch(course, -(-count // 64) * 64 if self.random else 1)
        steps = max(batch.walk(0))
        batch.finish()
        self.spent += count * course.path_seconds * (steps + 1) / len(course.mesh)
        contrasts = verdict.EXTRAPOLATED if self.random else verdict.SINGLE

        costs = batch.field("paid")[-1, 0]
        if course.caution:
            costs = costs + batch.field("likelihood")[-1, 0] / course.caution

        def scored(hedged: bool) -> Finding:
            score = Score.centred(contrasts, hedged, self.caution, costs)
            return Finding(course, score, tally_of(batch, score, 0, count, steps))

        return scored

    def _tolerance(self, found: Finding) -> float:
        if self.goal.tolerance is not None:
            return self.goal.tolerance
        spread = math.sqrt(found.tally.gauges["paid"].variance[0])
        return RELATIVE * max(
            abs(found.verdict.value), spread, 1e-9 * abs(found.tally.scores.mean[2])
        )

    def _improved(self, plan: Plan, found: Finding) -> Plan | None:
        """A plan with less bias, if bias is what stands between the estimate and its goal."""
        now, tally, tolerance = found.verdict, found.tally, self._tolerance(found)
        affordable = self.goal.paths or tally.count * (1 + max(self.left, 0) / tally.seconds)
        # Bias need not fall far below the sampling error that the work allows.
        target = max(tolerance, now.sampling * math.sqrt(tally.count / affordable))
        variance = tally.scores.variance
        unsteady = variance[verdict.COARSE_VALUE] > 10 * variance[verdict.VALUE]
        if unsteady and now.sampling > 1.5 * tolerance:
            options = [plan.finer(found.course, 2)]
        elif now.error > tolerance and now.sure_bias > (0.5 if self.random else 0.7) * target:
            wanted = min(math.sqrt(now.sure_bias / (0.3 * target)), 4)
            options = [plan.finer(found.course, factor) for factor in (max(wanted, 1.5), 1.5)]
        else:
            options = []
        wild = now.bias > max(abs(now.value) / 2, target)
        if now.tail > 0.15 * target and not wild:
            options = [plan.longer(found.course), *options]
        overdraft = OVERDRAFT * (wild or now.tail > abs(now.value))
        share = 2 if self.random and not overdraft else 1  # leaves as much again for more paths
        return next(
            (p for p in options if self._affords(p, overdraft - self.left * (1 - 1 / share))), None
        )

    def _enlarged(self, found: Finding) -> Finding | None:
        """With more paths, if they are needed and the work allows."""
        if not self.random:
            return None
        tally, rough = found.tally, found.rough
        if self.goal.paths:
            more = min(self.goal.paths, 16 * tally.count) - tally.count
            return replace(found, tally=self._grown(found, tally, more)) if more > 0 else None
        wanted = self._wanted(found)
        have = np.array([tally.count, rough.count if rough else 0])
        prices = tally.seconds / tally.count * np.array([1, _rough_share(found.course)])
        extra = np.clip(
            wanted - have, 0, 16 * np.maximum(have, [0, wanted[1] / max(wanted[0] / have[0], 1)])
        )
        cost = float(extra @ prices)
        if not cost or self.left < 0.1 * min(cost, self.goal.work):
            return None
        more, more_rough = (
            (64 * np.ceil(extra * min(1, self.left / cost) / 64)).astype(int).tolist()
        )
        if more_rough and (rough or more_rough > have[0] + more):
            rough = self._roughened(found, more_rough)
        return replace(found, tally=self._grown(found, tally, more) if more else tally, rough=rough)

    def _wanted(self, found: Finding) -> np.ndarray:
        """How many paths in all: at every level, and at the longest step alone."""
        now, tally, tolerance = found.verdict, found.tally, self._tolerance(found)
        scores, least = tally.scores, self._least_paths(found)
        if now.error <= tolerance:
            return np.array([least, 0])
        room = max(tolerance - now.sure_bias - now.tail, 0.3 * tolerance, 0.2 * now.sure_bias)
        excess = (now.sampling + now.bias - now.sure_bias) / room
        if excess <= 1 and now.sure_bias + now.tail > 0.7 * tolerance:
            return np.array([least, 0])
        growth = max(1.1 * excess**2, 1.2)
        variance, price = scores.variance, _rough_share(found.course)
        correction = math.sqrt(variance[verdict.CORRECTION] + variance[verdict.GAPS].max())
        coarse = math.sqrt(variance[verdict.ROUGH] * price)
        if found.rough:
            current = correction**2 / tally.count + variance[verdict.ROUGH] / found.rough.count
        elif 2 * (correction + coarse) ** 2 < variance[verdict.VALUE] and growth > 4:
            current = variance[verdict.VALUE] / tally.count
        else:
            return np.array([max(least, growth * tally.count), 0])
        # Each tier in proportion to its deviation over the root of its price (Giles, 2008).
        scale = (correction + coarse) * growth / current
        return np.array([max(least, scale * correction), scale * coarse / price])

    def _least_paths(self, found: Finding) -> float:
        """A small variance is believed only once the rare and the extreme have had their turn."""
        scores, course = found.tally.scores, found.course
        rates = self.engine.starting_rates(self.problem)
        rarest = rates.min(initial=math.inf) * (course.mesh[-1] - course.mesh[0])
        least = max(
            LEAST_PATHS if course.path_seconds * LEAST_PATHS < 0.05 else 0,
            0.005 / course.path_seconds,
        )
        least = max(least, RARE_EVENTS / rarest if rarest else 0)
        reach, squares = scores.reach[verdict.VALUE], scores.squares[verdict.VALUE]
        if not reach and found.tally.gauges.get("ended") is None:
            return max(least, 0.1 * self.goal.work / course.path_seconds)
        dominated = reach**2 > 0.2 * squares and 10 * found.verdict.sampling > self._tolerance(
            found
        )
        return max(least, 2 * scores.count * dominated)

    def _grown(self, found: Finding, tally: Tally, more: int) -> Tally:
        return tally + self._ran(found.course, found.score, range(tally.count, tally.count + more))

    def _roughened(self, found: Finding, more: int) -> Tally:
        first = ROUGH_PATHS + (found.rough.count if found.rough else 0)
        course, score = replace(found.course, levels=1), replace(found.score, contrasts=np.eye(1))
        tally = self._ran(course, score, range(first, first + more))
        return found.rough + tally if found.rough else tally

    def _ran(self, course: Course, score: Score, paths: range) -> Tally:
        def report(share: float) -> None:
            self.goal.progress(f"simulating {len(paths):,} paths", share)

        tally = run_paths(course, score, paths, self.goal.threads, report)
        self.spent += tally.seconds
        return tally


def _rough_share(course: Course) -> float:
    """What a path costs at the longest step alone, for each unit that it costs at all levels."""
    return 1.5 * replace(course, levels=1).path_seconds / course.path_seconds


def _noise(found: Finding) -> float:
    return found.verdict.stderr
