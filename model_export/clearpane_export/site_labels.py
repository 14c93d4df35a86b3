"""The dataset of `clearpane-model distill`: frames that the student is uncertain of, with the teacher's masks."""

from collections.abc import Sequence
from pathlib import Path

from clearpane.cli.frame_selection import FrameCounts, open_sources, select_frames, write_selection
from clearpane.io.output_directory import OutputDirectory
from clearpane.options import DEFAULT_OPTIONS
from clearpane.scheduling.concurrent_inference import create_segment_function
from clearpane.segmenter import Segmenter


def write_teacher_dataset(
    inputs: Sequence[Path],
    dataset_directory: Path,
    *,
    student: str | Path | None,
    teacher: str | Path,
    count: int,
    stride: int,
    image_topics: Sequence[str],
    device: str,
) -> FrameCounts:
    """Select frames as `clearpane select` does, and write them with the teacher's outlines.

    Args:
        inputs: Images, videos, directories of those, and bags.
        dataset_directory: An empty directory.
        student: The model whose uncertainty selects the frames: a directory, a built-in name, or None for the default.
        teacher: The model that labels them.
        count: The maximum number of frames.
        stride: Every `stride`th frame of a video or topic is a candidate.
        image_topics: The topics to read from the bags. Empty selects every color topic.
        device: `auto`, `cpu` or `cuda`.

    Returns:
        The number of scored, blind and unreadable frames.
    """
    output_directory = OutputDirectory(dataset_directory)
    sources = open_sources(inputs, image_topics, output_directory)
    segmenters = Segmenter(student, device), Segmenter(teacher, device)
    run_student, run_teacher = (create_segment_function(segmenter, DEFAULT_OPTIONS) for segmenter in segmenters)
    selected, counts = select_frames(sources, run_student, count, stride)
    write_selection(selected, sources, run_teacher, segmenters[1].model.spec.classes, output_directory)
    return counts
