"""Planar poses, and the conversion between points x + iy and a full turn of beams from −π."""

import cmath
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.scan_projection import BEAM_STEP_RAD, BEAMS_PER_TURN


class Pose(NamedTuple):
    """The robot's planar pose in the odometry frame."""

    x_m: float
    y_m: float
    yaw_rad: float


def transform_to_odometry[PointT: (complex, np.ndarray)](pose: Pose, points: PointT) -> PointT:
    """Return the robot-frame `points` in the odometry frame."""
    return points * cmath.exp(1j * pose.yaw_rad) + complex(pose.x_m, pose.y_m)


def transform_to_robot(pose: Pose, positions: np.ndarray) -> np.ndarray:
    """Return the odometry-frame `positions` in the robot frame."""
    return (positions - complex(pose.x_m, pose.y_m)) * cmath.exp(-1j * pose.yaw_rad)


def get_beam_indices(points: np.ndarray) -> np.ndarray:
    """Return the index of the nearest beam for each point."""
    return convert_bearings_to_beams(np.arctan2(points.imag, points.real))


def convert_bearings_to_beams(bearings_rad: np.ndarray) -> np.ndarray:
    """Return the index of the nearest beam for each bearing."""
    return np.rint(bearings_rad * (1 / BEAM_STEP_RAD) + BEAMS_PER_TURN // 2).astype(np.intp) % BEAMS_PER_TURN


def find_nearest_by_beam(points: np.ndarray, radii_m: np.ndarray, ranges_m: np.ndarray | None = None) -> np.ndarray:
    """Return for each beam the index of the disk with the least `ranges_m` (by default the distance) on it, or −1."""
    distance_m = np.abs(points)
    order = (distance_m if ranges_m is None else ranges_m).argsort()[::-1]
    half_widths = (np.arctan2(radii_m, distance_m) * (1 / BEAM_STEP_RAD) + 0.5).astype(np.intp)[order]
    counts = 2 * half_widths + 1
    beams = (get_beam_indices(points)[order] + half_widths + 1 - counts.cumsum()).repeat(counts)
    nearest = np.full(BEAMS_PER_TURN, -1)
    # Of repeated indices, the last assignment remains, and that is the nearest disk.
    nearest.put(beams + np.arange(len(beams)), order.repeat(counts), mode="wrap")
    return nearest


def compute_min_range_by_beam(
    points: np.ndarray, radii_m: np.ndarray, ranges_m: np.ndarray | None = None
) -> np.ndarray:
    """Return each beam's minimum of `ranges_m` (by default the distance) over the disks that it hits, or inf."""
    ranges_m = np.abs(points) if ranges_m is None else ranges_m
    return np.append(ranges_m, np.inf)[find_nearest_by_beam(points, radii_m, ranges_m)]
