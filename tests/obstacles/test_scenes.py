"""Ranges and beam states on rendered scenes, with ground-truth masks."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from clearpane.obstacles import find_obstacles, repair_depth
from clearpane.results.errors import BadDepthError
from clearpane.results.obstacles import Obstacles, ObstacleSettings
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from testing import scenes
from testing.renderer import CLASSES, Face, RenderedFrame, make_camera, make_segmentation
from testing.scan_metrics import compute_range_errors, find_glass_beams, get_doorway_states

LOW_CAMERA, HIGH_CAMERA = make_camera(0.3), make_camera(0.8, pitch_deg=10)
ROTATED_CAMERA = make_camera(0.8, forward_m=0.1, left_m=0.1, pitch_deg=15, roll_deg=8, yaw_deg=-5)
with_each_camera = pytest.mark.parametrize("camera", [LOW_CAMERA, HIGH_CAMERA], ids=["low", "high"])
with_and_without_depth = pytest.mark.parametrize("depth", [True, False], ids=["depth", "no depth"])


def detect_obstacles(rendered, depth=True, segmentation=None, **settings):
    readings = rendered.render_depth_mm(noise=0.004, holes=0.15) if depth else None
    return find_obstacles(
        segmentation or rendered.segmentation, rendered.camera, readings, ObstacleSettings(**settings)
    )


def assert_bounds_contain_range(rendered, scan):
    ground_truth_m, beams = find_glass_beams(rendered, scan)
    near, far = np.array([scan.ranges, scan.at_most], np.float64)[:, beams] / ground_truth_m[beams]
    assert near.max() < 1.03
    assert far.min() > 0.95


def get_forward_beam(obstacles):
    beam = np.abs(obstacles.scan.angles).argmin()
    return obstacles.scan.ranges[beam] or obstacles.scan.states[beam]


@with_each_camera
@pytest.mark.parametrize("range_m", [1.5, 4.5])
@pytest.mark.parametrize("make_scene", scenes.SCENES)
def test_bounds_contain_range_and_near_bound_is_within_5_percent_with_depth(make_scene, range_m, camera):
    rendered = RenderedFrame(make_scene(range_m).faces, camera)
    scan = detect_obstacles(rendered).scan
    assert_bounds_contain_range(rendered, scan)
    # A pane with nothing solid in its plane can hang above the floor, and an inside corner can be an arched mask.
    min_errors = {scenes.make_fills_the_view_scene: -0.5, scenes.make_inside_corner_scene: -0.3}
    assert compute_range_errors(rendered, scan).min() > min_errors.get(make_scene, -0.05)


@with_each_camera
@pytest.mark.parametrize("pitch_error_deg", [-1, 1])
@pytest.mark.parametrize("make_scene", scenes.SCENES)
def test_bounds_contain_range_without_depth_and_with_wrong_pitch(make_scene, pitch_error_deg, camera):
    rendered = RenderedFrame(make_scene(2.5).faces, camera)
    stated_camera = camera.model_copy(update={"pitch_deg": camera.pitch_deg + pitch_error_deg})
    scan = find_obstacles(rendered.segmentation, stated_camera).scan
    assert_bounds_contain_range(rendered, scan)
    assert compute_range_errors(rendered, scan).min() > -0.6


@pytest.mark.parametrize(
    "make_scene",
    [
        scenes.make_head_on_scene,
        scenes.make_oblique_scene,
        scenes.make_mirror_scene,
        scenes.make_glass_wall_scene,
        scenes.make_sill_scene,
    ],
)
def test_pane_at_half_meter_is_ranged_from_two_posts(make_scene):
    rendered = RenderedFrame(make_scene(0.5).faces, HIGH_CAMERA)
    errors = compute_range_errors(rendered, detect_obstacles(rendered).scan)
    assert -0.13 < errors.min() <= errors.max() < 0.01  # a handle stands out by 10% of the range


@pytest.mark.parametrize(
    ("camera", "range_m"), [(LOW_CAMERA, 0.5), (HIGH_CAMERA, 0.5), (HIGH_CAMERA, 0.62), (HIGH_CAMERA, 0.75)]
)
def test_convex_corner_is_ranged_from_two_posts(camera, range_m):
    rendered = RenderedFrame(scenes.make_corner_scene(range_m).faces, camera)
    assert np.abs(compute_range_errors(rendered, detect_obstacles(rendered).scan)).max() < 0.03


def test_ambiguous_concave_corner_uses_nearer_flat_estimate():
    corner = scenes.make_inside_corner_scene(0.75)
    side_m, back_m = 0.3375 * math.cos(math.radians(35)), 0.3375 * math.sin(math.radians(35))
    across = scenes.make_vertical_face((0.75 - back_m, -side_m), (0.75 - back_m, side_m), 0, 2.1, "glass")
    bent, flat = (
        RenderedFrame(corner.faces, HIGH_CAMERA),
        RenderedFrame([*scenes.remove_glass(corner).faces, across], HIGH_CAMERA),
    )
    assert np.mean(bent.labels != flat.labels) < 0.001
    assert np.mean(bent.render_depth_mm() != flat.render_depth_mm()) < 0.001
    assert np.abs(compute_range_errors(flat, detect_obstacles(bent).scan)).max() < 0.04


@pytest.mark.parametrize("grow_px", [0, 10])
@pytest.mark.parametrize("sides", [4, 16], ids=["box", "round"])
def test_flat_pane_with_protruding_posts_is_one_pane(sides, grow_px):
    faces = [*scenes.SceneBuilder(0.7).faces, scenes.make_vertical_face((0.7, -0.25), (0.7, 0.25), 0, 2.1, "glass")]
    for y_m in (-0.27, 0.27):
        ring = complex(0.7, y_m) + 0.035 * np.exp(2j * np.pi * (np.arange(sides) + 0.5) / sides)
        ends = np.column_stack([ring.real, ring.imag])
        faces += [scenes.make_vertical_face(ends[i - 1], ends[i], 0, 2.1, "paint") for i in range(sides)]
    rendered = RenderedFrame(faces, HIGH_CAMERA)
    resized_mask = make_segmentation(cv2.dilate(rendered.labels, np.ones((2 * grow_px + 1,) * 2, np.uint8)))
    [pane] = detect_obstacles(rendered, segmentation=resized_mask).panes
    assert pane.range_m == pytest.approx(0.68, abs=0.02)


@pytest.mark.parametrize("make_scene", [scenes.make_oblique_scene, scenes.make_corner_scene, scenes.make_doorway_scene])
def test_range_is_accurate_with_rotated_and_offset_camera(make_scene):
    rendered = RenderedFrame(make_scene(2.5).faces, ROTATED_CAMERA)
    assert np.abs(compute_range_errors(rendered, detect_obstacles(rendered).scan)).max() < 0.03
    assert_bounds_contain_range(rendered, detect_obstacles(rendered, depth=False).scan)


def test_rear_camera_gives_scan_behind_robot():
    rendered = RenderedFrame(scenes.make_head_on_scene(2).faces, HIGH_CAMERA)
    obstacles = find_obstacles(
        rendered.segmentation, HIGH_CAMERA.model_copy(update={"yaw_deg": 180}), rendered.render_depth_mm()
    )
    assert np.array(obstacles.panes[0].ends_m) == pytest.approx(np.array([[-2, 0.9], [-2, -0.9]]), abs=0.03)
    assert obstacles.scan.ranges[np.abs(obstacles.scan.angles - math.pi).argmin()] == pytest.approx(2, rel=0.02)


def test_pane_has_expected_fields_and_round_trips_through_json():
    obstacles = detect_obstacles(RenderedFrame(scenes.make_mirror_scene(2).faces, HIGH_CAMERA))
    [pane] = obstacles.panes
    assert (pane.class_name, pane.method, pane.overhead) == ("mirror", "depth", False)
    assert pane.confidence > 0.95
    assert pane.range_m == pytest.approx(2 * math.cos(math.radians(15)), rel=0.02)
    assert '"class":"mirror"' in obstacles.model_dump_json()
    assert Obstacles.model_validate_json(obstacles.model_dump_json()) == obstacles


@with_and_without_depth
def test_corner_is_split_into_two_panes(depth):
    left, right = sorted(
        detect_obstacles(RenderedFrame(scenes.make_corner_scene(3).faces, HIGH_CAMERA), depth, rail_height_m=0).panes,
        key=lambda pane: -pane.ends_m[0][1],
    )
    assert [*left.ends_m[0], *right.ends_m[1]] == pytest.approx([3, 0, 3, 0], abs=0.25)


@with_and_without_depth
@pytest.mark.parametrize("merged", [False, True], ids=["posts seen", "posts in the mask"])
@pytest.mark.parametrize(("height_m", "range_m"), [(0.3, 2), (0.3, 4.8), (0.8, 3.3), (0.8, 4.8)])
def test_doorway_under_transom_is_clear(height_m, range_m, merged, depth):
    scene = scenes.make_doorway_scene(range_m)
    rendered = RenderedFrame(scene.faces, make_camera(height_m))
    labels = (
        cv2.morphologyEx(rendered.labels, cv2.MORPH_CLOSE, np.ones((21, 21), np.uint8)) if merged else rendered.labels
    )
    obstacles = detect_obstacles(rendered, depth, make_segmentation(labels, rendered.floor))
    assert get_doorway_states(scene, obstacles.scan) == {"clear"}
    assert [pane.overhead for pane in obstacles.panes][:3] == [False, False, True][: 2 + (range_m > 3)]
    assert_bounds_contain_range(rendered, obstacles.scan)


def test_transom_blocks_robot_taller_than_door():
    rendered = RenderedFrame(scenes.make_doorway_scene(4).faces, make_camera(0.8))
    assert get_forward_beam(detect_obstacles(rendered, robot_height_m=2.3)) == pytest.approx(4, rel=0.03)


@with_and_without_depth
@pytest.mark.parametrize(
    "faces",
    [
        [Face((4, -1, 2.99), (1.5, 0, 0), (0, 2, 0), "glass")],
        [
            scenes.make_vertical_face((5, -2), (5, 2), 0, 2.2, "paint"),
            scenes.make_vertical_face((5, -2), (5, 2), 2.2, 2.9, "glass"),
        ],
    ],
    ids=["skylight", "upstairs balustrade"],
)
def test_high_glass_is_overhead_with_depth_and_unknown_without(faces, depth):
    rendered = RenderedFrame(scenes.SceneBuilder(4).faces + faces, make_camera(0.8, pitch_deg=-10))
    depth_mm = rendered.render_depth_mm(0.004, 0.15) * (rendered.labels == 0)  # the sky gives no reading
    obstacles = find_obstacles(rendered.segmentation, rendered.camera, depth_mm if depth else None)
    assert {pane.overhead for pane in obstacles.panes} == {depth}
    assert get_forward_beam(obstacles) == ("clear" if depth else "unknown")


@with_and_without_depth
@pytest.mark.parametrize("frame", [True, False], ids=["framed", "frameless"])
def test_pane_below_robot_top_and_above_camera_is_not_overhead_or_clear(frame, depth):
    builder = scenes.SceneBuilder(3)
    builder.add_pane(-0.6, 0.6, 1.2, 1.5, frame=frame)
    obstacles = detect_obstacles(RenderedFrame(builder.faces, LOW_CAMERA), depth)
    assert [pane.overhead for pane in obstacles.panes] == [False]
    assert get_forward_beam(obstacles) == (pytest.approx(3, rel=0.03) if frame and depth else "unknown")


def test_pane_above_crossbar_uses_range_of_pane_below():
    builder = scenes.SceneBuilder(3)
    builder.add_pane(-1, 1, 0, 0.9)
    builder.add_pane(-1, 1, 0.96, 2.1)
    obstacles = detect_obstacles(RenderedFrame(builder.faces, HIGH_CAMERA), depth=False)
    assert [pane.range_m for pane in obstacles.panes] == pytest.approx([2.85, 2.85], abs=0.15)


@with_and_without_depth
def test_low_occluder_does_not_change_pane_range(depth):
    faces = scenes.make_head_on_scene(3).faces + scenes.make_box(2, 0, 0.3, 0.4, 0, 0.5, "wood", (0.4, 0.2, 0.1))
    assert get_forward_beam(detect_obstacles(RenderedFrame(faces, HIGH_CAMERA), depth)) == pytest.approx(2.87, abs=0.13)


@with_and_without_depth
def test_pane_filling_view_is_marked_at_near_range(depth):
    obstacles = detect_obstacles(
        RenderedFrame(scenes.make_fills_the_view_scene(0.9).faces, HIGH_CAMERA), depth, near_range_m=0.4
    )
    assert [pane.method for pane in obstacles.panes] == ["assumed"]
    assert obstacles.scan.ranges == pytest.approx([0.4] * len(obstacles.scan.ranges), abs=0.005)
    assert min(obstacles.scan.at_most) >= 0.9


def test_unranged_glass_is_not_clear_with_camera_ahead_of_origin():
    rendered = RenderedFrame(scenes.make_doorway_scene(1.5).faces, make_camera(0.8, forward_m=0.5))
    scan = detect_obstacles(rendered, depth=False).scan
    assert "clear" not in np.array(scan.states)[find_glass_beams(rendered, scan)[1]]


def test_wall_behind_frameless_pane_is_not_used_as_frame():
    wall = scenes.make_vertical_face((1.1, -5), (1.1, 5), 0, 3, "paint")
    assert (
        get_forward_beam(detect_obstacles(RenderedFrame([*scenes.make_frameless_scene(0.7).faces, wall], HIGH_CAMERA)))
        <= 0.7
    )
    wall = scenes.make_vertical_face((3.6, -5), (3.6, 5), 0, 3, "paint")
    assert get_forward_beam(
        detect_obstacles(RenderedFrame([*scenes.make_frameless_scene(3).faces, wall], HIGH_CAMERA))
    ) == pytest.approx(3, rel=0.03)


def test_all_nan_depth_falls_back_to_floor_contact():
    rendered = RenderedFrame(scenes.make_head_on_scene(3).faces, HIGH_CAMERA)
    obstacles = find_obstacles(rendered.segmentation, HIGH_CAMERA, np.full((480, 640), np.nan, np.float32))
    assert obstacles.panes == detect_obstacles(rendered, depth=False).panes


def test_glass_beyond_max_range_is_unknown():
    assert (
        get_forward_beam(
            detect_obstacles(RenderedFrame(scenes.make_head_on_scene(7).faces, HIGH_CAMERA), max_range_m=5)
        )
        == "unknown"
    )


@pytest.mark.parametrize("grow_px", [-5, 6])
@pytest.mark.parametrize(
    "make_scene", [scenes.make_oblique_scene, scenes.make_sill_scene, scenes.make_glass_wall_scene]
)
def test_range_with_depth_tolerates_coarse_offset_mask(make_scene, grow_px):
    rendered = RenderedFrame(make_scene(3).faces, HIGH_CAMERA)
    apply_morphology = cv2.dilate if grow_px > 0 else cv2.erode
    resized_mask = apply_morphology(rendered.labels * 255, np.ones((2 * abs(grow_px) + 1,) * 2, np.uint8))
    small = cv2.resize(cv2.GaussianBlur(resized_mask, (0, 0), 4), (84, 63), interpolation=cv2.INTER_AREA)
    coarse = Segmentation(640, 480, "coarse", CLASSES[:2], 0.5, ProbabilityMaps(small, small[None], small))
    errors = compute_range_errors(rendered, detect_obstacles(rendered, segmentation=coarse).scan)
    assert np.abs(errors[np.isfinite(errors)]).max() < 0.09
    assert errors[np.isfinite(errors)].max() < 0.04
    assert np.isfinite(errors).mean() > 0.95


@pytest.mark.parametrize(
    "make_scene",
    [
        scenes.make_head_on_scene,
        scenes.make_oblique_scene,
        scenes.make_sill_scene,
        scenes.make_kick_plate_scene,
        scenes.make_doorway_scene,
    ],
)
def test_range_with_depth_tolerates_eroded_mask(make_scene):
    rendered = RenderedFrame(make_scene(3).faces, HIGH_CAMERA)
    middle = make_segmentation(cv2.erode(rendered.labels, np.ones((61, 61), np.uint8)))
    errors = compute_range_errors(rendered, detect_obstacles(rendered, segmentation=middle).scan)
    assert np.abs(errors[np.isfinite(errors)]).max() < 0.05


@pytest.mark.parametrize(
    "make_scene",
    [
        scenes.make_mirror_scene,
        scenes.make_corner_scene,
        scenes.make_sill_scene,
        scenes.make_person_in_front_scene,
        scenes.make_doorway_scene,
    ],
)
def test_repair_depth_fills_panes_and_keeps_other_pixels(make_scene):
    rendered = RenderedFrame(make_scene(2.5).faces, ROTATED_CAMERA)
    depth_mm, inside = rendered.render_depth_mm(0.004, 0.15), rendered.labels > 0
    repaired = repair_depth(rendered.segmentation, ROTATED_CAMERA, depth_mm)
    errors = repaired[inside] / rendered.ground_truth_depth_m[inside] - 1
    assert errors.max() < 0.04
    # Glass seen between someone's legs is put at the legs.
    assert np.quantile(errors, 0.05 if make_scene is scenes.make_person_in_front_scene else 0.005) > -0.04
    assert np.array_equal(np.rint(repaired[~inside] * 1000), depth_mm[~inside])


def test_repair_depth_keeps_nearer_reading_and_does_not_mutate_input():
    rendered = RenderedFrame(scenes.make_head_on_scene(2.5).faces, HIGH_CAMERA)
    depth_m = rendered.render_depth_mm().astype(np.float32) / 1000
    depth_m[100:120, 290:335] = 1.25
    before = depth_m.copy()
    assert (repair_depth(rendered.segmentation, HIGH_CAMERA, depth_m)[100:120, 290:335] == 1.25).all()
    assert np.array_equal(depth_m, before)


@pytest.mark.filterwarnings("error")
@given(
    seed=st.integers(0, 1000),
    blobs=st.sampled_from([2, 5, 12, 60]),
    width=st.sampled_from([8, 64, 320]),
    height_m=st.floats(0.02, 3),
    pitch_deg=st.floats(-60, 60),
    roll_deg=st.floats(-180, 180),
    yaw_deg=st.floats(-360, 360),
    with_depth=st.booleans(),
)
def test_random_mask_and_camera_give_consistent_result(seed, blobs, width, height_m, with_depth, **angles_deg):
    camera, rng = make_camera(height_m, width, **angles_deg), np.random.default_rng(seed)
    size = camera.width, camera.height
    segmentation = make_segmentation((cv2.resize(rng.random((blobs, blobs)), size) > 0.6).astype(np.uint8))
    depth_m = cv2.resize(rng.uniform(-1, 8, (6, 6)), size).astype(np.float32)
    try:
        obstacles = find_obstacles(segmentation, camera, depth_m if with_depth else None)
        repaired, valid = repair_depth(segmentation, camera, depth_m), depth_m >= 0.001
    except BadDepthError:
        reject()
    scan = obstacles.scan
    assert Obstacles.model_validate_json(obstacles.model_dump_json()) == obstacles
    assert [state == "glass" for state in scan.states] == [range_m is not None for range_m in scan.ranges]
    assert all(0 < range_m <= scan.range_max for range_m in scan.ranges if range_m is not None)

    assert (repaired[valid] <= depth_m[valid]).all()
    assert (repaired[valid] > 0).all()
    assert np.array_equal(repaired[valid & ~segmentation.mask], depth_m[valid & ~segmentation.mask])


@given(left=st.integers(0, 300), top=st.integers(0, 90), bottom=st.integers(125, 240), with_depth=st.booleans())
def test_glass_at_camera_height_is_never_clear(left, top, bottom, with_depth):
    camera, labels = make_camera(0.8, 320), np.zeros((240, 320), np.uint8)
    labels[top:bottom, left : left + 20] = 1
    depth_mm = np.full(labels.shape, 1700, np.uint16) if with_depth else None
    scan = find_obstacles(make_segmentation(labels), camera, depth_mm).scan
    column = camera.cx - camera.fx * np.tan(scan.angles)
    assert "clear" not in np.array(scan.states)[(column > left + 1) & (column < left + 18)]
