"""`dslc adapt`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import dslc
from dslc import terminal
from dslc.commands.common import (
    Cluster,
    Device,
    Jobs,
    Json,
    ModelFile,
    Out,
    Plot,
    Seed,
    Sets,
    Texts,
    check_outputs,
    deliver,
    load,
    option,
    pairs,
)

if TYPE_CHECKING:
    from dslc.adaptation import Adaptation

_AGENTS = "Of dare, oracle, misspecified, filtering, resolving, a2c and ppo."


def command(
    model: ModelFile,
    agents: Annotated[str | None, option("--agents", _AGENTS, "A,B,...")] = None,
    runs: Annotated[int, option("--runs", "For each agent; 100 by default.", "N")] = 100,
    sets: Sets = None,
    options: Annotated[
        Texts, option("--option", "observations, updates, recipe and others.", "NAME=VALUE")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    cluster: Cluster = None,
    device: Device = "cpu",
    out: Out = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Learn the unknowns while controlling, beside agents that know more or less."""
    from dslc.adaptation.ensemble import checked_options

    check_outputs(out, plot, model)
    chosen = checked_options(pairs(options, "--option"))
    given: dict[str, Any] = {
        "runs": runs,
        "seed": seed,
        "jobs": jobs,
        "cluster": cluster,
        "device": device,
    }
    with terminal.progress_bar() as progress:
        found = dslc.adapt(load(model, sets), agents, progress=progress, **given, **chosen)
    deliver(found, _show, as_json, out)
    if plot:
        from dslc.adaptation.plot import plot_adaptation

        plot_adaptation(found, plot)
    if found.fault:
        terminal.say(f"failed: {found.fault}", "red")
        raise typer.Exit(1)


def _show(found: Adaptation) -> None:
    terminal.show_columns(*found.table())
    sense = "rewards minus costs" if found.problem.sign < 0 else "costs minus rewards"
    print(
        f"\n{found.runs:,} runs of {found.observations:,} observations in {found.seconds:.3g} s;"
        f" {sense}, ± one standard error"
    )
    terminal.show_rows((name, [score.method]) for name, score in found.agents.items())
