"""Test vectors: inputs that cover the region and every guard, with Python's outputs for them."""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.exports.controller import MODE, Controller, end_of

COUNT = 48  # of ordinary points, shared among the modes
TOLERANCE = 1e-6  # of a control's largest size; a minimum found by search has half the digits
NUDGE = 1e-11


@dataclass(frozen=True)
class Vectors:
    titles: list[str]
    rows: Array  # mode, t, the states, the controls, stop, status
    tolerances: Array  # for each control

    def to_csv(self) -> str:
        text = io.StringIO()
        rows = [[int(a), *middle, int(b), int(c)] for a, *middle, b, c in self.rows.tolist()]
        csv.writer(text, lineterminator="\n").writerows([self.titles, *rows])
        return text.getvalue()


def vectors(controller: Controller, seed: int) -> Vectors:
    problem, random = controller.problem, np.random.default_rng(seed)
    ordinary = _ordinary(controller, random)
    inputs = np.concatenate([ordinary, _awkward(controller, ordinary)])
    outputs = _outputs(controller, inputs)
    tolerances = TOLERANCE * np.abs(outputs[: len(ordinary), :-2]).max(0) + 1e-300

    # Where the policy jumps, rounding decides the side, and that differs between machines.
    is_steady = np.ones(len(inputs), bool)
    nudges = NUDGE * np.ptp(ordinary[:, 2:], axis=0) * random.normal(size=inputs[:, 2:].shape)
    nudges *= np.array(problem.state_kinds) != "integer"
    for sign in (-1, 1):
        nudged = _outputs(controller, inputs + sign * np.pad(nudges, ((0, 0), (2, 0))))
        is_steady &= (np.abs(nudged - outputs) <= np.append(tolerances / 10, [0, np.inf])).all(1)
    titles = ["mode", "t", *problem.state_names, *problem.control_names, "stop", "status"]
    return Vectors(titles, np.hstack([inputs, outputs])[is_steady], tolerances)


def _outputs(controller: Controller, inputs: Array) -> Array:
    columns = inputs[..., None]
    given = {MODE: columns[:, :1], TIME: columns[:, 1:2], controller.problem.x: columns[:, 2:]}
    return np.hstack(evaluate(list(controller.whole().values()), given))[..., 0]


def _ordinary(controller: Controller, random: np.random.Generator) -> Array:
    """The start, then random points of the region."""
    problem, region = controller.problem, controller.solution.region
    count = max(COUNT, 2 * len(controller.laws))
    reach = np.where(problem.start, np.abs(problem.start) / 2, 1.0)
    box = np.where(np.isfinite(region), region, problem.start[:, None] + np.outer(reach, [-1, 1]))
    box = np.where(np.isfinite(problem.state_limits), problem.state_limits, box)
    states = random.uniform(box.min(1), box.max(1), (count, len(box)))
    states = np.where(np.array(problem.state_kinds) == "integer", states.round(), states)
    last = problem.start_time + 1 if problem.is_endless else end_of(controller.solution)
    times = random.uniform(problem.start_time, last, count)
    dates = np.concatenate([[], *(s.dates for s in problem.stops if s.dates is not None)])
    if len(dates):
        times[::2] = random.choice(dates, len(times[::2]))
    times[0], states[0] = problem.start_time, problem.start
    return np.column_stack([np.arange(count) % len(controller.laws), times, states])


def _awkward(controller: Controller, ordinary: Array) -> Array:
    problem = controller.problem
    changes = [(1, problem.start_time - 1), (1, 2 * ordinary[:, 1].max()), (1, np.nan)]
    changes += [(2, np.nan), (-1, np.inf), (-1, -np.inf)]
    changes += [(0, len(controller.laws))] * controller.has_modes
    for i in np.flatnonzero(np.array(problem.state_kinds) != "continuous")[:4].tolist():
        low, high = problem.state_limits[i]
        changes.append((2 + i, high + 0.3 * (high - low) + 0.1))
    rows = ordinary[1 : 1 + len(changes)].copy()
    for row, (column, value) in zip(rows, changes, strict=True):
        row[column] = value
    return rows
