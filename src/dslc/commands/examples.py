"""`dslc examples`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from dslc import examples, terminal
from dslc.commands.common import (
    Json,
    json_text,
    option,
    write,
)


def command(
    name: Annotated[str | None, typer.Argument(help="The model to print.")] = None,
    out: Annotated[Path | None, option("--out", "Copy it here, with its tables.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """List the shipped models, or print one."""
    if name is None:
        listed = {name: examples.summary(path) for name, path in examples.shipped().items()}
        lines = (f"{name:22}{summary}" for name, summary in listed.items())
        print(json_text({"examples": listed}) if as_json else "\n".join(lines))
        return
    path = examples.example(name)
    text = path.read_text(encoding="utf-8")
    print(json_text({"name": path.stem, "text": text}) if as_json else text.rstrip("\n"))
    write(out, text)
    for table in examples.tables(path):
        if out is None:
            terminal.say(f"It reads {table.name}, which --out FILE copies along with it.")
        elif not (out.parent / table.name).exists():
            write(out.parent / table.name, table.read_text(encoding="utf-8"))
