"""Reduces the mask, the floor map, depth and lidar to a few inverse depths for each column of the level view."""

import cmath
import math
from dataclasses import dataclass

import cv2
import numpy as np

from clearpane.obstacles.floor import Floor, find_floor_line
from clearpane.obstacles.level_view import DEPTH_ROW_STRIDE, LevelView
from clearpane.obstacles.outlines import Outline
from clearpane.results.lidar import LidarScan
from clearpane.results.obstacles import RangingMethod

SAME_SURFACE_RATIO = 0.88  # readings within this ratio belong to one surface
EDGE_ERROR_PX = 2.0  # of the mask and of the floor map
_EDGE_ROW_OFFSETS = np.array([-1, 0, 1, 2, 3])[:, None]  # outward; a mask can cover part of its frame
_BACKGROUND_FRACTIONS = np.linspace(0.15, 0.85, 5)[:, None]
_MAX_SOLID_HEIGHT_M = 2.4  # excludes the ceiling
_MIN_POST_HEIGHT_M = 0.95
_FLOOR_BLUR_COLUMN_COUNT = 3
_POST_KERNEL = np.ones((11, 1), np.uint8)
_UNKNOWN = 1e6
_MIN_LIDAR_HEIGHT_M = 0.12
_MIN_CALIBRATION_COLUMN_COUNT = 12


@dataclass(frozen=True, eq=False)
class Sensors:
    """What one frame has besides its mask."""

    floor: Floor
    floor_map: np.ndarray | None = None
    depth: np.ndarray | None = None
    lidar: LidarScan | None = None


@dataclass(frozen=True, eq=False)
class ColumnEvidence:
    """One value for each column of the view, about its lowest pane. An inverse depth is 0 where it is unknown."""

    floor: Floor
    floor_error: float
    """The uncertainty of an inverse depth that comes from the floor."""
    has_glass: np.ndarray
    is_truncated: np.ndarray
    """Whether the image border cuts the pane's bottom edge."""
    bottom: np.ndarray
    top: np.ndarray
    """The y of the pane's edges."""
    mask_foot: np.ndarray
    """The inverse depth at which the ray through the mask's bottom edge meets the floor: a far bound of the pane."""
    floor_line: np.ndarray
    """The inverse depth at which the floor ends below the pane."""
    edge_solids: np.ndarray
    """2×N: the inverse depth of the solid surface at the pane's bottom edge, and at its top edge."""
    nearest_solid: np.ndarray
    """The inverse depth of the nearest solid surface at any height, whether or not the column has glass."""
    is_tall: np.ndarray
    """Whether depth shows that `nearest_solid` is taller than furniture, as a post or a wall is."""
    background: np.ndarray
    """The inverse depth of what the depth camera sees through the pane."""
    solid_source: RangingMethod
    """The sensor that `nearest_solid` comes from."""


def collect_evidence(
    view: LevelView, outlines: list[Outline], sensors: Sensors, rail_height_m: float | None
) -> ColumnEvidence:
    """Measure each column. `outlines` must be ordered lowest first."""
    (bottom, top), (is_truncated, has_glass) = np.zeros((2, len(view.x))), np.zeros((2, len(view.x)), bool)
    for outline in reversed(outlines):
        columns = outline.window[0]
        bottom[columns], top[columns] = outline.bottom, outline.top
        is_truncated[columns], has_glass[columns] = outline.is_truncated, True
    floor, has_bottom = sensors.floor, has_glass & ~is_truncated

    edge_solids, (nearest_solid, background) = np.zeros((2, 2, len(view.x)))
    is_tall = np.zeros(len(view.x), bool)
    solid_source: RangingMethod = "floor"
    if sensors.lidar is not None:
        nearest_solid, solid_source = _project_lidar(view, sensors.lidar), "lidar"
    if sensors.depth is not None:
        edge_solids, depth_solid, is_tall, background = _sample_depth(view, sensors.depth, floor, bottom, top)
        nearest_solid, solid_source = np.maximum(nearest_solid, depth_solid), "depth"

    if sensors.floor_map is None:
        floor_y = np.where(has_bottom & (edge_solids[0] == 0), bottom, np.nan)
    else:
        # Floor that the model marks inside the mask is behind the pane.
        floor_y = find_floor_line(view, sensors.floor_map, np.where(has_glass, bottom, 0))
        floor_y[is_truncated] = np.nan
        if solid_source == "lidar":
            floor = _calibrate_floor(view, floor, floor_y, nearest_solid * ~has_glass)
    floor_line = np.fmax(floor.compute_inverse_depth(view.x, floor_y), 0)
    if solid_source == "floor":
        # Beside a pane, the floor ends at walls and posts. Right at its side, that line is only the map's blur.
        kernel = np.ones((2 * _FLOOR_BLUR_COLUMN_COUNT + 1, 1), np.uint8)
        nearest_solid = floor_line * (cv2.dilate(has_glass.view(np.uint8)[:, None], kernel).ravel() == 0)

    mask_foot = np.maximum(floor.compute_inverse_depth(view.x, bottom), 0) * has_glass
    if solid_source == "lidar":
        # A beam that is higher than the pane's bottom edge has passed through the pane.
        has_passed = mask_foot >= nearest_solid * (1 - _MIN_LIDAR_HEIGHT_M / floor.height_m)
        background = np.maximum(nearest_solid, 1 / _UNKNOWN) * has_passed
    if rail_height_m is not None and rail_height_m < 0.9 * floor.height_m:
        floor_line = np.maximum(floor_line, has_bottom * mask_foot / (1 - rail_height_m / floor.height_m))
    return ColumnEvidence(
        floor,
        (floor.error_rad + EDGE_ERROR_PX * view.pixel_size) / floor.height_m,
        has_glass,
        is_truncated,
        bottom,
        top,
        mask_foot,
        floor_line * has_glass,
        edge_solids * has_glass,
        nearest_solid,
        is_tall,
        _erode_background(background * has_glass) * has_glass,
        solid_source,
    )


