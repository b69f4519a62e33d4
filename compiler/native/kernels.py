"""From a key to a kernel: the memory cache, then the disk cache, then the compiler."""

import ctypes
import gc
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from dslc.compiler.native import machine
from dslc.compiler.native.body import emit_body
from dslc.compiler.native.call import Array, Call, Routine
from dslc.compiler.native.driver import emit_driver
from dslc.compiler.native.frame import ROLES, Role
from dslc.compiler.native.plan import plan_program
from dslc.compiler.native.program import read_program
from dslc.dsl.cache import cached

_MOST_LOADED = 512
_loaded: dict[str, "Kernel"] = {}
# Re-entrant, since a `build` may ask for another kernel.
_lock = threading.RLock()


class Entry(NamedTuple):
    header: dict[str, Any]
    object_code: bytes


class Kernel:
    """A compiled function, ready to be bound to arrays."""

    def __init__(self, entry: Entry) -> None:
        header = entry.header
        self.metadata: Any = header["metadata"]
        self.input_sizes: tuple[int, ...] = tuple(header["input_sizes"])
        self.output_sizes: tuple[int, ...] = tuple(header["output_sizes"])
        self._routine = Routine(
            machine.load(entry.object_code, _driver()),
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_driver().address),
            self.input_sizes,
            self.output_sizes,
            tuple(header["roles"]),
            header["width"],
            header["work_size"],
            header["needs_table"],
        )

    def bind(
        self,
        counts: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        table: Array | None = None,
    ) -> Call:
        """Fix the loops and their arrays, each of which broadcasts to `(*counts, size)`."""
        return Call(self._routine, counts, inputs, outputs, table)


def kernel(key: str, build: Callable[[], Any], lanes: Sequence[Role] | None = None) -> Kernel:
    """The kernel for `key`: scalar, or in SIMD lanes given the role of each input."""
    name = json.dumps([key, lanes])
    with _lock:
        found = _loaded.pop(name, None) or Kernel(_stored(name, lambda: _compile(build(), lanes)))
        _loaded[name] = found
        if len(_loaded) > _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
        return found


def _stored(name: str, make: Callable[[], Entry]) -> Entry:
    def packed() -> bytes:
        entry = make()
        return json.dumps(entry.header).encode() + b"\n" + entry.object_code

    header, _, code = cached(f"{machine.describe_host()}\n{name}", packed).partition(b"\n")
    return Entry(json.loads(header), code)


@cache
def _driver() -> machine.Loaded:
    def make() -> Entry:
        return Entry({}, machine.assemble(emit_driver(machine.register_width())))

    return machine.load(_stored("driver", make).object_code)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Scanning the compiler's many small records would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def _compile(built: Any, lanes: Sequence[Role] | None) -> Entry:
    function, metadata = built if isinstance(built, tuple) else (built, None)
    program = read_program(function)
    roles: Sequence[Role] = ["varying"] * len(program.input_sizes) if lanes is None else lanes
    if len(roles) != len(program.input_sizes) or not set(roles) <= set(ROLES):
        raise ValueError(f"each of {len(program.input_sizes)} inputs needs a role from {ROLES}")
    plan = plan_program(program.instructions, 1 if lanes is None else machine.register_width())
    object_code = machine.assemble(emit_body(program.instructions, roles, plan))
    header = {
        "metadata": metadata,
        "input_sizes": program.input_sizes,
        "output_sizes": program.output_sizes,
        "roles": roles,
        "width": plan.width,
        "work_size": plan.work_size,
        "needs_table": any(step.operation == "peek" for step in program.instructions),
    }
    return Entry(header, object_code)
