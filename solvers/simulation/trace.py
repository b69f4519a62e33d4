"""Records where a few paths go."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import TIME
from dslc.solvers.simulation.batch import Batch, Course
from dslc.solvers.simulation.mesh import halved, windows
from dslc.solvers.simulation.symbols import MODE, WINDOW

REGION_PATHS, REGION_TIMES, REGION_STEPS = 512, 32, 256
REGION_SECONDS = 0.02  # of work, beyond which a rougher region will do
PLOTTED_TIMES = 1000


@dataclass(frozen=True, eq=False)
class Paths:
    """A path that has stopped stays where it was."""

    times: Array
    states: Array  # (paths, times, states)
    controls: Array  # (paths, times, the model's whole control)
    costs: Array  # (paths, times): what has been paid so far, discounted
    stop_times: Array  # inf for a path that ran to the end


def recorded(course: Course, numbers: range) -> Paths:
    """At the finest level."""
    engine, step, system = course.engine, course.engine.step, course.engine.loop.system
    mesh, steps, columns = _snapshots(course, course.levels - 1, numbers, PLOTTED_TIMES)
    rows = {name: columns[..., place, None] for name, place in engine.rows.items()}
    stop_times = np.where(rows["stop"][:, -1].any((1, 2)), rows["ended"][:, -1].sum((1, 2)), np.inf)
    lengths = np.diff(mesh, prepend=mesh[0], append=mesh[-1])
    point = {
        TIME: mesh[steps][:, None, None],
        WINDOW: windows(mesh, lengths[:-1], lengths[1:], mesh[-1] - mesh[0])[steps, :, None],
        MODE: rows["mode"].sum(-2, keepdims=True),
        system.x: rows["x"],
    }
    path = step.looked_at(step.path)
    roots = [step.read(node, path) for node in (system.x, system.applied)]
    states, controls = evaluate(roots, point)
    if np.isfinite(stop_times).any():  # a path's last record is of its own time
        last = {symbol: values[..., -1, :, :] for symbol, values in point.items()}
        last[TIME] = np.minimum(mesh[steps[-1]], stop_times)[:, None, None]
        controls = controls.copy()
        controls[:, -1] = evaluate(roots[1:], last)[0]
    written = sum(state.symbol.size for state in system.model.states)
    arrays = states[..., :written, 0], controls[..., 0], rows["paid"][..., 0, 0], stop_times
    count = len(numbers)
    return Paths(mesh[steps], *(np.broadcast_to(a, (count, *a.shape[1:])).copy() for a in arrays))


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
    *_, columns = _snapshots(course, level, range(count), moments)
    states = np.sort(columns[..., engine.rows["x"]].T, axis=-1)
    skipped = states.shape[-1] // 200
    ends = states[..., [skipped, -1 - skipped]].reshape(len(states), -1)
    ends = np.where(np.isfinite(ends), ends, problem.start[:, None])
    corners = np.stack([ends.min(1), ends.max(1)])[..., None]
    point = {TIME: np.full((1, 1), problem.start_time), engine.loop.system.x: corners}
    return np.sort(evaluate([engine.step.inside], point)[0][..., 0].T, axis=1)


def _snapshots(
    course: Course, level: int, numbers: range, moments: int
) -> tuple[Array, list[int], Array]:
    """A mesh, places in it, and the records (paths, times, rows) there, under the true measure."""
    count = len(numbers)
    course = replace(course, mesh=halved(course.mesh, level), levels=1, caution=0.0)
    width = 1 if course.engine.scheme.runge_kutta else -(-count // 64) * 64
    stride = 1 << (course.steps // moments).bit_length() >> 1 or 1
    batch, steps, columns = Batch(course, width, stride), [], []
    for step in batch.walk(numbers.start):
        if step % stride == 0:
            steps.append(step)
            columns.append(batch.state[0, :, :count].T.copy())
    batch.finish()
    if steps[-1] == step:
        del steps[-1], columns[-1]
    columns.append(batch.state[0, :, :count].T)
    return course.mesh, [*steps, step], np.stack(columns, axis=1)
