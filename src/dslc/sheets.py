"""CSV that a spreadsheet opens as it is meant."""

from __future__ import annotations

import csv
import io
from collections.abc import Container, Iterable
from typing import Any

_FORMULA = ("=", "+", "-", "@", "'")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """None is an empty cell. Cells of free text go through `as_text` first."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_text(text: str) -> str:
    """On one line, and marked where it would be taken for a formula."""
    line = " ".join(text.split())
    return "'" * line.startswith(_FORMULA) + line


def from_text(cell: str) -> str:
    return cell.removeprefix("'")


def distinct(title: str, taken: Container[str]) -> str:
    """A column's title, which gives way to the user's own names."""
    return distinct(title + "_", taken) if title in taken else title
