"""Solves one point of a sweep, in whichever process."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.settings import with_settings
from dslc.solvers import driver
from dslc.solvers.solution import Solution
from dslc.sweeps.lattice import Value, settings_at
from dslc.sweeps.rows import Row


@dataclass(frozen=True)
class Study:
    """What the points share."""

    model: Model
    formulas: Mapping[str, str]  # settings as they were written, which may read swept params
    job: driver.Job

    def model_at(self, point: Mapping[str, Value]) -> Model:
        return with_settings(self.model, {**self.formulas, **settings_at(self.model, point)})


@dataclass(frozen=True)
class Task:
    """Pickled parts are opened once in each process, and alike in all."""

    study: bytes
    point: Mapping[str, Value]
    warm: bytes | None = None
    lends: bool = False  # its solution is wanted, as a warm start


def solved(task: Task) -> tuple[Row, bytes | None]:
    study: Study = _opened(task.study)
    solution = _solution(study.model_at(task.point), study.job, task.warm and _opened(task.warm))
    lends = task.lends and solution.status != "failed" and solution.result.policy is not None
    return Row.of(task.point, solution), pickle.dumps(solution) if lends else None


def _solution(model: Model, job: driver.Job, warm: Any) -> Solution:
    """A warm start that leads nowhere, or does not fit, gives way to a cold one."""
    if warm:
        try:
            if (solution := _whole(model, replace(job, warm=warm))).status != "failed":
                return solution
        except ModelError:
            pass
    return _whole(model, job)


def _whole(model: Model, job: driver.Job) -> Solution:
    solution = driver.solve(model, job)
    if solution.result.details.get("interrupted"):  # some solvers return what they have on Ctrl-C
        raise KeyboardInterrupt
    return solution


@lru_cache(maxsize=8)
def _opened(pickled: bytes) -> Any:
    return pickle.loads(pickled)
