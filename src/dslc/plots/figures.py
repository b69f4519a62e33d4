"""Panels as files: several in one figure for `--plot`, or one in an SVG for a report."""

from __future__ import annotations

import contextlib
import io
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from dslc.compiler.problem import Problem
from dslc.solvers.storage import replacing

Panel = Callable[[Any], str | None]  # draws on one matplotlib Axes, and may return a caption

WIDTH, HEIGHT = 4.6, 3.2  # of a panel, in inches
COLOURS = ("#2f6fbd", "#1f9a72", "#9a56c4", "#c9a019", "#3fb0cf", "#77808c")
STOP_COLOURS = ("#e08a2b", "#cf4a5a", "#8d6e4f")
LIMIT_COLOUR = "#c23b35"
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": "#77808c"},
    **{"axes.titlesize": 11, "axes.titlelocation": "left", "axes.xmargin": 0.01},
    **{"axes.formatter.limits": (-3, 5), "xtick.labelsize": 9, "ytick.labelsize": 9},
    **{"legend.fontsize": 8.5, "legend.framealpha": 0.75, "legend.edgecolor": "none"},
    "text.usetex": False,
}
_METADATA = ("Creator", "Date", "Format", "Type")
_drawing = threading.RLock()  # matplotlib's settings belong to the whole process


@dataclass(frozen=True)
class Picture:
    svg: bytes
    title: str
    caption: str


def model_name(problem: Problem) -> str:
    """Safe in a title, where dollar signs would start a formula."""
    return Path(problem.model.source.name).name.replace("$", r"\$")


@contextlib.contextmanager
def _styled(settings: dict[Any, Any]) -> Iterator[None]:
    with _drawing, matplotlib.rc_context(_STYLE | settings), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs, and levels of a flat surface
        yield


def _draw(panel: Panel, axes: Any) -> str | None:
    caption, (low, high) = panel(axes), axes.get_ylim()
    if high - low < 1e-6 * abs(low):  # a constant, whose rounding would fill the panel
        axes.set_ylim(low - abs(low) / 10, high + abs(low) / 10)
    return caption


def save_figure(panels: Sequence[Panel], title: str, path: Path) -> None:
    columns = 2 if len(panels) in (2, 4) else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    with _styled({}):
        figure = Figure(figsize=(WIDTH * columns, HEIGHT * rows + 0.4), layout="constrained")
        figure.suptitle(title)
        for i, panel in enumerate(panels):
            _draw(panel, figure.add_subplot(rows, columns, i + 1))
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def picture(panel: Panel) -> Picture:
    """Text stays text, so the browser's fonts show names in any script."""
    fonts = {"svg.fonttype": "none", "svg.hashsalt": "dslc"}
    with _styled(fonts), io.BytesIO() as file:
        figure = Figure(figsize=(WIDTH, HEIGHT))
        figure.subplots_adjust(left=0.15, right=0.96, bottom=0.15, top=0.93)
        axes = figure.add_subplot()
        caption, title = _draw(panel, axes), axes.get_title("left")
        axes.set_title("", y=1)  # a fixed place spares measuring every tick label
        figure.savefig(file, format="svg", dpi=110, metadata=dict.fromkeys(_METADATA))
        return Picture(file.getvalue(), title, caption or "")
