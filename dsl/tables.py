"""Reads the table of numbers that `load` names."""

from __future__ import annotations

import csv
import io
import itertools
import re
import tokenize
from pathlib import Path

import numpy as np

from dslc.dsl import limits
from dslc.dsl.arrays import Array
from dslc.dsl.cells import (
    cell_value,
    decimal_mark,
    is_missing,
    is_mistyped,
    is_number,
    plain_numbers,
)
from dslc.dsl.errors import ModelError

_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_DATES = ("date", "dates", "datum", "fecha")
SAMPLE_LINES, SAMPLE_CHARACTERS = 200, 100_000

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
    except (ValueError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ModelError(f"{path.name} is not a .npy array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or array.ndim > 2 or not array.size:
        raise ModelError(f"{path.name} must hold a vector or a matrix of real numbers")
    _check_cells(array.size, path.name)
    if np.isnan(array).any():
        where = ", ".join(str(i + 1) for i in np.argwhere(np.isnan(np.atleast_1d(array)))[0])
        raise ModelError(f"{path.name} has a NaN at [{where}]")
    return np.array(array, dtype=float)


def _check_cells(count: int, name: str) -> None:
    if count > limits.TABLE_CELLS:
        raise ModelError(f"{name} is past the limit of {limits.TABLE_CELLS:,} cells")


def parse_table(text: str, name: str) -> Array:
    every, delimiter = _split(text, name)
    header, rows = _body(_without_margins(every, name))
    columns = _number_columns(header, rows, name)
    if doubt := _doubt(every, rows, delimiter):
        hint = "give it a header of words, commas between its cells, and decimal points"
        raise ModelError(f"{name}, line {rows[0][0]}: {doubt}", hint=hint)
    numbers = ((line, cells[j]) for line, cells in rows for j in columns if not cells[j].isdigit())
    mark, table = decimal_mark(numbers, delimiter, name), np.empty((len(rows), len(columns)))
    for i, (line, cells) in enumerate(rows):
        own = [cells[j] for j in columns]
        quick = plain_numbers(own) if mark == "." else None
        table[i] = quick or [cell_value(line, cell, mark, name) for cell in own]
    line, last = rows[-1]
    if len(rows) == 1 or not _TOTAL.fullmatch(last[0]):
        return table
    if not np.allclose(table[:-1].sum(0), table[-1], rtol=1e-3, atol=1e-9 * np.abs(table).max()):
        hint = "remove the row, or give it another label"
        raise ModelError(f"{name}, line {line}: `{last[0]}` is not the sum of the rows", hint=hint)
    return table[:-1]


def _number_columns(header: list[str], rows: list[Row], name: str) -> list[int]:
    """The others hold labels. Raises for a cell that should be a number and is none."""
    width = len(rows[0][1]) if rows else 0
    columns = [j for j in range(width) if any(is_number(cells[j]) for _, cells in rows)]
    if not columns:
        raise ModelError(f"{name} holds no rows of numbers")
    others = sorted(set(range(width)) - set(columns))
    # A column with nothing but gaps is lost data, unless a header shows it to be a spacer.
    needed = set(columns) | {
        j
        for j in others
        if all(is_missing(cells[j]) for _, cells in rows)
        and (any(cells[j] for _, cells in rows) or (columns[0] < j < columns[-1] and not header))
    }
    for line, cells in rows:
        for j in others if plain_numbers([cells[j] for j in columns]) else range(width):
            if not is_number(cell := cells[j]) and (
                j in needed or is_mistyped(cell, j < columns[0])
            ):
                found = f"`{cell}` is not a number" if cell else "the cell is empty"
                hint = "every row needs a number in every column of numbers; none is taken as 0"
                raise ModelError(f"{name}, line {line}, column {j + 1}: {found}", hint=hint)
    return columns


def _doubt(every: list[Row], rows: list[Row], delimiter: str) -> str | None:
    """A second way to read the whole table."""
    body = [cells for _, cells in rows]
    above = [cells for _, cells in itertools.takewhile(lambda row: row[0] < rows[0][0], every)]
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
    if not above and label and len(tops) > 1 and not is_number(label):
        is_rising = all(map(str.isdecimal, tops)) and tops == sorted(set(tops), key=int)
        if is_rising and any(re.search("[.,%]", cell) for cells in body[1:] for cell in cells[1:]):
            return "this row of whole numbers may be a header, or data"
    return None


def _split(text: str, name: str) -> tuple[list[Row], str]:
    """The non-blank rows, parted by whichever delimiter makes the most numbers of them."""
    _check_cells(text.count("\n"), name)
    text = re.sub(r"\Asep=.\n", "\n", text[:6]) + text[6:]
    if "#" in text:
        text = re.sub(r"^[^\S\n]*#(?![A-Z/0]+[!?]?(?:[,;\t]|$)).*", "", text, flags=re.M)
        text = re.sub(r"(?<=\d) +# .*", "", text)
    sample = "\n".join(text[:SAMPLE_CHARACTERS].split("\n")[:SAMPLE_LINES])

    def count(delimiter: str) -> int:
        rows = _rows(sample, delimiter)
        # In "1,5;2,5" commas also leave some numbers, so a second column decides for the others.
        numeric = [cells for _, cells in rows if any(map(is_number, cells))]
        sure = delimiter != "," and 2 * sum(len(cells) > 1 for cells in numeric) > len(numeric)
        return sum(is_number(cell) for cells in numeric for cell in cells) + sure * len(sample)

    delimiter = max(",;\t", key=count)
    if count(delimiter) == 0 and not re.search("[,;\t]", sample):
        delimiter = " "
    words = itertools.islice(re.finditer(r"\S+", text), limits.TABLE_CELLS + 1)
    parted = text.count(delimiter) + text.count("\n")
    _check_cells(sum(1 for _ in words) if delimiter == " " else parted, name)
    return _rows(text, delimiter), delimiter


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, list(map(str.strip, cells))) for cells in reader)
    # A lone "" is how one column shows an empty cell.
    lines = text.split("\n") if '""' in text else None
    return [row for row in rows if any(row[1]) or (lines and lines[row[0] - 1] == '""')]


