"""One step of the model, as nodes: a sampled one forwards, and an averaged one backwards.

    forwards     x+ = x + (b + caution s s'V_x) h + s dW + at most one jump
    backwards    target = E[f h + payments + exp(-rho h) V+(x+)]  under the best control

The mean is over a pair of opposite draws and every chance event, each at its probability, so the
fit's martingale is already out of it. Under risk aversion it is their certainty equivalent.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dslc.compiler import laws
from dslc.compiler.failures import mode_after
from dslc.compiler.features import Feature, features, rates
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.degree import is_zero
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.path_integral.strategy import best_control, idle_control
from dslc.solvers.simulation import limits
from dslc.solvers.simulation.exits import Bridge
from dslc.solvers.simulation.symbols import ARRIVAL, STEP, WEIGHT, Path, is_finite, or_zero, ratio


@dataclass(frozen=True, eq=False)
class Move:
    x: Node
    paid: Node  # running costs, and the price of reflection
    exit_chance: Node
    exit_cost: Node


@dataclass(frozen=True, eq=False)
class Backup:
    target: Node
    carried: Node  # the discounted chance that the same mode goes on


class Dynamics:
    """The draws of a step are `normals` (the noise, then jump sizes) and `uniforms`."""

    def __init__(self, problem: Problem, heun: bool = True) -> None:
        self.problem, self.heun = problem, heun
        self.noises = 0 if is_zero(problem.diffusion) else problem.diffusion.shape[1]
        laws_used = [jump.size for jump in problem.jumps if jump.size]
        gaussian, others = (
            max((law.symbol.size for law in laws_used if (law.kind == "normal") == kind), default=0)
            for kind in (True, False)
        )
        self.barriers = len(limits.barriers(problem))
        self.exits = [(s.trigger, s.cost) for s in problem.stops if s.kind == "when" and s.trigger]
        self.normals = nodes.symbol("normals", self.noises + gaussian)
        picks = bool(problem.jumps) + bool(self.exits)
        self.uniforms = nodes.symbol("uniforms", self.barriers + others + picks)
        self.inside = limits.inside(problem, limits.find_limits(problem, problem))
        self.noise = problem.diffusion if self.noises else nodes.zeros(problem.x.size, 0)

    def confined(self, state: Node) -> Node:
        return substitute([self.inside], {self.problem.x: limits.wrapped(self.problem, state)})[0]

    def diffused(self, control: Node, increment: Node) -> Move:
        """By Euler's step, or if `heun` by the trapezoidal rule in the drift."""
        problem, x = self.problem, self.problem.x
        drift, running = substitute([problem.drift, problem.running], {problem.u: control})
        landing = x + STEP * drift + (self.noise @ increment if self.noises else 0)
        if self.heun:
            arrival = {x: self.confined(landing), problem.u: control, TIME: ARRIVAL}
            landing += or_zero(STEP / 2 * (substitute([problem.drift], arrival)[0] - drift))
        noise = self.noise if self.noises else nodes.zeros(x.size)
        path = limits.reflected(problem, x, Path(landing, nodes.zeros()), noise, self.uniforms)
        (price,) = substitute([path.paid], {WEIGHT: 1})
        bridge, survival, cost = Bridge(x, x, path.x, noise), nodes.number(1), nodes.zeros()
        for trigger, payment in self.exits:
            crossing = bridge.crossing(trigger)
            (payment,) = substitute([payment], {x: crossing.state})
            cost += where(apply("lt", 0, crossing.chance), survival * crossing.chance * payment, 0)
            survival *= 1 - crossing.chance
        landing = self.confined(path.x)
        (later,) = substitute([problem.running], {x: landing, problem.u: control, TIME: ARRIVAL})
        later = where(is_finite(later), later * fading(problem), running)
        paid = STEP * (running + survival * later) / 2 + price
        return Move(landing, paid, 1 - survival, ratio(cost, 1 - survival))

    def sampled(self, control: Node, increment: Node) -> Move:
        """With its jumps, and with an `exit_chance` of 0 or 1."""
        move, problem = self.diffused(control, increment), self.problem
        landing, paid, reached = move.x, move.paid, nodes.zeros()
        for jump in problem.jumps:
            chance, pick = self._chance(jump.rate), self.uniforms[self.uniforms.size - 1]
            fires = apply("le", reached, pick) * apply("lt", pick, reached + chance)
            shift, cost = self._kick(jump, 1)
            landing = where(fires, self.confined(move.x + shift), landing)
            paid, reached = paid + where(fires, cost, 0), reached + chance
        if not self.exits:
            return Move(landing, paid, move.exit_chance, move.exit_cost)
        luck = self.uniforms[self.uniforms.size - 1 - bool(problem.jumps)]
        triggers = substitute([t for t, _ in self.exits], {problem.x: landing, TIME: ARRIVAL})
        left = apply("lt", luck, move.exit_chance + nodes.total(triggers))
        return Move(landing, paid, left, move.exit_cost)

    def backup(self, later: Mapping[Mode, Node], control: Node) -> Backup:
        """`later` holds the values at the end of the step, in this mode and those it fails into."""
        problem, draws = self.problem, self.normals[: self.noises]
        # Signs have the variance of normals, with none of their own; a boundary needs the real law.
        shocks = draws if self.exits or self.barriers else apply("sign", draws)
        branches: list[tuple[Node, Node]] = []
        for side in (1, -1):
            move = self.diffused(control, side * apply("sqrt", STEP) * shocks)
            stays = (1 - move.exit_chance) / 2
            branches.append((move.exit_chance / 2, move.paid + move.exit_cost))
            outcomes = self._outcomes(later, move.x, side)
            branches += [(stays * p, move.paid + fading(problem) * cost) for p, cost in outcomes]
        hazards = [rate for rate, _ in rates(problem)[len(problem.jumps) :]]
        carried = fading(problem) * (1 - nodes.total(map(self._chance, hazards)))
        return Backup(_valued(problem, [b for b in branches if not is_zero(b[0])]), carried)

    def _outcomes(
        self, later: Mapping[Mode, Node], landing: Node, side: int
    ) -> Iterator[tuple[Node, Node]]:
        problem = self.problem

        def at(node: Node, state: Node = landing) -> Node:
            return substitute([node], {problem.x: state})[0]

        calm = 1 - nodes.total(self._chance(rate) for rate, _ in rates(problem))
        yield calm, at(later[problem.mode])
        for jump in problem.jumps:
            shift, cost = self._kick(jump, side)
            ahead = at(later[problem.mode], self.confined(landing + shift))
            yield self._chance(jump.rate), cost + ahead
        for stop in problem.stops:
            if stop.kind == "rate" and stop.trigger is not None:
                yield self._chance(stop.trigger), at(stop.cost)
        for failure in problem.failures:
            if failure.rate is not None:
                ahead = failure.cost + later[mode_after(problem, failure)]
                yield self._chance(failure.rate), at(ahead)

    def _chance(self, rate: Node) -> Node:
        total = nodes.total(rate for rate, _ in rates(self.problem))
        return STEP * rate / apply("max", STEP * total, 1)

    def _kick(self, jump: Jump, side: int) -> list[Node]:
        """The shift and the payment. A side of -1 takes the opposite size."""
        if (law := jump.size) is None:
            return [jump.shift, jump.cost]
        if law.kind == "normal":
            source = side * self.normals[self.noises :][: law.symbol.size]
        else:
            source = (1 - side) / 2 + side * self.uniforms[self.barriers :][: law.symbol.size]
        return substitute([jump.shift, jump.cost], {law.symbol: laws.draw(law, source)})


