"""The problems on which DARE is timed, each as a model and as the functions that a peer needs.

    dx = (drift + u) dt + sigma dW,    cost = integral of (price |u|^2 + q(x)) dt + g(x) at t = 1

Errors are relative, in the L2 norm over random points of [0, 1] x [-reach, reach]^d.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

TEST_POINTS = 2048


@dataclass(frozen=True)
class Benchmark:
    size: int
    reach: float
    start: float
    drift: float
    sigma: float
    price: float
    payments: str  # q and g, in the language
    g: Callable
    value: Callable  # the truth, of tensors t (n,) and x (n, d)
    q: Callable = lambda x: 0.0

    @property
    def text(self):
        return f"""horizon 1
            state x[{self.size}] = {self.start}*ones({self.size})
            control u[{self.size}]
            noise W[{self.size}]
            dx = ({self.drift} + u) dt + {self.sigma} dW
            running cost {self.price}*u'*u
            region x in [-{self.reach}, {self.reach}]
            {self.payments}"""

    def truth(self):
        """Times, states, and the best control there."""
        random = np.random.default_rng(1)
        t = torch.tensor(random.random(TEST_POINTS))
        x = torch.tensor(random.uniform(-self.reach, self.reach, (TEST_POINTS, self.size)))
        (slope,) = torch.autograd.grad(self.value(t, x.requires_grad_()).sum(), x)
        return t.numpy(), x.detach().numpy(), -slope.numpy() / (2 * self.price)


def lqg():
    def value(t, x):
        ease = 1 + 0.3 * (1 - t)
        return 0.3 / ease * (x[:, 0] - 5 * (1 - t) - 5 / 3) ** 2 - 5 / 6 + ease.log()

    def g(x):
        return 0.3 * x[:, 0] ** 2 - x[:, 0]

    return Benchmark(1, 15, 10, -5, 1, 1, "terminal cost 0.3*x[1]^2 - x[1]", g, value)


def well(size):
    """Cole-Hopf by quadrature in the first state; the second is integrated by hand."""
    sigma, scores = 0.5, torch.linspace(-12, 12, 401, dtype=torch.float64)

    def g(x):
        return (x[:, 0] ** 2 - 1) ** 2 / 2 + ((x[:, 1] - x[:, 0] / 2) ** 2 / 2 if size > 1 else 0)

    def value(t, x):
        left = (1 - t)[:, None]
        end = x[:, :1] + sigma * left.sqrt() * scores
        cost = (end**2 - 1) ** 2 / 2
        if size > 1:
            cost = cost + (x[:, 1:] - end / 2) ** 2 / (2 + 2 * left) + sigma**2 / 2 * left.log1p()
        return -(sigma**2) * ((-(scores**2) / 2).log_softmax(0) - cost / sigma**2).logsumexp(1)

    payments = "terminal cost (x[1]^2 - 1)^2/2" + " + (x[2] - x[1]/2)^2/2" * (size > 1)
    return Benchmark(size, 2, 0.5, 0, sigma, 0.5, payments, g, value)


def execution(size=10, price=0.1, final=0.01):
    """Ten assets with a quadratic cost, after cash and prices drop out. Riccati, mode by mode."""
    factor = np.random.default_rng(0).random((size, size))
    risk = torch.tensor(0.005 * factor @ factor.T)
    strengths, directions = torch.linalg.eigh(risk)
    k = (strengths * price).sqrt()

    def value(t, x):
        bend = (k / price * (1 - t)[:, None]).tanh()
        return (k * (final + k * bend) / (k + final * bend) * (x @ directions) ** 2).sum(1)

    payments = f"param Q = {risk.tolist()}\nrunning cost x'*Q*x\nterminal cost {final}*x'*x"
    return Benchmark(
        size,
        5,
        2,
        0,
        0,
        price,
        payments,
        lambda x: final * (x * x).sum(1),
        value,
        lambda x: (x @ risk.to(x) * x).sum(1),
    )


PROBLEMS = {"lqg": lqg, "well1": lambda: well(1), "well2": lambda: well(2), "exec": execution}


def hjb100_truth(size=100, count=512):
    """Points where paths go with the best control there, and the value at the start.

    exp(-V) = E[2/(1 + |y|^2)] with y normal, and 1/(1 + a) is the integral of exp(-s (1 + a)).
    """
    logs = torch.linspace(-25, 5, 1201, dtype=torch.float64)

    def value(t, x):
        s = logs.exp()
        blur = 1 + 4 * (1 - t[:, None]) * s
        terms = logs - s - size / 2 * blur.log() - s / blur * (x * x).sum(1, keepdim=True)
        return -terms.logsumexp(1) - torch.log(2 * (logs[1] - logs[0]))

    random = np.random.default_rng(1)
    t = torch.tensor(random.random(count))
    x = ((2 * t[:, None]).sqrt() * torch.tensor(random.normal(size=(count, size)))).requires_grad_()
    (slope,) = torch.autograd.grad(value(t, x).sum(), x)
    return (t.numpy(), x.detach().numpy(), -slope.numpy()), value(0 * t[:1], 0 * x[:1]).item()


class Finished(Exception):
    """Ends training at once, without the error bar that a solve would go on to find."""


def relative_error(found, truth):
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


class Meter:
    """The error of a policy as training goes on, by a clock that stops while it is measured."""

    def __init__(self, truth, seconds, floor=0.0):
        """Training ends after `seconds`, or once the error is under `floor`."""
        self.truth, self.patience, self.floor = truth, seconds, floor
        self.times, self.errors = [], []
        self.restart()

    def restart(self):
        self.began = time.process_time()

    @property
    def seconds(self):
        return time.process_time() - self.began

    def look(self, policy):
        now = self.seconds
        if not self.times or now > 1.05 * self.times[-1] or now > self.patience:
            t, x, best = self.truth
            self.times.append(now)
            self.errors.append(relative_error(policy(t, x), best))
            self.began = time.process_time() - now
        if now > self.patience or self.errors[-1] < self.floor:
            raise Finished

    def time_to(self, level):
        """From which the error stays under the level; infinite if it never does."""
        worst_after = np.maximum.accumulate(self.errors[::-1])[::-1]
        return next((t for t, e in zip(self.times, worst_after, strict=True) if e < level), np.inf)
