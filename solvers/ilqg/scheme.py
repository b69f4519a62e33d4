"""How one time step is taken, and the table that describes the steps of a mesh.

The control is held over a step. The state follows an explicit Runge-Kutta rule, and the running
cost is summed by left rectangles or by trapezoids.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dslc.dsl.arrays import Array

# For each stage: how far along the previous stage's rate it is taken, and its weight.
INTEGRATORS = {
    "rk4": ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)),
    "euler": ((0.0, 1.0),),
}
# Where the stride, the share of Newton's curvature and the widths of the kinks start in a kernel's
# settings. The lower bounds, the upper bounds and the program's constants follow.
STRIDE, NEWTON, WIDTHS = 0, 1, 2
TOTALS = 2  # after x, a path carries its cost so far and the sum of the sizes of its terms
_INSET = 1e-12  # of the time: data are read just inside a step, on its side of a breakpoint
_FAINTEST = -400.0  # the logarithm of a discount factor that is still far from underflow


@dataclass(frozen=True)
class Scheme:
    integrator: str
    ends: int  # at how many ends of a step the running cost is read

    @property
    def stages(self) -> tuple[tuple[float, float], ...]:
        return INTEGRATORS[self.integrator]

    @property
    def points(self) -> int:
        """How many (t, x, u) a step records: its stages, and then its end if that is read."""
        return len(self.stages) + self.ends - 1


class Step(IntEnum):
    """The columns of a schedule."""

    START = 0
    END = 1
    LENGTH = 2
    WEIGHT = 3  # of the running cost at the start, with the discount
    END_WEIGHT = 4
    GROWTH = 5  # one over the discount factor
    FRESH = 6  # whether the step's Jacobian may differ from that of the step after it


def discount_factors(times: Array, rate: float) -> Array:
    factors: Array = np.exp(np.clip(-rate * (times - times[0]), _FAINTEST, -_FAINTEST))
    return factors


def schedule(times: Array, scheme: Scheme, discount: float, linear: bool) -> Array:
    """A row for each step. `linear` says that the drift has a constant Jacobian."""
    lengths, factors = np.diff(times), discount_factors(times, discount)
    inset = np.minimum(_INSET * np.maximum(times[1:], lengths), lengths / 4)
    fresh = np.ones(len(lengths))
    if linear:
        fresh[:-1] = np.abs(np.diff(lengths)) > 4 * np.spacing(times[-1])
    weights = lengths / scheme.ends
    starts, ends = times[:-1] + inset, times[1:] - inset
    discounted = weights * factors[:-1], weights * factors[1:]
    return np.stack([starts, ends, lengths, *discounted, 1 / factors[1:], fresh], axis=1)
