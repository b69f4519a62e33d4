"""A report holds the answer and its evidence, draws the right curves, and loads nothing."""

import base64
import functools
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import example, model
from matplotlib.figure import Figure
from typer.testing import CliRunner

import dslc
from dslc.cli import app
from dslc.plots import solution_panels
from dslc.plots.paths import quantiles

MARKUP = "</pre></style><script>alert(1)</script> <img src=x> & $x$"
OVERFLOWS = "horizon 2\nstate x = 1\ncontrol u in [0, 1]\ndx/dt = x^2 + u\nrunning cost x^2 + u^2"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@functools.cache
def solved(name):
    return dslc.solve(example(name), tol=0.02, check=name == "lqg")


def drawn(solution):
    """Each panel's axes, by title."""
    found = {}
    for panels in solution_panels(solution, 0, full=True).values():
        for panel in panels:
            panel(axes := Figure().add_subplot())
            found[axes.get_title()] = axes
    return found


def test_the_page_holds_every_part_and_loads_nothing():
    solution = solved("lqg")
    page = Page(html := dslc.report(solution).html)
    for words in ("-1.99313", "verified", "terminal reward x - alpha*x^2", "HJB equation"):
        assert words in page.text
    assert all(check.name in page.text for check in solution.checks) and solution.checks
    assert "math" in page.tags and "script" not in page.tags and "url(" not in html
    assert all(link.startswith(("data:", "#")) for link in page.links)
    images = [link.partition(",")[2] for link in page.links if link.startswith("data:image")]
    assert len(images) == 4
    assert all(ElementTree.fromstring(base64.b64decode(i)).tag.endswith("svg") for i in images)


def test_the_curves_are_the_solutions():
    solution = solved("lqg")
    panels = drawn(solution)
    x, value = panels["value"].lines[0].get_data()
    assert value == pytest.approx(solution.value(0, x)) and (x[0], x[-1]) == (-15, 15)
    x, control = panels["policy u"].lines[1].get_data()
    assert control == pytest.approx(solution.policy(0.5, x)[:, 0])


def test_the_stop_region_ends_at_the_boundary():
    (region,) = drawn(solved("perpetual_put"))["stop region"].collections
    assert region.get_paths()[0].vertices[:, 1].max() == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("household", {"value", "policy c", "state a", "state z", "control c"}),
        ("unicycle", {"value", "policy speed", "policy turn", "path in x and y"}),
        ("lq_discounted", {"value at t = 0"}),
        ("actuator_hazard", {"policy u", "control u"}),
    ],
)
def test_each_kind_of_model_has_its_panels(name, titles):
    panels = drawn(solved(name))
    assert titles <= panels.keys()
    for axes in panels.values():  # the data are in view
        (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
        assert axes.dataLim.overlaps(type(axes.dataLim)([[left, low], [right, high]]))


def test_quantiles_pass_over_stopped_paths():
    series = np.array([[3, np.nan], [1, np.nan], [np.nan, np.nan], [2, np.nan]])
    assert np.array_equal(quantiles(series, [0, 0.5, 1]), [[k, np.nan] for k in (1, 2, 3)], True)


def test_users_text_stays_text(tmp_path):
    path = tmp_path / "<b>$a^$.oc"
    lines = "horizon 1\nstate 位置 = 1\ncontrol _u\nd位置/dt = _u\nrunning cost _u^2 + 位置^2"
    path.write_text(f"# {MARKUP}\n{lines}", encoding="utf-8")
    made = dslc.report(path, out=tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text("utf-8")
    page = Page(html)
    assert html == made.html and str(tmp_path) not in html
    assert page.text.count(MARKUP) == 2 and path.name in page.text and "script" not in page.tags


def test_a_failed_solve_has_a_report_and_exits_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.oc").write_text(OVERFLOWS)
    result = CliRunner().invoke(app, ["report", "m.oc", "--solver", "ilqg", "--json"])
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["report"]) == (1, "m.html")
    text = Page((tmp_path / "m.html").read_text("utf-8")).text
    assert facts["notes"][0].replace("`", "") in text and "Hamiltonian" in text


def test_the_default_name_replaces_only_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solved("perpetual_put").save("s.npz")
    run = functools.partial(CliRunner().invoke, app)
    assert [run(["report", "s.npz"]).exit_code for _ in range(2)] == [0, 0]
    assert "as it was solved" in str(run(["report", "s.npz", "--set", "K=1"]).exception)
    (tmp_path / "s.html").write_text("mine")
    assert "would be overwritten" in str(run(["report", "s.npz"]).exception)
    assert (tmp_path / "s.html").read_text() == "mine"


def test_results_display_in_a_notebook(tmp_path):
    loaded = model(f"param a = 1 # {MARKUP};horizon 1;state x = 1;dx/dt = a;running cost x", a=2)
    solution = dslc.solve(loaded)
    for result, words in (
        (loaded, re.escape(MARKUP) + "(?s:.*)a = 2"),
        (solution, "value2 ± "),
        (dslc.derive(loaded), "Hamiltonian"),
        (dslc.check(loaded, "oracle"), "passed"),
        (dslc.simulate(solution), "mean2"),
        (dslc.export(solution, out=tmp_path), r"policy\.h"),
        (dslc.report(solution), "Derivation"),
    ):
        page = Page(result._repr_html_())
        assert re.search(words, page.text) and "script" not in page.tags
