"""The continuous-time problem: closed forms, the oracle, convergence orders and the policy."""

from math import exp, log, pi, sqrt, tanh
from pathlib import Path

import numpy as np
import pytest

import dslc
from dslc.solvers.ilqg import mesh
from dslc.solvers.ilqg.refinement import Refiner, extrapolate
from dslc.solvers.interface import Request
from dslc.solvers.prepared import prepare

ROOT = Path(__file__).parents[2]
INTEGRATOR = "state x = 1; control u; dx/dt = u"
NOISY = "state x = 1; control u; noise W; dx = u dt + dW"
SHOWN = "lqg reaching lq_jumps execution execution_stiff power_penalty unicycle cartpole quadrotor"


def parsed(text):
    return dslc.parse(text.replace(";", "\n"))


def solved(text, **options):
    return dslc.solve(parsed(text), "ilqg", check=False, **options)


@pytest.mark.parametrize("name", [*SHOWN.split(), "chain"])
def test_shipped_models_meet_their_claims_and_their_checks(name):
    model = dslc.load(ROOT / "models" / f"{name}.oc")
    solution = dslc.solve(model, "ilqg")
    assert solution.status in ("verified", "local")
    for claim in model.claims:
        expected = claim.expected.array.ravel()
        if claim.kind == "value":  # the claims have about six digits
            allowed = min(claim.tolerance, solution.error + 1e-6 * abs(expected[0]))
            assert abs(solution.start_value - expected[0]) <= allowed
        else:
            assert solution.result.control == pytest.approx(expected, abs=claim.tolerance)


CONVEX = {
    "a bound": ("horizon 2; state x = 1; control u in [-1, 1]; dx/dt = u; running cost x^2", 1 / 3),
    "bang-bang": (
        "horizon 2; state x = 0; control u in [-1, 2]; dx/dt = u; running cost x - 0.7*u",
        -1.335,
    ),
    "cheap control": (f"horizon 1; {INTEGRATOR}; running cost x^2 + 1e-8*u^2", 1e-4),
    "a hard target": (
        f"horizon 1; {NOISY}; running cost u^2; terminal cost 1e8*x^2",
        1 + log(1e8),
    ),
    "a long discount": (f"horizon 300; discount 1; {NOISY}; running cost x^2 + u^2", sqrt(5) - 1),
    "an overflowing guess": (
        "horizon 100; state x = 1; control u; dx/dt = 10*x + u; running cost x^2 + u^2",
        10 + sqrt(101),
    ),
    "a brief pulse": (
        "horizon 1; state x = 0; control u; dx/dt = u + 1000*exp(-((t - 0.3137)/0.001)^2);"
        "running cost u^2; terminal cost x^2",
        pi / 2,
    ),
    "a signal in tune with the mesh": (
        "horizon 1; state x = 1; control u; dx/dt = u*sin(512*pi*t);"
        "running cost u^2; terminal cost x^2",
        2 / 3,
    ),
    "only noise prices the control": (
        "horizon 1; state x = 1; control u; noise W; dx = 0.3*u dt + 0.2*u dW; terminal cost x^2",
        exp(-2.25),
    ),
    "an idle control": (f"horizon 1; {INTEGRATOR}; control w; running cost x^2 + u^2", tanh(1)),
}
LOCAL = {
    "abs at its kink": (f"horizon 3; {INTEGRATOR}; running cost abs(x) + u^2/2", sqrt(8) / 3),
    "if at its kink": (
        f"horizon 3; {INTEGRATOR}; running cost if(x > 0, x, -x) + u^2/2",
        sqrt(8) / 3,
    ),
    "norm from 0": (
        "horizon 1; state p[2] = [3, 4]; control u[2]; dp/dt = u;"
        "running cost norm(u); terminal cost p'*p",
        4.75,
    ),
    "infinite curvature": (
        "horizon 1; state x = 0; control u; dx/dt = u; running cost abs(u)^1.5;"
        "terminal cost -1.5*x",
        -0.5,
    ),
    "infinite slope on a bound": (
        "horizon 1; state x = 0; control c in [0, 10]; dx/dt = sqrt(c);"
        "running cost c; terminal cost -x",
        -0.25,
    ),
    "an undefined branch": (
        f"horizon 1; {INTEGRATOR}; running cost u^2 + if(x < 0, sqrt(-x), 0);"
        "terminal cost (x - 3)^2",
        2,
    ),
    "a switch": (
        "horizon 3; state x = 1; control u in [0, 1]; dx/dt = u*x; running reward (1 - u)*x",
        exp(2),
    ),
    "moving bounds": (
        "horizon 1; state x = 1; control u in [-2*x - t, inf]; dx/dt = u; terminal cost x",
        0.75 * exp(-2) - 0.25,
    ),
    "a guess that escapes": (
        "horizon 10; state x = 1; control u; dx/dt = x^2 + u; running cost x^2 + u^2",
        sqrt(32) / 3,
    ),
    "dry friction from rest": (
        "horizon 2; state x = 0, v = 0; control u; dx/dt = v; dv/dt = u - 0.5*sign(v);"
        "running cost u^2; terminal cost 10*(x + 1)^2",
        120 / 83,
    ),
    "a maximum at the guess": (f"horizon 1; {INTEGRATOR}; running cost (u^2 - 1)^2 + 1", 1),
}


