"""Models on which a grid can miss what matters, and still look converged."""

from math import exp, log, pi, sqrt

import known_answers
import pytest
from known_answers.options import american_put_by_tree
from scipy.special import ndtr

import dslc

WALK = "horizon 1\nstate x = 0\nnoise W\ndx = dW\n"
MEAN_SIZE = sqrt(2 / pi)
CLAIMS = WALK + "terminal cost abs(x)\njump N rate 1 size J ~ "
CASES = {
    "a narrow window": (
        WALK + "terminal reward 1 + if(abs(x - 0.61) < 0.004, 50, 0)",
        1 + 50 * (ndtr(0.614) - ndtr(0.606)),
    ),
    "a thin exit": (WALK + "stop when (x - 0.513)^2 < 1e-6 reward 1", 2 * ndtr(-0.512)),
    "a thin exit that is no wall": (
        WALK.replace("dW", "dW + 9 dN\njump N rate 1e-9")
        + "stop when abs(x - 0.513) < 0.001 reward 1",
        2 * ndtr(-0.512),
    ),
    "a narrow well in the control": (
        WALK + "control u in [-1, 1]\nrunning cost 2 + abs(x) + u^2 - exp(-((u - 0.7)/0.001)^2)",
        1.49 - 4.9e-7 + 2 / 3 * MEAN_SIZE,
    ),
    "a bubble": (
        "horizon 1\nstate S = 1\nnoise W\ndS = S^2 dW\nterminal reward abs(S)",
        2 * ndtr(1) - 1,
    ),
    "lognormal claims": (CLAIMS + "normal(0, 4.5) cost exp(J)", MEAN_SIZE + exp(4.5**2 / 2)),
    "Pareto claims": (CLAIMS + "exponential(0.85) cost exp(J)", MEAN_SIZE + 1 / 0.15),
    "claims that caution fears": (
        CLAIMS.replace("abs(x)", "x") + "exponential(1) cost J\nrisk aversion 0.9",
        0.45 + 9 / 0.9,
    ),
}


def solved(text):
    return dslc.solve(dslc.parse(text), "grid", check=False)


@pytest.mark.parametrize("name", CASES)
def test_the_truth_is_inside_the_error_bar(name):
    text, truth = CASES[name]
    solution = solved(text)
    assert solution.status == "converged"
    assert abs(solution.value() - truth) <= solution.error


def test_claims_with_an_infinite_mean_fail():
    assert solved(CLAIMS + "exponential(1) cost exp(J)").status == "failed"


@pytest.mark.parametrize(
    ("family", "seed"),
    [("manufactured", 6020), ("operations", 11059)],
    ids=["a cost that falls until it overflows", "a goal with any leverage"],
)
def test_generated_models_that_once_misled_it(family, seed):
    case = known_answers.generate(seed, family)
    solution = solved(case.text)
    assert solution.status == "converged"
    assert abs(solution.value() - case.value) <= solution.error


def put(rate, drift):
    return f"""horizon 1\ndiscount {rate}\nstate S = 36\nnoise W\ndS = {drift}*S dt + 0.2*S dW
        stop optimally reward max(40 - S, 0)"""


@pytest.mark.parametrize("rate", [0, -0.02])
def test_a_put_at_a_rate_of_zero_or_less_is_european(rate):
    d = (log(36 / 40) + rate + 0.02) / 0.2
    european = 40 * exp(-rate) * ndtr(0.2 - d) - 36 * ndtr(-d)
    solution = dslc.solve(dslc.parse(put(rate, rate)))
    assert solution.status == "converged"
    assert abs(solution.value() - european) <= solution.error
    assert not solution.stop(0, [30, 36, 40]).any()


def test_a_put_with_a_yield_below_its_negative_rate_is_exercised_between_two_boundaries():
    solution = dslc.solve(dslc.parse(put(-0.01, 0.04) + "\nregion S in [2, 60]"))
    truth = american_put_by_tree(36, 40, -0.01, 0.04, 0.2, 1)
    assert abs(solution.value() - truth) <= solution.error + 2e-5 * truth
    assert solution.stop(0, [4, 20, 36]).tolist() == [False, True, False]
