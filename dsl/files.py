"""Models from files and from text."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dslc.dsl import limits
from dslc.dsl.build import build_model
from dslc.dsl.errors import ModelError, closest
from dslc.dsl.model import Model
from dslc.dsl.tables import read_table
from dslc.dsl.text import make_source


def load_model(path: Path, settings: Mapping[str, Any]) -> Model:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.MODEL_CHARACTERS + 1)
    except FileNotFoundError:
        near = closest(str(path), map(str, path.parent.glob("*.oc")))
        raise ModelError(f"there is no file {path}", hint=near) from None
    except UnicodeDecodeError:
        raise ModelError(
            f"{path} is not UTF-8 text", hint="a model is a .oc file, saved as UTF-8"
        ) from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    return parse_model(text, settings, str(path), path.parent)


def parse_model(
    text: str, settings: Mapping[str, Any], name: str = "<text>", folder: Path = Path()
) -> Model:
    """`load` in the text is relative to `folder`."""
    source = make_source(name, text)
    return build_model(
        source, lambda table: read_table(folder / table.replace("\\", "/")), settings
    )
