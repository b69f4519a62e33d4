"""Constraints and free horizons: closed forms, the policy, infeasibility, and the Agent."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from math import exp, pi, sqrt

import numpy as np
import pytest
from helpers import claimed, example, model
from hypothesis import given
from hypothesis import strategies as st

import dslc
from dslc.solvers.solution import RegionWarning

MASS = "dx/dt = v; dv/dt = u;"
QUICKEST = (
    "param L = 1, S = 1, longest = 20; horizon free in [0, longest*S]; state x = L, v = 0;"
    f"control u in [-L/S^2, L/S^2]; {MASS} running cost 1; terminal constraint [x, v] == 0"
)


def quickly(loaded, **options):
    return dslc.solve(loaded, "ilqg", check=False, **options)


def assert_inside_bar(solution, truth):
    assert solution.status in ("local", "converged", "verified"), solution.notes
    assert abs(solution.start_value - truth) <= solution.error <= 1e-3 * abs(truth)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *(("van_der_pol", "local"), ("minimum_time", "local"), ("bryson_denham", "converged")),
        *(("fishery", "local"), ("obstacle", "local")),
    ],
)
def test_shipped_models_meet_their_claims_and_their_simulation(name, status):
    loaded = example(name)
    solution = dslc.solve(loaded)
    assert (solution.solver, solution.status) == ("ilqg", status)
    assert_inside_bar(solution, claimed(loaded))
    assert "simulation" in [check.name for check in solution.checks if check.passed]
    for claim in (claim for claim in loaded.claims if claim.kind == "control"):
        assert solution.policy() == pytest.approx(claim.expected.array.ravel(), abs=claim.tolerance)


@given(st.floats(-5, 5), st.floats(-3, 3), st.floats(0.2, 3), st.floats(-2, 2))
def test_the_quickest_stop_in_any_units(length, time, x, v):
    L, S = 10**length, 10**time
    solution = quickly(model(QUICKEST, L=L, S=S, x=x * L, v=v * L / S), atol=1e-9 * S)
    side = 1 if x + v * abs(v) / 2 > 0 else -1
    assert_inside_bar(solution, S * (side * v + 2 * sqrt(side * x + v * v / 2)))
    assert solution.horizon == pytest.approx(solution.start_value, rel=1e-3)


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("wall", [0.02, 0.1, 0.2, 0.3])
def test_a_wall_that_is_ridden_touched_or_cleared(wall, tol):
    solution = quickly(example("bryson_denham", wall=wall), tol=tol)
    truth = 4 / (9 * wall) if wall < 1 / 6 else 2 + 6 * max(1 - 4 * wall, 0) ** 2
    assert abs(solution.start_value - truth) <= solution.error <= tol * truth


def test_the_policy_and_the_value_follow_the_closed_form_along_the_wall():
    solution, t = quickly(example("bryson_denham")), np.linspace(0.01, 0.3, 30)
    left = 1 - 3 * t
    path = np.stack([(1 - left**3) / 9, left**2], axis=1)
    assert solution.policy(t, path)[:, 0] == pytest.approx(-6 * left, abs=0.05)
    assert solution.value(t, path) == pytest.approx(2 + 2 * left**3, abs=5e-3)
    assert solution.gradient() == pytest.approx([18, 6], rel=0.01)


def test_a_singular_arc_is_held_without_chatter():
    efforts = quickly(example("fishery")).policy(np.linspace(1.5, 4.2, 50), 0.5)
    assert efforts == pytest.approx(0.5, abs=0.01)


def test_an_obstacle_thinner_than_a_step_is_not_jumped_and_the_speed_limit_always_holds():
    loaded = example("obstacle", radius=0.02, distance=5)
    solution = dslc.solve(loaded)
    assert_inside_bar(solution, claimed(loaded))
    assert np.ptp(solution.region[1]) == pytest.approx(0.02, rel=0.01)
    random = np.random.default_rng(0)
    with pytest.warns(RegionWarning):
        speeds = solution.policy(random.uniform(0, 10, 500), random.normal(0, 10, (500, 2)))
    assert np.linalg.norm(speeds, axis=1).max() <= 1 + 1e-9


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (  # fuel that is burnt in the dynamics, on a bang-off-bang path
            f"horizon 3; state x = 1, v = 0, m = 1; control u in [-1, 1]; {MASS} dm/dt = -abs(u)*m;"
            "terminal constraint [x, v] == 0; terminal reward m",
            exp(sqrt(5) - 3),
        ),
        (  # the same kink, where lifting it would cheat
            "horizon 1; state x = 0, y = 0; control u in [-1, 1]; dx/dt = u; dy/dt = abs(u);"
            "terminal constraint x == 0.5; running cost u^2; terminal cost -0.1*y",
            0.2,
        ),
        (  # a norm at zero in the cost
            f"horizon 3; state x[2] = [0.6, 0.8], v[2] = [0, 0]; control u[2]; {MASS}"
            "constraint norm(u) <= 1; terminal constraint x == 0 and v == 0; running cost norm(u)",
            3 - sqrt(5),
        ),
        (  # a start that is stationary, in a system that no straight line steers
            "horizon 1; state x = 0, y = 0, z = 0; control u, w; dx/dt = u; dy/dt = w;"
            "dz/dt = x*w - y*u; terminal constraint [x, y, z] == [0, 0, 1]; running cost u^2 + w^2",
            2 * pi,
        ),
        (  # a zero guess has no slope
            "horizon 1; state x = 0; control u; dx/dt = u^3; terminal constraint x == 8;"
            "running cost u^4",
            16,
        ),
        (  # a limit that jumps, in units far from 1
            "horizon 2; state x = 0; control u; dx/dt = u/1e6; constraint x <= if(t < 1, 200, 5e3);"
            "terminal constraint x == 2e3; running cost u^2",
            3.28e18,
        ),
        (
            "horizon 1; state x = 1; control u; dx/dt = u; constraint u <= x; terminal reward x",
            exp(1),
        ),
        (
            "horizon free in [0, 50]; discount 0.1; state x = 1; dx/dt = 1; terminal reward x",
            10 * exp(-0.9),
        ),
    ],
)
def test_the_truth_is_inside_the_bar(text, truth):
    assert_inside_bar(dslc.solve(model(text), "ilqg"), truth)


def test_the_policy_stays_on_a_simplex_wherever_the_state_is():
    solution = quickly(
        model(
            "horizon 1; state x = 0; control u[3] in [0, 1]; dx/dt = u[1] + 2*u[2] - u[3];"
            "constraint sum(u) == 1; running cost u'*u; terminal cost (x - 2.25)^2"
        )
    )
    assert solution.control["u"] == pytest.approx([0.25, 0.75, 0], abs=1e-3)
    with pytest.warns(RegionWarning):
        shares = solution.policy(0.5, np.linspace(-30, 30, 601))
    assert shares.min() >= 0 and shares.sum(axis=1) == pytest.approx(1, abs=1e-6)
    assert shares[0, 1] > 0.9 and shares[-1, 1] < 0.1


def test_an_infeasible_problem_names_its_constraint_and_a_barely_feasible_one_is_solved():
    solution = quickly(model(QUICKEST, longest=1.9))
    assert (solution.status, solution.start_value, solution.horizon) == ("failed", None, None)
    assert "infeasible" in solution.notes[0] and solution.to_dict()["details"]["infeasible"]
    assert "`terminal constraint [x, v] == 0` (line 8) by 0.09" in solution.notes[0]
    assert_inside_bar(quickly(model(QUICKEST, longest=2.001)), 2)


def test_a_limit_with_no_way_round_is_not_leapt():
    text = "horizon 1; state x = -1; control u; dx/dt = u; constraint x^2 >= 0.01;"
    solution = quickly(model(text + "terminal constraint x == 1; running cost u^2"))
    assert solution.status == "failed" and "`constraint x^2 >= 0.01` (line 5)" in solution.notes[0]


def test_a_saved_solution_keeps_its_horizon_and_warms_another(tmp_path):
    solution = quickly(example("minimum_time"))
    solution.save(tmp_path / "s.npz")
    loaded = dslc.load_solution(tmp_path / "s.npz")
    assert loaded.horizon == loaded.to_dict()["horizon"] == solution.horizon
    assert loaded.policy(1.5, [0.125, -0.5]) == pytest.approx(1, abs=1e-3)
    assert dslc.simulate(loaded).mean == pytest.approx(2, abs=1e-3)
    with pytest.warns(RegionWarning, match="chosen horizon"):
        loaded.policy(3, [0.1, -0.1])
    assert_inside_bar(quickly(example("minimum_time", x=4), warm=loaded), 4)
    assert_inside_bar(quickly(example("minimum_time"), start=(1, [0.5, -1])), 1)


def test_held_controls_converge_at_second_order():
    loaded = example("bryson_denham", wall=0.2)
    solutions = [quickly(loaded, steps=steps) for steps in (10, 20, 40)]
    assert solutions[0].error is None and solutions[0].to_dict()["details"]["steps"] == 10
    errors = np.array([solution.start_value - 2.24 for solution in solutions])
    assert errors[:-1] / errors[1:] == pytest.approx(4, rel=0.05)


def test_threads_get_the_answers_of_one_thread():
    loaded, starts = example("minimum_time"), [(0, [x, 0.3]) for x in np.linspace(0.5, 3, 24)]

    def value(start):
        return quickly(loaded, start=start).start_value

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value, starts)) == [value(start) for start in starts]


def test_noise_that_the_control_scales_is_priced_under_a_budget():
    text = (
        "horizon 1; state y = 0; control w[2]; noise W[2]; let means = [0.1, 0.08];"
        "dy = means'*w dt + 0.2*w[1]*dW[1] + 0.2*w[2]*dW[2]; constraint sum(w) <= 1;"
        "terminal reward y; risk aversion 1"
    )
    solution = quickly(model(text), tol=1e-2)
    assert solution.control["w"] == pytest.approx([0.75, 0.25], abs=0.01)
    assert solution.start_value == pytest.approx(0.0825, abs=solution.error + 1e-5)


def test_with_noise_a_constraint_on_one_control_is_a_bound_and_one_on_the_state_is_refused():
    noisy = "horizon 1; state x = 1; noise W; dx = u dt + 0.3*x dW; running cost u^2 + x^2;"
    written, bounded = (
        quickly(model(noisy + lines), steps=20).start_value
        for lines in ("control u; constraint abs(u) <= 0.5", "control u in [-0.5, 0.5]")
    )
    assert written == pytest.approx(bounded, rel=1e-9)
    with pytest.raises(dslc.ModelError, match="with noise or jumps, it cannot honour"):
        quickly(model(noisy + "control u; constraint x >= 0"))


def drive(agent, x, v, ticks, length):
    path = []
    for tick in range(ticks):
        (u,) = agent.step(tick * length, [x, v])
        x, v = x + length * v + length**2 * u / 2, v + length * u
        path.append([x, v, u])
    return np.array(path)


def test_an_agent_keeps_the_wall_at_the_best_cost():
    agent = dslc.Agent(example("bryson_denham"), "ilqg")
    path = drive(agent, 0, 1, 50, 0.02)
    assert path[:, 0].max() <= 1 / 9 + 1e-5 and path[-1, :2] == pytest.approx([0, -1], abs=1e-3)
    assert 0.01 * (path[:, 2] ** 2).sum() == pytest.approx(4, rel=2e-3)


def test_an_agent_with_a_free_horizon_arrives_stays_and_outlives_an_infeasible_step():
    agent = dslc.Agent(example("minimum_time"), "ilqg")
    with warnings.catch_warnings(action="error"):
        path = drive(agent, 1, 0, 75, 0.04)
    assert np.abs(path[51:, :2]).max() < 0.01 and np.abs(path[:, 2]).max() <= 1
    with pytest.raises(dslc.ModelError, match=r"infeasible.*\[x, v\] == 0.*line 10"):
        agent.step(3, [100, 0])
    assert agent.step(3.04, [-1, 0]) == pytest.approx(1, abs=1e-2)


def test_an_agent_brings_a_stray_state_back_but_does_not_start_from_one():
    agent = dslc.Agent(example("van_der_pol"), "ilqg")
    with pytest.raises(dslc.ModelError, match=r"x >= -0.25` \(line 9\)"):
        agent.step(0, [-0.6, 0])
    agent.step(0, [0, 1])
    assert agent.step(0.1, [-0.6, 0]) == pytest.approx(1, abs=1e-3)
