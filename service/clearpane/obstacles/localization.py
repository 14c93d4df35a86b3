"""Splits each region into segments, each with its range bounds and whether it is above the robot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from clearpane.obstacles.column_evidence import SAME_SURFACE_RATIO, ColumnEvidence, Sensors, collect_evidence
from clearpane.obstacles.convex_corners import fit_convex_corner
from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.outlines import Outline
from clearpane.obstacles.planes import fit_planes
from clearpane.obstacles.range_bounds import RangeBounds, bound_range, flatten_recesses, raise_near_bound
from clearpane.results.obstacles import ObstacleSettings

_DOOR_HEIGHT_M = 2.0
_ADJACENT_COLUMN_COUNT = 10
_MAX_RANGE_M = 60.0
_MAX_GAP_M, _MAX_GAP_FRACTION = (
    0.15,
    0.48,
)  # under a pane that has nothing beneath it; the fraction is of the camera's height
_MAX_SILL_FRACTION = 0.75  # the same with neither a floor map nor depth, when a sill cannot be told from the floor
_MIN_WINDOW_HEIGHT_M = 0.6
_MIN_PANE_HEIGHT_M, _MAX_MARKED_SIZE_RANGE_M = 0.3, 0.8


@dataclass(frozen=True, eq=False)
class PaneSegment:
    """Adjacent columns of one region with the same `bounds` (None if unranged) and the same `overhead` value."""

    outline: Outline
    columns: slice
    bounds: RangeBounds | None
    overhead: bool
    assumed_range_m: float = 0.0
    """The near bound from the camera if `bounds` is None."""
    is_uncertain: bool = False
    """Unranged, and probably far away or above the robot. Its beams are unknown rather than glass."""


def locate_segments(
    view: LevelView, outlines: list[Outline], sensors: Sensors, settings: ObstacleSettings
) -> list[PaneSegment]:
    """Split `outlines`, which must be ordered lowest first. A pane that is above another takes that pane's bounds."""
    if not outlines:
        return []
    evidence = collect_evidence(view, outlines, sensors, settings.rail_height_m)
    bounds: list[RangeBounds | None] = [None]
    bounds_indices, (near, estimate) = np.zeros(len(view.x), np.intp), np.zeros((2, len(view.x)))
    for columns, run_bounds in flatten_recesses(
        view, evidence, list(_bound_runs(view, outlines, evidence, sensors, settings))
    ):
        if run_bounds:
            bounds_indices[columns] = len(bounds)
            bounds.append(run_bounds)
            for inverse_depth, (a, b) in ((near, run_bounds.near), (estimate, run_bounds.estimate)):
                inverse_depth[columns] = np.maximum(a + b * view.x[columns], 1 / _MAX_RANGE_M)
    # Glass whose bottom edge is at an occluder, such as a person's head, continues behind it.
    is_occluded = 0.9 * evidence.edge_solids[0] * (1 - 0.5 * estimate) > estimate
    is_occluded &= evidence.bottom < (_DOOR_HEIGHT_M - view.height_m) * evidence.edge_solids[0]
    clearance_m, segments = max(settings.robot_height_m - view.height_m, 0), []
    for outline in outlines:
        window = outline.window[0]
        indices = bounds_indices[window]
        is_high = (outline.bottom > clearance_m * estimate[window]) & (indices > 0) & ~is_occluded[window]
        borders = [0, *(np.flatnonzero(np.diff(2 * indices + is_high)) + 1).tolist(), len(indices)]
        for start, stop in pairwise(borders):
            segment = PaneSegment(outline, slice(start, stop), bounds[indices[start]], bool(is_high[start]))
            if segment.bounds is None:
                segment = _judge_unranged(segment, evidence, clearance_m, settings.near_range_m)
            elif segment.overhead and not _is_overhead_certain(segment, evidence, near, clearance_m):
                segment = _judge_unranged(segment, evidence, clearance_m, settings.near_range_m)
                segment = replace(segment, bounds=None, is_uncertain=True)
            segments.append(segment)
    return segments


