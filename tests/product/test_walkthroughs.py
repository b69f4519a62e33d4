"""The walk-throughs' commands run, and print what the page shows."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dslc.cli import app

PAGE = (Path(__file__).parents[2] / "docs" / "walkthroughs.md").read_text("utf-8")
SECTIONS = {text.partition("\n")[0]: text for text in PAGE.split("\n## ")[1:]}
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


def words_and_numbers(line):
    """Without the figures that only say how precise the others are."""
    line = re.sub(rf"(±|standard error|by up to) {NUMBER}", r"\1", line)
    return re.sub(NUMBER, "#", line).split(), list(map(float, re.findall(NUMBER, line)))


@pytest.mark.parametrize("title", SECTIONS)
def test_a_walkthrough_prints_what_it_shows(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text, name in re.findall(r"```oc\n(# (\S+):.*?)```", SECTIONS[title], re.S):
        Path(name).write_text(text)
    steps = re.findall(r"^\$ dslc (.*)\n((?:[^$`].*\n)*)", SECTIONS[title], re.M)
    assert len(steps) > 3
    for command, shown in steps:
        ran = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert ran.exit_code == 0
        printed = list(map(words_and_numbers, ran.stdout.splitlines()))
        for words, numbers in map(words_and_numbers, shown.splitlines()):
            assert (words, pytest.approx(numbers, rel=0.01, abs=0.01)) in printed
        for name in re.findall(r"--(?:out|plot) (\S+)", command):
            assert Path(name).stat().st_size
