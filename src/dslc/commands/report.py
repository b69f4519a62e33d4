"""`dslc report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import dslc
from dslc import terminal
from dslc.commands import common
from dslc.commands.common import Atol, Device, Json, Options, Seed, Sets, SolverName, option


def command(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A .oc file, an example, or a saved solution.")
    ],
    solver: SolverName = None,
    tol: Annotated[float | None, option("--tol", "Relative; 1e-3 by default.", "REL")] = None,
    atol: Atol = None,
    sets: Sets = None,
    options: Options = None,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[Path | None, option("--out", "The page; MODEL.html by default.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """Write the model, its answer, checks, plots and derivation as one HTML page."""
    from dslc import api, outputs, reports

    page = out or Path(f"{model.stem}.html")
    common.check_outputs(page, None, model)
    outputs.refuse_others([page], chosen=out)
    accuracy = {"tol": tol, "atol": atol, "device": None if device == "cpu" else device}
    given: dict[str, Any] = {name: value for name, value in accuracy.items() if value is not None}
    given |= common.solver_options(options)
    if not api.is_saved_solution(model):
        loaded = common.load(model, sets)
        with terminal.progress_bar() as progress:
            solution = reports.solved(loaded, solver, seed=seed, progress=progress, **given)
    elif solver or given or sets:
        raise reports.solved_already()
    else:
        solution = dslc.load_solution(model)
    made = dslc.report(solution, out=page, seed=seed)
    common.deliver(made, lambda _: terminal.show_solution(solution), as_json, None)
    if solution.status == "failed":
        terminal.say(f"failed: {solution.notes[0]}", "red")
    terminal.say(f"Wrote {page}")
    raise typer.Exit(int(solution.status == "failed"))
