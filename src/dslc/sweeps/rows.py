"""What a sweep returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dslc.sheets import distinct
from dslc.solvers.solution import Solution
from dslc.sweeps.lattice import Value


@dataclass(frozen=True)
class Row:
    """One point's result, as `solve` reports it."""

    point: Mapping[str, Value]
    status: str
    value: float | None = None
    error: float | None = None
    control: Mapping[str, float | list[float]] = field(default_factory=dict)
    horizon: float | None = None  # where it is free
    solver: str | None = None
    seconds: float | None = field(default=None, compare=False)
    note: str = ""  # why it failed

    def __post_init__(self) -> None:
        object.__setattr__(self, "note", " ".join(self.note.split()))

    @staticmethod
    def of(point: Mapping[str, Value], solution: Solution) -> Row:
        return Row(
            point,
            solution.status,
            None if solution.start_value is None else float(solution.start_value),
            None if solution.error is None else float(solution.error),
            solution.control,
            solution.horizon if solution.problem.horizon_range else None,
            solution.solver,
            solution.seconds,
            " ".join(solution.notes[:1]) if solution.status == "failed" else "",
        )

    @property
    def entries(self) -> dict[str, float]:
        """The control, by component."""
        found: dict[str, float] = {}
        for name, value in self.control.items():
            if isinstance(value, list):
                found |= {f"{name}[{i}]": entry for i, entry in enumerate(value, 1)}
            else:
                found[name] = value
        return found

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in _FACTS}
        if self.horizon is None:
            del facts["horizon"]
        return {distinct(name, _FACTS): _plain(v) for name, v in self.point.items()} | facts


_FACTS = ("value", "error", "status", "control", "horizon", "solver", "seconds", "note")


def _plain(value: Value) -> Any:
    """JSON has no infinity."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if math.isfinite(value) else str(value)


@dataclass(frozen=True, eq=False)
class Sweep:
    name: str  # of the model
    over: Mapping[str, Sequence[Value]]
    rows: Sequence[Row]  # the last name in `over` runs fastest
    resumed: int  # how many of them an earlier run had written
    seconds: float

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.status == "failed"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": "failed" if self.failed else "ok",
            "over": list(self.over),
            "rows": [row.to_dict() for row in self.rows],
            "resumed": self.resumed,
            "seconds": self.seconds,
        }

    def _repr_html_(self) -> str:
        from dslc.sweeps.display import sweep_html

        return sweep_html(self)

    def __repr__(self) -> str:
        counts = f"{len(self.rows)} points, {len(self.failed)} failed"
        return f"<Sweep over {', '.join(self.over)}: {counts}>"
