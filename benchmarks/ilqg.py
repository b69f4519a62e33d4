"""iLQG against Crocoddyl and compiled Fatrop, on one core, to 1e-6 of the discrete optimum.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/ilqg.py [CASE]...

Each peer is stopped as soon as it is that near. One that ends in another basin is left out.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import ilqg_peers as peers
import numpy as np
from timing import best_seconds, use_one_core

import dslc

ACCURACY = 1e-6
INF = math.inf
# Euler steps of length 1 make this the discrete system x+ = A x + B u.
LQR = """
    param A = zeros(50, 50), B = zeros(50, 10)
    horizon 100
    state x[50] = ones(50)
    control u[10]
    dx/dt = A*x + B*u
    running cost (x'*x + u'*u)/2
    terminal cost x'*x/2
"""


@dataclass(frozen=True)
class Case:
    model: Callable[[], dslc.Model]
    integrator: str
    task: peers.Task
    optimum: float
    crocoddyl_iterations: int
    fatrop_tolerance: float | None
    target: int = 4


def shipped(name: str, **params: float) -> Callable[[], dslc.Model]:
    return partial(dslc.load, str(files("dslc.models") / f"{name}.oc"), **params)


def lqr() -> dslc.Model:
    A, B = peers.dense_system()
    return dslc.parse(LQR, A=A - np.eye(len(A)), B=B)


CASES = {
    "unicycle": Case(shipped("unicycle"), "euler", peers.unicycle(), 250.0393200, 4, None, 2),
    "lqr50": Case(lqr, "euler", peers.lqr(), 287.5926155, 1, None, 2),
    "cartpole": Case(
        shipped("cartpole", limit=INF), "rk4", peers.cartpole(INF), 18.77984013, 140, 1e-5
    ),
    "cartpole_box": Case(shipped("cartpole"), "rk4", peers.cartpole(6), 39.09106468, 68, 1e-6),
    "quad": Case(
        shipped("quadrotor", least=-INF, most=INF),
        *("rk4", peers.quadrotor(-INF, INF), 29.62422121, 6, 1e-3),
    ),
    "quad_box": Case(shipped("quadrotor"), "rk4", peers.quadrotor(0.5, 4), 30.77916636, 19, 1e-6),
    "chain50": Case(shipped("chain"), "rk4", peers.chain(), 19.15671486, 14, 1e-6),
}


def compare(name: str) -> None:
    case = CASES[name]
    options = {"steps": case.task.steps, "integrator": case.integrator}
    solve = partial(dslc.solve, case.model(), solver="ilqg", check=False, **options)
    runs = {
        "dslc": lambda: solve().start_value,
        "Crocoddyl": peers.by_crocoddyl(case.task, case.crocoddyl_iterations),
    }
    if case.fatrop_tolerance:
        runs["Fatrop"] = peers.by_fatrop(case.task, case.fatrop_tolerance)
    for label, run in list(runs.items()):
        if not math.isclose(value := run(), case.optimum, rel_tol=ACCURACY):
            print(f"{name}: {label} ends at {value:.9g}, not {case.optimum}")
            del runs[label]
    if "dslc" not in runs or len(runs) < 2:
        raise SystemExit(f"{name}: there is nothing to compare")
    seconds = best_seconds(runs)
    timings = "; ".join(f"{label} {1e3 * taken:.3g} ms" for label, taken in seconds.items())
    own = seconds.pop("dslc")
    print(f"{name}: {timings}: {min(seconds.values()) / own:.1f} times (target {case.target})")


if __name__ == "__main__":
    use_one_core()
    for chosen in sys.argv[1:] or CASES:
        compare(chosen)
