"""Runs one `ObstaclePipeline` for all cameras, with decoding and inference prefetched on worker threads."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from clearpane.obstacles import Frame, FrameResult, GlassMemory, ObstaclePipeline
from clearpane.replay.captures import Capture
from clearpane.results.errors import ClearpaneError
from clearpane.results.obstacles import ObstacleSettings
from clearpane.results.segmentation import Segmentation
from clearpane.scheduling.concurrent_inference import SegmentFunction, map_in_order


@dataclass
class ReplayedFrame:
    """The outcome of one capture: either `result` or `error` is set."""

    capture: Capture
    frame: Frame | None = None
    segmentation: Segmentation | None = None
    result: FrameResult | None = None
    error: ClearpaneError | None = None


def process_captures(
    captures: Iterable[Capture], segment_pixels: SegmentFunction, settings: ObstacleSettings
) -> Generator[ReplayedFrame]:
    """Yield the outcome of each of `captures`, in order."""

    def prefetch_frame(capture: Capture) -> ReplayedFrame:
        replayed = ReplayedFrame(capture)
        try:
            replayed.frame = capture.decode_frame()
            replayed.segmentation = segment_pixels(np.asarray(replayed.frame.image))
        except ClearpaneError as error:
            replayed.error = error
        return replayed

    def get_prefetched_segmentation(pixels: np.ndarray) -> Segmentation:
        assert current.segmentation is not None
        return current.segmentation

    memory = GlassMemory()
    pipeline = ObstaclePipeline.from_segment_function(get_prefetched_segmentation, settings, memory)
    with closing(map_in_order(prefetch_frame, captures)) as prefetched:
        for current in prefetched:
            if current.frame is not None and current.error is None:
                try:
                    current.result = pipeline.process_frame(replace(current.frame, camera_id=current.capture.camera))
                except ClearpaneError as error:
                    current.error = error
            if current.error is not None:
                memory.mark_camera_failed(current.capture.camera)
            yield current
