"""Counts what writing a model out costs, and refuses the work before it is done."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass

from dslc.dsl import limits
from dslc.dsl.errors import ModelError

_HINT = "use whole vectors and matrices, or `load`, in place of long sums and comprehensions"


class PastLimit(ModelError):
    """The whole model is too large, so nothing more is looked at."""


@dataclass
class Budget:
    operations: int = 0
    entries: int = 0
    multiplications: int = 0

    def spend(self, operations: int = 0, entries: int = 0, multiplications: int = 0) -> None:
        self.foresee(operations, entries, multiplications)
        self.operations += operations
        self.entries += entries
        self.multiplications += multiplications

    def foresee(self, operations: int = 0, entries: int = 0, multiplications: int = 0) -> None:
        """Refuses now what would pass a limit later."""
        if self.operations + operations > limits.EVALUATIONS:
            raise _past(f"{limits.EVALUATIONS:,} operations", _HINT)
        if self.entries + entries > limits.COMPUTED_ENTRIES:
            raise _past(f"{limits.COMPUTED_ENTRIES:,} computed entries", _HINT)
        if self.multiplications + multiplications > limits.MULTIPLICATIONS:
            hint = "compute large matrices once, elsewhere, and read them with `load`"
            raise _past(f"{limits.MULTIPLICATIONS:,} multiplications", hint)


def _past(limit: str, hint: str) -> PastLimit:
    return PastLimit(f"written out, the model is past the limit of {limit}", hint=hint)


# Set while a user's expression is built. The compiler's own passes are not counted.
ACTIVE: ContextVar[Budget | None] = ContextVar("budget", default=None)


def foresee(operations: int = 0, multiplications: int = 0) -> None:
    (ACTIVE.get() or Budget()).foresee(operations, 0, multiplications)
