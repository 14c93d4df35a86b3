"""The near bound is not beyond the pane, wherever the pane's foot is."""

import math

import numpy as np
import pytest

from clearpane.obstacles import find_obstacles
from clearpane.results.errors import BadParameterError
from clearpane.results.lidar import LidarScan, parse_lidar_scan
from clearpane.results.obstacles import ObstacleSettings
from testing import scenes
from testing.renderer import RenderedFrame, make_camera, make_segmentation

LOW_CAMERA, HIGH_CAMERA = make_camera(0.3, 320), make_camera(0.8, 320, pitch_deg=10)
with_each_camera = pytest.mark.parametrize("camera", [LOW_CAMERA, HIGH_CAMERA], ids=["low", "high"])


def get_forward_bounds_m(obstacles):
    beam = np.abs(obstacles.scan.angles).argmin()
    return obstacles.scan.ranges[beam], obstacles.scan.at_most[beam]


def render_hanging_pane(camera, gap_m=0.15, in_wall=False):
    builder = scenes.SceneBuilder(2)
    builder.add_pane(-0.6, 0.6, gap_m, frame=False)
    if in_wall:
        builder.add_surrounding_wall(-0.6, 0.6)
    return RenderedFrame(builder.faces, camera)


@pytest.mark.parametrize(
    ("camera", "foot_m"),
    [(LOW_CAMERA, 0.1), (LOW_CAMERA, 0.2), (LOW_CAMERA, 0.6), (HIGH_CAMERA, 0.1), (HIGH_CAMERA, 0.6)],
)
def test_pane_on_plate_or_sill_is_ranged_by_floor_line(camera, foot_m):
    rendered = RenderedFrame(scenes.make_head_on_scene(2, bottom_m=foot_m).faces, camera)
    near_m, far_m = get_forward_bounds_m(find_obstacles(rendered.segmentation, camera))
    assert 1.7 < near_m <= 2 <= far_m < 2.5


@pytest.mark.parametrize(
    ("camera", "foot_m"), [(LOW_CAMERA, 0.1), (LOW_CAMERA, 0.2), (HIGH_CAMERA, 0.6), (HIGH_CAMERA, 0.7)]
)
def test_pane_on_plate_or_sill_without_floor_map_has_wider_interval(camera, foot_m):
    rendered = RenderedFrame(scenes.make_head_on_scene(2, bottom_m=foot_m).faces, camera)
    near_m, far_m = get_forward_bounds_m(find_obstacles(make_segmentation(rendered.labels), camera))
    assert 0.5 < near_m <= 2 <= far_m


@with_each_camera
def test_stated_rail_height_narrows_interval_without_floor_map(camera):
    rendered = RenderedFrame(scenes.make_kick_plate_scene(2).faces, camera)
    obstacles = find_obstacles(make_segmentation(rendered.labels), camera, None, ObstacleSettings(rail_height_m=0.1))
    near_m, far_m = get_forward_bounds_m(obstacles)
    assert 1.7 < near_m <= 2 <= far_m < 2.5


@with_each_camera
@pytest.mark.parametrize("has_depth", [True, False], ids=["depth", "no depth"])
@pytest.mark.parametrize("in_wall", [False, True], ids=["freestanding", "in a wall"])
def test_frameless_pane_above_gap_is_not_too_far(in_wall, has_depth, camera):
    rendered = render_hanging_pane(camera, in_wall=in_wall)
    depth = rendered.render_depth_mm(0.004, 0.15) if has_depth else None
    near_m, far_m = get_forward_bounds_m(find_obstacles(rendered.segmentation, camera, depth))
    assert 1.7 < near_m < 2.1
    assert far_m > 2


@with_each_camera
def test_frameless_door_whose_mask_covers_only_its_upper_part_is_ranged_at_its_handle(camera):
    rendered = RenderedFrame(scenes.make_frameless_scene(2).faces, camera)
    labels = rendered.labels.copy()
    labels[130:] = 0
    floor = RenderedFrame(scenes.remove_glass(scenes.make_frameless_scene(2)).faces, camera).floor & (labels == 0)
    obstacles = find_obstacles(make_segmentation(labels, floor), camera, rendered.render_depth_mm(0.004, 0.15))
    assert 1.4 < get_forward_bounds_m(obstacles)[0] < 2.05


@pytest.mark.parametrize("has_depth", [True, False], ids=["depth", "no depth"])
def test_door_whose_mask_ends_in_an_arch_is_ranged_at_its_sides(has_depth):
    scene = scenes.make_head_on_scene(2)
    rendered, opened = (RenderedFrame(each.faces, HIGH_CAMERA) for each in (scene, scenes.remove_glass(scene)))
    row, column = np.indices(rendered.labels.shape)
    foot_row = np.flatnonzero(rendered.labels[:, 160]).max()
    labels = rendered.labels * (row < foot_row - 50 + np.abs(column - 160) * 0.45)
    depth = rendered.render_depth_mm(0.004, 0.15) if has_depth else None
    obstacles = find_obstacles(make_segmentation(labels, opened.floor & (labels == 0)), HIGH_CAMERA, depth)
    assert 1.5 < get_forward_bounds_m(obstacles)[0] < 2.1


