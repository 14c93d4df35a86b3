"""Measure the glass map of a replayed loop, and the rate of replay against inference alone.

    python -m benchmarks.replay [--model DIR] [--device DEVICE] [--only truth|model] [--bag DIR]

The robot circles a 4 × 3 m office with four glass walls, about 1.3 m away, with one forward camera. The door is closed
at the start, and open when the robot returns. The robot does not enter. Depth has a sigma of 0.004 × depth² and 15%
holes. The odometry drifts 0.4 m over the loop, and the map transform corrects it in one jump on the robot's return.
"""

import argparse
import json
import time
import zlib
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import clearpane
from clearpane.io.output_directory import OutputDirectory
from clearpane.io.rosbag import BagReader
from clearpane.obstacles import Pose
from clearpane.obstacles.glass_map import OCCUPIED
from clearpane.obstacles.glass_map_files import load_glass_map
from clearpane.options import DEFAULT_OPTIONS, DEVICES
from clearpane.replay.captures import CaptureReader
from clearpane.replay.run import MAP_NAME, inspect_bag, replay_bag
from clearpane.replay.settings import ReplaySettings
from clearpane.scheduling.concurrent_inference import create_segment_function
from testing.bags import plan_drive, record_bag
from testing.renderer import RenderedFrame, make_camera, make_segmentation
from testing.scenes import CEILING_M, POST_M, SceneBuilder, make_vertical_face

CAMERA = make_camera(0.6, 480, pitch_deg=5)
RATE_HZ = 4
FLOOR_LABEL = 3
CORNERS = [1 - 1.5j, 5 - 1.5j, 5 + 1.5j, 1 + 1.5j, 1 - 1.5j]
DOOR = (1 + 0.5j, 1 - 0.5j)
# The camera's field of view is 63°, so each leg starts with a diagonal: a parallel one never sees a wall's first meter.
WAYPOINTS = [
    *((-2.5, 0), (-0.5, 0), (-0.8, -3.3), (2, -2.3), (6.8, -3.3), (5.8, -0.5)),
    *((6.8, 3.3), (4, 2.3), (-0.8, 3.3), (-2.5, 0), (-0.3, 0)),
]
DRIFT_M = 0.32 + 0.24j
TOLERANCE_M, ROBOT_RADIUS_M = 0.15, 0.25


def list_panes() -> list[tuple[complex, complex]]:
    """Return the ends of each pane, 1 m wide with its posts. One of them is `DOOR`."""
    walls = (np.linspace(start, end, round(abs(end - start)) + 1).tolist() for start, end in pairwise(CORNERS))
    return [pane for wall in walls for pane in pairwise(wall)]


def build_office(is_door_open: bool) -> list:
    builder = SceneBuilder(5.5)

    def add_face(start: complex, end: complex, bottom_m: float, top_m: float, material: str = "paint") -> None:
        ends = (start.real, start.imag), (end.real, end.imag)
        builder.faces.append(make_vertical_face(*ends, bottom_m, top_m, material, builder.metal_color))

    for start, end in list_panes():
        half_post = (end - start) * POST_M / 2
        add_face(start, start + half_post, 0, CEILING_M)
        add_face(end - half_post, end, 0, CEILING_M)
        add_face(start, end, 2.2, CEILING_M)
        if not (is_door_open and (start, end) == DOOR):
            add_face(start + half_post, end - half_post, 0, 0.02)
            add_face(start + half_post, end - half_post, 0.02, 2.2, "glass")
    return builder.faces


def record_loop(directory: Path) -> None:
    """Write the bag, and the true labels of each image under its checksum."""
    poses, labels = plan_drive(WAYPOINTS, RATE_HZ), {}
    traveled_m = np.cumsum(np.abs(np.diff([complex(*pose[:2]) for pose in poses], prepend=complex(*poses[0][:2]))))
    return_index = max(index for index, pose in enumerate(poses) if pose[:2] == WAYPOINTS[0])
    offices = build_office(False), build_office(True)
    with record_bag(directory / "bag") as bag:
        bag.write_extrinsics(CAMERA, "front")
        for index, pose in enumerate(poses):
            time_s, drift = index / RATE_HZ, DRIFT_M * min(traveled_m[index] / traveled_m[return_index], 1)
            correction = -DRIFT_M * (index >= return_index)
            bag.write_planar_transform("map", "odom", Pose(correction.real, correction.imag, 0), time_s)
            odometry = Pose(pose.x_m + drift.real, pose.y_m + drift.imag, pose.yaw_rad)
            bag.write_planar_transform("odom", "base_footprint", odometry, time_s)
            frame = RenderedFrame(offices[index > len(poses) / 2], CAMERA, pose)
            pixels = frame.render_color(index)
            bag.write_capture("front", CAMERA, pixels, frame.render_depth_mm(0.004, 0.15, index), time_s)
            labels[str(zlib.crc32(pixels.tobytes()))] = frame.labels + FLOOR_LABEL * frame.floor.view(np.uint8)
    np.savez_compressed(directory / "labels.npz", **labels)


