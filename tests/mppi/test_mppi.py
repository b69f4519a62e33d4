import numpy as np
import pytest
from helpers import example, model

import dslc

STEER = "horizon 1; state x = {x}; control u; dx/dt = u; running cost u^2; terminal cost x^2"


def sampled(loaded, **options):
    return dslc.solve(loaded, "mppi", check=False, **{"steps": 20, "paths": 1024, **options})


@pytest.mark.parametrize("x", [1e-4, 1, 1e5])
def test_it_finds_its_own_scale(x):
    solution = sampled(model(STEER.format(x=x)))
    assert (solution.status, solution.error) == ("local", None)
    assert solution.value() == pytest.approx(x**2 / 2, rel=2e-3)


def test_it_swings_up_the_cartpole_and_reports_the_real_cost():
    loaded = example("cartpole")
    assert sampled(loaded, steps=40, paths=2048).value() < 42
    solution = dslc.solve(loaded, "mppi", paths=2048)
    assert solution.status == "local"
    assert abs(solution.value() - 39.0510) <= solution.error + 1e-4


def test_it_goes_round_a_wall_that_has_no_slope():
    solution = dslc.solve(
        model(
            "horizon 1; state p[2] = 0; control u[2]; dp/dt = u; running cost u'*u;"
            "stop when norm(p - [1, 0]) < 0.5 cost 1000; terminal cost 100*norm(p - [2, 0])^2"
        ),
        "mppi",
        paths=1024,
        steps=40,
    )
    assert solution.status == "local"
    assert 4.8 < solution.value() < 5.4  # the shortest way round is 2.26 long


def test_a_seed_fixes_the_result_and_torch_agrees_with_native_code():
    def first_control(**options):
        agent = dslc.Agent(example("cartpole"), "mppi", paths=128, steps=6, spread=2, **options)
        return agent.step(0, [0, 1, 0, 0])

    assert first_control() == first_control() != first_control(seed=1)
    assert first_control(device="cpu:0") == pytest.approx(first_control(), rel=1e-8)


def test_the_update_is_the_weighted_mean_of_the_samples():
    from dslc.solvers.mppi.planner import Planner
    from dslc.solvers.prepared import written_problem

    options = {"steps": 1, "paths": 2**16, "spread": 1.0, "temperature": 2.0}
    planner = Planner(written_problem(model(STEER.format(x=1))), options, np.zeros(0), 0, "cpu")
    planner.begin(0, 1, np.ones(1))
    # A standard normal, tilted by exp(-(u^2 + (1 + u)^2)/2), has the mean -1/3.
    assert planner.plan.item() == pytest.approx(-1 / 3, abs=0.01)


def test_cutting_a_round_into_short_calls_changes_nothing(monkeypatch):
    def first_control():
        return dslc.Agent(example("cartpole"), "mppi", paths=2048).step(0, [0, 0, 0, 0])

    whole = first_control()
    monkeypatch.setattr("dslc.solvers.mppi.rollouts._WORK_IN_ONE_CALL", 1)
    assert first_control() == whole


@pytest.mark.parametrize(
    ("lines", "best"),
    [
        ("dx/dt = u^3; running cost u^4; terminal cost -2*x", -27 / 16),
        ("dx/dt = u; running cost norm([u, 0]); terminal cost 2*(x - 1)^2", 7 / 8),
    ],
)
def test_a_zero_guess_with_no_slope_or_on_a_kink_is_left(lines, best):
    solution = dslc.solve(model(f"horizon 1; state x = 0; control u; {lines}"), "mppi", paths=512)
    assert solution.start_value == pytest.approx(best, abs=solution.error + 1e-6)
