"""Reads a value and its error bar from paths that were run at four step lengths.

With Y1 to Y4 the yields from the longest step to the shortest, Euler's first-order bias cancels in
R(k) = 2 Y(k+1) - Y(k) (Talay and Tubaro, 1990). The value is the mean of R3. What bias remains is
bounded by |R3 - R2|, and by |R2 - R1|/4 in case those two agree by luck.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc.dsl.errors import Span
from dslc.solvers.interface import CONFIDENCE
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.tally import Moments, Score, Tally

LEVELS = 4
VALUE, COARSE_VALUE, ROUGH, CORRECTION = range(4)
GAPS = slice(4, None)
EXTRAPOLATED = np.array(
    [
        [0, 0, -1, 2],  # R3
        [-1, 2, 0, 0],  # R1
        [1, 0, 0, 0],  # Y1
        [-1, 0, -1, 2],  # R3 - Y1
        [0, 1, -3, 2],
        [0.25, -0.75, 0.5, 0],
    ]
)
# One path by RK4 is not extrapolated, since a switching control makes its errors erratic.
SINGLE = np.array(
    [
        [0, 0, 0, 1],
        [0, 1, 0, 0],
        [1, 0, 0, 0],
        [-1, 0, 0, 1],
        [0, 0, -2, 2],
        [0, -1, 1, 0],
        [-0.25, 0.25, 0, 0],
    ]
)
HALF_ORDER = 2.5  # a bias in sqrt(h) is 1/(sqrt(2) - 1) times its gap
OUTLIERS = 2.0  # paths as extreme as the worst so far, that may have been missed by luck
HEAVY_OUTLIERS = 60.0  # and so many more, if that path holds all the variance
ROUNDING = 2e-12  # of the value, in each step
UNSETTLED = 0.9  # a ratio of late payments that shows no decay


@dataclass(frozen=True)
class Verdict:
    """In the units of the cost."""

    value: float
    stderr: float
    sampling: float  # the part of the error bar that more paths would shrink
    bias: float  # that shorter steps would
    tail: float  # that a longer run would
    bias_noise: float  # the standard error of `bias`

    @property
    def error(self) -> float:
        return self.sampling + self.bias + self.tail

    @property
    def sure_bias(self) -> float:
        return max(self.bias - 2 * self.bias_noise, 0.0)


@dataclass(frozen=True, eq=False)
class Finding:
    """Paths on one course. `rough` holds further ones, run at the longest step alone."""

    course: Course
    score: Score
    tally: Tally
    rough: Tally | None = None
    fault: str | None = None
    inconclusive: bool = False
    breached: frozenset[Span] = frozenset()  # the constraints that make the fault

    @cached_property
    def verdict(self) -> Verdict:
        return _judged(self.course, self.score, self.tally, self.rough)

    @property
    def paths(self) -> int:
        return self.tally.count + (self.rough.count if self.rough else 0)

    @property
    def is_sound(self) -> bool:
        tallies = [self.tally, self.rough] if self.rough else [self.tally]
        return all(not t.faults.any() and np.isfinite(t.scores.squares).all() for t in tallies)

    @property
    def is_settling(self) -> bool:
        return not self.verdict.tail or _decay(self.tally) < UNSETTLED


def _judged(course: Course, score: Score, tally: Tally, rough: Tally | None) -> Verdict:
    """The mean of the rough paths replaces that of Y1."""
    scores, step = tally.scores, course.engine.step
    terms = [(scores, VALUE)] if rough is None else [(scores, CORRECTION), (rough.scores, 0)]
    mean = float(sum(moments.mean[i] for moments, i in terms))
    stderr = math.hypot(*(moments.stderr[i] for moments, i in terms))
    # Decisions are watched at the steps alone, and a wall may be touched in passing.
    dated = {stop.span for stop in step.loop.system.stops if step.is_dated(stop)}
    caution = HALF_ORDER if step.loop.decisions.keys() - dated or step.has_strict_limits else 1.0
    bias = caution * float(np.abs(scores.mean[GAPS]).max(initial=0))
    bias_noise = caution * float(scores.stderr[GAPS].max(initial=0))
    sampling = math.hypot(CONFIDENCE * stderr, bias_noise) + sum(_outliers(*term) for term in terms)
    bias += ROUNDING * math.sqrt(course.steps) * abs(mean + score.centre)
    verdict = Verdict(mean, stderr, sampling, bias, _tail(course, tally), bias_noise)
    return _certainty_equivalent(verdict, score, tally) if score.caution else verdict


def _outliers(moments: Moments, row: int) -> float:
    """The more of the variance that one path holds, the more may lie beyond it, unseen."""
    reach = float(moments.reach[row])
    return (OUTLIERS + HEAVY_OUTLIERS * moments.dominance(row)) * reach / moments.count


def _certainty_equivalent(verdict: Verdict, score: Score, tally: Tally) -> Verdict:
    caution, costs = score.caution, tally.gauges["paid"]
    level = 1 + caution * verdict.value
    doubt = abs(caution) * (verdict.sampling + verdict.bias) / level if level > 0 else math.inf
    value = score.centre + (math.log(level) / caution if level > 0 else 0.0)
    stretch = 1 / (level * (1 - doubt)) if doubt < 0.5 else 2 / max(level, 0.1)
    sampling = stretch * verdict.sampling
    if abs(caution) * sampling > 0.5:
        # A few paths carry the mean. Allow twice what the spread would add to a normal cost.
        sampling += abs(caution) * float(costs.variance[0]) + float(costs.reach[0])
    stderr, bias, noise = (stretch * v for v in (verdict.stderr, verdict.bias, verdict.bias_noise))
    return Verdict(value, stderr, sampling, bias, verdict.tail, noise)


def _decay(tally: Tally) -> float:
    """Of the payments, from one doubling of time to the next."""
    earlier, later = tally.gauges["late"].mean
    return float(later / earlier) if earlier else math.inf if later else 0.0


def _tail(course: Course, tally: Tally) -> float:
    """What an endless problem would still pay, if payments went on falling as they have."""
    if "late" not in tally.gauges or not tally.stops[0]:
        return 0.0
    discount, later = float(course.problem.discount), float(tally.gauges["late"].mean[1])
    length = course.mesh[-1] - course.mesh[0]
    ratio = max(_decay(tally), math.exp(-discount * length / 4) if discount > 0 else 0.8)
    return later * (1.5 * ratio / (1 - ratio) if ratio < UNSETTLED else 1e3)
