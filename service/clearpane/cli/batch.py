"""Segments many files, so that decoding and encoding overlap inference."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from clearpane.io.output_directory import OutputDirectory
from clearpane.io.output_paths import FileTask
from clearpane.io.terminal import escape_control_characters
from clearpane.protocol.outputs import OutputFormat, encode_frame_line, encode_output
from clearpane.results.errors import BlindFrameError, ClearpaneError
from clearpane.scheduling.concurrent_inference import ConcurrentSegmenter, map_in_order


class TaskResult(NamedTuple):
    """The outcome of one task. No file is written if `error` is set."""

    task: FileTask
    error: Exception | None = None
    blind_frame_indices: tuple[int, ...] = ()
    unusable_fraction: float = 0.0
    """For a video, the maximum over the frames that are not blind."""


class BatchSegmenter:
    """Segments files, and writes each result as `output_format`. A video gives JSON Lines or an overlay."""

    def __init__(
        self, segmenter: ConcurrentSegmenter, output_directory: OutputDirectory, output_format: OutputFormat
    ) -> None:
        self._segmenter, self._output_directory, self._output_format = segmenter, output_directory, output_format

    def run_tasks(self, tasks: list[FileTask]) -> Iterator[TaskResult]:
        """Write the output of each task, images first, and yield its result. A failed task does not stop the others."""
        yield from map_in_order(self._run_task, [task for task in tasks if not task.is_video])
        yield from map(self._run_task, [task for task in tasks if task.is_video])

    def _run_task(self, task: FileTask) -> TaskResult:
        try:
            return self._write_video(task) if task.is_video else self._write_image(task)
        except (ClearpaneError, OSError) as error:
            return TaskResult(task, error)

    def _write_image(self, task: FileTask) -> TaskResult:
        with ExitStack() as resources:
            result, image = self._segmenter.segment(task.input_path, resources)
            with self._output_directory.write_file(task.output_name) as path:
                path.write_bytes(encode_output(result, self._output_format, image.get_full_resolution))
        return TaskResult(task, unusable_fraction=result.unusable_fraction)

    def _write_video(self, task: FileTask) -> TaskResult:
        from clearpane.io.video import VideoReader, write_video  # loads FFmpeg

        blind_frame_indices, unusable_fractions = [], [0.0]
        is_json = self._output_format == "json"

        def process_frame(indexed_frame: tuple[int, tuple[float, np.ndarray]]) -> Any:
            index, (stamp_s, frame) = indexed_frame
            try:
                result, _ = self._segmenter.segment(frame)
            except BlindFrameError as error:
                blind_frame_indices.append(index)
                return encode_frame_line(index, stamp_s, error) if is_json else _draw_blind_frame(frame)
            unusable_fractions.append(result.unusable_fraction)
            return encode_frame_line(index, stamp_s, result) if is_json else result.overlay(frame)

        name = escape_control_characters(task.input_path.name)
        with (
            closing(VideoReader(task.input_path)) as video,
            self._output_directory.write_file(task.output_name) as path,
            closing(map_in_order(process_frame, enumerate(video.read_stamped_frames()))) as outputs,
            tqdm(outputs, name, video.frame_count or None, leave=False, unit="frame", delay=0.5) as frames,
        ):
            if is_json:
                with path.open("wb") as file:
                    file.writelines(frames)
            else:
                write_video(path, frames, video.fps)
        return TaskResult(task, None, tuple(sorted(blind_frame_indices)), max(unusable_fractions))


def _draw_blind_frame(frame: np.ndarray) -> np.ndarray:
    """Return `frame` with yellow diagonal stripes, so that it cannot be mistaken for a view with no glass."""
    rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
    is_stripe = (rows + columns) // max(1, frame.shape[1] // 32) % 4 == 0
    return np.where(is_stripe[..., None], np.array([255, 215, 0], np.uint8), frame)
