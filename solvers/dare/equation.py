"""The one residual that every recipe trains on, for a value and a control given as nodes.

    F = V_t + H(u) - discount V        with obstacles:  min(max(F, k (K_a - V)), k (K_c - V))

Linearised in V, F is the generator of the closed loop. Under risk aversion that is the loop as
nature tilts it: drift + caution diffusion diffusion'V_x, and each rate times exp(caution D).

Functions take t (n,), x (n, d) and the weights, and give each output as (n, rows, columns).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dslc.compiler.failures import mode_after, modes
from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.laws import outcomes
from dslc.compiler.problem import Mode, Problem
from dslc.compiler.to_torch import TorchFunction
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Law
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.dare.controls import Choice, Hint, best_control, controlled_part, near_hint

if TYPE_CHECKING:
    from dslc.compiler.native_function import NativeFunction

MOST_NATIVE_OPERATIONS = 200_000  # by a count that is generous; this many compile in seconds
ORDERS = {1: 23, 2: 7}  # of the rule that averages over a jump's size, by its entries
OTHER_ORDERS = {1: 29, 2: 9}  # for the evidence, so that the first rule's error shows in it
CHUNK_ENTRIES = 400_000  # of a batch of Hessians, which then stays in the cache
OBSTACLE_WEIGHT = 8.0  # k, over the length of the problem


@dataclass(eq=False)
class Weights:
    """The tensors that stand for the symbols of the networks, and for any estimates."""

    device: str
    dtype: torch.dtype = torch.float64
    tensors: dict[Node, Tensor] = field(default_factory=dict)
    hint: Hint | None = None
    native: bool = False  # whether functions are worth compiling: many calls, and no autograd

    def tensor(self, array: Array | float) -> Tensor:
        return torch.as_tensor(array, dtype=self.dtype, device=self.device)

    def arrays(self) -> dict[Node, Array]:
        return {symbol: numbers(tensor).copy() for symbol, tensor in self.tensors.items()}


def numbers(tensor: Tensor) -> Array:
    array: Array = tensor.detach().cpu().double().numpy()
    return array


class Function:
    """Nodes in time, the state, any further inputs and the current weights."""

    def __init__(
        self, weights: Weights, inputs: Sequence[Node], outputs: Sequence[Node], wide: bool = False
    ) -> None:
        """`wide` says that it makes a matrix of the state's size for each point."""
        used = frozenset().union(*(node.symbols for node in outputs))
        self.weights, self.symbols = weights, [s for s in weights.tensors if s in used]
        self.inputs, self.outputs = inputs, outputs
        self.chunk = max(16, min(8192, CHUNK_ENTRIES // inputs[0].size ** (1 + wide)))

    @cached_property
    def compiled(self) -> TorchFunction:
        variables = [TIME, *self.inputs, *self.symbols]
        return TorchFunction(variables, self.outputs, self.weights.device, self.weights.dtype)

    @cached_property
    def native(self) -> NativeFunction | None:
        if not self.weights.native:
            return None
        from dslc.compiler.native_function import NativeFunction, operation_count

        if operation_count(self.outputs) > MOST_NATIVE_OPERATIONS:
            return None
        return NativeFunction([TIME, *self.inputs], self.symbols, self.outputs)

    def __call__(self, t: Tensor, *columns: Tensor) -> list[Tensor]:
        if self.native:
            return list(map(torch.from_numpy, self.at(t.numpy(), *(c.numpy() for c in columns))))
        if len(t) > self.chunk:
            pieces = zip(*(array.split(self.chunk) for array in (t, *columns)), strict=True)
            return [torch.cat(parts) for parts in zip(*(self(*p) for p in pieces), strict=True)]
        current = (self.weights.tensors[symbol] for symbol in self.symbols)
        return self.compiled(t[:, None, None], *(c[..., None] for c in columns), *current)

    def at(self, t: Array, *columns: Array) -> list[Array]:
        if self.native:
            current = (self.weights.tensors[symbol].numpy() for symbol in self.symbols)
            return self.native(len(t), t[:, None], *columns, *current)
        with torch.inference_mode():
            return [numbers(found) for found in self(*map(self.weights.tensor, (t, *columns)))]


class _Staged(Function):
    """The second function takes the output of the first as its last input."""

    def __init__(self, first: Function, second: Function) -> None:
        self.first, self.second = first, second

    def __call__(self, t: Tensor, *columns: Tensor) -> list[Tensor]:
        return list(map(torch.from_numpy, self.at(t.numpy(), *(c.numpy() for c in columns))))

    def at(self, t: Array, *columns: Array) -> list[Array]:
        return self.second.at(t, *columns, self.first.at(t, columns[0])[0][..., 0])


@dataclass(frozen=True, eq=False)
class Chance:
    rate: Node
    shift: Node
    mode: Mode | None  # that the path goes on in; None where it ends


@dataclass(frozen=True, eq=False)
class Obstacle:
    span: Span
    payoff: Node
    side: float  # 1 where the controller stops, so that V <= payoff, and -1 for an adversary


def length(problem: Problem) -> float:
    """The time that matters: what is left of the horizon, or that over which money fades."""
    return 1 / float(problem.discount) if problem.is_endless else problem.end - problem.start_time


def size_rule(
    law: Law | None, orders: Mapping[int, int] = ORDERS
) -> list[tuple[Node, dict[Node, Node]]]:
    return outcomes(law, orders[law.symbol.size if law else 1])


def _average(node: Node, law: Law | None, orders: Mapping[int, int] = ORDERS) -> Node:
    return nodes.total(
        weight * substitute([node], size)[0] for weight, size in size_rule(law, orders)
    )


def exited(problem: Problem) -> Node:
    triggers = [s.trigger for s in problem.stops if s.kind == "when" and s.trigger is not None]
    return apply("largest", nodes.stack([0.0, *triggers]))


def with_exits(problem: Problem, value: Node) -> Node:
    for stop in reversed(problem.stops):
        if stop.kind == "when" and stop.trigger is not None:
            value = where(stop.trigger, stop.cost, value)
    return value


def obstacles(problem: Problem, values: Mapping[Mode, Node]) -> list[Obstacle]:
    """The adversary's first, since the controller's wins a tie."""
    found = [
        Obstacle(failure.span, values[mode_after(problem, failure)] + failure.cost, -1)
        for failure in problem.failures
        if failure.rate is None
    ]
    for kind, side in (("adversarially", -1), ("optimally", 1)):
        found += [
            Obstacle(stop.span, stop.cost, side) for stop in problem.stops if stop.kind == kind
        ]
    return found


def final_values(problem: Problem) -> dict[Mode, Node]:
    """V at the horizon in each mode, where those who may stop have their last chance."""
    values: dict[Mode, Node] = {}
    for mode, own in modes(problem).items():
        values[mode] = own.terminal
        for obstacle in obstacles(own, values):
            values[mode] = apply(
                "min" if obstacle.side > 0 else "max", values[mode], obstacle.payoff
            )
    return dict(zip(values, substitute(list(values.values()), {TIME: problem.end}), strict=True))


class Equation:
    """Of one failure mode. Without a `control`, it takes the minimiser of the Hamiltonian."""

    def __init__(
        self,
        problem: Problem,
        values: Mapping[Mode, Node],
        weights: Weights,
        control: Node | None = None,
        thorough: bool = False,
    ) -> None:
        self.problem, self.weights, self.value = problem, weights, values[problem.mode]
        self.values = {mode: with_exits(problem, value) for mode, value in values.items()}
        if not problem.jumps:  # only a jump looks beyond an exit
            self.values[problem.mode] = self.value
        self.obstacles = obstacles(problem, self.values)
        self.pull = OBSTACLE_WEIGHT / length(problem)
        self._given, self._thorough = control, thorough

    @cached_property
    def hamiltonian(self) -> Node:
        return hamiltonian(self.problem, self.values, _average)

    @cached_property
    def objective(self) -> Node:
        return controlled_part(self.hamiltonian, self.problem.u)

    @cached_property
    def choice(self) -> Choice:
        if self._given is not None:
            return Choice(self._given, False)
        return self.minimiser

    @cached_property
    def minimiser(self) -> Choice:
        if self.weights.hint:
            return near_hint(self.problem, self.objective, self.weights.hint)
        return best_control(self.problem, self.objective, self._thorough)

    @cached_property
    def flow(self) -> Node:
        """F, which still holds the control's symbols."""
        return self._flow(self.hamiltonian)

    def _flow(self, H: Node) -> Node:
        return gradient(self.value, TIME) + H - self.problem.discount * self.value

    @cached_property
    def residual(self) -> Node:
        return self._obstructed(self.flow)

    def _obstructed(self, residual: Node) -> Node:
        for obstacle in self.obstacles:
            gap = self.pull * (obstacle.payoff - self.value)
            residual = apply("min" if obstacle.side > 0 else "max", residual, gap)
        return residual

    @cached_property
    def drift(self) -> Node:
        problem, noise = self.problem, self.problem.diffusion
        if nodes.vanishes(problem.risk):
            return problem.drift
        return problem.drift + problem.caution * (
            noise @ (noise.T @ gradient(self.value, problem.x))
        )

    @cached_property
    def chances(self) -> list[Chance]:
        return list(self._chances())

    def _chances(self) -> Iterator[Chance]:
        problem, x, still = self.problem, self.problem.x, nodes.zeros(self.problem.x.size)

        def tilted(rate: Node, after: Node) -> Node:
            if nodes.vanishes(problem.risk):
                return rate
            return rate * apply("exp", problem.caution * (after - self.value))

        for jump in problem.jumps:
            for weight, size in size_rule(jump.size):
                shift, cost = substitute([jump.shift, jump.cost], size)
                (after,) = substitute([self.values[problem.mode]], {x: x + shift})
                yield Chance(tilted(weight * jump.rate, after + cost), shift, problem.mode)
        for stop in problem.stops:
            if stop.kind == "rate" and stop.trigger is not None:
                yield Chance(tilted(stop.trigger, stop.cost), still, None)
        for failure in problem.failures:
            if failure.rate is not None:
                mode = mode_after(problem, failure)
                yield Chance(tilted(failure.rate, self.values[mode] + failure.cost), still, mode)

    def closed_loop(self, outputs: Sequence[Node], wide: bool = False) -> Function:
        return self._closed([self.problem.x], outputs, wide)

    def _closed(self, inputs: list[Node], outputs: Sequence[Node], wide: bool = False) -> Function:
        u = self.problem.u
        if self.weights.native and not self.choice.is_exact:  # a long search is compiled only once
            return _Staged(self._search, Function(self.weights, [*inputs, u], outputs, wide))
        return Function(self.weights, inputs, substitute(outputs, {u: self.choice.control}), wide)

    @cached_property
    def _search(self) -> Function:
        return Function(self.weights, [self.problem.x], [self.choice.control], wide=True)

    @cached_property
    def answers(self) -> Function:
        """The value and the model's whole control."""
        return self.closed_loop([with_exits(self.problem, self.value), self.problem.applied])

    @cached_property
    def residuals(self) -> Function:
        """With the obstacles, and without."""
        other = hamiltonian(self.problem, self.values, partial(_average, orders=OTHER_ORDERS))
        flow = self._flow(other)
        return self.closed_loop([self._obstructed(flow), flow], wide=True)

    @cached_property
    def price(self) -> Function:
        """The part of H that the control moves, for any control."""
        problem = self.problem
        return Function(self.weights, [problem.x, problem.u], [self.objective], wide=True)

    @cached_property
    def control(self) -> Function:
        """The control, the Hamiltonian's minimiser, and the bounds."""
        problem = self.problem
        best = problem.u if self._given is None else self.minimiser.control
        return self.closed_loop([problem.u, best, problem.lower, problem.upper])

    @cached_property
    def mismatch(self) -> Function:
        """What is paid less the value: at an exit, and at the horizon."""
        final = with_exits(self.problem, final_values(self.problem)[self.problem.mode])
        paid = [with_exits(self.problem, self.value), final]
        return self.closed_loop([payment - self.value for payment in paid])

    @cached_property
    def events(self) -> list[Chance]:
        """The chances, and an adversary's failures at some rate, so that paths try every mode."""
        rate, still = nodes.number(1 / length(self.problem)), nodes.zeros(self.problem.x.size)
        chosen = [f for f in self.problem.failures if f.rate is None]
        return self.chances + [Chance(rate, still, mode_after(self.problem, f)) for f in chosen]

    @cached_property
    def motion(self) -> Function:
        """Drift, diffusion, and the events' rates and shifts, with an offset to the control."""
        problem, offset = self.problem, nodes.symbol("offset", self.problem.u.size)
        outputs = [self.drift, problem.diffusion]
        if self.events:
            outputs += [nodes.stack(event.rate for event in self.events)]
            outputs += [nodes.stack(event.shift.T for event in self.events)]
        pushed = nodes.clip(problem.u + offset, problem.lower, problem.upper)
        return self._closed([problem.x, offset], substitute(outputs, {problem.u: pushed}))


Equations = Mapping[Mode, Equation]


def at_start(problem: Problem) -> tuple[Array, Array]:
    return np.array([problem.start_time]), problem.start[None].astype(float)
