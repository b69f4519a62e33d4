"""`dslc.simulate` as a stress test: holds, other worlds, comparisons, limits, times and paths."""

import csv
import math

import numpy as np
import pytest
from helpers import model
from scipy.special import ndtr, ndtri

import dslc
from simulation.cases import BROWNIAN, HIT, STEERED, regulated

pytestmark = pytest.mark.filterwarnings("error")

REGULATOR = (
    "param b = 1, s = 1; horizon 1; state x = 1; control u; noise W;"
    "dx = b*u dt + s dW; running cost x^2 + u^2"
)
OPTIMUM = math.tanh(1) + math.log(math.cosh(1))


def alone(text, rule, **given):
    return dslc.simulate(model(text), policy=rule, compare=False, **given)


def held_cost(gain, hold):
    """Of STEERED, from the second moment at each sample."""
    cost, square = 0.0, 1.0
    for h in np.diff([*np.arange(0, 1 - 1e-9, hold), 1]):
        cost += square * (h - gain * h**2 + gain**2 * h**3 / 3) + h**2 / 2
        square = square * (1 - gain * h) ** 2 + h
    return cost


@pytest.mark.parametrize("hold", [0.004, 0.1, 0.3, 5])
def test_a_held_rule_costs_what_the_sampled_system_does(hold):
    found = alone(STEERED, "u = -4*x", hold=hold, tol=5e-3)
    assert abs(found.mean - held_cost(4, hold)) <= found.error < 0.01 * found.mean


def test_a_hold_with_fixed_steps_samples_at_the_nearest():
    found = alone(
        "horizon 1; state x = 1; control u; dx/dt = u; terminal cost x",
        "u = -x",
        hold=0.25,
        steps=20,
    )
    assert found.mean == pytest.approx(0.75**4)


def test_a_hold_covers_an_endless_horizon_and_refuses_too_many_samples():
    text = "horizon inf; discount 1; state x = 1; control u; dx/dt = u; running cost -u"
    found = alone(text, "u = -x", hold=0.5)
    assert abs(found.mean + math.expm1(-0.5) / (1 - math.exp(-0.5) / 2)) <= found.error < 2e-3
    with pytest.raises(dslc.ModelError, match="samples"):
        alone(text, "u = -x", hold=1e-9)


def test_a_control_fails_between_samples_and_the_other_stays_held():
    text = (
        "horizon 1; state x = 1; control u[2]; dx/dt = sum(u); terminal cost x;"
        "fail u[2] at rate 1e-9"
    )
    found = alone(text, "u = [x, x]", hold=0.5, fail="u[2]@0.25", paths=64)
    assert found.mean == pytest.approx(1.75 * 1.5)


def test_a_held_controller_stops_only_when_it_looks():
    text = (
        "horizon 1; state x = 0; noise W; dx = dW;"
        "stop optimally cost (t - 0.35)^2 + 1e-3*x^2; terminal cost 1"
    )
    (event,) = dslc.simulate(model(text), hold=0.25, paths=256).events
    assert list(event["time"]["quantiles"].values()) == pytest.approx([0.5] * 7)


def test_a_short_pulse_in_a_rule_is_not_missed():
    text = "horizon 1; state x = 0; control u; dx/dt = u; terminal cost x"
    assert alone(text, "u = if(0.3 < t < 0.3005, 2000, 0)").mean == pytest.approx(1)


def test_the_world_changes_and_the_policy_does_not():
    believed = model(REGULATOR)
    # Without its actuator the state stays put, and the policy still pays to push it.
    found = dslc.simulate(believed, world={"b": 0, "s": 0, "x": 2})
    assert found.mean == pytest.approx(4 * (2 - math.tanh(1)), rel=1e-6)
    assert found.to_dict()["world"] == {"b": 0, "s": 0, "x": 2}
    rule = dslc.simulate(believed, policy="u = -b*x", world={"b": 0, "s": 0}, compare=False)
    assert rule.mean == pytest.approx(2)


def test_another_world_keeps_a_solution_at_its_own_start():
    solution = dslc.solve(model(REGULATOR), start=(0.5, 3), check=False)
    assert dslc.simulate(solution, world={"s": 0}).mean == pytest.approx(9 * math.tanh(0.5))
    assert dslc.simulate(solution, world={"s": 0, "x": 1}).mean == pytest.approx(math.tanh(0.5))


def test_the_difference_from_the_optimum_is_sharper_than_either_mean():
    loaded, misses = model(REGULATOR), []
    for seed in range(12):
        found = dslc.simulate(loaded, policy="u = -0.5*x", paths=4096, seed=seed)
        gap = found.comparison
        misses.append(abs(gap.difference - (1.25 * regulated(0.5) - OPTIMUM)) / gap.error)
        assert gap.error < found.error / 10
    assert np.mean(misses) > 0.1 and max(misses) <= 1


def test_the_same_rule_as_the_optimum_differs_by_nothing_even_with_jumps():
    text = REGULATOR.replace("s dW", "s dW + J dN") + "; jump N rate 2 size J ~ normal(0, 1)"
    for steps in (None, 50):
        rule = "u = -tanh(1 - t)*x"
        found = dslc.simulate(model(text), policy=rule, paths=2048, steps=steps, compare=True)
        assert abs(found.comparison.difference) < 1e-7 < found.stderr


