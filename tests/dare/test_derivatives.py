"""The hand-written operator against the nodes and autograd, and the torch back end's short cuts."""

import numpy as np
import pytest
import torch

from dslc.compiler.to_torch import TorchFunction
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import evaluate
from dslc.dsl.nodes import apply
from dslc.solvers.dare.network import Layers, Network, Operator


def drawn(random, *shape):
    return torch.tensor(random.normal(size=shape))


@pytest.mark.parametrize("states", [2, 14, 26])
def test_the_operator_and_its_jacobian(states):
    random, size = np.random.default_rng(states), states + 2
    network = Network(size, states, width=4, powers=3)
    flat, z, drift = drawn(random, network.size) / 3, drawn(random, 5, size), drawn(random, 5, size)
    own, rates, noise = drawn(random, 5), drawn(random, 5, 2), drawn(random, 5, 3, size)
    landings = drawn(random, 5, 2, size)
    noise[..., 0], landings[..., 0] = 0, z[:, :1]  # time neither diffuses nor jumps
    operator = Operator(network, z, own, drift, noise, rates, landings)

    point = nodes.symbol("z", size)
    output = network.output(point)
    slope = gradient(output, point)
    function = TorchFunction([point, *network.symbols], [output, slope, jacobian(slope, point)])

    def by_nodes(flat):
        value, slope, bend = function(z[..., None], *network.split(flat))
        landed = function(landings[..., None], *network.split(flat))[0][..., 0, 0]
        local = own * value[:, 0, 0] + (drift * slope[..., 0]).sum(1)
        return local + (noise @ bend * noise).sum((1, 2)) / 2 + (rates * landed).sum(1)

    torch.testing.assert_close(operator(flat), by_nodes(flat))
    expected = torch.autograd.functional.jacobian(by_nodes, flat)
    torch.testing.assert_close(operator.jacobian(flat), expected)


def test_a_wider_network_starts_as_the_same_function():
    random, narrow, z = np.random.default_rng(0), Network(3, 1, 4, 3), nodes.symbol("z", 3)
    old, point = narrow.split(drawn(random, narrow.size)), drawn(random, 6, 3, 1)
    wide = narrow.wider()
    new = wide.split(torch.tensor(wide.first_weights(random, Layers(*(w.numpy() for w in old)))))
    before, after = (
        TorchFunction([z, *network.symbols], [network.output(z)])(point, *weights)
        for network, weights in ((narrow, old), (wide, new))
    )
    torch.testing.assert_close(before, after)


def test_autograd_ignores_the_branch_not_taken():
    x, a = nodes.symbol("x", 2), nodes.symbol("a")
    chosen = nodes.where(apply("lt", 0, x), a * apply("sqrt", x), a * x)
    inputs = [
        torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in ([[4], [-1]], [[3]])
    ]
    slopes = torch.autograd.grad(TorchFunction([x, a], [chosen])(*inputs)[0].sum(), inputs)
    assert [slope.ravel().tolist() for slope in slopes] == [[0.75, 3.0], [1.0]]


def test_diagonal_matrices_are_never_built():
    v, gain = nodes.symbol("v", 50), nodes.param("gain", 2 * np.eye(50))
    product = apply("diag", v) @ gain @ (v + 1)
    function, point = TorchFunction([v], [product]), np.arange(50.0)[:, None]
    with torch.profiler.profile() as profile:
        (found,) = function(torch.tensor(point))
    np.testing.assert_allclose(found, evaluate([product], {v: point})[0])
    assert not {"aten::diag_embed", "aten::mm"} & {event.name for event in profile.events()}
