"""Compare the ranges of real RGB-D frames with and without their depth.

    python -m benchmarks.rgbd_ranges DIRECTORY [--model DIR]

Each subdirectory holds `color.jpg`, `depth.png` in millimeters and the intrinsics as `camera.json`. The frames have no
pose, so pitch and roll come from the depth's surface normals. The height is that of the lowest readings if they can be
the floor of a handheld camera, and otherwise a guess.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import clearpane
from benchmarks.obstacles import print_table
from clearpane.io.depth import convert_depth_to_meters, decode_depth
from clearpane.obstacles import find_obstacles
from clearpane.results.camera import Camera
from clearpane.results.errors import ClearpaneError

MIN_FLOOR_DROP_M, GUESSED_HEIGHT_M, ROBOT_HEIGHT_M = 1.0, 1.4, 2.5


def estimate_camera(intrinsics: dict[str, float], depth: np.ndarray) -> Camera:
    """Return the camera whose vertical is parallel or perpendicular to the most surface normals."""
    camera = Camera.model_validate(intrinsics | {"position_m": (0, 0, GUESSED_HEIGHT_M), "pitch_deg": 0})
    depth_m = cv2.medianBlur(convert_depth_to_meters(depth), 5)[::10, ::10]
    row, column = 10 * np.indices(depth_m.shape)
    rays = np.dstack([(column - camera.cx) / camera.fx, (row - camera.cy) / camera.fy, np.ones_like(depth_m)])
    points = rays * np.where(depth_m > 0, depth_m, np.nan)[..., None]
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12

    def score_pose(candidate: Camera) -> float:
        angles_rad = np.arcsin(np.abs(normals @ candidate.rotation[2]).clip(max=1))
        return float(np.nansum(np.exp(-((np.minimum(angles_rad, np.pi / 2 - angles_rad) / 0.08) ** 2))))

    poses = product(range(-10, 45), range(-8, 9))
    camera = max(
        (camera.model_copy(update={"pitch_deg": pitch, "roll_deg": roll}) for pitch, roll in poses), key=score_pose
    )
    drop_m = -float(np.nanquantile(points @ camera.rotation[2], 0.02))
    return camera.model_copy(update={"position_m": (0, 0, drop_m if drop_m > MIN_FLOOR_DROP_M else GUESSED_HEIGHT_M)})


def compare_ranges(segmenter: clearpane.Segmenter, directory: Path) -> list[str]:
    """Return the pose, and the median bounds of the beams that are glass with depth."""
    depth = decode_depth(directory / "depth.png")
    camera = estimate_camera(json.loads((directory / "camera.json").read_text()), depth)
    cells = [f"{camera.position_m[2]:.2f} m, {camera.pitch_deg:.0f}°"]
    settings = clearpane.ObstacleSettings(robot_height_m=ROBOT_HEIGHT_M)
    try:
        segmentation = segmenter.segment(directory / "color.jpg")
        measured, monocular = (find_obstacles(segmentation, camera, each, settings).scan for each in (depth, None))
    except ClearpaneError as error:
        return [*cells, type(error).__name__, "", ""]
    depth_m = measured.to_laser_ranges()
    if not (is_glass := np.isfinite(depth_m)).any():
        return [*cells, "no glass", "", ""]
    near_m, far_m = np.array([monocular.ranges, monocular.at_most], np.float64)[:, is_glass]
    interval = f"{np.nanmedian(near_m):.2f} to {np.nanmedian(far_m):.2f}" if np.isfinite(near_m).any() else "unknown"
    too_far = f"{np.count_nonzero(near_m > 1.1 * depth_m[is_glass])} of {is_glass.sum()}"
    return [*cells, f"{np.median(depth_m[is_glass]):.2f}", interval, too_far]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model")
    options = parser.parse_args()
    segmenter = clearpane.Segmenter(options.model)
    directories = sorted(path.parent for path in options.directory.glob("*/camera.json"))
    header = ["frame", "height, pitch", "with depth, m", "without, m", "beams over 10% farther without"]
    print_table(header, *([directory.name, *compare_ranges(segmenter, directory)] for directory in directories))


if __name__ == "__main__":
    main()
