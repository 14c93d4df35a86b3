"""Compares a scan with a scene's ground truth."""

from typing import NamedTuple

import numpy as np

_BEAM_STEP_RAD = np.radians(0.5)
_MIN_PANE_BEAM_COUNT = 8


class PaneBeams(NamedTuple):
    """The beams that meet one pane where the camera sees it, as multiples of 0.5°, and their true ranges."""

    beams: np.ndarray
    ranges_m: np.ndarray


def find_pane_beams(rendered):
    """Return the panes of which 4° or more is the first glass on its beams, within 5 m and in view below 1.5 m."""
    beams = np.arange(-90, 91)
    angles = beams * _BEAM_STEP_RAD
    ranges_m, face_indices = rendered.cast_beams(angles)
    heights_m, pane_indices = np.linspace(0.05, 1.5, 30), rendered.visible_pane_indices
    pixels = [_project_beams(rendered.camera, angles, ranges_m, height_m) for height_m in heights_m]
    visible_counts = sum(inside & (pane_indices[row, column] == face_indices) for row, column, inside in pixels)
    is_visible = (visible_counts >= 4) & (ranges_m <= 5)
    selections = (is_visible & (face_indices == index) for index in np.unique(face_indices[is_visible]))
    return [PaneBeams(beams[each], ranges_m[each]) for each in selections if each.sum() >= _MIN_PANE_BEAM_COUNT]


def compute_pane_bounds(pane, scan):
    """Return the median near and far bound over the true range, or None if under half of `pane` is marked."""
    indices = pane.beams - round(scan.angle_min / _BEAM_STEP_RAD)
    in_scan = (indices >= 0) & (indices < len(scan.ranges))
    ratios = np.array([scan.ranges, scan.at_most], np.float64)[:, indices[in_scan]] / pane.ranges_m[in_scan]
    ratios = ratios[:, np.isfinite(ratios[0])]
    return None if 2 * ratios.shape[1] < len(pane.beams) else tuple(np.median(ratios, axis=1))


def find_glass_beams(rendered, scan):
    """Return the ground-truth ranges, and which beams hit unoccluded glass at 0.5 to 5 m, away from its ends."""
    angles = scan.angles + scan.angle_increment * np.array([0, -1.5, -0.75, 0.75, 1.5])[:, None]
    ranges, solid_m = (
        rendered.compute_ground_truth_ranges_m(angles),
        rendered.compute_ground_truth_ranges_m(angles, solid=True).min(axis=0),
    )
    is_visible = np.isfinite(ranges).all(axis=0) & (solid_m > ranges[0] * 0.97) & (np.abs(ranges[0] - 2.75) <= 2.26)
    return ranges[0], is_visible & _is_in_image(
        rendered, scan, ranges[0], max(rendered.camera.position_m[2], 0.55), glass=True
    )


def find_floor_contact_beams(rendered, scan):
    """Return the glass beams whose floor contact is in the image, or none if they span less than 4°."""
    ground_truth_m, is_visible = find_glass_beams(rendered, scan)
    beams = is_visible & _is_in_image(rendered, scan, ground_truth_m, 0)
    return beams & (beams.sum() * scan.angle_increment >= np.radians(4))


def compute_range_errors(rendered, scan, beams=None):
    """Return the relative range errors: positive for too far, and inf for a clear or unknown beam."""
    ground_truth_m, is_visible = find_glass_beams(rendered, scan)
    beams = is_visible if beams is None else beams
    return np.nan_to_num(scan.to_laser_ranges(), nan=np.inf, posinf=np.inf)[beams] / ground_truth_m[beams] - 1


def get_doorway_states(scene, scan, robot_width_m=0.6):
    """Return the states of the beams through the middle of the opening, for a robot at the origin."""
    half_angle_rad = np.arctan2(robot_width_m / 2, scene.doorway[0][0])
    return set(np.array(scan.states)[np.abs(scan.angles) <= half_angle_rad].tolist())


def _is_in_image(rendered, scan, ranges_m, height_m, glass=False):
    row, column, inside = _project_beams(rendered.camera, scan.angles, ranges_m, height_m)
    return inside & (rendered.labels[row, column] > 0) if glass else inside


def _project_beams(camera, angles, ranges_m, height_m):
    """Return the row and column of each beam's end at `height_m`, and whether it is in the image."""
    ranges_m = np.minimum(ranges_m, 99)
    points = np.stack([ranges_m * np.cos(angles), ranges_m * np.sin(angles), 0 * ranges_m + height_m], axis=1)
    x, y, z = ((points - camera.position_m) @ camera.rotation).T
    u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    inside = (z > 0) & (u > 5) & (u < camera.width - 6) & (v > 5) & (v < camera.height - 6)
    return (v * inside).astype(int), (u * inside).astype(int), inside
