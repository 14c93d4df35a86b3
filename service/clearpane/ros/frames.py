"""Converts one capture's messages to a `Frame`, for the node and for replay. It does not import rclpy."""

import posixpath
from collections.abc import Mapping
from typing import Any

from clearpane.obstacles import Frame, Pose
from clearpane.obstacles.pipeline import PoseLookup
from clearpane.results.errors import BadDepthError
from clearpane.ros.inputs import FrameMessages, get_stamp_s, read_color, read_depth
from clearpane.ros.intrinsics import align_rectified_depth, read_camera


def is_rectified_topic(image_topic: str) -> bool:
    """Return whether `image_topic` is named as image_proc names a rectified image."""
    return "rect" in posixpath.basename(image_topic.removesuffix("/compressed")).split("_")


def read_frame(
    messages: FrameMessages,
    camera_info: Any,
    camera_fields: Mapping[str, Any],
    pose: Pose | PoseLookup | None,
    *,
    rectified: bool,
    depth_rectified: bool = True,
) -> Frame:
    """Decode `messages`.

    Args:
        messages: The color message, and the depth message if there is one.
        camera_info: A `sensor_msgs/CameraInfo` message.
        camera_fields: The extrinsics and `depth_scale`.
        pose: As for `Frame`.
        rectified: Whether the color image is rectified.
        depth_rectified: Whether the depth image is rectified.

    Raises:
        BadImageError: The color message cannot be decoded.
        BadCameraError: `camera_info` or `camera_fields` is invalid.
        BadDepthError: The depth message cannot be decoded, or is in another frame than the color message.
    """
    header = messages.image.header
    if messages.depth is not None and messages.depth.header.frame_id != header.frame_id:
        raise BadDepthError(
            f"depth has frame_id {messages.depth.header.frame_id!r} and the color image has {header.frame_id!r}; "
            "set depth_topic to the depth that is aligned to color"
        )
    pixels = read_color(messages.image)
    camera = read_camera(camera_info, camera_fields, rectified, (pixels.shape[1], pixels.shape[0]))
    depth = None if messages.depth is None else read_depth(messages.depth)
    if depth is not None and depth_rectified and not rectified:
        depth = align_rectified_depth(depth, camera_info, camera)
    return Frame(pixels, camera, depth, pose=pose, stamp_s=get_stamp_s(messages.image), depth_rectified=depth_rectified)
