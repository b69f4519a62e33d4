"""`dslc.Agent` on models with unknowns, steering a system that is simulated here."""

from pathlib import Path

import numpy as np
import pytest
from helpers import example, model

import dslc
from dslc.compiler.native import kernels

PRICED = """horizon 1; state x = 3; control u; noise W; dx = u dt + dW
    running cost phi*u^2; terminal cost x^2; unknown phi ~ normal(1, 1); learn phi by ema(0)"""


def best_push(t, x, b):
    """Of unknown_drift.oc, if b is known."""
    return -0.3 / (1 + 0.3 * (1 - t)) * (x + b * (1 - t) - 5 / 3)


def drive(agent, times, x=10.0, seed=0):
    """Yields the time, the state and the control, with a true drift of -5."""
    random = np.random.default_rng(seed)
    for t, step in zip(times, np.diff(times), strict=False):
        (u,) = agent.step(t, [x])
        yield t, x, u
        x += (u - 5) * step + np.sqrt(step) * random.normal()


def test_the_control_is_the_exact_one_for_the_estimate_and_nothing_is_compiled(monkeypatch):
    agent = dslc.Agent(example("unknown_drift"))
    monkeypatch.setattr(kernels, "_stored", lambda *_: pytest.fail("a kernel was built"))
    times = np.sort(np.random.default_rng(1).random(60))
    for t, x, u in drive(agent, times):
        assert u == pytest.approx(best_push(t, x, agent.estimates["b"].mean), abs=5e-3)
    assert agent.estimates["b"].mean < 2
    assert agent.refused_updates == 0


def test_ilqg_plans_for_the_estimates_too():
    agent = dslc.Agent(example("unknown_drift"), "ilqg")
    for t, x, u in drive(agent, np.linspace(0, 0.5, 6)):
        assert u == pytest.approx(best_push(t, x, agent.estimates["b"].mean), abs=1e-2)


def test_a_wrong_observation_is_refused_and_changes_nothing():
    agent, twin = dslc.Agent(model(PRICED)), dslc.Agent(model(PRICED))
    for each in (agent, twin):
        each.step(0, [3])
    for state, observed, words in [
        (2.9, {"phi": np.nan}, "NaN"),
        (2.9, {"phi": np.inf}, "infinite"),
        (2.9, {"phi": [1, 2]}, "1 number"),
        (2.9, {"ph": 1}, "`phi`"),
        (2.9, 1.0, "by name"),
        (np.nan, {"phi": 2}, "finite"),
    ]:
        with pytest.raises(dslc.ModelError, match=words):
            agent.step(0.1, [state], observed=observed)
    assert agent.estimates["phi"].mean == 1
    for observed in ({"phi": None}, {}, {"phi": 0.5}):
        assert agent.step(0.2, [2.5], observed) == twin.step(0.2, [2.5], observed)


def test_an_estimate_with_no_optimum_leaves_the_policy_as_it_was():
    agent = dslc.Agent(model(PRICED))
    agent.step(0, [3], observed={"phi": 0.5})
    assert agent.step(0.1, [2], observed={"phi": -1}) == pytest.approx(-2 / 1.4, rel=1e-2)
    assert agent.refused_updates == 1
    assert agent.step(0.2, [2], observed={"phi": 2}) == pytest.approx(-2 / 2.8, rel=1e-2)


def test_steps_that_ruin_the_network_are_undone(monkeypatch):
    from dslc.solvers.dare.marquardt import Marquardt

    agent = dslc.Agent(model(PRICED))
    for ruin in (np.nan, 50):
        monkeypatch.setattr(Marquardt, "step", lambda _, __, weights, ___, r=ruin: weights + r)
        assert agent.step(0.1, [2], observed={"phi": 1.01}) == pytest.approx(-2 / 1.91, rel=2e-2)


