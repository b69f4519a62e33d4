"""`dslc solve`."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Atol,
    Device,
    Json,
    ModelFile,
    Options,
    Plot,
    Seed,
    Sets,
    SolverName,
    Tol,
    check_outputs,
    deliver,
    load,
    option,
    solver_options,
)

if TYPE_CHECKING:
    from dslc.solvers.solution import Solution


def command(
    model: ModelFile,
    solver: SolverName = None,
    tol: Tol = 1e-3,
    atol: Atol = None,
    warm: Annotated[Path | None, option("--from", "Start from a saved solution.", "FILE")] = None,
    no_check: Annotated[bool, option("--no-check", "Skip the independent checks.")] = False,
    sets: Sets = None,
    options: Options = None,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[Path | None, option("--out", "Save the solution, as .npz.", "FILE")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve a model, and check the answer."""
    check_outputs(out, plot, model)
    loaded, earlier = load(model, sets), dslc.load_solution(warm) if warm else None
    with terminal.progress_bar() as progress:
        solution = dslc.solve(
            loaded,
            solver,
            tol=tol,
            atol=atol,
            seed=seed,
            check=not no_check,
            warm=earlier,
            device=device,
            progress=progress,
            **solver_options(options),
        )
    is_saved = out is not None and out.suffix.lower() != ".json"
    try:
        deliver(solution, terminal.show_solution, as_json, None if is_saved else out)
        if solution.status == "failed":
            terminal.say(f"failed: {solution.notes[0]}", "red")
    finally:  # a reader such as `head` may close the pipe
        if solution.result.policy:
            _keep(solution, out if is_saved else None, model.stem)
        elif out and is_saved:
            terminal.say(f"There is no policy, so {out} was not written.")
        if plot and solution.result.policy:
            from dslc.plots import plot_solution

            plot_solution(solution, plot, seed)
    raise typer.Exit(int(solution.status == "failed"))


def _keep(solution: Solution, out: Path | None, name: str) -> None:
    if out:
        solution.save(out)
    elif solution.result.details.get("interrupted"):
        checkpoint = _unused(Path(f"{name}.checkpoint.npz"))
        solution.save(checkpoint)
        terminal.say(f"Saved {checkpoint}; go on with --from {checkpoint}")


def _unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{i}") for i in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())
