"""Detects a corner that points at the camera from the orientation of its two posts."""

import math

import numpy as np

from clearpane.obstacles.column_evidence import SAME_SURFACE_RATIO
from clearpane.obstacles.floor import Floor
from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.outlines import Outline

_HEIGHT_FRACTIONS = np.linspace(0.05, 0.95, 32)
_OFFSETS_PX = np.arange(-12, 41, 2)[:, None]  # pixels outside the edge; a mask may cover part of its post
_MIN_READING_COUNT = 100
_MIN_FACE_ANGLE_RAD, _MAX_FACE_ANGLE_RAD = math.radians(12), math.radians(60)  # relative to the line through both posts


def fit_convex_corner(
    view: LevelView, outline: Outline, flat_line: np.ndarray, depth: np.ndarray, floor: Floor
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Return the lines of the right and left post faces and their intersection's x, if it is in front of `flat_line`.

    An intersection behind `flat_line` is ignored: a flat pane in a splayed opening gives the same readings, and is the
    nearer estimate.
    """
    halves = []
    *edges, y = outline.get_side_points(view, _HEIGHT_FRACTIONS)
    for outward, columns in zip((-1, 1), edges, strict=True):
        x = outline.x[columns] + outward * view.pixel_size * _OFFSETS_PX
        face = _fit_post_face(view, flat_line, depth, floor, x, y)
        if face is None:
            return None
        if not _MIN_FACE_ANGLE_RAD < np.angle(complex(*flat_line) / complex(*face)) * outward < _MAX_FACE_ANGLE_RAD:
            return None
        halves.append(face)
    right, left = halves
    corner_x = float((left[0] - right[0]) / (right[1] - left[1]))
    return (right, left, corner_x) if outline.x[1] < corner_x < outline.x[-2] else None


def _fit_post_face(
    view: LevelView, flat_line: np.ndarray, depth: np.ndarray, floor: Floor, x: np.ndarray, y: np.ndarray
) -> np.ndarray | None:
    """Return the line of the readings near `flat_line` along these rays, or None if they are not planar."""
    x, y = np.broadcast_arrays(x, y)
    inverse_depth, expected = view.read_inverse_depth(depth, x, y), flat_line[0] + flat_line[1] * x
    post = (
        (inverse_depth > SAME_SURFACE_RATIO * expected)
        & (SAME_SURFACE_RATIO * inverse_depth < expected)
        & floor.is_above(x, y, inverse_depth)
    )
    if np.count_nonzero(post) < _MIN_READING_COUNT:
        return None
    rays, inverse_depth = np.column_stack([np.ones_like(x[post]), x[post], y[post]]), inverse_depth[post]
    coefficients = np.linalg.lstsq(rays, inverse_depth, rcond=None)[0]
    residual_std = np.std(rays @ coefficients - inverse_depth)
    # Reject a round or box post (large residual), and a thin or distant one (slope uncertainty over 3°).
    across = x[post] - np.polyval(np.polyfit(y[post], x[post], 1), y[post])
    if (
        residual_std > 0.004 + 0.003 * inverse_depth.mean()
        or residual_std > 0.05 * inverse_depth.mean() * np.linalg.norm(across)
    ):
        return None
    return coefficients[:2]
