"""The chart in the docs."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.timing.report import ChartPanel, format_cell

_CLEARPANE_COLOR, _BASELINE_COLOR = "#0b7fb5", "#a3a9b0"
_BAR_HEIGHT_INCHES, _TITLE_HEIGHT_BARS = 0.32, 1.3


def draw_chart(panels: Sequence[ChartPanel], caption: str, path: Path) -> None:
    """Draw bars from zero on a linear scale. The suffix of `path` selects SVG or PNG."""
    heights = [len(panel.bars) + _TITLE_HEIGHT_BARS for panel in panels]
    # Keep text as SVG text elements, and make the file deterministic.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "clearpane", "font.size": 10}):
        chart = Figure((9.5, _BAR_HEIGHT_INCHES * (sum(heights) + 1)), layout="constrained")
        grid = chart.subplots(len(panels), squeeze=False, height_ratios=[len(panel.bars) for panel in panels])
        for axes, panel in zip(grid[:, 0], panels, strict=True):
            names, values, is_clearpane = zip(*panel.bars, strict=True)
            bars = axes.barh(
                names, values, color=[_CLEARPANE_COLOR if flag else _BASELINE_COLOR for flag in is_clearpane]
            )
            axes.bar_label(bars, [format_cell(value) for value in values], padding=4)
            axes.set_title(f"{panel.title}: {panel.unit}", loc="left", fontsize=10, fontweight="bold", pad=8)
            axes.set(xticks=[], xlim=(0, 1.12 * max(values)), ylim=(len(names) - 0.5, -0.5))
            axes.tick_params(length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        chart.supxlabel(caption, fontsize=8, color="#555555")
        chart.savefig(path, dpi=130, metadata={"Date": None} if path.suffix == ".svg" else None)
