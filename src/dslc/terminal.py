"""Results, errors and progress as a person reads them. Users' text is never taken as markup."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from dslc.dsl.errors import ModelError
    from dslc.exports import Export
    from dslc.simulation import Statistics
    from dslc.solvers.comparison import Comparison
    from dslc.solvers.interface import Check, Progress
    from dslc.solvers.solution import Solution

QUIET_SECONDS = 0.7  # before a progress bar appears
MOST_SHOWN = 8  # entries of a vector
STATUS_MEANINGS = {
    "verified": "an independent method agrees",
    "converged": "the solver's own checks pass",
    "local": "this is what the policy achieves; a better one may exist",
    "failed": "do not rely on this result",
}
_STYLES = {"verified": "bold green", "converged": "green", "local": "yellow", "failed": "bold red"}


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 1000  # a file or a pipe gets whole lines
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def with_bar(value: float | None, error: float | None) -> str:
    """To the digits that the error bar supports, and the bar rounded up."""
    if value is None or error is None:
        return "none" if value is None else f"{value:.10g}"
    if not error or not math.isfinite(error):
        return f"{value:.10g} ± {error:g}"
    unit = 10.0 ** (math.floor(math.log10(error)) - 1)
    digits = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 2
    return f"{value:.{min(max(digits, 2), 16)}g} ± {math.ceil(error / unit) * unit:.2g}"


def _listed(items: Sequence[str]) -> str:
    more = f", ... ({len(items)} in all)" if len(items) > MOST_SHOWN else ""
    return ", ".join(items[:MOST_SHOWN]) + more


def _control(value: float | list[float]) -> str:
    return (
        f"[{_listed([f'{v:.6g}' for v in value])}]" if isinstance(value, list) else f"{value:.6g}"
    )


def _check(check: Check) -> Text:
    mark = ("✓ ", "green") if check.passed else ("✗ ", "bold red")
    figures = f": off by {check.error:.2g}, {check.tolerance:.2g} allowed"
    return Text.assemble(
        mark, check.name, (figures + f"; {check.detail}" * bool(check.detail), "dim")
    )


def _show_rows(rows: Iterable[tuple[str, Sequence[str | Text]]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for label, lines in rows:
        for i, line in enumerate(lines):
            table.add_row("" if i else label, line)
    _show_table(table)


def _show_table(table: Table) -> None:
    out = console()
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


def _status(solution: Solution) -> Text:
    style, meaning = _STYLES[solution.status], STATUS_MEANINGS[solution.status]
    return Text.assemble((solution.status, style), (f": {meaning}", "dim"))


def show_solution(solution: Solution) -> None:
    sense = "rewards minus costs" if solution.model.maximize else "costs minus rewards"
    value = Text.assemble(
        (with_bar(solution.start_value, solution.error), "bold"), (f"  ({sense})", "dim")
    )
    region = [
        f"{name} in [{low:.4g}, {high:.4g}]"
        for name, (low, high) in zip(solution.problem.state_names, solution.region, strict=True)
        if math.isfinite(low) or math.isfinite(high)
    ]
    is_chosen = solution.problem.horizon_range and solution.horizon is not None
    how = f"{solution.solver} ({solution.result.method}) in {solution.seconds:.2g} s"
    _show_rows(
        [
            ("value", [value]),
            ("control", [f"{name} = {_control(v)}" for name, v in solution.control.items()]),
            ("horizon", [f"{solution.horizon:.6g}"] if is_chosen else []),
            ("status", [_status(solution)]),
            ("checks", [_check(check) for check in solution.checks]),
            ("solver", [Text.assemble(how, (f", because {solution.reason}", "dim"))]),
            ("region", [_listed(region) or "everywhere"] * (solution.start_value is not None)),
            ("dropped", [_listed(solution.dropped)] * bool(solution.dropped)),
            ("notes", solution.notes[solution.status == "failed" :]),
        ]
    )


def show_statistics(found: Statistics) -> None:
    facts = found.to_dict()
    if found.fault:
        return
    equivalent = facts.get("certainty_equivalent"), facts.get("certainty_equivalent_error")
    mean = Text.assemble(
        (with_bar(facts["mean"], facts["error"]), "bold"),
        (f"  (standard error {facts['stderr']:.2g})", "dim"),
    )
    _show_rows(
        [
            ("mean", [mean]),
            ("certainty equivalent", [with_bar(*equivalent)] * (equivalent[0] is not None)),
            ("std", [f"{facts['std']:.5g}"]),
            (
                "quantiles",
                ["  ".join(f"{float(q):.0%}: {v:.5g}" for q, v in facts["quantiles"].items())],
            ),
            ("events", [f"{e['share']:.2%} of paths: {e['rule']}" for e in facts["events"]]),
            ("policy", [facts["policy"]]),
            (
                "run",
                [f"{found.paths:,} paths of {found.steps:,} steps in {found.seconds:.2g} s"],
            ),
        ]
    )


def show_comparison(comparison: Comparison) -> None:
    verdict = ("passed", "bold green") if comparison.passed else ("FAILED", "bold red")
    console().print(Text.assemble((comparison.name, "bold"), ": ", verdict))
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
    _show_rows([*rows, ("  checks", [_check(check) for check in comparison.checks])])


def show_export(export: Export) -> None:
    facts = export.facts
    rows = [("wrote", [str(path) for path in export.files])]
    rows += [("x", [_listed(facts["states"])]), ("u", [_listed(facts["controls"]) or "none"])]
    rows.append(("stop", [f"{i}: {rule}" for i, rule in enumerate(facts["rules"], 1)]))
    if export.to == "c":
        sizes = f"{facts['constant_bytes']:,} bytes of constants, {facts['stack_bytes']:,} of stack"
        rows += [("call", [f"{facts['name']}_policy(t, x, u)"]), ("needs", [sizes])]
    _show_rows(rows)


def show_columns(titles: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plainly, since there may be a million rows."""

    def cell(entry: Any) -> str:
        return ("yes" if entry else "no") if isinstance(entry, bool) else f"{entry:.7g}"

    lines = [list(titles), *(list(map(cell, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.rjust, line, widths)) for line in lines))


def show_error(error: ModelError) -> None:
    text = Text(str(error))
    text.highlight_regex(r"(?m)^(?:\S.*?: )?error:|(?<=\| )[ ]*\^+$", "bold red")
    text.highlight_regex(r"(?m)^ += hint:|^ *\d* \|", "cyan")
    console(stderr=True).print(text, soft_wrap=True)


def say(message: str, style: str = "") -> None:
    console(stderr=True).print(Text(message, style), soft_wrap=True)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """On a terminal's standard error, once the work has gone on for a moment."""
    began = time.monotonic()
    bars: list[Any] = []

    def report(activity: str, share: float | None) -> None:
        if not sys.stderr.isatty() or time.monotonic() - began < QUIET_SECONDS:
            return
        from rich import progress

        if not bars:
            columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
            bars.append(
                progress.Progress(
                    *columns,
                    progress.TimeElapsedColumn(),
                    console=console(stderr=True),
                    transient=True,
                )
            )
            bars[0].add_task("")
            stack.enter_context(bars[0])
        (task,) = bars[0].tasks
        task.description, task.completed, task.total = (
            activity,
            share or 0,
            None if share is None else 1,
        )

    with contextlib.ExitStack() as stack:
        yield report
