"""A run directory: its checkpoints, its TensorBoard log, and resumption."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors.torch import save as save_tensors
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from clearpane.evaluation.metrics import Scores
from clearpane.results.errors import BadParameterError
from clearpane_export import checkpoints
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.data.splits import TrainingSplits
from clearpane_export.network import EBLNet
from clearpane_export.network.pretrained import load_frozen_weights, load_imagenet_weights
from clearpane_export.recipes import Recipe
from clearpane_export.training.transfer import transfer_weights
from clearpane_export.training.validation import write_dataset

log = logging.getLogger(__name__)

_INITIAL_WEIGHTS_KEY = "initial_weights_hash"


class RunDirectory(ExitStack):
    """Manages `last.pt`, `best.pt` (by mean validation IoU), `validation/` and the TensorBoard event files."""

    def __init__(
        self,
        directory: Path,
        recipe: Recipe,
        splits: TrainingSplits,
        initial_checkpoint: Checkpoint | None,
        is_writer: bool,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        self.directory, self._stateful_objects = directory, dict[str, Any]()
        # Paths are not compared: they differ between machines, and a run directory may move.
        self._recipe = _mask_teacher_path(
            recipe.model_dump(
                mode="json", exclude={"data": {"__all__": {"labels", "label_files"}}}, exclude_defaults=True
            )
        )
        self._initial_weights_hash = _compute_weights_hash(initial_checkpoint.network) if initial_checkpoint else ""
        if (directory / "last.pt").exists():
            self.checkpoint = self._load_last_checkpoint()
            self._initial_weights_hash = self.checkpoint.progress.get(_INITIAL_WEIGHTS_KEY, self._initial_weights_hash)
        elif (directory / "best.pt").exists() and not overwrite:
            raise BadParameterError(
                f"{directory} has best.pt but no last.pt to resume from: choose another directory, or pass --overwrite"
            )
        else:
            self.checkpoint = _create_checkpoint(recipe, initial_checkpoint)
        self.step: int = self.checkpoint.progress.get("step", 0)
        self._best_iou: float = self.checkpoint.progress.get("best_iou", -1.0)
        self._writer = self._open_for_writing() if is_writer else None
        if is_writer and not self.step and recipe.schedule.calibrate:
            write_dataset(splits.validation_images, recipe.classes, directory / "validation", overwrite=overwrite)

    def register_state(self, **objects: Any) -> None:
        """Restore the state dicts of `objects` from the checkpoint, and store them in later checkpoints."""
        self._stateful_objects = objects
        for name in objects.keys() & self.checkpoint.progress.keys():
            objects[name].load_state_dict(self.checkpoint.progress[name])

    def log_scalars(self, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if self._writer and value is not None:
                self._writer.add_scalar(name, value, self.step)

    def log_image(self, image: Tensor) -> None:
        if self._writer:
            self._writer.add_image("images, labels, predictions", image, self.step)

    def record_scores(self, scores_by_dataset: dict[str, Scores]) -> None:
        """Log the validation scores, and save `best.pt` if their mean IoU is the highest so far."""
        for name, scores in scores_by_dataset.items():
            values = {"iou": scores.iou, "recall": scores.recall, "false_positive_rate": scores.false_positive_rate}
            values |= {"boundary_f1": scores.boundary_f1[3], **dict(list(scores.class_iou.items())[1:])}
            self.log_scalars({f"{name}/{key}": value for key, value in values.items()})
            if self._writer:
                summary = ", ".join(f"{key} {value:.3f}" for key, value in values.items() if value is not None)
                log.info("step %d, %s: %s", self.step, name, summary)
        ious = [scores.iou for scores in scores_by_dataset.values() if scores.iou is not None]
        if ious and mean(ious) > self._best_iou:
            self._best_iou = mean(ious)
            self.save_checkpoint("best.pt")

    def save_checkpoint(self, name: str = "last.pt") -> None:
        states = {key: stateful_object.state_dict() for key, stateful_object in self._stateful_objects.items()}
        self.checkpoint.progress = {"recipe": self._recipe, "step": self.step, "best_iou": self._best_iou, **states}
        self.checkpoint.progress[_INITIAL_WEIGHTS_KEY] = self._initial_weights_hash
        if self._writer:
            checkpoints.save(self.checkpoint, self.directory / name)

    def _load_last_checkpoint(self) -> Checkpoint:
        checkpoint = checkpoints.load(self.directory / "last.pt")
        stored = _mask_teacher_path(checkpoint.progress.get("recipe", {}))
        if changed_keys := sorted(key for key in stored | self._recipe if stored.get(key) != self._recipe.get(key)):
            raise BadParameterError(
                f"{self.directory} contains a run whose recipe differs in {', '.join(changed_keys)}: "
                "resume with that recipe, or choose another directory"
            )
        if self._initial_weights_hash not in (
            "",
            checkpoint.progress.get(_INITIAL_WEIGHTS_KEY, self._initial_weights_hash),
        ):
            raise BadParameterError(
                f"{self.directory} contains a run that did not start from the --start-from model: "
                "omit that option to resume, or choose another directory"
            )
        log.info("resuming %s from step %d", self.directory, checkpoint.progress["step"])
        return checkpoint

    def _open_for_writing(self) -> SummaryWriter:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            self.enter_context(FileLock(self.directory / ".lock", timeout=0))
        except Timeout:
            raise BadParameterError(f"another run is writing to {self.directory}: choose another directory") from None
        return self.enter_context(SummaryWriter(self.directory, purge_step=self.step + 1, max_queue=1000))


def _compute_weights_hash(network: EBLNet) -> str:
    return hashlib.sha256(save_tensors({key: t.contiguous() for key, t in network.trained_state().items()})).hexdigest()


def _mask_teacher_path(recipe_fields: dict[str, Any]) -> dict[str, Any]:
    """Return `recipe_fields` with the teacher's path replaced by the fact that there is a teacher."""
    if not (distillation := recipe_fields.get("distillation", {})).get("teacher"):
        return recipe_fields
    return recipe_fields | {"distillation": distillation | {"teacher": True}}


def _create_checkpoint(recipe: Recipe, initial_checkpoint: Checkpoint | None) -> Checkpoint:
    torch.manual_seed(recipe.seed)
    network, source = EBLNet(recipe.network), f"trained with the recipe {recipe.name}"
    load_frozen_weights(network)
    if initial_checkpoint:
        transfer_weights(initial_checkpoint, network)
        source += f", from {initial_checkpoint.name}"
    elif recipe.imagenet:
        load_imagenet_weights(network, recipe.imagenet)
    return Checkpoint(network, recipe.classes, recipe.sizes, recipe.name, source)
