"""The estimators of parameters, against their closed forms."""

import numpy as np
import pytest
from helpers import model
from scipy.integrate import solve_ivp

from dslc.compiler.beliefs import Beliefs
from dslc.solvers.online.estimator import Estimator, Observation
from dslc.solvers.prepared import written_problem

BASE = "horizon 9; control u; running cost u^2; "
DRIFT = BASE + "state x = 0; noise W; dx = (b + 2*u) dt + 0.5 dW; unknown b ~ normal(1, 3); "


def learned(text, times, states, controls, samples=None):
    estimator = Estimator(Beliefs(written_problem(model(text))))
    known, states = estimator.prior(), np.reshape(states, (len(times), 1, -1))
    for k, control in enumerate(np.reshape(controls, (-1, 1, 1))):
        given = {name: np.reshape(values[k], (1, -1)) for name, values in (samples or {}).items()}
        seen = Observation(times[k], states[k], control, times[k + 1], states[k + 1], given)
        known = estimator.after(known, seen)
    return estimator.means(known)[0], estimator.filter.variances(known.filtered)[0]


def uneven_path(count=200, seed=0):
    random = np.random.default_rng(seed)
    steps, controls = random.exponential(0.01, count), random.normal(size=count)
    moves = (-4 + 2 * controls) * steps + 0.5 * np.sqrt(steps) * random.normal(size=count)
    return np.append(0, steps.cumsum()), np.append(0, moves.cumsum()), controls


def test_kalman_bucy_has_its_closed_form_at_uneven_times():
    times, states, controls = uneven_path()
    variance = 1 / (1 / 9 + times[-1] / 0.25)
    mean = variance * (1 / 9 + (states[-1] - 2 * controls @ np.diff(times)) / 0.25)
    assert np.ravel(learned(DRIFT, times, states, controls)) == pytest.approx(
        [mean, variance], rel=1e-6
    )


def test_the_moving_average_is_that_of_the_language():
    times, states, controls = uneven_path()
    estimate = 1
    for sample in np.diff(states) / np.diff(times) - 2 * controls:
        estimate = 0.95 * estimate + 0.05 * sample
    found, _ = learned(DRIFT + "learn b by ema(0.95)", times, states, controls)
    assert found == pytest.approx(estimate, rel=1e-6)


def test_a_moving_average_is_not_thrown_by_a_moment_when_its_parameter_hardly_acts():
    text = BASE + "state x = 0; noise W; dx = c*u dt + 0.01 dW; unknown c ~ normal(2, 1); "
    times, controls = np.arange(22) / 10, np.append(np.ones(20), 1e-9)
    states = np.append(0, np.cumsum(0.2 * controls + 0.003 * (controls < 1)))
    assert learned(text + "learn c by ema(0.9)", times, states, controls)[0] == pytest.approx(
        2, abs=1e-6
    )


def test_noise_that_another_state_shows_is_taken_out():
    text = BASE + "state x[2] = 0; noise W[2] correlation 0.8; unknown b ~ normal(0, 10); "
    found = learned(text + "dx = [b, 0] dt + dW", [0, 1], [[0, 0], [3, 1]], [0])
    variance = 1 / (1 / 100 + 1 / 0.36)
    assert np.ravel(found) == pytest.approx([variance * (3 - 0.8) / 0.36, variance], rel=1e-6)


def test_direct_samples_are_weighed_by_their_noise_and_missing_ones_are_passed_over():
    text = "horizon 9; state x = 0; control u; dx/dt = u; running cost w'*[u^2, x^2]; "
    text += "unknown w[2] ~ normal(1, 2); learn w by kalman(noise = 1)"
    samples = {"w": [[3, np.nan], [5, np.nan], [np.nan, np.nan]]}
    means, variances = learned(text, np.arange(4), np.zeros(4), np.zeros(3), samples)
    assert variances == pytest.approx([1 / 2.25, 4])
    assert means == pytest.approx([(0.25 + 8) / 2.25, 1])


def test_jumps_count_as_drift_and_noise():
    text = BASE + "state x = 0; jump N rate 4; dx = b dt + 0.5 dN; unknown b ~ normal(0, 1)"
    assert np.ravel(learned(text, [0, 2], [0, 10], [0])) == pytest.approx([2, 1 / 3], rel=1e-6)


def test_a_noise_free_pendulum_gives_up_its_length_though_its_angle_wraps():
    text = BASE + "state a = 3 periodic [-pi, pi], w = 1; da/dt = w; dw/dt = u - 9.8/l*sin(a); "
    times = np.linspace(0, 2, 201)
    path = solve_ivp(
        lambda _, y: [y[1], -4.9 * np.sin(y[0])], (0, 2), [3, 1], t_eval=times, rtol=1e-10
    ).y.T
    path[:, 0] = (path[:, 0] + np.pi) % (2 * np.pi) - np.pi
    found, _ = learned(text + "unknown l ~ normal(1, 1)", times, path, np.zeros(200))
    assert found == pytest.approx(2, rel=5e-3)
