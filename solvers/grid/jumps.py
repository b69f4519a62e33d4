"""A jump's part of the discrete Hamiltonian: quadrature over its size, interpolation at each end.

Arrays are (N, Q) for N nodes and Q outcomes. The quadrature is a midpoint rule that is refined
with the grid, so that its error shows in the same differences.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from dslc.compiler.laws import draw
from dslc.compiler.minimiser import control_set
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import degrees, depends, is_zero
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Jump, Law
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.grid.exits import combined_exit, exit_stops
from dslc.solvers.grid.kernels import bind
from dslc.solvers.grid.lattice import Lattice
from dslc.solvers.grid.plan import Plan
from dslc.solvers.grid.terrain import continuous_indices

STEEPEST = 40.0  # the largest exponent that risk aversion is given, before any widening


def moves_with(jump: Jump, *variables: Node) -> bool:
    """Whether where the jump lands, or the law of its size, depends on the variables."""
    arguments = jump.size.arguments if jump.size else ()
    return any(depends(node, *variables) for node in (jump.shift, *arguments))


def is_steered(problem: Problem, jump: Jump) -> bool:
    """Whether the control changes the jump in a way that only the whole quadrature can price."""
    entangled = jump.size is not None and depends(jump.cost, jump.size.symbol)
    cautious = entangled and not nodes.vanishes(problem.risk) and depends(jump.cost, problem.u)
    return cautious or moves_with(jump, problem.u)


def steering_controls(problem: Problem) -> list[int]:
    """The continuous components that change a steered jump."""
    steered = [jump for jump in problem.jumps if is_steered(problem, jump)]
    parts = [n for j in steered for n in (j.shift, j.cost, *(j.size.arguments if j.size else ()))]
    return [
        j
        for j in control_set(problem).continuous
        if any(d.max() > 0 for d in degrees(parts, {problem.u: np.eye(problem.u.size)[j]}))
    ]


def is_paid_apart(problem: Problem, jump: Jump) -> bool:
    """Whether the kernel that chooses the control adds the payment itself."""
    return depends(jump.cost, problem.u) and not is_steered(problem, jump)


@dataclass(frozen=True, eq=False)
class Leap:
    """One jump, compiled: (t, source, x, u) -> (rate, chance, cost, margin, payoff), landing."""

    program: Program
    law: Law | None
    moving: list[int]  # the states that it changes
    terms: int  # of the interpolation at one landing
    steered: bool
    paid_apart: bool
    wanders: bool  # where it lands changes with time or the control
    varies: bool  # anything about it does
    controlled: bool
    may_exit: bool


def compile_leap(problem: Problem, jump: Jump) -> Leap:
    x, u, law = problem.x, problem.u, jump.size
    source, chance, sizes = nodes.zeros(0), nodes.number(1), {}
    if law and law.kind == "choice":  # the source picks one value for each entry
        source = nodes.symbol("source", law.symbol.size * law.arguments[0].size)
        picks = nodes.reshape(source, law.symbol.size, law.arguments[0].size)
        sizes, chance = (
            {law.symbol: picks @ law.arguments[0]},
            apply("prod", picks @ law.arguments[1]),
        )
    elif law:
        source = nodes.symbol("source", law.symbol.size)
        sizes = {law.symbol: draw(law, source)}
    landing, cost = substitute([x + jump.shift, jump.cost], sizes)
    way_out = combined_exit(problem)
    margin, payoff = substitute([way_out.margin, way_out.cost], {x: landing})
    outputs = [nodes.stack([jump.rate, chance, cost, margin, payoff]), landing]
    moving = [k for k in range(x.size) if not is_zero(jump.shift[k])]
    return Leap(
        program=Program([TIME, source, x, u], outputs),
        law=law,
        moving=moving,
        terms=interpolation_terms(problem, jump),
        steered=is_steered(problem, jump),
        paid_apart=is_paid_apart(problem, jump),
        wanders=moves_with(jump, TIME, u) or depends(margin, TIME),
        varies=any(depends(node, TIME, u) for node in outputs) or not nodes.vanishes(problem.risk),
        controlled=any(depends(node, u) for node in outputs),
        may_exit=bool(exit_stops(problem)),
    )


def interpolation_terms(problem: Problem, jump: Jump) -> int:
    return int(4 ** sum(not is_zero(jump.shift[k]) for k in continuous_indices(problem)))


def outcome_count(law: Law | None, points: int, widenings: int) -> int:
    if law is None:
        return 1
    each = law.arguments[0].size if law.kind == "choice" else len(_middles(law, points, widenings))
    return int(each**law.symbol.size)


def _middles(law: Law, points: int, widenings: int) -> Array:
    """Of cells of (0, 1). Each widening adds cells in the tails, which may hold all the cost."""
    more = points // 8 * widenings
    first, last = -more * (law.kind == "normal"), more * (law.kind != "uniform")
    return (np.arange(first, points + last) + 0.5) / points


def quadrature(law: Law | None, points: int, widenings: int) -> tuple[Array, Array]:
    """The source of each outcome, by rows, and its weight."""
    if law is None:
        return np.empty((1, 0)), np.ones(1)
    middles = _middles(law, points, widenings)
    if law.kind == "choice":
        sources, weights = np.eye(law.arguments[0].size), np.ones(law.arguments[0].size)
    else:
        if law.kind == "normal":
            sources = 14 * middles - 7
            weights = np.exp(-(sources**2) / 2)
        elif law.kind == "exponential":
            sources = np.exp(-25 * middles**3)
            weights = middles**2 * sources
        else:
            sources, weights = middles, np.ones(points)
        sources, weights = sources[:, None], weights / weights.sum()
    picks = np.array(list(itertools.product(range(len(weights)), repeat=law.symbol.size)))
    return sources[picks].reshape(len(picks), -1), weights[picks].prod(1)


class Landings:
    """A jump on one lattice, at the time and the control that the given arrays hold."""

    def __init__(
        self, leap: Leap, lattice: Lattice, plan: Plan, time: Array, control: Array
    ) -> None:
        self.leap, self.lattice, self.monotone = leap, lattice, plan.monotone
        sources, self.weights = quadrature(leap.law, plan.points, plan.widenings)
        self.steepest = min(STEEPEST * 2**plan.widenings, 640)
        count, size = len(sources), lattice.size
        facts, landing = np.empty((count, 5, size)), np.empty((count, len(lattice.states), size))
        inputs = [time, sources[:, None], lattice.states, control]
        self._evaluate = bind(leap.program, (count, size), inputs, [facts, landing], shared=(0, 1))
        self._rate, self._chance, self._cost, self._margin, self._payoff = facts.transpose(1, 2, 0)
        self._landing = landing.transpose(1, 2, 0)
        self.width = count * leap.terms
        self._placed = False

    def update(self, prices: Array) -> None:
        """`prices` is (axis, end, node): of each unit by which a jump passes that end."""
        self._evaluate()
        if self._placed and not self.leap.wanders:
            return
        self._placed = True
        self.lost = ~np.isfinite(self._landing).all(0)
        landing = np.where(self.lost, self.lattice.states[..., None], self._landing)
        self.blend = self.lattice.blend(landing, self.leap.moving, self.monotone)
        self.leaves = self._share_that_exits() if self.leap.may_exit else np.zeros(1)
        self.toll = np.zeros(landing.shape[1:])
        self.overshoot = np.zeros(landing.shape[1:])
        for a, axis in enumerate(self.lattice.axes):
            k = axis.terrain.index
            if k in self.leap.moving and not axis.terrain.periodic:
                for side, sign in ((0, 1), (1, -1)):
                    beyond = np.maximum(sign * (axis.anchors[-side] - landing[k]), 0)
                    self.toll += beyond * prices[a, side, :, None]
                    if axis.kind(side) in ("none", "constraint"):
                        self.overshoot += beyond / (
                            np.abs(landing[k] - self.lattice.states[k, :, None]) + 1e-300
                        )

    def _share_that_exits(self) -> Array:
        """Of each outcome's cell of sizes, which keeps second order across the exit's edge."""
        margin, law = np.nan_to_num(self._margin), self.leap.law
        if law is None or law.kind == "choice" or law.symbol.size > 1:
            return (margin >= 0).astype(float)
        spread = np.abs(np.gradient(margin, axis=1))
        spread[spread > 1e50] = 0
        return np.clip(0.5 + (margin + 1e-300) / (spread + 1e-300), 0, 1)

    def _changes(self, value: Array) -> Array:
        """Of the value, at the outcomes that stay inside."""
        landed = np.einsum("nqp,nqp->nq", value[self.blend.columns], self.blend.shares)
        return np.asarray(landed - value[:, None])

    def expected_change(self, value: Array, caution: float) -> Array:
        """The sure change of value that feels the same, for choosing the control."""
        paid = 0 if self.leap.paid_apart else self._cost
        inside = self._changes(value)
        if self.leap.steered:  # the cut-off domain must not look like free insurance
            inside += self.overshoot * (np.abs(inside) + np.abs(value)[:, None])
        felt = self._felt(inside + self.toll + paid, caution)
        if self.leap.may_exit:
            out = self._felt(self._payoff + paid - value[:, None], caution)
            felt += np.where(self.leaves > 0, self.leaves * (out - felt), 0)
        mean = (felt * self._chance) @ self.weights
        return np.log1p(np.maximum(caution * mean, 1e-16 - 1)) / caution if caution else mean

    def linearised(self, value: Array, caution: float, weights: Array) -> tuple[Array, Array]:
        """Fills `weights` (N, width). Returns the kill rate and the source, NaN if undefined."""
        rates = self._rate * self._chance * self.weights
        stay, paid = rates * (1 - self.leaves), self._cost + self.toll
        kill = np.zeros(len(value))
        if caution:
            inside = self._changes(value)
            tilt = self._tilt(inside + paid, caution)
            source = _sum(stay, self._felt(inside + paid, caution) - tilt * inside)
            stay *= tilt
        else:
            source = _sum(stay, paid)
        if self.leap.may_exit:
            change = self._payoff + self._cost - value[:, None]
            kill = _sum(rates * self.leaves, self._tilt(change, caution))
            source += _sum(rates * self.leaves, self._felt(change, caution)) + kill * value
        broken = ~np.isfinite(source + stay.sum(1)) | (self.lost & (rates != 0)).any(1)
        if broken.any():
            stay[broken], kill[broken], source[broken] = 0, 0, math.nan
        weights[:] = (stay[..., None] * self.blend.shares).reshape(len(value), -1)
        return kill, source

    def _tilt(self, change: Array, caution: float) -> Array:
        return np.exp(np.minimum(caution * change, self.steepest))

    def _felt(self, change: Array, caution: float) -> Array:
        return (
            np.expm1(np.minimum(caution * change, self.steepest)) / caution if caution else change
        )


def _sum(rates: Array, amounts: Array) -> Array:
    """What never happens may be undefined."""
    return np.asarray(np.where(rates != 0, rates * amounts, 0).sum(1))
