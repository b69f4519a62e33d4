"""Runs many paths, on this machine's cores or on a pool of workers.

Paths are cut into batches, tasks and groups by their numbers alone, and merged in that order, so
no figure depends on where they ran.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice

import numpy as np

from dslc.dsl.errors import ModelError
from dslc.solvers.interface import Progress
from dslc.solvers.pool import Pool, WorkerLost, available_cores
from dslc.solvers.simulation.batch import LANES, Batch, Course
from dslc.solvers.simulation.packing import packed, unpacked
from dslc.solvers.simulation.tally import Score, Tally, tally_of

# Seconds of work: below which a thread, or a worker, is not worth waking; and the most to send one.
TASK_SECONDS, GROUP_SECONDS, ORDER_SECONDS = 1e-3, 0.05, 2.0


@dataclass(frozen=True)
class Workers:
    """A pool takes the runs that are long enough to share out, and threads take the rest."""

    threads: int | None = None
    pool: Pool | None = None


@dataclass(frozen=True, eq=False)
class _Run:
    course: Course
    score: Score
    width: int

    @cached_property
    def task_length(self) -> int:
        return self.width * max(int(TASK_SECONDS / (self.course.path_seconds * self.width)), 1)

    @cached_property
    def group_tasks(self) -> int:
        return max(int(GROUP_SECONDS / (self.course.path_seconds * self.task_length)), 1)


def run_paths(
    course: Course, score: Score, paths: range, workers: Workers, progress: Progress
) -> Tally:
    run = _Run(course, score, _batch_width(course, len(paths)))

    def report(done: int) -> None:
        progress(f"simulating {len(paths):,} paths", done / len(paths))

    if workers.pool and len(paths) > 2 * run.task_length * run.group_tasks:
        return _sum(_groups_elsewhere(run, paths, workers.pool, report))
    with closing(_tasks(run, paths, workers.threads or available_cores(), report)) as tallies:
        return _sum(_grouped(tallies, run.group_tasks))


def _batch_width(course: Course, count: int) -> int:
    """Wide where paths are short, so that Python's share of the time stays small."""
    if course.engine.scheme.runge_kutta:
        return 1
    widest = 16 * LANES if course.engine.draws_inside or course.steps <= 32 else 2 * LANES
    width = min(widest, 2**18 / course.engine.size, max(0.02 / course.path_seconds, LANES))
    width = 1 << max(int(width).bit_length() - 1, 6)
    if count <= width:
        return min(width, 1 << max((count - 1).bit_length(), 6))
    # The narrowest width that needs no more batches, counted in pairs, keeps the cores even.
    unit, batches = min(width, LANES), 2 * math.ceil(count / width / 2)
    return unit * math.ceil(count / batches / unit)


def _sum(tallies: Iterable[Tally]) -> Tally:
    with np.errstate(all="ignore"):
        rest = iter(tallies)
        return sum(rest, next(rest))


def _grouped(tallies: Iterator[Tally], size: int) -> Iterator[Tally]:
    return (_sum(chain([first], islice(tallies, size - 1))) for first in tallies)


def _tasks(
    run: _Run, paths: range, threads: int, report: Callable[[int], None]
) -> Generator[Tally, None, None]:
    firsts, own, cancelled = paths[:: run.task_length], threading.local(), threading.Event()

    def walked(course: Course, first: int) -> tuple[Batch, int]:
        batches = vars(own).setdefault("batches", {})
        if course not in batches:
            batches[course] = Batch(course, run.width)
        for steps in batches[course].walk(first):  # noqa: B007
            if cancelled.is_set():
                raise InterruptedError
        batches[course].finish()
        return batches[course], steps

    def tallied(first: int) -> Tally:
        (batch, steps), rival = walked(run.course, first), run.score.rival
        against = rival.score.yields(walked(rival.course, first)[0]) if rival else None
        count = min(run.width, paths.stop - first)
        return tally_of(batch, run.score, first, count, steps, against)

    def task(first: int) -> Tally:
        return _sum(map(tallied, range(first, min(first + run.task_length, paths.stop), run.width)))

    with closing(_in_order(task, firsts, min(threads, len(firsts)), cancelled)) as tallies:
        for first, tally in zip(firsts, tallies, strict=True):
            report(first + tally.count - paths.start)
            yield tally


def _in_order(
    task: Callable[[int], Tally], firsts: range, threads: int, cancelled: threading.Event
) -> Generator[Tally, None, None]:
    """This thread works too. Few tasks run ahead, so that memory does not grow with the paths."""
    if threads == 1:
        yield from map(task, firsts)
        return
    pending: deque[tuple[int, Future[Tally]]] = deque()
    taken: dict[int, Tally] = {}

    def oldest() -> Tally:
        for first, future in pending:
            if pending[0][1].done():
                break
            if first not in taken and future.cancel():
                taken[first] = task(first)
        first, future = pending.popleft()
        return taken.pop(first) if first in taken else future.result()

    with ThreadPoolExecutor(threads - 1) as pool:
        try:
            for first in firsts:
                pending.append((first, pool.submit(task, first)))
                if len(pending) > 8 * threads:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            cancelled.set()


def _groups_elsewhere(
    run: _Run, paths: range, pool: Pool, report: Callable[[int], None]
) -> Iterator[Tally]:
    group = run.task_length * run.group_tasks
    most = ORDER_SECONDS / (group * run.course.path_seconds)
    length = group * max(int(min(len(paths) / group / (4 * pool.size), most)), 1)
    parcel = packed(run)
    orders = ((parcel, paths[i : i + length]) for i in range(0, len(paths), length))
    early: dict[int, list[Tally]] = {}
    turn = 0
    for index, outcome in pool.finished(_groups, orders):
        if isinstance(outcome, WorkerLost):
            raise ModelError(f"some of the paths could not be run: {outcome}")
        if isinstance(outcome, Exception):
            raise outcome
        early[index] = outcome
        while turn in early:
            yield from early.pop(turn)
            turn += 1
        report(min(length * (turn + len(early)), len(paths)))


def _groups(order: tuple[bytes, range]) -> list[Tally]:
    """In a worker."""
    run = _opened(order[0])
    return list(_grouped(_tasks(run, order[1], 1, lambda done: None), run.group_tasks))


@lru_cache(maxsize=2)
def _opened(parcel: bytes) -> _Run:
    run: _Run = unpacked(parcel)
    return run
