"""Reads the table of numbers that `load` names."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np

from dslc.dsl import limits
from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError

_NUMBER = re.compile(
    r"[+-]?(?:inf(?:inity)?|(?:\d+(?:[.,]\d{3}(?!\d))*(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)", re.I
)
_MISSING = re.compile(r"|[-?.]+|[+-]?nan|n\.?/?a\.?|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
_MISTYPED = re.compile(
    r"(?:\S+ )?[~≈<>]?[+-]?\d*[.,]\d\S*|[+-]?\d*[.,]\d+ \S+|[+-]?(?=.*\d)[\dOolI]+"
)
_DATE = re.compile(r"(?:\d+(?:[-:]\d+)+|\d+([./])\d+\1\d+|\d{4}/\d+|\d+/\d{4})(?:[ T][\d:.+Z-]+)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}

Row = tuple[int, list[str]]  # the line number, and the cells


def read_table(path: Path) -> Array:
    try:
        if not path.is_file():
            raise ModelError(f"there is no file {path}")
        if path.stat().st_size > limits.TABLE_BYTES:
            raise ModelError(f"{path.name} is over the limit of {limits.TABLE_BYTES:,} bytes")
        if path.suffix.lower() == ".npy":
            return _read_npy(path)
        return parse_table(path.read_text(encoding="utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise ModelError(f"{path.name} is not UTF-8 text", hint="save it as CSV UTF-8") from None
    except (OSError, csv.Error) as error:
        raise ModelError(f"cannot read {path.name}: {error}") from None


def _read_npy(path: Path) -> Array:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ModelError(f"{path.name} is not a .npy array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or array.ndim > 2 or not array.size:
        raise ModelError(f"{path.name} must hold a vector or a matrix of real numbers")
    if np.isnan(array).any():
        where = ", ".join(str(i + 1) for i in np.argwhere(np.isnan(np.atleast_1d(array)))[0])
        raise ModelError(f"{path.name} has a NaN at [{where}]")
    return np.array(array, dtype=float)


def parse_table(text: str, name: str) -> Array:
    every, delimiter = _split(text)
    rows = _body(_without_empty_columns(every))
    width = len(rows[0][1]) if rows else 0
    columns = [j for j in range(width) if any(_is_number(cells[j]) for _, cells in rows)]
    if not columns:
        raise ModelError(f"{name} holds no rows of numbers")
    for line, cells in rows:
        for j, cell in enumerate(cells):
            if not _is_number(cell) and (j in columns or _is_mistyped(cell, j < columns[0])):
                found = f"`{cell}` is not a number" if cell else "the cell is empty"
                hint = "every row needs a number in every column of numbers; none is taken as 0"
                raise ModelError(f"{name}, line {line}, column {j + 1}: {found}", hint=hint)
    if doubt := _doubt(every, rows, delimiter):
        hint = "give it a header of words, commas between its cells, and decimal points"
        raise ModelError(f"{name}, line {rows[0][0]}: {doubt}", hint=hint)
    numbers = [(line, _bare(cells[j]), cells[j]) for line, cells in rows for j in columns]
    mark = _decimal_mark(numbers, delimiter, name)
    table = np.reshape([_value(*entry, mark, name) for entry in numbers], (len(rows), len(columns)))
    line, last = rows[-1]
    if len(rows) == 1 or not _TOTAL.fullmatch(last[0]):
        return table
    if not np.allclose(table[:-1].sum(0), table[-1], rtol=1e-3, atol=1e-9 * np.abs(table).max()):
        hint = "remove the row, or give it another label"
        raise ModelError(f"{name}, line {line}: `{last[0]}` is not the sum of the rows", hint=hint)
    return table[:-1]


def _doubt(every: list[Row], rows: list[Row], delimiter: str) -> str | None:
    """A second way to read the whole table."""
    body = [cells for _, cells in rows]
    above = [cells for line, cells in every if line < rows[0][0]]
    if delimiter == "," and all(re.fullmatch(r"[+-]?\d+,\d+", ",".join(cells)) for cells in body):
        is_padded = any(re.match(r"0\d", cells[1]) for cells in body)
        if is_padded or (above and len(above[-1]) == 1):
            return "this may be two columns, or one with decimal commas"
    if all(len(cells) == 1 for cells in body):
        if all(re.fullmatch(r"[+-]?\d{1,3}( \d{3})+", cells[0]) for cells in body):
            return "these spaces may part columns, or thousands"
        if delimiter == ";" and not above and all("," in cells[0] for cells in body):
            return "these commas may part columns, or be decimal commas"
    label, *tops = body[0]
    if not above and label and len(tops) > 1 and not _is_number(label):
        is_rising = all(map(str.isdecimal, tops)) and tops == sorted(set(tops), key=int)
        if is_rising and any(re.search("[.,%]", cell) for cells in body[1:] for cell in cells[1:]):
            return "this row of whole numbers may be a header, or data"
    return None


def _is_mistyped(cell: str, is_label: bool = False) -> bool:
    """Nearly a number, so not to be skipped as a word. A label may be a tenor such as 0.5y."""
    if _DATE.fullmatch(cell):
        return False
    has_no_word = bool(re.fullmatch(r"[\W\d_]*\d[\W\d_]*", cell))
    return has_no_word or (not is_label and bool(_MISTYPED.fullmatch(cell)))


def _split(text: str) -> tuple[list[Row], str]:
    """The non-blank rows, parted by whichever delimiter makes the most numbers of them."""
    text = re.sub(r"\Asep=.\n|^[^\S\n]*#(?![A-Z/0]+[!?]?(?:[,;\t]|$)).*", "", text, flags=re.M)
    text = re.sub(r"(?<=\d) +# .*", "", text)
    sample = "\n".join(text.split("\n", 200)[:200])

    def count(delimiter: str) -> int:
        rows = _rows(sample, delimiter)
        # In "1,5;2,5" commas also leave some numbers, so a second column decides for the others.
        numeric = [cells for _, cells in rows if any(map(_is_number, cells))]
        sure = delimiter != "," and 2 * sum(len(cells) > 1 for cells in numeric) > len(numeric)
        return sum(_is_number(cell) for cells in numeric for cell in cells) + sure * len(sample)

    delimiter = max(",;\t", key=count)
    if count(delimiter) == 0 and not re.search("[,;\t]", sample):
        delimiter = " "
    return _rows(text, delimiter), delimiter


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    lines = text.split("\n")  # a lone "" is how one column shows an empty cell
    return [(line, cells) for line, cells in rows if any(cells) or lines[line - 1] == '""']


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    """Pad the rows to one width, and drop the margins that spreadsheets leave."""
    used = {j for _, cells in rows for j, cell in enumerate(cells) if cell}
    kept = range(min(used, default=0), max(used, default=-1) + 1)
    return [(line, [cells[j] if j < len(cells) else "" for j in kept]) for line, cells in rows]


def _body(rows: list[Row]) -> list[Row]:
    """Drop titles and headers above the numbers, notes below them, and an index column."""
    filled = [i for i, (_, cells) in enumerate(rows) if not _is_caption(cells)]
    if not filled:
        return []
    first, last = filled[0], filled[-1]
    while first < last and _is_header(rows[first][1], rows[first + 1 : last + 1]):
        first = next(i for i in filled if i > first)
    body = rows[first : last + 1]
    header = rows[first - 1][1] if first else []
    if len(header) > 1 and not header[0] and all(header[1:]):
        return [(line, ["", *cells[1:]]) for line, cells in body]  # under an empty corner: labels
    for j, title in enumerate(header):
        if title and any(header[:j]) and all(_MISSING.fullmatch(cells[j]) for _, cells in body):
            raise ModelError(
                f"the column `{title}` of the table is empty", hint="fill or remove it"
            )
    return body


def _is_caption(cells: list[str]) -> bool:
    """Words with no number among them. A row of NA, or one mistyped number, is broken data."""
    written = [cell for cell in cells if cell]
    broken = any(_MISSING.fullmatch(cell) or _is_mistyped(cell) for cell in written)
    return bool(written) and not broken and not any(map(_is_number, written))


def _is_header(cells: list[str], below: list[Row]) -> bool:
    """A header that holds numbers: `,0,1,2` over row labels, or `Year,2024` over a wider table."""
    if len(cells) > 1 and not cells[0] and all(cells[1:]):
        return cells[1:] in ([str(j + base) for j in range(len(cells) - 1)] for base in (0, 1)) or (
            all(row[0] and not _is_number(row[0]) for _, row in below)
        )
    return _is_caption(cells[:1]) and _is_caption(below[0][1]) and len(below) > 1


def _bare(cell: str) -> str:
    """Without the currency, percent sign, spaced thousands and accounting brackets."""
    if cell.isascii() and cell[-1:].isdigit() and cell[0] not in "$'" and " " not in cell:
        return cell
    cell = unicodedata.normalize("NFKC", cell)
    cell = re.sub(r"[$€£¥%]|^'|(?<=\d)[\s'’](?=\d{3}(?!\d))", "", cell).strip()
    cell = re.sub(r"^\((.*)\)$", r"-\1", re.sub("[−–—]", "-", cell).replace("∞", "inf"))
    return re.sub(r"^([+-])\s+", r"\1", cell)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_bare(cell)))


def _decimal_mark(numbers: list[tuple[int, str, str]], delimiter: str, name: str) -> str:
    """One mark for the whole table, from the cells that leave no doubt."""
    doubtful = None
    for line, bare, cell in numbers:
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


def _value(line: int, bare: str, cell: str, mark: str, name: str) -> float:
    whole, point, fraction = bare.partition(mark)
    if _OTHER[mark] in whole and _GROUPED[_OTHER[mark]].fullmatch(whole):
        whole = whole.replace(_OTHER[mark], "")
    if re.search("[.,]", whole + fraction):
        raise ModelError(
            f"{name}, line {line}: `{cell}` does not fit the decimal mark `{mark}` used elsewhere",
            hint="write all numbers the same way",
        )
    return float(whole + "." * len(point) + fraction) / (100 if "%" in cell else 1)
