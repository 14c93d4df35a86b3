"""Runs `clearpane ros` in a subprocess, with a simulated robot that publishes its inputs and records its outputs."""

import math
import os
import subprocess
import sys
import tempfile
import time
import uuid
from array import array
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, LaserScan, PointCloud2
from std_msgs.msg import Header

from clearpane.obstacles import Pose
from testing.images import encode_image
from testing.programs import find_free_port
from testing.servers import TIMEOUT_S

DEPLOY_DIRECTORY = Path(__file__).parents[1] / "deploy/ros"
OPTICAL_FRAME = "camera_optical"
RIG_YAWS_DEG = {"front": 0, "left": 90, "rear": 180, "right": -90}
COMMAND = [sys.executable, "-c", "from clearpane.cli import main; main()", "ros"]


@contextmanager
def init_loopback_ros():
    """Initialize rclpy with discovery limited to this host, outside the default domain, which a real robot may use."""
    saved_environment = os.environ.copy()
    with tempfile.TemporaryDirectory() as logs:
        for name in saved_environment:
            if name.startswith(("ROS_STATIC_PEERS", "ROS_DISCOVERY", "FASTRTPS_", "FASTDDS_", "CYCLONEDDS_")):
                del os.environ[name]
        os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_LOCALHOST_ONLY="1", ROS_LOG_DIR=logs)
        profile = str(DEPLOY_DIRECTORY / "fastdds.xml")
        os.environ.update(FASTRTPS_DEFAULT_PROFILES_FILE=profile, FASTDDS_DEFAULT_PROFILES_FILE=profile)
        os.environ["ROS_DOMAIN_ID"] = str(50 + os.getpid() % 50)
        rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
        try:
            yield
        finally:
            rclpy.shutdown()
            os.environ.clear()
            os.environ.update(saved_environment)


def make_image_message(pixels, encoding, padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)])
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return Image(encoding=encoding, data=array("B", rows.tobytes()), **size)


def make_compressed_message(pixels):
    return CompressedImage(
        format="rgb8; jpeg compressed bgr8", data=array("B", encode_image(pixels, "JPEG", quality=95))
    )


def make_info_message(camera):
    k = [camera.fx, 0.0, camera.cx, 0.0, camera.fy, camera.cy, 0.0, 0.0, 1.0]
    return CameraInfo(width=camera.width, height=camera.height, k=k, distortion_model="plumb_bob", d=[0.0] * 5)


class SimulatedCamera:
    """Publishes `image`, `depth` and `info` under `namespace`, each unless it is None."""

    def __init__(self, node, image_topic, namespace="camera"):
        self.image = self.depth = self.info = None
        self.depth_frame, self.stamp_delay_s = OPTICAL_FRAME, 0.0
        message_type = CompressedImage if image_topic.endswith("/compressed") else Image
        topics = [(CameraInfo, f"{namespace}/camera_info"), (Image, f"{namespace}/depth"), (message_type, image_topic)]
        self._publishers = [node.create_publisher(*topic, qos_profile_sensor_data) for topic in topics]

    def publish_frame(self, now):
        """Return the frame's stamp in nanoseconds."""
        stamp = now - rclpy.duration.Duration(seconds=self.stamp_delay_s)
        for publisher, message in zip(self._publishers, (self.info, self.depth, self.image), strict=True):
            if message is not None:
                frame_id = self.depth_frame if message is self.depth else OPTICAL_FRAME
                message.header = Header(stamp=stamp.to_msg(), frame_id=frame_id)
                publisher.publish(message)
        return stamp.nanoseconds


