"""The block of 64-bit words through which Python, the driver and a kernel's body talk.

It is a `Header` followed by one `Slot` for each argument, inputs first. Strides count doubles.
"""

from enum import IntEnum
from typing import Literal, get_args

from dslc.compiler.native.ir import INTEGER, POINTER, Value

Role = Literal["varying", "shared", "normal", "uniform"]
ROLES: tuple[Role, ...] = get_args(Role)
RANDOM_ROLES: tuple[Role, ...] = ("normal", "uniform")

# Random numbers are made for aligned runs of this many paths.
PATH_GROUP = 64


class Header(IntEnum):
    SEED = 0
    PATH = 1
    STEP = 2
    BLOCKS = 3
    STEPS = 4
    COUNT = 5
    BODY = 6
    WIDTH = 7
    CHUNK = 8  # the most iterations that one call of the body may run
    INPUTS_END = 9
    SLOTS_END = 10
    WORK = 11
    TABLE = 12
    TABLE_LAST = 13


class Slot(IntEnum):
    ACCESS = 0
    SIZE = 1
    BASE = 2  # for random inputs, the number of the first draw
    BLOCK_STRIDE = 3
    STEP_STRIDE = 4
    LANE_STRIDE = 5
    ELEMENT_STRIDE = 6
    STAGE = 7  # room for one chunk, element by element
    PITCH = 8  # the element stride in that room
    ADDRESS = 9  # where the body finds the current chunk; set by the driver
    SPACING = 10  # and its element stride there


class Access(IntEnum):
    """How the driver brings an argument to the body."""

    DIRECT = 0
    COLUMNS = 1  # direct, but for a last, partial group of lanes
    STAGED = 2
    NORMAL = 3
    UNIFORM = 4


def slot_start(argument: int) -> int:
    return len(Header) + argument * len(Slot)


def word(record: Value, field: int) -> Value:
    return record.offset(field).load(INTEGER)


def pointer(record: Value, field: int) -> Value:
    return record.offset(field).load(POINTER)
