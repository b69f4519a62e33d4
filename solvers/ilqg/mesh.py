"""Meshes in time, and moving a plan from one to another."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dslc.compiler.problem import Problem
from dslc.compiler.program import Program
from dslc.compiler.timing import breakpoints
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.solvers.ilqg.discrete import Plan
from dslc.solvers.ilqg.plant import plant_of

_SAMPLES = 4096
_GOLDEN = (5**0.5 - 1) / 2
_MISFIT = 0.05  # of its range: how far time-varying data may stray from a chord


def even(problem: Problem, steps: int) -> Array:
    """This many steps, as equal as the breakpoints let them be; equal if there are too few."""
    edges = np.r_[problem.start_time, breakpoints(problem), problem.end]
    if len(edges) > steps + 1:
        edges = edges[[0, -1]]
    rank = np.arange(len(edges))
    places = np.round((edges - edges[0]) / (edges[-1] - edges[0]) * steps)
    places = np.clip(np.maximum.accumulate(places - rank), 0, steps - rank[-1]) + rank
    return np.interp(np.arange(steps + 1), places, edges)


def split(times: Array, parts: int | NDArray[np.intp]) -> Array:
    """Each step cut into its number of equal parts."""
    places = np.zeros(len(times), np.intp)
    places[1:] = parts
    places = places.cumsum()
    return np.interp(np.arange(places[-1] + 1), places, times)


def fitted(problem: Problem, steps: int) -> Array:
    """At least this many steps, with every breakpoint, and fine enough to see the data vary."""
    times = even(problem, steps + len(breakpoints(problem)))
    program = plant_of(problem).program
    data = list(Program(program.inputs[1:], program.outputs, [TIME]).timed)
    if not data:
        return times

    def read(when: Array) -> Array:
        values = evaluate(data, {TIME: when[:, None, None]})
        rows = np.hstack([value.reshape(len(when), -1) for value in values])
        return np.where(np.isfinite(rows), rows, 0.0)

    # Irregular samples, which no periodic signal can hide between.
    shares = (np.arange(_SAMPLES) + np.arange(1, _SAMPLES + 1) * _GOLDEN % 1) / _SAMPLES
    samples = times[0] + shares * (times[-1] - times[0])
    truth = read(samples)
    allowed = _MISFIT * np.ptp(truth, axis=0) + 1e-9 * np.abs(truth).max(axis=0)
    for _ in range(8):
        step, lengths = np.searchsorted(times, samples, "right") - 1, np.diff(times)
        first, last = read(times[:-1] + 1e-9 * lengths), read(times[1:] - 1e-9 * lengths)
        share = ((samples - times[step]) / lengths[step])[:, None]
        misfit = np.abs(first[step] + share * (last - first)[step] - truth) > allowed
        if not misfit.any():
            break
        times = split(times, 1 + np.isin(np.arange(len(lengths)), step[misfit.any(axis=1)]))
    return times


def interpolate(times: Array, values: Array, new: Array) -> Array:
    """Linearly along the first axis, holding the end values."""
    if len(times) < 2:
        return values[np.zeros(len(new), int)]
    places = np.interp(new, times, np.arange(len(times)))
    left = np.minimum(places.astype(np.intp), len(times) - 2)
    first = values.take(left, axis=0)
    moved: Array = first + ((places - left) * (values.take(left + 1, axis=0) - first).T).T
    return moved


def transferred(plan: Plan, times: Array) -> Plan:
    """The plan on a mesh that cuts its steps."""
    step = np.searchsorted(plan.times, (times[1:] + times[:-1]) / 2) - 1
    gains = None if plan.gains is None else plan.gains[step]
    return Plan(times, interpolate(plan.times, plan.states, times), plan.controls[step], gains)
