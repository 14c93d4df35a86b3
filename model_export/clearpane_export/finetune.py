"""Fine-tuning on a small dataset: train, export, select the threshold, and compare with the initial model."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clearpane.datasets import IGNORE_INDEX, Dataset, open_dataset
from clearpane.evaluation.acceptance import find_rejection_reason
from clearpane.evaluation.comparison import Comparison, compare_models
from clearpane.evaluation.tuning.prediction_cache import PredictionCache
from clearpane.evaluation.tuning.threshold import choose_threshold
from clearpane.models import resolve_model_directory
from clearpane.models.model_directory import check_output_directory, copy_model
from clearpane.models.spec import ModelSpec
from clearpane.options import DEFAULT_OPTIONS, InferenceOptions
from clearpane.results.errors import DatasetError
from clearpane.segmenter import Segmenter
from clearpane_export.data.splits import LabeledImage, open_splits
from clearpane_export.export import export, load_folder
from clearpane_export.loading import load_teacher
from clearpane_export.recipes import Distillation, read_recipe
from clearpane_export.training.distributed import open_distributed_context
from clearpane_export.training.loop import train
from clearpane_export.training.validation import write_dataset

log = logging.getLogger(__name__)

MIN_IMAGE_COUNT = 8


@dataclass(frozen=True)
class FinetuneResult:
    """The initial model (A) and the new one (B), on images that neither training nor threshold selection used."""

    comparison: Comparison
    rejection_reason: str | None
    """Why the new model was not written, or None if it was."""


def finetune_model(
    dataset_path: Path,
    output_directory: Path,
    *,
    model: str | Path | None = None,
    split: str | None = None,
    labels: Path | None = None,
    teacher: str | Path | None = None,
    settings: Sequence[str] = (),
    device: str = "auto",
    overwrite: bool = False,
) -> FinetuneResult:
    """Fine-tune `model` and write it to `output_directory`, if `find_rejection_reason` accepts it.

    Args:
        dataset_path: The labeled images. A quarter of them are held out.
        output_directory: The model directory to write.
        model: A model directory or a built-in name. Defaults to the default model.
        split: The dataset split to read.
        labels: A COCO file or a label directory outside `dataset_path`.
        teacher: The model that drew the labels. The recipe `site` then trains on its soft targets.
        settings: `KEY=VALUE` overrides of the recipe.
        device: `auto`, `cpu` or `cuda`.
        overwrite: Replace a model in `output_directory`.

    Returns:
        The comparison on the held-out images, and the reason if the model was rejected.

    Raises:
        DatasetError: The dataset is invalid or too small, or a split has no foreground.
        ModelError: `model` is invalid, or `output_directory` contains a model and `overwrite` is false.
    """
    check_output_directory(output_directory, overwrite=overwrite)
    model_directory = resolve_model_directory(model)
    initial_checkpoint, initial_spec = load_folder(model_directory), ModelSpec.read(model_directory)
    recipe = read_recipe(
        "site" if teacher else "finetune",
        settings,
        name=output_directory.resolve().name,
        classes=initial_checkpoint.classes,
        sizes=initial_checkpoint.sizes,
        network=initial_checkpoint.network.config.model_dump(),
        data=[{"split": split, "labels": labels, "held_out": 0.25, "two_classes_are_foreground": True}],
        distillation={"teacher": str(teacher or "")},
        synthetic={} if "glass" in initial_checkpoint.classes else {"share": 0},
        schedule={} if "small" in initial_checkpoint.sizes else {"size_shares": {"small": (0, 0)}},
    )
    splits = open_splits(recipe, [dataset_path])
    [held_out] = splits.validation.values()
    _validate_images(splits.training, held_out)

    with tempfile.TemporaryDirectory() as name, open_distributed_context(device) as context:
        work_directory = Path(name)
        training_dataset = _create_dataset(splits.training, recipe.classes, work_directory / "training")
        held_out_dataset = _create_dataset(held_out, recipe.classes, work_directory / "held-out")
        initial_segmenter = Segmenter(model_directory, device)  # an invalid model fails before training
        splits.validation.clear()
        loaded_teacher = None
        if recipe.distillation.teacher:
            loaded_teacher = load_teacher(recipe.distillation.teacher, context)
        elif recipe.network.floor:
            # The dataset has no floor labels, so only distillation keeps the floor output from drifting.
            loaded_teacher = load_teacher(model_directory, context)
            recipe = recipe.model_copy(update={"distillation": Distillation(weight=0)})
        checkpoint = train(recipe, splits, work_directory / "run", context, initial_checkpoint, loaded_teacher)

        log.info("exporting")
        spec = export(
            checkpoint,
            work_directory / "model",
            photos=[training_dataset.get_image_path(index) for index in range(len(training_dataset))],
            initial_model=model_directory,
        )
        segmenter = Segmenter(work_directory / "model", device)
        threshold = initial_spec.threshold
        if recipe.loss.merge:  # soft targets alone keep the probabilities calibrated
            threshold = choose_threshold(PredictionCache(segmenter, training_dataset).compute_histogram())
        log.info("comparing with the initial model on %d held-out images", len(held_out_dataset))
        options = DEFAULT_OPTIONS, InferenceOptions(threshold=threshold)
        comparison = compare_models((initial_segmenter, segmenter), held_out_dataset, options, boundary=False)
        result = FinetuneResult(comparison, find_rejection_reason(comparison.differences))
        if result.rejection_reason is None:
            scores = {"held_out_iou": round(comparison.b.scores.iou or 0, 4)}
            update = {"threshold": threshold, "refinement": initial_spec.refinement, "scores": scores}
            copy_model(work_directory / "model", output_directory, spec.model_copy(update=update), overwrite=overwrite)
    return result


def _validate_images(training: Sequence[LabeledImage], held_out: Sequence[LabeledImage]) -> None:
    if (image_count := len(training) + len(held_out)) < MIN_IMAGE_COUNT:
        raise DatasetError(f"{image_count} labeled images are too few: the minimum is {MIN_IMAGE_COUNT}")
    for purpose, images in (("training", training), ("held-out", held_out)):
        if not any((image.load().ids % IGNORE_INDEX).any() for image in images):
            names = ", ".join(image.path.name for image in images[:8])
            raise DatasetError(f"the {purpose} images ({names}) have no glass or mirror: add images that do")


def _create_dataset(images: Sequence[LabeledImage], classes: Sequence[str], directory: Path) -> Dataset:
    write_dataset(images, classes, directory)
    return open_dataset(directory)
