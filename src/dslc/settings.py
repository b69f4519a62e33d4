"""A model with other params or starts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dslc.dsl.build import build_model
from dslc.dsl.model import Model
from dslc.dsl.tables import read_table


def with_settings(model: Model, settings: Mapping[str, Any]) -> Model:
    """From the model's own text and tables."""

    def table(name: str) -> Any:
        return model.tables[name] if name in model.tables else read_table(Path(name))

    return build_model(model.source, table, {**model.settings, **settings})
