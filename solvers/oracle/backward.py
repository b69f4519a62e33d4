"""Integrates an oracle's differential equations back from the horizon, and keeps the result as
polynomials in time."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dslc.dsl.arrays import Array

FINE, COARSE = 1e-12, 1e-9  # relative tolerances; the two answers' difference is the error bar
DEGREE = 9
FIT_TOLERANCE = 1e-9
STEPS_HELD = 64  # dense output is merged into polynomials this often, which bounds the memory
MOST_IMPLICIT_UNKNOWNS = 1_500  # beyond this a dense Jacobian costs more than small explicit steps
MOST_STEPS = 50_000
OVERFLOWING = 1e140  # a solution this large has squares that a float barely holds

_PLACES = np.cos(np.pi * (np.arange(DEGREE + 1) + 0.5) / (DEGREE + 1))
_TO_POWERS = np.linalg.inv(np.vander(_PLACES, increasing=True))
_TO_CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(_PLACES, DEGREE))
_LSODA = threading.Lock()  # older SciPy keeps its state in globals


class Escape(Exception):
    """The solution does not exist before this time."""

    def __init__(self, late: float, ago: float = 0.0, overflows: bool = False) -> None:
        # Both are kept, since a very long horizon swallows their difference.
        self.late, self.ago, self.time = float(late), float(ago), float(late - ago)
        self.overflows = overflows


class Stuck(Exception):
    """The steps cannot get past some time, although the solution stays bounded there."""

    def __init__(self, time: float) -> None:
        super().__init__(
            f"The oracle cannot integrate past t = {time:.6g}; the data may be singular there,"
            " or the horizon so long that `horizon inf` would serve better."
        )


@dataclass(frozen=True)
class Equations:
    """-dy/dt = rate(t, y), which is NaN where y is not allowed."""

    rate: Callable[[float, Array], Array]
    size: Callable[[Array], Array]  # for each entry, what its error is measured against
    # What to keep: arrays whose entries are each measured against the largest in their array.
    outputs: Callable[[float, Array], list[Array]]


@dataclass(frozen=True)
class Curves:
    first: Array  # y at the earliest time
    knots: Array
    coefficients: list[Array]  # for each output: [piece, power, ...], as `piecewise` takes them


def solve_back(equations: Equations, last: Array, times: Array, tolerance: float) -> Array:
    """y at times[0], from y at times[-1]. The data may jump at the times between."""
    for early, late in reversed(list(itertools.pairwise(times))):
        for stepper in _steps(equations, last, early, late, tolerance, np.ptp(times)):
            last = stepper.y
    return last


def trace_back(equations: Equations, last: Array, times: Array) -> Curves:
    from scipy.integrate import OdeSolution

    pieces: list[tuple[float, list[Array]]] = []
    for early, late in reversed(list(itertools.pairwise(times))):
        held = []
        for stepper in _steps(equations, last, early, late, FINE, np.ptp(times)):
            held.append(stepper.dense_output())
            if len(held) == STEPS_HELD or stepper.status == "finished":
                ago = [held[0].t_min, *(dense.t_max for dense in held)]
                pieces += _fitted(equations, OdeSolution(ago, held), late, np.array(ago), 0)
                held, last = [], stepper.y
    knots = np.array([times[0], *(start for start, _ in pieces[-2::-1]), times[-1]])
    kept = np.diff(knots) > 0
    outputs = zip(*(fits for _, fits in reversed(pieces)), strict=True)
    return Curves(last, np.unique(knots), [np.array(fits)[kept] for fits in outputs])


def _steps(
    equations: Equations, last: Array, early: float, late: float, tolerance: float, whole: float
) -> Iterator[Any]:
    """The stepper after each step. Its clock is the time before `late`, to resolve stiff ends."""
    from scipy.integrate import DOP853, LSODA

    length = late - early
    inside = np.nextafter(early, late) + 2e-12 * early, np.nextafter(late, early) - 2e-12 * late

    def rate(ago: float, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return equations.rate(min(max(late - ago, inside[0]), inside[1]), y)

    def floor(y: Array) -> Array:
        size = equations.size(y)
        return tolerance * (size + 1e-12 * float(size.max())) + 1e-290

    slope = rate(0.0, last)
    if not np.isfinite(slope).all():
        raise Escape(late)
    span = _foreseeable(rate, last, slope, length)
    reach = np.abs(last) + 1e-6 * span * np.abs(slope)
    stepper = DOP853(
        rate, 0, last, length, rtol=tolerance, atol=floor(reach), first_step=min(span, whole / 16)
    )
    recent, milestone, ago, y = np.inf, 0.0, 0.0, last
    for count in range(1, MOST_STEPS):
        with np.errstate(all="ignore"), _LSODA:
            stepper.step()
        if stepper.status == "failed" or not np.isfinite(stepper.y).all():
            break
        ago, y = stepper.t, stepper.y
        yield stepper
        if stepper.status == "finished":
            return
        if stepper.step_size < 1e-11 * stepper.t and stepper.step_size < recent < np.inf:
            break
        if count % 200 == 0:
            if stepper.t < min(4 * milestone, 1e-6 * length):
                raise Stuck(late - stepper.t)
            milestone = stepper.t
        stepper.atol = floor(stepper.y)
        if count % 50 == 0:
            # Steps that neither grow nor shrink, with far to go, are held back by stiffness.
            is_stiff = 0.5 < stepper.step_size / recent < 2 and length - stepper.t > 300 * recent
            recent = stepper.step_size
            if is_stiff and isinstance(stepper, DOP853) and len(last) <= MOST_IMPLICIT_UNKNOWNS:
                stepper = LSODA(
                    rate, stepper.t, stepper.y, length, rtol=tolerance, atol=stepper.atol
                )
    with np.errstate(all="ignore"):
        size, change = np.abs(y).max(), np.abs(rate(ago, y + 1e-9 * ago * rate(ago, y))).max() * ago
    overflows = size > OVERFLOWING and not change / 100 <= size  # it grows exponentially
    is_steep = not change <= 1e4 * np.abs([last, y]).max()
    fades_at_the_end = size < np.abs(last).max() and ago > 0.999999 * length
    is_vast = ago > 1e6 * span  # over such a time, rounding alone looks steep
    if (overflows or (is_steep and not fades_at_the_end)) and not is_vast:
        raise Escape(late, ago, overflows)
    raise Stuck(late - ago)


def _foreseeable(
    rate: Callable[[float, Array], Array], y: Array, slope: Array, length: float
) -> float:
    """The length, unless it is so many of the equation's own times that the slope says nothing."""
    with np.errstate(all="ignore"):
        while length > 1e3 and not (
            np.abs(rate(0.0, y + length * slope)).max() <= 1e9 * np.abs(slope).max()
        ):
            length /= 1e3
    return length


def _fitted(
    equations: Equations, dense: Any, late: float, ago: Array, depth: int
) -> list[tuple[float, list[Array]]]:
    """Pieces from late to early, each with its earliest time. `ago` holds the steps' ends."""
    places = (ago[0] + ago[-1]) / 2 - _PLACES * (ago[-1] - ago[0]) / 2
    with np.errstate(all="ignore"):
        found = [equations.outputs(late - place, dense(place)) for place in places]
    samples = [np.nan_to_num(np.array(output)) for output in zip(*found, strict=True)]
    fits = all(
        np.abs(np.tensordot(_TO_CHEBYSHEV[-2:], sample, 1)).max(initial=0)
        <= FIT_TOLERANCE * np.abs(sample).max(initial=0)
        for sample in samples
    )
    if fits or depth >= 2:
        return [(late - ago[-1], [np.tensordot(_TO_POWERS, sample, 1) for sample in samples])]
    if len(ago) == 2:
        ago, depth = np.linspace(ago[0], ago[1], 3), depth + 1
    halves = ago[: len(ago) // 2 + 1], ago[len(ago) // 2 :]
    return [piece for half in halves for piece in _fitted(equations, dense, late, half, depth)]
