"""The arrays that Python, the kernels and the Riccati pass share. Each has a row for each node.

A mesh of N steps has N + 1 nodes. The last is a step of no length, which pays the terminal cost.

    iterate   costate (n), x (n), v (m), then for the rows: slack, excess, and the dual of each
    change    of the costate, x and v; those of the rows are in `row changes`

A row keeps margin + excess - slack = 0. The excess has a high price, as has an equality's slack.
"""

from __future__ import annotations

from enum import IntEnum

PRICE = 1e3  # of a row's excess, in the units of the cost and of the row
BETWEEN = 8  # the parts into which a step is cut, to see whether constraints hold inside it


class Setting(IntEnum):
    """After these: the window, the kinks' widths, the units of z and of the rows, the constants."""

    BARRIER = 0  # its weight, in units of the cost
    COMPLIANCE = 1  # the least of any row that has an excess, which keeps the pivots in range
    STRIDE = 2
    DUAL_STRIDE = 3
    COST = 4  # the unit
    DAMPING = 5
    FAILED = 6


class Column(IntEnum):
    """Of the schedule, in shares of the window."""

    START = 0
    END = 1
    LENGTH = 2
    BEFORE = 3  # the length of the step before
    LAST = 4  # 1 at the last node
