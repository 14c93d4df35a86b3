"""Depth units, special values, and the check of the extrinsics against the floor plane."""

import numpy as np
import pytest

from clearpane.io.depth import decode_depth, encode_depth
from clearpane.obstacles import find_obstacles, repair_depth
from clearpane.results.errors import BadCameraError, BadDepthError
from testing import scenes
from testing.renderer import Face, RenderedFrame, make_camera, make_segmentation

CAMERA = make_camera(0.8, 320, pitch_deg=10)


@pytest.fixture(scope="module")
def window():
    """On a sill, so that only depth gives the right range."""
    return RenderedFrame(scenes.make_sill_scene(2).faces, CAMERA)


def change_camera(**fields):
    return CAMERA.model_dump() | fields


def convert_to_unit(rendered, unit_m):
    return np.rint(rendered.render_depth_mm(0.004, 0.15) * 0.001 / unit_m).clip(0, 65535).astype(np.uint16)


@pytest.mark.parametrize("unit_m", [0.00025, 0.0001, 0.0002, 0.0005, 0.01])
def test_depth_in_other_unit_is_rejected_and_ranges_correctly_with_depth_scale(window, unit_m):
    depth = convert_to_unit(window, unit_m)
    for function in (find_obstacles, repair_depth):
        with pytest.raises(BadDepthError, match=f"depth_scale to {unit_m:g} "):
            function(window.segmentation, CAMERA, depth)
    camera = change_camera(depth_scale=unit_m)
    obstacles = find_obstacles(window.segmentation, camera, depth)
    assert (obstacles.depth_used, obstacles.warnings) == (True, [])
    assert obstacles.panes[0].range_m == pytest.approx(2, rel=0.03)
    errors = repair_depth(window.segmentation, camera, depth) / window.ground_truth_depth_m - 1
    assert np.abs([np.median(errors[window.labels == label]) for label in (0, 1)]).max() < 0.02


def test_depth_in_whole_meters_raises_bad_depth(window):
    with pytest.raises(BadDepthError, match="whole meters"):
        find_obstacles(window.segmentation, CAMERA, convert_to_unit(window, 1))


def test_scaled_depth_without_visible_floor_raises_bad_depth():
    wall = RenderedFrame(scenes.make_sill_scene(0.9).faces, CAMERA)
    with pytest.raises(BadDepthError, match=r"under the floor.*depth_scale"):
        find_obstacles(wall.segmentation, CAMERA, convert_to_unit(wall, 0.00025))


def test_negative_depth_raises_bad_depth(window):
    with pytest.raises(BadDepthError, match="negative"):
        find_obstacles(window.segmentation, CAMERA, window.render_depth_mm() * -0.001)


@pytest.mark.parametrize("value", [np.uint16(0), np.uint16(0xFFFF), np.float32("nan"), np.float32("inf")])
def test_depth_without_readings_is_reported_as_unused(window, value):
    depth = np.full(window.labels.shape, value)
    obstacles = find_obstacles(window.segmentation, CAMERA, depth)
    assert (obstacles.depth_used, obstacles.warnings) == (False, ["depth: not used, because it has no reading"])
    with pytest.raises(BadCameraError, match=r"camera\.pitch_deg: required"):
        find_obstacles(window.segmentation, change_camera(pitch_deg=None), depth)


def test_camera_without_pitch_is_accepted_only_with_depth():
    rendered = RenderedFrame(scenes.make_head_on_scene(3).faces, make_camera(0.8, 320))
    camera = rendered.camera.model_dump(exclude={"pitch_deg"})
    obstacles = find_obstacles(rendered.segmentation, camera, rendered.render_depth_mm(0.004, 0.15))
    assert (obstacles.panes[0].range_m, obstacles.warnings) == (pytest.approx(3, rel=0.03), [])
    with pytest.raises(BadCameraError, match=r"camera\.pitch_deg: required"):
        find_obstacles(rendered.segmentation, camera)


