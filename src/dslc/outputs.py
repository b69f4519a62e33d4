"""Writes files whose names dslc chose, without harm to the user's own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from dslc.dsl.errors import ModelError
from dslc.solvers.storage import replacing

# One of these is near the top of each export, file of test vectors and report.
_MARKS = (b"dslc export", b"mode,t,", b"dslc report")


def refuse_others(paths: Iterable[Path], chosen: Path | None) -> None:
    """Only the file that the user named may be replaced whatever it holds."""
    for path in paths:
        if path != chosen and path.is_file() and not _is_ours(path):
            hint = "move it, or give another name with `--out`"
            raise ModelError(f"{path} is not from dslc, and would be overwritten", hint=hint)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """All are drafted before any is replaced."""
    with contextlib.ExitStack() as drafts:
        for path, content in contents.items():
            file = drafts.enter_context(replacing(path))
            file.write(content)
            file.flush()


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        top = file.read(128)
        return not top or any(mark in top for mark in _MARKS)
    return False
