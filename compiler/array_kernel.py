"""A lanes kernel that runs as array operations, in NumPy or on a torch device.

It is bound and called exactly as a native one, and draws the same random numbers. It needs no
compiling and sends products to BLAS, which is the better way for large dense matrices.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from dslc.compiler.native import Role
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import NUMPY, Array
from dslc.dsl.evaluate import lower, split_inputs
from dslc.dsl.nodes import Node

_RANDOM = ("normal", "uniform")


class ArrayKernel:
    def __init__(self, program: Program, lanes: Sequence[Role], device: str) -> None:
        self.program, self.roles, self.device = program, tuple(lanes), device
        self.variables = [*program.inputs, *program.fixed, *program.timed]
        self.evaluate: Callable[..., list[Any]] = self._in_numpy
        if device != "cpu":
            from dslc.compiler.to_torch import TorchFunction

            self.evaluate = TorchFunction(self.variables, program.outputs, device)
        drawn = [
            (v, role) for v, role in zip(program.inputs, lanes, strict=True) if role in _RANDOM
        ]
        self.drawn = [variable for variable, _ in drawn]
        sources = [nodes.symbol("draws", variable.size) for variable in self.drawn]
        self.generator = Program(sources, sources).native([role for _, role in drawn])

    def bind(
        self,
        counts: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        table: Array | None = None,
    ) -> ArrayCall:
        """The table must be the program's own."""
        return ArrayCall(self, (1, 1, 1, *counts)[-3:], inputs, outputs)

    def _in_numpy(self, *arrays: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            given = dict(zip(self.variables, arrays, strict=True))
            found = lower(self.program.outputs, NUMPY, split_inputs(given) | given)
        return [found[node] for node in self.program.outputs]

    def uploaded(self, array: Array) -> Any:
        if self.device == "cpu":
            return array
        import torch

        return torch.tensor(array, device=self.device)


class ArrayCall:
    def __init__(
        self,
        kernel: ArrayKernel,
        counts: tuple[int, ...],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        self.kernel, self.counts = kernel, counts
        self.arrays = [array[(None,) * (4 - array.ndim)] for array in (*inputs, *outputs)]
        self.first_output = len(inputs)
        self.draws = [np.empty((v.size, counts[-1])).T for v in kernel.drawn]
        self.draw = kernel.generator.bind(counts[-1:], [np.empty(0), np.empty(0)], self.draws)
        self.place = 0, 0, 0

    def seek(self, seed: int, path: int = 0, step: int = 0) -> None:
        self.place = seed, path, step

    def __call__(self) -> None:
        kernel, program, (blocks, steps, _) = self.kernel, self.kernel.program, self.counts
        on_host = kernel.device == "cpu"
        memory = _HostMemory(self.arrays) if on_host else _DeviceMemory(self.arrays, kernel)
        for block, step in itertools.product(range(blocks), range(steps)):
            views = [memory.view(i, block, step) for i in range(len(self.arrays))]
            *given, constants, row = views[: self.first_output]
            results = kernel.evaluate(
                *self._inputs(iter(given), self._drawn(block, step)),
                *self._unpacked(program.fixed, constants[0]),
                *self._unpacked(program.timed, row[0]),
            )
            # Copied first, since a result may be a view of an input that an output overwrites.
            results = [NUMPY.flat(result) + 0.0 for result in results]
            for view, result in zip(views[self.first_output :], results, strict=True):
                view[...] = result
        memory.return_outputs(self.first_output)

    def _drawn(self, block: int, step: int) -> Iterator[Any]:
        seed, path, first = self.place
        self.draw.seek(seed, path + block * self.counts[-1], first + step)
        self.draw()
        yield from map(self.kernel.uploaded, self.draws)

    def _inputs(self, given: Iterator[Any], drawn: Iterator[Any]) -> Iterator[Any]:
        for role in self.kernel.roles:
            lanes = next(drawn if role in _RANDOM else given)
            yield (lanes[0] if role == "shared" else lanes)[..., None]

    def _unpacked(self, patterns: Mapping[Node, NDArray[np.bool_]], packed: Any) -> Iterator[Any]:
        first = 0
        for node, pattern in patterns.items():
            count = int(np.count_nonzero(pattern))
            entries, first = packed[first : first + count], first + count
            if count < node.size:
                dense = self.kernel.uploaded(np.zeros(node.size))
                dense[np.flatnonzero(pattern.T)] = entries
                entries = dense
            yield entries.reshape(node.shape[::-1]).T


class _HostMemory:
    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays

    def view(self, argument: int, block: int, step: int) -> Any:
        """Lanes by entries."""
        array = self.arrays[argument]
        return array[block % array.shape[0], step % array.shape[1]]

    def return_outputs(self, first: int) -> None:
        pass


class _DeviceMemory:
    """A copy on the device for the length of one call, in which arrays overlap as on the host."""

    def __init__(self, arrays: Sequence[Array], kernel: ArrayKernel) -> None:
        self.arrays, self.kernel = arrays, kernel
        self.homes: dict[int, tuple[Any, int]] = {}  # a flat tensor, and its address on the host
        order = sorted((byte_bounds(array), i) for i, array in enumerate(arrays) if array.size)
        while order:
            low, high = order[0][0]
            members: list[int] = []
            while order and order[0][0][0] < high:
                (_, end), i = order.pop(0)
                high, members = max(high, end), [*members, i]
            lowest = arrays[members[0]]
            lowest = lowest[tuple(slice(None, None, -1 if s < 0 else 1) for s in lowest.strides)]
            flat = kernel.uploaded(as_strided(lowest, ((high - low) // 8,), (8,)))
            self.homes |= dict.fromkeys(members, (flat, low))

    def view(self, argument: int, block: int, step: int) -> Any:
        host = _HostMemory(self.arrays).view(argument, block, step)
        if not host.size:
            return self.kernel.uploaded(np.empty(host.shape))
        flat, address = self.homes[argument]
        return flat.as_strided(
            host.shape, [s // 8 for s in host.strides], (host.ctypes.data - address) // 8
        )

    def return_outputs(self, first: int) -> None:
        for argument, array in list(enumerate(self.arrays))[first:]:
            for place in np.ndindex(array.shape[:2]):
                array[place] = self.view(argument, *place).cpu().numpy()