def test_under_risk_aversion_certainty_equivalents_are_compared_in_the_users_sign():
    text = (
        "horizon 1; state x = 0; control u; noise W; dx = u dt + u dW; risk aversion 2;"
        "terminal reward x"
    )
    gap = dslc.simulate(model(text), policy="u = 0.2", paths=20_000).comparison
    assert gap.to_dict()["of"] == "certainty_equivalent"
    assert abs(gap.difference - (0.16 - 0.25)) <= gap.error < 5e-3


def test_a_rule_is_simulated_where_nothing_can_be_solved():
    text = "horizon 1; state x = 0; control u; dx/dt = u; terminal cost x"
    with pytest.warns(UserWarning, match="no comparison"):
        found = dslc.simulate(model(text), policy="u = 1")
    assert (found.mean, found.comparison) == (pytest.approx(1), None)


@pytest.mark.parametrize(
    ("text", "rule", "share"),
    [
        (BROWNIAN + "constraint x <= 1", None, HIT),
        (BROWNIAN + "constraint -2 <= x <= 2", None, 4 * ndtr(-2)),
        (BROWNIAN + "terminal constraint x <= 1", None, HIT / 2),
        (BROWNIAN + "control u in [-inf, 1]", "u = x", HIT),
        (BROWNIAN + "control u in [-1, 1]", "u = clip(x, -1, 1)", 0),
        ("horizon 1; state x = 1; noise W; dx = x/2 dt + x dW; constraint x <= exp(1)", None, HIT),
        ("horizon 1; state x = 1; noise W; dx = x dW; constraint x >= 0", None, 0),
        (
            "horizon 1; state x = 0; jump N rate 0.01; control u; dx = u dt + dN;"
            "constraint x <= 0.3",
            "u = if(x < 0.3, 1, 0)",
            1 - math.exp(-0.01),
        ),
    ],
)
def test_the_share_of_paths_that_break_a_limit(text, rule, share):
    (limit,) = alone(text + "; running cost x", rule, paths=40_000).limits
    assert limit["share"] == pytest.approx(share, abs=4 * math.sqrt(share / 40_000))


def test_a_path_that_breaks_a_constraint_really_crosses_it():
    text = (
        "horizon 2; state x = 1; control u in [-1, 1]; dx/dt = u; running cost x; constraint x >= 0"
    )
    for steps, mean in [(None, 0), (10, 0.2)]:
        found = alone(text, "u = -3", steps=steps)
        assert found.mean == pytest.approx(mean, abs=1e-9)
        assert [(x["kind"], x["share"], x["worst"]) for x in found.limits] == [
            ("constraint", 1, pytest.approx(1)),
            ("bounds", 1, pytest.approx(2)),
        ]


@pytest.mark.parametrize(("rule", "share"), [("u = -1.001", 1), ("u = -1", 0)])
def test_one_precise_path_shows_a_slight_breach(rule, share):
    text = "horizon 1; state x = 1; control u; dx/dt = u; running cost x; constraint x >= 0"
    assert alone(text, rule).limits[0]["share"] == share


def test_a_solution_is_held_to_the_bounds_of_the_world():
    text = (
        "param most = 5; horizon 1; state x = 0; control u in [0, most]; dx/dt = u;"
        "running cost u^2; terminal reward 4*x; minimize"
    )
    found = dslc.simulate(model(text), world={"most": 1})
    assert (found.mean, found.limits[0]["share"]) == (pytest.approx(-3), 1)


def test_stop_times_follow_the_law_of_a_first_passage():
    (event,) = alone(BROWNIAN + "stop when x >= 1 cost 1", None, paths=50_000).events
    law = {f"{q:g}": ndtri(q * HIT / 2) ** -2 for q in (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)}
    assert event["time"]["quantiles"] == pytest.approx(law, abs=0.01)


def rows_of(found, path, count):
    found.save_paths(path, count)
    with path.open() as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("steps", [None, 10])
def test_the_saved_paths_are_those_of_the_statistics(steps, tmp_path):
    text = STEERED + "; stop when x <= 0 cost 2; maximize"
    found = alone(text, "u = -x", paths=150, steps=steps)
    ends = {row["path"]: row for row in rows_of(found, tmp_path / "p.csv", 1000)}
    assert list(ends) == list(range(1, 151))
    assert np.std([row["total"] for row in ends.values()], ddof=1) == pytest.approx(found.std)
    assert np.median([row["total"] for row in ends.values()]) == pytest.approx(found.quantiles[0.5])
    stopped = [row for row in ends.values() if row["stopped"]]
    assert len(stopped) / 150 == pytest.approx(found.events[0]["share"])
    assert np.mean([row["t"] for row in stopped]) == pytest.approx(found.events[0]["time"]["mean"])


def test_saved_paths_show_the_hold_and_keep_the_users_names(tmp_path):
    text = "horizon 1; state total = 1; control path; dtotal/dt = path; terminal cost total"
    rows = rows_of(alone(text, "path = -total", hold=0.5, steps=4), tmp_path / "p.csv", 5)
    assert list(rows[0]) == ["path_", "t", "total", "path", "total_", "stopped"]
    assert [row["path"] for row in rows[:4]] == [-1, -1, -0.5, -0.5]
