"""`dslc adapt`: scores against exact ones, on common random numbers."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import example, model

import dslc

YARDSTICKS = "oracle,filtering,misspecified"
STEERED = "horizon 1; state x = 10; control u; noise W; dx = (b + u) dt + 0.2 dW; "
STEERED += "running cost u^2; terminal cost 0.3*x^2; unknown b ~ normal(5, 2); "


def test_the_yardsticks_have_their_exact_scores():
    found = dslc.adapt(example("unknown_drift"), YARDSTICKS, runs=20_000, observations=250, jobs=1)
    exact = {
        "oracle": (-4.070, 5.860),
        "filtering": (-4.988, 5.506),
        "misspecified": (-6.265, 5.053),
    }
    for name, (mean, std) in exact.items():
        score = found.agents[name]
        assert score.mean == pytest.approx(mean, abs=3 * score.stderr)
        assert score.std == pytest.approx(std, rel=0.03)
        assert score.regret == pytest.approx(-4.070 - mean, abs=3 * score.regret_stderr + 5e-3)


def test_dare_does_what_solving_again_does_whatever_the_jobs():
    given = {"agents": "dare,resolving", "runs": 3, "observations": 60}
    alone = dslc.adapt(example("unknown_drift"), jobs=1, **given)
    assert alone.agents["dare"].totals == pytest.approx(alone.agents["resolving"].totals, abs=1e-3)
    shared = dslc.adapt(example("unknown_drift"), jobs=2, **given)
    for name, score in alone.agents.items():
        assert shared.agents[name].totals == pytest.approx(score.totals, abs=1e-9)


def test_dare_follows_the_grid_where_the_model_is_not_linear():
    text = "horizon 1; state x = -1; control u; noise W; dx = (x - x^3 + b + u) dt + 0.3 dW; "
    text += "running cost u^2/2; terminal cost (x - 1)^2; unknown b ~ normal(1, 1); truth b = -1; "
    text += "learn b by ema(0, noise = 1e-9)"
    found = dslc.adapt(model(text), "dare,oracle,misspecified", runs=2, observations=50, jobs=1)
    assert abs(found.agents["dare"].regret) < 0.02 < found.agents["misspecified"].regret / 5


def test_a_function_is_learned_again_after_each_switch():
    text = example("gp_penalty").source.text
    text = text.replace("= u^2", "= switch([u^2, abs(u)^2.3], at = [0.3, 0.65])")
    found = dslc.adapt(dslc.parse(text), "dare", runs=1, observations=100, jobs=1)
    trace = found.agents["dare"].trace
    for moment, power in [(29, 2), (64, 2.3), (99, 2)]:
        start = moment / 100, trace.states[0, moment]
        best = dslc.solve(example("power_penalty", p=power), "ilqg", start=start, check=False)
        lately = np.median(trace.controls[0, moment - 4 : moment + 1, 0])
        assert lately == pytest.approx(best.control["u"], rel=0.05)


def test_the_oracle_knows_the_regime_and_the_rate_of_switching():
    found = dslc.adapt(
        model(STEERED + "truth b = switch([-5, 5], rate = 1.5)"),
        "oracle",
        runs=8000,
        observations=200,
    )
    regimes = STEERED.replace("unknown b ~ normal(5, 2)", "state k = 0 in 0..1; let b = 10*k - 5")
    exact = dslc.solve(model(regimes + "jump N rate 1.5; dk = (1 - 2*k) dN"), check=False).value()
    score = found.agents["oracle"]
    assert score.mean == pytest.approx(exact, abs=3 * score.stderr)
    assert (score.trace.truths[:, -1] == 5).mean() == pytest.approx((1 - np.exp(-3)) / 2, abs=0.11)


def test_exploration_and_the_sign_of_the_model_leave_the_scores_alone():
    given = {"agents": "misspecified,oracle", "runs": 50, "observations": 20}
    plain = dslc.adapt(model(STEERED), **given).agents["misspecified"]
    flipped = dslc.adapt(model(STEERED + "explore 3; maximize"), **given).agents["misspecified"]
    assert flipped.totals == pytest.approx(-plain.totals)
    assert flipped.regret == pytest.approx(plain.regret)
    assert plain.regret > 0


def test_a_function_without_a_truth_is_drawn_from_its_prior():
    text = "horizon 1; state x = 0; control u; dx/dt = u; running cost u^2 + f(t); "
    text += "unknown f(s) ~ gp(prior = 2, scale = 3, length = 0.5)"
    found = dslc.adapt(model(text), "misspecified", runs=4000, observations=10).agents[
        "misspecified"
    ]
    gaps = np.subtract.outer(*2 * [np.linspace(0, 1, 200)])
    assert found.mean == pytest.approx(2, abs=3 * found.stderr)
    assert found.std == pytest.approx(3 * np.sqrt(np.exp(-2 * gaps**2).mean()), rel=0.05)


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("lqg", {}, "no unknown"),
        ("gp_penalty", {"agents": "filtering"}, "parameters only"),
        ("unknown_drift", {"agents": "oracel"}, "`oracle`"),
        ("unknown_drift", {"runs": 0}, "runs"),
        ("unknown_drift", {"observation": 5}, "observations"),
        ("unknown_drift", {"duration": 5}, "horizon of its own"),
    ],
)
def test_wrong_calls_are_named(name, given, words):
    with pytest.raises(dslc.ModelError, match=words):
        dslc.adapt(example(name), **given)


def test_the_command_prints_scores_and_draws(tmp_path):
    command = [sys.executable, "-m", "dslc", "adapt", "unknown_drift", "--agents", YARDSTICKS]
    command += ["--option", "observations=50", "--plot", "a.png", "--out", "a.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    scores = json.loads((tmp_path / "a.json").read_text())["agents"]
    assert {"mean", "std", "stderr", "update_seconds", "regret"} <= scores["filtering"].keys()
    assert 0 < scores["filtering"]["regret"] < scores["misspecified"]["regret"]
    assert "regret to oracle" in done.stdout
    assert (tmp_path / "a.png").stat().st_size > 20_000
