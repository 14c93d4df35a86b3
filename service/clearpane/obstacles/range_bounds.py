"""Converts a fitted line to a near and a far bound, by what supports it."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from clearpane.obstacles.column_evidence import SAME_SURFACE_RATIO, ColumnEvidence
from clearpane.obstacles.level_view import LevelView
from clearpane.obstacles.planes import FLOOR_LINE, NEAREST_SOLID, PlaneFit, refine_line
from clearpane.results.obstacles import RangingMethod

_MIN_SOLID_FRACTION = 0.3  # of a pane's columns
_CONFIRMING_SOLID_FRACTION = 0.6
_MAX_MULLION_FRACTION = 0.15
_MIN_FLOOR_FRACTION = 0.25
_MIN_PLATE_HEIGHT_PX = 8.0
_FLOOR_SHORTFALL_PX = 12.0  # by which the floor map can end before the floor does
_SIDE_REACH_M = 0.2
_BRIDGE_REACH_M = 1.0
_MIN_BRIDGE_MATCH = 0.3
_MAX_BRIDGE_GRAZING_RATIO = 2.5
_ONE_SIDE_RATIO = 1.3  # of the range of a pane's only visible post to the pane's near bound
_JOINT_ERROR_FRACTION = 0.3  # of the floor's error that is added to the gap allowance; both are rarely at their limits
_MIN_NEARER_RATIO = 1.05  # of inverse depths
_MAX_JAMB_RATIO = 1.3  # of a jamb's inverse depth to that of the pane's nearer end; above it, the solid is an occluder
_JAMB_COLUMN_COUNT = 3
_THIN_SOLID_KERNEL = np.ones((11, 1), np.uint8)


@dataclass(frozen=True, eq=False)
class RangeBounds:
    """Lines (a, b), whose inverse depth in the column x is a + b·x."""

    near: np.ndarray
    estimate: np.ndarray
    far: np.ndarray
    method: RangingMethod
    is_on_posts_only: bool = False
    """Whether nothing between the pane's two sides confirms that it is flat."""
    is_confirmed: bool = False
    """Whether a plate, a sill, a header or a mullion was measured on the pane."""


def bound_range(
    view: LevelView, evidence: ColumnEvidence, fit: PlaneFit, columns: slice, line: np.ndarray, max_foot_height_m: float
) -> RangeBounds | None:
    """Return the bounds of the pane in `columns`, or None if nothing ranges it.

    Args:
        view: The level view.
        evidence: The evidence that `fit` explains.
        fit: The observations and the candidate lines.
        columns: The pane's columns in `view`.
        line: The line that was fitted to `columns`.
        max_foot_height_m: How far above the floor a pane can begin if nothing is seen beneath it.
    """
    support = _LineSupport(view, evidence, fit, columns, line)
    if support.has_floor_line and support.solid_fraction >= _CONFIRMING_SOLID_FRACTION:
        return replace(support.bound_solid(line), is_confirmed=True)
    if support.is_grounded and support.has_mullion:
        return replace(support.bound_posts(), is_confirmed=True)
    if support.has_plate:
        return support.bound_posts() if support.is_grounded else support.bound_floor_line(0)
    bounds = _bound_unconfirmed(support, max_foot_height_m)
    return bounds and support.extend_to_thin_solid(bounds)


def raise_near_bound(view: LevelView, columns: slice, bounds: RangeBounds, minimum: np.ndarray) -> RangeBounds:
    """Return `bounds` with a near bound that is nowhere in `columns` behind the line `minimum`."""
    x = view.x[[columns.start, columns.stop - 1]] + np.array([-0.5, 0.5]) * view.x_step
    right, left = np.maximum(bounds.near[0] + bounds.near[1] * x, minimum[0] + minimum[1] * x)
    slope = (left - right) / (x[1] - x[0])
    return replace(bounds, near=np.array([right - slope * x[0], slope]))


