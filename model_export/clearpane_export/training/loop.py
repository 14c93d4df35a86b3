"""The training loop of every recipe, on one device or many."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from clearpane.results.errors import BadParameterError, ModelError
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.data.sampling import BatchDataset, disable_opencv_threads
from clearpane_export.data.splits import TrainingSplits
from clearpane_export.network import EBLNet, normalize_pixels
from clearpane_export.recipes import Recipe, Schedule
from clearpane_export.training.distillation import compute_distillation_loss
from clearpane_export.training.distributed import DistributedContext
from clearpane_export.training.loss import compute_floor_loss, compute_joint_loss
from clearpane_export.training.optimizers import build_optimizers, step_optimizers
from clearpane_export.training.run_directory import RunDirectory
from clearpane_export.training.sample_pool import replay_samples
from clearpane_export.training.teachers import Teacher
from clearpane_export.training.transfer import interpolate_weights
from clearpane_export.training.validation import apply_temperature_scaling, make_preview_image, score_network

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 120
MAX_LOADER_WORKERS = 16


def train(
    recipe: Recipe,
    splits: TrainingSplits,
    run_directory: Path,
    context: DistributedContext,
    initial_checkpoint: Checkpoint | None = None,
    teacher: Teacher | None = None,
    *,
    overwrite: bool = False,
) -> Checkpoint:
    """Train a network, or resume from the last checkpoint in `run_directory`.

    Args:
        recipe: The network, loss and schedule.
        splits: The training and validation images.
        run_directory: Receives the checkpoints and the TensorBoard log.
        context: The device, and this process's rank.
        initial_checkpoint: The initial weights of a new run.
        teacher: The model to distill.
        overwrite: Whether a new run may replace `best.pt`, and files in `validation/` that clearpane did not write.

    Returns:
        The last checkpoint, with its network on the CPU in eval mode.

    Raises:
        BadParameterError: `run_directory` contains another run or files to protect, `teacher` has other classes, or
            `schedule.update_fraction` is below 1 and `initial_checkpoint` is not the recipe's network.
        ModelError: The loss is not finite.
    """
    if teacher:
        teacher.validate_classes(recipe.classes)
    has_floor_labels = splits.rendered or any(source.floor or source.label_files for source in recipe.data)
    if recipe.network.floor and not has_floor_labels and not (teacher and teacher.has_floor):
        log.warning("network.floor=true, but no dataset or teacher has floor labels: the floor output is not trained")
    schedule = recipe.schedule
    if schedule.update_fraction < 1 and not (
        initial_checkpoint and initial_checkpoint.network.config == recipe.network
    ):
        raise BadParameterError(
            f"schedule.update_fraction={schedule.update_fraction} requires a --start-from model with the recipe's "
            "network, also when the run is resumed"
        )
    dataset = BatchDataset(recipe, splits, context.rank, context.world_size, teacher.input_shapes if teacher else ())
    step_count = dataset.step_count
    with RunDirectory(run_directory, recipe, splits, initial_checkpoint, context.is_main_process, overwrite) as run:
        network = run.checkpoint.network
        context.move_to_device(network).eval()
        trained_module = network.get_submodule("floor_branch") if schedule.floor_only else network
        parallel_module = context.wrap_network(trained_module)
        optimizers = build_optimizers(network, schedule, context.precision, run.checkpoint.progress.get("muon"))
        scaler = torch.GradScaler(context.device.type, enabled=context.precision == torch.float16)
        run.register_state(**optimizers, scaler=scaler)
        validation_steps = {step_count * (index + 1) // schedule.validations for index in range(schedule.validations)}
        freeze_step = math.ceil(schedule.freeze_batch_norm_at * step_count)
        _set_training_mode(trained_module, freeze_batch_norm=run.step >= freeze_step)
        last_save_s = time.monotonic()

        batches = _iterate_batches(dataset, run.step, network, teacher, context)
        progress_bar = tqdm(batches, recipe.name, step_count, initial=run.step, unit="step", smoothing=0.02)
        progress_bar.disable |= not context.is_main_process
        for pixels, ids, soft_targets, *frozen_features in progress_bar:
            if not trained_module.training or run.step == freeze_step:
                _set_training_mode(trained_module, freeze_batch_norm=run.step >= freeze_step)
            learning_rate = compute_learning_rate(schedule, run.step, step_count)
            if schedule.floor_only:
                with context.autocast():
                    stages, floor_logits = [], parallel_module(*frozen_features)
                terms = {"floor": compute_floor_loss(floor_logits, ids, recipe.loss, network.config.align_corners)}
            else:
                with context.autocast():
                    stages = parallel_module(normalize_pixels(pixels), all_heads=True, frozen_features=frozen_features)
                terms = compute_joint_loss(stages, ids, recipe.loss, network.config.align_corners)
            if teacher:
                terms |= compute_distillation_loss(stages, soft_targets, recipe)
            losses = torch.stack(list(terms.values()))
            network.zero_grad()
            scaler.scale(losses.sum()).backward()
            # This waits for the GPU, so it comes after the backward pass has been queued.
            losses = losses.detach().cpu()
            if not losses.isfinite().all() and not scaler.is_enabled():  # the scaler skips such a step itself
                raise ModelError(f"the loss is not finite at step {run.step}: lower schedule.learning_rate")
            step_optimizers(network, optimizers.values(), scaler, learning_rate, schedule.max_gradient_norm)

            run.step += 1
            loss_values = {f"loss/{name}": value for name, value in zip(terms, losses.tolist(), strict=True)}
            run.log_scalars({"learning_rate": learning_rate, **loss_values})
            progress_bar.set_postfix(loss=f"{losses.sum():.2f}", refresh=False)
            if run.step == step_count and initial_checkpoint and schedule.update_fraction < 1:
                interpolate_weights(initial_checkpoint.network, network, schedule.update_fraction)
            if run.step == step_count and schedule.calibrate and splits.validation:
                run.log_scalars(
                    {"temperature": apply_temperature_scaling(network, splits.validation_images, recipe, context)}
                )
            if run.step in validation_steps and stages:
                run.log_image(make_preview_image(pixels, ids, stages[-1].merge))
                run.record_scores(
                    {
                        name: score_network(network, images, recipe, context)
                        for name, images in splits.validation.items()
                    }
                )
            if run.step in validation_steps or time.monotonic() - last_save_s > CHECKPOINT_INTERVAL_S:
                run.save_checkpoint()
                last_save_s = time.monotonic()
    network.cpu().eval()
    return run.checkpoint


def compute_learning_rate(schedule: Schedule, step: int, step_count: int) -> float:
    """Apply a linear warm-up and the paper's polynomial decay to `schedule.learning_rate`."""
    warm_up_factor = min(1, (step + 1) / (schedule.warm_up_steps + 1))
    return schedule.learning_rate * warm_up_factor * (1 - step / step_count) ** schedule.poly_power


