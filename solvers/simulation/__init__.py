"""The one simulator: what a policy costs on a problem, with an honest error bar."""

from dslc.solvers.simulation.api import FEATURES, estimate, sample_paths, simulate
from dslc.solvers.simulation.results import Estimate, Simulation
from dslc.solvers.simulation.trace import Paths

__all__ = ["FEATURES", "Estimate", "Paths", "Simulation", "estimate", "sample_paths", "simulate"]
