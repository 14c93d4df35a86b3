"""The tracker's marks: points in the odometry frame, each with a range interval and log-odds."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.beams import (
    Pose,
    compute_min_range_by_beam,
    find_nearest_by_beam,
    get_beam_indices,
    transform_to_odometry,
    transform_to_robot,
)
from clearpane.obstacles.level_view import get_level_view
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD
from clearpane.results.camera import Camera

TRACK_POINT = np.dtype(
    [
        ("position", np.complex128),  # the near bound, as x + iy
        ("direction", np.complex128),  # of the ray from the camera on which the interval lies
        ("width_m", np.float64),  # from the near bound to the far bound
        ("radius_m", np.float64),
        ("log_odds", np.float64),
        ("seen_s", np.float64),
        ("hit_count", np.int64),
        ("miss_count", np.int64),  # consecutive
        ("track_id", np.int64),
        ("is_measured", bool),
        ("is_large", bool),  # whether its pane can fill the view
        ("seen_while_stationary", bool),
    ],
    align=True,
)
MAX_LOG_ODDS = 4.0
"""Evidence saturates, so that an opened door clears in `clear_after_s`."""

_CELL_M = 0.025
_MATCH_DISTANCE_M = 0.1
_MIN_MISS_COUNT = 3
_MIN_HELD_HIT_COUNT = 3
_INDEPENDENT_HIT_COUNT = 2.5  # a model repeats its errors, so hits add up to no more than this many
_MIN_FIRM_LOG_ODDS = 1.0
_PARTIAL_MISS_WEIGHT = 0.25
_INDEPENDENT_HIT_INTERVAL_S = 0.2  # frames that are closer in time repeat the same error
_NARROWER_RATIO = 0.8
_MIN_DISTANCE_M = 0.05
_MIN_WIDE_INTERVAL_M = 0.4
_TENTATIVE_TIMEOUT_S = 2.0  # out of view


class TrackerSettings(NamedTuple):
    """The parameters of `GlassMemory`, which describes them."""

    clear_after_s: float = 1.0
    hold_range_m: float = 1.2
    forget_after_s: float = 60.0
    stale_after_s: float = 1.0


class Observation(NamedTuple):
    """The evidence of one frame.

    Attributes:
        hits: A `TRACK_POINT` for each glass beam, in the robot frame.
        ranges_m: A full turn of ranges; inf is clear and NaN is unknown.
        open_sectors: Whether the camera saw no pane at each of a full turn of bearings from itself, if that is known.
        camera: The camera that captured the frame.
        pose: The robot's pose at the capture.
        elapsed_s: The time since the same camera's previous frame.
        is_stationary: Whether the robot has stood at `pose` for a while.
    """

    hits: np.ndarray
    ranges_m: np.ndarray
    open_sectors: np.ndarray | None
    camera: Camera
    pose: Pose
    elapsed_s: float
    is_stationary: bool


def create_hits(points: np.ndarray, widths_m: np.ndarray) -> np.ndarray:
    """Return certain, measured hits at `points`, the ends of adjacent beams in the robot frame."""
    hits = np.zeros(len(points), TRACK_POINT)
    hits["position"], hits["width_m"], hits["radius_m"] = points, widths_m, 0.6 * BEAM_STEP_RAD * np.abs(points)
    hits["log_odds"], hits["hit_count"], hits["is_measured"], hits["is_large"] = MAX_LOG_ODDS, 1, True, True
    return hits


def update_points(
    tracked: np.ndarray, observation: Observation, settings: TrackerSettings, stamp_s: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fuse `observation` into `tracked`. Both are modified.

    Returns:
        The tracked points, the positions of those that expired, and of those that were replaced or cleared.
    """
    hits, camera = observation.hits, observation.camera
    camera_position = complex(*camera.position_m[:2])
    points = transform_to_robot(observation.pose, tracked["position"])
    offsets, hit_offsets = points - camera_position, hits["position"] - camera_position
    distance_m, hit_distance_m = np.abs(offsets), np.abs(hit_offsets)
    in_view, forward_m = _find_points_in_view(offsets, camera)
    is_near = np.where(in_view, forward_m, distance_m) < settings.hold_range_m

    # An interval lies along a ray from the camera, so points and hits are paired by their bearing from it.
    bearings = get_beam_indices(offsets)
    paired = find_nearest_by_beam(hit_offsets, hits["radius_m"])[bearings]
    hit = _concatenate_points(hits, np.zeros(1, TRACK_POINT)).take(paired)
    ahead_m = np.append(hit_distance_m, np.nan)[paired] - distance_m
    is_overlapping = in_view & _test_overlap(ahead_m, hit["width_m"], tracked["width_m"])
    is_narrowed = hit["is_measured"] & (~tracked["is_measured"] | _test_narrower(hit["width_m"], tracked["width_m"]))
    # Within the hold range, only a better measurement moves a point farther away.
    is_moved = is_narrowed | (ahead_m < _CELL_M) | (hit["is_measured"] & ~is_near)
    is_replaced = is_overlapping & is_moved & ~_test_superseded(hit, tracked, ahead_m)
    is_seen = is_overlapping & (is_replaced | (ahead_m <= _MATCH_DISTANCE_M) | ~hit["is_measured"])

    beam_ahead_m = observation.ranges_m[get_beam_indices(points)] - np.abs(points)
    if observation.open_sectors is not None:
        beam_ahead_m[observation.open_sectors[bearings]] = np.inf
    # Glass that vanishes in front of a standing robot is a door that opened, unless its ray still meets a mask.
    has_opened = tracked["seen_while_stationary"] & (paired < 0)
    is_confirmed = tracked["is_large"] & (tracked["hit_count"] >= _MIN_HELD_HIT_COUNT) & ~has_opened
    is_held = is_near & is_confirmed
    is_missed = in_view & ~is_seen & ~is_held & (beam_ahead_m > _MATCH_DISTANCE_M) & ~(ahead_m <= _MATCH_DISTANCE_M)
    gain = hit["log_odds"] * min(observation.elapsed_s / _INDEPENDENT_HIT_INTERVAL_S, 1)
    gain = np.minimum(gain, np.maximum(_INDEPENDENT_HIT_COUNT * hit["log_odds"] - tracked["log_odds"], 0))
    # A mask that lacks the lower part of a pane is ranged at the floor behind it.
    loss = np.where(is_confirmed & (paired >= 0), _PARTIAL_MISS_WEIGHT, 1)
    loss *= MAX_LOG_ODDS * observation.elapsed_s / max(settings.clear_after_s, 1e-6)
    tracked["log_odds"] = np.clip(tracked["log_odds"] + gain * is_seen - loss * is_missed, 0, MAX_LOG_ODDS)
    tracked["hit_count"] += is_seen
    tracked["miss_count"] = (tracked["miss_count"] + is_missed) * ~is_seen
    tracked["track_id"] = np.where(is_seen & (hit["track_id"] > 0), hit["track_id"], tracked["track_id"])
    tracked["seen_while_stationary"] |= is_seen & observation.is_stationary
    # A point in view does not expire while its beam is unknown.
    is_firm = tracked["is_measured"] & (tracked["log_odds"] >= _MIN_FIRM_LOG_ODDS)
    tracked["seen_s"][is_seen | (is_near & (in_view | is_firm)) | (in_view & np.isnan(beam_ahead_m))] = stamp_s

    seen = np.flatnonzero(is_seen)
    is_added = np.ones(len(hits), bool)
    if len(seen):
        nearest = find_nearest_by_beam(offsets[seen], tracked["radius_m"][seen])[get_beam_indices(hit_offsets)]
        indices = seen[nearest]
        previous, hit_ahead_m = tracked.take(indices), hit_distance_m - distance_m[indices]
        is_same = (nearest >= 0) & _test_overlap(hit_ahead_m, hits["width_m"], previous["width_m"])
        for name in ("log_odds", "hit_count", "is_large"):
            hits[name] = np.maximum(hits[name], previous[name] * is_same)
        is_added = ~(is_same & ~is_replaced[indices] & _test_superseded(hits, previous, hit_ahead_m))
    measured = np.flatnonzero(tracked["is_measured"] & ~is_missed)
    if len(measured) and not hits["is_measured"].all():
        # An assumed range gives only a bearing, so any measured point near that ray ranges it.
        radii_m = tracked["radius_m"][measured] + _MATCH_DISTANCE_M
        behind_m = compute_min_range_by_beam(offsets[measured], radii_m)[get_beam_indices(hit_offsets)] - hit_distance_m
        is_added &= hits["is_measured"] | (behind_m > hits["width_m"] + 3 * _MATCH_DISTANCE_M)
    hits["direction"] = hit_offsets * cmath.exp(1j * observation.pose.yaw_rad) / np.maximum(hit_distance_m, 1e-6)
    hits["position"] = transform_to_odometry(observation.pose, hits["position"])
    hits["seen_s"], hits["seen_while_stationary"] = stamp_s, observation.is_stationary
    # Adjacent points overlap, so that no beam passes between them at a shorter range.
    hits["radius_m"] = np.maximum(hits["radius_m"], _CELL_M)

    is_cleared = (tracked["log_odds"] < 1e-6) & (tracked["miss_count"] >= _MIN_MISS_COUNT)
    is_expired = (stamp_s - tracked["seen_s"] > settings.forget_after_s) | (np.abs(points) < _MIN_DISTANCE_M)
    is_expired |= ~is_firm & ~in_view & (stamp_s - tracked["seen_s"] > _TENTATIVE_TIMEOUT_S)
    merged = _concatenate_points(hits.compress(is_added), tracked.compress(~(is_replaced | is_cleared | is_expired)))
    cells = np.rint(merged["position"] * (1 / _CELL_M))
    keys = (cells.real.astype(np.int64) << 32) + cells.imag.astype(np.int64)
    merged = merged.take(np.unique(keys, return_index=True)[1])
    return merged, tracked["position"][is_expired], tracked["position"][is_replaced | is_cleared]


