"""A few generated models for each solver; benchmarks/calibration.py runs hundreds."""

import known_answers
import pytest

import dslc


@pytest.mark.parametrize(
    ("solver", "family", "seed"),
    [
        *(("grid", "manufactured", seed) for seed in (0, 1, 2, 3, 8, 12)),
        *(("grid", "classic", seed) for seed in (0, 4, 11)),
        *(("oracle", "classic", seed) for seed in (3, 6)),
        ("ilqg", "separable", 1),
        ("path-integral", "manufactured", 7),
    ],
)
def test_the_truth_lies_inside_the_error_bar(solver, family, seed):
    case = known_answers.generate(seed, family)
    solution = dslc.solve(dslc.parse(case.text), solver, tol=3e-3)
    assert solution.status != "failed"
    assert abs(solution.value() - case.value) <= solution.error + 1e-11 * abs(case.value)


@pytest.mark.parametrize("unit", [2500, 0.0073, 3e5])
def test_an_exit_holds_at_its_wall_whatever_the_rounding(unit):
    text = f"""horizon inf\nstate x = 0\nnoise W\ndx = {unit} dW\nrunning cost 1
        stop when x/{unit} <= -11/10 or x/{unit} >= 28/25 cost 0"""
    solution = dslc.solve(dslc.parse(text), "grid", check=False)
    assert abs(solution.value() - 1.1 * 1.12) <= solution.error + 1e-9 < 2e-3
