"""The options of trials and environments, apart from the heavy modules that use them."""

from dslc.solvers.interface import Option

WORLD_OPTIONS = {
    "observations": Option(int, "evenly spaced times at which agents act and learn", 100_000),
    "steps": Option(int, "of the simulation, at least", 2**22),
    "duration": Option(float, "of a run, where the horizon is infinite"),
}
GAME_OPTIONS = {
    **WORLD_OPTIONS,
    "hold": Option(int, "observations for which an action lasts", 100_000),
    "reach": Option(float, "the size of an unbounded control at an action of 1"),
    "penalty": Option(float, "for each unit by which a constraint is broken, and for a fault"),
}
TRAINING_OPTIONS = {"training": Option(int, "decisions that a2c and ppo train on", 10**9)}
