"""The file that saved solutions and agents share: a model, a JSON header, and plain arrays."""

from __future__ import annotations

import io
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dslc.dsl.build import build_model
from dslc.dsl.errors import ModelError
from dslc.dsl.hints import with_commas_spaced
from dslc.dsl.model import Model
from dslc.dsl.text import make_source
from dslc.solvers.saved_policy import require

Opened = TypeVar("Opened")
Keep = Callable[[Any], str | None]  # stores an array, and gives the name for the header to hold

MOST_INFLATION = 100  # dslc compresses nothing, so this only bounds a file that was packed again
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, tokenize.TokenError),
    *(LookupError, TypeError, ValueError, AttributeError, RuntimeError, OverflowError, MemoryError),
)


def packed(model: Model, record: Callable[[Keep], dict[str, Any]]) -> bytes:
    arrays: dict[str, Any] = {}

    def kept(array: Any) -> str | None:
        if array is not None:
            arrays[f"array{len(arrays)}"] = array
        return None if array is None else f"array{len(arrays) - 1}"

    header = {
        "name": Path(model.source.name).name,
        "text": model.source.text,
        "settings": {name: kept(value) for name, value in model.settings.items()},
        "tables": {name: kept(value) for name, value in model.tables.items()},
        **record(kept),
    }
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return file.getvalue()


def read_archive(path: str | os.PathLike[str]) -> bytes:
    """Nothing, if it is some other kind of file."""
    try:
        with Path(path).open("rb") as file:
            return file.read() if file.peek(2).startswith(b"PK") else b""
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None


def unpacked(
    content: bytes,
    name: str,
    version: tuple[str, int],
    read: Callable[[Model, Mapping[str, Any], Mapping[str, Any]], Opened],
    damaged: ModelError,
) -> Opened:
    """`version` is the header's key for the format, and the latest that `read` knows."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as file:
            assert file.zip
            size = sum(entry.file_size for entry in file.zip.infolist())
            require(size <= MOST_INFLATION * len(content))
            header = json.loads(file["header"].tobytes())
            if header[version[0]] <= version[1]:
                arrays = dict(file)
                require(all(array.dtype.kind in "biuf" for array in arrays.values()))
                return read(_model(header, arrays), header, arrays)
    except _DAMAGE:
        raise damaged from None
    raise ModelError(f"{name} was saved by a newer dslc", hint="upgrade dslc to open it")


def _model(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Model:
    settings, tables = (
        {n: arrays[key] for n, key in header[k].items()} for k in ("settings", "tables")
    )
    require(isinstance(header["name"], str) and all(t.ndim <= 2 for t in tables.values()))
    # The first release read `[1,02]` as two numbers, and its files must go on meaning that.
    source = make_source(header["name"], with_commas_spaced(header["text"]))
    return build_model(source, tables.__getitem__, settings)
