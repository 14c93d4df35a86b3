"""The `clearpane-model` command. PyTorch is imported only when a subcommand runs."""

import logging
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from clearpane.cli.options import (
    ErrorHandlingGroup,
    device_option,
    frame_input_options,
    model_option,
    overwrite_files_option,
    overwrite_option,
    reject_options,
)

if TYPE_CHECKING:
    from clearpane_export.finetune import FinetuneResult

LISTED_IMAGE_COUNT = 20

_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
_PATH = click.Path(exists=True, path_type=Path)
_MODEL_HELP = "A built-in model's name, a model directory or a checkpoint."


def _get_setting_key(setting: str) -> str:
    return setting.partition("=")[0].strip()


def _validate_settings(
    context: click.Context, parameter: click.Parameter, settings: tuple[str, ...]
) -> tuple[str, ...]:
    """Reject a setting that another one would override."""
    values: dict[str, str] = {}
    for setting in settings:
        key, value = _get_setting_key(setting), setting.partition("=")[2].strip()
        # Inline tables are merged, so they may repeat.
        if (previous := values.setdefault(key, value)) != value and not value.startswith("{"):
            raise click.BadParameter(f"{key} takes one value, but got {previous!r} and {value!r}")
    if {"schedule.epochs", "schedule.steps"} <= values.keys():
        raise click.BadParameter("schedule.epochs has no effect with schedule.steps")
    return settings


def _reject_setting(settings: tuple[str, ...], key: str, reason: str) -> None:
    if key in map(_get_setting_key, settings):
        raise click.UsageError(f"--set {key} has no effect {reason}")


_settings_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_validate_settings,
    help="Override a recipe key, as in schedule.epochs=4.",
)


def _make_output_option(help_text: str) -> Any:
    return click.option("-o", "--out", "output_path", required=True, type=click.Path(path_type=Path), help=help_text)


@click.group(cls=ErrorHandlingGroup)
@click.version_option(package_name="clearpane")
def main() -> None:
    """Train, fine-tune and export glass models, and label images with them."""
    if not find_spec("torch"):
        raise click.ClickException(
            "clearpane-model requires PyTorch. Install the `train` extra: pip install '.[train]'"
        )
    logging.basicConfig(format="%(message)s")
    logging.getLogger("clearpane_export").setLevel(logging.INFO)


@main.command()
@click.argument("recipe_name", metavar="RECIPE")
@click.option("--data", multiple=True, required=True, type=_DIRECTORY, help="A dataset, or a directory of datasets.")
@_make_output_option("The run directory.")
@click.option("--start-from", metavar="MODEL", help=_MODEL_HELP)
@_settings_option
@device_option
@overwrite_files_option
def train(
    recipe_name: str,
    data: tuple[Path, ...],
    output_path: Path,
    start_from: str | None,
    settings: tuple[str, ...],
    device: str,
    overwrite: bool,
) -> None:
    """Train with RECIPE, a TOML file or a built-in name. The same command resumes an interrupted run."""
    if start_from:
        _reject_setting(settings, "imagenet", "with --start-from")
    if (output_path / "last.pt").exists() and overwrite:
        click.echo(f"Warning: --overwrite has no effect, because the run in {output_path} is resumed", err=True)

    from tqdm.contrib.logging import logging_redirect_tqdm

    from clearpane_export.data.splits import open_splits
    from clearpane_export.loading import load_model, load_teacher
    from clearpane_export.recipes import read_recipe
    from clearpane_export.training import loop
    from clearpane_export.training.distributed import open_distributed_context

    recipe = read_recipe(recipe_name, settings)
    initial_checkpoint = load_model(start_from) if start_from else None
    with open_distributed_context(device) as context, logging_redirect_tqdm():
        if not context.is_main_process:
            logging.getLogger("clearpane_export").setLevel(logging.WARNING)
        teacher = load_teacher(recipe.distillation.teacher, context) if recipe.distillation.teacher else None
        loop.train(
            recipe, open_splits(recipe, data), output_path, context, initial_checkpoint, teacher, overwrite=overwrite
        )
        if context.is_main_process:
            click.echo(f"Done. Export it with: clearpane-model export {output_path / 'last.pt'} -o MODEL_DIR")


@main.command()
@click.argument("dataset", type=_PATH)
@_make_output_option("The model directory to write.")
@model_option
@click.option("--split", metavar="NAME", help="[default: train, or all of a dataset that has no splits]")
@click.option("--labels", type=_PATH, help="A COCO file or a label directory outside DATASET.")
@_settings_option
@device_option
@overwrite_option
def finetune(dataset: Path, output_path: Path, **options: Any) -> None:
    """Fine-tune a model on DATASET, about 30 labeled images of your own site."""
    _reject_setting(options["settings"], "imagenet", "in finetune, which starts from --model")
    if "data" in map(_get_setting_key, options["settings"]):
        reject_options("split", "labels", reason="with --set data")

    from clearpane_export.finetune import finetune_model

    _report_result(finetune_model(dataset, output_path, **options), output_path, "check the labels, or add images")


