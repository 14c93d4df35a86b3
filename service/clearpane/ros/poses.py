"""Camera extrinsics from transforms, and robot poses from odometry."""

import bisect
import cmath
import math
from collections import deque
from typing import Any

import numpy as np

from clearpane.obstacles import Pose
from clearpane.results.camera import compute_optical_angles_deg
from clearpane.ros.errors import NodeError
from clearpane.ros.inputs import get_stamp_s

PLACEHOLDER_INTRINSICS = {"width": 640, "height": 480, "fx": 525, "fy": 525, "cx": 320, "cy": 240}
_MAX_ODOMETRY_GAP_S = 0.25  # between a frame and the nearest odometry
_VELOCITY_WINDOW_S = 0.25
_MIN_SPEED_M_S = 0.03


class OdometryBuffer:
    """Stores the latest 1000 poses from `nav_msgs/Odometry`.

    Attributes:
        frame_id: The odometry frame of the latest message.
    """

    def __init__(self) -> None:
        self.frame_id = ""
        self._samples: deque[tuple[float, Pose]] = deque(maxlen=1000)
        self._is_odometry_expected = False

    def add_message(self, message: Any) -> None:
        """Store the pose in `message`, unless it is out of order or not finite."""
        self.frame_id = message.header.frame_id
        transform = read_transform(message.pose.pose.position, message.pose.pose.orientation)
        self.add_pose(compute_planar_pose(transform), get_stamp_s(message))

    def add_pose(self, pose: Pose, stamp_s: float) -> None:
        """Store `pose`, unless it is out of order or not finite."""
        if self._samples and stamp_s < self._samples[-1][0] - 1:  # a restarted bag or simulation
            self._samples.clear()
        self._is_odometry_expected |= len(self._samples) > 0 or not math.isfinite(sum(pose))
        if math.isfinite(sum(pose)) and not (self._samples and stamp_s <= self._samples[-1][0]):
            self._samples.append((stamp_s, pose))

    def compute_travel_direction_rad(self) -> float | None:
        """Return the direction of the last 0.25 s of motion in the robot frame, or None below 3 cm/s."""
        samples = self._samples.copy()
        if len(samples) < 2:
            return None
        end_s, end = samples[-1]
        start_index = bisect.bisect(samples, end_s - _VELOCITY_WINDOW_S, key=lambda sample: sample[0]) - 1
        start_s, start = samples[max(start_index, 0)]
        velocity = complex(end.x_m - start.x_m, end.y_m - start.y_m) / (end_s - start_s)
        # The chord of an arc has the heading of the arc's midpoint.
        heading_rad = start.yaw_rad + math.remainder(end.yaw_rad - start.yaw_rad, math.tau) / 2
        return cmath.phase(velocity * cmath.exp(-1j * heading_rad)) if abs(velocity) >= _MIN_SPEED_M_S else None

    def interpolate_pose(self, stamp_s: float) -> Pose | None:
        """Return the pose at `stamp_s`, or None if there has been no odometry.

        Raises:
            NodeError: No pose is within 0.25 s. Publishing an untracked scan would clear the tracked glass.
        """
        is_expected, samples = self._is_odometry_expected, self._samples.copy()
        if len(samples) < 2:
            if is_expected:
                raise NodeError("no_odometry", "the odometry is not finite, or its clock jumped; check odom_topic")
            return None
        after = min(max(bisect.bisect(samples, stamp_s, key=lambda sample: sample[0]), 1), len(samples) - 1)
        (start_s, start), (end_s, end) = samples[after - 1], samples[after]
        if (gap_s := min(abs(stamp_s - start_s), abs(stamp_s - end_s))) > _MAX_ODOMETRY_GAP_S:
            raise NodeError("no_odometry", f"the nearest odometry is {gap_s:.1f} s from the frame; check odom_topic")
        fraction = min(max((stamp_s - start_s) / (end_s - start_s), -2), 3)
        yaw_change_rad = math.remainder(end.yaw_rad - start.yaw_rad, math.tau)
        step = end.x_m - start.x_m, end.y_m - start.y_m, yaw_change_rad
        return Pose(*(value + fraction * change for value, change in zip(start, step, strict=True)))


def read_transform(translation: Any, quaternion: Any) -> np.ndarray:
    """Return the 4×4 matrix of the two fields of a `geometry_msgs/Transform` or `Pose`."""
    x, y, z, w = quaternion.x, quaternion.y, quaternion.z, quaternion.w
    cross, matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
    matrix[:3, :3] += 2 * (w * cross + cross @ cross)
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix


def compute_planar_pose(transform: np.ndarray) -> Pose:
    """Return the position and yaw of the 4×4 `transform`."""
    return Pose(float(transform[0, 3]), float(transform[1, 3]), math.atan2(transform[1, 0], transform[0, 0]))


def compute_extrinsic_fields(transform: np.ndarray, frame_id: str) -> dict[str, Any]:
    """Return the extrinsic fields of `Camera` for the 4×4 `transform` from the frame `frame_id` to the base frame.

    Raises:
        NodeError: `frame_id` is not an optical frame.
    """
    if transform[2, 2] > 0.87:
        message = f"the z axis of {frame_id!r} points up; stamp images with an optical frame, z forward"
        raise NodeError("no_transform", message)
    return make_extrinsic_fields(tuple(transform[:3, 3].tolist()), compute_optical_angles_deg(transform[:3, :3]))


def make_extrinsic_fields(
    position_m: tuple[float, float, float], angles_deg: tuple[float, float | None, float]
) -> dict[str, Any]:
    """Return the extrinsic fields of `Camera` for a position and a roll, pitch and yaw."""
    return {"position_m": position_m, **dict(zip(("roll_deg", "pitch_deg", "yaw_deg"), angles_deg, strict=True))}
