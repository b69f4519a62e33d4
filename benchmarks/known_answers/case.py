from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    text: str
    value: float
    features: tuple[str, ...]
    doubt: float = 1e-11  # the relative error of `value` itself


def unit(rng) -> float:
    """A scale from 1e-4 to 1e6, and 1 a third of the time."""
    return 1.0 if rng.random() < 1 / 3 else float(f"{10 ** rng.uniform(-4, 6):.2g}")


def pick(rng, low, high) -> float:
    return round(rng.uniform(low, high), 2)


def written(array) -> str:
    return str(np.asarray(array).tolist())


def one_of(makers, rng) -> Case:
    """Each maker gives a text, a value and perhaps its doubt, and lends its name to the case."""
    maker = makers[rng.integers(len(makers))]
    text, value, *doubt = maker(rng)
    return Case(text, float(value), (maker.__name__.replace("_", " "),), *doubt)
