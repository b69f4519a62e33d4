"""Closed forms solve the printed Riccati equations, and both give the models' known values."""

import numpy as np
import pytest
from derivation import examples
from derivation.readback import Derived, Reader
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from dslc.compiler.derivation.printing import text
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import TIME

SCALAR = examples.lines(
    "param A = 0, B = 1, b = 0, D = 0, Q = 0, l = 0, N = 0, e = 0, G = 1, g = 0, rho = 0; "
    "param gamma = 0, T = 0.6; horizon T; state x = 0.7; control u; noise W; "
    "dx = (A*x + B*u + b) dt + (0.5 + D*x) dW; discount rho; risk aversion gamma; "
    "running cost Q*x^2 + l*x + N*x*u + u^2 + e*u + 0.1"
)
FINITE = SCALAR + "\nterminal cost G*x^2 + g*x + 0.2"
AFFINE = {"b": 0.4, "g": -0.7}
CASES = [
    ({"Q": 2, "A": -0.3}, "tanh", "Pr"),
    ({"Q": 2, "A": 0.3, "l": 1, "N": 0.5, "e": 0.2, **AFFINE}, "tanh", "Ppr"),
    ({"Q": 2, "l": 1, "gamma": 0.5, **AFFINE}, "tanh", "Ppr"),
    ({"Q": -2, "l": 1, **AFFINE}, "tan(", "Ppr"),
    ({"Q": 1, "gamma": 3, "G": 0.1}, "tan(", "Pr"),
    ({"Q": 2, "l": 1, "rho": 0.3, **AFFINE}, "tanh", "Pp"),
    ({"Q": 2, "D": 0.4, **AFFINE}, "tanh", "Pp"),
    ({"rho": 0.3, "l": 1, **AFFINE}, "tanh", "Pp"),  # resonance
    (AFFINE, "τ", "Ppr"),
    ({"l": 1, **AFFINE}, "τ", "Pp"),
    ({"A": 1, "Q": -1, **AFFINE}, "τ", "Pp"),
    ({"B": 0, "A": -0.4, "Q": 2, "l": 1, "rho": 0.2, **AFFINE}, "exp", "Ppr"),
    ({"B": 0, "Q": 1, "l": 1, **AFFINE}, "τ", "Ppr"),
    ({"B": 0, "A": 0.2, "Q": 1, "rho": 0.2, **AFFINE}, "exp", "Ppr"),
    ({"G": 0, "rho": 0.2, "l": 1, **AFFINE}, "exp", "pr"),
]


def solution_of(found, problem=None):
    reader = Reader(found, problem or found.reduction.problem)
    solved = [e for e in found.equations("closed_form") if text(e.left) in ("P", "p", "r")]
    for equation in solved:
        reader.names[text(equation.left)] = reader(equation.right)
    return reader, {text(equation.left): equation for equation in solved}


def odes_of(found):
    odes = [e for e in found.equations("riccati") if text(e.left).startswith("-d")]
    return {text(e.left)[2:-3]: e for e in odes}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("sense", ["minimize", "maximize"])
def test_a_closed_form_solves_its_equation(case, sense):
    settings, word, letters = case
    found = Derived(f"{FINITE}\n{sense}", **settings)
    reader, solved = solution_of(found)
    assert "".join(solved) == letters
    assert word in solved[letters[0]].text
    times = {TIME: np.linspace(0, 0.6, 7)[:, None, None]}
    for letter in letters:
        ode, formula = odes_of(found)[letter], reader.names[letter]
        slope, rate, path = evaluate([gradient(formula, TIME), reader(ode.right), formula], times)
        np.testing.assert_allclose(-slope, rate, rtol=1e-9, atol=1e-11)
        assert path[-1].item() == pytest.approx(float(reader(ode.remark.parts[1].operands[1])))


@pytest.mark.parametrize(
    "settings",
    [{"Q": 2, "A": 0.5}, {"Q": 1, "D": 0.3, "l": 1, "b": 0.4}, {"Q": 1, "B": 0, "A": -1, "b": 1}],
)
def test_the_stationary_solution_is_the_limit_of_long_horizons(settings):
    endless, _ = solution_of(Derived(SCALAR, T=np.inf, rho=0.5, **settings))
    finite = Derived(FINITE, T=60, rho=0.5, **settings)
    for letter, value in integrated(finite).names.items():
        if letter in ("P", "p", "r"):
            assert float(endless.names[letter]) == pytest.approx(float(value), rel=1e-7)


def test_without_a_discount_the_value_is_zero_at_rest():
    model = "horizon inf; state x = 1; control u; dx/dt = u; running cost (x - 0.3)^2 + 3*u^2"
    reader, _ = solution_of(Derived(examples.lines(model)))
    found = [float(reader.names[letter]) / np.sqrt(3) for letter in "Ppr"]
    assert found == pytest.approx([1, -0.6, 0.09])


