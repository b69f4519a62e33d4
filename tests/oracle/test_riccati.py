import math

import numpy as np
import pytest
from helpers import claimed, example, model
from hypothesis import given
from hypothesis import strategies as st
from known_answers import linear_quadratic
from scipy.linalg import solve_continuous_are

import dslc

ENDLESS = "horizon inf; state x = 1; control u;"
FINITE = "horizon 1; state x = 1; control u;"


def oracle(loaded, **options):
    return dslc.solve(loaded, "oracle", check=False, **options)


@pytest.mark.parametrize(
    "name",
    [
        *("lqg", "reaching", "lq_jumps", "lq_discounted", "fading_caution"),
        *("execution", "execution_stiff", "actuator_hazard"),
    ],
)
def test_the_shipped_cases_to_seven_digits_and_verified(name):
    solution = dslc.solve(loaded := example(name))
    assert (solution.solver, solution.status) == ("oracle", "verified")
    assert solution.value() == pytest.approx(claimed(loaded), rel=1e-9)
    np.testing.assert_allclose(solution.policy().squeeze(), claimed(loaded, "control"), rtol=1e-7)
    assert [check.name for check in solution.checks] == ["HJB residual", "simulation"]


@pytest.mark.parametrize(("hazard", "value"), [(0, 0.2639744720), (5, 0.4705906934)])
def test_a_failure_at_other_rates(hazard, value):
    assert oracle(example("actuator_hazard", hazard=hazard)).value() == pytest.approx(value, 1e-9)


def test_after_a_failure_the_control_is_stuck_and_the_value_that_of_drifting():
    solution = oracle(example("actuator_hazard"))
    assert solution.policy(0, 0.3, failed=["u"]).tolist() == [0]
    assert solution.value(0, 0.3, failed=["u"]) == pytest.approx(0.555)


@given(st.integers(0, 10**6))
def test_random_models_with_every_feature_agree_with_the_textbook_equations(seed):
    allowed = set(linear_quadratic.CHANCES) - {"sabotage"}
    case = linear_quadratic.draw(np.random.default_rng(seed), (1, 2, 4), sorted(allowed))
    solution = oracle(dslc.parse(case.text))
    assert abs(solution.value() - case.value) <= solution.error + 1e-11 * abs(case.value)
    assert solution.error <= 1e-7 * abs(case.value)


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_random_endless_models_agree_with_scipy_and_are_stable(seed, n):
    rng = np.random.default_rng(seed)
    A, B, x = rng.normal(size=(n, n)), rng.normal(size=(n, 2)), rng.normal(size=n)
    text = f"param A = 0, B = 0; horizon inf; state x[{n}] = 0; control u[2];"
    solution = oracle(model(text + "dx/dt = A*x + B*u; running cost x'*x + u'*u", A=A, B=B, x=x))
    P = solve_continuous_are(A, B, np.eye(n), np.eye(2))
    assert solution.value() == pytest.approx(x @ P @ x, rel=1e-7)
    assert np.linalg.eigvals(A + B @ solution.policy(0, np.eye(n)).T).real.max() < 0


