"""Randomized doorways for drives, and what a camera sees of them from any pose. A seed determines everything."""

import cmath
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clearpane.obstacles import Pose
from clearpane_export.data import rendered
from clearpane_export.data.rendered.room import Room
from clearpane_export.data.rendered.scene import Camera as TracerCamera
from clearpane_export.data.rendered.tracer import trace_scene
from testing import traced_scenes
from testing.renderer import RenderedFrame, make_camera
from testing.scenes import CEILING_M, SceneBuilder, make_box, make_vertical_face

DOOR_X_M, DOOR_HALF_WIDTH_M = 2.0, 0.45
_MOUNTS = ((0.3, 0), (0.8, 10), (1.2, 15))  # height in meters, and pitch in degrees
_RANDOM_STREAM = 7002  # distinct from the streams that training draws from
_FOOT_HEIGHTS_M = {"floor": (0, 0), "kick plate": (0.05, 0.3), "gap": (0.01, 0.15), "sill": (0.3, 0.9)}
_PITCH_ERROR_DEG, _PITCH_NOISE_DEG = 1.0, 0.2
_BAY_COUNT = 5


class Part(NamedTuple):
    """A box in the doorway's plane. `material` is glass, mirror, frame or wall."""

    y_m: tuple[float, float]
    height_m: tuple[float, float]
    material: str
    depth_m: float = 0.04


