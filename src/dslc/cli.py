"""The `dslc` command. It exits 0 for a sound result, 1 for a failed one and 2 for a wrong model."""

from __future__ import annotations

import atexit
import functools
import gc
import io
import itertools
import json
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dslc
from dslc import examples, terminal
from dslc.dsl.errors import ModelError

if TYPE_CHECKING:
    from dslc.dsl.model import Model

app = typer.Typer(
    help="Checked answers to continuous-time stochastic control problems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(name: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help, metavar=metavar, show_default=False)


Texts = list[str] | None
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .oc file, or an example's name.")
]
Sets = Annotated[Texts, _option("--set", "Replace a param or a state's start.", "NAME=VALUE")]
Options = Annotated[Texts, _option("--option", "An option of the solver.", "NAME=VALUE")]
SolverName = Annotated[
    str | None,
    _option("--solver", "auto, oracle, ilqg, grid, path-integral, dare or mppi.", "NAME"),
]
Tol = Annotated[float, _option("--tol", "Relative tolerance; 1e-3 by default.", "REL")]
Atol = Annotated[float | None, _option("--atol", "Absolute tolerance, for values near 0.", "ABS")]
Seed = Annotated[int, _option("--seed", "Of the random numbers; 0 by default.", "N")]
Device = Annotated[str, _option("--device", "cpu, or a torch device such as cuda.", "NAME")]
Out = Annotated[Path | None, _option("--out", "Write the result to a file too.", "FILE")]
Plot = Annotated[Path | None, _option("--plot", "Draw to a .png, .svg or .pdf file.", "FILE")]
Json = Annotated[bool, _option("--json", "Print one JSON object.")]


