"""`simulate`: a policy under stress, in the user's own names and sign."""

from dslc.simulation.experiment import OPTIONS, Experiment
from dslc.simulation.statistics import Comparison, Statistics

__all__ = ["OPTIONS", "Comparison", "Experiment", "Statistics"]
