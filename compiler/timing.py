"""Finds the times at which a problem's data jump, bend or pulse, so that no step misses one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, Array
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node

SCAN_POINTS, SWING_POINTS = 4097, 16384
MISSED = 0.02  # the share of a signal that straight pieces may miss between two swings
ENDLESS_SCAN = 1e6  # how far ahead to look with neither a horizon nor a discount
DISCOUNT_TIMES = 45.0  # and with a discount, evenly
MOST_CENTRES, MOST_CHANGES = 500, 20_000
_CONCENTRATING = ("pow", "mul", "div", "exp", "abs", "tanh", "erf", "atan", "cosh")
_HALVINGS = 2.0 ** -np.arange(6, 36)  # of the horizon
_CLOSING = np.concatenate([-_HALVINGS, [0], _HALVINGS[::-1]])


def varies_in_time(problem: Problem) -> bool:
    """Whether any expression holds t. Risk aversion that fades with a discount is not counted."""
    return any(depends(node, TIME) for node in _data(problem))


def breakpoints(problem: Problem) -> Array:
    """In order, strictly between the start and the horizon; the dates of stops among them."""
    times = problem.remember("breakpoints", lambda: _all_breakpoints(problem))
    return times[times > problem.start_time] if len(times) else times


def swings(problem: Problem, first: float, last: float, fading: float) -> Array:
    """Further times, between which the data are tame enough for a few steps to follow them.

    Pulses are among the breakpoints already; this is for lasting change, such as seasons.
    What happens later counts for less, at the rate `fading`.
    """

    def find() -> Array:
        times = first + (last - first) * (np.arange(SWING_POINTS) + 0.5) / SWING_POINTS
        signals = nodes.stack(nodes.reshape(node, node.size) for node in _signals(_data(problem)))
        (data,) = evaluate([signals], {TIME: times[:, None, None]})
        data = np.nan_to_num(data[..., 0].T, posinf=0, neginf=0)
        weights = np.exp(fading * (first - times))
        units = weights / (np.abs(data) @ weights + 1e-300)[:, None]
        marks = np.union1d(np.searchsorted(times, breakpoints(problem)), [0, SWING_POINTS])
        cuts = [c for pair in itertools.pairwise(marks) for c in _cuts(data, units, *pair)]
        return np.asarray(first + (last - first) * np.array(cuts) / SWING_POINTS)

    return problem.remember(("swings", first, last, fading), find)


def _cuts(data: Array, units: Array, first: int, last: int) -> list[int]:
    """Halves a run of samples until a few straight pieces follow each signal."""
    if last - first < 8:
        return []
    places = np.arange(first, last)
    knots = np.linspace(first, last - 1, 5).astype(int)
    straight = np.reshape([np.interp(places, knots, row[knots]) for row in data], (-1, len(places)))
    if ((np.abs(straight - data[:, places]) * units[:, places]).sum(1) <= MISSED).all():
        return []
    middle = (first + last) // 2
    return [*_cuts(data, units, first, middle), middle, *_cuts(data, units, middle, last)]


def _all_breakpoints(problem: Problem) -> Array:
    found = [stop.dates for stop in problem.stops if stop.dates is not None]
    roots = _data(problem)
    if any(TIME in root.symbols for root in roots):
        found += _breaks(roots, _scan(problem))
    # Rounding merges the two sides of a switch, and lands on the decimal that the user wrote.
    times = np.unique([float(f"{time:.13g}") for times in found for time in times])
    return times[(times > 0) & (times < problem.end * (1 - 1e-12))]


def breaks_in(roots: Sequence[Node], variable: Node, low: float, high: float) -> Array:
    """The same search in another scalar variable, for a quadrature. The ends are included."""
    moved = substitute(roots, {TIME: nodes.symbol("time"), variable: low + (high - low) * TIME})
    shares = np.concatenate([[0.0, 1.0], *_breaks(moved, np.linspace(0, 1, SCAN_POINTS))])
    return np.asarray(low + (high - low) * np.unique(shares.clip(0, 1).round(15)))


def _breaks(roots: Sequence[Node], scan: Array) -> list[Array]:
    timed = list(nodes.walk(roots, lambda node: TIME not in node.symbols))
    around = _around_centres(timed, scan)
    finer = np.union1d(scan, around[(around > 0) & (around < scan[-1])])
    changes = [_changes(switch, finer) for switch in _switches(timed)]
    return [_pulses(_signals(roots), around), *changes]


def _data(problem: Problem) -> list[Node]:
    return [node for node in problem.expressions() if node is not problem.guess]


def _scan(problem: Problem) -> Array:
    if not problem.is_endless:
        return np.linspace(0, problem.end, SCAN_POINTS)
    if (discount := float(problem.discount)) <= 0:
        return np.append(0, np.geomspace(1 / ENDLESS_SCAN, ENDLESS_SCAN, SCAN_POINTS))
    even = np.linspace(0, DISCOUNT_TIMES / discount, 16 * SCAN_POINTS)
    return np.union1d(even, np.geomspace(even[1] / 1e3, 15 * even[-1], SCAN_POINTS))


def _around_centres(timed: list[Node], scan: Array) -> Array:
    """A row of times closing in on each zero of an argument, as of t - 3 in exp(-(t - 3)^2/w).

    Whatever is too narrow for the scan to see lies round such a zero.
    """
    arguments = {
        node.args[-1] if node.op == "div" else node.args[0]
        for node in timed
        if node.symbols == TIME.symbols and node.op in _CONCENTRATING
    }
    zeros = [_changes(nodes.apply("le", a, 0), scan) for a in arguments if a.symbols]
    centres = np.unique(np.concatenate([[0.0, scan[-1]], *zeros]))[:MOST_CENTRES]
    length = (
        np.full(len(centres), scan[-1])
        if len(scan) == SCAN_POINTS
        else np.maximum(centres, scan[1] * 1e6)
    )
    return np.asarray(centres[:, None] + length[:, None] * _CLOSING)


def _signals(roots: Sequence[Node]) -> list[Node]:
    """The largest parts of the expressions that depend on time alone."""
    found = nodes.walk(roots, lambda node: node.symbols <= TIME.symbols)
    return [node for node in found if node.symbols == TIME.symbols]


def _pulses(signals: list[Node], around: Array) -> Array:
    """Of those times, the ones across which some datum departs sharply from its trend."""
    data = [node for node in signals if node.size <= 100]
    smooth = [node for node in data if not any(_switches(list(nodes.walk([node]))))]
    sharp = np.zeros(around.shape, bool)
    for values in evaluate(smooth, {TIME: around[..., None, None]}):
        values = np.nan_to_num(values.reshape(*around.shape, -1), posinf=0, neginf=0)
        first, last = values[:, :1], values[:, -1:]
        trend = (first + last) / 2 + (last - first) / 2 * (_CLOSING / _CLOSING[-1])[:, None]
        excess = np.abs(values - trend).max(1, keepdims=True)
        # A smooth curve strays from its chord little more, close in, than it does halfway out.
        halfway = np.abs(values - trend)[:, [1, -2]].max(1, keepdims=True)
        is_pulse = (excess > 2 * halfway) & (excess > 1e-6 * np.abs(values).max(1, keepdims=True))
        moving = np.abs(np.diff(values, axis=1)) > 1e-3 * excess
        steps = (moving & is_pulse).any(-1)
        sharp[:, 1:] |= steps
        sharp[:, :-1] |= steps
    return np.extract(sharp, around)


def _switches(timed: list[Node]) -> Iterator[Node]:
    """Functions of time alone that are constant between breakpoints."""
    for node in timed:
        if node.symbols != TIME.symbols:
            continue
        if node.op in (*COMPARISONS, "min", "max"):
            yield nodes.apply("le", *node.args)
        elif node.op in ("abs", "sign"):
            yield nodes.apply("le", node.args[0], 0)
        elif node.op in ("floor", "locate"):
            yield node
        elif node.op in ("smallest", "largest"):
            yield nodes.apply("eq", node.args[0], node)


def _changes(switch: Node, scan: Array) -> Array:
    """Bisects every interval of the scan whose ends differ, following both halves."""

    def at(times: Array) -> Array:
        return np.nan_to_num(evaluate([switch], {TIME: times[:, None, None]})[0])

    left, right = scan[:-1], scan[1:]
    for _ in range(60):
        differ = (at(left) != at(right)).any((1, 2))
        left, right = left[differ][:MOST_CHANGES], right[differ][:MOST_CHANGES]
        if (right - left <= 1e-15 * scan[1] + 1e-15 * right).all():
            break
        middle = (left + right) / 2
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
    return np.extract(right > 1e-12 * scan[1], right)
