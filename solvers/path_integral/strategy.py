"""From the fitted cost of waiting, C, to values, decisions and controls, as nodes.

    V = min(the controller's payoffs, max(the adversary's payoffs, C))      u = argmin f + b'V_x

An adversary's payoff for failing a control is the value of the failed mode, plus the payment.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dslc.compiler.failures import mode_after
from dslc.compiler.minimiser import control_set, minimise
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import is_zero
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Constraint, Failure, Jump, Stop
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.path_integral.basis import Basis
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation.symbols import or_zero

SEARCH_STEPS = 10
OUTLINE = 32  # steps that show others where the mesh is dense
DATE_SLACK = 1e-10  # of the last date
Problems = Mapping[Mode, Problem]  # each after those that it fails into


@dataclass(frozen=True, eq=False)
class Settled:
    value: Node
    decisions: Mapping[Span, Node]
    goes_on: Node  # 1 where nobody acts


def has_decisions(problem: Problem) -> bool:
    chosen = any(stop.kind in ("optimally", "adversarially") for stop in problem.stops)
    return chosen or any(failure.rate is None for failure in problem.failures)


def is_steered(problem: Problem) -> bool:
    """Whether the value's gradient moves the paths: by the control, or by nature's worst case."""
    return bool(problem.u.size) or not nodes.vanishes(problem.risk)


def fitted_values(
    problems: Problems, basis: Basis, fits: Mapping[Mode, Node], box: Array | None = None
) -> dict[Mode, Feedback]:
    """At TIME, with the best control. Beyond a `box`, the cost of waiting goes on linearly."""
    x = next(iter(problems.values())).x
    held = x if box is None else nodes.clip(x, *(nodes.param("box", end) for end in box.T))
    anchor, tangents = nodes.symbol("anchor", x.size), {}
    meanings = {anchor: held}
    for mode, fit in fits.items():
        level, slope = nodes.symbol("level"), nodes.symbol("slope", x.size)
        found = substitute([basis.value(fit), basis.slope(fit, x)], {x: held})
        meanings |= {level: found[0], slope: or_zero(found[1])}
        tangents[mode] = level + nodes.dot(slope, x - anchor), level
    sloping = settle(problems, {mode: tangent for mode, (tangent, _) in tangents.items()})
    flat = settle(problems, {mode: level for mode, (_, level) in tangents.items()})
    feedbacks = {}
    for mode, problem in problems.items():
        settled = (flat if box is None else sloping)[mode]
        roots = [settled.value, gradient(sloping[mode].value, x), *settled.decisions.values()]
        value, slope, *decisions = substitute(roots, meanings)
        chosen = dict(zip(settled.decisions, decisions, strict=True))
        feedbacks[mode] = Feedback(best_control(problem, slope), value, slope, chosen)
    return feedbacks


def settle(problems: Problems, waiting: Mapping[Mode, Node]) -> dict[Mode, Settled]:
    found: dict[Mode, Settled] = {}
    for mode, problem in problems.items():
        stops = problem.stops
        threats = [(s.span, s.cost, is_due(s)) for s in stops if s.kind == "adversarially"]
        threats += [
            (f.span, found[mode_after(problem, f)].value + f.cost, nodes.number(1))
            for f in problem.failures
            if f.rate is None
        ]
        worst = _chosen(Settled(waiting[mode], {}, nodes.number(1)), threats, 1)
        offers = [(s.span, s.cost, is_due(s)) for s in stops if s.kind == "optimally"]
        best = _chosen(worst, offers, -1, waiting_is_free(problem))
        value = best.value
        for stop in reversed(stops):
            if stop.kind == "when" and stop.trigger is not None:
                value = where(stop.trigger, stop.cost, value)
        found[mode] = Settled(value, best.decisions, best.goes_on)
    return found


def _chosen(
    before: Settled, options: list[tuple[Span, Node, Node]], sense: int, gainful: bool = False
) -> Settled:
    """For a player who wants the cost high (1) or low (-1). Options are (span, payoff, is due)."""
    value, decisions, goes_on = before.value, dict(before.decisions), before.goes_on
    for span, payoff, due in options:
        others = [where(d, sense * p, -math.inf) for s, p, d in options if s != span]
        rival = functools.reduce(functools.partial(apply, "max"), others, sense * before.value)
        if gainful:
            rival = apply("max", rival, 1e-300)
        decisions[span] = sense * payoff - rival
        acts = due * apply("le", 0, decisions[span])
        value, goes_on = where(acts, payoff, value), goes_on * (1 - acts)
    return Settled(value, decisions, goes_on)


def is_due(stop: Stop) -> Node:
    if stop.dates is None:
        return nodes.number(1)
    distance = apply("smallest", apply("abs", nodes.param("dates", stop.dates) - TIME))
    return apply("le", distance, nodes.param("slack", DATE_SLACK * stop.dates.max()))


def waiting_is_free(problem: Problem) -> bool:
    """Whether never stopping costs nothing, so that only a gain is worth stopping for."""
    rules: list[Jump | Failure | Constraint] = [
        *problem.jumps,
        *problem.failures,
        *problem.constraints,
    ]
    payments = [problem.running, problem.terminal, *(rule.cost for rule in rules)]
    payments += [stop.cost for stop in problem.stops if stop.kind != "optimally"]
    return all(_has_sign(payment, -1) for payment in payments)


def _has_sign(node: Node, sign: int) -> bool:
    """Whether its form shows that it is never on the other side of zero."""
    if node.value is not None or is_zero(node):
        return node.value is None or bool((sign * node.value >= 0).all())
    if node.op in ("named", "neg", "add"):
        return all(_has_sign(arg, -sign if node.op == "neg" else sign) for arg in node.args)
    bounding = "max" if sign > 0 else "min"
    return node.op == bounding and any(_has_sign(arg, sign) for arg in node.args)


def best_control(problem: Problem, slope: Node) -> Node:
    if not problem.u.size:
        return problem.u

    def law() -> tuple[Node, Node]:
        p = nodes.symbol("p", problem.x.size)
        objective = problem.running + nodes.dot(problem.drift, p)
        return p, minimise(objective, control_set(problem), SEARCH_STEPS)

    p, control = problem.remember("path-integral control law", law)
    return substitute([control], {p: slope})[0]


def idle_control(problem: Problem) -> Node:
    """The cheapest control, or the one nearest to zero where the running term has no minimum."""
    cheapest = best_control(problem, nodes.zeros(problem.x.size))
    resting = nodes.clip(nodes.zeros(problem.u.size), problem.lower, problem.upper)
    return where(apply("lt", apply("abs", cheapest), 1e12), cheapest, resting)


@dataclass(frozen=True, eq=False)
class Fits:
    """The cost of waiting, at each time of a mesh and in each mode."""

    basis: Basis
    mesh: Array
    tables: Mapping[Mode, Array]  # a row for each time
    box: Array  # rows of lower and upper, beyond which the slope is held

    def policy(self, problems: Problems, frozen: float = math.inf) -> Policy:
        """Each fit holds until the next. From the time `frozen` on, nothing changes."""
        now = TIME if math.isinf(frozen) else apply("min", TIME, nodes.param("frozen", frozen))
        fits = {mode: table_row(self.mesh, now, table) for mode, table in self.tables.items()}
        feedbacks = fitted_values(problems, self.basis, fits, self.box)
        outline = np.quantile(self.mesh, np.linspace(0, 1, OUTLINE + 1))
        return Policy(feedbacks, outline if math.isinf(frozen) else None)


def table_row(mesh: Array, time: Node, table: Array) -> Node:
    """The row of the last time of the mesh that has been reached."""
    knots = nodes.param("mesh", np.append(mesh, 2 * mesh[-1]))
    return nodes.lookup(nodes.param("fits", table), nodes.locate(knots, time * (1 + 1e-13)))
