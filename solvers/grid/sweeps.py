"""The loops that do not depend on the model, compiled by numba.

A chain is `columns` and `weights`, both (N, K), and `kill` (N). One implicit step solves

    (shift + kill) V - sum over k of weights (V[columns] - V) = load,    floor <= V <= ceiling,

by policy iteration on the obstacles. Each linear system is solved along lines of nodes, which is
exact for one state, and otherwise makes an incomplete block factorisation for BiCGStab.
Everything that numba compiles is in this file, since its cache misses edits to other files.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dslc.compiler.numba_cache import cached_on_disk
from dslc.dsl.arrays import Array

Function = TypeVar("Function", bound=Callable[..., object])


_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}, "no_cfunc_wrapper": True}


def _compiled(function: Function) -> Function:
    return cast(Function, cached_on_disk(njit(nogil=True, **_OPTIONS)(function)))


def _helper(function: Function) -> Function:
    """With no way in from Python and no reference counts, it compiles in half the time."""
    return cast(Function, njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


class Chain(NamedTuple):
    columns: NDArray[np.uint32]
    weights: Array
    kill: Array
    floor: Array
    ceiling: Array
    held: Array  # written: -1 on the floor, 1 on the ceiling, and otherwise 0
    line: int  # nodes in a line
    single: bool  # whether there is at most one continuous state
    # The rest is room to work in.
    work: Array
    across: NDArray[np.uint32]
    across_rates: Array
    bounds: NDArray[np.uint32]


_BAND = 2  # the row of `work` with the diagonal, between those of the two bands on each side
_DIAGONAL, _UNIT, _RESIDUAL, _CHANGE, _PULLED, _KRYLOV, _ROWS = 5, 6, 7, 8, 9, 10, 15
_KEPT = 0.98  # of the row sums; all of them would leave pivots near 0
_LEEWAY = 0.1  # a residual at a few nodes counts for this much, beside the mean square


def empty_chain(count: int, width: int, line: int, single: bool) -> Chain:
    kill, floor, ceiling, held = np.zeros((4, count))
    links = np.zeros((count, width), np.uint32), np.empty((count, width))
    across = np.empty(count * width, np.uint32), np.empty(count * width)
    room = np.empty((_ROWS, count)), *across, np.empty((2, count + 1), np.uint32)
    return Chain(*links, kill, floor, ceiling, held, line, single, *room)


@_compiled
def settle(
    chain: Chain, value: Array, load: Array, shift: float, slack: Array, effort: int
) -> float:
    """Improves `value` in place, and returns the residual in units of what `slack` allows.

    `slack` is the absolute and the relative error to leave, and a share of the first residual
    that is small enough too. `effort` bounds the iterations.
    """
    change, goal = chain.work[_CHANGE], -1.0
    while True:
        misfit, holds = _residual(chain, value, load, shift, slack)
        if goal < 0:
            goal = max(1.0, slack[2] * misfit)
            if misfit == 0:
                return 0.0
        elif not misfit > goal or effort <= 0:
            return misfit / goal
        if _factor(chain, shift):
            _precondition(chain, chain.work[_RESIDUAL], change)
            effort -= 1
        else:
            # Where obstacles act, what they hold may yet change.
            cut = 0.03 if holds else 1e-6
            effort -= _bicgstab(chain, shift, max(0.8 * goal, cut * misfit), effort)
        for i in range(len(value)):
            if chain.held[i] == 0:
                value[i] += change[i]
            else:
                value[i] = chain.ceiling[i] if chain.held[i] > 0 else chain.floor[i]


@_compiled
def begin_step(
    recent: Array, stride: float, known: int, scale: float, value: Array, carried: Array
) -> float:
    """Predicts `value` and fills `carried`, from the last three values. Returns the shift.

    It takes BDF2, or Euler's method where no step is `known` yet. A step too stiff to follow
    counts for no more than the value and its `scale`, or BDF2 would overshoot through 0.
    """
    trend, bend = 1.0 * (known > 0), 1.0 * (known > 3)
    for i in range(len(value)):
        most = abs(recent[2, i]) + scale
        rise = min(max(trend * (recent[2, i] - recent[1, i]), -most), most)
        guess = rise + bend * (rise - recent[1, i] + recent[0, i])
        value[i] = recent[2, i] + min(max(guess, -most / 2), most / 2)
        carried[i] = ((1 + trend / 2) * recent[2, i] + rise / 2) / stride
    return (1 + trend / 2) / stride


@_compiled
def advance(
    chain: Chain,
    values: Array,
    held: Array,
    strides: Array,
    known: int,
    source: Array,
    discount: float,
    slack: Array,
    effort: int,
) -> float:
    """Steps of a chain that stays the same, from the first three `values` to the rest."""
    load, worst = np.empty(len(source)), 0.0
    for k in range(len(strides)):
        value = values[k + 3]
        shift = begin_step(values[k : k + 3], strides[k], known + k, np.inf, value, load)
        for i in range(len(load)):
            load[i] += source[i]
        misfit = settle(chain, value, load, shift + discount, slack, effort)
        worst = worst if misfit <= worst else misfit
        for i in range(len(load)):
            held[k, i] = chain.held[i]
    return worst


@_compiled
def spread(
    columns: NDArray[np.uint32], weights: Array, kill: Array, mass: Array, duration: float
) -> Array:
    """Where the chain takes this mass in a random time of that mean. It uses up `mass`."""
    count, links = weights.shape
    rested = np.zeros(count)
    for sweep in range(200):
        for place in range(count):
            i = place if sweep % 2 else count - 1 - place
            if mass[i] > 1e-12:
                rate = 1 / duration + max(kill[i], 0.0)
                for k in range(links):
                    rate += max(weights[i, k], 0.0)
                share, mass[i] = mass[i] / rate, 0.0
                rested[i] += share / duration
                for k in range(links):
                    mass[columns[i, k]] += share * max(weights[i, k], 0.0)
        left = 0.0
        for i in range(count):
            left += mass[i]
        if left < 1e-3:
            break
    for i in range(count):
        rested[i] += mass[i]
    return rested


@_helper
def _residual(
    chain: Chain, value: Array, load: Array, shift: float, slack: Array
) -> tuple[float, bool]:
    """Decides which nodes are held. Returns the norm, and whether an obstacle holds any."""
    columns, weights, work = chain.columns, chain.weights, chain.work
    worst, squares, holds = 0.0, 0.0, False
    for i in range(len(value)):
        here, own = value[i], shift + chain.kill[i]
        residual, diagonal = load[i] - own * here, abs(own)
        for k in range(weights.shape[1]):
            residual += weights[i, k] * (value[columns[i, k]] - here)
            diagonal += abs(weights[i, k])
        held, low, high = (
            0.0,
            (chain.floor[i] - here) * diagonal,
            (chain.ceiling[i] - here) * diagonal,
        )
        if residual < low:
            held, residual = -1.0, low
        if residual > high or low >= high:
            held, residual = 1.0, high
        unit = 1 / (abs(own) * (slack[0] + slack[1] * abs(here)) + 1e-14 * diagonal * abs(here))
        chain.held[i], work[_DIAGONAL, i] = held, diagonal
        work[_UNIT, i], work[_RESIDUAL, i] = unit, residual
        worst, squares = max(worst, abs(residual) * unit), squares + (residual * unit) ** 2
        holds |= held != 0 and low < high
    return _norm(worst, squares, len(value)), holds


@_helper
def _norm(worst: float, squares: float, count: int) -> float:
    return float(_LEEWAY * worst + np.sqrt(squares / count))


@_helper
def _factor(chain: Chain, shift: float) -> bool:
    """The LU factors of the five bands of each line. True if they leave nothing out.

    Links to earlier lines are listed from the front of `across`, and to later ones from the back.
    Each pivot gives up what returns to it through earlier lines, which keeps the row sums.
    """
    columns, weights, band = chain.columns, chain.weights, chain.work
    targets, rates, bounds, returns = chain.across, chain.across_rates, chain.bounds, band[_PULLED]
    whole, front, back = True, 0, len(targets)
    bounds[0, 0], bounds[1, 0] = front, back
    for first in range(0, len(weights), chain.line):
        last = first + chain.line
        # Of the two rows before: the inverse pivot and the two entries to its right.
        pivot1 = near1 = far1 = pivot2 = near2 = far2 = 0.0
        for i in range(first, last):
            before2 = before1 = near = far = onward = 0.0
            pivot = shift + chain.kill[i] if chain.held[i] == 0 else band[_DIAGONAL, i]
            for k in range(weights.shape[1] if chain.held[i] == 0 else 0):
                j, weight = np.int64(columns[i, k]), weights[i, k]
                if weight == 0 or j == i:
                    continue
                if first <= j < last and abs(j - i) <= 2 and (weight > 0 or chain.single):
                    pivot += weight
                    before2 -= weight if j == i - 2 else 0.0
                    before1 -= weight if j == i - 1 else 0.0
                    near -= weight if j == i + 1 else 0.0
                    far -= weight if j == i + 2 else 0.0
                    continue
                whole = False
                if weight < 0:  # it would make the sweeps from line to line unstable
                    continue
                pivot += weight
                if j < first:
                    targets[front], rates[front] = j, weight
                    front += 1
                    pivot -= _KEPT * weight * returns[j]
                elif j >= last:
                    back -= 1
                    targets[back], rates[back] = j, weight
                    onward += weight
            bounds[0, i + 1], bounds[1, i + 1], returns[i] = front, back, onward
            before2 *= pivot2
            before1 = (before1 - before2 * near2) * pivot1
            near -= before1 * far1
            pivot = 1 / (pivot - before2 * far2 - before1 * near1)
            band[0, i], band[1, i], band[_BAND, i] = before2, before1, pivot
            band[3, i], band[4, i] = near * pivot, far * pivot
            pivot2, near2, far2, pivot1, near1, far1 = pivot1, near1, far1, pivot, near, far
        if last < len(weights):
            _solve_line(band, returns, first, last)
    return whole


@_helper
def _solve_line(band: Array, x: Array, first: int, last: int) -> None:
    one = two = 0.0
    for i in range(first, last):
        one, two = x[i] - band[0, i] * two - band[1, i] * one, one
        x[i] = one
    one = two = 0.0
    for i in range(last - 1, first - 1, -1):
        one, two = x[i] * band[_BAND, i] - band[4, i] * two - band[3, i] * one, one
        x[i] = one


@_helper
def _precondition(chain: Chain, given: Array, x: Array) -> None:
    targets, rates, bounds, line = chain.across, chain.across_rates, chain.bounds, chain.line
    pulled = chain.work[_PULLED]
    for first in range(0, len(x), line):
        for i in range(first, first + line):
            total = given[i]
            for k in range(bounds[0, i], bounds[0, i + 1]):
                total += rates[k] * x[targets[k]]
            x[i] = total
        _solve_line(chain.work, x, first, first + line)
    for first in range(len(x) - 2 * line, -1, -line):
        for i in range(first, first + line):
            total = 0.0
            for k in range(bounds[1, i + 1], bounds[1, i]):
                total += rates[k] * x[targets[k]]
            pulled[i] = total
        _solve_line(chain.work, pulled, first, first + line)
        for i in range(first, first + line):
            x[i] += pulled[i]


@_helper
def _apply(chain: Chain, shift: float, x: Array, product: Array) -> None:
    columns, weights = chain.columns, chain.weights
    for i in range(len(x)):
        here = x[i]
        if chain.held[i] == 0:
            total = (shift + chain.kill[i]) * here
            for k in range(weights.shape[1]):
                total -= weights[i, k] * (x[columns[i, k]] - here)
            product[i] = total
        else:
            product[i] = chain.work[_DIAGONAL, i] * here


@_helper
def _dot(a: Array, b: Array, unit: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += (a[i] * unit[i]) * (b[i] * unit[i])
    return total


@_helper
def _move(x: Array, r: Array, length: float, step: Array, image: Array, unit: Array) -> float:
    """Updates a solution and its residual, whose norm it returns."""
    worst = squares = 0.0
    for i in range(len(x)):
        x[i] += length * step[i]
        r[i] -= length * image[i]
        worst, squares = max(worst, abs(r[i]) * unit[i]), squares + (r[i] * unit[i]) ** 2
    return _norm(worst, squares, len(x))


@_helper
def _bicgstab(chain: Chain, shift: float, goal: float, most: int) -> int:
    """Van der Vorst's method, from the residual to the change. Returns the iterations used."""
    work = chain.work
    unit, r, x = work[_UNIT], work[_RESIDUAL], work[_CHANGE]
    shadow, p, v = work[_KRYLOV], work[_KRYLOV + 1], work[_KRYLOV + 2]
    step, image = work[_KRYLOV + 3], work[_KRYLOV + 4]
    for i in range(len(x)):
        x[i], shadow[i], p[i] = 0.0, r[i], r[i]
    rho = _dot(shadow, r, unit)
    for used in range(1, most + 1):
        _precondition(chain, p, step)
        _apply(chain, shift, step, v)
        alpha = rho / _dot(shadow, v, unit)
        if not abs(alpha) < np.inf or _move(x, r, alpha, step, v, unit) <= goal:
            return used
        _precondition(chain, r, step)
        _apply(chain, shift, step, image)
        omega = _dot(image, r, unit) / _dot(image, image, unit)
        if not abs(omega) < np.inf or _move(x, r, omega, step, image, unit) <= goal:
            return used
        rho, before = _dot(shadow, r, unit), rho
        beta = rho / before * alpha / omega
        for i in range(len(x)):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
    return most