def _set_training_mode(network: nn.Module, freeze_batch_norm: bool) -> None:
    network.train()
    if freeze_batch_norm:
        for module in network.modules():
            if hasattr(module, "running_mean"):
                module.eval()


def _iterate_batches(
    dataset: BatchDataset, first_step: int, network: EBLNet, teacher: Teacher | None, context: DistributedContext
) -> Iterator[tuple[Tensor, ...]]:
    """Yield the pixels, the ids, the teacher's soft targets (empty without one) and the frozen blocks' features."""
    is_cuda = context.device.type == "cuda"
    # Workers are forked so that they share the decoded images. Two CPUs are left to launch kernels and pin memory.
    worker_count = 0
    if is_cuda and sys.platform == "linux":
        worker_count = min(MAX_LOADER_WORKERS, max(1, count_available_cpus() // torch.cuda.device_count() - 2))
    disable_opencv_threads()
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=range(first_step, dataset.step_count),
        num_workers=worker_count,
        pin_memory=is_cuda,
        worker_init_fn=disable_opencv_threads,
        multiprocessing_context="fork" if worker_count else None,
    )

    @torch.no_grad()
    def add_frozen_outputs(batch: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        pixels, ids, *teacher_pixels = (tensor.to(context.device, non_blocking=True) for tensor in batch)
        with context.autocast():
            soft_targets = pixels.new_empty(len(pixels), 0)
            if teacher:
                soft_targets = teacher.predict_soft_targets(teacher_pixels[0])
            images = normalize_pixels(pixels)
            frozen_features = network.backbone.forward_frozen_blocks(images)
            if dataset.recipe.schedule.floor_only:
                low, _, top = network.backbone.forward_features(images, frozen_features)
                frozen_features = low, top
            return pixels, ids, soft_targets, *frozen_features

    recipe = dataset.recipe
    return replay_samples(map(add_frozen_outputs, loader), recipe.schedule.feature_reuse, recipe.seed + first_step)
