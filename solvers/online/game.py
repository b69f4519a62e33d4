"""A model as reinforcement learning sees it: observations, actions in [-1, 1], and rewards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.beliefs import Beliefs
from dslc.compiler.native_function import NativeFunction
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.model import Constraint, Stop
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers import driver, simulation
from dslc.solvers.online.estimator import Estimator
from dslc.solvers.online.trial import Arena, Episode
from dslc.solvers.online.truth import Truth
from dslc.solvers.online.world import World, run_length
from dslc.solvers.policy import Policy

REACH = 3.0  # of an unbounded control, over the largest size that the offline policy gives it
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Rules:
    observations: int = 100
    hold: int = 1  # observations for which an action lasts
    steps: int | None = None
    duration: float | None = None
    reach: float | None = None
    penalty: float = 100.0
    from_prior: bool = False


@dataclass(frozen=True, eq=False)
class Turn:
    """With an entry for each run."""

    rewards: Array  # in the money of the time at which the action was taken
    violations: Array
    has_ended: NDArray[np.bool_]
    has_faulted: NDArray[np.bool_]


class Game:
    def __init__(self, written: Problem, rules: Rules) -> None:
        self.written, self.rules, beliefs = written, rules, Beliefs(written)
        self.beliefs, self.truth = beliefs, Truth(beliefs, rules.from_prior)
        times = np.linspace(0, run_length(written, rules.duration), rules.observations + 1)
        outside = [*self.truth.sources, *self.truth.regimes]
        self.world = World(
            _with_ending(self.truth.problem), outside, times, rules.steps, self._rivals()
        )
        # A posterior over functions is no vector of fixed meaning, so only parameters are shown.
        is_learned = beliefs.means.size and not beliefs.posteriors
        self.estimator = Estimator(beliefs) if is_learned else None
        choices = [c.choices for c in written.controls for _ in range(c.symbol.size)]
        self.counts = [0 if values is None else len(values) for values in choices]
        self.counts += [2] * len(self.world.choices)  # of each action's values; 0 if continuous
        self._decode = NativeFunction([written.x, self._action], [TIME], [self._control()])
        violations = [self._violation(kind) for kind in ("path", "terminal")]
        self._violations = NativeFunction([written.x, written.u], [TIME], violations)

    def episode(self, arena: Arena, first: int, count: int) -> Episode:
        return Episode(arena, self.estimator, first, count)

    def arena(self, seed: int) -> Arena:
        return Arena(self.beliefs, self.truth, self.world, seed)

    @property
    def observation_names(self) -> list[str]:
        written = self.written
        names = ["t", *written.state_names]
        for p in self.beliefs.uncertainty.parameters if self.estimator else ():
            entries = [f"{p.name}[{i + 1}]" for i in range(p.symbol.size)]
            names += entries if len(entries) > 1 else [p.name]
        return names + [f"{name} failed" for name in written.control_names] * bool(written.failures)

    def observe(self, episode: Episode) -> Array:
        columns = [np.full((episode.count, 1), episode.runs.time), episode.state]
        if self.estimator and episode.known:
            columns.append(self.estimator.means(episode.known))
        if self.written.failures:
            columns.append(episode.runs.failed_controls * 1.0)
        return np.asarray(np.clip(np.nan_to_num(np.hstack(columns)), -LARGEST, LARGEST))

    def controls(self, episode: Episode, actions: Array) -> Array:
        own = np.clip(actions[:, : self.written.u.size], -1, 1)
        return self._decode(episode.count, episode.state, own, episode.runs.time)[0][..., 0]

    def turn(self, episode: Episode, actions: Array) -> Turn:
        runs, size = episode.runs, self.written.u.size
        control, flags = self.controls(episode, actions), (actions[:, size:] > 0).astype(float)
        began, paid, was_running = runs.time, runs.paid, runs.running
        violations = np.zeros(episode.count)
        for _ in range(self.rules.hold):
            if not runs.is_over:
                before, ran = runs.time, runs.running
                episode.advance(control, flags)
                along, final = self._violations(episode.count, runs.exact_state, control, runs.time)
                has_arrived = runs.has_chosen_its_end | (runs.running & runs.is_over)
                violations += ran * (
                    along[:, 0, 0] * (runs.time - before) + has_arrived * final[:, 0, 0]
                )
        with np.errstate(invalid="ignore"):
            costs = (runs.paid - paid) * np.exp(float(self.written.discount) * began)
        costs = np.where(was_running, costs + self.rules.penalty * violations, 0)
        has_faulted = ~np.isfinite(costs)
        rewards = np.where(has_faulted, -self.rules.penalty, -costs)
        return Turn(rewards, np.nan_to_num(violations), ~runs.running | runs.is_over, has_faulted)

    @cached_property
    def _action(self) -> Node:
        return nodes.symbol("action", self.written.u.size)

    def _control(self) -> Node:
        """A finite set shares the interval evenly. An open side ends at the control's reach."""
        written, controls = self.written, []
        choices = [c.choices for c in written.controls for _ in range(c.symbol.size)]
        for i, values in enumerate(choices):
            share, lower, upper = (self._action[i] + 1) / 2, written.lower[i], written.upper[i]
            if values is not None:
                controls.append(
                    nodes.lookup(nodes.number(values), apply("floor", share * len(values)))
                )
                continue
            if any(end.value is not None and np.isinf(end.value) for end in (lower, upper)):
                middle, reach = nodes.clip(0, lower, upper), nodes.param("reach", self._reach[i])
                lower = where(apply("lt", -np.inf, lower), lower, middle - reach)
                upper = where(apply("lt", upper, np.inf), upper, middle + reach)
            controls.append(lower + share * (upper - lower))
        return nodes.stack(controls)

    def _violation(self, kind: str) -> Node:
        def size(limit: Constraint) -> Node:
            excess = (
                apply("abs", limit.margin) if limit.equality else apply("max", -limit.margin, 0)
            )
            return apply("sum", excess)

        return nodes.total(size(limit) for limit in self.written.constraints if limit.kind == kind)

    @cached_property
    def _reach(self) -> Array:
        if self.rules.reach:
            return np.full(self.written.u.size, self.rules.reach)
        controls = simulation.sample_paths(
            self.written, self._offline("give a `reach`"), 64
        ).controls
        sizes = np.nanquantile(
            np.abs(np.where(np.isfinite(controls), controls, np.nan)), 0.99, (0, 1)
        )
        return np.asarray(REACH * np.where(sizes > 0, sizes, sizes.max() or 1))

    def _rivals(self) -> dict[Mode, Mapping[Span, Node]] | None:
        """An adversary plays its strategy from the solved game."""
        written = self.written
        spans = {stop.span for stop in written.stops if stop.kind == "adversarially"}
        spans |= {failure.span for failure in written.failures if failure.rate is None}
        if not spans:
            return None
        return {
            mode: {span: node for span, node in feedback.decisions.items() if span in spans}
            for mode, feedback in self._offline("the adversary needs its strategy").modes.items()
        }

    def _offline(self, hint: str) -> Policy:
        job = driver.Job(tol=1e-2, check=False)
        solution = self.written.remember(
            "rough solution", lambda: driver.solve(self.written.model, job)
        )
        if solution.result.policy is None:
            raise ModelError(f"the model could not be solved: {solution.notes[0]}", hint=hint)
        return solution.result.policy()


def _with_ending(problem: Problem) -> Problem:
    """A free horizon as one more way for the controller to stop."""
    if problem.horizon_range is None:
        return problem
    ending = Stop("optimally", problem.terminal, problem.model.lines["horizon"])
    return replace(problem, stops=(*problem.stops, ending))
