"""The Hamiltonian in the user's sign, term by term, in symbols for the value's derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import Expr, Name, op
from dslc.compiler.derivation.document import Entry, Equation, say
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.typography import latex_name
from dslc.compiler.failures import mode_after
from dslc.compiler.laws import expectation
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.timing import varies_in_time
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import ZERO, degree, degrees
from dslc.dsl.evaluate import evaluate, parts
from dslc.dsl.model import Constraint, Failure, Jump, Law
from dslc.dsl.nodes import TIME, Node, Shape, apply

MOST_PAIRS = 40  # of states whose covariance gets a term of its own


class Values:
    """A letter for the value, numbered for each failure mode."""

    def __init__(self, problem: Problem, show: Notation, letters: str) -> None:
        self.show, self.letter = show, show.letter(letters)
        self.symbols = {problem.mode: self._symbol(self.letter)}
        dated = any(stop.dates is not None for stop in problem.stops)
        fades = problem.caution is not problem.risk
        self.stationary = problem.is_endless and not (dated or fades or varies_in_time(problem))

    def _symbol(self, text: str) -> Node:
        return self.show.standing_for(self.show.name(text, rank=algebra.VALUE))

    def __getitem__(self, mode: Mode) -> Node:
        if mode not in self.symbols:
            self.symbols[mode] = self._symbol(self.show.numbered(self.letter))
        return self.symbols[mode]


@dataclass(frozen=True)
class Block:
    """A continuous state, and the gradient of the value in it."""

    symbol: Node
    rows: slice
    label: Expr
    slope: Node


@dataclass(frozen=True)
class Hidden:
    """What a symbol such as V(t, x + u) or E[...] depends on, and its gradient in a control."""

    symbols: frozenset[Node]
    gradient: Callable[[Node], Node]


class Hamiltonian:
    def __init__(self, problem: Problem, values: Values, name: str) -> None:
        self.problem, self.values, self.show = problem, values, values.show
        self.show.declare(problem)
        self.name = self.show.name(name, rank=algebra.VALUE)
        self.value = values[problem.mode]
        self.hidden: dict[Node, Hidden] = {}
        self._multipliers: dict[Constraint, Node] = {}
        states = zip(problem.states, parts(problem.x), strict=True)
        moving = [part for state, part in states if state.kind != "integer"]
        self._labels = [self.show(symbol) for symbol, _ in moving]
        self.blocks = [
            Block(symbol, rows, label, self.derivative([label], symbol.shape))
            for (symbol, rows), label in zip(moving, self._labels, strict=True)
        ]
        self.terms = [self.show.signed(problem.running), *self._motion(), *self._chances()]

    def derivative(self, labels: list[Expr], shape: Shape = nodes.SCALAR) -> Node:
        """V_x and V_xy; or ∇V and ∇²V, where there is one state and it is a vector."""
        value, order = self.show(self.value), len(labels)
        texts, typeset = zip(*map(self.show.spellings, labels), strict=True)
        if shape != nodes.SCALAR and (len(self._labels) == 1 or labels[0] is algebra.ONE):
            text = ("∇", "∇²")[order - 1] + value.name
            latex = (r"\nabla ", r"\nabla^2 ")[order - 1] + value.latex
        else:
            short = all(len(self.show.spellings(label)[0]) == 1 for label in self._labels)
            subscript = "".join(texts) if short or order == 1 else f"{{{','.join(texts)}}}"
            text = f"{value.name}_{subscript}"
            stem, below = value.name.rstrip("0123456789"), r"\,".join(typeset)
            mode = value.name.removeprefix(stem)
            latex = f"{latex_name(stem)}_{{{mode}{',' * bool(mode)}{below}}}"
        rank = algebra.SLOPE if order == 1 else algebra.CURVATURE
        symmetric = order == 2 and labels[0] is labels[1]
        return self.show.standing_for(Name(text, f"{{{latex}}}", shape, rank, symmetric))

    def multiplier(self, limit: Constraint) -> Node:
        if limit not in self._multipliers:
            name = self.show.name(self.show.fresh("μνλ"), limit.margin.shape, algebra.SLOPE)
            self._multipliers[limit] = self.show.standing_for(name)
        return self._multipliers[limit]

    @cached_property
    def caution(self) -> Node:
        """Positive where a larger value than expected is feared."""
        return self.show.signed(self.problem.caution)

    @cached_property
    def is_cautious(self) -> bool:
        return not nodes.vanishes(self.problem.risk)

    def _motion(self) -> Iterator[Node]:
        for block in self.blocks:
            yield nodes.dot(self.problem.drift[block.rows], block.slope)
        premiums = []
        for a, b, covariance in self._covariances():
            share = 0.5 if a is b else 1.0
            curvature = self.derivative([a.label, b.label], covariance.shape)
            yield share * apply("sum", covariance * curvature)
            premiums.append(share * self.caution * (a.slope.T @ covariance @ b.slope))
        yield from premiums if self.is_cautious else ()

    def _covariances(self) -> list[tuple[Block, Block, Node]]:
        noise = self.problem.diffusion
        if not noise.size or not self.blocks:
            return []
        felt = degrees([noise], {})[0] > ZERO
        reach = np.array([felt[block.rows].any(0) for block in self.blocks], dtype=float)
        pairs = np.argwhere(np.triu(reach @ reach.T))
        if len(pairs) <= MOST_PAIRS:
            own = {i: self._loading(self.blocks[i]) for i in np.unique(pairs)}
            return [(self.blocks[i], self.blocks[j], own[i] @ own[j].T) for i, j in pairs]
        loading = self.show.defined("σ", nodes.stack(noise[block.rows] for block in self.blocks))
        slopes = nodes.stack(block.slope for block in self.blocks)
        whole = Block(self.problem.x, slice(None), algebra.ONE, self.show.defined("p", slopes))
        return [(whole, whole, loading @ loading.T)]

    def _loading(self, block: Block) -> Node:
        loading = self.problem.diffusion[block.rows]
        is_long = min(loading.shape) > 1 and self.show(loading).is_Add
        return self.show.defined("σ", loading) if is_long else loading

    def _chances(self) -> Iterator[Node]:
        problem, signed = self.problem, self.show.signed
        yield from map(self._jump, problem.jumps)
        for stop in problem.stops:
            if stop.kind == "rate" and stop.trigger is not None:
                yield stop.trigger * self._felt(signed(stop.cost) - self.value)
        for failure in problem.failures:
            if failure.rate is not None:
                yield failure.rate * self._felt(self.after(failure) - self.value)

    def after(self, failure: Failure) -> Node:
        """The payment for a failure, and the value from then on."""
        return self.values[mode_after(self.problem, failure)] + self.show.signed(failure.cost)

    def _felt(self, change: Node) -> Node:
        if not self.is_cautious:
            return change
        return self.show.signed(apply("exp", self.caution * change) - 1) / self.problem.caution

    def _jump(self, jump: Jump) -> Node:
        rate, law, payment = plain_rate(jump, self.problem), jump.size, self.show.signed(jump.cost)
        landed = self._landed(jump)
        if law and not self.is_cautious and degree(payment, law.symbol) <= 1:
            return rate * (self._mean(landed, law) - self.value + expectation(payment, law))
        return rate * self._mean(self._felt(landed - self.value + payment), law)

    def _landed(self, jump: Jump) -> Node:
        """The value just after the jump."""
        if nodes.is_literal(jump.shift, 0):
            return self.value
        show = self.show
        place = [show(x + jump.shift[rows]) for x, rows in parts(self.problem.x)]
        place = place if self.values.stationary else [show(TIME), *place]

        def there(function: Node) -> Node:
            return show.standing_for(op("at", show(function), *place, shape=function.shape))

        def slope(u: Node) -> Node:
            pulled = (jacobian(jump.shift[b.rows], u).T @ there(b.slope) for b in self.blocks)
            return nodes.spread(nodes.total(pulled), u.shape)

        self.hidden[landed := there(self.value)] = Hidden(jump.shift.symbols, slope)
        return landed

    def _mean(self, node: Node, law: Law | None) -> Node:
        if law is None or law.symbol not in self.symbols_of(node):
            return node
        shown, held = op("mean", self.show(node)), nodes.stack(law.arguments).symbols

        def slope(u: Node) -> Node:
            if held.isdisjoint(u.symbols):
                inside = self.show(self.gradient(node, u))
                return self.show.standing_for(op("mean", inside, shape=u.shape))
            return self.show.standing_for(op("partial", shown, self.show(u), shape=u.shape))

        mean = self.show.standing_for(shown)
        self.hidden[mean] = Hidden(self.symbols_of(node) | held, slope)
        return mean

    def symbols_of(self, node: Node) -> frozenset[Node]:
        return node.symbols.union(*(self.hidden[s].symbols for s in node.symbols & {*self.hidden}))

    def gradient(self, node: Node, control: Node) -> Node:
        """Through the hidden dependence on the control as well."""
        found = gradient(node, control)
        for symbol, hidden in self.hidden.items():
            if symbol in node.symbols and control in hidden.symbols:
                found += gradient(node, symbol) * hidden.gradient(control)
        return found

    @cached_property
    def equation(self) -> Equation:
        return Equation(self.name, self.show.sum_of(self.terms))

    def worst_case(self) -> Iterator[Entry]:
        """The drift that nature adds in the game that risk aversion amounts to."""
        noise, show = self.problem.diffusion, self.show
        if not self.is_cautious or not noise.size:
            return
        exposures = [noise[block.rows].T @ block.slope for block in self.blocks]
        if algebra.is_zero(drift := show(self.caution * nodes.total(exposures))):
            return
        tilt = show.name(show.letter("θϑξ"), (noise.shape[1], 1))
        role = "worst" if float(self.problem.risk) > 0 else "best"
        yield say(
            "Risk aversion is a game in which nature gives the independent Brownian motions",
            *(" a drift ", tilt, " and is charged ", op("norm", tilt) ** 2),
            *(" divided by ", show(2 * self.problem.caution), f". The {role} case is"),
        )
        yield Equation(op("star", tilt), drift)


def plain_rate(jump: Jump, problem: Problem) -> Node:
    """With the range of an integer state as a factor, left out where no jump can leave it."""
    rate = jump.rate
    if rate.op != "where" or rate.args[0].op != "named" or " " not in rate.args[0].data:
        return rate
    inside, written, _ = rate.args
    for state in problem.states:
        if state.limits and inside.symbols == {state.symbol} and state.symbol.size == 1:
            every = np.arange(state.limits[0].item(), state.limits[1].item() + 1)
            if evaluate([inside], {state.symbol: every[:, None, None]})[0].all():
                return written
    return inside * written
