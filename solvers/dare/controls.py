"""The control that minimises a Hamiltonian, with a vector of controls kept whole if it can be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.minimiser import (
    MOST_SEARCHED,
    ControlSet,
    Trial,
    by_bisection,
    closed_form,
    control_set,
    is_separable,
    minimise,
    probes,
    search_step,
    trial,
)
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply, where

SEARCH_STEPS, QUADRATIC_STEPS, HINT_STEPS = 10, 4, 6
MOST_COMBINATIONS = 128


@dataclass(frozen=True, eq=False)
class Choice:
    control: Node
    is_exact: bool  # or else found by a search, which may miss the best of several minima


@dataclass(frozen=True, eq=False)
class Hint:
    """For an objective with narrow wells, which a search over all sizes would pass over."""

    control: Node  # near which the best well may lie
    left_out: Mapping[Node, float]  # replacements that leave the objective without its wells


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
    if len(controls.continuous) == u.size and is_separable(slope, u):
        bend = gradient(apply("sum", slope), u)
        if is_quadratic and bend.value is not None and (bend.value > 0).all():
            vertex = -substitute([slope], {u: 0})[0] / bend
            return Choice(nodes.clip(vertex, problem.lower, problem.upper), True)
        if not is_quadratic and not (thorough and u.size <= MOST_SEARCHED):
            return Choice(by_bisection(slope, bend, controls), False)
    control = minimise(objective, controls, QUADRATIC_STEPS if is_quadratic else SEARCH_STEPS)
    return Choice(control, closed_form(objective, controls) is not None)


def near_hint(problem: Problem, objective: Node, hint: Hint) -> Choice:
    """Descends from the hint or from the plain objective's minimiser, whichever is lower."""
    u, controls = problem.u, control_set(problem)
    if closed_form(objective, controls) is not None or len(controls.continuous) < u.size:
        return best_control(problem, objective, thorough=False)
    plain = best_control(problem, substitute([objective], hint.left_out)[0], thorough=False)
    starts = [controls.confine(hint.control), plain.control]
    best = Trial.or_better(*(trial(objective, controls, start) for start in starts))
    if is_separable(slope := gradient(objective, u), u):
        radius = nodes.total(apply("abs", start) for start in starts) / 2
        radius = where(apply("lt", 0, radius), radius, 1)
        found = trial(objective, controls, _by_descent(slope, controls, best.control, radius))
        return Choice(best.or_better(found).control, False)
    radius = nodes.number(np.ones(u.size))
    for probe in probes(HINT_STEPS, u.size):
        best, radius = search_step(objective, controls, best.control, radius, nodes.number(probe))
    return Choice(best.control, False)


def _by_descent(slope: Node, controls: ControlSet, control: Node, radius: Node) -> Node:
    """Newton's steps in each entry, within what the slope's signs so far have bracketed."""
    bend, low, high = gradient(apply("sum", slope), controls.u), controls.lower, controls.upper
    for _ in range(HINT_STEPS):
        here, step = substitute([slope, -slope / apply("abs", bend)], {controls.u: control})
        low = where(apply("lt", here, 0), control, low)
        high = where(apply("lt", 0, here), control, high)
        step = where(apply("le", apply("abs", step), np.inf), nodes.clip(step, -radius, radius), 0)
        landing = controls.confine(control + step)
        is_inside = apply("and", apply("le", low, landing), apply("le", landing, high))
        control = where(is_inside, landing, (low + high) / 2)
    return control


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
    if is_separable(gradient(objective, u), u) or closed_form(objective, controls) is not None:
        return None
    return f"it searches over up to {MOST_SEARCHED} controls that interact in the Hamiltonian"
