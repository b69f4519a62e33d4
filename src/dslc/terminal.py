"""Results, errors and progress as a person reads them. Users' text is never taken as markup."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dslc.dsl.display import Rows, highlighted
from dslc.solvers import summary
from dslc.solvers.summary import with_bar as with_bar

if TYPE_CHECKING:
    from dslc.dsl.errors import ModelError
    from dslc.solvers.comparison import Comparison
    from dslc.solvers.interface import Progress
    from dslc.solvers.solution import Solution

QUIET_SECONDS = 0.7  # before a progress bar appears


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 1000  # a file or a pipe gets whole lines
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show_rows(rows: Rows) -> None:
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


def show_solution(solution: Solution) -> None:
    show_rows(summary.solution_rows(solution))


def show_comparison(comparison: Comparison) -> None:
    console().print(summary.verdict(comparison))
    show_rows(summary.comparison_rows(comparison))


def show_columns(titles: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plainly, since there may be a million rows."""

    def cell(entry: Any) -> str:
        if isinstance(entry, str):
            return entry
        return ("yes" if entry else "no") if isinstance(entry, bool) else f"{entry:.7g}"

    lines = [list(titles), *(list(map(cell, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.rjust, line, widths)) for line in lines))


def show_error(error: ModelError) -> None:
    text = Text(str(error))
    for quoted in re.finditer(r"(?m)(?<=\d \| ).*", text.plain) if sys.stderr.isatty() else ():
        for start, end, style in highlighted(quoted[0]).spans:
            text.stylize(style, quoted.start() + start, quoted.start() + end)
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
