"""The shipped models."""

from __future__ import annotations

from pathlib import Path

from dslc import models
from dslc.dsl.errors import ModelError, closest


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(models.__file__).parent.glob("*.oc"))}


def example(name: str) -> Path:
    name, known = name.removesuffix(".oc"), shipped()
    if name not in known:
        hint = closest(name, known) or "`dslc examples` lists them"
        raise ModelError(f"there is no example `{name}`", hint=hint)
    return known[name]


def summary(path: Path) -> str:
    """The first sentence of the comment at the top."""
    line = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
    return line.partition(". ")[0].removesuffix(".")


def located(path: Path) -> Path:
    """The file, or else the shipped model of that bare name."""
    is_file = path.exists() and not path.is_dir()
    return path if is_file or path.suffix else shipped().get(str(path), path)


def tables(path: Path) -> list[Path]:
    """The shipped tables that a shipped model reads."""
    text = path.read_text(encoding="utf-8")
    return [table for table in path.parent.glob("*.csv") if f'"{table.name}"' in text]
