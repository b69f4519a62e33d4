"""What is printed equals what the compiler's own Hamiltonian gives, on a trial value."""

import functools
import re

import numpy as np
import pytest
from derivation import examples
from derivation.readback import Derived, Reader

from dslc.compiler.derivation import Equation, Sentence
from dslc.compiler.derivation.algebra import kind_of
from dslc.compiler.derivation.printing import text
from dslc.compiler.failures import modes
from dslc.compiler.hamiltonian import hamiltonian, residual
from dslc.compiler.problem import WORKING
from dslc.compiler.program import Program
from dslc.compiler.quadratic import continuous_state, why_not_riccati
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.model import component_names
from dslc.dsl.nodes import TIME, apply

COUNT = 24


@functools.cache
def derived(name):
    return Derived(examples.model(name))


def points(problem, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.2, 1.5, (COUNT, problem.x.size))
    for i, kind in enumerate(problem.state_kinds):
        if kind == "integer":
            x[:, i] = rng.integers(*problem.state_limits[i].astype(int), COUNT, endpoint=True)
    u = rng.uniform(0.2, 0.9, (COUNT, problem.u.size, 1))
    return {TIME: rng.uniform(0, 1, (COUNT, 1, 1)), problem.x: x[..., None], problem.u: u}


def assert_same(printed, expected, at):
    found, truth = evaluate([printed, expected], at)
    assert np.isfinite(truth).all()
    np.testing.assert_allclose(found, truth, rtol=1e-8, atol=1e-9 * (1 + np.abs(truth).max()))


def mode_numbers(found, key, problem):
    """The number that the derivation gives to each failure mode."""
    numbers, names = {problem.mode: ""}, component_names(problem.model.controls)
    for stuck, number in re.findall(r"With (.*) stuck, the value is \D+(\d+)", found.text(key)):
        held = [name in re.findall(r"`(.*?)`", stuck) for name in names]
        (mode,) = (m for m in modes(problem) if [cause != WORKING for cause in m] == held)
        numbers[mode] = number
    return numbers


def trial(found, problem, letter, key="failures", slope=1.0):
    """A reader, and costs to go that are convex, smooth and no polynomials."""
    x, weights = problem.x, np.linspace(0.5, 1, problem.x.size) / problem.x.size
    along = nodes.dot(nodes.number(weights), x)
    shape = nodes.dot(x, x * weights) / 2 + apply("sqrt", 1 + along**2) / 3 - slope * along
    stationary = "_t" not in found.text("hjb")
    shape = shape if stationary else shape * (1 + TIME / 4)
    reader, costs = Reader(found, problem), {}
    numbers = mode_numbers(found, key, problem) if problem.failures else {problem.mode: ""}
    for i, (mode, number) in enumerate(numbers.items()):
        costs[mode] = shape * (1 + i / 7) + i
        reader.with_value(letter + number, problem.sign * costs[mode])
    return reader, costs


def value_letter(found):
    return found.by_key["hamiltonian"].entries[0].parts[0].name


def flows(equations):
    """The forms of V_t + min H - discount V, in the order printed."""
    for equation in equations:
        if re.fullmatch(r"F\d*", text(equation.left)) and equation.right != 0:
            yield equation.right
        elif kind_of(equation.left) not in ("min", "max") and equation.text.endswith(" = 0"):
            yield from [] if equation.remark else [equation.left]


def feedback(equations, reader, problem):
    """The whole control, or None where some of it has no formula."""
    u, known = problem.u, np.zeros(problem.u.size, bool)
    for equation in equations:
        if kind_of(equation.left) != "star" or kind_of(equation.right).endswith("_over"):
            continue
        names = re.findall(r"\w+(?:\[\d+\])?", text(equation.left))
        if set(names) <= {*problem.control_names, *(c.name for c in problem.controls)}:
            own = reader(equation.left.operands[0])
            (select,) = evaluate([own], {problem.u: np.arange(u.size)[:, None] + 0.0})
            placing = np.eye(u.size)[:, select.ravel().astype(int)]
            u = u * (1 - placing.sum(1)) + nodes.number(placing) @ reader(equation.right)
            known |= placing.any(1)
    return u if known.all() else None


