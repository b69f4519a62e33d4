"""What `export` writes, and what it refuses to."""

import csv
import errno
import functools
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from exported import STRICT, in_onnx
from helpers import example, model
from typer.testing import CliRunner

import dslc
from dslc.cli import app

AWKWARD = """horizon 1; param int = 2; state θ = 1, double = 0, 位置 = 0, NAN = 0; control return
dθ/dt = return; ddouble/dt = θ; d位置/dt = double; dNAN/dt = θ; running cost int*return^2 + θ^2
fail return at rate (1 # */ #error /* ??/
    + 1)"""


@functools.cache
def lqg():
    return dslc.solve(example("lqg"), check=False)


def self_test(source, *flags):
    program = source.parent / "test"
    subprocess.run(["gcc", *STRICT, "-DDSLC_TEST_MAIN", *flags, source, "-o", program], check=True)
    return subprocess.run([program], capture_output=True, text=True)


def test_the_command_writes_code_that_passes_its_own_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lqg().save("2 lqg.npz")
    result = CliRunner().invoke(app, ["export", "2 lqg.npz", "--to", "c", "--json"])
    facts = json.loads(result.stdout)
    assert facts["files"] == ["2 lqg.c", "2 lqg.h", "2 lqg_vectors.csv"]
    assert facts["name"] == "policy_2_lqg"
    source = tmp_path / "2 lqg.c"
    assert self_test(source).stdout.startswith(f"{facts['vectors']} of {facts['vectors']} ")
    source.write_text(source.read_text().replace("sum += ", "sum += 1.001 * "))
    assert self_test(source).returncode == 1


def test_the_vectors_are_pythons_answers(tmp_path):
    with dslc.export(lqg(), out=tmp_path).files[-1].open() as file:
        titles, *rows = csv.reader(file)
    table = np.array(rows, float)
    assert titles == ["mode", "t", "x", "u", "stop", "status"] and {*table[:, -1]} == {0, 2, 4}
    good = table[table[:, -1] == 0]
    assert len(good) > 40 and good[:, 3] == pytest.approx(lqg().policy(*good[:, 1:3].T)[:, 0])


def test_it_calls_nothing_and_holds_no_state(tmp_path):
    source, header, _ = dslc.export(lqg(), out=tmp_path / "a").files
    subprocess.run(["gcc", *STRICT, "-O2", "-c", source, "-o", tmp_path / "a.o"], check=True)
    symbols = subprocess.run(["nm", tmp_path / "a.o"], capture_output=True, text=True).stdout
    assert {line.split()[-2] for line in symbols.splitlines()} <= {"T", "t", "r"}
    subprocess.run(["g++", "-Wall", "-Werror", "-fsyntax-only", "-xc++", header], check=True)


def test_users_names_and_text_stay_text(tmp_path):
    path = tmp_path / "a*.oc"
    path.write_text(AWKWARD.replace("; ", "\n"), encoding="utf-8")
    solution = dslc.solve(path, check=False)
    method = "*/ #error /* ??/\n\u202e\0 \\"
    solution = replace(solution, result=replace(solution.result, method=method))
    source, header, _ = dslc.export(solution, out=tmp_path / "политика.c").files
    assert self_test(source, "-lm").returncode == 0
    assert "POLICY_X_2 = 2, /* 位置 */" in header.read_text(encoding="utf-8")
    assert in_onnx(solution, tmp_path)([0], [[1, 0, 0, 0]])[0][0] == pytest.approx(
        solution.policy()
    )


def test_a_file_of_the_users_is_replaced_only_by_name(tmp_path):
    (tmp_path / "main.h").write_text("mine")
    with pytest.raises(dslc.ModelError, match=r"main\.h is not from dslc"):
        dslc.export(lqg(), out=tmp_path / "main.c")
    assert [path.name for path in tmp_path.iterdir()] == ["main.h"]
    for to in ("c", "c", "onnx", "onnx"):
        assert dslc.export(lqg(), to, tmp_path).files[0].name == f"lqg.{to}"


def test_a_full_disk_leaves_the_old_export_whole(tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in dslc.export(lqg(), out=tmp_path).files}

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dslc.ModelError, match="No space left"):
        dslc.export(lqg(), out=tmp_path, name="other")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_solve_is_exported_with_a_warning(tmp_path):
    failed = replace(lqg(), result=replace(lqg().result, status="failed", notes=("It missed.",)))
    with pytest.warns(UserWarning, match="failed solve: It missed"):
        _, header, _ = dslc.export(failed, out=tmp_path).files
    assert "Status: failed" in header.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"to": "rust"}, "c or onnx"),
        ({"to": "c", "out": "p.onnx"}, "no name for a file of C"),
        ({"name": "my policy"}, "not a C name"),
        ({"out": 'a"b.c'}, "cannot include"),
        ({"out": "missing/p.c"}, "cannot write"),
        ({"solution": "lqg.oc"}, "solve the model first"),
        ({"solution": model("horizon 1; state x = 0; dx/dt = 1; running cost x")}, "solve the"),
    ],
)
def test_a_wrong_call_is_refused(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dslc.ModelError, match=message):
        dslc.export(**{"solution": lqg(), **arguments})
    assert not list(tmp_path.iterdir())


def test_onnx_names_its_extra_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(dslc.ModelError, match="the extra `onnx`"):
        dslc.export(lqg(), "onnx")
