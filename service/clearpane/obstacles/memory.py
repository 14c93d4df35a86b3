"""Tracks glass across the frames of one or more cameras, and fuses them into one 360° scan."""

import cmath
import copy
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.beams import (
    Pose,
    convert_bearings_to_beams,
    find_nearest_by_beam,
    get_beam_indices,
    transform_to_odometry,
    transform_to_robot,
)
from clearpane.obstacles.camera_views import CameraView, fuse_views, get_mount_id
from clearpane.obstacles.frame_timing import MAX_FRAME_INTERVAL_S
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD, BEAMS_PER_TURN
from clearpane.obstacles.track_association import TrackAssociator, compute_pane_rays
from clearpane.obstacles.track_hits import (
    extract_hits,
    find_open_sectors,
    label_and_move_hits,
    move_pane,
    recast_glass_beams,
)
from clearpane.obstacles.track_points import (
    TRACK_POINT,
    Observation,
    TrackerSettings,
    narrow_unseen_points,
    update_points,
)
from clearpane.obstacles.triangulation import PaneTriangulator
from clearpane.results.camera import Camera
from clearpane.results.errors import BadParameterError
from clearpane.results.obstacles import GroundSegment, Obstacles, ObstacleSettings, Scan

__all__ = ["GlassMemory", "Pose", "Track", "TrackedFrame", "TrackerSettings"]

_STATIONARY_M, _STATIONARY_RAD, _STATIONARY_S = 0.03, math.radians(3), 0.5
_MAX_CAMERA_COUNT = 64


class Track(NamedTuple):
    """A tracked pane.

    Attributes:
        track_id: The `track_id` of its panes.
        class_name: Glass or mirror.
        ends_m: The ends of its near bound in the odometry frame, as x, y.
        confidence: The probability that its log-odds give: 0.5 when it is about to be cleared, and at most 0.98.
    """

    track_id: int
    class_name: str
    ends_m: GroundSegment
    confidence: float


class TrackedFrame(NamedTuple):
    """One frame's obstacles with track IDs and narrowed bounds, and the fused 360° scan."""

    obstacles: Obstacles
    scan: Scan


