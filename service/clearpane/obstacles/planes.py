"""Fits vertical planes to the column evidence: RANSAC candidates, assigned to columns by the Viterbi algorithm.

A vertical plane is a line (a, b) whose inverse depth in the column x is a + b·x.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clearpane.obstacles.column_evidence import EDGE_ERROR_PX, SAME_SURFACE_RATIO, ColumnEvidence
from clearpane.obstacles.level_view import LevelView

BOTTOM_EDGE, TOP_EDGE, NEAREST_SOLID, FLOOR_LINE = range(4)  # the layers of `Observations`
_LAYER_WEIGHTS = np.array([1.0, 0.8, 0.2, 0.6], np.float32)
_BACKGROUND_WEIGHT = 0.2
_SIDE_GAIN, _SIDE_DECAY_M = 3.0, 0.15  # of a solid beside the pane, whose few columns must outweigh many of the pane
_OCCLUSION_COST = 0.3
_BEYOND_FOOT_COST = 1.0
_SWITCH_COST = 12.0
_GRAZING_COST, _MIN_GRAZING_RATIO = 0.1, 2.5
_MIN_FOOT_RATIO = 0.7
_MAX_COPLANAR_DIFFERENCE, _MAX_OCCLUDER_WIDTH_M, _MAX_OCCLUDER_HEIGHT_M = 0.08, 1.2, 1.8
_BLOCK_COLUMN_COUNT = 6
_ANCHOR_COUNT, _ANCHOR_STRIDES = 12, (1, 3, 6)
_MAX_POST_COUNT = 8
_POST_PAIRS = np.array(np.triu_indices(_MAX_POST_COUNT, 1))


class Observations(NamedTuple):
    """4×N: the inverse depths that a pane's plane can pass through. The weight is 0 where there is none."""

    values: np.ndarray
    tolerances: np.ndarray
    weights: np.ndarray
    is_foreground: np.ndarray
    """Whether the value is in front of what is seen through the nearest glass, and not beyond its far bound."""


@dataclass(frozen=True, eq=False)
class PlaneFit:
    """The candidates, and the one that each column is assigned."""

    observations: Observations
    candidates: np.ndarray
    """K×2 lines."""
    solid_matches: np.ndarray
    """N×K, up to 1: how well each candidate passes through each column's nearest solid."""
    runs: list[tuple[slice, np.ndarray]]
    """Adjacent columns, and their line."""


def fit_planes(view: LevelView, evidence: ColumnEvidence) -> PlaneFit:
    """Return the piecewise planar surface that best explains `evidence`."""
    x, observations = view.x.astype(np.float32), _weigh_evidence(view, evidence)
    values, tolerances, weights, _ = observations
    candidates = _generate_candidates(x, evidence, observations)
    column_count, block_starts = len(x), np.arange(0, len(x), _BLOCK_COLUMN_COUNT)
    is_in_block = np.arange(column_count) // _BLOCK_COLUMN_COUNT == np.arange(len(block_starts))[:, None]

    # Each observation's error, in tolerances, is linear in a candidate's a and b.
    terms = np.stack([1 / tolerances, x / tolerances, -values / tolerances], axis=-1)
    homogeneous = np.vstack([candidates.T, np.ones(len(candidates), np.float32)])
    scores = _score_plausibility(x, evidence, candidates, block_starts)
    solid_matches = np.zeros((column_count, len(candidates)), np.float32)
    for layer in np.flatnonzero(weights.any(axis=1)):
        errors = terms[layer] @ homogeneous
        # An observation in front of the plane has to be an occluder, which makes the nearer plane likelier.
        matches = np.maximum(1 - errors * errors, (errors < 0) * np.float32(-_OCCLUSION_COST))
        scores += (is_in_block * weights[layer]) @ matches
        if layer == NEAREST_SOLID:
            solid_matches = matches

    runs = [
        (columns, refine_line(x, observations, columns, candidates[index]))
        for columns, index in _assign_candidates(scores, column_count)
        if evidence.has_glass[columns].any()
    ]
    return PlaneFit(
        observations,
        candidates,
        solid_matches,
        _move_borders_to_corners(view, _merge_occluded_runs(view, evidence, runs)),
    )


