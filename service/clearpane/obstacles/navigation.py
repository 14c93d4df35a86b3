"""The scans that a costmap needs besides the tracked glass: a barrier, and rays that clear stale marks."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.barrier import MIN_BARRIER_RANGE_M, POINT_SPACING_M, Barrier, find_distinct_indices
from clearpane.obstacles.beams import Pose, compute_min_range_by_beam, get_beam_indices, transform_to_robot
from clearpane.obstacles.frame_timing import MAX_FRAME_INTERVAL_S, MIN_CLOCK_JUMP_S
from clearpane.obstacles.level_view import is_direction_in_view
from clearpane.obstacles.memory import GlassMemory
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD, BEAMS_PER_TURN
from clearpane.results.camera import Camera
from clearpane.results.obstacles import ObstacleSettings, Scan

_STALE_MARK = np.dtype([("position", np.complex128), ("cleared_s", np.float64)])
_CLEARING_RADIUS_M = 0.1  # a mark's own radius plus a costmap cell
# Rasterized rays of equal length miss some cells between them, so the lengths vary by beam and by frame.
_OVERSHOOTS_M = np.resize([0.1, 0.2, 0.3, 0.15, 0.25], BEAMS_PER_TURN)
_CLEARING_RANGE_M = 5.0  # under `raytrace_max_range` in deploy/ros/nav2.yaml
_CLEARING_DURATION_S = 3.0  # a costmap reads only the latest scan, and the global one does so once a second
_MAX_STALE_MARK_COUNT = 20_000


class NavigationScans(NamedTuple):
    """Two scans of 720 beams from −π."""

    obstacles: Scan
    """The tracked glass, and the barrier."""
    clearing: Scan
    """For raytracing only: rays that end just beyond stale marks. They are no evidence of free space."""


class NavigationScanner:
    """Keeps a costmap consistent with a `GlassMemory`, and puts a `Barrier` across each unusable sector.

    Args:
        memory: The tracker that the frames update.
        settings: The geometry settings. The barrier is `near_range_m` from the camera, and at least 0.5 m.

    Attributes:
        settings: The geometry settings, which can be replaced between frames.
    """

    def __init__(self, memory: GlassMemory, settings: ObstacleSettings) -> None:
        self._memory, self.settings = memory, settings
        self._barriers: dict[Hashable, Barrier] = {}
        self._stale_marks = np.zeros(0, _STALE_MARK)
        self._stamp_s, self._overshoots_m = -math.inf, _OVERSHOOTS_M

    def update(
        self,
        tracked_scan: Scan,
        camera: Camera,
        unusable_bearings_rad: np.ndarray | None,
        pose: Pose | None,
        stamp_s: float,
        *,
        camera_id: Hashable = None,
    ) -> NavigationScans:
        """Add the barriers of all cameras to `tracked_scan`, the result of `GlassMemory.update` for one frame.

        Args:
            tracked_scan: The 360° scan.
            camera: The camera that captured the frame.
            unusable_bearings_rad: As in `FrameResult`. None means the whole view.
            pose: The robot's pose at `stamp_s`, or None if there is no odometry.
            stamp_s: The frame's capture time.
            camera_id: Identifies the camera. Each camera has its own barrier.
        """
        barrier = self._barriers.setdefault(camera_id, Barrier(self.settings.near_range_m))
        barrier.range_m = self.settings.near_range_m
        unranged_beams, unranged_bearings_rad = _find_unranged_glass(tracked_scan, camera)
        if unusable_bearings_rad is not None:
            unusable_bearings_rad = np.append(unusable_bearings_rad, unranged_bearings_rad)
        released = barrier.update(camera, unusable_bearings_rad, pose)
        points = np.concatenate([each.compute_points(pose) for each in self._barriers.values()])
        scan = tracked_scan
        if len(points):
            barrier_m = compute_min_range_by_beam(points, np.full(len(points), POINT_SPACING_M))
            barrier_m[barrier_m >= self.settings.max_range_m] = np.nan
            ranges_m = np.fmin(tracked_scan.to_laser_ranges(), barrier_m)
            # A beam has one range, so the barrier behind unranged glass takes every second beam.
            shared_beams = unranged_beams[1::2]
            ranges_m[shared_beams] = np.fmax(ranges_m[shared_beams], barrier_m[shared_beams])
            at_most_m = np.where(ranges_m == barrier_m, barrier_m, np.array(tracked_scan.at_most, np.float64))
            scan = Scan.from_laser(-math.pi, BEAM_STEP_RAD, self.settings.max_range_m, ranges_m, at_most_m)
        return NavigationScans(scan, self._cast_clearing_scan(scan, released, pose, stamp_s))

    def update_blind(
        self, camera: Camera, pose: Pose | None, stamp_s: float, *, camera_id: Hashable = None
    ) -> NavigationScans:
        """Return the tracked glass and a barrier across the view, for a frame that cannot be used."""
        unknown = self._create_scan(np.full(BEAMS_PER_TURN, np.nan))
        scan = self._memory.update(unknown, camera, pose, stamp_s, camera_id=camera_id)
        return self.update(scan, camera, None, pose, stamp_s, camera_id=camera_id)

    def _cast_clearing_scan(self, scan: Scan, released: np.ndarray, pose: Pose | None, stamp_s: float) -> Scan:
        """Return rays through each stale mark in range that no current mark occludes."""
        elapsed_s = min(max(stamp_s - self._stamp_s, 0), MAX_FRAME_INTERVAL_S)
        if not self._stamp_s - MIN_CLOCK_JUMP_S < stamp_s < self._stamp_s:  # cameras' stamps interleave
            self._stamp_s = stamp_s
        positions = np.concatenate([released, self._memory.forgotten_positions])
        if len(positions):
            added = np.zeros(len(positions), _STALE_MARK)
            added["position"] = positions
            marks = np.concatenate([added, self._stale_marks])
            self._stale_marks = marks[np.sort(find_distinct_indices(marks["position"]))[:_MAX_STALE_MARK_COUNT]]
        ranges_m, marks = np.full(BEAMS_PER_TURN, np.nan), self._stale_marks
        if pose is not None and len(marks):
            points = transform_to_robot(pose, marks["position"])
            distance_m, glass_m = np.abs(points), np.nan_to_num(scan.to_laser_ranges(), nan=np.inf, posinf=np.inf)
            is_reached = distance_m < np.minimum(glass_m[get_beam_indices(points)], _CLEARING_RANGE_M)
            if is_reached.any():
                radii_m = np.full(np.count_nonzero(is_reached), _CLEARING_RADIUS_M)
                # The minimum of the negated ranges is the farthest mark.
                end_m = -compute_min_range_by_beam(points[is_reached], radii_m, -distance_m[is_reached])
                self._overshoots_m = np.roll(self._overshoots_m, 1)
                ranges_m = np.where(np.isfinite(end_m), np.minimum(end_m + self._overshoots_m, glass_m), np.nan)
                marks["cleared_s"] += elapsed_s * is_reached
                self._stale_marks = marks[marks["cleared_s"] < _CLEARING_DURATION_S]
        return self._create_scan(np.minimum(ranges_m, self.settings.max_range_m - 0.01))

    def _create_scan(self, ranges_m: np.ndarray) -> Scan:
        return Scan.from_laser(-math.pi, BEAM_STEP_RAD, self.settings.max_range_m, ranges_m, ranges_m * np.nan)


def _find_unranged_glass(scan: Scan, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return the beams, and the bearings from `camera`, of glass in view with a wide interval that starts nearby.

    Its near bound can lie inside the robot's footprint, where Nav2 erases every mark, so it needs a barrier too.
    """
    ranges_m, far_m = scan.to_laser_ranges(), np.array(scan.at_most, np.float64)
    beams = np.flatnonzero(np.isfinite(ranges_m) & ~(far_m - ranges_m < MIN_BARRIER_RANGE_M / 2))
    offsets = ranges_m[beams] * np.exp(1j * scan.angles[beams]) - complex(*camera.position_m[:2])
    is_selected = is_direction_in_view(camera, offsets) & (np.abs(offsets) < MIN_BARRIER_RANGE_M)
    return beams[is_selected], np.angle(offsets[is_selected])
