"""Applies a segmentation's usability map to the level view, so that an unusable region gives unknown beams."""

import math
from dataclasses import replace

import numpy as np

from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.localization import PaneSegment
from clearpane.obstacles.scan_projection import UnknownSector
from clearpane.results.obstacles import Scan
from clearpane.results.segmentation import Segmentation

_MIN_USABLE_LEVEL = 192  # of the interpolated map, which adds a margin of a quarter of a cell to an unusable region
_BOTTOM_MARGIN_FRACTION = 0.08  # of the view's height: the edge of an occluder has detail, so its own cell is usable
_MAX_COLUMN_FRACTION = 0.3
_MAX_FRAME_FRACTION = 0.6  # with less context than this leaves, the model misses glass in the usable part too


def exclude_unusable_regions(
    view: LevelView, segmentation: Segmentation, segments: list[PaneSegment]
) -> tuple[list[PaneSegment], list[UnknownSector]]:
    """Return the parts of `segments` that have usable evidence, and the sectors in which no beam is clear."""
    usable, frame_fraction = segmentation.maps.usable, segmentation.unusable_fraction
    if usable is None or not frame_fraction:
        return segments, []
    unusable_cells = view.warp_to_grid(~usable) > 255 - _MIN_USABLE_LEVEL
    unusable_columns = unusable_cells.sum(axis=1) > _MAX_COLUMN_FRACTION * np.count_nonzero(view.in_image, axis=1)
    unusable_columns |= frame_fraction > _MAX_FRAME_FRACTION

    kept_segments, unknown_columns = [], unusable_columns.copy()
    for segment in segments:
        is_rejected = _find_rejected_columns(view, segment, unusable_cells, unusable_columns)
        unknown_columns[segment.outline.window[0]][segment.columns] |= is_rejected
        offset = segment.columns.start or 0
        for start, stop in _find_runs(~is_rejected):
            kept_segments.append(replace(segment, columns=slice(offset + start, offset + stop)))
    return kept_segments, [
        UnknownSector(view.x[[start, stop - 1]], None) for start, stop in _find_runs(unknown_columns)
    ]


def find_unusable_bearings(view: LevelView, scan: Scan, unusable_sectors: list[UnknownSector]) -> np.ndarray:
    """Return the angles of the unknown beams of `scan` that are in `unusable_sectors`."""
    if not unusable_sectors:
        return np.zeros(0)
    angles = scan.angles[np.isnan(scan.to_laser_ranges())]
    right, left = math.radians(view.camera.yaw_deg) + np.arctan([sector.x for sector in unusable_sectors]).T[..., None]
    return angles[((angles >= right) & (angles <= left)).any(axis=0)]


def _find_rejected_columns(
    view: LevelView, segment: PaneSegment, unusable_cells: np.ndarray, unusable_columns: np.ndarray
) -> np.ndarray:
    """Return, for each column of `segment`, whether its detection or its range depends on an unusable region.

    A ranged pane with a usable bottom edge is kept, since a door with overexposed daylight behind it is an obstacle.
    """
    outline = segment.outline
    columns = np.arange(len(view.x))[outline.window[0]][segment.columns]
    bottom, top = outline.bottom[segment.columns], outline.top[segment.columns]

    def is_unusable_at(y: np.ndarray) -> np.ndarray:
        return unusable_cells[columns, np.searchsorted(view.y, y).clip(max=len(view.y) - 1)]

    if segment.bounds is None:
        return unusable_columns[columns] | is_unusable_at((bottom + top) / 2)
    # An object that hides the floor contact makes a floor range too long, even in a column that is mostly usable.
    margin = _BOTTOM_MARGIN_FRACTION * np.ptp(view.y)
    is_bottom_hidden = is_unusable_at(bottom - margin) | (
        is_unusable_at(bottom) & outline.is_truncated[segment.columns]
    )
    return is_bottom_hidden & (unusable_columns[columns] | (segment.bounds.method == "floor"))


def _find_runs(flags: np.ndarray) -> list[list[int]]:
    """Return the start and stop index of each run of True in `flags`."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
