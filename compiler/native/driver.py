"""The loops around every kernel's body, as the LLVM function `entry(frame)`, compiled once.

The inner loop is cut into chunks. For each, the driver points the body at its arguments: in
place where it can, or else in a staging area that it fills before and empties after.
"""

from dslc.compiler.native.draws import emit_fillers
from dslc.compiler.native.frame import PATH_GROUP, Access, Header, Slot, pointer, word
from dslc.compiler.native.functions import emit_functions
from dslc.compiler.native.ir import INTEGER, POINTER, REAL, Module, Value


def emit_driver(register_width: int) -> Module:
    module = Module()
    emit_functions(module, register_width)
    chunk = _Chunk(module, register_width).write()
    code = module.function("entry", [POINTER], exported=True)
    (frame,) = code.parameters
    count, most = word(frame, Header.COUNT), word(frame, Header.CHUNK)
    whole = count & ~(word(frame, Header.WIDTH) - 1)
    with (
        code.loop(word(frame, Header.BLOCKS)) as block,
        code.loop(word(frame, Header.STEPS)) as step,
    ):
        with code.loop(whole, most) as start:
            code.call(chunk, frame, block, step, start, (whole - start).at_most(most))
        with code.when(whole < count):
            code.call(chunk, frame, block, step, whole, count - whole)
    return module


class _Chunk:
    """Writes the function that runs `count` iterations of the inner loop from `start`."""

    def __init__(self, module: Module, tile: int) -> None:
        self.copy, self.fillers = _emit_copy(module, tile), emit_fillers(module)
        self.code = module.function("chunk", [POINTER, *[INTEGER] * 4])
        self.frame, self.block, self.step, self.start, self.count = self.code.parameters
        self.partial = self.count < word(self.frame, Header.WIDTH)

    def write(self) -> str:
        code, frame = self.code, self.frame
        inputs_end, slots_end = word(frame, Header.INPUTS_END), word(frame, Header.SLOTS_END)
        with code.loop(slots_end, len(Slot), len(Header)) as position:
            self._prepare(frame.offset(position), is_input=position < inputs_end)
        code.call(pointer(frame, Header.BODY), frame, self.count)
        with code.loop(slots_end, len(Slot), inputs_end) as position:
            slot = frame.offset(position)
            with code.when(self._is_staged(slot)):
                self._transfer(slot, inwards=False)
        return code.name

    def _prepare(self, slot: Value, is_input: Value) -> None:
        code, staged = self.code, self._is_staged(slot)
        self._point(slot, self._in_array(slot), Slot.ELEMENT_STRIDE)
        with code.when(staged):
            self._point(slot, pointer(slot, Slot.STAGE), Slot.PITCH)
            with code.when(is_input):
                self._transfer(slot, inwards=True)
        for access, filler in zip((Access.NORMAL, Access.UNIFORM), self.fillers, strict=True):
            with code.when(word(slot, Slot.ACCESS).equals(access)):
                self._draw(slot, filler)

    def _is_staged(self, slot: Value) -> Value:
        access = word(slot, Slot.ACCESS)
        return access.equals(Access.STAGED) | (access.equals(Access.COLUMNS) & self.partial)

    def _in_array(self, slot: Value) -> Value:
        row = self.block * word(slot, Slot.BLOCK_STRIDE) + self.step * word(slot, Slot.STEP_STRIDE)
        return pointer(slot, Slot.BASE).offset(row + self.start * word(slot, Slot.LANE_STRIDE))

    def _point(self, slot: Value, address: Value, spacing: Slot) -> None:
        slot.offset(Slot.ADDRESS).store(address)
        slot.offset(Slot.SPACING).store(word(slot, spacing))

    def _transfer(self, slot: Value, inwards: bool) -> None:
        """Copy between array and stage, ordering the axes so that the copy can transpose."""
        array, stage, one = self._in_array(slot), pointer(slot, Slot.STAGE), self.code.constant(1)
        lane, element = word(slot, Slot.LANE_STRIDE), word(slot, Slot.ELEMENT_STRIDE)
        size, pitch = word(slot, Slot.SIZE), word(slot, Slot.PITCH)
        if inwards:
            self.code.call(self.copy, self.count, size, array, lane, element, stage, one, pitch)
        else:
            self.code.call(self.copy, size, self.count, stage, pitch, one, array, element, lane)

    def _draw(self, slot: Value, filler: str) -> None:
        frame, stage = self.frame, pointer(slot, Slot.STAGE)
        path = word(frame, Header.PATH) + self.block * word(frame, Header.COUNT) + self.start
        seed, step = word(frame, Header.SEED), word(frame, Header.STEP) + self.step
        skipped = path & (PATH_GROUP - 1)
        with self.code.loop(word(slot, Slot.SIZE)) as element:
            row, draw = stage.offset(element * word(slot, Slot.PITCH)), word(slot, Slot.BASE)
            needed = self.count + skipped
            self.code.call(filler, row, needed, seed, path - skipped, step, draw + element)
        self._point(slot, stage.offset(skipped), Slot.PITCH)


def _emit_copy(module: Module, tile: int) -> str:
    """Copy a strided matrix; by tiles where the source's rows become the target's columns."""
    matrix = [POINTER, INTEGER, INTEGER]
    code = module.function("copy", [INTEGER, INTEGER, *matrix, *matrix])
    rows, columns, source, source_row, source_column, target, target_row, target_column = (
        code.parameters
    )
    tiled = source_column.equals(1) & target_row.equals(1) & (rows.at_most(columns) > tile - 1)
    with code.when(tiled), code.loop(rows, tile) as i, code.loop(columns, tile) as j:
        # The last tiles overlap their neighbours rather than run over the edge.
        i, j = i.at_most(rows - tile), j.at_most(columns - tile)
        lines = [source.offset((i + k) * source_row + j).load(REAL, tile) for k in range(tile)]
        for k, line in enumerate(_transpose(lines)):
            target.offset((j + k) * target_column + i).store(line)
    with code.when(~tiled), code.loop(rows) as i, code.loop(columns) as j:
        value = source.offset(i * source_row + j * source_column).load(REAL)
        target.offset(i * target_row + j * target_column).store(value)
    return code.name


def _transpose(lines: list[Value]) -> list[Value]:
    size, half = len(lines), len(lines) // 2
    woven = [lane + side for lane in range(size) for side in (0, size)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [a.shuffle(b, part) for a, b in pairs for part in (woven[:size], woven[size:])]
    return lines
