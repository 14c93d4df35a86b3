"""Writes ranged pane segments into a depth image."""

import cv2
import numpy as np

from clearpane.io.depth import convert_depth_to_meters
from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.localization import PaneSegment
from clearpane.results.row_bands import map_row_bands
from clearpane.results.segmentation import Segmentation

_MAX_PANE_MAP_SIDE_PX = 640  # the level view has no more detail than this
_EDGE_KERNEL = np.ones((5, 5), np.uint8)


def fill_pane_depth(
    view: LevelView, segmentation: Segmentation, depth: np.ndarray, segments: list[PaneSegment], near_range_m: float
) -> np.ndarray:
    """Return decoded `depth` in meters, with the near bound of `segments` wherever the mask has no nearer reading."""
    repaired = convert_depth_to_meters(depth, view.camera.depth_scale)
    pane_m = _render_panes(view, segments, near_range_m)
    left, top, width, height = cv2.boundingRect((pane_m > 0).view(np.uint8))
    if not width:
        return repaired
    # Only the panes' bounding box is processed at full resolution.
    pane_rows = np.arange(segmentation.height) * len(pane_m) // segmentation.height
    first_row, stop_row = np.searchsorted(pane_rows, [top, top + height])
    pane_columns = np.arange(segmentation.width) * pane_m.shape[1] // segmentation.width
    columns = slice(*np.searchsorted(pane_columns, [left, left + width]))
    wide_pane_m = pane_m.take(pane_columns[columns], axis=1)
    box = np.s_[first_row:stop_row, columns]
    pane_rows, box_m, mask = pane_rows[first_row:stop_row], repaired[box], segmentation.to_mask_image()[box]

    def fill_band(rows: slice) -> None:
        band_m, reading_m = wide_pane_m[pane_rows[rows]], box_m[rows]
        is_replaced = ((band_m < reading_m) | (reading_m == 0)) & (band_m > 0)
        cv2.copyTo(band_m, is_replaced.view(np.uint8) & mask[rows], reading_m)

    map_row_bands(fill_band, len(box_m), box_m[0].nbytes)
    return repaired


def _render_panes(view: LevelView, segments: list[PaneSegment], near_range_m: float) -> np.ndarray:
    """Return the panes' depth in meters as a reduced image, with 0 where there is none."""
    grid = np.zeros(view.in_image.shape, np.float32)
    for segment in segments:
        if segment.bounds or not segment.overhead:
            outline, (a, b) = segment.outline, segment.bounds.near if segment.bounds else (1 / near_range_m, 0)
            inverse_depth = (a + b * outline.x[segment.columns, None]).astype(np.float32)
            np.copyto(grid[outline.window][segment.columns], inverse_depth, where=outline.inside[segment.columns])
    # The grid is coarser than the mask, so each segment is dilated to cover its edge pixels.
    grid = np.where(grid > 0, grid, cv2.dilate(grid, _EDGE_KERNEL))
    inverse_depth = view.warp_to_image(grid, _MAX_PANE_MAP_SIDE_PX)
    return convert_depth_to_meters(1 / np.maximum(inverse_depth, 1e-3))
