"""Random numbers as a function of seed, path, step and draw.

The bits come from Philox4x32-7, which passes BigCrush (Salmon, Moraes, Dror and Shaw, 2011). One
block makes four normals or two uniforms. They go to different paths, so that none is wasted
however few draws a step needs. A Box-Muller pair takes 40 bits for its radius, which reaches
7.5 sigma, and 24 for its angle.
"""

import math
from collections.abc import Callable, Sequence

from dslc.compiler.native.elementary import log_of_normal, small_sincos
from dslc.compiler.native.frame import PATH_GROUP
from dslc.compiler.native.ir import INTEGER, POINTER, Code, Module, Value, bits_of

_ROUNDS = 7
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 2**32 - 1
# The same on every host, so that a seed means the same everywhere.
_WIDTH = PATH_GROUP // 4


def philox(counter: Sequence[Value], seed: Value, rounds: int = _ROUNDS) -> tuple[Value, Value]:
    """The block as two 64-bit words. Only the low half of each counter word counts."""
    a, b, c, d = counter
    for k in range(rounds):
        keys = [
            (key + k * step).splat(a.width)
            for key, step in zip((seed, seed >> 32), _KEY_STEPS, strict=True)
        ]
        first, second = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second, (first >> 32) ^ d ^ keys[1], first
    return (a & _LOW) | (b << 32), (c & _LOW) | (d << 32)


def _unit_interval(mantissa: Value, bits: int) -> Value:
    """The midpoint of one of 2^bits equal cells of (0, 1), from a mantissa's top bits."""
    return (mantissa | bits_of(1.0)).from_bits() - (1 - 2.0 ** -(bits + 1))


def _uniforms(word: Value) -> list[Value]:
    return [_unit_interval(word >> 12, 52)]


def _normals(word: Value) -> list[Value]:
    """An angle within π / 4 of zero, then a reflection and a swap to cover the circle."""
    uniform = _unit_interval((word >> 12) & ((2**40 - 1) << 12), 40)
    radius = (log_of_normal(uniform) * -2.0).intrinsic("sqrt")
    radius = (radius.bits() ^ (word << 63)).from_bits()
    turn = _unit_interval((word << 28) & ((2**22 - 1) << 30), 22)
    sine, cosine = small_sincos(turn.fma(math.pi / 2, -math.pi / 4))
    swap = (word & 2).differs(0)
    return [radius * cosine.unless(swap, sine), radius * sine.unless(swap, cosine)]


def _emit_filler(
    module: Module, name: str, kind: int, per_block: int, convert: Callable[[Value], list[Value]]
) -> Code:
    code = module.function(name, [POINTER, *[INTEGER] * 5])
    target, count, seed, first_path, step, draw = code.parameters
    with code.loop(count, per_block * _WIDTH) as start:
        block = (first_path + start) >> int(math.log2(per_block))
        blocks = block.splat(_WIDTH) + code.lane_numbers(_WIDTH)
        rest = (step, draw, ((block >> 32) << 1) | kind)
        words = philox([blocks, *(part.splat(_WIDTH) for part in rest)], seed)
        for k, numbers in enumerate(numbers for word in words for numbers in convert(word)):
            target.offset(start + k * _WIDTH).store(numbers)
    return code


def emit_fillers(module: Module) -> tuple[Code, Code]:
    """`fill(target, count, seed, first_path, step, draw)` for normals and for uniforms.

    `first_path` is a multiple of `PATH_GROUP`, and `count` is rounded up to at most the next.
    """
    normals = _emit_filler(module, "normals", 0, 4, _normals)
    return normals, _emit_filler(module, "uniforms", 1, 2, _uniforms)
