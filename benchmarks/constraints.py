"""Constrained solves against the same problems written by hand in CasADi with IPOPT, on one core.

    python benchmarks/constraints.py [CASE]...

dslc runs with its defaults, so its time covers choosing a mesh, restarts and the error bar. The
peer is told the answer: it gets the coarsest mesh that comes within the same tolerance, a guess
made by hand, and the fastest of several settings. Neither side's setting up is timed.
"""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import casadi as ca
import numpy as np
from timing import best_seconds, use_one_core

import dslc
from dslc.examples import example

TOLERANCE = 1e-3
MESHES = (20, 30, 40, 50, 70, 100, 140, 200, 300, 400)
SETTINGS = list(itertools.product(("monotone", "adaptive"), (1e-3, 1e-4, 1e-6)))
INF = math.inf

GODDARD = """
    horizon free in [0.01, 1]
    state h = 1, v = 0, m = 1
    control thrust in [0, 3.5]
    dh/dt = v
    dv/dt = (thrust - 310*v^2*exp(-500*(h - 1)))/m - 1/h^2
    dm/dt = -2*thrust
    terminal constraint m == 0.6
    terminal reward h - 1
"""
ORBIT = """
    horizon 3.32
    state r = 1, u = 0, v = 1
    control angle
    let push = 0.1405/(1 - 0.0749*t)
    dr/dt = u
    du/dt = v^2/r - 1/r^2 + push*sin(angle)
    dv/dt = -u*v/r + push*cos(angle)
    terminal constraint u == 0 and v^2*r == 1
    terminal reward r
"""
ARM = """
    horizon free in [0.1, 100]
    state q[3] = [4.5, 0, pi/4], w[3] = zeros(3)
    control u[3] in [-1, 1]
    let inertia = ((5 - q[1])^3 + q[1]^3)/3
    dq/dt = w
    dw/dt = u./[5, inertia*sin(q[3])^2, inertia]
    constraint 0 <= q[1] <= 5
    terminal constraint q == [4.5, 2*pi/3, pi/4] and w == 0
    running cost 1
"""


@dataclass(frozen=True)
class Case:
    """`flow` gives the rates and then the running cost. Limits on one variable are bounds."""

    model: Callable[[], dslc.Model]
    cost: float
    flow: Callable
    horizon: tuple[float, float, float]  # least, guess, most
    start: Sequence[float]
    end: Sequence[float]  # NaN where it is free
    controls: Sequence[tuple[float, float, float]]  # least, guess, most
    states: Sequence[tuple[int, float, float]] = ()  # which, least, most
    terminal: Callable = lambda x: 0
    zeros: Callable = lambda x: []  # at the end
    margins: Callable = lambda x, u: []
    bow: Sequence[float] | float = 0.0  # of the guess, away from the straight line


def shipped(name: str) -> Callable[[], dslc.Model]:
    return partial(dslc.load, example(name))


def goddard(t, x, u):
    drag = 310 * x[1] ** 2 * ca.exp(-500 * (x[0] - 1))
    return [x[1], (u[0] - drag) / x[2] - 1 / x[0] ** 2, -2 * u[0], 0]


def orbit(t, x, u):
    push, r = 0.1405 / (1 - 0.0749 * t), x[0]
    radial = x[2] ** 2 / r - 1 / r**2 + push * ca.sin(u[0])
    return [x[1], radial, -x[1] * x[2] / r + push * ca.cos(u[0]), 0]


def arm(t, x, u):
    inertia = ((5 - x[0]) ** 3 + x[0] ** 3) / 3
    return [x[3:], u[0] / 5, u[1] / (inertia * ca.sin(x[2]) ** 2), u[2] / inertia, 1]


FREE = math.nan
CASES = {
    "van_der_pol": Case(
        *(shipped("van_der_pol"), 3.615181),
        lambda t, x, u: [(1 - x[1] ** 2) * x[0] - x[1] + u[0], x[0], ca.sumsqr(x) + u[0] ** 2],
        *((10, 10, 10), [0, 1], [FREE, FREE], [(-1, 0, 1)], [(0, -0.25, INF)]),
    ),
    "minimum_time": Case(
        *(shipped("minimum_time"), 2.0, lambda t, x, u: [x[1], u[0], 1]),
        *((0.1, 2, 10), [1, 0], [0, 0], [(-1, 0, 1)]),
    ),
    "bryson_denham": Case(
        *(shipped("bryson_denham"), 4.0, lambda t, x, u: [x[1], u[0], u[0] ** 2 / 2]),
        *((1, 1, 1), [0, 1], [0, -1], [(-INF, 0, INF)], [(0, -INF, 1 / 9)]),
    ),
    "fishery": Case(
        *(shipped("fishery"), -(math.log(1.6) + (5.25 - math.log(3)) / 4)),
        lambda t, x, u: [x[0] * (1 - x[0] - u[0]), -u[0] * x[0]],
        *((6, 6, 6), [0.8], [0.75], [(0, 0.5, 1)]),
    ),
    "obstacle": Case(
        *(shipped("obstacle"), 2 * math.sqrt(3) + math.pi / 3, lambda t, x, u: [u, 1]),
        *((0.1, 5, 20), [-2, 0], [2, 0], [(-INF, 0.8, INF), (-INF, 0, INF)]),
        margins=lambda x, u: [1 - ca.sumsqr(u), ca.sumsqr(x) - 1],
        bow=[0, 1.1],
    ),
    "goddard": Case(
        *(partial(dslc.parse, GODDARD), -0.0128369, goddard),
        *((0.01, 0.2, 1), [1, 0, 1], [FREE, FREE, 0.6], [(0, 1.75, 3.5)]),
        terminal=lambda x: 1 - x[0],
    ),
    "orbit": Case(
        *(partial(dslc.parse, ORBIT), -1.525278, orbit),
        *((3.32, 3.32, 3.32), [1, 0, 1], [FREE, 0, FREE], [(-INF, 1, INF)]),
        terminal=lambda x: -x[0],
        zeros=lambda x: [x[2] ** 2 * x[0] - 1],
    ),
    "arm": Case(
        *(partial(dslc.parse, ARM), 9.14091, arm, (0.1, 8, 100)),
        [4.5, 0, math.pi / 4, 0, 0, 0],
        [4.5, 2 * math.pi / 3, math.pi / 4, 0, 0, 0],
        *([(-1, 0, 1)] * 3, [(0, 0, 5)]),
    ),
}


