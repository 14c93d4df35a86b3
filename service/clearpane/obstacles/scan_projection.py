"""Projects pane segments to polylines on the ground plane, and casts a scan against them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.localization import PaneSegment
from clearpane.results.obstacles import ObstacleSettings, Scan

BEAMS_PER_TURN = 720
BEAM_STEP_RAD = 2 * math.pi / BEAMS_PER_TURN
_MAX_RANGE_M = 100.0
_ARC_STEP_RAD = math.radians(5)


@dataclass(frozen=True, eq=False)
class GroundPolyline:
    """A segment's top-down projection in the robot frame, from right to left."""

    points_m: np.ndarray
    far_points_m: np.ndarray
    """The far bound of each of `points_m`, on the same ray from the camera."""

    @cached_property
    def range_m(self) -> float:
        """The near bound of the distance from the robot's origin to the nearest point."""
        return _compute_min_distance_m(self.points_m)

    @property
    def at_most_m(self) -> float:
        """The far bound of `range_m`."""
        return max(_compute_min_distance_m(self.far_points_m), self.range_m)


def _compute_min_distance_m(points_m: np.ndarray) -> float:
    nearest = math.inf
    for start, end in pairwise(points_m.view(np.complex128).ravel().tolist()):
        along = min(max((-start / (end - start)).real, 0), 1) if end != start else 0
        nearest = min(nearest, abs(start + along * (end - start)))
    return nearest


class UnknownSector(NamedTuple):
    """A sector between two x of the view that can contain glass at any range beyond `polyline`, if it has one."""

    x: np.ndarray
    polyline: GroundPolyline | None


def project_segment(view: LevelView, segment: PaneSegment, settings: ObstacleSettings) -> GroundPolyline | None:
    """Return the ground projection of `segment`, or None if it is overhead and unranged."""
    outline, columns, bounds = segment.outline, segment.columns, segment.bounds
    x = np.array([outline.x[columns.start] - view.x_step / 2, outline.x[columns.stop - 1] + view.x_step / 2])
    if bounds is None:
        return None if segment.overhead else _create_assumed_arc(view, x, segment, settings)
    near = bounds.near[0] + bounds.near[1] * x
    # A plane whose vanishing point is within the segment is clipped at `_MAX_RANGE_M`.
    if near.min() < 1 / _MAX_RANGE_M < near.max():
        order = np.argsort(near)
        x[order[0]] = np.interp(1 / _MAX_RANGE_M, near[order], x[order])
    far = np.minimum(bounds.far[0] + bounds.far[1] * x, near)
    near_m, far_m = (1 / np.maximum(bound, 1 / _MAX_RANGE_M) for bound in (near, far))
    return GroundPolyline(view.project_to_ground(x, near_m), view.project_to_ground(x, far_m))


def _create_assumed_arc(
    view: LevelView, x: np.ndarray, segment: PaneSegment, settings: ObstacleSettings
) -> GroundPolyline:
    """Return an arc around the camera. Its far bound is where the lowest ray meets the floor or the robot's top."""
    bottom = float(segment.outline.bottom[segment.columns].min())
    rise_m = -view.height_m if bottom < 0 else max(settings.robot_height_m - view.height_m, 0)
    forward_m = max(min(rise_m / bottom, settings.max_range_m) if bottom else settings.max_range_m, 0.05)
    right, left = np.arctan(x)
    bearings = np.linspace(right, left, 2 + int((left - right) / _ARC_STEP_RAD))
    arc = view.project_to_ground(np.tan(bearings), min(segment.assumed_range_m, forward_m) * np.cos(bearings))
    return GroundPolyline(arc, view.project_to_ground(np.tan(bearings), np.full(len(bearings), forward_m)))


def cast_scan(
    view: LevelView, polylines: list[GroundPolyline], unknown_sectors: list[UnknownSector], max_range_m: float
) -> Scan:
    """Return a scan: glass where a beam hits a polyline, else clear if it is covered and in no unknown sector."""
    yaw = math.radians(view.camera.yaw_deg)

    def compute_bearing_span(x: np.ndarray, nearby: list[GroundPolyline]) -> tuple[float, float]:
        """Include `nearby`, since parallax puts near glass outside the camera's own bearings."""
        points = (point for polyline in nearby for point in polyline.points_m.tolist())
        bearings = [math.remainder(math.atan2(y_m, x_m) - yaw, math.tau) for x_m, y_m in points]
        bearings += map(math.atan, x.tolist())
        return yaw + min(bearings), yaw + max(bearings)

    right, left = compute_bearing_span(view.covered_x, polylines)
    first = math.ceil(right / BEAM_STEP_RAD)
    angles = np.arange(first, min(math.floor(left / BEAM_STEP_RAD) + 1, first + BEAMS_PER_TURN)) * BEAM_STEP_RAD

    right, left = compute_bearing_span(view.covered_x, [])
    clear = (angles >= right) & (angles <= left)
    for sector in unknown_sectors:
        right, left = compute_bearing_span(sector.x, [sector.polyline] if sector.polyline else [])
        clear &= (angles < right) | (angles > left)
    ranges_m, at_most_m = _intersect_beams(angles, polylines)
    ranges_m[(ranges_m > max_range_m) & ~(clear & np.isinf(ranges_m))] = np.nan
    return Scan.from_laser(first * BEAM_STEP_RAD, BEAM_STEP_RAD, max_range_m, ranges_m, at_most_m)


def _intersect_beams(angles: np.ndarray, polylines: list[GroundPolyline]) -> tuple[np.ndarray, np.ndarray]:
    """Return each beam's range to the nearest polyline, or inf, and the far bound of that point, or NaN."""
    if not polylines:
        return np.full(len(angles), np.inf), np.full(len(angles), np.nan)
    x0, y0 = np.concatenate([polyline.points_m[:-1] for polyline in polylines]).T[..., None]
    x1, y1 = np.concatenate([polyline.points_m[1:] for polyline in polylines]).T[..., None]
    cos, sin = np.cos(angles), np.sin(angles)
    side0, side1 = cos * y0 - sin * x0, cos * y1 - sin * x1
    crosses = (side0 * side1 <= 0) & (side0 != side1)
    ranges_m = np.divide(x0 * y1 - x1 * y0, side1 - side0, out=np.full(side0.shape, np.inf), where=crosses)
    ranges_m[ranges_m <= 0] = np.inf
    hit = ranges_m.argmin(axis=0), np.arange(len(angles))
    fractions = np.divide(side0[hit], side0[hit] - side1[hit], out=np.zeros(len(angles)), where=crosses[hit])
    # The ratio of the near to the far bound is linear along a segment, apart from the camera's offset.
    ratios = [np.hypot(*polyline.points_m.T) / np.hypot(*polyline.far_points_m.T) for polyline in polylines]
    start, end = (np.concatenate([each[part] for each in ratios])[hit[0]] for part in (np.s_[:-1], np.s_[1:]))
    return ranges_m[hit], ranges_m[hit] / np.clip(start + fractions * (end - start), 1e-3, 1)
