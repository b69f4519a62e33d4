"""The torch back end of the tree walker. Vector expressions stay tensor operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dslc.dsl.arrays import Arrays
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import lower, split_inputs
from dslc.dsl.nodes import Node


class Tensors(Arrays):
    xp = torch

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._constants: dict[Node, torch.Tensor] = {}

    def constant(self, node: Node) -> torch.Tensor:
        if node not in self._constants:
            self._constants[node] = torch.tensor(node.array, dtype=self.dtype, device=self.device)
        return self._constants[node]

    def number(self, condition: Any) -> Any:
        return condition.to(self.dtype)

    def index(self, position: Any) -> Any:
        return position.long()

    def _erf(self, a: Any) -> Any:
        return torch.erf(a)

    def _diag(self, a: Any) -> Any:
        return torch.diag_embed(a[..., 0])

    def _locate(self, knots: Any, a: Any) -> Any:
        return super()._locate(knots, a.contiguous())

    def _inv(self, a: Any) -> Any:
        return torch.linalg.inv_ex(a).inverse

    def _chol(self, a: Any) -> Any:
        factor, failed = torch.linalg.cholesky_ex(a)
        return torch.where(failed[..., None, None] == 0, factor, torch.nan)


def check_device(device: str) -> None:
    """`cpu:0` is torch on the CPU, which runs the same code as a GPU does."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError):
        hint = "use cpu, or cuda where torch sees a GPU"
        raise ModelError(f"torch has no device `{device}` here", hint=hint) from None


def torch_function(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    device: str = "cpu",
    dtype: torch.dtype = torch.float64,
) -> Callable[..., list[torch.Tensor]]:
    """Takes and gives tensors of shape (..., rows, columns), and works under autograd."""
    backend = Tensors(device, dtype)

    def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
        batch = torch.broadcast_shapes(*(tensor.shape[:-2] for tensor in tensors))
        values = lower(outputs, backend, split_inputs(dict(zip(inputs, tensors, strict=True))))
        return [values[node].expand(*batch, *node.shape) for node in outputs]

    return function
