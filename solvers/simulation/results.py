"""What the simulator reports. Every figure is a cost, and none is ever NaN."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a policy really costs; under risk aversion, the certainty equivalent."""

    value: float | None
    error: float | None  # 99%: sampling, the time step and the cut-off of an endless horizon
    paths: int
    steps: int
    fault: str | None  # why there is no value
    survey: Callable[[], Array]
    inconclusive: bool = False  # the only fault is that the work ran out before steps were stable

    @cached_property
    def region(self) -> Array:
        """Rows of (lower, upper) that hold about 99% of the paths at every time."""
        return self.survey()


@dataclass(frozen=True, eq=False)
class Simulation:
    """The distribution of a policy's cost. After a fault, only `paths` and `steps` are given."""

    paths: int
    steps: int
    fault: str | None = None
    mean: float | None = None
    stderr: float | None = None
    error: float | None = None  # 99%, bias included; None for fixed steps or one random path
    std: float | None = None
    quantiles: Mapping[float, float] = field(default_factory=dict)
    certainty_equivalent: float | None = None  # under risk aversion
    certainty_error: float | None = None  # 99%; of sampling alone where the steps were fixed
    stopped: Mapping[Span, float] = field(default_factory=dict)  # the share that each stop ended
    failed: Mapping[Span, float] = field(default_factory=dict)  # and that each failure hit
