"""The two passes of `clearpane select`: score every frame, then read the selected ones again and write them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from tqdm import tqdm

from clearpane.cli.frame_sources import FrameDecoder, FrameSource, list_frame_sources
from clearpane.cli.options import print_line
from clearpane.datasets.classes import BACKGROUND
from clearpane.evaluation.outlines import make_labelme_document
from clearpane.evaluation.selection import Candidate, FrameSelector, compute_descriptor, compute_uncertainty
from clearpane.io.output_directory import OutputDirectory
from clearpane.io.png import encode_png
from clearpane.io.rosbag import BagError
from clearpane.results.errors import BadImageError, BlindFrameError, TooLargeError
from clearpane.scheduling.concurrent_inference import SegmentFunction, map_in_order

CLASS_LIST_NAME = "classes.txt"
_READ_ERRORS = (BadImageError, TooLargeError, BagError, OSError)


class _ScoredFrame(NamedTuple):
    source_index: int
    frame_index: int | None  # None for an error of the whole source
    outcome: Candidate | Exception


@dataclass
class FrameCounts:
    """The number of frames by outcome. A video that cannot be read to its end counts as one failure."""

    scored: int = 0
    blind: int = 0
    failed: int = 0

    def raise_for_failures(self) -> None:
        """Raise `click.ClickException` if a file or frame was unreadable."""
        if self.failed:
            raise click.ClickException(f"{self.failed} files or frames could not be read, as listed above")


def open_sources(
    inputs: Sequence[Path], image_topics: Sequence[str], output_directory: OutputDirectory
) -> list[FrameSource]:
    """Call `list_frame_sources` and print its warnings. A conflict in `output_directory` raises before inference."""
    sources, warnings = list_frame_sources(inputs, image_topics, output_directory)
    _check_existing_outputs(sources, output_directory)
    for warning in warnings:
        print_line(f"Warning: {warning}", err=True)
    return sources


def select_frames(
    sources: Sequence[FrameSource], segment_pixels: SegmentFunction, count: int, stride: int
) -> tuple[list[Candidate], FrameCounts]:
    """Select up to `count` of every `stride`th frame, and print each run of blind or invalid frames.

    Raises:
        click.ClickException: No frame is usable.
    """

    def read_frames() -> Iterator[tuple[int, int | None, FrameDecoder | Exception]]:
        for source_index, source in enumerate(sources):
            try:
                for frame_index, decode_frame in islice(enumerate(source.read_frames()), 0, None, stride):
                    yield source_index, frame_index, decode_frame
            except _READ_ERRORS as error:
                yield source_index, None, error

    def score_frame(frame: tuple[int, int | None, FrameDecoder | Exception]) -> _ScoredFrame:
        source_index, frame_index, decode_frame = frame
        if isinstance(decode_frame, Exception):
            return _ScoredFrame(source_index, frame_index, decode_frame)
        try:
            pixels = decode_frame()
            uncertainty = compute_uncertainty(segment_pixels(pixels).maps)
        except (BlindFrameError, *_READ_ERRORS) as error:
            return _ScoredFrame(source_index, frame_index, error.with_traceback(None))  # a traceback holds the pixels
        candidate = Candidate(source_index, frame_index or 0, uncertainty, compute_descriptor(pixels))
        return _ScoredFrame(source_index, frame_index, candidate)

    selector, counts = FrameSelector(count), FrameCounts()
    with closing(map_in_order(score_frame, read_frames())) as results:
        progress = tqdm(results, unit=" frames", leave=False, disable=None)
        for (source_index, reason), run in groupby(progress, lambda each: (each.source_index, _get_skip_reason(each))):
            first_index = last_index = None
            for _, last_index, outcome in run:
                first_index = last_index if first_index is None else first_index
                if isinstance(outcome, Candidate):
                    selector.add_candidate(outcome)
                    counts.scored += 1
                elif isinstance(outcome, BlindFrameError):
                    counts.blind += 1
                else:
                    counts.failed += 1
            if reason:
                source, frames = sources[source_index], ""
                if source.is_sequence and last_index is not None:
                    frames = (
                        f" frames {first_index}-{last_index}" if first_index != last_index else f" frame {last_index}"
                    )
                with tqdm.external_write_mode():
                    print_line(f"Skipped {source.description}{frames}: {reason}", err=True)
    if not (selected := selector.select_frames()):
        raise click.ClickException("every frame is blind or unreadable, as listed above")
    return selected, counts


def _check_existing_outputs(sources: Sequence[FrameSource], output_directory: OutputDirectory) -> None:
    """Check every existing file that a frame of `sources` could replace, so that a conflict precedes the inference.

    Raises:
        BadParameterError: As for `OutputDirectory.check_replaceable`.
    """
    image_stems = {source.stem for source in sources if not source.is_sequence}
    sequence_stems = {source.stem for source in sources if source.is_sequence}
    names = [CLASS_LIST_NAME]
    for path in sorted(output_directory.path.glob("*")):
        prefix, _, frame_index = path.stem.rpartition("-")
        is_frame = prefix in sequence_stems and frame_index.isdigit()
        if path.suffix in (".png", ".json") and (is_frame or path.stem in image_stems):
            names.append(path.name)
    output_directory.check_replaceable(names)


def write_selection(
    selected: Sequence[Candidate],
    sources: Sequence[FrameSource],
    segment_pixels: SegmentFunction,
    classes: Sequence[str],
    output_directory: OutputDirectory,
) -> None:
    """Write the class list, and a PNG and a LabelMe file for each of `selected`."""

    def write_bytes(name: str, content: bytes) -> None:
        with output_directory.write_file(name) as path:
            path.write_bytes(content)

    def encode_files(frame: tuple[str, np.ndarray]) -> dict[str, bytes]:
        stem, pixels = frame
        document = make_labelme_document(segment_pixels(pixels).labels, classes, f"{stem}.png")
        return {f"{stem}.png": encode_png(pixels), f"{stem}.json": json.dumps(document).encode()}

    write_bytes(CLASS_LIST_NAME, "".join(f"{name}\n" for name in (BACKGROUND, *classes[1:])).encode())
    with closing(map_in_order(encode_files, _read_selected_frames(selected, sources))) as results:
        for files in tqdm(results, "Labeling", len(selected), unit=" frames", leave=False, disable=None):
            for name, content in files.items():
                write_bytes(name, content)


def _read_selected_frames(
    selected: Sequence[Candidate], sources: Sequence[FrameSource]
) -> Iterator[tuple[str, np.ndarray]]:
    for source_index, positions in groupby(sorted(each[:2] for each in selected), lambda position: position[0]):
        source, frame_indices = sources[source_index], {frame_index for _, frame_index in positions}
        for frame_index, decode_frame in enumerate(islice(source.read_frames(), max(frame_indices) + 1)):
            if frame_index in frame_indices:
                yield source.get_frame_stem(frame_index), decode_frame()


def _get_skip_reason(frame: _ScoredFrame) -> str | None:
    if isinstance(frame.outcome, Candidate):
        return None
    if isinstance(frame.outcome, BlindFrameError):
        return "blind"
    return str(getattr(frame.outcome, "strerror", None) or frame.outcome)
