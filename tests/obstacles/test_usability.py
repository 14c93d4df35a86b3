"""Beams through unusable regions, with ground-truth masks in place of a model."""

from dataclasses import replace

import numpy as np
import pytest

from clearpane.obstacles import Frame, GlassMemory, ObstaclePipeline, Pose, find_obstacles, repair_depth
from testing import scenes
from testing.renderer import RenderedFrame, make_camera, make_segmentation

CAMERA = make_camera(0.8, width=320, pitch_deg=0)
NO_GLASS = np.zeros((240, 320), np.uint8)


@pytest.fixture(scope="module")
def door():
    return RenderedFrame(scenes.make_head_on_scene(2.5).faces, CAMERA)


def make_partly_usable_segmentation(labels, unusable_cells, floor=None):
    segmentation, usable = make_segmentation(labels, floor), np.full((12, 16), 255, np.uint8)
    usable[unusable_cells] = 0
    return replace(segmentation, maps=replace(segmentation.maps, usable=usable))


def get_states(scan, min_deg=-90, max_deg=90):
    angles_deg = np.degrees(scan.angles)
    return set(np.array(scan.states)[(angles_deg >= min_deg) & (angles_deg <= max_deg)])


@pytest.mark.parametrize("distortion", [{}, {"distortion_coefficients": (-0.1, 0, 0, 0)}], ids=["pinhole", "distorted"])
def test_beams_through_unusable_left_half_are_unknown_and_others_are_clear(distortion):
    segmentation = make_partly_usable_segmentation(NO_GLASS, np.s_[:, :8])
    scan = find_obstacles(segmentation, CAMERA.model_dump() | distortion).scan
    assert (get_states(scan, min_deg=0), get_states(scan, max_deg=-2)) == ({"unknown"}, {"clear"})


def test_mostly_unusable_frame_has_no_clear_beam():
    scan = find_obstacles(make_partly_usable_segmentation(NO_GLASS, np.s_[:, :12]), CAMERA).scan
    assert get_states(scan) == {"unknown"}


def test_unranged_pane_in_unusable_region_is_unknown_and_not_at_near_range():
    segmentation = make_partly_usable_segmentation(NO_GLASS + 1, np.s_[:, :8])
    obstacles = find_obstacles(segmentation, CAMERA)
    assert (get_states(obstacles.scan, min_deg=0), get_states(obstacles.scan, -30, -2)) == ({"unknown"}, {"glass"})
    repaired_m = repair_depth(segmentation, CAMERA, np.zeros((240, 320), np.uint16))
    assert (repaired_m[:, :150].max(), repaired_m[:, 180:].min()) == (0, pytest.approx(0.2))


def test_pane_whose_floor_contact_is_covered_is_unknown_and_not_ranged_too_far(door):
    labels = door.labels.copy()
    labels[150:] = 0
    assert find_obstacles(make_segmentation(labels), CAMERA).panes[0].at_most_m > 5
    obstacles = find_obstacles(make_partly_usable_segmentation(labels, np.s_[8:]), CAMERA)
    assert (obstacles.panes, get_states(obstacles.scan)) == ([], {"unknown"})


def test_overexposed_pane_with_usable_floor_contact_keeps_its_range(door):
    obstacles = find_obstacles(make_partly_usable_segmentation(door.labels, np.s_[:9, 5:11], door.floor), CAMERA)
    assert get_states(obstacles.scan, -3, 3) == {"glass"}
    assert obstacles.panes[0].range_m == pytest.approx(2.35, abs=0.15)


@pytest.mark.parametrize(("is_covered", "expected_state"), [(True, "glass"), (False, "clear")])
def test_tracked_door_is_cleared_only_by_usable_view(door, is_covered, expected_state):
    memory, pixels = GlassMemory(), door.render_color()

    def process_frame(labels, stamp_s):
        pipeline = ObstaclePipeline.from_segment_function(lambda pixels: make_segmentation(labels), memory=memory)
        return pipeline.process_frame(Frame(pixels, CAMERA, pose=Pose(0, 0, 0), stamp_s=stamp_s)).scan

    process_frame(door.labels, 0)
    if is_covered:
        pixels[:, :256] = 70
    scans = [process_frame(NO_GLASS, 0.25 * frame_index) for frame_index in range(1, 12)]
    assert get_states(scans[-1], -3, 3) == {expected_state}
