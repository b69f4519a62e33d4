"""A sweep as a person reads it: a table that grows in order, as its rows finish."""

from __future__ import annotations

import sys

from dslc import terminal
from dslc.dsl.display import columns_html
from dslc.sweeps.lattice import Value
from dslc.sweeps.rows import Row, Sweep

MOST_CONTROLS = 4
NUMBER_WIDTH, VALUE_WIDTH = 10, 26


class GrowingTable:
    """The first row with a value says which columns there are, so those before it wait."""

    def __init__(self) -> None:
        self._waiting: dict[int, Row] = {}
        self._shown = 0
        self._titles: list[str] = []
        # A progress bar takes over sys.stdout, which is right only where that is the terminal too.
        self._file = None if sys.stdout.isatty() else sys.stdout

    def add(self, position: int, row: Row) -> None:
        self._waiting[position] = row
        if not self._titles and row.value is not None:
            self._begin(row)
        while self._titles and self._shown in self._waiting:
            self._show(self._waiting.pop(self._shown))
            self._shown += 1

    def flush(self) -> None:
        """Shows the rows that were waiting for their turn."""
        for position in sorted(self._waiting):
            if not self._titles:
                self._begin(self._waiting[position])
            self._show(self._waiting.pop(position))

    def _begin(self, row: Row) -> None:
        self._titles = _titles(row)
        self._widths = [max(len(t), len(_number(v)), NUMBER_WIDTH) for t, v in row.point.items()]
        self._widths += [VALUE_WIDTH, *(max(len(t), NUMBER_WIDTH + 2) for t in _extras(row))]
        self._print(self._titles)

    def _show(self, row: Row) -> None:
        self._print(_cells(row, self._titles))

    def _print(self, cells: list[str]) -> None:
        print(*map(str.rjust, cells, [*self._widths, 0]), sep="  ", file=self._file, flush=True)


def sweep_html(found: Sweep) -> str:
    titles = max(map(_titles, found.rows), key=len)
    return columns_html(titles, [_cells(row, titles) for row in found.rows])


def _titles(row: Row) -> list[str]:
    return [*row.point, "value", *_extras(row), "status"]


def _cells(row: Row, titles: list[str]) -> list[str]:
    cells = [*map(_number, row.point.values()), terminal.with_bar(row.value, row.error)]
    cells += map(_number, map(_extras(row).get, titles[len(cells) : -1]))
    how = f" ({row.solver})" if row.solver else ""
    return [*cells, row.status + how + f": {row.note}" * bool(row.note)]


def _extras(row: Row) -> dict[str, float]:
    controls = dict(list(row.entries.items())[:MOST_CONTROLS])
    return controls if row.horizon is None else controls | {"horizon": row.horizon}


def _number(value: Value | None) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_number, value))}]"
    return "" if value is None else f"{value:.6g}"