def flatten_recesses(
    view: LevelView, evidence: ColumnEvidence, runs: list[tuple[slice, RangeBounds | None]]
) -> list[tuple[slice, RangeBounds | None]]:
    """Move the near bounds of adjoining runs up to the chord between their outer ends, unless solids confirm them.

    The mask of a flat, clean pane often ends in an arch above its foot, which looks the same as an inside corner. If it
    ends in a slope, the pane seems to recede from one jamb, so a nearer jamb beside an end replaces that end.
    """
    flattened, start = list(runs), 0
    for stop in range(1, len(runs) + 1):
        pair = [bounds for _, bounds in runs[stop - 1 : stop + 1] if bounds and not bounds.is_confirmed]
        if len(pair) == 2 and runs[stop - 1][0].stop == runs[stop][0].start:
            continue
        (right, right_bounds), (left, left_bounds) = runs[start], runs[stop - 1]
        if right_bounds and left_bounds and not right_bounds.is_confirmed and left.stop - right.start > 1:
            right_x, left_x = view.x[[right.start, left.stop - 1]]
            ends = right_bounds.estimate @ (1, right_x), left_bounds.estimate @ (1, left_x)
            right_end, left_end = jamb_ends = _move_ends_to_jambs(evidence, slice(right.start, left.stop), ends)
            if stop - start > 1 or jamb_ends != ends:
                slope = (left_end - right_end) / (left_x - right_x)
                chord = np.array([right_end - slope * right_x, slope])
                flattened[start:stop] = [
                    (columns, bounds and raise_near_bound(view, columns, bounds, chord))
                    for columns, bounds in runs[start:stop]
                ]
        start = stop
    return flattened


def _move_ends_to_jambs(evidence: ColumnEvidence, columns: slice, ends: tuple[float, float]) -> tuple[float, float]:
    """Replace the inverse depth of each end of `columns` with that of a nearer solid beside it, if there is one."""
    if evidence.solid_source == "floor":
        return ends
    solids = evidence.nearest_solid * (evidence.is_tall | (evidence.solid_source == "lidar"))
    solids *= solids < _MAX_JAMB_RATIO * max(ends)
    jambs = (
        solids[max(columns.start - _JAMB_COLUMN_COUNT, 0) : columns.start + 1].max(),
        solids[columns.stop - 1 : columns.stop + _JAMB_COLUMN_COUNT].max(),
    )
    right, left = (jamb if jamb > _MIN_NEARER_RATIO * end else end for jamb, end in zip(jambs, ends, strict=True))
    return right, left


def _bound_unconfirmed(support: "_LineSupport", max_foot_height_m: float) -> RangeBounds | None:
    """Return the bounds of a line that can be on the floor or the furniture behind the pane.

    That happens if the mask ends above a door's foot. The door's jambs then give the near bound, and the line gives
    the far bound, since they can also be the jambs of an opening in front of the pane.
    """
    is_supported = support.is_grounded or support.solid_fraction >= _MIN_SOLID_FRACTION
    if (bridge := support.find_bridge(is_supported)) is not None:
        if is_supported or support.has_floor_line:
            return replace(support.bound_solid(bridge), far=support.bound_floor_line(0).far)
        return replace(support.bound_solid(bridge), is_on_posts_only=True)
    if support.solid_fraction >= _MIN_SOLID_FRACTION:
        return replace(support.bound_solid(support.line), is_confirmed=True)
    if support.is_grounded or (support.has_floor_line and support.has_both_posts):
        return support.bound_posts()
    if support.has_floor_line:
        return support.bound_floor_line(max_foot_height_m)
    if support.has_both_posts or (support.has_post and support.is_inlier[FLOOR_LINE].any()):
        return replace(support.bound_posts(), is_on_posts_only=True)
    if support.is_flush:
        return support.bound_solid(support.line)
    return support.bound_single_post() if support.has_post else None


