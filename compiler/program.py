"""Expressions as a function that can be compiled once and run with any parameter values.

    program = Program([TIME, x], [drift, cost])
    call = program.kernel().bind((n,), [ts, xs, *program.extras()], [drifts, costs], program.table)

Whatever depends on params alone is computed by NumPy and passed in `constants`. Whatever depends
only on the `scheduled` symbols (time, say, or the step length) is computed by NumPy for all steps
at once and passed, a row a step, from `schedule`. Tables are read from the flat `table`. `key`
names the structure that is left, and needs no CasADi.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import ELEMENTWISE, Array
from dslc.dsl.degree import ZERO, degrees
from dslc.dsl.evaluate import evaluate, parts
from dslc.dsl.nodes import Node

if TYPE_CHECKING:
    import casadi

    from dslc.compiler.native import Kernel, Role

MOST_COMPILED_PRODUCTS = 15_000  # written out, more would take over half a second to compile
MOST_COMPILED_OPERATIONS = 500_000
TABLE_OPERATIONS = ("lookup", "locate")


class Program:
    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], scheduled: Sequence[Node] = ()
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._by_step = frozenset().union(*(variable.symbols for variable in scheduled))
        order = list(nodes.walk(outputs, self.is_hoisted))
        operations = [node for node in order if not self.is_hoisted(node)]
        used = {*outputs, *(arg for node in operations for arg in operands(node))}
        hoisted = [node for node in order if node in used and self.is_hoisted(node)]

        # For each hoisted node, the entries that are not known to be zero.
        self.fixed = {n: n.array != 0 for n in hoisted if n.value is not None and not n.literal}
        timed = [node for node in hoisted if node.value is None]
        self.timed = {n: d > ZERO for n, d in zip(timed, degrees(timed, {}), strict=True)}
        self.tables = list(dict.fromkeys(n.args[0] for n in operations if n.op in TABLE_OPERATIONS))

        sizes = np.array([table.size for table in self.tables], dtype=int)
        places = np.transpose([np.cumsum(sizes) - sizes, [t.shape[0] for t in self.tables]])
        values = [node.array.T[pattern.T] for node, pattern in self.fixed.items()]
        self.constants: Array = np.concatenate([*values, places.ravel()], dtype=float)
        self.table: Array = np.concatenate([*(t.array.ravel() for t in self.tables), [0.0]])
        self.key = self._digest([*hoisted, *operations])

    def is_hoisted(self, node: Node) -> bool:
        return node.symbols <= self._by_step

    def schedule(self, values: Mapping[Node, Array]) -> Array:
        """A row for each step, from a flat array of values for each scheduled scalar."""
        steps = max((len(value) for value in values.values()), default=1)
        inputs = {symbol: value.reshape(len(value), -1, 1) for symbol, value in values.items()}
        found = zip(evaluate(list(self.timed), inputs), self.timed.values(), strict=True)
        columns = (a.mT.reshape(steps, -1) if kept.all() else a.mT[:, kept.T] for a, kept in found)
        return np.hstack([np.empty((steps, 0)), *columns])

    def extras(self) -> list[Array]:
        """The last two arguments of the kernel of a program in which nothing is scheduled."""
        return [self.constants, np.empty(0)]

    def function(self) -> casadi.Function:
        """(*inputs, constants, a row of the schedule) -> outputs, in their shapes, and sparse."""
        from dslc.compiler.to_casadi import build_function

        return build_function(self)

    def kernel(self, lanes: Sequence[Role] | None = None, device: str = "cpu") -> Kernel:
        """`function` as a kernel, each output dense and flat, row after row.

        `lanes` has a role for each of `inputs`; the constants and the schedule are shared. Lanes
        run as array operations on a torch device, or where dense products make up the work.
        """
        if lanes is None or (device == "cpu" and not self._is_dense):
            return self.native(lanes)
        from dslc.compiler.array_kernel import ArrayKernel

        return cast("Kernel", ArrayKernel(self, lanes, device))

    @cached_property
    def _is_dense(self) -> bool:
        """Whether matrix products are many and most of the work, or the code would be huge."""
        patterns, products, others = self.fixed | self.timed, 0.0, 0.0
        for node in nodes.walk(self.outputs, self.is_hoisted):
            if self.is_hoisted(node):
                continue
            hoisted = filter(self.is_hoisted, operands(node))
            known = [arg.array if arg.literal else patterns[arg] for arg in hoisted]
            if node.op == "matmul" and known:
                filled = min(np.count_nonzero(factor) / factor.size for factor in known)
                products += filled * node.size * node.args[0].shape[1]
            elif node.op in ELEMENTWISE:
                others += node.size
            elif node.op == "matmul" and min(*node.shape, node.args[0].shape[1]) > 1:
                left, right = (found > ZERO for found in degrees(node.args, {}))
                products += int(left.sum(0) @ right.sum(1))
        is_huge = products + others > MOST_COMPILED_OPERATIONS
        return is_huge or products > max(MOST_COMPILED_PRODUCTS, 5 * others)

    def native(self, lanes: Sequence[Role] | None) -> Kernel:
        from dslc.compiler import native

        def build() -> casadi.Function:
            from dslc.compiler.to_casadi import build_function

            return build_function(self, flat=True)

        roles: list[Role] | None = None if lanes is None else [*lanes, "shared", "shared"]
        return native.kernel(self.key, build, lanes=roles)

    def _digest(self, order: list[Node]) -> str:
        digest = hashlib.blake2b(digest_size=16)
        symbols = [part for variable in self.inputs for part, _ in parts(variable)]
        numbers = {node: i for i, node in enumerate(dict.fromkeys([*symbols, *order]))}
        for node in numbers:
            digest.update(repr((node.shape, self._describe(node, numbers))).encode())
        ends = [v.shape for v in self.inputs], [numbers[node] for node in self.outputs]
        digest.update(repr((ends, [numbers[node] for node in (*self.fixed, *self.timed)])).encode())
        return digest.hexdigest()

    def _describe(self, node: Node, numbers: Mapping[Node, int]) -> object:
        if node in self.fixed or node in self.timed:
            patterns = self.fixed if node in self.fixed else self.timed
            return node in self.fixed, np.packbits(patterns[node]).tobytes()
        if node.value is not None:
            return hashlib.blake2b(node.value.tobytes()).digest()
        detail: object = node.data.tobytes() if node.op == "gather" else fixed_exponent(node)
        if node.op in TABLE_OPERATIONS:
            table = node.args[0]
            detail = self.tables.index(table), node.op == "locate" and search_depth(table)
        return node.op, detail, [numbers[arg] for arg in operands(node)]


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments that a kernel reads as values."""
    if node.op in TABLE_OPERATIONS:
        return node.args[1:]
    return node.args[:1] if fixed_exponent(node) is not None else node.args


def fixed_exponent(node: Node) -> float | None:
    """A whole or half exponent is structure, which compiles to cheaper code than a power."""
    if node.op != "pow" or node.args[1].value is None or node.args[1].size > 1:
        return None
    exponent = float(node.args[1])
    return exponent if abs(exponent) <= 64 and exponent % 0.5 == 0 else None


def search_depth(knots: Node) -> int:
    """Halvings to find an interval; even, so that tables of like size share a kernel."""
    return (max(knots.size - 2, 0).bit_length() + 1) // 2 * 2
