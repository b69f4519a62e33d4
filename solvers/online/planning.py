"""iLQG and MPPI as an Agent runs them: on the reduced problem, for the latest estimates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dslc.compiler.beliefs import Beliefs, Estimates, as_params
from dslc.compiler.problem import Problem
from dslc.compiler.reduction import Reduction, reduce
from dslc.compiler.timing import breakpoints, varies_in_time
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers import choice, ilqg
from dslc.solvers.prepared import prepare
from dslc.solvers.receding import NoPlan, Replanner


class Planning:
    def __init__(
        self,
        beliefs: Beliefs,
        estimates: Estimates,
        window: float,
        solver: str,
        options: Mapping[str, Any],
        seed: int,
        device: str,
    ) -> None:
        self.beliefs, self.window, self.solver = beliefs, window, solver
        self.options, self.seed, self.device = dict(options), seed, device
        self.estimates, self.refusals = estimates, 0
        self.planner, self.kept = self._planner(estimates)

    def control(self, time: float, end: float, state: Array, estimates: Estimates) -> Array:
        """Estimates that leave no plan are passed over for the last that did."""
        if estimates and not all(
            np.array_equal(v, self.estimates[s]) for s, v in estimates.items()
        ):
            try:
                planner, kept = self._planner(estimates)
                control = planner.control(time, end, state[kept])
                self.planner, self.kept, self.estimates = planner, kept, estimates
                return control
            except (NoPlan, ModelError):
                self.refusals += 1
        return self.planner.control(time, end, state[self.kept])

    def _planner(self, estimates: Estimates) -> tuple[Replanner, Any]:
        """Estimates are params, which kernels read at run time."""
        if estimates:
            reduction = reduce(self.beliefs.problem.rewritten(as_params(estimates)))
        else:
            reduction = prepare(self.beliefs.written.model)
        problem, kept = _planned_problem(reduction, self.window)
        choice.required(self.solver, problem)
        marks = breakpoints(self.beliefs.written)
        if self.solver == "mppi":
            from dslc.solvers.mppi.planner import Planner

            return Planner(problem, self.options, marks, self.seed, self.device), kept
        return ilqg.replanner(problem, self.options, marks), kept


def _planned_problem(reduction: Reduction, window: float) -> tuple[Problem, Any]:
    """With the window as its horizon; reduced, unless that has fixed the horizon in its terms."""
    problem, written = reduction.problem, reduction.written
    if reduction.dropped and (float(written.discount) or varies_in_time(written)):
        problem = written
    kept = slice(None) if problem.x.size == written.x.size else reduction.kept
    return with_window(problem, window), kept


def with_window(problem: Problem, window: float) -> Problem:
    if window == problem.end:
        return problem
    return problem.remember(
        ("window", window), lambda: replace(problem, horizon=nodes.number(window))
    )
