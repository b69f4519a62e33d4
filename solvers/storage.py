"""Saved solutions: one `.npz` of plain arrays, never a pickle.

`header` is JSON as UTF-8 bytes. It holds the format's version, the model's text, the result, and
the policy as a list of operations, each naming earlier ones as its arguments. Every other entry is
an array that the header refers to by name. So a file opens without the solver that made it.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import secrets
import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, get_args

import numpy as np

from dslc.compiler.problem import Problem, normalise
from dslc.dsl.build import build_model
from dslc.dsl.errors import ModelError
from dslc.dsl.text import make_source
from dslc.solvers.interface import Check, Result, Status
from dslc.solvers.saved_policy import policy_record, read_policy, real_array, require
from dslc.solvers.solution import Solution, read_points

FORMAT = 1
MOST_INFLATION = 100  # dslc compresses nothing, so this only bounds a file that was packed again
_NUMERIC_DETAILS = ("accurate_until", "horizon")
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, tokenize.TokenError),
    *(LookupError, TypeError, ValueError, AttributeError, RuntimeError, OverflowError, MemoryError),
)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}")
    try:
        if target.exists() and not target.is_file():  # a device or a pipe is not to be replaced
            with target.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)  # a private file stays private
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def save(solution: Solution, path: str | os.PathLike[str]) -> None:
    content = to_bytes(solution)
    with replacing(path) as file:
        file.write(content)


def to_bytes(solution: Solution) -> bytes:
    arrays: dict[str, Any] = {}

    def kept(array: Any) -> str | None:
        if array is not None:
            arrays[f"array{len(arrays)}"] = array
        return None if array is None else f"array{len(arrays) - 1}"

    model, result = solution.model, solution.result
    header = {
        "format": FORMAT,
        "name": Path(model.source.name).name,
        "text": model.source.text,
        "settings": {name: kept(value) for name, value in model.settings.items()},
        "tables": {name: kept(value) for name, value in model.tables.items()},
        "start": [solution.problem.start_time, kept(solution.problem.start)],
        "summary": solution.to_dict(),
        "control": kept(result.control),
        "region": kept(result.region),
        "policy": result.policy and policy_record(result.policy(), solution.problem, kept),
    }
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return file.getvalue()


def load(path: str | os.PathLike[str]) -> Solution:
    try:
        with Path(path).open("rb") as file:
            is_archive = file.peek(2).startswith(b"PK")
            return from_bytes(file.read() if is_archive else b"", str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def from_bytes(content: bytes, name: str = "this") -> Solution:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as file:
            size = sum(entry.file_size for entry in file.zip.infolist())  # type: ignore[union-attr]
            require(size <= MOST_INFLATION * len(content))
            header = json.loads(file["header"].tobytes())
            if header["format"] <= FORMAT:
                arrays = dict(file)
                require(all(array.dtype.kind in "biuf" for array in arrays.values()))
                return _solution(header, arrays)
    except _DAMAGE:
        hint = "`dslc solve MODEL --out FILE.npz` writes one"
        raise ModelError(f"{name} is not a saved solution, or is damaged", hint=hint) from None
    raise ModelError(f"{name} was saved by a newer dslc", hint="upgrade dslc to open it")


def _solution(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Solution:
    settings, tables = (
        {n: arrays[key] for n, key in header[k].items()} for k in ("settings", "tables")
    )
    require(all(table.ndim <= 2 for table in tables.values()))
    source = make_source(_text(header["name"]), header["text"])
    problem = normalise(build_model(source, tables.__getitem__, settings))
    time, state = header["start"]
    times, states, _ = read_points(problem, time, real_array(arrays[state], (problem.x.size,)))
    problem, summary = problem.starting(times.item(), states[0]), header["summary"]
    solution = Solution(
        problem,
        _result(header, problem, arrays),
        _text(summary["solver"]),
        _text(summary["reason"]),
        float(summary["seconds"]),
        tuple(map(_text, summary["dropped"])),
    )
    require(solution.status in get_args(Status) and (solution.notes or solution.status != "failed"))
    return solution


def _result(header: Mapping[str, Any], problem: Problem, arrays: Mapping[str, Any]) -> Result:
    summary, control, region = header["summary"], header["control"], header["region"]
    policy = None if header["policy"] is None else read_policy(header["policy"], problem, arrays)
    details = dict(summary["details"])
    require(all(isinstance(details.get(key, 0), int | float) for key in _NUMERIC_DETAILS))
    require(region is None or arrays[region].shape == (problem.x.size, 2))
    return Result(
        status=summary["status"],
        value=None if summary["value"] is None else problem.sign * float(summary["value"]),
        error=None if summary["error"] is None else float(summary["error"]),
        control=None if control is None else real_array(arrays[control], (problem.u.size,)),
        policy=(lambda: policy) if policy else None,
        method=_text(summary["method"]),
        checks=tuple(map(_check, summary["checks"])),
        notes=tuple(map(_text, summary["notes"])),
        details=details,
        region=arrays.get(region),
    )


def _check(record: Mapping[str, Any]) -> Check:
    error, tolerance = (record[key] for key in ("error", "tolerance"))
    error = math.inf if error is None else float(error)
    return Check(_text(record["name"]), error, float(tolerance), _text(record["detail"]))


def _text(value: object) -> str:
    require(isinstance(value, str))
    return str(value)
