"""Every operation against CasADi's own VM."""

import itertools
import operator

import casadi as ca
import numpy as np
import pytest
from scipy.special import erfinv

from dslc.compiler.native import peek, plan

SPECIAL = [0.0, 5e-324, 1e-310, 1e-200, 1e-9, 0.5, 1.0, 2.0, 3.0, np.pi / 2, np.pi, 709.7, 745.0]
SPECIAL += [1e3, 2.0**30, 2.0**31, 1e22, 2.0**53, 1e308, np.inf]
SPECIAL += [-x for x in SPECIAL] + [np.nan]

UNARY_NAMES = (
    "sqrt exp log log1p expm1 fabs sign sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh erf floor ceil logic_not"
)
BINARY_NAMES = "atan2 copysign fmod remainder hypot constpow logic_and logic_or lt le eq ne"
UNARY = {name: getattr(ca, name) for name in UNARY_NAMES.split()} | {
    "neg": operator.neg,
    "sq": lambda x: x * x,
    "twice": lambda x: 2 * x,
    "inv": lambda x: 1 / x,
    "fractional power": lambda x: x**1.5,
}
BINARY = {name: getattr(ca, name) for name in BINARY_NAMES.split()} | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "if_else_zero": lambda x, y: ca.if_else(x, y, 0),
}


@pytest.fixture(params=["inline", "called", "unoptimised"])
def strategy(request, monkeypatch):
    """Each way that the size of a program can have it compiled."""
    monkeypatch.setattr(plan, "_MOST_INLINED", 10**6 if request.param == "inline" else 0)
    if request.param == "unoptimised":
        monkeypatch.setattr(plan, "_MOST_OPTIMISED_SCALAR", 0)
        monkeypatch.setattr(plan, "_MOST_OPTIMISED_LANES", 0)


@pytest.fixture
def evaluate(compiled, roles):
    def run(symbols, expression, points, table=None):
        points = np.array(points, dtype=float).reshape(-1, symbols.numel())
        results = np.empty((len(points), expression.nnz()))
        function = compiled([symbols], [expression], roles(1))
        function.bind((len(points),), [points], [results], table)()
        return results

    return run


def reference(symbols, expression, points):
    rows = np.reshape(points, (-1, symbols.numel()))
    return ca.Function("f", [symbols], [expression]).map(len(rows))(rows.T).full().T


def assert_within_ulps(actual, expected, ulps, name):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    errors = abs(actual[finite] - expected[finite]) / np.spacing(abs(expected[finite]))
    assert errors.max() <= ulps, name


def samples(count):
    rng = np.random.default_rng(0)
    wide = rng.choice([-1, 1], count) * 10 ** rng.uniform(-20, 20, count)
    return np.concatenate([wide, *(rng.uniform(-size, size, count) for size in (1, 7, 750))])


@pytest.mark.usefixtures("strategy")
def test_unary_operations(evaluate):
    x = ca.SX.sym("x")
    expression = ca.vertcat(*(function(x) for function in UNARY.values()))
    points = [*SPECIAL, *samples(2000), *(np.arange(1, 200) * np.pi / 2)]
    actual, expected = evaluate(x, expression, points), reference(x, expression, points)
    for k, name in enumerate(UNARY):
        assert_within_ulps(actual[:, k], expected[:, k], 4, name)


@pytest.mark.usefixtures("strategy")
def test_binary_operations(evaluate):
    x = ca.SX.sym("x", 2)
    expression = ca.vertcat(*(function(x[0], x[1]) for function in BINARY.values()))
    ordinary = np.random.default_rng(1).uniform(-20, 20, (3000, 2))
    points = [*itertools.product(SPECIAL, repeat=2), *ordinary]
    actual, expected = evaluate(x, expression, points), reference(x, expression, points)
    for k, name in enumerate(BINARY):
        assert_within_ulps(actual[:, k], expected[:, k], 4, name)


def test_powers_near_overflow_keep_their_digits(evaluate):
    x, rng = ca.SX.sym("x", 2), np.random.default_rng(2)
    bases = rng.uniform(0.5, 2, 5000)
    points = np.column_stack([bases, rng.uniform(-700, 700, 5000) / np.log(bases)])
    assert_within_ulps(evaluate(x, x[0] ** x[1], points)[:, 0], bases ** points[:, 1], 32, "pow")


def test_erfinv(evaluate):
    x = ca.SX.sym("x")
    points = np.array([*SPECIAL[3:20], *np.linspace(-1, 1, 999), *(1 - np.logspace(-15, -1, 50))])
    assert_within_ulps(evaluate(x, ca.erfinv(x), points)[:, 0], erfinv(points), 8, "erfinv")


def test_min_and_max_propagate_nan(evaluate):
    x, points = ca.SX.sym("x", 2), np.array(list(itertools.product(SPECIAL, repeat=2)))
    results = evaluate(x, ca.vertcat(ca.fmin(x[0], x[1]), ca.fmax(x[0], x[1])), points)
    np.testing.assert_array_equal(results.T, [points.min(axis=1), points.max(axis=1)])


def test_the_branch_not_taken_may_be_nan(evaluate):
    x = ca.SX.sym("x")
    results = evaluate(x, ca.if_else(x > 0, ca.sqrt(x), ca.sqrt(-x)), [4, -9])
    assert results.tolist() == [[2], [3]]


@pytest.mark.usefixtures("strategy")
def test_peek_clamps_its_index(evaluate):
    x, table = ca.SX.sym("x"), np.array([0.25, 1.5, 2.75])
    results = evaluate(x, peek(x), [0, 1.9, 2, 3, 1e300, np.inf, -1, -np.inf, np.nan], table)
    assert results[:, 0].tolist() == [0.25, 1.5, 2.75, 2.75, 2.75, 2.75, 0.25, 0.25, 0.25]


def test_peek_survives_transformations(evaluate):
    x, table = ca.SX.sym("x", 2), np.array([0.25, 1.5, 2.75])
    f = peek(x[0]) * x[1] ** 2 + peek(peek(x[0])) * x[0]
    parts = [
        ca.gradient(f, x),
        ca.jtimes(f, x, ca.DM([1, 10])),
        ca.densify(ca.vec(ca.hessian(f, x)[0])),
        ca.cse(f),
        ca.substitute(f, x, ca.SX([2, 1])),
        ca.ceil(peek(x[0])),
        peek(ca.DM([2, 0])),
    ]
    results = evaluate(x, ca.vertcat(*parts), [1, 3], table)
    assert results[0].tolist() == [1.5, 9, 91.5, 0, 0, 0, 3, 15, 8.25, 2, 2.75, 0.25]
