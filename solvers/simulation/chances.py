"""One round of the events that come at a rate: jumps, hazard stops and hazard failures.

Between diffusion steps the events are simulated exactly, one a round, at the rates of the moment
(Gillespie, 1977). Each path counts down its own exponential clock, and draws from its own stream
only when an event happens. So runs with different steps meet the same events.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dslc.compiler import laws
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.degree import degree
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Law
from dslc.dsl.nodes import Node, apply, where
from dslc.solvers.simulation.limits import wrapped
from dslc.solvers.simulation.loop import Loop
from dslc.solvers.simulation.symbols import (
    CAUTION,
    MODE,
    WEIGHT,
    Path,
    both,
    or_zero,
)

# L'Ecuyer's combined generator of 1988, whose products are exact in floating point.
MODULI = (2147483563.0, 2147483399.0)
MULTIPLIERS = (40014.0, 40692.0)
EXACT_DEGREE = 4  # of a change in value in the jump's size, up to which its mean is by quadrature


@dataclass(frozen=True, eq=False)
class Chance:
    rate: Node
    cost: Node
    span: Span
    shift: Node
    size: Law | None = None
    mode: Node = MODE  # the mode after it
    stop: int | None = None  # the position of the stop that it is


def find_chances(loop: Loop) -> list[Chance]:
    system = loop.system
    still = nodes.zeros(system.x.size)
    found = [Chance(j.rate, j.cost, j.span, j.shift, j.size) for j in system.jumps]
    for position, stop in enumerate(system.stops):
        if stop.kind == "rate" and stop.trigger is not None:
            found.append(Chance(stop.trigger, stop.cost, stop.span, still, stop=position))
    for failure in system.failures:
        if failure.rate is not None:
            after = loop.successors[failure.span]
            rate = where(apply("ne", after, MODE), failure.rate, 0)
            found.append(Chance(rate, failure.cost, failure.span, still, mode=after))
    return found


def uniforms_for_sizes(system: Problem) -> int:
    """Enough for the size of any one jump."""
    sizes = [jump.size for jump in system.jumps if jump.size]
    return max((law.symbol.size * (1 + (law.kind == "normal")) for law in sizes), default=0)


@dataclass(frozen=True, eq=False)
class Round:
    loop: Loop
    chances: list[Chance]
    read: Callable[[Node], Node]  # an expression, at the path's state and mode
    spare: Node  # uniforms of this step, for the control variate alone

    def played(self, path: Path) -> Path:
        rates = [self.read(chance.rate) for chance in self.chances]
        total = nodes.total(rates)
        fires = apply("lt", path.clock, total * path.owed)
        spent = where(fires, path.clock / total, path.owed)
        count = 1 + (len(rates) > 1) + uniforms_for_sizes(self.loop.system)
        stream, uniforms = _drawn(path.stream, count)

        after = replace(path, clock=path.clock - total * spent)
        fired = replace(path, clock=-apply("log", uniforms[count - 1]), stream=stream)
        reached, pick = nodes.zeros(), total * uniforms[max(count - 2, 0)]
        for chance, rate in zip(self.chances, rates, strict=True):
            chosen = both(fires, apply("le", reached, pick)) if len(rates) > 1 else fires
            after = after.unless(chosen, self._happened(chance, fired, uniforms))
            reached += rate
        if path.hedge.size:
            expected = (
                where(apply("lt", 0, rate), rate * self._mean_change(chance, path), 0)
                for chance, rate in zip(self.chances, rates, strict=True)
            )
            after = replace(after, hedge=after.hedge - spent * nodes.total(expected))
        after = replace(after, owed=path.owed - spent, busiest=apply("max", path.busiest, total))
        lowest = apply("smallest", nodes.stack(rates))
        after = after.needing(both(apply("le", 0, lowest), apply("lt", total, math.inf)))
        return path.unless(both(path.running, apply("lt", 0, path.owed)), after)

    def _happened(self, chance: Chance, path: Path, uniforms: Node) -> Path:
        size = {chance.size.symbol: _size(chance.size, uniforms, 1)} if chance.size else {}
        shift, cost = map(self.read, substitute([chance.shift, chance.cost], size))
        after = path.paying(cost)
        if chance.stop is not None:
            after = after.stopped(chance.stop)
        elif chance.mode is not MODE:
            after = replace(after, mode=self.read(chance.mode))
        else:
            after = replace(after, x=wrapped(self.loop.system, path.x + shift))
        if path.hedge.size:
            after = replace(after, hedge=path.hedge + self._felt(chance, path, size))
        return after

    def _change(self, chance: Chance) -> Node:
        """In the cost to go, by the policy's own value."""
        value, system = self.loop.value, self.loop.system
        assert value is not None
        if chance.stop is not None:
            return chance.cost - value
        landing = {system.x: wrapped(system, system.x + chance.shift), MODE: chance.mode}
        return substitute([value], landing)[0] + chance.cost - value

    def _felt(self, chance: Chance, path: Path, size: dict[Node, Node]) -> Node:
        """The jump in what the path is expected to yield; 0 wherever that is undefined."""
        change = WEIGHT * self.read(substitute([self._change(chance)], size)[0])
        if not path.likelihood.size:
            return or_zero(change)
        assert self.loop.value is not None
        stake = path.stake(self.read(self.loop.value))
        return or_zero(stake * (apply("exp", CAUTION * change) - 1) / CAUTION)

    def _mean_change(self, chance: Chance, path: Path) -> Node:
        """Exact, or else an unbiased sample: a quadrature's error would bias the estimate."""
        law = chance.size
        if law is None:
            return self._felt(chance, path, {})
        order = math.inf if path.likelihood.size else degree(self._change(chance), law.symbol)
        if law.symbol.size == 1 and (order <= EXACT_DEGREE or law.kind == "choice"):
            rule = laws.outcomes(law, order)
        else:
            half = nodes.number(0.5)
            rule = [(half, {law.symbol: _size(law, self.spare, side)}) for side in (1, -1)]
        return nodes.total(self.read(w) * self._felt(chance, path, size) for w, size in rule)


def _size(law: Law, uniforms: Node, side: int) -> Node:
    """A side of -1 gives the antithetic draw."""
    count = law.symbol.size
    source = uniforms[:count]
    if law.kind != "normal":
        return laws.draw(law, source if side > 0 else 1 - source)
    radius = apply("sqrt", -2 * apply("log", source))
    return laws.draw(law, side * radius * apply("cos", 2 * math.pi * uniforms[count : 2 * count]))


def _drawn(stream: Node, count: int) -> tuple[Node, Node]:
    """The stream after this many uniforms, and the uniforms."""
    states = list(_following(stream, count))
    mixed = nodes.stack(state[0] - state[1] for state in states)
    mixed += apply("lt", mixed, 1) * (MODULI[0] - 1)
    return states[-1], mixed * (1 / MODULI[0])


def _following(stream: Node, count: int) -> Iterator[Node]:
    moduli = nodes.number(MODULI)
    for _ in range(count):
        product = stream * nodes.number(MULTIPLIERS)
        stream = product - moduli * apply("floor", product * (1 / moduli))
        yield stream
