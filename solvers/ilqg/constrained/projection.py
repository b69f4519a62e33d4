"""Moves any control onto the constraints that hold it, as an expression.

Each breached row is followed along its normal, to the exact crossing if it is quadratic. Where
rows or bounds meet, a few such rounds are followed by a step towards a control that is known to
lie inside, which ends in any convex set.
"""

from __future__ import annotations

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.ilqg.constrained.transcription import Row, limit_rows

_ROUNDS = 4


def control_rows(problem: Problem) -> list[Row]:
    """Equalities last."""
    rows = problem.remember("control rows", lambda: list(limit_rows(problem)))
    return sorted((row for row in rows if row.kind == "control"), key=lambda row: row.equality)


def projected(problem: Problem, control: Node, inside: Node | None = None) -> Node:
    """And within its bounds."""
    rows = control_rows(problem)
    is_bounded = any(
        e.value is None or np.isfinite(e.value).any() for e in (problem.lower, problem.upper)
    )
    is_exact = len(rows) == 1 and not is_bounded and degree(rows[0].margin, problem.u) <= 2
    for _ in range(1 if is_exact else _ROUNDS):
        for row in rows:
            control = nodes.clip(control, problem.lower, problem.upper)
            control += _correction(problem, row, control, is_bounded)
    if inside is not None and not is_exact:
        control = _drawn_in(problem, rows, control, inside, is_bounded)
    return nodes.clip(control, problem.lower, problem.upper)


def _correction(problem: Problem, row: Row, control: Node, is_bounded: bool) -> Node:
    u, slope = problem.u, gradient(row.margin, problem.u)
    margin, normal = substitute([row.margin, slope], {u: control})
    breach = margin if row.equality else apply("min", margin, 0)
    way = normal
    if is_bounded:  # a control that rests on a bound cannot help by crossing it
        rises = apply("lt", breach * normal, 0)
        room = where(rises, problem.upper - control, control - problem.lower)
        way = normal * apply("lt", 0, room)
    rate = nodes.dot(way, way)
    if degree(row.margin, u) == 2:
        bend = nodes.dot(substitute([slope], {u: control + way})[0] - normal, way)
        rate = (rate + apply("sqrt", apply("max", rate**2 - 2 * bend * breach, 0))) / 2
    return where(apply("lt", 0, rate * apply("abs", breach)), -breach / rate * way, 0)


def _drawn_in(
    problem: Problem, rows: list[Row], control: Node, inside: Node, is_bounded: bool
) -> Node:
    margins = [row.margin for row in rows if not row.equality]
    margins += [problem.u - problem.lower, problem.upper - problem.u] * is_bounded
    if not margins:
        return control
    here, there = (substitute([nodes.stack(margins)], {problem.u: u})[0] for u in (control, inside))
    helps = apply("and", apply("lt", here, 0), apply("lt", 0, there))
    share = apply("largest", where(helps, here / (here - there), 0))
    return control + share * (inside - control)
