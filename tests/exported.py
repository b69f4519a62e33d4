"""Exported policies, built and called as their users would."""

import ctypes
import subprocess

import numpy as np
import onnx
import onnxruntime

import dslc

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wshadow", "-Wconversion"]
_POINT = ctypes.c_double, np.ctypeslib.ndpointer(float)


def in_c(solution, folder, optimise="-O0"):
    """A function of (t, x, mode), by rows, that gives (u, stop, status)."""
    source, *_ = dslc.export(solution, "c", folder / "p.c").files
    built = folder / f"p{len(list(folder.iterdir()))}.so"
    flags = [*STRICT, optimise, "-DDSLC_TEST", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, source, "-o", built, "-lm"], check=True)
    library = ctypes.CDLL(built)
    assert library.p_self_test() == 0
    has_modes = hasattr(library, "p_policy_in")
    policy, stop = (library[f"p_{name}" + "_in" * has_modes] for name in ("policy", "stop"))
    stop.argtypes = [ctypes.c_int] * has_modes + [*_POINT]
    policy.argtypes = [*stop.argtypes, _POINT[1]]

    def run(times, states, mode=0):
        controls = np.full((len(times), solution.problem.applied.size), np.nan)
        points = [
            [mode] * has_modes + [t, np.array(x, float)] for t, x in zip(times, states, strict=True)
        ]
        statuses = [policy(*point, u) for point, u in zip(points, controls, strict=True)]
        return controls, np.array([stop(*point) for point in points]), np.array(statuses)

    run.library = library
    return run


def in_onnx(solution, folder):
    path, vectors = dslc.export(solution, "onnx", folder / "p.onnx").files
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def run(times, states, mode=0):
        given = {"t": np.array(times, float), "x": np.array(states, float)}
        if len(session.get_inputs()) == 3:
            given["mode"] = np.full(len(times), mode)
        *controls, stop, status = session.run(None, given)
        return (controls or [np.empty((len(times), 0))])[0], stop, status

    table, size = np.loadtxt(vectors, delimiter=",", skiprows=1), solution.problem.x.size
    found = np.column_stack(run(table[:, 1], table[:, 2 : 2 + size], table[:, 0].astype(int)))
    np.testing.assert_allclose(found, table[:, 2 + size :], rtol=1e-9, atol=1e-12)
    return run


def points(solution, count=200):
    """Of the region, and on the dates of a stop."""
    problem, random = solution.problem, np.random.default_rng(1)
    near = problem.start[:, None] + (np.abs(problem.start[:, None]) / 2 + 0.1) * [-1, 1]
    box = np.where(np.isfinite(solution.region), solution.region, near)
    box = np.where(np.isfinite(problem.state_limits), problem.state_limits, box)
    states = random.uniform(*box.T, (count, len(box)))
    states = np.where(np.array(problem.state_kinds) == "integer", states.round(), states)
    times = random.uniform(problem.start_time, min(solution.horizon, 100), count)
    for stop in problem.stops:
        if stop.dates is not None:
            times[::2] = random.choice(stop.dates, len(times[::2]))
    return times, states