@pytest.mark.parametrize(
    ("fields", "expected_pattern"),
    [
        *[({"pitch_deg": pitch_deg}, r"pitch_deg (9\.[6-9]|10\.[0-4]) ") for pitch_deg in (None, 0, -10, 20, 0.17)],
        ({"roll_deg": 15}, r"roll_deg -?0\.\d "),
        ({"position_m": (0, 0, 0.5)}, r"floor is 0\.(79|8[01]) m below"),
    ],
)
def test_extrinsics_that_contradict_floor_raise_error_with_measured_value(fields, expected_pattern):
    rendered = RenderedFrame(scenes.make_head_on_scene(3).faces, CAMERA)
    with pytest.raises(BadDepthError, match=expected_pattern):
        find_obstacles(rendered.segmentation, change_camera(**fields), rendered.render_depth_mm(0.004, 0.15))


@pytest.mark.parametrize("fields", [{"pitch_deg": 14}, {"position_m": (0, 0, 1.1)}], ids=["ramp", "platform"])
def test_mismatch_that_scene_can_cause_gives_warning(window, fields):
    [warning] = find_obstacles(window.segmentation, change_camera(**fields), window.render_depth_mm()).warnings
    assert "its floor" in warning


@pytest.mark.parametrize("range_m", [0.5, 1.3, 4])
@pytest.mark.parametrize("make_scene", scenes.SCENES)
def test_correct_depth_with_one_degree_of_pitch_error_gives_no_warning(make_scene, range_m):
    rendered = RenderedFrame(make_scene(range_m).faces, make_camera(0.8, 160, pitch_deg=10))
    camera = rendered.camera.model_copy(update={"pitch_deg": 11})
    assert find_obstacles(rendered.segmentation, camera, rendered.render_depth_mm(0.004, 0.15)).warnings == []


@pytest.mark.parametrize("range_m", [0.75, 0.9, 1.25, 1.5])
@pytest.mark.parametrize("camera", [make_camera(0.3, 200), make_camera(0.8, 200, pitch_deg=10)], ids=["low", "high"])
def test_narrow_strip_of_floor_before_wall_gives_no_warning(camera, range_m):
    rendered = RenderedFrame(scenes.make_sill_scene(range_m).faces, camera)
    assert find_obstacles(rendered.segmentation, camera, rendered.render_depth_mm(0.004, 0.15)).warnings == []


def test_lower_story_behind_glass_is_not_taken_for_floor():
    faces = [Face((-9, -9, -3), (30, 0, 0), (0, 18, 0), "floor")]
    rendered = RenderedFrame([*faces, scenes.make_vertical_face((0.8, -5), (0.8, 5), 0, 1.1, "glass")], CAMERA)
    obstacles = find_obstacles(rendered.segmentation, CAMERA, rendered.render_depth_mm())
    assert (obstacles.warnings, set(obstacles.scan.states)) == ([], {"glass"})


def test_repair_depth_keeps_too_close_readings(window):
    depth_m = window.render_depth_mm().astype(np.float32) / 1000
    depth_m[40:50, 150:160] = depth_m[:10, :10] = -np.inf
    assert window.labels[40:50, 150:160].all()
    repaired = repair_depth(window.segmentation, CAMERA, depth_m)
    assert np.array_equal(np.isneginf(repaired), np.isneginf(depth_m))
    assert (decode_depth(encode_depth(repaired))[np.isneginf(depth_m)] == 1).all()


def test_pane_whose_frame_is_too_close_is_marked_no_farther_than_it_is():
    rendered = RenderedFrame(scenes.make_head_on_scene(0.25).faces, CAMERA)
    depth_m = rendered.render_depth_mm().astype(np.float32) / 1000
    depth_m[(depth_m > 0) & (depth_m < 0.4)] = -np.inf
    assert 0.05 < find_obstacles(rendered.segmentation, CAMERA, depth_m).panes[0].range_m <= 0.25


@pytest.mark.parametrize(("column_count", "row_count"), [(10, 6), (20, 10)])
def test_repair_depth_fills_every_region(column_count, row_count):
    camera, labels = make_camera(1.5), np.zeros((480, 640), np.uint8)
    for row, column in np.ndindex(row_count, column_count):
        top, left = 10 + row * 460 // row_count, 10 + column * 620 // column_count
        labels[top : top + 18, left : left + 16] = 1
    repaired = repair_depth(make_segmentation(labels), camera, np.where(labels, 0, 2000).astype(np.uint16))[labels > 0]
    assert 0.19 < repaired.min() <= repaired.max() < 2.05
    assert np.mean(repaired > 1.95) >= min(1, 128 / (column_count * row_count)) - 1e-6
