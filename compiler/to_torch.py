"""The torch back end of the tree walker. Vector expressions stay tensor operations.

The walk is done once and recorded as a list of tensor operations, which each call replays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from dslc.dsl.arrays import ARITHMETIC, ELEMENTWISE, Array, Arrays
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import lower, parts
from dslc.dsl.nodes import Node, walk

Operation = Callable[..., Tensor]
_SAFE = ("add", "sub", "neg", "where")  # their slopes are finite whatever the arguments
_SMALLEST_DIAGONAL = 8  # below this, a dense product with a constant is as quick


class Tensors(Arrays):
    xp = torch

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def operation(self, node: Node) -> Operation:
        if node.op == "gather":
            return self._gathering(node)
        if node.op == "pow" and node.args[1].literal and node.args[1].size == 1:
            exponent = float(node.args[1])
            return lambda base, _: base**exponent
        if node.op in ARITHMETIC:
            return ARITHMETIC[node.op]  # type: ignore[return-value]
        known = getattr(self, "_" + node.op, None) or getattr(torch, node.op, None)
        is_plain = known is not None and node.op not in ("lt", "le", "eq", "ne")
        return known if is_plain else lambda *args: self.apply(node, args)  # type: ignore[return-value]

    def _gathering(self, node: Node) -> Operation:
        places, width = node.data.ravel(), node.args[0].shape[1]
        first = int(places[0])
        is_run = np.array_equal(places, first + np.arange(len(places)))
        if is_run and node.shape[1] == width and first % width == 0:
            return lambda a: a.narrow(-2, first // width, node.shape[0])
        index = torch.tensor(places, device=self.device)
        return lambda a: a.flatten(-2).index_select(-1, index).unflatten(-1, node.shape)

    def number(self, condition: Any) -> Any:
        return condition.to(self.dtype)

    def index(self, position: Any) -> Any:
        return position.long()

    def _matmul(self, a: Any, b: Any) -> Any:
        """A matrix that the whole batch shares makes one large product, not many small ones."""
        if a.shape[-1] == 1:
            return a * b
        if a.ndim == 2:
            return linear(b.mT, a).mT if b.shape[-1] > 1 else linear(b.squeeze(-1), a).unsqueeze(-1)
        if b.ndim > 2 and b.shape[-1] == 1 and a.shape[-2] == 1:
            return (a.mT * b).sum(-2, keepdim=True)
        return a @ b

    def _stack(self, *blocks: Any) -> Any:
        batch = max((block.shape[:-2] for block in blocks), key=len)
        if any(block.shape[:-2] not in (batch, ()) for block in blocks):
            return super()._stack(*blocks)
        whole = [b if b.ndim > 2 else b.expand(*batch, *b.shape) for b in blocks]
        return torch.cat(whole, -2)

    def _sum(self, a: Any) -> Any:
        return a.sum((-2, -1), keepdim=True)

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


class TorchFunction:
    """Takes and gives tensors of shape (..., rows, columns), and works under autograd."""

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        device: str = "cpu",
        dtype: torch.dtype = torch.float64,
    ) -> None:
        self._tensors, self._outputs, self._count = Tensors(device, dtype), outputs, len(inputs)
        self._slots: list[Any] = [None] * len(inputs)
        self._steps: list[tuple[int, Operation, Sequence[int]]] = []
        self._diagonals: dict[int, int] = {}  # the slot of a diagonal matrix: that of its entries
        self._guarded = _under_branches(outputs)
        known = {
            part: i if part is variable else self._record(_rows(rows), [i])
            for i, variable in enumerate(inputs)
            for part, rows in parts(variable)
        }
        slots = lower(outputs, self, known)
        self._results = [slots[node] for node in outputs]
        self._drop_unused()

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        values = [*tensors, *self._slots[self._count :]]
        for slot, operation, sources in self._steps:
            values[slot] = operation(*[values[source] for source in sources])
        batches = {tensor.shape[:-2] for tensor in tensors if tensor.ndim > 2}
        batch = next(iter(batches)) if len(batches) == 1 else np.broadcast_shapes(*batches)
        pairs = zip(self._results, self._outputs, strict=True)
        return [_expanded(values[slot], (*batch, *node.shape)) for slot, node in pairs]

    def constant(self, node: Node) -> int:
        slot, (rows, columns) = self._new_slot(), node.shape
        if (
            rows == columns >= _SMALLEST_DIAGONAL
            and not node.array[~np.eye(rows, dtype=bool)].any()
        ):
            self._diagonals[slot] = self._new_slot()
        self._fill(slot, node.array)
        return slot

    def apply(self, node: Node, args: Sequence[int]) -> int:
        if node.op == "named" or (node.op == "transpose" and args[0] in self._diagonals):
            return args[0]
        if node.op == "matmul" and args[0] in self._diagonals:
            return self._scaled(self._diagonals[args[0]], args[1])
        if node.op == "matmul" and args[1] in self._diagonals:
            return self._record(lambda a, b: a * b.mT, [args[0], self._diagonals[args[1]]])
        if node.op == "mul":
            for factor, matrix in ((0, 1), (1, 0)):
                if node.args[factor].size == 1 and args[matrix] in self._diagonals:
                    return self._scaled(args[factor], args[matrix])
        operation = self._tensors.operation(node)
        if node in self._guarded and node.op in ELEMENTWISE and node.op not in _SAFE:
            operation = functools.partial(_ignoring_unused_entries, operation)
        slot = self._record(operation, args)
        if node.op == "diag":
            self._diagonals[slot] = args[0]
        return slot

    def _scaled(self, column: int, matrix: int) -> int:
        if matrix not in self._diagonals:
            return self._record(operator.mul, [column, matrix])
        entries = self._record(operator.mul, [column, self._diagonals[matrix]])
        slot = self._record(self._tensors._diag, [entries])
        self._diagonals[slot] = entries
        return slot

    def _new_slot(self) -> int:
        self._slots.append(None)
        return len(self._slots) - 1

    def _fill(self, slot: int, value: Array) -> None:
        tensor = torch.tensor(value, dtype=self._tensors.dtype, device=self._tensors.device)
        self._slots[slot] = tensor
        if slot in self._diagonals:
            self._slots[self._diagonals[slot]] = tensor.diagonal()[:, None].clone()

    def _record(self, operation: Operation, sources: Sequence[int]) -> int:
        self._steps.append((self._new_slot(), operation, sources))
        return self._steps[-1][0]

    def _drop_unused(self) -> None:
        """A diagonal matrix that is only multiplied by is never built."""
        needed, kept = set(self._results), []
        for step in reversed(self._steps):
            if step[0] in needed:
                needed.update(step[2])
                kept.append(step)
        self._steps = kept[::-1]


def _expanded(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor if tensor.shape == shape else tensor.expand(shape)


def _rows(rows: slice) -> Operation:
    return lambda a: a.narrow(-2, rows.start, rows.stop - rows.start)


def _under_branches(roots: Sequence[Node]) -> set[Node]:
    choices = (node for node in walk(roots, lambda n: not n.symbols) if node.op == "where")
    return set(walk([arg for node in choices for arg in node.args[1:]], lambda n: not n.symbols))


def _ignoring_unused_entries(operation: Operation, *args: Tensor) -> Tensor:
    """Under a branch that is not taken, zero times an undefined slope must stay zero."""
    if not any(arg.requires_grad for arg in args):
        return operation(*args)
    views = [arg.view_as(arg) for arg in torch.broadcast_tensors(*args)]
    result, unused = operation(*views), [torch.empty(0)]

    def note(weight: Tensor) -> None:
        unused[0] = weight == 0

    if result.requires_grad:
        result.register_hook(note)
        for view in views:
            if view.requires_grad:
                view.register_hook(lambda pulled: pulled.masked_fill(unused[0], 0))
    return result
