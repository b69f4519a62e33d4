"""Bounds over a box hold every value in it, and magnitudes follow values past overflow."""

import numpy as np
import pytest
from helpers import model

from dslc.compiler.intervals import enclose
from dslc.compiler.magnitudes import sized
from dslc.dsl.evaluate import evaluate


def terminal(cost):
    loaded = model(f"horizon 1; state x[2] = 0.5; dx = 0; let a = x[1], b = x[2]; {cost}")
    return loaded.terminal, loaded.states[0].symbol


@pytest.mark.parametrize(
    "cost",
    [
        *("a*b - a", "a/b", "a^3 + b^-2", "a^-1", "sqrt(a)*b^1.5", "2^a", "abs(a)^b", "x'*x"),
        *("x'*[[1, -2], [3, 1]]*x", "prod(x)", "norm(x)", "cosh(a)", "sin(3*a)", "cos(2*b)"),
        *("tan(a)", "atan2(a, b)", "acos(a/2)", "log(a)", "max(x) - min(a, b)", "floor(a)"),
        *("if(a < b or not b <= 1, a, -b)", "(floor(a) == 0) - (floor(b) != 1)"),
        "interp(a, [-1, 0, 1, 2], [0, 3, -1, 2])",
    ],
)
def test_bounds_hold_every_value_and_close_in(cost):
    root, x = terminal(f"terminal cost {cost}")
    random = np.random.default_rng(0)
    middles = 2 * random.normal(size=(300, 2, 1))
    halves = 10 ** random.uniform(-6, 0.5, (300, 1, 1))
    ((low, high),) = enclose([root], x, (middles - halves, middles + halves))
    (values,) = evaluate([root], {x: middles + halves * random.uniform(-1, 1, (40, 300, 2, 1))})
    assert not ((values < low - 1e-12) | (values > high + 1e-12)).any()
    is_small = np.isfinite(values[0]) & (halves < 1e-5)
    assert np.median(high[is_small] - low[is_small]) < 1e-3


@pytest.mark.parametrize(
    ("cost", "sign", "size"),
    [
        ("exp(a) - exp(b)", -1, 2000),
        ("exp(-a)*cosh(b)", 1, 1000 - np.log(2)),
        ("log(1 + exp(a))", 1, np.log(1000)),
        ("min(exp(a), exp(b))^2", 1, 2000),
        ("max(-exp(x))", -1, 1000),
        ("[1, -1]'*exp(x)/sqrt(sum(exp(x)))", -1, 1000),
    ],
)
def test_magnitudes_pass_the_largest_float(cost, sign, size):
    value, found = sized(*terminal(f"terminal cost {cost}"), np.array([[1000.0, 2000.0]]))
    assert (np.sign(value[0]), found[0]) == (sign, pytest.approx(size))
