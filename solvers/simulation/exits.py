"""Whether, when and where a condition first holds between the two ends of a step.

A comparison whose margin is a before the step and b after it, with variance v over the step, has
been met on the way with the Brownian bridge's chance exp(-2ab/v).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.simulation.symbols import ARRIVAL, STEP, both, is_finite, ratio

BEYOND = 1e-9  # an exit lands this share of its margin past the boundary, so the condition holds


@dataclass(frozen=True, eq=False)
class Crossing:
    chance: Node
    share: Node  # of the step, that has passed by then
    state: Node

    def unless(self, condition: Node, other: Crossing, chance: Node) -> Crossing:
        share = where(condition, other.share, self.share)
        return Crossing(chance, share, where(condition, other.state, self.state))


@dataclass(frozen=True, eq=False)
class Bridge:
    x: Node  # the symbols of the state
    start: Node
    end: Node
    noise: Node  # the diffusion matrix, held over the step

    def crossing(self, condition: Node, negated: bool = False) -> Crossing:
        condition = nodes.unnamed(condition)
        op, args = condition.op, condition.args
        if op == "not":
            return self.crossing(args[0], not negated)
        if op in ("lt", "le"):
            smaller, larger = reversed(args) if negated else args
            return self._comparison(smaller - larger, strict=(op == "lt") != negated)
        if op in ("and", "or"):
            first, second = (self.crossing(part, negated) for part in args)
            return (_all if (op == "and") != negated else _any)(first, second)
        a, b = args if op in ("eq", "ne") else (condition, nodes.zeros())
        equal = apply("and", apply("le", a, b), apply("le", b, a))
        return self.crossing(equal, negated == (op == "eq"))

    def _comparison(self, margin: Node, strict: bool) -> Crossing:
        """The comparison holds where the margin is negative, or zero unless it is strict."""
        x, normal = self.x, gradient(margin, self.x)
        before, facing = substitute([margin, normal], {x: self.start})
        (after,) = substitute([margin], {x: self.end, TIME: ARRIVAL})
        is_curved, reach = degree(margin, x) > 1, nodes.number(1)
        if is_curved:
            after, reach = self._deepest(margin, normal, before, after)
        held, holds = (apply("lt" if strict else "le", end, 0) for end in (before, after))
        variance = STEP * apply("sum", (facing.T @ self.noise) ** 2)
        between = where(apply("lt", 0, variance), apply("exp", -2 * before * after / variance), 0)
        between = where(is_finite(between), between, 0)
        share = where(held, 0, reach * ratio(before, before + apply("abs", after)))
        share = where(is_finite(share), share, 1)

        # The noise that carries a path to the boundary moves it along the covariance.
        direction = where(holds, self.end - self.start, self.noise @ (self.noise.T @ facing))
        state, time = self.start + share * (self.end - self.start), TIME + share * STEP
        for last in (False, True) if is_curved else (False,):  # Newton's method
            left, facing = substitute([margin, normal], {x: state, TIME: time})
            left = 2 * apply("max", left, 0) if last else left
            distance = (left + BEYOND * before) / nodes.dot(facing, direction)
            near = apply("le", apply("abs", distance), where(holds, 1, math.inf))
            state = where(both(near, is_finite(distance)), state - distance * direction, state)
        if is_curved:  # its tangent may promise a boundary that is not there
            (left,) = substitute([margin], {x: state, TIME: time})
            between = where(apply("le", left, before / 100), between, 0)
        return Crossing(where(apply("or", held, holds), 1, between), share, state)

    def _deepest(self, margin: Node, normal: Node, before: Node, after: Node) -> tuple[Node, Node]:
        """The end's margin and 1; or, where the step passes through the region, a point inside."""
        chord, reach = self.end - self.start, nodes.number(1)
        falling, rising = (
            nodes.dot(substitute([normal], {self.x: end})[0], chord)
            for end in (self.start, self.end)
        )
        turns = both(apply("lt", falling, 0), apply("lt", 0, rising))
        # The lowest point of a parabola with these slopes, and that of a wedge.
        for share in (
            -falling / (rising - falling),
            (before - after + rising) / (rising - falling),
        ):
            share = where(turns, nodes.clip(share, 0, 1), 1)
            point = {self.x: self.start + share * chord, TIME: TIME + share * STEP}
            (depth,) = substitute([margin], point)
            passes = both(apply("le", depth, 0), apply("lt", 0, after))
            after, reach = where(passes, depth, after), where(passes, share, reach)
        return after, reach


def _all(first: Crossing, second: Crossing) -> Crossing:
    chance = apply("min", first.chance, second.chance)
    return first.unless(apply("lt", first.share, second.share), second, chance)


def _any(first: Crossing, second: Crossing) -> Crossing:
    chance = 1 - (1 - first.chance) * (1 - second.chance)
    return first.unless(precedes(second, first), second, chance)


def precedes(first: Crossing, second: Crossing) -> Node:
    """The likelier, or the earlier of two that are as likely."""
    tied = apply("eq", first.chance, second.chance)
    earlier = apply("lt", first.share, second.share)
    return where(tied, earlier, apply("lt", second.chance, first.chance))


def compared(condition: Node) -> list[Node]:
    """The numbers that a condition compares; it would read an undefined one as false."""
    condition = nodes.unnamed(condition)
    if condition.op in ("and", "or", "not"):
        return [side for part in condition.args for side in compared(part)]
    sides = condition.args if condition.op in ("lt", "le", "eq", "ne") else [condition]
    return [side for side in sides if side.value is None]
