"""Merton's problem, Cole-Hopf quadrature and perpetual stopping."""

import math

import numpy as np
import pytest
from helpers import claimed, example, model

import dslc

WEALTH = (
    "state X = 1000; control p, c in [0, inf]; noise W; discount 0.1;"
    "dX = (0.03*X + 0.05*p - c) dt + 0.25*p dW;"
)
SOLVENT = WEALTH + "constraint X >= 0;"


def oracle(loaded):
    return dslc.solve(loaded, "oracle", check=False)


def spending(R):
    return (0.1 - (1 - R) * (0.03 + 0.02 / R)) / R


def annuity(R, T):
    return (1 - math.exp(-T * spending(R))) / spending(R)


@pytest.mark.parametrize("name", ["merton", "perpetual_put", "kink"])
def test_the_shipped_cases(name):
    solution = dslc.solve(loaded := example(name))
    assert (solution.solver, solution.status) == ("oracle", "verified")
    assert abs(solution.value() - claimed(loaded)) <= solution.error + 1e-10
    assert solution.error < 1e-6


@pytest.mark.parametrize(
    ("lines", "value", "consumption"),
    [
        ("horizon inf; running reward -1/c", -(spending(2) ** -2) / 1000, 1000 * spending(2)),
        ("horizon inf; running reward log(c)", (math.log(100) - 0.5) / 0.1, 100),
        (
            "horizon 10; running reward 2*sqrt(c)",
            2 * math.sqrt(1000 * annuity(0.5, 10)),
            1000 / annuity(0.5, 10),
        ),
        (
            "horizon 10; running reward (c^-2 - 1)/-2",
            -(annuity(3, 10) ** 3) / 2e6 + 5 * (1 - math.exp(-1)),
            1000 / annuity(3, 10),
        ),
    ],
)
def test_merton_with_amounts_offsets_and_no_bequest(lines, value, consumption):
    solution = oracle(model(SOLVENT + lines))
    assert solution.value() == pytest.approx(value, rel=1e-9)
    assert solution.control["c"] == pytest.approx(consumption, rel=1e-8)
    assert solution.policy(0, 500)[1] == pytest.approx(consumption / 2, rel=1e-7)


def test_merton_with_a_bound_that_binds():
    text = "horizon 2; state X = 5; control p in [0, 0.5]; noise W; terminal reward log(X);"
    solution = oracle(model(text + "dX = X*(0.03 + 0.05*p) dt + 0.25*p*X dW"))
    assert solution.value() == pytest.approx(math.log(5) + 2 * (0.055 - 0.125**2 / 2))


def test_free_debt_and_an_impatience_too_small_are_named():
    with pytest.raises(dslc.ModelError, match="constraint X >= 0"):
        dslc.solve(model(WEALTH + "horizon inf; running reward log(c)"))
    with pytest.raises(dslc.ModelError, match="unbounded"):
        dslc.solve(model(SOLVENT.replace("0.1;", "0.01;") + "horizon inf; running reward sqrt(c)"))


def test_perpetual_boundaries_on_both_sides():
    put = oracle(example("perpetual_put"))
    assert put.boundary(0) == pytest.approx([30])
    assert put.stop(0, [29, 31]).tolist() == [True, False]
    text = "horizon inf; discount 0.04; state S = 1; noise W; dS = 0.2*S dW;"
    call = oracle(model(text + "stop optimally cost min(1 - S, 0)"))  # beta = 2
    assert (call.value(), *call.boundary(0)) == pytest.approx((-0.25, 2))


def test_cole_hopf_finds_mass_hundreds_of_deviations_away():
    text = "horizon 1; state x = 1; control u; noise W; dx = u dt + 0.05 dW; running cost u^2/2;"
    solution = oracle(model(text + "terminal cost max(10 - x, 0)^2"))
    assert solution.result.method == "Cole-Hopf quadrature"
    assert solution.value() == pytest.approx(27 + 0.0025 * math.log(3) / 2, rel=1e-10)
    assert solution.control["u"] == pytest.approx(6)


def test_cole_hopf_in_three_directions_with_kinks():
    text = "horizon 1; state x[3] = 1; noise W[3]; dx = -x dt + dW; terminal cost max(x)"
    solution = oracle(model(text))
    truth = math.exp(-1) + math.sqrt((1 - math.exp(-2)) / 2) * 1.5 / math.sqrt(math.pi)
    assert abs(solution.value() - truth) <= solution.error < 1e-4


def test_cole_hopf_sees_one_direction_among_many_states_and_gives_its_policy():
    text = "horizon 1; state x[{n}] = {x}; control u[{n}]; noise W[{n}]; dx = u dt + dW;"
    text += "risk aversion 0.3; running cost u'*u/2; terminal cost abs(sum(x)/sqrt({n}))^3"
    many, one = (dslc.solve(model(text.format(n=n, x=n**-0.5))) for n in (9, 1))
    assert many.status == one.status == "verified"
    assert many.value() == pytest.approx(one.value(), rel=1e-9)
    np.testing.assert_allclose(many.policy(0.5, [0.2] * 9), one.policy(0.5, 0.6)[0] / 3, rtol=1e-2)


def test_cole_hopf_is_refused_where_noise_and_control_do_not_match():
    text = "horizon 1; state x[2] = 1; control u[2]; noise W[2]; dx = u dt + [1, 2] .* dW;"
    with pytest.raises(dslc.ModelError, match="not in proportion"):
        oracle(model(text + "running cost u'*u; terminal cost norm(x)"))
