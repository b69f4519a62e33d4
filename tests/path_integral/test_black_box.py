"""The controller-stopper game, with its dynamics hidden."""

import numpy as np
import pytest

from dslc.black_box import solve_black_box
from dslc.dsl.errors import ModelError

KNOWN = {"start": [0.2], "horizon": 1, "G": 1, "R": 1, "terminal": "x^2", "discount": 0.5}


def game(t, x, u, dt, rng):
    noise = 0.6 * np.sqrt(dt) * rng.standard_normal(x.shape) + 0.5 * (rng.random(x.shape) < dt)
    return x + u * dt + noise, (x**2 + u**2 / 2).sum(1) * dt


def test_the_game_is_solved_from_its_transitions_alone():
    solution = solve_black_box(game, stop_adversarially="x^2", tol=0.03, paths=30_000, **KNOWN)
    assert solution.status == "local"
    assert abs(solution.start_value - 0.498477) <= solution.error <= 0.016
    assert solution.policy(0, 0.2) == pytest.approx([-0.550473], abs=0.06)


@pytest.mark.parametrize(
    ("simulator", "changes", "message"),
    [
        (lambda t, x, u, dt, rng: (x[:, 0], 0), {}, "returned shapes"),
        (lambda t, x, u, dt, rng: None, {}, "two arrays"),
        (game, {"R": None}, "both `G` and `R`"),
        (game, {"start": "here"}, "`start` must be a number"),
    ],
)
def test_a_wrong_call_is_explained(simulator, changes, message):
    with pytest.raises(ModelError, match=message):
        solve_black_box(simulator, **KNOWN | changes)
