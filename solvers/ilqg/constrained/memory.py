"""The kernels of a problem, and arrays bound to them that serve any mesh up to some size.

Binding takes as long as a dozen iterations, so it is done once for all the meshes of a solve, and
the memory is kept for the next. No part of a solution is.
"""

from __future__ import annotations

import itertools
from functools import cached_property, partial
from typing import Any

import numpy as np

from dslc.compiler import native
from dslc.compiler.native import Call, Kernel, Role
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.ilqg.constrained.records import Column, Setting
from dslc.solvers.ilqg.constrained.riccati import Backward, Forward
from dslc.solvers.ilqg.constrained.transcription import Transcription, Window
from dslc.solvers.ilqg.frame import Pass, aligned, nonzeros_at
from dslc.solvers.ilqg.matrices import WIDTH, padded

_INPUTS = {"model": 2, "direction": 4, "trial": 5, "survey": 1, "audit": 2}  # that vary by node
_RESULTS = ("survey", "audit")
_VARYING: list[Role] = ["varying"]
_SHARES = {"control": Column.LENGTH, "state": Column.BEFORE, "terminal": Column.LAST}
_USUAL_NODES = 520  # no power of two, whose columns would share cache lines


class Kernels:
    def __init__(self, form: Transcription, integrator: str) -> None:
        self.form, self.integrator = form, integrator
        self.named = {
            name: self._kernel(name, [*_VARYING * (count + 1), "shared"])
            for name, count in _INPUTS.items()
        }
        found = [nonzeros_at(places, False) for places in self.named["model"].metadata["places"]]
        self.places = {f"places {i}": places for i, (_, places) in enumerate(found)}
        n, m = form.x.size, form.v.size
        self.backward = Backward(n, m, integrator, tuple(nonzeros for nonzeros, _ in found))
        self.forward = Forward(n, m, self.named["model"].output_sizes[0])
        self.columns = [_SHARES[row.kind] for row in form.rows]
        self._idle: list[Memory] = []

    def borrow(self, steps: int) -> Memory:
        """Each caller takes one out of the list, so that threads never share one."""
        if steps >= _USUAL_NODES:
            return Memory(self, 2 * steps + 1)
        try:
            return self._idle.pop()
        except IndexError:
            return Memory(self, _USUAL_NODES)

    def give_back(self, memory: Memory) -> None:
        if memory.nodes == _USUAL_NODES:
            self._idle.append(memory)

    @cached_property
    def advance(self) -> Kernel:
        return self._kernel("advance", None)

    def _kernel(self, name: str, lanes: list[Role] | None) -> Kernel:
        def build() -> Any:
            from dslc.solvers.ilqg.constrained.expressions import expressions_of

            return getattr(expressions_of(self.form, self.integrator), name)()

        return native.kernel(f"constrained {name} {self.integrator} {self.form.key}", build, lanes)


def kernels_of(problem: Problem, form: Transcription, integrator: str) -> Kernels:
    return problem.remember((form, integrator), partial(Kernels, form, integrator))


class Memory:
    """Laid out as in `records`. A spare node gives the last one something to look ahead to."""

    def __init__(self, kernels: Kernels, nodes: int) -> None:
        self.kernels, self.nodes, form = kernels, nodes, kernels.form
        n, m, count = form.x.size, form.v.size, len(form.rows)
        sizes = len(Setting), len(Window._fields), form.kinks, n + m, count
        self.settings = np.concatenate([np.zeros(sum(sizes)), form.program.constants])
        _, self.window, self.widths, self.units, self.row_units, _ = columns(self.settings, *sizes)
        self.schedule, self.probe = np.zeros((nodes, len(Column))), np.zeros((nodes, n + m))
        self.iterate, self.trial = np.zeros((2, nodes + 1, 2 * n + m + 4 * count))
        self.change = np.zeros((nodes + 1, 2 * n + m))
        self.values = aligned(nodes + 1, 1 + n, padded(n))
        self.gains = aligned(nodes, 1 + m, padded(max(n, m)))
        # Results that are reduced over the nodes are stored with the nodes in a row.
        self.row_changes, self.figures, self.limits, self.surveyed, self.audited = (
            np.zeros((size, nodes))
            for size in (3 * count, 4, 4, *(kernels.named[k].output_sizes[0] for k in _RESULTS))
        )
        self._bind(n, m)

    def _bind(self, n: int, m: int) -> None:
        kernels, nodes, table = self.kernels, self.nodes, self.kernels.form.program.table

        def bound(name: str, inputs: list[Array], *outputs: Array) -> Call:
            inputs = [*inputs, self.schedule, self.settings]
            return kernels.named[name].bind((nodes,), inputs, outputs, table)

        here, change = [self.iterate[:-1], self.iterate[1:, : 2 * n]], self.change[:-1]
        model = np.zeros(nodes * kernels.forward.width + WIDTH)  # rows are read in whole registers
        self.differentiate = bound("model", here, rows := model[:-WIDTH].reshape(nodes, -1))
        outputs = self.row_changes.T, self.limits[:1].T, self.limits[1:].T
        self.direct = bound("direction", [*here, change, rows[:, : 2 * n + m]], *outputs)
        inputs = [*here, change, self.change[1:, : 2 * n], self.row_changes.T]
        self.attempt = bound("trial", inputs, self.trial[:-1], self.figures.T)
        self.survey = bound("survey", [self.probe], self.surveyed.T)
        self.audit = bound("audit", here, self.audited.T)
        arrays = {
            **kernels.places,
            "settings": self.settings,
            "units": self.units,
            "schedule": self.schedule,
            "node": model,
            "transitions": aligned(nodes, n, padded(n + m)),
            "values": self.values,
            "gains": self.gains,
            "change": self.change,
        }
        self.backward = Pass(kernels.backward, arrays, nodes, kernels.backward.work)
        self.forward = Pass(kernels.forward, arrays, nodes, 1)

    @cached_property
    def advance(self) -> Call:
        """Through the states of `probe`."""
        x, v = columns(self.probe, self.kernels.form.x.size)
        inputs, table = (
            [x[:-1], v[:-1], self.schedule[:-1], self.settings],
            self.kernels.form.program.table,
        )
        return self.kernels.advance.bind((self.nodes - 1,), inputs, [x[1:]], table)

    def use(self, nodes: int) -> None:
        """The first so many, with zeros beyond them."""
        passes = self.backward, self.forward
        for call in (
            self.differentiate,
            self.direct,
            self.attempt,
            self.survey,
            self.audit,
            *passes,
        ):
            call.shorten(nodes)
        self.iterate[nodes] = self.values[nodes] = self.schedule[:nodes] = self.widths[:] = 0.0


def columns(array: Array, *sizes: int) -> list[Array]:
    """Views of so many columns each, and of the rest."""
    ends = [0, *itertools.accumulate(sizes), None]
    return [array[..., first:last] for first, last in itertools.pairwise(ends)]
