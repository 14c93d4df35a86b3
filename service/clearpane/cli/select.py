"""`clearpane select`."""

from pathlib import Path
from typing import Any

import click

from clearpane.cli.options import (
    device_option,
    frame_input_options,
    model_option,
    output_directory_option,
    overwrite_files_option,
    print_line,
    size_option,
    threshold_option,
)
from clearpane.options import InferenceOptions


@click.command()
@frame_input_options
@output_directory_option
@click.option("--count", type=click.IntRange(1), default=30, show_default=True, help="The number of frames to select.")
@threshold_option
@size_option
@model_option
@device_option
@overwrite_files_option
def select(
    inputs: tuple[Path, ...],
    output_path: Path,
    count: int,
    stride: int,
    image_topics: tuple[str, ...],
    model: Path | None,
    device: str,
    overwrite: bool,
    **option_values: Any,
) -> None:
    """Select uncertain and diverse frames to label, and write them with the model's outlines as LabelMe files.

    INPUT is an image, a video, a directory of those, or a rosbag2 recording. A frame that cannot be read is listed,
    the others are used, and the exit status is 1.
    """
    from clearpane.cli.frame_selection import open_sources, select_frames, write_selection
    from clearpane.io.image import IMAGE_SUFFIXES
    from clearpane.io.output_directory import OutputDirectory
    from clearpane.scheduling.concurrent_inference import create_segment_function
    from clearpane.segmenter import Segmenter

    options, output_directory = InferenceOptions(**option_values), OutputDirectory(output_path, overwrite=overwrite)
    sources = open_sources(inputs, image_topics, output_directory)
    segmenter = Segmenter(model, device)
    output_path.mkdir(parents=True, exist_ok=True)  # fails before the inference, not after it

    segment_pixels = create_segment_function(segmenter, options)
    selected, counts = select_frames(sources, segment_pixels, count, stride)
    write_selection(selected, sources, segment_pixels, segmenter.model.spec.classes, output_directory)

    print_line(f"Selected {len(selected)} of {counts.scored} frames to {output_path}; {counts.blind} more were blind")
    if len(selected) < count:
        print_line(f"Warning: --count is {count}, but only {len(selected)} frames are distinct", err=True)
    if other_count := sum(path.suffix.lower() in IMAGE_SUFFIXES for path in output_path.iterdir()) - len(selected):
        print_line(f"Warning: {output_path} also holds {other_count} images that this run did not select", err=True)
    counts.raise_for_failures()
