"""Finds a wealth under power or log utility, and the value that it would have at zero interest.

That value spans many powers of ten along paths, and a network that bends the wrong way anywhere
asks for an infinite control. The true value is a tame multiple of it. Points are tried, which
proves nothing and need not: the equation, and so the error bar, stay the model's own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import jacobian
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.dare.domain import unexplored

PROBES = 12


@dataclass(frozen=True, eq=False)
class Wealth:
    index: int  # in the state
    power: float  # 0 for the logarithm
    amounts: Array  # 1 for each control that scales with wealth, and 0 for a share
    sign: float  # of the payments, as costs
    scales: bool  # whether the value is a multiple of wealth^power, or only resembles one

    def plain_value(self, problem: Problem) -> Node:
        """Merton's, where wealth earns nothing."""
        amounts, aversion = nodes.number(self.amounts), 1 - self.power
        all_of_it = nodes.where(amounts, problem.x[self.index], 1)
        (running,) = substitute([problem.running], {problem.u: all_of_it})
        rate, left = problem.discount / aversion, problem.end - TIME
        fading = nodes.zeros() if problem.is_endless else apply("exp", -rate * left)
        annuity = left if nodes.vanishes(rate) else (1 - fading) / rate
        weighted = [(annuity, running), (fading, problem.terminal)]
        roots = [
            w * (self.sign * p) ** (1 / aversion) for w, p in weighted if not nodes.vanishes(p)
        ]
        return self.sign * nodes.total(roots) ** aversion


def wealth_in(problem: Problem) -> Wealth | None:
    def find() -> Wealth | None:
        rules = problem.stops or problem.failures or not nodes.vanishes(problem.risk)
        places = np.flatnonzero(unexplored(problem).floor == 0)
        found = (_as_wealth(problem, int(i)) for i in places if problem.u.size and not rules)
        return next(filter(None, found), None)

    return problem.remember("dare wealth", find)


def remember_wealth(problem: Problem, wealth: Wealth | None) -> None:
    """For a problem that holds symbols of estimates, at which no point can be tried."""
    problem.remember("dare wealth", lambda: wealth)


def _as_wealth(problem: Problem, i: int) -> Wealth | None:
    x, u, random = problem.x, problem.u, np.random.default_rng(0)
    doubled = (1.0 + (np.arange(x.size) == i))[:, None]
    states = problem.start[:, None] * random.uniform(0.8, 1.2, (PROBES, x.size, 1))
    states[:, i] *= np.geomspace(1e-3, 1e3, PROBES)[:, None]
    shares = random.uniform(0.2, 0.8, (PROBES, u.size, 1))
    fixed = {jump.size.symbol: jump.size.symbol.shape for jump in problem.jumps if jump.size}
    fixed_inputs = {symbol: np.full(shape, 0.1) for symbol, shape in fixed.items()}
    fixed_inputs[TIME] = np.full((1, 1), problem.start_time)

    def at(node: Node, state: Array, control: Array) -> Array:
        if not node.symbols <= x.symbols | u.symbols | fixed_inputs.keys():
            return np.full((PROBES, *node.shape), np.nan)
        return evaluate([node], {**fixed_inputs, x: state, u: control})[0]

    motion = nodes.beside([problem.drift, problem.diffusion, *(j.shift for j in problem.jumps)])
    poor, rich = (at(jacobian(motion[i].T, u), s, shares) for s in (states, states * doubled))
    # One unit of an amount does the same at any wealth; one of a share does more to more.
    is_amount = np.isclose(poor, rich, atol=0).all((0, 1)) & poor.any((0, 1))
    amounts = np.array(is_amount, dtype=np.float64).reshape(-1, 1)
    before, after = ((s, shares * s[:, i, None] ** amounts) for s in (states, states * doubled))
    scaling = [(motion, doubled), (nodes.beside([problem.lower, problem.upper]), 1 + amounts)]
    scaling += [(jump.rate, np.ones(1)) for jump in problem.jumps]
    scaling += [(jump.cost, np.zeros(1)) for jump in problem.jumps]
    scales = all(np.allclose(at(n, *after), k * at(n, *before), atol=0) for n, k in scaling)
    # With an income at zero wealth, the value there is nothing like a power.
    if not scales and at(motion[i], states * (2 - doubled), 0 * shares).any():
        return None
    payments = nodes.stack([problem.running, problem.terminal])
    paid, more = at(payments, *before), at(payments, *after)
    ratios, rises, signs = more[paid != 0] / paid[paid != 0], more - paid, np.sign(paid[paid != 0])
    if not rises.any():
        return None
    if np.allclose(ratios, ratios[0]) and 0 < ratios[0] < 2 and (signs == signs[0]).all():
        return Wealth(i, round(math.log2(ratios[0]), 9), amounts, float(signs[0]), scales)
    return Wealth(i, 0.0, amounts, 1.0, False) if np.allclose(rises, rises[0], atol=0) else None