@main.command()
@frame_input_options
@_make_output_option("The model directory to write.")
@model_option
@click.option("--teacher", metavar="MODEL", default="large", show_default=True, help="A built-in name or a directory.")
@click.option("--count", type=click.IntRange(1), default=200, show_default=True, help="The maximum number of frames.")
@_settings_option
@device_option
@overwrite_option
def distill(
    inputs: tuple[Path, ...],
    output_path: Path,
    model: Path | None,
    teacher: str,
    settings: tuple[str, ...],
    device: str,
    overwrite: bool,
    **selection_options: Any,
) -> None:
    """Adapt a model to unlabeled frames of your own site, with a larger model as its teacher.

    INPUT is an image, a video, a directory of those, or a rosbag2 recording.
    """
    for key in ("imagenet", "data"):
        _reject_setting(settings, key, "in distill")

    from clearpane.models.model_directory import check_output_directory
    from clearpane_export.export import load_folder
    from clearpane_export.finetune import finetune_model
    from clearpane_export.loading import load_teacher
    from clearpane_export.recipes import read_recipe
    from clearpane_export.site_labels import write_teacher_dataset
    from clearpane_export.training.distributed import open_distributed_context

    # Labeling takes minutes, so these errors come first.
    check_output_directory(output_path, overwrite=overwrite)
    read_recipe("site", settings, network={})
    with open_distributed_context(device) as context:
        load_teacher(teacher, context).validate_classes(load_folder(model).classes)
    with tempfile.TemporaryDirectory() as name:
        counts = write_teacher_dataset(
            inputs, Path(name), student=model, teacher=teacher, device=device, **selection_options
        )
        result = finetune_model(
            Path(name),
            output_path,
            model=model,
            teacher=teacher,
            settings=settings,
            device=device,
            overwrite=overwrite,
        )
    click.echo("The scores measure agreement with the teacher at this site.")
    _report_result(result, output_path, "keep the current model, or add frames on which it fails")
    counts.raise_for_failures()


def _report_result(result: "FinetuneResult", output_path: Path, advice: str) -> None:
    """Print the held-out scores, and raise `click.ClickException` with `advice` if the model was rejected."""
    comparison = result.comparison
    click.echo(f"{f'{comparison.b.scores.photos} held-out images':<20}threshold    IoU  recall  false positives")
    for name, evaluation in (("before", comparison.a), ("after", comparison.b)):
        threshold, scores = evaluation.evaluator.threshold, evaluation.scores
        iou, recall, false_positive_rate = scores.iou or 0, scores.recall or 0, scores.false_positive_rate or 0
        click.echo(f"{name:<20}{threshold:9.3f}{iou:7.3f}{recall:8.3f}{false_positive_rate:17.2%}")
    if (gain := comparison.differences["iou"]).interval:
        click.echo(
            f"IoU change {gain.difference:+.3f}, 95% interval {gain.interval[0]:+.3f} to {gain.interval[1]:+.3f}; "
            f"{len(comparison.better_images)} images better, {len(comparison.worse_images)} worse"
        )
    if result.rejection_reason:
        raise click.ClickException(
            f"the held-out {result.rejection_reason}, so {output_path} was not written: {advice}"
        )
    click.echo(f"Wrote {output_path}. Serve it with: clearpane serve --model {output_path}")


@main.command()
@click.argument("image_directory", metavar="IMAGES", type=_DIRECTORY)
@_make_output_option("The label file to write, such as labels.xz.")
@click.option("--model", metavar="MODEL", default="default", show_default=True, help=_MODEL_HELP)
@device_option
@click.option("--overwrite", is_flag=True, help="Replace an existing label file.")
def label(image_directory: Path, output_path: Path, **options: Any) -> None:
    """Write pseudo-labels for the directory IMAGES, and list the most uncertain images."""
    from clearpane_export.labeling import label_images

    ignored_fractions = label_images(image_directory, output_path, **options)
    click.echo(f"Wrote {output_path} with {len(ignored_fractions)} images. Most uncertain, by ignored pixels:")
    for path, fraction in list(ignored_fractions.items())[:LISTED_IMAGE_COUNT]:
        click.echo(f"{fraction:7.1%}  {click.format_filename(path)}")


@main.command()
@click.argument("checkpoint", type=_PATH)
@_make_output_option("The model directory to write.")
@click.option(
    "--photos",
    "image_directory",
    type=_DIRECTORY,
    help="Images for int8 calibration.  [default: the run's validation images]",
)
@click.option("--output-stride", type=click.Choice(["8", "16"]), help="For an upstream checkpoint that omits it.")
@click.option("--classes", metavar="NAME,NAME", help="For an upstream checkpoint: the class names, background first.")
@overwrite_option
def export(
    checkpoint: Path,
    output_path: Path,
    image_directory: Path | None,
    output_stride: str | None,
    classes: str | None,
    overwrite: bool,
) -> None:
    """Write a model directory from CHECKPOINT: a clearpane checkpoint, or a .pth file of the upstream EBLNet."""
    from clearpane.models.model_directory import check_output_directory
    from clearpane_export.data.splits import find_image_paths
    from clearpane_export.export import export
    from clearpane_export.loading import load_model

    check_output_directory(output_path, overwrite=overwrite)
    image_paths = find_image_paths(image_directory or checkpoint.parent / "validation" / "images")
    if image_directory and not image_paths:
        raise click.ClickException(f"--photos {image_directory} contains no images")
    class_names = [name.strip() for name in classes.split(",")] if classes else None
    model = load_model(checkpoint, int(output_stride) if output_stride else None, class_names)
    spec = export(model, output_path, photos=image_paths, overwrite=overwrite)
    click.echo(
        f"Wrote {output_path} ({spec.cpu_precision} on a CPU). Serve it with: clearpane serve --model {output_path}"
    )