@pytest.mark.parametrize("name", examples.EVERY)
def test_the_hamiltonian_and_its_slope_are_the_compilers(name):
    found = derived(name)
    problem, at = found.problem, points(found.problem)
    reader, costs = trial(found, problem, value_letter(found))
    truth = problem.sign * hamiltonian(problem, costs)
    assert_same(reader(found.equations("hamiltonian")[0].right), truth, at)
    if name in ("barriers", "scaled_size"):  # a multiplier, and a derivative left as such
        return
    for limit in problem.constraints:
        if limit.margin.symbols & problem.u.symbols:
            reader.names["μ"] = nodes.number(0.7)
            truth -= problem.sign * 0.7 * limit.margin
    conditions = [e for e in found.equations("first_order_conditions") if "∂" in text(e.left)]
    smooth = [control for control in problem.controls if control.choices is None]
    for control, equation in zip(smooth, conditions, strict=True):
        slope = equation.left.operands[1] if kind_of(equation.left) == "eq" else equation.right
        assert_same(reader(slope), gradient(truth, control.symbol), at)


@pytest.mark.parametrize("name", ["merton", "market_making", "jump_put", "execution"])
def test_the_hamiltonian_is_the_one_that_casadi_evaluates(name):
    from dslc.compiler.to_casadi import build_function

    found = derived(name)
    problem, at = found.problem, points(found.problem)
    at = {variable: values for variable, values in at.items() if variable.size}
    reader, costs = trial(found, problem, "V")
    program = Program(list(at), [problem.sign * hamiltonian(problem, costs)])
    lowered = build_function(program)(*(v[0] for v in at.values()), program.constants, [])
    (printed,) = evaluate([reader(found.equations("hamiltonian")[0].right)], at)
    assert float(lowered) == pytest.approx(printed[0].item(), rel=1e-10)


def assert_flows(equations, reader, problem, costs):
    at, truth = points(problem), problem.sign * residual(problem, costs)
    first, *substituted = flows(equations)
    assert_same(reader(first), truth, at)
    if substituted and (best := feedback(equations, reader, problem)) is not None:
        at_best = substitute([reader(substituted[0]), truth], {problem.u: best})
        assert_same(*at_best, at)


@pytest.mark.parametrize("name", examples.EVERY)
def test_the_hjb_equation_is_the_compilers_residual(name):
    found = derived(name)
    reader, costs = trial(
        found, found.problem, value_letter(found), slope=4 if name == "merton" else -1
    )
    stars = [e for e in found.equations("feedback") if kind_of(e.left) == "star"]
    assert_flows(stars + found.equations("hjb"), reader, found.problem, costs)


@pytest.mark.parametrize("name", ["execution", "execution_stiff", "cautious_quotes"])
def test_the_reduced_equation_is_that_of_the_reduced_problem(name):
    found = derived(name)
    reduced = found.reduction.problem
    reader, costs = trial(found, reduced, "w")
    assert_flows(found.equations("reduction"), reader, reduced, costs)
    whole = Reader(found, found.problem, {"w": nodes.number(0.7)})
    restored = found.reduction.restored(nodes.number(0.7 * reduced.sign)) * reduced.sign
    assert_same(whole(found.equations("reduction")[0].right), restored, points(found.problem))


@pytest.mark.parametrize("name", ["actuator_sabotage", "hazards", "failing"])
def test_each_failed_mode_has_its_own_equation(name):
    found = derived(name)
    entries, problem = found.by_key["failures"].entries, found.problem
    starts = [i for i, entry in enumerate(entries) if " stuck, the value is " in entry.text]
    numbers = mode_numbers(found, "failures", problem)
    assert numbers.keys() == modes(problem).keys()
    for mode, start in zip(list(numbers)[1:], starts, strict=True):
        failed = modes(problem)[mode]
        reader, costs = trial(found, problem, "V")
        reader.names |= {name: failed.u[i] for i, name in enumerate(failed.control_names)}
        flow = next(flows(e for e in entries[start:] if isinstance(e, Equation)))
        assert_same(reader(flow), problem.sign * residual(failed, costs), points(failed))


def provisos_hold(found, reader, at):
    holds = np.ones(COUNT, bool)
    for entry in found.by_key["feedback"].entries:
        if isinstance(entry, Sentence) and entry.text.startswith("This holds"):
            for part, after in zip(entry.parts, entry.parts[1:], strict=False):
                if isinstance(part, str):
                    continue
                (value,) = evaluate([reader(part)], at)
                if "definite" in after:
                    value = (
                        np.linalg.eigvalsh(value * (-1 if "negative" in after else 1))[..., None]
                        > 0
                    )
                holds &= value.all((1, 2))
    return holds


WITH_FORMULA = [*examples.SOLVABLE, "merton", "market_making", "power_penalty", "household"]
WITH_FORMULA += [
    "cartpole",
    "quadrotor",
    "reaching",
    "chain",
    "minimum_time",
    "multiplied",
    "loops",
]


