"""Solvers, the simulator, solutions and their independent checks."""
