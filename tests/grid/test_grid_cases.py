"""The shipped cases: their claims, their free boundaries, and simulation of their policies."""

import numpy as np
import pytest
from helpers import example

import dslc


def solved(name, tol=1e-3, check=False, **settings):
    return dslc.solve(example(name, **settings), solver="grid", check=check, tol=tol)


@pytest.mark.parametrize(
    "name",
    [
        *("kink", "double_well", "power_penalty", "merton", "american_put", "perpetual_put"),
        *("jump_put", "stopper_game", "actuator_hazard", "actuator_sabotage", "worst_case_exit"),
        *("market_making", "household", "lqg", "lq_jumps", "fading_caution", "lq_discounted"),
    ],
)
def test_claims_hold_within_the_error_bar(name):
    solution = solved(name)
    assert solution.status == "converged"
    for claim in solution.model.claims:
        expected = claim.expected.array.ravel()
        if claim.kind == "value":
            rounding = 1e-6 * max(1, abs(expected[0]))
            assert abs(solution.to_dict()["value"] - expected[0]) <= solution.error + rounding
        else:
            control = solution.result.control[list(claim.components)]
            np.testing.assert_allclose(control, expected, rtol=0, atol=claim.tolerance)


@pytest.mark.parametrize(
    ("name", "settings", "value"), [("max_call", {"n": 2}, 13.9018), ("heston_put", {}, 0.52003)]
)
def test_options_on_two_states(name, settings, value):
    found = solved(name, tol=3e-3, **settings).to_dict()
    assert found["status"] == "converged"
    assert abs(found["value"] - value) <= found["error"]


@pytest.mark.parametrize(
    ("name", "time", "places", "within"),
    [
        ("american_put", 0, [32.9147], 0.02),
        ("american_put", 0.5, [33.9858], 0.02),
        ("perpetual_put", 0, [30], 0.02),
        ("stopper_game", 0, [-0.897, 1.700], 0.005),
        ("actuator_sabotage", 0, [-0.588, 0.588], 0.003),
        ("worst_case_exit", 0, [1.885], 0.005),
    ],
)
def test_free_boundaries(name, time, places, within):
    np.testing.assert_allclose(solved(name).boundary(time), places, rtol=0, atol=within)


def test_value_and_policy_hold_over_the_region():
    solution, x = solved("not_the_passive_cost"), np.linspace(-0.5, 1.8, 11)[:, None]
    for t in (0, 0.37, 0.9):
        exact = x[:, 0] ** 2 / (3 - 2 * t) + np.log(3 - 2 * t) / 2
        np.testing.assert_allclose(solution.value(t, x), exact, atol=1e-3)
        np.testing.assert_allclose(solution.policy(t, x), -2 * x / (3 - 2 * t), atol=5e-3)


def test_the_pendulum_agrees_with_a_simulation_of_its_policy():
    solution = solved("pendulum", check=True)
    assert solution.status == "local"
    assert solution.error <= 1e-3 * solution.start_value
    assert [check.passed for check in solution.checks if check.name == "simulation"] == [True]


def test_a_free_adversary_fails_the_control_at_once():
    solution = solved("actuator_sabotage", price=0)
    assert abs(solution.to_dict()["value"] - 0.555) <= solution.error
    assert any("at once" in note for note in solution.result.notes)
