"""Loops, strides, aliasing and the checks on them."""

from concurrent.futures import ThreadPoolExecutor

import casadi as ca
import numpy as np
import pytest

from dslc.compiler.native import kernel, machine, peek
from dslc.compiler.native.driver import emit_driver

X, U, P = ca.SX.sym("x", 2), ca.SX.sym("u", 2), ca.SX.sym("p")


def tangle(x, rounds):
    """Every element depends on the others, through values that live long."""
    y = x
    for _ in range(rounds):
        y = 0.5 * y[::-1] + ca.sin(y) * x - 0.1 * y * ca.cos(y)
    return y


def test_scans_run_forwards_and_backwards(compiled):
    step = compiled([X, U, P], [P * X[::-1] + U])
    us = np.random.default_rng(0).normal(size=(20, 2))
    expected = [np.ones(2)]
    for u in us:
        expected.append(0.5 * expected[-1][::-1] + u)
    forward, backward, half = np.ones((21, 2)), np.ones((21, 2)), np.array([0.5])
    step.bind((20,), [forward[:-1], us, half], [forward[1:]])()
    step.bind((20,), [backward[:0:-1], us, half], [backward[-2::-1]])()
    np.testing.assert_array_equal(forward, expected)
    np.testing.assert_array_equal(backward[::-1], expected)


def test_a_call_sees_current_contents_and_can_accumulate(compiled):
    total, terms = np.zeros(2), np.ones((3, 4, 5, 2))
    add = compiled([X, U], [X + U]).bind((3, 4, 5), [total, terms], [total])
    add()
    terms *= 2
    add()
    assert total.tolist() == [180, 180]


@pytest.mark.parametrize("rounds", [1, 10, 120])
def test_programs_of_any_length_work_in_place(compiled, roles, rounds):
    x = ca.SX.sym("x", 11)
    y = ca.vertcat(x[-1], tangle(x, rounds)[1:])
    points = np.random.default_rng(1).uniform(-0.4, 0.4, (45, 11))
    expected = ca.Function("f", [x], [y])(points.T).full().T
    compiled([x], [y], roles(1)).bind((45,), [points], [points])()
    np.testing.assert_allclose(points, expected, rtol=1e-9)


def test_sparse_arguments_are_their_nonzeros(compiled, roles):
    a, nothing = ca.SX.sym("a", ca.Sparsity.lower(2)), ca.SX.sym("nothing", 0)
    function = compiled([a, nothing], [a.T @ a, ca.SX(3, 3), ca.SX(7)], roles(2))
    assert (function.input_sizes, function.output_sizes) == ((3, 0), (4, 0, 1))
    outputs = [np.zeros(size) for size in function.output_sizes]
    function.bind((), [np.array([1.0, 2.0, 3.0]), np.zeros(0)], outputs)()
    assert [output.tolist() for output in outputs] == [[5, 6, 6, 9], [], [7]]


LAYOUTS = {
    "rows": lambda array, n: array.reshape(-1, 9)[:n],
    "columns": lambda array, n: array.reshape(9, -1).T[:n],
    "reversed": lambda array, n: array.reshape(-1, 9)[::-1][:n],
    "scattered": lambda array, n: array.reshape(-1, 18)[:n, ::-2],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_lanes_take_any_layout_and_count_and_touch_nothing_else(compiled, layout):
    x = ca.SX.sym("x", 9)
    function = compiled([x, P], [P * x[::-1]], ["varying", "shared"])
    for count in (0, 1, 7, 8, 31, 32, 33, 700):
        source, target, expected = np.arange(18 * 701.0), np.zeros(18 * 701), np.zeros(18 * 701)
        function.bind((count,), [layout(source, count), np.array([3.0])], [layout(target, count)])()
        layout(expected, count)[:] = 3 * layout(source, count)[:, ::-1]
        np.testing.assert_array_equal(target, expected)


def test_threads_share_a_kernel_and_a_lane_ignores_its_neighbours(compiled):
    function = compiled([X], [tangle(X, 30)], ["varying"])
    points = np.random.default_rng(2).normal(size=(4000, 2))
    points[::13] = 1e12
    whole, parts = np.empty_like(points), np.empty_like(points)
    function.bind((4000,), [points], [whole])()
    pieces = zip(np.array_split(points, 37), np.array_split(parts, 37), strict=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda p: function.bind((len(p[0]),), [p[0]], [p[1]])(), pieces))
    np.testing.assert_array_equal(parts, whole)


@pytest.mark.parametrize(
    ("counts", "source", "target", "message"),
    [
        ((5,), np.zeros((4, 2)), np.zeros((5, 2)), "input 0 has shape"),
        ((5,), np.zeros((5, 2)), np.zeros((5, 1)), "output 0 has shape"),
        ((5,), np.zeros((2, 5, 2)), np.zeros((5, 2)), "input 0 has shape"),
        ((5,), np.zeros((2, 5)).T, np.zeros((5, 2)), "contiguous"),
        ((5,), np.zeros((5, 2), np.float32), np.zeros((5, 2)), "float64"),
        ((5,), np.zeros((5, 2)), np.broadcast_to(np.zeros(2), (5, 2)), "read-only"),
        ((-1,), np.zeros(2), np.zeros(2), "negative"),
        ((1, 1, 1, 1), np.zeros(2), np.zeros(2), "up to 3"),
    ],
)
def test_bad_arrays_are_refused(counts, source, target, message):
    function = kernel("tests: negate", lambda: ca.Function("f", [X], [-X]))
    with pytest.raises((TypeError, ValueError), match=message):
        function.bind(counts, [source], [target])


def test_bad_lanes_and_tables_are_refused(compiled):
    function = compiled([X], [peek(X)], ["shared"])
    one, many, table = np.zeros(2), np.zeros((5, 2)), np.zeros(3)
    for inputs, outputs, given, message in [
        ([many], [many], table, "is shared"),
        ([one], [one], table, "separate place"),
        ([], [many], table, "expected 1 input"),
        ([one], [many], None, "needs a table"),
        ([one], [many], table[:0], "not empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            function.bind((5,), inputs, outputs, given)


def test_bad_functions_are_refused(compiled):
    opaque = ca.Function("opaque", [P], [2 * P], {"never_inline": True})
    matrix = ca.MX.sym("m")
    with pytest.raises(ValueError, match="calls opaque"):
        compiled([P], [opaque(P)])
    with pytest.raises(TypeError, match="not an SX function"):
        compiled([matrix], [matrix])
    with pytest.raises(ValueError, match="needs a role"):
        compiled([X, P], [X], ["varying"])


@pytest.mark.parametrize(
    ("triple", "cpu", "width"),
    [("x86_64-linux-gnu", "haswell", 4), ("aarch64-linux-gnu", "generic", 2)],
)
def test_the_driver_compiles_for_other_processors(triple, cpu, width):
    llvm = machine.llvm
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot target {triple}")
    module = llvm.parse_assembly(str(emit_driver(width)))
    module.verify()
    assert target.create_target_machine(cpu).emit_object(module).startswith(b"\x7fELF")
