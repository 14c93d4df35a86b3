"""Loads a network or a teacher from any of the sources that the commands accept."""

from collections.abc import Sequence
from pathlib import Path

from clearpane.results.errors import BadParameterError
from clearpane_export import checkpoints
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.export import load_folder
from clearpane_export.training.distributed import DistributedContext
from clearpane_export.training.teachers import Teacher, create_network_teacher, create_runtime_teacher
from clearpane_export.upstream_checkpoint import is_upstream_checkpoint, load_upstream_checkpoint


def load_model(model: str | Path, output_stride: int | None = None, classes: Sequence[str] | None = None) -> Checkpoint:
    """Load `model` as a checkpoint.

    Args:
        model: A built-in model's name, a model directory, a checkpoint file or an upstream EBLNet checkpoint.
        output_stride: For an upstream checkpoint that does not record it.
        classes: For an upstream checkpoint: the class names, background first.

    Returns:
        The checkpoint, with its network on the CPU in eval mode.

    Raises:
        BadParameterError: `output_stride` or `classes` is set for a model that records its own.
        ModelError: `model` is missing or invalid.
    """
    path = Path(model)
    if path.is_file() and is_upstream_checkpoint(path):
        return load_upstream_checkpoint(path, output_stride, classes)
    if output_stride or classes:
        raise BadParameterError(f"{path} records its classes and output stride: omit --classes and --output-stride")
    return checkpoints.load(path) if path.is_file() else load_folder(path)


def load_teacher(model: str | Path, context: DistributedContext) -> Teacher:
    """Load a built-in model, a model directory or a checkpoint on the training device.

    On a CPU, the first two run as they are served, because int8 inference is faster than PyTorch's.

    Raises:
        ModelError: `model` is missing or invalid.
    """
    if context.device.type == "cpu" and not Path(model).is_file():
        return create_runtime_teacher(model)
    return create_network_teacher(load_model(model), context)
