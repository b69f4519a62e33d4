"""Of a Riccati equation's roots, the value is the one that ever longer horizons lead to."""

import math

import pytest
from helpers import model

import dslc

ENDLESS = "horizon inf; state x = 1; control u;"


def oracle(text, check=False):
    return dslc.solve(model(text), "oracle", check=check)


@pytest.mark.parametrize("weight", [3, 1e-10])
def test_a_state_that_costs_is_held_whatever_its_units(weight):
    """P^2 - 2P = weight, whose other root is near 0 and does not stabilise."""
    other = "state y = 1; control v; dy/dt = v - y; running cost v^2 + 1000*y^2;"
    solution = oracle(ENDLESS + other + f"dx/dt = x + u; running cost u^2 + {weight}*x^2")
    root = 1 + math.sqrt(1 + weight)
    assert solution.value() == pytest.approx(root + math.sqrt(1001) - 1, rel=1e-10)
    assert solution.control["u"] == pytest.approx(-root)


@pytest.mark.parametrize(("ratio", "pull"), [(1, 0.3), (0.37, 0.013)])
def test_growth_that_no_cost_sees_is_left_alone(ratio, pull):
    solution = oracle(
        ENDLESS + f"state y = 2; let gap = y - {ratio}*x; dx/dt = x + u;"
        f"dy/dt = {ratio}*x + 0.7*u - {pull}*gap; running cost u^2 + gap^2"
    )
    reach = 0.7 - ratio
    root = (math.hypot(pull, reach) - pull) / reach**2
    assert solution.value() == pytest.approx(root * (2 - ratio) ** 2, rel=1e-9)


@pytest.mark.parametrize(
    "lines",
    [
        "discount 0.1; dx/dt = u + x; running cost u^2 - 0.5*x^2",
        "discount 0.1; dx/dt = u + 0.2*x; running cost u^2 - x",
        "discount 0.1; dx/dt = 0.2*x; running cost u^2 + x",
        "discount -0.1; noise W; dx = u dt + 0.01 dW; running cost u^2 + x^2",
    ],
)
def test_a_root_that_is_no_sum_of_costs_is_refused_with_the_line(lines):
    with pytest.raises(dslc.ModelError, match=r"unbounded.*no stabilising root") as caught:
        oracle(ENDLESS + lines)
    assert caught.value.diagnostics[0].span.line == 1


def test_a_linear_payment_needs_only_a_finite_mean():
    lines = "discount 0.1; noise W; dx = 0.07*x dt + 0.5*x dW; running cost u^2 + x"
    assert oracle(ENDLESS + lines).value() == pytest.approx(1 / 0.03)


def test_data_that_outgrow_the_discount_are_not_cut_off():
    lines = "discount 0.1; dx/dt = u; running cost u^2 + x^2 + 1e-9*exp(0.11*t)"
    assert oracle(ENDLESS + lines).status == "failed"


def test_a_control_that_pays_is_unbounded_in_any_units():
    text = "horizon 1; state x = 1; control u, v; dx/dt = u; terminal cost x^2;"
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text + "running cost u^2 - 1e-15*v^2")


def test_an_unbounded_regime_matters_only_if_it_can_be_reached():
    text = (
        ENDLESS + "discount 0.1; state k = {} in 0..2; jump N rate k != 1; dk = (2 - 2*k) dN;"
        "dx/dt = if(k == 1, x, u); running cost u^2 + x^2"
    )
    solution = oracle(text.format(2), check=True)
    assert solution.status == "verified"
    assert solution.value(0, [1, 0]) == pytest.approx(math.sqrt(1.0025) - 0.05)
    with pytest.raises(dslc.ModelError, match="no value"):
        solution.value(0, [1, 1])
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text.format(1))


@pytest.mark.parametrize("rest", [0, 2])
def test_an_unstable_state_that_rests_costs_nothing(rest):
    text = ENDLESS + f"state y = {{}}; noise W; let gap = y - {rest}; dy = gap dt + gap dW;"
    text += "dx/dt = u + gap; running cost x^2 + u^2 + gap^2"
    solution = oracle(text.format(rest), check=True)
    assert (solution.status, solution.value(0, [3, rest])) == ("verified", pytest.approx(9))
    with pytest.warns(dslc.RegionWarning), pytest.raises(dslc.ModelError, match="no value"):
        solution.value(0, [3, rest + 0.1])
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text.format(rest + 1e-9))


@pytest.mark.parametrize("motion", ["dx/dt = u", "noise W; dx = (x + u) dt + dW"])
def test_a_vast_horizon_is_not_called_unbounded(motion):
    text = f"horizon 1e300; state x = 1; control u; {motion}; running cost u^2 + x^2;"
    assert "horizon inf" in oracle(text + "terminal cost 2*x^2").notes[0]


def test_an_escape_is_placed_even_before_a_vast_horizon():
    with pytest.raises(dslc.ModelError, match=r"horizon under 1\.5708"):
        oracle("horizon 1e300; state x = 1; control u; dx/dt = u; running cost u^2 - x^2")


def test_a_finite_value_that_overflows_is_called_so():
    with pytest.raises(dslc.ModelError, match="overflows"):
        oracle("horizon 1000; state x = 1; dx/dt = x; running cost x^2")
