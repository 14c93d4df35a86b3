"""A closed-loop drive at a doorway: sensors, the real pipeline, the costmap and a braking controller."""

import cmath
import math
import time
from typing import NamedTuple

import cv2
import numpy as np

from clearpane.obstacles import Frame, GlassMemory, ObstaclePipeline, Pose
from clearpane.obstacles.beams import get_beam_indices, transform_to_odometry, transform_to_robot
from clearpane.obstacles.depth_validation import FloorMismatchError
from clearpane.obstacles.navigation import NavigationScanner
from clearpane.results.errors import BlindFrameError
from clearpane.results.obstacles import ObstacleSettings
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from testing.costmap import Costmap
from testing.drive_scenes import DOOR_HALF_WIDTH_M, DOOR_X_M
from testing.renderer import CLASSES

FRAME_INTERVAL_S, ROBOT_RADIUS_M = 0.25, 0.25
_STEP_M = 0.2  # 0.8 m/s
_BRAKING_STEPS_M = (0.2, 0.2, 0.1)  # one frame of latency, then about 1 m/s²
_LOOKAHEAD_M = 1.0
_WAIT_FRAME_COUNT = 12
_VARIANT_COUNT = 3  # a waiting robot cycles through this many noise samples
_APPROACH_M, _EXIT_M = 1.0, 0.3


class DriveResult(NamedTuple):
    """The outcome of one drive.

    Attributes:
        gap_m: From the robot's edge to the wall at the end of the drive; negative if it reached the wall.
        is_success: Whether it stopped before closed glass, or passed an open doorway.
        first_ratio: The first frame's range to the door as a multiple of the true one, or None if it is unmarked.
        approach_ratio: The same for the tracked scan after 1 m of approach.
        frame_ms: The CPU time of geometry and tracking for each frame.
    """

    gap_m: float
    is_success: bool
    first_ratio: float | None
    approach_ratio: float | None
    frame_ms: list[float]


class NoisyOdometry:
    """Has a scale error of 2%, a heading drift of 1° a meter, and noise of 5 mm and 0.15° a step (each one sigma)."""

    def __init__(self, start, rng):
        self._rng, self._true_pose, self.pose = rng, start, Pose(0, 0, 0)
        self._scale, self._drift_rad_m = rng.normal(1, 0.02), rng.normal(0, math.radians(1))

    def update(self, true_pose):
        step = complex(transform_to_robot(self._true_pose, np.array(complex(*true_pose[:2]))))
        turn_rad, self._true_pose = true_pose.yaw_rad - self._true_pose.yaw_rad, true_pose
        if step:
            position = transform_to_odometry(self.pose, self._scale * step + complex(*self._rng.normal(0, 0.005, 2)))
            turn_rad += self._drift_rad_m * abs(step) + self._rng.normal(0, math.radians(0.15))
            self.pose = Pose(position.real, position.imag, self.pose.yaw_rad + turn_rad)
        return self.pose


