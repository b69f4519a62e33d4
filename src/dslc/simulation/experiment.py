"""Runs what `simulate` was asked for: the world, the policy, and the optimum to compare with."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Failure, Model
from dslc.settings import with_settings
from dslc.simulation import policies
from dslc.simulation.policies import Candidate
from dslc.simulation.statistics import Comparison, Statistics
from dslc.solvers import choice, driver, pool, simulation
from dslc.solvers.interface import Option
from dslc.solvers.prepared import written_problem
from dslc.solvers.solution import Solution, failures_named

OPTIONS = {
    "paths": Option(int, "how many paths", most=2e9),
    "steps": Option(int, "just so many Euler steps, with no control of their bias", most=1e6),
    "hold": Option(float, "the time between two looks at the state"),
    "jobs": Option(int, "how many threads", most=1024),
}
UNASKED_SECONDS = 20.0  # the budget of a solve that only serves a comparison


@dataclass(frozen=True, eq=False)
class Experiment:
    """The arguments of `dslc.simulate`, checked."""

    subject: Model | Solution
    job: driver.Job
    policy: str | Solution | None
    compare: bool | None
    against: Solution | None
    changes: Mapping[str, Any]
    failures: Sequence[str]
    tol: float | None
    atol: float | None
    cluster: str | None
    paths: int | None = None
    steps: int | None = None
    hold: float | None = None
    jobs: int | None = None

    def run(self) -> Statistics:
        choice.require_features("simulate", simulation.FEATURES, self._world)
        forced = [forced for text in self.failures for forced in _forced(self._world, text)]
        remote = nullcontext() if self.cluster is None else pool.opened(self.jobs, self.cluster)
        with remote as cluster:
            workers = simulation.Workers(self.jobs, cluster)
            found = self._statistics(self._candidate(), forced, workers)
            if found.fault or not self._compares or self._optimum is None:
                return found
            optimal = self._statistics(policies.solved(self._world, self._optimum), forced, workers)
            gap = None if optimal.fault else simulation.difference(found.costs, optimal.costs)
        if gap is None:
            reason = optimal.fault or "a path that the two share has no cost"
            warnings.warn(f"there is no comparison with the optimum: {reason}", stacklevel=3)
            return found
        return replace(found, comparison=Comparison(optimal, self._optimum.status, gap))

    @cached_property
    def _believed(self) -> Problem:
        subject = self.subject
        return subject.problem if isinstance(subject, Solution) else written_problem(subject)

    @cached_property
    def _world(self) -> Problem:
        """It starts where the subject does, but for the starts that the changes move."""
        believed = self._believed
        if not self.changes:
            return believed
        world = written_problem(with_settings(believed.model, self.changes))
        if world.state_names != believed.state_names:
            return world
        if believed.start_time >= world.end:
            raise ModelError(
                f"the solution starts at t = {believed.start_time:g}, past the horizon"
            )
        is_set = [s.name in self.changes for s in world.states for _ in range(s.symbol.size)]
        moved = (world.start != written_problem(believed.model).start) | np.array(is_set)
        return world.starting(believed.start_time, np.where(moved, world.start, believed.start))

    @property
    def _compares(self) -> bool:
        if self.policy is None or self.compare is not None:
            return self.policy is not None and bool(self.compare)
        return self.against is not None or (isinstance(self.policy, str) and self.steps is None)

    def _candidate(self) -> Candidate:
        world, source = self._world, self.subject if self.policy is None else self.policy
        solves = self._compares and self.against is None and isinstance(self.subject, Model)
        has_choices = world.controls or policies.choices(world) or world.horizon_range
        if isinstance(source, Model) and self.policy is None and (has_choices or self.job.solver):
            return policies.solved(world, self._solved(source, self.job))
        if not solves:
            choice.checked_options("simulate", OPTIONS, self.job.options)
        if isinstance(source, Solution):
            return policies.solved(world, source)
        if source is self.subject:
            return policies.passive(world)
        if not isinstance(source, str):
            raise ModelError('a policy is a rule such as "u = -x", or a Solution')
        return self._with_horizon(policies.written(world, self._believed, source))

    def _with_horizon(self, rule: Candidate) -> Candidate:
        """Where the horizon is free, a rule runs for as long as the optimum does."""
        if not self._world.horizon_range:
            return rule
        if self._optimum is None:
            message = "a rule for the controls does not say which horizon to choose"
            raise ModelError(message, self._world.model.lines["horizon"], "fix the horizon")
        return replace(rule, policy=replace(rule.policy, end=self._optimum.horizon))

    @cached_property
    def _optimum(self) -> Solution | None:
        """A rule can be simulated on a model that no solver takes, so that is only a warning."""
        source, job = self.against or self.subject, self.job
        if isinstance(source, Solution):
            return source
        is_asked = bool(job.solver or job.options or self.compare)
        try:
            solution = self._solved(
                source, job if is_asked else replace(job, budget=UNASKED_SECONDS)
            )
            solution.policy_for(self._world)
        except ModelError as error:
            if is_asked:
                raise
            reason = error.diagnostics[0].message
            warnings.warn(f"there is no comparison with the optimum: {reason}", stacklevel=5)
            return None
        return solution

    def _solved(self, model: Model, job: driver.Job) -> Solution:
        solution = driver.solve(model, replace(job, device="cpu"))
        if solution.result.details.get("interrupted"):
            raise KeyboardInterrupt
        if solution.status == "failed":
            warnings.warn(f"the solve failed: {solution.notes[0]}", stacklevel=5)
        return solution

    def _statistics(
        self,
        candidate: Candidate,
        forced: Sequence[tuple[Failure, float]],
        workers: simulation.Workers,
    ) -> Statistics:
        world, trial, job = self._world, candidate.trial(self.hold), self.job
        began, tolerance = time.perf_counter(), self.atol
        if self.tol is not None and self.steps is None:
            pilot = simulation.simulate(world, trial, paths=4096, seed=job.seed, forced=forced)
            tolerance = max(tolerance or 0, self.tol * (abs(pilot.mean or 0) or pilot.std or 1))
        costs = simulation.simulate(
            world,
            trial,
            paths=self.paths,
            steps=self.steps,
            seed=job.seed,
            forced=forced,
            tolerance=tolerance,
            workers=workers,
            progress=job.progress,
            device=job.device,
        )
        changed = {name: world.model.settings[name] for name in self.changes}
        seconds = time.perf_counter() - began
        return Statistics(world, candidate.source, forced, costs, seconds, self.hold, changed)


def _forced(problem: Problem, text: str) -> list[tuple[Failure, float]]:
    name, at, when = text.partition("@")
    try:
        moment = float(when) if at else problem.start_time
    except ValueError:
        moment = math.nan
    if not problem.start_time <= moment <= problem.end or math.isinf(moment):
        hint = f'write it as "{name}@0.5", with a time from 0 to {problem.end:g}'
        raise ModelError(f"cannot fail `{text}`", hint=hint)
    return [(failure, moment) for failure in failures_named(problem, name)]
