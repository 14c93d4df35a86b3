"""The parts of the node that need no ROS, on plain objects with the messages' fields."""

import math
import sys
from types import SimpleNamespace as Message

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from clearpane.cli import main
from clearpane.results.errors import BadCameraError, BadImageError, BadParameterError
from clearpane.ros.errors import NodeError
from clearpane.ros.inputs import FrameSynchronizer, get_stamp_s, read_color, read_depth
from clearpane.ros.intrinsics import align_rectified_depth, read_camera
from clearpane.ros.poses import OdometryBuffer
from clearpane.ros.settings import parse_settings
from testing.images import make_test_image

RIG = {"cameras": ["front", "rear"], "front.image_topic": "a", "rear.image_topic": "b"}


def make_stamped_message(stamp_s, **fields):
    return Message(
        header=Message(frame_id="odom", stamp=Message(sec=int(stamp_s), nanosec=round(stamp_s % 1 * 1e9))), **fields
    )


def make_image_message(pixels, encoding, is_bigendian=False):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, 5)])
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return Message(encoding=encoding, is_bigendian=is_bigendian, data=rows.tobytes(), **size)


def make_camera_info(model="plumb_bob", d=(), binning=(0, 0), **roi):
    k, p = [400, 0, 320, 0, 400, 240, 0, 0, 1], [380, 0, 322, 0, 0, 380, 241, 0, 0, 0, 1, 0]
    fields = {"distortion_model": model, "roi": Message(**roi), "binning_x": binning[0], "binning_y": binning[1]}
    return Message(width=640, height=480, k=np.array(k, float), p=p, d=d, **fields)


def read_test_camera(camera_info, rectified=False, image_size=(640, 480)):
    return read_camera(camera_info, {"position_m": (0, 0, 0.8)}, rectified, image_size)


def take_frame_and_dropped_count(synchronizer):
    return synchronizer.take_frame(), synchronizer.take_dropped_count()


def get_intrinsics(camera):
    return camera.fx, camera.fy, camera.cx, camera.cy


def make_odometry_message(stamp_s, x_m=0.0, yaw_rad=0.0):
    quaternion = Message(x=0, y=0, z=math.sin(yaw_rad / 2), w=math.cos(yaw_rad / 2))
    pose = Message(position=Message(x=x_m, y=0, z=0), orientation=quaternion)
    return make_stamped_message(stamp_s, pose=Message(pose=pose))


@pytest.mark.parametrize(
    ("encoding", "conversion"),
    [
        *[("rgb8", cv2.COLOR_RGBA2RGB), ("bgr8", cv2.COLOR_RGB2BGR), ("rgba8", cv2.COLOR_RGB2RGBA)],
        *[("bgra8", cv2.COLOR_RGB2BGRA), ("yuv422", cv2.COLOR_RGB2YUV_UYVY), ("yuv422_yuy2", cv2.COLOR_RGB2YUV_YUY2)],
    ],
)
def test_read_color_with_padded_rows_gives_same_rgb_for_each_encoding(encoding, conversion):
    pixels = make_test_image(64, 48)
    assert (
        np.abs(read_color(make_image_message(cv2.cvtColor(pixels, conversion), encoding)).astype(int) - pixels).max()
        <= 3
    )


def test_read_color_expands_mono8_and_rejects_truncated_data():
    message = make_image_message(make_test_image(64, 48)[..., 0], "mono8")
    assert np.array_equal(read_color(message)[..., 2], make_test_image(64, 48)[..., 0])
    message.data = message.data[:-1]
    with pytest.raises(BadImageError, match="not a 64×48 mono8 image"):
        read_color(message)


@pytest.mark.parametrize(
    ("encoding", "dtype"), [("16UC1", "<u2"), ("16UC1", ">u2"), ("32FC1", "<f4"), ("32FC1", ">f4")]
)
def test_read_depth_accepts_both_byte_orders(encoding, dtype):
    depth = np.arange(12).reshape(3, 4).astype(dtype)
    assert np.array_equal(read_depth(make_image_message(depth, encoding, dtype[0] == ">")), depth)


def test_synchronizer_returns_latest_frame_and_counts_dropped():
    synchronizer = FrameSynchronizer(None)
    for stamp_s in (1, 2, 3):
        synchronizer.put_image(make_stamped_message(stamp_s))
    frame, dropped_count = take_frame_and_dropped_count(synchronizer)
    assert (get_stamp_s(frame.image), dropped_count) == (3, 2)
    assert take_frame_and_dropped_count(synchronizer) == (None, 0)


