from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    text: str
    value: float
    features: tuple[str, ...]


def unit(rng) -> float:
    """A scale from 1e-4 to 1e6, and 1 a third of the time."""
    return 1.0 if rng.random() < 1 / 3 else float(f"{10 ** rng.uniform(-4, 6):.2g}")


def pick(rng, low, high) -> float:
    return round(rng.uniform(low, high), 2)


def written(array) -> str:
    return str(np.asarray(array).tolist())
