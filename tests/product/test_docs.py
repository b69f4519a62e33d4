"""What the README and the manual show is what happens."""

import re
from pathlib import Path

import pytest

import dslc

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    return [text for kind, text in fenced if kind == language]


@pytest.mark.parametrize("page", ["README.md", "docs/language.md"])
def test_the_first_model_has_the_value_that_the_readme_shows(page):
    shown = float(re.search(r"value +(\S+)", blocks("README.md", "")[1])[1])
    assert dslc.solve(dslc.parse(blocks(page, "")[0])).value() == pytest.approx(shown, abs=1e-9)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "-5.993"),
        ("docs/python.md", "verified"),
        ("docs/agent.md", ""),
        ("docs/learning.md", "1.0"),
        ("docs/sweeps.md", "verified"),
    ],
)
def test_the_python_examples_run(page, printed, tmp_path, monkeypatch, capsys):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    exec(blocks(page, "python")[0], {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
