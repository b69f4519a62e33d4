"""The minimiser against a dense scan."""

import itertools

import numpy as np
import pytest

from dslc.compiler.minimiser import FAR, closed_form, control_set, minimise
from dslc.compiler.problem import normalise
from dslc.dsl.evaluate import evaluate
from dslc.dsl.files import parse_model


def problem_with(controls, cost):
    text = f"horizon 1\nstate x = 0\ncontrol {controls}\ndx/dt = 0\nrunning cost {cost}"
    return normalise(parse_model(text, {}))


@pytest.mark.parametrize(
    ("controls", "cost", "scan", "is_closed"),
    [
        ("u in [-1, 2]", "x*u^2 + u", [(-1, 2, 3001)], True),
        ("u[2]", "u'*u + u[1]*u[2] + x*u[1]", [(-2, 2, 201)] * 2, True),
        ("a in {0, 1}, u", "0.3*a + u^2 + a*x*u", [(0, 1, 2), (-2, 2, 401)], True),
        ("u in [0, inf]", "1/u + exp(x)*u", [(0.01, 9, 9000)], False),
        ("u", "(u^2 - 1)^2 + x*u", [(-2, 2, 4001)], False),
        ("u", "abs(u) + u^2 + x*u", [(-2, 2, 4001)], False),
        ("u[2] in [-0.5, 0.5]", "u'*u + u[1]*u[2] + x*u[1]", [(-0.5, 0.5, 101)] * 2, False),
    ],
)
def test_nothing_in_a_scan_is_better(controls, cost, scan, is_closed):
    problem = problem_with(controls, cost)
    space, x = control_set(problem), np.linspace(-2, 2, 9)[:, None, None]
    assert (closed_form(problem.running, space) is not None) == is_closed
    (best,) = evaluate([minimise(problem.running, space)], {problem.x: x})
    points = np.array(list(itertools.product(*(np.linspace(*axis) for axis in scan))))
    (found,) = evaluate([problem.running], {problem.x: x, problem.u: best})
    (scanned,) = evaluate([problem.running], {problem.x: x, problem.u: points[:, None, :, None]})
    assert (found <= scanned.min(0) + 1e-9).all()
    assert (found >= scanned.min(0) - 1e-3).all()


def test_no_minimum_gives_the_far_bound():
    problem = problem_with("u", "x*u^2 + u")
    best = minimise(problem.running, control_set(problem))
    (found,) = evaluate([best], {problem.x: np.array([-1.0, 0.0])[:, None, None]})
    assert (np.abs(found) == FAR).all()


def test_fifty_controls_that_do_not_interact_are_found_at_once():
    problem = problem_with("u[50]", "sum(abs(u[i])^3/3 - i*u[i] for i in 1..50)")
    control = minimise(problem.running, control_set(problem))
    (found,) = evaluate([control], {problem.x: np.zeros((1, 1))})
    assert found.ravel() == pytest.approx(np.sqrt(np.arange(1, 51)), rel=1e-6)
