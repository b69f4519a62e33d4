"""Saved solutions: one `.npz` of plain arrays, never a pickle.

`header` is JSON as UTF-8 bytes. It holds the format's version, the model's text, the result, and
the policy as a list of operations, each naming earlier ones as its arguments. Every other entry is
an array that the header refers to by name. So a file opens without the solver that made it.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dslc.compiler.problem import Problem, normalise
from dslc.dsl import nodes
from dslc.dsl.arrays import ELEMENTWISE, REDUCTIONS
from dslc.dsl.build import build_model
from dslc.dsl.errors import ModelError, Source
from dslc.dsl.nodes import TIME, Node
from dslc.solvers.boundary import rule_spans
from dslc.solvers.interface import Check, Result
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.solution import Solution

FORMAT = 1
_MATRIX_OPERATIONS = ("matmul", "transpose", "stack", "diag", "inv", "chol", "locate", "lookup")
_OPERATIONS = frozenset((*ELEMENTWISE, *REDUCTIONS, *_MATRIX_OPERATIONS))
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        if target.exists() and not target.is_file():  # a device or a pipe is not to be replaced
            with target.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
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
        "policy": result.policy and _written(result.policy(), solution.problem, kept),
    }
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return file.getvalue()


def _written(policy: Policy, problem: Problem, kept: Any) -> dict[str, Any]:
    spans = rule_spans(problem.model)
    variables = [TIME, *(state.symbol for state in problem.states)]
    numbers: dict[Node, int] = {}
    operations: list[list[Any]] = []

    def number(root: Node | None) -> int | None:
        for node in nodes.walk(filter(None, [root]), lambda n: n in numbers or not n.symbols):
            if node in numbers:
                continue
            if node.value is not None:
                entry = node.value.item() if node.size == 1 else kept(node.value)
                operations.append(["number" if node.literal else "param", entry])
            elif node.op == "symbol":
                operations.append(["symbol", variables.index(node)])
            else:
                detail = kept(node.data) if node.op == "gather" else None
                operations.append([node.op, detail, *(numbers[arg] for arg in node.args)])
            numbers[node] = len(numbers)
        return None if root is None else numbers[root]

    modes = [
        {
            "mode": mode,
            "feedback": [number(node) for node in (f.control, f.value, f.gradient)],
            "decisions": [[spans.index(span), number(node)] for span, node in f.decisions.items()],
        }
        for mode, f in policy.modes.items()
    ]
    return {"modes": modes, "operations": operations, "mesh": kept(policy.mesh), "end": policy.end}


def load(path: str | os.PathLike[str]) -> Solution:
    try:
        return from_bytes(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or 'it is damaged'}") from None


def from_bytes(content: bytes, name: str = "this") -> Solution:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] <= FORMAT:
                return _solution(header, dict(arrays))
    except (*_DAMAGE, AttributeError, RuntimeError):
        raise ModelError(f"{name} is not a saved solution, or is damaged") from None
    raise ModelError(f"{name} was saved by a newer dslc", hint="upgrade dslc to open it")


def _solution(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Solution:
    settings, tables = (
        {n: arrays[key] for n, key in header[k].items()} for k in ("settings", "tables")
    )
    model = build_model(Source(header["name"], header["text"]), tables.__getitem__, settings)
    problem = normalise(model).starting(header["start"][0], arrays[header["start"][1]])
    summary, policy = (
        header["summary"],
        header["policy"] and _policy(header["policy"], problem, arrays),
    )
    result = Result(
        status=summary["status"],
        value=None if summary["value"] is None else problem.sign * summary["value"],
        error=summary["error"],
        control=arrays.get(header["control"]),
        policy=(lambda: policy) if policy else None,
        method=summary["method"],
        checks=tuple(
            Check(c["name"], c["error"], c["tolerance"], c["detail"]) for c in summary["checks"]
        ),
        notes=tuple(summary["notes"]),
        details=summary["details"],
        region=arrays.get(header["region"]),
    )
    return Solution(
        problem,
        result,
        summary["solver"],
        summary["reason"],
        summary["seconds"],
        tuple(summary["dropped"]),
    )


def _policy(saved: Mapping[str, Any], problem: Problem, arrays: Mapping[str, Any]) -> Policy:
    variables = [TIME, *(state.symbol for state in problem.states)]
    built: list[Node] = []
    for op, detail, *positions in saved["operations"]:
        args = [built[position] for position in positions]
        data = arrays[detail] if isinstance(detail, str) else detail
        if op in ("number", "param"):
            built.append(nodes.number(data) if op == "number" else nodes.param("saved", data))
        elif op in ("symbol", "named"):
            built.append(variables[data] if op == "symbol" else args[0])
        elif op == "gather":
            built.append(nodes.gather(args[0], data))
        elif op in _OPERATIONS:
            built.append(nodes.apply(op, *args))
        else:
            raise ValueError(op)
    spans, feedbacks = rule_spans(problem.model), {}
    for entry in saved["modes"]:
        control, value, gradient = entry["feedback"]
        optional = (None if position is None else built[position] for position in (value, gradient))
        decisions = {spans[rule]: built[position] for rule, position in entry["decisions"]}
        feedbacks[tuple(entry["mode"])] = Feedback(
            built[control], next(optional), next(optional), decisions
        )
    return Policy(feedbacks, arrays.get(saved["mesh"]), saved.get("end"))
