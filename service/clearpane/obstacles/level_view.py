"""The image reprojected to a virtual camera at the same position with zero pitch and roll.

A ray is (1, x, y): one meter forward, x to the left and y up. A column of the view is one bearing, and the horizon is
y = 0. A plane has three coefficients whose dot product with a ray is the inverse depth: 1 / forward distance.
"""

import math
from functools import cached_property, lru_cache

import cv2
import numpy as np

from clearpane.io.depth import convert_depth_to_meters
from clearpane.results.camera import Camera

_MAX_COLUMNS, _MAX_ROWS = 320, 360
DEPTH_ROW_STRIDE = 2
_TOO_CLOSE_M = 0.1  # the depth that ranging assumes for −inf
_MIN_FORWARD = 0.3  # bounds the grid when the corner rays of a steep camera point straight down


class LevelView:
    """A grid of rays, indexed [column, row], from right to left and from the bottom up."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.height_m = camera.position_m[2]
        self.pixel_size = max(1, math.sqrt(camera.width * camera.height / (640 * 480))) / camera.fy
        """The size in x and y of a pixel, with a larger image counted as 640×480."""
        level = camera.model_copy(update={"yaw_deg": 0})
        self.to_image = camera.matrix @ level.rotation.T

        right, bottom = camera.width - 1, camera.height - 1
        corners = level.compute_rays(np.array([0, right, 0, right]), np.array([0, 0, bottom, bottom]))
        x, y = corners[:, 1:].T / np.maximum(corners[:, 0], _MIN_FORWARD)
        self.x, self.x_step = _make_axis(x, 3 * self.pixel_size, _MAX_COLUMNS)
        self.y, self.y_step = _make_axis(y, 2 * self.pixel_size, _MAX_ROWS)
        self._grid_to_image = self.to_image @ [[0, 0, 1], [0, self.x_step, self.x[0]], [self.y_step, 0, self.y[0]]]
        self.in_image = self._warp_image(np.full((480, 640), 255, np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        # The outermost columns of a pitched or rolled camera cover only a corner of the image.
        visible_row_counts = np.count_nonzero(self.in_image, axis=1)
        self.lowest_rows = self.in_image.argmax(axis=1)
        self.highest_rows = self.lowest_rows + visible_row_counts - 1
        self.covered_x = self.x[visible_row_counts >= visible_row_counts.max() / 2][[0, -1]]
        """The right and left x of the sector in which an empty mask means a clear beam."""

    def warp_to_grid(self, image: np.ndarray, row_count: int | None = None) -> np.ndarray:
        """Resample a uint8 image-aligned map of any scale onto the lowest `row_count` rows, with 0 outside it."""
        return self._warp_image(image, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE, row_count) & self.in_image[:, :row_count]

    def warp_inverse_depth(self, depth: np.ndarray) -> np.ndarray:
        """Return the float32 inverse depth that decoded `depth` has in every `DEPTH_ROW_STRIDE`th row, or 0."""
        matrix, flags = self._grid_to_image * (DEPTH_ROW_STRIDE, 1, 1), cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        readings = cv2.warpPerspective(depth, matrix, self._depth_per_m.shape[::-1], None, flags)
        return self._invert_depth(readings, self._depth_per_m)

    def read_inverse_depth(self, depth: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the inverse depth that decoded `depth` has along the rays (1, x, y), with 0 for no reading."""
        row, column, depth_per_m, is_visible = self.project_to_image(x, y)
        return self._invert_depth(depth[row, column], depth_per_m * is_visible)

    def warp_to_image(self, inverse_depth: np.ndarray, max_side_px: int) -> np.ndarray:
        """Resample the grid's `inverse_depth` to inverse optical depth in an image of at most `max_side_px`."""
        full_size = np.array([self.camera.width, self.camera.height])
        width, height = np.ceil(full_size * min(max_side_px / full_size.max(), 1)).astype(int).tolist()
        scaling = self._compute_scaling(width, height)
        warped = cv2.warpPerspective(
            inverse_depth, scaling @ self._grid_to_image, (width, height), None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE
        )
        per_column, per_row, offset = np.linalg.inv(scaling @ self.to_image)[0].tolist()
        column, row = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
        return warped * (per_column * column + offset + per_row * row)

    def project_to_image(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each ray's pixel row and column, optical depth per forward meter, and whether it is in the image."""
        u, v, depth = (a + b * x + c * y for a, b, c in self.to_image.tolist())
        scale = 1 / np.maximum(depth, 1e-6)
        column, row = np.floor(u * scale + 0.5), np.floor(v * scale + 0.5)
        is_visible = (
            (column >= 0) & (column < self.camera.width) & (row >= 0) & (row < self.camera.height) & (depth > 0)
        )
        return (row * is_visible).astype(np.intp), (column * is_visible).astype(np.intp), depth, is_visible

    def project_to_ground(self, x: np.ndarray, forward_m: np.ndarray) -> np.ndarray:
        """Return the (n, 2) points in the robot frame that are `forward_m` along the view columns `x`."""
        yaw = math.radians(self.camera.yaw_deg)
        points = forward_m * (1 + 1j * x) * complex(math.cos(yaw), math.sin(yaw)) + complex(*self.camera.position_m[:2])
        return points.view(np.float64).reshape(-1, 2)

    @cached_property
    def _depth_per_m(self) -> np.ndarray:
        a, b, c = self.to_image[2]
        return np.maximum(a + b * self.x[:, None] + c * self.y[::DEPTH_ROW_STRIDE], 0).astype(np.float32)

    def _invert_depth(self, readings: np.ndarray, depth_per_m: np.ndarray) -> np.ndarray:
        depth_m = convert_depth_to_meters(readings, self.camera.depth_scale)
        return depth_per_m * (depth_m != 0) / np.maximum(depth_m, _TOO_CLOSE_M)

    def _compute_scaling(self, width: int, height: int) -> np.ndarray:
        """Return the matrix from the camera's pixels to those of its image at another size."""
        sx, sy = width / self.camera.width, height / self.camera.height
        return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])

    def _warp_image(
        self, image: np.ndarray, interpolation: int, border: int, row_count: int | None = None
    ) -> np.ndarray:
        matrix = self._compute_scaling(image.shape[1], image.shape[0]) @ self._grid_to_image
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, matrix, (row_count or len(self.y), len(self.x)), None, flags, border)


