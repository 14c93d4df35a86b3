"""Scenes from the training ray tracer, converted to faces so that `RenderedFrame` gives their depth and ranges."""

import math

import numpy as np

from clearpane.obstacles import Pose
from clearpane_export.data import rendered
from clearpane_export.data.rendered.partition import Partition
from clearpane_export.data.rendered.room import Room
from clearpane_export.data.rendered.scene import BOTH_VIEWS, FIRST_VIEW, SECOND_VIEW, Camera, Surface
from clearpane_export.data.rendered.tracer import trace_scene
from testing.renderer import Face, RenderedFrame, make_camera
from testing.scenes import SceneBuilder

_MATERIALS = {Surface.OTHER: "paint", Surface.GLASS: "glass", Surface.MIRROR: "mirror", Surface.FLOOR: "floor"}
_CUTOUT_HALF_DEPTH_M = 0.0001


def trace_random_scene(range_m, camera, rng):
    """Return a description, the `RenderedFrame` and the ray-traced image of a partition that is `range_m` away."""
    backdrop = RenderedFrame(SceneBuilder(2, int(rng.integers(10**6))).faces, make_camera(1.2, 160)).render_color()
    while True:
        room = Room(lambda: backdrop, rng)
        partition, scene = Partition(room), room.scene
        view = FIRST_VIEW if partition.style in ("single_pane", "doorway") or rng.random() < 0.7 else SECOND_VIEW
        # A cutout's transparent texels have no counterpart among faces.
        kept = [
            (box, (*material[:-1], BOTH_VIEWS))
            for box, material in zip(scene.boxes, scene.materials, strict=True)
            if int(material[-1]) & view and box[5] > _CUTOUT_HALF_DEPTH_M
        ]
        scene.boxes, scene.materials = map(list, zip(*kept, strict=True))
        x = float(np.clip(range_m * math.tan(rng.triangular(-0.8, 0, 0.8)), room.min_x + 0.5, room.max_x - 0.5))
        position, yaw_rad = (x, camera.position_m[2], -range_m), math.atan2(-x, range_m) + rng.normal(0, 0.15)
        fov_rad = 2 * math.atan(camera.width / 2 / camera.fx)
        tracer_camera = Camera(position, yaw_rad, -math.radians(camera.pitch_deg), 0, fov_rad)
        if range_m < -room.min_z - 0.6 and not rendered._is_inside_box(scene, tracer_camera):
            break
    radiance = trace_scene(scene, tracer_camera, (camera.height, camera.width))[0][:1]
    exposure = rng.uniform(0.15, 0.35) / float(np.sqrt(np.minimum(radiance, 3)).mean()) ** 2
    faces = [face for box, material in kept for face in _convert_box(box, _MATERIALS[material[-2]], position)]
    frame = RenderedFrame(faces, camera, Pose(-range_m, -x, -yaw_rad))
    description = f"traced {partition.style}, {'framed' if partition.is_framed else 'frameless'}"
    return description, frame, rendered._simulate_sensor(radiance, exposure, rng)[0]


def _convert_box(box, material, camera_position):
    """Yield the faces of a tracer box in the robot's axes. A small box has only those that the camera faces."""
    x, y, z, half_x, half_y, half_z, cosine, sine = box
    center, viewpoint = np.array([z, -x, y]), np.array(camera_position)[[2, 0, 1]] * (1, -1, 1)
    across, through, up = half_x * np.array([sine, -cosine, 0]), half_z * np.array([cosine, sine, 0]), (0, 0, half_y)
    sides = [(through, across, np.array(up)), (across, through, np.array(up)), (np.array(up), across, through)]
    is_pane = material in ("glass", "mirror")
    for normal, first, second in sides[: 1 if is_pane else 3]:
        for outward in (normal, -normal):
            is_large = not is_pane and np.linalg.norm(np.cross(first, second)) > 1
            if is_large or (viewpoint - center - outward) @ outward > 0:
                corner = center + outward - first - second
                yield Face(tuple(corner), tuple(2 * first), tuple(2 * second), material)
