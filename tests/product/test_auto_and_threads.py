"""`auto` after a failure, Ctrl-C, and solves that run side by side."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import dslc
from dslc.solvers import choice
from dslc.solvers.interface import Result

WELLS = """horizon 1\nstate x = 0.3\ncontrol u in [-9, 9]\nnoise W\ndx = u dt + 0.7 dW
    running cost u^2/2 + x^2/2\nterminal cost 1 + x^2/2"""
WELLS_VALUE = 1 + 0.3**2 / 2 + 0.7**2 / 2  # V = x^2/2 + 1 + 0.7^2 (1 - t)/2


def breaking(monkeypatch, **results):
    """The named solvers fail with these fields."""
    real = choice.solver_named

    def named(name):
        if name not in results:
            return real(name)
        failed = Result("failed", None, None, None, None, name, notes=(name,))
        return replace(real(name), run=lambda *_: replace(failed, **results[name]))

    monkeypatch.setattr(choice, "solver_named", named)


def test_auto_goes_on_past_solvers_that_give_up(monkeypatch):
    breaking(monkeypatch, grid={"gave_up": True}, dare={"gave_up": True})
    solution = dslc.solve(dslc.parse(WELLS), tol=1e-2)
    assert (solution.solver, solution.reason) == ("path-integral", "dare did not succeed")
    assert abs(solution.value() - WELLS_VALUE) <= solution.error + 1e-3


def test_auto_stops_at_a_fault_of_the_model(monkeypatch):
    breaking(monkeypatch, grid={})
    solution = dslc.solve(dslc.parse(WELLS))
    assert (solution.solver, solution.status) == ("grid", "failed")


def test_auto_keeps_the_narrowest_bar_where_all_fail(monkeypatch):
    errors = {"grid": 0.3, "dare": 0.1, "path-integral": 0.2}
    breaking(monkeypatch, **{name: {"value": 1.0, "error": e} for name, e in errors.items()})
    solution = dslc.solve(dslc.parse(WELLS))
    assert (solution.solver, solution.status, solution.error) == ("dare", "failed", 0.1)


def interrupting(count):
    calls = iter(range(count))

    def progress(activity, share):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("solver", ["grid", "path-integral"])
def test_ctrl_c_passes_through_and_leaves_the_model_usable(solver):
    model = dslc.parse(WELLS)
    with pytest.raises(KeyboardInterrupt):
        dslc.solve(model, solver, progress=interrupting(2))
    solution = dslc.solve(model, solver, tol=1e-2, check=False)
    assert abs(solution.value() - WELLS_VALUE) <= solution.error + 1e-3


def test_after_ctrl_c_dare_follows_no_more_paths_and_auto_tries_nothing_else(monkeypatch):
    from dslc.solvers.dare import training

    breaking(monkeypatch, grid={"gave_up": True})
    monkeypatch.setattr(training, "weigh", None)
    solution = dslc.solve(dslc.parse(WELLS), progress=interrupting(3))
    assert (solution.solver, solution.notes[0]) == ("dare", "Training was interrupted.")
    assert solution.policy(0, 0.3) == pytest.approx(-0.3, abs=0.05)


@pytest.mark.parametrize("solver", ["grid", "path-integral", "dare"])
def test_threads_that_share_a_model_get_the_answers_of_one_thread(solver):
    def value(model, x):
        return dslc.solve(model, solver, tol=3e-2, check=False, start=(0, [x])).value()

    shared, starts = dslc.parse(WELLS), [0.3, -1.0, 0.3]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(value, [shared] * 3, starts))
    alone = [value(dslc.parse(WELLS), x) for x in starts[:2]]
    assert together == pytest.approx([*alone, alone[0]], rel=1e-9)