def _score_plausibility(
    x: np.ndarray, evidence: ColumnEvidence, candidates: np.ndarray, block_starts: np.ndarray
) -> np.ndarray:
    """Return the prior score of each candidate, which is not positive, in each block of columns."""
    glass_counts = np.add.reduceat(evidence.has_glass, block_starts, dtype=np.float32)[:, None]
    predicted = candidates[:, 0] + candidates[:, 1] * x[block_starts, None]
    # A plane that is nearly parallel to the rays is usually a line from a post to the background.
    grazing_ratios = np.hypot(*candidates.T) / np.maximum(predicted, 1e-3)
    costs = np.minimum(np.maximum(grazing_ratios - _MIN_GRAZING_RATIO, 0), 18) * _GRAZING_COST
    mask_foot = np.add.reduceat(evidence.mask_foot, block_starts)[:, None] / np.maximum(glass_counts, 1)
    costs += (predicted < _MIN_FOOT_RATIO * mask_foot - evidence.floor_error - 0.02) * np.float32(_BEYOND_FOOT_COST)
    return -glass_counts * costs


def refine_line(x: np.ndarray, observations: Observations, columns: slice, line: np.ndarray) -> np.ndarray:
    """Return the weighted least-squares line through the inliers of `line` in `columns`."""
    x, (values, tolerances, weights, _) = x[columns], (field[:, columns] for field in observations)
    a, b = line.tolist()
    weights = weights / tolerances**2
    for _ in range(2):
        residuals = values - (a + b * x)
        inlier_weights = weights * (np.abs(residuals) < tolerances)
        by_column, moments = inlier_weights.sum(axis=0), (inlier_weights * residuals).sum(axis=0)
        total = float(by_column.sum())
        if not total:
            break
        center = float(by_column @ x) / total
        offsets = x - center
        # The added term keeps the candidate's slope if the inliers span only a few columns.
        slope = float(moments @ offsets) / (float(by_column @ offsets**2) + 1e-4 * total)
        a, b = a + float(moments.sum()) / total - slope * center, b + slope
    return np.array([a, b])


def _weigh_evidence(view: LevelView, evidence: ColumnEvidence) -> Observations:
    values = np.array([*evidence.edge_solids, evidence.nearest_solid, evidence.floor_line], np.float32)
    # A stereo or structured-light camera's noise is about constant in inverse depth: 0.008 is 4% at 5 m.
    tolerances = 0.025 * values + 0.008
    floor_tolerance = 1.5 * EDGE_ERROR_PX * view.pixel_size / evidence.floor.height_m
    tolerances[NEAREST_SOLID if evidence.solid_source == "floor" else FLOOR_LINE :] += floor_tolerance

    glass_columns, columns = np.flatnonzero(evidence.has_glass), np.arange(len(view.x))
    nearest_glass = glass_columns[np.searchsorted((glass_columns[1:] + glass_columns[:-1]) / 2, columns)]
    far_bound = _MIN_FOOT_RATIO * evidence.mask_foot - evidence.floor_error
    if evidence.solid_source != "depth":
        # Nothing else tells a lidar return on a plate from one behind the glass.
        far_bound = np.maximum(far_bound, 0.97 * evidence.floor_line - floor_tolerance)
    is_possible = values > np.maximum(far_bound[nearest_glass], 0)
    is_foreground = is_possible & (SAME_SURFACE_RATIO * values > evidence.background[nearest_glass])

    weights = _LAYER_WEIGHTS[:, None] * is_possible
    distance_m = np.abs(columns - nearest_glass) * view.x_step / np.maximum(values[NEAREST_SOLID], 0.01)
    weights[NEAREST_SOLID] *= np.where(evidence.has_glass, 1, _SIDE_GAIN * np.exp(-distance_m / _SIDE_DECAY_M))
    if evidence.solid_source == "lidar":
        # With no depth at the bottom edge, the lidar's return stands in for it.
        weights[NEAREST_SOLID, evidence.has_glass] *= _LAYER_WEIGHTS[BOTTOM_EDGE] / _LAYER_WEIGHTS[NEAREST_SOLID]
    weights[~is_foreground] *= _BACKGROUND_WEIGHT
    return Observations(values, tolerances, weights, is_foreground)


