"""Measure the ranging error on rendered scenes, and the latency of the geometry.

    python -m benchmarks.obstacles [--model DIR] [--device DEVICE] [--only scenes|ranges|time|model] [--quick]
        [--first-seed N] [--cache DIR]

`scenes` scores the model's own masks and floor on randomized scenes, and exits with 1 if a target is missed. The
geometry was developed on the seeds under 10,000. `ranges` and `time` use ground-truth masks of fixed scenes, and
`model` uses the model's masks of those. `scenes` and `model` state the camera's pitch 1° wrong. Depth has a sigma of
0.004 × depth² and 15% holes. A blind frame counts as a missed pane and a blocked doorway.
"""

import argparse
import pickle
import sys
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import clearpane
from clearpane.obstacles import GlassMemory, Pose, find_obstacles, repair_depth
from clearpane.options import DEVICES
from clearpane.results.errors import BlindFrameError
from testing import scenes
from testing.random_scenes import RangingSample, render_sample
from testing.renderer import RenderedFrame, make_camera, make_segmentation
from testing.scan_metrics import (
    compute_pane_bounds,
    compute_range_errors,
    find_floor_contact_beams,
    find_glass_beams,
    get_doorway_states,
)

CAMERAS = {"0.3 m": make_camera(0.3), "0.8 m": make_camera(0.8, pitch_deg=10)}
RANGES_M = (0.5, 0.75, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 4.9)
NOISE = {"noise": 0.004, "holes": 0.15}
TARGETS = {"depth": (0.02, 0.05), "none": (0.05, 0.15)}  # of the found panes: over 10% too far, and under half


def print_table(*rows: list[str]) -> None:
    header, *body = rows
    for row in (header, ["---"] * len(header), *body):
        print("|", " | ".join(row), "|")
    print()


def format_rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}" + (f" ({np.mean(outcomes):.0%})" if outcomes else "")


def load_sample(seed: int, cache_directory: Path | None) -> RangingSample:
    if cache_directory is None:
        return render_sample(seed)
    path = cache_directory / f"{seed}.pickle"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(render_sample(seed)))
    return pickle.loads(path.read_bytes())


def measure_scenes(segmenter: clearpane.Segmenter, seeds: range, cache_directory: Path | None) -> bool:
    """Print the error of each pane's bounds, and return whether the targets are met."""
    bounds = defaultdict(list)
    for seed in seeds:
        sample = load_sample(seed, cache_directory)
        try:
            segmentation = segmenter.segment(sample.pixels)
        except BlindFrameError:
            segmentation = make_segmentation(np.zeros_like(sample.labels))
        camera = sample.stated_camera
        for sensors, depth, lidar in (
            ("depth", sample.depth_mm, None),
            ("none", None, None),
            ("lidar", None, sample.lidar),
        ):
            scan = find_obstacles(segmentation, camera, depth, lidar=lidar).scan
            for group in ("all", f"camera at {camera.position_m[2]} m", "ray-traced" if seed % 2 else "flat-shaded"):
                bounds[sensors, group] += [compute_pane_bounds(pane, scan) for pane in sample.panes]
    rows, is_met = [], True
    for (sensors, group), panes in sorted(bounds.items(), key=lambda item: (item[0][1] != "all", item[0])):
        near, far = np.array([pane for pane in panes if pane]).reshape(-1, 2).T
        rates = [np.mean(flags) for flags in (near > 1.1, near < 0.5, np.abs(near - 1) <= 0.1, far < 0.9)]
        if group == "all" and sensors in TARGETS:
            is_met &= all(rate <= target for rate, target in zip(rates, TARGETS[sensors], strict=False))
        medians = f"{np.median(near):.2f} to {np.median(far):.2f}"
        rows.append([sensors, group, f"{len(near)} of {len(panes)}", *(f"{rate:.1%}" for rate in rates), medians])
    print(f"model {segmenter.model.spec.name}; seeds {seeds.start} to {seeds.stop - 1}\n")
    header = ["range sensor", "scenes", "panes found", "over 10% too far", "under half the range", "within 10%"]
    print_table([*header, "far bound over 10% short", "median interval / range"], *rows)
    return is_met


def measure_ranges(ranges_m: tuple[float, ...]) -> None:
    errors = defaultdict(list)
    for seed, (make_scene, (height, camera), range_m) in enumerate(product(scenes.SCENES, CAMERAS.items(), ranges_m)):
        scene = make_scene(range_m)
        frame = RenderedFrame(scene.faces, camera)
        for has_depth, depth in (("yes", frame.render_depth_mm(**NOISE, seed=seed)), ("no", None)):
            scan = find_obstacles(frame.segmentation, camera, depth).scan
            foot = "in view" if find_floor_contact_beams(frame, scan).any() else "below the view"
            errors[has_depth, foot, height].append(compute_range_errors(frame, scan))
    rows = []
    for key in sorted(errors, reverse=True):
        beam_errors = np.concatenate(errors[key])
        marked = beam_errors[np.isfinite(beam_errors)]
        if marked.size:
            quantiles = [f"{error:+.1%}" for error in np.quantile(marked, [0.05, 0.5, 1])]
            rows.append([*key, str(beam_errors.size), *quantiles, str(beam_errors.size - marked.size)])
    print_table(["depth", "foot", "camera", "beams", "5th percentile", "median", "maximum", "unmarked"], *rows)


