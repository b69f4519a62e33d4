"""`dslc.sweep`: its values, its warm starts, and the file that it resumes from."""

import csv
import json
import math

import numpy as np
import pytest
from helpers import example, model
from hypothesis import given
from hypothesis import strategies as st

import dslc
from dslc.solvers import driver
from dslc.sweeps.lattice import Lattice

REGULATOR = (
    "param q = 1, s = 1; horizon 1; state x = 1; control u; noise W;"
    "dx = u dt + s dW; running cost q*x^2 + u^2"
)
PLANE = "horizon 1; state x[2] = [1, 2]; control u[2]; dx/dt = u; running cost x'*x + u'*u"


def exact(q=1.0, s=1.0, x=1.0):
    return math.sqrt(q) * math.tanh(math.sqrt(q)) * x**2 + s**2 * math.log(math.cosh(math.sqrt(q)))


def sweep(over, text=REGULATOR, **given):
    return dslc.sweep(model(text), over, **{"jobs": 1, "check": False} | given)


@pytest.fixture
def solves(monkeypatch):
    """The settings of each solve in this process, and whether it started warm."""
    seen, solve = [], driver.solve

    def noted(loaded, job):
        seen.append(({k: v.item() for k, v in loaded.settings.items()}, job.warm is not None))
        return solve(loaded, job)

    monkeypatch.setattr(driver, "solve", noted)
    return seen


def test_a_lattice_of_params_and_starts_has_the_closed_form():
    found = sweep({"q": "1:2:3", "x": np.array([-1, 3])}, check=True)
    points = [{"q": q, "x": x} for q in (1, 1.5, 2) for x in (-1, 3)]
    assert [row.point for row in found.rows] == points
    assert [row.value for row in found.rows] == pytest.approx([exact(**p) for p in points])
    assert {row.status for row in found.rows} == {"verified"}
    assert found.rows[1].control["u"] == pytest.approx(-3 * math.tanh(1))


@pytest.mark.parametrize(
    ("over", "squares"),
    [
        ({"x": "[1, 0], [3, 4], ones(2)/2"}, [1, 25, 0.5]),
        ({"x[2]": "−1, 1/2, 0.5"}, [2, 1.25]),
        ({"x[1]": [0], "x[2]": range(2)}, [0, 1]),
    ],
)
def test_vectors_entries_and_formulas_are_values(over, squares):
    found = [row.value for row in sweep(over, PLANE).rows]
    assert found == pytest.approx(math.tanh(1) * np.array(squares))


def test_a_setting_may_read_the_swept_param():
    found = sweep({"q": [1, 2]}, settings={"s": "2*q"})
    assert [row.value for row in found.rows] == pytest.approx([exact(1, 2), exact(2, 4)])


@pytest.mark.parametrize(
    ("over", "given", "words"),
    [
        ({}, {}, "needs values"),
        ({"Q": [1]}, {}, "did you mean `q`"),
        ({"q": 1}, {}, "list of values"),
        ({"q": []}, {}, "no values"),
        ({"q": "1,,2"}, {}, "missing"),
        ({"q": "1,nan"}, {}, "cannot take"),
        ({"q": "1:2"}, {}, "FIRST:LAST:COUNT"),
        ({"q": "0:1:0.1"}, {}, "FIRST:LAST:COUNT"),
        ({"q[2]": [1]}, {}, "not an entry"),
        ({"q": "1:2:1000", "s": "1:2:1000"}, {}, "past the limit"),
        ({"q": [1]}, {"settings": {"q": 2}}, "both set and swept"),
        ({"q": [1, 2]}, {"stepz": 5}, "no option"),
        ({"q": [1, 2]}, {"solver": "mppi", "paths": -1}, "positive"),
    ],
)
def test_a_wrong_call_is_refused(over, given, words):
    with pytest.raises(dslc.ModelError, match=words):
        sweep(over, **given)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=2))
def test_every_point_has_a_hub_nearby_which_is_its_own(lengths):
    lattice = Lattice({str(i): list(range(n)) for i, n in enumerate(lengths)})
    for place in lattice.places():
        hub = lattice.hub(place)
        assert lattice.hub(hub) == hub and np.abs(np.subtract(hub, place)).max() <= 7


def test_points_start_warm_compile_nothing_and_do_not_depend_on_the_jobs(solves, monkeypatch):
    def run(first, **given):
        return dslc.sweep(example("unicycle"), {"x": f"{first}:{first + 0.5}:5"}, **given).rows

    rows = run(-2, jobs=1)
    assert solves == [({"x": x}, x != -1.75) for x in (-1.75, -2, -1.875, -1.625, -1.5)]
    assert run(-2, jobs=2) == rows
    cold = run(-2, jobs=1, warm=False)
    assert [row.value for row in cold] == pytest.approx([row.value for row in rows], rel=1e-3)
    monkeypatch.setattr("dslc.compiler.to_casadi.build_function", None)
    assert {row.status for row in run(-2.1, jobs=1)} == {"local"}


