"""Ranging, `GlassMemory` and the shipped Nav2 settings together, on a simulated costmap."""

import math
from dataclasses import replace

import numpy as np
import pytest

from clearpane.obstacles import GlassMemory, Pose
from clearpane.obstacles.barrier import MIN_BARRIER_RANGE_M
from clearpane.obstacles.detection import find_obstacles_and_unusable_bearings
from clearpane.obstacles.navigation import NavigationScanner
from clearpane.quality import assess_frame
from clearpane.results.errors import BadParameterError
from clearpane.results.obstacles import ObstacleSettings
from clearpane.ros.settings import NodeSettings
from testing import scenes
from testing.costmap import CELL_M, LAYER, NAV2, NO_INFORMATION, Costmap
from testing.renderer import RenderedFrame, make_camera, make_segmentation

DOOR_X_M = 4.0
SETTINGS = ObstacleSettings(rail_height_m=0)
CLOSED, OPEN = scenes.make_doorway_scene(DOOR_X_M, closed=True), scenes.make_doorway_scene(DOOR_X_M)


class DriveSimulation:
    def __init__(self, camera=None, depth=True, has_odometry=True, costmap=None):
        self.camera = camera or make_camera(0.8, width=240, pitch_deg=10)
        self.depth, self.has_odometry, self.costmap = depth, has_odometry, costmap or Costmap()
        self.memory, self.now_s = GlassMemory(), 0.0
        self.scanner = NavigationScanner(self.memory, ObstacleSettings())

    def observe_scene(self, scene, pose, frame_count=1, mask_drops_out=False, usable=None):
        """Process `frame_count` frames at 5 Hz."""
        rendered = RenderedFrame(scene.faces, self.camera, pose)
        segmentation = make_segmentation(rendered.labels * np.uint8(not mask_drops_out), rendered.floor)
        segmentation = replace(segmentation, maps=replace(segmentation.maps, usable=usable))
        depth = rendered.render_depth_mm(0.004, 0.1) if self.depth else None
        frame, bearings_rad = find_obstacles_and_unusable_bearings(segmentation, self.camera, depth, SETTINGS)
        for _ in range(frame_count):
            self.now_s += 0.2
            known_pose = pose if self.has_odometry else None
            self.scan = self.memory.track_obstacles(frame, self.camera, known_pose, self.now_s).scan
            self.scans = self.scanner.update(self.scan, self.camera, bearings_rad, known_pose, self.now_s)
            self.costmap.add_scans(self.scans, pose)

    def observe_blind(self, pose, frame_count=1):
        for _ in range(frame_count):
            self.now_s += 0.2
            scans = self.scanner.update_blind(self.camera, pose, self.now_s)
            self.scan = scans.obstacles
            self.costmap.add_scans(scans, pose)

    def follow_poses(self, poses, observe, radius_m=0.25):
        """Call `observe` at each pose until the footprint would touch a mark, and return the last pose reached."""
        for pose in poses:
            if not self.costmap.is_footprint_free(pose, radius_m):
                break
            self.pose = pose
            observe(pose)
        return self.pose

    def drive_blind(self, poses):
        return self.follow_poses(poses, self.observe_blind)

    def drive_partly_covered(self, poses, unusable_columns):
        usable = np.full((12, 16), 255, np.uint8)
        usable[:, unusable_columns] = 0
        return self.follow_poses(poses, lambda pose: self.observe_scene(OPEN, pose, mask_drops_out=True, usable=usable))

    def approach_door(self, to_m, drops_out_under_m):
        """Drive toward the door, and yield its distance from the camera after each frame."""
        for distance_m in np.arange(4, to_m - 0.01, -0.2):
            self.pose = Pose(DOOR_X_M - distance_m - self.camera.position_m[0], 0, 0)
            self.observe_scene(CLOSED, self.pose, mask_drops_out=distance_m < drops_out_under_m)
            yield distance_m

    @property
    def gap_m(self):
        return self.costmap.compute_max_gap_m(DOOR_X_M, -0.45, 0.45, depth_m=0.35 if self.depth else 1.5)

    @property
    def forward_range_m(self):
        return self.scan.ranges[len(self.scan.ranges) // 2]


@pytest.mark.parametrize("depth", [True, False])
@pytest.mark.parametrize("extrinsics", [{"height_m": 0.3, "forward_m": 0.25}, {"height_m": 0.8, "pitch_deg": 10}])
def test_door_stays_marked_during_approach_when_mask_drops_out(extrinsics, depth):
    drive = DriveSimulation(make_camera(width=240, **extrinsics), depth)
    for distance_m in drive.approach_door(0.2, drops_out_under_m=1):
        assert drive.gap_m < 2.1 * CELL_M
        margin = 0.12 if depth or distance_m < 2.5 else 0.35  # a first view allows for 1° of pitch error
        assert (
            -margin * distance_m - 0.1 < drive.forward_range_m - (DOOR_X_M - drive.pose.x_m) < 0.03 * distance_m + 0.01
        )
    drive.observe_scene(CLOSED, drive.pose, frame_count=400, mask_drops_out=True)
    assert drive.gap_m < 2.1 * CELL_M


@pytest.mark.parametrize("depth", [True, False])
@pytest.mark.parametrize("extrinsics", [{"height_m": 0.3}, {"height_m": 0.8, "forward_m": 0.3, "pitch_deg": 10}])
def test_doorway_stays_unmarked_while_robot_drives_through(extrinsics, depth):
    drive = DriveSimulation(make_camera(width=240, **extrinsics), depth)
    for x_m in np.arange(0, DOOR_X_M, 0.15):
        drive.observe_scene(OPEN, Pose(x_m, 0, 0))
        assert np.abs(drive.costmap.marks_m[1]).min() > (0.38 if depth or x_m > 0.4 else 0.3)


@pytest.mark.parametrize("forward_m", [0, 0.2])
def test_unranged_door_is_marked_beyond_footprint_that_nav2_clears(forward_m):
    drive = DriveSimulation(make_camera(0.8, width=240, pitch_deg=10, forward_m=forward_m), depth=False)
    pose = Pose(DOOR_X_M - 0.8 - forward_m, 0, 0)
    drive.observe_scene(CLOSED, pose)
    assert drive.forward_range_m == pytest.approx(forward_m + 0.2, abs=0.01)
    assert drive.costmap.compute_max_gap_m(pose.x_m + forward_m + 0.5, -0.15, 0.15, depth_m=0.08) < 2.1 * CELL_M
    drive.observe_scene(CLOSED, pose, frame_count=20, mask_drops_out=True)
    assert drive.costmap.compute_max_gap_m(pose.x_m + forward_m + 0.5, -0.15, 0.15, depth_m=0.08) == pytest.approx(0.3)


def test_door_in_front_of_standing_robot_is_held_when_mask_is_ranged_behind_it():
    drive, pose = DriveSimulation(make_camera(0.3, width=240)), Pose(DOOR_X_M - 1, 0, 0)
    drive.observe_scene(CLOSED, pose, frame_count=15)
    drive.observe_scene(scenes.make_doorway_scene(DOOR_X_M + 2, closed=True), pose, frame_count=30)
    assert drive.forward_range_m == pytest.approx(1, abs=0.05)


def test_memory_without_pose_tracks_nothing():
    drive = DriveSimulation(has_odometry=False)
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    assert drive.forward_range_m == pytest.approx(2, rel=0.03)
    drive.observe_scene(CLOSED, Pose(2, 0, 0), mask_drops_out=True)
    assert drive.forward_range_m is None


@pytest.mark.parametrize("depth", [True, False])
@pytest.mark.parametrize(("distance_m", "forward_m"), [(3.6, 0), (2, 0.3), (1, 0.3), (0.8, 0), (0.4, 0.3)])
def test_opened_door_clears_only_after_delay(distance_m, forward_m, depth):
    drive = DriveSimulation(make_camera(0.8, width=240, forward_m=forward_m, pitch_deg=10), depth)
    list(drive.approach_door(distance_m, drops_out_under_m=0))
    drive.observe_scene(CLOSED, drive.pose, frame_count=5)
    drive.observe_scene(OPEN, drive.pose, frame_count=3)
    assert drive.gap_m < 2.1 * CELL_M
    drive.observe_scene(OPEN, drive.pose, frame_count=4)
    x, y = drive.costmap.marks_m
    assert not (np.abs(y) < min(0.3, distance_m / 2)).any()  # as wide as the camera sees
    assert (np.abs(x - DOOR_X_M) < (0.2 if depth else 0.5)).any(), "the panes beside the door must stay"


def test_opened_door_stays_marked_with_nav2_default_settings():
    source = {"topic": "/clearpane/scan", "max_obstacle_height": 2.0}
    drive = DriveSimulation(costmap=Costmap({"observation_sources": "glass", "glass": source}))
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    drive.observe_scene(OPEN, Pose(2, 0, 0), frame_count=20)
    assert drive.gap_m < 2.1 * CELL_M


def test_pane_stays_marked_when_mask_flickers():
    drive = DriveSimulation()
    for _ in range(4):
        drive.observe_scene(CLOSED, Pose(1.5, 0, 0))
        drive.observe_scene(CLOSED, Pose(1.5, 0, 0), frame_count=4, mask_drops_out=True)
        assert drive.forward_range_m == pytest.approx(2.5, rel=0.03)


@pytest.mark.parametrize("depth", [True, False])
def test_pane_marks_stay_in_position_during_rotation(depth):
    drive, door = (
        DriveSimulation(make_camera(0.8, width=320, forward_m=0.2, pitch_deg=10), depth),
        scenes.make_head_on_scene(2.5),
    )
    for degrees in range(-60, 181, 12):
        drive.observe_scene(door, Pose(0, 0, math.radians(degrees)))
    x, y = drive.costmap.marks_m
    assert np.abs(x - 2.5).max() < (0.15 if depth else 0.25)
    assert np.abs(y).max() < 0.9 + 2 * CELL_M
    assert drive.costmap.compute_max_gap_m(2.5, -0.85, 0.85, depth_m=0.25) < 2.1 * CELL_M
    assert drive.scan.ranges[0] == pytest.approx(2.5, rel=0.05 if depth else 0.1), "it is now behind the robot"


def test_unranged_glass_uses_tracked_range():
    drive, wall = DriveSimulation(depth=False), scenes.make_fills_the_view_scene(DOOR_X_M)
    drive.observe_scene(wall, Pose(2, 0, 0))
    drive.observe_scene(wall, Pose(3, 0, 0), frame_count=20)
    assert drive.forward_range_m == pytest.approx(0.92, abs=0.08)
    new_drive = DriveSimulation(depth=False)
    new_drive.observe_scene(wall, Pose(3, 0, 0))
    assert new_drive.forward_range_m == pytest.approx(ObstacleSettings().near_range_m, abs=0.01)


def test_unobserved_glass_is_removed_after_timeout_or_backward_clock_jump():
    for frame_count, jump_s in [(310, 0), (2, -100)]:
        drive = DriveSimulation()
        drive.observe_scene(CLOSED, Pose(2, 0, 0))
        drive.observe_scene(CLOSED, Pose(2, 0, math.pi))
        assert "glass" in drive.scan.states
        drive.now_s += jump_s
        drive.observe_scene(CLOSED, Pose(2, 0, math.pi), frame_count=frame_count)
        assert "glass" not in drive.scan.states


@pytest.mark.parametrize("x_m", [2, -6], ids=["in raytrace range", "out of range"])
def test_forgotten_glass_is_cleared_from_costmap(x_m):
    drive = DriveSimulation()
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    drive.observe_scene(CLOSED, Pose(x_m, 0, math.pi), frame_count=290)
    assert drive.gap_m < 2.1 * CELL_M
    drive.observe_scene(CLOSED, Pose(x_m, 0, math.pi), frame_count=40)
    drive.observe_scene(CLOSED, Pose(2, 0, math.pi), frame_count=5)
    assert drive.costmap.marks_m.size == 0
    assert drive.scan.states[0] == "unknown"


@pytest.mark.parametrize("delay_s", [0.001, 0.9, 100])
def test_late_frame_changes_no_tracked_point(delay_s):
    drive = DriveSimulation()
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    for _ in range(8):
        drive.now_s = 0.2 - delay_s - 0.2
        drive.observe_scene(OPEN, Pose(2, 0, 0))
        assert drive.forward_range_m == pytest.approx(2, rel=0.03)
    drive.now_s = 0.2
    drive.observe_scene(OPEN, Pose(2, 0, 0))
    assert drive.forward_range_m == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(
    ("pose", "stamp_s"), [(Pose(math.nan, 0, 0), 1), (Pose(2, 0, math.inf), 1), (Pose(2, 0, 0), math.nan)]
)
def test_non_finite_pose_or_stamp_raises_and_keeps_tracked_points(pose, stamp_s):
    drive = DriveSimulation()
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    with pytest.raises(BadParameterError, match="finite"):
        drive.memory.update(drive.scan, drive.camera, pose, stamp_s)
    drive.observe_scene(OPEN, Pose(2, 0, 0))
    assert drive.forward_range_m == pytest.approx(2, rel=0.03)


def test_unknown_beams_never_clear_or_expire_glass_in_view():
    drive = DriveSimulation()
    drive.observe_scene(CLOSED, Pose(2, 0, 0))
    drive.observe_blind(Pose(2, 0, 0), frame_count=320)
    drive.observe_scene(CLOSED, Pose(2, 0, 0), mask_drops_out=True)
    assert drive.forward_range_m == pytest.approx(2, rel=0.03)
    assert drive.gap_m < 2.1 * CELL_M


@pytest.mark.parametrize("turn_rad_per_m", [0, 1, -2])
def test_blind_robot_cannot_drive_into_unseen_sector(turn_rad_per_m):
    drive, distances_m = DriveSimulation(), np.arange(0, 3, 0.02)
    path = np.cumsum(0.02 * np.exp(1j * turn_rad_per_m * distances_m))
    pose = drive.drive_blind(map(Pose, path.real, path.imag, turn_rad_per_m * distances_m))
    assert math.hypot(pose.x_m, pose.y_m) < MIN_BARRIER_RANGE_M - 0.15
    assert "clear" not in drive.scan.states


def test_blind_robot_can_turn_and_reverse_and_leaves_no_barrier_behind():
    drive = DriveSimulation()
    poses = [Pose(0, 0, yaw_rad) for yaw_rad in np.arange(0, 2 * math.pi, 0.1)]
    poses += [Pose(-x_m, 0, 0) for x_m in np.arange(0, 1.5, 0.05)]
    assert drive.drive_blind(poses) == poses[-1]
    drive.observe_scene(OPEN, Pose(-1.5, 0, math.pi), frame_count=2, mask_drops_out=True)
    assert drive.costmap.marks_m.size == 0


@pytest.mark.parametrize("forward_m", [0, 0.2])
@pytest.mark.parametrize("columns", [np.s_[:8], np.s_[6:10], np.s_[7:]], ids=["left half", "center", "right"])
def test_robot_stops_before_unusable_sector_ahead_and_barrier_clears_when_view_returns(columns, forward_m):
    drive = DriveSimulation(make_camera(0.8, width=120, forward_m=forward_m, pitch_deg=10), depth=False)
    pose = drive.drive_partly_covered([Pose(x_m, 0, 0) for x_m in np.arange(0, 2, 0.04)], columns)
    assert pose.x_m == pytest.approx(forward_m + 0.25, abs=0.08)
    assert "clear" in drive.scan.states
    drive.observe_scene(OPEN, pose, frame_count=2, mask_drops_out=True)
    assert drive.costmap.marks_m.size == 0


def test_robot_with_unusable_sector_ahead_can_turn_and_reverse():
    drive = DriveSimulation(make_camera(0.8, width=120, pitch_deg=10), depth=False)
    poses = [Pose(0, 0, yaw_rad) for yaw_rad in np.arange(0, 2 * math.pi, 0.2)]
    poses += [Pose(-x_m, 0, 0) for x_m in np.arange(0, 1, 0.1)]
    assert drive.drive_partly_covered(poses, np.s_[:9]) == poses[-1]


def test_holonomic_robot_cannot_drive_into_unusable_side_sector():
    drive = DriveSimulation(make_camera(0.8, width=120, pitch_deg=10), depth=False)
    pose = drive.drive_partly_covered([Pose(x_m, 0.4 * x_m, 0) for x_m in np.arange(0, 3, 0.05)], np.s_[:6])
    assert pose.y_m < 0.35


@pytest.mark.parametrize(("albedo", "initial_yaw_deg"), [(0, 0), (0.7, 15)], ids=["black", "white, facing it first"])
def test_robot_passes_through_corridor_with_one_plain_wall(albedo, initial_yaw_deg):
    camera, half_width_m = make_camera(0.8, width=320, pitch_deg=10), 0.45
    wall = scenes.make_vertical_face((-1, half_width_m), (9, half_width_m), 0, scenes.CEILING_M, "paint", [albedo] * 3)
    drive, barrier_frame_count = DriveSimulation(camera, depth=False), 0

    def observe_corridor(pose):
        nonlocal barrier_frame_count
        rendered = RenderedFrame([*scenes.SceneBuilder(10).faces, wall], camera, pose)
        usable = assess_frame(rendered.render_color())
        drive.observe_scene(OPEN, pose, mask_drops_out=True, usable=usable)
        barrier_frame_count += "glass" in drive.scans.obstacles.states

    poses = [Pose(0, 0, math.radians(yaw_deg)) for yaw_deg in range(initial_yaw_deg, 0, -5)]
    poses += [Pose(x_m, 0, 0.03 * math.sin(5 * x_m)) for x_m in np.arange(0, 2, 0.125)]
    assert drive.follow_poses(poses, observe_corridor) == poses[-1]
    assert barrier_frame_count > 10


def test_clear_beams_do_not_free_unknown_cells():
    drive = DriveSimulation()
    drive.observe_scene(OPEN, Pose(2, 0, 0))
    assert (drive.costmap.combine_with_master(NO_INFORMATION) == NO_INFORMATION).all()
    assert drive.costmap.combine_with_master(0).any()


def test_nav2_settings_are_consistent_with_node_defaults():
    node, source = NodeSettings(), LAYER["glass"]
    assert NAV2["global_costmap"]["global_costmap"]["ros__parameters"]["glass_layer"] == LAYER
    assert source["obstacle_max_range"] < source["raytrace_max_range"] < node.max_range_m
    assert source["expected_update_rate"] > 0
    assert NAV2["collision_monitor"]["ros__parameters"]["glass"]["source_timeout"] > node.max_age_ms / 1000
