"""Policies whose cost is known in closed form, shared by the tests and by calibration studies."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from dslc.compiler.problem import normalise
from dslc.dsl import nodes
from dslc.dsl.files import parse_model
from dslc.solvers.policy import Feedback, Policy


def setting(text, control=None, value=None, decisions=None):
    """A problem, from lines parted by `;`, and a policy, from functions of the state's node."""
    problem = normalise(parse_model(text.replace(";", "\n"), {}))
    x = problem.x
    chosen = [rule for rule in (*problem.stops, *problem.failures) if "ally" in rule.span.text]
    feedback = Feedback(
        nodes.lift(control(x)) if control else nodes.zeros(0),
        value(x) if value else None,
        decisions={rule.span: nodes.lift(d) for rule, d in zip(chosen, decisions(x), strict=True)}
        if decisions
        else {},
    )
    return problem, Policy({problem.mode: feedback})


@dataclass
class Case:
    text: str
    cost: float
    tolerance: float
    control: object = None
    value: object = None
    decisions: object = None

    def setting(self):
        return setting(self.text, self.control, self.value, self.decisions)


def regulated(gain, noise=1.0):
    """The integral of x^2 up to t = 1 under dx = -gain x dt + noise dW, from x = 1."""
    steady = noise**2 / (2 * gain)
    return steady + (1 - steady) * -math.expm1(-2 * gain) / (2 * gain)


def bond(kappa, theta, sigma, rate, time):
    """Cox, Ingersoll and Ross's price."""
    root = math.sqrt(kappa**2 + 2 * sigma**2)
    below = (root + kappa) * math.expm1(root * time) + 2 * root
    level = (2 * root * math.exp((kappa + root) * time / 2) / below) ** (
        2 * kappa * theta / sigma**2
    )
    return level * math.exp(-2 * math.expm1(root * time) / below * rate)


def step(condition):
    return nodes.apply("lt", 0, condition)


BROWNIAN = "horizon 1; state x = 0; noise W; dx = dW;"
STEERED = "horizon 1; state x = 1; control u; noise W; dx = u dt + dW; running cost x^2"
PLANE = "horizon 1; state x = 0, y = 0; noise W[2]; dx = dW[1]; dy = 0.001 dW[2];"
HIT = 2 * ndtr(-1)  # the chance that Brownian motion reaches 1 by t = 1


def compound(law, rate=3):
    return (
        f"horizon 1; state x = 0; jump N rate {rate} size J ~ {law}; dx = J dN; terminal cost x^2"
    )


