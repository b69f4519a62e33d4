"""What `simulate` returns, in the user's own names and sign."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.arguments import FilePath
from dslc.compiler.features import is_bounded, is_random
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError, Span
from dslc.dsl.model import Failure
from dslc.solvers import choice, simulation
from dslc.solvers.interface import Option
from dslc.solvers.policy import Policy

SAVED_PATHS = Option(int, "how many paths to write", most=1e6)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of the discounted total that the model minimises or maximises. None after a `fault`."""

    problem: Problem  # the world
    source: str  # of the policy
    forced: Sequence[tuple[Failure, float]]
    costs: simulation.Simulation
    seconds: float
    hold: float | None
    world: Mapping[str, Array]  # the settings that the policy does not know of
    comparison: Comparison | None = None

    @property
    def policy(self) -> Policy:
        return self.costs.policy

    @property
    def fault(self) -> str | None:
        return self.costs.fault

    @property
    def mean(self) -> float | None:
        return self._signed(self.costs.mean)

    @property
    def stderr(self) -> float | None:
        return self.costs.stderr

    @property
    def error(self) -> float | None:
        """A 99% bar on the mean, with the time step's bias; None where `steps` was fixed."""
        return self.costs.error

    @property
    def std(self) -> float | None:
        return self.costs.std

    @property
    def quantiles(self) -> dict[float, float]:
        levels, sign = self.costs.quantiles, self.problem.sign
        return dict(zip(levels, sorted(sign * cost + 0.0 for cost in levels.values()), strict=True))

    @property
    def certainty_equivalent(self) -> float | None:
        return self._signed(self.costs.certainty_equivalent)

    @property
    def paths(self) -> int:
        return self.costs.paths

    @property
    def steps(self) -> int:
        return self.costs.steps

    @property
    def events(self) -> list[dict[str, Any]]:
        """For each stop and failure, the share of paths that it hit; for a stop, when."""
        events: dict[Span, dict[str, Any]] = {
            span: {"rule": span.text, "line": span.line, "share": share}
            for span, share in {**self.costs.stopped, **self.costs.failed}.items()
        }
        for span, times in self.costs.stop_times.items():
            events[span]["time"] = {"mean": times.mean, "quantiles": _by_level(times.quantiles)}
        return list(events.values())

    @property
    def limits(self) -> list[dict[str, Any]]:
        """For each constraint and each control's bounds, the share of paths that broke it."""
        names = {"path": "constraint", "terminal": "terminal constraint"}
        kinds = {c.span: names[c.kind] for c in self.problem.constraints if c.kind in names}
        kinds |= {
            control.span: "bounds" for control in self.problem.controls if is_bounded(control)
        }
        breaches = self.costs.breaches
        return [
            {
                "rule": f"the bounds of {span.text}" if kind == "bounds" else span.text,
                "line": span.line,
                "kind": kind,
                "share": breaches[span].share if span in breaches else 0.0,
                "worst": _plain(breaches[span].worst) if span in breaches else 0.0,
            }
            for span, kind in kinds.items()
            if not self.fault
        ]

    def save_paths(self, path: FilePath, count: int = 100) -> int:
        """Writes the first paths as CSV, and returns how many."""
        from dslc.simulation.path_table import write_paths

        if self.fault:
            raise ModelError(f"the simulation failed and left no paths: {self.fault}")
        count = choice.checked("count", SAVED_PATHS, count)
        count = min(count, self.paths if is_random(self.problem) else 1)
        write_paths(path, self.problem, self.costs, count)
        return count

    def _signed(self, cost: float | None) -> float | None:
        return None if cost is None else self.problem.sign * float(cost) + 0.0

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("mean", "stderr", "error", "std")}
        if not nodes.vanishes(self.problem.risk):
            facts["certainty_equivalent"] = self.certainty_equivalent
            facts["certainty_equivalent_error"] = self.costs.certainty_error
        return {
            "status": "failed" if self.fault else "ok",
            **{name: _plain(number) for name, number in facts.items()},
            "quantiles": _by_level(self.quantiles),
            "paths": int(self.paths),
            "steps": int(self.steps),
            "seconds": self.seconds,
            "events": self.events,
            "limits": self.limits,
            "policy": self.source,
            "hold": self.hold,
            "world": {name: _listed(setting) for name, setting in self.world.items()},
            "comparison": self.comparison and self.comparison.to_dict(),
            "fault": self.fault,
        }

    def _repr_html_(self) -> str:
        from dslc.dsl.display import rows_html
        from dslc.simulation.display import statistics_rows

        return rows_html([("failed", [self.fault])] if self.fault else statistics_rows(self))

    def __repr__(self) -> str:
        return f"<Statistics: {self.fault or f'mean {self.mean}, stderr {self.stderr}'}>"


@dataclass(frozen=True, eq=False)
class Comparison:
    """A policy less the optimal one, on the same noise; of certainty equivalents under risk."""

    optimal: Statistics
    status: str  # of the solve
    costs: simulation.Difference

    @property
    def difference(self) -> float:
        return self.optimal.problem.sign * self.costs.value + 0.0

    @property
    def stderr(self) -> float:
        return self.costs.stderr

    @property
    def error(self) -> float | None:
        return self.costs.error

    def to_dict(self) -> dict[str, Any]:
        return {
            "of": "mean" if self.optimal.certainty_equivalent is None else "certainty_equivalent",
            **{name: _plain(getattr(self, name)) for name in ("difference", "stderr", "error")},
            "paths": int(self.costs.paths),
            "status": self.status,
            "optimal": self.optimal.to_dict(),
        }


def _plain(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def _by_level(quantiles: Mapping[float, float]) -> dict[str, float]:
    return {f"{level:g}": value for level, value in quantiles.items()}


def _listed(setting: Array) -> Any:
    """JSON has no infinity."""
    return (
        np.where(np.isfinite(setting), setting.astype(object), setting.astype(str))
        .squeeze()
        .tolist()
    )
