"""Track IDs, log-odds and several cameras in one `GlassMemory`."""

import math
from functools import cache

import cv2
import numpy as np
import pytest

from clearpane.obstacles import GlassMemory, Pose, find_obstacles
from testing import scenes
from testing.drive_scenes import DriveScene
from testing.drives import perturb_segmentation, simulate_drive
from testing.renderer import RenderedFrame, make_camera, make_segmentation

ORIGIN = Pose(0, 0, 0)
CAMERAS = {yaw_deg: make_camera(0.8, width=160, pitch_deg=10, yaw_deg=yaw_deg) for yaw_deg in (0, 90, 180, -90)}


@cache
def detect_door(yaw_deg=0, is_closed=True):
    scene = scenes.make_head_on_scene(2.5)
    frame = RenderedFrame((scene if is_closed else scenes.remove_glass(scene)).faces, CAMERAS[yaw_deg])
    return find_obstacles(frame.segmentation, frame.camera, frame.render_depth_mm())


def get_state(scan, bearing_deg):
    return scan.states[round((math.radians(bearing_deg) - scan.angle_min) / scan.angle_increment) % 720]


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("camera_count", [1, 4])
def test_shared_tracker_with_interleaved_stamps_clears_after_clear_after_s(camera_count, has_ids):
    memory, states = GlassMemory(), []
    for frame_index in range(12):
        for index, yaw_deg in enumerate(list(CAMERAS)[:camera_count]):
            frame_scan, stamp_s = detect_door(yaw_deg, frame_index == 0).scan, 0.1 * frame_index + 0.07 * index
            camera_id = yaw_deg if has_ids else None
            scan = memory.update(frame_scan, CAMERAS[yaw_deg], ORIGIN, stamp_s, camera_id=camera_id)
        states.append(get_state(scan, 0))
    assert states == ["glass"] * 10 + ["clear"] * 2


@pytest.mark.parametrize("pose", [ORIGIN, None])
def test_failed_or_stale_camera_makes_only_its_sector_unknown(pose):
    memory = GlassMemory()
    for yaw_deg, camera in CAMERAS.items():
        scan = memory.update(detect_door(yaw_deg).scan, camera, pose, 0, camera_id=yaw_deg)
    assert [get_state(scan, bearing) for bearing in (*CAMERAS, 45)] == ["glass", "clear", "clear", "clear", "unknown"]
    memory.mark_camera_failed(90)
    scan = memory.compute_scan(pose, 0.1)
    assert [get_state(scan, bearing) for bearing in CAMERAS] == ["glass", "unknown", "clear", "clear"]
    scan = memory.update(detect_door(180).scan, CAMERAS[180], pose, 1.1, camera_id=180)
    expected = ["glass" if pose else "unknown", "unknown", "clear", "unknown"]
    assert [get_state(scan, bearing) for bearing in CAMERAS] == expected


def test_other_cameras_clear_sector_turns_with_robot():
    memory = GlassMemory()
    memory.update(detect_door(90).scan, CAMERAS[90], ORIGIN, 0)
    scan = memory.compute_scan(Pose(0, 0, math.radians(45)), 0.1)
    assert (get_state(scan, 45), get_state(scan, 90)) == ("clear", "unknown")


def test_replaced_settings_apply_and_keep_tracks():
    memory = GlassMemory()
    memory.track_obstacles(detect_door(), CAMERAS[0], ORIGIN, 0)
    memory.settings = memory.settings._replace(clear_after_s=3)
    scans = [memory.update(detect_door(0, False).scan, CAMERAS[0], ORIGIN, step / 2) for step in range(1, 7)]
    assert [get_state(scan, 0) for scan in scans] == ["glass"] * 5 + ["clear"]


def test_list_tracks_gives_class_confidence_and_ends_in_odometry_frame():
    memory = GlassMemory()
    tracked = memory.track_obstacles(detect_door(), CAMERAS[0], Pose(1, 2, math.pi / 2), 0)
    (track,) = memory.list_tracks()
    assert {pane.track_id for pane in tracked.obstacles.panes} == {track.track_id}
    assert (track.class_name, track.confidence) == ("glass", 0.982)
    assert np.array(sorted(track.ends_m)) == pytest.approx(np.array([[0.1, 4.5], [1.9, 4.5]]), abs=0.12)


