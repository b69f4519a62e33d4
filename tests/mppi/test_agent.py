import numpy as np
import pytest
from helpers import example, model

import dslc

BOTH = pytest.mark.parametrize("solver", ["ilqg", "mppi"])


def closed_loop(agent, rate, state, ticks, length):
    state, path = np.array(state, dtype=float), []
    for tick in range(ticks):
        u = agent.step(tick * length, state)
        for _ in range(2):
            state = state + length / 2 * rate(state + length / 4 * rate(state, u), u)
        path.append([(tick + 1) * length, *state, *u])
    return np.array(path)


def cartpole(state, u):
    _, theta, v, omega = state
    sin, cos = np.sin(theta), np.cos(theta)
    a = (u[0] + 0.3 * sin * (0.5 * omega**2 + 9.81 * cos)) / (1 + 0.3 * sin**2)
    return np.array([v, omega, a, -(a * cos + 9.81 * sin) / 0.5])


@BOTH
def test_the_closed_loop_swings_up_at_nearly_the_best_cost(solver):
    path = closed_loop(dslc.Agent(example("cartpole"), solver), cartpole, [0] * 4, 100, 0.02)
    miss = ((path[:, 1:5] - [0, np.pi, 0, 0]) ** 2).sum(1)
    assert 0.02 * (miss / 2 + 0.05 * path[:, 5] ** 2).sum() + 50 * miss[-1] < 1.1 * 39.05
    assert np.abs(path[:, 5]).max() <= 6


@pytest.mark.parametrize("name", ["lqg", "reaching", "execution", "lq_jumps"])
def test_before_the_horizon_each_step_is_the_optimal_policy(name):
    loaded = example(name)
    agent, exact = dslc.Agent(loaded), dslc.solve(loaded, check=False)
    for t, size in [(0, 1), (0.003, 1.1), (0.4, -0.5), (0.9, 0.8), (0.2, 1)]:
        x = size * exact.problem.start
        assert agent.step(t, x) == pytest.approx(exact.policy(t, x), rel=0.04)


@BOTH
def test_it_follows_a_reference_that_moves_past_the_horizon(solver):
    text = "horizon 1; state x = 0; control u; dx/dt = u; running cost (x - sin(t))^2 + 1e-3*u^2"
    path = closed_loop(dslc.Agent(model(text), solver), lambda x, u: u, [0], 300, 0.02)
    assert np.abs(path[:, 1] - np.sin(path[:, 0]))[60:].max() < 0.03


def test_an_endless_model_needs_a_lookahead_and_then_nears_the_stationary_policy():
    loaded = example("lq_discounted")
    with pytest.raises(dslc.ModelError, match="lookahead"):
        dslc.Agent(loaded)
    agent = dslc.Agent(loaded, lookahead=4, steps=800)
    assert [agent.step(t, [1, 0])[0] for t in (0, 500)] == pytest.approx([-3.0298] * 2, rel=0.01)


@BOTH
def test_a_step_after_a_bad_one_is_as_good_as_ever(solver):
    text = "horizon 1; state x = 1; control u in [-1, 1]; dx/dt = u; running cost u^2 - log(x)"
    agent = dslc.Agent(model(text), solver, lookahead=1)
    good = np.mean([agent.step(0, 1) for _ in range(20)])
    for state, words in [(np.nan, "finite"), ([1, 2], "1 numbers"), (-5, "log")]:
        with pytest.raises(dslc.ModelError, match=words):
            agent.step(0, state)
    assert np.mean([agent.step(0, 1) for _ in range(20)]) == pytest.approx(good, abs=0.1)
    assert good == pytest.approx(0.45, abs=0.1)


def test_what_the_solver_cannot_honour_is_refused():
    with pytest.raises(dslc.ModelError, match="stop adversarially"):
        dslc.Agent(example("stopper_game"))