@pytest.mark.parametrize(
    ("settings", "left"),
    [({"G": -2}, 0.5), ({"Q": -16, "G": 0}, np.pi / 8), ({"Q": 1, "G": -3}, np.arctanh(1 / 3))],
)
def test_an_escape_is_dated(settings, left):
    entries = Derived(FINITE, **settings).by_key["closed_form"].entries
    (remark,) = (entry for entry in entries if "escapes" in entry.text)
    assert float(remark.parts[2].operands[1]) == pytest.approx(0.6 - left)


def integrated(found):
    """A reader that knows each unknown at t = 0, from the printed equations."""
    problem, odes = found.reduction.problem, odes_of(found)
    shapes = {name: (-ode.left).operands[0].shape for name, ode in odes.items()}
    symbols = {name: nodes.symbol(name, *shape) for name, shape in shapes.items()}
    reader = Reader(found, problem, symbols)
    rates = [reader(ode.right) for ode in odes.values()]
    cuts = np.cumsum([symbol.size for symbol in symbols.values()])

    def unpacked(y):
        return [
            part.reshape(s) for part, s in zip(np.split(y, cuts), shapes.values(), strict=False)
        ]

    def slope(t, y):
        at = {TIME: np.array([[t]]), **dict(zip(symbols.values(), unpacked(y), strict=True))}
        return -np.concatenate([rate.ravel() for rate in evaluate(rates, at)])

    end, final = 60, np.zeros(cuts[-1])
    if not problem.is_endless:
        ends = [reader(ode.remark.parts[1].operands[1]).array.ravel() for ode in odes.values()]
        end, final = problem.end, np.concatenate(ends)
    path = solve_ivp(slope, (end, 0), final, "LSODA", rtol=1e-10, atol=1e-13)
    start = map(nodes.number, unpacked(path.y[:, -1]))
    return Reader(found, problem, dict(zip(symbols, start, strict=True)))


def assert_claims(found, reader):
    problem = found.reduction.problem
    value, control = (reader(equation.right) for equation in found.equations("riccati")[:2])
    value, control = substitute([value, control], {TIME: 0, problem.x: problem.start})
    if found.reduction.changed:
        restored = Reader(found, found.problem, {"w": value})(found.equations("reduction")[0].right)
        (value,) = substitute([restored], {TIME: 0, found.problem.x: found.problem.start})
    claims = {claim.kind: claim.expected for claim in found.problem.model.claims}
    assert float(value) == pytest.approx(float(claims["value"]), rel=1e-7)
    np.testing.assert_allclose(control.array, claims["control"].array, rtol=1e-5)


KNOWN = ["lqg", "lq_jumps", "not_the_passive_cost"]


@pytest.mark.parametrize(
    "name",
    [*KNOWN, "reaching", "fading_caution", "execution", "execution_stiff", "actuator_hazard"],
)
def test_the_integrated_equations_give_the_known_value(name):
    found = Derived(examples.model(name))
    assert_claims(found, integrated(found))


@pytest.mark.parametrize("name", KNOWN)
def test_the_closed_form_gives_the_known_value(name):
    found = Derived(examples.model(name))
    assert_claims(found, solution_of(found)[0])


def block_matrix(found):
    reader = Reader(found, found.reduction.problem)
    (equation,) = (e for e in found.equations("closed_form") if text(e.left) == "M")
    return reader, reader(equation.right).array


@pytest.mark.parametrize("name", ["execution", "affine", "cautious", "scripts"])
def test_the_matrix_exponential_solves_the_equation(name):
    found = Derived(examples.model(name))
    reader, M = block_matrix(found)
    flow, start = found.equations("closed_form")[1].right.operands
    assert text(flow) == "expm(τ M)"
    X, Y = np.split(expm(M) @ reader(start).array, 2)
    np.testing.assert_allclose(Y @ np.linalg.inv(X), integrated(found).names["P"].array, rtol=1e-6)


def test_the_invariant_subspace_gives_the_known_feedback():
    found = Derived(examples.model("lq_discounted"))
    reader, M = block_matrix(found)
    values, vectors = np.linalg.eig(M)
    X, Y = np.split(vectors[:, values.real > 0], 2)
    reader.names["P"] = nodes.number((Y @ np.linalg.inv(X)).real)
    (control,) = substitute(
        [reader(found.equations("riccati")[1].right)], {found.problem.x: [1, 0]}
    )
    assert float(control) == pytest.approx(-3.0298008329)


def test_no_closed_form_is_given_where_its_constants_overflow():
    assert "closed_form" not in Derived(FINITE, Q=1e300, B=1e100).by_key
