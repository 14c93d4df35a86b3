"""`clearpane ros` under real rclpy. `.ci/ros` creates a venv that has it."""

import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; .ci/ros installs it and runs these tests")

from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, LaserScan
from visualization_msgs.msg import Marker, MarkerArray

from clearpane.obstacles import Pose
from clearpane.obstacles.glass_map_files import load_glass_map
from testing import ros_harness, scenes
from testing.images import GLASS_COLOR, compute_iou, make_test_image
from testing.renderer import RenderedFrame, make_camera
from testing.servers import TIMEOUT_S, start_server

CAMERA = make_camera(0.8, width=320, pitch_deg=10)
EXTRINSICS = {"camera_position_m": [0.0, 0.0, 0.8], "camera_pitch_deg": 10}
LONG_MAX_AGE = {"max_age_ms": 1000}
STATED_RAIL = {"rail_height_m": 0.02}  # the toy model has no floor output, which ranges a door without depth
TF_STUB_ENV = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent / "stubs"), *sys.path])}


@pytest.fixture(scope="module", autouse=True)
def _ros():
    with ros_harness.init_loopback_ros():
        yield


def make_toy_image(rendered):
    """Return an image with the glass in blue, which the toy model detects."""
    pixels = make_test_image(320, 240)[:1, :, :1].repeat(240, 0).repeat(3, 2)
    pixels[rendered.labels > 0] = GLASS_COLOR
    return pixels


def get_range_m(scan, degrees):
    return scan.ranges[round((math.radians(degrees) - scan.angle_min) / scan.angle_increment)]


def assert_error_stops_scans(robot, code, expected_text):
    status = robot.wait_for_status(code)
    assert status.level == DiagnosticStatus.ERROR
    assert expected_text in status.message
    robot.stamps.clear()
    robot.wait_for_status(code)
    robot.wait_for_status(code)
    assert not robot.stamps & {ros_harness.get_stamp_ns(scan) for scan in robot.scans}
    assert robot.get_metrics()[f'clearpane_ros_faults_total{{code="{code}"}}'] >= 1


@pytest.fixture(scope="module")
def window():
    """On a sill, so that only depth gives the right range."""
    return RenderedFrame(scenes.make_sill_scene(2.0).faces, CAMERA)


@pytest.fixture(scope="module")
def door():
    return RenderedFrame(scenes.make_head_on_scene(2.0).faces, CAMERA)


@pytest.fixture(scope="module")
def shared_robot(toy_model):
    params_file_arguments = [
        "--params-file",
        str(ros_harness.DEPLOY_DIRECTORY / "clearpane.yaml"),
        "-p",
        "use_sim_time:=false",
    ]
    flags = ["--model", toy_model, "--server=", "--device=cpu", "--size=default"]
    parameters = {"depth_topic": "camera/depth", "clear_after_s": 0.2, **EXTRINSICS, **LONG_MAX_AGE}
    with ros_harness.start_robot_with_node(*flags, ros_arguments=params_file_arguments, **parameters) as robot:
        yield robot


@pytest.fixture
def robot(shared_robot, window):
    """Reset the inputs of the shared node, which also checks that it recovers from the previous test."""
    shared_robot.image = ros_harness.make_image_message(make_toy_image(window)[..., ::-1], "bgr8", padding=16)
    shared_robot.depth = ros_harness.make_image_message(window.render_depth_mm(), "16UC1")
    shared_robot.info, shared_robot.pose = ros_harness.make_info_message(CAMERA), Pose(0, 0, 0)
    shared_robot.depth_frame, shared_robot.stamp_delay_s = ros_harness.OPTICAL_FRAME, 0.0
    shared_robot.wait_for_status("ok")
    return shared_robot


def test_node_publishes_scan_mask_and_cloud_with_image_stamp(robot, window):
    def find_messages_with_same_stamp():
        messages_by_stamp = [
            {ros_harness.get_stamp_ns(message): message for message in messages}
            for messages in (robot.scans, robot.masks, robot.clouds)
        ]
        return next(
            (
                [messages[stamp_ns] for messages in messages_by_stamp]
                for stamp_ns in robot.stamps
                if all(stamp_ns in messages for messages in messages_by_stamp)
            ),
            None,
        )

    scan, mask, cloud = robot.wait_until(find_messages_with_same_stamp)
    assert [message.header.frame_id for message in (scan, mask, cloud)] == [
        "base_footprint",
        "camera_optical",
        "base_footprint",
    ]
    assert scan.angle_max == pytest.approx(scan.angle_min + (len(scan.ranges) - 1) * scan.angle_increment, abs=1e-4)
    assert get_range_m(scan, 0) == pytest.approx(2, rel=0.03)
    assert get_range_m(scan, 29) == math.inf
    assert math.isnan(get_range_m(scan, 90))
    assert (mask.encoding, mask.step) == ("mono8", 320)
    assert compute_iou(np.reshape(mask.data, (mask.height, mask.width)), window.labels) > 0.95
    x, y, z = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3).T
    assert x == pytest.approx(2, rel=0.03)
    assert np.abs(y).max() == pytest.approx(0.9, abs=0.1)
    assert 0 < z.min() < z.max() <= 1.5
    metrics = robot.get_metrics()
    assert metrics["clearpane_ros_result_age_seconds_count"] >= 1
    assert metrics["clearpane_ros_unranged_panes_total"] == 0


