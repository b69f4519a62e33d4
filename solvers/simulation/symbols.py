"""What a step reads: the record that each path carries, and the times that all paths share."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.evaluate import parts
from dslc.dsl.nodes import TIME, Node, Operand, apply, where

MODE = nodes.symbol("mode")  # a position in `Loop.modes`

# Scheduled, with TIME: a value for each step.
STEP = nodes.symbol("step")
ARRIVAL = nodes.symbol("arrival")  # the end of the step, on this side of any breakpoint there
SPREAD = nodes.symbol("spread")  # turns the step's draws into Brownian increments
WEIGHT = nodes.symbol("weight")  # the discount since the start
WINDOW = nodes.symbol("window", 2)  # dates in (first, second] fall due at this step
LATE = nodes.symbol("late", 2)  # 1 in the second quarter of the run; 1 in its second half
SCHEDULED = (TIME, STEP, ARRIVAL, SPREAD, WEIGHT, WINDOW, LATE)

# A value for each round. A step has several rounds where it may hold several jumps.
MOVES = nodes.symbol("moves")  # 1 in the last round, which alone decides and diffuses
CAUTION = nodes.symbol("caution")  # at the start; 0 switches the change of measure off
ANCHOR = nodes.symbol("anchor")  # the policy's value at the start, which keeps exponents small
ROUND = nodes.stack([MOVES, CAUTION, ANCHOR])

NOTHING = nodes.zeros(0)


@dataclass(frozen=True, eq=False)
class Path:
    """Columns, each of which is empty where the problem has no use for it."""

    x: Node
    paid: Node  # discounted; not finite from the moment that the path meets a fault
    hedge: Node = NOTHING  # the control variate, a martingale
    likelihood: Node = NOTHING  # the log of the weight that undoes a change of measure
    mode: Node = NOTHING
    stop: Node = NOTHING  # 0 while running, then 1 + the position of the stop in the problem
    ended: Node = NOTHING  # the time of the stop
    luck: Node = NOTHING  # a uniform, over the chance of having met no exit between steps
    clock: Node = NOTHING  # the integrated rate that is left before the next chance event
    owed: Node = NOTHING  # time that the diffusion has run and the chances have not
    stream: Node = NOTHING  # the state of the generator that events draw from
    busiest: Node = NOTHING  # the highest total rate so far
    depth: Node = NOTHING  # how far each limit has been overstepped
    room: Node = NOTHING  # the scale that each depth is judged by
    late: Node = NOTHING  # the absolute payments in the two periods of LATE

    @property
    def running(self) -> Node:
        return apply("eq", self.stop, 0) if self.stop.size else nodes.number(1)

    def column(self) -> Node:
        return nodes.stack(part for field in vars(self).values() for part, _ in parts(field))

    def rows(self) -> dict[str, slice]:
        """Where each field stands in the column."""
        ends = np.cumsum([field.size for field in vars(self).values()]).tolist()
        return dict(zip(vars(self), map(slice, [0, *ends], ends), strict=False))

    def paying(self, cost: Operand) -> Path:
        return replace(self, paid=self.paid + WEIGHT * cost)

    def stake(self, value: Node) -> Node:
        """Under risk aversion, what a unit of cost adds to the yield, given the cost to go."""
        return apply("exp", CAUTION * (self.paid + WEIGHT * value - ANCHOR) + self.likelihood)

    def stopped(self, position: int, time: Node = TIME) -> Path:
        return replace(self, stop=nodes.number(position + 1), ended=time)

    def needing(self, condition: Node) -> Path:
        """The path meets a fault unless the condition holds."""
        return replace(self, paid=where(condition, self.paid, math.inf))

    def unless(self, condition: Node, other: Path) -> Path:
        pairs = zip(vars(other).values(), vars(self).values(), strict=True)
        return Path(*(where(condition, new, old) for new, old in pairs))


def is_finite(node: Node) -> Node:
    return apply("lt", apply("abs", apply("sum", node)), math.inf)


def or_zero(node: Node) -> Node:
    return where(is_finite(node), node, nodes.zeros(*node.shape))


def both(first: Node, second: Node) -> Node:
    """Of two conditions that are 0 or 1. A product, so that a literal 1 costs nothing."""
    return first * second


def ratio(above: Operand, below: Node) -> Node:
    """0 where the divisor, which is never negative, vanishes."""
    return where(apply("lt", 0, below), above / below, 0)
