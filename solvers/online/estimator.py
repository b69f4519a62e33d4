"""What is known about a model's unknowns, and how one observation changes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dslc.compiler.beliefs import Beliefs, Estimates
from dslc.compiler.native_function import NativeFunction
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import parts
from dslc.dsl.nodes import TIME
from dslc.solvers.online.gaussian_process import GaussianProcess
from dslc.solvers.online.parameters import ParameterFilter


@dataclass(frozen=True, eq=False)
class Observation:
    """What a control that was held from `time` to `later` led to. Arrays have a row a run."""

    time: float
    state: Array
    control: Array
    later: float  # equal to `time` where the move says nothing, as from one episode to the next
    arrival: Array
    # By name: a direct sample of a parameter, or a function's values where `state` and `control`
    # read it. NaN marks a missing entry.
    samples: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Knowledge:
    """It never changes, so an update that fails leaves the last one whole."""

    filtered: Array  # the state of the parameters' filter, a row for each run
    processes: tuple[GaussianProcess, ...]  # of one run: several cannot share a window


class Estimator:
    def __init__(self, beliefs: Beliefs) -> None:
        self.beliefs, self.uncertainty = beliefs, beliefs.uncertainty
        self.filter = ParameterFilter(beliefs) if self.uncertainty.parameters else None

    def prior(self, runs: int = 1) -> Knowledge:
        first = self.filter.first if self.filter else np.empty(0)
        processes = tuple(map(GaussianProcess.prior, self.uncertainty.functions))
        return Knowledge(np.tile(first, (runs, 1)), processes)

    def after(self, known: Knowledge, seen: Observation) -> Knowledge:
        if self.filter:
            samples = np.full((len(seen.state), self.beliefs.means.size), np.nan)
            for symbol, rows in parts(self.beliefs.means):
                samples[:, rows] = seen.samples.get(symbol.data, np.nan)
            move, times = (seen.state, seen.control, seen.arrival), (seen.time, seen.later)
            filtered = self.filter.after(
                known.filtered, times, move, samples, self._functions(known)
            )
            known = replace(known, filtered=filtered)
        if not any(function.name in seen.samples for function in self.uncertainty.functions):
            return known
        read = iter(self._sites(1, seen.state, seen.control, seen.time))
        processes = []
        for process, points, prior in zip(known.processes, read, read, strict=True):
            excess = np.ravel(seen.samples.get(process.unknown.name, np.nan)) - prior[0, :, 0]
            kept = np.isfinite(excess + points[0].sum(1))
            processes.append(
                process.after(points[0, kept], excess[kept]) if kept.any() else process
            )
        return replace(known, processes=tuple(processes))

    def means(self, known: Knowledge) -> Array:
        return known.filtered[:, : self.beliefs.means.size]

    def estimates(self, known: Knowledge) -> Estimates:
        """Of the first run, for each symbol of the believed problem."""
        means = self.means(known)[0, :, None]
        return {s: means[rows] for s, rows in parts(self.beliefs.means)} | self._functions(known)

    def readings(self, known: Knowledge, time: float, state: Array, control: Array) -> Array:
        """For these first runs: the parameters' means, then each function's at its first point."""
        means = self.means(known)[: len(state)]
        if not known.processes:
            return means
        read = iter(self._sites(1, state, control, time))
        found = zip(known.processes, read, read, strict=True)
        return np.append(means, [prior[0, 0] + f.at(z[0, :1])[0] for f, z, prior in found])[None]

    def _functions(self, known: Knowledge) -> dict[nodes.Node, Array]:
        pairs = zip(self.beliefs.posteriors.values(), known.processes, strict=True)
        return {
            symbol: value
            for symbols, process in pairs
            for symbol, value in zip(symbols, process.posterior, strict=True)
        }

    @cached_property
    def _sites(self) -> NativeFunction:
        """For each function in turn: the points where it is read, and its prior there."""
        problem, outputs = self.beliefs.written, []
        for function in self.uncertainty.functions:
            outputs += [function.points, nodes.stack(site.prior for site in function.sites)]
        return NativeFunction([problem.x, problem.u], [TIME], outputs)
