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


class Paper:
    """The paper's recipe by nested autograd, in float32. `drift` may change between steps."""

    def __init__(self, problem, activation=nn.SiLU, prior=lambda t, x: 0.0, batch=256):
        def network(outputs):
            layers = [
                nn.Linear(problem.size + 1, 20),
                activation(),
                nn.Linear(20, 20),
                activation(),
            ]
            return nn.Sequential(*layers, nn.Linear(20, outputs)).float()

        self.problem, self.prior, self.batch, self.drift = problem, prior, batch, problem.drift
        self.value, self.control = network(1), network(problem.size)
        self.weights = [*self.value.parameters(), *self.control.parameters()]
        self.optimiser = torch.optim.Adam(self.weights, 3e-2, fused=True)

    @torch.no_grad()
    def policy(self, t, x):
        t, x = torch.tensor(t[:, None]).float(), torch.tensor(x).float()
        return (self.prior(t, x) + self.control(torch.cat([t, x], 1))).numpy()

    def step(self, rate=3e-2):
        problem, batch, size = self.problem, self.batch, self.problem.size

        def slopes(y, x):
            return torch.autograd.grad(y.sum(), x, create_graph=True)

        t = torch.rand(batch, 1, requires_grad=True, dtype=torch.float32)
        x = (
            problem.reach * (2 * torch.rand(batch, size, dtype=torch.float32) - 1)
        ).requires_grad_()
        z = torch.cat([t, x], 1)
        u = self.prior(t.detach(), x.detach()) + self.control(z)
        ageing, p = slopes(problem.g(x) + self.value(z)[:, 0], (t, x))
        bend = sum(slopes(p[:, i], x)[0][:, i] for i in range(size * bool(problem.sigma)))
        paid = ((self.drift + u) * p + problem.price * u * u).sum(1) + problem.q(x)
        residual = ageing[:, 0] + problem.sigma**2 / 2 * bend + paid
        missed = self.value(torch.cat([torch.ones_like(t), x.detach()], 1))
        terms = (residual, p + 2 * problem.price * u, missed)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.zero_grad()
        sum((term.square().sum() / batch).sqrt() for term in terms).backward(inputs=self.weights)
        self.optimiser.step()
