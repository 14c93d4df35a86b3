"""Narrows each pane's range interval with one camera's earlier views of it.

Each hypothesis is a distance along the ray through the pane's middle. At the true one, an edge's angle in every view is
`slope / distance + bias`, where the slope is the edge's height or lateral offset and the bias is the camera's mounting
error. Both are solved for each hypothesis, so neither the foot's height nor the pitch has to be known. The earlier
intervals, moved by the odometry, also vote. The new interval holds the hypotheses that cost little more than the best.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.beams import Pose, transform_to_odometry
from clearpane.obstacles.track_association import PaneRays
from clearpane.results.camera import Camera
from clearpane.results.obstacles import Pane

_MAX_PANE_COUNT = 8  # the widest ones
_RECENT_VIEW_COUNT, _MAX_VIEW_COUNT = 4, 14
_KEYFRAME_SPACING_M, _MAX_VIEW_AGE_S, _MAX_BASELINE_M = 0.15, 30.0, 3.0
_MIN_BASELINE_M = 0.3
_MIN_SPAN_RAD = math.radians(2)
_HYPOTHESIS_FRACTIONS = np.linspace(0, 1, 32)
_MIN_NEAR_RATIO = 0.88  # how much nearer than the frame's own bound earlier views can put a pane
_NARROW_RATIO = 1.08  # triangulation is no more precise than this
_MATCH_RATIO = 1.3
_BOUND_SIGMA, _ODOMETRY_SIGMA = 0.02, 0.03  # fractions of the range, and of the baseline
_MAX_VOTE_COST, _EARLIER_VOTE_WEIGHT = 1.5, 0.25
_NEAR_COST, _FAR_COST = 0.7, 2.0  # negative log-likelihoods above the best hypothesis
_PRIOR_SAMPLE_COUNT = 4  # how firmly a cue's noise is assumed to be its stated one

# The fields of a pane in a view. A line's value in the direction u is the dot product of u with its coefficient.
_NEAR, _FAR, _BOTTOM, _TOP, _RIGHT, _LEFT, _MIDDLE, _HALF_SPAN = range(8)
# The cues: near bound, far bound, bottom edge, top edge, right side, left side, height and width.
_NOISE_RAD = np.radians([0.35, 0.35, 0.35, 0.35, 0.4, 0.4, 0.25, 0.3])[:, None, None]
_BIAS_RAD = np.radians([2, 2, 1, 1, 1, 1, 0.4, 0.4])[:, None, None]


class _View(NamedTuple):
    position: complex
    stamp_s: float
    panes: np.ndarray


class PaneTriangulator:
    """Keeps one camera's latest views, and earlier ones at intervals along its path."""

    def __init__(self) -> None:
        self._views: list[_View] = []

    def narrow_rays(
        self, panes: list[Pane], rays: list[PaneRays], camera: Camera, pose: Pose, stamp_s: float
    ) -> list[PaneRays]:
        """Add a frame, and return `rays` with narrowed bounds. A far bound never grows."""
        position = transform_to_odometry(pose, complex(*camera.position_m[:2]))
        measured = [index for index, pane in enumerate(panes) if pane.method != "assumed" and not pane.overhead]
        measured.sort(key=lambda index: rays[index].bearings_rad[0] - rays[index].bearings_rad[1])
        if not (measured := measured[:_MAX_PANE_COUNT]):
            return rays
        fields = np.full((_MAX_PANE_COUNT, 8), np.nan, np.complex128)
        fields[: len(measured)] = [_describe_pane(panes[index], rays[index], pose.yaw_rad) for index in measured]
        self._add_view(_View(position, stamp_s, fields))
        narrowed = list(rays)
        if len(self._views) > 1:
            bounds = _estimate_bounds(self._views, len(measured), camera.position_m[2])
            for index, (near_m, far_m, new_near_m, new_far_m) in zip(measured, bounds.tolist(), strict=True):
                new_bounds = (_move_ends(rays[index], near_m, far_m, each) for each in (new_near_m, new_far_m))
                narrowed[index] = PaneRays(rays[index].bearings_rad, *new_bounds)
        return narrowed

    def _add_view(self, view: _View) -> None:
        views = [
            each
            for each in [*self._views, view]
            if view.stamp_s - each.stamp_s <= _MAX_VIEW_AGE_S and abs(view.position - each.position) <= _MAX_BASELINE_M
        ]
        index = len(views) - _RECENT_VIEW_COUNT - 1
        if index > 0 and abs(views[index].position - views[index - 1].position) < _KEYFRAME_SPACING_M:
            del views[index]
        self._views = views[-_MAX_VIEW_COUNT:]


