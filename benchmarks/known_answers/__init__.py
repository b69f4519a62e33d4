"""Seeded models with known answers. Nothing here uses dslc, so the answers are independent."""

import numpy as np

from known_answers import classics, constrained, linear_quadratic, manufactured, operations, options
from known_answers.case import Case

FAMILIES = {
    "manufactured": manufactured.coupled,
    "separable": manufactured.separable,
    "linear-quadratic": linear_quadratic.draw,
    "classic": classics.draw,
    "option": options.draw,
    "operations": operations.draw,
    "faulty": manufactured.faulty,
    "constrained": constrained.draw,
    "offline": operations.offline,
}
# Manufactured models carry the most features, so they come up most often.
_COMMON = [
    *("manufactured", "linear-quadratic", "option", "operations", "manufactured", "classic"),
    *("separable", "manufactured", "operations", "constrained", "option"),
]
_ROTA = [*_COMMON, "faulty", *_COMMON, "linear-quadratic", "offline"]


def generate(seed: int, family: str | None = None) -> Case:
    return FAMILIES[family or _ROTA[seed % len(_ROTA)]](np.random.default_rng(seed))
