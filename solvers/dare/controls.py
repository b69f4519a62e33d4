"""The control that minimises a Hamiltonian, with a vector of controls kept whole if it can be."""

from __future__ import annotations

from dataclasses import dataclass

from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.minimiser import (
    MOST_SEARCHED,
    by_bisection,
    closed_form,
    control_set,
    is_separable,
    minimise,
)
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply

SEARCH_STEPS, QUADRATIC_STEPS = 10, 4
MOST_COMBINATIONS = 128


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
    if len(controls.continuous) == u.size and is_separable(slope, u):
        bend = gradient(apply("sum", slope), u)
        if is_quadratic and bend.value is not None and (bend.value > 0).all():
            vertex = -substitute([slope], {u: 0})[0] / bend
            return Choice(nodes.clip(vertex, problem.lower, problem.upper), True)
        if not is_quadratic and not (thorough and u.size <= MOST_SEARCHED):
            return Choice(by_bisection(slope, bend, controls), False)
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
    if is_separable(gradient(objective, u), u) or closed_form(objective, controls) is not None:
        return None
    return f"it searches over up to {MOST_SEARCHED} controls that interact in the Hamiltonian"
