"""`sweep`: one model, solved over a lattice of params and starts."""

from dslc.sweeps.api import sweep
from dslc.sweeps.rows import Row, Sweep

__all__ = ["Row", "Sweep", "sweep"]
