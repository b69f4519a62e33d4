"""The distribution of a policy's cost, its stops and failures, and the limits that it breaks."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span
from dslc.solvers.policy import Policy
from dslc.solvers.simulation import faults, watches
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.loop import Forced
from dslc.solvers.simulation.refine import SURVEY_WORK, Goal, caution_at_start, converge
from dslc.solvers.simulation.results import Breach, Simulation, Times
from dslc.solvers.simulation.runner import run_paths
from dslc.solvers.simulation.step import Scheme
from dslc.solvers.simulation.tally import Score, Tally
from dslc.solvers.simulation.trial import Trial
from dslc.solvers.simulation.verdict import Finding

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
DEFAULT_PATHS = 100_000  # where the steps are fixed
MANY_PATHS, THINNING = 50_000, 9  # thinning then moves a quantile far less than sampling does


def distribution(
    problem: Problem, policy: Policy, forced: Forced, goal: Goal, steps: int | None
) -> Simulation:
    """A trial that breaks through a wall is run again without it, so that paths really cross."""
    if steps is None:
        found, objective = _by_refined_steps(problem, policy, forced, goal)
    else:
        found, objective = _by_fixed_steps(problem, policy, forced, goal, steps)
    if objective.breached and isinstance(policy, Trial) and policy.terms.lenient:
        terms = replace(policy.terms, released=policy.terms.released | objective.breached)
        return distribution(problem, replace(policy, terms=terms), forced, goal, steps)
    result = Simulation(policy, goal, found.course, objective, found.paths, objective.fault)
    if objective.fault:
        return result
    result = _described(result, found)
    if steps is None and (found.paths > 1 or not is_random(problem)):
        result = replace(result, error=found.verdict.error)
    if nodes.vanishes(problem.risk):
        return result
    verdict = objective.verdict
    return replace(result, certainty_equivalent=verdict.value, certainty_error=verdict.error)


def _by_refined_steps(
    problem: Problem, policy: Policy, forced: Forced, goal: Goal
) -> tuple[Finding, Finding]:
    """For the mean, and for what the model minimises: the same, but under risk aversion."""
    found = converge(problem, policy, forced, goal)
    if found.fault or not caution_at_start(problem):
        return found, found
    return found, converge(problem, policy, forced, replace(goal, cautious=True))


def _by_fixed_steps(
    problem: Problem, policy: Policy, forced: Forced, goal: Goal, steps: int
) -> tuple[Finding, Finding]:
    engine = engine_for(problem, policy, Scheme(coupled=False, device=goal.device), forced)
    count = goal.paths or (DEFAULT_PATHS if is_random(problem) else 1)
    end, rate, survey = problem.end, 0.0, None

    def surveyed() -> Finding:
        return converge(problem, policy, forced, replace(goal, work=SURVEY_WORK, paths=512))

    if problem.is_endless or engine.step.chances or engine.step.has_strict_limits:
        # One step length cannot tell how long to run, how busy paths get, or what is overshoot.
        survey = surveyed()
        if survey.fault:
            return survey, survey
        end, rate = survey.course.mesh[-1], survey.course.rate
    mesh = np.linspace(problem.start_time, end, steps + 1)
    course = Course(problem, engine, mesh, 1, goal.seed, rate)

    def run(score: Score) -> Finding:
        tally = run_paths(course, score, range(count), goal.workers, goal.progress)
        return Finding(course, score, tally)

    found = run(Score(np.eye(1), thinning=THINNING if count > MANY_PATHS else 1))
    if not found.is_sound:
        fault = faults.undefined_cost(course, found.tally)
        is_the_steps = not (survey or surveyed()).fault
        advice = f"; {steps:,} steps are too few, so give more steps or leave the option out"
        advice = advice if is_the_steps else "; more steps may cure it" * fault.unstable
        return found, replace(found, fault=fault.message + advice)
    if survey and (rare := faults.newly_broken(course, survey.tally, found.tally)):
        return found, replace(found, breached=rare)
    if not (caution := caution_at_start(problem)):
        return found, found
    costs = found.tally.gauges["paid"]
    extreme = costs.highest if caution > 0 else costs.lowest  # from which nothing overflows
    return found, run(Score(np.eye(1), caution=caution, centre=float(extreme[0])))


def _described(result: Simulation, found: Finding) -> Simulation:
    tally, loop = found.tally, found.course.engine.loop
    stops = [stop.span for stop in loop.system.stops]
    failed = {
        failure.span: sum(n for n, mode in zip(tally.modes, loop.modes, strict=True) if i in mode)
        for i, failure in enumerate(loop.system.model.failures)
    }
    return replace(
        result,
        mean=found.verdict.value,
        stderr=found.verdict.stderr,
        std=math.sqrt(tally.gauges["paid"].variance[0]),
        quantiles=_quantiles(np.concatenate(tally.costs)),
        stopped=dict(zip(stops, (tally.stops[1:] / tally.count).tolist(), strict=True)),
        stop_times=_stop_times(stops, tally),
        failed={span: float(count / tally.count) for span, count in failed.items()},
        breaches=_breaches(found),
    )


def _quantiles(sample: Array) -> dict[float, float]:
    """As `np.quantile`, which takes longer than a small simulation."""
    ordered, places = np.sort(sample), np.array(QUANTILES) * (len(sample) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return dict(zip(QUANTILES, (below + places % 1 * (above - below)).tolist(), strict=True))


def _stop_times(stops: list[Span], tally: Tally) -> dict[Span, Times]:
    causes, times = np.hstack([np.empty((2, 0)), *tally.endings])
    samples = {span: times[causes == i + 1] for i, span in enumerate(stops)}
    return {span: Times(float(s.mean()), _quantiles(s)) for span, s in samples.items() if len(s)}


def _breaches(found: Finding) -> dict[Span, Breach]:
    """Of the rules that some path broke."""
    limits, gauges = found.course.engine.step.limits, found.tally.gauges
    breaches = {}
    for row, rule in enumerate(watches.watched_rules(limits)):
        if gauges["broken"].highest[row] > 0:
            share = np.clip(gauges["broken"].mean[row], 1 / found.tally.count, 1)
            worst = gauges["depth"].highest[[limit.rule == rule for limit in limits]].max()
            breaches[rule] = Breach(float(share), float(worst))
    return breaches