def _describe_pane(pane: Pane, rays: PaneRays, yaw_rad: float) -> list[complex]:
    """Return the fields of `pane` in the odometry frame. An edge that is out of view is NaN."""
    right_rad, left_rad = rays.bearings_rad
    half_span_rad, middle = (left_rad - right_rad) / 2, cmath.rect(1, yaw_rad + (right_rad + left_rad) / 2)

    def fit_line(right: float, left: float) -> complex:
        across = (left - right) / math.sin(half_span_rad) if 2 * half_span_rad > _MIN_SPAN_RAD else 0
        return middle * complex((right + left) / math.cos(half_span_rad), across) / 2

    fields = [fit_line(1 / right_m, 1 / left_m) for right_m, left_m in (rays.near_m, rays.far_m)]
    if (edges := pane.edges) is None:
        return [*fields, *[math.nan] * 4, middle, half_span_rad]
    for elevations_rad in (edges.bottom_elevations_rad, edges.top_elevations_rad):
        fields.append(fit_line(*map(math.tan, elevations_rad)) if elevations_rad else math.nan)
    for bearing_rad, is_visible in zip(edges.bearings_rad, edges.is_side_visible, strict=True):
        fields.append(cmath.rect(1, yaw_rad + bearing_rad) if is_visible else math.nan)
    return [*fields, middle, half_span_rad]


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.real * second.real + first.imag * second.imag


def _estimate_bounds(views: list[_View], pane_count: int, height_m: float) -> np.ndarray:
    """Return, for each pane of the last view, its old and its new near and far bound along its middle ray."""
    current = views[-1].panes[:pane_count].T
    near_m, far_m = (1 / np.maximum(_dot(current[bound], current[_MIDDLE]), 1e-3) for bound in (_NEAR, _FAR))
    baselines = views[-1].position - np.array([view.position for view in views])[:, None]
    fields = _match_panes(views, baselines + current[_MIDDLE] * np.sqrt(near_m * far_m), np.sqrt(far_m / near_m))
    fields[:, -1] = current

    # The axes are view, pane and hypothesis.
    start_m = _MIN_NEAR_RATIO * near_m[:, None]
    hypotheses_m = start_m * (far_m[:, None] / start_m) ** _HYPOTHESIS_FRACTIONS
    fields, baselines = fields[..., None], baselines[..., None]
    offsets = baselines + current[_MIDDLE, :, None] * hypotheses_m
    distance_m = np.maximum(np.abs(offsets), 0.05)
    ratios = _dot(fields[:_RIGHT], offsets)  # for a bound, the hypothesis's distance over the bound's
    violations = np.fmax(np.fmax(1 - ratios[_NEAR], ratios[_FAR] - 1), 0)
    sigmas = _BOUND_SIGMA + _ODOMETRY_SIGMA * np.abs(baselines) / distance_m
    votes = np.minimum(np.square(violations / sigmas) / 2, _MAX_VOTE_COST)
    costs = votes[-1] + _EARLIER_VOTE_WEIGHT * votes[:-1].sum(axis=0)

    is_wide = far_m > _NARROW_RATIO * near_m
    if is_wide.any() and np.abs(baselines).max() >= _MIN_BASELINE_M:
        angles = np.empty((8, *distance_m.shape), np.float32)
        angles[:_RIGHT] = ratios / distance_m
        angles[:_BOTTOM] *= height_m
        sides, side_near = current[_RIGHT:_MIDDLE], current[_NEAR]
        ends = sides * (1 / np.maximum(_dot(side_near, sides), 1e-3) / near_m)
        seen = fields[_RIGHT:_MIDDLE] * (baselines + ends[:, None, :, None] * hypotheses_m).conj()
        angles[_RIGHT:_MIDDLE] = seen.imag / np.maximum(seen.real, 0.05)
        angles[6:] = angles[[_TOP, _LEFT]] - angles[[_BOTTOM, _RIGHT]]
        costs += _compute_cue_costs(angles, 1 / distance_m.astype(np.float32), height_m) * is_wide[:, None]

    costs -= costs.min(axis=1, keepdims=True)
    rows, best = np.arange(pane_count), costs.argmin(axis=1)
    first, last = (costs <= _NEAR_COST).argmax(axis=1), -1 - (costs[:, ::-1] <= _FAR_COST).argmax(axis=1)
    # A tie between hypotheses leaves the frame's own near bound as it is.
    is_kept = (first == 0) | (hypotheses_m[rows, np.maximum(first - 1, 0)] < near_m)
    new_near_m = np.where(is_kept, np.minimum(near_m, hypotheses_m[rows, best]), hypotheses_m[rows, first])
    return np.column_stack([near_m, far_m, new_near_m, hypotheses_m[rows, last]])