@pytest.mark.parametrize("height_m", [0.3, 0.8])
@pytest.mark.parametrize("has_depth", [True, False])
def test_door_jittered_by_6_px_is_one_track(has_depth, height_m):
    camera, memory, track_ids = make_camera(height_m), GlassMemory(), set()
    frame, rng = RenderedFrame(scenes.make_head_on_scene(2.5).faces, camera), np.random.default_rng(0)
    depth = frame.render_depth_mm(0.004, 0.15) if has_depth else None
    grid = np.float32(np.dstack(np.meshgrid(range(640), range(480))))
    for index in range(24):
        shifts = cv2.resize(np.float32(rng.uniform(-6, 6, (6, 8, 2))), (640, 480))
        labels = cv2.remap(frame.labels, grid + shifts, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
        obstacles = find_obstacles(make_segmentation(labels), camera, depth)
        tracked = memory.track_obstacles(obstacles, camera, ORIGIN, index / 10)
        track_ids |= {pane.track_id for pane in tracked.obstacles.panes}
    assert track_ids == {track.track_id for track in memory.list_tracks()} == {1}


def get_door_range_m(scan):
    return scan.ranges[round(-scan.angle_min / scan.angle_increment)]


@pytest.mark.parametrize(
    ("height_m", "bottom_m", "pitch_error_deg", "has_floor_map"),
    [(0.3, 0, 1, True), (0.3, 0.12, -1, True), (0.8, 0.1, 1, True), (0.8, 0.4, -1, False)],
)
def test_interval_narrows_over_one_meter_without_depth(height_m, bottom_m, pitch_error_deg, has_floor_map):
    camera, builder, memory = make_camera(height_m, width=320, forward_m=0.2), scenes.SceneBuilder(3.5), GlassMemory()
    builder.add_pane(-0.6, 0.6, bottom_m, 1.6, frame=False)
    for index in range(6):
        pose = Pose(0.2 * index, 0, 0)
        frame = RenderedFrame(builder.faces, camera.model_copy(update={"pitch_deg": pitch_error_deg}), pose)
        obstacles = find_obstacles(make_segmentation(frame.labels, frame.floor if has_floor_map else None), camera)
        tracked = memory.track_obstacles(obstacles, camera, pose, index / 4)
        if index == 0:
            first = obstacles.panes[0]
    pane = tracked.obstacles.panes[0]
    assert first.at_most_m > 1.3 * first.range_m
    assert pane.at_most_m < 1.2 * pane.range_m
    for range_m in (pane.range_m, get_door_range_m(tracked.obstacles.scan), get_door_range_m(tracked.scan)):
        assert 0.9 < range_m / 2.5 < 1.03
    assert np.nanmin(tracked.scan.to_laser_ranges()) > 0.88 * 2.5, "no earlier near bound remains"


def replace_confidence(obstacles, confidence):
    panes = [pane.model_copy(update={"confidence": confidence}) for pane in obstacles.panes]
    return obstacles.model_copy(update={"panes": panes})


@pytest.mark.parametrize(("seen_count", "expected_count"), [(1, 3), (20, 6)])
def test_doubtful_glass_clears_sooner_the_fewer_frames_confirm_it(seen_count, expected_count):
    memory = GlassMemory()
    for index in range(seen_count + expected_count):
        obstacles = replace_confidence(detect_door(0, index < seen_count), 0.7)
        scan = memory.track_obstacles(obstacles, CAMERAS[0], ORIGIN, index / 10).scan
        assert get_state(scan, 0) == ("glass" if index < seen_count + expected_count - 1 else "clear")


def test_one_false_frame_within_hold_range_is_not_held():
    memory = GlassMemory(hold_range_m=3)
    for index in range(7):
        scan = memory.track_obstacles(detect_door(0, index == 0), CAMERAS[0], Pose(index / 20, 0, 0), index / 5).scan
    assert get_state(scan, 0) == "clear"


@pytest.mark.parametrize("confidence", [0.6, 0.95])
def test_glass_of_any_confidence_is_held_at_close_range(confidence):
    memory = GlassMemory(hold_range_m=3)
    for index in range(20):
        obstacles = replace_confidence(detect_door(0, index < 10), confidence)
        scan = memory.track_obstacles(obstacles, CAMERAS[0], Pose(0, index % 2 / 20, 0), index / 5).scan
    assert get_state(scan, 0) == "glass"


@pytest.mark.parametrize("is_closed", [True, False])
def test_drive_without_depth_stops_at_closed_glass_and_passes_open_doorway(is_closed):
    scene = DriveScene(8, is_closed, width=240)

    @cache
    def sense(traveled_m, variant):
        frame = scene.render_view(traveled_m, variant, with_color=False)[0]
        return None, perturb_segmentation(frame.labels, frame.floor, np.random.default_rng(round(10 * traveled_m)))

    result = simulate_drive(scene, sense, use_depth=False)
    assert result.is_success
    assert result.gap_m < 0.8
