"""Looks up transforms in TF."""

from typing import Any

import numpy as np
from rclpy.duration import Duration
from rclpy.time import Time

from clearpane.results.errors import BadParameterError
from clearpane.ros.errors import NodeError
from clearpane.ros.inputs import get_stamp_s
from clearpane.ros.poses import read_transform

_LOOKUP_TIMEOUT_S = 0.1


class TransformLookup:
    """One TF listener for the node. It subscribes only if `start_listener` is called, since /tf has a high rate."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._listener: Any = None
        self._exception_type: type[Exception] = LookupError

    def start_listener(self, alternative: str) -> None:
        """Subscribe to TF, once.

        Args:
            alternative: How to run without TF, for the error message.

        Raises:
            BadParameterError: tf2_ros is not installed.
        """
        try:
            import tf2_ros
        except ImportError:
            message = f"tf2_ros is not installed: install ros-$ROS_DISTRO-tf2-ros-py, or {alternative}"
            raise BadParameterError(message) from None
        self._listener = self._listener or tf2_ros.TransformListener(tf2_ros.Buffer(), self._node)
        self._exception_type = tf2_ros.TransformException

    def lookup_sensor_transform(self, base_frame: str, header: Any) -> np.ndarray:
        """Return the 4×4 transform from the frame of `header` to `base_frame`, at the stamp of `header`.

        Raises:
            NodeError: TF does not have it within 0.1 s.
        """
        stamp = Time.from_msg(header.stamp)
        return self._lookup_transform(base_frame, header.frame_id, stamp, _LOOKUP_TIMEOUT_S, "base_frame")[0]

    def lookup_mount_transform(self, base_frame: str, header: Any) -> np.ndarray:
        """Return the latest transform of a rigidly mounted sensor. It never waits, so a missing one delays no frame.

        Raises:
            NodeError: TF does not have it.
        """
        return self._lookup_transform(base_frame, header.frame_id, Time(), 0, "base_frame")[0]

    def lookup_localization(self, map_frame: str, odometry_frame: str) -> tuple[np.ndarray, float]:
        """Return the latest 4×4 transform from `odometry_frame` to `map_frame`, and its stamp, which is 0 if static.

        A lookup at a stamp would interpolate across a loop closure's jump.

        Raises:
            NodeError: TF does not have it.
        """
        return self._lookup_transform(map_frame, odometry_frame, Time(), 0, "map_frame")

    def _lookup_transform(
        self, target_frame: str, source_frame: str, stamp: Time, timeout_s: float, parameter: str
    ) -> tuple[np.ndarray, float]:
        try:
            stamped = self._listener.buffer.lookup_transform(
                target_frame, source_frame, stamp, Duration(seconds=timeout_s)
            )
        except self._exception_type as error:
            message = f"TF has no {source_frame!r} in {target_frame!r} ({error}); check {parameter}"
            raise NodeError("no_transform", message) from None
        return read_transform(stamped.transform.translation, stamped.transform.rotation), get_stamp_s(stamped)
