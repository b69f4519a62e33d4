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

from dslc.compiler.broken_line import Piece, straight_pieces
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

    @property
    def boundary(self) -> float:
        return -self.a / self.b * self.beta / (self.beta - 1)

    @property
    def gain(self) -> float:
        """From stopping at the boundary."""
        return self.a / (1 - self.beta)

    def is_best(self, own: Piece, pieces: list[Piece]) -> bool:
        """Its own piece holds the whole stop region, and no other rises above the option."""
        reaches_out = own.last == math.inf if self.b > 0 else own.first == 0
        holds = reaches_out and own.first < self.boundary < own.last
        return holds and all(self._stays_above(piece) for piece in pieces if piece is not own)

    def _stays_above(self, piece: Piece) -> bool:
        """The option is convex, so it comes nearest to a line where their slopes are equal."""
        with np.errstate(all="ignore"):
            touch = self.boundary * np.float64(max(piece.slope / self.b, 0)) ** (
                1 / (self.beta - 1)
            )
            place = np.clip(touch, piece.first, piece.last)
            line = piece.offset + (piece.slope and piece.slope * place)
            return bool(line <= self.gain * (place / self.boundary) ** self.beta)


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
    if c1 and mu >= rho:
        return "the running term has no finite sum"
    never = nodes.param("c0", c0 / rho) + nodes.param("c1", c1 and c1 / (rho - mu)) * x
    pieces = straight_pieces(side * (never - stops[0].cost), x)
    if pieces is None or not variance:
        return "the payoff is not made of straight pieces, or the noise is too small to square"
    for piece in (pieces[0], pieces[-1]):
        a, b = piece.offset, piece.slope
        if min(a, b) < 0 < max(a, b) and (b < 0 or mu < rho):
            option = _Option(never, side, a, b, _exponent(mu, variance, rho, rising=b > 0))
            if option.is_best(piece, pieces):
                return option
    return "the stop region is not one side of a boundary"


def _exponent(mu: float, variance: float, rho: float, rising: bool) -> float:
    """The root that would cancel comes from the product of the two."""
    middle = variance / 2 - mu
    far = middle + math.copysign(math.sqrt(middle**2 + 2 * rho * variance), middle)
    return (max if rising else min)(far / variance, -2 * rho / far)


def solve(problem: Problem, request: Request) -> Result:
    option, x, stop = _option(problem), problem.x, problem.stops[0]
    assert isinstance(option, _Option)
    boundary = nodes.param("boundary", option.boundary)
    past = (x - boundary) * math.copysign(1, option.b)
    worth = nodes.param("gain", option.gain)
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
        details={"boundary": option.boundary},
        region=np.array([[0, np.inf]]),
    )