@pytest.mark.parametrize("slope", [-0.4, 0.4])
@pytest.mark.parametrize("sensor", ["depth", "lidar"])
def test_door_whose_mask_ends_in_a_slope_is_ranged_at_its_jambs(sensor, slope):
    builder = scenes.SceneBuilder(2)
    builder.add_wall(-9, -0.45)
    builder.add_wall(0.45, 9)
    opened = RenderedFrame(list(builder.faces), HIGH_CAMERA)
    builder.add_pane(-0.45, 0.45, frame=False)
    rendered = RenderedFrame(builder.faces, HIGH_CAMERA)
    row, column = np.indices(rendered.labels.shape)
    foot_row = np.flatnonzero(rendered.labels[:, 160]).max()
    labels = rendered.labels * (row < foot_row - 24 + (column - 160) * slope)
    readings = {sensor: rendered.render_depth_mm(0.004, 0.15) if sensor == "depth" else rendered.render_lidar()}
    obstacles = find_obstacles(make_segmentation(labels, opened.floor & (labels == 0)), HIGH_CAMERA, **readings)
    assert 1.7 < get_forward_bounds_m(obstacles)[0] < 2.05


@with_each_camera
@pytest.mark.parametrize("has_depth", [True, False], ids=["depth", "no depth"])
@pytest.mark.parametrize("make_scene", [scenes.make_head_on_scene, scenes.make_fills_the_view_scene])
def test_pane_at_quarter_meter_is_not_too_far(make_scene, has_depth, camera):
    rendered = RenderedFrame(make_scene(0.25).faces, camera)
    obstacles = find_obstacles(rendered.segmentation, camera, rendered.render_depth_mm() if has_depth else None)
    near_m, far_m = get_forward_bounds_m(obstacles)
    assert near_m <= 0.25
    assert far_m > 0.2  # the range of the handle


@pytest.mark.parametrize("floor", [None, np.zeros((240, 320), bool)], ids=["no floor map", "floor hidden"])
def test_distant_window_without_floor_line_is_unknown_and_not_an_obstacle(floor):
    labels = np.zeros((240, 320), np.uint8)
    labels[30:70, 130:190] = 1
    obstacles = find_obstacles(make_segmentation(labels, floor), HIGH_CAMERA)
    assert obstacles.scan.states[np.abs(obstacles.scan.angles).argmin()] == "unknown"
    assert "glass" not in obstacles.scan.states
    assert obstacles.panes[0].range_m > 1


@pytest.mark.parametrize("has_floor_map", [True, False], ids=["floor map", "no floor map"])
@pytest.mark.parametrize(
    "make_scene", [scenes.make_head_on_scene, scenes.make_sill_scene, scenes.make_glass_wall_scene]
)
def test_lidar_returns_on_posts_and_sills_narrow_interval(make_scene, has_floor_map):
    rendered = RenderedFrame(make_scene(2.5).faces, make_camera(0.8, 320, forward_m=0.2, pitch_deg=10))
    camera = rendered.camera.model_copy(update={"pitch_deg": 9})
    segmentation = make_segmentation(rendered.labels, rendered.floor if has_floor_map else None)
    obstacles = find_obstacles(segmentation, camera, lidar=rendered.render_lidar())
    near_m, far_m = get_forward_bounds_m(obstacles)
    assert 2.4 < near_m < 2.53
    assert 2.5 < far_m < 2.9
    assert obstacles.panes[0].method == "lidar"


def test_lidar_ranges_door_whose_foot_is_below_view():
    rendered = RenderedFrame(scenes.make_head_on_scene(0.9).faces, HIGH_CAMERA)
    obstacles = find_obstacles(rendered.segmentation, HIGH_CAMERA, lidar=rendered.render_lidar().model_dump_json())
    assert get_forward_bounds_m(obstacles) == pytest.approx((0.9, 0.9), rel=0.05)


def test_lidar_returns_through_pane_do_not_increase_near_bound():
    wall = scenes.make_vertical_face((3, -5), (3, 5), 0, 3, "paint")
    rendered = RenderedFrame([*render_hanging_pane(HIGH_CAMERA).faces, wall], HIGH_CAMERA)
    obstacles = find_obstacles(rendered.segmentation, HIGH_CAMERA, lidar=rendered.render_lidar())
    assert get_forward_bounds_m(obstacles)[0] < 2.05


def test_lidar_scan_applies_its_pose_and_drops_missing_returns():
    ranges = [2, None, math.nan, math.inf, 0, 0.05, 30, 1]
    scan = LidarScan(
        angle_min=0,
        angle_increment=math.pi / 7,
        ranges=ranges,
        range_min=0.1,
        range_max=30,
        position_m=(1, 0),
        yaw_deg=90,
    )
    assert scan.to_points_m() == pytest.approx([1 + 2j, 1 - 1j])


@pytest.mark.parametrize(
    ("source", "expected_pattern"),
    [
        ("{", "lidar: Invalid JSON"),
        ({"angle_min": 0, "ranges": []}, r"lidar\.angle_increment: Field required"),
        ({"angle_min": -135, "angle_increment": 0.01, "ranges": [1]}, r"lidar\.angle_min"),
        ({"angle_min": 0, "angle_increment": 0.01, "ranges": [1] * 20000}, r"lidar\.ranges"),
    ],
)
def test_invalid_lidar_scan_raises_bad_parameter(source, expected_pattern):
    with pytest.raises(BadParameterError, match=expected_pattern):
        parse_lidar_scan(source)