def score_map(path: Path) -> dict:
    grid = load_glass_map(path).to_occupancy_grid()
    cells = grid.compute_cell_centers_m(grid.data == OCCUPIED) @ [1, 1j]
    walls = np.concatenate([np.linspace(*pane, 50) for pane in list_panes() if pane != DOOR])
    distances_m = np.abs(walls[:, None] - cells)
    # The door is passable if a straight path through its center, 1 m long, stays a robot's radius from all glass.
    path_points = sum(DOOR) / 2 + np.linspace(-0.5, 0.5, 21)
    clearance_m = np.abs(path_points[:, None] - cells).min(initial=np.inf) - grid.resolution_m / 2
    return {
        "walls_within_15_cm": round(float(np.mean(distances_m.min(axis=1, initial=np.inf) <= TOLERANCE_M)), 3),
        "cells_within_15_cm": round(float(np.sum(distances_m.min(axis=0) <= TOLERANCE_M) / max(len(cells), 1)), 3),
        "door_clearance_m": round(float(clearance_m), 2),
        "door_passable": bool(clearance_m >= ROBOT_RADIUS_M),
    }


def run_replay(directory: Path, name: str, segment_pixels, use_depth: bool = True, with_video: bool = False) -> dict:
    bag, settings = BagReader(directory / "bag"), ReplaySettings(use_depth=use_depth)
    output_directory = OutputDirectory(directory / name)
    layout = inspect_bag(bag, settings)
    summary = replay_bag(bag, layout, settings, segment_pixels, output_directory, with_video=with_video)
    return {"frames": summary.frame_count, "errors": summary.error_counts} | score_map(output_directory.path / MAP_NAME)


def measure_model(directory: Path, segmenter: clearpane.Segmenter) -> dict:
    """Time a whole replay, with indexing and video, against `Segmenter.infer` on one preprocessed frame."""
    bag, settings = BagReader(directory / "bag"), ReplaySettings()
    capture = next(iter(CaptureReader(bag, inspect_bag(bag, settings), settings)))
    model_input = segmenter.preprocess(capture.decode_frame().image)

    def measure_inference_hz(count: int = 15) -> float:
        start_s = time.perf_counter()
        for _ in range(count):
            segmenter.infer([model_input])
        return count / (time.perf_counter() - start_s)

    measure_inference_hz(3)
    before_hz, start_s = measure_inference_hz(), time.perf_counter()
    result = run_replay(directory, "model", create_segment_function(segmenter, DEFAULT_OPTIONS), with_video=True)
    replay_hz = result["frames"] / (time.perf_counter() - start_s)
    inference_hz = (before_hz + measure_inference_hz()) / 2
    rates = {"replay_hz": replay_hz, "inference_hz": inference_hz, "ratio": replay_hz / inference_hz}
    return result | {name: round(rate, 2) for name, rate in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--only", choices=["truth", "model"])
    parser.add_argument("--bag", type=Path, help="Keep the bag and the outputs in this directory, and reuse the bag.")
    options, results = parser.parse_args(), {}
    cv2.setNumThreads(0)
    with TemporaryDirectory() as temporary_directory:
        directory = options.bag or Path(temporary_directory)
        if not (directory / "labels.npz").exists():
            directory.mkdir(parents=True, exist_ok=True)
            record_loop(directory)
        if options.only in (None, "truth"):
            labels = dict(np.load(directory / "labels.npz"))

            def get_true_segmentation(pixels: np.ndarray) -> clearpane.Segmentation:
                image_labels = labels[str(zlib.crc32(pixels))]
                return make_segmentation(image_labels, image_labels == FLOOR_LABEL)

            for name, use_depth in (("true_masks", True), ("true_masks_no_depth", False)):
                results[name] = run_replay(directory, name, get_true_segmentation, use_depth)
        if options.only != "truth":
            segmenter = clearpane.Segmenter(options.model, options.device)
            results["model_name"] = segmenter.model.spec.name
            results["model"] = measure_model(directory, segmenter)
            segment_pixels = create_segment_function(segmenter, DEFAULT_OPTIONS)
            results["model_no_depth"] = run_replay(directory, "model_no_depth", segment_pixels, use_depth=False)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