def transcribed(case: Case, steps: int) -> tuple[dict, dict]:
    """Multiple shooting with Runge-Kutta steps and held controls, expanded to scalars."""
    n, m = len(case.start), len(case.controls)
    x, u, horizon = ca.SX.sym("x", n, steps + 1), ca.SX.sym("u", m, steps), ca.SX.sym("T")
    h, cost, zeros, margins = horizon / steps, case.terminal(x[:, -1]), case.zeros(x[:, -1]), []
    for k in range(steps):
        rate, total = ca.SX.zeros(n + 1), 0
        for offset, weight in ((0, 1), (0.5, 2), (0.5, 2), (1, 1)):
            staged = x[:, k] + offset * h * rate[:n]
            rate = ca.vertcat(*case.flow((k + offset) * h, staged, u[:, k]))
            total += weight * h / 6 * rate
        cost += total[n]
        zeros.append(x[:, k] + total[:n] - x[:, k + 1])
        margins += case.margins(x[:, k], u[:, k])
    zeros, margins = ca.vertcat(*zeros), ca.vertcat(*margins)
    shares, end = np.linspace(0, 1, steps + 1)[:, None], np.array(case.end, float)
    line = case.start + shares * np.nan_to_num(end - case.start) + np.sin(np.pi * shares) * case.bow
    states = np.stack([np.full_like(line, -INF), line, np.full_like(line, INF)])
    for i, least, most in case.states:
        states[0, :, i], states[2, :, i] = least, most
    states[:, 0], states[:, -1] = case.start, np.where(np.isnan(end), states[:, -1], end)
    controls = np.tile(np.transpose(case.controls), steps)
    lower, guess, upper = np.column_stack([states.reshape(3, -1), controls, case.horizon])
    above = np.r_[np.zeros(zeros.numel()), np.full(margins.numel(), INF)]
    problem = {"x": ca.veccat(x, u, horizon), "f": cost, "g": ca.vertcat(zeros, margins)}
    return problem, {"x0": guess, "lbx": lower, "ubx": upper, "lbg": 0, "ubg": above}


def peers(case: Case) -> dict[str, Callable[[], float]]:
    """Each setting that is accurate enough, on the coarsest mesh where any is."""
    for steps in MESHES:
        problem, given = transcribed(case, steps)
        given, runs = {name: ca.DM(value) for name, value in given.items()}, {}
        for strategy, tolerance in SETTINGS:
            options = {"print_level": 0, "sb": "yes", "mu_strategy": strategy, "tol": tolerance}
            quiet = {"print_time": False, "show_eval_warnings": False}
            solver = ca.nlpsol("peer", "ipopt", problem, {"ipopt": options, **quiet})
            run = partial(lambda solver, given: float(solver(**given)["f"]), solver, given)
            if math.isclose(run(), case.cost, rel_tol=TOLERANCE) and solver.stats()["success"]:
                runs[f"IPOPT ({steps} steps, {strategy}, tol {tolerance:g})"] = run
        if runs:
            return runs
    raise SystemExit("the peer does not reach the answer")


def compare(name: str) -> None:
    case = CASES[name]
    solve = partial(dslc.solve, case.model(), solver="ilqg", tol=TOLERANCE, check=False)
    found = solve()
    if found.status == "failed" or abs(found.result.value - case.cost) > found.error + 1e-6:
        raise SystemExit(f"{name}: dslc gives {found}, and the cost is {case.cost}")
    seconds = best_seconds({"dslc": solve, **peers(case)})
    own, peer = seconds.pop("dslc"), min(seconds, key=seconds.get)
    steps, ratio = found.result.details["steps"], own / seconds[peer]
    print(
        f"{name}: dslc ({steps} steps) {1e3 * own:.3g} ms; {peer} {1e3 * seconds[peer]:.3g} ms: "
        f"{ratio:.2f} of its time (target 1, aim 0.5)",
        flush=True,
    )


if __name__ == "__main__":
    use_one_core()
    for chosen in sys.argv[1:] or CASES:
        compare(chosen)
