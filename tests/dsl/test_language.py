"""What expressions and statements mean."""

import math

import numpy as np
import pytest

import dslc
from dslc.compiler.problem import normalise
from dslc.compiler.undefined import point
from dslc.dsl.evaluate import evaluate

PARAMS = "param A = [[1, 2], [3, 4]], v = [5, 6, 7], n = 3\nlet f(z, w) = z^2 + w\n"
BASE = (
    "horizon 1\nstate x = 1\ncontrol u\nnoise W\ndx = (u - x) dt + 0.5 dW\nrunning cost x^2 + u^2\n"
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-2^2 + 2^3^2 + 2**-1 + 1/4", 508.75),
        ("10⁻³ × 2² − 1", -0.996),
        ("1.e1 + .5 + 2.^2 + 6./3", 16.5),
        ("[[1, -2, 3., 4e1, 5], [v, 1, 2]][1, :] + [0, 0, 0, 0, 1]'", [1, -2, 3, 40, 6]),
        ("[v, 8][2..n + 1]", [6, 7, 8]),
        ("A*A - A^2 + A.^2 + A' + inv(A)*A", [[3, 7], [11, 21]]),
        ("[A[:, 2], A[2, 1], A[1, :]']", [2, 4, 3, 1, 2]),
        ("v'*v + v·v + dot(v, v) + norm(v)^2 + sum(v^2) + v'@v", 660),
        ("v × [1, 0, 0] + cross(v, [1, 0, 0])", [0, 14, -12]),
        ("[[10*i + j for j in 1..2] for i in 1..2]", [[11, 12], [21, 22]]),
        ("[[A, [1, 1]*1]]", [[1, 2, 1], [3, 4, 1]]),
        ("sum(i*j for i in 1..n for j in 1..i) + prod(k for k in v) + sum(1 for i in 1..0)", 235),
        ("sum(A[:, j] for j in 1..2)", [3, 7]),
        ("[if(i > 1 and v[i - 1] > 5, v[i - 1], 0) for i in 1..n]", [0, 0, 6]),
        ("[max(v), max(1, 2), min(v), clip(9, 0, 1), len(v), trace(A)]", [7, 2, 5, 1, 3, 5]),
        ("interp([-1, 0.5, 2, 9], [0, 1, 3], [0, 10, 0])", [0, 5, 5, 0]),
        ("chol([[4, 2], [2, 2]]) + chol(ones(2, 2)) + sqrtm(diag([4, 9]))", [[5, 0], [2, 4]]),
        ("linspace(0, 1, 3) + f(2, 1)", [5, 5.5, 6]),
        ("[0 < 1 ≤ 1, 1 < 2 < 2, not 1 == 2, 1 != 1 or 2 ≥ 1]", [1, 0, 1, 1]),
        ("if(v > 5, 1/(v - 5), 0)", [0, 1, 0.5]),
        ("atan2(1, 1) + erf(0) + cos(π) + min(∞, 1)", math.pi / 4),
    ],
)
def test_an_expression_has_its_value(expression, expected):
    value = dslc.parse(f"{PARAMS}{BASE}param it = {expression}").params["it"].value
    np.testing.assert_allclose(value.squeeze(), expected, atol=1e-12)


def meaning(text, state=(0.7,), control=(0.3,), **settings):
    problem = normalise(dslc.parse(text, **settings))
    roots = [problem.drift, problem.diffusion, problem.running, *(j.shift for j in problem.jumps)]
    found = evaluate(roots, point(problem, 0.0, np.array(state), np.array(control)))
    return [part.round(12).tolist() for part in found]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + BASE.replace("\n", "\r\n"),
        BASE.replace("\n", "\r"),
        "\n".join("  \t" + line + "  # remark" for line in reversed(BASE.splitlines())),
        BASE.replace("horizon", "HORIZON").replace("running cost", "Minimise\nRunning Cost"),
        BASE.replace(" ", "\xa0").replace("-", "−").replace("^2", "²"),
        BASE.replace("x", "𝑥").replace("u -", "𝑢 –"),
        BASE.replace("x", "状态"),
        BASE.replace("+ u^2", "\n\n# effort\n + u^2").replace("= (", "=\n(\n"),
        BASE.replace("+ u^2", "\nrunning cost u^2"),
        BASE.replace("(u - x) dt + 0.5 dW", "dW/2 + dt*u - x*dt"),
        BASE.replace("0.5 dW", "dB") + "let dB = rate*dW\nparam rate = cost/2, cost = 1",
        BASE.replace("0.5", "pi*E*lambda") + "param pi = 0.5, E = 1, lambda = 1",
    ],
)
def test_the_same_model_typed_another_way_means_the_same(text):
    assert meaning(text) == meaning(BASE) == [[[-0.4]], [[0.5]], [[0.58]]]


def test_components_loops_and_other_states_differentials():
    drift, diffusion, _, first, second = meaning(
        """horizon 1
        state x[3] = 0, X = 0
        control u
        noise W[2] correlation [[1, 0.6], [0.6, 1]]
        jump N[2] rate [1, 2]
        dx[1]/dt = u
        dx[i] = x[i - 1] dt + i dW[i - 1] + 10*i dN[i - 1] for i in 2..3
        dX = x'*dx""",
        state=(1, 2, 3, 0),
    )
    assert drift == [[0.3], [1], [2], [8.3]]
    assert diffusion == [[0, 0], [2, 0], [1.8, 2.4], [9.4, 7.2]]
    assert (first, second) == ([[0], [20], [0], [40]], [[0], [0], [30], [90]])


def test_settings_replace_params_and_starts_and_what_depends_on_them():
    text = "param n = 2, a = 1, b = 2*a\nhorizon 1\nstate x[n] = b\ndx/dt = x"
    assert dslc.parse(text, n=3, a="1/4").states[0].start.tolist() == [0.5] * 3
    assert dslc.parse(text, x=np.array([1, 2])).states[0].start.tolist() == [1, 2]


def test_an_integer_state_indexes_a_table_and_cannot_jump_out_of_its_range():
    problem = normalise(
        dslc.parse(
            """param pay = [10, 20, 30]
            horizon 1
            state z = 1 in 1..3
            jump N rate 2
            dz = dN
            running reward pay[z]"""
        )
    )
    inputs = {problem.x: np.arange(1.0, 4).reshape(3, 1, 1)}
    running, rate = evaluate([problem.running, problem.jumps[0].rate], inputs)
    assert running.ravel().tolist() == [-10, -20, -30]
    assert rate.ravel().tolist() == [2, 2, 0]
    assert problem.sign == -1


def test_a_long_sum_and_a_long_chain_of_lets_need_no_recursion():
    lets = "let a0 = x\n" + "".join(f"let a{i + 1} = a{i} + 1\n" for i in range(1500))
    text = BASE.replace("x^2 + u^2", " + ".join(["x"] * 1500) + " + a1500") + lets
    assert meaning(text, state=(1,))[2] == [[3001]]
