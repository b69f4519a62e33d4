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
    for words, call in [
        ("seed", lambda: dslc.Agent(pushed, "mppi", seed=-1)),
        ("seed", lambda: dslc.Agent(pushed, "ilqg", seed=None)),
        ("by name", lambda: dslc.Agent(known).step(0, [1], np.ones(2))),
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
