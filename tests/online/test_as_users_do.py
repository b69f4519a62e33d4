"""Learning on models, and with calls, of the kinds that users bring."""

import numpy as np
import pytest
from helpers import model

import dslc

PUSHED = """horizon 1; state x = 1; control u; noise W; dx = (b + u) dt + dW
    running cost u^2; terminal cost x^2; unknown b ~ normal(0, 3)"""
QUEUE = """horizon 50; state x = 1; control u in [-1, 1]; noise W; running cost u^2 + x
    unknown b ~ normal(0, 3); truth b = -2; reflect x >= 0; """


def last_estimate(text, observations):
    env = dslc.environment(model(text), observations=observations)
    env.reset(seed=0)
    return [env.step([0.0])[0] for _ in range(observations)][-1][-1]


def test_a_barriers_push_is_not_taken_for_drift():
    assert last_estimate(QUEUE + "dx = (b + u) dt + dW", 5000) == pytest.approx(-2, abs=0.7)
    assert last_estimate(QUEUE + "dx/dt = b + u", 500) == pytest.approx(-2, abs=1e-3)


def test_a_barrier_on_another_state_hinders_no_learning():
    text = QUEUE + "state y = 0; dx/dt = u - 100; dy = b dt + dW"
    assert last_estimate(text, 100) == pytest.approx(-2, abs=0.5)


def test_a_state_with_no_plan_teaches_nothing():
    agent, twin = (dslc.Agent(model(PUSHED), "ilqg") for _ in range(2))
    for each in (agent, twin):
        each.step(0, [1])
    with pytest.raises(dslc.ModelError, match="no plan"):
        agent.step(0.1, [1e200])
    assert agent.step(0.1, [1.2]) == pytest.approx(twin.step(0.1, [1.2]), rel=1e-2)
    assert agent.estimates == twin.estimates


@pytest.mark.parametrize("action", [[5], [-1], [0.5], "left"])
def test_an_action_outside_a_finite_space_is_refused(action):
    text = "horizon 1; state x = 1; control u in {-1, 0.5, 5}; dx/dt = u; running cost x^2"
    env = dslc.environment(model(text))
    env.reset(seed=0)
    assert env.control([2]) == 5
    with pytest.raises(dslc.ModelError):
        env.step(action)


def test_wrong_arguments_are_named():
    pushed, known = model(PUSHED), model(PUSHED.replace("unknown b ~ normal(0, 3)", "param b = 0"))
    free = PUSHED.replace("horizon 1", "horizon free in [1, 2]").replace("noise W;", "")
    free = free.replace(" + dW", "")
    for words, call in [
        ("seed", lambda: dslc.Agent(pushed, "mppi", seed=-1)),
        ("seed", lambda: dslc.Agent(pushed, "ilqg", seed=None)),
        ("by name", lambda: dslc.Agent(known).step(0, [1], np.ones(2))),
        ("horizon free", lambda: dslc.adapt(model(free))),
        ("no agent `5`", lambda: dslc.adapt(pushed, 5)),
        (
            "`dare` did not run",
            lambda: dslc.adapt(pushed, "oracle", runs=2).regret("dare", "oracle"),
        ),
    ]:
        with pytest.raises(dslc.ModelError, match=words):
            call()


def test_a_model_in_which_nothing_happens_is_simulated():
    assert dslc.simulate(model("horizon 1; state x = 0; dx/dt = 0; running cost 0")).mean == 0


def test_an_unknown_price_in_a_desks_units_has_its_exact_yardsticks():
    desk = """horizon 390; state q = 1e6; control v; noise W; dq = -v dt + dW
        running cost k*v^2; terminal cost 1e-8*q^2; unknown k ~ normal(2e-6, 2e-7)"""
    found = dslc.adapt(model(desk), "oracle,filtering", runs=5, observations=200, jobs=1)
    oracle, filtering = found.agents["oracle"], found.agents["filtering"]
    prices = oracle.trace.truths[:, 0, 0]
    assert oracle.trace.controls[:, 0, 0] == pytest.approx(1e6 / (390 + prices / 1e-8), rel=1e-3)
    assert oracle.totals == pytest.approx(1e12 / (1e8 + 390 / prices), rel=1e-3)
    assert filtering.totals == pytest.approx(oracle.totals, rel=1e-4)


def test_an_estimate_with_no_optimum_gets_the_nearest_policy_and_a_truth_an_error():
    priced = """horizon 1; state x = 1; control u; noise W; dx = u dt + dW
        running cost k*u^2; terminal cost x^2; unknown k ~ normal(0.5, 9); """
    noisy = model(priced + "truth k = 0.1; learn k by kalman(noise = 0.5)")
    score = dslc.adapt(noisy, "filtering", runs=4, observations=3, jobs=1).agents["filtering"]
    assert score.trace.estimates.min() < 0
    assert score.faults == 0
    with pytest.raises(dslc.ModelError, match="unbounded"):
        dslc.adapt(model(priced), "oracle", runs=9, observations=3, jobs=1)


def test_an_integer_state_out_of_its_range_is_refused():
    regimes = "; state k = 0 in 0..1; jump N rate 2; dk = (1 - 2*k) dN; running cost k*x"
    agent = dslc.Agent(model(PUSHED + regimes), budget=0.5)
    for wrong in (0.5, 7):
        with pytest.raises(dslc.ModelError, match="whole number"):
            agent.step(0, [0, wrong])
    assert np.isfinite(agent.step(0, [0, 1])).all()
