"""The default recipe against known answers: the truth lies inside the bar, or no claim is made."""

import math
from pathlib import Path

import known_answers
import numpy as np
import pytest
from helpers import claimed, example

import dslc

MODELS = Path(__file__).parents[2] / "models"


def solved(model, **options):
    return dslc.solve(model, "dare", **{"prior": "none", "check": False, "budget": 30, **options})


def assert_holds(solution, truth):
    assert solution.status == "converged"
    assert abs(solution.start_value - truth) <= solution.error + 1e-7 * abs(truth)


@pytest.mark.parametrize(
    ("name", "tol"),
    [
        *((name, 1e-3) for name in ("lq_jumps", "power_penalty", "kink", "fading_caution")),
        *(("actuator_hazard", 1e-3), ("execution", 3e-2)),
        *(("stopper_game", 5e-2), ("double_well", 2e-2)),
    ],
)
def test_shipped_models(name, tol):
    model = example(name)
    assert_holds(solved(model, tol=tol), claimed(model))


def test_a_narrow_region_does_not_admit_a_wrong_solution():
    text = (MODELS / "lqg.oc").read_text().replace("[-15, 15]", "[8, 12]")
    t, x = np.random.default_rng(0).uniform([0, 8], [1, 12], (500, 2)).T
    exact = -0.3 / (1 + 0.3 * (1 - t)) * (x - 5 * (1 - t) - 5 / 3)
    found = solved(dslc.parse(text)).policy(t, x)[:, 0]
    assert np.linalg.norm(found - exact) < 1e-4 * np.linalg.norm(exact)


@pytest.mark.parametrize(("size", "money"), [(1e-3, 1e6), (1e6, 1e-4)])
def test_units_need_no_setting(size, money):
    model = dslc.parse(f"""param L = {size}, C = {money}
        horizon 1\nstate x = L\ncontrol u\nnoise W\ndx = u dt + L dW
        running cost C*(u/L)^2/2\nterminal cost C*(x/L)^2""")
    assert_holds(solved(model), money * (1 / 3 + math.log(3) / 2))


def test_an_exit():
    model = dslc.parse("""horizon inf\ndiscount 0.5\nstate x = 0.3\nnoise W\ndx = dW
        stop when abs(x) >= 1 cost 1""")
    assert_holds(solved(model), math.cosh(0.3) / math.cosh(1))


def test_a_kink_hidden_in_a_root():
    model = dslc.parse("horizon 1\nstate x = 0\nnoise W\ndx = dW\nterminal cost sqrt(x^2)")
    assert_holds(solved(model, tol=2e-2), math.sqrt(2 / math.pi))


def test_a_hamiltonian_with_two_minima():
    """u is best at the lower well of its price, which bisection from the middle does not find."""
    model = dslc.parse("""horizon 1\nstate x = 0\ncontrol u in [-2, 3]\nnoise W\ndx = u dt + dW
        running cost (u^2 - 1)^2 + 1\nterminal cost x/2""")
    u = np.linspace(-2, 3, 500_001)
    assert_holds(solved(model), ((u**2 - 1) ** 2 + 1 + u / 2).min())


def test_a_better_well_that_idle_paths_never_reach():
    model = dslc.parse("""horizon 1\nstate x = 0\ncontrol u\nnoise W\ndx = u dt + 0.1 dW
        running cost u^2/2\nterminal cost 4 - 3.5*exp(-8*(x - 2)^2)""")
    ends = np.linspace(-1, 4, 20_001)
    costs = 4 - 3.5 * np.exp(-8 * (ends - 2) ** 2) + ends**2 / 2
    truth = -0.01 * np.log(np.trapezoid(np.exp(-costs / 0.01), ends) / math.sqrt(0.02 * math.pi))
    solution = solved(model, tol=1e-2, callback=lambda now: now.step == 60)
    assert solution.status != "converged" or abs(solution.start_value - truth) <= solution.error


def test_a_limit_that_binds_is_never_ignored():
    model = dslc.parse("""horizon 1\nstate x = 1\ncontrol u\ndx/dt = u
        constraint x <= 1.2\nrunning cost u^2\nterminal cost 5*(x - 3)^2""")
    assert solved(model, callback=lambda now: now.step == 15).status == "failed"


@pytest.mark.parametrize(
    ("line", "reason"),
    [("reflect x >= 0", "reflecting"), ("stop optimally at [0.5] cost 1", "dates")],
)
def test_refusals(line, reason):
    model = dslc.parse(f"horizon 1\nstate x = 1\nnoise W\ndx = dW\nterminal cost x^2\n{line}")
    with pytest.raises(dslc.ModelError, match=reason):
        solved(model)


def test_a_policy_that_is_not_shown_optimal_is_local_at_its_own_cost():
    model = example("double_well")
    solution = solved(model, tol=4e-3, check=True, callback=lambda now: now.step == 15)
    assert solution.status == "local"
    assert -solution.error <= solution.start_value - claimed(model) <= 0.01


def test_a_poor_policy_is_not_local_however_well_its_cost_is_known():
    """Paths should come to rest on the limit. Early in training they only creep towards it."""
    model = dslc.parse("""horizon 2\nstate x = 1\ncontrol u\ndx/dt = u
        constraint x >= 0\nrunning cost u^2/2 + 2*x""")
    solution = solved(model, callback=lambda now: now.step == 14)
    assert solution.status == "failed" and "large residual" in solution.notes[0]
    assert solution.start_value > 1.01 * 4 / 3


def test_the_policy_over_the_region_is_the_grids():
    model = example("double_well")
    t, x = np.random.default_rng(0).uniform([0, -2], [1, 2], (500, 2)).T
    exact = dslc.solve(model, "grid", check=False).policy(t, x)
    found = solved(model, tol=5e-3).policy(t, x)
    assert np.linalg.norm(found - exact) < 2e-2 * np.linalg.norm(exact)


def test_a_put_has_one_boundary():
    model = example("american_put")
    solution = solved(model)
    assert_holds(solution, claimed(model))
    assert [len(solution.boundary(t)) for t in (0, 0.5, 0.9, 0.99)] == [1] * 4
    assert solution.boundary(0.5)[0] == pytest.approx(33.9858, rel=0.02)


@pytest.mark.parametrize(("floor", "status"), [(0, "converged"), (1, "local")])
def test_a_stock_that_is_used_up(floor, status):
    """Down to 0 it is a wealth; down to another level, the control is throttled."""
    model = dslc.parse(f"""horizon 2\ndiscount 0.3\nstate X = {floor + 1}\ncontrol c in [0, inf]
        dX/dt = -c\nconstraint X >= {floor}\nrunning reward sqrt(c)""")
    solution = solved(model, tol=2e-2)
    assert solution.status == status
    assert solution.start_value == pytest.approx(math.sqrt((1 - math.exp(-1.2)) / 0.6), rel=5e-3)


@pytest.mark.parametrize(
    ("family", "seed"),
    [("classic", 15036), ("classic", 15052), ("operations", 900008)],
    ids=["Merton in amounts", "endless Merton", "Ramsey"],
)
def test_power_utility(family, seed):
    case = known_answers.generate(seed, family)
    solution = dslc.solve(dslc.parse(case.text), "dare", tol=1e-2, check=False)
    assert solution.status == "converged"
    assert abs(solution.value() - case.value) <= solution.error
