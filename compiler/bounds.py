"""Turns constraints that are linear in one control into its bounds, which more solvers take."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.features import is_random
from dslc.compiler.margins import sides, smooth_margins
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree, degrees, depends
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.model import Constraint
from dslc.dsl.nodes import TIME, Node, apply


def with_bounds(problem: Problem) -> Problem:
    """A plain trajectory is left as it is: bounds that cross would hide a limit on its state."""
    is_trajectory = not (is_random(problem) or problem.is_endless or problem.stops)
    if is_trajectory or problem.failures or any(c.choices is not None for c in problem.controls):
        return problem
    found = {limit: _as_bounds(problem, limit) for limit in problem.constraints}
    if not any(found.values()):
        return problem
    lower, upper = ([end[i] for i in range(end.size)] for end in (problem.lower, problem.upper))
    for i, is_lower, bound in (one for bounds in found.values() for one in bounds):
        ends, op = (lower, "max") if is_lower else (upper, "min")
        ends[i] = apply(op, bound, ends[i])
    controls = [
        replace(control, lower=nodes.stack(lower[rows]), upper=nodes.stack(upper[rows]))
        for control, (_, rows) in zip(problem.controls, parts(problem.u), strict=True)
    ]
    left = tuple(limit for limit, bounds in found.items() if not bounds)
    return replace(problem, controls=tuple(controls), constraints=left)


def _as_bounds(problem: Problem, limit: Constraint) -> list[tuple[int, bool, Node]]:
    """The control, whether the bound is a lower one, and the bound; none unless all entries are."""
    u, bounds = problem.u, []
    if limit.kind != "path" or limit.equality or not depends(limit.margin, u):
        return []
    for margin in (margin for pair in sides(limit) for margin in smooth_margins(*pair)):
        slope = gradient(margin, u)
        held = np.flatnonzero(degrees([slope], {})[0] >= 0)
        if len(held) != 1 or degree(margin, u) != 1 or depends(slope, TIME, problem.x):
            return []
        (constant,) = substitute([slope[int(held[0])]], {u: 0, TIME: 0, problem.x: 0})
        if not (factor := float(constant)):
            return []
        bounds.append((int(held[0]), factor > 0, -substitute([margin], {u: 0})[0] / constant))
    return bounds