@pytest.mark.parametrize("name", [*CONVEX, *LOCAL])
def test_the_truth_is_inside_the_bar(name):
    text, truth = (CONVEX | LOCAL)[name]
    solution = solved(text, atol=1e-12)
    assert solution.status == ("converged" if name in CONVEX else "local")
    assert abs(solution.start_value - truth) <= solution.error


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_units_do_not_matter(unit):
    cake = "control c in [0, inf]; dx/dt = -c; running reward log(c); terminal reward log(x)"
    eaten = solved(f"horizon 1; state x = {unit}; {cake}")
    assert eaten.start_value == pytest.approx(2 * log(unit / 2), rel=1e-6)
    assert eaten.result.control == pytest.approx(unit / 2, rel=1e-3)
    kinked = f"control u; dx/dt = u; running cost {unit}*abs(x) + u^2/2"
    value = solved(f"horizon 3; state x = {unit}; {kinked}").start_value
    assert value == pytest.approx(sqrt(8) / 3 * unit**2, rel=1e-4)


@pytest.mark.parametrize(
    ("text", "stationary", "best"),
    [
        (
            "horizon 1; state x = 1; control u; dx/dt = u^3; running cost 0.1*u^2;"
            "terminal cost x^2",
            1,
            0.1,
        ),
        (
            "horizon 5; state a = 0, w = 0; control u; da/dt = w; dw/dt = u - sin(a);"
            "running cost 1 + cos(a) + 0.1*u^2; terminal cost 10*(1 + cos(a))",
            30,
            3.03,
        ),
        (
            "horizon 1; state p[2] = [-1, -1]; control u[2]; dp/dt = u;"
            "running cost u'*u/2 + 50*exp(-10*p'*p); terminal cost 50*sum((p - 1)^2)",
            10,
            5.3,
        ),
    ],
    ids=["a cubic drift", "a hanging pendulum", "a symmetric obstacle"],
)
def test_a_stationary_start_is_left(text, stationary, best):
    solution = dslc.solve(parsed(text), "ilqg")
    assert solution.status == "local"
    assert solution.start_value < best < stationary


@pytest.mark.parametrize(
    "text",
    [
        "jump N rate 3*t size J ~ uniform(-0.5, 1) cost J^2 + x^2; discount 0.3;"
        "dx = u dt + 0.8*x dW + J*(x + u) dN",
        "jump N rate 500 size J ~ exponential(0.01); dx = u dt + dW + J dN",
        "risk aversion 0.6; discount 0.5; dx = (u + sin(3*t)) dt + dW",
    ],
)
def test_value_and_policy_match_the_oracle_from_a_later_start(text):
    model = parsed(f"horizon 1; state x = 1; control u; noise W; running cost x^2 + u^2; {text}")
    found, exact = (
        dslc.solve(model, s, start=(0.2, [1.5]), check=False) for s in ("ilqg", "oracle")
    )
    assert found.status == "converged"
    assert abs(found.start_value - exact.start_value) <= found.error
    states = np.array([[-2.0], [3.0]])
    for part in ("policy", "value", "gradient"):
        expected = getattr(exact, part)(0.6, states)
        assert getattr(found, part)(0.6, states) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("dynamics", "order"), [(INTEGRATOR, 2), (NOISY, 1)])
