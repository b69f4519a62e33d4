"""The difference between two policies' costs, from paths that share their noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.solvers.simulation.allocation import LEAST_PATHS
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.refine import PILOT, RELATIVE, Goal
from dslc.solvers.simulation.results import Simulation
from dslc.solvers.simulation.runner import run_paths
from dslc.solvers.simulation.tally import Rival, Score
from dslc.solvers.simulation.trial import Trial
from dslc.solvers.simulation.verdict import Finding


@dataclass(frozen=True)
class Difference:
    """Of the means or, under risk aversion, of the certainty equivalents."""

    value: float
    stderr: float
    error: float | None  # 99%, bias included; None for fixed steps
    paths: int


def difference(first: Simulation, second: Simulation) -> Difference | None:
    """The first's cost less the second's; None if one of the shared paths meets a fault."""
    own, other, goal = first.objective, second.objective, first.goal
    has_bar = first.error is not None and second.error is not None
    if not is_random(own.course.problem):
        error = own.verdict.error + other.verdict.error
        return Difference(own.verdict.value - other.verdict.value, 0, error if has_bar else None, 1)
    pairings = [_paired(first, second, hedged) for hedged in sorted({False, other.score.hedged})]
    pilot = range(min(PILOT, goal.paths or PILOT))
    pilots = [_ran(*pairing, pilot, goal) for pairing in pairings]
    found = min(pilots, key=lambda p: p.verdict.stderr if p.is_sound else math.inf)
    count = own.paths if own.course.levels == 1 else goal.paths or _enough(found, own, goal)
    if found.is_sound and count > found.paths:
        more = _ran(found.course, found.score, range(found.paths, count), goal)
        found = replace(found, tally=found.tally + more.tally)
    if not found.is_sound:
        return None
    assert found.score.rival
    # Certainty equivalents are compared to first order about their separate estimates.
    curvature = abs(found.score.caution) * (own.verdict.error + other.verdict.error) ** 2
    error = found.verdict.error + other.verdict.tail + curvature
    value = found.verdict.value - found.score.rival.score.centre
    return Difference(value, found.verdict.stderr, error if has_bar else None, found.paths)


def _paired(first: Simulation, second: Simulation, hedged: bool) -> tuple[Course, Score]:
    """Both take the same steps, and the second's control variate or none."""
    own, other = first.objective, second.objective
    meshes = own.course.mesh, other.course.mesh
    mesh = np.union1d(*meshes) if own.course.levels > 1 else max(meshes, key=lambda m: m[-1])
    rate, caution = max(own.course.rate, other.course.rate), other.course.caution * hedged
    course = replace(other.course, mesh=mesh, rate=rate, caution=caution)
    engine = own.course.engine
    if hedged:
        assert isinstance(first.policy, Trial)
        guided = replace(first.policy, guide=second.policy)
        engine = engine_for(own.course.problem, guided, course.engine.scheme, engine.loop.forced)

    def score(found: Finding) -> Score:
        caution = found.score.caution
        return Score(found.score.contrasts, hedged, caution, found.verdict.value if caution else 0)

    rival = Rival(course, score(other))
    return replace(course, problem=own.course.problem, engine=engine), replace(
        score(own), rival=rival
    )


def _ran(course: Course, score: Score, paths: range, goal: Goal) -> Finding:
    return Finding(course, score, run_paths(course, score, paths, goal.workers, goal.progress))


def _enough(pilot: Finding, own: Finding, goal: Goal) -> int:
    """For the tolerance, and no fewer than the first policy needed to meet its rare events."""
    tolerance = goal.tolerance or RELATIVE * abs(own.verdict.value) or math.inf
    wanted = 1.5 * pilot.paths * min(pilot.verdict.sampling / tolerance, 1e6) ** 2
    affordable = goal.work / (2 * pilot.course.path_seconds)
    return int(min(affordable, max(LEAST_PATHS, own.tally.count, np.nan_to_num(wanted))))
