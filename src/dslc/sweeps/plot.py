"""A sweep's figure: the value and the first controls, along its longest axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dslc import plots
from dslc.sweeps.lattice import Value
from dslc.sweeps.rows import Row, Sweep

MOST_PANELS, MOST_LABELS = 6, 10


def plot_sweep(found: Sweep, path: Path) -> None:
    """Each combination of the other axes is a curve. A failed point is a gap."""
    across = max(reversed(list(found.over)), key=lambda name: len(found.over[name]))
    curves: dict[str, list[Row]] = {}
    for row in found.rows:
        others = (f"{name} = {_label(v)}" for name, v in row.point.items() if name != across)
        curves.setdefault(", ".join(others), []).append(row)

    def panel(title: str, read: Callable[[Row], float | None]) -> plots.Panel:
        def draw(axes: Any) -> None:
            axes.set(title=title, xlabel=across)
            ticks = _ticks(axes, found.over[across])
            order = np.argsort(ticks)
            for i, (label, rows) in enumerate(curves.items()):
                heights = np.array([None if r.status == "failed" else read(r) for r in rows], float)
                axes.plot(
                    ticks[order], heights[order], ".-", label=f" {label}", c=_colour(i, len(curves))
                )
            if len(curves) > 1:  # of many curves, a few name the scale of colours
                axes.legend(handles=axes.lines[:: -(-len(curves) // MOST_LABELS)], fontsize="small")

        return draw

    def control(name: str) -> plots.Panel:
        return panel(f"{name} at the start", lambda row: row.entries.get(name))

    panels = [panel("value", lambda row: row.value)]
    if any(row.horizon is not None for row in found.rows):
        panels.append(panel("horizon", lambda row: row.horizon))
    panels += map(control, dict.fromkeys(name for row in found.rows for name in row.entries))
    plots.save_figure(panels[:MOST_PANELS], found.name.replace("$", r"\$"), path)


def _ticks(axes: Any, values: Sequence[Value]) -> Any:
    """Vectors and infinities stand side by side; numbers over several decades, on a log scale."""
    numbers = np.array([v for v in values if isinstance(v, float) and np.isfinite(v)])
    if len(numbers) < len(values):
        axes.set_xticks(range(len(values)), list(map(_label, values)))
        return np.arange(len(values))
    if numbers.min() > 0 and np.median(numbers) < numbers.max() / 8:
        axes.set_xscale("log")
    return numbers


def _colour(position: int, count: int) -> Any:
    from matplotlib import colormaps

    return colormaps["viridis"](0.85 * position / (count - 1)) if count > 1 else "C0"


def _label(value: Value) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
