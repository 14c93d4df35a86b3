"""The top-down view of panes and scan, and the sample image."""

import re

import numpy as np
import pytest

from testing.browser import (
    TEST_IMAGE,
    TEST_IMAGE_COVERAGE,
    choose_file,
    click_button,
    expect,
    expect_coverage,
    set_file,
    start_webcam,
)
from testing.images import encode_image, make_door_frame
from testing.programs import REPOSITORY_ROOT

FOV_DEG = "62.73"  # of testing.images.CAMERA


def set_camera(page, height_m, pitch_deg="0"):
    for label, value in (("Height", height_m), ("Pitch", pitch_deg), ("Field of view", FOV_DEG)):
        page.get_by_label(label).fill(value)
        page.get_by_label(label).blur()


def expect_summary(page, text):
    expect(page.locator("#top-view-summary")).to_contain_text(text)


def read_extent_m(page, selector):
    """Return the (left, right, near, far) bounds of an SVG element, in meters by the scale of the first range ring."""
    return page.evaluate(
        """selector => {
            const ringM = parseFloat(document.querySelector("#top-view-plot text").textContent);
            const scale = -document.querySelector("path.range-ring").getBBox().y / ringM;
            const { x, y, width, height } = document.querySelector(selector).getBBox();
            return [x, x + width, -y - height, -y].map((value) => value / scale);
        }""",
        selector,
    )


def test_pane_and_scan_are_drawn_at_the_range_and_side_that_the_camera_gives(page):
    pixels, _ = make_door_frame(range_m=2)
    choose_file(page, encode_image(np.roll(pixels, -100, axis=1)))  # the pane spans 0.76 m to the left of center
    set_camera(page, "0.8")
    expect(page.get_by_label("Camera preset")).to_have_value("custom")
    # The toy model has no floor output, so the near bound is a quarter of the range.
    expect_summary(page, re.compile(r"Nearest pane: 0\.5 to 2\.[01]"))
    for selector in ("line.pane", "path.scan-points"):
        assert read_extent_m(page, selector) == pytest.approx([-0.19, 0, 0.5, 0.5], abs=0.06)
    page.get_by_label("Camera preset").select_option("low-robot")
    expect_summary(page, re.compile(r"Nearest pane: 0\.2 to 0\.[678]"))


def test_depth_file_is_used_for_ranging_until_it_is_removed(page):
    pixels, depth_mm = make_door_frame(range_m=2)
    choose_file(page, encode_image(pixels))
    set_camera(page, "0.8")
    expect(page.locator("line.pane title")).to_contain_text("method: floor")
    set_file(page, encode_image(depth_mm), "depth.png", "#depth-file")
    expect(page.locator("line.pane title")).to_contain_text("method: depth")
    click_button(page, "Remove depth.png")
    expect(page.locator("line.pane title")).to_contain_text("method: floor")


def test_range_intervals_and_unknown_sectors_follow_the_scan(page):
    beams = [("unknown", None, None)] * 20 + [("glass", 1.0, 2.5)] + [("clear", None, None)] * 20
    states, ranges, at_most = zip(*beams, strict=True)
    scan = {"angle_min": -0.5, "angle_increment": 0.025, "range_max": 10}
    scan |= {"states": states, "ranges": ranges, "at_most": at_most}
    page.route("**/obstacles?*", lambda route: route.fulfill(json={"panes": [], "scan": scan}))
    choose_file(page, TEST_IMAGE)
    expect_summary(page, "Nearest pane: 1.0 to 2.5 m. Beams: 1 glass, 20 clear, 20 unknown.")
    assert read_extent_m(page, "path.range-interval") == pytest.approx([0, 0, 1, 2.5], abs=0.05)
    assert read_extent_m(page, "path.unknown-sector")[:2] == pytest.approx(
        [0, 1.47], abs=0.05
    )  # negative angles: right
    assert read_extent_m(page, "path.clear-sector")[:2] == pytest.approx([-1.47, 0], abs=0.05)


def test_pane_with_no_floor_contact_is_drawn_as_assumed_with_an_interval(page):
    pixels, _ = make_door_frame(range_m=1.2)  # the pane extends below the image
    choose_file(page, encode_image(pixels))
    set_camera(page, "0.8")
    expect_summary(page, re.compile(r"Nearest pane: 0\.2 to \d"))
    expect(page.locator("line.pane.assumed")).to_have_count(1)


def test_invalid_camera_or_depth_clears_the_top_view_and_keeps_the_mask(page):
    choose_file(page, TEST_IMAGE)
    set_file(page, b"not depth", "depth.png", "#depth-file")
    expect_summary(page, re.compile("depth", re.I))
    set_camera(page, "150")
    expect_summary(page, "height must be a number from 0.02 to 10")
    expect(page.locator("#top-view-plot path")).to_have_count(0)
    expect_coverage(page, TEST_IMAGE_COVERAGE)


def test_webcam_stream_updates_the_top_view(page):
    start_webcam(page)
    expect_summary(page, "Beams:")
    expect(page.get_by_role("button", name="Add a depth file")).to_be_disabled()


def test_sample_button_shows_a_result_with_the_samples_camera(page, server):
    click_button(page, "Try the sample")
    expect(page.locator("#caption")).to_have_text("sample.jpg · 640 × 400")
    expect_summary(page, "Beams:")
    expect(page.get_by_label("Height")).to_have_value("1.15")
    assert server.http.get("/page/sample.jpg").content == (REPOSITORY_ROOT / "docs/lobby.jpg").read_bytes()
    choose_file(page, TEST_IMAGE)
    expect(page.get_by_label("Camera preset")).to_have_value("phone")
