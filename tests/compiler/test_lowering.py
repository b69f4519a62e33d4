"""NumPy, CasADi, native code and torch agree on every operation, and on its derivative."""

import casadi as ca
import numpy as np
import pytest

from dslc.compiler.problem import normalise
from dslc.compiler.program import Program
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.evaluate import evaluate
from dslc.dsl.files import parse_model
from dslc.dsl.nodes import TIME, apply

EXPRESSIONS = [
    "exp(x) + log(x) - sqrt(x) + abs(x - 0.6) + sign(x - 0.6) + erf(x) + floor(3*x)",
    "sin(x) .* cos(t*x) ./ tan(x) + asin(x) + acos(x/2) + atan(x) + atan2(x, u)",
    "sinh(x) + cosh(u*x) - tanh(x) + x^p + p^x + x^2.5 + x^-2 + x .^ x + x^0.5",
    "min(x, u) + max(x, 0.6) + clip(x, 0.4, 0.7) + min(x) + max(x)*prod(x) + sum(x) + norm(x)",
    "A*x + (x'*A)' + (x'*A*x)*x + cross(x, A[:, 2]) + dot(x, x) + trace(x*x') + A^2*x",
    "inv(A + x*x')*x + chol(A*A' + diag(x))*x + sqrtm(A*A')*x + diag(x*x'*A)",
    "if(x > 0.6, log(x - 0.6), x^2) + if(u > 2 or not t < 0.5 and x[1] != 1, x, -x)",
    "interp(x, [0, 0.3, 0.5, 0.6, 0.8], [1, -1, 2, 0, 5]) + interp(u, [0, 0.5, 1], x)",
    "[x[2..3], u] + [[x[1], u, 1], [0, t, x[2]], [u^2, 1, p]]*x + x[[1, 1, 2]] + norm(x)^2",
    "interp(t, [0, 0.4, 1], A) .* x*exp(-t) + u*abs(x - 1)^4 + norm(x, 1)",
]


def drift_of(expression, p=2.3):
    problem = normalise(
        parse_model(
            f"""param A = [[2, 0, 1], [0.5, 3, 0], [0, -1, 4]], p = {p}
            horizon 1
            state x[3] = 0.5
            control u
            dx/dt = {expression}""",
            {},
        )
    )
    return [TIME, problem.x, problem.u], problem.drift


def points(count=7):
    rng = np.random.default_rng(1)
    return [rng.uniform(0.1, 0.9, (count, size, 1)) for size in (1, 3, 1)]


def by_numpy(inputs, node, values):
    return evaluate([node], dict(zip(inputs, values, strict=True)))[0]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("scheduled", [False, True])
def test_native_code_matches_numpy(expression, scheduled):
    inputs, drift = drift_of(expression)
    values = points()
    given = slice(1 if scheduled else 0, None)
    program = Program(inputs[given], [drift], [TIME] * scheduled)
    schedule = program.schedule({TIME: values[0]})
    found = np.empty((7, 3))
    arguments = [*(v[..., 0] for v in values[given]), program.constants, schedule]
    program.kernel().bind((7,), arguments, [found], program.table)()
    np.testing.assert_allclose(found, by_numpy(inputs, drift, values)[..., 0], rtol=1e-12)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_torch_matches_numpy_and_its_gradient_ours(expression):
    import torch

    from dslc.compiler.to_torch import TorchFunction

    inputs, drift = drift_of(expression)
    values = points()
    tensors = [torch.tensor(value, requires_grad=True) for value in values]
    (found,) = TorchFunction(inputs, [drift])(*tensors)
    np.testing.assert_allclose(found.detach(), by_numpy(inputs, drift, values), rtol=1e-12)
    (slope,) = torch.autograd.grad(found.sum(), tensors[1])
    ours = by_numpy(inputs, gradient(apply("sum", drift), inputs[1]), values)
    np.testing.assert_allclose(slope, ours, rtol=1e-10)


@pytest.mark.parametrize("expression", [e for e in EXPRESSIONS if "interp" not in e])
def test_casadi_derivative_matches_ours(expression):
    inputs, drift = drift_of(expression)
    program = Program(inputs, [drift])
    t, x, u = ca.SX.sym("t"), ca.SX.sym("x", 3), ca.SX.sym("u")
    lowered = program.function()(t, x, u, program.constants, [])
    slope = ca.Function("slope", [t, x, u], [ca.jacobian(lowered, x)])
    values = points()
    found = [slope(*point).full() for point in zip(*values, strict=True)]
    ours = by_numpy(inputs, jacobian(drift, inputs[1]), values)
    np.testing.assert_allclose(found, ours, rtol=1e-10, atol=1e-12)


def test_a_new_parameter_value_keeps_the_kernel_unless_the_structure_changes():
    def key(p):
        inputs, drift = drift_of("p*A*x + abs(u)^p", p)
        return Program(inputs, [drift]).key

    assert key(2.3) == key(1.7)
    assert len({key(2.3), key(2), key(0)}) == 3


def test_what_varies_only_by_steps_has_a_zero_jacobian_of_the_right_shape():
    inputs, drift = drift_of("(2*floor(x))[[2, 1, 3]] + A*sign(x)")
    assert by_numpy(inputs, jacobian(drift, inputs[1]), points(1)).tolist() == [[[0] * 3] * 3]
