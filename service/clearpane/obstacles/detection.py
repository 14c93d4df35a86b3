"""Computes obstacles and repaired depth from one segmentation."""

import numpy as np

from clearpane.io.depth import DepthInput, decode_depth
from clearpane.obstacles.column_evidence import Sensors
from clearpane.obstacles.depth_fill import fill_pane_depth
from clearpane.obstacles.depth_validation import has_readings, validate_depth
from clearpane.obstacles.floor import Floor
from clearpane.obstacles.level_view import LevelView, get_level_view
from clearpane.obstacles.localization import PaneSegment, locate_segments
from clearpane.obstacles.outlines import extract_outline_batches
from clearpane.obstacles.pane_edges import measure_pane_edges
from clearpane.obstacles.rectification import rectify_segmentation
from clearpane.obstacles.scan_projection import GroundPolyline, UnknownSector, cast_scan, project_segment
from clearpane.obstacles.usability import exclude_unusable_regions, find_unusable_bearings
from clearpane.results.camera import Camera, CameraInput, parse_camera
from clearpane.results.errors import BadCameraError
from clearpane.results.lidar import LidarInput, parse_lidar_scan
from clearpane.results.obstacles import Obstacles, ObstacleSettings, Pane
from clearpane.results.segmentation import Segmentation
from clearpane.results.timing import time_stage

_HEIGHT_FRACTIONS = np.linspace(0.02, 0.98, 7)[:, None]
_WIDTH_FRACTIONS = (np.arange(12) + 0.5) / 12
_MAX_REPAIRED_BATCH_COUNT = 4  # bounds the time; the regions of later batches are unranged


def find_obstacles(
    segmentation: Segmentation,
    camera: CameraInput,
    depth: DepthInput | None = None,
    settings: ObstacleSettings | None = None,
    lidar: LidarInput | None = None,
) -> Obstacles:
    """Range the glass in `segmentation`.

    Args:
        segmentation: The segmentation of the image that `camera` describes.
        camera: The intrinsics and extrinsics. They are scaled to the size of `segmentation`.
        depth: A rectified depth image that is registered to the image, at the same size.
        settings: The geometry settings. None selects the defaults.
        lidar: A planar scan from the time of the image. Its returns on posts, plates and walls range the panes.

    Returns:
        The panes, nearest first, and the scan.

    Raises:
        BadCameraError: `camera` is invalid, has another aspect ratio than the image, or has no pitch and no depth.
        BadDepthError: `depth` is invalid, has another size than the image, or contradicts the floor plane.
        BadParameterError: `lidar` is invalid.
    """
    return find_obstacles_and_unusable_bearings(segmentation, camera, depth, settings, lidar)[0]


def find_obstacles_and_unusable_bearings(
    segmentation: Segmentation,
    camera: CameraInput,
    depth: DepthInput | None,
    settings: ObstacleSettings | None,
    lidar: LidarInput | None = None,
) -> tuple[Obstacles, np.ndarray]:
    """Return the result of `find_obstacles`, and the angles of the beams that an unusable region makes unknown."""
    settings, timings_ms = settings or ObstacleSettings(), dict(segmentation.timings_ms)
    view = _get_view(segmentation, camera)
    readings = None if depth is None else decode_depth(depth, (segmentation.width, segmentation.height))
    with time_stage(timings_ms, "geometry"):
        unusable_fraction = segmentation.unusable_fraction
        segmentation = _rectify_if_distorted(segmentation, view.camera)
        sensors, warnings = _validate_sensors(view, segmentation, readings, lidar)
        batches = extract_outline_batches(segmentation, view)
        segments = locate_segments(view, next(batches, []), sensors, settings)
        segments, unusable_sectors = exclude_unusable_regions(view, segmentation, segments)
        unknown_sectors = unusable_sectors + [
            UnknownSector(outline.x[[0, -1]], None) for batch in batches for outline in batch
        ]
        panes, blocking_polylines = [], []
        for segment, label in zip(segments, _classify_segments(segmentation, view, segments), strict=True):
            polyline = project_segment(view, segment, settings)
            if polyline and not (segment.overhead or segment.is_uncertain):
                blocking_polylines.append(polyline)
            if _has_unknown_extent(view, segment):
                unknown_sectors.append(
                    UnknownSector(segment.outline.x[segment.columns][[0, -1]], None if segment.overhead else polyline)
                )
            panes.append(_create_pane(view, segment, polyline, *label))
        panes.sort(key=lambda pane: (pane.overhead, pane.range_m or np.inf))
        scan = cast_scan(view, blocking_polylines, unknown_sectors, settings.max_range_m)
        unusable_bearings_rad = find_unusable_bearings(view, scan, unusable_sectors)
    obstacles = Obstacles(
        panes=panes,
        scan=scan,
        model=segmentation.model,
        depth_used=sensors.depth is not None,
        unusable_fraction=unusable_fraction,
        warnings=warnings,
        timings_ms=timings_ms,
    )
    return obstacles, unusable_bearings_rad


