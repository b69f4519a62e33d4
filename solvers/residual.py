"""Substitutes a value function into the HJB equation, at points scattered round the start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dslc.compiler import laws
from dslc.compiler.hamiltonian import hamiltonian
from dslc.compiler.problem import Mode, Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import Law
from dslc.dsl.nodes import TIME, Node

POINTS = 16


def scattered(problem: Problem) -> dict[Node, Array]:
    """Times inside the horizon, and states in the region or else on the start's side of zero."""
    random = np.random.default_rng(0)
    length = min(problem.end - problem.start_time, 1 / (abs(float(problem.discount)) or 1e-300))
    times = problem.start_time + random.uniform(0.02, 0.98, POINTS) * (
        length if length < 1e299 else 1
    )
    share = random.uniform(0, 1, (POINTS, problem.x.size))
    start, (low, high) = problem.start, problem.region.T
    states = np.where(start != 0, start * (0.5 + share), 2 * share - 1)
    states = np.where(np.isnan(low), states, low + (high - low) * (0.02 + 0.96 * share))
    is_integer = np.array(problem.state_kinds) == "integer"
    first, last = problem.state_limits[is_integer].T
    states[:, is_integer] = np.floor(first + (last - first + 1) * share[:, is_integer])
    return {TIME: times[:, None, None], problem.x: states[..., None]}


@dataclass(frozen=True)
class Equation:
    """V_t + H - discount V at the scattered points, for any controls."""

    problem: Problem
    terms: list[Node]  # V_t, -discount V, H, the running cost
    slope: Node  # of H in u
    sources: dict[Node, Array]  # of jump sizes averaged point by point, and their weights

    def at(self, inputs: Mapping[Node, Array]) -> tuple[Array, Array, Array]:
        """The residual, the size of its terms, and the slope of H."""
        batch = (1,) * max(value.ndim for value in inputs.values())
        sources = {source: points.reshape(-1, *batch) for source, points in self.sources.items()}
        found = evaluate([*self.terms, self.slope], {**inputs, **sources})
        if self.sources:
            found = [part.mean(0) for part in found]
        terms = np.array(found[:-1])[..., 0, 0]
        return terms[:3].sum(0), np.abs(terms).sum(0), found[-1][..., 0]


def hjb_equation(problem: Problem, values: Mapping[Mode, Node]) -> Equation:
    rules: dict[tuple[Node, Node], tuple[Array, Array]] = {}

    def average(node: Node, law: Law | None) -> Node:
        if law is None or law.symbol.size > 1 or laws.is_averaged_exactly(law, node):
            return laws.expectation(node, law)
        weight, source = nodes.symbol("weight"), nodes.symbol("source")
        rules[weight, source] = laws.dense_rule(law, 2_001, 18.0, [node])
        return weight * substitute([node], {law.symbol: laws.draw(law, source)})[0]

    value, H = values[problem.mode], hamiltonian(problem, values, average)
    terms = [gradient(value, TIME), -problem.discount * value, H, problem.running]
    # H is a sum of such averages, so all can share one axis of points, padded to the longest.
    count = max((len(weights) for weights, _ in rules.values()), default=0)
    sources = {}
    for (weight, source), (weights, points) in rules.items():
        sources[weight] = count * np.pad(weights, (0, count - len(weights)))
        sources[source] = np.resize(points, count)
    return Equation(problem, terms, gradient(H, problem.u), sources)
