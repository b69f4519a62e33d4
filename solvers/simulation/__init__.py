"""The one simulator: what a policy costs on a problem, with an honest error bar."""

from dslc.solvers.simulation.api import (
    FEATURES,
    difference,
    estimate,
    paths_of,
    sample_paths,
    simulate,
)
from dslc.solvers.simulation.pairs import Difference
from dslc.solvers.simulation.results import Estimate, Simulation
from dslc.solvers.simulation.runner import Workers
from dslc.solvers.simulation.trace import Paths
from dslc.solvers.simulation.trial import Terms, Trial

__all__ = [
    "FEATURES",
    "Difference",
    "Estimate",
    "Paths",
    "Simulation",
    "Terms",
    "Trial",
    "Workers",
    "difference",
    "estimate",
    "paths_of",
    "sample_paths",
    "simulate",
]
