"""What the grid cannot honour, and how much room a grid takes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.minimiser import control_set
from dslc.compiler.problem import Problem
from dslc.dsl.degree import degrees, is_zero
from dslc.dsl.nodes import Node
from dslc.solvers.grid.exits import aligned_margins, equalities
from dslc.solvers.grid.jumps import interpolation_terms, outcome_count
from dslc.solvers.grid.plan import Plan
from dslc.solvers.grid.terrain import continuous_indices, entries, threshold

CELLS = (0, 32, 24, 10)  # on each axis of the coarsest grid, by the number of axes
MOST_BYTES = 2e9
MOST_CONTROLS = 32


@dataclass(frozen=True)
class Size:
    """Over all modes."""

    nodes: int
    links: int

    @property
    def memory(self) -> int:
        return 600 * self.nodes + 40 * self.links


def size_of(problem: Problem, cells: list[int], points: int, widenings: int = 0) -> Size:
    def per_node() -> tuple[int, int]:
        integers = problem.state_limits[np.array(problem.state_kinds) == "integer"]
        count = math.prod(int(high - low) + 1 for low, high in integers) * len(modes(problem))
        return count, 2 * len(cells) * (len(cells) + 1) + control_set(
            problem
        ).count * problem.u.size

    count, width = problem.remember("grid size", per_node)
    count *= math.prod(n + 1 for n in cells)
    terms = problem.remember(
        "grid terms", lambda: [interpolation_terms(problem, j) for j in problem.jumps]
    )
    width += sum(
        n * outcome_count(j.size, points, widenings)
        for n, j in zip(terms, problem.jumps, strict=True)
    )
    return Size(count, count * width)


def refusals(problem: Problem) -> Iterator[str]:
    count = len(continuous_indices(problem))
    if count >= len(CELLS):
        yield f"it takes up to {len(CELLS) - 1} continuous states, and the model has {count}"
    if problem.u.size > MOST_CONTROLS:
        yield f"it takes up to {MOST_CONTROLS} controls, and the model has {problem.u.size}"
    if problem.is_endless and float(problem.discount) < 0:
        yield "it cannot honour a negative discount over an infinite horizon"
    yield from _limit_refusals(problem)
    yield from _exit_refusals(problem)
    # An error bar takes three grids.
    size = size_of(problem, [4 * CELLS[count]] * count, 4 * Plan.points)
    if size.memory > MOST_BYTES:
        needed = f"{min(size.memory, 10**30) / 1e9:.3g} GB"
        yield f"its grids would take {needed}, and the limit is {MOST_BYTES / 1e9:g} GB"


def _limit_refusals(problem: Problem) -> Iterator[str]:
    for limit in problem.constraints:
        found = [threshold(problem, entry) for entry in entries(limit.margin)]
        if limit.equality or not all(
            f and problem.state_kinds[f.index] == "continuous" for f in found
        ):
            yield f"the limit on line {limit.span.line} is no fixed bound on one continuous state"


def _exit_refusals(problem: Problem) -> Iterator[str]:
    for comparison in equalities(problem):
        gap = comparison.args[0] - comparison.args[1]
        moved = [
            k for jump in problem.jumps for k in range(problem.x.size) if not is_zero(jump.shift[k])
        ]
        alone = any(
            set(margin.args) == {gap} or margin is gap for margin in aligned_margins(problem)
        )
        periodic = [k for k, kind in enumerate(problem.state_kinds) if kind == "periodic"]
        if (
            comparison.op == "ne"
            or not alone
            or any(_holds(problem, gap, k) for k in moved + periodic)
        ):
            yield "an exit asks for equality in a continuous state; write it with `<=` or `>=`"


def _holds(problem: Problem, node: Node, k: int) -> bool:
    return bool(degrees([node], {problem.x: np.eye(problem.x.size)[k]})[0].max() > 0)
