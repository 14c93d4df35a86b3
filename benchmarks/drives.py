"""Measure closed-loop drives at closed glass and at open doorways, with and without depth.

    python -m benchmarks.drives [--count N] [--first-seed N] [--masks model|perturbed] [--model DIR] [--cache DIR]

Each seed gives one closed and one open scene (testing/drive_scenes.py), and each is driven with and without depth
(testing/drives.py). Seeds under 1000 are for development; the docs report those from 1000. With --cache, rendered
frames and the model's outputs are kept, so an interrupted run resumes and a repeated one needs no inference.
"""

import argparse
import json
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import clearpane
from clearpane.options import DEVICES
from clearpane.results.errors import BlindFrameError
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from clearpane.runtime.registry import compute_weights_hash
from testing.drive_scenes import DriveScene
from testing.drives import perturb_segmentation, simulate_drive

WIDTH = 480


def load_or_compute(path: Path, compute_arrays) -> dict:
    """Return the arrays in `path`, after writing the result of `compute_arrays` there if it does not exist."""
    if path.exists():
        with np.load(path) as arrays:
            return dict(arrays)
    arrays, staging_path = compute_arrays(), path.with_suffix(".partial.npz")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(staging_path, **arrays)
    staging_path.replace(path)
    return arrays


def create_sensor(scene: DriveScene, seed: int, segmenter: clearpane.Segmenter | None, directory: Path):
    """Return the `sense` argument of `simulate_drive`. With no `segmenter`, the masks are the perturbed truth."""

    model_directory = directory / (compute_weights_hash(segmenter.model) if segmenter else "")

    @cache
    def sense(traveled_m: float, variant: int):
        key = [seed, int(scene.is_closed), round(100 * traveled_m), variant]
        name = "-".join(map(str, key)) + ".npz"

        def render_frame() -> dict:
            frame, pixels = scene.render_view(traveled_m, variant, with_color=segmenter is not None)
            depth = frame.render_depth_mm(0.004, 0.15, key)
            return {"depth": depth} | (
                {"pixels": pixels} if segmenter else {"labels": frame.labels, "floor": frame.floor}
            )

        frame = load_or_compute(directory / ("frames" if segmenter else "truth") / name, render_frame)
        if segmenter is None:
            return frame["depth"], perturb_segmentation(frame["labels"], frame["floor"], np.random.default_rng(key))

        def infer_maps() -> dict:
            try:
                maps = asdict(segmenter.segment(frame["pixels"]).maps)
            except BlindFrameError:
                return {}
            return {name: values for name, values in maps.items() if values is not None}

        spec, camera = segmenter.model.spec, scene.camera
        maps = load_or_compute(model_directory / name, infer_maps)
        fields = camera.width, camera.height, spec.name, tuple(spec.classes), spec.threshold
        return frame["depth"], Segmentation(*fields, ProbabilityMaps(**maps)) if maps else None

    return sense


def summarize_drives(drives: list[dict]) -> dict:
    """Count the successes. An unmarked door is not within 10%."""
    closed, opened = ([drive for drive in drives if drive["is_closed"] == value] for value in (True, False))
    first, approach = (np.array([drive[key] for drive in closed], float) for key in ("first_ratio", "approach_ratio"))
    gaps_m = [drive["gap_m"] for drive in closed if drive["is_success"]]
    return {
        "drives_of_each_kind": len(closed),
        "first_frame_within_10_percent": int(np.sum(np.abs(first - 1) <= 0.1)),
        "approach_within_10_percent": int(np.sum(np.abs(approach - 1) <= 0.1)),
        "approach_too_far": int(np.sum(approach > 1.1)),
        "approach_unmarked": int(np.isnan(approach).sum()),
        "stopped_before_glass": len(gaps_m),
        "stopped_over_1_m_away": sum(gap_m > 1 for gap_m in gaps_m),
        "median_gap_m": round(float(np.median(gaps_m)), 2) if gaps_m else None,
        "passed_doorway": sum(drive["is_success"] for drive in opened),
        "frame_ms_median_p95": np.percentile([ms for drive in drives for ms in drive["frame_ms"]], [50, 95])
        .round(1)
        .tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=60, help="The number of seeds.")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--masks", choices=["model", "perturbed"], default="model")
    parser.add_argument("--model")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cache", type=Path, help="Takes about 1.3 MB a frame, and 60 MB a seed.")
    options, drives = parser.parse_args(), []
    cv2.setNumThreads(0)
    segmenter = None
    if options.masks == "model":
        segmenter = clearpane.Segmenter(options.model, options.device, threads=options.threads)
    for seed in range(options.first_seed, options.first_seed + options.count):
        for is_closed in (True, False):
            with TemporaryDirectory() as temporary_directory:
                scene = DriveScene(seed, is_closed, WIDTH)
                sense = create_sensor(scene, seed, segmenter, options.cache or Path(temporary_directory))
                for use_depth in (True, False):
                    result = simulate_drive(scene, sense, use_depth, seed)
                    drive = {"is_closed": is_closed, "depth": use_depth, "renderer": scene.renderer}
                    drives.append(drive | result._asdict())
                    print(
                        f"seed {seed}, {'closed' if is_closed else 'open'}, {'depth' if use_depth else 'no depth'}: "
                        f"{'success' if result.is_success else 'FAILURE'}, gap {result.gap_m:.2f} m, range ratio "
                        f"{result.first_ratio or 0:.2f} then {result.approach_ratio or 0:.2f}; {scene.description}",
                        file=sys.stderr,
                    )
    for renderers in (["plain", "traced"], ["plain"], ["traced"]):
        for use_depth in (True, False):
            if selected := [
                drive for drive in drives if drive["renderer"] in renderers and drive["depth"] == use_depth
            ]:
                print(json.dumps({"renderers": renderers, "depth": use_depth} | summarize_drives(selected)))


if __name__ == "__main__":
    main()
