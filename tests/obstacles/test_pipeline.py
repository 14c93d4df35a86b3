"""`ObstaclePipeline` and rectification, with ground-truth masks in place of a model."""

import math
from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from clearpane import Segmenter
from clearpane.obstacles import Frame, GlassMemory, ObstaclePipeline, Pose, find_obstacles
from clearpane.obstacles.rectification import rectify_depth, rectify_segmentation
from clearpane.quality import assess_frame
from clearpane.results.camera import Camera, Distortion
from clearpane.results.errors import BadCameraError, BadDepthError, BlindFrameError
from testing import scenes
from testing.images import make_test_image
from testing.renderer import RenderedFrame, make_camera, make_segmentation
from testing.scan_metrics import compute_range_errors

CAMERA = make_camera(0.8, width=320, pitch_deg=10)
PIXELS = make_test_image(320, 240)


@pytest.fixture(scope="module")
def door():
    return RenderedFrame(scenes.make_head_on_scene(2.0).faces, CAMERA)


def create_pipeline(labels, memory=None):
    return ObstaclePipeline.from_segment_function(lambda pixels: make_segmentation(labels), memory=memory)


def get_range_m(scan, angle_deg):
    return scan.ranges[round((math.radians(angle_deg) - scan.angle_min) / scan.angle_increment)]


def test_pipeline_without_memory_returns_single_frame_scan(door):
    result = create_pipeline(door.labels).process_frame(Frame(PIXELS, CAMERA, door.render_depth_mm()))
    assert result.scan is result.obstacles.scan
    assert get_range_m(result.scan, 0) == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("pose", [Pose(0, 0, math.pi / 2), {10.1: Pose(0, 0, math.pi / 2)}.get], ids=["pose", "lookup"])
def test_pipeline_with_memory_keeps_pane_after_turn(door, pose):
    memory = GlassMemory()
    create_pipeline(door.labels, memory).process_frame(
        Frame(PIXELS, CAMERA, door.render_depth_mm(), pose=Pose(0, 0, 0), stamp_s=10)
    )
    result = create_pipeline(door.labels * 0, memory).process_frame(Frame(PIXELS, CAMERA, pose=pose, stamp_s=10.1))
    assert (result.obstacles.panes, result.pose) == ([], Pose(0, 0, math.pi / 2))
    assert get_range_m(result.scan, -90) == pytest.approx(2, rel=0.06)


@pytest.mark.parametrize(
    ("frame", "error_type"),
    [
        (Frame(PIXELS[:120], CAMERA), BadCameraError),
        (Frame(PIXELS, CAMERA, np.ones((24, 32), np.uint16)), BadDepthError),
    ],
)
def test_pipeline_with_invalid_frame_raises_before_inference(frame, error_type):
    pipeline = ObstaclePipeline.from_segment_function(lambda pixels: pytest.fail("inference ran"))
    with pytest.raises(error_type):
        pipeline.process_frame(frame)


def test_pipeline_with_blind_frame_and_no_usability_map_raises_blind_frame(door):
    with pytest.raises(BlindFrameError):
        create_pipeline(door.labels).process_frame(Frame(PIXELS * 0, CAMERA))


def test_pipeline_with_segmenter_assesses_frame_once(toy_model, monkeypatch):
    spy = Mock(wraps=assess_frame)
    monkeypatch.setattr("clearpane.segmenter.assess_frame", spy)
    monkeypatch.setattr("clearpane.obstacles.pipeline.assess_frame", spy)
    ObstaclePipeline.from_segment_function(Segmenter(toy_model, "cpu").segment).process_frame(Frame(PIXELS, CAMERA))
    assert spy.call_count == 1


def test_repair_depth_without_depth_raises_bad_depth(door):
    with pytest.raises(BadDepthError, match="got None"):
        create_pipeline(door.labels).repair_depth(Frame(PIXELS, CAMERA))


def test_pipeline_with_distortion_ranges_rectified_mask_and_returns_raw_mask(door):
    distortion = Distortion("plumb_bob", (-0.3, 0, 0, 0))
    result = create_pipeline(door.labels).process_frame(Frame(PIXELS, CAMERA, distortion=distortion))
    raw = make_segmentation(door.labels)
    assert np.array_equal(result.segmentation.mask, raw.mask)
    assert result.scan == find_obstacles(rectify_segmentation(raw, CAMERA, distortion), CAMERA).scan
    assert result.scan != find_obstacles(raw, CAMERA).scan


@pytest.mark.parametrize("depth_rectified", [True, False])
def test_pipeline_with_raw_image_undistorts_depth_only_if_it_is_raw(depth_rectified):
    rendered = RenderedFrame(scenes.make_oblique_scene(2.0).faces, CAMERA)
    distortion, depth_mm = Distortion("plumb_bob", (-0.3, 0, 0, 0)), rendered.render_depth_mm()
    pixels = np.float32(np.dstack(np.meshgrid(range(320), range(240)))).reshape(-1, 1, 2)
    table = cv2.undistortPoints(pixels, CAMERA.matrix, np.array(distortion.coefficients), P=CAMERA.matrix)
    raw_labels, raw_depth = (
        cv2.remap(each, table.reshape(240, 320, 2), None, cv2.INTER_NEAREST) for each in (rendered.labels, depth_mm)
    )
    depth = depth_mm if depth_rectified else raw_depth
    frame = Frame(PIXELS, CAMERA, depth, distortion, depth_rectified=depth_rectified)
    assert np.abs(compute_range_errors(rendered, create_pipeline(raw_labels).process_frame(frame).scan)).max() < 0.02


@pytest.mark.parametrize(
    "distortion", [Distortion("plumb_bob", (-0.3, 0.1, 0.002, 0, 0)), Distortion("equidistant", (0.0,) * 4)]
)
def test_rectification_moves_distorted_point_to_pinhole_projection(distortion):
    camera = Camera(width=640, height=480, fx=400, fy=400, cx=320, cy=240, position_m=(0, 0, 1))
    matrix, ray = np.float64([[400, 0, 320], [0, 400, 240], [0, 0, 1]]), np.array([[[0.6, -0.4, 1.0]]])
    project_points = cv2.fisheye.projectPoints if distortion.model == "equidistant" else cv2.projectPoints
    raw_point = project_points(ray, np.zeros(3), np.zeros(3), matrix, np.array(distortion.coefficients))[0].ravel()
    labels = cv2.circle(np.zeros((480, 640), np.uint8), np.rint(raw_point).astype(int).tolist(), 6, 1, cv2.FILLED)
    raw = make_segmentation(labels)
    raw = replace(raw, maps=replace(raw.maps, floor=raw.maps.foreground))
    rectified = rectify_segmentation(raw, camera, distortion)
    for image in (rectified.mask, rectified.floor > 127, rectify_depth(labels.astype(np.uint16), camera, distortion)):
        assert np.mean(np.nonzero(image), axis=1) == pytest.approx([240 - 160, 320 + 240], abs=1)
