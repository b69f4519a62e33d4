"""A problem in the form that iLQG iterates on.

    dx = drift dt + noise dB,    lower <= v <= upper,    with constant bounds

A jump becomes its mean in the drift, its mean payment in the running cost, and columns of `noise`
with its second moment. A control whose bounds move is replaced by its place v between them. Kinks
are rounded off over `widths`, which at zero give back the problem as it was written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dslc.compiler.laws import expectation, outcomes
from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.compiler.undefined import point
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import ZERO, degree, degrees
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Jump
from dslc.dsl.nodes import TIME, Node, apply
from dslc.solvers.ilqg.kinks import round_kinks


@dataclass(frozen=True, eq=False)
class Plant:
    x: Node
    v: Node
    origin: Node  # the problem's control is origin + unit v
    unit: Node
    lower: Array
    upper: Array
    drift: Node
    noise: Node  # n x k; the columns that depend on x or v come first
    varying_noises: int
    running: Node
    terminal: Node
    kinks: Node  # the quantities at whose zeros the model has a kink
    widths: Node
    program: Program  # (t, x, v, widths) -> drift, running, terminal, noise

    @cached_property
    def is_noisy(self) -> bool:
        return self.noise.size > 0

    @cached_property
    def is_quadratic(self) -> bool:
        """Whether the drift is linear and the costs quadratic, so that they are their own model."""
        highest = max(degree(cost, self.x, self.v) for cost in (self.running, self.terminal))
        return highest <= 2 and degree(self.drift, self.x, self.v) <= 1

    @cached_property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.lower, self.upper]).any())

    @cached_property
    def has_moving_bounds(self) -> bool:
        return not (nodes.is_literal(self.origin, 0) and nodes.is_literal(self.unit, 1))

    def place(self, control: Node) -> Node:
        """The v that gives this control."""
        return nodes.where(apply("eq", self.unit, 0), 0, (control - self.origin) / self.unit)


def plant_of(problem: Problem) -> Plant:
    return problem.remember("ilqg plant", lambda: _build(problem))


def _build(problem: Problem) -> Plant:
    x, v = problem.x, nodes.symbol("v", problem.u.size)
    origin, unit, lower, upper = fixed_box(problem)
    drift, running = mean_rates(problem)
    noise = noise_columns(problem)
    drift, running, noise = substitute([drift, running, noise], {problem.u: origin + unit * v})
    noise, varying = _sorted_columns(noise, [x, v])
    rounded = round_kinks([drift, running, problem.terminal], x, v)
    drift, running, terminal = rounded.roots
    program = Program([TIME, x, v, rounded.widths], [drift, running, terminal, noise])
    return Plant(
        *(x, v, origin, unit, lower, upper, drift, noise, varying, running, terminal),
        *(rounded.kinks, rounded.widths, program),
    )


def fixed_box(problem: Problem) -> tuple[Node, Node, Array, Array]:
    """The origin and unit of each control, and the constant bounds that they leave."""
    ends, count = [problem.lower, problem.upper], problem.u.size
    start = point(problem, problem.start_time, problem.start, np.zeros(count))
    lower, upper = (end.ravel().copy() for end in evaluate(ends, start))
    moving = np.maximum(*degrees(ends, {TIME: 1.0, problem.x: 1.0})).ravel() > 0
    origins, units = [nodes.zeros()] * count, [nodes.number(1)] * count
    for i in map(int, np.flatnonzero(moving)):
        low, high = problem.lower[i], problem.upper[i]
        if np.isfinite(lower[i]) and np.isfinite(upper[i]):
            origins[i], units[i], lower[i], upper[i] = low, high - low, 0, 1
        elif np.isfinite(lower[i]):
            origins[i], lower[i] = low, 0
        else:
            origins[i], upper[i] = high, 0
    return nodes.stack(origins), nodes.stack(units), lower, upper


def mean_rates(problem: Problem) -> tuple[Node, Node]:
    """The drift and the running cost, with each jump counted by its mean."""
    shifts = (jump.rate * expectation(jump.shift, jump.size) for jump in problem.jumps)
    costs = (jump.rate * expectation(jump.cost, jump.size) for jump in problem.jumps)
    return nodes.total([problem.drift, *shifts]), nodes.total([problem.running, *costs])


def noise_columns(problem: Problem) -> Node:
    columns = [column for jump in problem.jumps for column in _jump_columns(jump)]
    return nodes.beside([problem.diffusion, *columns], problem.x.size)


def _jump_columns(jump: Jump) -> Iterator[Node]:
    """Columns c with sum c c' = rate E[shift shift']: the mean, then the scatter about it."""
    mean = expectation(jump.shift, jump.size)
    yield apply("sqrt", jump.rate) * mean
    if jump.size and jump.size.symbol in jump.shift.symbols:
        for weight, size in outcomes(jump.size, 2 * degree(jump.shift, jump.size.symbol)):
            scatter = substitute([jump.shift], size)[0] - mean
            yield apply("sqrt", jump.rate * apply("max", weight, 0)) * scatter


def _sorted_columns(noise: Node, variables: Sequence[Node]) -> tuple[Node, int]:
    """Without the zero columns, and with those that vary first; and how many vary."""
    if not noise.size:
        return noise, 0
    highest = degrees([noise], dict.fromkeys(variables, 1.0))[0].max(axis=0)
    varying, additive = np.flatnonzero(highest > 0), np.flatnonzero(highest == 0)
    if (highest == ZERO).all():
        return nodes.zeros(noise.shape[0], 0), 0
    return noise.T[np.concatenate([varying, additive])].T, len(varying)
