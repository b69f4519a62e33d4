"""DARE's peers: DeepXDE, tuned for each problem, and the paper's step in plain torch."""

import contextlib
import os

import torch
from dare_problems import Finished
from torch import nn

# The best of the settings that were tried. `exact_end` builds the terminal cost into the network.
TUNED = {
    "lqg": {"activation": "silu", "adam_steps": 100, "points": 384, "pad": 0.2},
    "well1": {"exact_end": False},
    "well2": {"exact_end": False},
    "exec": {"activation": "silu", "adam_steps": 200},
}


def deepxde_module():
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    return deepxde


def deepxde(
    problem, meter, seed, activation="tanh", adam_steps=500, points=1024, pad=0.0, exact_end=True
):
    """Adam, then L-BFGS, on the HJB equation with the control eliminated, in z = (x, time left)."""
    dde, size, reach = deepxde_module(), problem.size, problem.reach * (1 + pad)
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(seed)

    def residual(z, value):
        slopes = dde.grad.jacobian(value, z, i=0)
        p, ageing = slopes[:, :size], slopes[:, size]
        bend = sum(
            dde.grad.hessian(value, z, i=i, j=i)[:, 0] for i in range(size * bool(problem.sigma))
        )
        least = (problem.drift * p - p * p / (4 * problem.price)).sum(1)
        return (problem.sigma**2 / 2 * bend + least + problem.q(z[:, :size]) - ageing)[:, None]

    shapes = dde.geometry
    box = (
        shapes.Hypercube([-reach] * size, [reach] * size)
        if size > 1
        else shapes.Interval(-reach, reach)
    )
    geometry = shapes.GeometryXTime(box, shapes.TimeDomain(0, 1))
    network, ends = dde.nn.FNN([size + 1, 20, 20, 1], activation, "Glorot normal"), []
    if exact_end:
        unit = problem.g(torch.tensor(meter.truth[1])).std()
        network.apply_feature_transform(
            lambda z: torch.cat([z[:, :size] / reach, 2 * z[:, size:] - 1], 1)
        )
        network.apply_output_transform(
            lambda z, y: problem.g(z[:, :size])[:, None] + z[:, size:] * unit * y
        )
    else:
        ends = [dde.icbc.IC(geometry, lambda z: problem.g(z[:, :size])[:, None], lambda _, on: on)]
    data = dde.data.TimePDE(
        geometry, residual, ends, num_domain=points, num_initial=128 * len(ends)
    )

    @torch.enable_grad()
    def policy(t, x):
        x = torch.tensor(x, requires_grad=True)
        value = network.forward(torch.cat([x, 1 - torch.tensor(t)[:, None]], 1))
        return -torch.autograd.grad(value.sum(), x)[0].numpy() / (2 * problem.price)

    model = dde.Model(data, network)
    model.compile("adam", lr=1e-2, verbose=0)
    network.register_forward_pre_hook(lambda *_: meter.look(policy))  # L-BFGS calls no callback
    meter.restart()
    with contextlib.suppress(Finished):
        model.train(iterations=adam_steps, display_every=10**9, verbose=0)
        dde.optimizers.set_LBFGS_options(maxiter=10**6, gtol=0)
        model.compile("L-BFGS", verbose=0)
        model.train(display_every=10**9, verbose=0)


def paper_step(problem, activation=nn.SiLU, batch=256):
    """One Adam step of the paper's recipe by nested autograd, in float32, with no prior."""
    size, single = problem.size, {"dtype": torch.float32}

    def network(outputs):
        layers = [nn.Linear(size + 1, 20), activation(), nn.Linear(20, 20), activation()]
        return nn.Sequential(*layers, nn.Linear(20, outputs)).float()

    def slopes(y, x):
        return torch.autograd.grad(y.sum(), x, create_graph=True)

    value, policy = network(1), network(size)
    weights = [*value.parameters(), *policy.parameters()]
    optimiser = torch.optim.Adam(weights, 3e-2, fused=True)

    def step():
        t = torch.rand(batch, 1, requires_grad=True, **single)
        x = (problem.reach * (2 * torch.rand(batch, size, **single) - 1)).requires_grad_()
        z = torch.cat([t, x], 1)
        u, (ageing, p) = policy(z), slopes(problem.g(x) + value(z)[:, 0], (t, x))
        bend = sum(slopes(p[:, i], x)[0][:, i] for i in range(size * bool(problem.sigma)))
        paid = ((problem.drift + u) * p + problem.price * u * u).sum(1) + problem.q(x)
        residual = ageing[:, 0] + problem.sigma**2 / 2 * bend + paid
        missed = value(torch.cat([torch.ones_like(t), x.detach()], 1))
        terms = (residual, p + 2 * problem.price * u, missed)
        optimiser.zero_grad()
        sum((term.square().sum() / batch).sqrt() for term in terms).backward(inputs=weights)
        optimiser.step()

    return step
