"""Adapters from an encoded request to an encoded response. They run on a worker thread."""

from functools import partial
from typing import NamedTuple

from clearpane.io.depth import encode_depth
from clearpane.io.image import ImageInput
from clearpane.obstacles import Frame, ObstaclePipeline
from clearpane.protocol.messages import StreamRequest
from clearpane.protocol.outputs import encode_output
from clearpane.results.obstacles import Obstacles
from clearpane.results.segmentation import compute_unusable_fraction
from clearpane.results.timing import round_timings, time_stage
from clearpane.scheduling.job import Job
from clearpane.scheduling.scheduler import Scheduler
from clearpane.segmenter import PreprocessedInput, Segmenter
from clearpane.server.forms import extract_named_parts, extract_single_file
from clearpane.server.query import InferenceQuery, ObstaclesQuery, SegmentQuery, StreamQuery


class EncodedResult(NamedTuple):
    """A response body, with the values that the transport sends beside it."""

    content: bytes
    unusable_fraction: float
    obstacles: Obstacles | None = None


class RequestHandler:
    """Handles the requests for one model. Each method raises a `ClearpaneError` for invalid input."""

    def __init__(self, scheduler: Scheduler, segmenter: Segmenter) -> None:
        self._scheduler, self._segmenter = scheduler, segmenter

    def handle_segment(self, query: SegmentQuery, content_type: str, body: bytes, job: Job) -> EncodedResult:
        """Return the response of `POST /segment`."""
        return self._segment_and_encode(query, extract_single_file(content_type, body), job)

    def handle_obstacles(self, query: ObstaclesQuery, content_type: str, body: bytes, job: Job) -> EncodedResult:
        """Return the response of `POST /obstacles`."""
        parts = extract_named_parts(content_type, body, required=("image", "camera"), optional=("depth", "lidar"))
        model_input = self._preprocess_image(query, job, parts["image"])
        pipeline = self._create_pipeline(query, job, model_input)
        frame = Frame(parts["image"], parts["camera"], parts.get("depth"), lidar=parts.get("lidar"))
        if query.output == "json":
            content = _merge_timings(pipeline.process_frame(frame).obstacles, job).model_dump_json().encode()
        else:
            repaired_depth = pipeline.repair_depth(frame)
            with time_stage(job.timings_ms, "encode"):
                content = encode_depth(repaired_depth)
        return EncodedResult(content, compute_unusable_fraction(model_input.usable))

    def handle_frame(self, query: StreamQuery, request: StreamRequest, job: Job) -> EncodedResult:
        """Return the encoded segmentation of a stream frame, and its obstacles if it has a camera."""
        if request.camera is None:
            return self._segment_and_encode(query, request.image, job)
        pipeline = self._create_pipeline(query, job, self._preprocess_image(query, job, request.image))
        result = pipeline.process_frame(Frame(request.image, request.camera, request.depth))
        obstacles = _merge_timings(result.obstacles, job)
        content = encode_output(result.segmentation, query.output, result.image.get_full_resolution)
        return EncodedResult(content, obstacles.unusable_fraction, obstacles)

    def _segment_and_encode(self, query: SegmentQuery, image: bytes, job: Job) -> EncodedResult:
        model_input = self._preprocess_image(query, job, image)
        segmentation = self._scheduler.segment(job, self._segmenter, model_input)
        content = encode_output(segmentation, query.output, model_input.image.get_full_resolution)
        return EncodedResult(content, segmentation.unusable_fraction)

    def _create_pipeline(
        self, query: ObstaclesQuery | StreamQuery, job: Job, model_input: PreprocessedInput
    ) -> ObstaclePipeline:
        segment = partial(self._scheduler.segment, job, self._segmenter)
        return ObstaclePipeline(lambda image: model_input, segment, query)

    def _preprocess_image(self, query: InferenceQuery, job: Job, image: ImageInput) -> PreprocessedInput:
        on_size = partial(self._scheduler.reserve_pixels, job)
        is_overlay = isinstance(query, SegmentQuery) and query.output == "overlay"
        return self._segmenter.preprocess(
            image, query.options, on_size=on_size, timings_ms=job.timings_ms, prefetch_full_resolution=is_overlay
        )


def _merge_timings(obstacles: Obstacles, job: Job) -> Obstacles:
    """Add the geometry stage to `job.timings_ms`, and return `obstacles` with every stage of the job."""
    job.timings_ms.update(obstacles.timings_ms)
    return obstacles.model_copy(update={"timings_ms": round_timings(job.timings_ms)})