@app.command()
def solve(
    model: ModelFile,
    solver: SolverName = None,
    tol: Tol = 1e-3,
    atol: Atol = None,
    warm: Annotated[Path | None, _option("--from", "Start from a saved solution.", "FILE")] = None,
    no_check: Annotated[bool, _option("--no-check", "Skip the independent checks.")] = False,
    sets: Sets = None,
    options: Options = None,
    seed: Seed = 0,
    device: Device = "cpu",
    out: Annotated[Path | None, _option("--out", "Save the solution, as .npz.", "FILE")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve a model, and check the answer."""
    _check_outputs(out, plot, model)
    loaded, earlier = _load(model, sets), dslc.load_solution(warm) if warm else None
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
            **_solver_options(options),
        )
    is_saved = out is not None and out.suffix.lower() != ".json"
    _deliver(solution, terminal.show_solution, as_json, None if is_saved else out)
    if solution.status == "failed":
        terminal.say(f"failed: {solution.notes[0]}", "red")
    if out and is_saved and solution.result.policy:
        solution.save(out)
    elif solution.result.details.get("interrupted") and solution.result.policy:
        checkpoint = _unused(Path(f"{model.stem}.checkpoint.npz"))
        solution.save(checkpoint)
        terminal.say(f"Saved {checkpoint}; go on with --from {checkpoint}")
    if plot and solution.result.policy:
        from dslc.plots import plot_solution

        plot_solution(solution, plot, seed)
    raise typer.Exit(int(solution.status == "failed"))


@app.command()
def derive(
    model: ModelFile,
    latex: Annotated[bool, _option("--latex", "As a LaTeX document.")] = False,
    sets: Sets = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show the Hamiltonian, the HJB and Riccati equations, and which solvers apply."""
    _check_outputs(out, None, model)
    derivation = dslc.derive(_load(model, sets))
    text = derivation.latex if latex else derivation.text
    text = _json(derivation.to_dict()) if as_json else text.rstrip("\n")
    print(text)
    _write(out, text + "\n")


@app.command()
def check(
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
    _check_outputs(out, None, *models)
    given = {"tol": tol, "atol": atol, "seed": seed, "device": device, **_solver_options(options)}
    status, reports = 0, []
    for model in models:
        try:
            with terminal.progress_bar() as progress:
                comparison = dslc.check(_load(model, sets), solver, progress=progress, **given)
        except ModelError as error:
            terminal.show_error(error)
            status = 2
            reports.append({"model": str(model), "passed": False, "error": str(error)})
            continue
        status = max(status, int(not comparison.passed))
        reports.append(comparison.to_dict())
        if not as_json:
            terminal.show_comparison(comparison)
    text = _json(reports[0] if len(models) == 1 else {"passed": not status, "models": reports})
    if as_json:
        print(text)
    _write(out, text + "\n")
    raise typer.Exit(status)


@app.command()
def simulate(
    subject: Annotated[Path, typer.Argument(metavar="MODEL|SOLUTION", help="A .oc or .npz file.")],
    paths: Annotated[int | None, _option("--paths", "How many paths.", "N")] = None,
    policy: Annotated[str | None, _option("--policy", 'A rule, such as "u = -x".', "RULE")] = None,
    fail: Annotated[Texts, _option("--fail", 'Break a control: "u[2]@0.5".', "NAME@TIME")] = None,
    solver: SolverName = None,
    tol: Annotated[float | None, _option("--tol", "Relative error to aim for.", "REL")] = None,
    atol: Atol = None,
    sets: Sets = None,
    options: Annotated[
        Texts, _option("--option", "paths, steps or a solver's.", "NAME=VALUE")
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

    _check_outputs(out, plot, subject)
    given: dict[str, Any] = {"paths": paths, "policy": policy, **_solver_options(options)}
    world: Any
    if not is_saved_solution(subject):
        world = _load(subject, sets)
    else:
        world = dslc.load_solution(subject)
        if sets:
            given["policy"], world = (
                policy or world,
                changed_world(world.model, _pairs(sets, "--set")),
            )
    with terminal.progress_bar() as progress:
        given |= {"tol": tol, "atol": atol, "seed": seed, "device": device, "progress": progress}
        found = dslc.simulate(world, solver, fail=fail or (), **given)
    _deliver(found, terminal.show_statistics, as_json, out)
    if found.fault:
        terminal.say(f"failed: {found.fault}", "red")
        raise typer.Exit(1)
    if plot:
        from dslc.plots import plot_statistics

        plot_statistics(found, plot, seed)


@app.command(name="eval")
def evaluate(
    solution: Annotated[Path, typer.Argument(metavar="SOLUTION", help="From `dslc solve --out`.")],
    at: Annotated[Texts, _option("--at", "Hold t or a state here.", "NAME=VALUE")] = None,
    over: Annotated[Texts, _option("--over", "Vary t or a state.", "NAME=FIRST:LAST:COUNT")] = None,
    fail: Annotated[Texts, _option("--fail", "After this control has failed.", "NAME")] = None,
    out: Annotated[Path | None, _option("--out", "Write the table as CSV too.", "FILE")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Tabulate a saved solution's value, policy and stop flag."""
    from dslc.table import tabulate

    _check_outputs(out, plot, solution)
    opened = dslc.load_solution(solution)
    table = tabulate(opened, _pairs(at, "--at"), _pairs(over, "--over"), fail or [])
    is_csv = out is not None and out.suffix.lower() != ".json"
    _deliver(
        table,
        lambda t: terminal.show_columns(t.columns, t.rows()),
        as_json,
        None if is_csv else out,
    )
    if is_csv:
        _write(out, table.to_csv())
    if plot:
        from dslc.plots import plot_table

        plot_table(table, opened, plot)


@app.command(name="examples")
def show_examples(
    name: Annotated[str | None, typer.Argument(help="The model to print.")] = None,
    out: Annotated[Path | None, _option("--out", "Copy it here, with its tables.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """List the shipped models, or print one."""
    if name is None:
        listed = {name: examples.summary(path) for name, path in examples.shipped().items()}
        lines = (f"{name:22}{summary}" for name, summary in listed.items())
        print(_json({"examples": listed}) if as_json else "\n".join(lines))
        return
    path = examples.example(name)
    text = path.read_text(encoding="utf-8")
    print(_json({"name": path.stem, "text": text}) if as_json else text.rstrip("\n"))
    _write(out, text)
    for table in examples.tables(path):
        if out is None:
            terminal.say(f"It reads {table.name}, which --out FILE copies along with it.")
        elif not (out.parent / table.name).exists():
            _write(out.parent / table.name, table.read_text(encoding="utf-8"))


def _pairs(given: Texts, flag: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    for name, _, value in pairs:
        if not name.strip() or not value.strip():
            raise ModelError(f"{flag} takes NAME=VALUE, not `{name}`")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _solver_options(given: Texts) -> dict[str, Any]:
    options = _pairs(given, "--option")
    for name in options.keys() & _NOT_OPTIONS:
        raise ModelError(f"`{name}` is not a solver's option", hint="see --help")
    return options


_NOT_OPTIONS = {
    *("model", "subject", "solver", "tol", "atol", "seed", "check", "start", "warm"),
    *("device", "progress", "policy", "fail"),
}


def _load(path: Path, sets: Texts) -> Model:
    return dslc.load(examples.located(path), **_pairs(sets, "--set"))


def _check_outputs(out: Path | None, plot: Path | None, *inputs: Path) -> None:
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


def _unused(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{i}") for i in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


def _json(facts: dict[str, Any]) -> str:
    return json.dumps(facts, indent=2, allow_nan=False)


def _deliver(result: Any, show: Callable[[Any], None], as_json: bool, out: Path | None) -> None:
    if as_json:
        print(_json(result.to_dict()))
    else:
        show(result)
    if out:
        _write(out, _json(result.to_dict()) + "\n")


def _write(path: Path | None, text: str) -> None:
    if path is not None:
        from dslc.solvers.storage import replacing

        with replacing(path) as file:
            file.write(text.encode())


def main() -> None:
    # The matrices here are small, and waking BLAS's threads costs more than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and searching them takes a tenth of a small solve.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    say_once = functools.cache(terminal.say)
    warnings.showwarning = lambda message, *_, **__: say_once(f"warning: {message}", "yellow")
    try:
        app(prog_name="dslc")
    except ModelError as error:
        terminal.show_error(error)
        sys.exit(2)