def narrow_unseen_points(tracked: np.ndarray, track_ids: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Move each wide interval of `tracked` to where its ray meets a narrower pane. Return the vacated positions.

    A near bound can leave the view while its pane is still in it, and then no hit would replace it.

    Args:
        tracked: The points, which are modified.
        track_ids: The track of each measured pane of a frame.
        bounds: The panes' ends in the odometry frame, by bound (near, far), end (right, left) and pane.
    """
    wide = np.flatnonzero(tracked["width_m"] > _MIN_WIDE_INTERVAL_M)
    if not (len(wide) and len(track_ids)):
        return tracked["position"][:0]
    positions, directions, widths_m = (tracked[name][wide, None] for name in ("position", "direction", "width_m"))
    # In these coordinates each ray is the real axis, with its point at 0.
    right, left = ((bounds[:, end, None] - positions) * directions.conj() for end in (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        fractions = right.imag / (right.imag - left.imag)
        near_m, far_m = right.real + fractions * (left.real - right.real)
        # A pane is extended by up to its own width, for the rays of its own track.
        is_match = np.abs(fractions[0] - 0.5) <= 0.5 + (tracked["track_id"][wide, None] == track_ids)
        is_match &= (near_m > _MATCH_DISTANCE_M) & (near_m <= widths_m) & (np.abs(far_m - near_m) < widths_m / 2)
    rows = np.flatnonzero(is_match.any(axis=1))
    nearest = rows, np.where(is_match, near_m, np.inf)[rows].argmin(axis=1)
    moved = wide[rows]
    tracked["position"][moved] += near_m[nearest] * directions[rows, 0]
    tracked["radius_m"][moved] += 0.6 * BEAM_STEP_RAD * near_m[nearest]
    tracked["width_m"][moved], tracked["is_measured"][moved] = np.abs(far_m - near_m)[nearest], True
    return positions[rows, 0]


def _concatenate_points(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Concatenate as bytes, since NumPy copies a structured type field by field."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(TRACK_POINT)


def _test_overlap(ahead_m: np.ndarray, hit_width_m: np.ndarray, point_width_m: np.ndarray) -> np.ndarray:
    """Return whether the interval of a hit that is `ahead_m` beyond a point overlaps that point's interval."""
    return (ahead_m <= point_width_m + _MATCH_DISTANCE_M) & (ahead_m >= -hit_width_m - _MATCH_DISTANCE_M)


def _test_narrower(width_m: np.ndarray, other_width_m: np.ndarray) -> np.ndarray:
    return width_m < _NARROWER_RATIO * other_width_m - _CELL_M


def _test_superseded(hits: np.ndarray, points: np.ndarray, ahead_m: np.ndarray) -> np.ndarray:
    """Return whether each point ranges the glass better than the overlapping hit that is `ahead_m` beyond it."""
    is_better = (ahead_m < -_MATCH_DISTANCE_M) & _test_narrower(points["width_m"], hits["width_m"])
    return points["is_measured"] & (is_better | ~hits["is_measured"])


def _find_points_in_view(offsets: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each offset from the camera is in the image, at its height or on the floor, and its depth."""
    from_camera = offsets * cmath.exp(-1j * math.radians(camera.yaw_deg))
    forward_m = np.maximum(from_camera.real, 1e-3)
    view, x = get_level_view(camera), from_camera.imag / forward_m
    in_view = view.project_to_image(x, np.array([[0], [-view.height_m]]) / forward_m)[3].any(axis=0)
    return in_view & (from_camera.real > 0), forward_m
