"""Checks the arguments that the public functions share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from dslc.dsl.errors import ModelError
from dslc.dsl.files import load_model
from dslc.dsl.model import Model
from dslc.solvers import choice
from dslc.solvers.interface import Option

FilePath = str | os.PathLike[str]

_WHOLE = (int, np.integer)
_POSITIVE = Option(float, "")


def given_model(model: Model | FilePath) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike):
        raise ModelError("a model comes from `dslc.load` or `dslc.parse`")
    return load_model(Path(model), {})


def given_accuracy(tol: float, atol: float | None, seed: int, device: str) -> dict[str, Any]:
    if not isinstance(seed, _WHOLE) or not 0 <= seed < 2**62:
        raise ModelError(f"a seed is a whole number from 0 to 2^62, not `{seed}`")
    return {
        "tol": 0.0 if tol == 0 and atol else choice.checked("tol", _POSITIVE, tol),
        "atol": atol and choice.checked("atol", _POSITIVE, atol),
        "seed": int(seed),
        "device": choice.checked_device(device),
    }
