"""Replays a bag to an output directory."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TextIO

import numpy as np
from tqdm import tqdm

from clearpane.io.output_directory import OutputDirectory
from clearpane.io.rosbag import BagError, BagReader
from clearpane.io.video import write_video
from clearpane.obstacles.glass_map import GlassMap
from clearpane.obstacles.glass_map_files import save_glass_map
from clearpane.replay.captures import CaptureReader
from clearpane.replay.discovery import BagLayout, discover_layout
from clearpane.replay.overlay import OverlayRenderer
from clearpane.replay.processing import ReplayedFrame, process_captures
from clearpane.replay.settings import ReplaySettings
from clearpane.replay.survey import is_surveyed_topic, survey_messages
from clearpane.scheduling.concurrent_inference import SegmentFunction

FRAMES_NAME, MAP_NAME, VIDEO_NAME = "frames.jsonl", "glass_map.yaml", "overlay.mp4"

_DEFAULT_FPS, _FPS_RANGE = 10.0, (0.1, 120.0)


@dataclass
class ReplaySummary:
    """The counts of a replay.

    Attributes:
        frame_count: The lines of frames.jsonl.
        error_counts: The failed frames, by error code.
        first_errors: The first message of each error code.
        warning_counts: The frames that each warning applies to.
    """

    frame_count: int = 0
    error_counts: Counter[str] = field(default_factory=Counter)
    first_errors: dict[str, str] = field(default_factory=dict)
    warning_counts: Counter[str] = field(default_factory=Counter)


def inspect_bag(bag: BagReader, settings: ReplaySettings) -> BagLayout:
    """Read `bag` once, and select its inputs.

    Raises:
        BagError: An input is missing or ambiguous.
    """
    messages = tqdm(bag.read_messages(is_surveyed_topic), "Indexing", leave=False, unit=" messages", delay=0.5)
    try:
        return discover_layout(survey_messages(messages), settings)
    except BagError as error:
        raise BagError("; ".join([*bag.damage, str(error)])) from None


def replay_bag(
    bag: BagReader,
    layout: BagLayout,
    settings: ReplaySettings,
    segment_pixels: SegmentFunction,
    output_directory: OutputDirectory,
    *,
    initial_map: GlassMap | None = None,
    with_video: bool = True,
) -> ReplaySummary:
    """Process every frame of `bag`, and write frames.jsonl, the glass map and the video.

    Args:
        bag: The recording.
        layout: The result of `inspect_bag`.
        settings: The settings that `inspect_bag` received.
        segment_pixels: Runs the model.
        output_directory: Receives each file when it is complete.
        initial_map: A map to update in place. None starts an empty one.
        with_video: Whether to write the video.

    Raises:
        BagError: `initial_map` is in another frame than the bag's map.
    """
    if initial_map and initial_map.frame_id != layout.map_frame:
        raise BagError(f"--map is in the frame {initial_map.frame_id!r}, but the bag's is {layout.map_frame!r}")
    glass_map = initial_map or (GlassMap(layout.map_frame) if layout.map_frame else None)
    summary, total = ReplaySummary(), sum(camera.image.message_count for camera in layout.cameras)
    depth_cameras = {camera.image.name for camera in layout.cameras if camera.depth}

    def record_frames(frames: Iterable[ReplayedFrame], file: TextIO) -> Iterator[ReplayedFrame]:
        for replayed in frames:
            file.write(json.dumps(_serialize_frame(replayed), separators=(",", ":")) + "\n")
            _count_frame(summary, replayed, replayed.capture.camera in depth_cameras)
            if glass_map:
                _update_map(glass_map, replayed)
            yield replayed

    with (
        output_directory.write_file(FRAMES_NAME) as frames_path,
        frames_path.open("w", encoding="utf-8", newline="\n") as file,
        closing(process_captures(CaptureReader(bag, layout, settings), segment_pixels, settings.obstacles)) as frames,
        tqdm(record_frames(frames, file), "Replaying", total, leave=False, unit="frame", delay=0.5) as recorded,
    ):
        if with_video:
            _write_overlay_video(recorded, layout, glass_map, output_directory)
        else:
            for _ in recorded:
                pass
    if glass_map:
        save_glass_map(glass_map, output_directory.path / MAP_NAME, lambda path: output_directory.write_file(path.name))
    return summary


def _serialize_frame(replayed: ReplayedFrame) -> dict:
    line = {"stamp_s": replayed.capture.stamp_s, "camera": replayed.capture.camera}
    if replayed.result is None:
        return line | {"code": replayed.error and replayed.error.code, "message": str(replayed.error)}
    # Timings would make the file differ between runs.
    return line | replayed.result.obstacles.model_dump(mode="json", exclude={"timings_ms"})


def _count_frame(summary: ReplaySummary, replayed: ReplayedFrame, is_depth_expected: bool) -> None:
    summary.frame_count += 1
    capture = replayed.capture
    if replayed.error:
        summary.error_counts[replayed.error.code] += 1
        summary.first_errors.setdefault(replayed.error.code, str(replayed.error))
        return
    if is_depth_expected and capture.depth is None:
        summary.warning_counts["ranged without depth, since none is within --max-depth-skew-ms"] += 1
    if capture.pose is not None and capture.odometry_to_map is None:
        summary.warning_counts["not mapped, since TF had no map frame yet"] += 1
    if replayed.result and replayed.result.obstacles.warnings:
        summary.warning_counts[f"with doubtful depth or extrinsics; see `warnings` in {FRAMES_NAME}"] += 1


def _update_map(glass_map: GlassMap, replayed: ReplayedFrame) -> None:
    capture, result = replayed.capture, replayed.result
    if capture.pose is None or capture.odometry_to_map is None:
        return
    glass_map.update(
        result.obstacles.scan if result else None,
        capture.pose,
        capture.stamp_s,
        odometry_to_map=capture.odometry_to_map,
        camera=capture.camera,
        visible_ranges_m=result.compute_visible_ranges_m() if result else None,
    )


def _write_overlay_video(
    frames: Iterable[ReplayedFrame], layout: BagLayout, glass_map: GlassMap | None, output_directory: OutputDirectory
) -> None:
    """Write one video frame for each image of the camera that has the most images."""
    renderer = OverlayRenderer([camera.image.name for camera in layout.cameras], glass_map)
    topic = max((camera.image for camera in layout.cameras), key=lambda topic: topic.message_count)
    duration_s = topic.end_s - topic.start_s
    fps = float(np.clip((topic.message_count - 1) / duration_s, *_FPS_RANGE)) if duration_s > 0 else _DEFAULT_FPS

    def render_frames() -> Iterator[np.ndarray]:
        for replayed in frames:
            renderer.add_frame(replayed)
            if replayed.capture.camera == topic.name:
                yield renderer.render_frame()

    with output_directory.write_file(VIDEO_NAME) as path:
        write_video(path, render_frames(), round(fps, 2))
