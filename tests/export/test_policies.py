"""The C and the ONNX of every kind of policy give what Python gives."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from exported import in_c, in_onnx, points
from helpers import example, model

import dslc
from dslc.dsl import arrays, nodes
from dslc.dsl.nodes import TIME, apply
from dslc.exports.controller import Status
from dslc.solvers.policy import Feedback, Policy

SAVED = Path(__file__).parents[1] / "product" / "saved"
ROUGH = {"tol": 0.05, "check": False}
SWITCH = """horizon 1; state x = 1; control a in {-1, 0.5, 2}; noise W; dx = a dt + 0.3 dW
    running cost x^2 + 0.1*a^2"""
TWO_MOTORS = """horizon 1; state x = 1; control u[2]; dx/dt = u[1] + u[2]
    running cost x^2 + u'*u; fail u[1] at rate 1 stuck at 0.25; fail u[2] at rate 2"""
CART = "horizon 1; state x = 1; control u in [-0.5, 0.5]; dx/dt = u; running cost x^2 + u^2"
SHARED = """horizon free in [0.1, 5]; state x = 1; control u, v; dx/dt = -u; constraint u + v >= 1
    running cost 1 + u^2 + v^2; terminal constraint x == 0"""
GAME = """horizon 1; state x = 0.2; noise W; dx = dW; running cost x; region x in [-2, 2]
    stop adversarially cost -0.1; stop optimally cost 0.1; stop when x <= -1.5 cost -0.1"""
DATED = """horizon 1; state S = 1; noise W; dS = 0.3*S dW; discount 0.2
    stop optimally at [1/3, 2/3, 1] reward max(1 - S, 0)"""
SOLVES = {
    "oracle": lambda: dslc.load_solution(SAVED / "format1_execution.npz"),
    "stationary": lambda: dslc.solve(example("lq_discounted"), **ROUGH),
    "moving bounds": lambda: dslc.solve(example("household"), **ROUGH),
    "ilqg": lambda: dslc.solve(model(CART), "ilqg", **ROUGH),
    "constrained": lambda: dslc.solve(model(SHARED), **ROUGH),
    "mppi": lambda: dslc.solve(model(CART), "mppi", steps=8, paths=64, **ROUGH),
    "dare": lambda: dslc.solve(example("lqg"), "dare", prior="none", **ROUGH),
    "regression": lambda: dslc.solve(model(DATED), "path-integral", **ROUGH),
    "integer": lambda: dslc.solve(example("market_making"), **ROUGH),
    "periodic": lambda: dslc.solve(
        model("""horizon inf; discount 1; state a = 1 periodic [-pi, pi]; control u; noise W
            da = u dt + dW; running cost u^2 - cos(a)"""),
        **ROUGH,
    ),
    "choices": lambda: dslc.solve(model(SWITCH), **ROUGH),
    "modes": lambda: dslc.solve(model(TWO_MOTORS), **ROUGH),
    "sabotage": lambda: dslc.load_solution(SAVED / "format1_actuator_sabotage.npz"),
    "game": lambda: dslc.solve(model(GAME), **ROUGH),
}
both = pytest.mark.parametrize("build", [in_c, in_onnx])


@functools.cache
def solved(kind):
    return SOLVES[kind]()


def with_control(lines, control):
    """A solution whose policy is this function of the state."""
    problem = dslc.solvers.prepared.written_problem(model(lines))
    policy = Policy({problem.mode: Feedback(control(problem.x))})
    result = replace(solved("stationary").result, policy=lambda: policy, region=None)
    return replace(solved("stationary"), problem=problem, result=result)


@both
@pytest.mark.parametrize("kind", SOLVES)
def test_it_agrees_with_python(kind, build, tmp_path):
    solution = solved(kind)
    times, states = points(solution)
    controls, stops, statuses = build(solution, tmp_path)(times, states)
    assert controls == pytest.approx(solution.policy(times, states), rel=1e-11, abs=1e-12)
    assert ((stops > 0) == solution.stop(times, states)).all()
    assert (statuses == Status.OK).all()
    assert stops.any() == (kind in ("regression", "sabotage", "game"))


@both
def test_each_failure_mode_has_its_own_policy(build, tmp_path):
    solution = solved("modes")
    run, (times, states) = build(solution, tmp_path), points(solution)
    for mode, failed in enumerate([[], ["u[1]"], ["u[2]"], ["u[1]", "u[2]"]]):
        assert run(times, states, mode)[0] == pytest.approx(solution.policy(times, states, failed))
    assert run([0.0], [[np.nan]], 1)[0].tolist() == [[0.25, 0]]
    assert run([0.0], [[1.0]], 4)[2] == Status.BAD_INPUT


def test_failures_lead_from_mode_to_mode(tmp_path):
    after = in_c(solved("modes"), tmp_path).library.p_mode_after
    found = [[after(mode, failure) for failure in range(3)] for mode in range(5)]
    assert found == [[1, 2, -1], [1, 3, -1], [3, 2, -1], [3, 3, -1], [-1, -1, -1]]


