"""Shares out a sweep's points: the hubs first, and then their neighbours, warm from them."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from dslc.dsl.errors import ModelError
from dslc.solvers import choice
from dslc.solvers.pool import Pool
from dslc.solvers.prepared import prepare
from dslc.sweeps.lattice import Lattice, Place
from dslc.sweeps.points import Study, Task, solved
from dslc.sweeps.rows import Row

WARM_SOLVERS = ("ilqg", "path-integral", "dare")  # the others have no use for a warm start
HUBS_A_WORKER = 8  # in one round, which bounds the solutions in memory

Outcome = tuple[Place, Row | Exception]


def outcomes(
    study: Study, lattice: Lattice, missing: Sequence[Place], pool: Pool, warm: bool
) -> Iterator[Outcome]:
    """For each missing place, as it finishes."""
    shared = pickle.dumps(study)

    def run(
        places: Sequence[Place], starts: Mapping[Place, bytes | None], lends: bool = False
    ) -> Iterator[tuple[Place, Row | Exception, bytes | None]]:
        tasks = (Task(shared, lattice.point(p), starts.get(p), lends) for p in places)
        for index, outcome in pool.finished(solved, tasks):
            row, solution = (outcome, None) if isinstance(outcome, Exception) else outcome
            yield places[index], row, solution

    if not (warm and missing and _starts_warm(study, lattice)):
        yield from ((place, row) for place, row, _ in run(missing, {}))
        return
    blocks: dict[Place, list[Place]] = {}
    for place in missing:
        blocks.setdefault(lattice.hub(place), []).append(place)
    hubs, length = list(blocks), HUBS_A_WORKER * pool.size
    for first in range(0, len(hubs), length):
        starts: dict[Place, bytes | None] = {}
        # A hub that is written already is solved again, so that a resumed sweep has the same rows.
        for hub, row, solution in run(hubs[first : first + length], {}, lends=True):
            starts |= {place: solution for place in blocks[hub] if place != hub}
            if hub in blocks[hub]:
                yield hub, row
        yield from ((place, row) for place, row, _ in run(sorted(starts), starts))


def _starts_warm(study: Study, lattice: Lattice) -> bool:
    """By the solver of the first hub, since params such as a noise of 0 can change the choice."""
    model = study.model
    name = study.job.solver or (model.solver.name if model.solver else "auto")
    if name == "auto":
        with suppress(ModelError):
            model = study.model_at(lattice.point(lattice.hub(next(lattice.places()))))
            solvers = (solver for solver, _ in choice.preferred(prepare(model).problem))
            name = next(
                (s.name for s in solvers if study.job.options.keys() <= s.options.keys()), ""
            )
    return name in WARM_SOLVERS