CASES = {
    "no value": Case(STEERED, regulated(2), 5e-3, lambda x: -2 * x),
    "wrong value": Case(STEERED, regulated(2), 5e-3, lambda x: -2 * x, lambda x: 0.3 * x**2 + 5),
    "harmful value": Case(STEERED, regulated(2), 5e-3, lambda x: -2 * x, lambda x: -1e3 * x**2),
    "undefined value": Case(STEERED, regulated(2), 5e-3, lambda x: -2 * x, lambda x: x**2.5 / 4),
    "stiff": Case(STEERED, regulated(2000), 2e-5, lambda x: -2000 * x),
    "bang-bang": Case(
        "horizon 2; state x = 1; control u; dx/dt = u; running cost abs(x)",
        0.5,
        1e-4,
        lambda x: -nodes.apply("sign", x),
    ),
    "stiff and noise-free": Case(
        "horizon 1; state x = 3; dx/dt = -1e4*(x - 1); running cost (x - 1)*1e4 + log(x)/1e12",
        2.0,
        1e-5,
    ),
    "oscillator": Case(
        "horizon 10; discount 0.1; state x = 1, v = 0; dx/dt = v; dv/dt = -x; terminal cost x",
        math.cos(10) / math.e,
        1e-9,
    ),
    "switch in time": Case(
        "horizon 1; state x = 0; dx/dt = if(t <= 0.3, 1, -1); terminal cost x", -0.4, 1e-10
    ),
    "correlated": Case(
        "horizon 2; state x[2] = [0, 0]; noise W[2] correlation [[1, 0.6], [0.6, 1]]; dx = dW;"
        "terminal cost x[1]*x[2]",
        1.2,
        2e-2,
    ),
    "normal sizes": Case(compound("normal(0.5, 2)"), 3 * 4.25 + 1.5**2, 0.3),
    "uniform sizes": Case(compound("uniform(-1, 2)"), 3 + 1.5**2, 0.1, value=lambda x: x**2),
    "exponential sizes": Case(
        compound("exponential(0.5)"),
        1.5 + 1.5**2,
        0.1,
        value=lambda x: nodes.apply("abs", x) ** 2.1,
    ),
    "chosen sizes": Case(
        compound("choice([-1, 2], [0.75, 0.25])"), 3 * 1.75 + 0.75**2, 0.1, value=lambda x: x**2
    ),
    "rate of 500": Case(compound("normal(0.002, 0.02)", 500), 500 * 4.04e-4 + 1, 5e-2),
    "births": Case(
        "horizon 1; state k = 1 in 0..1000; jump N rate 1.5*k cost 2; dk = dN; terminal cost k",
        3 * math.exp(1.5) - 2,
        0.2,
    ),
    "controlled rate": Case(
        "horizon 1; state k = 0 in 0..1; control u; jump N rate u cost u; dk = dN",
        2 * -math.expm1(-2),
        2e-2,
        lambda x: 2.0,
    ),
    "resets": Case(
        "horizon 1; state x = 0; jump N rate 200; dx = dt - x dN; running cost 200*x",
        1 - 1 / 200,
        2e-2,
    ),
    "exit": Case(BROWNIAN + "stop when x >= 1 cost 1", HIT, 4e-3),
    "exit or": Case(PLANE + "stop when x >= 1 or y <= -0.001 cost 1", 1 - (1 - HIT) ** 2, 8e-3),
    "exit and": Case(BROWNIAN + "stop when x >= 1 and not x > 1.001 cost 1", HIT, 8e-3),
    "exit side": Case(
        "horizon inf; state x = 0.5; noise W; dx = dW; running cost 1;"
        "stop when x^2 >= 1 cost if(x >= 1, 1, 0)",
        0.75 + 0.75,
        1e-2,
    ),
    "quick exit": Case(
        "horizon 100; state x = 0; noise W; dx = dW; running cost 1e4;"
        "stop when abs(x) >= 0.01 cost 0",
        1.0,
        3e-2,
    ),
    "exit by a jump": Case(
        "horizon 1; state x = 1; noise W; jump N rate 2; dx = 0.2*x dW - x dN; running cost 1;"
        "stop when x <= 0 cost 3",
        3.5 * -math.expm1(-2),
        2e-2,
    ),
    "drained": Case(
        "horizon inf; state x = 4; dx/dt = -sqrt(x); running cost 1; stop when x <= 0.25 cost x",
        3.25,
        1e-5,
    ),
    "hazard": Case(
        "horizon inf; discount 0.5; state x = 0; dx/dt = 1; running cost x; stop at rate 2 cost 3",
        1 / 2.5**2 + 6 / 2.5,
        1e-2,
    ),
    "quick hazard": Case(
        "horizon 1; state x = 0; dx/dt = 0; running cost 500; stop at rate 500 cost 0", 1.0, 3e-2
    ),
    "failure": Case(
        "horizon 1; state x = 0; control u[2]; dx/dt = u[1] + u[2]; terminal cost x;"
        "fail u[1] at rate 1 cost 2; fail u[2] at rate 2 stuck at 3",
        3 * -math.expm1(-1) + 3 + math.expm1(-2),
        2e-2,
        lambda x: np.ones(2),
    ),
    "threshold": Case(BROWNIAN + "stop optimally cost -1", -HIT, 1e-2, decisions=lambda x: [x - 1]),
    "dates": Case(
        BROWNIAN + "stop optimally at [0.3] cost -x",
        -math.sqrt(0.3 / (2 * math.pi)),
        3e-3,
        decisions=lambda x: [x],
    ),
    "reflection": Case(
        BROWNIAN + "reflect x >= 0 cost 2; terminal cost x", 3 * math.sqrt(2 / math.pi), 1e-2
    ),
    "feller fails": Case(
        "horizon 2; state r = 0.04, y = 0; noise W; dr = 0.5*(0.04 - r) dt + 0.6*sqrt(r) dW;"
        "dy/dt = r; terminal cost exp(-y)",
        bond(0.5, 0.04, 0.6, 0.04, 2),
        2e-3,
    ),
    "log of wealth": Case(
        "horizon 4; state x = 1; noise W; dx = 1.5*x dW; terminal cost log(x)", -4.5, 0.1
    ),
    "kept limit": Case(
        "horizon 3; state a = 1; control c; da/dt = 0.3 - c; constraint a >= 0; running cost c",
        1.9,
        1e-3,
        lambda x: 0.3 + 0.7 * step(x),
    ),
    "root that is not read": Case(
        "horizon 2; state x = -1; dx/dt = 1; running cost if(x > 0, sqrt(x), 0);"
        "terminal cost sqrt(x)",
        5 / 3,
        1e-4,
    ),
    "root at an exit": Case(
        "horizon 2; state x = 1; dx/dt = -1; running cost sqrt(x); stop when x < 0 cost 1",
        5 / 3,
        1e-4,
    ),
    "periodic": Case(
        "horizon 3; state a = 0 periodic [-1, 1]; da/dt = 1.5; terminal cost a",
        0.5,
        1e-9,
    ),
    "discounted": Case(
        "horizon inf; discount 0.5; state x = 1; noise W; dx = -x dt + dW; running cost x^2",
        1 + 0.5 / 2.5,
        1e-2,
        value=lambda x: 0.4 * x**2 + 100,
    ),
    "settling": Case("horizon inf; state x = 1; dx/dt = -1e-3*x; running cost x^2", 500.0, 1e-3),
    "slowly settling": Case("horizon inf; state x = 1; dx/dt = -x^2; running cost x^2", 1.0, 1e-2),
    "late reward": Case(
        "horizon inf; state x = 0; dx/dt = 1; stop when x >= 500 cost -7", -7.0, 1e-6
    ),
    "risk": Case(BROWNIAN + "risk aversion 1; terminal cost x", 0.5, 1e-2),
    "steep risk": Case(
        BROWNIAN + "risk aversion 50; terminal cost x + 1000",
        1025.0,
        1e-2,
        value=lambda x: 0.99 * x,
    ),
    "risky jumps": Case(
        "horizon 1; state x = 0; jump N rate 2 size J ~ normal(0.2, 0.3); dx = J dN;"
        "risk aversion 1; terminal cost x",
        2 * math.expm1(0.245),
        1e-2,
        value=lambda x: x + 0.5 * (1 - nodes.TIME),
    ),
    "lognormal": Case(BROWNIAN + "terminal cost exp(2.5*x - 3.125)", 1.0, 0.1),
    "rare payoff": Case(BROWNIAN + "terminal cost if(x > 3.8, 1e4, 0)", 1e4 * ndtr(-3.8), 0.3),
}
