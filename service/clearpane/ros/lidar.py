"""Selects the `sensor_msgs/LaserScan` for a frame, and moves it to that frame's capture time. It imports no ROS."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from clearpane.obstacles.beams import transform_to_odometry, transform_to_robot
from clearpane.results.errors import ClearpaneError
from clearpane.results.lidar import LidarScan, parse_lidar_scan
from clearpane.ros.errors import NodeError
from clearpane.ros.health import HealthReport
from clearpane.ros.inputs import find_nearest_message, get_stamp_s
from clearpane.ros.poses import OdometryBuffer, compute_planar_pose

_QUEUE_SIZE = 32
_MAX_SKEW_S = 0.25  # the latest complete scan of a 5 Hz lidar
_MAX_UNTRACKED_SKEW_S = 0.05  # without odometry, the motion between the two stamps is not compensated
_MAX_TILT_DEG = 5
_WARNING_DELAY_S = 1.0


class LidarBuffer:
    """Keeps the latest scans of one planar lidar. A frame with no usable scan is ranged without one.

    Args:
        lookup_transform: Returns the 4×4 transform from the frame of a header to the base frame.
        odometry: The robot's poses.
    """

    def __init__(self, lookup_transform: Callable[[Any], np.ndarray], odometry: OdometryBuffer) -> None:
        self._lookup_transform, self._odometry = lookup_transform, odometry
        self._messages: deque[Any] = deque(maxlen=_QUEUE_SIZE)
        self._last_used_s, self._error_message = -math.inf, "no frame has been processed"

    def add_message(self, message: Any) -> None:
        self._messages.append(message)

    def select_scan(self, stamp_s: float) -> LidarScan | None:
        """Return the nearest scan, with the lidar's pose in the robot frame at `stamp_s`, or None."""
        try:
            scan = self._convert_nearest_message(stamp_s)
        except ClearpaneError as error:
            self._error_message = str(error)
            return None
        self._last_used_s, self._error_message = time.monotonic(), "no frame has been processed lately"
        return scan

    def compute_report(self) -> HealthReport:
        """Return the lidar's state, for /diagnostics."""
        if time.monotonic() - self._last_used_s > _WARNING_DELAY_S:
            return HealthReport("WARN", "no_lidar", f"ranging without the lidar: {self._error_message}", {})
        return HealthReport("OK", "ok", "ranging with the lidar", {})

    def _convert_nearest_message(self, stamp_s: float) -> LidarScan:
        frame_pose = self._odometry.interpolate_pose(stamp_s)
        max_skew_s = _MAX_SKEW_S if frame_pose else _MAX_UNTRACKED_SKEW_S
        message = find_nearest_message(self._messages.copy(), stamp_s, max_skew_s)
        if message is None:
            raise NodeError("no_lidar", f"no scan within {max_skew_s:g} s of the frame; check lidar_topic")
        transform = self._lookup_transform(message.header)
        if abs(transform[2, 2]) < math.cos(math.radians(_MAX_TILT_DEG)):
            raise NodeError("no_lidar", f"{message.header.frame_id!r} is tilted by over {_MAX_TILT_DEG}°")
        mount = compute_planar_pose(transform)
        position, yaw_rad = complex(mount.x_m, mount.y_m), mount.yaw_rad
        if frame_pose and (scan_pose := self._odometry.interpolate_pose(get_stamp_s(message))):
            position = complex(transform_to_robot(frame_pose, transform_to_odometry(scan_pose, np.array(position))))
            yaw_rad += scan_pose.yaw_rad - frame_pose.yaw_rad
        sign = math.copysign(1, transform[2, 2])  # an upside-down lidar sweeps clockwise
        return parse_lidar_scan(
            {
                "angle_min": sign * message.angle_min,
                "angle_increment": sign * message.angle_increment,
                "ranges": list(message.ranges),
                "range_min": message.range_min,
                "range_max": message.range_max,
                "position_m": (position.real, position.imag),
                "yaw_deg": math.degrees(yaw_rad),
            }
        )
