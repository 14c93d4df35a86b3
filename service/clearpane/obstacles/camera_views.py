"""The tracker's state for each camera: its clock, its latest scan and its earlier views."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from clearpane.obstacles.beams import Pose
from clearpane.obstacles.frame_timing import MIN_CLOCK_JUMP_S
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD, BEAMS_PER_TURN
from clearpane.obstacles.triangulation import PaneTriangulator
from clearpane.results.camera import Camera

_MOUNT_STEP_M, _MOUNT_STEP_DEG = 0.1, 15


@dataclass
class CameraView:
    """One camera's latest frame.

    Attributes:
        stamp_s: The capture time.
        pose: The robot's pose at `stamp_s`, or None if there was no odometry.
        bounds_m: The near and the far bound for a full turn of beams, or None after a failure.
        triangulator: The camera's earlier views.
    """

    stamp_s: float = -math.inf
    pose: Pose | None = None
    bounds_m: np.ndarray | None = None
    triangulator: PaneTriangulator = field(default_factory=PaneTriangulator)
    _jump_stamp_s: float = math.inf

    def detect_clock_jump(self, stamp_s: float) -> bool:
        """Return whether this frame and the previous one continue from an earlier time, as in a restarted bag."""
        is_far_behind = stamp_s < self.stamp_s - MIN_CLOCK_JUMP_S
        is_jump = is_far_behind and stamp_s > self._jump_stamp_s
        self._jump_stamp_s = stamp_s if is_far_behind and not is_jump else math.inf
        return is_jump


def get_mount_id(camera: Camera) -> Hashable:
    """Return an ID for a camera that was given none. It is coarse, because extrinsics from TF can vary."""
    return *(round(value_m / _MOUNT_STEP_M) for value_m in camera.position_m), round(camera.yaw_deg / _MOUNT_STEP_DEG)


def fuse_views(views: list[CameraView], pose: Pose | None) -> np.ndarray:
    """Return the near and the far bound of each beam at `pose`: glass wins over clear, and clear over unknown.

    The glass of a tracked view is omitted, since the tracked points hold it.
    """
    fused_m = np.full((2, BEAMS_PER_TURN), np.nan)
    for view in views:
        if (bounds_m := view.bounds_m) is None:
            continue
        near_m = bounds_m[0]
        if pose is not None and view.pose is not None:
            turn_rad = math.remainder(view.pose.yaw_rad - pose.yaw_rad, math.tau)
            near_m = np.where(near_m == np.inf, np.inf, np.nan)
            if turn_rad:
                near_m = np.roll(near_m, round(turn_rad / BEAM_STEP_RAD))
            bounds_m = near_m
        fused_m = np.where(np.isnan(fused_m[0]) | (near_m < fused_m[0]), bounds_m, fused_m)
    return fused_m