@both
def test_the_stop_says_whose_rule_acts(build, tmp_path):
    _, stops, _ = build(solved("game"), tmp_path)([0.0] * 4, [[-1.6], [1.3], [-1.3], [0.0]])
    assert stops.tolist() == [1, 2, 3, 0]


@both
def test_bad_input_gives_the_allowed_control_nearest_to_zero(build, tmp_path):
    times, states = [np.nan, np.inf, 0.5, 0.5], [[1.0], [1.0], [np.nan], [-np.inf]]
    controls, stops, statuses = build(solved("choices"), tmp_path)(times, states)
    assert (controls == 0.5).all() and not stops.any() and (statuses == Status.BAD_INPUT).all()


@both
def test_bounds_hold_whatever_the_policy_or_the_input(build, tmp_path):
    lines = """horizon 1; state x = 2, y = 3; control u in [x, 2*x]
        dx/dt = u; dy/dt = 0; running cost u^2"""
    run = build(with_control(lines, lambda x: apply("sqrt", x[1])), tmp_path)
    states = [[1, 2.25], [1, 100], [1, 0], [1, -1], [5, np.nan], [np.nan, 1]]
    controls, _, statuses = run([0.0] * 6, states)
    assert controls.ravel().tolist() == [1.5, 2, 1, 1, 5, 2]
    assert statuses.tolist() == [0, 0, 0, Status.UNDEFINED, Status.BAD_INPUT, Status.BAD_INPUT]


@both
def test_inputs_past_their_range_are_moved_into_it(build, tmp_path):
    solution = solved("integer")
    last, end = solution.problem.state_limits[-1, 1], solution.horizon
    state = solution.problem.start[:-1].tolist()
    given = [-1, 1e300, 0, 0], [[*state, k] for k in (0, 0, 0.8, 1e300)]
    controls, _, statuses = build(solution, tmp_path)(*given)
    meant = solution.policy([0, end, 0, 0], [[*state, k] for k in (0, 0, 1, last)])
    assert controls == pytest.approx(meant) and (statuses == Status.CLAMPED).all()
    controls, _, statuses = build(solved("periodic"), tmp_path)([0, 0], [[1 - 6 * np.pi], [1e300]])
    assert controls[0] == pytest.approx(solved("periodic").policy(0, 1)) and not statuses.any()
    assert build(solved("dare"), tmp_path)([0], [[1e3]])[2] == Status.OUTSIDE_REGION


@both
def test_a_chosen_horizon_and_a_constraint_on_controls_hold(build, tmp_path):
    solution = solved("constrained")
    controls, _, statuses = build(solution, tmp_path)([4.0, 0.0], [[0.1], [np.nan]])
    assert statuses.tolist() == [Status.CLAMPED, Status.BAD_INPUT]
    assert controls[0] == pytest.approx(solution.policy(solution.horizon, 0.1))
    assert controls[1].sum() >= 1 - 1e-6


def every_operation(x):
    a, b, square = x[:2], x[2:], nodes.reshape(x, 2, 2)
    wide = nodes.beside([x, x * x, x[[3, 0, 2, 1]], x * TIME + 1])
    positive = wide @ wide.T + np.eye(4)
    unary = [*arrays.FUNCTIONS, "neg", "not"]
    binary = [*arrays.COMPARISONS, "add", "sub", "mul", "div", "atan2", "min", "max", "and", "or"]
    table, knots = nodes.number(np.arange(15.0).reshape(5, 3) ** 2), nodes.number([-1, 0, 0.2, 1])
    found = [
        *(apply(op, apply("abs", a) if op in ("log", "sqrt") else a) for op in unary),
        *(apply(op, a, b) for op in binary),
        *(apply(op, apply("floor", a), 0) for op in binary if op != "div"),
        *(apply(op, wide) for op in arrays.REDUCTIONS),
        *(apply(op, 40 * a) for op in ("erf", "atan", "sinh")),
        *(apply("abs", a) ** b, a**2, a**3, nodes.where(apply("lt", a, b), a, TIME)),
        *(apply("inv", wide + 3 * np.eye(4)[::-1]), apply("chol", positive), apply("diag", x)),
        *(square.T @ square, (wide.T * TIME)[[2, 0, 3]], apply("exp", wide)[1], x * (1 + 1e-9)),
        *(nodes.lookup(table, 4 * x[0] + 2)[[2, 0]], nodes.locate(knots, x), (wide @ x) * 0.1),
    ]
    return nodes.stack(nodes.reshape(node, node.size) for node in found)


@pytest.mark.parametrize("build", [in_c, functools.partial(in_c, optimise="-O2"), in_onnx])
def test_every_operation(build, tmp_path):
    size = every_operation(nodes.symbol("x", 4)).size
    lines = (
        f"horizon 1; state x[4] = zeros(4) + 0.1; control u[{size}]; dx/dt = x; running cost u'*u"
    )
    solution = with_control(lines + "; region x in [-0.99, 0.99]", every_operation)
    times, states = points(solution)
    controls, _, statuses = build(solution, tmp_path)(times, states)
    assert not statuses.any()
    assert controls == pytest.approx(solution.policy(times, states), rel=1e-11, abs=1e-13)
