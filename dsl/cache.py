"""The disk cache. It only ever saves time: whatever goes wrong here counts as a miss."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

SIZE_LIMIT = 256 * 2**20
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, kept under the key until the project's source changes."""
    if (payload := read(key)) is None:
        write(key, payload := make())
    return payload


def read(key: str, source: str | None = None) -> bytes | None:
    """`source` names all the code that the entry depends on, if that is not the project's."""
    path = _path(key, source)
    try:
        with path.open("rb") as file:
            # The contents will be run, so another user's file is not to be trusted.
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            checksum, payload = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, payload):
        return None
    with suppress(OSError):
        os.utime(path)
    return payload


def write(key: str, payload: bytes, source: str | None = None) -> None:
    path = _path(key, source)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # With the same suffix, what a crash leaves behind is evicted like any entry.
        descriptor, draft = tempfile.mkstemp(path.suffix, dir=path.parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(path, payload) + payload)
        Path(draft).replace(path)
        # A sweep reads the whole folder, so small entries pay for one only now and then.
        if int(path.stem[:4], 16) / 16**4 < 16 * (len(payload) + 2**16) / SIZE_LIMIT:
            _evict_least_recently_used(path.parent, path.suffix)


def _evict_least_recently_used(folder: Path, suffix: str) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{suffix}")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > SIZE_LIMIT:
            with suppress(OSError):
                path.unlink()


def _path(key: str, source: str | None = None) -> Path:
    folder = os.environ.get("DSLC_CACHE") or platformdirs.user_cache_dir("dslc")
    name = hashlib.sha256(f"{source or _source_hash()}\n{key}".encode()).hexdigest()
    return Path(folder, "compiled", f"{name}.bin")


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


@cache
def _source_hash() -> str:
    """Any edit to the project may change what a key's function computes."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in ("dsl", "compiler", "solvers"):
        for path in sorted((root / package).rglob("*")):
            if path.suffix in (".py", ".lark"):
                with suppress(OSError):
                    digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
