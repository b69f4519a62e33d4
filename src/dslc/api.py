"""The public functions. Each command of the command line calls the one of its name."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from dslc.arguments import FilePath, given_accuracy, given_model
from dslc.dsl.errors import ModelError
from dslc.dsl.files import load_model, parse_model
from dslc.dsl.model import Model
from dslc.solvers import choice, driver
from dslc.solvers.interface import Progress, silent
from dslc.solvers.prepared import written_problem
from dslc.solvers.solution import Solution, read_points

if TYPE_CHECKING:
    from dslc.derivation import Derivation
    from dslc.simulation import Statistics
    from dslc.solvers.comparison import Comparison


def load(path: FilePath, /, **settings: Any) -> Model:
    """Read a `.oc` file. Each setting replaces a param or a state's start, as `--set` does."""
    return load_model(Path(path), settings)


def parse(text: str, /, **settings: Any) -> Model:
    """As `load`, from text. Tables are read relative to the working folder."""
    if not isinstance(text, str):
        raise ModelError("`parse` takes a model's text", hint="`load` takes a file")
    return parse_model(text, settings)


def load_solution(path: FilePath) -> Solution:
    """Open what `Solution.save` or `dslc solve --out` wrote."""
    from dslc.solvers import storage

    return storage.load(path)


def solve(
    model: Model | FilePath,
    solver: str | None = None,
    *,
    tol: float = 1e-3,
    atol: float | None = None,
    seed: int = 0,
    check: bool = True,
    start: tuple[float, ArrayLike] | None = None,
    warm: Solution | None = None,
    device: str = "cpu",
    progress: Progress = silent,
    **options: Any,
) -> Solution:
    """The value and policy, to a relative error of `tol` or an absolute one of `atol`.

    `solver` is auto, oracle, ilqg, grid, path-integral, dare or mppi; by default the model's
    `solver` line, or else auto.
    Other keywords are options of that solver. A solve that misses its tolerance or fails a check
    returns with the status "failed". A wrong model or call raises ModelError.
    """
    model = given_model(model)
    if warm is not None and not isinstance(warm, Solution):
        raise ModelError("`warm` is a Solution", hint="open a saved one with `dslc.load_solution`")
    job = driver.Job(
        solver=solver,
        options=options,
        **given_accuracy(tol, atol, seed, device),
        check=check,
        start=None if start is None else _start(model, start),
        warm=warm,
        progress=progress,
    )
    return driver.solve(model, job)


def check(
    model: Model | FilePath,
    solver: str | None = None,
    *,
    tol: float = 1e-3,
    atol: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silent,
    **options: Any,
) -> Comparison:
    """Run every solver that applies, against the oracle, each other and the `expect` lines."""
    from dslc.solvers.comparison import compare

    job = driver.Job(solver, options, **given_accuracy(tol, atol, seed, device), progress=progress)
    return compare(given_model(model), job)


def derive(model: Model | FilePath) -> Derivation:
    """The Hamiltonian, the HJB and Riccati equations, and which solvers apply."""
    from dslc.derivation import derivation

    return derivation(given_model(model))


def simulate(
    subject: Model | Solution | FilePath,
    solver: str | None = None,
    *,
    paths: int | None = None,
    steps: int | None = None,
    policy: str | Solution | None = None,
    compare: bool | None = None,
    against: Solution | None = None,
    world: Mapping[str, Any] | None = None,
    hold: float | None = None,
    fail: str | Iterable[str] = (),
    tol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "cpu",
    progress: Progress = silent,
    **options: Any,
) -> Statistics:
    """What a policy earns or costs along random paths of the model as written.

    The policy is `policy`: a rule such as "u = -x", or a Solution, even of other parameters. By
    default it is that of the subject, which is solved first if it is a model with choices to make.
    A rule is compared with the subject's optimum, or with `against`, on the same noise, unless
    `compare` is False or `steps` is fixed.

    `world={"sigma": 2}` changes params or starts behind the policy's back, `hold` is the time
    between its looks at the state, and `fail="u[2]@0.5"` breaks a control then on every path.
    Without `paths`, `tol` or `atol`, a run takes a second or two at most, and its error bar says
    how far it got.
    """
    from dslc.simulation import OPTIONS, Experiment

    accuracy = given_accuracy(1e-3 if tol is None else tol, atol, seed, device)
    if not isinstance(against, Solution | None) or not isinstance(world, Mapping | None):
        raise ModelError('`against` is a Solution, and `world` a mapping such as {"sigma": 2}')
    if policy is None and (compare or against):
        raise ModelError("a comparison needs a `policy` to compare")
    counts = {"paths": paths, "steps": steps, "hold": hold, "jobs": jobs}
    return Experiment(
        subject=subject if isinstance(subject, Model | Solution) else open_subject(subject),
        job=driver.Job(solver, options, **accuracy, check=False, progress=progress),
        policy=policy,
        compare=compare,
        against=against,
        changes=world or {},
        failures=[fail] if isinstance(fail, str) else list(map(str, fail or ())),
        tol=tol and accuracy["tol"],
        atol=accuracy["atol"],
        cluster=cluster,
        **choice.checked_options("simulate", OPTIONS, counts),
    ).run()


def is_saved_solution(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".npz" or (
        Path(path).is_file() and zipfile.is_zipfile(path)
    )


def open_subject(path: FilePath) -> Model | Solution:
    return load_solution(path) if is_saved_solution(path) else load(path)


def _start(model: Model, start: tuple[float, ArrayLike]) -> tuple[float, Any]:
    problem = written_problem(model)
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise ModelError("`start` is a pair: (t, x)")
    times, states, _ = read_points(problem, *start)
    if len(states) != 1 or times[0] >= problem.end:
        raise ModelError("`start` is one state, at one time before the horizon")
    return float(times[0]), states[0].copy()
