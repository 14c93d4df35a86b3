import json
import tracemalloc
from collections import deque
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner

from clearpane.cli import main
from clearpane.io.rosbag import BagReader
from clearpane.io.video import VideoReader
from clearpane.obstacles import Pose
from clearpane.obstacles.glass_map import OCCUPIED
from clearpane.obstacles.glass_map_files import load_glass_map
from clearpane.replay.captures import CaptureReader
from clearpane.replay.run import inspect_bag
from clearpane.replay.settings import ReplaySettings
from testing.bags import START_S, make_header, make_message, record_bag, truncate_bag
from testing.renderer import RenderedFrame, make_camera
from testing.scenes import make_head_on_scene

CAMERA = make_camera(width=320, pitch_deg=5)
FRAME_COUNT, RATE_HZ, GLASS_X_M = 8, 4, 3.0
OUTPUT_NAMES = ["frames.jsonl", "glass_map.npz", "glass_map.pgm", "glass_map.yaml", "overlay.mp4"]


def get_pose(index):
    return Pose(index % FRAME_COUNT / 20, 0, 0)


@cache
def render_capture(index):
    """Return color in which only glass is blue, as the toy model requires, and depth."""
    frame = RenderedFrame(make_head_on_scene(GLASS_X_M).faces, CAMERA, get_pose(index))
    gray = frame.render_color(index)[..., 1:2]
    pixels = np.where(frame.labels[..., None] > 0, gray // 3 + np.uint8([0, 0, 150]), gray)
    return pixels, frame.render_depth_mm()


def write_drive(path, storage="mcap", poses="tf", write_extra=None, count=FRAME_COUNT, with_extrinsics=True):
    with record_bag(path, storage) as bag:
        if with_extrinsics:
            bag.write_extrinsics(CAMERA, "front")
        for index in range(count):
            time_s = index / RATE_HZ
            bag.write_capture("front", CAMERA, *render_capture(index % FRAME_COUNT), time_s)
            if poses == "tf":
                bag.write_planar_transform("odom", "base_footprint", get_pose(index), time_s)
            elif poses:
                bag.write_odometry(poses, get_pose(index), time_s)
            if write_extra:
                write_extra(bag, index, time_s)
    return path


@pytest.fixture
def run_replay(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments, output="out", exit_code=0):
        command = ["replay", "bag", "-o", output, "--model", str(toy_model), *arguments]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return invoke_command


def read_lines(directory):
    return [json.loads(line) for line in (directory / "out/frames.jsonl").read_text().splitlines()]


def read_glass_points(directory):
    grid = load_glass_map(directory / "out/glass_map.yaml").to_occupancy_grid()
    return grid.compute_cell_centers_m(grid.data == OCCUPIED)


@pytest.mark.parametrize(("storage", "poses"), [("mcap", "tf"), ("sqlite", "/odom")])
def test_drive_gives_every_frame_a_map_and_a_video_deterministically(run_replay, tmp_path, storage, poses):
    write_drive(tmp_path / "bag", storage, poses)
    assert "Warning" not in run_replay()
    lines = read_lines(tmp_path)
    assert [line["stamp_s"] - START_S for line in lines] == [index / RATE_HZ for index in range(FRAME_COUNT)]
    for index, line in enumerate(lines):
        assert (line["camera"], line["depth_used"]) == ("/front/image_raw", True)
        assert line["panes"][0]["range_m"] == pytest.approx(GLASS_X_M - get_pose(index).x_m, abs=0.1)
        assert "glass" in line["scan"]["states"]
        assert {pane["track_id"] for pane in line["panes"]} == {1}
    points = read_glass_points(tmp_path)
    assert np.abs(points[:, 0] - GLASS_X_M).max() < 0.15
    assert np.ptp(points[:, 1]) == pytest.approx(1.8, abs=0.2)
    assert load_glass_map(tmp_path / "out/glass_map.yaml").frame_id == "odom"
    with closing(VideoReader(tmp_path / "out/overlay.mp4")) as video:
        assert (video.fps, [frame.shape for frame in video]) == (RATE_HZ, [(360, 840, 3)] * FRAME_COUNT)
    run_replay(output="again")
    for name in OUTPUT_NAMES:
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()


def test_map_frame_is_used_from_when_it_appears_and_a_map_is_continued(run_replay, tmp_path):
    def write_localization(bag, index, time_s):
        if index >= 3:
            bag.write_planar_transform("map", "odom", Pose(10, 20, np.pi / 2), time_s)

    write_drive(tmp_path / "bag", write_extra=write_localization)
    assert "not mapped, since TF had no map frame yet" in run_replay("--no-video")
    assert read_glass_points(tmp_path).mean(axis=0) == pytest.approx([10, 20 + GLASS_X_M], abs=0.1)
    assert not (tmp_path / "out/overlay.mp4").exists()

    def sum_evidence_s():
        return sum(tile["glass_s"].sum() for tile in load_glass_map("out/glass_map.yaml").cells.tiles.values())

    first_s = sum_evidence_s()
    run_replay("--no-video", "--map", "out/glass_map.yaml")
    assert sum_evidence_s() == pytest.approx(2 * first_s, rel=0.1)
    assert "in the frame 'map'" in run_replay("--map", "out/glass_map.yaml", "--map-frame", "odom", exit_code=1)


def test_failed_camera_gives_error_lines_and_leaves_the_other_camera_working(run_replay, tmp_path):
    def write_rear_camera(bag, index, time_s):
        bag.write_extrinsics(make_camera(width=320, yaw_deg=180), "rear", time_s)
        if index == 3:
            image = make_message("sensor_msgs/Image", make_header(0, ""), 0, 0, "", 0, 0, np.zeros(0, np.uint8))
            bag.write_message("/rear/image_raw", image, time_s, b"\0\1\0\0\1")
        else:
            bag.write_capture("rear", CAMERA, np.zeros((240, 320, 3), np.uint8), None, time_s)

    write_drive(tmp_path / "bag", write_extra=write_rear_camera)
    assert "7 frames failed with blind_frame" in run_replay()
    lines = read_lines(tmp_path)
    assert [line["code"] for line in lines[1::2]] == ["blind_frame"] * 3 + ["bad_image"] + ["blind_frame"] * 4
    assert all("scan" not in line for line in lines[1::2])
    assert all(line["panes"] for line in lines[::2])
    assert "all 8 frames failed" in run_replay("--camera", "rear/image_raw", "--no-video", exit_code=1)


@pytest.mark.parametrize("storage", ["mcap", "sqlite"])
def test_truncated_bag_gives_its_frames_and_a_warning(run_replay, tmp_path, storage):
    truncate_bag(write_drive(tmp_path / "bag", storage), 0.8)
    assert "is cut off" in run_replay("--no-video")
    assert 4 <= sum("panes" in line for line in read_lines(tmp_path)) < FRAME_COUNT
    assert len(read_glass_points(tmp_path))


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_user_file_is_replaced_only_with_overwrite(run_replay, tmp_path, name):
    write_drive(tmp_path / "bag", count=2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_bytes(b"mine")
    assert "--overwrite" in run_replay(exit_code=1)
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [b"mine"]
    run_replay("--overwrite")
    assert (tmp_path / "out" / name).read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("topic", "existing_topic", "option"),
    [
        ("/front/image_rect", "/front/image_raw", "--camera"),
        ("/front/filtered_depth", "/front/depth", "--depth-topic"),
        ("/wheel_odom", "/odom", "--odom-topic"),
    ],
)
def test_ambiguous_input_lists_the_candidates(run_replay, tmp_path, topic, existing_topic, option):
    def write_duplicate(bag, index, time_s):
        if "odom" in topic:
            bag.write_odometry(topic, get_pose(index), time_s)
        else:
            bag.write_image(topic, render_capture(index)["depth" in topic], time_s, "front")

    write_drive(tmp_path / "bag", poses="/odom", write_extra=write_duplicate, count=2)
    assert f"{option}: {', '.join(sorted([topic, existing_topic]))}" in run_replay(exit_code=1)
    assert "candidates: /" in run_replay(option, "/typo", exit_code=1)
    assert not (tmp_path / "out").exists()
    assert topic in run_replay(option, topic, "--no-video")


def test_bag_without_tf_or_odometry_needs_extrinsics_and_gives_no_map(run_replay, tmp_path):
    write_drive(tmp_path / "bag", poses=None, count=2, with_extrinsics=False)
    assert "--camera-position-m" in run_replay(exit_code=1)
    assert "no odometry" in run_replay("--camera-position-m", "0", "0", "0.8", "--camera-angles-deg", "0", "5", "0")
    assert read_lines(tmp_path)[0]["panes"][0]["range_m"] == pytest.approx(GLASS_X_M, abs=0.1)
    assert not (tmp_path / "out/glass_map.yaml").exists()


def test_odometry_gap_fails_only_its_frames(run_replay, tmp_path):
    def write_odometry(bag, index, time_s):
        if not 2 <= index <= 4:
            bag.write_odometry("/odom", get_pose(index), time_s)

    write_drive(tmp_path / "bag", poses=None, write_extra=write_odometry)
    run_replay("--no-video")
    assert [line.get("code") for line in read_lines(tmp_path)] == [None] * 3 + ["no_odometry"] + [None] * 4


@pytest.mark.parametrize("depth_scale", [1, 0.001])
def test_compressed_and_late_messages_are_paired_by_stamp(tmp_path, depth_scale):
    depths = [render_capture(index)[1] * (np.float32(0.001) if depth_scale != 1 else 1) for index in range(3)]
    with record_bag(tmp_path / "bag") as bag:
        for index in range(3):
            bag.write_image("/color/image_raw/compressed", render_capture(index)[0], index / 10, "color")
            bag.write_image("/infra1/image_rect_raw", render_capture(index)[0][..., 0], index / 10, "infra1")
        for index, depth in enumerate(depths):
            bag.write_image("/aligned/image_raw/compressedDepth", depth, index / 10 + 0.01, "color", 0.3)
        for name in ("color", "infra1"):
            bag.write_camera_info(f"/{name}/camera_info", CAMERA, 5, name)
            bag.write_extrinsics(CAMERA, name, 5, "robot1/base_link")
    reader, settings = BagReader(tmp_path / "bag"), ReplaySettings()
    frames = [capture.decode_frame() for capture in CaptureReader(reader, inspect_bag(reader, settings), settings)]
    for index, (frame, depth) in enumerate(zip(frames, depths, strict=True)):
        np.testing.assert_array_equal(frame.image, render_capture(index)[0])
        np.testing.assert_allclose(frame.depth, depth, rtol=0.001)
        assert frame.camera.pitch_deg == pytest.approx(5)


def test_reader_memory_does_not_grow_with_the_recording(tmp_path):
    peaks = []
    for count in (16, 96):
        bag = BagReader(write_drive(tmp_path / str(count), count=count))
        tracemalloc.start()
        deque(CaptureReader(bag, inspect_bag(bag, ReplaySettings()), ReplaySettings()), maxlen=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
