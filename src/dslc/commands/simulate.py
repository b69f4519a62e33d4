"""`dslc simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Atol,
    Cluster,
    Device,
    Json,
    Plot,
    Seed,
    Sets,
    SolverName,
    Texts,
    check_outputs,
    deliver,
    load,
    option,
    pairs,
    solver_options,
)
from dslc.dsl.errors import ModelError

SAVED_PATHS, MOST_SAVED_PATHS = 100, 1000  # unless --keep says how many


def command(
    subject: Annotated[Path, typer.Argument(metavar="MODEL|SOLUTION", help="A .oc or .npz file.")],
    paths: Annotated[int | None, option("--paths", "How many paths.", "N")] = None,
    policy: Annotated[str | None, option("--policy", 'A rule, such as "u = -x".', "RULE")] = None,
    compare: Annotated[
        bool | None,
        option("--compare/--no-compare", "The rule with the optimum, on the same noise."),
    ] = None,
    world: Annotated[
        Texts, option("--world", "As --set, but the policy is not told.", "NAME=VALUE")
    ] = None,
    hold: Annotated[float | None, option("--hold", "Sample the state this often.", "DT")] = None,
    fail: Annotated[Texts, option("--fail", 'Break a control: "u[2]@0.5".', "NAME@TIME")] = None,
    solver: SolverName = None,
    tol: Annotated[float | None, option("--tol", "Relative error to aim for.", "REL")] = None,
    atol: Atol = None,
    sets: Sets = None,
    options: Annotated[
        Texts, option("--option", "paths, steps or a solver's.", "NAME=VALUE")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    jobs: Annotated[int | None, option("--jobs", "Threads; one a core by default.", "N")] = None,
    cluster: Cluster = None,
    out: Annotated[Path | None, option("--out", "Paths if .csv, or else JSON.", "FILE")] = None,
    keep: Annotated[int | None, option("--keep", "How many paths go to the CSV.", "N")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Run a policy along random paths.

    With a model, --set applies before it is solved. With a saved solution, it changes only the
    world, as --world always does.
    """
    from dslc.simulation.display import show_statistics

    check_outputs(out, plot, subject)
    sheet = out if out and out.suffix.lower() == ".csv" else None
    if keep is not None and (keep < 1 or not sheet):
        raise ModelError("--keep takes a positive number of paths, for --out FILE.csv")
    given: dict[str, Any] = {"paths": paths, "policy": policy, **solver_options(options)}
    given |= {"compare": compare, "world": pairs(world, "--world"), "hold": hold, "fail": fail}
    given |= {"tol": tol, "atol": atol, "seed": seed, "device": device}
    given |= _subject(subject, sets, given)
    with terminal.progress_bar() as progress:
        found = dslc.simulate(solver=solver, jobs=jobs, cluster=cluster, progress=progress, **given)
    deliver(found, show_statistics, as_json, None if sheet else out)
    if found.fault:
        terminal.say(f"failed: {found.fault}", "red")
        raise typer.Exit(1)
    for limit in found.limits:
        if limit["share"] and limit["kind"] != "bounds":
            terminal.say(
                f"warning: line {limit['line']}: the policy breaks `{limit['rule']}`", "yellow"
            )
    if sheet:
        wanted = min(found.paths, MOST_SAVED_PATHS) if given["paths"] else SAVED_PATHS
        if (count := found.save_paths(sheet, keep or wanted)) < found.paths and not keep:
            terminal.say(f"{sheet} holds the first {count:,} paths; --keep N writes more")
    if plot:
        from dslc.plots import plot_statistics

        plot_statistics(found, plot, seed)


def _subject(path: Path, sets: Texts, given: dict[str, Any]) -> dict[str, Any]:
    from dslc.api import is_saved_solution
    from dslc.settings import with_settings

    if not is_saved_solution(path):
        return {"subject": load(path, sets)}
    saved, settings = dslc.load_solution(path), pairs(sets, "--set")
    if not (settings and given["policy"]):
        return {"subject": saved, "world": settings | given["world"]}
    # A rule reads the params as they were set.
    return {"subject": with_settings(saved.model, settings), "against": saved}
