"""`clearpane segment`."""

import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from clearpane.cli.options import (
    device_option,
    model_option,
    output_directory_option,
    overwrite_files_option,
    print_line,
    refine_option,
    size_option,
    threshold_option,
)
from clearpane.options import InferenceOptions

# Repeated from `protocol.outputs`, so that --help does not import the image libraries.
_OUTPUT_FORMATS = ["mask", "labels", "probability", "boundary", "overlay", "json"]


@click.command()
@click.argument(
    "inputs", metavar="IMAGE_VIDEO_OR_DIRECTORY...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@output_directory_option
@click.option(
    "--output",
    "output_format",
    type=click.Choice(_OUTPUT_FORMATS),
    help="The output format.  [default: mask; for a video, overlay]",
)
@refine_option
@threshold_option
@size_option
@model_option
@device_option
@overwrite_files_option
def segment(
    inputs: tuple[Path, ...],
    output_path: Path,
    output_format: Any,
    model: Path | None,
    device: str,
    overwrite: bool,
    **option_values: Any,
) -> None:
    """Write OUT/STEM.png for each image, and an overlay OUT/STEM.mp4 for each video.

    With --output json, write OUT/STEM.json for each image, and OUT/STEM.jsonl, a line for each frame, for each video.

    A file that cannot be read is listed, the others are processed, and the exit status is 1.
    """
    warnings.filterwarnings("ignore", module="PIL")

    import cv2
    from tqdm import tqdm

    from clearpane.cli.batch import BatchSegmenter
    from clearpane.io.output_directory import OutputDirectory
    from clearpane.io.output_paths import list_input_files, plan_output_paths
    from clearpane.scheduling.concurrent_inference import ConcurrentSegmenter
    from clearpane.segmenter import Segmenter

    options, output_directory = InferenceOptions(**option_values), OutputDirectory(output_path, overwrite=overwrite)
    input_paths, skipped = list_input_files(inputs, output_directory)
    suffixes = (".json", ".jsonl") if output_format == "json" else (".png", ".mp4")
    tasks = plan_output_paths(input_paths, output_directory, *suffixes)
    videos = [task.input_path for task in tasks if task.is_video]
    if videos and output_format not in (None, "overlay", "json"):
        raise click.ClickException(
            f"{videos[0]} is a video, which gives only an overlay or json: "
            f"omit --output {output_format}, or pass only images"
        )
    segmenter = Segmenter(model, device)
    segmenter.model.spec.select_input_shape(options.size, 1, 1)  # reports an unknown size once, not once per file
    output_path.mkdir(parents=True, exist_ok=True)
    if options.threshold is not None and output_format in ("probability", "boundary"):
        print_line(f"Warning: --threshold has no effect on --output {output_format}", err=True)
    if options.refine and output_format == "boundary":
        print_line("Warning: --refine has no effect on --output boundary", err=True)
    for path, reason in skipped.items():
        print_line(f"Skipped {path}: {reason}", err=True)

    cv2.setNumThreads(0)  # the worker threads already use every core
    batch = BatchSegmenter(ConcurrentSegmenter(segmenter, options), output_directory, output_format or "mask")
    failure_count = 0
    for task, error, blind_indices, unusable_fraction in tqdm(
        batch.run_tasks(tasks), total=len(tasks), unit="file", leave=False, delay=0.5
    ):
        failure_count += error is not None
        messages = [getattr(error, "strerror", None) or error] if error else []
        if blind_indices:
            messages.append(f"blind frames {_format_ranges(blind_indices)}")
        if unusable_fraction:
            extent = (
                f"up to {unusable_fraction:.0%} of a frame"
                if task.is_video
                else f"{unusable_fraction:.0%} of the image"
            )
            messages.append(f"warning: {extent} is unusable, so the result can omit glass there")
        for message in messages:
            with tqdm.external_write_mode():
                print_line(f"{task.input_path}: {message}", err=True)
    if failure_count:
        raise click.ClickException(f"{failure_count} of {len(tasks)} files failed, as listed above")
    print_line(
        f"Wrote {output_path / tasks[0].output_name if len(tasks) == 1 else f'{len(tasks)} files to {output_path}'}"
    )


def _format_ranges(indices: Sequence[int]) -> str:
    """Format ascending indices as in `0-3, 7`."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
