"""Knowledge distillation: the student's loss on a teacher's soft targets."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from clearpane_export.network import Stage
from clearpane_export.recipes import Recipe


def compute_distillation_loss(stages: Sequence[Stage], soft_targets: Tensor, recipe: Recipe) -> dict[str, Tensor]:
    """Compute the weighted cross entropy between each of the student's outputs and `soft_targets`."""
    class_count, last = len(recipe.classes), stages[-1]
    targets = functional.interpolate(soft_targets, last.merge.shape[2:], mode="bilinear", antialias=True)
    classes, boundary, floor = targets.tensor_split([class_count, class_count + 1], dim=1)
    losses = [functional.cross_entropy(stage.merge, classes) for stage in stages]
    losses += [
        functional.binary_cross_entropy_with_logits(stage.edge, boundary) for stage in stages if stage.edge is not None
    ]
    terms = {"distillation": recipe.distillation.weight * torch.stack(losses).sum()}
    if last.floor is not None and floor.shape[1]:
        terms["floor_distillation"] = recipe.loss.floor * functional.binary_cross_entropy_with_logits(last.floor, floor)
    return terms
