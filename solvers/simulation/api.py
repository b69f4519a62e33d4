"""The three things that the simulator is asked for: a value, a distribution and a few paths."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from dslc.compiler.features import Feature, is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.solvers.interface import Progress, silent
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import faults
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.loop import Forced
from dslc.solvers.simulation.refine import Goal, caution_at_start, converge
from dslc.solvers.simulation.results import Estimate, Simulation
from dslc.solvers.simulation.step import Scheme
from dslc.solvers.simulation.tally import Score, run_paths
from dslc.solvers.simulation.trace import Paths, recorded, region
from dslc.solvers.simulation.verdict import Finding

FEATURES = frozenset(Feature)

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
DEFAULT_PATHS = 100_000  # where the steps are fixed
DEFAULT_WORK, PATIENT_WORK, SURVEY_WORK = 2.0, 60.0, 0.2
MANY_PATHS, THINNING = 50_000, 9  # thinning then moves a quantile far less than sampling does
BLAS_SIZE = 32  # variables, below which BLAS has no part worth the time of limiting it
DISTRIBUTION_STEPS = 128  # at least, since spread and quantiles are not extrapolated


def estimate(
    problem: Problem,
    policy: Policy,
    *,
    tolerance: float,
    seed: int = 0,
    work: float = 1.0,
    progress: Progress = silent,
    device: str = "cpu",
) -> Estimate:
    """The policy's cost to an absolute error, or as well as `work` (about core-seconds) allows."""
    problem = policy.settled(problem)
    goal = Goal(tolerance, work, seed, progress, cautious=True, device=device)
    with _arithmetic(problem):
        found = converge(problem, policy, (), goal)
        value, error = (None, None) if found.fault else (found.verdict.value, found.verdict.error)

    def visited() -> Array:
        with _arithmetic(problem):
            return region(found.course)

    steps = found.course.steps
    return Estimate(value, error, found.paths, steps, found.fault, visited, found.inconclusive)


def simulate(
    problem: Problem,
    policy: Policy,
    *,
    paths: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    forced: Forced = (),
    tolerance: float | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    device: str = "cpu",
) -> Simulation:
    """The distribution of the policy's cost. `steps` asks for just so many plain Euler steps.

    `tolerance` is absolute; without it, a thousandth of the mean or the spread is tried for.
    Each of `forced` is a failure, and the time at which it hits every running path.
    """
    problem = policy.settled(problem)
    work = DEFAULT_WORK if tolerance is None and paths is None else PATIENT_WORK
    goal = Goal(tolerance, work, seed, progress, False, paths, threads, DISTRIBUTION_STEPS, device)
    with _arithmetic(problem):
        if steps is None:
            return _by_refined_steps(problem, policy, forced, goal)
        return _by_fixed_steps(problem, policy, forced, goal, steps)


def sample_paths(
    problem: Problem, policy: Policy, count: int, seed: int = 0, forced: Forced = ()
) -> Paths:
    """For plots. A path that meets a fault is not finite from there on."""
    problem = policy.settled(problem)
    goal = Goal(None, SURVEY_WORK, seed, silent, False, 256, least_steps=512)
    with _arithmetic(problem):
        return recorded(converge(problem, policy, forced, goal).course, count)


@contextmanager
def _arithmetic(problem: Problem) -> Iterator[None]:
    """Faults show in the results, not as warnings. BLAS's threads would fight with the paths'."""
    with np.errstate(all="ignore"), ExitStack() as stack:
        if problem.x.size + problem.u.size + problem.diffusion.shape[1] > BLAS_SIZE:
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1, "blas"))
        yield


def _by_refined_steps(problem: Problem, policy: Policy, forced: Forced, goal: Goal) -> Simulation:
    found = converge(problem, policy, forced, goal)
    if found.fault:
        return _described(found)
    has_bar = found.paths > 1 or not is_random(problem)
    result = replace(_described(found), error=found.verdict.error if has_bar else None)
    if nodes.vanishes(problem.risk):
        return result
    if is_random(problem):
        found = converge(problem, policy, forced, replace(goal, cautious=True))
    return _described(found) if found.fault else _with_certainty(result, found)


def _by_fixed_steps(
    problem: Problem, policy: Policy, forced: Forced, goal: Goal, steps: int
) -> Simulation:
    engine = engine_for(problem, policy, Scheme(coupled=False, device=goal.device), forced)
    count = goal.paths or (DEFAULT_PATHS if is_random(problem) else 1)
    end, rate = problem.end, 0.0
    if problem.is_endless or engine.step.chances or engine.step.limits:
        # One step length cannot tell how long to run, how busy paths get, or what is overshoot.
        survey = converge(problem, policy, forced, replace(goal, work=SURVEY_WORK, paths=512))
        if survey.fault:
            return _described(survey)
        end, rate = survey.course.mesh[-1], survey.course.rate
    mesh = np.linspace(problem.start_time, end, steps + 1)
    course = Course(problem, engine, mesh, 1, goal.seed, rate)

    def run(score: Score) -> Finding:
        tally = run_paths(course, score, range(count), goal.threads, goal.progress)
        return Finding(course, score, tally)

    found = run(Score(np.eye(1), thinning=THINNING if count > MANY_PATHS else 1))
    if not found.is_sound:
        fault = faults.undefined_cost(course, found.tally)
        advice = "; more steps may cure it" * fault.unstable
        return _described(replace(found, fault=fault.message + advice))
    if nodes.vanishes(problem.risk):
        return _described(found)
    caution, costs = caution_at_start(problem), found.tally.gauges["paid"]
    extreme = costs.highest if caution > 0 else costs.lowest  # from which nothing overflows
    score = Score(np.eye(1), caution=caution, centre=float(extreme[0]) if caution else 0.0)
    return _with_certainty(_described(found), run(score))


def _described(found: Finding) -> Simulation:
    tally, loop = found.tally, found.course.engine.loop
    if found.fault:
        return Simulation(found.paths, found.course.steps, found.fault)
    costs, verdict = np.sort(np.concatenate(tally.costs)), found.verdict
    places = np.array(QUANTILES) * (len(costs) - 1)
    below, above = costs[np.floor(places).astype(int)], costs[np.ceil(places).astype(int)]
    stopped = zip(loop.system.stops, tally.stops[1:] / tally.count, strict=True)
    failed = {
        failure.span: sum(n for n, mode in zip(tally.modes, loop.modes, strict=True) if i in mode)
        for i, failure in enumerate(loop.system.model.failures)
    }
    return Simulation(
        paths=found.paths,
        steps=found.course.steps,
        mean=verdict.value,
        stderr=verdict.stderr,
        std=math.sqrt(tally.gauges["paid"].variance[0]),
        quantiles=dict(
            zip(QUANTILES, (below + places % 1 * (above - below)).tolist(), strict=True)
        ),
        stopped={stop.span: float(share) for stop, share in stopped},
        failed={span: float(count / tally.count) for span, count in failed.items()},
    )


def _with_certainty(result: Simulation, found: Finding) -> Simulation:
    verdict = found.verdict
    return replace(result, certainty_equivalent=verdict.value, certainty_error=verdict.error)
