"""Gives each pane the ID of the track that it continues, by the overlap of bearings and of range intervals."""

import cmath
import math
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.beams import Pose, transform_to_odometry, transform_to_robot
from clearpane.results.obstacles import Pane

_UNRANGED_BOUNDS_M = (0.5, 10.0)
_RANGE_MARGIN_M, _RANGE_MARGIN_RATIO = 0.2, 1.25
_BEARING_MARGIN_RAD = math.radians(1)
_MAX_SLIVER_RAD = math.radians(2)  # a ragged side has columns with glass only overhead
_MIN_OVERLAP_FRACTION = 0.3
_MIN_CORNER_RAD, _MIN_CORNER_SIDE_RAD = math.radians(50), math.radians(8)
_UNMARKED_TIMEOUT_S = 2.0
_MAX_TRACK_COUNT = 512


class PaneRays(NamedTuple):
    """The right and left rays from the camera to a pane, in the robot frame, and the bounds of the distance on each."""

    bearings_rad: tuple[float, float]
    near_m: tuple[float, float]
    far_m: tuple[float, float]


@dataclass
class _TrackState:
    class_name: str
    ends: tuple[complex, complex]
    """In the odometry frame, in the middle of the latest interval."""
    half_width_ratio: float
    is_overhead: bool
    seen_s: float


def compute_pane_rays(pane: Pane, camera_position: complex) -> PaneRays:
    """Return the rays of `pane`. An unranged one gets wide bounds."""
    if pane.ends_m is None:
        near_m, far_m = _UNRANGED_BOUNDS_M
        return PaneRays(pane.edges.bearings_rad if pane.edges else (0, 0), (near_m, near_m), (far_m, far_m))
    right, left = (complex(*end) - camera_position for end in pane.ends_m)
    near = max(abs(right), 1e-3), max(abs(left), 1e-3)
    far_right_m, far_left_m = (abs(complex(*end) - camera_position) for end in pane.far_ends_m or pane.ends_m)
    bearings_rad = cmath.phase(right), cmath.phase(right) + max(cmath.phase(left * right.conjugate()), 0)
    return PaneRays(bearings_rad, near, (max(far_right_m, near[0]), max(far_left_m, near[1])))


class TrackAssociator:
    """Keeps the latest extent of each track."""

    def __init__(self) -> None:
        self._tracks: dict[int, _TrackState] = {}
        self._next_id = 1

    def get_class_name(self, track_id: int) -> str:
        """Return the class of the track's latest pane."""
        return self._tracks[track_id].class_name if track_id in self._tracks else "glass"

    def remove_all_tracks(self) -> None:
        """Remove every track. IDs are not reused."""
        self._tracks = {}

    def remove_unmarked_tracks(self, marked_ids: Container[int], stamp_s: float) -> None:
        """Remove the tracks that were not seen lately and are not in `marked_ids`."""
        kept = [
            (track_id, track)
            for track_id, track in self._tracks.items()
            if track_id in marked_ids or stamp_s - track.seen_s <= _UNMARKED_TIMEOUT_S
        ]
        self._tracks = dict(kept[-_MAX_TRACK_COUNT:])

    def assign_track_ids(
        self, panes: list[Pane], rays: list[PaneRays], camera_position: complex, pose: Pose, stamp_s: float
    ) -> list[int]:
        """Return a track ID for each of `panes`, and update the tracks. Sections of one flat surface share an ID."""
        groups = _group_panes(panes, rays)
        extents = [_merge_rays([rays[index] for index in group]) for group in groups]
        overhead = [all(panes[index].overhead for index in group) for group in groups]
        matches = self._match_tracks(extents, overhead, camera_position, pose) if groups and self._tracks else {}
        track_ids, groups_by_id = [0] * len(panes), dict[int, list[int]]()
        for group_index, group in enumerate(groups):
            track_id = matches.get(group_index, self._next_id)
            self._next_id = max(self._next_id, track_id + 1)
            groups_by_id.setdefault(track_id, []).extend(group)
        for track_id, group in groups_by_id.items():
            extent = _merge_rays([rays[index] for index in group])
            right, left = (
                transform_to_odometry(pose, camera_position + cmath.rect(math.sqrt(near_m * far_m), bearing_rad))
                for bearing_rad, near_m, far_m in zip(*extent, strict=True)
            )
            widest = max(group, key=lambda index: rays[index].bearings_rad[1] - rays[index].bearings_rad[0])
            ratio = math.sqrt(max(far_m / near_m for near_m, far_m in zip(extent.near_m, extent.far_m, strict=True)))
            self._tracks.pop(track_id, None)  # keeps the order of last use
            self._tracks[track_id] = _TrackState(
                panes[widest].class_name, (right, left), ratio, panes[widest].overhead, stamp_s
            )
            for index in group:
                track_ids[index] = track_id
        return track_ids

    def _match_tracks(
        self, extents: list[PaneRays], overhead: list[bool], camera_position: complex, pose: Pose
    ) -> dict[int, int]:
        """Return track IDs by index in `extents`, assigned greedily by the overlap of the bearings."""
        track_ids, tracks = list(self._tracks), self._tracks.values()
        ends = transform_to_robot(pose, np.array([track.ends for track in tracks])) - camera_position
        ratios = _RANGE_MARGIN_RATIO * np.array([track.half_width_ratio for track in tracks])
        bearings_rad, near_m, far_m = np.array(extents).transpose(1, 0, 2)
        half_span_rad = (bearings_rad[:, 1:] - bearings_rad[:, :1]) / 2 + _BEARING_MARGIN_RAD
        first_rad = np.angle(ends[:, 0] * np.exp(-1j * bearings_rad.mean(axis=1, keepdims=True)))
        span_rad = np.angle(ends[:, 1] * ends[:, 0].conj())
        right_rad, left_rad = first_rad + np.minimum(span_rad, 0), first_rad + np.maximum(span_rad, 0)
        overlap_rad = np.minimum(left_rad, half_span_rad) - np.maximum(right_rad, -half_span_rad)
        chords = ends[:, 1] - ends[:, 0]
        along = np.clip(-(ends[:, 0] * chords.conj()).real / np.maximum(np.abs(chords) ** 2, 1e-9), 0, 1)
        nearest_m, farthest_m = np.abs(ends[:, 0] + along * chords), np.abs(ends).max(axis=1)
        is_match = overlap_rad > _MIN_OVERLAP_FRACTION * np.minimum(2 * half_span_rad, np.abs(span_rad))
        is_match &= nearest_m / ratios - _RANGE_MARGIN_M < far_m.max(axis=1, keepdims=True)
        is_match &= farthest_m * ratios + _RANGE_MARGIN_M > near_m.min(axis=1, keepdims=True) * np.cos(half_span_rad)
        is_match &= np.array(overhead)[:, None] == [track.is_overhead for track in tracks]
        matches: dict[int, int] = {}
        for row, column in np.argwhere(is_match)[np.argsort(-overlap_rad[is_match], kind="stable")].tolist():
            # Parts of a pane share its track if they touch. Across a gap, they may be the sides of a doorway.
            others = [other for other, track_id in matches.items() if track_id == track_ids[column]]
            if row not in matches and (
                not others or any(_test_touching(extents[row], extents[each]) for each in others)
            ):
                matches[row] = track_ids[column]
        return matches


