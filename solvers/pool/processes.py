"""Local workers: fresh interpreters that read orders from a pipe and write replies to another.

Unlike those of `multiprocessing`, they never import the user's script, so it needs no guard, and
the death of one does not break the others.
"""

from __future__ import annotations

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any

from dslc.solvers.pool.tasks import Task, WorkerLost, carry_out, order_for, outcome_of

TRIES = 2
POLL_SECONDS = 0.2  # on Windows, only a wait with a limit lets Ctrl-C through
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Processes:
    """A thread minds each worker."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._minders = ThreadPoolExecutor(size)
        self._own = threading.local()
        self._lock = threading.Lock()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def finished(
        self, work: Callable[[Task], Any], tasks: Iterable[Task]
    ) -> Iterator[tuple[int, Any]]:
        return self.numbered(work, enumerate(tasks), lambda: 2 * self.size)

    def start(self, work: Callable[[Task], Any]) -> list[Future[Any]]:
        """Has every worker import what the work needs."""
        return [
            self._minders.submit(self._reply, order_for(callable, work)) for _ in range(self.size)
        ]

    def numbered(
        self,
        work: Callable[[Task], Any],
        waiting: Iterator[tuple[int, Task]],
        room: Callable[[], int],
    ) -> Iterator[tuple[int, Any]]:
        """`room` says how many tasks may be out at once."""
        running: dict[Future[bytes | None], int] = {}
        while True:
            for index, task in islice(waiting, room() - len(running)):
                running[self._minders.submit(self._reply, order_for(work, task))] = index
            if not running:
                return
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                reply = future.result()
                yield running.pop(future), WorkerLost() if reply is None else outcome_of(reply)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.kill()
        self._minders.shutdown(cancel_futures=True)
        for worker in self._workers:
            with suppress(OSError), worker:  # closes its pipes
                pass

    def _reply(self, order: bytes) -> bytes | None:
        for _ in range(TRIES):
            worker = vars(self._own).pop("worker", None) or self._started()
            assert worker.stdin and worker.stdout
            try:
                pickle.dump(order, worker.stdin)
                worker.stdin.flush()
                reply: bytes = pickle.load(worker.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                worker.kill()
            else:
                self._own.worker = worker
                return reply
        return None

    def _started(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise InterruptedError
            worker = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
            )
            self._workers.append(worker)
            return worker


def serve() -> None:
    """A worker's life, which ends with its parent's even in the middle of a task."""
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a task prints must not mix with the replies
    gc.set_threshold(200_000)

    def listen() -> None:
        try:
            while True:
                orders.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            pickle.dump(carry_out(orders.get()), replies)
            replies.flush()
    os._exit(0)
