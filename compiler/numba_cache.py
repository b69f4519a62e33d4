"""Keeps numba's machine code in dslc's own cache.

numba's cache raises on a damaged file or a full disk, runs whatever bytes it finds, and lets two
processes overwrite each other's entries.
"""

from __future__ import annotations

import hashlib
import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from dslc.dsl import cache


def cached_on_disk(dispatcher: Any) -> Any:
    """For a function from `njit` that calls nothing outside its own file."""
    dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher


class _Cache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        source = hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).hexdigest()
        self.source = f"numba {numba.__version__} {sys.version} {source}"
        self.name = function.__qualname__

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        payload = cache.read(self._key(signature, context.codegen()), self.source)
        return payload and compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses hold in one process only
            payload = serialize.dumps(result._reduce())
            cache.write(self._key(signature, result.codegen), payload, self.source)

    def _key(self, signature: Any, codegen: Any) -> str:
        return f"{self.name} {signature} {codegen.magic_tuple()}"
