"""Solves the first-order condition for the shapes of Hamiltonian that have a formula.

Each template takes the Hamiltonian as a cost and gives None unless its shape fits. A formula is
given only where the Hamiltonian is convex; where that depends on the value, it is a proviso.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dslc.compiler.derivation.rewriting import at_zero, polynomial, restacked, rewritten
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees, depends, is_zero
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply


@dataclass(frozen=True)
class Choice:
    """Controls to choose together, and their bounds."""

    u: Node
    lower: Node
    upper: Node

    @property
    def is_free(self) -> bool:
        ends = (self.lower, self.upper)
        return all(end.value is not None and np.isinf(end.value).all() for end in ends)

    def clipped(self, node: Node) -> Node:
        for name, end in (("max", self.lower), ("min", self.upper)):
            if end.value is None or np.isfinite(end.value).any():
                node = apply(name, node, end)
        return node


@dataclass(frozen=True)
class Formula:
    feedback: Node
    positive: tuple[Node, ...] = ()  # provisos: in each entry, or definite for a square matrix
    gain: Node | None = None  # the least cost, less the cost at u = 0
    branch: Node | None = (
        None  # the formula is the best control among those that keep this positive
    )
    switching: Node | None = None  # the coefficient of a control that enters linearly


def is_definite(matrix: Node) -> bool:
    """Whether a symmetric matrix may be positive definite; a varying one may."""
    if matrix.value is None:
        return bool((np.diag(degrees([matrix], {})[0]) > ZERO).all())
    scale = np.diag(matrix.value)
    if not np.isfinite(matrix.value).all() or (scale <= 0).any():
        return False
    root = np.sqrt(scale)
    return bool(np.linalg.eigvalsh(matrix.value / root / root[:, None])[0] > 1e-13)


def weighed(left: Node, weight: Node, right: Node) -> Node:
    """left weight⁻¹ right. A scalar divides last, so that a square is seen as one."""
    return left @ right / weight if weight.size == 1 else left @ apply("inv", weight) @ right


def _is_diagonal(matrix: Node) -> bool:
    return bool((degrees([matrix], {})[0][~np.eye(matrix.shape[0], dtype=bool)] == ZERO).all())


def quadratic(cost: Node, choice: Choice) -> Formula | None:
    u = choice.u
    if degree(cost, u) > 2:
        return None
    slope = gradient(polynomial(cost, u), u)
    weight, pull = jacobian(slope, u), restacked(at_zero(slope, u))
    if is_zero(weight):
        return Formula(
            nodes.where(apply("lt", 0, pull), choice.lower, choice.upper), switching=pull
        )
    if not is_definite(weight):
        return _best_end(cost, choice) if weight.size == 1 else None
    if not choice.is_free and not _is_diagonal(weight):
        return None
    step = -(apply("inv", weight) @ pull)
    gain = -weighed(pull.T, weight, pull) / 2 if choice.is_free else None
    return Formula(choice.clipped(step), (weight,), gain)


def _best_end(cost: Node, choice: Choice) -> Formula | None:
    """A concave parabola is least at one end: the one that the slope at the middle points to."""
    if any(end.value is not None and np.isinf(float(end)) for end in (choice.lower, choice.upper)):
        return None
    middle = (choice.lower + choice.upper) / 2
    (slope,) = substitute([gradient(cost, choice.u)], {choice.u: middle})
    return Formula(nodes.where(apply("lt", 0, slope), choice.lower, choice.upper))


@dataclass(frozen=True)
class _Curve:
    """A function of an argument that is affine in the control, by element."""

    kind: str  # exp, log, power, or size for |argument|^exponent
    argument: Node
    exponent: Node
    symbol: Node


def _curves(cost: Node, u: Node) -> tuple[Node, list[_Curve]]:
    """The cost with a symbol in place of each curve."""
    found: dict[tuple[str, Node, Node], _Curve] = {}
    one = nodes.number(1)

    def curve(kind: str, argument: Node, exponent: Node = one) -> Node:
        new = _Curve(kind, argument, exponent, nodes.symbol("y", *argument.shape))
        return found.setdefault((kind, argument, exponent), new).symbol

    def fits(argument: Node) -> bool:
        plain = argument.shape == u.shape and all(
            c.symbol not in argument.symbols for c in found.values()
        )
        return plain and degree(argument, u) == 1 and _is_diagonal(jacobian(argument, u))

    def rule(node: Node) -> Node:
        if len(found) > 2 or node.op not in ("exp", "log", "sqrt", "div", "pow"):
            return node
        a, b = nodes.unnamed(node.args[0]), node.args[-1]
        if node.op == "div":
            return a * curve("power", b, -one) if u not in a.symbols and fits(b) else node
        if node.op != "pow":
            kind, exponent = ("power", one / 2) if node.op == "sqrt" else (node.op, one)
            return curve(kind, a, exponent) if fits(a) else node
        if b.value is None or b.size > 1 or float(b) in (0, 1, 2):
            return node
        if a.op == "abs" and fits(a.args[0]):
            return curve("size", a.args[0], b)
        return curve("size" if float(b) > 0 == float(b) % 2 else "power", a, b) if fits(a) else node

    return rewritten(cost, u, rule), list(found.values())


def curved(cost: Node, choice: Choice) -> Formula | None:
    """Powers, logarithms and exponentials of the control."""
    u = choice.u
    flat, curves = _curves(cost, u)
    symbols = [curve.symbol for curve in curves]
    if len(curves) == 1 and degree(flat, u, *symbols) == 1:
        return _one_curve(flat, curves[0], choice)
    if curves and all(curve.kind == "exp" for curve in curves) and len(curves) <= 2:
        return _intensity(flat, curves, choice) or _intensity(flat, curves[::-1], choice)
    return None if curves else _soft_threshold(cost, choice)


def _steepness(curve: _Curve, u: Node) -> Node:
    return gradient(apply("sum", curve.argument), u)


def _control_at(curve: _Curve, argument: Node, choice: Choice) -> Node:
    offset = at_zero(curve.argument, choice.u)
    return choice.clipped((argument - offset) / _steepness(curve, choice.u))


def _logarithm(base: Node, curve: _Curve, u: Node) -> Node:
    """Written so that the control comes out with no minus sign before it."""
    steepness = _steepness(curve, u).value
    falls = steepness is not None and (steepness < 0).all()
    return -apply("log", 1 / base) if falls else apply("log", base)


def _may_be_positive(node: Node) -> bool:
    return not is_zero(node) if node.value is None else bool((node.value > 0).all())


def _one_curve(flat: Node, curve: _Curve, choice: Choice) -> Formula | None:
    """a u + c f(αu + β) is stationary where c f' is -a/α."""
    u, p = choice.u, curve.exponent
    weight = gradient(flat, curve.symbol)
    drive = -gradient(flat, u) / _steepness(curve, u)
    bend = {"log": -weight, "exp": weight}.get(curve.kind, weight * p * (p - 1))
    if not _may_be_positive(bend) or (curve.kind == "size" and float(p) < 1):
        return None
    if curve.kind == "size":
        best = apply("sign", drive) * (apply("abs", drive) / (weight * p)) ** (1 / (p - 1))
        return Formula(_control_at(curve, best, choice), (weight,))
    if not _may_be_positive(base := drive / (weight * p)):
        return None
    best = {"log": 1 / base, "exp": _logarithm(base, curve, u), "power": base ** (1 / (p - 1))}[
        curve.kind
    ]
    # A whole power is defined for a negative argument too, where it bends differently.
    ends = [substitute([curve.argument], {u: end})[0] for end in (choice.lower, choice.upper)]
    confined = all(end.value is not None and (end.value >= 0).all() for end in ends)
    two_sided = curve.kind == "power" and float(p) % 1 == 0 and not confined
    branch = curve.argument if two_sided else None
    if curve.kind != "exp" and curve.argument is u and nodes.is_literal(choice.lower, 0):
        choice = replace(choice, lower=nodes.number(-np.inf))  # the formula is positive already
    return Formula(_control_at(curve, best, choice), (bend, base), branch=branch)


