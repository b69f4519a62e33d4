"""What is paid when the process ends: at the horizon, at an exit, or by someone's choice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dslc.compiler.failures import mode_after
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import COMPARISONS, Array, Indices
from dslc.dsl.degree import depends
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.grid.exits import Exit, combined_exit, exit_stops
from dslc.solvers.grid.lattice import Lattice

SUBCELLS = {1: 64, 2: 12, 3: 4}  # along each noisy axis, by their number


@dataclass(frozen=True, eq=False)
class Obstacle:
    span: Span
    sense: int  # 1 for the controller's, which is a ceiling, and -1 for the adversary's floor
    cost: Node
    dates: Array | None = None
    after: Mode | None = None  # a failure also pays the value of this mode

    def is_due(self, time: float) -> bool:
        return self.dates is not None and bool((abs(self.dates - time) <= 1e-12 * abs(time)).any())


@dataclass(frozen=True, eq=False)
class Payoffs:
    problem: Problem
    obstacles: tuple[Obstacle, ...]  # the adversary's first, since the controller wins a tie
    exit: Exit | None
    final: Node  # at the horizon, after the stops that are allowed there
    switches: Node  # conditions that change where `final` bends or breaks
    varies: bool  # with time

    @property
    def standing_senses(self) -> list[int]:
        """Of those who may stop at any time."""
        return sorted({obstacle.sense for obstacle in self.obstacles if obstacle.dates is None})

    def at(self, roots: Sequence[Node], time: float, states: Array) -> list[Array]:
        """Scalars at states (state, ...)."""
        inputs = {TIME: np.full((1, 1), time), self.problem.x: states.T[..., None]}
        return [found[..., 0, 0].T for found in evaluate(roots, inputs)]

    def terminal(self, lattice: Lattice) -> Array:
        """Averaged over the cells in which it bends or breaks, which keeps second order."""
        problem = self.problem
        inputs = {TIME: np.full((1, 1), problem.end), problem.x: lattice.states.T[..., None]}
        final, switches = evaluate([self.final, self.switches], inputs)
        value = final[:, 0, 0].copy()
        noisy = [a for a, axis in enumerate(lattice.axes) if axis.terrain.noisy]
        if not (switches.size and noisy):
            return value
        ends = [np.arange(lattice.size) + lattice.moved(a, s) for a in noisy for s in (-1, 1)]
        rough = np.flatnonzero((switches[ends] != switches).any((0, 2, 3)))
        mean = self.at([self.final], problem.end, _subcells(lattice, noisy, rough))[0].mean(1)
        value[rough] = np.where(np.isfinite(mean), mean, value[rough])
        return value


def compile_payoffs(problem: Problem) -> Payoffs:
    chosen = [stop for stop in problem.stops if stop.kind in ("optimally", "adversarially")]
    obstacles = [
        Obstacle(s.span, 1 if s.kind == "optimally" else -1, s.cost, s.dates) for s in chosen
    ]
    obstacles += [
        Obstacle(f.span, -1, f.cost, after=mode_after(problem, f))
        for f in problem.failures
        if f.rate is None
    ]
    obstacles.sort(key=lambda obstacle: obstacle.sense)
    final = problem.terminal
    for obstacle in obstacles:
        if obstacle.after is None and (obstacle.dates is None or obstacle.is_due(problem.end)):
            final = apply("min" if obstacle.sense > 0 else "max", final, obstacle.cost)
    way_out = combined_exit(problem) if exit_stops(problem) else None
    timed = [o.cost for o in obstacles] + ([way_out.margin, way_out.cost] if way_out else [])
    switches = nodes.stack(nodes.reshape(s, s.size) for s in _switches(final, problem.x))
    varies = any(depends(node, TIME) for node in timed)
    return Payoffs(problem, tuple(obstacles), way_out, final, switches, varies)


def _switches(root: Node, x: Node) -> Iterator[Node]:
    for node in nodes.walk([root]):
        if x.symbols.isdisjoint(node.symbols):
            continue
        if node.op in (*COMPARISONS, "min", "max"):
            yield apply("sign", node.args[0] - node.args[1])
        elif node.op in ("abs", "sign"):
            yield apply("sign", node.args[0])
        elif node.op in ("smallest", "largest"):
            yield apply("eq", node.args[0], node)
        elif node.op in ("floor", "locate"):
            yield node


def _subcells(lattice: Lattice, axes: list[int], which: Indices) -> Array:
    """(state, node, sample): evenly over each node's cell, with none on the node's own planes."""
    count = SUBCELLS[len(axes)]
    shares = (np.array(list(itertools.product(range(count), repeat=len(axes)))) + 0.5) / count
    states = np.repeat(lattice.states[:, which, None], len(shares), 2)
    for share, a in zip(shares.T, axes, strict=True):
        dimension = lattice.first + a
        widths, place = np.diff(lattice.knots[dimension]), lattice.places[dimension, which]
        inner = (lattice.periodic[dimension] | ((place > 0) & (place < len(widths)))) / 2
        below, above = (inner * widths[(place + i) % len(widths)] for i in (-1, 0))
        states[lattice.order[dimension]] += np.outer(below + above, share) - below[:, None]
    return states


def softened(gap: Array, lattice: Lattice) -> Array:
    """The mean of max(gap, 0) over each cell, as if the gap were linear there."""
    here, squares = np.arange(lattice.size), np.zeros(lattice.size)
    for a, axis in enumerate(lattice.axes):
        if axis.terrain.noisy:
            squares += (gap[here + lattice.moved(a, 1)] - gap[here + lattice.moved(a, -1)]) ** 2
    width = np.nan_to_num(np.sqrt(squares) / 2, posinf=0)
    return np.where(abs(gap) < width / 2, (gap + width / 2) ** 2 / (2 * width), np.fmax(gap, 0))


@dataclass(frozen=True, eq=False)
class Cuts:
    """The links that end in an exit. Each stands for (payoff - V)/share in place of its D."""

    links: Indices
    nodes: Indices
    share: Array  # of the link that lies before the exit
    payoff: Array


def cut_links(
    lattice: Lattice, links: Indices, margin: Array, cost: Array, which: Array, least: float
) -> Cuts:
    """No `share` is below `least`, which would magnify what iterations leave undone."""
    crosses = (margin[links] >= 0) & (margin < 0)
    porous = np.zeros_like(crosses)
    for a, axis in enumerate(lattice.axes):
        for side in (0, 1):
            if axis.kind(side) == "porous":
                porous[4 * a + 1 + side] = (lattice.moved(a, 2 * side - 1) == 0) & (margin < 0)
    link, node = np.nonzero(crosses | porous)
    end = links[link, node]
    share = np.clip(
        np.nan_to_num(margin[node] / (margin[node] - margin[end]), posinf=0, neginf=0), least, 1
    )
    known = (which[node] == which[end]) & (abs(cost[node]) < math.inf)
    payoff = cost[end] + np.where(known, (1 - share) * (cost[node] - cost[end]), 0)
    return Cuts(link, node, share, payoff)
