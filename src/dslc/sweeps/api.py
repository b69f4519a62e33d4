"""`dslc.sweep`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from dslc.arguments import FilePath, given_accuracy, given_model
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model, component_names
from dslc.settings import with_settings
from dslc.solvers import choice, driver, pool
from dslc.solvers.interface import Progress, silent
from dslc.solvers.storage import replacing
from dslc.sweeps.lattice import Lattice, Place, Value
from dslc.sweeps.ledger import Ledger, key_of, not_a_sweep
from dslc.sweeps.points import Study
from dslc.sweeps.rows import Row, Sweep
from dslc.sweeps.schedule import outcomes


def sweep(
    model: Model | FilePath,
    over: Mapping[str, Any],
    solver: str | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    tol: float = 1e-3,
    atol: float | None = None,
    seed: int = 0,
    check: bool = True,
    warm: bool = True,
    jobs: int | None = None,
    cluster: str | None = None,
    out: FilePath | None = None,
    fresh: bool = False,
    device: str = "cpu",
    progress: Progress = silent,
    on_row: Callable[[int, Row], None] | None = None,
    **options: Any,
) -> Sweep:
    """Solves at every combination of the values in `over`, such as `{"b": [1, 2], "x": "0:1:5"}`.

    `settings` are applied at each point, so a formula among them may read a swept param. Rows go to
    the CSV file `out` as they finish, and those that it holds already are not solved again, unless
    `fresh`. A point that fails becomes a row with the status "failed". `on_row` is called with each
    row and its position, as it arrives. Other arguments are those of `solve`.
    """
    began = time.perf_counter()
    job = driver.Job(solver, options, **given_accuracy(tol, atol, seed, device), check=check)
    study = _study(given_model(model), settings or {}, job)
    lattice = Lattice.of(study.model, over)
    for name in (settings or {}).keys() & lattice.axes.keys():
        raise ModelError(f"`{name}` is both set and swept")
    with pool.opened(jobs, cluster, lattice.size) as workers:
        ledger = None if out is None else _ledger(Path(out), study, lattice, warm)
        table = _Table(lattice, ledger.open(fresh) if ledger else {}, on_row)
        missing = [place for place in table.positions if place not in table.rows]
        progress(f"solving {len(missing):,} points", 0)
        refusals = []
        for place, outcome in outcomes(study, lattice, missing, workers, warm):
            refusals += [outcome] if isinstance(outcome, ModelError) else []
            row = outcome if isinstance(outcome, Row) else _failure(lattice.point(place), outcome)
            if ledger:
                ledger.append(row)
            table.add(place, row)
            progress(f"solving {len(missing):,} points", len(table.rows) / len(table.positions))
    if len(refusals) == len(table.rows):  # then the model or the call is wrong
        raise refusals[0]
    rows = [table.rows[place] for place in table.positions]
    name, resumed = Path(study.model.source.name).name, len(rows) - len(missing)
    found = Sweep(name, lattice.axes, rows, resumed, time.perf_counter() - began)
    if ledger:
        ledger.close(rows)
    if ledger and out and ledger.path != Path(out):
        with replacing(out) as file:
            file.write(json.dumps(found.to_dict(), indent=2).encode() + b"\n")
    return found


class _Table:
    """The rows so far."""

    def __init__(
        self, lattice: Lattice, known: Mapping[str, Row], on_row: Callable[[int, Row], None] | None
    ) -> None:
        self.positions = {place: i for i, place in enumerate(lattice.places())}
        self.rows: dict[Place, Row] = {}
        self._on_row = on_row
        for place in self.positions if known else ():
            if row := known.get(key_of(lattice.point(place))):
                self.add(place, row)

    def add(self, place: Place, row: Row) -> None:
        self.rows[place] = row
        if self._on_row:
            self._on_row(self.positions[place], row)


def _study(model: Model, settings: Mapping[str, Any], job: driver.Job) -> Study:
    if job.solver not in (None, "auto"):
        solver = choice.solver_named(job.solver)
        job = replace(job, options=choice.checked_options(solver.name, solver.options, job.options))
    for name in (name for name, value in job.options.items() if callable(value)):
        raise ModelError(f"a sweep cannot take the function `{name}` to its workers")
    formulas = {name: value for name, value in settings.items() if isinstance(value, str)}
    return Study(with_settings(model, settings) if settings else model, formulas, job)


def _failure(point: Mapping[str, Value], error: Exception) -> Row:
    if not isinstance(error, ModelError):
        kind = "" if isinstance(error, pool.WorkerLost) else f"{type(error).__name__}: "
        return Row(point, "failed", note=f"{kind}{error}")
    first = error.diagnostics[0]
    return Row(
        point, "failed", note=(f"line {first.span.line}: " if first.span else "") + first.message
    )


def _ledger(out: Path, study: Study, lattice: Lattice, warm: bool) -> Ledger:
    """JSON cannot be written a row at a time, so its rows go to a CSV file beside it."""
    path = out.with_name(out.name + ".csv") if out.suffix.lower() == ".json" else out
    if path != out and out.is_file() and not _is_a_summary(out):
        raise not_a_sweep(out)
    model, job = study.model, study.job
    arrays = [{k: v.tolist() for k, v in sorted(d.items())} for d in (model.settings, model.tables)]
    asked = job.solver, job.tol, job.atol, job.seed, bool(job.check), job.device, bool(warm)
    given = [sorted((k, str(v)) for k, v in d.items()) for d in (job.options, study.formulas)]
    identity = repr((metadata.version("dslc"), model.source.text, arrays, asked, given))
    controls = _widest_controls(study, lattice)
    return Ledger(path, identity, list(lattice.axes), controls, bool(model.horizon_range))


def _is_a_summary(path: Path) -> bool:
    try:
        return {"over", "rows", "resumed"} <= set(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return not path.stat().st_size


def _widest_controls(study: Study, lattice: Lattice) -> list[str]:
    """A swept param may be a size, so the model is read at each axis's extremes too."""
    models = [study.model]
    for name, values in lattice.axes.items():
        whole = [value for value in values if isinstance(value, float) and value.is_integer()]
        for value in {min(whole), max(whole)} if whole else ():
            with suppress(ModelError):
                models.append(study.model_at({name: value}))
    return max((component_names(model.controls) for model in models), key=len)