def _erode_background(background: np.ndarray) -> np.ndarray:
    """Replace each reading with the farthest one nearby, since a mask often covers its posts."""
    farthest = cv2.erode(np.where(background > 0, background, _UNKNOWN)[:, None], _POST_KERNEL).ravel()
    return np.where(farthest < _UNKNOWN, farthest, 0)


def _sample_depth(
    view: LevelView, depth: np.ndarray, floor: Floor, bottom: np.ndarray, top: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the `edge_solids`, `nearest_solid`, `is_tall` and `background` of `ColumnEvidence`."""
    readings = view.warp_inverse_depth(depth)
    x, y = view.x.astype(np.float32)[:, None], view.y[::DEPTH_ROW_STRIDE].astype(np.float32)
    solids = readings * floor.is_above(x, y, readings)

    offsets, last_row = np.arange(len(x)) * len(y), len(y) - 1
    bottom_rows, top_rows = (np.array([bottom, top]) - view.y[0]) / (DEPTH_ROW_STRIDE * view.y_step) + 0.5
    edge_rows = np.array([bottom_rows - _EDGE_ROW_OFFSETS, top_rows + _EDGE_ROW_OFFSETS]).astype(np.intp)
    edge_readings = solids.take(offsets + np.minimum(np.maximum(edge_rows, 0), last_row))
    # At the image border, only what is seen through the pane remains.
    outer_rows = DEPTH_ROW_STRIDE * edge_rows[:, 2]
    is_in_image = (outer_rows >= view.lowest_rows) & (outer_rows <= view.highest_rows)
    edge_solids = _average_nearest(edge_readings, edge_readings.max(axis=1))[0] * is_in_image

    inner_rows = (bottom_rows + _BACKGROUND_FRACTIONS * (top_rows - bottom_rows)).astype(np.intp)
    inner_readings = readings.take(offsets + np.minimum(np.maximum(inner_rows, 0), last_row))
    background = np.sort(inner_readings, axis=0)[len(inner_rows) // 2]

    solids = cv2.transpose(solids * (y < (_MAX_SOLID_HEIGHT_M - floor.height_m) * solids))
    # The minimum of two rows rejects isolated readings.
    nearest = np.minimum(solids[1:], solids[:-1]).max(axis=0)
    nearest, counts = _average_nearest(solids, nearest)
    is_tall = (counts * (DEPTH_ROW_STRIDE * view.y_step) > _MIN_POST_HEIGHT_M * nearest) | (2 * counts > len(y))
    return edge_solids, nearest, is_tall, background


def _average_nearest(readings: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and count of the readings within noise of `nearest`, since a maximum is biased."""
    nearest = nearest[..., None, :]
    is_same = (np.abs(readings - nearest) < 0.02 * nearest + 0.014).astype(np.float32)
    counts = is_same.sum(axis=-2)
    return (readings * is_same).sum(axis=-2) / np.maximum(counts, 1), counts


def _project_lidar(view: LevelView, lidar: LidarScan) -> np.ndarray:
    """Return the inverse depth of the nearest return in each column."""
    camera = view.camera
    points = (lidar.to_points_m() - complex(*camera.position_m[:2])) * cmath.exp(-1j * math.radians(camera.yaw_deg))
    points = points[points.real > 0.05]
    columns = (points.imag / points.real - view.x[0]) / view.x_step
    # A beam is wider than a column, so it fills both adjacent ones.
    columns = np.concatenate([np.floor(columns), np.ceil(columns)]).clip(-1, len(view.x)).astype(np.intp)
    nearest = np.zeros(len(view.x) + 1)
    np.maximum.at(nearest, columns, np.tile(1 / points.real, 2))
    return nearest[:-1]


def _calibrate_floor(view: LevelView, floor: Floor, floor_y: np.ndarray, lidar: np.ndarray) -> Floor:
    """Correct the stated pitch with the columns in which the floor ends at a lidar return."""
    residuals = lidar - floor.compute_inverse_depth(view.x, floor_y)
    residuals = residuals[(lidar > 0) & (np.abs(residuals) < 1.6 * floor.error_rad / floor.height_m)]
    if len(residuals) < _MIN_CALIBRATION_COLUMN_COUNT:
        return floor
    return Floor.from_measurement(np.add(floor.coefficients, (np.median(residuals), 0, 0)))
