"""The control that minimises a Hamiltonian, with a vector of controls kept whole if it can be."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.minimiser import ControlSet, closed_form, control_set, minimise
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where

SMALLEST_CONTROL = 1e-12  # bisection resolves every power of ten above this
HALVINGS, SEARCH_STEPS, QUADRATIC_STEPS = 18, 10, 4
MOST_SEARCHED, MOST_COMBINATIONS = 8, 128


@dataclass(frozen=True, eq=False)
class Choice:
    control: Node
    is_exact: bool  # or else found by a search, which may miss the best of several minima


def controlled_part(total: Node, u: Node) -> Node:
    """The terms of a sum that hold the control."""
    if u.symbols.isdisjoint(total.symbols):
        return nodes.zeros()
    if total.op != "add":
        return total
    return controlled_part(total.args[0], u) + controlled_part(total.args[1], u)


def idle(problem: Problem) -> Node:
    """The model's guess, or else the allowed control nearest to 0."""
    if not problem.u.size:
        return problem.u
    guess = nodes.zeros(problem.u.size) if problem.guess is None else problem.guess
    return nodes.clip(guess, problem.lower, problem.upper)


def best_control(problem: Problem, objective: Node, thorough: bool) -> Choice:
    """`thorough` searches from many starts even where the objective seems to have one minimum."""
    u = problem.u
    if not u.size:
        return Choice(u, True)
    controls, slope = control_set(problem), gradient(objective, u)
    is_quadratic = degree(slope, u) <= 1
    if len(controls.continuous) == u.size and _is_separable(slope, u):
        bend = gradient(apply("sum", slope), u)
        if is_quadratic and bend.value is not None and (bend.value > 0).all():
            vertex = -substitute([slope], {u: 0})[0] / bend
            return Choice(nodes.clip(vertex, problem.lower, problem.upper), True)
        if not is_quadratic and not (thorough and u.size <= MOST_SEARCHED):
            return Choice(_by_bisection(slope, bend, controls), False)
    control = minimise(objective, controls, QUADRATIC_STEPS if is_quadratic else SEARCH_STEPS)
    return Choice(control, closed_form(objective, controls) is not None)


def why_not_minimised(problem: Problem) -> str | None:
    u = problem.u
    controls = control_set(problem) if u.size else None
    if controls and controls.count > MOST_COMBINATIONS:
        return f"it takes up to {MOST_COMBINATIONS} combinations of finite controls"
    if controls is None or u.size <= MOST_SEARCHED:
        return None
    from dslc.compiler.failures import modes

    any_value = apply("exp", nodes.dot(nodes.symbol("direction", problem.x.size), problem.x))
    objective = controlled_part(hamiltonian(problem, dict.fromkeys(modes(problem), any_value)), u)
    if _is_separable(gradient(objective, u), u) or closed_form(objective, controls) is not None:
        return None
    return f"it searches over up to {MOST_SEARCHED} controls that interact in the Hamiltonian"


def _is_separable(slope: Node, u: Node) -> bool:
    if u.size == 1:
        return True
    (curvature,) = degrees([jacobian(slope, u)], {})
    return not (curvature > ZERO)[~np.eye(u.size, dtype=bool)].any()


def _by_bisection(slope: Node, bend: Node, controls: ControlSet) -> Node:
    """Where each entry of the slope turns positive: halving on a log scale, then Newton's step."""

    def control_at(place: Node) -> Node:
        return SMALLEST_CONTROL * apply("sinh", place)

    low, high = _place(controls.lower), _place(controls.upper)
    place, stride = (low + high) / 2, (high - low) / 2
    for _ in range(HALVINGS):
        stride = stride / 2
        (here,) = substitute([slope], {controls.u: control_at(place)})
        place = place + where(apply("lt", here, 0), stride, -stride)
    control = control_at(place)
    (step,) = substitute([-slope / bend], {controls.u: control})
    step = where(apply("lt", apply("abs", step), np.inf), step, 0)
    bracket = control_at(place - stride), control_at(place + stride)
    control = nodes.clip(control + step, *bracket)
    slopes = [
        substitute([slope], {controls.u: at})[0] for at in (nodes.number(0.5), nodes.number(1))
    ]
    return controls.confine(where(apply("or", *slopes), control, 0))  # 0 where it has no effect


def _place(control: Node) -> Node:
    size = apply("abs", control) / SMALLEST_CONTROL
    return apply("sign", control) * apply("log", size + apply("sqrt", size**2 + 1))
