"""`dslc sweep` and the stress options of `dslc simulate`, as a user types them."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dslc import ModelError
from dslc.cli import app
from dslc.sheets import as_text, from_text


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dslc(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def sheet(name):
    with Path(name).open() as file:
        return list(csv.DictReader(file))


def test_a_failed_point_exits_1_with_every_row_and_a_plot():
    ran = dslc("sweep lqg --over alpha=-3,0.3 --no-check --jobs 1 --plot s.svg")
    _, failed, sound = ran.stdout.splitlines()
    assert ran.exit_code == 1 and "unbounded" in failed and "-1.993" in sound
    assert "<!-- u at the start" in Path("s.svg").read_text()


def test_a_free_horizon_has_a_column_and_infinity_is_a_value():
    ran = dslc("sweep minimum_time --over x=1,4 --no-check --jobs 1 --out s.csv --json")
    for rows in (json.loads(ran.stdout)["rows"], sheet("s.csv")):
        assert [float(row["horizon"]) for row in rows] == pytest.approx([2, 4], rel=1e-3)
    Path("m.oc").write_text(
        "param most = 1\nhorizon 1\nstate x = 1\ncontrol u in [-most, most]\ndx/dt = u\n"
        "running cost x^2 + u^2"
    )
    for resumed in (0, 1):
        found = json.loads(dslc("sweep m.oc --over most=inf --out m.csv --json").stdout)
        assert (found["rows"][0]["most"], found["resumed"]) == ("inf", resumed)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGKILL")
def test_a_killed_sweep_resumes():
    line = "sweep lqg --over b=0:1:12 --no-check --jobs 1 --out s.csv"
    command = [sys.executable, "-m", "dslc", *line.replace("0:1:12", "0:100:1101").split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(4):
            assert process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    written = sheet("s.csv")[:3]
    assert json.loads(dslc(line + " --json").stdout)["resumed"] >= 3
    assert sheet("s.csv")[:3] == written and float(sheet("s.csv")[11]["b"]) == 1


@pytest.mark.parametrize("text", ["=1+1", "-2", "@x", "+x", "'=1", "plain"])
def test_text_in_a_cell_is_no_formula(text):
    assert as_text(text)[0] not in "=+-@" and from_text(as_text(text)) == text


def test_set_solves_a_model_anew_and_world_does_not():
    def mean(line):
        return json.loads(dslc(f"simulate {line} --paths 64 --json").stdout)["mean"]

    dslc("solve lqg --set sigma=0 --out s.npz --no-check")
    informed, stale = (mean(f"lqg --set sigma=0 --{flag} b=0") for flag in ("set", "world"))
    assert informed == pytest.approx(-197.5 / 13) and stale < informed - 0.1
    assert mean("s.npz --set b=0") == mean("s.npz --world b=0") == pytest.approx(stale)
    ruled = json.loads(dslc("simulate s.npz --set b=0 --policy u=b --json").stdout)
    assert ruled["mean"] == pytest.approx(-20)
    assert ruled["comparison"]["optimal"]["mean"] == pytest.approx(stale)


def test_paths_go_to_a_csv_file():
    dslc("simulate lqg --policy u=0 --paths 7 --option steps=4 --out p.csv")
    assert [row["t"] for row in sheet("p.csv")] == ["0", "0.25", "0.5", "0.75", "1"] * 7


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sweep lqg", "needs values"),
        ("sweep lqg --over b=1 --over b=2", "twice"),
        ("sweep lqg --over b=1 --jobs 0", "jobs"),
        ("simulate lqg --hold 0", "positive"),
        ("simulate lqg --world q=1", "`q`"),
        ("simulate lqg --compare", "needs a `policy`"),
        ("simulate lqg --keep 5", "FILE.csv"),
    ],
)
def test_a_wrong_call_says_why(line, words):
    with pytest.raises(ModelError, match=words):
        dslc(line)
