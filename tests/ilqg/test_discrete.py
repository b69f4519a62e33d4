"""The discrete problem that `steps` fixes, against published optima and dense linear algebra."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import lsq_linear

import dslc
from dslc.solvers.ilqg.kernels import field
from dslc.solvers.ilqg.plant import plant_of
from dslc.solvers.prepared import prepare

MODELS = Path(__file__).parents[2] / "models"
LINEAR = """
param n = {n}, m = {m}, A = zeros(n, n), B = zeros(n, m), limit = inf
horizon 8
state x[n] = ones(n)
control u[m] in [-limit, limit/2]
dx/dt = A*x + B*u
running cost x'*x + 0.01*u'*u
terminal cost x'*x
"""


def discrete(model, steps, integrator="rk4", **options):
    return dslc.solve(model, "ilqg", steps=steps, integrator=integrator, check=False, **options)


@pytest.mark.parametrize(
    ("name", "params", "steps", "integrator", "optimum"),
    [
        ("unicycle", {}, 100, "euler", 250.0393200),
        ("cartpole", {"limit": math.inf}, 200, "rk4", 18.77984013),
        ("cartpole", {}, 200, "rk4", 39.09106468),
        ("quadrotor", {"least": -math.inf, "most": math.inf}, 100, "rk4", 29.62422121),
        ("quadrotor", {}, 100, "rk4", 30.77916636),
        ("chain", {}, 100, "rk4", 19.15671486),
    ],
)
def test_the_optima_of_crocoddyl_and_fatrop(name, params, steps, integrator, optimum):
    solution = discrete(dslc.load(MODELS / f"{name}.oc", **params), steps, integrator)
    assert (solution.status, solution.error) == ("local", None)
    assert solution.start_value == pytest.approx(optimum, rel=1e-6)


def least_squares_optimum(A, B, steps, limit):
    """With steps of length 1, the whole problem is one bounded least-squares problem."""
    n, m = B.shape
    free, forced = [np.ones(n)], [np.zeros((n, steps * m))]
    for k in range(steps):
        free.append(free[-1] + A @ free[-1])
        forced.append(forced[-1] + A @ forced[-1] + B @ np.eye(m, steps * m, k * m))
    matrix = np.vstack([*forced, 0.1 * np.eye(steps * m)])
    target = -np.concatenate([*free, np.zeros(steps * m)])
    return 2 * lsq_linear(matrix, target, (-limit, limit / 2), "bvls", tol=1e-14).cost


@pytest.mark.parametrize(("n", "m"), [(2, 3), (9, 6), (21, 2)])
@pytest.mark.parametrize("limit", [math.inf, 0.3])
def test_linear_systems_of_awkward_sizes(n, m, limit):
    for seed in range(4):
        random = np.random.default_rng(seed)
        A, B = 0.3 * random.normal(size=(n, n)) / math.sqrt(n), random.normal(size=(n, m))
        model = dslc.parse(LINEAR.format(n=n, m=m), A=A, B=B, limit=limit)
        expected = least_squares_optimum(A, B, 8, limit)
        assert discrete(model, 8, "euler").start_value == pytest.approx(expected, rel=1e-6)


def test_no_call_remembers_another_even_across_threads():
    model = dslc.load(MODELS / "unicycle.oc")
    starts = [(0.5 * (k % 3), [-1, k / 4, 1]) for k in range(12)]

    def value(start, model=model):
        return discrete(model, 100, "euler", start=start).start_value

    alone = [value(start, dslc.load(MODELS / "unicycle.oc")) for start in starts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value, starts * 5)) == alone * 5


def test_the_policy_survives_later_calls_and_warms_them():
    model = dslc.load(MODELS / "cartpole.oc")
    first = discrete(model, 200)
    discrete(model, 200, start=(0, [1, 1, 0, 0]))
    assert first.policy(0, np.zeros(4)) == pytest.approx(first.to_dict()["control"]["F"])
    warmed = discrete(model, 200, warm=first)
    assert warmed.start_value == pytest.approx(first.start_value, rel=1e-6)
    assert warmed.result.details["iterations"] < first.result.details["iterations"] / 2


def test_steps_land_on_a_breakpoint():
    text = "horizon 1\nstate x = 1\ncontrol u\ndx/dt = if(t < 0.37, 0, u)\n"
    model = dslc.parse(text + "running cost u^2\nterminal cost x^2")
    assert discrete(model, 5, "euler").start_value == pytest.approx(1 / 1.63, rel=1e-10)


def test_a_dense_nonlinear_model_is_its_separable_parts_rotated():
    """Its derivatives are too long to write out, and go a column at a time."""
    text = """
        param n = {n}, R = eye(n)
        horizon 2
        state x[n] = R'*ones(n)
        control u[n]
        let y = R*x
        dx/dt = R'*(sin(y) + u)
        running cost sum(cosh(y)) + u'*u
        terminal cost sum(y.^4)
    """
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(24, 24)))[0]
    dense, part = dslc.parse(text.format(n=24), R=rotation), dslc.parse(text.format(n=1))
    assert field(plant_of(prepare(dense).problem), "curvature").kernel.input_sizes[3] == 48
    solution = discrete(dense, 20)
    assert solution.start_value == pytest.approx(24 * discrete(part, 20).start_value, rel=1e-6)
    assert solution.result.details["iterations"] < 15
