"""The real system of a trial: the model with each unknown at its truth, or drawn from its prior.

Chance enters through `sources`, standard normals and uniforms that are drawn once a run, and
`regimes`, which say where each switch stands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dslc.compiler import laws
from dslc.compiler.beliefs import Beliefs, with_meanings
from dslc.compiler.native import Role
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import UnknownFunction
from dslc.dsl.nodes import Node, apply
from dslc.solvers.simulation.batch import filler

WAVES = 48  # of a function that is drawn from its prior, as random Fourier features
MATERN_FREEDOM = 5  # the frequencies of that kernel follow Student's law with these degrees
_STREAMS = ("normal sources", "uniform sources", "switches", "samples")


def draws(stream: str, seed: int, first: int, shape: tuple[int, ...]) -> Array:
    """An array (..., runs) whose entries depend on the seed and the run's number alone."""
    found = np.empty(shape)
    role: Role = "uniform" if stream in ("uniform sources", "switches") else "normal"
    if found.size:
        fill, place = filler(role, found), _STREAMS.index(stream)
        fill.seek(seed + 2**62 * (1 + place // 2), first, 2**31 * (place % 2))
        fill()
    return found


class Truth:
    """With `from_prior`, the `truth` lines are ignored."""

    def __init__(self, beliefs: Beliefs, from_prior: bool = False) -> None:
        uncertainty = beliefs.uncertainty
        if from_prior:
            uncertainty = replace(uncertainty, truths={}, draws=(), switches=())
        self.switches = uncertainty.switches
        self.normals: list[Node] = []
        self.uniforms: list[Node] = []
        drawn = {
            law.symbol: laws.draw(law, self._source(law.symbol.size, law.kind == "normal"))
            for law in uncertainty.draws
        }
        stated = uncertainty.truths
        self.meanings = dict(zip(stated, substitute([*stated.values()], drawn), strict=True))
        for p in uncertainty.parameters:
            if p.symbol not in stated:
                self.meanings[p.symbol] = p.mean + p.std * self._source(p.symbol.size, True)
        for function in uncertainty.functions:
            if function.sites[0].symbol not in stated:
                self.meanings.update(self._drawn_function(function))
        self.problem = with_meanings(beliefs.written, self.meanings)

    @property
    def sources(self) -> list[Node]:
        return [*self.normals, *self.uniforms]

    @property
    def regimes(self) -> list[Node]:
        return [switch.symbol for switch in self.switches]

    def chances(self, seed: int, first: int, count: int, times: Array) -> Iterator[Array]:
        """The sources and the regimes at each time, with a row for each of these runs."""
        sizes = (sum(source.size for source in kind) for kind in (self.normals, self.uniforms))
        sources = [draws(s, seed, first, (n, count)) for s, n in zip(_STREAMS, sizes, strict=False)]
        now = np.vstack([*sources, np.zeros((len(self.switches), count))]).T
        tries = draws("switches", seed, first, (len(times) - 1, len(self.switches), count))
        rates, counts = np.reshape([(s.rate, s.count) for s in self.switches], (-1, 2)).T
        for step, tried in zip(np.diff(times), tries, strict=True):
            yield now
            if self.switches:
                now, regimes = now.copy(), now[:, -len(rates) :]
                now[:, -len(rates) :] = (regimes + _poisson(tried.T, rates * step)) % counts
        yield now

    def _source(self, size: int, is_normal: bool) -> Node:
        (self.normals if is_normal else self.uniforms).append(source := nodes.symbol("draw", size))
        return source

    def _drawn_function(self, function: UnknownFunction) -> Iterator[tuple[Node, Node]]:
        arguments = function.points.shape[1]
        frequencies = nodes.reshape(self._source(WAVES * arguments, True), WAVES, arguments)
        if function.kernel == "matern52":
            squares = nodes.total(self._source(WAVES, True) ** 2 for _ in range(MATERN_FREEDOM))
            frequencies = apply("diag", apply("sqrt", MATERN_FREEDOM / squares)) @ frequencies
        heights = [
            self._source(WAVES, True) * (function.scale / math.sqrt(WAVES)) for _ in range(2)
        ]
        for site in function.sites:
            phases = site.points @ frequencies.T / function.length
            waves = apply("cos", phases) @ heights[0] + apply("sin", phases) @ heights[1]
            yield site.symbol, site.prior + waves


def _poisson(uniforms: Array, means: Array) -> Array:
    """How many switches fall in a step, by inversion."""
    counts, term = np.zeros(uniforms.shape), np.exp(-np.minimum(means, 500))
    reached, tried = term, 0
    while (more := uniforms > reached).any() and term.max() > 0:
        counts, tried = counts + more, tried + 1
        term = term * np.minimum(means, 500) / tried
        reached = reached + term
    return counts
