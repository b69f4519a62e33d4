"""Panels of where a policy leads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from dslc.compiler.dependence import possible_dependence
from dslc.compiler.features import is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.calculus import jacobian
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Control, State
from dslc.dsl.nodes import TIME, Node
from dslc.plots.figures import COLOURS, LIMIT_COLOUR, STOP_COLOURS, Panel
from dslc.solvers import simulation
from dslc.solvers.policy import Policy

FEWEST_PATHS, MOST_PATHS, PATHS_DRAWN, MOST_TIMES = 64, 384, 3, 400
WORK = 100_000  # paths times the entries that the policy computes
FADED = 3.0  # discount times the time after which paths of an endless model are not shown


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays are (paths, times, components), and NaN once a path has stopped."""

    problem: Problem
    times: Array
    states: Array
    controls: Array
    stop_times: Array

    @property
    def is_single(self) -> bool:
        return len(self.states) == 1

    @property
    def early_stops(self) -> Array:
        return np.sort(self.stop_times[self.stop_times < self.times[-1] * (1 - 1e-9)])

    def varied(self, count: int) -> Indices:
        """A few paths, from those that stop early to those that stop late."""
        order = np.argsort(self.stop_times, kind="stable")
        return np.unique(order[((np.arange(count) + 0.5) / count * len(order)).astype(int)])


