"""What a solver is given and what it gives back. Values are costs, in the problem that it got."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dslc.compiler.features import Feature
from dslc.compiler.problem import Problem
from dslc.dsl.arrays import Array
from dslc.solvers.policy import Policy

Status = Literal["verified", "converged", "local", "failed"]

CONFIDENCE = 2.576  # standard errors in a 99% error bar

# Called with what is being done, and the share of it that is done if that is known.
Progress = Callable[[str, float | None], None]


def silent(activity: str, share: float | None) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class Check:
    name: str
    error: float
    tolerance: float
    detail: str = ""

    @property
    def passed(self) -> bool:
        return bool(self.error <= self.tolerance)

    def to_dict(self) -> dict[str, Any]:
        figures = {"error": float(self.error), "tolerance": float(self.tolerance)}
        return {"name": self.name, **figures, "passed": self.passed, "detail": self.detail}


@dataclass(frozen=True)
class Option:
    """A positive whole number, a positive real number, one of some words, or a function."""

    kind: type[int] | type[float] | tuple[str, ...] | Literal["function"]
    help: str
    most: float = float("inf")


@dataclass(frozen=True)
class Request:
    allowed: Callable[[float], float]  # the absolute error that --tol and --atol allow a value
    options: Mapping[str, Any] = field(default_factory=dict)  # checked; only those the user gave
    seed: int = 0
    # False under --no-check. If the options also fix the discretisation, the solver solves just
    # that discrete problem, and returns no error and a status of local at best.
    check: bool = True
    warm: Policy | None = None  # in the terms of this problem
    budget: float | None = None  # seconds after which to give up refining and return the best yet
    progress: Progress = silent
    device: str = "cpu"  # or a torch device, for a solver that declares `uses_devices`


@dataclass(frozen=True, eq=False)
class Result:
    """At the problem's start. No field is ever NaN: what could not be found is None."""

    status: Status  # never verified, which only the independent checks award
    value: float | None
    error: float | None  # a 99% error bar, sampling and discretisation together
    control: Array | None
    policy: Callable[[], Policy] | None  # built on first use, since a real-time user may not ask
    method: str  # a few words, such as "Riccati equation"
    checks: tuple[Check, ...] = ()  # the solver's own
    notes: tuple[str, ...] = ()  # sentences for the user; the reason for `failed` comes first
    details: Mapping[str, Any] = field(default_factory=dict)  # for --json: steps, iterations, ...
    region: Array | None = None  # rows of (lower, upper) where value and policy are accurate
    gave_up: bool = False  # it failed by its own limits, which says nothing against the model

    def __post_init__(self) -> None:
        if self.policy is not None and not isinstance(self.policy, _Once):
            object.__setattr__(self, "policy", _Once(self.policy))


class _Once:
    """As `functools.cache`, which takes too long to set up for a solve of a few microseconds."""

    def __init__(self, build: Callable[[], Policy]) -> None:
        self._build = build
        self._built: list[Policy] = []

    def __call__(self) -> Policy:
        if not self._built:
            self._built.append(self._build())
        return self._built[0]


@dataclass(frozen=True)
class Solver:
    """Importing the module that holds one must be quick: heavy libraries load inside `run`.

    `run` raises ModelError for a fault that shows in the text, the start or a Riccati equation,
    and returns a failed Result for one that is met along paths.
    """

    name: str
    features: frozenset[Feature]  # anything else is refused before `run`
    options: Mapping[str, Option]
    refusal: Callable[[Problem], str | None]  # any further reason that it does not apply
    run: Callable[[Problem, Request], Result]
    uses_devices: bool = False
