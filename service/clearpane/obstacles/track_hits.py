"""Converts a frame's glass beams to hits for the tracker, and relates each hit to its pane."""

import cmath
import math
from collections import defaultdict

import numpy as np

from clearpane.obstacles.beams import find_nearest_by_beam
from clearpane.obstacles.level_view import get_level_view
from clearpane.obstacles.scan_projection import BEAM_STEP_RAD, BEAMS_PER_TURN
from clearpane.obstacles.track_association import PaneRays
from clearpane.obstacles.track_points import MAX_LOG_ODDS, create_hits
from clearpane.results.camera import Camera
from clearpane.results.obstacles import Obstacles, Pane

_DIRECTIONS = np.exp(1j * (np.arange(BEAMS_PER_TURN) * BEAM_STEP_RAD - math.pi))
_MIN_LOG_ODDS = 0.4  # a threshold under 0.5 accepts panes whose own log-odds are negative
_MAX_MEASURED_RATIO = 1.3
_MAX_LISTED_PANE_COUNT = 32  # a frame with this many can have more regions than panes
_OPEN_MARGIN_RAD = math.radians(1)
_MIN_LARGE_WIDTH_M = 0.45


def extract_hits(bounds_m: np.ndarray, camera: Camera) -> np.ndarray:
    """Return a `TRACK_POINT` in the robot frame for each glass beam of a full turn of near and far bounds.

    A scan does not say which ranges are assumed, so a hit counts as measured if its interval is narrow.
    """
    beams = np.flatnonzero(np.isfinite(bounds_m[0]))
    near_m, far_m = bounds_m[:, beams]
    hits = create_hits(near_m * _DIRECTIONS[beams], far_m - near_m)
    distance_m = np.abs(hits["position"] - complex(*camera.position_m[:2]))
    hits["is_measured"] = hits["width_m"] < (_MAX_MEASURED_RATIO - 1) * distance_m
    return hits


def find_open_sectors(obstacles: Obstacles, camera: Camera) -> np.ndarray | None:
    """Return which bearings from the camera have no pane, or None if the scan has to decide.

    A pane near the camera covers or obscures beams from the robot's origin that pass far from its own rays.
    """
    if obstacles.unusable_fraction or len(obstacles.panes) >= _MAX_LISTED_PANE_COUNT or not any(camera.position_m[:2]):
        return None
    if all(pane.method != "assumed" for pane in obstacles.panes):
        return None

    def select_beams(right_rad: float, left_rad: float, margin_rad: float) -> np.ndarray:
        first, last = (
            round((each + math.pi) / BEAM_STEP_RAD) for each in (right_rad - margin_rad, left_rad + margin_rad)
        )
        return np.arange(first, last + 1) % BEAMS_PER_TURN

    is_open = np.zeros(BEAMS_PER_TURN, bool)
    right_rad, left_rad = np.arctan(get_level_view(camera).covered_x) + math.radians(camera.yaw_deg)
    is_open[select_beams(right_rad, left_rad, -_OPEN_MARGIN_RAD)] = True
    for pane in obstacles.panes:
        if pane.edges is None:
            return None
        if not (pane.overhead and pane.edges.bottom_elevations_rad):
            is_open[select_beams(*pane.edges.bearings_rad, _OPEN_MARGIN_RAD)] = False
    return is_open


