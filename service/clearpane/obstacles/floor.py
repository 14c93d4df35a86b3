"""The floor plane in the level view, and the line along which the visible floor ends."""

import math
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.level_view import LevelView, interpolate_crossing

_STATED_ERROR_RAD, _MEASURED_ERROR_RAD = math.radians(1), math.radians(0.2)
_MIN_FLOOR_LEVEL = 180  # 70%: where the model is unsure, the floor ends nearer
_MIN_SOLID_HEIGHT_M = 0.03


class Floor(NamedTuple):
    """A plane whose `coefficients` times a ray (1, x, y) give the inverse depth."""

    coefficients: tuple[float, float, float]
    error_rad: float
    """The uncertainty of its tilt."""

    @classmethod
    def from_extrinsics(cls, view: LevelView) -> "Floor":
        """Return the floor that the camera's stated height and angles imply."""
        return cls((0, 0, -1 / view.height_m), _STATED_ERROR_RAD)

    @classmethod
    def from_measurement(cls, coefficients: np.ndarray) -> "Floor":
        """Return a floor that was fitted to depth or lidar readings."""
        a, b, c = coefficients.tolist()
        return cls((a, b, c), _MEASURED_ERROR_RAD)

    @property
    def height_m(self) -> float:
        """The camera's height above the plane."""
        return -1 / self.coefficients[2]

    def compute_inverse_depth(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the inverse depth at which the rays (1, x, y) meet the floor. It is negative above the horizon."""
        a, b, c = self.coefficients
        return (a + b * x) + c * y

    def is_above(self, x: np.ndarray, y: np.ndarray, inverse_depth: np.ndarray) -> np.ndarray:
        """Return whether each reading is higher than the floor by more than the errors of both."""
        height_m = self.height_m
        margin = 2 * self.error_rad / height_m + 0.012  # three sigmas of a depth camera's noise
        return inverse_depth * (1 - _MIN_SOLID_HEIGHT_M / height_m) > self.compute_inverse_depth(x, y) + margin


def find_floor_line(view: LevelView, floor_map: np.ndarray, max_y: np.ndarray) -> np.ndarray:
    """Return, for each column, the y at which the highest floor below `max_y` ends, or NaN if it does not end."""
    row_count = max(int(np.searchsorted(view.y, 0)), 2)
    levels = view.warp_to_grid(floor_map, row_count)
    is_floor = (levels >= _MIN_FLOOR_LEVEL) & (view.y[:row_count] < max_y[:, None])
    rows = row_count - 1 - is_floor[:, ::-1].argmax(axis=1)
    columns = np.arange(len(rows))
    inside, outside = levels[columns, rows], levels[columns, np.minimum(rows + 1, row_count - 1)]
    y = view.y[rows] + view.y_step * interpolate_crossing(inside, outside, _MIN_FLOOR_LEVEL)
    # In the outer columns of a pitched camera, the floor ends at the image border.
    return np.where(is_floor[columns, rows] & (rows < view.highest_rows), y, np.nan)