def test_an_unknown_in_the_terminal_cost_moves_the_target():
    text = PRICED.replace("phi*u^2", "u^2").replace("cost x^2", "cost (x - phi)^2")
    assert dslc.Agent(model(text)).step(0.5, [3], {"phi": -6}) == pytest.approx(-6, rel=1e-2)


def test_a_function_is_learned_and_a_saved_agent_goes_on_alike(tmp_path):
    agent, random = dslc.Agent(example("gp_penalty")), np.random.default_rng(0)
    with pytest.raises(dslc.ModelError, match="none has acted yet"):
        agent.step(0, [100], observed={"f": 1})
    x, observed = 100.0, None
    for t in np.arange(14) / 100:
        (u,) = agent.step(t, [x], observed)
        x += u / 100 + random.normal() / 10
        observed = {"f": u**2 + 0.02 * random.normal()}
    agent.save(tmp_path / "agent.npz")
    resumed = dslc.Agent.load(tmp_path / "agent.npz")
    (u,), (again,) = (each.step(0.14, [x], observed) for each in (agent, resumed))
    assert u == pytest.approx(-(x - 10) / (3 + 0.86), rel=0.02)
    assert again == pytest.approx(u, rel=2e-3)
    assert resumed.estimates["f"].mean([u, -3]) == pytest.approx(agent.estimates["f"].mean([u, -3]))
    assert agent.estimates["f"].mean(u) == pytest.approx(u**2, abs=0.5)
    assert agent.estimates["f"].std(u) < 0.5 < agent.estimates["f"].std(30)


def test_a_saved_agent_is_no_solution_and_a_damaged_one_is_refused(tmp_path):
    dslc.Agent(example("unknown_drift"), "ilqg").save(path := tmp_path / "agent.npz")
    with pytest.raises(dslc.ModelError, match="not a saved solution"):
        dslc.load_solution(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(dslc.ModelError, match="not a saved agent"):
        dslc.Agent.load(path)


def test_a_window_follows_a_moving_reference_past_the_horizon():
    text = "horizon 1; state x = 0; control u; dx = u dt; running cost u^2; "
    text += "terminal cost (x - 2*t)^2"
    agent = dslc.Agent(model(text), "dare", lookahead=0.5)
    for t in (0, 0.1, 3, 3.1):
        assert agent.step(t, [1.5]) == pytest.approx((2 * (t + 0.5) - 1.5) / 1.5, rel=1e-2)


def test_decisions_that_a_control_cannot_express_are_refused():
    with pytest.raises(dslc.ModelError, match="cannot honour `stop optimally`"):
        dslc.Agent(model(PRICED + "; stop optimally cost 5"))


def test_exploring_tries_other_controls_and_does_not_run_away():
    agent, observed, controls = dslc.Agent(example("gp_penalty", bonus=0.005)), None, []
    for t in np.arange(30) / 300:
        controls += [*agent.step(t, [100 - 22 * t], observed)]
        observed = {"f": controls[-1] ** 2}
    assert np.ptp(controls[10:]) > 2
    assert np.abs(controls).max() < 80


def test_a_model_that_only_ilqg_takes_goes_to_it():
    text = "horizon 1; state x = 0; control u; dx/dt = b + u; running cost u^2; "
    agent = dslc.Agent(model(text + "terminal constraint x == 1; unknown b ~ normal(0, 5)"))
    assert agent.step(0, [0]) == pytest.approx(1, rel=1e-3)
    assert agent.step(0.1, [0.4]) == pytest.approx(0.6 / 0.9 - 3, rel=1e-2)


def test_an_agent_of_the_first_format_opens_with_all_that_it_had_learned():
    estimates = dslc.Agent.load(Path(__file__).parent / "saved" / "agent_format1.npz").estimates
    assert (estimates["b"].mean, estimates["b"].std ** 2) == pytest.approx((4 / 3, 4 / 3))
    assert estimates["f"].mean(1) == pytest.approx(3, abs=1e-3)
