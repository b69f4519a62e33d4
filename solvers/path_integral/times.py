"""The times at which values are fitted."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dslc.compiler.problem import Problem
from dslc.compiler.undefined import point
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import Node
from dslc.solvers.simulation.mesh import graded_mesh

DISCOUNTED_LENGTH = 8.0  # of an endless run, in units of 1/discount
LONGEST = 1e9
GONE = 1e-3  # a share of paths that no longer matters
_SHARES = np.linspace(0, 1, 257)


def at_start(problem: Problem, node: Node) -> Array:
    inputs = point(problem, problem.start_time, problem.start, np.zeros(problem.u.size))
    return evaluate([node], inputs)[0][:, 0]


def fitting_mesh(problem: Problem, end: float, steps: int, stiffness: float) -> Array:
    """Steps shrink towards the horizon, as far as the feedback there is fast. Endless ones grow."""
    start, length = problem.start_time, end - problem.start_time
    if problem.is_endless:
        crowd = start + length * _SHARES**4
    elif stiffness * length > 10:
        crowd = end - length * max(0.1 / (stiffness * length), 1e-8) ** _SHARES
    else:
        crowd = end - length * (1 - _SHARES) ** 1.5
    return graded_mesh(problem, [crowd], [], end, steps)


def endless_end(problem: Problem, survival: Callable[[float], float]) -> float:
    """A time by which the discount, the hazards or the exits have left next to nothing."""
    hazards = nodes.total(s.trigger for s in problem.stops if s.kind == "rate" and s.trigger)
    fading = float(problem.discount) + at_start(problem, hazards).item()
    longest = DISCOUNTED_LENGTH / fading if fading > 0 else LONGEST
    if any(stop.kind == "when" for stop in problem.stops):
        for length in longest * 2.0 ** np.arange(-16 if fading > 0 else -60, 0):
            if survival(problem.start_time + length) < GONE:
                return problem.start_time + float(length)
    return problem.start_time + longest
