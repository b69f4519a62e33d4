import json
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest

from dslc import cli

BAD = sorted((Path(__file__).parents[1] / "bad_models").glob("*.oc"))


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def dslc(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["dslc", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.mark.parametrize("path", BAD, ids=lambda path: path.stem)
def test_a_bad_model_gets_the_outcome_on_its_first_line(dslc, path):
    status, word = re.match(r'# exit (\d); (?:names "(.*?)")?', path.read_text()).groups()
    ran = dslc("solve", path, "--json")
    assert ran.status == int(status)
    if word:
        assert word in ran.err.replace(path.stem, "")
        assert "nan" not in ran.out.lower()
    else:
        assert ran.json["status"] == "local" or abs(ran.json["value"]) < 1e-5


def test_solve_prints_the_contracts_json_and_takes_settings(dslc):
    found = dslc("solve", "lqg", "--solver", "ilqg", "--set", "b=-3", "--set", "x=8", "--json").json
    assert (found["solver"], found["status"]) == ("ilqg", "verified")
    assert abs(found["value"] + 1.9931334952) <= found["error"] + 1e-10 <= 2e-3
    assert found["control"] == {"u": pytest.approx(-0.76923, abs=1e-3)}
    oracle = next(check for check in found["checks"] if check["name"] == "riccati oracle")
    assert oracle["passed"] and oracle["error"] <= oracle["tolerance"]
    assert 0 < found["seconds"] < 60


def test_solve_shows_value_control_status_and_checks(dslc):
    lines = dslc("solve", "lqg").out.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["value", "control", "status", "checks"]
    assert re.match(r"value +-1\.99313349\d+ ± \d", lines[0])


def test_fixed_steps_without_checks_solve_just_the_discrete_problem(dslc):
    options = ("--option", "steps=100", "--option", "integrator=euler")
    found = dslc("solve", "unicycle", *options, "--no-check", "--json").json
    assert (found["status"], found["error"], found["checks"]) == ("local", None, [])
    assert found["value"] == pytest.approx(250.03932, rel=1e-6)


def test_the_command_line_wins_over_the_solver_line(dslc):
    Path("m.oc").write_text(dslc("examples", "lqg").out + "solver ilqg(steps = 37)\n")
    assert dslc("solve", "m.oc", "--json").json["details"]["steps"] == 37
    assert dslc("solve", "m.oc", "--json", "--option", "steps=9").json["details"]["steps"] == 9
    assert dslc("solve", "m.oc", "--json", "--solver", "oracle").json["solver"] == "oracle"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("solve", "lgq.oc"), "there is no file"),
        (("solve", "lqg", "--solver", "ilgq"), "did you mean `ilqg`"),
        (("solve", "american_put", "--solver", "ilqg"), "cannot honour `stop optimally`"),
        (("solve", "lqg", "--set", "sigam=2"), "did you mean `sigma`"),
        (("solve", "lqg", "--set", "b=0,5"), "0.5"),
        (("solve", "lqg", "--set", "b"), "NAME=VALUE"),
        (("solve", "lqg", "--solver", "ilqg", "--option", "step=5"), "did you mean `steps`"),
        (("solve", "lqg", "--option", "steps=2.5"), "whole number"),
        (("solve", "lqg", "--tol", "-1"), "positive"),
        (("solve", "lqg", "--out", "nowhere/a.npz"), "cannot write"),
        (("simulate", "lqg", "--policy", "u = -y"), "`y` is not declared"),
        (("simulate", "lqg", "--fail", "u@0.5"), "no `fail` statement"),
        (("eval", "missing.npz"), "cannot read"),
        (("examples", "lgq"), "no example"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why(dslc, args, words):
    ran = dslc(*args)
    assert (ran.status, ran.out) == (2, "")
    assert words in ran.err


def test_the_version(dslc):
    assert dslc("--version").out == f"dslc {metadata.version('dslc')}\n"


def test_a_closed_pipe_does_not_lose_the_saved_solution(dslc, monkeypatch):
    def closed(_):
        raise SystemExit(1)

    monkeypatch.setattr("dslc.terminal.show_solution", closed)
    dslc("solve", "lqg", "--no-check", "--out", "lqg.npz")
    assert dslc("eval", "lqg.npz", "--json").json["rows"][0]["x"] == 10


def test_an_output_never_overwrites_the_model(dslc):
    dslc("examples", "lqg", "--out", "m.oc")
    assert dslc("solve", "m.oc", "--out", "m.oc").status == 2
    assert Path("m.oc").read_text().startswith("# Steer")


def test_an_example_is_copied_with_its_table(dslc):
    assert "lqg " in dslc("examples").out
    dslc("examples", "execution", "--out", "mine.oc")
    assert dslc("solve", "mine.oc", "--no-check").status == 0


def test_check_tests_the_claims(dslc):
    passed = dslc("check", "not_the_passive_cost", "--solver", "oracle", "--json")
    assert passed.status == 0 and len(passed.json["checks"]) == 5
    text = dslc("examples", "not_the_passive_cost").out
    for before, after, name in [
        ("0.8826", "0.9", "line"),
        ("t)/2", "t)/3", "HJB"),
        ("V = ", "V = 1 + ", "horizon"),
    ]:
        Path("m.oc").write_text(text.replace(before, after))
        failed = dslc("check", "m.oc", "--solver", "oracle", "--json")
        check = next(check for check in failed.json["checks"] if not check["passed"])
        assert failed.status == 1 and name in check["name"]


def test_check_runs_every_solver_that_applies_and_lists_the_others(dslc):
    found = dslc("check", "cartpole", "--json").json
    assert found["passed"]
    assert "ilqg" in [solution["solver"] for solution in found["solutions"]]
    assert {"oracle", "grid"} <= found["skipped"].keys()


def test_simulate_a_model_a_solution_a_rule_and_a_changed_world(dslc):
    def agrees(truth, *args):
        found = dslc("simulate", *args, "--json").json
        assert {"mean", "stderr", "std", "quantiles", "paths", "steps", "seconds"} <= found.keys()
        assert found["quantiles"]["0.05"] < found["mean"] < found["quantiles"]["0.95"]
        assert abs(found["mean"] - truth) <= 1.5 * found["error"] < 0.02 * abs(truth)

    dslc("solve", "not_the_passive_cost", "--out", "s.npz")
    agrees(-1.9931334952, "lqg")
    agrees(0.88263948, "s.npz")
    agrees(2, "not_the_passive_cost", "--policy", "u = 0")
    agrees(0.88263948 + 1, "s.npz", "--set", "x=2")
    agrees(0.555, "actuator_hazard", "--fail", "u@0")


def test_eval_tabulates_value_policy_and_stop(dslc):
    dslc("solve", "perpetual_put", "--no-check", "--out", "s.npz")
    rows = dslc("eval", "s.npz", "--at", "t=1", "--over", "S=20:40:2", "--json").json["rows"]
    assert rows == [
        {"t": 1, "S": 20, "value": 20, "stop": True},
        {"t": 1, "S": 40, "value": pytest.approx(10 * 0.75**3), "stop": False},
    ]
    dslc("eval", "s.npz", "--over", "S=20,25", "--out", "table.csv")
    assert Path("table.csv").read_text().splitlines()[::2] == [
        "t,S,value,stop",
        "0.0,25.0,15.0,True",
    ]


def test_derive_names_the_solvers_and_their_reasons(dslc):
    text = " ".join(dslc("derive", "lqg").out.split())
    assert "Hamiltonian" in text and "auto takes oracle" in text
    assert dslc("derive", "lqg", "--latex").out.rstrip().endswith(r"\end{document}")
    assert (
        "stop optimally"
        in dslc("derive", "american_put", "--json").json["solvers"]["ilqg"]["reason"]
    )


@pytest.mark.parametrize(
    ("args", "titles"),
    [
        (("solve", "american_put"), ["value", "stop region", "state S"]),
        (("solve", "reaching"), ["policy u", "control u"]),
        (("simulate", "actuator_hazard", "--fail", "u@0.5"), ["distribution", "control u"]),
    ],
)
def test_plots_hold_their_panels(dslc, args, titles):
    assert dslc(*args, "--plot", "figure.svg").status == 0
    figure = Path("figure.svg").read_text()
    assert all(f"<!-- {title}" in figure for title in titles)


def test_a_warm_solve_loads_no_heavy_library_and_needs_no_compiler(tmp_path):
    script = (
        "import sys, dslc; from dslc.examples import shipped;"
        "assert dslc.solve(shipped()['lqg']).status == 'verified';"
        "print(*{'torch', 'numba', 'matplotlib', 'casadi'} & sys.modules.keys())"
    )
    environment = {"DSLC_CACHE": str(tmp_path), "PATH": ""}
    (tmp_path / "solvers.py").write_text("raise SystemExit('a file of the user shadows dslc')")
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path)
        for _ in range(2)
    )
    assert (cold.split(), warm.split()) == ([b"casadi"], [])
