"""Finds the times at which a problem's data jump or bend, so that no time step straddles one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, Array
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node

SCAN_POINTS = 4097
ENDLESS_SCAN = 1e6  # how far ahead to look when there is no horizon


def varies_in_time(problem: Problem) -> bool:
    """Whether any expression holds t. Risk aversion that fades with a discount is not counted."""
    return any(depends(node, TIME) for node in problem.expressions() if node is not problem.guess)


def breakpoints(problem: Problem) -> Array:
    """In order, strictly between the start and the horizon; the dates of stops among them."""
    times = problem.remember("breakpoints", lambda: _all_breakpoints(problem))
    return times[times > problem.start_time] if len(times) else times


def _all_breakpoints(problem: Problem) -> Array:
    if problem.is_endless:
        scan = np.concatenate([[0], np.geomspace(1 / ENDLESS_SCAN, ENDLESS_SCAN, SCAN_POINTS)])
    else:
        scan = np.linspace(0, problem.end, SCAN_POINTS)
    found = [stop.dates for stop in problem.stops if stop.dates is not None]
    found += [_changes(switch, scan) for switch in _switches(problem.expressions())]
    # Rounding merges the two sides of a switch, and lands on the decimal that the user wrote.
    times = np.unique([float(f"{time:.13g}") for times in found for time in times])
    return times[(times > 0) & (times < problem.end * (1 - 1e-12))]


def _switches(roots: list[Node]) -> Iterator[Node]:
    """Functions of time alone that are constant between breakpoints."""
    for node in nodes.walk(roots, lambda node: TIME not in node.symbols):
        if node.symbols != TIME.symbols:
            continue
        if node.op in (*COMPARISONS, "min", "max"):
            yield nodes.apply("le", *node.args)
        elif node.op in ("abs", "sign"):
            yield nodes.apply("le", node.args[0], 0)
        elif node.op in ("floor", "locate"):
            yield node


def _changes(switch: Node, scan: Array) -> Array:
    """Bisects every interval of the scan whose ends differ, following both halves."""

    def at(times: Array) -> Array:
        return np.nan_to_num(evaluate([switch], {TIME: times[:, None, None]})[0])

    left, right = scan[:-1], scan[1:]
    for _ in range(60):
        differ = (at(left) != at(right)).any((1, 2))
        left, right = left[differ][: 4 * SCAN_POINTS], right[differ][: 4 * SCAN_POINTS]
        if (right - left <= 1e-15 * scan[1] + 1e-15 * right).all():
            break
        middle = (left + right) / 2
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
    return np.extract(right > 1e-12 * scan[1], right)
