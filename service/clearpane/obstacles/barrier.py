"""The virtual obstacle that keeps a robot out of the sectors in which the image is unusable."""

import cmath
import math

import numpy as np

from clearpane.obstacles.beams import Pose, get_beam_indices, transform_to_odometry, transform_to_robot
from clearpane.obstacles.level_view import get_level_view, is_direction_in_view
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD
from clearpane.results.camera import Camera

POINT_SPACING_M = 0.025
MIN_BARRIER_RANGE_M = 0.5
_HEADING_MARGIN_RAD = math.radians(3)  # spans 0.25 m to each side at 5 m
_MAX_YAW_CHANGE_RAD = math.radians(2)
_MAX_RANGE_M = 3.0


class Barrier:
    """Points that are fixed in the odometry frame: a barrier that moved with the robot would never stop it.

    If the robot's heading is in an unusable sector, the points form an arc across each sector. Otherwise they form a
    line parallel to the heading, since an arc across a corridor's plain wall would block the corridor. Only the points
    in front of the camera are kept, so the robot can always reverse.

    Args:
        range_m: The arc's radius, and the line's lateral offset, from the camera. At least 0.5 m is used, which
            leaves the robot room to turn.
    """

    def __init__(self, range_m: float) -> None:
        self.range_m = range_m
        self._positions = np.zeros(0, np.complex128)
        self._untracked_points: np.ndarray = self._positions
        self._line_yaw_rad: float | None = None

    def update(self, camera: Camera, unusable_bearings_rad: np.ndarray | None, pose: Pose | None) -> np.ndarray:
        """Extend the barrier across one frame's unusable bearings, and remove it from the usable ones.

        Args:
            camera: The camera that captured the frame.
            unusable_bearings_rad: The bearings in the robot frame. None means the whole view.
            pose: The robot's pose. With None, the barrier is built from this frame alone.

        Returns:
            The removed points in the odometry frame, as x + iy.
        """
        self._untracked_points = self._positions[:0]
        if unusable_bearings_rad is not None and not len(unusable_bearings_rad):
            removed, self._positions = self._positions, self._positions[:0]
            return removed
        camera_position, camera_yaw_rad = complex(*camera.position_m[:2]), math.radians(camera.yaw_deg)
        if unusable_bearings_rad is None:
            right, left = np.arctan(get_level_view(camera).covered_x)
            directions = np.exp(1j * (camera_yaw_rad + np.arange(right, left, BEAM_STEP_RAD)))
        else:
            directions = np.exp(1j * unusable_bearings_rad)
        is_line = unusable_bearings_rad is not None and np.abs(directions.imag).min() > math.sin(_HEADING_MARGIN_RAD)
        range_m = max(self.range_m, MIN_BARRIER_RANGE_M)
        offsets = range_m * directions / (np.abs(directions.imag) if is_line else 1)
        max_range_m = max(_MAX_RANGE_M, 2 * range_m)
        points = camera_position + offsets[np.abs(offsets) < max_range_m]
        if pose is None:
            self._untracked_points = points
            return points[:0]

        previous = transform_to_robot(pose, self._positions)
        is_kept = ((previous * cmath.exp(-1j * camera_yaw_rad)).real > 0) & (
            np.abs(previous - camera_position) < max_range_m
        )
        if unusable_bearings_rad is not None:
            is_unusable = np.isin(get_beam_indices(previous - camera_position), get_beam_indices(directions))
            is_kept &= is_unusable | ~is_direction_in_view(camera, previous - camera_position)
        if not is_line:
            self._line_yaw_rad = None
        elif (
            self._line_yaw_rad is None
            or abs(math.remainder(pose.yaw_rad - self._line_yaw_rad, math.tau)) > _MAX_YAW_CHANGE_RAD
        ):
            # An arc, or the line of another heading, would cross the robot's path.
            self._line_yaw_rad, is_kept[:] = pose.yaw_rad, False
        removed = self._positions[~is_kept]
        positions = np.concatenate([self._positions[is_kept], transform_to_odometry(pose, points)])
        self._positions = positions[find_distinct_indices(positions)]
        return removed

    def compute_points(self, pose: Pose | None) -> np.ndarray:
        """Return the barrier's points in the robot frame at `pose`, as x + iy."""
        if pose is None or len(self._untracked_points):
            return self._untracked_points
        return transform_to_robot(pose, self._positions)


def find_distinct_indices(positions: np.ndarray) -> np.ndarray:
    """Return the index of the first position in each cell of `POINT_SPACING_M`."""
    return np.unique(np.round(positions / POINT_SPACING_M), return_index=True)[1]