def test_a_failed_point_loses_no_other_and_is_tried_again(solves, tmp_path):
    for _ in range(2):
        found = sweep({"q": [1, -9, 2]}, out=tmp_path / "s.csv")
        assert [row.value for row in found.rows] == pytest.approx([exact(1), None, exact(2)])
        assert found.failed == [found.rows[1]] and "unbounded" in found.rows[1].note
    assert [settings["q"] for settings, _ in solves] == [1, -9, 2, -9]


def interrupted(after):
    seen = []

    def on_row(position, row):
        seen.append(row)
        if len(seen) == after:
            raise KeyboardInterrupt

    return on_row


@pytest.mark.parametrize("name", ["s.csv", "s.json"])
def test_an_interrupted_sweep_resumes_even_from_a_torn_row(name, solves, tmp_path):
    out, over = tmp_path / name, {"q": [1, 2, 3, 4]}
    with pytest.raises(KeyboardInterrupt):
        sweep(over, out=out, on_row=interrupted(3))
    (sheet,) = tmp_path.iterdir()
    sheet.write_bytes(sheet.read_bytes()[:-4])
    found = sweep(over, out=out)
    assert [settings["q"] for settings, _ in solves] == [1, 2, 3, 3, 4]
    assert (found.resumed, found.rows) == (2, sweep(over).rows)
    assert name == "s.csv" or json.loads(out.read_text()) == found.to_dict()


def test_a_resumed_sweep_has_the_same_warm_starts(tmp_path):
    def run(**given):
        return dslc.sweep(example("unicycle"), {"x": "-2:-1:4"}, jobs=1, check=False, **given).rows

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "s.csv", on_row=interrupted(2))
    assert run(out=tmp_path / "s.csv") == run()


def test_more_values_extend_the_file_and_keep_its_rows(tmp_path):
    out = tmp_path / "s.csv"
    first = sweep({"x": [[1, 0], [0, 1]]}, PLANE, out=out)
    out.write_bytes(b"\xef\xbb\xbf" + out.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    second = sweep({"x": [[2, 2], [0, 1]]}, PLANE, out=out)
    assert (second.resumed, second.rows[1]) == (1, first.rows[1])
    with out.open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["u[1]"]) for row in rows] == pytest.approx(
        -math.tanh(1) * np.array([2, 0, 1])
    )


@pytest.mark.parametrize(
    "change",
    [
        {"text": REGULATOR + "; terminal cost 1"},
        {"over": {"s": [1, 2]}},
        {"settings": {"s": 2}},
        {"tol": 1e-4},
        {"seed": 1},
        {"solver": "ilqg"},
    ],
)
def test_rows_of_another_sweep_are_neither_taken_nor_lost(change, tmp_path):
    out = tmp_path / "s.csv"
    sweep({"q": [1, 2]}, out=out)
    before, given = out.read_text(), {"over": {"q": [1, 2]}, "out": out} | change
    with pytest.raises(dslc.ModelError, match="another model"):
        sweep(**given)
    assert out.read_text() == before
    assert sweep(**given, fresh=True).resumed == 0


def test_an_edited_row_is_not_taken(tmp_path):
    out = tmp_path / "s.csv"
    value = sweep({"q": [1, 2]}, out=out).rows[1].value
    out.write_text(out.read_text().replace(str(value), "2.0"))
    with pytest.raises(dslc.ModelError, match=r"line 3 .* was changed"):
        sweep({"q": [1, 2]}, out=out)


@pytest.mark.parametrize("name", ["s.csv", "s.json"])
@pytest.mark.parametrize("content", [b"q,value\n1,2\n", b"\xff\xfe\x00", b'{"rows": []}'])
def test_an_unrelated_file_is_never_replaced(name, content, tmp_path):
    (out := tmp_path / name).write_bytes(content)
    with pytest.raises(dslc.ModelError, match="not from a sweep"):
        sweep({"q": [1]}, out=out, fresh=True)
    assert out.read_bytes() == content


def test_a_swept_size_and_names_like_columns_survive_the_file(tmp_path):
    text = (
        "param n = 1, value = 1; horizon 1; state x[n] = ones(n); control u[n];"
        "dx/dt = u; running cost value*x'*x + u'*u"
    )
    first, second = (sweep({"n": [1, 3], "value": [4]}, text, out=tmp_path / "s.csv") for _ in "ab")
    assert second.resumed == 2 and second.rows == first.rows
    row = second.to_dict()["rows"][1]
    assert (row["value_"], row["value"]) == (4, pytest.approx(6 * math.tanh(2)))