def _group_panes(panes: list[Pane], rays: list[PaneRays]) -> list[list[int]]:
    """Return the indices of the panes of each surface: sections of one region, and panes above one another."""
    groups: list[list[int]] = []
    reference_rad = rays[0].bearings_rad[0] if rays else 0
    for index in sorted(
        range(len(panes)), key=lambda index: math.remainder(rays[index].bearings_rad[0] - reference_rad, math.tau)
    ):
        for group in groups:
            if any(_is_same_surface(panes[other], rays[other], panes[index], rays[index]) for other in group):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _is_same_surface(first: Pane, first_rays: PaneRays, second: Pane, second_rays: PaneRays) -> bool:
    """Return whether `second`, which starts to the left of the start of `first`, continues or covers it."""
    gap_rad = math.remainder(second_rays.bearings_rad[0] - first_rays.bearings_rad[1], math.tau)
    span_rad = min(left - right for right, left in (first_rays.bearings_rad, second_rays.bearings_rad))
    if gap_rad > _BEARING_MARGIN_RAD or (first.overhead != second.overhead and span_rad > _MAX_SLIVER_RAD):
        return False
    if -gap_rad > max(span_rad / 2, _BEARING_MARGIN_RAD):
        nearest_m, farthest_m = max(min(first_rays.near_m), min(second_rays.near_m)), max(first_rays.far_m)
        return nearest_m < _RANGE_MARGIN_RATIO * min(farthest_m, max(second_rays.far_m))
    if not (first.edges and second.edges) or first.edges.is_side_visible[1] or second.edges.is_side_visible[0]:
        return False
    if span_rad < _MIN_CORNER_SIDE_RAD or not (first.ends_m and second.ends_m):
        return True
    first_chord, second_chord = (complex(*left) - complex(*right) for right, left in (first.ends_m, second.ends_m))
    return abs(cmath.phase(second_chord * first_chord.conjugate())) < _MIN_CORNER_RAD


def _test_touching(first: PaneRays, second: PaneRays) -> bool:
    (first_right, first_left), (second_right, second_left) = first.bearings_rad, second.bearings_rad
    separation_rad = math.remainder((first_right + first_left - second_right - second_left) / 2, math.tau)
    return abs(separation_rad) < (first_left - first_right + second_left - second_right) / 2 + _BEARING_MARGIN_RAD


def _merge_rays(rays: list[PaneRays]) -> PaneRays:
    """Return the right ray of the first of `rays`, and the left ray that is farthest to the left."""
    first, right_rad = rays[0], rays[0].bearings_rad[0]
    last = max(rays, key=lambda each: (each.bearings_rad[1] - right_rad) % math.tau)
    left_rad = right_rad + (last.bearings_rad[1] - right_rad) % math.tau
    return PaneRays((right_rad, left_rad), (first.near_m[0], last.near_m[1]), (first.far_m[0], last.far_m[1]))
