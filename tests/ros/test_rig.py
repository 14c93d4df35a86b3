"""A rig's fusion, priority and failure handling, with true masks and without ROS."""

import dataclasses
import math

import numpy as np
import pytest

from clearpane.obstacles import Frame, Pose
from clearpane.ros.poses import OdometryBuffer
from clearpane.ros.rig import CameraRig
from clearpane.ros.settings import parse_settings
from testing import scenes
from testing.renderer import RenderedFrame, make_camera, make_segmentation

CAMERAS = {
    name: make_camera(0.8, width=160, pitch_deg=10, yaw_deg=yaw_deg)
    for name, yaw_deg in [("front", 0), ("left", 90), ("rear", 180)]
}
PARAMETERS = {"cameras": list(CAMERAS)} | {f"{name}.image_topic": name for name in CAMERAS}
PIXELS = RenderedFrame(scenes.make_doorway_scene(3).faces, make_camera(width=160)).render_color()


class SimulatedDrive:
    """A robot that moves along the x axis, in a scene with no glass."""

    def __init__(self):
        self.odometry, self.stamp_s, self.x_m, self.thresholds = OdometryBuffer(), 100.0, 0.0, []
        self.rig = CameraRig(parse_settings(PARAMETERS), self._segment_pixels, self.odometry)
        self.odometry.add_pose(Pose(0, 0, 0), self.stamp_s)

    def advance(self, names, duration_s, velocity_m_s=0.0, pixels=PIXELS):
        """Process a frame of each of `names` every 0.25 s, and return the ranges at 0°, 90° and 180°."""
        for _ in range(round(duration_s / 0.25)):
            self.stamp_s, self.x_m = self.stamp_s + 0.25, self.x_m + velocity_m_s * 0.25
            self.odometry.add_pose(Pose(self.x_m, 0, 0), self.stamp_s)
            for name in names:
                frame = Frame(pixels, CAMERAS[name], pose=self.odometry.interpolate_pose, stamp_s=self.stamp_s)
                update = self.rig.process_frame(name, frame)
        return update.scans.obstacles.to_laser_ranges()[[360, 540, 0]].tolist()

    def _segment_pixels(self, pixels, threshold):
        self.thresholds.append(threshold)
        segmentation = make_segmentation(np.zeros(pixels.shape[:2], np.uint8))
        return replace_usable_map(segmentation, is_usable=pixels.any())


def replace_usable_map(segmentation, is_usable):
    """Return `segmentation` as wholly usable. Otherwise it has no map, so the pipeline assesses the frame."""
    if is_usable:
        segmentation.maps = dataclasses.replace(segmentation.maps, usable=np.full((12, 16), 255, np.uint8))
    return segmentation


def assert_ranges(actual_m, expected_m):
    assert actual_m == pytest.approx(expected_m, abs=0.05, nan_ok=True)


def test_stale_camera_makes_only_its_sector_unknown():
    drive = SimulatedDrive()
    assert_ranges(drive.advance(CAMERAS, 1), [math.inf] * 3)
    assert_ranges(drive.advance(["front", "rear"], 1.5, 0.5), [math.inf, math.nan, math.inf])
    assert_ranges(drive.advance(["left", "rear"], 1.5), [math.nan, math.inf, math.inf])


@pytest.mark.parametrize("initial_cameras", [CAMERAS, ["left", "rear"]], ids=["stopped", "never started"])
def test_motion_toward_stale_camera_meets_fixed_barrier_until_camera_returns(initial_cameras):
    drive = SimulatedDrive()
    drive.advance(initial_cameras, 0.5)
    drive.advance(["left", "rear"], 1.5)
    assert_ranges(drive.advance(["left", "rear"], 0.25, 0.4), [0.5, math.inf, math.inf])
    assert_ranges(drive.advance(["left", "rear"], 0.5, 0.4), [0.3, math.inf, math.inf])
    assert_ranges(drive.advance(["left", "rear"], 1), [0.3, math.inf, math.inf])
    assert_ranges(drive.advance(CAMERAS, 0.25), [math.inf] * 3)


def test_barrier_of_stale_camera_is_removed_after_robot_leaves():
    drive = SimulatedDrive()
    drive.advance(["left", "rear"], 0.25, 0.4)
    assert_ranges(drive.advance(["left", "rear"], 1, -1), [1.5, math.inf, math.inf])
    assert_ranges(drive.advance(["left", "rear"], 1, -1), [math.nan, math.inf, math.inf])


def test_barrier_of_blind_camera_survives_frames_of_other_cameras():
    drive = SimulatedDrive()
    drive.advance(["left"], 0.25, pixels=PIXELS * 0)
    assert_ranges(drive.advance(["front", "rear"], 0.25), [math.inf, 0.5, math.inf])


@pytest.mark.parametrize(("velocity_m_s", "expected"), [(0.5, "front"), (0, "front"), (-0.5, "rear")])
def test_camera_facing_travel_direction_is_selected_most(velocity_m_s, expected):
    drive = SimulatedDrive()
    drive.advance(CAMERAS, 0.5, velocity_m_s)
    selections = [drive.rig.select_camera(CAMERAS, index * 0.07) for index in range(100)]
    assert (selections.count(expected) > 75, set(selections)) == (True, set(CAMERAS))


def test_applied_settings_reach_segmenter_tracker_and_barrier():
    drive = SimulatedDrive()
    drive.rig.apply_settings(parse_settings(PARAMETERS | {"threshold": 0.2, "stale_after_s": 5, "near_range_m": 0.8}))
    drive.advance(["left"], 0.25)
    assert_ranges(drive.advance(["front"], 2, pixels=PIXELS * 0), [0.8, math.inf, math.nan])
    assert set(drive.thresholds) == {0.2}
