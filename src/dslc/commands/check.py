"""`dslc check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Atol,
    Device,
    Json,
    Options,
    Out,
    Seed,
    Sets,
    SolverName,
    Tol,
    check_outputs,
    json_text,
    load,
    solver_options,
    write,
)
from dslc.dsl.errors import ModelError


def command(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="One or more .oc files.")
    ],
    solver: SolverName = None,
    tol: Tol = 1e-3,
    atol: Atol = None,
    sets: Sets = None,
    options: Options = None,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Run every solver that applies, against the oracle, each other and the `expect` lines."""
    check_outputs(out, None, *models)
    given = {"tol": tol, "atol": atol, "seed": seed, "device": device, **solver_options(options)}
    status, reports = 0, []
    for model in models:
        try:
            with terminal.progress_bar() as progress:
                comparison = dslc.check(load(model, sets), solver, progress=progress, **given)
        except ModelError as error:
            terminal.show_error(error)
            status = 2
            reports.append({"model": str(model), "passed": False, "error": str(error)})
            continue
        status = max(status, int(not comparison.passed))
        reports.append(comparison.to_dict())
        if not as_json:
            terminal.show_comparison(comparison)
    text = json_text(reports[0] if len(models) == 1 else {"passed": not status, "models": reports})
    write(out, text + "\n")
    if as_json:
        print(text)
    raise typer.Exit(status)
