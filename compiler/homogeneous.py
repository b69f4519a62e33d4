"""Recognises Merton's structure: one wealth, and a problem that looks the same at every scale.

Scale wealth by s, with each control that is an amount, and leave those that are shares. The
dynamics then scale by s, and the payments by s^p or, for p = 0, gain a multiple of log s. So
V = a(t) x^p + b(t), or a(t) log x + b(t).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.powers import bends_one_way, powers, scalar_terms
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.degree import degree, depends, is_zero
from dslc.dsl.evaluate import evaluate, lower, split_inputs, substitute
from dslc.dsl.nodes import Node

_FEATURES = {
    *(Feature.NOISE, Feature.STATE_NOISE, Feature.CONTROLLED_NOISE, Feature.JUMPS),
    *(Feature.DISCOUNT, Feature.ENDLESS, Feature.BOUNDS, Feature.STATE_CONSTRAINT, Feature.EXIT),
}
ANY = -np.inf  # the order of zero and of infinity; NaN is that of what does not scale


@dataclass(frozen=True)
class Scaling:
    power: float  # p
    amounts: Array  # 1 for each control that scales with wealth, 0 for a share
    utilities: tuple[tuple[Node, Node], ...]  # the running cost's factors and terms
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
    amounts = _amounts(problem, motion)
    orders = _Orders(problem, amounts)
    if not all(orders.is_(node, 1) for node in motion):
        return "the dynamics do not scale with wealth"
    margins = [limit.margin for limit in problem.constraints]
    is_equality = any(limit.equality for limit in problem.constraints)
    if is_equality or not all(_has_the_sign_of(margin, x) for margin in margins):
        return "a constraint does more than keep wealth positive"
    if not all(orders.is_(bound, amounts[:, None]) for bound in (problem.lower, problem.upper)):
        return "the bounds do not scale with wealth"
    (running, running_offset), (terminal, terminal_offset) = (
        _apart(node, x, u) for node in (problem.running, problem.terminal)
    )
    found = {orders.utility_power(term) for _, term in running + terminal}
    is_flat = all(
        term.op == "log" and orders.is_(term.args[0], 0) for _, term in running + terminal
    )
    if len(found) != 1 or not (power := found.pop()) < 1 or is_flat:
        return "the payments are not one power, or the logarithm, of wealth and consumption"
    if problem.stops and not (
        power > 0 and _only_ruin_stops(problem) and is_zero(running_offset**2 + terminal_offset**2)
    ):
        return "a stop is not just the end of all payments at zero wealth"
    # An end that has no value for a debt forbids one as a constraint does.
    has_no_value = bool(terminal) and (power == 0 or power % 1 != 0)
    has_no_value = has_no_value or any(_needs_wealth(term, problem) for _, term in running)
    is_free = not (margins or problem.stops or has_no_value) and _can_borrow(problem, amounts)
    wholes = [nodes.total(f * term for f, term in terms) for terms in (running, terminal)]
    scaled = replace(problem, running=wholes[0], terminal=wholes[1])
    return Scaling(power, amounts, tuple(running), is_free, scaled, running_offset, terminal_offset)


def _amounts(problem: Problem, motion: list[Node]) -> Array:
    """What one unit of an amount does is the same at every wealth."""
    whole = nodes.stack(nodes.reshape(node, node.size) for node in motion)
    (effects,) = substitute([jacobian(whole, problem.u)], {problem.u: 0})
    orders = _Orders(problem, np.zeros(problem.u.size)).of(effects)
    return np.asarray(~np.isclose(orders, 1).any(0), dtype=float)


def _has_the_sign_of(margin: Node, x: Node) -> bool:
    """Whether it is a positive constant times x."""
    if degree(margin, x) > 1 or margin.symbols != x.symbols:
        return False
    at_zero, at_one = (substitute([margin], {x: place})[0].array for place in (0.0, 1.0))
    return bool((at_zero == 0).all() and (at_one > 0).all())


def _only_ruin_stops(problem: Problem) -> bool:
    """With no jumps, since a debt that is forgiven would make gambling pay."""
    return not problem.jumps and all(
        stop.trigger is not None
        and stop.trigger.op in ("lt", "le")
        and _has_the_sign_of(stop.trigger.args[0] - stop.trigger.args[1], problem.x)
        and is_zero(stop.cost)
        for stop in problem.stops
    )


def _apart(payment: Node, x: Node, u: Node) -> tuple[list[tuple[Node, Node]], Node]:
    """The factors and terms that hold wealth or a control, and the sum of the others."""
    terms = scalar_terms(payment, x, u)
    varying = [(f, term) for f, term in terms if depends(f * term, x, u)]
    rest = nodes.total(f * term for f, term in terms if (f, term) not in varying)
    return varying, substitute([rest], {x: 1.0, u: 1.0})[0]


def _needs_wealth(term: Node, problem: Problem) -> bool:
    """Whether it has no value in debt, as X^0.2 has none, for controls of either sign."""
    controls = np.multiply.outer([-1.0, 1.0], np.ones(problem.u.shape))
    inputs = {nodes.TIME: np.zeros((1, 1)), problem.x: -np.ones((1, 1)), problem.u: controls}
    return depends(term, problem.x) and bool(np.isnan(evaluate([term], inputs)[0]).all())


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
        """Of a product of powers of what is linear in the controls, or 0 for its logarithm.

        NaN for anything else, and where the term is neither convex nor concave in the controls.
        """
        is_log, found = term.op == "log", powers(term, self.u)
        order = round(self.of(term.args[0] if is_log else term).item(), 12)
        if found is None or not bends_one_way(found, is_log) or not np.isfinite(order):
            return np.nan
        return 0.0 if is_log else order or np.nan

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
