"""Expressions as native code that is called on a batch of points, like an ordinary function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dslc.compiler.native import Call
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node

GROUP = 8  # batches are padded to a multiple of this, so that few sizes need binding
MOST_BINDINGS = 16


class _Binding(NamedTuple):
    call: Call
    given: Array  # entries by points
    found: Array


class NativeFunction:
    """`varying` are columns that differ by point, and `shared` any symbols that do not.

    It owns its buffers, so it serves one thread at a time.
    """

    def __init__(
        self, varying: Sequence[Node], shared: Sequence[Node], outputs: Sequence[Node]
    ) -> None:
        self._rows, self._places, self._columns = map(_slices, (varying, shared, outputs))
        self._shapes = [output.shape for output in outputs]
        packed = nodes.symbol("shared", sum(symbol.size for symbol in shared))
        unpacked = {
            symbol: nodes.reshape(packed[place], *symbol.shape)
            for symbol, place in zip(shared, self._places, strict=True)
        }
        (column,) = substitute([nodes.stack(nodes.reshape(o, o.size) for o in outputs)], unpacked)
        self._program = Program([nodes.stack(varying), packed], [column])
        self._kernel = self._program.kernel(["varying", "shared"])
        self._shared = np.zeros(packed.size)
        self._bindings: dict[int, _Binding] = {}

    def __call__(self, count: int, *arrays: ArrayLike) -> list[Array]:
        """Varying arrays broadcast to (count, size). Each output is (count, rows, columns)."""
        call, given, found = self._bound(count + -count % GROUP)
        for rows, array in zip(self._rows, arrays, strict=False):
            given[rows, :count].T[:] = array
        for place, array in zip(self._places, arrays[len(self._rows) :], strict=True):
            self._shared[place] = np.ravel(array)
        call()
        whole = found[:, :count].copy()
        return [
            whole[rows].T.reshape(count, *shape)
            for rows, shape in zip(self._columns, self._shapes, strict=True)
        ]

    def _bound(self, lanes: int) -> _Binding:
        if lanes not in self._bindings:
            if len(self._bindings) >= MOST_BINDINGS:
                del self._bindings[next(iter(self._bindings))]
            program = self._program
            given, found = (
                np.zeros((n.size, lanes)) for n in (program.inputs[0], *program.outputs)
            )
            inputs = [given.T, self._shared, *program.extras()]
            call = self._kernel.bind((lanes,), inputs, [found.T], program.table)
            self._bindings[lanes] = _Binding(call, given, found)
        return self._bindings[lanes]


def operation_count(outputs: Sequence[Node]) -> int:
    """Roughly, of the scalar operations at one point; compiling takes time in proportion."""
    order = nodes.walk(outputs, lambda node: not node.symbols)
    return sum(
        node.size * (node.args[0].shape[1] if node.op == "matmul" else 1)
        for node in order
        if node.symbols and node.op not in ("symbol", "named", "gather", "stack", "transpose")
    )


def _slices(parts: Sequence[Node]) -> list[slice]:
    ends = np.cumsum([part.size for part in parts]).tolist()
    return list(map(slice, [0, *ends], ends))
