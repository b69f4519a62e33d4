"""Closed forms for each feature, the order of convergence, and what must not get an answer."""

from dataclasses import replace
from math import acosh, cos, erf, erfc, exp, log, pi, sinh, sqrt
from pathlib import Path

import numpy as np
import pytest
from helpers import model

import dslc
from dslc.solvers.grid.march import March
from dslc.solvers.grid.plan import Deadline
from dslc.solvers.grid.refine import Refinement
from dslc.solvers.grid.survey import survey
from dslc.solvers.prepared import prepare


def normal(z):
    return (1 + erf(z / sqrt(2))) / 2


def call(spot, strike, rate, volatility):
    d = (log(spot / strike) + rate) / volatility + volatility / 2
    return spot * normal(d) - strike * exp(-rate) * normal(d - volatility)


def stock(spot, rate):
    return f"discount {rate}; state S = {spot}; noise W; dS = {rate}*S dt + 0.2*S dW"


WALK = "noise W; dx = dW"
STEERED = "horizon 1; state x = 0; control u; noise W; running cost u^2/2"
PUT = "stop optimally reward max(40 - S, 0)"
ANSWERS = {
    "put at a zero rate": (f"horizon 1; {stock(36, 0)}; {PUT}", call(36, 40, 0, 0.2) + 4),
    "put at a negative rate": (
        f"horizon 1; {stock(36, -0.02)}; {PUT}",
        call(36, 40, -0.02, 0.2) - 36 + 40 * exp(0.02),
    ),
    **{
        f"call at {spot}": (
            f"horizon 1; {stock(spot, 0.05)}; terminal reward max(S - {1.1 * spot}, 0)",
            call(spot, 1.1 * spot, 0.05, 0.2),
        )
        for spot in (1e-4, 1e6)
    },
    "digital": (
        f"horizon 1; {stock(100, 0)}; terminal reward if(S > 105, 1, 0)",
        normal((log(100 / 105) - 0.02) / 0.2),
    ),
    "a value that grows with the state": (
        "horizon inf; discount 0.05; state S = 1; noise W; dS = 0.04*S dt + 0.3*S dW"
        "; running reward S",
        100,
    ),
    "exit from a disk": (
        "horizon inf; state x[2] = [0.3, 0.1]; noise W[2]; dx = dW; running cost 1"
        "; stop when x'*x >= 1 cost 0",
        0.45,
    ),
    "moving exit": (
        f"horizon 1; state x = 0; {WALK}; stop when x >= 1 + t/2 reward 1",
        1 - normal(1.5) + exp(-1) * normal(-0.5),
    ),
    **{
        f"ruin from {start}": (
            f"horizon inf; state x = {start}; jump N rate 1 size J ~ exponential(1)"
            "; dx = 1.5 dt - J dN; stop when x < 0 cost 1",
            exp(-start / 3) / 1.5,
        )
        for start in (0, 2)
    },
    "reflection": (
        f"horizon inf; discount 0.5; state x = 0.5; {WALK}; reflect x >= 0 cost 2",
        2 * exp(-0.5),
    ),
    "least time": (
        "horizon inf; state x = 2; control u in [-1, 1]; dx = u dt; running cost 1"
        "; stop when x <= 0 cost 0",
        2,
    ),
    "no noise and no discount": (
        "horizon inf; state x = 1, v = 0; control u; dx = v dt; dv = u dt; running cost x^2 + u^2",
        sqrt(2),
    ),
    "finite controls": (
        "horizon 2; state x = 1; control u in {-1, 0, 1}; dx = u dt; running cost x^2",
        1 / 3,
    ),
    "a stationary control that is no minimum": (
        "horizon 1; state x = 0; control u; dx/dt = u^3; running cost u^6; terminal cost (x - 1)^2",
        0.5,
    ),
    "stiff terminal cost": (
        "horizon 1; state x = 1; control u; noise W; dx = u dt + 0.1 dW; running cost u^2"
        "; terminal cost 1e6*x^2",
        1 / (1 + 1e-6) + 0.01 * log(1e6 + 1),
    ),
    "active constraint": (
        "horizon 2; state x = 1; control u; dx = u dt; constraint x >= 0.5"
        "; running cost u^2 + (x + 1)^2",
        2.25 * (sinh(2 * acosh(4 / 3)) / 2 + 2 - acosh(4 / 3)),
    ),
    "uncertain volatility": (
        "horizon 1; state S = 100; control s in [0.1, 0.3]; noise W; dS = s*S dW"
        "; terminal reward max(S - 100, 0)",
        call(100, 100, 0, 0.3),
    ),
    "a control that sizes a jump": (
        "horizon 1; state x = 1; control u; jump N rate 2; dx = u dN; terminal cost x^2",
        exp(-2),
    ),
    "a brief pulse": (
        f"horizon 1; state x = 0; {WALK}; running cost x^2*(1 + 1000*exp(-(t - 0.37)^2/1e-6))",
        0.5 + 0.37 * sqrt(pi),
    ),
    "seasons in step with the grid": (
        f"horizon 1; state x = 0; {WALK}; running cost x^2*(1 + cos(128*pi*t))",
        0.5,
    ),
    "a far well": (
        f"{STEERED}; dx = u dt + 0.1 dW; terminal cost min(x^2, 100*(x - 5)^2 - 20)",
        -20 + 2500 / 201 + 0.005 * log(201),
    ),
    "a far well on the left, at another scale": (
        "horizon 1; state x = 0; control u in [-2e7, 2e7]; noise W; running cost u^2/2e12"
        "; dx = u dt + 1e5 dW; terminal cost min((x/1e6)^2, 100*(x/1e6 + 5)^2 - 20)",
        -20 + 2500 / 201 + 0.005 * log(201),
    ),
    "a step that an unbounded control reaches": (
        f"{STEERED}; dx = u dt + 0.2 dW; terminal cost if(x > 1, -2, 0)",
        -0.04 * log(1 + (exp(50) - 1) * erfc(5 / sqrt(2)) / 2),
    ),
    "a step with hardly any noise": (
        f"{STEERED}; dx = u dt + 0.02 dW; terminal cost if(x > 1, -2, 0)",
        -1.5 + 0.0004 * log(50 * sqrt(2 * pi)),
    ),
    "a rare crash": (
        "horizon 1; state S = 100; noise W; jump N rate 1e-4; dS = 0.05*S dW - 0.8*S dN"
        "; terminal reward max(50 - S, 0)",
        exp(-1e-4) * (30e-4 + 46e-8 / 2),
    ),
    "periodic": (
        "horizon 1; state a = 3 periodic [-pi, pi]; noise W; da = 2 dt + dW; terminal cost cos(a)",
        cos(5) * exp(-0.5),
    ),
    "one noise for two states": (
        "horizon 1; state a = 0, b = 0; noise W; da = dW; db = -b dt + 0.5 dW"
        "; terminal cost abs(a - b)",
        sqrt(2 / pi * (exp(-1) + (1 - exp(-2)) / 8)),
    ),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_truth_is_inside_the_error_bar(name):
    text, truth = ANSWERS[name]
    found = dslc.solve(model(text), solver="grid", check=False).to_dict()
    assert found["status"] == "converged"
    assert abs(found["value"] - truth) <= found["error"]


@pytest.mark.parametrize(
    ("name", "status"), [("a far well", "local"), ("one noise for two states", "converged")]
)
def test_a_simulation_takes_over_from_a_slow_grid(name, status, monkeypatch):
    monkeypatch.setattr(Refinement, "_is_slow", lambda self, _: len(self.sheets) == 3)
    monkeypatch.setattr(Refinement, "_is_done", lambda _: False)
    text, truth = ANSWERS[name]
    solution = dslc.solve(model(text), solver="grid", tol=1e-2, check=False)
    assert solution.status == status
    assert "by simulation" in solution.result.notes[0]
    assert abs(solution.start_value - truth) <= solution.error + 1e-3 * abs(truth)


@pytest.mark.parametrize(
    "name", ["call at 1000000.0", "reflection", "periodic", "uncertain volatility"]
)
def test_convergence_is_of_second_order(name):
    text, truth = ANSWERS[name]
    problem, errors = prepare(model(text)).problem, []
    with np.errstate(all="ignore"):
        plan = replace(survey(problem, Deadline()).plan, slack=1e-9 * abs(truth)).widened()
        for _ in range(4):
            plan = plan.halved()
            sheet = March(problem, plan, Deadline()).solve()
            errors.append(abs(problem.sign * sheet.value[sheet.lattice.start] - truth))
    assert -np.polyfit(range(4), np.log2(errors), 1)[0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    "text",
    [
        "horizon inf; discount 0.03; state S = 1; noise W; dS = 0.05*S dt + 0.2*S dW"
        "; running reward S",
        "horizon 1; state x = 1; control u; noise W; dx = u dt + dW; running cost sqrt(1 + u^2)"
        "; terminal cost 2*x",
    ],
)
def test_an_infinite_optimum_fails(text):
    solution = dslc.solve(model(text), solver="grid", check=False)
    assert solution.status == "failed"
    assert "unbounded" in solution.result.notes[0]


def test_unbounded_leverage_reaches_a_goal_as_often_as_browne_found():
    text = (
        "horizon 1; state X = 0.5; control p; noise W; dX = 0.1*p dt + 0.2*p dW"
        "; stop when X <= 0 reward 0; stop when X >= 1 reward 1"
    )
    solution = dslc.solve(model(text), solver="grid", check=False)
    assert solution.start_value == pytest.approx(normal(0.5), rel=1e-3)
    problem = prepare(model(text)).problem
    with np.errstate(all="ignore"):  # on a fine grid the value leaps only after some steps
        plan = replace(survey(problem, Deadline()).plan, slack=1e-5, splits=2)
        sheet = March(problem, plan.halved().halved().halved().halved(), Deadline()).solve()
    assert -sheet.value[sheet.lattice.start] == pytest.approx(normal(0.5), rel=1e-2)


@pytest.mark.parametrize("cost", ["x^2*sin(x)", "x*sin(x)", "-x^4", "(x - 50)^4"])
def test_waves_and_slopes_do_not_stretch_the_domain(cost):
    text = "horizon 1; state x = 0; control u in [-1, 1]; noise W; dx = u dt + dW; running cost "
    with np.errstate(all="ignore"):
        (axis,) = survey(prepare(model(text + cost)).problem, Deadline()).plan.axes
    assert np.abs(axis.anchors).max() < 100


def test_an_undefined_cost_is_named():
    path = Path(__file__).parents[1] / "bad_models" / "log_of_negative_state.oc"
    solution = dslc.solve(dslc.load(path), solver="grid", check=False)
    assert solution.status == "failed"
    assert "`log(x)`" in solution.result.notes[0]
    assert "line 7" in solution.result.notes[0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("horizon 1; state x[4] = 0; noise W[4]; dx = dW; terminal cost norm(x)", "up to 3"),
        (
            "horizon 1; state x[3] = 0; noise W[3]; state k = 0 in 0..999; jump N rate 1; dk = dN"
            "; dx = dW; terminal cost k*norm(x)",
            "GB",
        ),
        (
            "horizon 1; state x[2] = 1; noise W[2]; dx = dW; reflect x[1] + x[2] >= 0"
            "; terminal cost norm(x)",
            "fixed bound",
        ),
        (f"horizon inf; state x = 1; {WALK}; reflect 0 <= x <= 2; running cost x", "discount"),
    ],
)
def test_refusals_give_the_reason(text, reason):
    with pytest.raises(dslc.ModelError, match=reason):
        dslc.solve(model(text), solver="grid", check=False)
