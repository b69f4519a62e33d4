"""Panels of the value, the policy and where it stops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.patches import Patch

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node
from dslc.plots.figures import COLOURS, STOP_COLOURS, Panel
from dslc.plots.paths import PATHS_DRAWN
from dslc.plots.slices import Slices
from dslc.solvers import boundary
from dslc.solvers.policy import Feedback

MAP_TICKS, MOST_FAILURES = 81, 2
NEAR = 0.1  # of an axis: how far from its path a local solution is drawn
_RULE_NAMES = {"when": "exit", "optimally": "stop", "adversarially": "adversary stops"}


def _modes(slices: Slices) -> dict[str, tuple[Problem, Feedback]]:
    """By label: the working mode, and then those after the first few single failures."""
    problem = slices.problem
    policy, reachable = slices.solution.policy_for(problem), modes(problem)
    after = {f"{f.name} failed": mode_after(problem, f) for f in problem.failures[:MOST_FAILURES]}
    return {k: (reachable[m], policy.modes[m]) for k, m in {"": problem.mode, **after}.items()}


def value_panels(slices: Slices, maps: bool) -> Iterator[Panel]:
    values = {label: f.value for label, (_, f) in _modes(slices).items() if f.value is not None}
    if "" in values:
        signed = {label: slices.problem.sign * value for label, value in values.items()}
        if _is_local(slices) and slices.paths.is_single:
            yield partial(_draw_along_path, slices, signed[""])
        else:
            yield from _panels(slices, "value", signed, maps)


def _draw_along_path(slices: Slices, value: Node, axes: Any) -> str:
    times, states = slices.paths.times, dict(enumerate(slices.paths.states[0].T))
    axes.plot(times, slices.values(value, times, slices.problem.start, states))
    axes.set(title="value", xlabel="t")
    return "What is still to come, along the path."


def policy_panels(slices: Slices, most: int, maps: bool) -> Iterator[Panel]:
    controls = {
        label: substitute([problem.applied], {problem.u: feedback.control})[0]
        for label, (problem, feedback) in _modes(slices).items()
    }
    for i, name in enumerate(slices.problem.control_names[:most]):
        if not controls[""].symbols.isdisjoint(slices.problem.x.symbols):
            own = {label: control[i] for label, control in controls.items()}
            yield from _panels(slices, f"policy {name}", own, maps and i < 2)


def _is_local(slices: Slices) -> bool:
    return slices.solution.solver == "ilqg" and slices.solution.status != "verified"


def _panels(slices: Slices, title: str, by_mode: Mapping[str, Node], maps: bool) -> Iterator[Panel]:
    order = slices.ranked(by_mode[""], slices.times())
    yield partial(_draw_curves, slices, title, by_mode, order)
    if maps and len(order) > 1 and not _is_local(slices) and not _regimes(slices, order):
        yield partial(_draw_map, slices, title, by_mode[""], sorted(order[:2]))


def _regimes(slices: Slices, order: list[int]) -> list[int]:
    """An integer state with few enough values to draw a curve for each."""
    few = (a for a in order[1:] if slices.is_integer(a) and len(slices.ticks(a)) <= len(COLOURS))
    return list(few)[:1]


def _draw_curves(
    slices: Slices, title: str, by_mode: Mapping[str, Node], order: list[int], axes: Any
) -> str:
    problem, axis, times = slices.problem, order[0], slices.times()
    regimes = _regimes(slices, order)

    def curve(
        node: Node, time: float, label: str, fixed: Mapping[int, Array], **style: Any
    ) -> None:
        ticks, at = slices.ticks(axis), slices.anchor(time)
        if _is_local(slices):
            ticks = at[axis] + NEAR * np.ptp(ticks) * np.linspace(-1, 1, 41)
        found = slices.values(node, time, at, {axis: ticks, **fixed})
        dots = slice(None) if slices.is_integer(axis) else [len(ticks) // 2] * _is_local(slices)
        marker = {"marker": ".", "markevery": dots} if dots else {}
        axes.plot(ticks, found, label=f" {label}", **marker, **style)

    for regime in regimes:
        for k in slices.ticks(regime):
            curve(by_mode[""], times[0], f"{problem.state_names[regime]} = {k:g}", {regime: k})
    for time, shade in zip([] if regimes else times, (1, 0.6, 0.3), strict=False):
        curve(by_mode[""], time, f"t = {time:.3g}", {}, color=COLOURS[0], alpha=shade)
    for (label, node), colour in zip(list(by_mode.items())[1:], COLOURS[::-1], strict=False):
        curve(node, times[0], f"{label}, t = {times[0]:.3g}", {}, color=colour, linestyle="--")
    stops = boundary.stops(*_modes(slices)[""])
    ticks = slices.ticks(axis)
    shade_stops(axes, ticks, slices.values(stops, times[0], problem.start, {axis: ticks}) > 0)
    axes.set(title=title, xlabel=problem.state_names[axis])
    if len(axes.get_legend_handles_labels()[0]) > 1:
        axes.legend()
    where = "on the path" if slices.paths.is_single else "on a central path"
    others = f"The other states are {'at the start' if regimes or len(times) == 1 else where}. "
    near = "This solution holds only near its path, at the dots." * _is_local(slices)
    return others * (problem.x.size > 1 + len(regimes)) + near


def shade_stops(axes: Any, ticks: Array, stopped: Any) -> None:
    if stopped.any():
        style = {"color": STOP_COLOURS[0], "alpha": 0.15, "linewidth": 0, "label": "stop"}
        axes.fill_between(ticks, 0, 1, stopped, transform=axes.get_xaxis_transform(), **style)


def _lattice(slices: Slices, pair: list[int], count: int) -> dict[int, Array]:
    return dict(zip(pair, np.meshgrid(*(slices.ticks(axis, count) for axis in pair)), strict=True))


def _draw_map(slices: Slices, title: str, node: Node, pair: list[int], axes: Any) -> str:
    problem = slices.problem
    lattice = _lattice(slices, pair, MAP_TICKS)
    found = slices.values(node, problem.start_time, problem.start, lattice)
    low, high = np.nanmin(found), np.nanmax(found)
    style: dict[str, Any] = {"cmap": "viridis"}
    if title != "value" and low < 0 < high:
        style = {"cmap": "RdBu_r", "vmin": min(low, -high), "vmax": max(high, -low)}
    image = axes.pcolormesh(*lattice.values(), found, shading="gouraud", rasterized=True, **style)
    axes.figure.colorbar(image, ax=axes, pad=0.03)
    return _mark_plane(slices, f"{title} at t = {problem.start_time:.3g}", pair, axes)


def _mark_plane(slices: Slices, title: str, pair: list[int], axes: Any) -> str:
    problem = slices.problem
    axes.plot(*problem.start[pair], "o", color="white", markeredgecolor="black", markersize=5)
    axes.set(xlim=slices.ticks(pair[0])[[0, -1]], ylim=slices.ticks(pair[1])[[0, -1]])
    axes.set(title=title, xlabel=problem.state_names[pair[0]], ylabel=problem.state_names[pair[1]])
    return "The dot is the start" + ", where the other states are held" * (problem.x.size > 2) + "."


def stop_panels(slices: Slices, maps: bool) -> Iterator[Panel]:
    problem, feedback = _modes(slices)[""]
    if not (rules := boundary.acting(problem, feedback)):
        return
    dates = np.concatenate([[], *(s.dates for s in problem.stops if s.dates is not None)])
    dates = np.unique(dates[dates >= problem.start_time])
    when = dates[0] if len(dates) else slices.times()[:2].mean()
    stops = boundary.stops(problem, feedback)
    order = slices.ranked(stops, [when, slices.times()[-1]])
    yield partial(_draw_stops_in_time, slices, rules, order[0])
    others = [axis for axis in (*order, *slices.candidates) if axis != order[0]]
    if maps and others:
        pair = sorted([order[0], others[0]])
        lattice = _lattice(slices, pair, 21)
        if (slices.values(stops, when, problem.start, lattice) > 0).any():
            yield partial(_draw_stops_in_plane, slices, rules, pair, when)


def _labelled(problem: Problem, rules: Mapping[Span, Node], axes: Any) -> dict[Span, str]:
    """The colour of each rule, which goes into the legend."""
    names = {stop.span: _RULE_NAMES.get(stop.kind, "") for stop in problem.stops}
    names |= {failure.span: f"{failure.name} is made to fail" for failure in problem.failures}
    kinds = list(dict.fromkeys(names[span] for span in rules))
    colours = {kind: STOP_COLOURS[i % len(STOP_COLOURS)] for i, kind in enumerate(kinds)}
    patches = [Patch(color=c, alpha=0.5, linewidth=0, label=f" {k}") for k, c in colours.items()]
    axes.legend(handles=patches, loc="upper left")
    return {span: colours[names[span]] for span in rules}


def _draw_stops_in_time(slices: Slices, rules: Mapping[Span, Node], axis: int, axes: Any) -> str:
    problem, paths, ticks = slices.problem, slices.paths, slices.ticks(axis)
    dates = {stop.span: stop.dates for stop in problem.stops}
    first, last, is_empty = paths.times[0], paths.times[slices.early][-1], True
    for span, colour in _labelled(problem, rules, axes).items():
        allowed = dates.get(span)
        times = (
            np.linspace(first, last - 1e-6 * (last - first), 121) if allowed is None else allowed
        )
        times = times[(first <= times) & (times <= last * (1 + 1e-9))]
        acts = slices.values(rules[span], times, problem.start, {axis: ticks[:, None]})
        is_empty &= not (acts > 0).any()
        if allowed is None:
            axes.contourf(times, ticks, acts, [0.5, 1.5], colors=colour, alpha=0.5)
        else:
            style = {"color": colour, "alpha": 0.6, "linewidth": min(5, 120 / (len(times) + 1))}
            heights = np.where(acts > 0, ticks[:, None], np.nan)
            axes.plot(times + 0 * ticks[:, None], heights, solid_capstyle="butt", **style)
    some = paths.states[paths.varied(2 * PATHS_DRAWN), slices.early, axis].T
    axes.plot(paths.times[slices.early], some, color=COLOURS[0], linewidth=0.6)
    axes.set(title="stop region", xlabel="t", ylabel=problem.state_names[axis], ylim=ticks[[0, -1]])
    others = " The region is that with the other states at the start." * (problem.x.size > 1)
    return "With sample paths." + others + " It is empty in this range." * is_empty


def _draw_stops_in_plane(
    slices: Slices, rules: Mapping[Span, Node], pair: list[int], when: float, axes: Any
) -> str:
    lattice = _lattice(slices, pair, 2 * MAP_TICKS)
    for span, colour in _labelled(slices.problem, rules, axes).items():
        acts = slices.values(rules[span], when, slices.problem.start, lattice)
        axes.contourf(*lattice.values(), acts, [0.5, 1.5], colors=colour, alpha=0.5)
    return _mark_plane(slices, f"stop region at t = {when:.3g}", pair, axes)
