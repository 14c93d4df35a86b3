"""Randomized scenes for measuring ranges. A seed determines the scene, the camera and all noise."""

from dataclasses import dataclass

import numpy as np

from clearpane.results.camera import Camera
from clearpane.results.lidar import LidarScan
from testing.renderer import RenderedFrame, make_camera
from testing.scan_metrics import PaneBeams, find_pane_beams
from testing.scenes import CEILING_M, POST_M, SceneBuilder, make_box, make_corner_scene
from testing.traced_scenes import trace_random_scene

CAMERAS = (make_camera(0.3), make_camera(0.8, pitch_deg=10), make_camera(1.2, pitch_deg=15))
_RANDOM_STREAM = 7001  # distinct from the streams that training draws from
_LAYOUT_PROBABILITIES = {"opening": 0.35, "glass wall": 0.25, "mirror": 0.1, "freestanding": 0.1, "balustrade": 0.1}
_LAYOUT_PROBABILITIES["corner"] = 0.1
_FOOT_PROBABILITIES = {"floor": 0.35, "kick plate": 0.25, "sill": 0.2, "gap": 0.2}
_FOOT_HEIGHTS_M = {"floor": (0, 0), "kick plate": (0.05, 0.3), "sill": (0.3, 1.0), "gap": (0.01, 0.15)}


@dataclass(frozen=True)
class RangingSample:
    """The sensor data and the ground truth of one scene."""

    description: str
    pixels: np.ndarray
    depth_mm: np.ndarray
    lidar: LidarScan
    stated_camera: Camera
    """The true camera with its pitch 1° wrong."""
    labels: np.ndarray
    floor: np.ndarray
    panes: list[PaneBeams]


def render_sample(seed: int) -> RangingSample:
    """Render a scene at 1 to 5 m: by the training ray tracer for an odd `seed`, else from `make_random_faces`."""
    rng, camera = np.random.default_rng([_RANDOM_STREAM, seed]), CAMERAS[seed % len(CAMERAS)]
    range_m = rng.uniform(1, 5)
    if seed % 2:
        description, frame, pixels = trace_random_scene(range_m, camera, rng)
    else:
        description, faces = make_random_faces(range_m, rng)
        frame = RenderedFrame(faces, camera)
        pixels = frame.render_color(seed)
    return RangingSample(
        description,
        pixels,
        frame.render_depth_mm(0.004, 0.15, seed),
        frame.render_lidar(seed=seed),
        camera.model_copy(update={"pitch_deg": camera.pitch_deg + float(rng.choice([-1, 1]))}),
        frame.labels,
        frame.floor,
        find_pane_beams(frame),
    )


def make_random_faces(range_m, rng):
    """Return a description and the faces of a random layout, foot, frame, angle and occluder."""
    layout, foot = (
        str(rng.choice(list(table), p=list(table.values()))) for table in (_LAYOUT_PROBABILITIES, _FOOT_PROBABILITIES)
    )
    seed, is_framed = int(rng.integers(10**6, 10**9)), rng.random() < 0.65
    if layout == "corner":
        return layout, make_corner_scene(range_m, seed, inward=rng.random() < 0.5).faces
    builder = SceneBuilder(range_m, seed, rng.triangular(-50, 0, 50))
    if layout == "balustrade" and foot == "sill":
        foot = "gap"
    if layout == "mirror" and foot == "gap":
        foot = "sill"
    bottom_m, width_m, center_m = (
        rng.uniform(*_FOOT_HEIGHTS_M[foot]),
        rng.uniform(0.7, 2),
        rng.normal(0, 0.12 * range_m),
    )
    top_m = rng.uniform(0.95, 1.2) if layout == "balustrade" else rng.uniform(2, 2.7)
    post_m, material = POST_M if is_framed else 0.01, "mirror" if layout == "mirror" else "glass"
    bay_count = 7 if layout in ("glass wall", "balustrade") else 1
    edges_m = center_m + (width_m + post_m) * (np.arange(bay_count + 1) - bay_count / 2)
    for start_m in edges_m[:-1]:
        builder.add_pane(start_m + post_m / 2, start_m + post_m / 2 + width_m, bottom_m, top_m, material, frame=False)
    first_m, last_m = edges_m[0] + post_m / 2, edges_m[-1] - post_m / 2
    if is_framed:
        for edge_m in edges_m:
            builder.add_bar(edge_m - post_m / 2, edge_m + post_m / 2, 0, top_m)
    if is_framed or layout == "balustrade":
        builder.add_bar(edges_m[0], edges_m[-1], top_m, top_m + POST_M)
    if foot == "kick plate":
        builder.add_bar(first_m, last_m, 0, bottom_m)
    elif foot == "sill":
        builder.add_wall(first_m, last_m, 0, bottom_m)
    elif foot == "floor" and rng.random() < 0.5:
        builder.add_floor_track(first_m, last_m)
    if layout in ("opening", "mirror", "glass wall"):
        builder.add_wall(-12, first_m - is_framed * POST_M)
        builder.add_wall(last_m + is_framed * POST_M, 12)
        builder.add_wall(first_m - POST_M, last_m + POST_M, top_m + is_framed * POST_M, CEILING_M)
    if layout in ("opening", "freestanding") and foot != "sill" and rng.random() < 0.6:
        builder.add_handle(center_m + 0.4 * width_m)
    x_m, y_m = range_m * rng.uniform(0.6, 0.85), range_m * rng.uniform(-0.3, 0.3)
    occluder = str(rng.choice(["none", "person", "box"], p=[0.76, 0.12, 0.12]))
    if occluder == "person":
        builder.add_person(x_m, y_m)
    elif occluder == "box":
        builder.faces += make_box(
            x_m, y_m, 0.15, rng.uniform(0.3, 0.7), 0, rng.uniform(0.2, 0.8), "wood", (0.4, 0.2, 0.1)
        )
    return f"{layout}, {'framed' if is_framed else 'frameless'}, {foot} {bottom_m:.2f} m", builder.faces
