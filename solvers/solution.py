"""What `solve` returns, in the user's own names and sign."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.problem import Problem
from dslc.compiler.timing import varies_in_time
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate, parts, substitute
from dslc.dsl.model import Failure, Model, component_names
from dslc.dsl.nodes import TIME, Node
from dslc.solvers import boundary
from dslc.solvers.interface import Check, Result, Status
from dslc.solvers.policy import Feedback, Policy

CHUNK_ENTRIES = 200_000  # points times states evaluated at once, which bounds the memory


class RegionWarning(UserWarning):
    """A solution was evaluated outside the region where it is known to be accurate."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Methods take a time and a state in declaration order: one point, or a batch by rows.

    Left out, they are those of the start. `failed` names the controls that have failed so far.
    """

    problem: Problem  # as written
    result: Result  # as written, as costs
    solver: str
    reason: str  # why this solver
    seconds: float
    dropped: tuple[str, ...] = ()

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def status(self) -> Status:
        return self.result.status

    @property
    def error(self) -> float | None:
        return self.result.error

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.result.checks

    @property
    def notes(self) -> tuple[str, ...]:
        return self.result.notes

    @property
    def start_value(self) -> float | None:
        return None if self.result.value is None else self.problem.sign * self.result.value + 0.0

    @property
    def control(self) -> dict[str, float | list[float]]:
        """At the start, by name."""
        if (control := self.result.control) is None:
            return {}
        pairs = zip(self.problem.controls, parts(self.problem.u), strict=True)
        return {
            c.name: (control[rows] if c.is_vector else control[rows][0]).tolist()
            for c, (_, rows) in pairs
        }

    @property
    def horizon(self) -> float | None:
        """The model's or, where it is free, the chosen one; None if no choice was found."""
        if self.problem.horizon_range is None:
            return self.problem.end
        return self.result.details.get("horizon")

    @cached_property
    def region(self) -> Array:
        """A row of (lower, upper) for each state; infinite where the solution holds throughout."""
        stated = self.problem.region
        found = np.array([-np.inf, np.inf]) if self.result.region is None else self.result.region
        return np.where(np.isnan(stated) | np.isfinite(found).all(-1, keepdims=True), found, stated)

    def value(
        self, t: ArrayLike | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Any:
        """In the money of time t."""
        if t is None and x is None and not failed:
            return self.start_value
        _, feedback = self._in_mode(failed)
        return self._at(self.problem.sign * _present(feedback.value, "value"), t, x, scalar=True)

    def gradient(
        self, t: ArrayLike | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Any:
        _, feedback = self._in_mode(failed)
        return self._at(self.problem.sign * _present(feedback.gradient, "gradient"), t, x)

    def policy(
        self, t: ArrayLike | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Any:
        """All the controls, in declaration order; a failed one is at its stuck value."""
        problem, feedback = self._in_mode(failed)
        return self._at(substitute([problem.applied], {problem.u: feedback.control})[0], t, x)

    def worst_case_drift(
        self, t: ArrayLike | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Any:
        """What nature adds to each state's drift, in the game that risk aversion equals."""
        problem, feedback = self._in_mode(failed)
        (noise,) = substitute([problem.diffusion], {problem.u: feedback.control})
        slope = _present(feedback.gradient, "gradient")
        return self._at(problem.caution * (noise @ (noise.T @ slope)), t, x)

    def stop(
        self, t: ArrayLike | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Any:
        """Whether a stop takes effect here, or an adversary fails a control."""
        return self._at(boundary.stops(*self._in_mode(failed)), t, x, scalar=True) != 0

    def boundary(
        self, t: float | None = None, x: ArrayLike | None = None, failed: Iterable[str] = ()
    ) -> Array:
        """Where `stop` changes: a sorted array for one state, or else points by rows.

        Integer states, and those that the rule ignores, are held at `x`.
        """
        times, states, _ = self._points(t, x)
        if len(states) > 1:
            raise ModelError("a boundary is found at one time")
        rule = boundary.stops(*self._in_mode(failed))
        return boundary.crossings(self.problem, rule, times.item(), states[0], self.region)

    def policy_for(self, problem: Problem) -> Policy:
        """This policy, with its own parameters, for a problem with the same variables and rules."""
        policy, own, other = self._policy(), self.model, problem.model
        if other is own:
            return policy
        if (
            self.problem.state_names != problem.state_names
            or self.problem.control_names != problem.control_names
        ):
            raise ModelError("the solution is of a model with other states or controls")
        spans = dict(zip(boundary.rule_spans(own), boundary.rule_spans(other), strict=False))
        moved = policy.seen_through(self.problem.x, problem.x, problem.x)
        feedbacks = {
            mode: replace(f, decisions={spans[s]: d for s, d in f.decisions.items() if s in spans})
            for mode, f in moved.modes.items()
        }
        return replace(policy, modes=feedbacks)

    def save(self, path: str | os.PathLike[str]) -> None:
        from dslc.solvers.storage import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles in the saved format, so that a solution can pass between processes."""
        from dslc.solvers import storage

        return storage.from_bytes, (storage.to_bytes(self),)

    def to_dict(self) -> dict[str, Any]:
        ends = [[end if np.isfinite(end) else None for end in row] for row in self.region.tolist()]
        return {
            "solver": self.solver,
            "status": self.status,
            "value": self.start_value,
            "error": None if self.error is None else float(self.error),
            "control": self.control,
            **({"horizon": self.horizon} if self.problem.horizon_range else {}),
            "checks": [check.to_dict() for check in self.checks],
            "seconds": self.seconds,
            "method": self.result.method,
            "reason": self.reason,
            "region": dict(zip(self.problem.state_names, ends, strict=True)),
            "dropped": list(self.dropped),
            "notes": list(self.notes),
            "details": dict(self.result.details),
        }

    def __repr__(self) -> str:
        bar = "" if self.error is None else f" ± {self.error:.2g}"
        return f"<Solution {self.status} by {self.solver}: value {self.start_value}{bar}>"

    def _repr_html_(self) -> str:
        from dslc.dsl.display import rows_html
        from dslc.solvers.summary import solution_rows

        return rows_html(solution_rows(self))

    def _policy(self) -> Policy:
        if self.result.policy is None:
            raise ModelError(f"the solve failed and left no policy. {' '.join(self.notes[:1])}")
        return self.result.policy()

    def _in_mode(self, failed: Iterable[str]) -> tuple[Problem, Feedback]:
        problem = self.problem
        for name in [failed] if isinstance(failed, str) else failed or ():
            for failure in failures_named(problem, str(name)):
                problem = modes(self.problem)[mode_after(problem, failure)]
        return problem, self._policy().modes[problem.mode]

    def _points(self, t: ArrayLike | None, x: ArrayLike | None) -> tuple[Array, Array, bool]:
        problem = self.problem
        times, states, is_batch = read_points(problem, t, x)
        wraps = np.array(problem.state_kinds) != "continuous"
        low, high = self.region.T
        slack = 1e-9 * np.abs(states)
        outside = (((states < low - slack) | (states > high + slack)) & ~wraps).any(0)
        for i in np.flatnonzero(outside)[:1]:
            message = f"`{problem.state_names[i]}` is outside the region [{low[i]:g}, {high[i]:g}]"
            warnings.warn(f"{message}, where the solution is accurate", RegionWarning, stacklevel=4)
        if problem.is_endless and problem.remember("varies", lambda: varies_in_time(problem)):
            reach = problem.start_time + 2 / (abs(float(problem.discount)) or 1e-300)
            if (times > (until := self.result.details.get("accurate_until", reach))).any():
                message = (
                    f"the data vary for ever, and the solution is accurate until t = {until:g}"
                )
                warnings.warn(message, RegionWarning, stacklevel=4)
        if (times > (end := self.horizon or problem.end) * (1 + 1e-9)).any():
            message = f"the solution ends at its chosen horizon, t = {end:g}"
            warnings.warn(message, RegionWarning, stacklevel=4)
        if (times < problem.start_time).any():
            raise ModelError(f"the solution starts at t = {problem.start_time:g}")
        return times, states, is_batch

    def _at(
        self, node: Node, t: ArrayLike | None, x: ArrayLike | None, scalar: bool = False
    ) -> Any:
        times, states, is_batch = self._points(t, x)
        found, chunk = (
            np.empty((len(states), node.size)),
            max(1, CHUNK_ENTRIES // states.shape[1] ** 2),
        )
        for first in range(0, len(states), chunk):
            rows = slice(first, first + chunk)
            now = times[rows, None, None] if len(times) > 1 else times[:, None]
            found[rows] = evaluate([node], {TIME: now, self.problem.x: states[rows, :, None]})[0][
                ..., 0
            ]
        if len(broken := np.flatnonzero(np.isnan(found).any(1))):
            raise ModelError(f"the solution has no value at x = {states[broken[0]].tolist()}")
        found = found[:, 0] if scalar else found
        return found if is_batch else found[0].item() if scalar else found[0]


def _present(node: Node | None, what: str) -> Node:
    if node is None:
        raise ModelError(f"this solution holds no {what} away from the start")
    return node


def read_points(
    problem: Problem, t: ArrayLike | None, x: ArrayLike | None
) -> tuple[Array, Array, bool]:
    """One time or one for each row, the states by rows, and whether they are a batch."""
    size = problem.x.size
    try:
        times = np.asarray(problem.start_time if t is None else t, dtype=float)
        states = np.asarray(problem.start if x is None else x, dtype=float)
    except (TypeError, ValueError):
        raise ModelError("a time and a state are numbers, or arrays of them") from None
    if size == 1 and states.ndim < 2:
        states = states.reshape(-1, 1) if states.size != 1 else states.reshape(1)
    if states.ndim not in (1, 2) or states.shape[-1] != size:
        names = ", ".join(state.name for state in problem.states)
        raise ModelError(f"a state has {size} entries ({names}), and this has shape {states.shape}")
    is_batch = states.ndim == 2 or times.ndim > 0
    times, states = times.ravel(), np.atleast_2d(states)
    if len(times) != 1 and len(states) not in (1, len(times)):
        raise ModelError(f"there are {len(times)} times for {len(states)} states")
    if not (np.isfinite(states).all() and np.isfinite(times).all()):
        raise ModelError("a time and a state must be finite")
    if ((times < 0) | (times > problem.end * (1 + 1e-12))).any():
        raise ModelError(f"t runs from 0 to {problem.end:g}")
    for i in np.flatnonzero(np.array(problem.state_kinds) == "integer"):
        first, last = problem.state_limits[i]
        if ((states[:, i] % 1 != 0) | (states[:, i] < first) | (states[:, i] > last)).any():
            raise ModelError(f"`{problem.state_names[i]}` is a whole number in {first:g}..{last:g}")
    return times, np.repeat(states, len(times), 0) if len(states) == 1 else states, is_batch


def failures_named(problem: Problem, name: str) -> list[Failure]:
    """The `fail` statements that together break exactly `u` or `u[2]`."""
    name, model = re.sub(r"\s", "", name), problem.model
    names = component_names(model.controls)
    wanted = {i for i, own in enumerate(names) if name in (own, own.partition("[")[0])}
    exact = [
        f
        for f in model.failures
        if re.sub(r"\s", "", f.name) == name or set(f.components) == wanted
    ]
    within = exact[:1] or [f for f in model.failures if set(f.components) <= wanted]
    if not within or not wanted <= {i for failure in within for i in failure.components}:
        known = [failure.name for failure in model.failures]
        hint = f"these can fail: {', '.join(known)}" if known else f"add `fail {name} at rate ...`"
        raise ModelError(f"no `fail` statement breaks `{name}`", hint=hint)
    if not all(
        any(f.span == live.span for live in problem.failures)
        or mode_after(problem, f) == problem.mode
        for f in within
    ):
        raise ModelError(f"`{name}` fails at rate 0, so no policy was solved for that")
    return within
