"""Runs a program at every node, on arrays whose last axis is the node."""

from __future__ import annotations

from collections.abc import Sequence

from dslc.compiler.native import Call, Role
from dslc.compiler.program import Program
from dslc.dsl.arrays import Array


def bind(
    program: Program,
    counts: Sequence[int],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    shared: Sequence[int],
) -> Call:
    """Arrays are (..., size, lane), but the `shared` inputs go to the kernel as given."""
    roles: list[Role] = ["shared" if i in shared else "varying" for i in range(len(inputs))]
    given = [array if i in shared else array.mT for i, array in enumerate(inputs)]
    return program.kernel(roles).bind(
        counts, [*given, *program.extras()], [array.mT for array in outputs], program.table
    )
