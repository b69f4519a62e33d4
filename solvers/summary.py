"""A solution in words, for the terminal, notebooks and reports alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

if TYPE_CHECKING:
    from dslc.dsl.display import Rows
    from dslc.solvers.comparison import Comparison
    from dslc.solvers.interface import Check
    from dslc.solvers.solution import Solution

MOST_SHOWN = 8  # entries of a vector
STATUS_MEANINGS = {
    "verified": "an independent method agrees",
    "converged": "the solver's own checks pass",
    "local": "this is what the policy achieves; a better one may exist",
    "failed": "do not rely on this result",
}
_STYLES = {"verified": "bold green", "converged": "green", "local": "yellow", "failed": "bold red"}


def with_bar(value: float | None, error: float | None) -> str:
    """To the digits that the error bar supports, and the bar rounded up."""
    if value is None or error is None:
        return "none" if value is None else f"{value:.10g}"
    if not error or not math.isfinite(error):
        return f"{value:.10g} ± {error:g}"
    unit = 10.0 ** (math.floor(math.log10(error)) - 1)
    digits = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 2
    return f"{value:.{min(max(digits, 2), 16)}g} ± {math.ceil(error / unit) * unit:.2g}"


def interval(low: float, high: float) -> str:
    """An end that is 0 but for rounding reads as 0."""
    least = 1e-9 * (high - low) if math.isfinite(high - low) else 0
    return "[{:.4g}, {:.4g}]".format(*(end if abs(end) > least else 0 for end in (low, high)))


def listed(items: Sequence[str]) -> str:
    more = f", ... ({len(items)} in all)" if len(items) > MOST_SHOWN else ""
    return ", ".join(items[:MOST_SHOWN]) + more


def _control(value: float | list[float]) -> str:
    return f"[{listed([f'{v:.6g}' for v in value])}]" if isinstance(value, list) else f"{value:.6g}"


def _check(check: Check) -> Text:
    mark = ("✓ ", "green") if check.passed else ("✗ ", "bold red")
    figures = f": off by {check.error:.2g}, {check.tolerance:.2g} allowed"
    return Text.assemble(
        mark, check.name, (figures + f"; {check.detail}" * bool(check.detail), "dim")
    )


def _status(solution: Solution) -> Text:
    style, meaning = _STYLES[solution.status], STATUS_MEANINGS[solution.status]
    return Text.assemble((solution.status, style), (f": {meaning}", "dim"))


def value_meaning(solution: Solution) -> str:
    return "rewards minus costs" if solution.model.maximize else "costs minus rewards"


def solution_rows(solution: Solution) -> Rows:
    sense = value_meaning(solution)
    value = Text.assemble(
        (with_bar(solution.start_value, solution.error), "bold"), (f"  ({sense})", "dim")
    )
    region = [
        f"{name} in {interval(low, high)}"
        for name, (low, high) in zip(solution.problem.state_names, solution.region, strict=True)
        if math.isfinite(low) or math.isfinite(high)
    ]
    is_chosen = solution.problem.horizon_range and solution.horizon is not None
    how = f"{solution.solver} ({solution.result.method}) in {solution.seconds:.2g} s"
    return [
        ("value", [value]),
        ("control", [f"{name} = {_control(v)}" for name, v in solution.control.items()]),
        ("horizon", [f"{solution.horizon:.6g}"] if is_chosen else []),
        ("status", [_status(solution)]),
        ("checks", [_check(check) for check in solution.checks]),
        ("solver", [Text.assemble(how, (f", because {solution.reason}", "dim"))]),
        ("region", [listed(region) or "everywhere"] * (solution.start_value is not None)),
        ("dropped", [listed(solution.dropped)] * bool(solution.dropped)),
        ("notes", solution.notes[solution.status == "failed" :]),
    ]


def verdict(comparison: Comparison) -> Text:
    word = ("passed", "bold green") if comparison.passed else ("FAILED", "bold red")
    return Text.assemble((comparison.name, "bold"), ": ", word)


def comparison_rows(comparison: Comparison) -> Rows:
    rows: list[tuple[str, Sequence[str | Text]]] = []
    for solution in comparison.solutions:
        value = with_bar(solution.start_value, solution.error)
        status = (solution.status, _STYLES[solution.status])
        line = Text.assemble(f"{value}  ", status, (f"  {solution.seconds:.2g} s", "dim"))
        reasons = solution.notes[:1] if solution.status == "failed" else ()
        rows.append((f"  {solution.solver}", [line, *map(_check, solution.checks), *reasons]))
    rows += [
        (f"  {name}", [Text(f"skipped: {why}", "dim")]) for name, why in comparison.skipped.items()
    ]
    return [*rows, ("  checks", [_check(check) for check in comparison.checks])]