class _LineSupport:
    """What the observations in and around a pane's columns say about the line that was fitted to them."""

    def __init__(
        self, view: LevelView, evidence: ColumnEvidence, fit: PlaneFit, columns: slice, line: np.ndarray
    ) -> None:
        self._view, self._evidence, self._fit, self._columns, self.line = view, evidence, fit, columns, line
        values, tolerances, _, is_foreground = (field[:, columns] for field in fit.observations)
        self._solids, self._predicted = fit.observations.values[NEAREST_SOLID], line[0] + line[1] * view.x
        has_glass = evidence.has_glass[columns]
        self._glass_count = np.count_nonzero(has_glass)
        self.is_inlier = (np.abs(values - self._predicted[columns]) < tolerances) & (values > 0) & has_glass
        self.solid_fraction = self._get_fraction((self.is_inlier & is_foreground)[:FLOOR_LINE].any(axis=0))
        """Of the columns in which a plate, a sill, a rail or a header is on the line."""
        self.has_floor_line = self._get_fraction(self.is_inlier[FLOOR_LINE]) >= _MIN_FLOOR_FRACTION
        self._floor_px = view.pixel_size / evidence.floor.height_m
        """The inverse depth by which one pixel moves the floor line."""
        third, ninth = (columns.stop - columns.start) // 3 + 1, (columns.stop - columns.start) // 9
        self._sides = np.s_[: columns.start + third], np.s_[columns.stop - third :]
        self._inner = np.s_[columns.start + ninth : columns.stop - ninth]

    @cached_property
    def has_post(self) -> bool:
        return bool(self._is_post.any())

    @property
    def has_both_posts(self) -> bool:
        return all(self._is_post[side].any() for side in self._sides)

    @property
    def has_mullion(self) -> bool:
        inner = self._is_post[self._inner]
        return 0 < int(np.count_nonzero(inner)) < _MAX_MULLION_FRACTION * len(inner) and not (inner[0] or inner[-1])

    @cached_property
    def is_grounded(self) -> bool:
        """Whether a post or a wall stands on the floor line, so that the pane does not hang in front of that line."""
        is_foreground = self._fit.observations.is_foreground[FLOOR_LINE, self._columns][self.is_inlier[FLOOR_LINE]]
        return self.has_floor_line and self.has_post and 2 * int(np.count_nonzero(is_foreground)) > len(is_foreground)

    @property
    def has_plate(self) -> bool:
        """Whether the floor map shows something between the floor and the mask. Depth would have measured it."""
        if not self.has_floor_line or self._evidence.solid_source == "depth":
            return False
        return self._band > _MIN_PLATE_HEIGHT_PX * self._floor_px

    @property
    def is_flush(self) -> bool:
        """Whether the depth is the same inside the mask and around it, as on frosted glass or a blind."""
        is_in_view = self._get_fraction(self._evidence.is_truncated[self._columns]) < 0.5
        return is_in_view and self._get_fraction(self.is_inlier[:NEAREST_SOLID].any(axis=0)) >= _MIN_SOLID_FRACTION

    def bound_solid(self, line: np.ndarray) -> RangeBounds:
        """Return the measurement error around a `line` through solids."""
        source = self._evidence.solid_source
        if source == "floor":
            margin = (self._evidence.floor_error, 0)
            return RangeBounds(line + margin, line, line - margin, source)
        return RangeBounds(1.01 * line, line, 0.97 * line - (0.002, 0), source)

    def bound_posts(self) -> RangeBounds:
        """Return bounds that contain both the line and the posts that are about on it."""
        shift = np.array([(self._solids - self._predicted)[self._is_post].mean(), 0])
        bounds = self.bound_solid(self.line)
        return replace(bounds, near=bounds.near + np.maximum(shift, 0), far=bounds.far + np.minimum(shift, 0))

    def bound_floor_line(self, max_foot_height_m: float) -> RangeBounds:
        """Return the bounds of a pane that is up to `max_foot_height_m` above the rays to the floor line."""
        margin = np.array([self._evidence.floor_error, 0])
        near, edge = self.line + margin, self.line
        if max_foot_height_m:
            edge = self.line - np.array([min(max(self._band, 0), _FLOOR_SHORTFALL_PX * self._floor_px), 0])
            hanging = edge / (1 - max_foot_height_m / self._evidence.floor.height_m) + _JOINT_ERROR_FRACTION * margin
            near = hanging if (hanging - near) @ (1, self._view.x[self._columns].mean()) > 0 else near
        return RangeBounds(near, self.line, edge - margin, "floor")

    def bound_single_post(self) -> RangeBounds:
        """Return the bounds of a pane whose orientation is unknown."""
        nearest = max(self._solids[self._is_post].max(), self._predicted[self._columns].max())
        near, far = np.array([[_ONE_SIDE_RATIO * nearest, 0], [self._evidence.mask_foot[self._columns].max(), 0]])
        return RangeBounds(near, near, far, self._evidence.solid_source)

    def extend_to_thin_solid(self, bounds: RangeBounds) -> RangeBounds:
        """Move the near bound to a handle or a mullion that is in front of it and has glass around it."""
        if self._evidence.solid_source == "floor":
            return bounds
        solids = self._solids[self._columns]
        line, x = self.line if self.has_floor_line else bounds.near, self._view.x[self._columns]
        predicted = np.maximum(line[0] + line[1] * x, 1e-3)
        without_thin = cv2.morphologyEx(self._solids[:, None], cv2.MORPH_OPEN, _THIN_SOLID_KERNEL)[self._columns, 0]
        is_thin = SAME_SURFACE_RATIO * solids > np.maximum(without_thin, predicted)
        if not is_thin.any():
            return bounds
        line = line * (solids / predicted)[is_thin].max()
        if (SAME_SURFACE_RATIO * line - bounds.near) @ (1, x[len(x) // 2]) < 0:
            return bounds
        return RangeBounds(line, line, bounds.far, self._evidence.solid_source)

    def find_bridge(self, needs_jambs: bool) -> np.ndarray | None:
        """Return the best line through a foreground solid on each side, in front of the line if that has any support.

        Args:
            needs_jambs: Whether both solids must be right at the pane's sides, and in front of the line.
        """
        observations, candidates, x = self._fit.observations, self._fit.candidates, self._view.x
        minimum = _MIN_NEARER_RATIO * self._predicted * (needs_jambs or self.has_floor_line or self.has_post)
        closeness = np.minimum(1 - self._distance_m / (_SIDE_REACH_M if needs_jambs else _BRIDGE_REACH_M), 1)
        is_usable = observations.is_foreground[NEAREST_SOLID] & (closeness > _MIN_BRIDGE_MATCH)
        is_nearer = is_usable & (self._solids > minimum)
        if needs_jambs:
            is_usable, is_nearer[self._inner] = is_nearer, False
        if not (is_nearer.any() and all(is_usable[side].any() for side in self._sides)):
            return None
        weights = np.zeros_like(observations.weights)
        weights[NEAREST_SOLID] = closeness * is_usable
        matches = np.maximum(self._fit.solid_matches, 0) * weights[NEAREST_SOLID, :, None]
        right, left = (matches[side].max(axis=0) for side in self._sides)
        middle = (self._columns.start + self._columns.stop) // 2
        inverse_depth = candidates[:, 0] + candidates[:, 1] * x[middle]
        is_allowed = (np.minimum(right, left) > _MIN_BRIDGE_MATCH) & (inverse_depth > minimum[middle])
        is_allowed &= np.hypot(*candidates.T) < _MAX_BRIDGE_GRAZING_RATIO * inverse_depth
        if not is_allowed.any():
            return None
        scores = right * left * inverse_depth * np.sqrt(matches.sum(axis=0)) * is_allowed
        return refine_line(x, observations._replace(weights=weights), slice(None), candidates[scores.argmax()])

    @cached_property
    def _band(self) -> float:
        """The inverse depth by which the floor line is in front of the mask's bottom edge."""
        offsets = (self._predicted - self._evidence.mask_foot)[self._columns][self.is_inlier[FLOOR_LINE]]
        return float(offsets.mean()) if len(offsets) else 0

    @cached_property
    def _distance_m(self) -> np.ndarray:
        """From the pane's nearer side to each column's nearest solid; negative within the pane."""
        x, columns = self._view.x, self._columns
        return np.maximum(x[columns.start] - x, x - x[columns.stop - 1]) / np.maximum(self._solids, 0.01)

    @cached_property
    def _is_post(self) -> np.ndarray:
        """Whether each column has a foreground solid on the line, in the pane or right beside it."""
        _, tolerances, _, is_foreground = (field[NEAREST_SOLID] for field in self._fit.observations)
        offsets = self._solids - self._predicted
        # The floor's error moves a floor line relative to depth or lidar readings.
        margin = 0 if self._evidence.solid_source == "floor" else self._evidence.floor_error
        is_on_line = (offsets < tolerances + margin) & (-offsets < tolerances + 0.4 * margin) & is_foreground
        # The floor map often ends a little before a post. Low furniture that far behind the line is not support.
        background = self._evidence.background[self._columns]
        is_behind = self._evidence.is_tall & (offsets < 0) & (-offsets < _FLOOR_SHORTFALL_PX * self._floor_px)
        is_behind &= SAME_SURFACE_RATIO * self._solids > background[len(background) // 2]
        return (is_on_line | is_behind) & (self._distance_m < _SIDE_REACH_M)

    def _get_fraction(self, flags: np.ndarray) -> float:
        return int(np.count_nonzero(flags)) / self._glass_count
