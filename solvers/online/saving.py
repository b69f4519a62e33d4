"""A saved Agent: its model and arguments, what it has learned, and its last step."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dslc.compiler.beliefs import Beliefs
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.solvers.archive import Keep, packed, read_archive, unpacked
from dslc.solvers.online.estimator import Estimator, Knowledge
from dslc.solvers.online.gaussian_process import GaussianProcess
from dslc.solvers.online.memory import Memory, Moment
from dslc.solvers.prepared import written_problem
from dslc.solvers.saved_policy import real_array, require
from dslc.solvers.storage import replacing

FORMAT = 1
_PROCESS_NUMBERS = ("spread", "noise", "ceiling")
_PROCESS_ARRAYS = ("points", "excess", "seen", "lengths")


@dataclass(frozen=True)
class Saved:
    model: Model
    arguments: Mapping[str, Any]
    memory: Memory


def save(saved: Saved, path: str | os.PathLike[str]) -> None:
    known, last = saved.memory.known, saved.memory.last

    def record(kept: Keep) -> dict[str, Any]:
        return {
            "agent format": FORMAT,
            "arguments": saved.arguments,
            "filter": kept(known.filtered),
            "processes": [
                {
                    **{name: float(getattr(p, name)) for name in _PROCESS_NUMBERS},
                    **{name: kept(getattr(p, name)) for name in _PROCESS_ARRAYS},
                }
                for p in known.processes
            ],
            "last": last and [last.time, kept(last.state), kept(last.control)],
        }

    content = packed(saved.model, record)
    with replacing(path) as file:
        file.write(content)


def load(path: str | os.PathLike[str]) -> Saved:
    damaged = ModelError(
        f"{path} is not a saved agent, or is damaged", hint="`Agent.save` writes one"
    )
    return unpacked(read_archive(path), str(path), ("agent format", FORMAT), _saved, damaged)


def _saved(model: Model, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Saved:
    written = written_problem(model)
    prior, last = Estimator(Beliefs(written)).prior(), None
    pairs = zip(prior.processes, header["processes"], strict=True)
    known = Knowledge(
        real_array(arrays[header["filter"]], prior.filtered.shape),
        tuple(_process(process, record, arrays) for process, record in pairs),
    )
    if header["last"]:
        time, state, control = header["last"]
        require(0 <= time < np.inf)
        sizes = (state, written.x.size), (control, written.u.size)
        last = Moment(float(time), *(real_array(arrays[key], (size,)) for key, size in sizes))
    require(header["arguments"].keys().isdisjoint({"self", "model"}))
    return Saved(model, header["arguments"], Memory(known, last))


def _process(
    prior: GaussianProcess, record: Mapping[str, Any], arrays: Mapping[str, Any]
) -> GaussianProcess:
    count, size = len(arrays[record["excess"]]), len(prior.lengths)
    shapes = (count, size), (count,), (2, size), (size,)
    points, excess, seen, lengths = (
        real_array(arrays[record[name]], shape)
        for name, shape in zip(_PROCESS_ARRAYS, shapes, strict=True)
    )
    spread, noise, ceiling = (float(record[name]) for name in _PROCESS_NUMBERS)
    require(count <= prior.unknown.window and min(spread, ceiling) > 0 and (lengths > 0).all())
    require(np.isfinite(points.sum() + excess.sum() + lengths.sum() + spread + noise + ceiling))
    return replace(
        prior,
        points=points,
        excess=excess,
        seen=seen,
        lengths=lengths,
        spread=spread,
        noise=noise,
        ceiling=ceiling,
    )
