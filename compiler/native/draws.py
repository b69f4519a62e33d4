"""Random numbers as a function of seed, path, step and draw.

The bits come from Philox4x32-7, which passes BigCrush (Salmon, Moraes, Dror and Shaw, 2011). One
block makes four normals or two uniforms. They go to different paths, so that none is wasted
however few draws a step needs. A Box-Muller pair takes 24 bits for its angle and 40 of its own for
its radius, which is faithful out to 7.4 sigma. The transform is good to 1e-9, far finer than the
angles are spaced.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from dslc.compiler.native.elementary import log_series, split_normal, trigonometric_series
from dslc.compiler.native.frame import PATH_GROUP
from dslc.compiler.native.ir import INTEGER, POINTER, Module, Value, bits_of
from dslc.compiler.native.polynomials import polynomial

_ROUNDS = 7
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_TICK_BITS = 23  # a quarter turn in ticks
_LOW = 2**32 - 1
# The same on every host, so that a seed means the same everywhere.
_WIDTH = PATH_GROUP // 4


def _philox(counter: Sequence[Value], seed: Value) -> tuple[Value, Value]:
    """The block as two 64-bit words. Only the low half of each counter word counts."""
    a, b, c, d = counter
    halves = list(zip((seed, seed >> 32), _KEY_STEPS, strict=True))
    for k in range(_ROUNDS):
        left, right = ((half + k * step).splat(_WIDTH) for half, step in halves)
        first, second = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        if k < _ROUNDS - 1:  # the last round's words are packed instead
            a, b, c, d = (second >> 32) ^ b ^ left, second, (first >> 32) ^ d ^ right, first
    return second ^ ((b ^ left) << 32), first ^ ((d ^ right) << 32)


def _uniforms(word: Value) -> list[Value]:
    """The midpoint of one of 2^52 equal cells of (0, 1)."""
    return [((word >> 12) | bits_of(1.0)).from_bits() - (1 - 2.0**-53)]


def _normals(word: Value) -> list[Value]:
    """An angle within π / 4 of zero, then a reflection and a swap to cover the circle."""
    radius_series, sine_series, cosine_series = _box_muller_series()
    exponent, mantissa = split_normal(*_uniforms(word))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    radius = exponent.fma(-2 * math.log(2), s * polynomial(s * s, radius_series)).intrinsic("sqrt")
    radius = (radius.bits() ^ ((word << (63 - _TICK_BITS)) & bits_of(-0.0))).from_bits()
    # Odd numbers of ticks, so that the angles are symmetric about zero and never on an axis.
    ticks = ((word & (2**_TICK_BITS - 2)) | (bits_of(2.0**52) + 1)).from_bits()
    ticks = ticks - (2.0**52 + 2 ** (_TICK_BITS - 1))
    square = ticks * ticks
    sine, cosine = ticks * polynomial(square, sine_series), polynomial(square, cosine_series)
    swap = (word & 1).differs(0)
    return [radius * cosine.unless(swap, sine), radius * sine.unless(swap, cosine)]


@cache
def _box_muller_series() -> tuple[list[float], list[float], list[float]]:
    """-4 atanh(s) / s in s², then sin(angle) / ticks and cos(angle) in ticks²."""
    tick = math.pi / 2 / 2**_TICK_BITS
    sine = [c * tick ** (2 * n + 1) for n, c in enumerate([1.0, *trigonometric_series(3, 4)])]
    cosine = [c * tick ** (2 * n) for n, c in enumerate([1.0, *trigonometric_series(2, 4)])]
    return [-2 * c for c in (2.0, *log_series(4))], sine, cosine


def _emit_filler(
    module: Module, name: str, kind: int, per_block: int, convert: Callable[[Value], list[Value]]
) -> str:
    code = module.function(name, [POINTER, *[INTEGER] * 5])
    target, count, seed, first_path, step, draw = code.parameters
    with code.loop(count, per_block * _WIDTH) as start:
        block = (first_path + start) >> int(math.log2(per_block))
        blocks = block.splat(_WIDTH) + code.lane_numbers(_WIDTH)
        rest = (step, draw, ((block >> 32) << 1) | kind)
        words = _philox([blocks, *(part.splat(_WIDTH) for part in rest)], seed)
        for k, numbers in enumerate(numbers for word in words for numbers in convert(word)):
            target.offset(start + k * _WIDTH).store(numbers)
    return code.name


def emit_fillers(module: Module) -> tuple[str, str]:
    """`fill(target, count, seed, first_path, step, draw)` for normals and for uniforms.

    `first_path` is a multiple of `PATH_GROUP`, and `count` is rounded up to at most the next.
    """
    normals = _emit_filler(module, "normals", 0, 4, _normals)
    return normals, _emit_filler(module, "uniforms", 1, 2, _uniforms)
