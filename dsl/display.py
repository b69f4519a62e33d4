"""Labelled rows and a model's text, styled once for the terminal, notebooks and reports.

Styles are inline and leave the background alone, so that they suit light and dark notebooks.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, TypeAlias

from rich.text import Text

Rows: TypeAlias = Iterable[tuple[str, Sequence[str | Text]]]

MOST_HIGHLIGHTED = 50_000  # characters of a model; the rest is data
MOST_SET = 12  # entries of a setting
MOST_ROWS = 40  # of a table in a notebook

_TOKEN_STYLES = {
    "Comment": "dim",
    "Keyword": "bold magenta",
    "Operator.Word": "bold magenta",
    "Name.Builtin": "blue",
    "Name.Constant": "cyan",
    "Name.Variable.Magic": "bold yellow",
    "Literal.Number": "cyan",
    "Literal.String": "green",
}
_CSS = {
    **{"bold": "font-weight:600", "dim": "opacity:.65", "red": "color:#d1342f"},
    **{"green": "color:#1f8a4c", "yellow": "color:#b86e00", "blue": "color:#2f72d6"},
    **{"magenta": "color:#9a4fd0", "cyan": "color:#12879a"},
}
_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap;padding:2px 14px 2px 0"
# These classes keep a notebook from reading a user's dollar signs as mathematics.
PLAIN = 'class="tex2jax_ignore mathjax_ignore"'


def highlighted(source: str) -> Text:
    from dslc.dsl.highlighting import ModelLexer

    text = Text(source)
    for start, token, word in ModelLexer().get_tokens_unprocessed(source[:MOST_HIGHLIGHTED]):
        name = ".".join(token)
        if style := _TOKEN_STYLES.get(name) or _TOKEN_STYLES.get(token[0]):
            text.stylize(style, start, start + len(word))
    return text


def text_html(text: str | Text) -> str:
    """For text whose styled spans do not overlap."""
    if isinstance(text, str):
        return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
    pieces, done = [], 0
    for start, end, style in text.spans:
        pieces += [escape(text.plain[done:start]), _styled(escape(text.plain[start:end]), style)]
        done = end
    return _styled("".join(pieces) + escape(text.plain[done:]), text.style)


def _styled(html: str, style: object) -> str:
    css = ";".join(_CSS[word] for word in str(style).split() if word in _CSS)
    return f'<span style="{css}">{html}</span>' if css else html


def settings_lines(settings: Mapping[str, Any]) -> list[str]:
    """What was set from outside a model's text."""
    return [
        f"{name} = {value.squeeze().tolist() if value.size <= MOST_SET else 'an array'}"
        for name, value in settings.items()
    ]


def model_html(source: str, settings: Mapping[str, Any]) -> str:
    shown = source[:MOST_HIGHLIGHTED].rstrip()
    rest = f"\n… and {len(source) - len(shown):,} more characters" * (source.rstrip() != shown)
    style = "white-space:pre-wrap;overflow-wrap:anywhere"
    changes = rows_html([("set", settings_lines(settings))]) * bool(settings)
    return f'<pre {PLAIN} style="{style}">{text_html(highlighted(shown))}{rest}</pre>{changes}'


def rows_html(rows: Rows) -> str:
    cells = ((label, "<br>".join(map(text_html, lines))) for label, lines in rows if lines)
    return _table(_row([escape(label.strip())], [lines]) for label, lines in cells)


def columns_html(titles: Iterable[str], rows: Sequence[Sequence[Any]]) -> str:
    shown = [_row([], list(map(_entry_html, row))) for row in rows[:MOST_ROWS]]
    more = [_row([], [f"… {len(rows):,} rows in all"])] * (len(rows) > MOST_ROWS)
    return _table([_row(list(map(escape, titles)), []), *shown, *more])


def _entry_html(entry: Any) -> str:
    return f"{entry:.6g}" if isinstance(entry, float) else text_html(str(entry))


def _row(headings: Sequence[str], cells: Sequence[str]) -> str:
    tagged = [*(("th", heading) for heading in headings), *(("td", cell) for cell in cells)]
    return (
        "<tr>" + "".join(f'<{tag} style="{_CELL}">{html}</{tag}>' for tag, html in tagged) + "</tr>"
    )


def _table(rows: Iterable[str]) -> str:
    return f'<table {PLAIN} style="margin-left:0;color:inherit">{"".join(rows)}</table>'
