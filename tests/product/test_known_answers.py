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
