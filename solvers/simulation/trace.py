"""Records where a few paths go."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.mesh import halved
from dslc.solvers.simulation.symbols import MODE

REGION_PATHS, REGION_TIMES, REGION_STEPS = 512, 32, 256
REGION_SECONDS = 0.02  # of work, beyond which a rougher region will do
PLOTTED_TIMES = 1000


@dataclass(frozen=True, eq=False)
class Paths:
    """A path that has stopped stays where it was."""

    times: Array
    states: Array  # (paths, times, states)
    controls: Array  # (paths, times, the model's whole control)
    stop_times: Array  # inf for a path that ran to the end


def recorded(course: Course, count: int) -> Paths:
    """At the finest level."""
    engine, system = course.engine, course.engine.loop.system
    times, columns = _snapshots(course, course.levels - 1, count, PLOTTED_TIMES)
    states, modes, stops, ended = (
        columns[..., engine.rows[n]] for n in ("x", "mode", "stop", "ended")
    )
    point = {TIME: times[:, None, None], system.x: states[..., None]}
    (point[system.x],) = evaluate([engine.step.inside], point)
    point[MODE] = modes.sum(-1)[..., None, None]
    (controls,) = evaluate([system.applied], point)
    stop_times = np.where(stops[:, -1].any(-1), ended[:, -1].sum(-1), np.inf)
    arrays = (point[system.x][..., 0], controls[..., 0], stop_times)
    return Paths(times, *(np.broadcast_to(a, (count, *a.shape[1:])).copy() for a in arrays))


def region(course: Course) -> Array:
    """Rows of lower and upper that hold about 99% of the paths at every time."""
    engine, problem = course.engine, course.problem
    coarse = replace(course, levels=1)
    costly = REGION_PATHS * course.path_seconds > REGION_SECONDS
    level = 0 if costly else min((REGION_STEPS // len(coarse.mesh)).bit_length(), course.levels - 1)
    count = (
        REGION_PATHS // 4 if REGION_PATHS * coarse.path_seconds > REGION_SECONDS else REGION_PATHS
    )
    moments = PLOTTED_TIMES if engine.scheme.runge_kutta else REGION_TIMES
    _, columns = _snapshots(course, level, count, moments)
    states = np.sort(columns[..., engine.rows["x"]].T, axis=-1)
    skipped = states.shape[-1] // 200
    ends = states[..., [skipped, -1 - skipped]].reshape(len(states), -1)
    ends = np.where(np.isfinite(ends), ends, problem.start[:, None])
    corners = np.stack([ends.min(1), ends.max(1)])[..., None]
    point = {TIME: np.full((1, 1), problem.start_time), engine.loop.system.x: corners}
    return np.sort(evaluate([engine.step.inside], point)[0][..., 0].T, axis=1)


def _snapshots(course: Course, level: int, count: int, moments: int) -> tuple[Array, Array]:
    """Times, and the records (paths, times, rows) at them, with no change of measure."""
    course = replace(course, mesh=halved(course.mesh, level), levels=1, caution=0.0)
    width = 1 if course.engine.scheme.runge_kutta else -(-count // 64) * 64
    stride = 1 << (course.steps // moments).bit_length() >> 1 or 1
    batch, steps, columns = Batch(course, width, stride), [], []
    for step in batch.walk(0):
        if step % stride == 0:
            steps.append(step)
            columns.append(batch.state[0, :, :count].T.copy())
    batch.finish()
    if steps[-1] == step:
        del steps[-1], columns[-1]
    columns.append(batch.state[0, :, :count].T)
    return course.mesh[[*steps, step]], np.stack(columns, axis=1)
