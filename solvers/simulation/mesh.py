"""The times that paths step through, and what the kernels are told about each step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.compiler.timing import breakpoints, varies_in_time
from dslc.dsl.arrays import Array
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.simulation.schedule import Schedule
from dslc.solvers.simulation.symbols import ARRIVAL, LATE, SPREAD, STEP, WEIGHT, WINDOW

ENDLESS_GRADING = 2.0  # the last step is 1 + 2 * this times as long as the first
UNEVEN_GRADING = 0.137  # keeps the steps out of tune with anything periodic in time
NUDGE = 1e-12  # relative; puts the ends of a step on its own side of a breakpoint
PAGE_DOUBLES, PAGE_STEPS, KEPT_DOUBLES = 2**19, 2**13, 2**23


def is_timed(problem: Problem) -> bool:
    return problem.remember("varies in time", lambda: varies_in_time(problem))


def graded_mesh(
    problem: Problem, crowds: Sequence[Array], dates: Sequence[float], end: float, steps: int
) -> Array:
    """About this many steps, none across a date. Each crowd of times draws a share of them."""
    start, share = problem.start_time, np.linspace(0, 1, 257)
    if end <= start:
        return np.array([start])
    grading = ENDLESS_GRADING if problem.is_endless else UNEVEN_GRADING * is_timed(problem)
    even = start + (end - start) * share * (1 + grading * share) / (1 + grading)
    inner = (_between(crowd, start, end) for crowd in (even, *crowds))
    spacings = [np.concatenate([[start], crowd, [end]]) for crowd in inner if len(crowd)]
    times = np.unique(np.concatenate(spacings))
    share = np.mean([np.interp(times, s, np.linspace(0, 1, len(s))) for s in spacings], axis=0)
    breaks = breakpoints(problem)
    cuts = _between(np.append(breaks, _apart(np.asarray(dates), breaks)), start, end)
    cuts = np.concatenate([[start], cuts, [end]])
    places = np.interp(cuts, times, share)
    counts = np.maximum(np.ceil(np.diff(places) * steps - 1e-6), 1).astype(int)
    firsts = np.append(0, np.cumsum(counts))
    mesh = np.interp(np.interp(np.arange(firsts[-1] + 1), firsts, places), share, times)
    mesh[firsts] = cuts
    return np.asarray(mesh)


def _between(times: Array, start: float, end: float) -> Array:
    margin = NUDGE * 10 * end
    return np.unique(times[(times > start + margin) & (times < end - margin)])


def _apart(dates: Array, breaks: Array) -> Array:
    """Without those that differ from a breakpoint by rounding alone."""
    return np.asarray(dates[~_is_at(dates, breaks)])


def _is_at(times: Array, breaks: Array) -> NDArray[np.bool_]:
    before, after = (np.searchsorted(breaks, times * (1 + side * NUDGE)) for side in (-1, 1))
    return np.asarray(after > before)


def halved(mesh: Array, times: int) -> Array:
    """Every step cut in two, so many times over."""
    inner = mesh[:-1, None] + np.diff(mesh)[:, None] * (np.arange(2**times) / 2**times)
    return np.append(inner, mesh[-1])


def windows(times: Array, before: Array, after: Array, length: float) -> Array:
    """For each time, the span whose dates fall due then, from the steps on either side of it."""
    slack = NUDGE * (times + length) + 1e-300
    return np.stack([times - before / 2 - slack, times + after / 2 + slack], axis=1)


class Timetable:
    """A program's schedule on a mesh and its halvings, made a page at a time as paths get there."""

    def __init__(self, problem: Problem, schedule: Schedule, mesh: Array, levels: int) -> None:
        self.problem, self.schedule, self.mesh, self.levels = problem, schedule, mesh, levels
        self.width = schedule.width
        steps = min(PAGE_STEPS, max(PAGE_DOUBLES // max(self.width, 1), 2**levels))
        self.page_length = 2 ** (steps.bit_length() - levels)  # in steps of the mesh
        self._pages: dict[int, list[Array]] = {}

    def page(self, number: int) -> list[Array]:
        """For each level, a row for each of its steps."""
        if (rows := self._pages.get(number)) is None:
            rows = self._scheduled(number * self.page_length)
            if len(self._pages) * self.page_length * 2**self.levels * self.width < KEPT_DOUBLES:
                self._pages[number] = rows
        return rows

    def last_row(self, program: Program) -> Array:
        """At the end of the mesh, where no step follows."""
        before = np.diff(self.mesh)[-1:].sum() / 2 ** (self.levels - 1)
        values = self._values(self.mesh[-1:], np.zeros(1), np.array([before]), 1)
        return program.schedule(values).flatten()

    def _scheduled(self, first: int) -> list[Array]:
        mesh = self.mesh[first : first + self.page_length + 1]
        previous = mesh[0] - self.mesh[max(first - 1, 0)]
        values = []
        for level in range(self.levels):
            times = halved(mesh, level)
            steps = np.diff(times)
            before = np.append(previous / 2**level, steps[:-1])
            values.append(self._values(times[:-1], steps, before, 2 ** (self.levels - 1 - level)))
        rows = self.schedule.rows({s: np.concatenate([v[s] for v in values]) for s in values[0]})
        return np.split(rows, np.cumsum([len(v[STEP]) for v in values])[:-1])

    def _nudge(self, times: Array, steps: Array) -> Array:
        at_break = _is_at(times, breakpoints(self.problem))
        return np.minimum(np.where(at_break, NUDGE, 5e-16) * times, steps / 4)

    def _values(self, times: Array, steps: Array, before: Array, summed: int) -> dict[Node, Array]:
        """Each step's draws are the sum of `summed` standard normals."""
        start, length = self.mesh[0], self.mesh[-1] - self.mesh[0]
        ends = times + steps
        passed = times - start
        late = passed >= length / 2
        with np.errstate(over="ignore"):
            weight = np.exp(-float(self.problem.discount) * passed)
        return {
            TIME: times + self._nudge(times, steps),
            STEP: steps,
            ARRIVAL: ends - self._nudge(ends, steps),
            SPREAD: np.sqrt(steps / summed),
            WEIGHT: weight,
            WINDOW: windows(times, before, steps, length),
            LATE: np.stack([(passed >= length / 4) & ~late, late], axis=1) * 1.0,
        }