def measure_time(repeat_count: int) -> None:
    cv2.setNumThreads(1)
    camera, times_ms = CAMERAS["0.8 m"], defaultdict(list)
    for make_scene, range_m in product(scenes.SCENES, (0.75, 2, 4.5)):
        frame = RenderedFrame(make_scene(range_m).faces, camera)
        segmentation, depth = frame.segmentation, frame.render_depth_mm(**NOISE)
        obstacles = find_obstacles(segmentation, camera, depth)
        steps = {
            "panes and scan, with depth": (find_obstacles, segmentation, camera, depth),
            "panes and scan, no depth": (find_obstacles, segmentation, camera),
            "tracking": (GlassMemory().track_obstacles, obstacles, camera, Pose(0, 0, 0), 0),
            "repaired depth": (repair_depth, segmentation, camera, depth),
        }
        for name, (step, *arguments) in steps.items():
            durations_s = []
            for _ in range(repeat_count):
                start_s = time.thread_time()
                step(*arguments)
                durations_s.append(time.thread_time() - start_s)
            times_ms[name].append(1000 * np.median(durations_s))
    rows = [[name, f"{np.median(samples):.1f} ms", f"{max(samples):.1f} ms"] for name, samples in times_ms.items()]
    print_table(["640×480, CPU time on one thread", "median scene", "slowest scene"], *rows)


def measure_model(model_directory: str | None, device: str, ranges_m: tuple[float, ...]) -> None:
    segmenter, outcomes_by_group = clearpane.Segmenter(model_directory, device), defaultdict(lambda: defaultdict(list))
    scene_factories = [
        *scenes.SCENES,
        scenes.make_doorway_scene,
        scenes.make_doorway_scene,
        scenes.make_empty_frame_scene,
        scenes.make_empty_frame_scene,
    ]
    for seed, (make_scene, (height, camera), range_m) in enumerate(product(scene_factories, CAMERAS.items(), ranges_m)):
        scene = make_scene(range_m, seed)
        frame = RenderedFrame(scene.faces, camera)
        try:
            segmentation, is_blind = segmenter.segment(frame.render_color(seed)), False
        except BlindFrameError:
            # An empty mask misses every pane, and the barrier of a blind frame blocks a doorway.
            segmentation, is_blind = make_segmentation(np.zeros_like(frame.labels)), True
        stated_camera = camera.model_copy(update={"pitch_deg": camera.pitch_deg + (-1) ** (seed // 2)})
        for has_depth, depth in (("yes", frame.render_depth_mm(**NOISE, seed=seed)), ("no", None)):
            scan, outcomes = (
                find_obstacles(segmentation, stated_camera, depth).scan,
                outcomes_by_group[has_depth, height],
            )
            if scene.doorway:
                outcomes["blocked"].append(is_blind or "glass" in get_doorway_states(scene, scan))
            if find_glass_beams(frame, scan)[1].any():
                errors = compute_range_errors(frame, scan)
                marked = errors[np.isfinite(errors)]
                outcomes["missed"].append(marked.size < errors.size / 2)
                if not outcomes["missed"][-1]:
                    outcomes["far"].append(np.median(marked) > 0.1)
                    outcomes["near"].append(np.median(marked) < -0.1)
    categories = ("missed", "far", "near", "blocked")
    rows = [
        [*key, *(format_rate(outcomes_by_group[key][category]) for category in categories)]
        for key in sorted(outcomes_by_group, reverse=True)
    ]
    for label, depth_values in (("yes", {"yes"}), ("no", {"no"}), ("total", {"yes", "no"})):
        groups = [group for (has_depth, _), group in outcomes_by_group.items() if has_depth in depth_values]
        totals = ([outcome for group in groups for outcome in group[category]] for category in categories)
        rows.append([label, "both", *map(format_rate, totals)])
    print(f"model {segmenter.model.spec.name}; a pane is missed if under half of its beams are marked\n")
    print_table(["depth", "camera", "panes missed", "over 10% too far", "over 10% too near", "doorways blocked"], *rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--only", choices=["scenes", "ranges", "time", "model"])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--first-seed", type=int, default=10_000, help="of the 600 randomized scenes")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the rendered scenes between runs")
    options = parser.parse_args()
    if options.only in (None, "ranges"):
        measure_ranges(RANGES_M[::4] if options.quick else RANGES_M)
    if options.only in (None, "time"):
        measure_time(3 if options.quick else 30)
    if options.only in (None, "model"):
        measure_model(options.model, options.device, (3,) if options.quick else (1, 2, 3, 4.5))
    if options.only in (None, "scenes"):
        seeds = range(options.first_seed, options.first_seed + (6 if options.quick else 600))
        is_met = measure_scenes(clearpane.Segmenter(options.model, options.device), seeds, options.cache)
        if not (is_met or options.quick):
            sys.exit(f"a target is missed: {TARGETS}")


if __name__ == "__main__":
    main()
