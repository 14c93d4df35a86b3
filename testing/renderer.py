"""A small ray tracer that renders a scene of rectangles to a ground-truth mask, a depth image and a color image."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from clearpane.obstacles import Pose
from clearpane.results.camera import Camera
from clearpane.results.lidar import LidarScan
from clearpane.results.segmentation import ProbabilityMaps, Segmentation

CLASSES = ("background", "glass", "mirror")
_NOISE = np.random.default_rng(0).random((64, 64, 3), np.float32)


@dataclass(frozen=True)
class Face:
    """A rectangle: a corner and its two sides."""

    corner: tuple
    along: tuple
    up: tuple
    material: str
    color: tuple = (0.8, 0.8, 0.8)

    @property
    def is_pane(self):
        return self.material in CLASSES

    @cached_property
    def axes(self):
        """A matrix from an offset to fractions of `along` and `up`, and to the distance from the plane."""
        along, up = np.array(self.along, np.float32), np.array(self.up, np.float32)
        normal = np.cross(along, up)
        return np.array([along / (along @ along), up / (up @ up), normal / np.linalg.norm(normal)])


def make_camera(height_m=0.8, width=640, forward_m=0.0, left_m=0.0, **angles_deg):
    height, focal = width * 3 // 4, width * 525 / 640
    center = {"cx": (width - 1) / 2, "cy": (height - 1) / 2}
    angles_deg.setdefault("pitch_deg", 0)
    position_m = (forward_m, left_m, height_m)
    return Camera(width=width, height=height, fx=focal, fy=focal, position_m=position_m, **center, **angles_deg)


def make_segmentation(labels, floor=None):
    """Return the `Segmentation` of a perfect model for the class id map `labels` and the boolean map `floor`."""
    by_class = np.stack([labels == 1, labels == 2]).astype(np.uint8) * 255
    maps = ProbabilityMaps(
        by_class.max(axis=0), by_class, np.zeros_like(labels), None if floor is None else floor * np.uint8(255)
    )
    return Segmentation(labels.shape[1], labels.shape[0], "truth", CLASSES, 0.5, maps)


class RenderedFrame:
    """One camera's view of a scene, from a robot's pose in it."""

    def __init__(self, faces, camera, pose=None):
        self.faces, self.camera, self.pose = faces, camera, pose or Pose(0, 0, 0)
        cos, sin = math.cos(self.pose.yaw_rad), math.sin(self.pose.yaw_rad)
        yaw_rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        self._camera_position = (yaw_rotation @ camera.position_m + (*self.pose[:2], 0)).astype(np.float32)
        self._rotation = yaw_rotation @ camera.rotation
        u, v = np.meshgrid(np.arange(camera.width, dtype=np.float32), np.arange(camera.height, dtype=np.float32))
        optical = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)])
        self._rays = np.tensordot(self._rotation.astype(np.float32), optical, 1)
        self._solid_m, self._solid = _trace_rays(faces, self._camera_position, self._rays, False, self._get_face_window)
        self._pane_m, self._pane = _trace_rays(faces, self._camera_position, self._rays, True, self._get_face_window)
        class_ids = np.array([CLASSES.index(face.material) if face.is_pane else 0 for face in faces], np.uint8)
        self.labels = class_ids[self._pane] * (self._pane_m < self._solid_m)

    @property
    def segmentation(self):
        return make_segmentation(self.labels, self.floor)

    @cached_property
    def floor(self):
        """Where the first surface is the floor. A face that lies on it, such as a door track, counts as floor."""
        is_floor = np.array([not face.up[2] and abs(face.corner[2]) < 0.01 for face in self.faces])
        return is_floor[self._solid] & np.isfinite(self._solid_m) & (self.labels == 0)

    @property
    def visible_pane_indices(self):
        """The index in `faces` of the pane at each pixel, or −1."""
        return np.where(self.labels > 0, self._pane, -1)

    @property
    def ground_truth_depth_m(self):
        return np.minimum(self._pane_m, self._solid_m)

    def render_depth_mm(self, noise=0.0, holes=0.0, seed=0):
        """Simulate a depth camera, which sees through glass and into mirrors. The noise sigma is `noise` × depth²."""
        depth_m, mirrored = self._solid_m.copy(), self.labels == 2
        if mirrored.any():
            start, rays = self._reflect_rays(mirrored, self._pane_m, self._pane)
            depth_m[mirrored] = self._pane_m[mirrored] + _trace_rays(self.faces, start, rays, False)[0]
        depth_m[depth_m > 12] = 0
        rng = np.random.default_rng(seed)
        if noise:
            # A stereo matcher's errors are spatially correlated.
            depth_m += noise * depth_m**2 * self._make_noise_patches(rng.standard_normal, 3)
        if holes:
            depth_m[self._make_noise_patches(rng.random, 6) < holes] = 0
        return np.rint(depth_m * 1000).astype(np.uint16)

    def render_lidar(self, height_m=0.18, noise_m=0.01, seed=0):
        """Simulate a 360° lidar at the robot's origin. It sees through glass, and gets no return from a mirror."""
        angles = np.radians(np.arange(-180, 180, 0.5)) + self.pose.yaw_rad
        rays = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)]).astype(np.float32)
        start, mirrors = np.float32([*self.pose[:2], height_m]), [f for f in self.faces if f.material == "mirror"]
        ranges_m = _trace_rays(self.faces, start, rays, False)[0]
        ranges_m[_trace_rays(mirrors, start, rays, True)[0] < ranges_m] = np.inf
        ranges_m += np.random.default_rng(seed).normal(0, noise_m, len(angles))
        return LidarScan(angle_min=-math.pi, angle_increment=math.radians(0.5), ranges=ranges_m.tolist(), range_max=12)

    def render_color(self, seed=0):
        """Render textured faces, a glossy floor, and panes with tint, haze and Fresnel reflections."""
        rng = np.random.default_rng(seed)
        image = _shade_points(
            self.faces, self._camera_position[:, None, None] + self._rays * self._solid_m, self._solid
        )
        floor = np.array([face.material == "floor" for face in self.faces])[self._solid]
        image += (0.22 * floor)[..., None] * (self._render_reflection(floor, self._solid_m, self._solid, 2.5) - image)
        if (pane := self.labels > 0).any():
            normals = np.array([face.axes[2] for face in self.faces])[self._pane]
            facing = np.abs(np.einsum("hwi,ihw->hw", normals, self._rays)) / np.linalg.norm(self._rays, axis=0)
            reflectance = np.where(self.labels == 2, 0.92, rng.uniform(0.08, 0.2) + 0.8 * (1 - facing) ** 5)[..., None]
            transmitted = image * np.float32([0.8, 0.9, 0.87]) + 0.01
            reflected = self._render_reflection(pane, self._pane_m, self._pane, 0.6)
            image = np.where(pane[..., None], transmitted * (1 - reflectance) + reflected * reflectance, image)
        image += 0.08 * cv2.GaussianBlur(np.maximum(image - 1, 0), (0, 0), 6)  # lamps bloom
        image = cv2.GaussianBlur(np.clip(image * rng.uniform(0.8, 1.2), 0, 1) ** (1 / 2.2), (0, 0), 0.7)
        return np.clip(255 * image + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8)

    def compute_ground_truth_ranges_m(self, angles, robot_height_m=1.5, solid=False):
        """Return the range from the robot's origin to blocking glass (or `solid` faces) at each angle, or inf."""
        return self.cast_beams(angles, robot_height_m, solid)[0]

    def cast_beams(self, angles, robot_height_m=1.5, solid=False):
        """Return the result of `compute_ground_truth_ranges_m`, and the index in `faces` that each beam hits."""
        world = angles + self.pose.yaw_rad
        rays = np.stack([np.cos(world), np.sin(world), np.zeros_like(world)]).astype(np.float32)
        upright = {i: face for i, face in enumerate(self.faces) if face.up[2] and face.corner[2] < robot_height_m}
        on_plan = [Face((*face.corner[:2], -1), face.along, (0, 0, 2), face.material) for face in upright.values()]
        ranges_m, hits = _trace_rays(on_plan, np.float32([*self.pose[:2], 0]), rays, not solid)
        return ranges_m, np.array([*upright, -1])[hits]

    def _make_noise_patches(self, sample_noise, side):
        height, width = self.labels.shape
        return cv2.resize(sample_noise((height // side, width // side), np.float32), (width, height), None, 0, 0, 0)

    def _get_face_window(self, face):
        """Return the image slices that bound the projection of `face`."""
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ [face.along, face.up] + face.corner
        x, y, z = ((corners - self._camera_position) @ self._rotation).T
        if z.min() <= 0.01:
            return np.s_[:, :] if z.max() > 0 else np.s_[:0, :0]
        u, v = self.camera.fx * x / z + self.camera.cx, self.camera.fy * y / z + self.camera.cy
        return tuple(slice(max(int(side.min()) - 1, 0), max(int(side.max()) + 2, 0)) for side in (v, u))

    def _reflect_rays(self, mask, distance_m, face_ids):
        rays, normals = self._rays[:, mask], np.array([face.axes[2] for face in self.faces])[face_ids[mask]].T
        reflected = rays - 2 * (rays * normals).sum(axis=0) * normals
        return self._camera_position[:, None] + rays * distance_m[mask] + 0.002 * reflected, reflected

    def _render_reflection(self, mask, distance_m, face_ids, blur_px):
        """Render the reflections inside `mask` at half resolution."""
        sampled_mask = np.zeros_like(mask)
        sampled_mask[::2, ::2] = mask[::2, ::2]
        start, rays = self._reflect_rays(sampled_mask, distance_m, face_ids)
        hit_distance_m, hit = _trace_rays(self.faces, start, rays, False)
        half_resolution = np.ones((*mask[::2, ::2].shape, 4), np.float32) * mask[::2, ::2, None]
        half_resolution[mask[::2, ::2], :3] = _shade_points(
            self.faces, start + rays * np.minimum(hit_distance_m, 50), hit
        )
        full_resolution = cv2.resize(cv2.GaussianBlur(half_resolution, (0, 0), blur_px), mask.shape[::-1])
        return full_resolution[..., :3] / np.maximum(full_resolution[..., 3:], 1e-3)


def _trace_rays(faces, start, rays, panes, get_window=lambda face: np.s_[:,]):
    """Return the distance to, and index of, the nearest pane or solid face for each of the (3, ...) `rays`."""
    nearest, face_ids = np.full(rays.shape[1:], np.inf, np.float32), np.zeros(rays.shape[1:], np.intp)
    for index, face in enumerate(faces):
        if face.is_pane != panes or not nearest[part := get_window(face)].size:
            continue
        offset = face.axes @ (start.T - np.float32(face.corner)).T
        along, up, normal_component = np.tensordot(face.axes, rays[(slice(None), *part)], 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = -offset[2] / normal_component
            inside = (
                np.maximum(np.abs(offset[0] + distance * along - 0.5), np.abs(offset[1] + distance * up - 0.5))
                <= 0.5001
            )
        hit = inside & (distance > 0) & (distance < nearest[part])
        np.copyto(nearest[part], distance, where=hit)
        np.copyto(face_ids[part], index, where=hit)
    return nearest, face_ids


def _shade_points(faces, points, face_ids):
    """Return the linear RGB color at the (3, ...) `points`."""
    colors = np.zeros((*face_ids.shape, 3), np.float32)
    for index in np.flatnonzero(np.bincount(face_ids.ravel())):
        face, mask = faces[index], face_ids == index
        positions = np.nan_to_num(points[:, mask], posinf=0, neginf=0)
        sides_m = np.linalg.norm([face.along, face.up], axis=1)[:, None]
        s, t = face.axes[:2] @ (positions.T - np.float32(face.corner)).T * sides_m
        color = _compute_texture(face, s, t, index)
        if face.material not in ("ceiling", "sign", "daylight"):
            lamp_gain = 1 + 0.18 * np.cos(positions[0] * math.pi) * np.cos(positions[1] * math.pi)  # under the lamps
            to_edge_m = np.minimum(np.minimum(s, sides_m[0] - s), np.minimum(t, sides_m[1] - t))
            corners = 1 - 0.35 * np.exp(-np.abs(to_edge_m) / (0.06 * sides_m.min()))
            color = color * (lamp_gain * corners * (0.55 + 0.3 * abs(face.axes[2] @ (0.7, 0.2, 0.9))))[:, None]
        colors[mask] = color
    return colors


def _compute_texture(face, s, t, noise_offset):
    def sample_noise(across, upward):
        return _NOISE[(np.floor(across).astype(int) + 7 * noise_offset) % 64, np.floor(upward).astype(int) % 64]

    color = np.float32(face.color) * (0.95 + 0.1 * sample_noise(s * 40, t * 40)[:, :1])
    if face.material == "floor":
        joint = np.minimum(s % 0.6, t % 0.6) < 0.008
        return color * (0.88 + 0.12 * sample_noise(s / 0.6, t / 0.6)[:, :1]) * (1 - 0.5 * joint)[:, None]
    if face.material == "ceiling":
        lamp = np.hypot(s % 2 - 1, t % 2 - 1) < 0.13
        return np.where(lamp[:, None], 9, color * (0.6 - 0.2 * (np.minimum(s % 0.6, t % 0.6) < 0.02))[:, None])
    if face.material == "shelves":
        item, level = sample_noise(s / 0.13, t / 0.4), t % 0.4
        is_item = (level < 0.15 + 0.2 * item[:, 0]) & (s % 0.13 < 0.11)
        label = (np.abs(level - 0.12) < 0.025)[:, None]
        item_color = np.where(label, 0.8, 0.6 * item[:, ::-1] ** 2 + 0.3 * item[:, 1:2] ** 2)
        return np.where(
            (level < 0.035)[:, None], color, np.where(is_item[:, None], item_color, color * (0.9 - 2 * level[:, None]))
        )
    if face.material == "sign":
        letters = (
            (np.abs(t / face.up[2] - 0.5) < 0.22) & (s % 0.15 < 0.11) & (sample_noise(s * 27, t * 30)[:, 0] > 0.35)
        )
        return np.where(letters[:, None], 1.5, color)
    if face.material == "daylight":
        bars = np.minimum(s % 0.7, t % 0.8) < 0.05
        return np.where(bars[:, None], 0.05, np.float32([0.9, 1, 1.15]) * (0.6 + 0.7 * t[:, None]))
    if face.material == "wood":
        return color * (0.7 + 0.5 * sample_noise(s * 60, t * 1.5)[:, :1])
    return color
