"""Recipes, callbacks, interruptions, warm starts and new parameter values."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dslc
from dslc.solvers.dare.paths import twins
from dslc.solvers.dare.training import Training
from dslc.solvers.interface import Request
from dslc.solvers.prepared import prepare

LQG = Path(__file__).parents[2] / "models" / "lqg.oc"
T, X = np.random.default_rng(0).uniform([0.3, -10], [1, 10], (200, 2)).T


def policy_error(policy, drift=-5):
    exact = -0.3 / (1 + 0.3 * (1 - T)) * (X + drift * (1 - T) - 5 / 3)
    return np.linalg.norm(policy(T, X)[:, 0] - exact) / np.linalg.norm(exact)


def solved(model=LQG, **options):
    return dslc.solve(model, "dare", **{"prior": "none", "check": False, "budget": 120, **options})


def errors_by_step(steps, **options):
    errors = []

    def look(now):
        errors.append(policy_error(now.policy))
        if now.step == steps:
            raise KeyboardInterrupt

    return errors, solved(callback=look, **options)


def test_the_oracle_and_the_simulator_agree_with_it():
    solution = solved(prior="ilqg", check=True, device="cpu:0")
    assert solution.status == "verified"
    assert "simulation" in [check.name for check in solution.checks]
    history = solution.to_dict()["details"]["history"]
    assert len(history["step"]) == len(history["seconds"]) == len(history["loss"])
    assert history["loss"][-1] < 1e-3 * history["loss"][0]


@pytest.mark.parametrize("recipe", ["paper", "dgm-mlp", "dgm-lstm"])
def test_published_recipes_learn_the_policy(recipe):
    errors, _ = errors_by_step(120, recipe=recipe)
    assert errors[-1] < 0.4 * errors[0]


def test_the_papers_prior_is_refused_at_a_kink():
    with pytest.raises(dslc.ModelError, match="kinks"):
        solved(LQG.with_name("kink.oc"), recipe="paper")


def test_the_callback_sees_the_users_sign_and_stops_training():
    seen = []
    solution = solved(callback=lambda now: seen.append(now.value(0, 10)[0]) or now.step == 5)
    assert solution.to_dict()["details"]["steps"] == 5
    assert seen[-1] == pytest.approx(-1.99313, abs=0.02)


def test_an_interrupted_run_keeps_a_policy_that_saves_and_resumes(tmp_path):
    errors, solution = errors_by_step(8)
    assert solution.status == "failed" and solution.to_dict()["details"]["interrupted"]
    solution.save(tmp_path / "half.npz")
    loaded = dslc.load_solution(tmp_path / "half.npz")
    assert policy_error(loaded.policy) < 1e-3
    assert errors_by_step(1, warm=loaded)[0][0] < 0.1 * errors[0]


def test_a_missed_tolerance_fails_and_keeps_its_policy():
    solution = solved(tol=1e-12, atol=1e-12, callback=lambda now: now.step == 5, budget=0.5)
    assert solution.status == "failed"
    assert np.isfinite(solution.policy(0, 10)).all()


def test_training_without_a_prior_imports_no_casadi():
    script = f"""import dslc, sys
solution = dslc.solve({str(LQG)!r}, "dare", prior="none", check=False)
print(solution.status, "casadi" in sys.modules)"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert found.stdout.split() == ["converged", "False"]


def test_twin_paths_share_their_noise():
    problem = prepare(dslc.load(LQG.with_name("kink.oc"))).problem
    with np.errstate(all="ignore"):
        training = Training(problem, Request(lambda value: 1e-3, {"prior": "none"}))
        fine, coarse = twins(training.recipe.equations, training.domain, 2000, 15, training.random)
    assert len(coarse.times) == len(fine.times) // 2 + 1
    assert coarse.states[-1] == pytest.approx(fine.states[-1], abs=1e-9)
    assert fine.states[-1].std() == pytest.approx(1, rel=0.06)
