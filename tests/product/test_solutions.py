"""Evaluating, saving and loading."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import example, model

import dslc
from dslc.solvers import storage
from dslc.solvers.cost_scale import cost_scale
from dslc.solvers.prepared import written_problem

SAVED = sorted((Path(__file__).parent / "saved").glob("*.npz"))


@pytest.fixture(scope="module")
def reaching():
    return dslc.solve(example("reaching"), check=False)


def test_one_point_or_a_batch_by_rows(reaching):
    points = np.array([[1, 0], [0.5, 2], [0, 0]])
    assert isinstance(reaching.value(0, [1, 0]), float)
    assert reaching.value(0, points).shape == reaching.value([0, 0.5, 1], [1, 0]).shape == (3,)
    assert reaching.policy(0, points).shape == (3, 1)
    assert reaching.gradient(0.3, points)[1] == pytest.approx(reaching.gradient(0.3, [0.5, 2]))
    assert reaching.value(1, points) == pytest.approx([10, 6.5, 0], abs=1e-8)
    assert reaching.stop(0, [1, 0]) is False


@pytest.mark.parametrize(
    ("t", "x", "words"),
    [(0, [1, 2, 3], "2 entries"), (2, [1, 0], "from 0 to 1"), (0, [np.nan, 0], "finite")],
)
def test_a_wrong_point_is_refused(reaching, t, x, words):
    with pytest.raises(dslc.ModelError, match=words):
        reaching.value(t, x)


def test_evaluating_outside_the_region_warns():
    solution = dslc.solve(example("lqg"), check=False)
    assert solution.to_dict()["region"] == {"x": [-15, 15]}
    with pytest.warns(dslc.RegionWarning, match="outside the region"):
        solution.policy(0, 16)


def test_a_value_of_zero_converges():
    solution = dslc.solve(
        model("horizon 1; state x = 0; noise W; dx = sin(x) dt + dW; terminal cost sin(x)")
    )
    assert solution.status != "failed"
    assert abs(solution.value()) <= solution.error + 1e-12 < 1e-5


@pytest.mark.filterwarnings("ignore::dslc.RegionWarning")
@pytest.mark.parametrize(
    ("name", "solver"),
    [("execution_stiff", "oracle"), ("cartpole", "ilqg"), ("actuator_sabotage", "grid")],
)
def test_a_solution_comes_back_whole(tmp_path, name, solver):
    solution = dslc.solve(example(name), solver, check=False)
    solution.save(tmp_path / "s")
    loaded = dslc.load_solution(tmp_path / "s")
    assert loaded.to_dict() == solution.to_dict()
    points = solution.problem.start * np.linspace(0.9, 2.2, 5)[:, None]
    for method in ("value", "gradient", "policy", "stop"):
        np.testing.assert_array_equal(
            *(getattr(s, method)(0.1, points) for s in (loaded, solution))
        )


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_files_of_released_formats_still_open(path):
    solution = dslc.load_solution(path)
    assert solution.value(0, solution.problem.start) == pytest.approx(solution.value(), rel=2e-3)
    found = dslc.simulate(solution, tol=5e-3)
    assert (found.certainty_equivalent or found.mean) == pytest.approx(solution.value(), rel=1e-2)


def test_a_damaged_foreign_or_newer_file_gets_a_clear_error(reaching, tmp_path):
    path = tmp_path / "s.npz"
    reaching.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    flipped = bytearray(whole)
    flipped[len(whole) // 2 : len(whole) // 2 + 300] = rng.bytes(300)
    for damaged in (b"", whole[:-50], bytes(flipped), pickle.dumps(print)):
        path.write_bytes(damaged)
        with pytest.raises(dslc.ModelError, match="damaged"):
            dslc.load_solution(path)
    np.savez(path, header=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8))
    with pytest.raises(dslc.ModelError, match="newer dslc"):
        dslc.load_solution(path)


def test_a_failed_write_leaves_the_old_file(reaching, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "s.npz").write_text("precious")
    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(dslc.ModelError, match="No space"):
        reaching.save(tmp_path / "s.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_warm_start_from_other_parameters_reaches_the_same_answer():
    earlier = dslc.solve(example("cartpole", limit=6.2), check=False)
    warm = dslc.solve(example("cartpole"), warm=earlier, check=False)
    assert warm.value() == pytest.approx(39.0510, abs=0.04)


def test_threads_may_solve_one_model_at_once():
    loaded = example("lq_jumps")
    jobs = [(solver, x) for solver in ("oracle", "ilqg", "grid") for x in (0.5, 1, 2)]

    def value(job):
        return dslc.solve(loaded, job[0], start=(0, [job[1]])).value()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value, jobs)) == list(map(value, jobs))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("horizon 1000; discount 1; noise W; dx = u dt + dW; running cost x^2 + u^2", 1.236),
        ("horizon 1; dx/dt = u; running cost u^2; terminal cost 1e9*x^2", 1),
        ("horizon 10; dx/dt = u; running cost x^2 + 1e-10*u^2", 1e-5),
        ("horizon 1; dx/dt = u; running cost 1e-8*abs(x) + u^2", 1e-8),
    ],
)
def test_the_default_absolute_tolerance_never_outweighs_the_relative_one(text, value):
    scale = cost_scale(written_problem(model("state x = 1; control u;" + text)))
    assert 0 < 1e-6 * scale < 1e-4 * value


@pytest.mark.parametrize(("name", "steps"), [("kink", 20), ("jump_put", 20), ("lqg", None)])
def test_a_torch_device_simulates_the_same_paths_as_native_code(name, steps):
    native, on_torch = (
        dslc.simulate(example(name), paths=256, steps=steps, device=device)
        for device in ("cpu", "cpu:0")
    )
    assert (on_torch.mean, on_torch.std) == pytest.approx((native.mean, native.std), rel=1e-9)


def test_models_and_solutions_pass_between_processes():
    loaded = pickle.loads(pickle.dumps(example("execution", gamma=0.02)))
    solution = pickle.loads(pickle.dumps(dslc.solve(loaded, check=False)))
    assert solution.value() == dslc.solve(example("execution", gamma=0.02), check=False).value()


def test_a_torch_device_gives_the_same_path_integral_as_native_code():
    options = {"paths": 512, "steps": 8, "check": False}
    native, on_torch = (
        dslc.solve(example("double_well"), "path-integral", device=device, **options).value()
        for device in ("cpu", "cpu:0")
    )
    assert on_torch == pytest.approx(native, rel=1e-9)
    with pytest.raises(dslc.ModelError, match="cpu only"):
        dslc.solve(example("lqg"), "ilqg", device="cpu:0")


def test_auto_goes_on_to_sampling_where_the_grid_overflows():
    text = "horizon 1; discount 0.05; state S = 100, A = 0; noise W; dS = 0.05*S dt + 0.2*S dW;"
    asian = model(text + "dA = log(S) dt; terminal reward max(exp(A) - 100, 0)")
    solution = dslc.solve(asian, tol=1e-2)
    assert solution.status == "converged"
    assert abs(solution.value() - 5.54682) <= solution.error


def test_a_saved_model_keeps_the_meaning_that_its_commas_had():
    solution = dslc.load_solution(Path(__file__).parent / "saved" / "format1_padded_comma.npz")
    assert solution.value(0, [1, 2]) == pytest.approx(solution.value()) == pytest.approx(2.5)
    assert solution.model.source.text.startswith("# 0,05 in a comment")


def test_too_many_states_for_any_solver_are_refused():
    text = "horizon 1; state x[1200] = 1; noise W; dx = sin(x) dt + dW; terminal cost x'*x"
    with pytest.raises(dslc.ModelError, match="up to 1,000 states"):
        dslc.solve(model(text))
