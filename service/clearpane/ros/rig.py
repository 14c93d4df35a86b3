"""Fuses the frames of a rig's cameras into one scan, and selects the camera to process next. It imports no ROS."""

import cmath
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clearpane.obstacles import Frame, FrameResult, GlassMemory, ObstaclePipeline, Pose, TrackerSettings
from clearpane.obstacles.depth_validation import FloorMismatchError
from clearpane.obstacles.level_view import is_direction_in_view
from clearpane.obstacles.navigation import NavigationScanner, NavigationScans
from clearpane.results.camera import Camera, parse_camera
from clearpane.results.errors import BlindFrameError, ClearpaneError
from clearpane.results.segmentation import Segmentation
from clearpane.ros.poses import PLACEHOLDER_INTRINSICS, OdometryBuffer
from clearpane.ros.settings import TRACKING_PARAMETERS, NodeSettings
from clearpane.scheduling.camera_scheduler import CameraScheduler, find_facing_cameras

SegmentFunction = Callable[..., Segmentation]
"""`Segmenter.segment` or `Client.segment`."""

_BARRIER_RELEASE_DISTANCE_M = 1.5


class RigUpdate(NamedTuple):
    """The outcome of one frame. Exactly one of `result` and `error` is None."""

    scans: NavigationScans
    result: FrameResult | None
    error: ClearpaneError | None
    pose: Pose | None


@dataclass
class _CameraState:
    camera: Camera | None = None
    stamp_s: float = -math.inf
    barrier_pose: Pose | None = None
    """The robot's pose at the latest update of the camera's barrier."""


class CameraRig:
    """One pipeline and one tracker for all of the cameras in `settings`. Not thread-safe.

    Attributes:
        memory: The tracker.
    """

    def __init__(self, settings: NodeSettings, segment: SegmentFunction, odometry: OdometryBuffer) -> None:
        self.memory, self._odometry = GlassMemory(), odometry
        self._pipeline = ObstaclePipeline.from_segment_function(
            lambda pixels: segment(pixels, threshold=self._settings.threshold), settings, self.memory
        )
        self._scanner = NavigationScanner(self.memory, settings)
        self._scheduler = CameraScheduler(settings.min_camera_rate_hz)
        self._states = {name: _CameraState() for name in settings.get_cameras()}
        self.apply_settings(settings)

    def apply_settings(self, settings: NodeSettings) -> None:
        """Use the run-time parameters of `settings` from the next frame on. The tracks are kept."""
        self._settings = self._pipeline.settings = self._scanner.settings = settings
        self.memory.settings = TrackerSettings(**settings.model_dump(include=TRACKING_PARAMETERS))
        self._scheduler.min_rate_hz = settings.min_camera_rate_hz

    def select_camera(self, ready_cameras: Collection[str], now_s: float) -> str:
        """Return the one of `ready_cameras` to process next. A stationary robot gives priority to its heading."""
        yaws_rad = {name: math.radians(state.camera.yaw_deg) for name, state in self._states.items() if state.camera}
        facing_cameras = find_facing_cameras(yaws_rad, self._odometry.compute_travel_direction_rad() or 0.0)
        return self._scheduler.select_camera(ready_cameras, facing_cameras, now_s)

    def process_frame(self, name: str, frame: Frame) -> RigUpdate:
        """Update the tracker from one `frame` of the camera `name`, and return the fused scans.

        Raises:
            ClearpaneError: The frame failed for a reason other than its scene.
        """
        state, camera, stamp_s = self._states[name], parse_camera(frame.camera), frame.stamp_s
        state.camera, result, error = camera, None, None
        try:
            result = self._pipeline.process_frame(replace(frame, camera_id=name))
        except (BlindFrameError, FloorMismatchError) as scene_error:
            # The scene can cause these. With no scan, Nav2 would never let the robot turn away from it.
            error, pose = scene_error, self._odometry.interpolate_pose(stamp_s)
            scans = self._scanner.update_blind(camera, pose, stamp_s, camera_id=name)
        else:
            pose, bearings_rad = result.pose, result.unusable_bearings_rad
            scans = self._scanner.update(result.scan, camera, bearings_rad, pose, stamp_s, camera_id=name)
        state.stamp_s, state.barrier_pose = stamp_s, pose
        if pose is not None:
            scans = self._update_stale_camera_barriers(camera, pose, stamp_s) or scans
        return RigUpdate(scans, result, error, pose)

    def _update_stale_camera_barriers(
        self, current_camera: Camera, pose: Pose, stamp_s: float
    ) -> NavigationScans | None:
        """Put a barrier across a stale camera's view while the robot moves into it. Return the scans if they changed.

        An unknown beam does not stop Nav2, and the other cameras keep the scan's timeout from doing so.
        """
        scans, direction_rad = None, self._odometry.compute_travel_direction_rad()
        stale_states = {
            name: state
            for name, state in self._states.items()
            if abs(stamp_s - state.stamp_s) > self._settings.stale_after_s
        }
        blocked_cameras = {} if direction_rad is None else self._find_blocked_cameras(stale_states, direction_rad)
        for name, state in stale_states.items():
            if camera := blocked_cameras.get(name):
                state.barrier_pose, bearings_rad = pose, None
            elif state.barrier_pose and math.dist(pose[:2], state.barrier_pose[:2]) > _BARRIER_RELEASE_DISTANCE_M:
                # With no unusable bearings the whole barrier is removed, whichever camera is passed.
                camera, state.barrier_pose, bearings_rad = current_camera, None, np.zeros(0)
            else:
                continue
            scan = self.memory.compute_scan(pose, stamp_s)
            scans = self._scanner.update(scan, camera, bearings_rad, pose, stamp_s, camera_id=name)
        return scans

    def _find_blocked_cameras(self, stale_states: dict[str, _CameraState], direction_rad: float) -> dict[str, Camera]:
        """Return the stale cameras that may view `direction_rad`, unless a working camera views it."""
        if not stale_states:
            return {}
        viewing_cameras = {
            name: state.camera
            for name, state in self._states.items()
            if state.camera and is_direction_in_view(state.camera, cmath.rect(1, direction_rad))
        }
        if viewing_cameras:
            return viewing_cameras if viewing_cameras.keys() <= stale_states.keys() else {}
        # A camera that never sent a frame has no known view. Rounding the yaw keeps its `LevelView` cached.
        extrinsics = {"position_m": (0, 0, 1), "pitch_deg": 0, "yaw_deg": round(math.degrees(direction_rad), -1)}
        placeholder = parse_camera(PLACEHOLDER_INTRINSICS | extrinsics)
        return {name: placeholder for name, state in stale_states.items() if state.camera is None}
