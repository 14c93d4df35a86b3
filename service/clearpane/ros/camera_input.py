"""One camera's subscriptions, and the conversion of its messages to frames."""

import posixpath
import threading
from typing import Any

from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from clearpane.obstacles import Frame
from clearpane.obstacles.pipeline import PoseLookup
from clearpane.results.camera import parse_camera
from clearpane.results.errors import BadCameraError, BadParameterError
from clearpane.ros.errors import NodeError
from clearpane.ros.frames import is_rectified_topic, read_frame
from clearpane.ros.health import HealthMonitor
from clearpane.ros.inputs import FrameMessages, FrameSynchronizer
from clearpane.ros.poses import PLACEHOLDER_INTRINSICS, compute_extrinsic_fields, make_extrinsic_fields
from clearpane.ros.settings import NodeSettings, format_parameter_name
from clearpane.ros.transforms import TransformLookup


def resolve_topic(node: Any, parameter: str, topic: str) -> str:
    """Return the absolute name of `topic` after remapping, or "" if it is empty.

    Raises:
        BadParameterError: `topic`, the value of `parameter`, is not a valid name.
    """
    try:
        return node.resolve_topic_name(topic) if topic else ""
    except RuntimeError:
        raise BadParameterError(f"parameter {parameter}: {topic!r} is not a valid topic name") from None


class CameraInput:
    """Subscribes to a camera's image, depth and `CameraInfo`, and keeps its latest complete frame.

    Args:
        node: The node that owns the subscriptions.
        name: The camera's name.
        settings: The node's settings.
        transforms: Gives the extrinsics, unless `camera_position_m` is set.
        health: Receives the arrival of each message.
        frame_ready: Set for each complete frame.

    Raises:
        BadParameterError: A topic or the extrinsics are invalid, or TF is required and not installed.
    """

    def __init__(
        self,
        node: Any,
        name: str,
        settings: NodeSettings,
        transforms: TransformLookup,
        health: HealthMonitor,
        frame_ready: threading.Event,
    ) -> None:
        self.name, self.health, self.settings = name, health, settings.get_cameras()[name]
        self._base_frame, self._transforms, self._frame_ready = settings.base_frame, transforms, frame_ready
        camera = self.settings
        self.synchronizer = FrameSynchronizer(camera.max_depth_skew_ms / 1000 if camera.depth_topic else None)
        self._camera_info: CameraInfo | None = None
        self._extrinsic_fields = self._read_extrinsic_parameters()
        self._create_subscriptions(node)

    def read_frame(self, messages: FrameMessages, lookup_pose: PoseLookup) -> Frame:
        """Decode `messages`.

        Raises:
            ClearpaneError: There is no `CameraInfo` or transform, or a message is invalid.
        """
        header, camera_info = messages.image.header, self._camera_info
        if camera_info is None:
            parameter = format_parameter_name(self.name, "camera_info_topic")
            raise NodeError("no_camera_info", f"no CameraInfo on {self._camera_info_topic!r}; set {parameter}")
        extrinsic_fields = self._extrinsic_fields or compute_extrinsic_fields(
            self._transforms.lookup_sensor_transform(self._base_frame, header), header.frame_id
        )
        return read_frame(
            messages,
            camera_info,
            extrinsic_fields | {"depth_scale": self.settings.depth_scale},
            lookup_pose,
            rectified=self._is_rectified,
            depth_rectified=self.settings.depth_rectified,
        )

    def _read_extrinsic_parameters(self) -> dict[str, Any] | None:
        camera, parameter = self.settings, format_parameter_name(self.name, "camera_position_m")
        if camera.camera_position_m is None:
            self._transforms.start_listener(f"set the parameter {parameter}")
            return None
        angles_deg = camera.camera_roll_deg, camera.camera_pitch_deg, camera.camera_yaw_deg
        fields = make_extrinsic_fields(camera.camera_position_m, angles_deg)
        try:
            parse_camera(PLACEHOLDER_INTRINSICS | fields)  # fail at startup, not on the first frame
        except BadCameraError as error:
            raise BadParameterError(f"parameter {parameter} and its angles: {error}") from None
        return fields

    def _create_subscriptions(self, node: Any) -> None:
        camera = self.settings
        topic, *_ = [
            resolve_topic(node, format_parameter_name(self.name, field), getattr(camera, field))
            for field in ("image_topic", "camera_info_topic", "depth_topic")
        ]
        raw_topic = topic.removesuffix("/compressed")
        # A remapped `camera_info` can describe only one camera.
        is_remapped = not self.name and (
            node.resolve_topic_name("camera_info") != node.resolve_topic_name("camera_info", only_expand=True)
        )
        self._camera_info_topic = camera.camera_info_topic or posixpath.join(
            "" if is_remapped else posixpath.dirname(raw_topic), "camera_info"
        )
        self._is_rectified = is_rectified_topic(topic) if camera.rectified is None else camera.rectified
        for message_type, source, callback in [
            (Image if topic == raw_topic else CompressedImage, camera.image_topic, self._receive_image),
            (CameraInfo, self._camera_info_topic, self._receive_camera_info),
            (Image, camera.depth_topic, self._receive_depth),
        ]:
            if source:
                node.create_subscription(message_type, source, callback, qos_profile_sensor_data)

    def _receive_image(self, message: Any) -> None:
        self.health.record_image()
        if self.synchronizer.put_image(message):
            self._notify_worker()

    def _receive_depth(self, message: Image) -> None:
        if self.synchronizer.put_depth(message):
            self._notify_worker()

    def _receive_camera_info(self, message: CameraInfo) -> None:
        self._camera_info = message

    def _notify_worker(self) -> None:
        self.health.record_complete_frame()
        self._frame_ready.set()
