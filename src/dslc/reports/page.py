"""The HTML of a report. Every piece of a user's text is escaped, and the page may load nothing."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from html import escape
from importlib import metadata, resources
from pathlib import Path

from dslc.compiler.derivation import as_html
from dslc.derivation import derivation
from dslc.dsl.display import PLAIN, model_html, rows_html, text_html
from dslc.dsl.errors import ModelError
from dslc.plots import solution_panels
from dslc.plots.figures import Picture, picture
from dslc.solvers.interface import Check
from dslc.solvers.solution import Solution
from dslc.solvers.summary import STATUS_MEANINGS, solution_rows, value_meaning, with_bar

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SHOWN_APART = ("value", "status", "checks")


def document(solution: Solution, content: str) -> str:
    return f"""<!DOCTYPE html><!-- dslc report -->
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(_name(solution))}: {solution.status}</title>
</head>
<body style="margin:0;background:#fff">
{content}
</body>
</html>
"""


def content(solution: Solution, seed: int) -> str:
    model = solution.model
    sections = {
        "Result": _result(solution),
        "Checks": _checks(solution.checks),
        "Model": model_html(model.source.text, model.settings),
        **dict(_figures(solution, seed)),
        "Derivation": _derivation(solution),
    }
    anchors = {title: "dslc-" + title.split()[0].lower() for title in sections}
    links = "".join(f'<a href="#{anchor}">{title}</a>' for title, anchor in anchors.items())
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            f'<div {PLAIN}><style>\n{style}</style>\n<main class="dslc">',
            f"<header><h1>{escape(_name(solution))}</h1>{_abstract(model.source.text)}</header>",
            f"<nav>{links}</nav>",
            *(
                f'<section id="{anchors[title]}"><h2>{title}</h2>\n{html}</section>'
                for title, html in sections.items()
            ),
            f"<footer>Made by dslc {metadata.version('dslc')}. Paths have seed {seed}.</footer>",
            "</main></div>",
        ]
    )


def _name(solution: Solution) -> str:
    return Path(solution.model.source.name).name.replace("<text>", "Model")


def _abstract(source: str) -> str:
    """The comment on the model's first line."""
    line = source.lstrip().partition("\n")[0]
    return f"<p>{text_html(line.lstrip('# ')[:500])}</p>" * line.startswith("#")


def _result(solution: Solution) -> str:
    status, has_bar = solution.status, solution.error is not None
    reason = (
        f"<p>{text_html(solution.notes[0])}</p>" if status == "failed" and solution.notes else ""
    )
    value = with_bar(solution.start_value, solution.error)
    meaning = f"{value_meaning(solution)} from the start" + ", with a 99% error bar" * has_bar
    figure = f"<div><big>{value}</big><small>{meaning}</small></div>"
    rows = [row for row in solution_rows(solution) if row[0] not in _SHOWN_APART]
    return (
        f'<div class="answer {escape(status)}">{figure * (solution.start_value is not None)}'
        f"<div><big><b>{status}</b></big><small>{STATUS_MEANINGS[status]}</small></div>"
        f"{reason}</div>\n{rows_html(rows)}"
    )


def _checks(checks: Sequence[Check]) -> str:
    if not checks:
        return "<p>No check was run.</p>"
    rows = (
        f'<tr><td class="{"passed" if check.passed else "missed"}">'
        f"{'✓ passed' if check.passed else '✗ failed'}</td>"
        f"<td>{text_html(check.name)}<small>{text_html(check.detail)}</small></td>"
        f"<td>{check.error:.2g}</td><td>{check.tolerance:.2g}</td></tr>"
        for check in checks
    )
    titles = "".join(f"<th>{title}</th>" for title in ("Outcome", "Check", "Off by", "Allowed"))
    return f'<table class="checks"><tr>{titles}</tr>{"".join(rows)}</table>'


def _figures(solution: Solution, seed: int) -> Iterator[tuple[str, str]]:
    """A report is worth most when something went wrong, so it goes on without its figures."""
    if solution.result.policy is None:
        return
    try:
        topics = solution_panels(solution, seed, full=True)
    except ModelError as error:
        yield "Figures", f"<p>There are none: {text_html(error.diagnostics[0].message)}</p>"
        return
    for title, panels in topics.items():
        if figures := [_figure(picture(panel)) for panel in panels]:
            yield title, '<div class="figures">' + "\n".join(figures) + "</div>"


def _figure(drawn: Picture) -> str:
    title, data = escape(drawn.title), base64.b64encode(drawn.svg).decode()
    return (
        f'<figure><h3>{title}</h3><img alt="Plot: {title}" src="data:image/svg+xml;base64,{data}">'
        f"<figcaption>{escape(drawn.caption)}</figcaption></figure>"
    )


def _derivation(solution: Solution) -> str:
    try:
        return as_html(derivation(solution.model).sections)
    except ModelError as error:
        return f"<p>There is none: {text_html(error.diagnostics[0].message)}</p>"
