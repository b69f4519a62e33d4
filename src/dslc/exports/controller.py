"""What is exported, as expressions: the stored policy between the guards that a device needs.

    admit     any (t, x, mode)    ->  (t, x, mode) that the policy is defined for, and a status
    control   (t, x, status)      ->  the controls within their bounds, and the status
    stop      (t, x, status)      ->  the number of the rule that acts, or 0

C, ONNX and the test vectors all come from these, so they cannot disagree on what a guard does.
"""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass

import numpy as np

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.problem import WORKING, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers import boundary
from dslc.solvers.policy import Feedback
from dslc.solvers.solution import Solution


class Status(enum.IntEnum):
    """In order of gravity; the gravest that applies is reported."""

    OK = 0
    OUTSIDE_REGION = 1
    CLAMPED = 2
    UNDEFINED = 3
    BAD_INPUT = 4


MEANINGS = {
    Status.OK: "the solution is accurate here",
    Status.OUTSIDE_REGION: "x is outside the region where the solution is accurate",
    Status.CLAMPED: "t, or an integer state, was moved to its nearest valid value",
    Status.UNDEFINED: "the policy has no finite value here; u is at rest",
    Status.BAD_INPUT: "an input is NaN, infinite or an unknown mode; u is at rest",
}
MODE, STATUS = nodes.symbol("mode"), nodes.symbol("status")
_PRECEDENCE = ("when", "optimally", "adversarially")


@dataclass(frozen=True, eq=False)
class Admitted:
    t: Node
    x: Node
    mode: Node
    status: Node


@dataclass(frozen=True, eq=False)
class Law:
    """In one failure mode, as nodes in TIME, the state and STATUS."""

    failed: tuple[str, ...]
    control: Node
    status: Node
    stop: Node
    successors: tuple[int, ...]  # the mode after each of `Problem.failures`


@dataclass(frozen=True, eq=False)
class Controller:
    solution: Solution
    admitted: Admitted  # in TIME, the state and MODE
    laws: tuple[Law, ...]  # by mode; in the first, everything works
    rules: tuple[Span, ...]  # by number, from 1

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def has_modes(self) -> bool:
        return len(self.laws) > 1

    def whole(self) -> dict[str, Node]:
        """The outputs as one expression in TIME, the state and MODE."""
        given, chosen = self.admitted, dict[str, Node]()
        inputs = {TIME: given.t, self.problem.x: given.x, STATUS: given.status}
        for number, law in enumerate(self.laws):
            own = substitute([law.control, law.stop, law.status], inputs)
            for name, node in zip(("u", "stop", "status"), own, strict=True):
                chosen[name] = where(apply("eq", given.mode, number), node, chosen.get(name, node))
        return chosen


def controller(solution: Solution) -> Controller:
    problem = solution.problem
    policy = solution.policy_for(problem)
    reachable = modes(problem)
    order = sorted(reachable, key=lambda mode: (-mode.count(WORKING), mode[::-1]))
    rules, laws = _rules(problem), []
    for mode in order:
        own, feedback = reachable[mode], policy.modes[mode]
        causes = dict.fromkeys(problem.model.failures[i].name for i in mode if i != WORKING)
        after = tuple(order.index(mode_after(own, failure)) for failure in problem.failures)
        laws.append(
            Law(tuple(causes), *_control(own, feedback), _stop(own, feedback, rules), after)
        )
    return Controller(solution, _admitted(solution, len(laws)), tuple(laws), rules)


def end_of(solution: Solution) -> float:
    return solution.horizon or solution.problem.end


def _rules(problem: Problem) -> tuple[Span, ...]:
    """Those that the state decides, in the order in which they win a tie."""
    stops = [stop.span for kind in _PRECEDENCE for stop in problem.stops if stop.kind == kind]
    return (*stops, *(failure.span for failure in problem.failures if failure.rate is None))


def _is_finite(node: Node) -> Node:
    return apply("le", apply("abs", node), sys.float_info.max)


def _all(condition: Node) -> Node:
    return apply("smallest", condition) if condition.size else nodes.number(1)


