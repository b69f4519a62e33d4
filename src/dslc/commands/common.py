"""The options that commands share, and how they read and write files."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dslc
from dslc import examples
from dslc.dsl.errors import ModelError

if TYPE_CHECKING:
    from dslc.dsl.model import Model


def option(name: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help, metavar=metavar, show_default=False)


Texts = list[str] | None
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .oc file, or an example's name.")
]
Sets = Annotated[Texts, option("--set", "Replace a param or a state's start.", "NAME=VALUE")]
Options = Annotated[Texts, option("--option", "An option of the solver.", "NAME=VALUE")]
SolverName = Annotated[
    str | None,
    option("--solver", "auto, oracle, ilqg, grid, path-integral, dare or mppi.", "NAME"),
]
Tol = Annotated[float, option("--tol", "Relative tolerance; 1e-3 by default.", "REL")]
Atol = Annotated[float | None, option("--atol", "Absolute tolerance, for values near 0.", "ABS")]
Seed = Annotated[int, option("--seed", "Of the random numbers; 0 by default.", "N")]
Device = Annotated[str, option("--device", "cpu, or a torch device such as cuda.", "NAME")]
Out = Annotated[Path | None, option("--out", "Write the result to a file too.", "FILE")]
Plot = Annotated[Path | None, option("--plot", "Draw to a .png, .svg or .pdf file.", "FILE")]
Json = Annotated[bool, option("--json", "Print one JSON object.")]
Jobs = Annotated[int | None, option("--jobs", "How many processes; one a core by default.", "N")]
Cluster = Annotated[str | None, option("--cluster", "A Dask scheduler to run on.", "ADDRESS")]


def pairs(given: Texts, flag: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    for name, _, value in pairs:
        if not name.strip() or not value.strip():
            raise ModelError(f"{flag} takes NAME=VALUE, not `{name}`")
    return {name.strip(): value.strip() for name, _, value in pairs}


def solver_options(given: Texts) -> dict[str, Any]:
    options = pairs(given, "--option")
    for name in options.keys() & _NOT_OPTIONS:
        raise ModelError(f"`{name}` is not a solver's option", hint="see --help")
    return options


_NOT_OPTIONS = {
    *("model", "subject", "solver", "tol", "atol", "seed", "check", "start", "warm"),
    *("device", "progress", "policy", "fail", "compare", "against", "world", "hold"),
    *("jobs", "cluster", "over", "out", "fresh", "on_row", "settings"),
}


def load(path: Path, sets: Texts) -> Model:
    return dslc.load(examples.located(path), **pairs(sets, "--set"))


def check_outputs(out: Path | None, plot: Path | None, *inputs: Path) -> None:
    """Before the work, which may be long."""
    for path in filter(None, (out, plot)):
        if not path.parent.is_dir() or path.is_dir():
            raise ModelError(f"cannot write {path}: it is a folder, or its folder does not exist")
        if path.resolve() in [given.resolve() for given in inputs]:
            raise ModelError(f"{path} is an input, and would be overwritten")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ModelError("--plot takes a .png, .svg or .pdf file")
    if out and plot and out.resolve() == plot.resolve():
        raise ModelError("--out and --plot name the same file")


def json_text(facts: dict[str, Any]) -> str:
    return json.dumps(facts, indent=2, allow_nan=False)


def deliver(result: Any, show: Callable[[Any], None], as_json: bool, out: Path | None) -> None:
    try:
        if as_json:
            print(json_text(result.to_dict()))
        else:
            show(result)
    finally:  # a reader such as `head` may have closed the pipe
        if out:
            write(out, json_text(result.to_dict()) + "\n")


def write(path: Path | None, text: str) -> None:
    if path is not None:
        from dslc.solvers.storage import replacing

        with replacing(path) as file:
            file.write(text.encode())
