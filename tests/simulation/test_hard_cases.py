"""What users of other simulators run into: fast jumps, and steps that cross zero."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import model
from threadpoolctl import threadpool_info, threadpool_limits

import dslc
from dslc.solvers.blas import one_blas_thread

GROWTH = "horizon 1; state x = 1; noise W; dx = 3*x dW; terminal cost log(x)"
VARIANCE = "horizon 1; state v = 0.05; noise W; dv = (0.6 - v) dt + sqrt(v) dW;"


@pytest.mark.parametrize(
    ("text", "truth", "most"),
    [
        (
            "horizon 1; state z = 0 in 0..1; jump N rate 500; dz = (1 - 2*z) dN; running cost z",
            0.4995,
            0.005,
        ),
        ("horizon 1; state x = 500; jump N rate x; dx = -dN; terminal cost x", 500 / math.e, 1),
        (
            "horizon 1; state x = 0; noise W; dx = dW; stop at rate 500 cost x^2; running cost 1",
            0.004,
            1e-3,
        ),
        (GROWTH, -4.5, 0.3),
        ("horizon 1; state x = 1; dx/dt = -500*x; terminal cost log(x)", -500, 0.5),
        (VARIANCE + "terminal cost v", 0.6 - 0.55 / math.e, 0.05),
    ],
)
def test_a_rate_of_500_and_a_positive_state_get_the_right_mean(text, truth, most):
    found = dslc.simulate(model(text), paths=4096)
    assert abs(found.mean - truth) <= found.error < most


def test_fixed_steps_that_cross_zero_are_blamed():
    fault = dslc.simulate(model(GROWTH), steps=10, paths=1000).fault
    assert fault.startswith("line 5: `log(x)`") and "10 steps are too few" in fault


def test_a_step_onto_a_limit_that_the_process_never_reaches_is_named():
    fault = dslc.simulate(model(VARIANCE + "running cost log(v)")).fault
    assert fault.startswith("line 5: `log(v)`") and "a time step took the state" in fault


def test_a_state_that_really_turns_negative_does_not_blame_the_steps():
    text = "horizon 1; state x = 1; noise W; dx = dW; terminal cost log(x)"
    for steps in (None, 10):
        fault = dslc.simulate(model(text), steps=steps, paths=1000).fault
        assert fault.startswith("line 5: `log(x)`") and "step" not in fault


def test_threads_may_simulate_one_model_at_once():
    loaded = model("horizon 1; state x = 1; control u; noise W; dx = u dt + dW; running cost x^2")

    def run(i):
        given = {"policy": f"u = -{i % 2}*x", "hold": 0.25 * (1 + i % 3), "compare": False}
        return dslc.simulate(loaded, paths=2000, seed=i, **given).costs

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(6))) == list(map(run, range(6)))


def test_overlapping_limits_on_blas_leave_it_as_it_was():
    def threads():
        return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == before
