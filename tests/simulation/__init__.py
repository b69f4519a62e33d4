"""A package, so that its name is not taken by the benchmark of the same name."""
