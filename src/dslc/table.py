"""`dslc eval`: a solution's value, policy and stop flag over a lattice of points."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, closest
from dslc.sheets import csv_text, distinct
from dslc.solvers.solution import Solution

MOST_ROWS, MOST_CELLS = 1_000_000, 50_000_000


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Array]
    swept: tuple[str, ...]

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*(column.tolist() for column in self.columns.values()), strict=True))

    def to_dict(self) -> dict[str, Any]:
        def plain(cell: float) -> float | None:
            return cell if math.isfinite(cell) else None

        rows = [dict(zip(self.columns, map(plain, row), strict=True)) for row in self.rows()]
        return {"columns": list(self.columns), "rows": rows}

    def to_csv(self) -> str:
        return csv_text([self.columns, *self.rows()])


def tabulate(
    solution: Solution, at: Mapping[str, str], over: Mapping[str, str], failed: Sequence[str]
) -> Table:
    """Whatever is in neither `at` nor `over` stays at its start."""
    problem = solution.problem
    names = ["t", *problem.state_names]
    point = np.array([problem.start_time, *problem.start])
    for name in at.keys() & over.keys():
        raise ModelError(f"`{name}` is in both --at and --over")
    for name, text in at.items():
        places, values = _places(name, names), _numbers(text.strip("[] ").split(","), text)
        if len(values) not in (1, len(places)):
            raise ModelError(f"`{name}` takes {len(places)} of these numbers, not {len(values)}")
        point[places] = values
    axes: dict[int, Array] = {}
    for name, text in over.items():
        axes[_place(name, names)] = _ticks(text)
        if math.prod(map(len, axes.values())) > MOST_ROWS:
            raise ModelError(f"the table is past the limit of {MOST_ROWS:,} rows")
    count = math.prod(map(len, axes.values()))
    if count * (len(names) + problem.u.size) > MOST_CELLS:
        raise ModelError(f"the table is past the limit of {MOST_CELLS:,} cells")
    points = np.tile(point, (count, 1))
    for place, ticks in zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True):
        points[:, place] = ticks.ravel()
    where = points[:, 0], points[:, 1:], failed
    columns = dict(zip(names, points.T, strict=True))
    columns |= zip(problem.control_names, solution.policy(*where).T, strict=True)
    for title, found in (("value", solution.value(*where)), ("stop", solution.stop(*where))):
        columns[distinct(title, columns)] = found
    return Table(columns, tuple(names[place] for place in axes))


def _places(name: str, names: list[str]) -> list[int]:
    name = name.replace(" ", "")
    if places := [i for i, own in enumerate(names) if name in (own, own.partition("[")[0])]:
        return places
    raise ModelError(f"`{name}` is not t or a state", hint=closest(name, names))


def _place(name: str, names: list[str]) -> int:
    first, *others = _places(name, names)
    if others:
        raise ModelError(f"`{name}` is a vector", hint=f"go over one component: `{names[first]}`")
    return first


def _numbers(parts: list[str], text: str) -> Array:
    try:
        return np.array([float(part.replace("−", "-")) for part in parts])
    except ValueError:
        hint = "write a number, a list such as 1,2,5, or FIRST:LAST:COUNT"
        raise ModelError(f"cannot read `{text}`", hint=hint) from None


def _ticks(text: str) -> Array:
    if ":" not in text:
        return _numbers(text.strip("[] ").split(","), text)
    ends = _numbers(text.split(":"), text)
    if (
        len(ends) != 3
        or not np.isfinite(ends).all()
        or ends[2] % 1
        or not 1 <= ends[2] <= MOST_ROWS
    ):
        raise ModelError(f"`{text}` is not FIRST:LAST:COUNT, with a count from 1 to {MOST_ROWS:,}")
    return np.linspace(ends[0], ends[1], int(ends[2]))