def _admitted(solution: Solution, mode_count: int) -> Admitted:
    problem = solution.problem
    known = apply("and", apply("le", 0, MODE), apply("lt", MODE, mode_count))
    is_valid = _is_finite(TIME) * _all(_is_finite(problem.x))
    is_valid = is_valid * known if mode_count > 1 else is_valid
    t = where(_is_finite(TIME), TIME, problem.start_time)
    x = where(_is_finite(problem.x), problem.x, problem.start)

    within = nodes.clip(t, problem.start_time, end_of(solution))
    x, is_whole = _within_limits(problem, x)
    is_on_time = apply("le", apply("abs", within - t), 1e-12 * apply("abs", within))
    status = where(_is_inside(solution, x), Status.OK, Status.OUTSIDE_REGION)
    status = where(is_on_time * is_whole, status, Status.CLAMPED)
    mode = where(known, MODE, 0) if mode_count > 1 else nodes.zeros()
    return Admitted(within, x, mode, where(is_valid, status, Status.BAD_INPUT))


def _within_limits(problem: Problem, x: Node) -> tuple[Node, Node]:
    """With periodic states wrapped and integer ones rounded; and whether none needed rounding."""
    if set(problem.state_kinds) == {"continuous"}:
        return x, nodes.number(1)
    entries, is_whole = [], nodes.number(1)
    for i, kind in enumerate(problem.state_kinds):
        entry, (low, high) = x[i], problem.state_limits[i]
        if kind == "integer":
            entry = nodes.clip(apply("floor", entry + 0.5), low, high)
            is_whole *= apply("eq", entry, x[i])
        elif kind == "periodic":
            turns = where(apply("eq", entry, high), 0, apply("floor", (entry - low) / (high - low)))
            entry = nodes.clip(entry - (high - low) * turns, low, high)
        entries.append(entry)
    return nodes.stack(entries), is_whole


def _is_inside(solution: Solution, x: Node) -> Node:
    is_continuous = np.array(solution.problem.state_kinds) == "continuous"
    limited = np.flatnonzero(is_continuous & np.isfinite(solution.region).any(1))
    low, high = solution.region[limited].T
    above = apply("le", low - 1e-9 * np.abs(low), x[limited])
    return _all(apply("and", above, apply("le", x[limited], high + 1e-9 * np.abs(high))))


def _control(problem: Problem, feedback: Feedback) -> tuple[Node, Node]:
    wanted = _applied(problem, feedback.control)
    status = apply("max", STATUS, where(_all(_is_finite(wanted)), Status.OK, Status.UNDEFINED))
    return where(apply("lt", status, Status.UNDEFINED), wanted, _at_rest(problem, feedback)), status


def _applied(problem: Problem, control: Node) -> Node:
    bounded = nodes.clip(control, problem.lower, problem.upper)
    return substitute([problem.applied], {problem.u: bounded})[0]


def _at_rest(problem: Problem, feedback: Feedback) -> Node:
    """The allowed control nearest to 0. Where its bounds are undefined, that of the start."""
    nearest: list[Array] = [
        np.full(c.symbol.size, 0.0 if c.choices is None else min(c.choices.ravel(), key=abs))
        for c in problem.controls
    ]
    idle = nodes.clip(nodes.stack(nearest), problem.lower, problem.upper)
    rest = _applied(problem, _where_allowed(problem, idle, _at_start(problem, feedback.control)))
    return where(_is_finite(rest), rest, _at_start(problem, rest))


def _at_start(problem: Problem, node: Node) -> Node:
    (first,) = substitute([node], {TIME: problem.start_time, problem.x: problem.start})
    return nodes.number(np.nan_to_num(first.array))


def _where_allowed(problem: Problem, control: Node, otherwise: Node) -> Node:
    """The control, unless it breaks a `constraint` on controls."""
    limits = [limit for limit in problem.constraints if limit.margin.symbols & problem.u.symbols]
    margins = nodes.stack(-apply("abs", c.margin) if c.equality else c.margin for c in limits)
    (margins,) = substitute([margins], {problem.u: control})
    return where(_all(apply("le", 0, margins)), control, otherwise)


def _stop(problem: Problem, feedback: Feedback, rules: tuple[Span, ...]) -> Node:
    acting, number = boundary.acting(problem, feedback), nodes.zeros()
    for i, span in reversed(list(enumerate(rules, 1))):
        number = where(acting.get(span, 0), i, number)
    return where(apply("lt", STATUS, Status.BAD_INPUT), number, 0)
