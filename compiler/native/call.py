"""A kernel bound to arrays: checked once, then cheap to run."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.native.frame import PATH_GROUP, RANDOM_ROLES, Access, Header, Role, slot_start
from dslc.compiler.native.machine import Loaded

Array = NDArray[np.float64]

_LOOPS = 3
_LINE = 8  # doubles in a cache line
_STAGING_BUDGET = 2048  # doubles; well inside the first-level cache


@dataclass(frozen=True)
class Routine:
    """A compiled body and what a caller must know about it."""

    body: Loaded
    driver: Callable[[ctypes.c_void_p], None]
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]
    roles: tuple[Role, ...]
    width: int
    work_size: int
    needs_table: bool


class _Argument(NamedTuple):
    """The leading fields of a `Slot`."""

    access: Access
    size: int
    base: int
    block_stride: int = 0
    step_stride: int = 0
    lane_stride: int = 0
    element_stride: int = 0


class Call:
    """Runs its loops when called. It owns scratch memory, so it serves one thread at a time."""

    def __init__(
        self,
        routine: Routine,
        counts: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        table: Array | None,
    ) -> None:
        if len(counts) > _LOOPS or min(counts, default=0) < 0:
            raise ValueError(f"expected up to {_LOOPS} counts, none negative, not {counts}")
        arguments = _describe_arguments(routine, tuple(counts), inputs, outputs)
        blocks, steps, count = [*[1] * _LOOPS, *counts][-_LOOPS:]
        chunk = _chunk_length(routine.width, count, arguments)
        pitches = [_pitch(argument.access, routine.width, chunk) for argument in arguments]
        rooms = [argument.size * pitch for argument, pitch in zip(arguments, pitches, strict=True)]
        scratch = np.zeros(routine.work_size + sum(rooms) + _LINE)
        work = -(-scratch.ctypes.data // (8 * _LINE)) * 8 * _LINE
        words = [0, 0, 0, blocks, steps, count, routine.body.address, routine.width, chunk]
        words += [slot_start(len(routine.roles)), slot_start(len(arguments)), work]
        words += _describe_table(table) if routine.needs_table else (0, 0)
        stage = work + 8 * routine.work_size
        for argument, pitch, room in zip(arguments, pitches, rooms, strict=True):
            words += [*argument, stage, pitch, 0, 0]
            stage += 8 * room
        self._frame = np.array(words, dtype=np.int64)
        self._address = ctypes.c_void_p(self._frame.ctypes.data)
        self._driver, self._most = routine.driver, count
        self._kept_alive = (routine, scratch, table, *inputs, *outputs)

    def __call__(self) -> None:
        self._driver(self._address)

    def shorten(self, count: int) -> None:
        """Run only this many iterations of the innermost loop, at most those that were bound."""
        if not 0 <= count <= self._most:
            raise ValueError(f"the count must lie in 0..{self._most}, not {count}")
        self._frame[Header.COUNT] = count

    def seek(self, seed: int, path: int = 0, step: int = 0) -> None:
        """Choose the seed of the random inputs, and the first path and step of the loops."""
        if not (0 <= seed < 2**64 and 0 <= path < 2**62 and 0 <= step < 2**32):
            raise ValueError(f"seed {seed}, path {path} or step {step} is out of range")
        frame = self._frame.view(np.uint64)
        frame[Header.SEED], frame[Header.PATH], frame[Header.STEP] = seed, path, step


def _describe_arguments(
    routine: Routine, counts: tuple[int, ...], inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[_Argument]:
    expected = sum(role not in RANDOM_ROLES for role in routine.roles), len(routine.output_sizes)
    if (len(inputs), len(outputs)) != expected:
        raise ValueError(
            f"expected {expected[0]} input and {expected[1]} output arrays, "
            f"not {len(inputs)} and {len(outputs)}"
        )
    arrays, drawn = iter([*inputs, *outputs]), dict.fromkeys(RANDOM_ROLES, 0)
    arguments, lanes = [], routine.width > 1
    for k, (role, size) in enumerate(zip(routine.roles, routine.input_sizes, strict=True)):
        if role in RANDOM_ROLES:
            arguments.append(_Argument(Access[role.upper()], size, drawn[role]))
            drawn[role] += size
            continue
        varying = lanes and role == "varying"
        arguments.append(_describe(f"input {k}", next(arrays), counts, size, varying))
        if role == "shared" and arguments[-1].lane_stride:
            raise ValueError(f"input {k} is shared, but its array differs from lane to lane")
    for k, (array, size) in enumerate(zip(arrays, routine.output_sizes, strict=True)):
        arguments.append(_describe(f"output {k}", array, counts, size, lanes))
        if not array.flags.writeable:
            raise ValueError(f"output {k} is read-only")
        if lanes and array.size and counts and counts[-1] > 1 and not arguments[-1].lane_stride:
            raise ValueError(f"output {k} needs a separate place for each lane")
    return arguments


def _describe(
    name: str, array: Array, counts: tuple[int, ...], size: int, varying: bool
) -> _Argument:
    _check_doubles(name, array)
    shape, wanted = array.shape, (*counts, size)
    if not 0 < len(shape) <= len(wanted) or shape[-1] != size:
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {wanted}")
    strides = [0] * (_LOOPS + 1)
    for axis in range(-len(shape), 0):
        if shape[axis] not in (1, wanted[axis]):
            raise ValueError(f"{name} has shape {shape}, which does not broadcast to {wanted}")
        if shape[axis] > 1 and array.size:
            strides[axis] = array.strides[axis] // 8
    if varying:
        access = Access.COLUMNS if strides[-2] == 1 else Access.STAGED
    elif size > 1 and array.size and strides[-1] != 1:
        raise ValueError(f"the last axis of {name} must be contiguous")
    else:
        access = Access.DIRECT
    return _Argument(access, size, array.ctypes.data, *strides)


def _describe_table(table: Array | None) -> tuple[int, int]:
    if table is None:
        raise ValueError("this kernel peeks, so it needs a table")
    _check_doubles("the table", table)
    if table.ndim != 1 or not table.size or not table.flags.c_contiguous:
        raise ValueError("the table must be flat, contiguous and not empty")
    return table.ctypes.data, table.size - 1


def _check_doubles(name: str, array: Array) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != np.float64 or not array.flags.aligned:
        raise TypeError(f"{name} must be an aligned float64 array")


def _chunk_length(width: int, count: int, arguments: Sequence[_Argument]) -> int:
    """As many whole groups of lanes as keep the staged arguments in cache."""
    needed = max(-(-count // width), 1) * width
    staged = sum(argument.size for argument in arguments if argument.access >= Access.STAGED)
    if not staged:
        return needed
    unit = PATH_GROUP if any(argument.access >= Access.NORMAL for argument in arguments) else width
    return min(needed, max(_STAGING_BUDGET // staged // unit, 1) * unit)


def _pitch(access: Access, width: int, chunk: int) -> int:
    if access >= Access.NORMAL:
        # A chunk may start anywhere in a group of paths; the odd line spreads rows over the cache.
        return (chunk // PATH_GROUP + 2) * PATH_GROUP + _LINE
    return {Access.DIRECT: 0, Access.COLUMNS: width, Access.STAGED: chunk}[access]
