"""Runs a batch of paths through a mesh and its halvings, all on the same noise.

The state is an array (levels, rows of `Path`, paths). Level 0 takes the mesh's own steps, and each
further level halves them. A path's draws depend on the seed, its number and the step alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.native import Call, Kernel, Role
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.solvers.simulation.chances import MODULI
from dslc.solvers.simulation.engine import Engine
from dslc.solvers.simulation.mesh import Timetable

LANES = 512  # paths that stay in the first-level cache together
DRAW_DOUBLES = 2**16  # and draws that stay in the second
LONGEST_CALL = 0.02  # seconds, so that Ctrl-C acts at once
SPILL = 5e-3  # the share of steps that may leave an event for the next
MOST_ROUNDS = 2**16
FIRST_DRAWS = 2**32 - 4  # the step whose uniforms start a path's clock, luck and stream


@dataclass(frozen=True, eq=False)
class Course:
    """Everything that batches have in common."""

    problem: Problem
    engine: Engine
    mesh: Array
    levels: int
    seed: int
    rate: float  # of chance events, on a busy stretch of a path
    caution: float = 0.0  # that the change of measure serves
    anchor: float = 0.0

    @property
    def steps(self) -> int:
        """At the finest level."""
        return (len(self.mesh) - 1) << (self.levels - 1)

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(self.problem, self.engine.schedule, self.mesh, self.levels)

    @cached_property
    def closing_row(self) -> Array:
        return self.timetable.last_row(self.engine.finish.program)

    @cached_property
    def catching_up_row(self) -> Array:
        return self.timetable.last_row(self.engine.advance.program)

    @cached_property
    def rounds(self) -> list[int]:
        """In a step of each level."""
        events = self.rate * np.diff(self.mesh).max(initial=0)
        system = self.engine.loop.system
        most = MOST_ROUNDS if system.jumps else len(system.failures) + 1
        return [min(_rounds_for(events / 2**level), most) for level in range(self.levels)]

    @cached_property
    def step_seconds(self) -> float:
        """What one step of the mesh costs one path, at all levels together."""
        return self.engine.round_seconds * sum(r << level for level, r in enumerate(self.rounds))

    @property
    def path_seconds(self) -> float:
        return self.step_seconds * (len(self.mesh) + bool(self.engine.step.chances)) + 1e-8


def _rounds_for(events: float) -> int:
    """Enough for all but a few of a Poisson number with this mean."""
    if events > 30:
        return math.ceil(events + 3 * math.sqrt(events))
    rounds, term = 1, events * math.exp(-events)
    covered = math.exp(-events) + term
    while covered < 1 - SPILL:
        rounds += 1
        term *= events / rounds
        covered += term
    return rounds


@cache
def _generator(role: Role) -> Kernel:
    draw = nodes.symbol("draw")
    return Program([draw], [draw]).kernel([role])


def filler(role: Role, target: Array) -> Call:
    """Fills an array (..., paths), with a step of the generator for each row."""
    rows = target.reshape(-1, target.shape[-1], 1)
    return _generator(role).bind(rows.shape[:2], [np.empty(0), np.empty(0)], [rows])


class Batch:
    """Owns its buffers, so it serves one thread. `stride` caps the mesh steps in one call."""

    def __init__(self, course: Course, width: int, stride: int | None = None) -> None:
        self.course, self.engine, self.width = course, course.engine, width
        engine, levels, step = course.engine, range(course.levels), course.engine.step
        # A spare cache line keeps the rows from competing for the same part of the cache.
        padding = 0 if engine.scheme.runge_kutta else 8
        self.state = np.empty((course.levels, engine.size, width + padding))[..., :width]
        self.stride = min(stride or self._longest_stride(), course.timetable.page_length)
        lengths = [self.stride << level for level in levels]
        drawn = [0 if engine.draws_inside else length for length in lengths]
        self.normals = [np.zeros((length, step.normals.size, width)) for length in drawn]
        self.uniforms = np.full((drawn[-1], step.uniforms.size, width), 0.5)
        self.schedule = [np.empty((length, course.timetable.width)) for length in lengths]
        self._calls: dict[int, tuple[list[tuple[Call, int]], list[Call]]] = {}
        self._endings = [self._ending(level) for level in levels]
        self._first_draws = np.full((4, width), 0.5)
        random = not engine.scheme.runge_kutta and (step.chances or step.exits)
        self._starter = filler("uniform", self._first_draws) if random else None

    def field(self, name: str) -> Array:
        return self.state[:, self.engine.rows[name]]

    def _longest_stride(self) -> int:
        course, step = self.course, self.engine.step
        most = LONGEST_CALL / (max(course.step_seconds, 1e-12) * self.width)  # a step may be empty
        draws = (step.normals.size + step.uniforms.size) * self.width << (course.levels - 1)
        if draws and not self.engine.draws_inside:
            most = min(most, DRAW_DOUBLES / draws)
        if step.system.stops:
            most = min(most, max(len(course.mesh) / 16, 4))
        return 1 << (max(int(min(most, 2 * len(course.mesh))), 1).bit_length() - 1)

    def walk(self, first_path: int) -> Iterator[int]:
        """Yields the number of mesh steps taken, from 0, until no path runs. Then `finish`."""
        course, table, stops = self.course, self.course.timetable, self.field("stop")
        self._start(first_path)
        yield 0
        page: list[Array] = []
        for done in range(0, len(course.mesh) - 1, self.stride):
            count = min(self.stride, len(course.mesh) - 1 - done)
            number, offset = divmod(done, table.page_length)
            page = page if offset else table.page(number)
            for level, rows in enumerate(page):
                self.schedule[level][: count << level] = rows[offset << level :][: count << level]
            if count not in self._calls:
                self._calls[count] = self._bound(count)
            fillers, advances = self._calls[count]
            for fill, draws in fillers:
                fill.seek(course.seed, first_path, (done * draws << (course.levels - 1)) % 2**32)
                fill()
            for level in reversed(range(course.levels - 1)):
                finer = self.normals[level + 1]
                np.add(finer[::2], finer[1::2], out=self.normals[level])
            for advance in advances:
                if self.engine.draws_inside:
                    advance.seek(course.seed, first_path, done)
                advance()
            yield done + count
            if stops.size and stops.all():
                return

    def finish(self) -> None:
        """Plays the events that are still owed, and pays what the horizon brings."""
        for level, (play, close) in enumerate(self._endings):
            if play:
                self._catch_up(level, play)
            close()

    def _catch_up(self, level: int, play: Call) -> None:
        for _ in range(MOST_ROUNDS):
            if not self._owing(level).any():
                return
            play()
        self.field("paid")[level, 0, self._owing(level)] = np.inf  # the events never end

    def _owing(self, level: int) -> NDArray[np.bool_]:
        running = ~self.field("stop")[level].any(0) & np.isfinite(self.field("paid")[level, 0])
        owing: NDArray[np.bool_] = running & (self.field("owed")[level, 0] > 0)
        return owing

    def _start(self, first_path: int) -> None:
        self.state[:] = 0
        self.field("x")[:] = self.course.problem.start[:, None]
        draws = self._first_draws
        if self._starter:
            self._starter.seek(self.course.seed, first_path, FIRST_DRAWS)
            self._starter()
        self.field("luck")[:] = draws[0]
        if self.engine.step.chances:
            self.field("clock")[:] = -np.log(draws[1])
            self.field("stream")[:] = np.ceil(draws[2:] * (np.array(MODULI)[:, None] - 1))

    def _bound(self, count: int) -> tuple[list[tuple[Call, int]], list[Call]]:
        """For so many mesh steps: the generators, each with its draws a step, and the levels."""
        finest = count << (self.course.levels - 1)
        sources: dict[Role, Array] = {"normal": self.normals[-1], "uniform": self.uniforms}
        wanted = {} if self.engine.scheme.runge_kutta else sources
        fillers = [(filler(r, a[:finest]), a.shape[1]) for r, a in wanted.items() if a.size]
        advances = []
        for level, rounds in enumerate(self.course.rounds):
            moves = np.append(np.zeros(rounds - 1), 1.0)
            advances.append(self._advance(level, self.schedule[level][: count << level], moves))
        return fillers, advances

    def _advance(self, level: int, rows: Array, moves: Array) -> Call:
        course, compiled, steps = self.course, self.engine.advance, len(rows)
        settings = np.empty((len(moves), 1, 3))
        settings[:] = 0, course.caution, course.anchor
        settings[:, 0, 0] = moves
        state = self.state[level].T
        if self.engine.draws_inside:
            lanes = math.gcd(self.width, LANES)
            state = state.reshape(-1, 1, lanes, self.engine.size)
            counts, draws, rows = (len(state), steps, lanes), [], rows[:, None]
        else:
            uniforms = self.uniforms[:: 1 << (course.levels - 1 - level)]
            draws = [a[:steps, None].mT for a in (self.normals[level], uniforms)]
            counts, rows = (steps, len(moves), self.width), rows[:, None, None]
        inputs = [state, settings, *draws, compiled.program.constants, rows]
        return compiled.kernel.bind(counts, inputs, [state], compiled.program.table)

    def _ending(self, level: int) -> tuple[Call | None, Call]:
        program, state = self.engine.finish.program, self.state[level].T
        inputs = [state, program.constants, self.course.closing_row]
        close = self.engine.finish.kernel.bind((self.width,), inputs, [state], program.table)
        if not self.engine.step.chances:
            return None, close
        return self._advance(level, self.course.catching_up_row[None], np.zeros(1)), close