def repair_depth(
    segmentation: Segmentation, camera: CameraInput, depth: DepthInput, settings: ObstacleSettings | None = None
) -> np.ndarray:
    """Replace each reading inside the mask with the nearer of the pane and the reading.

    Unranged glass is placed at `settings.near_range_m`, as in the scan.

    Args:
        segmentation: The segmentation of the image that `camera` describes.
        camera: The intrinsics and extrinsics. They are scaled to the size of `segmentation`.
        depth: A rectified depth image that is registered to the image, at the same size.
        settings: The geometry settings. None selects the defaults.

    Returns:
        H×W float32 depth in meters, with 0 for no reading and −inf for too close. `encode_depth` makes it a PNG.

    Raises:
        BadCameraError: `camera` is invalid, has another aspect ratio than the image, or has no pitch and no depth.
        BadDepthError: `depth` is invalid, has another size than the image, or contradicts the floor plane.
    """
    settings, view = settings or ObstacleSettings(), _get_view(segmentation, camera)
    readings = decode_depth(depth, (segmentation.width, segmentation.height))
    segmentation = _rectify_if_distorted(segmentation, view.camera)
    sensors, _ = _validate_sensors(view, segmentation, readings, None)
    segments = []
    for batch_index, outlines in enumerate(extract_outline_batches(segmentation, view)):
        if batch_index < _MAX_REPAIRED_BATCH_COUNT:
            segments += locate_segments(view, outlines, sensors, settings)
        else:
            segments += [PaneSegment(outline, slice(None), None, False) for outline in outlines]
    segments = exclude_unusable_regions(view, segmentation, segments)[0]
    return fill_pane_depth(view, segmentation, readings, segments, settings.near_range_m)


def _get_view(segmentation: Segmentation, camera: CameraInput) -> LevelView:
    return get_level_view(parse_camera(camera).scale_to(segmentation.width, segmentation.height))


def _rectify_if_distorted(segmentation: Segmentation, camera: Camera) -> Segmentation:
    distortion = camera.distortion
    return segmentation if distortion is None else rectify_segmentation(segmentation, camera, distortion)


def _validate_sensors(
    view: LevelView, segmentation: Segmentation, depth: np.ndarray | None, lidar: LidarInput | None
) -> tuple[Sensors, list[str]]:
    """Return the validated inputs, without `depth` if it has no reading, and the warnings."""
    floor_map, scan = segmentation.maps.floor, None if lidar is None else parse_lidar_scan(lidar)
    if depth is not None and has_readings(depth):
        floor, warnings = validate_depth(view, segmentation, depth)
        return Sensors(floor, floor_map, depth, scan), warnings
    if view.camera.pitch_deg is None:
        raise BadCameraError(
            "camera.pitch_deg: required without depth readings, since ranges then come from the pitch; "
            "give the angle below the horizon, or 0 for a level camera"
        )
    warnings = [] if depth is None else ["depth: not used, because it has no reading"]
    return Sensors(Floor.from_extrinsics(view), floor_map, None, scan), warnings


def _has_unknown_extent(view: LevelView, segment: PaneSegment) -> bool:
    """Return whether beams in the segment's sector can hit glass that its polyline does not cover."""
    outline, columns = segment.outline, segment.columns
    if not segment.overhead:
        right, left = outline.x[columns][[0, -1]]
        return segment.bounds is None or right <= view.covered_x[0] or left >= view.covered_x[1]
    # The overhead decision is uncertain if the image truncates the bottom edge.
    return bool(outline.is_truncated[columns].all())


def _classify_segments(
    segmentation: Segmentation, view: LevelView, segments: list[PaneSegment]
) -> list[tuple[str, float]]:
    """Return each segment's class name and mean probability, from a grid of samples."""
    if not segments:
        return []
    samples = []
    for segment in segments:
        outline, start, stop = segment.outline, segment.columns.start, segment.columns.stop
        columns = (start + _WIDTH_FRACTIONS * (stop - start)).astype(np.intp)
        samples.append((outline.x[columns], outline.bottom[columns], outline.top[columns]))
    x, bottom, top = np.array(samples).transpose(1, 0, 2)[:, :, None]
    row, column, _, is_visible = view.project_to_image(x, bottom + _HEIGHT_FRACTIONS * (top - bottom))

    def sample_map(probability_map: np.ndarray) -> np.ndarray:
        height, width = probability_map.shape[-2:]
        return probability_map[..., row * height // segmentation.height, column * width // segmentation.width]

    levels = sample_map(segmentation.maps.foreground)
    inside = is_visible & (levels >= segmentation.min_foreground_level)
    counts, totals = inside.sum(axis=(1, 2)).tolist(), (levels * inside).sum(axis=(1, 2)).tolist()
    class_ids = 1 + (sample_map(segmentation.maps.by_class) * is_visible).sum(axis=(2, 3)).argmax(axis=0)
    return [
        (segmentation.classes[class_id], total / count / 255 if count else segmentation.threshold)
        for class_id, total, count in zip(class_ids, totals, counts, strict=True)
    ]


def _create_pane(
    view: LevelView, segment: PaneSegment, polyline: GroundPolyline | None, class_name: str, confidence: float
) -> Pane:
    fields = {
        "class": class_name,
        "confidence": round(confidence, 3),
        "method": segment.bounds.method if segment.bounds else "assumed",
        "overhead": segment.overhead,
        "range_m": polyline and round(polyline.range_m, 3),
        "ends_m": polyline and polyline.points_m[[0, -1]].round(3).tolist(),
        "at_most_m": polyline and round(polyline.at_most_m, 3),
        "far_ends_m": polyline and polyline.far_points_m[[0, -1]].round(3).tolist(),
        "edges": measure_pane_edges(view, segment.outline, segment.columns),
    }
    return Pane.model_validate(fields)
