"""The node's per-camera metrics, without ROS."""

import cv2
import numpy as np
import pytest

from clearpane.ros.frame_statistics import measure_brightness_and_sharpness
from clearpane.ros.metrics import NodeMetrics
from clearpane.ros.settings import parse_settings
from testing import scenes
from testing.renderer import RenderedFrame, make_camera, make_segmentation


def test_blur_lowers_sharpness_and_exposure_changes_only_brightness():
    pixels = RenderedFrame(scenes.make_doorway_scene(3).faces, make_camera()).render_color()
    brightness, sharpness = measure_brightness_and_sharpness(pixels)
    assert measure_brightness_and_sharpness(pixels // 2) == pytest.approx((brightness / 2, sharpness), rel=0.05)
    blurred = measure_brightness_and_sharpness(cv2.GaussianBlur(pixels, (0, 0), 4))
    assert blurred[0] == pytest.approx(brightness, rel=0.01)
    assert blurred[1] < 0.7 * sharpness  # the threshold of ClearpaneCameraDrift
    assert measure_brightness_and_sharpness(np.full_like(pixels, 255)) == pytest.approx((1, 0))


def test_statistics_are_summed_for_the_observed_camera_alone():
    metrics = NodeMetrics(parse_settings({"cameras": ["a", "b"], "a.image_topic": "a", "b.image_topic": "b"}))
    pixels, labels = np.full((40, 40, 3), 51, np.uint8), np.zeros((40, 40), np.uint8)
    metrics.cameras["a"].observe_frame(pixels, make_segmentation(labels))
    labels[:10] = 1
    metrics.cameras["a"].observe_frame(pixels, make_segmentation(labels))
    metrics.cameras["a"].observe_frame(pixels, None)

    def get_sum_and_count(name, camera="a"):
        names = f"clearpane_ros_{name}_sum", f"clearpane_ros_{name}_count"
        return [metrics.registry.get_sample_value(name, {"camera": camera}) for name in names]

    assert get_sum_and_count("brightness") == pytest.approx([0.6, 3])
    assert get_sum_and_count("unusable_ratio") == [1, 3]
    assert get_sum_and_count("glass_ratio") == [0.25, 2]
    assert get_sum_and_count("confidence") == [1, 1]
    assert get_sum_and_count("brightness", "b") == [0, 0]
