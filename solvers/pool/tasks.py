"""How a task travels to a worker of any kind, and how its outcome comes back."""

from __future__ import annotations

import math
import os
import pickle
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_in_worker = ContextVar("in_worker", default=False)


class WorkerLost(RuntimeError):
    """The outcome of a task under which one worker after another died."""

    def __str__(self) -> str:
        return "its worker died each time that it was tried, perhaps for lack of memory"


def available_cores() -> int:
    """A worker has one, since the others have workers of their own."""
    if _in_worker.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _quota()))


@cache
def _quota() -> float:
    """A container sees all of its host's cores, and may use only so many."""
    try:
        allowed, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return math.inf
    return allowed / period


def attempt(work: Callable[[Task], Result], task: Task) -> Result | Exception:
    try:
        return work(task)
    except Exception as error:
        return error


def order_for(work: Callable[[Task], Any], task: Task) -> bytes:
    return pickle.dumps((work, task))


def carry_out(order: bytes) -> bytes:
    """In a worker. The reply holds the outcome, and the warnings on the way to it."""

    def run(order: bytes) -> bytes:
        work, task = pickle.loads(order)
        return pickle.dumps(work(task))

    _in_worker.set(True)
    with warnings.catch_warnings(record=True) as caught:
        outcome = attempt(run, order)
    if isinstance(outcome, Exception):
        outcome = _portable(outcome)
    return pickle.dumps((outcome, [(str(w.message), w.category) for w in caught]))


def _portable(error: Exception) -> bytes:
    try:
        pickle.loads(pickled := pickle.dumps(error))
    except Exception:
        return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    return pickled


def outcome_of(reply: bytes) -> Any:
    outcome, caught = pickle.loads(reply)
    for message, category in caught:
        warnings.warn(message, category, stacklevel=2)
    return pickle.loads(outcome)