def _match_panes(views: list[_View], offsets: np.ndarray, half_width_ratios: np.ndarray) -> np.ndarray:
    """Return the fields, by view and pane, of the lowest pane whose sector and interval hold each of `offsets`."""
    panes, offsets = np.array([view.panes for view in views]).transpose(2, 0, 1), offsets[..., None]
    candidates, tolerances = panes[:, :, None], _MATCH_RATIO * half_width_ratios[:, None]
    is_match = np.abs(np.angle(offsets * candidates[_MIDDLE].conj())) <= candidates[_HALF_SPAN].real + _MIN_SPAN_RAD / 2
    near_ratios, far_ratios, bottoms = _dot(candidates[:_TOP], offsets)
    is_match &= (near_ratios * tolerances > 1) & (far_ratios < tolerances)
    indices = np.where(is_match, np.fmax(bottoms, -1e3), np.inf).argmin(axis=2)
    return np.where(is_match.any(axis=2), panes[:, np.arange(len(views))[:, None], indices], np.nan)


def _compute_cue_costs(angles: np.ndarray, inverse_distances: np.ndarray, height_m: float) -> np.ndarray:
    """Return the negative log-likelihood by pane and hypothesis, for `angles` by cue, view, pane and hypothesis."""
    is_seen = np.isfinite(angles)
    angles, inverse_distances = np.where(is_seen, angles, 0), inverse_distances * is_seen
    counts, angle_sums, inverse_sums = is_seen[..., :1].sum(axis=1), angles.sum(axis=1), inverse_distances.sum(axis=1)
    # Marginalizing a Gaussian bias removes this fraction of the mean from each product.
    shrinkage = 1 / (counts + np.square(_NOISE_RAD / _BIAS_RAD))
    xx, xy, yy = (
        np.einsum("cvph,cvph->cph", first, second) - shrinkage * first_sums * second_sums
        for first, first_sums, second, second_sums in (
            (inverse_distances, inverse_sums, inverse_distances, inverse_sums),
            (inverse_distances, inverse_sums, angles, angle_sums),
            (angles, angle_sums, angles, angle_sums),
        )
    )
    slopes = xy / np.maximum(xx, 1e-9)
    # Whatever the pitch, the near bound approaches at least as fast as the pane, and no edge is under the floor.
    slopes[_NEAR], slopes[_FAR] = np.maximum(slopes[_NEAR], height_m), np.minimum(slopes[_FAR], height_m)
    slopes[_BOTTOM] = np.maximum(slopes[_BOTTOM], -height_m)
    squares = np.maximum(yy - slopes * (2 * xy - slopes * xx), 0) / np.square(_NOISE_RAD)
    # With an unknown noise scale (Student's t), an erratic cue has little weight.
    return ((_PRIOR_SAMPLE_COUNT + counts) / 2 * np.log1p(squares / _PRIOR_SAMPLE_COUNT)).sum(axis=0)


def _move_ends(rays: PaneRays, near_m: float, far_m: float, distance_m: float) -> tuple[float, float]:
    """Return the distances to the ends of the line between the two bounds whose middle is at `distance_m`."""
    if distance_m <= near_m or far_m <= near_m:
        return rays.near_m[0] * distance_m / near_m, rays.near_m[1] * distance_m / near_m
    fraction = (1 / distance_m - 1 / near_m) / (1 / far_m - 1 / near_m)
    right_m, left_m = (1 / ((1 - fraction) / near + fraction / far) for near, far in zip(*rays[1:], strict=True))
    return right_m, left_m
