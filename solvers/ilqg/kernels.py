"""The model's part of iLQG as native kernels: one step forwards, and derivatives along a path.

A point is (t, x, v). Every kernel ends with the input `settings`, laid out as in `scheme`. The
kernels' expressions are in `expressions`, which is imported only when one is not cached.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dslc.compiler import native
from dslc.compiler.native import Kernel, Role
from dslc.solvers.ilqg.frame import Nonzeros, nonzeros_at
from dslc.solvers.ilqg.matrices import WIDTH
from dslc.solvers.ilqg.plant import Plant
from dslc.solvers.ilqg.scheme import Scheme

_FIELD_ROLES: tuple[Role, ...] = ("varying", "varying", "varying", "varying", "shared")


@dataclass(frozen=True, eq=False)
class Field:
    """A sparse matrix at each point: (point, costate, growth, direction, settings) -> nonzeros.

    If `direction` is not empty, it is a unit vector, and the kernel gives that column alone.
    """

    kernel: Kernel
    nonzeros: Nonzeros
    places: NDArray[np.int64]


def field(plant: Plant, name: str) -> Field:
    kernel = _kernel(plant, "field", name, lanes=_FIELD_ROLES)
    return Field(kernel, *nonzeros_at(kernel.metadata["places"], kernel.metadata["constant"]))


def forward_step(plant: Plant, scheme: Scheme) -> Kernel:
    """From x and the totals, to the next x, totals and costate, and the points on the way.

    It also reads the nominal point, the gains, the schedule, and the next nominal x and its value.
    """
    return _kernel(plant, "step", scheme, np.isfinite([plant.lower, plant.upper]).tolist())


def final_cost(plant: Plant) -> Kernel:
    """(x and totals, (horizon, discount factor), settings) -> totals."""
    return _kernel(plant, "final_cost")


def final_value(plant: Plant) -> Kernel:
    """(x, (horizon, discount factor), direction, settings) -> slope and curvature, in padded rows.

    If `direction` is not empty, it is a unit vector, and the kernel gives that row alone.
    """
    return _kernel(plant, "final_value")


def _kernel(plant: Plant, name: str, *details: Any, lanes: Sequence[Role] | None = None) -> Kernel:
    def build() -> Any:
        from dslc.solvers.ilqg.expressions import expressions_of

        return getattr(expressions_of(plant), name)(*details)

    structure = WIDTH, plant.varying_noises, plant.is_quadratic, plant.program.key
    return native.kernel(f"ilqg {name} {details} {structure}", build, lanes)
