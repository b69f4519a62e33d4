"""Runs of one agent in the real system: act, observe, update, at evenly spaced times."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from dslc.compiler.beliefs import Beliefs
from dslc.compiler.native_function import NativeFunction
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import depends
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.online.estimator import Estimator, Knowledge, Observation
from dslc.solvers.online.truth import Truth, draws
from dslc.solvers.online.world import World

TRACED_RUNS, TRACED_TIMES = 200, 150


class Arena:
    """What all the agents of a trial share."""

    def __init__(self, beliefs: Beliefs, truth: Truth, world: World, seed: int) -> None:
        self.beliefs, self.truth, self.world, self.seed = beliefs, truth, world, seed
        uncertainty = beliefs.uncertainty
        # A parameter is sampled directly if no increment shows it, or its samples' noise is given.
        self.sampled: list[tuple[str, Node, float]] = [
            (p.name, truth.meanings[p.symbol], p.noise)
            for p in uncertainty.parameters
            if p.noise or not depends(uncertainty.drift, p.symbol)
        ]
        self.sampled += [
            (f.name, nodes.stack(truth.meanings[site.symbol] for site in f.sites), f.noise)
            for f in uncertainty.functions
        ]

    def function(self, outputs: list[Node]) -> NativeFunction:
        """Of the count, the states, the controls, the chances and the time."""
        problem, outside = (
            self.beliefs.written,
            nodes.stack([*self.truth.sources, *self.truth.regimes]),
        )
        return NativeFunction([problem.x, problem.u, outside], [TIME], outputs)

    @cached_property
    def samples(self) -> NativeFunction:
        return self.function([truth for _, truth, _ in self.sampled])

    @cached_property
    def truths(self) -> NativeFunction:
        """Of the parameters, and then of each function at its first point."""
        uncertainty, meanings = self.beliefs.uncertainty, self.truth.meanings
        found = [meanings[p.symbol] for p in uncertainty.parameters]
        found += [meanings[f.sites[0].symbol][0] for f in uncertainty.functions]
        return self.function([nodes.stack(found)])


class Episode:
    """Some runs, and what an estimator has made of them so far."""

    def __init__(self, arena: Arena, estimator: Estimator | None, first: int, count: int) -> None:
        self.arena, self.estimator, self.first, self.count = arena, estimator, first, count
        times, seed = arena.world.times, arena.seed
        self.runs, self._chances = (
            arena.world.runs(seed, first, count),
            arena.truth.chances(seed, first, count, times),
        )
        self.state, self.chance = self.runs.state, next(self._chances)
        self.known: Knowledge | None = estimator.prior(count) if estimator else None
        size = sum(truth.size for _, truth, _ in arena.sampled) * bool(estimator)
        self._errors = draws("samples", seed, first, (len(times) - 1, size, count))
        self.learning_seconds = 0.0

    def advance(self, control: Array, flags: Array | None = None) -> None:
        runs, before, began = self.runs, self.state, self.runs.time
        samples = self._samples(control) if self._errors.size else {}
        runs.advance(
            control, np.zeros(len(runs.world.choices)) if flags is None else flags, self.chance
        )
        self.state, self.chance = runs.state, next(self._chances)
        if self.estimator and self.known:
            clock = time.perf_counter()
            seen = Observation(began, before, control, runs.time, self.state, samples)
            self.known = self.estimator.after(self.known, seen)
            self.learning_seconds += time.perf_counter() - clock

    def _samples(self, control: Array) -> dict[str, Array]:
        arena, errors, samples = self.arena, self._errors[self.runs.step].T, {}
        exact = arena.samples(self.count, self.state, control, self.chance, self.runs.time)
        for (name, truth, noise), found in zip(arena.sampled, exact, strict=True):
            own, errors = errors[:, : truth.size], errors[:, truth.size :]
            samples[name] = found[..., 0] + noise * own
        return samples


class Controller(Protocol):
    @property
    def estimator(self) -> Estimator | None: ...

    @property
    def method(self) -> str:
        """In a few words."""

    @property
    def most_runs(self) -> int:
        """That it can steer side by side."""

    def act(self, episode: Episode) -> Array:
        """The controls, a row for each run. A new episode is at step 0."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Arrays (runs, times, entries), NaN once a run has ended."""

    times: Array
    states: Array
    controls: Array
    truths: Array  # as `Arena.truths`
    estimates: Array  # likewise; no entries for an agent that does not learn


@dataclass(frozen=True, eq=False)
class Outcome:
    costs: Array  # of each run; not finite where it met a fault
    breaches: int  # runs that broke a constraint
    seconds: float  # of deciding and learning
    decisions: int
    trace: Trace
    method: str


def play(arena: Arena, controller: Controller, first: int, count: int) -> Outcome:
    most = controller.most_runs
    starts = range(first, first + count, most)
    return joined([_play(arena, controller, i, min(most, first + count - i)) for i in starts])


def joined(outcomes: list[Outcome]) -> Outcome:
    traces = [vars(outcome.trace) for outcome in outcomes]
    series = {k: np.concatenate([t[k] for t in traces]) for k in traces[0] if k != "times"}
    return Outcome(
        np.concatenate([outcome.costs for outcome in outcomes]),
        sum(outcome.breaches for outcome in outcomes),
        sum(outcome.seconds for outcome in outcomes),
        sum(outcome.decisions for outcome in outcomes),
        Trace(outcomes[0].trace.times, **series),
        outcomes[0].method,
    )


def _play(arena: Arena, controller: Controller, first: int, count: int) -> Outcome:
    episode, seconds = Episode(arena, controller.estimator, first, count), 0.0
    recorder, runs = _Recorder(episode), episode.runs
    while not runs.is_over:
        began = time.perf_counter()
        control = controller.act(episode)
        seconds += time.perf_counter() - began
        recorder.look(control)
        episode.advance(control)
    breaches, seconds = int(runs.broke_a_constraint.sum()), seconds + episode.learning_seconds
    return Outcome(
        runs.paid, breaches, seconds, runs.step * count, recorder.trace, controller.method
    )


class _Recorder:
    def __init__(self, episode: Episode) -> None:
        self.episode, beliefs, times = episode, episode.arena.beliefs, episode.arena.world.times
        self.stride = -(-(len(times) - 1) // TRACED_TIMES)
        self.kept = min(max(TRACED_RUNS - episode.first, 0), episode.count)
        unknowns = beliefs.means.size + len(beliefs.uncertainty.functions)
        sizes = beliefs.written.x.size, beliefs.written.u.size, unknowns
        sizes += (unknowns * bool(episode.estimator),)  # type: ignore[assignment]
        shown = times[: -1 : self.stride]
        self.trace = Trace(shown, *(np.full((self.kept, len(shown), n), np.nan) for n in sizes))

    def look(self, control: Array) -> None:
        episode, trace, runs = self.episode, self.trace, self.episode.runs
        if not self.kept or runs.step % self.stride:
            return
        rows, place = np.flatnonzero(runs.running[: self.kept]), runs.step // self.stride
        state, control, chance = (a[: self.kept] for a in (episode.state, control, episode.chance))
        trace.states[rows, place], trace.controls[rows, place] = state[rows], control[rows]
        truths = episode.arena.truths(self.kept, state, control, chance, runs.time)[0]
        trace.truths[rows, place] = truths[rows, :, 0]
        if episode.estimator and episode.known:
            believed = episode.estimator.readings(episode.known, runs.time, state, control)
            trace.estimates[rows, place, : believed.shape[1]] = believed[rows]
