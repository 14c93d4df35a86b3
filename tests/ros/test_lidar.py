"""The node's lidar input, on plain objects with the message's fields."""

import math
from types import SimpleNamespace as Message

import numpy as np
import pytest

from clearpane.obstacles import Pose
from clearpane.ros.lidar import LidarBuffer
from clearpane.ros.poses import OdometryBuffer, read_transform


def create_buffer(roll_rad=0.0, poses=(), **changes):
    """Return a buffer whose lidar is 0.2 m forward. Its scan at 10 s has one return, 2 m along its own y axis."""
    rotation, odometry = Message(x=math.sin(roll_rad / 2), y=0, z=0, w=math.cos(roll_rad / 2)), OdometryBuffer()
    for stamp_s, pose in poses:
        odometry.add_pose(pose, stamp_s)
    buffer = LidarBuffer(lambda header: read_transform(Message(x=0.2, y=0, z=0.3), rotation), odometry)
    fields = {"angle_min": 0, "angle_increment": math.pi / 2, "range_min": 0.1, "range_max": 20} | changes
    header = Message(frame_id="laser", stamp=Message(sec=10, nanosec=0))
    buffer.add_message(Message(header=header, ranges=np.array([np.inf, 2, np.nan]), **fields))
    return buffer


@pytest.mark.parametrize(("roll_rad", "expected_m"), [(0, 0.2 + 2j), (math.pi, 0.2 - 2j)], ids=["upright", "inverted"])
def test_returns_are_in_robot_frame(roll_rad, expected_m):
    buffer = create_buffer(roll_rad)
    assert buffer.select_scan(10.0).to_points_m() == pytest.approx([expected_m])
    assert buffer.compute_report().code == "ok"


def test_motion_between_scan_and_frame_is_compensated():
    buffer = create_buffer(poses=[(10.0, Pose(5, 0, 0)), (10.2, Pose(5.1, 0, math.pi / 2))])
    assert buffer.select_scan(10.2).to_points_m() == pytest.approx([2 - 0.1j])


@pytest.mark.parametrize(
    ("arguments", "stamp_s", "expected_text"),
    [({}, 10.1, "no scan within 0.05 s"), ({"roll_rad": 0.2}, 10, "tilted"), ({"range_max": 0}, 10, "range_max")],
)
def test_unusable_scan_is_skipped_with_warning(arguments, stamp_s, expected_text):
    buffer = create_buffer(**arguments)
    assert buffer.select_scan(stamp_s) is None
    assert (buffer.compute_report().level, expected_text in buffer.compute_report().message) == ("WARN", True)
