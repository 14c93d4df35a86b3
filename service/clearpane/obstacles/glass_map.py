"""A persistent map of fixed glass, accumulated from each frame's scan and pose."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import cv2
import numpy as np

from clearpane.obstacles.frame_timing import MAX_FRAME_INTERVAL_S, MIN_CLOCK_JUMP_S
from clearpane.obstacles.glass_map_evidence import compute_bounding_window, integrate_scan
from clearpane.obstacles.glass_map_loop_closure import IDENTITY, JumpDetector, transform_pose
from clearpane.obstacles.glass_map_tiles import TILE_CELLS, TileGrid, Window
from clearpane.obstacles.memory import Pose
from clearpane.results.errors import BadParameterError, TooLargeError
from clearpane.results.obstacles import Scan

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
"""The cell values of `nav_msgs/OccupancyGrid`."""

DEFAULT_HALF_LIFE_S = 72 * 3600.0

_MIN_GLASS_S = 0.6  # more than one frame can give
_DECAY_STEPS_PER_HALF_LIFE = 1000
_MIN_DOOR_WEIGHT = 0.5
_DOOR_HALF_WIDTH_M = 0.45
_MAX_DRIVEN_STEP_M = 1.0  # a longer step between frames is a gap or an odometry reset, not a known path
_MAX_GRID_CELL_COUNT = 200_000_000
_RENDER_BLOCK_CELLS = 4 * TILE_CELLS


class OccupancyGrid(NamedTuple):
    """The fields of `nav_msgs/OccupancyGrid`.

    Attributes:
        data: int8 `UNKNOWN`, `FREE` or `OCCUPIED`. Row 0 has the lowest y, so `data.ravel()` is the message's data.
        doors: Which of the free cells are doors.
        origin_m: The map position of the outer corner of cell (0, 0).
        resolution_m: The side of a cell.
    """

    data: np.ndarray
    doors: np.ndarray
    origin_m: tuple[float, float]
    resolution_m: float

    def compute_cell_centers_m(self, mask: np.ndarray) -> np.ndarray:
        """Return the N×2 map positions of the cells in `mask`."""
        return (np.argwhere(mask)[:, ::-1] + 0.5) * self.resolution_m + self.origin_m


class GlassMap:
    """Accumulates where glass is fixed, and where it is a door. Not thread-safe.

    Args:
        frame_id: The name of the map's coordinate frame.
        resolution_m: The side of a cell, from 0.02 to 0.2.
        half_life_s: The half-life of all evidence, in operating time: it does not pass between sessions.

    Attributes:
        cells: The evidence.

    Raises:
        BadParameterError: `resolution_m` or `half_life_s` is out of range.
    """

    def __init__(
        self, frame_id: str = "map", *, resolution_m: float = 0.05, half_life_s: float = DEFAULT_HALF_LIFE_S
    ) -> None:
        if not (0.02 <= resolution_m <= 0.2 and half_life_s > 0):
            raise BadParameterError(
                f"resolution_m must be from 0.02 to 0.2 and half_life_s positive, got {resolution_m} and {half_life_s}"
            )
        self.frame_id, self.resolution_m, self.half_life_s = frame_id, resolution_m, half_life_s
        self.cells, self._jump_detector = TileGrid(), JumpDetector()
        self._stamps_by_camera: dict[Hashable, float] = {}
        self._stamp_s, self._undecayed_s = -math.inf, 0.0
        self._position: complex | None = None

    def update(
        self,
        scan: Scan | None,
        pose: Pose,
        stamp_s: float,
        *,
        odometry_to_map: Pose = IDENTITY,
        camera: Hashable = None,
        visible_ranges_m: np.ndarray | None = None,
    ) -> None:
        """Add one frame.

        Args:
            scan: The frame's own scan, not the tracked one. None, for an unusable frame, records only the path.
            pose: The robot's pose in the odometry frame at `stamp_s`.
            stamp_s: The frame's capture time.
            odometry_to_map: The pose of the odometry frame in the map frame, without interpolation across a jump.
            camera: Identifies the camera. A frame's weight is the time since that camera's previous frame.
            visible_ranges_m: The result of `compute_visible_ranges_m`, if the frame has depth.

        Raises:
            BadParameterError: A pose or `stamp_s` is not finite. The map is unchanged.
        """
        if not all(map(math.isfinite, (*pose, *odometry_to_map, stamp_s))):
            raise BadParameterError(
                f"pose, odometry_to_map and stamp_s must be finite, got {pose}, {odometry_to_map} and {stamp_s}"
            )
        previous_stamp_s = self._stamps_by_camera.get(camera, stamp_s)
        if stamp_s < previous_stamp_s - MIN_CLOCK_JUMP_S:
            self._stamp_s, self._position, self._stamps_by_camera = -math.inf, None, {}
        elif stamp_s < previous_stamp_s:
            return
        self._stamps_by_camera[camera] = stamp_s
        if stamp_s >= self._stamp_s:  # another camera's frame can be older, and must not move the robot backward
            self._advance_robot(pose, odometry_to_map, stamp_s - self._stamp_s)
            self._decay_evidence(min(stamp_s - self._stamp_s, MAX_FRAME_INTERVAL_S))
            self._stamp_s = stamp_s
        if scan is not None and (duration_s := min(stamp_s - previous_stamp_s, MAX_FRAME_INTERVAL_S)) > 0:
            map_pose, odometer_m = transform_pose(odometry_to_map, pose), self._jump_detector.odometer_m
            integrate_scan(self.cells, self.resolution_m, scan, map_pose, duration_s, odometer_m, visible_ranges_m)

    def to_occupancy_grid(self, window: Window | None = None) -> OccupancyGrid:
        """Return the keepout mask: fixed glass is occupied, and doors and cells with no glass are free.

        Args:
            window: The cells to return. None selects all that have evidence.

        Raises:
            TooLargeError: The evidence spans over 200 million cells.
        """
        if window is None:
            keys = np.array(list(self.cells.tiles) or [(0, 0)]) * TILE_CELLS
            window = Window(*keys.min(axis=0).tolist(), *(np.ptp(keys, axis=0) + TILE_CELLS).tolist())
        if window.row_count * window.column_count > _MAX_GRID_CELL_COUNT:
            raise TooLargeError(
                f"the glass map spans {window.column_count}×{window.row_count} cells, over {_MAX_GRID_CELL_COUNT}; "
                "check the odometry and the localization for outliers"
            )
        data, doors = np.empty(window[2:], np.int8), np.empty(window[2:], bool)
        for row in range(0, window.row_count, _RENDER_BLOCK_CELLS):
            for column in range(0, window.column_count, _RENDER_BLOCK_CELLS):
                block = np.s_[row : row + _RENDER_BLOCK_CELLS, column : column + _RENDER_BLOCK_CELLS]
                block_window = Window(window.row + row, window.column + column, *data[block].shape)
                data[block], doors[block] = self._classify_cells(block_window)
        origin_m = round(window.column * self.resolution_m, 6), round(window.row * self.resolution_m, 6)
        return OccupancyGrid(data, doors, origin_m, self.resolution_m)

    def _classify_cells(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        radius = round(_DOOR_HALF_WIDTH_M / self.resolution_m)
        cells = self.cells.read_window(
            Window(window.row - radius, window.column - radius, *(count + 2 * radius for count in window[2:]))
        )
        is_glass, is_driven = cells["glass_s"] >= _MIN_GLASS_S, cells["driven_weight"] >= _MIN_DOOR_WEIGHT
        kernel = np.ones((3, 3), np.uint8)
        # The path is a line, so a crossing opens a door's width of the connected glass.
        crossed = (is_glass & is_driven).view(np.uint8)
        if crossed.any():
            disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
            reachable = (cv2.dilate(crossed, disk) > 0) & is_glass
            for _ in range(radius):
                crossed = ((cv2.dilate(crossed, kernel) > 0) & reachable).view(np.uint8)
        # Requiring one viewpoint separates a change of the scene from a view in which the model misses the pane.
        has_changed = (cells["glass_views"] & cells["open_views"]) != 0
        is_door = crossed.view(bool) | ((cv2.dilate(has_changed.view(np.uint8), kernel) > 0) & is_glass) | has_changed
        data = np.full(cells.shape, UNKNOWN, np.int8)
        data[is_door | is_driven | (cells["open_weight"] > 0)] = FREE
        data[is_glass & ~is_door] = OCCUPIED
        inner = np.s_[radius:-radius, radius:-radius]
        return data[inner], is_door[inner]

    def _advance_robot(self, pose: Pose, odometry_to_map: Pose, elapsed_s: float) -> None:
        if jump := self._jump_detector.update(pose, odometry_to_map, elapsed_s):
            jump.move_evidence(self.cells, self.resolution_m)
        # The step is taken in the odometry frame, so that a jump is not a path through a wall.
        previous, self._position = self._position, complex(*pose[:2])
        if previous is None or not 0 < abs(self._position - previous) <= _MAX_DRIVEN_STEP_M:
            return
        start, end = (
            complex(*transform_pose(odometry_to_map, Pose(position.real, position.imag, 0))[:2])
            for position in (previous, self._position)
        )
        points = np.linspace(start, end, 2 + int(2 * abs(end - start) / self.resolution_m))
        window = compute_bounding_window(points, self.resolution_m)
        cells, is_driven = self.cells.read_window(window), np.zeros(window[2:], bool)
        rows, columns = (np.floor(axis / self.resolution_m).astype(np.int64) for axis in (points.imag, points.real))
        is_driven[rows - window.row, columns - window.column] = True
        cells["driven_odometer_m"][is_driven & (cells["driven_weight"] == 0)] = self._jump_detector.odometer_m
        cells["driven_weight"][is_driven] = 1
        self.cells.write_window(window, cells)

    def _decay_evidence(self, elapsed_s: float) -> None:
        self._undecayed_s += elapsed_s
        if self._undecayed_s < self.half_life_s / _DECAY_STEPS_PER_HALF_LIFE:
            return
        factor, self._undecayed_s = 0.5 ** (self._undecayed_s / self.half_life_s), 0.0
        for tile in self.cells.tiles.values():
            for name in ("glass_s", "open_weight", "driven_weight"):
                tile[name] *= factor
            is_expired = tile["open_weight"] < _MIN_DOOR_WEIGHT
            tile["open_weight"][is_expired], tile["open_views"][is_expired] = 0, 0
