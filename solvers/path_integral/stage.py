"""Runs expressions on many paths at one step of a mesh. Arrays have a column for each path."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dslc.compiler.native import Call, Role
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.simulation.mesh import NUDGE
from dslc.solvers.simulation.symbols import ARRIVAL, STEP

NO_DRAWS = nodes.zeros(0)
MOST_STORED = 2**29  # doubles, which is 4 GiB


def check_room(doubles: int) -> None:
    if doubles > MOST_STORED:
        message = f"these paths need {doubles / 2**27:,.0f} GiB, past the limit of 4 GiB"
        raise ModelError(message, hint="ask for fewer `paths` or `steps`")


def rows(count: int, paths: int) -> Array:
    """A spare cache line keeps the rows from competing for the same part of the cache."""
    return np.empty((count, paths + 8))[:, :paths]


class Stage:
    """Holds no buffer, so threads may share it. Expressions may hold TIME, STEP and ARRIVAL."""

    def __init__(
        self,
        outputs: Sequence[Node],
        varying: Sequence[Node],
        shared: Sequence[Node] = (),
        normals: Node = NO_DRAWS,
        uniforms: Node = NO_DRAWS,
    ) -> None:
        roles: list[Role] = ["varying" for _ in varying]
        roles += ["shared" for _ in shared]
        inputs = [*varying, *shared, normals, uniforms]
        self.program = Program(inputs, outputs, (TIME, STEP, ARRIVAL))
        self.kernel = self.program.kernel([*roles, "normal", "uniform"])

    def timetable(self, mesh: Array) -> Array:
        """A row for each time of the mesh. Both ends of a step lie on its own side of a break."""
        steps = np.append(np.diff(mesh), 0.0)
        nudge = np.minimum(NUDGE * (mesh + steps), steps / 4)
        values = {TIME: mesh + nudge, STEP: steps, ARRIVAL: mesh + steps - nudge}
        table = self.program.schedule(values)
        return table if len(table) == len(mesh) else np.empty((len(mesh), 0))

    def bound(
        self,
        counts: Sequence[int],
        row: Array,
        varying: Sequence[Array],
        shared: Sequence[Array],
        outputs: Sequence[Array],
    ) -> Call:
        inputs = [*(array.mT for array in varying), *shared, self.program.constants, row]
        return self.kernel.bind(counts, inputs, [a.mT for a in outputs], self.program.table)

    def __call__(
        self,
        row: Array,
        varying: Sequence[Array],
        shared: Sequence[Array] = (),
        draws: tuple[int, int, int] = (0, 0, 0),
        into: Sequence[Array] | None = None,
    ) -> Sequence[Array]:
        """`draws` is the seed, the first path and the step."""
        paths = varying[0].shape[-1]
        outputs = into or [rows(node.size, paths) for node in self.program.outputs]
        call = self.bound((paths,), row, varying, shared, outputs)
        call.seek(*draws)
        call()
        return outputs
