"""The simulator, stopped at every observation so that controls can come from outside.

What comes from outside rides along as further states that nothing moves: the controls, a flag for
each way that the controller may stop, and whatever else the problem's expressions read.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dslc.compiler.failures import modes
from dslc.compiler.native_function import NativeFunction
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.widening import state_of, with_states
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.policy import Feedback
from dslc.solvers.simulation import Terms, Trial
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.engine import engine_for
from dslc.solvers.simulation.limits import BREACH
from dslc.solvers.simulation.step import Scheme

LEAST_STEPS = 2000  # of Euler's rule, in a whole run
MOST_SUBSTEPS = 1024
DISCOUNT_TIMES = 7.0  # for which an endless model runs


def run_length(problem: Problem, duration: float | None) -> float:
    if duration is not None and not problem.is_endless:
        raise ModelError("`duration` is for `horizon inf`; this model has a horizon of its own")
    if not problem.is_endless:
        return problem.end
    if duration is None and float(problem.discount) <= 0:
        raise ModelError("a run needs an end, and the model has none", hint="give a `duration`")
    return duration or DISCOUNT_TIMES / float(problem.discount)


class World:
    """`outside` is a stack of the symbols that the problem holds besides time, state and control.

    `rivals` are an adversary's decisions, in each mode. `times` are those of the observations.
    """

    def __init__(
        self,
        problem: Problem,
        outside: list[Node],
        times: Array,
        steps: int | None = None,
        rivals: Mapping[Mode, Mapping[Span, Node]] | None = None,
    ) -> None:
        self.problem, self.times = problem, times
        self.choices = [stop for stop in problem.stops if stop.kind == "optimally"]
        held, flags = nodes.symbol("held", problem.u.size), nodes.symbol("stop", len(self.choices))
        carried = [state_of(symbol, problem) for symbol in (held, flags, *outside) if symbol.size]
        start = np.concatenate([problem.start, *(state.start for state in carried)])
        self._system = replace(with_states(problem, carried), start=start)
        # At the horizon nothing is left to weigh, so the controller stops if that pays.
        is_over = apply("le", times[-1] * (1 - 1e-9), TIME) * (not problem.is_endless)
        if problem.horizon_range:
            is_allowed = apply("le", problem.horizon_range[0], TIME)
            flags = nodes.stack([flags[:-1], flags[-1] * is_allowed])
        own = {
            stop.span: nodes.where(is_over, problem.terminal - stop.cost, flags[i] - 0.5)
            for i, stop in enumerate(self.choices)
        }
        feedbacks = {
            mode: Feedback(held[variant.working], decisions={**(rivals or {}).get(mode, {}), **own})
            for mode, variant in modes(problem).items()
        }
        policy = Trial(feedbacks, terms=Terms(confined=True, lenient=True))
        self._engine = engine_for(self._system, policy, Scheme(coupled=False))
        wanted = (steps or LEAST_STEPS) / (len(times) - 1)
        self._substeps = min(1 << max(math.ceil(math.log2(wanted)), 0), MOST_SUBSTEPS)
        self._courses: dict[int, Course] = {}

    def runs(self, seed: int, first: int, count: int) -> Runs:
        """A run's noise depends on the seed and its number alone."""
        if seed not in self._courses:
            shares = np.arange((len(self.times) - 1) * self._substeps + 1) / self._substeps
            mesh = np.interp(shares, np.arange(len(self.times)), self.times)
            rate = 4 * float(self._engine.starting_rates(self._system).sum())
            self._courses = {seed: Course(self._system, self._engine, mesh, 1, seed, rate)}
        return Runs(self, Batch(self._courses[seed], count, self._substeps), first)

    @cached_property
    def inside(self) -> NativeFunction | None:
        """Takes a state that has overshot a wall to where the model reads it."""
        x, inside = self._system.x, self._engine.step.inside
        return None if inside is x else NativeFunction([x], [TIME], [inside[: self.problem.x.size]])


class Runs:
    """Several side by side. Arrays have a row for each."""

    def __init__(self, world: World, batch: Batch, first: int) -> None:
        self.world, self.count, self.step, self._batch = world, batch.width, 0, batch
        self._walk, self._done = batch.walk(first), 0
        next(self._walk)
        self._whole: Array = batch.field("x")[0].T
        self._paid: Array = batch.field("paid")[0, 0]
        self._stop: Array = batch.field("stop")[0]

    @property
    def time(self) -> float:
        return float(self.world.times[self.step])

    @property
    def is_over(self) -> bool:
        return self.step == len(self.world.times) - 1 or not self.running.any()

    @property
    def state(self) -> Array:
        if inside := self.world.inside:
            return inside(self.count, self._whole, self.time)[0][..., 0]
        return self.exact_state

    @property
    def exact_state(self) -> Array:
        """Even where it has overshot a wall."""
        return self._whole[:, : self.world.problem.x.size].copy()

    @property
    def has_chosen_its_end(self) -> NDArray[np.bool_]:
        """Whether the last stop, which stands for a free horizon, has ended the run."""
        problem = self.world.problem
        return np.asarray((self._stop == len(problem.stops)).any(0) & bool(problem.horizon_range))

    @property
    def paid(self) -> Array:
        """The discounted cost so far; not finite where a run has met a fault."""
        return self._paid.copy()

    @property
    def running(self) -> NDArray[np.bool_]:
        running: NDArray[np.bool_] = np.isfinite(self._paid) & ~self._stop.any(0)
        return running

    @property
    def failed_controls(self) -> NDArray[np.bool_]:
        order = np.array(self._batch.engine.loop.modes).reshape(
            len(self._batch.engine.loop.modes), -1
        )
        stuck: NDArray[np.bool_] = order[self._batch.field("mode")[0].sum(0).astype(int)] >= 0
        return stuck

    @property
    def broke_a_constraint(self) -> NDArray[np.bool_]:
        counted = [bool(k.rule) and not k.is_bound for k in self._batch.engine.step.limits]
        depth, room = (self._batch.field(name)[0][counted] for name in ("depth", "room"))
        broke: NDArray[np.bool_] = (depth > BREACH * room).any(0)
        return broke

    def advance(self, *carried: ArrayLike) -> None:
        """To the next observation. It takes the controls, the stop flags and the outside values."""
        first = self.world.problem.x.size
        for values in carried:
            size = np.shape(values)[-1]
            self._whole[:, first : first + size], first = values, first + size
        self.step += 1
        goal = self.step * self._batch.course.steps // (len(self.world.times) - 1)
        while self._done < goal:
            self._done = next(self._walk, goal)
        if self.step == len(self.world.times) - 1:
            self._batch.finish()
