"""Connects the persistent glass map to TF and to its topics."""

from typing import Any

import numpy as np
from nav_msgs.msg import OccupancyGrid as OccupancyGridMessage
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from clearpane.obstacles import FrameResult, Pose
from clearpane.obstacles.glass_map import OCCUPIED, UNKNOWN, OccupancyGrid
from clearpane.obstacles.glass_map_loop_closure import IDENTITY
from clearpane.ros.errors import NodeError
from clearpane.ros.map_worker import MapObservation, MapWorker
from clearpane.ros.outputs import make_grid_message
from clearpane.ros.poses import OdometryBuffer, compute_planar_pose
from clearpane.ros.settings import NodeSettings
from clearpane.ros.transforms import TransformLookup

_MAX_LOCALIZATION_AGE_S = 5.0


class MapAdapter:
    """Passes frames to a `MapWorker` with their localization, and publishes its grid.

    Attributes:
        worker: The owner of the map. The caller starts and stops it.

    Raises:
        BadParameterError: The map cannot be opened, or tf2_ros is not installed.
    """

    def __init__(
        self, node: Any, settings: NodeSettings, transforms: TransformLookup, odometry: OdometryBuffer
    ) -> None:
        self._node, self._settings, self._transforms, self._odometry = node, settings, transforms, odometry
        transforms.start_listener("omit the parameter map_path")
        self.worker = MapWorker(settings, self._publish_grid)
        qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # as map_server publishes
        self._map_publisher = node.create_publisher(OccupancyGridMessage, "~/glass_map", qos)
        self._keepout_publisher = node.create_publisher(OccupancyGridMessage, "~/keepout_mask", qos)

    def add_frame(self, camera: str, stamp_s: float, result: FrameResult | None, pose: Pose | None) -> None:
        """Queue one frame of `camera`. A `result` of None, for an unusable frame, records only the robot's path."""
        try:
            if pose is None:
                raise NodeError("no_odometry", f"no odometry on {self._settings.odom_topic!r}")
            odometry_to_map = self._lookup_odometry_to_map(stamp_s)
        except NodeError as error:
            self.worker.record_missing_pose(str(error))
            return
        scan = result.obstacles.scan if result else None
        visible_ranges_m = result.compute_visible_ranges_m() if result else None
        self.worker.add_observation(MapObservation(scan, pose, stamp_s, odometry_to_map, camera, visible_ranges_m))

    def _lookup_odometry_to_map(self, stamp_s: float) -> Pose:
        map_frame, odometry_frame = self._settings.map_frame, self._odometry.frame_id
        if map_frame == odometry_frame:
            return IDENTITY
        transform, transform_stamp_s = self._transforms.lookup_localization(map_frame, odometry_frame)
        if transform_stamp_s and (age_s := stamp_s - transform_stamp_s) > _MAX_LOCALIZATION_AGE_S:
            message = f"the transform from {odometry_frame!r} to {map_frame!r} is {age_s:.0f} s old"
            raise NodeError("no_transform", message)
        return compute_planar_pose(transform)

    def _publish_grid(self, grid: OccupancyGrid) -> None:
        header = Header(stamp=self._node.get_clock().now().to_msg(), frame_id=self._settings.map_frame)
        self._map_publisher.publish(make_grid_message(header, grid))
        # KeepoutFilter writes a free mask cell over an unknown costmap cell, and "no glass" is not "no obstacle".
        keepout = np.where(grid.data == OCCUPIED, np.int8(OCCUPIED), np.int8(UNKNOWN))
        self._keepout_publisher.publish(make_grid_message(header, grid._replace(data=keepout)))
