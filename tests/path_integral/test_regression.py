"""Stopping, failures and games by regression, against known values."""

import math

import numpy as np
import pytest

import dslc
from dslc.dsl import nodes
from dslc.dsl.errors import ModelError

SMALL = {"paths": 4096, "steps": 64}
GEOMETRIC_PUT = """
    horizon 1
    discount 0.06
    state S[4] = 36*ones(4)
    noise W[4]
    dS = 0.12*S dt + 0.4*S .* dW
    stop optimally reward max(40 - prod(S)^(1/4), 0)
"""


def solved(model, tol, **options):
    model = dslc.load(f"models/{model}.oc") if isinstance(model, str) else model
    return dslc.solve(model, "path-integral", tol=tol, **options)


@pytest.fixture(scope="module")
def sabotage():
    return solved("actuator_sabotage", 5e-3, **SMALL)


def test_a_put_on_a_geometric_basket_is_the_put_on_one_asset():
    solution = solved(dslc.parse(GEOMETRIC_PUT), 1e-2, **SMALL)
    assert solution.status == "local"
    assert abs(solution.start_value - 4.486674) <= solution.error
    assert 4.47 < solution.result.details["dual_bound"] < 4.9
    assert solution.stop(0.5, [[31] * 4, [38] * 4, [50] * 4]).tolist() == [True, False, False]


def test_an_expectation_with_jumps_converges_to_mertons_price():
    solution = solved("jump_put", 2e-3, check=False)
    assert (solution.status, solution.result.method) == ("converged", "Feynman-Kac")
    assert abs(solution.start_value - 7.8842310437) <= solution.error


def test_risk_aversion_sells_early():
    solution = solved("worst_case_exit", 1e-3, check=False)
    assert abs(solution.start_value - 1.031605) <= solution.error
    assert solution.boundary(0) == pytest.approx([1.885], abs=0.15)


def test_a_volatile_long_dated_call_is_never_exercised_early():
    text = "horizon 4\ndiscount 0.05\nstate S = 1\nnoise W\ndS = 0.05*S dt + 0.7*S dW\n"
    solution = solved(dslc.parse(text + "stop optimally reward max(S - 1, 0)"), 2e-2, **SMALL)
    up, down = ((1 + math.erf((0.2 / 1.4 + side * 0.7) / math.sqrt(2))) / 2 for side in (1, -1))
    assert abs(solution.start_value - (up - math.exp(-0.2) * down)) <= solution.error


def test_the_adversary_breaks_the_actuator_only_far_from_the_target(sabotage):
    assert abs(sabotage.start_value - 0.270338) <= sabotage.error
    assert sabotage.stop(0, [0.3, 0.66]).tolist() == [False, True]
    assert sabotage.value(0, 0.3, failed=["u"]) == pytest.approx(0.555, abs=2e-3)


def test_a_saved_policy_is_the_same_in_every_mode(sabotage, tmp_path):
    sabotage.save(tmp_path / "sabotage.npz")
    loaded, x = dslc.load_solution(tmp_path / "sabotage.npz"), np.linspace(-0.4, 0.6, 7)
    for failed in ([], ["u"]):
        for name in ("value", "gradient", "policy", "stop"):
            assert getattr(loaded, name)(0.4, x, failed) == pytest.approx(
                getattr(sabotage, name)(0.4, x, failed)
            )


def test_the_bias_of_the_fit_is_of_first_order_and_the_seed_decides_the_rest():
    def value(steps):
        return solved("actuator_hazard", 1e-3, paths=2048, steps=steps, check=False).start_value

    coarse, fine = (value(steps) - 0.3546291218 for steps in (16, 32))
    assert math.log2(coarse / fine) == pytest.approx(1, abs=0.3)
    assert value(16) == coarse + 0.3546291218


def test_one_pass_of_longstaff_and_schwartz_prices_the_put_with_fifty_dates():
    solution = solved("american_put", 1e-3, paths=400_000, steps=50, check=False)
    assert (solution.status, solution.error) == ("local", None)
    assert solution.start_value == pytest.approx(4.47781, abs=0.015)
    assert solution.stop(0.5, [32, 37, 45]).tolist() == [True, False, False]


def test_a_put_deep_in_the_money_is_exercised_at_once():
    model = dslc.load("models/american_put.oc", S=20)
    assert solved(model, 1e-3, paths=10_000, steps=50, check=False).start_value == 20


def test_the_fault_tolerant_drone_beats_the_nominal_one_when_the_thruster_fails():
    model, small = dslc.load("models/drone.oc"), {"paths": 2048, "steps": 48, "check": False}
    policies = (
        solved(model, 1e-2, **small),
        solved(dslc.load("models/drone.oc", hazard=0), 1e-2, **small),
    )
    calm = dslc.load("models/drone.oc", hazard=1e-9)
    tolerant, nominal = (
        dslc.simulate(calm, policy=policy, fail="u[1]@0.5", paths=1024, steps=200).to_dict()
        for policy in policies
    )
    assert tolerant["mean"] + 5 * tolerant["stderr"] < nominal["mean"] - 5 * nominal["stderr"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cartpole", "nothing in the model is random"),
        ("merton", "cannot honour"),
        ("perpetual_put", "infinite horizon"),
    ],
)
def test_what_it_cannot_honour_is_refused(name, reason):
    with pytest.raises(ModelError, match=reason):
        solved(name, 1e-3)


def test_strategies_that_do_not_cost_what_the_fit_foresaw_fail(monkeypatch):
    from dslc.solvers.path_integral import strategy

    monkeypatch.setattr(
        strategy, "table_row", lambda mesh, time, table: nodes.param("fit", table[-1])
    )
    solution = solved("actuator_hazard", 1e-2, paths=2048, steps=16)
    assert solution.status == "failed"
    assert "did not settle" in solution.notes[0]


def test_more_paths_than_memory_holds_are_refused():
    with pytest.raises(ModelError, match="GiB"):
        solved("american_put", 1e-3, paths=10**9, steps=50, check=False)


def test_a_control_that_todays_params_keep_out_of_the_noise_is_no_obstacle():
    text = "param e = 0\nhorizon 1\nstate x = 1\ncontrol u in [-9, 9]\nnoise W\n"
    text += "dx = u dt + (1 + e*u) dW\nrunning cost u^2/2\nterminal cost x^2"
    solution = solved(dslc.parse(text), 1e-3, paths=2048, steps=128, check=False)
    assert solution.start_value == pytest.approx(1 / 3 + math.log(3) / 2, abs=5e-3)
