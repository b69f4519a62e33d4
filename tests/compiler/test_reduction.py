import numpy as np
import pytest
from helpers import example, model

import dslc
from dslc.solvers.prepared import prepare

TRADING = "horizon 1; state q = 2, S = 10, X = 0; control u; noise W; dq = u dt;"
BOOK = TRADING + "dS = 0.3 dW; dX = -u*(S + 0.1*u) dt;"
WEALTH = "terminal reward X + q*S - q^2"


@pytest.mark.parametrize(
    ("text", "dropped"),
    [
        (BOOK + WEALTH, ("S", "X")),
        (BOOK + "risk aversion 2;" + WEALTH, ("S", "X")),
        (BOOK + "discount 0.1;" + WEALTH, ("S", "X")),
        (BOOK + "terminal reward X + q*S - abs(q)", ("S", "X")),
        (BOOK + "terminal reward (1 - exp(-2*X)*exp(-2*(q*S - q^2)))/2", ("S", "X")),
        (BOOK + WEALTH + "; stop when q <= 0 reward X + q*S", ("S", "X")),
        (BOOK + WEALTH + "; stop when q <= 0 reward X", ("X",)),
        (BOOK + WEALTH + "; stop when S <= 9 reward X + q*S", ("X",)),
        (BOOK + WEALTH + "; reflect q >= 0", ()),
        (BOOK + "terminal reward X + q*max(S, 9) - q^2", ("X",)),
        (BOOK + "terminal reward min(X, 5) + q*S", ("q",)),
        (BOOK.replace("0.3 dW", "0.3*S dW") + "risk aversion 1;" + WEALTH, ("X",)),
        (BOOK.replace("0.3 dW", "if(S > 1e3, 1, 0) dt") + WEALTH, ("X",)),
        (BOOK.replace("0.3 dW", "1e-14*S dt") + WEALTH, ("X",)),
        (BOOK.replace("0.3 dW", "0.3*sqrt(1 + S^2)*q^2 dW") + WEALTH, ("S", "X")),
        (BOOK.replace("0.3 dW", "0.3*S^1.5 dW") + WEALTH, ("X",)),
        ("horizon 1; state S = 1, X = 0; noise W; dS = S^2 dW; dX = dS; terminal reward X", ()),
        ("horizon 1; state x = 0; noise W; dx = dW; terminal cost abs(x)", ()),
    ],
)
def test_what_drops(text, dropped):
    assert prepare(model(text)).dropped == dropped


def test_a_model_with_nothing_to_drop_is_left_alone():
    reduction = prepare(example("reaching"))
    assert reduction.problem is reduction.written


def test_an_accumulator_inside_a_vector_is_a_running_cost():
    common = "horizon 1; discount 0.3; control u; noise W;"
    packed = "state y[2] = [5, 1]; dy[2] = u dt + dW; dy[1]/dt = y[2]^2 + u^2; terminal cost y[1]"
    plain = (
        "state x = 1; dx = u dt + dW; running cost exp(-0.3*(1 - t))*(x^2 + u^2); terminal cost 5"
    )
    first, second = (dslc.solve(model(common + text)) for text in (packed, plain))
    assert (first.dropped, first.status) == (("y[1]",), "verified")
    assert first.value() == pytest.approx(second.value(), rel=1e-10)


def test_a_written_out_utility_is_risk_aversion_mapped_back_and_discounted():
    averse = dslc.solve(model(BOOK + "risk aversion 0.2;" + WEALTH))
    utility = "discount 0.5; terminal reward 3 - exp(-0.2*(X + q*S - q^2))"
    written = dslc.solve(model(BOOK + utility))
    assert written.status == averse.status == "verified"
    t, x = 0.25, [1.5, 11, -3]
    expected = np.exp(-0.5 * (1 - t)) * np.exp(-0.2 * averse.value(t, x))
    assert written.value(t, x) == pytest.approx(3 * np.exp(-0.5 * (1 - t)) - expected)
    np.testing.assert_allclose(written.gradient(t, x), 0.2 * expected * averse.gradient(t, x))
    np.testing.assert_allclose(written.policy(t, x), averse.policy(t, x))


def test_a_wrong_reduction_cannot_verify_itself(monkeypatch):
    monkeypatch.setattr("dslc.compiler.hamiltonian.risk_premium", lambda *_: 0)
    solution = dslc.solve(model(BOOK + "risk aversion 2;" + WEALTH))
    assert solution.status == "failed"
    assert [check.name for check in solution.checks if not check.passed] == ["simulation"]
