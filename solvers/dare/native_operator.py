"""`network.Operator` as native code, differentiated from the network's own nodes.

It takes a moment to compile and is then several times as fast, which pays where steps are many.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from dslc.compiler.native_function import NativeFunction, operation_count
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import substitute
from dslc.dsl.nodes import Node
from dslc.solvers.dare.equation import MOST_NATIVE_OPERATIONS
from dslc.solvers.dare.network import Operator


@dataclass(frozen=True, eq=False)
class Kernels:
    value: NativeFunction
    jacobian: NativeFunction


class NativeOperator:
    def __init__(self, operator: Operator, kernels: Kernels) -> None:
        self.kernels, self.count = kernels, len(operator.z)
        self.rows = torch.cat(
            [part.reshape(self.count, -1) for part in _parts(operator)], 1
        ).numpy()

    def __call__(self, flat: Tensor) -> Tensor:
        return torch.from_numpy(self.kernels.value(self.count, self.rows, flat.numpy())[0][:, 0, 0])

    def jacobian(self, flat: Tensor) -> Tensor:
        return torch.from_numpy(
            self.kernels.jacobian(self.count, self.rows, flat.numpy())[0][..., 0]
        )


def _parts(operator: Operator) -> list[Tensor]:
    given = operator.z, operator.own, operator.drift, operator.noise
    return [part for part in (*given, operator.rates, operator.landings) if part is not None]


def kernels_for(operator: Operator) -> Kernels | None:
    """For all operators of this one's shapes. None if they would be too large to compile."""
    network, size = operator.network, operator.network.inputs
    parts = [nodes.symbol("part", part[0].numel()) for part in _parts(operator)]
    z, own, drift, noise, *jumps = parts
    output = network.output(z)
    slope = gradient(output, z)

    def rows(stacked: Node) -> list[Node]:
        return [stacked[first : first + size] for first in range(0, stacked.size, size)]

    terms = [own * output, nodes.dot(drift, slope)]
    terms += [nodes.dot(v, gradient(nodes.dot(slope, v), z)) / 2 for v in rows(noise)]
    if jumps:
        terms += [jumps[0][j] * network.output(at) for j, at in enumerate(rows(jumps[1]))]
    value = nodes.total(terms)
    if 8 * operation_count([value]) > MOST_NATIVE_OPERATIONS:
        return None
    slopes = nodes.stack(nodes.reshape(gradient(value, w), w.size) for w in network.symbols)
    flat, unpacked, first = nodes.symbol("weights", network.size), {}, 0
    for symbol in network.symbols:
        unpacked[symbol] = nodes.reshape(
            flat[first : (first := first + symbol.size)], *symbol.shape
        )
    outputs = substitute([value, slopes], unpacked)
    return Kernels(*(NativeFunction([nodes.stack(parts)], [flat], [output]) for output in outputs))
