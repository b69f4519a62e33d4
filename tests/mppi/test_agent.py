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


@BOTH
def test_ticks_may_close_in_on_the_horizon_and_pass_it(solver):
    text = "horizon 2; state x = 1; control u in [-1, 1]; dx/dt = u; running cost u^2 + u"
    agent = dslc.Agent(model(text), solver)
    for t in (0, 1.5, 1.9, 1.99, 1.999, 1.9999, 1.99999, 2 - 1e-8, 2, 2.01, 50):
        assert agent.step(t, 1) == pytest.approx(-0.5, abs=0.25)


def test_a_new_episode_does_not_start_from_the_last_one_at_rest():
    text = (
        "horizon 10; state x = 0, y = 2, h = 0, v = 0; control a in [-2, 2], s in [-0.5, 0.5];"
        "dx/dt = v*cos(h); dy/dt = v*sin(h); dh/dt = v*tan(s)/2; dv/dt = a;"
        "running cost 0.1*a^2 + 0.1*s^2; terminal cost 100*(x^2 + y^2 + h^2 + v^2)"
    )
    agent = dslc.Agent(model(text))
    first = agent.step(0, [0, 2, 0, 0])
    agent.step(9, [0, 0, 0, 0])
    assert abs(first[0]) > 0.1 and agent.step(0, [0, 2, 0, 0]) == pytest.approx(first)


@BOTH
def test_a_pulse_shorter_than_a_step_is_foreseen(solver):
    text = (
        "horizon 1; state x = 0; control u; dx/dt = u + if(0.611 < t < 0.612, 1000, 0);"
        "running cost u^2; terminal cost x^2"
    )
    agent = dslc.Agent(model(text), solver)
    mean = np.mean([agent.step(t, -t / 2) for t in np.arange(50) / 100])
    assert mean == pytest.approx(-0.5, abs=0.05)


def test_a_long_horizon_gives_the_optimal_control_and_a_slow_clock_stays_stable():
    text = "horizon 30; state x = 1; control u; dx/dt = u; running cost x^2 + 0.01*u^2"
    agent = dslc.Agent(model(text))
    assert agent.step(0, 1) == pytest.approx(-10, rel=0.03)
    assert abs(closed_loop(agent, lambda x, u: u, [1], 10, 0.5)[-1, 1]) < 1e-3


def test_mppi_leaves_a_guess_that_has_no_cost_and_follows_a_fast_mode():
    text = "horizon 1; state x = 0; control c in [0, inf]; dx/dt = c; running cost c - log(c)"
    assert dslc.Agent(model(text), "mppi").step(0.99999, 0) == pytest.approx(1, abs=0.3)
    text = "horizon 1; state x = 1; control u; dx/dt = 300*(u - x); running cost (u - 1)^2 + x^2"
    agent = dslc.Agent(model(text), "mppi", paths=1024)
    assert np.mean([agent.step(t, 0.5) for t in np.arange(20) / 50]) == pytest.approx(0.5, abs=0.2)


@BOTH
@pytest.mark.parametrize("rest", [0, 1e-4])
def test_it_wakes_from_rest_when_the_reference_leaps(solver, rest):
    text = (
        f"horizon 1; state x = {rest}; control u; dx/dt = u;"
        "running cost (x - if(t < 2, 0, 100))^2 + 0.01*u^2"
    )
    path = closed_loop(dslc.Agent(model(text), solver), lambda x, u: u, [rest], 150, 0.02)
    assert path[-1, 1] == pytest.approx(100, rel=0.05)


def test_coarse_and_uneven_ticks_do_little_harm_near_a_switch():
    loaded = model(
        "horizon 4; state x = 1, v = 0; control u in [-1, 1]; dx/dt = v; dv/dt = u;"
        "running cost x^2 + 1e-4*u^2; terminal cost 10*(x^2 + v^2)"
    )
    agent, costs = dslc.Agent(loaded), []
    for seed in range(8):
        ticks = np.random.default_rng(seed).uniform(0.2, 1.8, 30)
        t, x, v, cost = 0.0, 1.0, 0.0, 0.0
        for h in 4 * ticks / ticks.sum():
            (u,) = agent.step(t, [x, v])
            cost += h * (x + v * h / 2 + u * h * h / 8) ** 2
            t, x, v = t + h, x + v * h + u * h * h / 2, v + u * h
        costs.append(cost + 10 * (x * x + v * v))
    assert np.mean(costs) < 1.04 * 0.764  # Fuller's cost
    path = closed_loop(agent, lambda x, u: np.array([x[1], u[0]]), [1, 0], 8, 0.5)
    assert np.abs(path[-1, 1:3]).max() < 0.05


def test_a_step_that_is_left_for_the_next_tick_is_still_the_optimal_control():
    loaded, options = example("unicycle"), {"steps": 100, "integrator": "euler"}
    agent, random = dslc.Agent(loaded, lookahead=10, **options), np.random.default_rng(0)
    state = np.array([-1.0, -1.0, 1.0])
    for tick in range(12):
        u = agent.step(0.1 * tick, state)
        best = dslc.solve(loaded, "ilqg", check=False, start=(0, state), **options).result.control
        assert u == pytest.approx(best, abs=3e-3)
        state += 0.1 * np.array([u[0] * np.cos(state[2]), u[0] * np.sin(state[2]), u[1]])
        state += random.normal(0, 0.002, 3)
