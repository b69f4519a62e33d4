"""Recognises Merton's structure: one wealth, and a problem that looks the same at every scale.

Scale wealth by s, with each control that is an amount, and leave those that are shares. The
dynamics then scale by s, and the payments by s^p or, for p = 0, gain a multiple of log s. So
V = a(t) x^p + b(t), or a(t) log x + b(t).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.dependence import additive_terms
from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.degree import degree, degrees, depends
from dslc.dsl.evaluate import evaluate, lower, split_inputs, substitute
from dslc.dsl.nodes import Node

_FEATURES = {
    *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE, Feature.JUMPS),
    *(Feature.DISCOUNT, Feature.ENDLESS, Feature.BOUNDS, Feature.STATE_CONSTRAINT),
}
ANY = -np.inf  # the order of zero and of infinity; NaN is that of what does not scale


@dataclass(frozen=True)
class Scaling:
    power: float  # p
    amounts: Array  # 1 for each control that scales with wealth, 0 for a share
    utilities: tuple[Node, ...]  # the terms of the running cost that hold a control
    lets_debt_be_free: bool
    scaled: Problem  # without the payments' constant terms, which would swamp the rest
    running_offset: Node
    terminal_offset: Node


def wealth_scaling(problem: Problem) -> Scaling | str:
    """The structure, or the reason that the problem does not have it."""
    return problem.remember("scaling", lambda: _scaling(problem))


def _scaling(problem: Problem) -> Scaling | str:
    x, u = problem.x, problem.u
    if x.size != 1:
        return "the model has more than one state"
    if extra := [f for f in features(problem) if f not in _FEATURES]:
        return f"the model has {extra[0].value}"
    motion = [problem.drift, problem.diffusion, *(jump.shift for jump in problem.jumps)]
    laws = [argument for jump in problem.jumps if jump.size for argument in jump.size.arguments]
    if any(degree(node, u) > 1 for node in motion) or any(depends(law, x, u) for law in laws):
        return "the dynamics are not linear in the controls"
    amounts = np.ones(u.size)
    for i in range(u.size):
        joint = degrees(motion, {x: 1.0, u: np.arange(u.size) == i})
        amounts[i] = max(found.max(initial=0) for found in joint) < 2
    orders = _Orders(problem, amounts)
    margins = [limit.margin for limit in problem.constraints]
    if not all(orders.is_(node, 1) for node in (*motion, *margins)):
        return "the dynamics do not scale with wealth"
    if not all(orders.is_(bound, amounts[:, None]) for bound in (problem.lower, problem.upper)):
        return "the bounds do not scale with wealth"
    (running, running_offset), (terminal, terminal_offset) = (
        _apart(node, x, u) for node in (problem.running, problem.terminal)
    )
    powers = {orders.utility_power(term) for _, term in running + terminal}
    if len(powers) != 1 or not (power := powers.pop()) < 1:
        return "the payments are not one power, or the logarithm, of wealth and consumption"
    # An end that has no value for a debt forbids one as a constraint does.
    forbids_debt = bool(margins) or (bool(terminal) and (power == 0 or power % 1 != 0))
    utilities = tuple(f * term for f, term in running if depends(term, u))
    is_free = not forbids_debt and _can_borrow(problem, amounts)
    wholes = [nodes.total(f * term for f, term in terms) for terms in (running, terminal)]
    scaled = replace(problem, running=wholes[0], terminal=wholes[1])
    return Scaling(power, amounts, utilities, is_free, scaled, running_offset, terminal_offset)


def _apart(payment: Node, x: Node, u: Node) -> tuple[list[tuple[Node, Node]], Node]:
    """The factors and terms that hold wealth or a control, and the sum of the others."""
    terms = additive_terms(payment, x, u)
    varying = [(f, term) for f, term in terms if depends(f * term, x, u)]
    rest = nodes.total(f * term for f, term in terms if (f, term) not in varying)
    return varying, substitute([rest], {x: 1.0, u: 1.0})[0]


def _can_borrow(problem: Problem, amounts: Array) -> bool:
    inputs = {nodes.TIME: np.zeros((1, 1)), problem.x: np.ones((1, 1))}
    ends = np.hstack(evaluate([problem.lower, problem.upper], inputs))
    return bool(np.isinf(ends[amounts == 1]).any())


class _Orders:
    """The back end that finds each entry's order of homogeneity."""

    def __init__(self, problem: Problem, amounts: Array) -> None:
        self.u = problem.u
        self.known = split_inputs({problem.x: np.ones((1, 1)), problem.u: amounts[:, None]})

    def of(self, node: Node) -> Array:
        known = {symbol: np.zeros(symbol.shape) for symbol in node.symbols} | self.known
        with np.errstate(invalid="ignore"):
            return lower([node], self, known)[node]

    def is_(self, node: Node, order: Array | float) -> bool:
        found = self.of(node)
        return bool(((found == ANY) | np.isclose(found, order)).all())

    def utility_power(self, term: Node) -> float:
        """Of a logarithm, power or root of what is linear in the controls; otherwise NaN."""
        inner = term
        while inner.op in ("pow", "sqrt", "named") or (
            inner.op == "div" and not inner.args[0].symbols
        ):
            inner = inner.args[-1 if inner.op == "div" else 0]
        if term.op == "log":
            return (
                0.0 if self.is_(term.args[0], 1) and degree(term.args[0], self.u) <= 1 else np.nan
            )
        order = round(self.of(term).item(), 12)
        return order if order and order != ANY and degree(inner, self.u) <= 1 else np.nan

    def constant(self, node: Node) -> Array:
        return np.where((node.array == 0) | np.isinf(node.array), ANY, 0.0)

    def apply(self, node: Node, args: Sequence[Array]) -> Array:
        a, b = args[0], args[-1]
        match node.op:
            case "named" | "transpose" | "gather" | "stack":
                return np.asarray(NUMPY.apply(node, args))
            case "neg" | "add" | "sub":
                return _common(np.stack(np.broadcast_arrays(a, b)), 0)
            case "mul" | "div":
                return a + b if node.op == "mul" else a - np.where(b == ANY, np.nan, b)
            case "matmul":
                return _common(a[:, :, None] + b, 1)
            case "sum":
                return _common(a.reshape(-1, 1, 1), 0)
            case "diag":
                return np.where(np.eye(len(a), dtype=bool), a, ANY)
            case "sqrt":
                return a / 2
            case "pow" if node.args[1].value is not None:
                return np.where(a == ANY, ANY, a * node.args[1].value)
        unscaled = all(((arg == 0) | (arg == ANY)).all() for arg in args)
        return np.full(node.shape, 0.0 if unscaled else np.nan)


def _common(orders: Array, axis: int) -> Array:
    """The order of a sum along an axis."""
    highest = orders.max(axis, keepdims=True)
    agree = ((orders == ANY) | np.isclose(orders, highest)).all(axis)
    return np.where(agree, highest.squeeze(axis), np.nan)