def test_glass_is_tracked_during_rotation_and_cleared_after_removal(robot, window):
    robot.image = ros_harness.make_image_message(
        make_toy_image(RenderedFrame(scenes.remove_glass(scenes.make_sill_scene(2)).faces, CAMERA)), "rgb8"
    )
    robot.pose = Pose(0, 0, math.pi / 2)
    turned = robot.wait_for_scan(lambda scan: get_range_m(scan, 0) == math.inf)
    assert get_range_m(turned, -90) == pytest.approx(2, rel=0.04)

    robot.pose = Pose(0, 0, 0)
    empty = robot.wait_for_scan(lambda scan: not np.isfinite(np.array(scan.ranges)[300:420]).any())
    assert get_range_m(empty, 0) == math.inf


@pytest.mark.parametrize(
    ("change", "code", "expected_text"),
    [
        ({"image": None}, "no_frames", "camera/image_raw"),
        ({"depth": None}, "no_depth", "camera/depth"),
        ({"pose": None}, "no_odometry", "odom_topic"),
        ({"depth_frame": "depth_optical"}, "bad_depth", "depth_optical"),
        ({"stamp_delay_s": 30.0}, "over_age", "clock"),
        (
            {"image": ros_harness.make_image_message(np.zeros((240, 320), np.uint8), "bayer_rggb8")},
            "bad_image",
            "bayer_rggb8",
        ),
        ({"info": ros_harness.CameraInfo()}, "bad_camera", "calibrate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_reports_error_code_and_stops_scans(robot, change, code, expected_text):
    vars(robot).update(change)
    assert_error_stops_scans(robot, code, expected_text)


def test_node_with_sim_time_reports_paused_clock_and_scans_once_it_runs(toy_model, door):
    parameters = {"use_sim_time": True, "odom_topic": "''", **EXTRINSICS, **LONG_MAX_AGE}
    with ros_harness.start_robot_with_node("--model", toy_model, "--device=cpu", **parameters) as robot:
        robot.image = ros_harness.make_image_message(make_toy_image(door), "rgb8")
        robot.info = ros_harness.make_info_message(CAMERA)
        assert "use_sim_time" in robot.wait_for_status("over_age").message
        publisher = robot.node.create_publisher(Clock, "/clock", 10)
        robot.node.create_timer(0.02, lambda: publisher.publish(Clock(clock=robot.node.get_clock().now().to_msg())))
        assert get_range_m(robot.wait_for_scan(), 0) <= 2


@pytest.mark.parametrize("code", ["blind_frame", "bad_depth"])
def test_unusable_view_publishes_barrier_until_view_returns(robot, window, code):
    image, depth = robot.image, robot.depth
    if code == "blind_frame":
        robot.image = ros_harness.make_image_message(np.zeros((240, 320), np.uint8), "mono8")
    else:
        robot.depth = ros_harness.make_image_message(window.render_depth_mm() * 4, "16UC1")
    assert robot.wait_for_status(code).level == DiagnosticStatus.ERROR
    scan = robot.wait_for_scan()
    assert [get_range_m(scan, degrees) for degrees in (-25, 0, 25)] == pytest.approx([0.5] * 3, abs=0.02)
    assert math.inf not in scan.ranges
    assert math.isnan(get_range_m(scan, -180))

    robot.image, robot.depth = image, depth
    robot.clearing_scans.clear()
    robot.wait_for_scan(lambda scan: get_range_m(scan, 0) == pytest.approx(2, rel=0.03))
    robot.wait_until(lambda: any(get_range_m(scan, 0) > 0.55 for scan in robot.clearing_scans))


@pytest.mark.parametrize(
    ("covered_width_px", "expected_range_m"), [(180, 0.5), (120, 0.5 / math.sin(math.radians(20)))], ids=["arc", "line"]
)
def test_partly_covered_view_publishes_barrier_in_that_sector_until_view_returns(
    robot, door, covered_width_px, expected_range_m
):
    image, pixels = robot.image, make_toy_image(door)
    pixels[:, :covered_width_px] = 20
    robot.image = ros_harness.make_image_message(pixels, "rgb8")
    scan = robot.wait_for_scan(lambda scan: get_range_m(scan, 20) == pytest.approx(expected_range_m, rel=0.06))
    assert get_range_m(scan, -20) > 1.8
    assert (get_range_m(scan, 0) < 0.55) == (expected_range_m == 0.5)

    robot.image = image
    robot.clearing_scans.clear()
    robot.wait_for_scan(lambda scan: get_range_m(scan, 20) > 1.8)
    robot.wait_until(lambda: any(get_range_m(scan, 20) > expected_range_m for scan in robot.clearing_scans))


def test_threshold_changes_at_run_time_and_invalid_changes_are_rejected(robot, window):
    for name, value, expected_text in [
        ("threshold", 2.0, "less than"),
        ("image_topic", "other", "read-only"),
        ("treshold", 0.5, "can change"),
    ]:
        result = robot.set_parameter(name, value)
        assert (result.successful, expected_text in result.reason) == (False, True), result.reason
    pixels = make_toy_image(window)
    pixels[window.labels > 0] = (60, 60, 134)  # a probability of 0.8
    robot.image = ros_harness.make_image_message(pixels, "rgb8")
    for threshold, has_glass in [(1, False), (0.5, True)]:
        assert robot.set_parameter("threshold", threshold).successful
        robot.wait_for_scan(lambda scan, expected=has_glass: math.isfinite(get_range_m(scan, 0)) == expected)


def test_lidar_ranged_glass_is_mapped_in_map_frame_and_saved_at_shutdown(toy_model, window, tmp_path):
    path = tmp_path / "glass.yaml"
    parameters = {"map_path": path, "map_publish_period_s": 0.1, "lidar_topic": "scan", **LONG_MAX_AGE}
    with ros_harness.start_robot_with_node("--model", toy_model, env=TF_STUB_ENV, **parameters) as robot:
        robot.image = ros_harness.make_image_message(make_toy_image(window), "rgb8")
        robot.info = ros_harness.make_info_message(CAMERA)
        robot.wait_for_scan(lambda scan: get_range_m(scan, 0) != pytest.approx(2, rel=0.1))
        assert "lidar_topic" in robot.wait_for_status("no_lidar", "lidar").message
        angles_rad = np.radians(np.arange(-60, 60, 0.5))
        robot.lidar_scan = LaserScan(angle_min=angles_rad[0], angle_increment=math.radians(0.5), range_max=20.0)
        robot.lidar_scan.header.frame_id, robot.lidar_scan.ranges = "laser", (1.8 / np.cos(angles_rad)).tolist()
        robot.wait_for_status("ok", "lidar")
        robot.wait_for_scan(lambda scan: get_range_m(scan, 0) == pytest.approx(2, rel=0.04))
        assert "no odometry" in robot.wait_for_status("no_localization", "map").message
        robot.pose, qos = Pose(0, 0, 0), QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        grids = robot.record_topic(OccupancyGrid, "clearpane/glass_map", qos)
        robot.wait_until(lambda: grids and 100 in grids[-1].data)
        robot.pose = Pose(0.1, 0, 0)  # the path is free
        robot.wait_until(lambda: 0 in grids[-1].data)
        masks = robot.record_topic(OccupancyGrid, "clearpane/keepout_mask", qos)
        mask = robot.wait_until(lambda: masks and 100 in masks[-1].data and masks[-1])
        robot.wait_for_status("ok", "map")
        assert robot.get_metrics()['clearpane_ros_component_healthy{component="map"}'] == 1
        robot.process.terminate()
        assert robot.process.wait(TIMEOUT_S) == 0

    assert (mask.header.frame_id, set(mask.data)) == ("map", {-1, 100})
    cells = np.argwhere(np.reshape(mask.data, (mask.info.height, mask.info.width)) == 100)[:, ::-1]
    origin, saved = mask.info.origin.position, load_glass_map(path).to_occupancy_grid()
    published_m = (cells + 0.5) * mask.info.resolution + (origin.x, origin.y)
    for positions_m in (published_m, saved.compute_cell_centers_m(saved.data == 100)):
        assert positions_m.mean(axis=0) == pytest.approx((10, 2), abs=0.25)


def test_rig_publishes_one_scan_in_which_only_failed_camera_is_unknown(toy_model, door):
    rig = {name: CAMERA.model_copy(update={"yaw_deg": yaw_deg}) for name, yaw_deg in ros_harness.RIG_YAWS_DEG.items()}
    empty = RenderedFrame(scenes.remove_glass(scenes.make_head_on_scene(2.0)).faces, CAMERA)

    def wait_for_ranges(*expected_m):
        expected = pytest.approx(expected_m, rel=0.15, nan_ok=True)
        robot.wait_for_scan(lambda scan: [get_range_m(scan, degrees) for degrees in (0, 90, -180, -90)] == expected)

    with ros_harness.start_robot_with_node("--model", toy_model, rig=rig, **STATED_RAIL, **LONG_MAX_AGE) as robot:
        robot.pose, robot.period_s = Pose(0, 0, 0), 0.1
        marker_arrays = robot.record_topic(MarkerArray, "clearpane/tracks")
        masks = robot.record_topic(Image, "clearpane/rear/mask")
        for name, camera in robot.cameras.items():
            camera.image = ros_harness.make_image_message(make_toy_image(door if name == "rear" else empty), "rgb8")
            camera.info = ros_harness.make_info_message(CAMERA)
        wait_for_ranges(math.inf, math.inf, 2, math.inf)
        assert 255 in robot.wait_until(lambda: masks)[-1].data
        # A frame that precedes the odometry marks the scan, but creates no track.
        robot.wait_until(lambda: marker_arrays and len(marker_arrays[-1].markers) > 1)
        deletion, pane, label = marker_arrays[-1].markers
        assert (deletion.action, pane.header.frame_id, label.text) == (Marker.DELETEALL, "odom", f"glass:{pane.id}")
        assert (pane.pose.position.x, pane.pose.position.y) == pytest.approx((-2, 0), abs=0.3)

        robot.cameras["left"].image = None
        assert robot.wait_for_status("no_frames", "glass left").hardware_id == "left/image_raw"
        wait_for_ranges(math.inf, math.nan, 2, math.inf)
        robot.wait_for_status("ok", "glass front")
        metrics = robot.get_metrics()
        assert [metrics[f'clearpane_ros_healthy{{camera="{name}"}}'] for name in rig] == [1, 0, 1, 1]
        assert [metrics[f'clearpane_ros_glass_ratio_sum{{camera="{name}"}}'] > 0 for name in rig] == [0, 0, 1, 0]


def test_remote_node_requests_named_model(toy_model, door):
    port = ros_harness.find_free_port()
    flags = ["--server", f"http://127.0.0.1:{port}", "--model", "lobby"]
    with (
        start_server(toy_model, port=port),
        ros_harness.start_robot_with_node(*flags, **EXTRINSICS, **LONG_MAX_AGE) as robot,
    ):
        robot.image = ros_harness.make_image_message(make_toy_image(door), "rgb8")
        robot.info = ros_harness.make_info_message(CAMERA)
        assert_error_stops_scans(robot, "unknown_model", "lobby")


def test_remote_node_recovers_after_server_restart(toy_model, door):
    port, env = (
        ros_harness.find_free_port(),
        {"CLEARPANE_API_KEY": "secret", **TF_STUB_ENV},
    )
    flags = ["--server", f"http://127.0.0.1:{port}"]
    with ros_harness.start_robot_with_node(
        *flags, env=env, image_topic="camera/image_raw/compressed", **STATED_RAIL, **LONG_MAX_AGE
    ) as robot:
        robot.image = ros_harness.make_compressed_message(make_toy_image(door))
        assert_error_stops_scans(robot, "no_camera_info", "camera/camera_info")
        robot.info = ros_harness.make_info_message(CAMERA)
        for _ in range(2):
            assert_error_stops_scans(robot, "unreachable", str(port))
            with start_server(toy_model, port=port, api_key="secret"):
                # The camera's pose is from TF, and the near bound from the door's floor contact.
                assert 1.7 < get_range_m(robot.wait_for_scan(), 0) < 2.05
                assert robot.wait_for_status("no_memory").level == DiagnosticStatus.WARN

        robot.process.send_signal(signal.SIGINT)
        assert robot.process.wait(TIMEOUT_S) == 0
        assert "Traceback" not in robot.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["-p", "robot_hight_m:=1.0"], "parameter robot_hight_m: unknown name"),
        (["-p", "camera_position_m:=[0.0,0.0,80.0]"], "in meters"),
        (["-p", "metrics_port:=BUSY_PORT"], "parameter metrics_port: cannot listen"),
        (["-p", "image_topic:=not a topic"], "topic"),
        (["--params-file", "missing.yaml"], "missing.yaml"),
    ],
)
def test_invalid_parameter_exits_1_without_traceback(toy_model, arguments, expected_text):
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        arguments = [argument.replace("BUSY_PORT", str(busy_socket.getsockname()[1])) for argument in arguments]
        valid_arguments = [
            "-p",
            "metrics_port:=0",
            "-p",
            "camera_position_m:=[0.0,0.0,0.8]",
            "-p",
            "camera_pitch_deg:=0.0",
        ]
        command = [*ros_harness.COMMAND, "--model", toy_model, "--ros-args", *valid_arguments, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert expected_text in process.stderr.splitlines()[-1]
