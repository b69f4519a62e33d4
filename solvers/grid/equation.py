"""The discrete equation of one failure mode on one lattice, with the arrays that it works in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.failures import mode_after
from dslc.compiler.problem import Mode
from dslc.dsl.arrays import Array
from dslc.solvers.grid import sweeps
from dslc.solvers.grid.chooser import Chooser
from dslc.solvers.grid.exits import SURE
from dslc.solvers.grid.jumps import Landings
from dslc.solvers.grid.kernels import bind
from dslc.solvers.grid.lattice import Lattice, Row
from dslc.solvers.grid.payoffs import Cuts, Obstacle, cut_links, softened
from dslc.solvers.grid.plan import Plan
from dslc.solvers.grid.scheme import Scheme

FOLD = (0.5, 2.0)  # how far `make_positive` may scale weights; the rest goes to the source
DEAR = 30.0  # what breaking a constraint or meeting an undefined cost costs, in typical values


class Equation:
    def __init__(
        self, scheme: Scheme, lattice: Lattice, plan: Plan, failed: Mapping[Mode, Equation]
    ) -> None:
        self.scheme, self.lattice, self.plan, self.failed = scheme, lattice, plan, failed
        problem, count = scheme.problem, lattice.size
        self.time = np.full(1, math.nan)
        self.value, self.control = np.zeros(count), np.zeros((problem.u.size, count))
        self.source, self.undefined, self.wildness = np.zeros((3, count))
        self.unpaid = np.zeros(count, bool)  # where a payoff is undefined
        self.penalty = DEAR * plan.severity * plan.scale
        self.links = lattice.links(scheme.pairs)
        self.geometry = lattice.geometry(plan.monotone)
        self.prices = np.zeros((len(lattice.axes), 2, count))
        self.differences, self.reference = np.zeros((2, *self.links.shape))
        self.sudden = np.zeros((scheme.sudden.size, count))
        self.landings = [
            Landings(leap, lattice, plan, self.time, self.control) for leap in scheme.leaps
        ]
        width = len(self.links) + sum(landings.width for landings in self.landings)
        self.chain = sweeps.empty_chain(count, width, lattice.shape[-1], len(lattice.axes) <= 1)
        self.chain.columns[:, : len(self.links)] = self.links.T
        self.cuts: Cuts | None = None
        self._costs: list[Array] = []
        self._fixed_jumps: dict[int, tuple[Array, Array]] = {}
        self._smooth = self.geometry[:, Row.SMOOTH_BELOW : Row.INWARD].copy()
        sharpness = 2 * plan.points
        knobs = np.array(
            [
                plan.scale,
                sharpness,
                1e11 / plan.patience,
                plan.patience,
                plan.wildest,
                self.penalty / plan.patience,
            ]
        )
        geometry = self.geometry.reshape(-1, count)
        inputs = [self.time, knobs, lattice.states, geometry, self.differences, self.reference]
        inputs += [self.value[None], self.sudden]
        outputs = [self.chain.weights.T[: len(self.links)], self.chain.kill[None]]
        outputs += [self.source[None], self.undefined[None], self.wildness[None]]
        self._rows = bind(scheme.rows, (count,), [*inputs, self.control], outputs, shared=(0, 1))
        self.chooser = scheme.choose and Chooser(scheme, inputs, self.control, self._price_jumps)

    @property
    def caution(self) -> float:
        problem = self.scheme.problem
        risk = float(problem.risk)
        return risk and risk * math.exp(-float(problem.discount) * self.time[0])

    def move_to(self, time: float) -> None:
        """The modes that this one fails into must be solved at that time already."""
        is_first, payoffs = math.isnan(self.time[0]), self.scheme.payoffs
        self.time[0] = time
        if is_first or self.scheme.prices_vary:
            self._set_prices()
        if is_first or payoffs.varies:
            costs = payoffs.at([o.cost for o in payoffs.obstacles], time, self.lattice.states)
            self._costs = [self._defined(cost) for cost in costs]
            self._find_exits()
        if is_first or payoffs.varies or self.scheme.problem.failures:
            self._set_obstacles()
        for i, failure in enumerate(self.scheme.hazards):
            self.sudden[i] = self.failed[mode_after(self.scheme.problem, failure)].value

    def _defined(self, cost: Array, paid: NDArray[np.bool_] | bool = True) -> Array:
        known = np.isfinite(cost)
        self.unpaid |= ~known & paid
        return np.where(known, cost, self.penalty)

    def _set_prices(self) -> None:
        lattice = self.lattice
        for a, axis in enumerate(lattice.axes):
            k = axis.terrain.index
            for side, wall in enumerate(axis.terrain.walls):
                if axis.kind(side) == "constraint":
                    self.prices[a, side] = self.penalty / axis.core.width
                elif axis.kind(side) == "reflect" and wall.price is not None:
                    there = lattice.states.copy()
                    there[k] = wall.place
                    price = self.scheme.payoffs.at([wall.price], self.time[0], there)[0]
                    self.prices[a, side] = self._defined(price, lattice.states[k] == wall.place)
            low = self.geometry[a, Row.INWARD] > 0
            self.geometry[a, Row.PRICE] = np.where(low, *self.prices[a])

    def _find_exits(self) -> None:
        if (way_out := self.scheme.payoffs.exit) is None:
            return
        roots = [way_out.margin, way_out.cost, way_out.which]
        margin, cost, which = self.scheme.payoffs.at(roots, self.time[0], self.lattice.states)
        self.unpaid |= np.isnan(margin)
        for a, axis in enumerate(self.lattice.axes):
            for side in (0, 1):
                on_edge = self.lattice.moved(a, 2 * side - 1) == 0
                if axis.kind(side) == "porous":  # a strict inequality leaves its edge inside
                    margin = np.where(on_edge & (margin == 0), -1e-300, margin)
                elif axis.kind(side) == "exit":  # rounding may leave the wall a hair inside
                    margin = np.where(on_edge & (margin < 0), 0.0, margin)
                if axis.terrain.noisy:  # or the only node of an exit that is thinner than a cell
                    beside = margin[self.links[4 * a + 1 + side]]
                    grazes = (beside > -SURE) & (1e-9 * beside < margin) & (margin < -1e-300)
                    margin = np.where(grazes, 0.0, margin)
        self.exited = margin >= 0
        self._exit_cost = self._defined(cost, self.exited)
        cost = np.where(self.exited, self._exit_cost, cost)
        self.cuts = cut_links(
            self.lattice, self.links, margin, cost, which, 0.01 / self.plan.points
        )
        cut = np.zeros(self.links.shape, bool)
        cut[self.cuts.links, self.cuts.nodes] = True
        along = cut[: 4 * len(self.lattice.axes)].reshape(-1, 4, self.lattice.size)
        self.geometry[:, Row.SMOOTH_BELOW : Row.INWARD] = self._smooth * ~(
            along[:, :3] | along[:, 1:]
        )

    def _payoff(self, obstacle: Obstacle, cost: Array) -> Array:
        return cost if obstacle.after is None else cost + self.failed[obstacle.after].value

    def _set_obstacles(self) -> None:
        floor, ceiling = self.chain.floor, self.chain.ceiling
        floor[:], ceiling[:] = -math.inf, math.inf
        for obstacle, cost in zip(self.scheme.payoffs.obstacles, self._costs, strict=True):
            if obstacle.dates is None:
                tighter, limit = (
                    (np.minimum, ceiling) if obstacle.sense > 0 else (np.maximum, floor)
                )
                tighter(limit, self._payoff(obstacle, cost), out=limit)
        if self.cuts is not None:
            floor[self.exited] = ceiling[self.exited] = self._exit_cost[self.exited]

    def end(self) -> None:
        """Takes the value at the horizon."""
        payoffs = self.scheme.payoffs
        self.move_to(self.scheme.problem.end)
        value = payoffs.terminal(self.lattice)
        self.value[:] = self._defined(value, self.chain.floor < self.chain.ceiling)
        if self.cuts is not None or any(o.after is not None for o in payoffs.obstacles):
            self.confine()

    def confine(self) -> None:
        np.minimum(np.maximum(self.value, self.chain.floor), self.chain.ceiling, out=self.value)

    def meet(self, time: float, soften: bool) -> None:
        """Applies the stops that hold at just this time."""
        self.move_to(time)
        for obstacle, cost in zip(self.scheme.payoffs.obstacles, self._costs, strict=True):
            if obstacle.is_due(time):
                gain = obstacle.sense * (self.value - cost)
                gain = softened(gain, self.lattice) if soften else np.maximum(gain, 0)
                self.value -= obstacle.sense * gain
        self.confine()

    def _price_jumps(self) -> None:
        for i, landings in enumerate(self.landings, len(self.scheme.hazards)):
            if landings.leap.controlled:
                landings.update(self.prices)
                self.sudden[i] = landings.expected_change(self.value, self.caution)

    @contextmanager
    def first_order(self) -> Iterator[None]:
        """Meanwhile the scheme is the monotone one."""
        smooth = self.geometry[:, Row.SMOOTH_BELOW : Row.INWARD]
        kept, smooth[:] = smooth.copy(), 0
        yield
        smooth[:] = kept

    def linearise(self, renewal: float = 1.0) -> None:
        """Chooses the control for the current value, and writes the chain and the source."""
        value, chain, cuts = self.value, self.chain, self.cuts
        value.take(self.links, out=self.differences, mode="clip")
        self.differences -= value
        if cuts is not None:
            self.differences[cuts.links, cuts.nodes] = (
                cuts.payoff - value[cuts.nodes]
            ) / cuts.share
        if renewal == 1:
            self.reference[:] = self.differences
        else:
            self.reference += renewal * (self.differences - self.reference)
        if self.chooser:
            self.chooser.choose()
        self._rows()
        if cuts is not None:
            rates = chain.weights[cuts.nodes, cuts.links] / cuts.share
            chain.weights[cuts.nodes, cuts.links] = 0
            np.add.at(chain.kill, cuts.nodes, rates)
            np.add.at(self.source, cuts.nodes, rates * cuts.payoff)
        if self.landings:
            self._add_jumps()

    def _add_jumps(self) -> None:
        chain, first = self.chain, len(self.links)
        for i, landings in enumerate(self.landings):
            links = slice(first, first := first + landings.width)
            if landings.leap.varies or i not in self._fixed_jumps:
                landings.update(self.prices)
                if landings.leap.wanders or i not in self._fixed_jumps:
                    chain.columns[:, links] = landings.blend.columns.reshape(len(self.value), -1)
                weights = chain.weights[:, links]
                self._fixed_jumps[i] = landings.linearised(self.value, self.caution, weights)
            kill, source = self._fixed_jumps[i]
            chain.kill[:] += kill
            self.source += source
        if (broken := np.isnan(self.source)).any():
            self.undefined[broken], self.source[broken] = 1, self.penalty / self.plan.patience

    def make_positive(self) -> Array:
        """Folds each axis's negative weights into its positive ones, at the current value.

        The equation is the same there, but the chain obeys the maximum principle. Returns 1 at
        the nodes that this changes.
        """
        count, size = 4 * len(self.lattice.axes), self.lattice.size
        weights = self.chain.weights[:, :count].T.reshape(count // 4, 4, size)
        differences = self.differences[:count].reshape(weights.shape)
        positive, changed = np.maximum(weights, 0), (weights < 0).any((0, 1))
        whole, part = ((w * differences).sum(1) for w in (weights, positive))
        factor = np.clip(np.nan_to_num(whole / part, nan=1), *FOLD)
        self.chain.weights[:, :count] = (positive * factor[:, None]).reshape(count, size).T
        self.source += (whole - factor * part).sum(0)
        return np.asarray(1.0 * changed)

    def change_rate(self) -> Array:
        """Of the value in time, apart from the discount, as last linearised."""
        chain = self.chain
        flow = (chain.weights * (self.value[chain.columns] - self.value[:, None])).sum(1)
        return np.asarray(flow - chain.kill * self.value + self.source)