def _generate_candidates(x: np.ndarray, evidence: ColumnEvidence, observations: Observations) -> np.ndarray:
    """Return lines through pairs of observations of one kind, and through pairs of posts."""
    values, _, weights, is_foreground = observations
    best_solids = values[weights[:FLOOR_LINE].argmax(axis=0), np.arange(len(x))] * weights[:FLOOR_LINE].any(axis=0)
    starts, ends = [], []
    for layer_values in (best_solids * evidence.has_glass, values[FLOOR_LINE]):
        columns = np.flatnonzero(layer_values)
        stride = len(columns) // _ANCHOR_COUNT + 1
        points = (x + 1j * layer_values)[columns[stride // 2 :: stride]]
        starts += [points[:-step] for step in _ANCHOR_STRIDES] + [points[::3]]
        ends += [points[step:] for step in _ANCHOR_STRIDES] + [points[::3] + 1]

    # A post, or the end of a wall, is where the nearest foreground solid is well in front of a neighbor.
    solids = values[NEAREST_SOLID] * is_foreground[NEAREST_SOLID]
    padded = np.concatenate([solids[:1], solids, solids[-1:]])
    is_post = SAME_SURFACE_RATIO * solids > np.minimum(padded[:-2], padded[2:])
    columns = np.flatnonzero(is_post)
    columns = columns[np.diff(columns, prepend=-9) > 3]
    points = (x + 1j * solids)[columns[np.argsort(-solids[columns])[:_MAX_POST_COUNT]]]
    first, second = _POST_PAIRS[:, _POST_PAIRS[1] < len(points)]
    start = np.concatenate([*starts, points[first], points, [0]])
    end = np.concatenate([*ends, points[second], points + 1, [1]])
    slopes = (end - start).imag / (end - start).real
    return np.array([start.imag - slopes * start.real, slopes], np.float32).T


def _assign_candidates(by_block: np.ndarray, column_count: int) -> list[tuple[slice, int]]:
    """Return the runs of columns and their candidates that maximize the scores `by_block`, less a cost for each run."""
    single_index = int(by_block.sum(axis=0).argmax())
    if (by_block.max(axis=1) - by_block[:, single_index]).sum() < _SWITCH_COST:
        return [(slice(0, column_count), single_index)]
    best_indices = []
    for previous, totals in pairwise(by_block):
        best_indices.append(best_index := previous.argmax())
        totals += np.maximum(previous, previous[best_index] - _SWITCH_COST)
    runs, index, stop = [], int(by_block[-1].argmax()), column_count
    for block in range(len(by_block) - 1, 0, -1):
        previous, best_index = by_block[block - 1], best_indices[block - 1]
        if previous[index] < previous[best_index] - _SWITCH_COST:
            runs.append((slice(block * _BLOCK_COLUMN_COUNT, stop), index))
            index, stop = int(best_index), block * _BLOCK_COLUMN_COUNT
    return [(slice(0, stop), index), *reversed(runs)]


def _merge_occluded_runs(
    view: LevelView, evidence: ColumnEvidence, runs: list[tuple[slice, np.ndarray]]
) -> list[tuple[slice, np.ndarray]]:
    """Continue a plane behind a narrow object, such as a person or a box, that hides only the pane's lower part."""
    merged: list[tuple[slice, np.ndarray]] = []
    for run in runs:
        merged.append(run)
        if len(merged) < 3:
            continue
        (right, right_line), (middle, middle_line), (left, left_line) = merged[-3:]
        ray = (1, view.x[(middle.start + middle.stop) // 2])
        behind, nearer = (right_line + left_line) @ ray / 2, middle_line @ ray
        is_coplanar = abs((right_line - left_line) @ ray) < _MAX_COPLANAR_DIFFERENCE * behind
        is_narrow = (left.start - right.stop) * view.x_step < _MAX_OCCLUDER_WIDTH_M * nearer
        if is_coplanar and is_narrow and behind < nearer:
            # Glass on the nearer plane would have its bottom edge below the farther plane's foot, or a frame on top.
            is_high = evidence.top[middle] > (_MAX_OCCLUDER_HEIGHT_M - view.height_m) * nearer
            top_solids = evidence.edge_solids[TOP_EDGE, middle] * is_high
            is_nearer_glass = np.maximum(evidence.mask_foot[middle], top_solids) > (behind + nearer) / 2
            if is_nearer_glass.mean() < 0.3:
                right_count, left_count = right.stop - right.start, left.stop - left.start
                line = (right_count * right_line + left_count * left_line) / (right_count + left_count)
                merged[-3:] = [(slice(right.start, left.stop), line)]
    return merged


def _move_borders_to_corners(view: LevelView, runs: list[tuple[slice, np.ndarray]]) -> list[tuple[slice, np.ndarray]]:
    """Move each border between two runs to the intersection of their lines, if that is near."""
    for index in range(1, len(runs)):
        (right, right_line), (left, left_line) = runs[index - 1 : index + 1]
        offset, slope = (right_line - left_line).tolist()
        corner = round((-offset / slope - view.x[0]) / view.x_step + 0.5) if slope else -1
        if right.stop == left.start and (right.start + right.stop) // 2 < corner < (left.start + left.stop) // 2:
            runs[index - 1 : index + 1] = (
                (slice(right.start, corner), right_line),
                (slice(corner, left.stop), left_line),
            )
    return runs
