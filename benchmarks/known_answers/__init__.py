"""Seeded models with known answers. Nothing here uses dslc, so the answers are independent."""

import numpy as np

from known_answers import classics, linear_quadratic, manufactured
from known_answers.case import Case

FAMILIES = {
    "manufactured": manufactured.coupled,
    "separable": manufactured.separable,
    "linear-quadratic": linear_quadratic.draw,
    "classic": classics.draw,
}
# Manufactured models carry the most features, so they come up most often.
_ROTA = ["manufactured", "linear-quadratic", "manufactured", "classic", "manufactured", "separable"]


def generate(seed: int, family: str | None = None) -> Case:
    return FAMILIES[family or _ROTA[seed % len(_ROTA)]](np.random.default_rng(seed))
