"""Models as Gymnasium environments, and the agents of Stable-Baselines3."""

import warnings

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import example, model

import dslc

KINDS = [
    *("lqg", "unknown_drift", "gp_penalty", "lq_discounted", "market_making", "american_put"),
    *("actuator_sabotage", "pendulum", "household", "minimum_time", "van_der_pol"),
]


def total(env, act, seed=0):
    (seen, _), earned, weight = env.reset(seed=seed), 0.0, 1.0
    while True:
        seen, reward, terminated, truncated, info = env.step(act(seen))
        earned, weight = earned + weight * reward, weight * env.gamma
        if terminated or truncated:
            return earned, seen, truncated, info


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_model_passes_the_checker_without_a_warning(name):
    env = dslc.environment(example(name), reach=5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
    env.action_space.seed(0)
    assert np.isfinite(total(env, lambda _: env.action_space.sample())[0])


def test_the_optimal_policy_earns_the_value():
    loaded = model(
        "horizon 2; discount 0.5; state x = 2; control u; dx/dt = u; running cost x^2 + u^2"
    )
    solution, env = dslc.solve(loaded), dslc.environment(loaded, observations=200)
    env.reset()
    (reach,) = env.control([1])
    assert reach == pytest.approx(3 * abs(solution.control["u"]), rel=0.05)
    earned, *_ = total(env, lambda seen: solution.policy(seen[0], seen[1:]) / reach)
    assert -earned == pytest.approx(solution.value(), rel=3e-3)


def test_an_endless_run_is_cut_short_and_a_stop_ends_one():
    assert total(dslc.environment(example("lq_discounted"), reach=1), lambda _: [0])[2]
    put = dslc.environment(example("american_put"))
    assert total(put, lambda _: [1])[:1] == pytest.approx([4])
    earned, seen, *_ = total(put, lambda _: [0], seed=3)
    assert earned == pytest.approx(np.exp(-0.06) * max(40 - seen[1], 0))


def test_a_free_horizon_is_an_action_and_a_missed_target_is_penalised():
    env = dslc.environment(example("minimum_time"), penalty=10)
    earned, *_, info = total(env, lambda seen: [-1 if seen[0] < 0.99 else 1, seen[0] > 1.99])
    assert (earned, info["violation"]) == pytest.approx((-2, 0), abs=0.1)
    assert total(env, lambda seen: [0, seen[0] > 0.99])[0] == pytest.approx(-1 - 10, abs=1e-6)


def test_the_estimate_is_part_of_the_observation():
    env = dslc.environment(example("unknown_drift", sigma=0.01), reach=5)
    assert env.observation_names == ["t", "x", "b"]
    _, (_, x, b), *_ = total(env, lambda _: [0])
    assert b == pytest.approx(x - 10, abs=0.2)


def test_reinforcement_learning_beats_doing_nothing():
    text = "horizon 1; state x = 5; control u in [-8, 8]; noise W; dx = (b + u) dt + 0.1 dW; "
    text += "running cost 0.1*u^2; terminal cost x^2; unknown b ~ normal(0, 0.5)"
    given = {"runs": 200, "observations": 10, "steps": 10, "training": 12_000, "jobs": 1}
    found = dslc.adapt(model(text), "a2c,ppo", **given)
    best, idle = 25 / 11, 25
    assert all(best < score.mean < idle / 4 for score in found.agents.values())
