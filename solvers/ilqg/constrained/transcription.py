"""A constrained problem in the form that is iterated on.

Time is a share of the window, t = origin + share length. A free length is one more state, which
never moves and has no given start. Controls are places v in a fixed box, as in `plant`. Every
bound and constraint is a row: a scalar margin that must not be negative, or must be zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.margins import sides, smooth_margins
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.compiler.timing import breakpoints
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import degree, depends
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Constraint
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.ilqg.constrained.lifting import Lifter
from dslc.solvers.ilqg.kinks import round_kinks
from dslc.solvers.ilqg.plant import fixed_box, mean_rates

INSET = 1e-9  # of the window: data are read just inside a step, on its side of a breakpoint

# A row on the control holds in the middle of each step, and one on the state at its end.
Kind = Literal["control", "state", "terminal"]


class Window(NamedTuple):
    """When a plan starts, and the range of its length."""

    origin: float
    shortest: float
    longest: float


@dataclass(frozen=True, eq=False)
class Row:
    margin: Node
    kind: Kind
    limit: Constraint | None = None
    is_curved: bool = False  # in the state
    size: float = np.inf  # of a curved margin's constant side, such as a radius
    has_corners: bool = False  # it holds the state, and a kink that is rounded
    is_bound: bool = False  # no iterate ever crosses a bound; every other row is elastic

    @property
    def equality(self) -> bool:
        return self.limit is not None and self.limit.equality


@dataclass(frozen=True, eq=False)
class Transcription:
    x: Node  # with the free length
    v: Node  # then the lifts; with an idle entry if the problem has no control
    is_free: bool
    has_cones: bool  # some lift is that of a norm
    origin: Node  # the problem's control is origin + unit v
    unit: Node
    lower: Array
    upper: Array
    rows: tuple[Row, ...]
    relaxed: tuple[slice, ...]  # the rows under each lift in the dynamics; one must be active
    kinks: int  # that are rounded
    # (share, x, v, widths, window) -> rate, running, terminal, margins, kinks, running as written
    program: Program

    @cached_property
    def equalities(self) -> NDArray[np.bool_]:
        return np.array([row.equality for row in self.rows], bool)

    @cached_property
    def elastic(self) -> NDArray[np.bool_]:
        return np.array([not row.is_bound for row in self.rows], bool)

    @cached_property
    def key(self) -> str:
        rows = [(row.kind, row.is_bound, row.equality) for row in self.rows]
        return f"{rows} {self.program.key}"

    def of_kind(self, kind: Kind) -> list[int]:
        return [i for i, row in enumerate(self.rows) if row.kind == kind]


def window_of(problem: Problem) -> Window:
    shortest, longest = np.subtract(problem.horizon_range or [problem.end] * 2, problem.start_time)
    return Window(problem.start_time, max(float(shortest), 0.0), float(longest))


def transcription_of(problem: Problem, may_relax: bool) -> Transcription:
    return problem.remember(("transcription", may_relax), lambda: _build(problem, may_relax))


def _build(problem: Problem, may_relax: bool) -> Transcription:
    is_free = problem.horizon_range is not None and problem.horizon_range[0] < problem.end
    share, window = nodes.symbol("share"), nodes.symbol("window", len(Window._fields))
    length = nodes.symbol("length") if is_free else window[2]
    x = nodes.stack([problem.x, length]) if is_free else problem.x
    origin, unit, lower, upper = _open_box(problem)
    v = nodes.symbol("v", len(lower))

    rows = list(limit_rows(problem))
    drift, running = mean_rates(problem)
    fading = apply("exp", -problem.discount * (TIME - window[0]))
    fading = nodes.number(1) if nodes.vanishes(problem.discount) else fading
    roots = [drift, running, problem.terminal, *(row.margin for row in rows)]
    roots = substitute(roots, {problem.u: origin + unit * v[: problem.u.size]})
    written = roots[1]
    along, at_end = Lifter(problem.x, v), Lifter(problem.x, v)
    roots[0] = along.relaxed(roots[0], v) if may_relax else roots[0]
    ends = np.cumsum([len(rows), *(len(lift.margins) for lift in along.lifts)]).tolist()
    relaxed = tuple(map(slice, ends, ends[1:]))
    roots, rows = _lifted(roots, rows, along, at_end)
    lifts, ending_lifts = along.lifts, at_end.lifts
    v = nodes.stack([v, *(lift.symbol for lift in lifts + ending_lifts)])
    kinds: list[Kind] = [
        "control" if i < len(lower) + len(lifts) else "terminal" for i in range(v.size)
    ]
    lower = np.append(lower, [lift.least for lift in lifts + ending_lifts])
    upper = np.append(upper, np.full(len(lower) - len(upper), np.inf))
    rate = nodes.stack([length * roots[0], nodes.zeros(int(is_free))])
    roots[:3] = rate, length * fading * roots[1], fading * roots[2]
    clock = {TIME: window[0] + share * length}
    rounded = round_kinks(substitute(roots, clock), x, v)
    rows = [replace(row, margin=new) for row, new in zip(rows, rounded.roots[3:], strict=True)]
    rows = [
        replace(
            row,
            has_corners=row.kind == "state" and bool(row.margin.symbols & rounded.widths.symbols),
        )
        for row in rows
    ]
    rows += _bound_rows(v, lower, upper, kinds)
    ranges = [length - window[1], window[2] - length] * is_free
    rows += [Row(margin, "terminal", is_bound=True) for margin in ranges]
    outputs = [*rounded.roots[:3], nodes.stack(row.margin for row in rows), rounded.kinks]
    outputs += substitute([length * fading * written], clock)
    program = Program([share, x, v, rounded.widths, window], outputs)
    has_cones = any(len(lift.margins) == 1 for lift in lifts + ending_lifts)
    return Transcription(
        *(x, v, is_free, has_cones, origin, unit, lower, upper),
        *(tuple(rows), relaxed, rounded.widths.size, program),
    )


def _lifted(
    roots: list[Node], rows: list[Row], along: Lifter, at_end: Lifter
) -> tuple[list[Node], list[Row]]:
    """With a root and a row for each new margin."""
    rate, running, terminal, *margins = roots
    roots = [rate, along.lifted(running, 1), at_end.lifted(terminal, 1)]
    for row, margin in zip(rows, margins, strict=True):
        lifter = at_end if row.kind == "terminal" else along
        roots.append(lifter.lifted(margin, 0 if row.equality or row.kind == "state" else -1))
    added = [Row(margin, "control") for lift in along.lifts for margin in lift.margins]
    added += [Row(margin, "terminal") for lift in at_end.lifts for margin in lift.margins]
    return [*roots, *(row.margin for row in added)], rows + added


def _open_box(problem: Problem) -> tuple[Node, Node, Array, Array]:
    """With room inside every range: a control that has none becomes a place with no effect."""
    if not problem.u.size:
        return problem.u, problem.u, -np.ones(1), np.ones(1)
    origin, unit, lower, upper = fixed_box(problem)
    if (pinned := lower == upper).any():
        origin, unit = origin + np.where(pinned, lower, 0.0), unit * (1.0 * ~pinned)
    return origin, unit, np.where(pinned, -1.0, lower), np.where(pinned, 1.0, upper)


def _bound_rows(v: Node, lower: Array, upper: Array, kinds: list[Kind]) -> Iterator[Row]:
    for sign, ends in ((1, lower), (-1, upper)):
        for i in np.flatnonzero(np.isfinite(ends)).tolist():
            yield Row(sign * (v[i] - nodes.param("bound", ends[i])), kinds[i], is_bound=True)


def limit_rows(problem: Problem) -> Iterator[Row]:
    for limit in problem.constraints:
        for smaller, larger in sides(limit):
            sizes = [abs(float(side)) for side in (smaller, larger) if side.value is not None]
            margins = [larger - smaller] if limit.equality else smooth_margins(smaller, larger)
            for margin in margins:
                kind: Kind = "control" if depends(margin, problem.u) else "state"
                kind = "terminal" if limit.kind == "terminal" else kind
                is_curved = degree(margin, problem.x) > 1
                size = max(sizes) if is_curved and any(sizes) else np.inf
                yield (row := Row(margin, kind, limit, is_curved, size))
                if kind == "state" and _may_jump(problem, limit):
                    before = {TIME: TIME - 2 * INSET * problem.end}
                    yield replace(row, margin=substitute([margin], before)[0])


def _may_jump(problem: Problem, limit: Constraint) -> bool:
    """Such a limit must hold on both sides of a time of the mesh."""
    is_timed = TIME in limit.margin.symbols and len(breakpoints(problem)) > 0
    return is_timed and not limit.equality and problem.horizon_range is None