@pytest.mark.parametrize("seed", range(4))
def test_oracle_ilqg_and_simulation_agree_on_random_models(seed):
    features = ("discount", "affine", "cross term", "state noise", "controlled noise", "jumps")
    case = linear_quadratic.draw(np.random.default_rng(seed), (2, 3), features)
    solution = dslc.solve(dslc.parse(case.text), "ilqg")
    assert solution.status == "verified"
    assert {"riccati oracle", "simulation"} <= {check.name for check in solution.checks}
    assert abs(solution.value() - case.value) <= solution.error + 1e-11 * abs(case.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (ENDLESS + "dx/dt = u; running cost x^2 + u^2", 1),
        (ENDLESS + "dx/dt = x + u; running cost x^2 + u^2", 1 + math.sqrt(2)),
        (ENDLESS + "dx/dt = u; running cost (x - 5)^2 + u^2", 16),
        (ENDLESS + "state y = 3; dy = 0; dx/dt = u; running cost (x - y)^2 + u^2", 4),
        (ENDLESS + "dx/dt = x + u; running cost u^2", 0),
        (
            ENDLESS + "noise W; dx = u dt + dW; running cost x^2 + u^2; stop at rate 1/2 cost 0",
            3 * (math.sqrt(4.25) - 0.5) / 2,
        ),
        (FINITE + "dx/dt = u; running cost 1e-10*u^2 + x^2", 1e-5),
        (FINITE + "dx/dt = u; running cost u^2; terminal cost 1e12*x^2", 1),
        (FINITE + "dx/dt = u; running cost abs(u)^2; terminal cost norm([x, 0])^2", 1 / 2),
        (FINITE + "dx/dt = u; running cost u^2 + if(0.5 < t < 0.5 + 1e-8, 1e8, 0)*x^2", 2 / 3),
        (
            FINITE + "noise W; dx = (0.03*x + 0.05*u) dt + 0.2*u dW; terminal cost (x - 2)^2",
            math.exp(-0.0625) * (math.exp(0.03) - 2) ** 2,
        ),
        (
            FINITE + "noise W; dx = 0.05*u dt + 0.2*u dW; terminal reward -exp(-2*x)",
            -math.exp(-2 - 0.0625 / 2),
        ),
        (
            "horizon 1; state x = 1; jump N rate 1 size J ~ normal(0, 1); dx = max(J, 0) dN;"
            "terminal cost x^2",
            (1 + 1 / math.sqrt(2 * math.pi)) ** 2 + 0.5,
        ),
    ],
)
def test_closed_forms(text, value):
    assert oracle(model(text)).value() == pytest.approx(value, rel=3e-7)


def test_a_mode_that_costs_nothing_is_left_unstable():
    solution = oracle(
        model(
            "horizon inf; param R = [[0.6, 0.8], [-0.8, 0.6]]; state x[2] = [1, 2]; control u[2];"
            "let y = R*x; dx/dt = R'*diag([1, -1])*y + u; running cost y[2]^2 + u'*u"
        )
    )
    assert solution.value() == pytest.approx(0.16 * (math.sqrt(2) - 1))
    assert "grow without bound" in solution.notes[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENDLESS + "dx/dt = u + 1; running cost x^2 + u^2", "add a `discount`"),
        (
            ENDLESS + "state y = 1; dy/dt = y; dx/dt = u; running cost x^2 + y^2 + u^2",
            "stabilising",
        ),
        (FINITE + "dx/dt = u; running cost x^2 - u^2", "no best control"),
        (FINITE + "dx/dt = u; running cost u^2; terminal cost -4*x^2", "at t = 0.75"),
        (
            FINITE
            + "noise W; dx = u dt + dW; risk aversion 3; running cost u^2; terminal cost x^2",
            "lower the risk aversion",
        ),
    ],
)
def test_an_infinite_value_is_refused(text, words):
    with pytest.raises(dslc.ModelError, match=words):
        oracle(model(text))


def test_a_jump_with_no_second_moment_is_not_given_a_value():
    text = "jump N rate 1 size J ~ exponential(0.6); dx = u dt + exp(J) dN;"
    assert oracle(model(FINITE + text + "running cost u^2; terminal cost x^2")).status == "failed"


def test_value_gradient_and_policy_hold_at_every_time_and_from_any_start():
    loaded = example("not_the_passive_cost")
    t, x = np.linspace(0, 1, 23), np.linspace(-3, 3, 23)
    solution = oracle(loaded)
    np.testing.assert_allclose(
        solution.value(t, x), x**2 / (3 - 2 * t) + np.log(3 - 2 * t) / 2, 1e-8
    )
    np.testing.assert_allclose(solution.gradient(t, x)[:, 0], 2 * x / (3 - 2 * t), 1e-8, 1e-12)
    np.testing.assert_allclose(solution.policy(t, x)[:, 0], -2 * x / (3 - 2 * t), 1e-8, 1e-12)
    assert oracle(loaded, start=(0.5, [2])).value() == pytest.approx(2 + math.log(2) / 2)


def test_natures_drift_is_the_caution_times_the_variance_times_the_slope():
    solution = oracle(example("fading_caution"))
    expected = 0.5 * math.exp(-0.5 * 2) * solution.gradient(2, 1.5)
    assert expected > 0
    assert solution.worst_case_drift(2, 1.5) == pytest.approx(expected)
