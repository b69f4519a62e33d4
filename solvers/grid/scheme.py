"""The discrete Hamiltonian of one failure mode, and its kernels.

With the control and the stencil's weights held fixed,

    H = weights . D - kill V + source.

`choose` finds the control, and `rows` then gives the weights, the kill rate and the source.
Jumps act over any distance, so `jumps.py` adds their part.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dslc.compiler.failures import modes
from dslc.compiler.hamiltonian import felt, local_terms, risk_premium
from dslc.compiler.laws import expectation
from dslc.compiler.minimiser import ControlSet, Trial, closed_form, control_set, search_step, trial
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import depends
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.grid.jumps import STEEPEST, compile_leap, is_paid_apart, steering_controls
from dslc.solvers.grid.lattice import Row
from dslc.solvers.grid.payoffs import compile_payoffs
from dslc.solvers.grid.stencil import Knob, Slopes, Stencil
from dslc.solvers.grid.terrain import entries

WILD = 10.0  # the size, in natural units, beyond which a control is watched
FORBIDDING = 1e5  # how much dearer than anything nearby it looks to leave the domain


class Scheme(Stencil):
    """Kernels take (t, knobs, x, geometry, D, reference, V, sudden, u) first.

    `sudden` has the value after each failure at a rate, and then each jump's change of value.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.steering = steering_controls(problem)
        controls = control_set(problem)
        held = [np.zeros(1) if j in self.steering else c for j, c in enumerate(controls.choices)]
        self.controls = replace(controls, choices=tuple(held))
        self.leaps = [compile_leap(problem, jump) for jump in problem.jumps]
        self.payoffs = compile_payoffs(problem)
        self.hazards = [failure for failure in problem.failures if failure.rate is not None]
        self.prices_vary = any(depends(limit.cost, TIME) for limit in problem.constraints)
        self.value = nodes.symbol("V")
        self.sudden = nodes.symbol("sudden", len(self.hazards) + len(problem.jumps))
        shared = [TIME, self.knobs]
        self.inputs = [*shared, problem.x, self.geometry, self.differences, self.reference]
        self.inputs += [self.value, self.sudden]
        self.rows = Program([*self.inputs, problem.u], self._rows())
        self.searches = False
        self.choose = self._choose() if problem.u.size else None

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
        return where(apply("lt", units, math.inf), units, 0) * is_open.astype(float)

    def _trusted_controls(self) -> ControlSet:
        """A control grows by steps, since policy iteration only halves one that is too large."""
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


def _standing_still(drift: Node, controls: ControlSet, a: Trial, b: Trial) -> tuple[Node, Node]:
    """The control between two others at which the drift is 0, after its share of the way."""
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