def test_convergence_orders(dynamics, order):
    problem = prepare(parsed(f"horizon 1; {dynamics}; running cost x^2 + u^2")).problem
    refiner = Refiner(problem, Request(lambda value: 1e-6))
    costs = [refiner.afresh(mesh.even(problem, steps)).descent.cost for steps in (64, 128, 256)]
    coarse, fine = np.diff(costs)
    assert refiner.order == order
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.05)


@pytest.mark.parametrize("true_order", [0.5, 1, 2, 3])
def test_the_bar_covers_orders_other_than_the_expected(true_order):
    value, error = extrapolate([1 + 2.0 ** (-k * true_order) for k in (5, 6, 7)], order=2)
    assert abs(value - 1) <= error < 1


def test_fixed_steps_keep_their_mesh_and_own_up_to_its_error():
    model = parsed(f"horizon 1; {INTEGRATOR}; running cost x^2 + u^2")
    fine, coarse = (dslc.solve(model, "ilqg", steps=steps) for steps in (40, 1))
    assert (fine.status, len(fine.result.policy().mesh)) == ("verified", 41)
    assert abs(fine.start_value - tanh(1)) <= fine.error
    assert coarse.status == "failed" and coarse.error > 0.01


def test_a_noisy_nonlinear_model_reports_what_its_policy_costs():
    model = dslc.load(ROOT / "models" / "double_well.oc")
    solution = dslc.solve(model, "ilqg", check=False, tol=3e-3)
    simulated = dslc.simulate(solution, paths=20_000, seed=5).to_dict()
    assert solution.status == "local" and solution.start_value > 0.8939743  # the optimum
    assert abs(solution.start_value - simulated["mean"]) < solution.error + 4 * simulated["stderr"]


def test_a_saturated_control_on_an_unstable_path_converges_and_keeps_its_feedback():
    text = (
        "horizon 10; state x = 0, v = 1; control u in [-1, 1]; dx/dt = v;"
        "dv/dt = 5*(1 - x^2)*v - x + u; running cost x^2 + v^2 + u^2"
    )
    solution = dslc.solve(parsed(text), "ilqg")
    assert solution.status == "local" and solution.checks[0].error < solution.error
    assert abs(solution.start_value - 22.08725) <= solution.error  # by IPOPT on 2,000 steps


def test_empty_tanks_are_filled_although_a_trickle_has_no_value_on_the_mesh():
    solution = solved(
        "horizon 20; state a = 0, b = 0; control u in [0, 2]; da/dt = u - sqrt(a);"
        "db/dt = sqrt(a) - sqrt(b); running cost (b - 1)^2 + 0.01*u^2"
    )
    assert solution.start_value < 1.1  # staying empty costs 20


def test_a_fault_along_paths_is_named():
    solution = dslc.solve(ROOT / "tests" / "bad_models" / "log_of_negative_state.oc", "ilqg")
    assert (solution.status, solution.start_value) == ("failed", None)
    assert "log" in solution.result.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"horizon 2; {INTEGRATOR}; running cost u^2; terminal cost -x^2", "escapes at t = 1"),
        (
            f"horizon 1.1; {NOISY}; running cost u^2; terminal cost x^2; risk aversion 1",
            "unbounded",
        ),
    ],
)
def test_a_riccati_escape_is_refused(text, message):
    with pytest.raises(dslc.ModelError, match=message):
        solved(text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"horizon 1; {INTEGRATOR}; running cost u^2; terminal cost -x^4", "unbounded"),
        (f"horizon 1; {INTEGRATOR}; running cost abs(u); terminal cost 2*x", "unbounded"),
        (
            "horizon 1; state x = 1; control u; dx/dt = u - 1e8*x; running cost x^2 + u^2",
            "too stiff",
        ),
        (
            "horizon 3; state x = 1; control u in [0, 0.1]; dx/dt = u - 1;"
            "running cost u^2 - log(x)",
            "`log(x)` has no value",
        ),
    ],
)
def test_what_cannot_be_solved_has_no_value(text, reason):
    solution = solved(text)
    assert (solution.status, solution.start_value) == ("failed", None)
    assert reason in solution.result.notes[0]
