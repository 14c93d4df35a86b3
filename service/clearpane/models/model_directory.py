"""The files of a model directory, and writing them without losing existing data."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clearpane.io.atomic_write import replace_durably
from clearpane.models.spec import GRAPH_FILE, SPEC_FILE, WEIGHTS_FILE, ModelSpec
from clearpane.results.errors import ModelError

CALIBRATION_FILE = "calibration.safetensors"
CHECKSUMS_FILE = "checksums.sha256"
PRETRAINED_FILE = "pretrained.safetensors"
REFERENCE_FILE = "reference.npz"
"""Optional in a model directory. It holds `key`, and the outputs as `arr_0`, `arr_1` and, for a floor map, `arr_2`."""
PREPARED_GRAPHS = "prepared-*.onnx"
SOURCE_FILES = (GRAPH_FILE, WEIGHTS_FILE, CALIBRATION_FILE)


def list_model_files(directory: Path) -> list[Path]:
    """Return the model files that exist in `directory`, with `model.json` last."""
    patterns = (*SOURCE_FILES, CHECKSUMS_FILE, PRETRAINED_FILE, REFERENCE_FILE, PREPARED_GRAPHS, SPEC_FILE)
    return [path for pattern in patterns for path in sorted(directory.glob(pattern))]


def check_output_directory(directory: Path, *, overwrite: bool = False) -> None:
    """Check, before long work, that a model can be written to `directory`.

    Args:
        directory: The output directory, which need not exist.
        overwrite: Whether an existing model may be replaced.

    Raises:
        ModelError: `directory` is a file, or contains a model and `overwrite` is false.
    """
    if directory.exists() and not directory.is_dir():
        raise ModelError(f"{directory} is a file: choose a directory")
    if not overwrite and (existing_files := list_model_files(directory)):
        raise ModelError(
            f"{directory} already holds {existing_files[-1].name}: choose another directory, or pass --overwrite"
        )


@contextmanager
def stage_model_directory(directory: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Stage a model, and move it into `directory` if the block succeeds. Other files there are not modified.

    Args:
        directory: The output directory, which need not exist.
        overwrite: Whether an existing model may be replaced.

    Yields:
        An empty staging directory.

    Raises:
        ModelError: `directory` is a file, or contains a model and `overwrite` is false.
    """
    check_output_directory(directory, overwrite=overwrite)
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as name:
            yield Path(name)
            check_output_directory(directory, overwrite=overwrite)  # Another process may have written one.
            # The spec is deleted first and written last, so that no reader loads a mix of two models.
            for path in reversed(list_model_files(directory)):
                path.unlink()
            for path in list_model_files(Path(name)):
                replace_durably(path, directory / path.name)
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def copy_model(
    source_directory: Path, output_directory: Path, spec: ModelSpec | None = None, *, overwrite: bool = False
) -> None:
    """Copy a model's files.

    Args:
        source_directory: The model to copy.
        output_directory: The destination, which may equal `source_directory`.
        spec: Replaces the model's own spec.
        overwrite: Whether an existing model may be replaced.

    Raises:
        ModelError: The source is invalid, or the destination contains a model and `overwrite` is false.
    """
    spec = spec or ModelSpec.read(source_directory)
    with stage_model_directory(output_directory, overwrite=overwrite) as staging_directory:
        for path in list_model_files(source_directory):
            shutil.copyfile(path, staging_directory / path.name)
        spec.write(staging_directory)
