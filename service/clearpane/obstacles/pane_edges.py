"""Measures the directions from the camera to a pane's edges, which tracking triangulates across frames."""

import math
from statistics import median

import numpy as np

from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.outlines import Outline
from clearpane.results.obstacles import PaneEdges

_SAMPLE_COUNT = 10
_BORDER_CELL_COUNT = 2


def measure_pane_edges(view: LevelView, outline: Outline, columns: slice) -> PaneEdges:
    """Return the edges of the part of `outline` in `columns`."""
    first, last = columns.start, columns.stop - 1
    ends_x = float(outline.x[first]) - view.x_step / 2, float(outline.x[last]) + view.x_step / 2
    samples = np.s_[first + (last - first) // (2 * _SAMPLE_COUNT) : last + 1 : (last - first) // _SAMPLE_COUNT + 1]
    x, margin = outline.x[samples], _BORDER_CELL_COUNT * view.x_step
    right, left = (math.radians(view.camera.yaw_deg) + math.atan(end_x) for end_x in ends_x)
    return PaneEdges(
        bearings_rad=(round(right, 5), round(left, 5)),
        is_side_visible=(
            first == 0 and bool(ends_x[0] > view.covered_x[0] + margin),
            last == len(outline.x) - 1 and bool(ends_x[1] < view.covered_x[1] - margin),
        ),
        bottom_elevations_rad=_fit_elevations(x, outline.bottom[samples], outline.is_truncated[samples], ends_x),
        top_elevations_rad=_fit_elevations(x, outline.top[samples], outline.is_top_truncated[samples], ends_x),
    )


def _fit_elevations(
    x: np.ndarray, y: np.ndarray, is_truncated: np.ndarray, ends_x: tuple[float, float]
) -> tuple[float, float] | None:
    """Fit a line to the edge by medians, and return its elevations at `ends_x`. None if it is mostly truncated."""
    points = [point for *point, is_cut in zip(x.tolist(), y.tolist(), is_truncated.tolist(), strict=True) if not is_cut]
    if 2 * len(points) < len(x):
        return None
    pairs = zip(points, points[(len(points) + 1) // 2 :], strict=False)
    slope = median([(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairs] or [0])
    offset = median(y0 - slope * x0 for x0, y0 in points)
    right, left = (round(math.atan2(offset + slope * end_x, math.hypot(1, end_x)), 5) for end_x in ends_x)
    return right, left
