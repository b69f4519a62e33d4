"""`dslc sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Atol,
    Cluster,
    Device,
    Jobs,
    Json,
    ModelFile,
    Options,
    Plot,
    Seed,
    Sets,
    SolverName,
    Texts,
    Tol,
    check_outputs,
    json_text,
    load,
    option,
    pairs,
    solver_options,
)
from dslc.dsl.errors import ModelError


def command(
    model: ModelFile,
    over: Annotated[
        Texts, option("--over", "A,B,C or FIRST:LAST:COUNT; repeat for a lattice.", "NAME=VALUES")
    ] = None,
    solver: SolverName = None,
    tol: Tol = 1e-3,
    atol: Atol = None,
    no_check: Annotated[bool, option("--no-check", "Skip the independent checks.")] = False,
    cold: Annotated[bool, option("--cold", "Start no point from another's solution.")] = False,
    sets: Sets = None,
    options: Options = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    cluster: Cluster = None,
    device: Device = "cpu",
    out: Annotated[Path | None, option("--out", "Write rows here, and resume.", "FILE")] = None,
    fresh: Annotated[bool, option("--fresh", "Replace the sweep in --out.")] = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve over a range of params or starts."""
    from dslc.sweeps.display import GrowingTable

    check_outputs(out, plot, model)
    axes, table = pairs(over, "--over"), GrowingTable()
    if len(axes) < len(over or ()):
        raise ModelError("--over names the same thing twice", hint="list its values: b=1,2,5")
    try:
        with terminal.progress_bar() as progress:
            found = dslc.sweep(
                load(model, sets),
                axes,
                solver,
                settings=pairs(sets, "--set"),
                tol=tol,
                atol=atol,
                seed=seed,
                check=not no_check,
                warm=not cold,
                jobs=jobs,
                cluster=cluster,
                out=out,
                fresh=fresh,
                device=device,
                progress=progress,
                on_row=None if as_json else table.add,
                **solver_options(options),
            )
    except KeyboardInterrupt:
        table.flush()
        terminal.say("Run it again to resume." if out else "With --out FILE, a sweep can resume.")
        raise
    table.flush()
    if as_json:
        print(json_text(found.to_dict()))
    if found.resumed:
        terminal.say(f"{found.resumed:,} of {len(found.rows):,} rows are from an earlier run")
    if found.failed:
        terminal.say(f"failed: {len(found.failed):,} of {len(found.rows):,} points", "red")
    if plot:
        from dslc.sweeps.plot import plot_sweep

        plot_sweep(found, plot)
    raise typer.Exit(int(bool(found.failed)))
