"""Saved solutions: one `.npz` of plain arrays, never a pickle.

`header` is JSON as UTF-8 bytes. It holds the format's version, the model's text, the result, and
the policy as a list of operations, each naming earlier ones as its arguments. Every other entry is
an array that the header refers to by name. So a file opens without the solver that made it.
"""

from __future__ import annotations

import contextlib
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, get_args

from dslc.compiler.problem import Problem, normalise
from dslc.dsl.errors import ModelError
from dslc.dsl.model import Model
from dslc.solvers.archive import Keep, packed, read_archive, unpacked
from dslc.solvers.interface import Check, Result, Status
from dslc.solvers.saved_policy import policy_record, read_policy, real_array, require
from dslc.solvers.solution import Solution, read_points

FORMAT = 1
_NUMERIC_DETAILS = ("accurate_until", "horizon")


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
    result, problem = solution.result, solution.problem

    def record(kept: Keep) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "start": [problem.start_time, kept(problem.start)],
            "summary": solution.to_dict(),
            "control": kept(result.control),
            "region": kept(result.region),
            "policy": result.policy and policy_record(result.policy(), problem, kept),
        }

    return packed(solution.model, record)


def load(path: str | os.PathLike[str]) -> Solution:
    return from_bytes(read_archive(path), str(path))


def from_bytes(content: bytes, name: str = "this") -> Solution:
    hint = "`dslc solve MODEL --out FILE.npz` writes one"
    damaged = ModelError(f"{name} is not a saved solution, or is damaged", hint=hint)
    return unpacked(content, name, ("format", FORMAT), _solution, damaged)


def _solution(model: Model, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Solution:
    problem = normalise(model)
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