def sample(problem: Problem, policy: Policy, seed: int, forced: Any = ()) -> Sample:
    count = _count(problem, policy)
    paths = simulation.sample_paths(problem, policy, count, seed, forced)
    last = paths.stop_times.max()
    if problem.is_endless and float(problem.discount) > 0:
        last = min(last, problem.start_time + FADED / float(problem.discount))
    shown = max(2, int(np.searchsorted(paths.times, last)) + 1) if problem.is_endless else None
    steps = np.arange(len(paths.times))[:shown]
    steps = np.union1d(steps[:: 1 if count == 1 else -(-len(steps) // MOST_TIMES)], steps[-1:])
    running = (paths.times[steps] <= paths.stop_times[:, None])[..., None]
    states, controls = (
        np.where(running & (np.abs(series) < 1e150), series, np.nan)
        for series in (paths.states[:, steps], paths.controls[:, steps])
    )
    return Sample(problem, paths.times[steps], states, controls, paths.stop_times)


def _count(problem: Problem, policy: Policy) -> int:
    if not is_random(problem):
        return 1
    controls = [feedback.control for feedback in policy.modes.values()]
    work = sum(node.size for node in nodes.walk(controls, lambda n: not n.symbols) if node.symbols)
    return int(np.clip(WORK // (work + 20 * problem.x.size), FEWEST_PATHS, MOST_PATHS))


def quantiles(series: Array, levels: Sequence[float]) -> Array:
    """Over the first axis, among entries that are not NaN, each an actual entry."""
    last = np.maximum(np.isfinite(series).sum(0) - 1, 0)
    ranks = np.multiply.outer(levels, last).round().astype(int)
    return np.take_along_axis(np.sort(series, 0), ranks, 0)


def path_panels(paths: Sample, most_states: int, most_controls: int) -> Iterator[Panel]:
    """One for each variable, since their units differ."""
    problem = paths.problem
    yield from islice(_variable_panels(paths, problem.states, paths.states), most_states)
    yield from islice(_variable_panels(paths, problem.controls, paths.controls), most_controls)
    if plane := _plane(paths):
        yield partial(_draw_plane, paths, *plane)
    if not paths.is_single and len(paths.early_stops):
        yield partial(_draw_stopped, paths)


def _variable_panels(
    paths: Sample, variables: Sequence[State | Control], series: Array
) -> Iterator[Panel]:
    for variable in variables:
        own, series = np.split(series, [variable.symbol.size], -1)
        is_few = 0 < len(_values(variable)) <= len(COLOURS) and variable.symbol.size == 1
        draw = _draw_shares if is_few and not paths.is_single else _draw_variable
        yield partial(draw, paths, variable, own)


def _draw_variable(paths: Sample, variable: State | Control, series: Array, axes: Any) -> str:
    size, times = variable.symbol.size, paths.times
    style = {"drawstyle": "steps-post"} if len(_values(variable)) else {}
    series, unwrapped = _unwrapped(variable, series)
    for i, colour in zip(range(size), COLOURS, strict=False):
        low, middle, high = quantiles(series[..., i], [0.05, 0.5, 0.95])
        if not paths.is_single:
            axes.fill_between(
                times, low, high, color=colour, alpha=0.16 / min(size, 3), linewidth=0
            )
            some = series[paths.varied(PATHS_DRAWN if size == 1 else 1), :, i].T
            axes.plot(times, some, color=colour, linewidth=0.5, alpha=0.6, **style)
        axes.plot(times, middle, color=colour, label=f" {variable.name}[{i + 1}]", **style)
    has_limits = _draw_levels(axes, _levels(paths.problem, variable))
    axes.set(title=_title(variable), xlabel="t")
    if size > 1:
        axes.legend(ncols=1 + (size > 3))
    survivors = " among those still running" * bool(len(paths.early_stops))
    band = f"Median and 5% to 95% of {len(series)} paths{survivors}, and samples. "
    some_of = f"The first {len(COLOURS)} of {size} components. " * (size > len(COLOURS))
    return band * (not paths.is_single) + some_of + unwrapped + "Limits are dashed." * has_limits


def _title(variable: State | Control) -> str:
    return f"{type(variable).__name__.lower()} {variable.name}"


def _values(variable: State | Control) -> Sequence[float]:
    """Those of an integer state or a finite control; none for any other."""
    if isinstance(variable, Control):
        return [] if variable.choices is None else variable.choices.ravel().tolist()
    if variable.kind != "integer" or variable.limits is None:
        return []
    return range(int(variable.limits[0].min()), int(variable.limits[1].max()) + 1)


def _unwrapped(variable: State | Control, series: Array) -> tuple[Array, str]:
    if isinstance(variable, Control) or variable.kind != "periodic" or variable.limits is None:
        return series, ""
    period = variable.limits[1] - variable.limits[0]
    return np.unwrap(series / period, axis=1, period=1) * period, "Whole turns are counted. "


def _draw_shares(paths: Sample, variable: State | Control, series: Array, axes: Any) -> str:
    shares = {f" {value:g}": (series[..., 0] == value).mean(0) for value in _values(variable)}
    axes.stackplot(paths.times, *shares.values(), labels=list(shares), alpha=0.6, linewidth=0)
    axes.set(title=_title(variable), xlabel="t", ylim=(0, 1))
    axes.legend(loc="upper right")
    return f"The share of {len(series)} paths at each value."


def _levels(problem: Problem, variable: State | Control) -> list[float]:
    """Constant bounds, and the constraints that compare a component with a constant."""
    bounds = [variable.lower, variable.upper] if isinstance(variable, Control) else []
    levels = [level for bound in bounds if not bound.symbols for level in bound.array.ravel()]
    for limit in problem.constraints:
        if limit.kind != "terminal" and limit.margin.symbols == variable.symbol.symbols:
            if (slopes := jacobian(limit.margin, variable.symbol).value) is None:
                continue
            (at_zero,) = substitute([limit.margin], {variable.symbol: 0})
            is_plain = np.count_nonzero(slopes, axis=1) == 1
            levels += list(-at_zero.array[is_plain, 0] / slopes[is_plain].sum(1))
    return sorted(set(levels))


def _draw_levels(axes: Any, levels: list[float]) -> bool:
    """Those near enough not to flatten the curves."""
    low, high = axes.get_ylim()
    near = [level for level in levels if low - (high - low) <= level <= high + (high - low)]
    for level in near[: 2 * len(COLOURS)]:
        axes.axhline(level, color=LIMIT_COLOUR, linestyle="--", linewidth=0.8)
    return bool(near)


def _plane(paths: Sample) -> tuple[list[int], Node] | None:
    """Two states to draw one against the other, and the constraints that hold those alone."""
    problem, held = paths.problem, {}
    for limit in problem.constraints:
        if limit.kind != "terminal" and limit.margin.symbols <= problem.x.symbols:
            held[limit.margin] = possible_dependence([limit.margin], problem.x)
    free = [i for i, kind in enumerate(problem.state_kinds) if kind == "continuous"]
    joint = [sorted(states) for states in held.values() if len(states) == 2]
    if not joint and (len(free) < 2 or not paths.is_single):
        return None
    pair = joint[0] if joint else free[:2]
    return pair, nodes.stack(margin for margin, states in held.items() if states <= set(pair))


def _draw_plane(paths: Sample, pair: list[int], margins: Node, axes: Any) -> str:
    problem = paths.problem
    for i, path in enumerate(paths.states[: 8 * PATHS_DRAWN, :, pair]):
        axes.plot(
            *path.T, color=COLOURS[0], linewidth=1.5 if paths.is_single else 0.5, zorder=3 + i
        )
    axes.plot(*problem.start[pair], "o", color=COLOURS[0], zorder=99)
    axes.margins(0.15)
    across, up = (problem.state_names[i] for i in pair)
    axes.set(title=f"path in {across} and {up}", xlabel=across, ylabel=up)
    if not margins.size:
        return "It starts at the dot."
    lattice = np.meshgrid(*(np.linspace(a, b, 121) for a, b in (axes.get_xlim(), axes.get_ylim())))
    points = np.tile(problem.start, (*lattice[0].shape, 1))
    points[..., pair] = np.stack(lattice, -1)
    inputs = {TIME: np.zeros((1, 1)), problem.x: points[..., None]}
    least = evaluate([margins], inputs)[0].min((-2, -1))
    axes.contourf(*lattice, least, [-1e300, 0], colors=LIMIT_COLOUR, alpha=0.2)
    return "It starts at the dot. Constraints forbid what is shaded."


def _draw_stopped(paths: Sample, axes: Any) -> str:
    stopped = paths.early_stops
    times = np.concatenate([paths.times[:1], stopped, paths.times[-1:]])
    shares = np.minimum(np.arange(len(times)), len(stopped)) / len(paths.stop_times)
    axes.step(times, shares, where="post", color=STOP_COLOURS[0])
    axes.set(title="share of paths that have stopped", xlabel="t", ylim=(0, 1.02))
    return f"Of {len(paths.stop_times)} paths."