@pytest.mark.parametrize("name", WITH_FORMULA)
def test_no_allowed_control_beats_the_feedback(name):
    found, rng, tested = derived(name), np.random.default_rng(2), 0
    reduced = name == "cautious_quotes"
    problem = found.reduction.problem if reduced else found.problem
    for slope in (-2, 1.2, 4):
        reader, costs = trial(found, problem, "w" if reduced else "V", slope=slope)
        at, cost = points(problem), hamiltonian(problem, costs)
        rule = feedback(found.equations("reduction" if reduced else "feedback"), reader, problem)
        holds = provisos_hold(found, reader, at)
        best, lower, upper = evaluate([rule, problem.lower, problem.upper], at)
        assert ((lower <= best) & (best <= upper))[holds].all()
        steps = rng.normal(size=(60, *best.shape)) * np.geomspace(1e-3, 10, 60)[:, None, None, None]
        (least,) = evaluate([cost], {**at, problem.u: best})
        (rivals,) = evaluate([cost], {**at, problem.u: np.clip(best + steps, lower, upper)})
        assert np.isfinite(least[holds]).all()
        assert not (rivals < least - 1e-10 * (1 + abs(least)))[:, holds].any()
        tested += holds.sum()
    assert tested >= COUNT / 2


RICCATI = [*examples.LINEAR, "lqg", "reaching", "lq_jumps", "lq_discounted", "fading_caution"]
RICCATI += ["execution", "execution_stiff", "actuator_hazard", "coupled", "pinned_square"]
RICCATI += ["vector_volatility", "scripts"]


@pytest.mark.parametrize("name", RICCATI)
def test_the_riccati_equations_make_the_residual_vanish(name):
    """Any P, p and r, moving at the printed rates, solve the HJB equation at that instant."""
    found, rng, now = derived(name), np.random.default_rng(3), 0.4
    problem = found.reduction.problem
    assert why_not_riccati(problem) is None
    n, equations = continuous_state(problem).size, found.equations("riccati")
    regimes = [state.symbol for state in problem.states if state.kind == "integer"]
    scale = problem.sign * (1 + nodes.total(z**2 for z in regimes) / 9)
    numbers = mode_numbers(found, "failures", problem) if problem.failures else {problem.mode: ""}
    reader, rates, unknowns = Reader(found, problem), {}, []
    if name == "many_noises":
        equations = written_out_sums(equations, reader)
    for equation in equations:
        if re.fullmatch(r"[Vw]\d*", text(equation.left)):
            names = {
                s.name for s in equation.right.free_symbols if re.fullmatch(r"[Ppr]\d*", s.name)
            }
            unknowns += sorted(names)
    for unknown in unknowns:
        root = rng.normal(size=(n, n)) / 2
        start = {"P": root @ root.T, "p": rng.normal(size=n), "r": rng.normal()}[unknown[0]]
        reader.names[unknown] = scale * start
    odes = [e for e in equations if e.left == 0 or text(e.left).startswith("-d")]
    rates = {unknown: reader(e.right) for unknown, e in zip(unknowns, odes, strict=True)}
    moving = {u: reader.names[u] - (TIME - now) * rates[u] for u in unknowns}
    forms = {text(e.left)[1:]: e.right for e in equations if re.fullmatch(r"[Vw]\d*", text(e.left))}
    values = Reader(found, problem, moving)
    costs = {mode: problem.sign * values(forms[number]) for mode, number in numbers.items()}
    for mode in numbers:
        own = modes(problem)[mode]
        at = points(own) | {TIME: np.full((COUNT, 1, 1), now)}
        first = next(i for i, e in enumerate(equations) if e.right is forms[numbers[mode]])
        if own.u.size:
            at[own.u] = evaluate([reader(equations[first + 1].right)], at)[0]
            (slope,) = evaluate([gradient(residual(own, costs), own.u)], at)
            np.testing.assert_allclose(slope, 0, atol=1e-8)
        error, ageing = evaluate([residual(own, costs), gradient(costs[mode], TIME)], at)
        np.testing.assert_allclose(error, 0, atol=1e-10 * np.abs(ageing).max())
    if not problem.is_endless:
        ends = {
            u: reader(e.remark.parts[1].operands[1]) for u, e in zip(unknowns, odes, strict=True)
        }
        final = substitute([problem.sign * problem.terminal], {TIME: problem.end})[0]
        assert_same(Reader(found, problem, ends)(forms[""]), final, points(problem))


def written_out_sums(equations, reader):
    """With noise x .* dW, the sum over i of D[i]'P D[i] is the diagonal of P."""
    operation = reader.operation

    def with_sums(expr):
        if expr.kind != "each":
            return operation(expr)
        assert text(expr) == "Σ_i(D[i]'P D[i])"
        return reader.names["P"] * np.eye(expr.shape[0])

    reader.operation = with_sums
    return equations