class GlassMemory:
    """Merges each frame with the glass of earlier frames into a 360° scan for a costmap. Not thread-safe.

    Args:
        clear_after_s: How long a camera must observe no glass at a well-confirmed point before it is removed.
        hold_range_m: Confirmed points nearer than this to the camera are not cleared, because the model often misses a
            pane at close range. A point that was detected from the current stationary pose is cleared, since the scene
            has changed and the viewpoint has not.
        forget_after_s: How long an unobserved point is kept.
        stale_after_s: How long a camera's clear beams stay in the fused scan without a new frame from it.

    Attributes:
        settings: The arguments. Assign a new `TrackerSettings` to change them; the tracks are kept.
        forgotten_positions: The points that the latest update dropped where no beam of the scan clears their marks
            from a costmap, as x + iy in the odometry frame.
    """

    def __init__(
        self,
        *,
        clear_after_s: float = 1.0,
        hold_range_m: float = 1.2,
        forget_after_s: float = 60.0,
        stale_after_s: float = 1.0,
    ) -> None:
        self.settings = TrackerSettings(clear_after_s, hold_range_m, forget_after_s, stale_after_s)
        self.forgotten_positions = np.zeros(0, np.complex128)
        self._points, self._associator = np.zeros(0, TRACK_POINT), TrackAssociator()
        self._views: dict[Hashable, CameraView] = {}
        self._stamp_s, self._range_max_m = -math.inf, ObstacleSettings().max_range_m
        self._stationary_since: tuple[Pose, float] | None = None

    def update(
        self, scan: Scan, camera: Camera, pose: Pose | None, stamp_s: float, *, camera_id: Hashable = None
    ) -> Scan:
        """Update the tracked points from one frame's scan. `track_obstacles` also uses and labels its panes.

        Args:
            scan: The frame's scan.
            camera: The camera that captured the frame.
            pose: The robot's pose at `stamp_s`. None discards all tracked points.
            stamp_s: The frame's capture time. A frame that is older than an earlier one of the same camera changes no
                tracked point.
            camera_id: Identifies the camera. None identifies it by its position and yaw.

        Returns:
            The fused scan, with 720 beams from −π.

        Raises:
            BadParameterError: `pose` or `stamp_s` is not finite. The tracked points are unchanged.
        """
        obstacles = Obstacles(panes=[], scan=scan, model="")
        return self.track_obstacles(obstacles, camera, pose, stamp_s, camera_id=camera_id).scan

    def track_obstacles(
        self, obstacles: Obstacles, camera: Camera, pose: Pose | None, stamp_s: float, *, camera_id: Hashable = None
    ) -> TrackedFrame:
        """Update the tracks from one frame's panes and scan. The other arguments are those of `update`."""
        _validate_pose_and_stamp(pose, stamp_s)
        camera_id = get_mount_id(camera) if camera_id is None else camera_id
        self.forgotten_positions = self.forgotten_positions[:0]
        view = self._views.get(camera_id) or CameraView()
        if view.detect_clock_jump(stamp_s):
            self._discard_tracks()
            self._views, self._stamp_s, view = {}, -math.inf, CameraView()
        if stamp_s < view.stamp_s:
            return copy.deepcopy(self)._apply_frame(obstacles, camera, pose, view.stamp_s, camera_id)
        return self._apply_frame(obstacles, camera, pose, stamp_s, camera_id)

    def mark_camera_failed(self, camera_id: Hashable) -> None:
        """Make the camera's sector unknown until its next frame. Tracked glass stays."""
        if view := self._views.get(camera_id):
            view.bounds_m = None

    def compute_scan(self, pose: Pose | None, stamp_s: float) -> Scan:
        """Return the fused scan at `pose` and `stamp_s`, without a new frame.

        Raises:
            BadParameterError: `pose` or `stamp_s` is not finite.
        """
        _validate_pose_and_stamp(pose, stamp_s)
        return self._create_scan(self._fuse_bounds(pose, stamp_s))

    def list_tracks(self) -> list[Track]:
        """Return the tracks that have marks in the scan, oldest first. `update` creates none."""
        tracks = []
        for track_id in np.unique(self._points["track_id"][self._points["track_id"] > 0]).tolist():
            points = self._points[self._points["track_id"] == track_id]
            center = points["position"].mean()
            offsets = points["position"] - center
            axis = cmath.exp(0.5j * cmath.phase(np.square(offsets).sum()))  # the principal axis
            along_m = (offsets / axis).real
            first, last = (complex(np.round(center + axis * end_m, 3)) for end_m in (along_m.min(), along_m.max()))
            ends_m = (first.real, first.imag), (last.real, last.imag)
            confidence = round(1 / (1 + math.exp(-points["log_odds"].mean())), 3)
            tracks.append(Track(track_id, self._associator.get_class_name(track_id), ends_m, confidence))
        return tracks

    def _apply_frame(
        self, obstacles: Obstacles, camera: Camera, pose: Pose | None, stamp_s: float, camera_id: Hashable
    ) -> TrackedFrame:
        view = self._views.pop(camera_id, None) or CameraView()
        self._views = dict(list(self._views.items())[1 - _MAX_CAMERA_COUNT :]) | {camera_id: view}
        elapsed_s = min(stamp_s - view.stamp_s, MAX_FRAME_INTERVAL_S)
        self._stamp_s, self._range_max_m = max(self._stamp_s, stamp_s), obstacles.scan.range_max
        view.stamp_s, view.pose, view.bounds_m = stamp_s, pose, _expand_to_full_turn(obstacles.scan)
        if pose is None:
            self._discard_tracks()
            return TrackedFrame(obstacles, self.compute_scan(None, stamp_s))

        hits = extract_hits(view.bounds_m, camera)
        if obstacles.panes:
            obstacles = self._track_panes(obstacles, hits, camera, pose, view)
        is_stationary = self._update_stationary_state(pose, stamp_s)
        observation = Observation(
            hits, view.bounds_m[0], find_open_sectors(obstacles, camera), camera, pose, elapsed_s, is_stationary
        )
        self._points, expired, removed = update_points(self._points, observation, self.settings, self._stamp_s)
        if measured := [pane for pane in obstacles.panes if pane.method != "assumed" and pane.far_ends_m]:
            ends = np.array([(pane.ends_m, pane.far_ends_m) for pane in measured]).view(np.complex128)[..., 0]
            track_ids, bounds = np.array([pane.track_id for pane in measured]), transform_to_odometry(pose, ends)
            removed = np.append(removed, narrow_unseen_points(self._points, track_ids, bounds.transpose(1, 2, 0)))
        self._associator.remove_unmarked_tracks(set(self._points["track_id"].tolist()), self._stamp_s)
        bounds_m = self._fuse_bounds(pose, stamp_s)
        is_unknown = np.isnan(bounds_m[0][get_beam_indices(transform_to_robot(pose, removed))])
        self.forgotten_positions = np.concatenate([expired, removed[is_unknown]])
        return TrackedFrame(obstacles, self._create_scan(bounds_m))

    def _track_panes(
        self, obstacles: Obstacles, hits: np.ndarray, camera: Camera, pose: Pose, view: CameraView
    ) -> Obstacles:
        """Return `obstacles` with track IDs and narrowed bounds, and apply both to `hits` and `view` in place."""
        panes, camera_position = obstacles.panes, complex(*camera.position_m[:2])
        rays = [compute_pane_rays(pane, camera_position) for pane in panes]
        narrowed = view.triangulator.narrow_rays(panes, rays, camera, pose, view.stamp_s)
        track_ids = self._associator.assign_track_ids(panes, narrowed, camera_position, pose, self._stamp_s)
        panes = [
            (pane if new is old else move_pane(pane, new, camera_position)).model_copy(update={"track_id": track_id})
            for pane, old, new, track_id in zip(panes, rays, narrowed, track_ids, strict=True)
        ]
        label_and_move_hits(hits, panes, rays, narrowed, camera_position)
        scan = obstacles.scan
        if narrowed != rays:
            assert view.bounds_m is not None
            view.bounds_m = bounds_m = recast_glass_beams(view.bounds_m, hits, scan.range_max)
            beams = convert_bearings_to_beams(scan.angles)
            scan = Scan.from_laser(scan.angle_min, scan.angle_increment, scan.range_max, *bounds_m[:, beams])
        panes.sort(key=lambda pane: (pane.overhead, pane.range_m or math.inf))
        return obstacles.model_copy(update={"panes": panes, "scan": scan})

    def _fuse_bounds(self, pose: Pose | None, stamp_s: float) -> np.ndarray:
        views = [view for view in self._views.values() if stamp_s - view.stamp_s <= self.settings.stale_after_s]
        bounds_m = fuse_views(views, pose)
        if pose is None or not len(self._points):
            return bounds_m
        points = transform_to_robot(pose, self._points["position"])
        nearest = find_nearest_by_beam(points, self._points["radius_m"])
        near_m = np.abs(points)[nearest]
        is_tracked = (nearest >= 0) & ~(bounds_m[0] <= near_m)
        tracked_m = np.where(near_m > self._range_max_m, np.nan, [near_m, near_m + self._points["width_m"][nearest]])
        return np.where(is_tracked, tracked_m, bounds_m)

    def _create_scan(self, bounds_m: np.ndarray) -> Scan:
        return Scan.from_laser(-math.pi, BEAM_STEP_RAD, self._range_max_m, *bounds_m)

    def _discard_tracks(self) -> None:
        self._points, self._stationary_since = self._points[:0], None
        self._associator.remove_all_tracks()
        for view in self._views.values():
            view.triangulator = PaneTriangulator()

    def _update_stationary_state(self, pose: Pose, stamp_s: float) -> bool:
        if self._stationary_since:
            anchor, since_s = self._stationary_since
            yaw_change_rad = abs(math.remainder(pose.yaw_rad - anchor.yaw_rad, math.tau))
            if math.dist(pose[:2], anchor[:2]) < _STATIONARY_M and yaw_change_rad < _STATIONARY_RAD:
                return stamp_s - since_s >= _STATIONARY_S
            if stamp_s < since_s:  # another camera's older frame
                return False
        self._stationary_since = (pose, stamp_s)
        self._points["seen_while_stationary"] = False
        return False


def _validate_pose_and_stamp(pose: Pose | None, stamp_s: float) -> None:
    if not all(map(math.isfinite, (*(pose or ()), stamp_s))):
        raise BadParameterError(f"pose and stamp_s must be finite, got {pose} at {stamp_s}; check the odometry")


def _expand_to_full_turn(scan: Scan) -> np.ndarray:
    """Return the laser ranges and the far bounds of `scan` on `BEAMS_PER_TURN` beams from −π."""
    bounds_m, near_m = np.full((2, BEAMS_PER_TURN), np.nan), scan.to_laser_ranges()
    bounds_m[:, convert_bearings_to_beams(scan.angles)] = near_m, np.fmax(np.array(scan.at_most, float), near_m)
    return bounds_m
