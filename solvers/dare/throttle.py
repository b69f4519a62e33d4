"""Bounds on the controls that let paths near a state limit only as a fast exponential does.

    d margin/dt >= -RATE margin/length

Paths then never reach the limit, so the value needs no condition there. That narrows the problem
a little: its best policy is feasible, and is not quite the optimum.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import parts, substitute
from dslc.dsl.nodes import TIME, Node, where
from dslc.solvers.dare.equation import length

RATE = 200.0


def throttled(problem: Problem) -> Problem | None:
    """None unless some limit is neared at a speed that one control sets, and without noise."""
    if problem.failures or problem.jumps or not problem.u.size:
        return None
    if any(control.choices is not None for control in problem.controls):
        return None
    narrowed = problem
    for limit in problem.constraints:
        margins = nodes.reshape(limit.margin, limit.margin.size)
        for i in range(margins.size):
            narrowed = _slowed(narrowed, margins[i])
    return None if narrowed is problem else narrowed


def _slowed(problem: Problem, margin: Node) -> Problem:
    u, normal = problem.u, gradient(margin, problem.x)
    speed = gradient(margin, TIME) + nodes.dot(normal, problem.drift)
    pull = gradient(speed, u).value
    if pull is None or np.count_nonzero(pull) != 1:
        return problem
    if problem.diffusion.size and not nodes.vanishes(normal.T @ problem.diffusion):
        return problem
    (slack,) = substitute([speed + RATE / length(problem) * margin], {u: 0})
    side, controls = "lower" if pull.sum() > 0 else "upper", []
    for control, (_, rows) in zip(problem.controls, parts(u), strict=True):
        edge = nodes.clip(-slack / pull.sum(), control.lower, control.upper)
        bound = where(nodes.number(pull[rows] != 0), edge, getattr(control, side))
        controls.append(replace(control, **{side: bound}) if pull[rows].any() else control)  # type: ignore[arg-type]
    return replace(problem, controls=tuple(controls))
