"""`dslc.adapt`: agents that learn, and agents to measure them by, on the same truths and noise."""

from dslc.adaptation.ensemble import adapt
from dslc.adaptation.scores import Adaptation, Score

__all__ = ["Adaptation", "Score", "adapt"]
