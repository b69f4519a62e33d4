"""Figures for `--plot`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from dslc import terminal
from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers import simulation
from dslc.solvers.solution import Solution
from dslc.solvers.storage import replacing

if TYPE_CHECKING:
    from dslc.simulation import Statistics
    from dslc.table import Table

PATHS, PATHS_DRAWN, MOST_CURVES, TICKS = 400, 3, 6, 161
STOP_COLOUR = "#d9822b"

Panel = Callable[[Any], None]  # draws on one matplotlib Axes


def plot_solution(solution: Solution, path: Path, seed: int) -> None:
    """Value and policy along one state, where it stops, and the paths that it leads to."""
    assert solution.result.policy is not None
    problem = solution.problem
    paths = simulation.sample_paths(problem, solution.result.policy(), _count(problem), seed)
    panels = [*_slices(solution, paths), *_path_panels(problem, paths)]
    if history := solution.result.details.get("history"):
        panels.append(lambda axes: _draw_history(axes, history))
    value = terminal.with_bar(solution.start_value, solution.error)
    save_figure(
        panels, f"{model_name(problem)}: value {value}, {solution.status} ({solution.solver})", path
    )


def plot_statistics(found: Statistics, path: Path, seed: int) -> None:
    def quantiles(axes: Any) -> None:
        axes.plot(list(found.quantiles.values()), list(found.quantiles), "o-")
        axes.axvline(found.mean, color="grey", linestyle="--", label="mean")
        axes.set(title="distribution of the total", xlabel="total", ylabel="share of paths below")
        axes.legend()

    problem = found.problem
    paths = simulation.sample_paths(problem, found.policy, _count(problem), seed, found.forced)
    title = f"{model_name(problem)}: mean {terminal.with_bar(found.mean, found.error)}"
    save_figure([*_path_panels(problem, paths), quantiles], title, path)


def plot_table(table: Table, solution: Solution, path: Path) -> None:
    if len(table.swept) not in (1, 2):
        raise ModelError("--plot needs one or two --over")
    ticks = [table.columns[name] for name in table.swept]
    *controls, value, stop = list(table.columns)[1 + solution.problem.x.size :]
    stopped = table.columns[stop].astype(bool)

    def panel(name: str) -> Panel:
        def draw(axes: Any) -> None:
            axes.set(title=name, xlabel=table.swept[0])
            if len(ticks) == 1:
                axes.plot(ticks[0], table.columns[name])
                _shade(axes, ticks[0], stopped)
            else:
                dots = axes.scatter(*ticks, c=table.columns[name], marker="s", rasterized=True)
                axes.plot(*(tick[stopped] for tick in ticks), ".", color=STOP_COLOUR, markersize=2)
                axes.set(ylabel=table.swept[1])
                axes.figure.colorbar(dots)

        return draw

    save_figure(
        [panel(name) for name in (value, *controls[:MOST_CURVES])],
        model_name(solution.problem),
        path,
    )


def model_name(problem: Problem) -> str:
    return Path(problem.model.source.name).name.replace("$", r"\$")


def _count(problem: Problem) -> int:
    return PATHS if is_random(problem) else 1


def save_figure(panels: list[Panel], title: str, path: Path) -> None:
    columns = 2 if len(panels) in (2, 4) else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.6 * columns, 3.4 * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs, and points beyond the region
        for i, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, i + 1)
            axes.spines[["top", "right"]].set_visible(False)
            panel(axes)
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def _path_panels(problem: Problem, paths: simulation.Paths) -> Iterator[Panel]:
    running = (paths.times <= paths.stop_times[:, None])[..., None]

    def panel(title: str, names: Any, series: Array) -> Panel:
        def draw(axes: Any) -> None:
            shown = np.where(running & np.isfinite(series), series, np.nan)
            for i, name in enumerate(names[:MOST_CURVES]):
                low, middle, high = np.nanquantile(shown[..., i], [0.05, 0.5, 0.95], axis=0)
                axes.fill_between(paths.times, low, high, color=f"C{i}", alpha=0.15, linewidth=0)
                axes.plot(
                    paths.times, shown[:PATHS_DRAWN, :, i].T, f"C{i}", linewidth=0.4, alpha=0.6
                )
                axes.plot(paths.times, middle, f"C{i}", label=f" {name}")
            some = f", {MOST_CURVES} of {len(names)}" * (len(names) > MOST_CURVES)
            axes.set(title=title + some + " (median, 5% to 95%)" * (len(series) > 1), xlabel="t")
            axes.legend(fontsize="small")

        return draw

    yield panel("states", problem.state_names, paths.states)
    if problem.controls:
        yield panel("controls", problem.control_names, paths.controls)


def _slices(solution: Solution, paths: simulation.Paths) -> Iterator[Panel]:
    """Along the first state that matters, with the others at their starts."""
    problem = solution.problem
    axes = [i for i, name in enumerate(problem.state_names) if name not in solution.dropped] or [0]
    axes.sort(key=lambda i: problem.state_kinds[i] == "integer")
    name, ticks = problem.state_names[axes[0]], _ticks(solution, paths, axes[0])
    points = np.tile(problem.start, (len(ticks), 1))
    points[:, axes[0]] = ticks
    length = paths.times[-1] - problem.start_time
    times = problem.start_time + length * np.array([0] if problem.is_endless else [0, 0.5, 0.9])

    def panel(title: str, curve: Callable[[float], Array]) -> Panel:
        def draw(axes: Any) -> None:
            axes.set(title=title, xlabel=name)
            try:
                for time, shade in zip(times, (1, 0.6, 0.3), strict=False):
                    axes.plot(ticks, curve(time), "C0", alpha=shade, label=f"t = {time:.3g}")
            except ModelError as error:
                axes.text(0, 0.5, error.diagnostics[0].message, transform=axes.transAxes, wrap=True)
            _shade(axes, ticks, solution.stop(times[0], points))
            axes.legend(fontsize="small")

        return draw

    yield panel("value", lambda time: solution.value(time, points))
    if problem.controls:
        yield panel(
            f"policy: {problem.control_names[0]}", lambda t: solution.policy(t, points)[:, 0]
        )
    if any(s.kind != "rate" for s in problem.stops) or any(
        f.rate is None for f in problem.failures
    ):
        yield lambda panel: _draw_stop_region(panel, solution, paths, axes)


def _ticks(solution: Solution, paths: simulation.Paths, axis: int) -> Array:
    problem = solution.problem
    low, high = problem.state_limits[axis]
    if problem.state_kinds[axis] != "continuous":
        is_integer = problem.state_kinds[axis] == "integer"
        return (
            np.unique(np.linspace(low, high, TICKS).round())
            if is_integer
            else np.linspace(low, high, TICKS)
        )
    visited = np.append(
        paths.states[..., axis][np.isfinite(paths.states[..., axis])], problem.start[axis]
    )
    low, high = np.quantile(visited, [0.002, 0.998])
    margin = 0.2 * (high - low or abs(low) or 1)
    seen = [max(low - margin, low / 2) if low > 0 else low - margin, high + margin]
    stated, region = problem.region[axis], solution.region[axis]
    low, high = stated if np.isfinite(stated).all() else np.where(np.isfinite(region), region, seen)
    return np.linspace(low, high, TICKS)


def _shade(axes: Any, ticks: Array, stopped: Any) -> None:
    if stopped.any():
        style = {"color": STOP_COLOUR, "alpha": 0.15, "linewidth": 0, "label": "stop"}
        axes.fill_between(ticks, 0, 1, stopped, transform=axes.get_xaxis_transform(), **style)


def _draw_stop_region(
    axes: Any, solution: Solution, paths: simulation.Paths, order: list[int]
) -> None:
    """Over time and one state, or over two states at the first time that anyone may stop."""
    problem = solution.problem
    dates = np.concatenate([[], *(s.dates for s in problem.stops if s.dates is not None)])
    dates = dates[dates >= problem.start_time]
    ticks = [_ticks(solution, paths, axis) for axis in order[:2]]
    labels = [problem.state_names[axis] for axis in order[:2]]
    when = dates.min() if len(dates) else problem.start_time
    if len(order) == 1:
        times = np.linspace(problem.start_time, paths.times[-1], TICKS)[:-1]
        ticks, labels = [np.union1d(times, dates), *ticks], ["t", *labels]
    across, up = np.meshgrid(*ticks)
    points = np.tile(problem.start, (across.size, 1))
    points[:, order[:2][-1]] = up.ravel()
    if len(order) > 1:
        points[:, order[0]] = across.ravel()
    stopped = solution.stop(across.ravel() if len(order) == 1 else when, points).reshape(up.shape)
    axes.contourf(across, up, stopped * 1.0, [0.5, 1.5], colors=STOP_COLOUR, alpha=0.5)
    title = "stop region" + f" at t = {when:.3g}" * (len(order) > 1)
    axes.set(title=title, xlabel=labels[0], ylabel=labels[1])


def _draw_history(axes: Any, history: dict[str, list[float]]) -> None:
    axes.semilogy(history["seconds"], history["loss"])
    axes.set(title="training loss", xlabel="seconds")
