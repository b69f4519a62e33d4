"""`dslc export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import dslc
from dslc import terminal
from dslc.commands.common import Json, Seed, deliver, option


def command(
    solution: Annotated[Path, typer.Argument(metavar="SOLUTION", help="From `dslc solve --out`.")],
    to: Annotated[str | None, option("--to", "c, the default, or onnx.", "c|onnx")] = None,
    out: Annotated[str | None, option("--out", "The file to write, or a folder.", "FILE")] = None,
    name: Annotated[str | None, option("--name", "What C identifiers start with.", "NAME")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write a policy and its stop rule as C or ONNX, with test vectors."""
    written = dslc.export(solution, to, out, name=name, seed=seed)
    deliver(written, lambda export: terminal.show_rows(export.rows()), as_json, None)
    raise typer.Exit(int(written.status == "failed"))