def _intensity(flat: Node, curves: list[_Curve], choice: Choice) -> Formula | None:
    """A rate y = exp(αu + β) times a + b u; or, under risk aversion, times a + b exp(α₂u + β₂)."""
    u, rate, inner = choice.u, curves[0].symbol, curves[-1].symbol
    variable = u if inner is rate else inner
    if degree(flat, rate) != 1 or depends(at_zero(flat, rate), u, inner):
        return None
    gain = gradient(flat, rate)
    if degree(gain, variable) != 1 or not _is_diagonal(jacobian(gain, variable)):
        return None
    a, b = at_zero(gain, variable), gradient(apply("sum", gain), variable)
    first, second = (_steepness(curve, u) for curve in (curves[0], curves[-1]))
    if inner is rate:
        found = Formula(choice.clipped(-1 / first - a / b), (first * b,))
    elif depends(gain, u):
        return None
    else:
        base = -first * a / ((first + second) * b)
        best = _control_at(curves[1], _logarithm(base, curves[1], u), choice)
        found = Formula(best, (-first * second * a, base))
    return found if all(map(_may_be_positive, found.positive)) else None


def _soft_threshold(cost: Node, choice: Choice) -> Formula | None:
    """w u²/2 + a u + c|u|: nothing is done until |a| passes c."""
    u, size = choice.u, nodes.symbol("y", choice.u.size)
    absolute = apply("abs", u)
    flat = rewritten(cost, u, lambda node: size if node is absolute else node)
    price, slope = gradient(flat, size), gradient(flat, u)
    if degree(flat, u, size) > 2 or depends(price, u, size) or not _may_be_positive(price):
        return None
    weight, pull = jacobian(slope, u), at_zero(slope, u)
    excess = apply("abs", pull) - price
    if is_zero(weight):
        acting = nodes.where(apply("lt", 0, pull), choice.lower, choice.upper)
        return Formula(nodes.where(apply("lt", 0, excess), acting, choice.clipped(0 * u)), (price,))
    if not (is_definite(weight) and _is_diagonal(weight)):
        return None
    step = -(apply("inv", weight) @ (apply("sign", pull) * apply("max", excess, 0)))
    return Formula(choice.clipped(step), (weight, price))
