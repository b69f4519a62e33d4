"""Models on which a method can look converged and be wrong."""

import math

import numpy as np
import pytest
from helpers import model

import dslc

QUIET = "horizon 1; state x = 0; control u; noise W; dx = u dt + 0.1 dW; running cost u^2/2;"
PASSIVE = "horizon 1; state x = 0; noise W; dx = dW;"


def oracle(text):
    return dslc.solve(model(text), "oracle", check=False)


def test_cole_hopf_finds_a_deeper_well_fifty_deviations_away():
    solution = oracle(QUIET + "terminal cost min(x^2, 100*(x - 5)^2 - 20)")
    assert solution.value() == pytest.approx(2500 / 201 - 20 + 0.005 * math.log(201), rel=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        QUIET + "terminal cost x^2 + 0.1*x^3",
        QUIET + "maximize; terminal reward exp(x)",
        PASSIVE + "risk aversion 0.001; terminal cost x^4",
        PASSIVE + "risk aversion 0.01; terminal cost max(100*exp(0.2*x) - 100, 0)",
    ],
)
def test_a_tail_that_makes_the_value_infinite_is_refused(text):
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("1000*exp(-((t - 3.3)/0.0005)^2)", 0.5 * math.sqrt(math.pi)),
        ("100*exp(-1e4*(t - 3.3)^2)", math.sqrt(math.pi)),
        ("if(abs(t - 3.3) < 0.0005, 1000, 0)", 1),
        ("if((t - 3.3)^2 < 0.0005^2, 1000, 0)", 1),
        ("1e5*exp(-1e5*t)", 1),
    ],
)
def test_no_method_steps_over_a_pulse(pulse, area):
    loaded = model(f"horizon 10; state x = 0; dx/dt = {pulse}; running cost 1; terminal cost x^2")
    assert dslc.solve(loaded, check=False).value() == pytest.approx(10 + area**2, rel=1e-7)
    assert dslc.simulate(loaded).mean == pytest.approx(10 + area**2, rel=1e-3)


def test_smooth_data_have_no_breakpoints():
    from dslc.compiler.timing import breakpoints
    from dslc.solvers.prepared import written_problem

    text = "horizon 10; state x = 0; dx/dt = sin(3*t)^2 + exp(-t)*x + (t - 4)^2 + tanh(t - 5)"
    assert not len(breakpoints(written_problem(model(text))))


def test_endless_data_that_vary_are_followed_and_their_limit_is_stated():
    text = "horizon inf; state x = 1; discount {};"
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text.format(1) + "dx/dt = if(t < 50, 0, 20)*x; running cost x^2")
    solution = oracle(text.format(1) + "dx = 0; running cost sin(t)*x^2")
    assert solution.value(2 * math.pi, 1) == pytest.approx(0.5)
    with pytest.warns(dslc.RegionWarning, match="accurate until"):
        solution.value(45, 1)


@pytest.mark.parametrize("weight", np.arange(1, 8) / 10)
def test_a_set_point_needs_no_discount(weight):
    text = (
        f"horizon inf; state x = 0; control u; dx/dt = u; running cost {weight}*u^2 + (x - 0.7)^2"
    )
    assert oracle(text).value() == pytest.approx(0.49 * math.sqrt(weight), rel=1e-8)


def test_a_hover_needs_no_discount():
    text = "horizon inf; state x = 0, v = 0; control u; dx/dt = v; dv/dt = u - 9.81;"
    solution = oracle(text + "running cost (u - 9.81)^2 + (x - 1)^2")
    assert solution.value() == pytest.approx(math.sqrt(2), rel=1e-8)


def test_a_start_far_from_the_origin():
    text = "horizon 1; state x = 10001; control u; dx/dt = u; running cost u^2;"
    solution = oracle(text + "terminal cost (x - 10000)^2")
    assert abs(solution.value() - 0.5) <= solution.error < 1e-4


@pytest.mark.parametrize("price", ["(1 - t)", "t"])
def test_singular_data_fail_quickly_and_are_not_called_unbounded(price):
    text = f"horizon 1; state x = 1; control u; dx/dt = u; running cost {price}*u^2;"
    solution = oracle(text + "terminal cost x^2")
    assert solution.status == "failed" or abs(solution.value()) <= solution.error


def test_mertons_bar_covers_the_average_over_jump_sizes():
    solution = oracle(
        "horizon 1; state X = 1; control p in [0, 1]; jump N rate 0.01 size J ~ uniform(0, 1);"
        "dX = 0.3*p*X dt - p*X*J dN; terminal reward log(X)"
    )
    assert abs(solution.value() - 0.29) <= solution.error < 1e-4


def test_a_price_that_cancels_is_dropped_and_merton_recognised():
    solution = oracle(
        "horizon 1; state X = 1, S = 50; control p; noise W; dS = 0.08*S dt + 0.2*S dW;"
        "dX = 0.02*(1 - p)*X dt + p*X*dS/S; terminal reward log(X)"
    )
    assert (solution.dropped, solution.value()) == (("S",), pytest.approx(0.02 + 0.3**2 / 2))


def test_an_overflow_is_a_failure():
    text = "horizon 1; state x = 1e200; control u; dx/dt = u; running cost u^2; terminal cost x^2"
    assert oracle(text).to_dict()["value"] is None


