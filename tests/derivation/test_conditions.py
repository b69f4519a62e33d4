"""The conditions that stops, limits and senses add, as a reader sees them."""

import pytest
from derivation.examples import lines
from derivation.readback import Derived

BASE = "horizon 1; state x = 1; control u; noise W; dx = u dt + dW; "
COSTS = BASE + "running cost u^2; terminal cost x^2; minimize; "
REWARDS = BASE + "running cost u^2; terminal reward x^3; maximize; "
PLAIN = "horizon 1; state x = 1; control u; dx/dt = u; running cost u^2 + x^4; "
FREE = "horizon free in [1, 3]; state x = 1; control u; dx/dt = u; "


@pytest.mark.parametrize(
    ("model", "key", "expected"),
    [
        (
            COSTS + "stop optimally cost 2",
            "hjb",
            ["min(F, 2 - V) = 0", "V = min(x^2, 2)   at t = 1"],
        ),
        (COSTS + "stop adversarially cost 2", "hjb", ["max(F, 2 - V) = 0"]),
        (REWARDS + "stop optimally cost 2", "hjb", ["max(F, -2 - V) = 0", "F = V_t + max_u H"]),
        (REWARDS + "stop adversarially reward x", "hjb", ["min(F, x - V) = 0"]),
        (
            COSTS + "stop optimally cost 2; stop adversarially cost x",
            "hjb",
            ["min(max(F, x - V), 2 - V) = 0", "V = min(max(x^2, x), 2)   at t = 1"],
        ),
        (
            COSTS + "stop optimally at [0.25, 0.5] cost 2",
            "hjb",
            [
                "V(t) = min(V(t+), 2)   for t in {1/4, 1/2}",
                "V = x^2   at t = 1",
                "V_t + min_u H = 0",
            ],
        ),
        (
            COSTS + "stop adversarially at [0.5] cost x; stop optimally cost 2",
            "hjb",
            ["V(t) = min(max(V(t+), x), 2)   for t in {1/2}"],
        ),
        (REWARDS + "fail u adversarially cost 3", "hjb", ["min(F, V1 - 3 - V) = 0"]),
        (REWARDS + "stop when x <= 0 cost 3", "hjb", ["V = -3   where x ≤ 0"]),
        (COSTS + "reflect x >= 0 cost 3", "hjb", ["V_x = -3   where x = 0"]),
        (REWARDS + "reflect 2*x <= 4 cost 3", "hjb", ["-V_x = 3   where 2 x = 4"]),
        (PLAIN + "constraint x <= 2 + t", "hjb", ["1 - u ≥ 0   where x = 2 + t"]),
        (
            PLAIN + "terminal constraint x == 0",
            "hjb",
            ["At the horizon the value is ∞ unless x = 0."],
        ),
        (
            REWARDS + "constraint u <= x",
            "first_order_conditions",
            ["L = H + (x - u) μ", "∂L/∂u = V_x - 2 u - μ = 0", "(x - u) μ = 0   with μ ≥ 0"],
        ),
        (
            PLAIN + "constraint x <= 2 + t; terminal constraint x >= 1; terminal cost x^2",
            "principle",
            ["dV_x/dt = -4 x^3 - μ", "V_x = 2 x - ν", "(x - 1) ν = 0   with ν ≥ 0"],
        ),
        (
            FREE + "discount 2; maximize; running cost u^2; terminal reward x*t",
            "principle",
            ["dV_x/dt = 2 V_x", "V_x = t", "H = 2 t x - x   at the end"],
        ),
        (
            FREE + "running cost 1 + u^2; terminal constraint x == 0",
            "hjb",
            ["min(F, -V) = 0   where t ≥ 1 and x = 0", "F = 0   elsewhere"],
        ),
        (
            PLAIN + "state y = 1; dy/dt = x; constraint y >= 0",
            "hjb",
            ["x ≥ 0   where y = 0", "u ≥ 0   where that is 0 too"],
        ),
        (REWARDS + "risk aversion 2", "feedback", ["u* = V_x/2", "θ* = -2 V_x"]),
        (
            BASE + "running cost u; terminal cost x^2",
            "feedback",
            ["H is linear in u, which has no bounds, so an optimum needs", "1 + V_x = 0"],
        ),
        (
            BASE + "running cost -u^2; terminal cost x^2",
            "riccati",
            ["The Hamiltonian is not strictly convex in the control, so there are none."],
        ),
        (BASE + "running cost u^6 + u^2 + x^2", "feedback", ["u* = argmin_u H"]),
        (
            BASE.replace("control u", "control u in {0, 1, 3}") + "running cost u^2",
            "feedback",
            ["u* = argmin_(u in {0, 1, 3}) H", "H(u = 3): 9 + 3 V_x"],
        ),
        (
            BASE + "running reward -1/u",
            "feedback",
            ["It is the best control among those with u > 0."],
        ),
    ],
)
def test_the_derivation_says(model, key, expected):
    printed = Derived(lines(model)).text(key).splitlines()
    for line in expected:
        assert line in printed


def test_controls_joined_by_a_condition_are_not_solved_apart():
    model = BASE + "control v; running cost u^2 + v^2 + if(u > 0 and v > 0, -1, 0)"
    assert "[u, v]* = argmin_[u, v] H" in Derived(lines(model)).text("feedback")
