"""Checked answers to continuous-time stochastic control problems.

model = dslc.load("lqg.oc", b=-3)
solution = dslc.solve(model)
solution.value(0, 10), solution.policy(0, 10), solution.error, solution.status
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dslc.adaptation import adapt
    from dslc.api import check, derive, load, load_solution, parse, simulate, solve
    from dslc.black_box import solve_black_box
    from dslc.dsl.errors import ModelError
    from dslc.dsl.model import Model
    from dslc.environments import environment
    from dslc.exports import export
    from dslc.reports import report
    from dslc.solvers.agent import Agent
    from dslc.solvers.solution import RegionWarning, Solution
    from dslc.sweeps import sweep

__all__ = [
    "Agent",
    "Model",
    "ModelError",
    "RegionWarning",
    "Solution",
    "adapt",
    "check",
    "derive",
    "environment",
    "export",
    "load",
    "load_solution",
    "parse",
    "report",
    "simulate",
    "solve",
    "solve_black_box",
    "sweep",
]

# Imported on first use, so that `dslc --help` does not wait for SymPy.
_HOMES = {
    "Agent": "dslc.solvers.agent",
    "adapt": "dslc.adaptation",
    "environment": "dslc.environments",
    "export": "dslc.exports",
    "report": "dslc.reports",
    "solve_black_box": "dslc.black_box",
    "sweep": "dslc.sweeps",
    "Model": "dslc.dsl.model",
    "ModelError": "dslc.dsl.errors",
    "RegionWarning": "dslc.solvers.solution",
    "Solution": "dslc.solvers.solution",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dslc' has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(_HOMES.get(name, "dslc.api")), name)
    return found


def __dir__() -> list[str]:
    return __all__
