"""What the network of the `fast` recipe is shown, and what is done with its output.

    V = base(t, x) + envelope N(z),      z = (warped time, scaled states, the model's own costs)

`base` is the blurred terminal cost, and the envelope is then zero at the horizon. It grows as the
logarithm of the time left, over a time `pace` in which the value first changes appreciably. Under
power utility it also holds `size`, which grows as the value does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array, Indices
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.dare.controls import idle
from dslc.solvers.dare.domain import Domain
from dslc.solvers.dare.equation import length
from dslc.solvers.dare.network import ALL_STATES
from dslc.solvers.dare.smoothing import blurred, is_smooth
from dslc.solvers.dare.wealth import wealth_in

MOST_SIDES = 3
FAINTNESS = 30  # of many states beside the costs, lest their weights fit the points and not V

FEW_STATES = 3  # beyond these, the running cost is a useful input too


@dataclass(frozen=True, eq=False)
class Block:
    """Inputs of which each is a function of one state."""

    inputs: Node
    states: Indices


@dataclass(frozen=True, eq=False)
class Chart:
    x: Node
    base: Node
    envelope: Node
    clock: Node
    blocks: tuple[Block, ...]
    extras: tuple[Node, ...]
    meets_horizon: bool  # whether V is right at the horizon whatever the weights
    size: Node = field(default_factory=lambda: nodes.number(1))

    @property
    def inputs(self) -> Node:
        return nodes.stack([self.clock, *(block.inputs for block in self.blocks), *self.extras])

    @property
    def state_inputs(self) -> int:
        return sum(block.inputs.size for block in self.blocks)

    def moved(self, drift: Node, noise: Node) -> tuple[Node, Node]:
        """The drift and the diffusion of the inputs, by Itô's formula."""
        x, variance = self.x, noise**2 @ np.ones((noise.shape[1], 1))
        drifts, noises = [gradient(self.clock, TIME)], [nodes.zeros(1, noise.shape[1])]
        for block in self.blocks:
            slope = gradient(apply("sum", block.inputs), x)[block.states]
            bend = gradient(apply("sum", slope), x)[block.states]
            drifts.append(slope * drift[block.states] + bend * variance[block.states] / 2)
            noises.append(apply("diag", slope) @ noise[block.states])
        for extra in self.extras:
            slope = gradient(extra, x)
            bend = apply("sum", (jacobian(slope, x) @ noise) * noise) / 2
            drifts.append(gradient(extra, TIME) + nodes.dot(slope, drift) + bend)
            noises.append(slope.T @ noise)
        return nodes.stack(drifts), nodes.stack(noises) if noise.size else nodes.zeros(
            self.inputs.size
        )


def chart_for(
    problem: Problem, final: Node, domain: Domain, states: Array, scale: Node, pace: Node
) -> Chart:
    """`states` are typical ones. The symbol `scale` stands for the usual size of the residual."""
    chart = _plain_chart(problem, final, domain, states, scale, pace)
    if not chart.meets_horizon or (wealth := wealth_in(problem)) is None:
        return chart
    base = wealth.plain_value(problem)
    if not wealth.scales:
        return replace(chart, base=base, extras=())
    size = base / nodes.param("worth", evaluate([base], _start(problem))[0])
    # The multiple is the same at any wealth, so the network is not shown that.
    spread = np.where(np.arange(problem.x.size) == wealth.index, np.inf, domain.spread)
    blocks = _blocks(problem, replace(domain, spread=spread), 1)
    return Chart(problem.x, base, chart.envelope * size, chart.clock, blocks, (), True, size)


def _start(problem: Problem) -> dict[Node, Array]:
    return {TIME: np.full((1, 1), problem.start_time), problem.x: problem.start[:, None]}


def _plain_chart(
    problem: Problem, final: Node, domain: Domain, states: Array, scale: Node, pace: Node
) -> Chart:
    wraps = any(depends(final, s.symbol) for s in problem.states if s.kind == "periodic")
    prior = None if problem.is_endless or wraps else blurred(problem, final, states)
    costs = [prior.value] if prior else []
    if problem.x.size > FEW_STATES and "periodic" not in problem.state_kinds:
        (running,) = substitute(
            [problem.running], {problem.u: idle(problem), TIME: problem.start_time}
        )
        costs += [running] * is_smooth(running, problem.x)
    extras = [z for cost in costs if (z := _standardised(problem, cost, states)) is not None]
    blocks = _blocks(problem, domain, FAINTNESS if extras and problem.x.size > ALL_STATES else 1)
    span = length(problem)
    if problem.is_endless:
        fading = apply("exp", -problem.discount * (TIME - problem.start_time))
        clock = nodes.zeros() if nodes.vanishes(problem.risk) else 2 * fading - 1
        return Chart(problem.x, nodes.zeros(), scale * pace, clock, blocks, tuple(extras), True)
    left = problem.end - TIME
    warp, whole = apply("log", 1 + left / pace), apply("log", 1 + span / pace)
    if prior is None:
        return Chart(
            problem.x,
            nodes.zeros(),
            scale * pace,
            2 * warp / whole - 1,
            blocks,
            tuple(extras),
            False,
        )
    clock = (
        2 * apply("sqrt", apply("max", warp / whole, 0)) - 1
        if prior.has_kinks
        else warp * (2 / whole) - 1
    )
    extras += prior.sides[:MOST_SIDES]
    return Chart(problem.x, prior.value, scale * pace * warp, clock, blocks, tuple(extras), True)


def _blocks(problem: Problem, domain: Domain, faintness: float) -> tuple[Block, ...]:
    x, blocks = problem.x, []
    wraps, has_floor = np.array(problem.state_kinds) == "periodic", ~np.isnan(domain.floor)
    # Many inputs of unit size would saturate the first layer.
    width = 1.5 * domain.spread * max(1, math.sqrt(x.size) / 3) * faintness
    for chosen in (~wraps & ~has_floor, has_floor):
        if (own := np.flatnonzero(chosen)).size:
            y = x[own]
            if chosen is has_floor:
                y = apply("log", y - nodes.param("floor", domain.floor[own]))
            centred = y - nodes.param("centre", domain.centre[own])
            blocks.append(Block(centred * nodes.param("width", 1 / width[own]), own))
    if (own := np.flatnonzero(wraps)).size:
        angle = x[own] * (2 * math.pi / np.diff(problem.state_limits[own]))
        blocks += [Block(apply(wave, angle), own) for wave in ("sin", "cos")]
    return tuple(blocks)


def _standardised(problem: Problem, cost: Node, states: Array) -> Node | None:
    inputs = {TIME: np.full((1, 1), problem.start_time), problem.x: states[..., None]}
    (found,) = evaluate([cost], inputs)
    found = found[np.isfinite(found)]
    if not found.size or not found.std() > 1e-12 * np.abs(found).max():
        return None
    return (cost - nodes.param("mean", found.mean())) * nodes.param("unit", 0.5 / found.std())
