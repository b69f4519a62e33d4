"""The CSV file that a sweep writes as it goes, and resumes from.

Each row ends with a stamp: a digest of the model and options, and one of the row's own cells. So
the file needs no companion, and a row that is foreign, cut short or edited is never taken.
"""

from __future__ import annotations

import csv
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dslc.dsl.errors import ModelError
from dslc.sheets import as_text, csv_text, distinct, from_text
from dslc.solvers.storage import replacing
from dslc.sweeps.lattice import Value
from dslc.sweeps.rows import Row

STAMP = "dslc stamp"  # no name in a model has a space
_OWN_FILE = "give another file"
_REPLACE = "add --fresh to replace it, or give another file"


def not_a_sweep(path: Path) -> ModelError:
    message = f"{path} is not from a sweep, or its header was changed, and it would be overwritten"
    return ModelError(message, hint=_OWN_FILE)


def key_of(point: Mapping[str, Value]) -> str:
    return repr(list(point.values()))


@dataclass(frozen=True)
class Ledger:
    path: Path
    identity: str  # all that a row depends on, besides its point
    swept: Sequence[str]
    controls: Sequence[str]  # by component
    has_horizon: bool

    def open(self, fresh: bool) -> dict[str, Row]:
        """The sound rows that are there already, by their keys. Failed ones are tried again."""
        kept = {} if self._is_disposable(fresh) else self._read()
        self._replace(kept.values())
        return {key: row for key, row in kept.items() if row.status != "failed"}

    def append(self, row: Row) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(csv_text([self._cells(row)]).encode())
        except OSError as error:
            raise ModelError(f"cannot write {self.path}: {error.strerror}") from None

    def close(self, rows: Sequence[Row]) -> None:
        """Puts the rows in order. Those of points that this sweep did not ask for come last."""
        own = {key_of(row.point): row for row in rows}
        self._replace([*rows, *(row for key, row in self._read().items() if key not in own)])

    @cached_property
    def _fields(self) -> list[str]:
        return [
            "value",
            "error",
            "status",
            *["horizon"] * self.has_horizon,
            "solver",
            "seconds",
            "note",
        ]

    @cached_property
    def _header(self) -> list[str]:
        titles = [distinct(name, [*self.swept, *self.controls]) for name in self._fields]
        return [*self.swept, *titles[:3], *self.controls, *titles[3:], STAMP]

    @cached_property
    def _mark(self) -> str:
        return "m" + _digest([self.identity, *self._header], 12)

    def _stamp(self, cells: Sequence[str]) -> str:
        return f"{self._mark}-{_digest(cells, 6)}"

    def _cells(self, row: Row) -> list[str]:
        facts = [
            as_text(row.note) if name == "note" else getattr(row, name) for name in self._fields
        ]
        entries = row.entries
        figures = [*row.point.values(), *facts[:3], *map(entries.get, self.controls), *facts[3:]]
        cells = ["" if figure is None else str(figure) for figure in figures]
        return [*cells, self._stamp(cells)]

    def _row(self, cells: Sequence[str]) -> Row:
        rest = iter(cells)
        point = {name: json.loads(next(rest).replace("inf", "Infinity")) for name in self.swept}
        facts: dict[str, Any] = {name: next(rest) for name in self._fields[:3]}
        control: dict[str, Any] = {}
        for name, cell in zip(self.controls, rest, strict=False):
            whole, is_entry, _ = name.partition("[")
            if cell:
                control[whole] = [*control.get(whole, []), float(cell)] if is_entry else float(cell)
        facts |= zip(self._fields[3:], rest, strict=False)
        for name in facts.keys() & {"value", "error", "horizon", "seconds"}:
            facts[name] = float(facts[name]) if facts[name] else None
        facts |= {"solver": facts["solver"] or None, "note": from_text(facts["note"])}
        return Row(point, control=control, **facts)

    def _replace(self, rows: Iterable[Row]) -> None:
        with replacing(self.path) as file:
            file.write(csv_text([self._header, *map(self._cells, rows)]).encode())

    def _lines(self) -> list[str]:
        """Only of a file that a sweep wrote."""
        if self.path.exists() and not self.path.is_file():
            raise ModelError(f"{self.path} is not an ordinary file", hint=_OWN_FILE)
        try:
            with self.path.open(encoding="utf-8-sig", errors="replace") as file:
                header = file.readline(2**20)
                if header and not header.rstrip('"\n').endswith(STAMP):
                    raise not_a_sweep(self.path)
                return [header, *file] if header else []
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ModelError(f"cannot read {self.path}: {error.strerror}") from None

    def _is_disposable(self, fresh: bool) -> bool:
        """A file without a single value holds nothing to lose."""
        table = list(map(_split, self._lines()))
        if fresh or not table:
            return True
        column = next((i for i, title in enumerate(table[0]) if title.rstrip("_") == "value"), 0)
        return not any(cell for cells in table[1:] for cell in cells[column : column + 1])

    def _read(self) -> dict[str, Row]:
        rows = {}
        for number, line in enumerate(self._lines()[1:], 2):
            *cells, stamp = _split(line)
            if stamp == self._stamp(cells):
                row = self._row(cells)
                rows[key_of(row.point)] = row
            elif line.endswith("\n") and line.strip(" ,\n"):  # or else a kill cut it short
                raise self._refusal(number, line)
        return rows

    def _refusal(self, number: int, line: str) -> ModelError:
        if self._mark in line:
            message = f"line {number} of {self.path} was changed after the sweep wrote it"
        else:
            message = f"{self.path} holds a sweep of another model, or with other names or options"
        return ModelError(message, hint=_REPLACE)


def _split(line: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), len(line)))  # a swept matrix is one cell
    return next(csv.reader([line])) or [""]


def _digest(texts: Sequence[str], length: int) -> str:
    return hashlib.sha256(repr(list(texts)).encode()).hexdigest()[:length]