class DriveScene:
    """A wall at x = `DOOR_X_M` with a 0.9 m opening at y = 0, and a straight path through that opening.

    An odd seed is drawn by the training ray tracer, and an even one by `RenderedFrame`. The wall's design comes from
    this module for both. The camera's true pitch is 1° from the stated one, and shakes by 0.2° in each frame.

    Attributes:
        camera: The stated camera.
        length_m: The distance along the path from its start to the wall.
    """

    def __init__(self, seed, is_closed, width=640):
        self._key = [_RANDOM_STREAM, seed, is_closed]
        self._rng = rng = np.random.default_rng(self._key)
        self.is_closed, self.renderer = is_closed, "traced" if seed % 2 else "plain"
        height_m, pitch_deg = _MOUNTS[seed % len(_MOUNTS)]
        self.camera = make_camera(height_m, width, forward_m=0.15, pitch_deg=pitch_deg)
        self._true_pitch_deg = pitch_deg + _PITCH_ERROR_DEG * rng.choice([-1, 1])
        self.length_m = rng.uniform(2.5, 4.5)
        self.heading_rad = math.radians(rng.triangular(-1, 0, 1) * (40 if is_closed else 20))
        self._start = complex(DOOR_X_M, rng.uniform(-0.05, 0.05)) - cmath.rect(self.length_m, self.heading_rad)
        self.description, self._parts = self._sample_parts()

    def get_pose(self, traveled_m):
        """Return the true pose on the path. The heading wobbles by 1°."""
        position = self._start + cmath.rect(traveled_m, self.heading_rad)
        return Pose(position.real, position.imag, self.heading_rad + math.radians(1) * math.sin(5 * traveled_m))

    def render_view(self, traveled_m, variant=0, with_color=True):
        """Return the `RenderedFrame` and its RGB image, or None for the image. `variant` selects the noise."""
        rng, pose = np.random.default_rng([*self._key, round(100 * traveled_m), variant]), self.get_pose(traveled_m)
        camera = self.camera.model_copy(update={"pitch_deg": self._true_pitch_deg + rng.normal(0, _PITCH_NOISE_DEG)})
        if self.renderer == "plain":
            frame = RenderedFrame(self._plain_faces, camera, pose)
            # This seed also selects the exposure and the reflectance, which must not change during a drive.
            return frame, frame.render_color(self._key[1]) if with_color else None
        scene, faces = self._traced_scene
        frame = RenderedFrame(faces, camera, pose._replace(x_m=pose.x_m - DOOR_X_M))
        if not with_color:
            return frame, None
        position = complex(pose.x_m - DOOR_X_M, pose.y_m) + cmath.rect(camera.position_m[0], pose.yaw_rad)
        tracer_camera = TracerCamera(
            (-position.imag, camera.position_m[2], position.real),
            -pose.yaw_rad,
            -math.radians(camera.pitch_deg),
            0,
            2 * math.atan(camera.width / 2 / camera.fx),
        )
        radiance = trace_scene(scene, tracer_camera, (camera.height, camera.width))[0][:1]
        exposure = 0.25 / float(np.sqrt(np.minimum(radiance, 3)).mean()) ** 2
        return frame, rendered._simulate_sensor(radiance, exposure, rng)[0]

    def _sample_parts(self):
        rng, parts = self._rng, []
        post_m = rng.uniform(0.03, 0.1) if rng.random() < 0.7 else 0
        top_m, door_top_m, has_glass_sides = rng.uniform(2.3, 2.5), rng.uniform(2, 2.2), rng.random() < 0.75

        def add_pane(y_m, foot, bottom_m, top_m, material="glass"):
            parts.append(Part(y_m, (bottom_m, top_m), material))
            if foot in ("kick plate", "sill"):
                parts.append(Part(y_m, (0, bottom_m), "wall" if foot == "sill" else "frame"))

        def sample_foot(probabilities):
            foot = str(rng.choice(list(_FOOT_HEIGHTS_M), p=probabilities))
            return foot, rng.uniform(*_FOOT_HEIGHTS_M[foot])

        side_foot, bay_m = sample_foot([0.4, 0.35, 0.1, 0.15]), rng.uniform(0.8, 1.8)
        for sign in (-1, 1):
            edges_m = DOOR_HALF_WIDTH_M + bay_m * np.arange(_BAY_COUNT * has_glass_sides + 1)
            for edge_m in edges_m:
                if post_m:
                    parts.append(Part((sign * edge_m, sign * (edge_m + post_m)), (0, top_m), "frame", 0.06))
                if edge_m < edges_m[-1]:
                    add_pane((sign * (edge_m + post_m), sign * (edge_m + bay_m)), *side_foot, top_m)
            parts.append(Part((sign * (edges_m[-1] + post_m), sign * 12), (0, top_m), "wall"))
        door_y_m = (-DOOR_HALF_WIDTH_M, DOOR_HALF_WIDTH_M)
        parts.append(Part((-12, 12), (top_m, 4.2), "wall"))
        parts.append(Part(door_y_m, (door_top_m, door_top_m + max(post_m, 0.02)), "frame"))
        parts.append(Part(door_y_m, (door_top_m + max(post_m, 0.02), top_m), "glass" if has_glass_sides else "wall"))
        description = f"{'framed' if post_m else 'frameless'}, {side_foot[0] if has_glass_sides else 'solid'} sides"
        if self.is_closed:
            foot, bottom_m = sample_foot([0.4, 0.3, 0.2, 0.1])
            material = "mirror" if foot != "gap" and rng.random() < 0.1 else "glass"
            add_pane(door_y_m, foot, bottom_m, door_top_m, material)
            if material == "glass" and foot != "sill" and rng.random() < 0.6:
                parts.append(Part((0.33, 0.355), (0.8, 1.4), "frame", 0.1))
            description += f", {material} on {foot} {bottom_m:.2f} m"
        return description, parts

    @cached_property
    def _plain_faces(self):
        builder = SceneBuilder(DOOR_X_M, int(self._rng.integers(10**6, 10**9)))
        for y_m, (bottom_m, top_m), material, depth_m in self._parts:
            right_m, left_m = sorted(y_m)
            color = builder.metal_color if material == "frame" else builder.paint_color
            if material == "frame":
                box = DOOR_X_M - depth_m / 2, (right_m + left_m) / 2, depth_m, left_m - right_m, bottom_m, top_m
                builder.faces += make_box(*box, "paint", color)
            else:
                ends, heights_m = ((DOOR_X_M, right_m), (DOOR_X_M, left_m)), (bottom_m, min(top_m, CEILING_M))
                builder.faces.append(make_vertical_face(*ends, *heights_m, material.replace("wall", "paint"), color))
        return builder.faces

    @cached_property
    def _traced_scene(self):
        """The tracer's scene, whose wall is at z = 0, and the same scene as faces."""
        rng, start = self._rng, self._start - DOOR_X_M
        backdrop = RenderedFrame(SceneBuilder(2, int(rng.integers(10**6))).faces, make_camera(1.2, 160)).render_color()
        room = Room(lambda: backdrop, rng)
        while not (room.min_z < start.real - 0.8 and room.min_x + 0.8 < -start.imag < room.max_x - 0.8):
            room = Room(lambda: backdrop, rng)
        scene, path = room.scene, np.linspace(start, cmath.rect(1, self.heading_rad), 20)

        def is_kept(box):
            """Reject furniture on the path, and cutouts, whose transparent texels have no counterpart among faces."""
            x, y, z, half_x, half_y, half_z = box[:6]
            is_furniture = 0 <= y - half_y < 2 and max(half_x, half_z) <= 0.7
            return half_z > 0.0001 and not (is_furniture and np.abs(path - complex(z, -x)).min() < 1.2)

        kept = [pair for pair in zip(scene.boxes, scene.materials, strict=True) if is_kept(pair[0])]
        scene.boxes, scene.materials = map(list, zip(*kept, strict=True))
        for y_m, (bottom_m, top_m), material, depth_m in self._parts:
            x_m = np.clip(np.negative(y_m), room.min_x, room.max_x).tolist()
            half_depth_m = 0.001 if material in ("glass", "mirror") else depth_m / 2
            if x_m[0] != x_m[1]:
                heights_m = bottom_m, min(top_m, room.height)
                scene.add_box(x_m, heights_m, (-half_depth_m, half_depth_m), getattr(room, material))
        viewpoint = -start.imag, self.camera.position_m[2], start.real
        return scene, [
            face
            for box, material in zip(scene.boxes, scene.materials, strict=True)
            for face in traced_scenes._convert_box(box, traced_scenes._MATERIALS[material[-2]], viewpoint)
        ]
