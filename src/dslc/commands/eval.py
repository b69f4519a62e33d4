"""`dslc eval`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Json,
    Plot,
    Texts,
    check_outputs,
    deliver,
    option,
    pairs,
    write,
)

if TYPE_CHECKING:
    from dslc.table import Table


def command(
    solution: Annotated[Path, typer.Argument(metavar="SOLUTION", help="From `dslc solve --out`.")],
    at: Annotated[Texts, option("--at", "Hold t or a state here.", "NAME=VALUE")] = None,
    over: Annotated[Texts, option("--over", "Vary t or a state.", "NAME=FIRST:LAST:COUNT")] = None,
    fail: Annotated[Texts, option("--fail", "After this control has failed.", "NAME")] = None,
    out: Annotated[Path | None, option("--out", "Write the table as CSV too.", "FILE")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Tabulate a saved solution's value, policy and stop flag."""
    from dslc.table import tabulate

    check_outputs(out, plot, solution)
    opened = dslc.load_solution(solution)
    table = tabulate(opened, pairs(at, "--at"), pairs(over, "--over"), fail or [])
    is_csv = out is not None and out.suffix.lower() != ".json"
    if is_csv:
        write(out, table.to_csv())
    if plot:
        from dslc.plots import plot_table

        plot_table(table, opened, plot)
    deliver(table, _show, as_json, None if is_csv else out)


def _show(table: Table) -> None:
    terminal.show_columns(table.columns, table.rows())
