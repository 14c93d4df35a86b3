"""The ROS 2 node. The executor thread receives and reports, and one worker thread processes every camera's frames."""

import contextlib
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.experimental import EventsExecutor
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, LaserScan, PointCloud2
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from clearpane.obstacles.navigation import NavigationScans
from clearpane.results.errors import BadParameterError, ClearpaneError
from clearpane.ros.camera_input import CameraInput, resolve_topic
from clearpane.ros.diagnostics import ComponentReport, DiagnosticsPublisher
from clearpane.ros.errors import NodeError
from clearpane.ros.health import HealthMonitor
from clearpane.ros.inputs import FrameMessages, get_stamp_s
from clearpane.ros.lidar import LidarBuffer
from clearpane.ros.mapping import MapAdapter
from clearpane.ros.markers import make_track_markers
from clearpane.ros.metrics import NodeMetrics
from clearpane.ros.outputs import make_cloud_message, make_mask_message, make_scan_message
from clearpane.ros.parameters import NodeParameters
from clearpane.ros.poses import OdometryBuffer
from clearpane.ros.rig import CameraRig, SegmentFunction
from clearpane.ros.settings import NodeSettings
from clearpane.ros.transforms import TransformLookup

_WATCHDOG_PERIOD_S = 0.25
_WORKER_JOIN_TIMEOUT_S = 3.0  # with the map's save, under the 5 s after which `ros2 launch` sends SIGTERM