def _is_overhead_certain(segment: PaneSegment, evidence: ColumnEvidence, near: np.ndarray, clearance_m: float) -> bool:
    """Return whether depth has measured the segment's frame, or it is overhead at the near bound of a lower pane.

    The floor line is not enough: a pane can hang in front of the wall at which the floor ends.
    """
    first = segment.outline.window[0].start
    start, stop = first + segment.columns.start, first + segment.columns.stop
    frame = evidence.edge_solids[:, start:stop].max(axis=0)
    if np.mean(SAME_SURFACE_RATIO * frame > evidence.background[start:stop]) > 0.5:
        return True
    around = np.s_[max(start - _ADJACENT_COLUMN_COUNT, 0) : stop + _ADJACENT_COLUMN_COUNT]
    lower_near = near[around] * (evidence.mask_foot[around] > 0)
    return bool(0 < clearance_m * lower_near.max() < np.median(segment.outline.bottom[segment.columns]))


def _bound_runs(
    view: LevelView, outlines: list[Outline], evidence: ColumnEvidence, sensors: Sensors, settings: ObstacleSettings
) -> Iterator[tuple[slice, RangeBounds | None]]:
    """Yield each run of adjacent glass columns on one plane, and its bounds."""
    fit, height_m = fit_planes(view, evidence), evidence.floor.height_m
    is_sill_hidden = settings.rail_height_m is None and sensors.floor_map is None and sensors.depth is None
    if settings.rail_height_m is not None:
        max_foot_height_m = 0.0
    elif is_sill_hidden:
        max_foot_height_m = _MAX_SILL_FRACTION * height_m
    else:
        max_foot_height_m = min(_MAX_GAP_M, _MAX_GAP_FRACTION * height_m)
    for run, line in fit.runs:
        glass_columns = run.start + np.flatnonzero(evidence.has_glass[run])
        if not len(glass_columns):
            continue
        columns = slice(int(glass_columns[0]), int(glass_columns[-1]) + 1)
        bounds = bound_range(view, evidence, fit, columns, line, max_foot_height_m)
        if bounds and is_sill_hidden and bounds.method == "floor":
            # A sill near the camera's height projects to a very distant foot, and so to a very tall pane.
            minimum = np.median((evidence.top - evidence.bottom)[glass_columns]) / _MIN_WINDOW_HEIGHT_M
            bounds = raise_near_bound(view, columns, bounds, np.array([minimum, 0]))
        if bounds and bounds.is_on_posts_only and sensors.depth is not None:
            yield from _split_at_convex_corner(view, outlines, sensors.depth, evidence, columns, bounds)
        else:
            yield columns, bounds


def _split_at_convex_corner(
    view: LevelView,
    outlines: list[Outline],
    depth: np.ndarray,
    evidence: ColumnEvidence,
    columns: slice,
    flat: RangeBounds,
) -> list[tuple[slice, RangeBounds]]:
    """Return the two sides of a corner that points at the camera, or else the `flat` pane."""
    outline = next((outline for outline in outlines if outline.window[0] == columns), None)
    if not outline or not (corner := fit_convex_corner(view, outline, flat.estimate, depth, evidence.floor)):
        return [(columns, flat)]
    right, left, corner_x = corner
    border = int(np.searchsorted(view.x, corner_x))
    halves = (slice(columns.start, border), right), (slice(border, columns.stop), left)
    return [(half, replace(flat, near=line, estimate=line)) for half, line in halves]


def _judge_unranged(
    segment: PaneSegment, evidence: ColumnEvidence, clearance_m: float, near_range_m: float
) -> PaneSegment:
    """Return `segment` with an assumed range. It is overhead only if it is above the robot even at `near_range_m`."""
    outline, columns = segment.outline, segment.columns
    bottom, top = outline.bottom[columns], outline.top[columns].max()
    lowest = bottom.min()
    if lowest * near_range_m > clearance_m:
        return replace(segment, overhead=True)
    # It is probably overhead if it would be above the robot with its top only at `_DOOR_HEIGHT_M`.
    may_be_overhead = lowest * max(_DOOR_HEIGHT_M - evidence.floor.height_m, clearance_m) > max(top * clearance_m, 0)
    # The glass is nearer than the background, which bounds the height of its bottom edge.
    may_be_overhead &= np.mean(bottom < clearance_m * evidence.background[outline.window[0]][columns]) < 0.5
    # A pane that is small in the image, above something that hides the floor, is probably far away.
    size_range_m = 0 if outline.is_truncated[columns].any() else float(_MIN_PANE_HEIGHT_M / (top - lowest))
    is_distant = size_range_m > max(_MAX_MARKED_SIZE_RANGE_M, near_range_m)
    range_m = size_range_m if is_distant else near_range_m
    return replace(segment, overhead=False, assumed_range_m=range_m, is_uncertain=bool(may_be_overhead or is_distant))
