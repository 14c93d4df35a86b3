"""The teacher of a distillation run: a network in PyTorch, or a model directory in ONNX Runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from clearpane.models.shapes import Shape
from clearpane.results.errors import BadParameterError
from clearpane.runtime.model import Model
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.network import Stage, normalize_pixels
from clearpane_export.training.distributed import DistributedContext


@dataclass(frozen=True)
class Teacher:
    name: str
    classes: Sequence[str]
    input_shapes: Sequence[Shape]
    has_floor: bool
    predict_soft_targets: Callable[[Tensor], Tensor]
    """Maps N×H×W×3 uint8 pixels on the training device to the probabilities of `compute_soft_targets`."""

    def validate_classes(self, student_classes: Sequence[str]) -> None:
        """Raise `BadParameterError` unless this teacher predicts `student_classes`."""
        if list(self.classes) != list(student_classes):
            raise BadParameterError(
                f"the teacher {self.name!r} has classes {list(self.classes)}, but the student has "
                f"{list(student_classes)}: set --teacher or distillation.teacher to a model with the same classes"
            )


def create_network_teacher(checkpoint: Checkpoint, context: DistributedContext) -> Teacher:
    """Move the network of `checkpoint` to the training device, and return it as a teacher."""
    network = context.move_to_device(checkpoint.network).eval()
    return Teacher(
        checkpoint.name,
        checkpoint.classes,
        checkpoint.sizes["default"],
        checkpoint.network.config.floor,
        lambda pixels: compute_soft_targets(network(normalize_pixels(pixels))[-1]),
    )


def compute_soft_targets(stage: Stage) -> Tensor:
    """Stack a teacher's last stage as N×C×h×w probabilities: the classes, the boundary, and the floor if it has one."""
    floor = [] if stage.floor is None else [stage.floor.sigmoid()]
    return torch.cat([stage.merge.softmax(1), stage.compute_boundary()[:, None], *floor], dim=1)


def create_runtime_teacher(model_directory: str | Path) -> Teacher:
    """Load `model_directory` as it is served on a CPU, with PyTorch's thread count, and return it as a teacher."""
    model = Model(model_directory, "cpu", torch.get_num_threads())

    def predict_soft_targets(pixels: Tensor) -> Tensor:
        probabilities, *maps = (
            torch.from_numpy(output) for output in model.predict(pixels.numpy()) if output is not None
        )
        return torch.cat([probabilities, torch.stack(maps, dim=1)], dim=1)

    input_shapes = model.spec.sizes["default"]
    has_floor = model.predict(torch.zeros(1, *input_shapes[0], 3, dtype=torch.uint8).numpy()).floor is not None
    return Teacher(model.spec.name, model.spec.classes, input_shapes, has_floor, predict_soft_targets)