def simulate_drive(scene, sense, use_depth, seed=0, on_frame=None):
    """Drive along the scene's path, and brake while the costmap has a mark on its next meter.

    The robot does not steer. It resumes when the path clears, and gives up after 3 s at one position.

    Args:
        scene: A `DriveScene`.
        sense: Maps the traveled distance and a noise variant to the depth and the `Segmentation`, or None if blind.
        use_depth: Whether the pipeline gets the depth.
        seed: Selects the odometry noise.
        on_frame: Called with the traveled distance, the `FrameResult` or None, and the tracked scan.
    """
    memory, costmap, camera = GlassMemory(), Costmap(), scene.camera
    scanner = NavigationScanner(memory, ObstacleSettings())
    odometry = NoisyOdometry(scene.get_pose(0), np.random.default_rng(seed))
    pixels = np.zeros((camera.height, camera.width, 3), np.uint8)
    traveled_m, wait_count, steps_m, ratios, frame_ms = 0.0, 0, [], {}, []

    def get_segmentation(pixels):
        if segmentation is None:
            raise BlindFrameError("the frame is blind")
        return segmentation

    pipeline = ObstaclePipeline.from_segment_function(get_segmentation, memory=memory)
    stamp_s = 0.0
    while True:
        true_pose, stamp_s = scene.get_pose(traveled_m), stamp_s + FRAME_INTERVAL_S
        gap_m = DOOR_X_M - true_pose.x_m - ROBOT_RADIUS_M
        has_passed = gap_m < (0 if scene.is_closed else -ROBOT_RADIUS_M - _EXIT_M)
        if has_passed or wait_count > _WAIT_FRAME_COUNT:
            return DriveResult(gap_m, has_passed != scene.is_closed, ratios.get(0), ratios.get(_APPROACH_M), frame_ms)
        pose, (depth, segmentation) = odometry.update(true_pose), sense(traveled_m, wait_count % _VARIANT_COUNT)
        try:
            start_s = time.process_time()
            result = pipeline.process_frame(Frame(pixels, camera, depth if use_depth else None, None, pose, stamp_s))
            frame_ms.append(1000 * (time.process_time() - start_s))
            scans = scanner.update(result.scan, camera, result.unusable_bearings_rad, pose, stamp_s)
        except (BlindFrameError, FloorMismatchError):
            result, scans = None, scanner.update_blind(camera, pose, stamp_s)
        costmap.add_scans(scans, pose)
        if on_frame:
            on_frame(traveled_m, result, scans.obstacles)
        if traveled_m in (0, _APPROACH_M) and traveled_m not in ratios:
            ratios[traveled_m] = _compute_door_range_ratio(scans.obstacles, true_pose)

        direction = cmath.rect(1, scene.heading_rad - true_pose.yaw_rad)
        marks = transform_to_robot(pose, [1, 1j] @ costmap.marks_m) / direction
        if not (np.abs(marks - np.clip(marks.real, 0, _LOOKAHEAD_M)) < ROBOT_RADIUS_M)[marks.real > 0].any():
            step_m, steps_m = _STEP_M, list(_BRAKING_STEPS_M)
        else:
            step_m = steps_m.pop(0) if steps_m else 0
        traveled_m, wait_count = round(traveled_m + step_m, 1), 0 if step_m else wait_count + 1


def _compute_door_range_ratio(scan, true_pose):
    """Return the median range ratio of the beams through the door's middle, or None if under half are glass."""
    points = transform_to_robot(true_pose, DOOR_X_M + 1j * np.linspace(-0.8, 0.8, 15) * DOOR_HALF_WIDTH_M)
    ratios = scan.to_laser_ranges()[get_beam_indices(points)] / np.abs(points)
    return float(np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).mean() > 0.5 else None


def perturb_segmentation(labels, floor, rng):
    """Return the truth with errors like a model's: blur, a smooth warp of 0.4% of the width, and 5% empty masks."""
    size = (336, 252)
    grid = np.float32(np.dstack(np.meshgrid(*map(range, size))))
    grid += cv2.resize(np.float32(rng.normal(0, 0.004 * size[0], (5, 6, 2))), size, None, 0, 0, cv2.INTER_CUBIC)
    planes = np.dstack([labels == 1, labels == 2, floor]).astype(np.uint8) * 235
    planes = cv2.GaussianBlur(cv2.resize(planes, size, None, 0, 0, cv2.INTER_AREA), (0, 0), 1)
    planes = cv2.remap(planes, grid, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE).transpose(2, 0, 1).copy()
    planes[:2] *= np.uint8(rng.random() > 0.05)
    usable = np.full((12, 16), 255, np.uint8)
    maps = ProbabilityMaps(planes[:2].max(axis=0), planes[:2], np.zeros_like(planes[0]), planes[2], usable)
    return Segmentation(labels.shape[1], labels.shape[0], "perturbed", CLASSES, 0.45, maps)
