"""`dslc simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Atol,
    Device,
    Json,
    Out,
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

if TYPE_CHECKING:
    pass


def command(
    subject: Annotated[Path, typer.Argument(metavar="MODEL|SOLUTION", help="A .oc or .npz file.")],
    paths: Annotated[int | None, option("--paths", "How many paths.", "N")] = None,
    policy: Annotated[str | None, option("--policy", 'A rule, such as "u = -x".', "RULE")] = None,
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
    out: Out = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Run a policy along random paths. With a saved solution, --set changes only the world."""
    from dslc.api import is_saved_solution
    from dslc.simulation import changed_world

    check_outputs(out, plot, subject)
    given: dict[str, Any] = {"paths": paths, "policy": policy, **solver_options(options)}
    world: Any
    if not is_saved_solution(subject):
        world = load(subject, sets)
    else:
        world = dslc.load_solution(subject)
        if sets:
            given["policy"], world = (
                policy or world,
                changed_world(world.model, pairs(sets, "--set")),
            )
    with terminal.progress_bar() as progress:
        given |= {"tol": tol, "atol": atol, "seed": seed, "device": device, "progress": progress}
        found = dslc.simulate(world, solver, fail=fail or (), **given)
    deliver(found, terminal.show_statistics, as_json, out)
    if found.fault:
        terminal.say(f"failed: {found.fault}", "red")
        raise typer.Exit(1)
    if plot:
        from dslc.plots import plot_statistics

        plot_statistics(found, plot, seed)
