"""Each limit refuses by name, and what users bring stays below it."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import model

import dslc
from dslc.dsl import limits
from dslc.dsl.build import read_policy
from dslc.dsl.evaluate import evaluate
from dslc.dsl.tables import parse_table, read_table

BASE = "horizon 1; state x = 1; control u; dx/dt = u; running cost u^2 + x^2; param p = 1;"


def chain(first, rule, count=100):
    """Of lets from a0 to a100, each made from the last."""
    return f"let a0 = {first};" + "".join(
        f"let a{i + 1} = {rule.replace('@', f'a{i}')};" for i in range(count)
    )


DOUBLING_FUNCTIONS = "let f0(z) = z;" + "".join(
    f"let f{i + 1}(z) = f{i}(z + 1) + f{i}(2*z);" for i in range(100)
)
EXPRESSIONS = {
    "9^9^9": "overflows",
    "(" * 5000 + "1" + ")" * 5000: "nested.* past the limit",
    "2" + "^1" * 100_000: "nested too deeply",
    "1" + "+1" * 900_000: "400,000 operations",
    "1" * 2_000_001: "2,000,000 characters",
    "sum(sin(i*i) for i in 1..200000)": "400,000 operations",
    "sum(i*j for i in 1..10^5 for j in 1..10^5)": "400,000 operations",
    "sum(interp(1..10^6, [0, 1], [0, 1]))": "400,000 operations",
    "sum(1..10^15)": "4,000,000 entries",
    "sum(eye(10^5))": "4,000,000 entries",
    "sum(eye(2)^1001)": "limited to 1000",
    "sum(ones(2000, 2000)^999)": "multiplications",
}


@pytest.mark.parametrize("text", EXPRESSIONS, ids=lambda text: text[:30])
def test_an_expression_past_a_limit_is_refused_wherever_it_is_given(text):
    for attempt in (
        lambda: model(BASE + f"param q = {text}"),
        lambda: model(BASE, p=text),
        lambda: read_policy(model(BASE), f"u = {text}"),
    ):
        with pytest.raises(dslc.ModelError, match=EXPRESSIONS[text]) as caught:
            attempt()
        assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("state y[10^9] = 0", "limit of 2,000"),
        ("running cost x;" * 130_000, "statements are past the limit of 20,000"),
        ("state y[2000] = 0; dy = 0", "2,001 states"),
        ("state k = 0 in 0..10^9; dk = 0", "100,000 values"),
        (chain("x", "[@, @]"), "4,000,000 entries"),
        (DOUBLING_FUNCTIONS + "running cost f100(x)", "400,000 operations"),
        (chain("x > 3", "@ and @") + "stop when a100 cost 0", "250 comparisons"),
        ("let A = x*ones(2000, 2000); let B = A" + " + A" * 30, "computed entries"),
        ("stop optimally at linspace(0, 1, 10^6) cost x", "dates are past"),
        ("jump N rate 1 size J ~ normal(zeros(10^6), 1)", "limit of 2,000"),
        ("jump N rate 1 size J ~ choice(1..10^6, ones(10^6)/10^6)", "values are past"),
        ("running cost " + "y" * 50_000, "yyy...` is not declared"),
        ("(;" + "d" * 500_000, "never closed"),
    ],
    ids=lambda text: text[:30],
)
def test_a_model_past_a_limit_is_refused(lines, words):
    with pytest.raises(dslc.ModelError, match=words):
        model(BASE + lines)


def test_a_let_that_doubles_is_shared_and_so_is_solved():
    solution = dslc.solve(model(BASE + chain("x", "@ + @") + "running cost (a100/2^100)^2"))
    assert solution.value() == pytest.approx(np.sqrt(2) * np.tanh(np.sqrt(2)))


def test_a_long_table_may_be_indexed_by_a_state():
    lines = "state k = 70000 in 1..100000; dk = 0; param c = 1..100000; running cost c[k]"
    loaded = model(BASE + lines)
    point = {s.symbol: s.start[:, None] for s in loaded.states}
    assert evaluate([loaded.running], point | {loaded.controls[0].symbol: np.zeros((1, 1))}) == [
        70_001
    ]


def test_a_table_past_the_limit_is_refused(tmp_path):
    np.save(tmp_path / "A.npy", np.zeros(5_000_000, np.int8))
    ragged = "1," * 9_999 + "1\n" * 9_999
    for attempt in (
        lambda: read_table(tmp_path / "A.npy"),
        lambda: parse_table("1," * 5_000_000, "A.csv"),
        lambda: parse_table(ragged, "A.csv"),
    ):
        with pytest.raises(dslc.ModelError, match="4,200,000 cells"):
            attempt()


def test_the_page_of_limits_states_them_all():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page)}
    assert {value for name, value in vars(limits).items() if name.isupper()} <= stated
