"""Simulation against the faster of JAX and NumPy: 100,000 paths of 200 Euler steps, in float64.

    python benchmarks/simulation.py [linear] [cartpole]

The targets are 8 times the peer on one core, and 1.8 times that on two.
"""

import os
import sys

from simulation_peers import LOOPS, PATHS, STEPS, peers
from timing import best_seconds

import dslc

MODELS = {
    "linear": """
        horizon 1
        state x = 1
        control u
        noise W
        dx = (0.5*x + u) dt + 0.3 dW
        running cost x^2 + 0.1*u^2
    """,
    "cartpole": """
        horizon 2
        state p = 0, v = 0, theta = 0.3, omega = 0
        control u in [-20, 20]
        noise W[2]
        let a = (u + 0.1*sin(theta)*(0.5*omega^2 - 9.81*cos(theta)))/(1 + 0.1*sin(theta)^2)
        dp/dt = v
        dv = a dt + 0.1 dW[1]
        dtheta/dt = omega
        domega = 2*(9.81*sin(theta) - cos(theta)*a) dt + 0.3 dW[2]
        running cost p^2 + 0.1*v^2 + 10*(1 - cos(theta)) + 0.1*omega^2 + 0.01*u^2
    """,
}
POLICIES = {
    "linear": "u = -1.5*x",
    "cartpole": "u = clip(p + 2.3*v + 32*theta + 7*omega, -20, 20)",
}


def compare(name: str, cores: list[int]) -> None:
    model = dslc.parse(MODELS[name])

    def simulate() -> dict[str, float]:
        return dslc.simulate(model, policy=POLICIES[name], paths=PATHS, steps=STEPS).to_dict()

    def seconds_on(count: int) -> float:
        os.sched_setaffinity(0, cores[:count])
        return best_seconds({"": simulate}, rounds=15)[""]

    result, two, one = simulate(), seconds_on(2), seconds_on(1)
    timings = {}
    for label, run in peers(LOOPS[name]):
        if abs(run() - result["mean"]) > 6 * result["stderr"]:
            raise SystemExit(f"{name}: the mean differs from that of {label}")
        timings |= best_seconds({label: run}, rounds=2)
    fastest = min(timings, key=timings.__getitem__)
    print(f"{name}: dslc {1e3 * one:.1f} ms; {fastest}: {1e3 * timings[fastest]:.0f} ms")
    print(f"    {timings[fastest] / one:.1f} times as fast on one core (target 8)")
    if len(cores) > 1:
        print(f"    {one / two:.2f} times more on two (target 1.8)")


if __name__ == "__main__":
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
    available = sorted(os.sched_getaffinity(0))
    for chosen in sys.argv[1:] or MODELS:
        compare(chosen, available)
