"""Constrained trajectory problems with answers that are known apart from dslc.

Each answer is a closed form, or a published figure with the digits that are sure.
"""

import math
from typing import NamedTuple


class Known(NamedTuple):
    lines: str  # parted by `;`
    value: float
    doubt: float = 1e-9
    control: float | None = None  # the first one, at the start

    @property
    def text(self) -> str:
        return self.lines.replace(";", "\n")
