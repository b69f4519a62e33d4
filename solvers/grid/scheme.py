"""The discrete Hamiltonian of one failure mode, and its kernels.

At a node, H is a function of the differences D[k] = V[link k] - V[node]. The drift takes central
differences as far as the noise keeps them monotone, and the rest of it takes upwind ones, which
are corrected by a weighted mean of two parabolas (WENO) where the value is smooth. Correlation
takes the seven-point stencil of its sign. With the control and those weights held fixed,

    H = weights . D - kill V + source.

`choose` finds the control, and `rows` then gives the weights, the kill rate and the source.
Jumps act over any distance, so `jumps.py` adds their part.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.hamiltonian import felt, local_terms, risk_premium
from dslc.compiler.laws import expectation
from dslc.compiler.minimiser import ControlSet, Trial, closed_form, control_set, search_step, trial
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import depends, is_zero
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.grid.jumps import STEEPEST, compile_leap, is_paid_apart, steering_controls
from dslc.solvers.grid.lattice import DIAGONALS, Row
from dslc.solvers.grid.payoffs import compile_payoffs
from dslc.solvers.grid.terrain import continuous_indices, entries

WILD = 10.0  # the size, in natural units, beyond which a control is watched
FORBIDDING = 1e5  # how much dearer than anything nearby it looks to leave the domain


class Knob(IntEnum):
    """The numbers that all nodes share."""

    SCALE = 0  # of the value
    SHARPNESS = 1  # about the number of cells on an axis
    FASTEST = 2  # a node's clock is slowed to this total rate, or rounding would hide the discount
    PATIENCE = 3  # the time that matters
    WILDEST = 4  # the largest control, in natural units
    PENALTY = 5  # the running cost wherever the model has none


@dataclass(frozen=True, eq=False)
class Slopes:
    """Of the value along one axis."""

    below: Node
    central: Node
    above: Node
    curvature: Node
    diffuses: Node  # 0 at an end that does not reflect


class Scheme:
    """Kernels take (t, knobs, x, geometry, D, V, sudden, u) first.

    `sudden` has the value after each failure at a rate, and then each jump's change of value.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.steering = problem, steering_controls(problem)
        controls = control_set(problem)
        held = [np.zeros(1) if j in self.steering else c for j, c in enumerate(controls.choices)]
        self.controls = replace(controls, choices=tuple(held))
        self.leaps = [compile_leap(problem, jump) for jump in problem.jumps]
        self.payoffs = compile_payoffs(problem)
        self.axes = continuous_indices(problem)
        self.pairs = [
            (a, b)
            for a, b in itertools.combinations(range(len(self.axes)), 2)
            if not is_zero(self._covariance(a, b))
        ]
        self.hazards = [failure for failure in problem.failures if failure.rate is not None]
        self.is_linear = not problem.u.size and nodes.vanishes(problem.risk)
        self.prices_vary = any(depends(limit.cost, TIME) for limit in problem.constraints)
        self.knobs, self.value = nodes.symbol("knobs", len(Knob)), nodes.symbol("V")
        self.geometry = nodes.symbol("geometry", len(Row) * len(self.axes))
        self.differences = nodes.symbol("D", 4 * (len(self.axes) + len(self.pairs)))
        self.sudden = nodes.symbol("sudden", len(self.hazards) + len(problem.jumps))
        shared = [TIME, self.knobs]
        self.reference = nodes.symbol("reference", self.differences.size)
        self.inputs = [*shared, problem.x, self.geometry, self.differences, self.reference]
        self.inputs += [self.value, self.sudden]
        self.rows = Program([*self.inputs, problem.u], self._rows())
        self.searches = False
        self.choose = self._choose() if problem.u.size else None

    def _covariance(self, a: int, b: int) -> Node:
        noise = self.problem.diffusion
        return apply("sum", noise[self.axes[a]] * noise[self.axes[b]])

    def _row(self, a: int, row: Row) -> Node:
        return self.geometry[a * len(Row) + row]

    def _slopes(self, a: int, differences: Node, price: Node) -> Slopes:
        """Linear in `differences`; the weights of the parabolas come from `reference`."""
        inward, mirror = self._row(a, Row.INWARD), self._row(a, Row.MIRROR)
        h_below, h_above = self._row(a, Row.BELOW), self._row(a, Row.ABOVE)
        (down, up), (left, middle, right) = self._divided(a, differences)
        shares = self._parabola_shares(a)
        below = down + h_below * (shares[0] * left + shares[1] * middle)
        above = up - h_above * (shares[2] * right + shares[3] * middle)
        low, high, wall = apply("lt", 0, inward), apply("lt", inward, 0), -inward * price
        inner = where(low, above, where(high, below, up - h_above * middle))
        pushed = 2 * (price + mirror * inward * where(low, up, down)) / h_above
        return Slopes(
            below=where(low, wall, below),
            central=where(mirror, wall, inner),
            above=where(high, wall, above),
            curvature=where(inward, pushed, 2 * middle),
            diffuses=where(inward, mirror, 1),
        )

    def _divided(self, a: int, differences: Node) -> tuple[list[Node], list[Node]]:
        """The slopes of the two nearest cells, and the three divided differences of order 2."""
        d = [differences[4 * a + i] for i in range(4)]
        h = [self._row(a, Row(i)) for i in range(4)]
        rises = d[1] - d[0], -d[1], d[2], d[3] - d[2]
        slopes = [rise * (1 / width) for rise, width in zip(rises, h, strict=True)]
        return slopes[1:3], [
            (slopes[i + 1] - slopes[i]) * (1 / (h[i] + h[i + 1])) for i in range(3)
        ]

    def _parabola_shares(self, a: int) -> list[Node]:
        """For the slope below and then above: of the one-sided parabola, and of the central one."""
        (down, up), (left, middle, right) = self._divided(a, self.reference)
        width = self._row(a, Row.BELOW) + self._row(a, Row.ABOVE)
        harmless = (down**2 + up**2) / (width**2 * self.knobs[Knob.SHARPNESS]) + 1e-200
        central, shares = self._row(a, Row.SMOOTH), []
        bends = [left, middle, right]
        least, most = (apply(end, nodes.stack(bends)) for end in ("smallest", "largest"))
        agreed = apply("max", apply("max", 2 * least - most, least - 2 * most), 0)
        for side, row, slope, cell in (
            (left, Row.SMOOTH_BELOW, -down, self._row(a, Row.BELOW)),
            (right, Row.SMOOTH_ABOVE, up, self._row(a, Row.ABOVE)),
        ):
            rougher = 1 if self.is_linear else (side**2 + harmless) / (middle**2 + harmless)
            share = where(central, 1 / (1 + 2 * nodes.lift(rougher)), 1)
            used = self._row(a, row)
            if not self.is_linear:
                # Only at a smooth extremum may a slope change its sign, or valleys would sink.
                correction = cell * (share * side + (1 - share) * middle)
                room = apply("abs", slope) + 2 * cell * agreed
                excess = where(apply("lt", slope * correction, 0), 0, apply("abs", correction))
                used *= where(apply("lt", room, excess), room / excess, 1)
            shares += [used * share, used * (1 - share)]
        return shares

    def _twists(self, pair: int, differences: Node) -> list[Node]:
        """The mixed derivative, for a positive and for a negative correlation."""
        (a, b), first = self.pairs[pair], 4 * (len(self.axes) + pair)
        found = []
        for link, (i, j) in enumerate(DIAGONALS):
            near_a, near_b = Row.BELOW if i < 0 else Row.ABOVE, Row.BELOW if j < 0 else Row.ABOVE
            excess = differences[first + link] - differences[4 * a + near_a]
            area = i * j * self._row(a, near_a) * self._row(b, near_b)
            found.append((excess - differences[4 * b + near_b]) / area)
        at_end = apply("or", self._row(a, Row.INWARD), self._row(b, Row.INWARD))
        return [where(at_end, 0, (found[i] + found[3 - i]) / 2) for i in (0, 1)]

    def _transport(self, drift: Node, slopes: list[Slopes], differences: Node) -> Node:
        terms = []
        for a, (k, slope) in enumerate(zip(self.axes, slopes, strict=True)):
            variance = self._covariance(a, a)
            # A control that sets the noise must not also set the scheme, or it would game it.
            is_set = depends(variance, self.problem.u)
            smoothing = variance * (self._row(a, Row.MIRROR) if is_set else slope.diffuses)
            up = apply("max", drift[k] - smoothing / self._row(a, Row.ABOVE), 0)
            down = apply("max", -drift[k] - smoothing / self._row(a, Row.BELOW), 0)
            terms += [(drift[k] - up + down) * slope.central, variance * slope.curvature / 2]
            terms += [up * slope.above, -down * slope.below]
        for pair, (a, b) in enumerate(self.pairs):
            covariance = self._covariance(a, b)
            terms.append(
                covariance * where(apply("lt", 0, covariance), *self._twists(pair, differences))
            )
        return nodes.total(terms)

    def _embedded(self, along: list[Node]) -> Node:
        """A column for the whole state, from entries for the axes."""
        size = self.problem.x.size
        return nodes.stack(
            along[self.axes.index(k)] if k in self.axes else 0.0 for k in range(size)
        )

    def _running(self) -> Node:
        """On a node where the cost breaks, the mean over the two sides."""
        problem = self.problem
        breaks = [n for n in nodes.walk([problem.running]) if n.op in ("lt", "le", "sign", "floor")]
        if not self.axes or not any(depends(node, problem.x) for node in breaks):
            return problem.running
        inside = [1e-6 * (1 - self._row(a, Row.INWARD) ** 2) for a in range(len(self.axes))]
        nudge = self._embedded([s * self._row(a, Row.ABOVE) for a, s in enumerate(inside)])
        sides = [substitute([problem.running], {problem.x: problem.x + s * nudge}) for s in (-1, 1)]
        return (sides[0][0] + sides[1][0]) / 2

    def _tame(self, change: Node) -> Node:
        if nodes.vanishes(self.problem.risk):
            return change
        most = STEEPEST / apply("abs", self.problem.caution)
        return nodes.clip(change, -most, most)

    def _endings(self) -> list[tuple[Node, Node]]:
        """The rate and the change of value of each stop and failure that comes by chance."""
        stops = [(s.trigger, s.cost) for s in self.problem.stops if s.kind == "rate"]
        failures = [(f.rate, self.sudden[i] + f.cost) for i, f in enumerate(self.hazards)]
        return [
            (rate, self._tame(payoff - self.value))
            for rate, payoff in [*stops, *failures]
            if rate is not None
        ]

    def _rows(self) -> list[Node]:
        """Weights, kill rate, source, whether the model is undefined, and the control's size."""
        problem, axes = self.problem, range(len(self.axes))
        linear = nodes.symbol("linear", self.differences.size)
        prices = [self._row(a, Row.PRICE) for a in axes]
        drift, source, kill = problem.drift, self._running(), nodes.zeros()
        if not nodes.vanishes(problem.risk):  # Newton's linearisation is nature's worst drift
            known = [self._slopes(a, self.differences, prices[a]) for a in axes]
            slope = self._embedded([s.central * s.diffuses for s in known])
            drift += problem.caution * (problem.diffusion @ (problem.diffusion.T @ slope))
            source -= risk_premium(problem, slope)
        for rate, change in self._endings():
            tilted = rate * apply("exp", problem.caution * change)
            kill, source = (
                kill + tilted,
                source + rate * felt(problem, change) + tilted * self.value,
            )
        flow = self._transport(drift, [self._slopes(a, linear, prices[a]) for a in axes], linear)
        weights = gradient(flow, linear) if self.axes else linear
        weights, pushes = substitute([weights, flow], {linear: 0})
        rate = apply("sum", apply("abs", weights)) + kill
        moves = apply("lt", rate, math.inf)
        pace = apply("min", self.knobs[Knob.FASTEST] / (rate + 1e-300), 1)
        source = pace * (source + pushes)
        known_here = apply("and", moves, apply("lt", apply("abs", source), math.inf))
        return [
            where(moves, pace * weights, 0),
            where(moves, pace * kill, 0),
            where(known_here, source, self.knobs[Knob.PENALTY]),
            apply("not", known_here),
            apply("largest", nodes.stack([0.0, apply("abs", problem.u) * self._natural_units()])),
        ]

    def _chances(self) -> Node:
        """The part of them that the control changes."""
        problem = self.problem
        terms = [rate * felt(problem, change) for rate, change in self._endings()]
        for i, jump in enumerate(problem.jumps, len(self.hazards)):
            change = self.sudden[i] + (jump.cost if is_paid_apart(problem, jump) else 0)
            terms.append(jump.rate * expectation(felt(problem, self._tame(change)), jump.size))
        return nodes.total(terms)

    def _wary_slopes(self, a: int) -> Slopes:
        """With a price at which the controller never leans on an end, if it can help it."""
        nearby = apply("sum", apply("abs", self.differences[4 * a + 1 : 4 * a + 3]))
        size = apply("abs", self.value) + nearby + self.knobs[Knob.SCALE]
        price = self._row(a, Row.PRICE)
        forbidding = FORBIDDING * size / self._row(a, Row.ABOVE)
        return self._slopes(a, self.differences, where(self._row(a, Row.MIRROR), price, forbidding))

    def _natural_units(self) -> Node:
        """For each control, the inverse of a size that would carry the state a long way."""
        problem, patience = self.problem, self.knobs[Knob.PATIENCE]
        effects = [nodes.zeros(problem.u.size)]
        for a, k in enumerate(self.axes):
            length = self._row(a, Row.ABOVE) * self.knobs[Knob.SHARPNESS]
            moves = [
                problem.drift[k] * patience,
                *entries(30 * problem.diffusion[k] * patience**0.5),
            ]
            effects += [apply("abs", gradient(move, problem.u)) / length for move in moves]
        units = nodes.total(effects)
        is_open = ~self.controls.bounded.all(1, keepdims=True)
        return where(apply("lt", units, math.inf), units, 0) * (1.0 * is_open)

    def _trusted_controls(self) -> ControlSet:
        """A control grows by steps, since policy iteration only halves one that is far too large."""
        controls, units = self.controls, self._natural_units()
        cap = apply(
            "min", 4 * apply("abs", controls.u) + WILD / units, self.knobs[Knob.WILDEST] / units
        )
        lower, upper = controls.confine(-cap), controls.confine(cap)
        below, above = 1.0 * controls.bounded.T
        return replace(
            controls,
            lower=where(below, controls.lower, lower),
            upper=where(above, controls.upper, upper),
        )

    def _choose(self) -> Program:
        """(..., u, radius, probe) -> a better u, its Hamiltonian, the next radius."""
        problem, u = self.problem, self.problem.u
        slopes = [self._wary_slopes(a) for a in range(len(self.axes))]
        premium = risk_premium(problem, self._embedded([s.central * s.diffuses for s in slopes]))
        transport = self._transport(problem.drift, slopes, self.differences)
        objective = problem.running + transport + premium + self._chances()
        radius, probe = nodes.symbol("radius", u.size), nodes.symbol("probe", u.size)
        controls = self._trusted_controls()
        best, following = self._upwind_minimiser(objective, slopes, controls), radius
        if best is None:
            self.searches = True
            best, following = search_step(objective, controls, u, radius, probe)
        return Program([*self.inputs, u, radius, probe], [best.control, best.cost, following])

    def _upwind_minimiser(
        self, objective: Node, slopes: list[Slopes], controls: ControlSet
    ) -> Trial | None:
        """An axis at a time, the best of the closed forms for each slope and for standing still."""
        problem = self.problem
        p = nodes.symbol("p", len(self.axes))
        along = [p[a] for a in range(p.size)]
        smooth = (
            local_terms(problem, self._embedded(along), self._hessian(slopes)) + self._chances()
        )
        if (exact := closed_form(smooth, controls)) is None:
            return None

        def attempt(chosen: list[Node]) -> Trial:
            return trial(objective, controls, substitute([exact], {p: nodes.stack(chosen)})[0])

        chosen = [slope.central for slope in slopes]
        best = attempt(chosen)
        for a, k in enumerate(self.axes):
            if not controls.continuous or not depends(problem.drift[k], problem.u):
                continue
            sides = [slopes[a].below, slopes[a].above]
            tried = [attempt([*chosen[:a], side, *chosen[a + 1 :]]) for side in sides]
            share, still = _standing_still(problem.drift[k], controls, *tried)
            sides.append(sides[0] + share * (sides[1] - sides[0]))
            for side, other in zip(sides, [*tried, trial(objective, controls, still)], strict=True):
                chosen[a] = where(apply("lt", other.cost, best.cost), side, chosen[a])
                best = best.or_better(other)
        return best

    def _hessian(self, slopes: list[Slopes]) -> Node:
        known = {(a, a): slope.curvature for a, slope in enumerate(slopes)}
        for pair, (a, b) in enumerate(self.pairs):
            known[a, b] = known[b, a] = nodes.total(self._twists(pair, self.differences)) / 2
        zero, axes = nodes.zeros(), range(len(self.axes))
        columns = {self.axes[a]: [known.get((a, b), zero) for b in axes] for a in axes}
        flat = [zero] * len(self.axes)
        return nodes.beside(
            self._embedded(columns.get(k, flat)) for k in range(self.problem.x.size)
        )


def _standing_still(drift: Node, controls: ControlSet, a: Trial, b: Trial) -> tuple[Node, Node]:
    """The share of the way from one control to another at which the drift is 0, and that control."""
    first, second = (substitute([drift], {controls.u: end.control})[0] for end in (a, b))
    crosses = apply("lt", first * second, 0)
    share, rest = (
        where(crosses, first / (first - second), 0),
        where(crosses, second / (second - first), 1),
    )
    finite = np.array([[values is not None] for values in controls.choices], dtype=float)
    return share, where(finite, a.control, rest * a.control + share * b.control)


def schemes(problem: Problem) -> dict[Mode, Scheme]:
    """Each mode comes after those that it fails into."""
    return problem.remember(
        "grid schemes", lambda: {m: Scheme(p) for m, p in modes(problem).items()}
    )
