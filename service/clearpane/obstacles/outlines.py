"""Extracts the outlines of the mask's connected regions in the level view."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from clearpane.obstacles.level_view import LevelView, interpolate_crossing
from clearpane.results.segmentation import Segmentation

MIN_REGION_AREA_PX = 150  # of 640×480: 12 cm square at 5 m
MAX_REGIONS = 32
_OUTWARD = np.array([[-1], [1]])  # rows from the bottom edge and from the top edge


@dataclass(frozen=True, eq=False)
class Outline:
    """One region. The fields from `x` on have one value per column."""

    window: tuple[slice, slice]
    inside: np.ndarray
    """The region's cells within the window."""
    x: np.ndarray
    bottom: np.ndarray
    top: np.ndarray
    is_truncated: np.ndarray
    """Whether the image border cuts the column, so that `bottom` is not the edge of the pane."""
    is_top_truncated: np.ndarray

    def get_side_points(
        self, view: LevelView, height_fractions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rightmost column, the leftmost column and y at `height_fractions` of the region."""
        count, height = self.inside.shape
        rows = (height_fractions * height).astype(np.intp)
        across = self.inside[:, rows]
        return across.argmax(axis=0), count - 1 - across[::-1].argmax(axis=0), view.y[self.window[1]][rows]


def extract_outline_batches(segmentation: Segmentation, view: LevelView) -> Iterator[list[Outline]]:
    """Yield the outlines in batches of `MAX_REGIONS`. The largest are in the first batch, and each is lowest first."""
    levels, min_level = view.warp_to_grid(segmentation.maps.foreground), segmentation.min_foreground_level
    mask = (levels >= min_level).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    min_cell_count = MIN_REGION_AREA_PX * view.pixel_size**2 / (view.x_step * view.y_step)
    boxes = ((cv2.boundingRect(contour), contour) for contour in contours)
    regions = [(box, contour) for box, contour in boxes if box[2] * box[3] >= min_cell_count]
    regions.sort(key=lambda region: -region[0][2] * region[0][3])
    for start in range(0, len(regions), MAX_REGIONS):
        batch = sorted(regions[start : start + MAX_REGIONS], key=lambda region: region[0][0])
        yield [_create_outline(view, levels, min_level, *region) for region in batch]


def _create_outline(
    view: LevelView, levels: np.ndarray, min_level: int, box: cv2.typing.Rect, contour: np.ndarray
) -> Outline:
    row, column, rows, columns = box
    filled = np.zeros((columns, rows), np.uint8)
    inside = cv2.drawContours(filled, [contour], 0, 1, cv2.FILLED, offset=(-row, -column)).view(bool)
    window = np.s_[column : column + columns, row : row + rows]
    lowest = row + inside.argmax(axis=1)
    highest = row + rows - 1 - cv2.flip(filled, 1).view(bool).argmax(axis=1)
    is_truncated = lowest < view.lowest_rows[window[0]] + 2
    is_top_truncated = highest > view.highest_rows[window[0]] - 2
    edge_rows, view_columns = np.array([lowest, highest]), np.arange(column, column + columns)
    outer_levels = levels[view_columns, (edge_rows + _OUTWARD).clip(0, len(view.y) - 1)]
    fractions = interpolate_crossing(levels[view_columns, edge_rows], outer_levels, min_level)
    bottom, top = view.y[edge_rows] + _OUTWARD * view.y_step * fractions
    return Outline(window, inside, view.x[window[0]], bottom, top, is_truncated, is_top_truncated)
