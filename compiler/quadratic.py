"""Recognises linear-quadratic structure, and reads off its matrices.

Degrees are upper bounds from the form of each expression, so recognition is never mistaken.
Coefficients may depend on time and on the integer states, which act as regimes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.features import Feature, features, rates
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import degree, depends
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Failure, Jump, Stop
from dslc.dsl.nodes import Node

RICCATI_FEATURES = frozenset(
    {
        *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE),
        *(Feature.JUMPS, Feature.JUMP_PAYMENTS, Feature.STATE_RATES, Feature.INTEGER_STATES),
        *(Feature.DISCOUNT, Feature.RISK, Feature.ENDLESS),
        *(Feature.HAZARD_STOP, Feature.HAZARD_FAILURE),
    }
)


@dataclass(frozen=True)
class Affine:
    """state x + control u + offset, where x holds the continuous states."""

    state: Node
    control: Node
    offset: Node


@dataclass(frozen=True)
class Quadratic:
    """x'Q x + 2 x'N u + u'R u + q'x + r'u + c."""

    Q: Node
    N: Node
    R: Node
    q: Node
    r: Node
    c: Node


def continuous_state(problem: Problem) -> Node:
    return nodes.stack(state.symbol for state in problem.states if state.kind != "integer")


def affine_parts(vector: Node, problem: Problem) -> Affine:
    x, u = continuous_state(problem), problem.u
    return Affine(*substitute([jacobian(vector, x), jacobian(vector, u), vector], {x: 0, u: 0}))


def quadratic_parts(scalar: Node, problem: Problem) -> Quadratic:
    x, u = continuous_state(problem), problem.u
    in_x, in_u = (affine_parts(gradient(scalar, v), problem) for v in (x, u))
    (constant,) = substitute([scalar], {x: 0, u: 0})
    Q, N, R = in_x.state / 2, in_x.control / 2, in_u.control / 2
    return Quadratic(Q, N, R, in_x.offset, in_u.offset, constant)


def why_not_riccati(problem: Problem) -> str | None:
    """None where the value is quadratic in the continuous states, in every failure mode."""
    return problem.remember("riccati", lambda: next(_obstacles(problem), None))


def _obstacles(problem: Problem) -> Iterator[str]:
    used = features(problem)
    yield from (f"the model has {f.value}" for f in used if f not in RICCATI_FEATURES)
    if Feature.RISK in used:
        if rates(problem) or Feature.INTEGER_STATES in used:
            yield "risk aversion meets jumps, hazards or regimes"
        if Feature.STATE_NOISE in used or Feature.CONTROLLED_NOISE in used:
            yield "risk aversion meets noise that depends on the state or the control"
    for mode in reversed(modes(problem).values()):
        yield from _excess_degrees(mode)


def _excess_degrees(problem: Problem) -> Iterator[str]:
    x, u = continuous_state(problem), problem.u
    rules: list[Stop | Failure] = [*problem.stops, *problem.failures]
    for what, node, highest in [
        ("the drift", problem.drift, 1),
        ("the noise", problem.diffusion, 1),
        ("the running term", problem.running, 2),
        ("the terminal term", problem.terminal, 2),
        *((f"the payment on line {rule.span.line}", rule.cost, 2) for rule in rules),
    ]:
        if degree(node, x, u) > highest:
            yield f"{what} is not {'linear' if highest == 1 else 'quadratic'}"
    for rate, span in rates(problem):
        if depends(rate, x, u):
            yield f"the rate on line {span.line} depends on a continuous state or a control"
    for jump in problem.jumps:
        yield from _jump_obstacles(jump, problem)


def _jump_obstacles(jump: Jump, problem: Problem) -> Iterator[str]:
    x, u = continuous_state(problem), problem.u
    shift, cost = jump.shift, jump.cost
    integers = np.flatnonzero(np.array(problem.state_kinds) == "integer")
    if law := jump.size:
        if law.kind != "choice" and depends(shift[integers], law.symbol):
            yield f"the jump {jump.name} moves an integer state by a continuous amount"
        if law.kind == "choice" and depends(law.arguments[1], x, u):
            yield f"the probabilities of {jump.name} depend on a continuous state or a control"
        # A size has the degree of its law's arguments.
        inherited = nodes.total(nodes.apply("sum", argument) for argument in law.arguments)
        shift, cost = substitute([shift, cost], {law.symbol: law.symbol + inherited})
    if degree(shift, x, u) > 1 or degree(cost, x, u) > 2:
        yield f"the jump {jump.name} is not linear, or its payment not quadratic"
    if depends(shift[integers], x, u):
        yield f"the regime after the jump {jump.name} depends on a continuous state or a control"
