"""Cole-Hopf's conditions, and its value against closed forms and quadrature."""

import math

import numpy as np
import pytest

import dslc
from dslc.compiler.cole_hopf import transform, why_not_cole_hopf
from dslc.compiler.problem import normalise

HEAD = "horizon 1\nstate x = 1\ncontrol u\nnoise W\n"
PLAIN = HEAD + "dx = u dt + dW\nrunning cost u^2/2\nterminal cost x^2\n"
PAIR = "horizon 1\nstate x[2] = ones(2)\ncontrol u[2]\nnoise W[2]\nterminal cost x'*x\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PLAIN + "discount 0.1", "a discount"),
        (PLAIN + "stop at rate 1 cost 0", "`stop at rate`"),
        (PLAIN + "fail u at rate 1", "`fail ... at rate`"),
        (PLAIN.replace("control u", "control u in [-1, 1]"), "control bounds"),
        (PLAIN.replace("+ dW", "+ dW + dN\njump N rate 1"), "jumps"),
        (PLAIN.replace("+ dW", "+ u dW"), "noise that depends on the control"),
        (PLAIN.replace("u dt", "u^3 dt"), "not linear in the control"),
        (PLAIN.replace("u^2/2", "u^4"), "not quadratic in the control"),
        (PLAIN.replace("+ dW", "+ (1 + exp(-(x - 50)^2)) dW"), "not in proportion"),
        (PAIR + "dx = u dt + [1, 2] .* dW\nrunning cost u'*u", "not in proportion"),
    ],
)
def test_each_broken_condition_is_named(text, reason):
    assert reason in why_not_cole_hopf(normalise(dslc.parse(text)))


@pytest.mark.parametrize(
    ("text", "sharpness"),
    [
        (PLAIN + "stop when x < -1 cost 1\nrisk aversion 0.25", -0.75),
        (HEAD + "dx = cos(x)*u dt + 2*cos(x) dW\nrunning cost 2*u^2 + x*u", -1 / 16),
        (PAIR + "dx = u dt + [1, 2] .* dW\nrunning cost u[1]^2 + u[2]^2/4", -0.5),
    ],
)
def test_the_sharpness_is_the_risk_aversion_less_the_coupling(text, sharpness):
    passive = transform(normalise(dslc.parse(text))).passive
    assert float(passive.risk) == pytest.approx(sharpness)


def test_the_value_is_not_the_passive_cost():
    solution = dslc.solve("models/not_the_passive_cost.oc", "path-integral", check=False)
    found = solution.to_dict()
    assert (found["status"], found["method"]) == ("converged", "Cole-Hopf")
    assert abs(found["value"] - (1 / 3 + math.log(3) / 2)) <= solution.error <= 9e-4
    assert found["details"]["effective_sample_size"] > 0.9 * found["details"]["fresh_paths"]
    assert solution.policy(0.5, 0.4) == pytest.approx([-0.4], abs=5e-3)


def test_a_narrow_target_six_deviations_away_is_found():
    text = PLAIN.replace("x^2\n", "30*(1 - exp(-(x - 7)^2/0.1))")
    z = np.linspace(-10, 12, 200_001)
    density = np.exp(-(z**2) / 2 - 30 * (1 - np.exp(-((z - 6) ** 2) / 0.1)))
    truth = -math.log(np.trapezoid(density, z) / math.sqrt(2 * math.pi))
    solution = dslc.solve(dslc.parse(text), "path-integral", tol=1e-2, check=False)
    assert solution.status == "converged"
    assert abs(solution.start_value - truth) <= solution.error < 0.25


def test_weight_that_the_fit_cannot_reach_fails_the_result(monkeypatch):
    """With the scouts' lead ignored, every fresh path pays 30 and their variance is zero."""
    from dslc.solvers.path_integral.training import Trainer

    monkeypatch.setattr(Trainer, "_scouted", lambda self, scouts, steps: self._climbed(steps))
    text = PLAIN.replace("x^2\n", "30*(1 - exp(-(x - 7)^2/0.1))")
    solution = dslc.solve(dslc.parse(text), "path-integral", tol=1e-2, check=False, paths=4096)
    assert solution.status == "failed"
    assert "does not reach" in solution.notes[0]


def test_a_plain_mean_that_rests_on_rare_paths_is_not_reported_as_converged():
    text = "horizon 1\nstate x = 0\nnoise W\ndx = dW\nterminal cost 1 + if(x > 6, 1e9, 0)"
    solution = dslc.solve(dslc.parse(text), "path-integral", check=False, paths=4096)
    assert solution.status == "failed"
    assert "rare paths" in solution.notes[0]
