"""`export`: a solution's policy and stop rule, to run without Python."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dslc import api, outputs
from dslc.arguments import FilePath, given_accuracy
from dslc.dsl.display import Rows, rows_html
from dslc.dsl.errors import ModelError, require_extra
from dslc.exports.controller import Controller, controller
from dslc.exports.description import interface
from dslc.exports.vectors import Vectors, vectors
from dslc.solvers.solution import Solution
from dslc.solvers.summary import listed

TARGETS = {".c": "c", ".h": "c", ".onnx": "onnx"}


@dataclass(frozen=True)
class Export:
    to: str
    files: tuple[Path, ...]  # the code first, and the test vectors last
    status: str  # of the solution
    facts: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        files = [str(path) for path in self.files]
        return {"to": self.to, "files": files, "status": self.status, **self.facts}

    def rows(self) -> Rows:
        facts = self.facts
        yield "wrote", [str(path) for path in self.files]
        yield "x", [listed(facts["states"])]
        yield "u", [listed(facts["controls"]) or "none"]
        yield "stop", [f"{i}: {rule}" for i, rule in enumerate(facts["rules"], 1)]
        if self.to == "c":
            constants, stack = facts["constant_bytes"], facts["stack_bytes"]
            yield "call", [f"{facts['name']}_policy(t, x, u)"]
            yield "needs", [f"{constants:,} bytes of constants, {stack:,} of stack"]

    def _repr_html_(self) -> str:
        return rows_html(self.rows())


def export(
    solution: Solution | FilePath,
    to: str | None = None,
    out: FilePath | None = None,
    *,
    name: str | None = None,
    seed: int = 0,
) -> Export:
    """Write the policy and stop rule as "c" (NAME.c, NAME.h) or "onnx", with test vectors.

    `out` is a file or a folder; by default the files are named after the solution, in the working
    folder. `to` defaults to what the suffix of `out` says, or else C. `name` starts every C
    identifier, and defaults to the file's name.
    """
    given_accuracy(1.0, None, seed, "cpu")
    to = _target(to, out)
    solution, stem = _given_solution(solution)
    path = _main_path(out, stem, to)
    guarded = controller(solution)
    tests = vectors(guarded, seed)
    contents, facts = _as_c(guarded, tests, path, name) if to == "c" else _as_onnx(guarded, path)
    contents[path.with_name(f"{path.stem}_vectors.csv")] = tests.to_csv().encode()
    outputs.refuse_others(contents, chosen=None if out is None else Path(out))
    outputs.write_together(contents)
    if solution.status == "failed":
        reason = " ".join(solution.notes[:1])
        warnings.warn(f"the exported policy is that of a failed solve: {reason}", stacklevel=2)
    facts |= interface(guarded) | {"vectors": len(tests.rows)}
    return Export(to, tuple(contents), solution.status, facts)


def _target(to: str | None, out: FilePath | None) -> str:
    implied = TARGETS.get(Path(out or "").suffix.lower())
    target = str(to or implied or "c").lower()
    if target not in TARGETS.values():
        raise ModelError(f"a policy is exported to c or onnx, not to `{to}`")
    if implied not in (None, target):
        raise ModelError(f"{out} is no name for a file of {target.upper()}")
    if target == "onnx":
        require_extra("onnx", "onnx", "writing ONNX")
    return target


def _given_solution(given: Solution | FilePath) -> tuple[Solution, str]:
    if isinstance(given, Solution):
        return given, Path(given.model.source.name.replace("<text>", "policy")).stem
    if not isinstance(given, str | os.PathLike) or Path(given).suffix == ".oc":
        hint = "solve the model first: `dslc solve MODEL --out FILE.npz`, or `dslc.solve`"
        raise ModelError("what is exported is a solution", hint=hint)
    return api.load_solution(given), Path(given).stem


def _main_path(out: FilePath | None, stem: str, to: str) -> Path:
    path = Path(out or "")
    if path.is_dir() or str(out).endswith("/"):
        return path / f"{stem}.{to}"
    known = path.suffix.lower() in TARGETS
    return path.with_suffix(f".{to}") if known else path.with_name(f"{path.name}.{to}")


def _as_c(
    guarded: Controller, tests: Vectors, path: Path, name: str | None
) -> tuple[dict[Path, bytes], dict[str, Any]]:
    from dslc.exports.c_files import c_files

    header = path.with_suffix(".h")
    if not header.name.isprintable() or re.search(r"""["'\\]|\?\?""", header.name):
        raise ModelError(f"C cannot include a file named {header.name!r}", hint="give `--out`")
    name = _identifier(path.stem) if name is None else name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ModelError(
            f"`{name}` is not a C name", hint="use a letter, then letters, digits or _"
        )
    files = c_files(guarded, tests, name, header.name)
    facts = {"name": name, "constant_bytes": files.constant_bytes, "stack_bytes": files.stack_bytes}
    return {path: files.source.encode(), header: files.header.encode()}, facts


def _identifier(stem: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def _as_onnx(guarded: Controller, path: Path) -> tuple[dict[Path, bytes], dict[str, Any]]:
    from dslc.exports.onnx_file import onnx_file

    return {path: onnx_file(guarded)}, {}