def test_synchronizer_holds_image_until_matching_depth_arrives():
    synchronizer = FrameSynchronizer(0.02)
    for stamp_s in (1.0, 1.1, 1.2):
        synchronizer.put_image(make_stamped_message(stamp_s))
    synchronizer.put_depth(make_stamped_message(0.9))
    assert take_frame_and_dropped_count(synchronizer) == (None, 0)
    for depth_s, image_s, expected_dropped_count in [(1.11, 1.1, 1), (1.2, 1.2, 0)]:
        synchronizer.put_depth(make_stamped_message(depth_s))
        frame, dropped_count = take_frame_and_dropped_count(synchronizer)
        assert (get_stamp_s(frame.image), get_stamp_s(frame.depth), dropped_count) == pytest.approx(
            (image_s, depth_s, expected_dropped_count)
        )


def test_synchronizer_without_matching_depth_counts_queue_overflow_as_dropped():
    synchronizer = FrameSynchronizer(0.02)
    for stamp_s in range(10):
        synchronizer.put_image(make_stamped_message(stamp_s))
    assert take_frame_and_dropped_count(synchronizer) == (None, 2)


def test_synchronizer_with_two_matching_depths_selects_closer_one():
    synchronizer = FrameSynchronizer(0.02)
    synchronizer.put_depth(make_stamped_message(0.985))
    synchronizer.put_image(make_stamped_message(1))
    synchronizer.put_depth(make_stamped_message(1))
    assert get_stamp_s(synchronizer.take_frame().depth) == 1


def test_camera_info_of_rectified_image_gives_projection_matrix_and_no_distortion():
    camera = read_test_camera(make_camera_info(d=(-0.3, 0, 0, 0, 0)), rectified=True)
    assert (get_intrinsics(camera), camera.distortion) == ((380, 380, 322, 241), None)


@pytest.mark.parametrize(
    ("fields", "image_size", "expected"),
    [
        ({"width": 320, "height": 240, "x_offset": 100, "y_offset": 40}, (320, 240), (400, 400, 220, 200)),
        ({"width": 200, "height": 200, "x_offset": 400, "y_offset": 280}, (200, 200), (400, 400, -80, -40)),
        ({"binning": (2, 1)}, (320, 480), (200, 400, 159.75, 240)),
        ({"binning": (2, 2), "width": 400, "height": 200, "x_offset": 120}, (200, 100), (200, 200, 99.75, 119.75)),
    ],
)
def test_camera_info_with_roi_or_binning_gives_intrinsics_of_image(fields, image_size, expected):
    assert get_intrinsics(read_test_camera(make_camera_info(**fields), False, image_size)) == expected


@pytest.mark.parametrize(
    ("do_rectify", "image_size", "expected_center"),
    [(True, (190, 190), (190, 190)), (True, (200, 200), (202, 201)), (False, (200, 200), (202, 201))],
    ids=["rectified window", "image_proc", "do_rectify off"],
)
def test_camera_info_with_do_rectify_selects_window(do_rectify, image_size, expected_center):
    roi = {"width": 200, "height": 200, "x_offset": 120, "y_offset": 40, "do_rectify": do_rectify}
    camera = read_test_camera(make_camera_info(d=(0.0,) * 5, **roi), True, image_size)
    assert get_intrinsics(camera) == (380, 380, *expected_center)


def test_camera_info_with_zero_coefficients_is_distorted_only_if_equidistant():
    assert read_test_camera(make_camera_info("plumb_bob", (0.0,) * 5)).distortion is None
    assert read_test_camera(make_camera_info("equidistant", (0.0,) * 4)).distortion.model == "equidistant"


def test_camera_info_with_unknown_distortion_model_raises_bad_camera():
    with pytest.raises(BadCameraError, match="double_sphere"):
        read_test_camera(make_camera_info("double_sphere", (0.1, 0.5)))


def test_rectified_depth_is_resampled_from_projection_matrix_to_camera_matrix():
    camera_info, depth = make_camera_info(d=(-0.3, 0, 0, 0, 0)), np.zeros((480, 640), np.uint16)
    depth[241 - 190, 322 + 190] = 2000  # the ray (0.5, −0.5, 1)
    aligned = align_rectified_depth(depth, camera_info, read_test_camera(camera_info))
    assert np.argwhere(aligned).tolist() == [[240 - 200, 320 + 200]]


@pytest.mark.parametrize("samples", [[(10, math.nan), (10.1, math.nan)], [(10, 0), (10.1, 0), (1, 0)]])
def test_odometry_that_is_not_finite_or_jumps_back_raises_no_odometry(samples):
    odometry = OdometryBuffer()
    for sample in samples:
        odometry.add_message(make_odometry_message(*sample))
    with pytest.raises(NodeError, match="not finite, or its clock jumped"):
        odometry.interpolate_pose(10.1)


