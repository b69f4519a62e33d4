"""`estimate` against closed forms: the value, the error bar and the faults."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dslc.compiler.problem import normalise
from dslc.dsl import nodes
from dslc.dsl.files import load_model
from dslc.solvers.policy import Feedback, Policy
from dslc.solvers.simulation import estimate
from simulation.cases import BROWNIAN, CASES, STEERED, regulated, setting, step

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("error")


def with_control(path, control):
    problem = normalise(load_model(ROOT / path, {}))
    return problem, Policy({problem.mode: Feedback(nodes.number(control))})


@pytest.mark.parametrize("name", CASES)
def test_the_known_cost_lies_inside_a_bar_that_meets_the_tolerance(name):
    case = CASES[name]
    found = estimate(*case.setting(), tolerance=case.tolerance, work=3)
    assert abs(found.value - case.cost) <= found.error <= case.tolerance


@pytest.mark.parametrize("name", ["kink", "jump_put"])
def test_shipped_models_without_control_meet_their_claims(name):
    problem, policy = with_control(f"models/{name}.oc", [])
    (claim,) = problem.model.claims
    found = estimate(problem, policy, tolerance=claim.tolerance, work=2.5)
    assert abs(problem.sign * found.value - float(claim.expected)) <= claim.tolerance
    assert found.error < 2 * claim.tolerance


def test_the_bar_covers_the_truth_and_is_not_idle():
    misses = []
    for name in ("no value", "wrong value", "uniform sizes", "reflection", "risk"):
        case = CASES[name]
        problem, policy = case.setting()
        for seed in range(20):
            found = estimate(problem, policy, tolerance=3 * case.tolerance, seed=seed)
            misses.append(abs(found.value - case.cost) / found.error)
    assert np.mean(np.array(misses) <= 1) >= 0.98
    assert np.mean(misses) > 0.1


def test_a_good_value_saves_paths():
    cost = "horizon 1; state x = 1; noise W; dx = dW; terminal cost x^2"
    plain = estimate(*setting(cost), tolerance=1e-2)
    hedged = estimate(*setting(cost, value=lambda x: x**2), tolerance=1e-2)
    assert hedged.value == pytest.approx(2, abs=1e-9)
    assert hedged.paths < plain.paths / 10


def test_little_work_gives_a_wider_bar():
    found = estimate(*setting(STEERED, lambda x: -2 * x), tolerance=1e-7, work=0.02)
    assert abs(found.value - regulated(2)) <= found.error
    assert 1e-4 < found.error < 0.05


@pytest.mark.parametrize(
    ("lines", "truth"),
    [("risk aversion 20; terminal cost x", 10), ("terminal cost exp(5*x)", math.exp(12.5))],
)
def test_a_tail_too_heavy_to_sample_widens_the_bar(lines, truth):
    found = estimate(*setting(BROWNIAN + lines), tolerance=1e-3, work=0.1)
    assert abs(found.value - truth) <= found.error


def test_a_later_start_counts_in_the_money_and_the_caution_of_that_time():
    problem, policy = setting(BROWNIAN + "discount 1; risk aversion 2; terminal cost x")
    found = estimate(problem.starting(0.5, np.array([3.0])), policy, tolerance=5e-3)
    weight = math.exp(-0.5)
    assert abs(found.value - (3 * weight + weight**3 / 2)) <= found.error <= 5e-3


def test_steps_follow_the_mesh_of_the_policy():
    text = "horizon 1; state x = 1; dx/dt = -x/(1.00001 - t); running cost (x/(1.00001 - t))^2"
    problem, policy = setting(text + "; terminal cost 1e5*x")
    crowded = replace(policy, mesh=1.00001 - np.geomspace(1.00001, 1e-5, 50))
    found = estimate(problem, crowded, tolerance=1e-6)
    assert abs(found.value - (1.00001**-2 + 1 / 1.00001)) <= found.error <= 1e-6


def test_the_region_holds_the_paths_at_all_times():
    text = "horizon 1; state x = 0, y = 0; noise W; dx = dW; dy/dt = cos(2*pi*t); terminal cost x"
    region = estimate(*setting(text), tolerance=0.1).region
    assert region[0] == pytest.approx([-2.58, 2.58], abs=0.6)
    assert region[1] == pytest.approx(np.array([-1, 1]) / (2 * math.pi), abs=0.02)


def test_the_log_of_a_negative_state_is_named_with_its_line_time_and_share():
    problem, policy = with_control("tests/bad_models/log_of_negative_state.oc", 1.0)
    found = estimate(problem, policy, tolerance=1e-2)
    assert found.value is None and found.error is None
    assert found.fault.startswith("line 7: `log(x)`")
    assert "% of paths" in found.fault and "t = " in found.fault
    assert np.isfinite(found.region).all()


DRIVEN = "horizon 2; state x = 1; control u; dx/dt = u; running cost x;"


@pytest.mark.parametrize(
    ("text", "control", "words"),
    [
        (BROWNIAN + "jump N rate 1 + x cost 1", None, "is negative"),
        (BROWNIAN + "terminal cost log(x + 3.5)", None, "`log(x + 3.5)`"),
        (BROWNIAN + "stop when log(x + 1) > 5 cost 1", None, "`log(x + 1)`"),
        (STEERED, lambda x: nodes.apply("log", x), "the policy's control"),
        ("horizon 2; state x = 1; dx/dt = x^2; running cost x", None, "overflows"),
        ("horizon 2; state x = 1; dx/dt = -1; running cost sqrt(x)", None, "`sqrt(x)`"),
        (
            "horizon 2; state x = 0.1; noise W; dx = -0.2 dt + sqrt(x) dW; running cost x",
            None,
            "sqrt",
        ),
        (
            "horizon 2; state x = 1; jump N rate 1; dx = -2 dN; running cost log(x)",
            None,
            "`log(x)`",
        ),
        ("horizon inf; discount 0.1; state x = 1; dx/dt = 0.2*x; running cost x", None, "settling"),
        (DRIVEN + "constraint x >= 0", lambda x: -1.0, "breaks `constraint x >= 0`"),
        (DRIVEN + "constraint x >= 0; running cost 1/x", lambda x: -1.0, "breaks `constraint x"),
        (DRIVEN + "constraint abs(u) <= 0.5", lambda x: -x, "breaks `constraint abs(u)"),
        (DRIVEN + "terminal constraint x == 0", lambda x: -0.4, "breaks `terminal constraint"),
    ],
)
def test_a_fault_along_paths_is_named(text, control, words):
    found = estimate(*setting(text, control), tolerance=1e-2)
    assert found.value is None
    assert words in found.fault


def test_chattering_on_a_limit_is_no_breach():
    problem, policy = setting(DRIVEN + "constraint x >= 0", lambda x: 1 - 4 * step(x))
    found = estimate(problem, policy, tolerance=1e-3)
    assert abs(found.value - 1 / 6) <= found.error <= 1e-3