class GlassNode(Node):  # type: ignore[misc]  # rclpy is not installed where types are checked
    """Publishes one scan and one point cloud for a rig of cameras, a mask for each camera, and the glass map.

    Args:
        create_segment_function: Loads the model or creates the client. It is called after parameter validation.

    Raises:
        BadParameterError: A ROS parameter is unknown or invalid.
    """

    def __init__(self, create_segment_function: Callable[[NodeSettings], SegmentFunction]) -> None:
        super().__init__(
            "clearpane", allow_undeclared_parameters=True, automatically_declare_parameters_from_overrides=True
        )
        self._node_parameters = NodeParameters(self)
        settings = self._get_settings()
        self._metrics, self._odometry, transforms = NodeMetrics(settings), OdometryBuffer(), TransformLookup(self)
        self._frame_ready, self._stop = threading.Event(), threading.Event()
        self._cameras = {
            name: CameraInput(
                self, name, settings, transforms, HealthMonitor(name, self._get_settings, metrics), self._frame_ready
            )
            for name, metrics in self._metrics.cameras.items()
        }
        if resolve_topic(self, "odom_topic", settings.odom_topic):
            self.create_subscription(Odometry, settings.odom_topic, self._odometry.add_message, qos_profile_sensor_data)
        self._lidar = self._subscribe_to_lidar(settings, transforms)
        self._metrics.start_server()
        self._map = MapAdapter(self, settings, transforms, self._odometry) if settings.map_path else None
        self._rig = CameraRig(settings, create_segment_function(settings), self._odometry)

        # Reliable QoS is compatible with both reliable and best-effort subscribers.
        self._mask_publishers = {
            name: self.create_publisher(Image, f"~/{name}/mask" if name else "~/mask", 1) for name in self._cameras
        }
        self._scan_publisher = self.create_publisher(LaserScan, "~/scan", 5)
        self._clearing_publisher = self.create_publisher(LaserScan, "~/clearing_scan", 5)
        self._cloud_publisher = self.create_publisher(PointCloud2, "~/points", 1)
        self._marker_publisher = self.create_publisher(MarkerArray, "~/tracks", 1)
        self._diagnostics = DiagnosticsPublisher(self)
        self.create_timer(_WATCHDOG_PERIOD_S, self._publish_diagnostics, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._worker = threading.Thread(target=self._run_worker, name="clearpane-worker", daemon=True)

    def start_workers(self) -> None:
        self._worker.start()
        if self._map:
            self._map.worker.start()

    def stop_workers(self) -> None:
        """Stop processing frames, and save the map.

        Raises:
            MapFileError: The map cannot be saved.
        """
        self._stop.set()
        self._frame_ready.set()
        self._worker.join(_WORKER_JOIN_TIMEOUT_S)
        if self._map:
            self._map.worker.stop()

    def _get_settings(self) -> NodeSettings:
        return self._node_parameters.settings

    def _subscribe_to_lidar(self, settings: NodeSettings, transforms: TransformLookup) -> LidarBuffer | None:
        if not resolve_topic(self, "lidar_topic", settings.lidar_topic):
            return None
        transforms.start_listener("omit the parameter lidar_topic")
        lidar = LidarBuffer(partial(transforms.lookup_mount_transform, settings.base_frame), self._odometry)
        self.create_subscription(LaserScan, settings.lidar_topic, lidar.add_message, qos_profile_sensor_data)
        return lidar

    def _run_worker(self) -> None:
        while not self._stop.is_set():
            self._frame_ready.clear()
            ready_cameras = [name for name, camera in self._cameras.items() if camera.synchronizer.has_frame]
            if not ready_cameras:
                self._frame_ready.wait(_WATCHDOG_PERIOD_S)
                continue
            camera = self._cameras[self._rig.select_camera(ready_cameras, time.monotonic())]
            try:
                if messages := camera.synchronizer.take_frame():
                    self._process_messages(camera, messages)
            except ClearpaneError as error:
                self._record_failure(camera, error)
            except Exception as error:  # the worker must survive, since the next frame can succeed
                if rclpy.ok():
                    self.get_logger().error(traceback.format_exc(), throttle_duration_sec=10)
                self._record_failure(camera, ClearpaneError(f"{type(error).__name__}: {error}"))

    def _record_failure(self, camera: CameraInput, error: ClearpaneError) -> None:
        camera.health.record_error(error)
        self._rig.memory.mark_camera_failed(camera.name)

    def _process_messages(self, camera: CameraInput, messages: FrameMessages) -> None:
        self._check_age_s(messages)
        frame = camera.read_frame(messages, self._odometry.interpolate_pose)
        if self._lidar:
            frame = replace(frame, lidar=self._lidar.select_scan(frame.stamp_s))
        self._rig.apply_settings(self._get_settings())
        scans, result, error, pose = self._rig.process_frame(camera.name, frame)
        age_s = self._publish_scans(messages, scans)
        assert isinstance(frame.image, np.ndarray)
        self._metrics.cameras[camera.name].observe_frame(frame.image, result.segmentation if result else None)
        if self._map:
            self._map.add_frame(camera.name, frame.stamp_s, result, pose)
        if error:
            camera.health.record_error(error)
        if result:
            camera.health.record_scan(result.obstacles, age_s, is_tracked=pose is not None)
            if (publisher := self._mask_publishers[camera.name]).get_subscription_count():
                publisher.publish(make_mask_message(messages.image.header, result.segmentation.to_mask_image()))

    def _publish_scans(self, messages: FrameMessages, scans: NavigationScans) -> float:
        """Publish both scans, the point cloud and the markers, and return their age in seconds."""
        age_s, settings = self._check_age_s(messages), self._get_settings()
        header = Header(stamp=messages.image.header.stamp, frame_id=settings.base_frame)
        self._scan_publisher.publish(make_scan_message(header, scans.obstacles))
        self._clearing_publisher.publish(make_scan_message(header, scans.clearing))
        if self._cloud_publisher.get_subscription_count():
            self._cloud_publisher.publish(make_cloud_message(header, scans.obstacles, settings.robot_height_m))
        if self._marker_publisher.get_subscription_count():
            header = Header(stamp=header.stamp, frame_id=self._odometry.frame_id or settings.base_frame)
            tracks = self._rig.memory.list_tracks()
            self._marker_publisher.publish(make_track_markers(header, tracks, settings.robot_height_m))
        return age_s

    def _check_age_s(self, messages: FrameMessages) -> float:
        """Return the age of `messages`, or raise `NodeError` if its magnitude exceeds `max_age_ms`."""
        age_s = self.get_clock().now().nanoseconds * 1e-9 - get_stamp_s(messages.image)
        if abs(age_s) * 1000 > (max_age_ms := self._get_settings().max_age_ms):
            cause = (
                "use the size small, or a faster device"
                if 0 < age_s < 5
                else "check the camera's clock, and use_sim_time"
            )
            limit = f"max_age_ms is {max_age_ms:g}"
            raise NodeError("over_age", f"the frame is {age_s * 1000:.0f} ms old and {limit}; {cause}")
        return age_s

    def _publish_diagnostics(self) -> None:
        reports = []
        for name, camera in self._cameras.items():
            self._metrics.cameras[name].dropped.inc(camera.synchronizer.take_dropped_count())
            status_name = f"glass {name}" if name else "glass"
            reports.append(ComponentReport(status_name, camera.settings.image_topic, camera.health.poll_report()))
        components, settings = [], self._get_settings()
        if self._lidar:
            components.append(ComponentReport("lidar", settings.lidar_topic, self._lidar.compute_report()))
        if self._map:
            components.append(ComponentReport("map", settings.map_path, self._map.worker.compute_report()))
        for name, _, report in components:
            self._metrics.component_healthy.labels(name).set(report.level == "OK")
        self._diagnostics.publish_reports(reports + components)


def run_node(create_segment_function: Callable[[NodeSettings], SegmentFunction], ros_arguments: Sequence[str]) -> None:
    """Create a `GlassNode` and spin it until SIGINT or SIGTERM.

    Raises:
        BadParameterError: `ros_arguments` or a ROS parameter is invalid.
        MapFileError: The glass map cannot be saved at shutdown.
    """
    try:
        rclpy.init(args=["clearpane", *ros_arguments])
    except RuntimeError as error:
        raise BadParameterError(f"ROS did not start: {' '.join(str(error).split())}") from None
    try:
        node = GlassNode(create_segment_function)
        node.start_workers()
        try:
            with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
                _spin_until_shutdown(node)
        finally:
            # `ros2 launch` follows a terminal's SIGINT with its own signals, which must not interrupt the map's save.
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, signal.SIG_IGN)
            node.stop_workers()
        node.destroy_node()
    finally:
        rclpy.try_shutdown()


def _spin_until_shutdown(node: Node) -> None:
    # The default executor rebuilds its wait set in Python for each message, which doubles its CPU time on a rig.
    executor = EventsExecutor()
    executor.add_node(node)
    try:
        while rclpy.ok():  # `executor.spin` does not return on SIGTERM
            executor.spin_once(timeout_sec=_WATCHDOG_PERIOD_S)
    except RuntimeError:
        if rclpy.ok():  # otherwise a signal ended the context in the middle of a callback
            raise
