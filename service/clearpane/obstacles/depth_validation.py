"""Checks a depth image's unit and the camera's extrinsics against the floor plane in that depth."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from clearpane.io.depth import convert_depth_to_meters
from clearpane.obstacles.floor import Floor
from clearpane.obstacles.level_view import LevelView
from clearpane.results.errors import BadDepthError
from clearpane.results.segmentation import Segmentation

_COLUMN_COUNT, _ROW_COUNT = 20, 20
_COLUMN_GAP, _ROW_GAP = 4, 2  # between the three samples of a plane hypothesis
_MIN_SUPPORT, _MIN_CONFIRMING_SUPPORT = 24, 8  # pairs of samples
_MAX_FLOOR_TILT_DEG = 50
_TILT_TOLERANCE_DEG, _MAX_RAMP_DEG = 2.5, 6
_HEIGHT_TOLERANCE, _MAX_HEIGHT_RATIO = 1.12, 1.3
_SLOPE_TOLERANCE = 0.15
_MIN_SCENE_DEPTH_M = 0.05
_UNITS_M = (0.0001, 0.000125, 0.0002, 0.00025, 0.0005, 0.001, 0.01)


class FloorMismatchError(BadDepthError):
    """The depth contradicts the floor that the camera's extrinsics imply. A drop-off can also cause this."""


class _FloorPlane(NamedTuple):
    normal: np.ndarray
    """The downward unit normal, as forward, left and up in the level view."""
    height_m: float
    support: int

    @property
    def tilt_deg(self) -> float:
        return math.degrees(math.acos(min(-self.normal[2], 1)))


def has_readings(depth: np.ndarray) -> bool:
    """Return whether decoded `depth` has at least one reading."""
    return any(convert_depth_to_meters(part).any() for part in (depth[::64, ::64], depth))


def validate_depth(view: LevelView, segmentation: Segmentation, depth: np.ndarray) -> tuple[Floor, list[str]]:
    """Compare `depth` outside the mask with the floor that `view.camera` implies.

    Returns:
        The measured floor if it is close to the stated one, else the stated one. And a warning for a mismatch that a
        ramp or a table can also cause, or for a pitch that cannot be checked.

    Raises:
        BadDepthError: The readings are too small for any scene.
        FloorMismatchError: The depth's unit, or the camera's height, pitch or roll, is wrong.
    """
    stride = len(depth) // 24 + 1
    readings_m = convert_depth_to_meters(depth[::stride, ::stride], view.camera.depth_scale)
    readings_m = readings_m[readings_m > 0]
    if np.count_nonzero(readings_m < _MIN_SCENE_DEPTH_M) > 0.95 * readings_m.size:
        raise BadDepthError(
            f"depth: the median reading is {np.median(readings_m):.3g} m, so the values are probably whole meters; "
            "send 16-bit millimeters or float meters"
        )
    rays, inverse_depth = _sample_below_horizon(view, segmentation, depth)
    hypotheses = _compute_hypotheses(rays, inverse_depth)
    is_near_stated = np.linalg.norm(hypotheses * view.height_m - (0, 0, -1), axis=1) < 0.3
    floor = _fit_floor(rays, inverse_depth, hypotheses[is_near_stated], 12)
    if floor and floor.support >= _MIN_CONFIRMING_SUPPORT and _is_stated_floor(view, floor):
        return Floor.from_measurement(floor.normal / floor.height_m), []
    floor = _fit_floor(rays, inverse_depth, hypotheses, 32)
    if floor and floor.support < _MIN_SUPPORT:
        floor = None
    if floor and _is_stated_floor(view, floor):
        return Floor.from_measurement(floor.normal / floor.height_m), []

    stated = Floor.from_extrinsics(view)
    is_valid = inverse_depth > 0
    is_underground = is_valid & (view.height_m * inverse_depth < -0.75 * rays[..., 2] - 0.05)
    underground_fraction = int(is_underground.sum()) / max(int(is_valid.sum()), 2 * _MIN_SUPPORT)
    if floor:
        message, is_error = _describe_mismatch(view, floor, depth, float(readings_m.max(initial=0)))
    elif underground_fraction > 0.15:
        message, is_error = (
            (
                f"depth: {underground_fraction:.0%} of the readings below the horizon are under the floor; "
                f"check camera.depth_scale ({view.camera.depth_scale:g} m per unit), position_m and pitch_deg"
            ),
            False,
        )
    elif view.camera.pitch_deg is None:
        return stated, ["camera.pitch_deg: not given, and the depth shows no floor to confirm that the camera is level"]
    else:
        return stated, []
    if is_error or underground_fraction > 0.4:
        raise FloorMismatchError(message)
    return stated, [message]