def _without_margins(rows: list[Row], name: str) -> list[Row]:
    """Pad the rows to one width, and drop the empty columns that spreadsheets leave round them."""
    width = max((len(cells) for _, cells in rows), default=0)
    _check_cells(width * len(rows), name)
    rows = [
        row if len(row[1]) == width else (row[0], row[1] + [""] * (width - len(row[1])))
        for row in rows
    ]
    used = [j for j in range(width) if any(cells[j] for _, cells in rows)]
    kept = slice(min(used, default=0), max(used, default=-1) + 1)
    return rows if len(used) == width else [(line, cells[kept]) for line, cells in rows]


def _body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header and the rows of numbers, without titles, notes below, or an index column."""
    filled = [i for i, (_, cells) in enumerate(rows) if not _is_caption(cells)]
    # An empty row between a title and the header is no data.
    gaps = list(itertools.takewhile(lambda i: not any(rows[i][1]), filled))
    if 0 < len(gaps) < len(filled) and filled[len(gaps)] > gaps[-1] + 1:
        filled = filled[len(gaps) :]
    if not filled:
        return [], []
    last = filled[-1]
    first = next(
        i
        for n, i in enumerate(filled)
        if i == last or n == SAMPLE_LINES or not _is_header(rows[i][1], rows[i + 1 : last + 1])
    )
    body, header = rows[first : last + 1], rows[first - 1][1] if first else []
    if _has_index(header, body):
        return header, [(line, ["", *cells[1:]]) for line, cells in body]
    for j, title in enumerate(header):
        if title and any(header[:j]) and all(is_missing(cells[j]) for _, cells in body):
            raise ModelError(
                f"the column `{title}` of the table is empty", hint="fill or remove it"
            )
    return header, body


def _has_index(header: list[str], body: list[Row]) -> bool:
    """Labels under an empty corner, or dates that a spreadsheet has turned into day numbers."""
    if len(header) < 2 or not all(header[1:]):
        return False
    are_days = all(re.fullmatch(r"[2-6]\d{4}|(19|20)\d{6}", cells[0]) for _, cells in body)
    return not header[0] or (header[0].lower() in _DATES and are_days)


def _is_caption(cells: list[str]) -> bool:
    """Words with no number among them. A row of NA, or one mistyped number, is broken data."""
    if any(map(is_number, cells)) or not any(cells):
        return False
    return not any(is_missing(cell) or is_mistyped(cell) for cell in cells if cell)


def _is_header(cells: list[str], below: list[Row]) -> bool:
    """A header that holds numbers: `,0,1,2` over row labels, or `Year,2024` over a wider table."""
    if len(cells) > 1 and not cells[0] and all(cells[1:]):
        return cells[1:] in ([str(j + base) for j in range(len(cells) - 1)] for base in (0, 1)) or (
            all(row[0] and not is_number(row[0]) for _, row in below)
        )
    return _is_caption(cells[:1]) and _is_caption(below[0][1]) and len(below) > 1
