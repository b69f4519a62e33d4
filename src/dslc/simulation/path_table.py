"""Simulated paths as CSV: a row for each path and time, up to the path's end."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dslc.arguments import FilePath
from dslc.compiler.problem import Problem
from dslc.dsl.model import component_names
from dslc.sheets import csv_text, distinct
from dslc.solvers import simulation
from dslc.solvers.storage import replacing

BLOCK = 64  # paths in memory at once


def write_paths(path: FilePath, problem: Problem, costs: simulation.Simulation, count: int) -> None:
    names = ["t", *problem.state_names, *component_names(problem.model.controls)]
    number, total, stopped = (distinct(title, names) for title in ("path", "total", "stopped"))
    with replacing(path) as file:
        file.write(csv_text([[number, *names, total, stopped]]).encode())
        for first in range(0, count, BLOCK):
            paths = simulation.paths_of(costs, range(first, min(first + BLOCK, count)))
            for i in range(len(paths.states)):
                file.write(csv_text(_rows(paths, i, first + i + 1, problem.sign)).encode())


def _rows(paths: simulation.Paths, i: int, number: int, sign: float) -> Iterator[list[Any]]:
    times, end = np.minimum(paths.times, paths.stop_times[i]), paths.stop_times[i]
    totals = sign * paths.costs[i] + 0.0
    table = np.column_stack([times, paths.states[i], paths.controls[i], totals])
    for time, *row in table[:-1][times[:-1] < end].tolist():
        yield [number, _tidy(time), *row, 0]
    # A control need not be defined at the end, where it no longer acts.
    time, *last = [cell if math.isfinite(cell) else None for cell in table[-1].tolist()]
    yield [number, _tidy(time), *last, int(math.isfinite(end))]


def _tidy(time: float | None) -> str:
    return f"{time:.13g}"
