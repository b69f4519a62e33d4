"""What one cell of a table holds: a number as people write it, a broken one, or a word."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from dslc.dsl.errors import ModelError

_NUMBER = re.compile(
    r"[+-]?(?:inf(?:inity)?|(?:\d+(?:[.,]\d{3}(?!\d))*(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)", re.I
)
_MISSING = re.compile(r"|[-?.]+|[+-]?nan|n\.?/?a\.?|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
_MISTYPED = re.compile(
    r"(?:\S+ )?[~≈<>]?[+-]?\d*[.,]\d\S*|[+-]?\d*[.,]\d+ \S+|[+-]?(?=.*\d)[\dOolI]+"
)
_DATE = re.compile(r"(?:\d+(?:[-:]\d+)+|\d+([./])\d+\1\d+|\d{4}/\d+|\d+/\d{4})(?:[ T][\d:.+Z-]+)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}

_PLAIN = re.compile(r"[-+.eE0-9]*")
LONGEST_NUMBER = 400  # a longer cell is a word, and no pattern is tried on it


def plain_numbers(cells: list[str]) -> list[float] | None:
    """The quick way through a row that a program wrote."""
    try:
        return list(map(float, cells)) if _PLAIN.fullmatch("".join(cells)) else None
    except ValueError:
        return None


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_mistyped(cell: str, is_label: bool = False) -> bool:
    """Nearly a number, so not to be skipped as a word. A label may be a tenor such as 0.5y."""
    if len(cell) > LONGEST_NUMBER or _DATE.fullmatch(cell):
        return False
    has_no_word = bool(re.fullmatch(r"[\W\d_]*\d[\W\d_]*", cell))
    return has_no_word or (not is_label and bool(_MISTYPED.fullmatch(cell)))


def _bare(cell: str) -> str:
    """Without the currency, percent sign, spaced thousands and accounting brackets."""
    if cell.isascii() and cell[-1:].isdigit() and cell[0] not in "$'" and " " not in cell:
        return cell
    cell = unicodedata.normalize("NFKC", cell)
    cell = re.sub(r"[$€£¥%]|^'|(?<=\d)[\s'’](?=\d{3}(?!\d))", "", cell).strip()
    cell = re.sub(r"^\((.*)\)$", r"-\1", re.sub("[−–—]", "-", cell).replace("∞", "inf"))
    return re.sub(r"^([+-])\s+", r"\1", cell)


def is_number(cell: str) -> bool:
    return len(cell) <= LONGEST_NUMBER and bool(_NUMBER.fullmatch(_bare(cell)))


def decimal_mark(numbers: Iterable[tuple[int, str]], delimiter: str, name: str) -> str:
    """One mark for the whole table, from the cells that leave no doubt."""
    doubtful = None
    for line, cell in numbers:
        bare = _bare(cell)
        if marks := [c for c in bare if c in ".,"]:
            mark = marks[-1]
            if not _GROUPED[mark].fullmatch(bare):
                return mark
            if marks.count(mark) > 1:
                return _OTHER[mark]
            doubtful = doubtful if doubtful and mark == "." else (line, cell, mark)
    if doubtful is None or (doubtful[2] == "." and delimiter != ";"):
        return "."
    line, cell, _ = doubtful
    raise ModelError(
        f"{name}, line {line}: `{cell}` may hold a decimal mark or a thousands separator",
        hint="save the table with commas between cells, decimal points and no thousands separators",
    )


def cell_value(line: int, cell: str, mark: str, name: str) -> float:
    whole, point, fraction = _bare(cell).partition(mark)
    if _OTHER[mark] in whole and _GROUPED[_OTHER[mark]].fullmatch(whole):
        whole = whole.replace(_OTHER[mark], "")
    if re.search("[.,]", whole + fraction):
        raise ModelError(
            f"{name}, line {line}: `{cell}` does not fit the decimal mark `{mark}` used elsewhere",
            hint="write all numbers the same way",
        )
    return float(whole + "." * len(point) + fraction) / (100 if "%" in cell else 1)
