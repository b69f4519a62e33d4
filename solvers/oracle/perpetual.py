"""The oracle for stopping a geometric Brownian motion, with no horizon, by smooth fit.

With dS = mu S dt + sigma S dW and a running cost c0 + c1 S, never stopping costs
N(S) = c0/rho + c1 S/(rho - mu). Stopping gains a + b S against that. The option to stop is worth
(a + b B) (S/B)^beta until S reaches B = -a/b beta/(beta - 1), where beta is the root of
sigma^2/2 beta (beta - 1) + mu beta = rho on the side of the boundary.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.compiler.quadratic import affine_parts
from dslc.compiler.timing import varies_in_time
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node, apply
from dslc.solvers.interface import Request, Result
from dslc.solvers.policy import Feedback, Policy

NAME = "smooth fit"
_REQUIRED = {Feature.NOISE, Feature.STATE_NOISE, Feature.DISCOUNT, Feature.ENDLESS}


@dataclass(frozen=True)
class _Option:
    never: Node  # N(S)
    side: float  # 1 where the controller stops, -1 where an adversary does
    a: float
    b: float
    beta: float


def refusal(problem: Problem) -> str | None:
    option = _option(problem)
    return option if isinstance(option, str) else None


def _line(node: Node, problem: Problem) -> tuple[float, float]:
    parts = affine_parts(node, problem)
    return float(parts.offset), float(parts.state)


def _option(problem: Problem) -> _Option | str:
    x, stops = problem.x, problem.stops
    chosen = features(problem).keys() - {Feature.OPTIMAL_STOP, Feature.ADVERSARIAL_STOP}
    if x.size > 1 or problem.controls or len(stops) != 1 or stops[0].dates is not None:
        return "it needs one state, one stop at any time, and no control"
    if chosen != _REQUIRED or float(problem.discount) <= 0 or varies_in_time(problem):
        return "it needs a diffusion with constant data, a discount and no horizon"
    columns = [problem.diffusion.T[j] for j in range(problem.diffusion.size)]
    if max(degree(node, x) for node in (problem.drift, problem.running, *columns)) > 1:
        return "the dynamics or the running term are not linear"
    offsets, (mu, *sigmas) = zip(
        *(_line(n, problem) for n in (problem.drift, *columns)), strict=True
    )
    if any(offsets) or problem.start[0] <= 0:
        return "the state is not a positive geometric Brownian motion"
    rho, variance = float(problem.discount), math.hypot(*sigmas) ** 2
    c0, c1 = _line(problem.running, problem)
    side = 1.0 if stops[0].kind == "optimally" else -1.0
    pieces = _largest_of(-side * stops[0].cost, x, 0)
    if pieces is None or (c1 and mu >= rho):
        return "the payoff is not the best of some straight lines, or the running term has no sum"
    never = nodes.param("c0", c0 / rho) + nodes.param("c1", c1 and c1 / (rho - mu)) * x
    lines = [_line(piece + side * never, problem) for piece in pieces]
    gains = [(a, b) for a, b in lines if a > 0 or b > 0]
    if len(gains) != 1 or gains[0][0] * gains[0][1] >= 0 or (gains[0][1] > 0 and mu >= rho):
        return "the stop region is not one side of a boundary"
    ((a, b),) = gains
    middle = 0.5 - mu / variance
    beta = middle + math.copysign(math.sqrt(middle**2 + 2 * rho / variance), b)
    return _Option(never, side, a, b, beta)


def _largest_of(node: Node, x: Node, depth: int) -> list[Node] | None:
    """Straight lines whose maximum is the node."""
    node = nodes.unnamed(node)
    if degree(node, x) <= 1:
        return [node]
    if depth > 8 or node.size > 1:
        return None
    a, b = node.args[0], node.args[-1]
    if node.op in ("mul", "div", "neg"):
        factor, inner = (a, b) if a.value is not None and node.op == "mul" else (b, a)
        if node.op != "neg" and factor.value is None:
            return None
        scale = -1.0 if node.op == "neg" else float(factor) ** (1 if node.op == "mul" else -1)
        lines = _largest_of(inner if scale > 0 else _negated(inner), x, depth + 1)
        return lines and [abs(scale) * line for line in lines]
    if node.op not in ("max", "add", "sub"):
        return None
    left, right = (_largest_of(arg, x, depth + 1) for arg in (a, -b if node.op == "sub" else b))
    if not left or not right:
        return None
    return left + right if node.op == "max" else [p + q for p in left for q in right]


def _negated(node: Node) -> Node:
    """With the sign taken inside, where that can be done."""
    node = nodes.unnamed(node)
    a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
    match node.op:
        case "min":
            return apply("max", -a, -b)
        case "add" | "sub":
            return apply(node.op, -a, -b)
        case "mul" | "div":
            return apply(node.op, -a, b) if a.value is not None else apply(node.op, a, -b)
    return -node


def solve(problem: Problem, request: Request) -> Result:
    option, x, stop = _option(problem), problem.x, problem.stops[0]
    assert isinstance(option, _Option)
    place = -option.a / option.b * option.beta / (option.beta - 1)
    boundary = nodes.param("boundary", place)
    past = (x - boundary) * math.copysign(1, option.b)
    worth = nodes.param("gain", option.a + option.b * place)
    waiting = worth * (x / boundary) ** nodes.param("beta", option.beta)
    value = nodes.where(apply("le", 0, past), stop.cost, option.never - option.side * waiting)
    feedback = Feedback(nodes.zeros(0), value, gradient(value, x), {stop.span: past})
    here, never = map(float, substitute([value, option.never], {x: problem.start}))
    return Result(
        status="converged",
        value=here,
        error=1e-12 * (abs(here) + abs(never)),
        control=np.zeros(0),
        policy=lambda: Policy({problem.mode: feedback}),
        method=NAME,
        details={"boundary": place},
        region=np.array([[0, np.inf]]),
    )