def test_odometry_interpolates_pose_across_yaw_wraparound():
    odometry = OdometryBuffer()
    assert odometry.interpolate_pose(10) is None
    for stamp_s, x_m, yaw in [(10.0, 1.0, 3.1), (10.1, 1.2, -3.1)]:
        odometry.add_message(make_odometry_message(stamp_s, x_m, yaw))
    assert odometry.interpolate_pose(10.05) == pytest.approx((1.1, 0, math.pi))
    assert odometry.interpolate_pose(10.15).x_m == pytest.approx(1.3)
    with pytest.raises(NodeError, match="odometry"):
        odometry.interpolate_pose(11)


@pytest.mark.parametrize(
    ("step_m", "yaw_rad", "expected_rad"),
    [(0.05, 0, 0), (-0.05, 0, math.pi), (0.05, math.pi / 2, -math.pi / 2), (0.001, 0, None)],
    ids=["forward", "reverse", "sideways", "stationary"],
)
def test_odometry_gives_travel_direction_in_robot_frame(step_m, yaw_rad, expected_rad):
    odometry = OdometryBuffer()
    for index in range(20):
        odometry.add_message(make_odometry_message(10 + index / 10, index * step_m, yaw_rad))
    assert odometry.compute_travel_direction_rad() == pytest.approx(expected_rad)


def test_rig_cameras_inherit_depth_parameters_and_override_them():
    cameras = parse_settings(RIG | {"depth_scale": 0.01, "rear.depth_scale": 0.002}).get_cameras()
    assert [(name, each.image_topic, each.depth_scale) for name, each in cameras.items()] == [
        ("front", "a", 0.01),
        ("rear", "b", 0.002),
    ]


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"frnt.depth_topic": "d"}, "parameter frnt.depth_topic: 'frnt' is not in cameras"),
        ({"front.depth_topc": "d"}, "parameter front.depth_topc: unknown name"),
        ({"front.depth_scale": -1}, "parameter front.depth_scale: "),
        ({"front.camera_yaw_deg": 90}, "parameter front.camera_position_m: required"),
        ({"camera_pitch_deg": 10}, "as in front.camera_pitch_deg"),
        ({"rear.image_topic": "a"}, "another camera has 'a'"),
        ({"cameras": ["front", "rear", "left"]}, "parameter left.image_topic: required"),
        ({"cameras": ["front", "rear", "front"]}, "listed twice"),
        ({"cameras": ["front", "rear", 'a"b']}, "parameter cameras: "),
        ({"min_camera_rate_hz": 0.5}, "would exceed stale_after_s"),
        ({"rig": "front"}, "parameter rig: unknown name"),
        ({"map_path": "glass.yaml", "odom_topic": ""}, "parameter odom_topic: required"),
    ],
)
def test_invalid_rig_parameter_raises_bad_parameter_that_names_it(changes, expected_text):
    with pytest.raises(BadParameterError) as raised:
        parse_settings(RIG | changes)
    assert expected_text in str(raised.value)


def test_camera_angles_without_position_raise_bad_parameter():
    with pytest.raises(BadParameterError, match="camera_position_m"):
        parse_settings({"camera_pitch_deg": 10})


def test_camera_position_without_pitch_or_depth_raises_bad_parameter():
    assert parse_settings({"camera_position_m": [0, 0, 1], "depth_topic": "depth"}).camera_pitch_deg is None
    with pytest.raises(BadParameterError, match="camera_pitch_deg"):
        parse_settings({"camera_position_m": [0, 0, 1]})


def test_ros_command_with_server_and_device_exits_2():
    result = CliRunner().invoke(main, ["ros", "--server", "http://127.0.0.1:1", "--device", "cpu"])
    assert (result.exit_code, "--device has no effect" in result.output) == (2, True)


def test_ros_command_without_rclpy_exits_1_with_setup_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.delitem(sys.modules, "clearpane.ros.node", raising=False)
    result = CliRunner().invoke(main, ["ros"])
    assert result.exit_code == 1
    assert "source /opt/ros" in result.output


def test_ros_command_with_local_model_creates_working_segment_function(monkeypatch, toy_model):
    results = []

    def run_node(create_segment_function, ros_arguments):
        results.append(create_segment_function(parse_settings({}))(make_test_image()))

    monkeypatch.setitem(sys.modules, "clearpane.ros.node", Message(run_node=run_node))
    arguments = ["ros", "--model", str(toy_model), "--device", "cpu"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert results[0].mask.any()
    assert "no size 'huge'" in CliRunner().invoke(main, [*arguments, "--size", "huge"]).output
