"""Figures for `--plot` and for reports."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dslc.dsl.errors import ModelError
from dslc.plots import fields
from dslc.plots.figures import STOP_COLOURS, Panel, model_name, save_figure
from dslc.plots.paths import path_panels, sample
from dslc.plots.slices import Slices
from dslc.solvers.solution import Solution
from dslc.solvers.summary import with_bar

if TYPE_CHECKING:
    from dslc.simulation import Statistics
    from dslc.table import Table

__all__ = [
    "Panel",
    "model_name",
    "plot_solution",
    "plot_statistics",
    "plot_table",
    "save_figure",
    "solution_panels",
]

MOST_CONTROLS, FEW_POINTS = 6, 30


def solution_panels(solution: Solution, seed: int, full: bool) -> dict[str, list[Panel]]:
    """By topic. Unless `full`, few enough for one figure."""
    paths = sample(solution.problem, solution.policy_for(solution.problem), seed)
    slices = Slices(solution, paths)
    return {
        "Value and policy": [
            *fields.value_panels(slices, maps=full),
            *fields.policy_panels(slices, most=4 if full else 1, maps=full),
            *fields.stop_panels(slices, maps=full),
        ],
        "Paths": list(path_panels(paths, *((9, 4) if full else (4, 2)))),
        "Training": list(_history_panels(solution)),
    }


def _history_panels(solution: Solution) -> Iterator[Panel]:
    if history := solution.result.details.get("history"):
        yield partial(_draw_history, history)


def _draw_history(history: dict[str, list[float]], axes: Any) -> None:
    axes.semilogy(history["seconds"], history["loss"])
    axes.set(title="training loss", xlabel="seconds")


def plot_solution(solution: Solution, path: Path, seed: int) -> None:
    """Value and policy along one state, where it stops, and the paths that it leads to."""
    panels = [panel for own in solution_panels(solution, seed, False).values() for panel in own]
    value = with_bar(solution.start_value, solution.error)
    verdict = f"value {value}, {solution.status} ({solution.solver})"
    save_figure(panels, f"{model_name(solution.problem)}: {verdict}", path)


def plot_statistics(found: Statistics, path: Path, seed: int) -> None:
    def quantiles(axes: Any) -> None:
        axes.plot(list(found.quantiles.values()), list(found.quantiles), "o-")
        axes.axvline(found.mean, color="grey", linestyle="--", label="mean")
        axes.set(title="distribution of the total", xlabel="total", ylabel="share of paths below")
        axes.legend()

    problem = found.problem
    paths = sample(problem, found.policy, seed, found.forced)
    title = f"{model_name(problem)}: mean {with_bar(found.mean, found.error)}"
    save_figure([*path_panels(paths, 4, 2), quantiles], title, path)


def plot_table(table: Table, solution: Solution, path: Path) -> None:
    if len(table.swept) not in (1, 2):
        raise ModelError("--plot needs one or two --over")
    *controls, value, stop = list(table.columns)[1 + solution.problem.x.size :]
    panels = [
        partial(_draw_column, table, name, stop) for name in (value, *controls[:MOST_CONTROLS])
    ]
    save_figure(panels, model_name(solution.problem), path)


def _draw_column(table: Table, name: str, stop: str, axes: Any) -> None:
    found = [np.unique(table.columns[swept], return_inverse=True) for swept in table.swept]
    ticks, places = zip(*found, strict=True)
    values, stopped = (np.empty([len(own) for own in ticks]) for _ in range(2))
    values[places], stopped[places] = table.columns[name], table.columns[stop]
    axes.set(title=name, xlabel=table.swept[0])
    if len(ticks) == 1:
        axes.plot(ticks[0], values, marker="." * (len(values) < FEW_POINTS))
        fields.shade_stops(axes, ticks[0], stopped > 0)
        return
    axes.figure.colorbar(axes.pcolormesh(*ticks, values.T, shading="nearest", rasterized=True))
    axes.set(ylabel=table.swept[1])
    if stopped.any() and min(stopped.shape) > 1:
        axes.contourf(*ticks, stopped.T, [0.5, 1.5], colors=STOP_COLOURS[0], alpha=0.5)
