"""Assigns an output file to each input file, and rejects conflicts before any file is written."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from clearpane.io.image import IMAGE_SUFFIXES
from clearpane.io.output_directory import OutputDirectory
from clearpane.results.errors import BadParameterError

VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".ivf", ".lrv",
    ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut",
    ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip


@dataclass(frozen=True)
class FileTask:
    """An input file and the name of its output file."""

    input_path: Path
    output_name: str

    @property
    def is_video(self) -> bool:
        """Whether the input has a video suffix."""
        return _is_video(self.input_path)


def list_input_files(inputs: Iterable[Path], output_directory: OutputDirectory) -> tuple[list[Path], dict[Path, str]]:
    """Replace each directory in `inputs` with the images and videos directly in it. Hidden files are ignored.

    Args:
        inputs: Files and directories.
        output_directory: Its earlier outputs are not inputs, unless `inputs` names them.

    Returns:
        The distinct files, and the reason for each directory entry that is skipped.

    Raises:
        BadParameterError: No input has an image or video.
    """
    inputs, paths, skipped = list(inputs), [], {}
    for input_path in inputs:
        if not input_path.is_dir():
            paths.append(input_path)
            continue
        is_output_directory = output_directory.path.is_dir() and input_path.samefile(output_directory.path)
        for path in sorted(entry for entry in input_path.iterdir() if not entry.name.startswith(".")):
            if path.is_dir():
                skipped[path] = "subdirectory"
            elif path.suffix.lower() not in IMAGE_SUFFIXES and not _is_video(path):
                skipped[path] = "not an image or video suffix"
            elif is_output_directory and output_directory.is_own_output(path.name):
                skipped[path] = "output of an earlier run"
            else:
                paths.append(path)
    if not paths:
        raise BadParameterError(f"{inputs[0]} holds no image or video: pass the directory that directly contains them")
    named = {_resolve_parent(path) for path in inputs}
    skipped = {path: reason for path, reason in skipped.items() if _resolve_parent(path) not in named}
    return list({_resolve_parent(path): path for path in paths}.values()), skipped


def plan_output_paths(
    input_paths: list[Path], output_directory: OutputDirectory, image_suffix: str, video_suffix: str
) -> list[FileTask]:
    """Assign its stem and the output suffix to each image and video.

    Inputs that share a stem keep their whole names, as in `door.jpg.png` and `door.heic.png`.

    Args:
        input_paths: Image and video files.
        output_directory: Where the outputs go.
        image_suffix: The output suffix for images.
        video_suffix: The output suffix for videos.

    Returns:
        One task per input, in order.

    Raises:
        BadParameterError: Two inputs share an output, or an output would replace an input or a protected file.
    """
    names = [path.stem + (video_suffix if _is_video(path) else image_suffix) for path in input_paths]
    name_counts = Counter(name.casefold() for name in names)  # many file systems ignore case
    tasks = [
        FileTask(path, name if name_counts[name.casefold()] == 1 else path.name + Path(name).suffix)
        for path, name in zip(input_paths, names, strict=True)
    ]
    input_ids = {_get_file_id(each) for path in input_paths for each in (path, path.resolve())} - {None}
    tasks_by_name: dict[str, FileTask] = {}
    for task in tasks:
        output_path = output_directory.path / task.output_name
        if (other := tasks_by_name.setdefault(task.output_name.casefold(), task)) is not task:
            raise BadParameterError(
                f"{other.input_path} and {task.input_path} would both be written to {output_path}: "
                "run each with its own -o directory"
            )
        if _get_file_id(output_path) in input_ids:
            raise BadParameterError(f"{output_path} is an input and would be overwritten: choose another -o directory")
    output_directory.check_replaceable(task.output_name for task in tasks)
    return tasks


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _resolve_parent(path: Path) -> Path:
    """Return one path for every spelling of `path`. A symbolic link stays distinct from its target."""
    return path.parent.resolve() / path.name


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
