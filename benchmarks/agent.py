"""One `Agent.step` against JAX, pytorch_mppi and Crocoddyl, on one core, in float64.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/agent.py
"""

import itertools
import math
import time

import ilqg_peers
import numpy as np
from timing import best_seconds, use_one_core

import dslc
from dslc.examples import example

SAMPLES, STEPS, STEP, SPREAD, TEMPERATURE, BOUND = 4096, 50, 0.02, 5.0, 10.0, 20.0
HANGING = (0.0, 0.0, math.pi, 0.0)
# The peers charge for the control through the likelihood of the plan, which is this last term.
CARTPOLE = f"""
    horizon {STEPS * STEP}
    state p = 0, v = 0, theta = pi, omega = 0
    control u in [-{BOUND}, {BOUND}]
    let a = (u + 0.1*sin(theta)*(0.5*omega^2 - 9.81*cos(theta)))/(1 + 0.1*sin(theta)^2)
    dp/dt = v
    dv/dt = a
    dtheta/dt = omega
    domega/dt = 2*(9.81*sin(theta) - cos(theta)*a)
    running cost (p^2 + 0.1*v^2 + 10*(1 - cos(theta)) + 0.1*omega^2 + 0.01*u^2)/{STEP}
"""


def advanced(xp, state, u):
    _, v, theta, omega = state
    sin, cos = xp.sin(theta), xp.cos(theta)
    a = (u + 0.1 * sin * (0.5 * omega * omega - 9.81 * cos)) / (1.0 + 0.1 * sin * sin)
    rates = v, a, omega, 2.0 * (9.81 * sin - cos * a)
    return tuple(x + STEP * rate for x, rate in zip(state, rates, strict=True))


def cost(xp, state):
    p, v, theta, omega = state
    return p * p + 0.1 * v * v + 10.0 * (1.0 - xp.cos(theta)) + 0.1 * omega * omega


def in_jax(generator, unroll):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def step(carried, u):
        state = advanced(jnp, carried[0], u)
        return (state, carried[1] + cost(jnp, state)), None

    @jax.jit
    def update(key, start, plan):
        noise = SPREAD * jax.random.normal(key, (STEPS, SAMPLES), jnp.float64)
        tried = jnp.clip(plan[:, None] + noise, -BOUND, BOUND)
        changes = tried - plan[:, None]
        first = tuple(jnp.full(SAMPLES, x) for x in start), jnp.zeros(SAMPLES)
        costs = jax.lax.scan(step, first, tried, unroll=unroll)[0][1]
        costs += TEMPERATURE / SPREAD**2 * (plan @ changes)
        return plan + changes @ jax.nn.softmax(-costs / TEMPERATURE)

    given = jax.random.key(0, impl=generator), jnp.array(HANGING), jnp.zeros(STEPS)
    return lambda: jax.device_get(update(*given))


def in_pytorch_mppi():
    import torch
    from pytorch_mppi import MPPI

    torch.set_num_threads(1)
    plan, start, bound, variance = (
        torch.tensor(given, dtype=torch.float64)
        for given in ([[0.0]] * STEPS, HANGING, [BOUND], [[SPREAD**2]])
    )
    controller = MPPI(
        lambda x, u: torch.stack(advanced(torch, x.unbind(1), u[:, 0]), 1),
        lambda x, u: cost(torch, x.unbind(1)),
        *(4, variance),
        **{"num_samples": SAMPLES, "horizon": STEPS, "lambda_": TEMPERATURE},
        **{"u_min": -bound, "u_max": bound, "U_init": plan},
    )

    @torch.no_grad()
    def run():
        controller.U = plan
        return controller.command(start, shift_nominal_trajectory=False)

    return run


def mppi():
    options = {"paths": SAMPLES, "steps": STEPS, "spread": SPREAD, "temperature": TEMPERATURE}
    agent = dslc.Agent(dslc.parse(CARTPOLE), "mppi", lookahead=1, integrator="euler", **options)
    ticks = itertools.count()
    runs = {
        "dslc": lambda: agent.step(next(ticks) * STEP, HANGING),
        "pytorch_mppi": in_pytorch_mppi(),
    }
    for setting in itertools.product(("threefry2x32", "rbg"), (1, 5)):
        runs[f"JAX {setting}"] = in_jax(*setting)
    for run in runs.values():
        run()
    seconds = best_seconds(runs, rounds=8)
    own, by_torch = seconds.pop("dslc"), seconds.pop("pytorch_mppi")
    by_jax = min(seconds.values())
    print(f"MPPI: dslc {1e3 * own:.3g} ms")
    print(f"    JAX {1e3 * by_jax:.3g} ms: {by_jax / own:.1f} times (target 10)")
    print(f"    pytorch_mppi {1e3 * by_torch:.3g} ms: {by_torch / own:.1f} times (target 15)")


def closed_loop_seconds(model):
    """Each step, after the first, of a unicycle that is jostled at every tick."""
    agent = dslc.Agent(model, "ilqg", lookahead=10, steps=100, integrator="euler")
    random, state, seconds = np.random.default_rng(0), np.array([-1.0, -1.0, 1.0]), []
    for tick in range(200):
        began = time.perf_counter()
        speed, turn = agent.step(0.1 * tick, state)
        seconds.append(time.perf_counter() - began)
        state += 0.1 * np.array([speed * np.cos(state[2]), speed * np.sin(state[2]), turn])
        state += random.normal(0, 0.002, 3)
    return seconds[1:]


def ilqg():
    model = dslc.load(example("unicycle"))
    # Runs are identical, so each tick is taken at its best, as the peer is.
    own = np.min([closed_loop_seconds(model) for _ in range(10)], axis=0).mean()
    (peer,) = best_seconds({"": ilqg_peers.by_crocoddyl(ilqg_peers.unicycle(), 1)}).values()
    print(f"iLQG: dslc {1e6 * own:.0f} us; one Crocoddyl iteration {1e6 * peer:.0f} us")
    print(f"    {peer / own:.1f} times (target 2)")


if __name__ == "__main__":
    use_one_core()
    mppi()
    ilqg()
