"""Model predictive control of the user's own system."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.problem import Problem
from dslc.compiler.timing import breakpoints, varies_in_time
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.solvers import choice
from dslc.solvers.interface import Option
from dslc.solvers.prepared import prepare, written_problem
from dslc.solvers.receding import NoPlan, Replanner

_LOOKAHEAD = Option(float, "how far ahead each plan reaches")


class Agent:
    """Plans afresh at every `step`, starting from its last plan. It serves one thread at a time.

    Each plan runs to the model's horizon, as the optimal policy does. From that time on, or always
    if `lookahead` is given, it covers a window that moves with t and ends with the terminal term.
    `solver` is ilqg or mppi, and other keywords are its options.
    """

    def __init__(
        self,
        model: Model,
        solver: str = "ilqg",
        *,
        lookahead: float | None = None,
        seed: int = 0,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        if solver not in ("ilqg", "mppi"):
            raise ModelError(f"an Agent cannot run `{solver}`", hint="use ilqg or mppi")
        written = written_problem(model)
        if lookahead is None and written.is_endless:
            hint = "say how far to plan: `Agent(model, lookahead=5)`"
            raise ModelError("a plan needs an end, and the model has none", hint=hint)
        self._size, self._horizon = written.x.size, written.end if lookahead is None else -math.inf
        self._lookahead = (
            written.end if lookahead is None else choice.checked("lookahead", _LOOKAHEAD, lookahead)
        )
        problem, self._kept = _planned_problem(model, self._lookahead)
        method = choice.required(solver, problem)
        choice.require_device(method, choice.checked_device(device))
        stated = model.solver.options if model.solver and model.solver.name == solver else {}
        options = choice.checked_options(solver, method.options, {**stated, **options})
        self._planner = _planner(solver, problem, options, breakpoints(written), seed, device)

    def step(self, t: float, x: ArrayLike) -> Array:
        """The controls to apply now, in declaration order.

        Raises ModelError if no plan has a finite cost from here; the next step then starts afresh.
        """
        try:
            time, state = float(t), np.asarray(x, dtype=float).reshape(self._size)
        except (TypeError, ValueError):
            raise ModelError(f"a step takes a time, and a state of {self._size} numbers") from None
        if not (time >= 0 and math.isfinite(time + sum(state.tolist()))):
            raise ModelError("the time and the state must be finite, and the time not negative")
        end = self._horizon if time < self._horizon * (1 - 1e-9) else time + self._lookahead
        try:
            return self._planner.control(time, end, state[self._kept])
        except NoPlan as reason:
            raise ModelError(f"there is no plan from t = {time:g}: {reason}") from None


def _planned_problem(model: Model, lookahead: float) -> tuple[Problem, Any]:
    """With the window as its horizon; reduced, unless that has fixed the horizon in its terms."""
    reduction = prepare(model)
    problem = reduction.problem
    if reduction.dropped and (float(model.discount) or varies_in_time(reduction.written)):
        problem = reduction.written
    kept = slice(None) if problem.x.size == reduction.written.x.size else reduction.kept
    if lookahead == problem.end:
        return problem, kept
    return problem.remember(
        ("window", lookahead), lambda: replace(problem, horizon=nodes.number(lookahead))
    ), kept


def _planner(
    solver: str, problem: Problem, options: dict[str, Any], marks: Array, seed: int, device: str
) -> Replanner:
    if solver == "mppi":
        from dslc.solvers.mppi.planner import Planner

        return Planner(problem, options, marks, seed, device)
    from dslc.solvers.ilqg.receding import RecedingPlanner

    return RecedingPlanner(problem, options, marks)