def _sample_below_horizon(
    view: LevelView, segmentation: Segmentation, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of rays and their inverse depth, with 0 in the mask: a lower story is visible through glass."""
    rays, row, column, depth_per_m = _get_sample_grid(view)
    foreground = segmentation.maps.foreground
    levels = foreground[row * foreground.shape[0] // depth.shape[0], column * foreground.shape[1] // depth.shape[1]]
    depth_m = convert_depth_to_meters(depth[row, column], view.camera.depth_scale)
    return rays, depth_per_m / np.where((depth_m > 0) & (levels < segmentation.min_foreground_level), depth_m, np.inf)


@lru_cache(maxsize=16)
def _get_sample_grid(view: LevelView) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the rays, their pixel rows and columns, and their optical depth per forward meter, 0 if not visible."""
    rays = np.ones((_COLUMN_COUNT, _ROW_COUNT, 3))
    top = min(view.y[-1], -0.02)
    rays[..., 1] = np.linspace(view.covered_x[0], view.covered_x[1], _COLUMN_COUNT)[:, None]
    rays[..., 2] = np.linspace(min(view.y[0] + view.y_step, top - 0.01), top, _ROW_COUNT)
    row, column, depth_per_m, is_visible = view.project_to_image(rays[..., 1], rays[..., 2])
    return rays, row, column, depth_per_m * is_visible


def _compute_hypotheses(rays: np.ndarray, inverse_depth: np.ndarray) -> np.ndarray:
    """Return the (n, 3) coefficients of the roughly horizontal planes through triples of nearby samples."""
    origin = np.s_[:-_COLUMN_GAP:3, :-_ROW_GAP]
    center, beside, above = (
        inverse_depth[origin],
        inverse_depth[_COLUMN_GAP::3, :-_ROW_GAP],
        inverse_depth[:-_COLUMN_GAP:3, _ROW_GAP:],
    )
    _, x_step, y_step = rays[_COLUMN_GAP, _ROW_GAP] - rays[0, 0]
    b, c = (beside - center) / max(x_step, 1e-6), (above - center) / y_step
    a = center - b * rays[origin][..., 1] - c * rays[origin][..., 2]
    is_horizontal = np.hypot(a, b) < -c * math.tan(math.radians(_MAX_FLOOR_TILT_DEG))
    return np.stack([a, b, c], axis=-1)[is_horizontal & (center * beside * above > 0)]


def _fit_floor(
    rays: np.ndarray, inverse_depth: np.ndarray, hypotheses: np.ndarray, max_count: int
) -> _FloorPlane | None:
    """Return the least-squares refinement of the best supported of up to `max_count` hypotheses."""
    if not len(hypotheses):
        return None
    flat_rays, step = rays.reshape(-1, 3), inverse_depth[:, :-_ROW_GAP] - inverse_depth[:, _ROW_GAP:]
    tolerance = np.where(inverse_depth > 0, 0.02 * inverse_depth + 0.01 * inverse_depth[inverse_depth > 0].mean(), -1)

    def find_inlier_pairs(planes: np.ndarray) -> np.ndarray:
        """A wall crosses any horizontal plane, so an inlier counts only where the depth has the plane's slope."""
        predicted = (planes @ flat_rays.T).reshape(-1, *inverse_depth.shape)
        is_inlier = np.abs(predicted - inverse_depth) < tolerance
        predicted_step = predicted[:, :1, :1] - predicted[:, :1, _ROW_GAP, None]
        has_slope = np.abs(step - predicted_step) < _SLOPE_TOLERANCE * predicted_step
        return is_inlier[..., :-_ROW_GAP] & is_inlier[..., _ROW_GAP:] & has_slope

    candidates = find_inlier_pairs(hypotheses[:: len(hypotheses) // max_count + 1])
    pairs = candidates[candidates.sum(axis=(1, 2)).argmax()]
    for _ in range(2):
        inliers = np.zeros(inverse_depth.shape, bool)
        inliers[:, :-_ROW_GAP] = pairs
        inliers[:, _ROW_GAP:] |= pairs
        weighted = flat_rays.T * inliers.ravel()
        plane = cv2.solve(weighted @ flat_rays, weighted @ inverse_depth.reshape(-1, 1), None, cv2.DECOMP_SVD)[
            1
        ].ravel()
        pairs = find_inlier_pairs(plane)[0]
    norm = float(np.linalg.norm(plane))
    if -plane[2] <= norm * math.cos(math.radians(_MAX_FLOOR_TILT_DEG)):
        return None
    return _FloorPlane(plane / norm, 1 / norm, int(pairs.sum()))


def _has_stated_height(view: LevelView, floor: _FloorPlane) -> bool:
    return 1 / _HEIGHT_TOLERANCE < floor.height_m / view.height_m < _HEIGHT_TOLERANCE


def _is_stated_floor(view: LevelView, floor: _FloorPlane) -> bool:
    return floor.tilt_deg < _TILT_TOLERANCE_DEG and _has_stated_height(view, floor)


def _describe_mismatch(view: LevelView, floor: _FloorPlane, depth: np.ndarray, max_m: float) -> tuple[str, bool]:
    """Return the likely cause of the mismatch, and whether it is an error rather than a possible ramp or table."""
    camera, ratio = view.camera, floor.height_m / view.height_m
    if floor.tilt_deg >= _MAX_RAMP_DEG or _has_stated_height(view, floor):
        right, down, forward = floor.normal @ camera.model_copy(update={"yaw_deg": 0}).rotation
        pitch_deg, roll_deg = math.degrees(math.asin(forward)), math.degrees(math.atan2(right, down))
        stated = "no pitch_deg" if camera.pitch_deg is None else f"pitch_deg {camera.pitch_deg:g}"
        message = (
            f"depth: its floor gives camera.pitch_deg {pitch_deg:.1f} and roll_deg {roll_deg:.1f} at a height of "
            f"{floor.height_m:.2f} m, but the camera has {stated} and roll_deg {camera.roll_deg:g} at "
            f"{view.height_m:g} m; correct the extrinsics"
        )
        is_too_steep = floor.tilt_deg >= _MAX_RAMP_DEG and _has_stated_height(view, floor)
        return message, camera.pitch_deg is None or is_too_steep

    unit_m = camera.depth_scale / ratio
    likely_unit_m = min(_UNITS_M, key=lambda known_m: abs(math.log(known_m / unit_m)))
    is_known_unit = abs(math.log(likely_unit_m / unit_m)) < math.log(_HEIGHT_TOLERANCE)
    if depth.dtype != np.uint16:
        fix = "check that the float values are meters"
    elif is_known_unit:
        fix = f"set camera.depth_scale to {likely_unit_m:g} if that is the unit in meters"
    else:
        fix = f"check camera.depth_scale ({camera.depth_scale:g} m per unit)"
    message = (
        f"depth: its floor is {floor.height_m:.2f} m below the camera, but the height in camera.position_m is "
        f"{view.height_m:g} m; {fix}, or correct the height"
    )
    # A higher plane can be a table top, unless the whole scene is too small by the same factor.
    is_error = ratio > _MAX_HEIGHT_RATIO or (ratio < 0.3 and max_m < 12 * ratio)
    return message + (", unless that plane is a table top" if ratio < 1 and not is_error else ""), is_error
