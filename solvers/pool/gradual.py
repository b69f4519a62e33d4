"""The default pool: this process works until its workers are up, so a short job starts none."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from dslc.solvers.pool.processes import POLL_SECONDS, Processes
from dslc.solvers.pool.tasks import Task, attempt

ALONE_SECONDS = 0.5  # about as long as a worker takes to start


class Gradual:
    def __init__(self, size: int) -> None:
        self.size = size
        self._processes = Processes(size)
        self._foreman = ThreadPoolExecutor(1)  # serves the workers while this thread is busy
        self._alone_until = time.monotonic() + ALONE_SECONDS
        self._starting: list[Future[Any]] = []

    def finished(
        self, work: Callable[[Task], Any], tasks: Iterable[Task]
    ) -> Iterator[tuple[int, Any]]:
        waiting, arrivals = _Shared(enumerate(tasks)), queue.SimpleQueue[tuple[int, Any] | None]()
        retired: Future[None] = Future()

        def room() -> int:
            return 2 * self.size if retired.done() else self.size - 1

        def delegate() -> None:
            try:
                if self._await_workers(work, retired):
                    for arrival in self._processes.numbered(work, waiting, room):
                        arrivals.put(arrival)
            finally:
                arrivals.put(None)

        foreman = self._foreman.submit(delegate)
        try:
            while not self._is_up and (numbered := next(waiting, None)):
                yield numbered[0], attempt(work, numbered[1])
        finally:
            retired.set_result(None)
        while True:
            with suppress(queue.Empty):
                if (arrival := arrivals.get(timeout=POLL_SECONDS)) is None:
                    return foreman.result()
                yield arrival

    def close(self) -> None:
        self._processes.close()
        self._foreman.shutdown(wait=False)

    @property
    def _is_up(self) -> bool:
        return any(worker.done() for worker in self._starting)

    def _await_workers(self, work: Callable[[Task], Any], retired: Future[None]) -> bool:
        if not self._starting:
            if wait([retired], max(self._alone_until - time.monotonic(), 0)).done:
                return False
            self._starting = self._processes.start(work)
        wait([retired, *self._starting], return_when=FIRST_COMPLETED)
        return self._is_up


class _Shared:
    """An iterator that two threads may draw from."""

    def __init__(self, items: Iterator[tuple[int, Any]]) -> None:
        self._items, self._lock = items, threading.Lock()

    def __iter__(self) -> _Shared:
        return self

    def __next__(self) -> tuple[int, Any]:
        with self._lock:
            return next(self._items)
