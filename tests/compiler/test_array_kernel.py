"""Array operations, in NumPy and in torch, do what native lanes do."""

import numpy as np
import pytest

from dslc.compiler.array_kernel import ArrayKernel
from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.nodes import TIME

ROLES = ["varying", "shared", "normal", "uniform"]


def step_program(size):
    x, h, z, w = (
        nodes.symbol("x", size),
        nodes.symbol("h"),
        nodes.symbol("z", size),
        nodes.symbol("w"),
    )
    A = nodes.param("A", np.triu(np.random.default_rng(0).normal(size=(size, size))))
    table = nodes.lookup(nodes.param("table", [3.0, 1.0, 2.0]), nodes.apply("floor", 3 * w))
    moved = x + h * (nodes.apply("sin", TIME * A) @ x + A @ z) + table
    return Program([x, h, z, w], [moved], [TIME])


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize("in_place", [False, True])
def test_scans_and_draws_match_native_code(device, in_place):
    program = step_program(3)
    rows = program.schedule({TIME: np.arange(1.0, 6)})[:, None]

    def run(kernel):
        states = np.ones((2, 6, 3, 70)).mT
        before, after = (states[:, :1],) * 2 if in_place else (states[:, :-1], states[:, 1:])
        inputs = [before, np.array([0.1]), program.constants, rows]
        call = kernel.bind((2, 5, 70), inputs, [after], program.table)
        call.seek(7, 128, 3)
        call()
        return states

    native = run(program.native(ROLES))
    assert native.std() > 0.1
    np.testing.assert_allclose(run(ArrayKernel(program, ROLES, device)), native, rtol=1e-12)


def test_only_large_dense_products_leave_native_code():
    assert not isinstance(step_program(3).kernel(ROLES), ArrayKernel)
    assert isinstance(step_program(200).kernel(ROLES), ArrayKernel)
