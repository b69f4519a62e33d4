"""What the simulator reports. Every figure is a cost, and none is ever NaN."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dslc.dsl.arrays import Array
from dslc.dsl.errors import Span
from dslc.solvers.policy import Policy
from dslc.solvers.simulation.batch import Course
from dslc.solvers.simulation.refine import Goal
from dslc.solvers.simulation.verdict import Finding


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


@dataclass(frozen=True)
class Times:
    mean: float
    quantiles: Mapping[float, float]


@dataclass(frozen=True)
class Breach:
    share: float  # of the paths
    worst: float  # the furthest that any went beyond the limit


@dataclass(frozen=True)
class Simulation:
    """The distribution of a policy's cost. After a fault, the figures are missing."""

    policy: Policy = field(compare=False)
    goal: Goal = field(compare=False)
    course: Course = field(compare=False)
    objective: Finding = field(compare=False)  # of the mean, or of the certainty equivalent
    paths: int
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
    stop_times: Mapping[Span, Times] = field(default_factory=dict)  # of the paths that it ended
    breaches: Mapping[Span, Breach] = field(default_factory=dict)  # of the limits that were broken

    @property
    def steps(self) -> int:
        return self.course.steps
