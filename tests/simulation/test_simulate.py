"""`simulate` and `sample_paths`: distributions, fixed steps, rules and reproducibility."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import ndtri

from dslc.compiler.failures import mode_after
from dslc.dsl import nodes
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation import Workers, sample_paths, simulate
from simulation.cases import BROWNIAN, CASES, HIT, STEERED, compound, setting

pytestmark = pytest.mark.filterwarnings("error")

TWO_MOTORS = (
    "horizon 1; state x = 0; control u[2]; dx/dt = u[1] + u[2]; terminal cost x;"
    "fail u[2] at rate {} cost 0.25"
)


@pytest.mark.parametrize("steps", [None, 7])
def test_the_value_sharpens_the_mean_and_leaves_the_distribution(steps):
    problem, policy = setting(BROWNIAN + "terminal cost 2*x + 1", value=lambda x: 2 * x)
    found = simulate(problem, policy, paths=100_000, steps=steps)
    assert found.paths == 100_000
    assert found.std == pytest.approx(2, rel=0.01)
    assert found.quantiles == pytest.approx(
        {q: 1 + 2 * ndtri(q) for q in found.quantiles}, abs=0.07
    )
    assert found.stderr == pytest.approx(2 / math.sqrt(1e5) if steps else 0, rel=0.01, abs=1e-12)
    assert (found.error is None) == bool(steps)


def test_fixed_steps_are_plain_euler_with_left_rectangles():
    problem, policy = setting("horizon 1; state x = 1; dx/dt = -x; running cost x; terminal cost x")
    states = 0.9 ** np.arange(11)
    found = simulate(problem, policy, steps=10)
    assert found.mean == pytest.approx(states[:-1].sum() / 10 + states[-1], rel=1e-14)


def test_fixed_steps_hold_many_jumps_each():
    found = simulate(*setting(compound("choice([1], [1])", 500)), paths=2000, steps=4)
    assert found.mean == pytest.approx(500**2 + 500, abs=3 * found.stderr)
    assert found.std == pytest.approx(2 * 500**1.5, rel=0.06)


def test_fixed_steps_that_are_unstable_say_so():
    problem, policy = setting(STEERED, lambda x: -1e6 * x)
    assert "more steps" in simulate(problem, policy, paths=64, steps=100).fault


@pytest.mark.parametrize("name", ["wrong value", "exit by a jump", "risky jumps"])
@pytest.mark.parametrize("steps", [None, 20])
def test_threads_change_no_bit_and_the_seed_does(name, steps):
    def run(threads, seed=0):
        workers = Workers(threads)
        return simulate(problem, policy, paths=20_001, steps=steps, workers=workers, seed=seed)

    problem, policy = CASES[name].setting()
    assert run(1) == run(2) == run(5) != run(1, seed=1)


def test_memory_does_not_grow_with_the_paths():
    problem, policy = setting(BROWNIAN + "terminal cost x")
    simulate(problem, policy, paths=64, steps=2)
    tracemalloc.start()
    simulate(problem, policy, paths=8_000_000, steps=2, workers=Workers(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6


@pytest.mark.parametrize("steps", [None, 5])
def test_risk_aversion_adds_the_certainty_equivalent(steps):
    problem, policy = setting(BROWNIAN + "risk aversion 1; terminal cost x + 5000")
    found = simulate(problem, policy, paths=50_000, steps=steps)
    assert found.mean == pytest.approx(5000, abs=3 * found.stderr)
    assert abs(found.certainty_equivalent - 5000.5) <= found.certainty_error < 0.03


def test_shares_of_stops_and_failures():
    problem, policy = setting(BROWNIAN + "stop when x >= 1 cost 1")
    assert [*simulate(problem, policy, paths=40_000).stopped.values()] == pytest.approx(
        [HIT], abs=0.01
    )
    problem, policy = setting(TWO_MOTORS.format(2), lambda x: np.ones(2))
    failed = simulate(problem, policy, paths=40_000).failed
    assert failed == pytest.approx({problem.failures[0].span: 1 - math.exp(-2)}, abs=0.01)


@pytest.mark.parametrize("steps", [None, 10])
def test_a_forced_failure_uses_the_failed_mode_or_else_what_still_works(steps):
    problem, nominal = setting(TWO_MOTORS.format(0), lambda x: np.ones(2))
    (failure,) = problem.model.failures
    after = {mode_after(problem, failure): Feedback(nodes.number(5))}
    for policy, cost in [(nominal, 0.7), (Policy({**nominal.modes, **after}), 3.5)]:
        found = simulate(problem, policy, steps=steps, forced=[(failure, 0.3)])
        assert found.mean == pytest.approx(0.6 + 0.25 + cost)
        assert found.failed == {failure.span: 1}


def test_an_adversary_fails_a_control_where_the_policy_says():
    text = (
        "horizon 1; state x = 0; control u; dx/dt = u; terminal cost x; fail u adversarially cost 2"
    )
    found = simulate(*setting(text, lambda x: 1.0, decisions=lambda x: [x - 0.4]), tolerance=1e-4)
    assert abs(found.mean - 2.4) <= found.error <= 1e-4


@pytest.mark.parametrize(
    ("rules", "decisions", "cost"),
    [
        ("stop adversarially cost 3; stop optimally cost 2; stop when x >= 0 cost 1", [0, 0], 1),
        ("stop adversarially cost 3; stop optimally cost 2", [0, 0], 2),
        ("stop adversarially cost 3; stop optimally at [0.5] cost 2", [0, 0], 3),
        ("stop optimally at [0, 1] cost 2 + t", [0], 2),
        ("stop optimally at [1] cost 2 + t", [0], 3),
        ("stop optimally cost 2", [-1], 7),
    ],
)
def test_ties_and_dates(rules, decisions, cost):
    text = "horizon 1; state x = 0; dx/dt = 1; terminal cost 7;" + rules
    assert simulate(*setting(text, decisions=lambda x: decisions)).mean == pytest.approx(cost)


def test_euler_is_of_first_order_and_extrapolation_removes_that():
    problem, policy = setting(
        "horizon 1; state x = 1; noise W; dx = x dt + 1e-9 dW; terminal cost x"
    )
    coarse, fine = (math.e - simulate(problem, policy, paths=64, steps=n).mean for n in (64, 128))
    assert math.log2(coarse / fine) == pytest.approx(1, abs=0.02)
    found = simulate(problem, policy, paths=64)
    assert abs(found.mean - math.e) <= found.error < fine / 5


def test_sample_paths_hold_states_the_whole_control_and_stop_times():
    problem, policy = setting(STEERED + "; stop when x <= 0 cost 0", lambda x: -x)
    paths = sample_paths(problem, policy, 50)
    assert paths.states.shape == paths.controls.shape == (50, len(paths.times), 1)
    assert (paths.times[0], paths.times[-1]) == (0, 1)
    assert paths.controls == pytest.approx(-paths.states)
    stopped = np.isfinite(paths.stop_times)
    assert 10 < stopped.sum() < 45
    assert paths.states[stopped, -1] == pytest.approx(0, abs=1e-6)
    assert (paths.states[~stopped] > 0).all()