@lru_cache(maxsize=16)
def get_level_view(camera: Camera) -> LevelView:
    """Return the cached `LevelView` of `camera`. Most cameras have fixed extrinsics."""
    return LevelView(camera)


def interpolate_crossing(inside: np.ndarray, outside: np.ndarray, level: int) -> np.ndarray:
    """Return the fraction of a cell from the uint8 levels `inside` to `outside` at which they cross `level`."""
    inside = inside.astype(np.float64)
    return np.minimum((inside - (level - 0.5)) / np.maximum(inside - outside, 1), 1).clip(0)


def _make_axis(values: np.ndarray, step: float, max_count: int) -> tuple[np.ndarray, float]:
    axis = np.linspace(values.min(), values.max(), int(np.clip(np.ptp(values) / step + 1.5, 8, max_count)))
    return axis, float(axis[1] - axis[0])


def is_direction_in_view(camera: Camera, directions: np.ndarray | complex) -> np.ndarray:
    """Return whether each of `directions` (x + iy from `camera`, on the robot's axes) is within its horizontal view."""
    right_rad, left_rad = np.arctan(get_level_view(camera).covered_x)
    bearings_rad = np.angle(directions * np.exp(-1j * np.radians(camera.yaw_deg)))
    return (right_rad <= bearings_rad) & (bearings_rad <= left_rad)
