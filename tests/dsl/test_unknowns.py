"""`unknown`, `learn`, `explore` and `truth`, and the offline problem that they leave."""

import pytest
from helpers import example, model

import dslc

BASE = "horizon 1; state x = 1; control u; noise W; terminal cost x^2; "
DRIFT = BASE + "running cost u^2; dx = (b + u) dt + dW; unknown b ~ normal(1, 2); "
COST = BASE + "dx = u dt + dW; running cost f(u); "


def value(text, **settings):
    return dslc.solve(model(text, **settings), check=False).value()


def test_the_offline_problem_takes_the_means():
    known = BASE + "running cost u^2; dx = (b + u) dt + dW; param b = 1"
    assert value(DRIFT) == pytest.approx(value(known))
    assert value(DRIFT, b=-3) == pytest.approx(value(known, b=-3))
    assert value(COST + "unknown f(z) ~ gp(prior = z^2)") == pytest.approx(value(known, b=0))


def test_exploration_is_a_running_reward_on_the_variances():
    assert value(DRIFT + "explore 0.1") == pytest.approx(value(DRIFT) - 0.1 * 4)
    prior = COST + "unknown f(z) ~ gp(prior = z^2, scale = 3); "
    assert value(prior + "explore -0.5") == pytest.approx(value(prior) + 0.5 * 9)


def test_a_function_works_by_element_where_its_prior_does():
    text = "horizon 1; state x[3] = ones(3); control u[3]; dx/dt = u; terminal cost x'*x; "
    each = model(text + "running cost sum(f(u)); unknown f(z) ~ gp(prior = z^2)")
    whole = model(text + "running cost f(u); unknown f(z) ~ gp(prior = z'*z)")
    assert each.uncertainty.functions[0].points.shape == (3, 1)
    assert whole.uncertainty.functions[0].points.shape == (1, 3)
    assert dslc.solve(each).value() == pytest.approx(dslc.solve(whole).value())


def test_claims_and_policies_may_name_an_unknown():
    loaded = model(DRIFT + "let push = -b; expect value = b + 1; guess u = push")
    assert float(loaded.claims[0].expected) == 2
    assert dslc.simulate(loaded, policy="u = push", paths=4000).mean == pytest.approx(3, abs=0.15)


def test_derive_shows_the_exploration_term():
    text = dslc.derive(example("gp_penalty", bonus=0.005)).text
    assert "exploration term" in text
    assert "Var(f)" in text.partition("Hamiltonian")[2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DRIFT + "param c = 2*b", "a param cannot depend on the unknown `b`"),
        (DRIFT.replace("+ dW", "+ b dW"), "cannot multiply `dW`"),
        (DRIFT + "jump N rate b", "cannot depend on the unknown"),
        (DRIFT + "unknown c ~ normal(0, 1)", "in neither the drift nor the costs"),
        (DRIFT.replace("normal(1, 2)", "uniform(1, 2)"), "normal(mean, std)"),
        (DRIFT.replace("normal(1, 2)", "normal(1, -2)"), "cannot be negative"),
        (DRIFT.replace("normal(1, 2)", "gp(prior = 1)"), "name its arguments"),
        (DRIFT + "learn b by ema(2)", "between 0 and 1"),
        (DRIFT + "learn b by magic", "`ema(0.95)` or `kalman`"),
        (DRIFT + "learn B by ema(0.9)", "`B` is not an unknown"),
        (DRIFT + "truth b = x", "cannot depend on the state"),
        (DRIFT + "truth b = 1; truth b ~ normal(0, 1)", "says this already"),
        (DRIFT + "truth b(z) = z", "write `truth b = ...`"),
        (DRIFT + "truth b = switch([1, 2])", "rate = 1.5"),
        (DRIFT + "truth b = switch([1, 2], at = [0.7, 0.3])", "must increase"),
        (DRIFT + "running cost switch([1, 2], rate = 1)", "no function `switch`"),
        (COST + "unknown f(z) ~ gp(windw = 3)", "window"),
        (COST + "unknown f(z) ~ gp(window = 0.5)", "whole number"),
        (COST + "unknown f(z) ~ gp(kernel = cubic)", "`rbf` or `matern52`"),
        (COST + "unknown f(z) ~ gp(prior = z*x)", "cannot depend on the state"),
        (COST + "unknown f(z) ~ gp(); terminal cost f(x)", "unknown function `f`"),
        (COST + "unknown f(z) ~ gp(); running cost f(f(x))", "unknown function `f`"),
        (COST + "unknown f(z, w) ~ gp()", "takes 2 arguments"),
        (COST + "unknown f(z) ~ gp(); learn f by ema(0.9)", "its Gaussian process"),
        (COST + "let f(z) = z^2; explore 1", "no unknown to explore"),
    ],
    ids=lambda part: part.rsplit(";", 1)[-1][:30],
)
def test_mistakes_are_named(text, words):
    with pytest.raises(dslc.ModelError) as caught:
        model(text)
    assert words in str(caught.value)
