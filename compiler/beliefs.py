"""A problem in which what is believed about the unknowns is a run-time input.

A parameter stays its own symbol. A function is its Gaussian process's posterior mean

    prior(z) + k(z)'weights,    with the variance    spread^2 (1 - |whitening k(z)|^2)

where k(z) holds the kernel's correlation of z with each kept sample. The exploration term pays for
that variance, bent over so that it stays under ceiling^2. The fitted spread grows with the samples,
so without that, each far sample would pay for one further out, without end.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Uncertainty, UnknownFunction
from dslc.dsl.nodes import Node, apply

Part = TypeVar("Part")
Estimates = Mapping[Node, Array]

NEAREST = 1e-14  # a squared distance that keeps the root's slope finite on a sample itself


class Posterior(NamedTuple, Generic[Part]):
    """Samples that have not come yet have no weight."""

    centres: Part  # (window, arguments), multiplied by `units`
    units: Part  # (arguments, 1): one over each argument's length scale
    weights: Part  # (window, 1)
    spread: Part  # the kernel's standard deviation
    whitening: Part  # (window, window)
    ceiling: Part


def correlation(kernel: str, squared_distance: Node) -> Node:
    if kernel == "rbf":
        return apply("exp", -0.5 * squared_distance)
    reach = math.sqrt(5) * apply("sqrt", squared_distance + NEAREST)
    return (1 + reach + reach**2 / 3) * apply("exp", -reach)


def moments(kernel: str, posterior: Posterior[Node], points: Node) -> tuple[Node, Node]:
    """What the samples add to the prior's mean, and the variance: a row for each point."""
    (count, arguments), window = points.shape, posterior.weights.size
    across, down = nodes.number(np.ones((1, count))), nodes.number(np.ones((window, 1)))
    gaps = (
        down @ (points.T[i] * posterior.units[i]) - posterior.centres.T[i].T @ across
        for i in range(arguments)
    )
    near = correlation(kernel, nodes.total(gap**2 for gap in gaps))
    explained = ((posterior.whitening @ near) ** 2).T @ down
    return near.T @ posterior.weights, posterior.spread**2 * (1 - explained)


@dataclass(frozen=True, eq=False)
class Beliefs:
    written: Problem

    @property
    def uncertainty(self) -> Uncertainty:
        written = self.written
        return written.model.uncertainty or Uncertainty(
            (), (), written.drift, written.running, written.terminal, nodes.zeros(), {}, (), ()
        )

    @cached_property
    def means(self) -> Node:
        """All the unknown parameters, in declaration order."""
        return nodes.stack(parameter.symbol for parameter in self.uncertainty.parameters)

    @cached_property
    def posteriors(self) -> dict[UnknownFunction, Posterior[Node]]:
        def symbols(function: UnknownFunction) -> Posterior[Node]:
            window, arguments = function.window, function.points.shape[1]
            shapes = (window, arguments), (arguments, 1), (window, 1), (1, 1), (window, window)
            return Posterior(*(nodes.symbol(function.name, *shape) for shape in (*shapes, (1, 1))))

        return {function: symbols(function) for function in self.uncertainty.functions}

    @cached_property
    def problem(self) -> Problem:
        """The parameters' variances move no control, so the exploration term leaves them out."""
        uncertainty, meanings, doubt = self.uncertainty, {}, nodes.zeros()
        for function, posterior in self.posteriors.items():
            for site in function.sites:
                learned, variance = moments(function.kernel, posterior, site.points)
                meanings[site.symbol] = site.prior + learned
                doubt += apply("sum", variance / (1 + variance / posterior.ceiling**2))
        problem = with_meanings(self.written, meanings)
        if nodes.vanishes(uncertainty.explore):
            return problem
        return replace(problem, running=problem.running - uncertainty.explore * doubt)


def with_meanings(written: Problem, meanings: Mapping[Node, Node]) -> Problem:
    """With no exploration term, and these in place of the unknowns' symbols."""
    if (uncertainty := written.model.uncertainty) is None:
        return written
    terms = [uncertainty.drift, uncertainty.running, uncertainty.terminal]
    drift, running, terminal = substitute(terms, meanings)
    return replace(written, drift=drift, running=running, terminal=terminal)


def as_params(estimates: Estimates) -> dict[Node, Node]:
    """Replacements that freeze these estimates in an expression."""
    return {symbol: nodes.param(symbol.data, value.copy()) for symbol, value in estimates.items()}
