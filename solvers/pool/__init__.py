"""Runs tasks in this process, in local processes or on a Dask cluster, with the same results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from numbers import Integral
from typing import Protocol, TypeVar

from dslc.dsl.errors import ModelError
from dslc.solvers.pool.gradual import Gradual
from dslc.solvers.pool.processes import Processes
from dslc.solvers.pool.tasks import WorkerLost, attempt, available_cores

__all__ = ["Pool", "WorkerLost", "available_cores", "finished", "opened"]

Task = TypeVar("Task")
Result = TypeVar("Result")


class Pool(Protocol):
    size: int  # how many tasks run at once

    def finished(
        self, work: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[int, Result | Exception]]:
        """As the function `finished`. Tasks are drawn only as workers become free for them."""

    def close(self) -> None:
        """Abandons whatever still runs."""


class _Here:
    size = 1

    def finished(
        self, work: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[int, Result | Exception]]:
        return enumerate(attempt(work, task) for task in tasks)

    def close(self) -> None:
        pass


def opened(
    jobs: int | None = None, cluster: str | None = None, tasks: int | None = None
) -> AbstractContextManager[Pool]:
    """Workers that serve several rounds of tasks. Local ones start when first needed.

    By default there is one for each core, but no more than `tasks`.
    """
    if jobs is not None and (not isinstance(jobs, Integral) or jobs < 1):
        raise ModelError(f"`jobs` is a whole number from 1 up, not `{jobs}`")
    if cluster is not None:
        if jobs is not None:
            raise ModelError("give `jobs` or `cluster`, not both: a cluster has its own workers")
        from dslc.solvers.pool.cluster import Cluster

        return closing(Cluster(cluster))
    size = jobs or min(available_cores(), tasks or available_cores())
    if size == 1:
        return closing(_Here())
    return closing(Processes(size)) if jobs else closing(Gradual(size))


def finished(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Iterator[tuple[int, Result | Exception]]:
    """Each task's position and outcome, as it finishes: its result, or the exception it raised.

    `work` is a function of an importable module, and tasks and results pickle. A task whose worker
    dies is tried again, and has the outcome WorkerLost if it keeps killing workers.
    """
    tasks = list(tasks)
    with opened(jobs, cluster, len(tasks)) as pool:
        yield from pool.finished(work, tasks)