@pytest.mark.parametrize(
    ("condition", "time"),
    [
        ("abs(x - 3.3) <= 0.01", 3.29),
        ("(x - 3.3)^2 <= 1e-4", 3.29),
        ("norm([x - 3.3, y - 6.6]) <= 0.01*sqrt(5)", 3.29),
        ("max(abs(x - 3.3), abs(y - 6.6)) < 0.02", 3.29),
        ("floor(x) >= 2.5", 3),
        ("t == 0.3", 0.3),
    ],
)
def test_no_step_passes_over_an_exit(condition, time):
    text = "horizon 10; state x = 0, y = 0; dx = dt; dy = 2 dt; running cost 1;"
    found = dslc.simulate(model(text + f"stop when {condition} cost 0"))
    assert abs(found.mean - time) <= found.error + 1e-7 < 0.01


def test_cole_hopf_counts_the_cost_of_reaching_a_flat_reward():
    solution = oracle(QUIET.replace("0.1", "0.2") + "terminal cost if(x > 1, -2, 0)")
    truth = -0.04 * math.log(1 + math.expm1(50) * math.erfc(5 / math.sqrt(2)) / 2)
    assert abs(solution.value() - truth) <= solution.error < 1e-4


@pytest.mark.parametrize("width", [1, 1e-5])
def test_no_quadrature_passes_over_a_band(width):
    chance = (math.erf((0.3 + width) / 2**0.5) - math.erf((0.3 - width) / 2**0.5)) / 2
    final = oracle(PASSIVE + f"terminal cost sin(x) + (abs(x - 0.3) < {width})")
    jumps = "horizon 1; state x = 0; jump N rate 1 size J ~ normal(0, 1); terminal cost x;"
    jumped = oracle(jumps + f"dx = (abs(J - 0.3) < {width}) dN")
    assert [final.value(), jumped.value()] == pytest.approx([chance, chance], rel=1e-7)


@pytest.mark.parametrize("pole", ["1/x^2", "1/abs(x - 0.3)"])
def test_a_pole_that_has_no_mean_is_no_answer(pole):
    assert oracle(PASSIVE + f"terminal cost {pole}").status == "failed"


def test_wealth_that_is_a_burden_is_left_to_another_solver():
    text = "horizon 1; state X = 1; control p in [-1, 2]; noise W; running reward -sqrt(X);"
    assert oracle(text + "dX = 0.05*p*X dt + 0.2*p*X dW").status == "failed"


def several(count, cost, control=""):
    lines = f"horizon 1; state x[{count}] = 0; noise W[{count}]; terminal cost {cost};"
    return lines + (control or "dx = dW")


def density(x):
    return math.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


STEERED = "control u[2]; dx = u dt + dW; running cost u'*u/2"
WELL = math.expm1(30) * math.pi * 1e-8 * density(0.5) ** 2 * math.exp(-0.5)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (
            several(2, "cos(x[2]) + if(x[1] > 0.3 and x[1] < 0.3002, 1000, 0)"),
            math.exp(-0.5) + 0.2 * density(0.3001),
        ),
        (
            several(3, "cos(x[1]) + 1e9*exp(-sum((x - 0.3)^2)/1e-6)"),
            math.exp(-0.5) + (math.sqrt(math.pi) * density(0.3)) ** 3,
        ),
        (several(2, "x'*x - 30*(norm(x - 0.5) < 1e-4)", STEERED), -math.log(1 / 3 + WELL)),
    ],
)
def test_no_quadrature_passes_over_a_narrow_feature_in_several_directions(text, truth):
    solution = oracle(text)
    assert solution.status == "converged"
    assert abs(solution.value() - truth) <= solution.error


def test_a_band_too_thin_to_sample_is_no_answer():
    assert oracle(several(2, "cos(x[1]) + 1e9*(abs(x[1] - x[2]) < 1e-11)")).status == "failed"


def test_a_smooth_payment_keeps_the_digits_of_the_lattice():
    solution = oracle(several(2, "sin(x[1] + 1)*cos(x[2])"))
    assert abs(solution.value() - math.sin(1) / math.e) <= solution.error < 1e-11


@pytest.mark.parametrize(
    "text",
    [
        PASSIVE + "terminal reward 1e-60*exp(0.6*x^2)",
        PASSIVE + "terminal cost x^2 + exp(1e-30*x^4 - 2000)",
        several(2, "x[2] - 1e-300*cosh(0.6*x[1]^2)"),
        QUIET + "terminal cost x^2 - 1e-60*x^4",
    ],
)
def test_a_divergent_tail_is_refused_however_small_its_factor(text):
    with pytest.raises(dslc.ModelError, match="unbounded"):
        oracle(text)


@pytest.mark.parametrize("tail", ["1e-60*exp(0.5*x^2)", "exp(40*x - 790)"])
def test_a_tail_beyond_the_reach_of_floats_is_no_answer(tail):
    assert oracle(PASSIVE + f"terminal cost x^2 + {tail}").status == "failed"


def test_a_far_peak_counts_and_a_part_that_overflows_does_not():
    assert oracle(PASSIVE + "terminal cost x^2 + exp(25*x - 312.5)").value() == pytest.approx(2)
    steered = "horizon 1; state x = 0; control u; noise W; dx = u dt + dW; running cost u^2/2;"
    solution = oracle(steered + "terminal cost -log(1 + exp(x))")
    assert solution.value() == pytest.approx(-math.log(1 + math.exp(0.5)))