class Robot(SimulatedCamera):
    """A camera that also publishes `pose`, `lidar_scan` and the frames of `cameras`, and records the node's messages.

    `velocity_m_s` moves `pose` along the odometry frame's x axis.
    """

    def __init__(self, namespace, image_topic, metrics_port, camera_names=()):
        self.node = node = rclpy.create_node("robot", namespace=namespace)
        super().__init__(node, image_topic)
        self.cameras = {name: SimulatedCamera(node, f"{name}/image_raw", name) for name in camera_names}
        self.pose = self.lidar_scan = self.process = self.log = None
        self.period_s, self.velocity_m_s = 0.05, 0.0
        self.stamps, self.statuses, self.ages_s, self.arrivals_s = set(), deque(), [], []
        self.scans = deque(maxlen=100)
        self._metrics_port, self._next_s = metrics_port, 0.0
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._odometry_publisher = node.create_publisher(Odometry, "odom", qos_profile_sensor_data)
        self._lidar_publisher = node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        node.create_subscription(LaserScan, "clearpane/scan", self._on_scan, 10)
        self.clearing_scans = self.record_topic(LaserScan, "clearpane/clearing_scan")
        self.masks = self.record_topic(Image, "clearpane/mask")
        self.clouds = self.record_topic(PointCloud2, "clearpane/points")

        def on_diagnostics(message):
            self.statuses.extend(status for status in message.status if status.name.startswith(namespace))

        node.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 10)

    def record_topic(self, message_type, topic, qos=10):
        """Return a deque that receives the latest messages on `topic`."""
        messages = deque(maxlen=100)
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def set_parameter(self, name, value):
        """Call the node's parameter service, and return its `SetParametersResult`."""
        client = self.node.create_client(SetParameters, "clearpane/set_parameters")
        self.wait_until(client.service_is_ready)
        future = client.call_async(SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()]))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result().results[0]

    def wait_until(self, condition, timeout_s=TIMEOUT_S):
        end_s = time.monotonic() + timeout_s
        while not (value := condition()):
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < end_s, self.log.read_text()
            if time.monotonic() >= self._next_s:
                self._next_s = max(self._next_s + self.period_s, time.monotonic())
                self._publish()
            self._executor.spin_once(timeout_sec=max(self._next_s - time.monotonic(), 0))
        return value

    def wait_for_status(self, code, component="glass"):
        """Wait for a new report of `component` with this code."""
        self.statuses.clear()

        def find_status():
            status = next((each for each in reversed(self.statuses) if each.name.endswith(f": {component}")), None)
            return status and status.values[0].value == code and status

        return self.wait_until(find_status)

    def wait_for_scan(self, condition=lambda scan: True):
        """Wait for a scan of a frame that is published from now on."""
        self.stamps.clear()

        def find_matches():
            return [scan for scan in self.scans if get_stamp_ns(scan) in self.stamps and condition(scan)]

        return self.wait_until(find_matches)[0]

    def get_metrics(self):
        lines = httpx.get(f"http://127.0.0.1:{self._metrics_port}/metrics", trust_env=False).text.splitlines()
        return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if line[0] != "#"}

    def _on_scan(self, scan):
        self.scans.append(scan)
        self.arrivals_s.append(time.monotonic())
        self.ages_s.append((self.node.get_clock().now().nanoseconds - get_stamp_ns(scan)) * 1e-9)

    def _publish(self):
        now = self.node.get_clock().now()
        if self.pose:
            self.pose = self.pose._replace(x_m=self.pose.x_m + self.velocity_m_s * self.period_s)
            self._odometry_publisher.publish(_make_odometry_message(self.pose, now.to_msg()))
        if self.lidar_scan:
            self.lidar_scan.header.stamp = now.to_msg()
            self._lidar_publisher.publish(self.lidar_scan)
        self.stamps.update(camera.publish_frame(now) for camera in (self, *self.cameras.values()))


def get_stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def _make_odometry_message(pose: Pose, stamp):
    message = Odometry(header=Header(stamp=stamp, frame_id="odom"))
    position, orientation = message.pose.pose.position, message.pose.pose.orientation
    position.x, position.y = float(pose.x_m), float(pose.y_m)
    orientation.z, orientation.w = math.sin(pose.yaw_rad / 2), math.cos(pose.yaw_rad / 2)
    return message


@contextmanager
def start_robot_with_node(*flags, ros_arguments=(), env=None, image_topic="camera/image_raw", rig=None, **parameters):
    """`rig` has a `Camera` for each name in deploy/ros/rig.yaml. It selects that file, with those extrinsics."""
    namespace, port = f"/robot_{uuid.uuid4().hex[:8]}", find_free_port()
    parameters |= {"metrics_port": port} | ({} if rig else {"image_topic": image_topic})
    if rig:
        ros_arguments = ["--params-file", str(DEPLOY_DIRECTORY / "rig.yaml"), *ros_arguments]
        for name, camera in rig.items():
            parameters |= {
                f"{name}.camera_{field}": value
                for field, value in camera.model_dump(mode="json").items()
                if field in ("position_m", "pitch_deg", "yaw_deg")
            }
    pairs = [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]
    command = [*COMMAND, *map(str, flags), "--ros-args", *ros_arguments, "-r", f"__ns:={namespace}", *pairs]
    robot = Robot(namespace, image_topic, port, rig or ())
    with tempfile.TemporaryDirectory() as log_directory, (Path(log_directory) / "log").open("w") as log:
        robot.log = Path(log.name)
        robot.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        try:
            yield robot
        finally:
            robot.process.terminate()
            try:
                robot.process.wait(10)
            finally:
                robot.process.kill()
                robot.node.destroy_node()