def label_and_move_hits(
    hits: np.ndarray, panes: list[Pane], rays: list[PaneRays], narrowed: list[PaneRays], camera_position: complex
) -> None:
    """Give each of `hits` the track ID, log-odds, ranging method and `narrowed` bounds of the pane that it lies on."""
    offsets = hits["position"] - camera_position
    bearings_rad, near_m, _ = np.array(rays).transpose(1, 2, 0)[..., None]
    span_rad = np.maximum(bearings_rad[1] - bearings_rad[0], 1e-6)
    fractions = np.angle(offsets * np.exp(-1j * bearings_rad.mean(axis=0))) / span_rad + 0.5
    inside = np.clip(fractions, 0, 1)
    pane_m = _interpolate_chord_m(near_m[0], near_m[1], span_rad, inside)
    errors = np.abs(np.log(np.maximum(np.abs(offsets), 1e-3) / pane_m)) + 100 * span_rad * np.abs(fractions - inside)
    indices = (errors + [[1e3 * pane.overhead] for pane in panes]).argmin(axis=0)
    confidences = np.clip([pane.confidence for pane in panes], 1e-3, 1 - 1e-3)
    hits["log_odds"] = np.clip(np.log(confidences / (1 - confidences)), _MIN_LOG_ODDS, MAX_LOG_ODDS)[indices]
    hits["track_id"] = np.array([pane.track_id for pane in panes])[indices]
    hits["is_measured"] = np.array([pane.method != "assumed" for pane in panes])[indices]

    large_ids = _find_large_track_ids(panes, narrowed)
    hits["is_large"] = np.array([pane.track_id in large_ids for pane in panes])[indices]

    moved = np.flatnonzero(np.array([new is not old for old, new in zip(rays, narrowed, strict=True)])[indices])
    selected = indices[moved], moved
    right_m, left_m = np.array(narrowed)[indices[moved], 1:].T
    new_near_m, new_far_m = _interpolate_chord_m(right_m, left_m, span_rad[indices[moved], 0], inside[selected])
    scales = new_near_m / pane_m[selected]
    hits["position"][moved] = camera_position + offsets[moved] * scales
    hits["width_m"][moved] = np.maximum(new_far_m - new_near_m, 0)
    hits["radius_m"][moved] *= scales


def move_pane(pane: Pane, rays: PaneRays, camera_position: complex) -> Pane:
    """Return `pane` with the bounds of `rays`."""
    update: dict[str, object] = {}
    for range_name, ends_name, distances_m in (
        ("range_m", "ends_m", rays.near_m),
        ("at_most_m", "far_ends_m", rays.far_m),
    ):
        right, left = (camera_position + each for each in map(cmath.rect, distances_m, rays.bearings_rad))
        along = min(max((right / (right - left)).real, 0), 1) if right != left else 0
        update[range_name] = round(abs(right + along * (left - right)), 3)
        update[ends_name] = tuple((round(end.real, 3), round(end.imag, 3)) for end in (right, left))
    return pane.model_copy(update=update)


def recast_glass_beams(bounds_m: np.ndarray, hits: np.ndarray, max_range_m: float) -> np.ndarray:
    """Return a full turn of bounds with its glass at the moved `hits`. A glass beam that meets none becomes unknown."""
    # A radius of under half a beam keeps a hit that did not move sideways on its one beam.
    nearest = find_nearest_by_beam(hits["position"], 0.8 * hits["radius_m"])
    near_m = np.append(np.abs(hits["position"]), np.nan)[nearest]
    near_m[near_m > max_range_m] = np.nan
    glass_m = [near_m, near_m + np.append(hits["width_m"], 0)[nearest]]
    return np.where((nearest < 0) & np.isinf(bounds_m[0]), np.inf, glass_m)


def _find_large_track_ids(panes: list[Pane], rays: list[PaneRays]) -> set[int | None]:
    """Return the tracks that have a pane, or a row of panes, of at least `_MIN_LARGE_WIDTH_M` across the view."""
    extents = defaultdict[int | None, list[tuple[float, float]]](list)
    for pane, (bearings_rad, near_m, _) in zip(panes, rays, strict=True):
        extents[pane.track_id] += zip(bearings_rad, near_m, strict=True)
    return {
        track_id
        for track_id, ends in extents.items()
        if abs(cmath.rect(*max(ends)[::-1]) - cmath.rect(*min(ends)[::-1])) >= _MIN_LARGE_WIDTH_M
    }


def _interpolate_chord_m(
    right_m: np.ndarray, left_m: np.ndarray, span_rad: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return the distance to the line between two ends, at `fractions` of the angle `span_rad` between them."""
    return np.sin(span_rad) / (np.sin((1 - fractions) * span_rad) / right_m + np.sin(fractions * span_rad) / left_m)