def fading(problem: Problem) -> Node:
    return apply("exp", -problem.discount * STEP)


def held_control(problem: Problem, later: Node, slope: Node) -> tuple[Node, Node]:
    """The best control to hold for a step, and the rate of the feedback that it stands for.

    The minimiser overshoots where the value curves sharply, so it is cut back to the lowest point
    of a parabola along its move. That keeps the recursion stable at any step.
    """
    if not problem.u.size:
        return problem.u, nodes.zeros()
    idle = idle_control(problem)
    (resting,) = substitute([problem.drift], {problem.u: idle})
    coasted = problem.x + STEP * resting
    level, slope = substitute([later, slope], {problem.x: coasted})
    best = best_control(problem, slope)
    if Feature.FINITE_CONTROLS in features(problem):
        return best, nodes.zeros()
    move = STEP * (substitute([problem.drift], {problem.u: best})[0] - resting)
    gain = -nodes.dot(slope, move)
    bend = 2 * (substitute([later], {problem.x: coasted + move})[0] - level + gain)
    excess = where(apply("lt", 0, bend), ratio(bend, gain), 0)
    return idle + (best - idle) / (1 + excess), excess / STEP


def _valued(problem: Problem, branches: list[tuple[Node, Node]]) -> Node:
    """The mean or the certainty equivalent of costs with these chances; 0 silences a cost."""

    def weighed(chance: Node, cost: Node) -> Node:
        return where(apply("lt", 0, chance), chance * cost, 0)

    mean = nodes.total(weighed(*branch) for branch in branches)
    if nodes.vanishes(problem.risk):
        return mean
    gaps = [where(apply("lt", 0, p), problem.caution * (cost - mean), 0) for p, cost in branches]
    top = functools.reduce(functools.partial(apply, "max"), gaps)
    total = nodes.total(p * apply("exp", g - top) for (p, _), g in zip(branches, gaps, strict=True))
    square = nodes.total(p * gap**2 for (p, _), gap in zip(branches, gaps, strict=True))
    premium = where(apply("lt", top, 1e-4), square / 2, top + apply("log", total))
    return mean + premium / problem.caution
