"""Longstaff and Schwartz's (2001) own pass, for one state and an option to stop for a gain.

    Y = the discounted payment of each path        C = a cubic, fitted to Y where stopping gains

It is fitted and priced on the same paths. The normal equations are summed in the kernel's lanes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dslc.compiler.features import Feature, features
from dslc.compiler.problem import Problem
from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.degree import is_zero
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.interface import Request, Result
from dslc.solvers.path_integral.smoothing import RIDGE
from dslc.solvers.path_integral.stage import Stage, check_room
from dslc.solvers.path_integral.steps import Dynamics, fading
from dslc.solvers.path_integral.strategy import settle, table_row, waiting_is_free
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation.mesh import graded_mesh
from dslc.solvers.simulation.symbols import ARRIVAL, STEP

METHOD = "Longstaff-Schwartz"
LANES, TERMS = 256, 4
LONGEST_CALL = 2**25  # path-steps, so that Ctrl-C acts at once
_FEATURES = {Feature.NOISE, Feature.STATE_NOISE, Feature.JUMPS, Feature.STATE_RATES}
_FEATURES |= {Feature.DISCOUNT, Feature.OPTIMAL_STOP}
_HANKEL = np.add.outer(np.arange(TERMS), np.arange(TERMS))


def applies(problem: Problem) -> bool:
    def is_option() -> bool:
        is_plain = features(problem).keys() <= _FEATURES and is_zero(problem.running)
        shape = problem.x.size, problem.u.size, len(problem.stops)
        return is_plain and shape == (1, 0, 1) and waiting_is_free(problem)

    return problem.remember("is a plain option", is_option)


@dataclass(frozen=True)
class _Stages:
    forward: Stage
    last: Stage  # the payment at the horizon
    backward: Stage  # the decision at the end of a step, then the sums at its start


def _cubic(problem: Problem, fit: Node) -> Node:
    """A fit is the state's mean, its inverse deviation and four coefficients."""
    z = (problem.x - fit[0]) * fit[1]
    return fit[2] + z * (fit[3] + z * (fit[4] + z * fit[5]))


def _stages(problem: Problem) -> _Stages:
    dynamics, x, mode = Dynamics(problem, heun=False), problem.x, problem.mode
    move = dynamics.sampled(problem.u, apply("sqrt", STEP) * dynamics.normals[: dynamics.noises])
    landing, paid = nodes.symbol("landing"), nodes.symbol("paid")
    sums, fit, frame = (nodes.symbol("sums", size) for size in (3 * TERMS - 1, 2 + TERMS, 2))
    then, payoff = (
        settle({mode: problem}, {mode: _cubic(problem, fit)})[mode],
        problem.stops[0].cost,
    )
    (kept,) = substitute([where(then.goes_on, paid, payoff)], {x: landing, TIME: ARRIVAL})
    total, powers = fading(problem) * kept, [apply("lt", payoff, 0)]
    for _ in range(2 * TERMS - 2):
        powers.append(powers[-1] * ((x - frame[0]) * frame[1]))
    added = nodes.stack([*powers, *(power * total for power in powers[:TERMS])])
    return _Stages(
        Stage([move.x], [x], (), dynamics.normals, dynamics.uniforms),
        Stage([settle({mode: problem}, {mode: problem.terminal})[mode].value], [x]),
        Stage([total, sums + added], [x, landing, paid, sums], [fit, frame]),
    )


def run(problem: Problem, request: Request) -> Result:
    stages = problem.remember("longstaff-schwartz", lambda: _stages(problem))
    mesh = graded_mesh(problem, [], [], problem.end, request.options["steps"])
    paths = -(-request.options["paths"] // LANES) * LANES
    check_room(len(mesh) * paths)
    states = _walked(stages.forward, mesh, problem.start, paths, request.seed)
    fits, waiting = _fitted(stages, mesh, states)
    fits[0, 1:] = 0, waiting, 0, 0, 0
    mode = problem.mode
    at_once = settle({mode: problem}, {mode: nodes.param("waiting", waiting)})[mode].value
    point = {TIME: np.full((1, 1), problem.start_time), problem.x: problem.start[:, None]}
    value = evaluate([at_once], point)[0].item()
    if not np.isfinite(value + states[-1].sum()):
        reason = "The model is undefined or overflows along paths; more steps may cure it."
        return Result("failed", None, None, None, None, METHOD, notes=(reason,))

    def policy() -> Policy:
        fitted = _cubic(problem, table_row(mesh, TIME, fits))
        fitted = where(apply("lt", TIME, problem.horizon), fitted, problem.terminal)
        decisions = settle({mode: problem}, {mode: fitted})[mode].decisions
        return Policy({mode: Feedback(problem.u, decisions=decisions)})

    details = {"steps": len(mesh) - 1, "paths": paths, "effective_sample_size": paths}
    region = np.array([[states[..., :LANES].min(), states[..., :LANES].max()]])
    return Result("local", value, None, np.empty(0), policy, METHOD, details=details, region=region)


def _walked(stage: Stage, mesh: Array, start: Array, paths: int, seed: int) -> Array:
    states, table = np.empty((len(mesh), 1, paths)), stage.timetable(mesh)[:-1, None]
    states[0], stride = start, max(LONGEST_CALL // paths, 1)
    for first in range(0, len(table), stride):
        part, rows = states[first : first + stride + 1], table[first : first + stride]
        call = stage.bound((len(rows), paths), rows, [part[:-1]], (), [part[1:]])
        call.seek(seed, 0, first)
        call()
    return states


def _fitted(stages: _Stages, mesh: Array, states: Array) -> tuple[Array, float]:
    """A fit for each time, and the mean payment of waiting at the start."""
    sample, fits = states[:, 0, :LANES], np.zeros((len(mesh), 2 + TERMS))
    fits[:, 0], fits[:, 1] = sample.mean(1), np.nan_to_num(1 / sample.std(1), posinf=0)
    fits[-1, 2] = -np.inf  # the decision at the horizon is in the payment already
    (paid,) = stages.last(stages.last.timetable(mesh)[-1], [states[-1]])
    blocks, paid = states.reshape(len(mesh), -1, 1, LANES), paid.reshape(-1, 1, LANES)
    sums, table = np.empty((3 * TERMS - 1, LANES)), stages.backward.timetable(mesh)
    for k in reversed(range(len(mesh) - 1)):
        sums[:] = 0
        varying, shared = [blocks[k], blocks[k + 1], paid, sums], [fits[k + 1], fits[k, :2]]
        stages.backward.bound((len(paid), LANES), table[k], varying, shared, [paid, sums])()
        totals = sums.sum(1)
        if totals[0] and np.isfinite(totals).all():
            gram = totals[_HANKEL] + RIDGE * totals[0] * np.eye(TERMS)
            fits[k, 2:] = np.linalg.solve(gram, totals[-TERMS:])
    fits[-1, 2] = 0
    return fits, float(paid.mean())
