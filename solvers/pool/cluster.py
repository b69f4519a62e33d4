"""Workers on a Dask cluster."""

from __future__ import annotations

import logging
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from importlib import metadata
from itertools import islice
from typing import Any

from dslc.dsl.errors import ModelError, require_extra
from dslc.solvers.pool.tasks import Task, WorkerLost, carry_out, order_for, outcome_of

CONNECTING_SECONDS, JOINING_SECONDS = 5, 30


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client = _connected(address)
        try:
            self.size = self._checked_threads()
            self._check_versions()
        except BaseException:
            self.close()
            raise

    def finished(
        self, work: Callable[[Task], Any], tasks: Iterable[Task]
    ) -> Iterator[tuple[int, Any]]:
        waiting = enumerate(tasks)
        running: dict[Any, int] = {}
        arrivals = queue.SimpleQueue[Any]()
        try:
            while True:
                for index, task in islice(waiting, max(2 * self.size - len(running), 0)):
                    future = self._client.submit(carry_out, order_for(work, task), pure=False)
                    running[future] = index
                    future.add_done_callback(arrivals.put)
                if not running:
                    return
                future = self._next(arrivals)
                yield running.pop(future), self._outcome(future)
        except (CancelledError, OSError):
            raise ModelError(f"the scheduler at {self._address} no longer answers") from None

    def close(self) -> None:
        # Where the scheduler has gone, Dask logs a traceback for giving up on it.
        (log := logging.getLogger("distributed.client")).addFilter(_nothing)
        try:
            self._client.close()
        finally:
            log.removeFilter(_nothing)

    def _next(self, arrivals: queue.SimpleQueue[Any]) -> Any:
        """Dask itself would wait for ever once the last worker has gone."""
        while True:
            try:
                return arrivals.get(timeout=CONNECTING_SECONDS)
            except queue.Empty:
                self.size = self._checked_threads()

    def _outcome(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            return outcome_of(future.result())
        except KilledWorker:
            return WorkerLost()

    def _check_versions(self) -> None:
        own, hint = metadata.version("dslc"), "install the same dslc on every machine"
        try:
            found = {self._client.run_on_scheduler(metadata.version, "dslc")}
            found |= set(self._client.run(metadata.version, "dslc").values())
        except metadata.PackageNotFoundError:
            raise ModelError(f"the cluster at {self._address} lacks dslc", hint=hint) from None
        for other in found - {own}:
            message = f"the cluster at {self._address} has dslc {other}, and this is {own}"
            raise ModelError(message, hint=hint)

    def _checked_threads(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=JOINING_SECONDS)
        except TimeoutError:
            hint = f"start one with `dask worker {self._address} --nthreads 1`"
            raise ModelError(f"the cluster at {self._address} has no workers", hint=hint) from None
        return int(sum(self._client.nthreads().values())) or 1


def _nothing(record: logging.LogRecord) -> bool:
    return False


def _connected(address: str) -> Any:
    require_extra("distributed", "cluster", "a cluster")
    from distributed import Client

    if not isinstance(address, str) or not address.strip():  # Dask would start a cluster of its own
        raise ModelError("a cluster is a scheduler's address, such as tcp://127.0.0.1:8786")
    try:
        return Client(address.strip(), timeout=CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        hint = "`dask scheduler` starts one, and prints its address"
        raise ModelError(f"no Dask scheduler answers at {address}: {error}", hint=hint) from None
