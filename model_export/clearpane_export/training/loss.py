"""The joint loss (equation 7), summed over the stages, and the targets that it needs."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from clearpane.datasets import IGNORE_INDEX
from clearpane_export.data.labels import ANY_FOREGROUND, FLOOR, NOT_FLOOR
from clearpane_export.network import Stage
from clearpane_export.network.layers import resize_like
from clearpane_export.recipes import Loss


def compute_edge_target(ids: Tensor, thickness_px: int) -> Tensor:
    """Return the N×H×W mask of a band along every class change, except at image borders and ignored regions."""
    is_labeled = ids != IGNORE_INDEX
    horizontal_changes = (ids[:, :, 1:] != ids[:, :, :-1]) & is_labeled[:, :, 1:] & is_labeled[:, :, :-1]
    vertical_changes = (ids[:, 1:] != ids[:, :-1]) & is_labeled[:, 1:] & is_labeled[:, :-1]
    band = functional.pad(horizontal_changes, (1, 0)) | functional.pad(horizontal_changes, (0, 1))
    band |= functional.pad(vertical_changes, (0, 0, 1, 0)) | functional.pad(vertical_changes, (0, 0, 0, 1))
    for _ in range(thickness_px // 2 - 1):  # shifts of booleans are much faster than a max pool of floats
        band = band | functional.pad(band, (1, -1)) | functional.pad(band, (-1, 1))
        band = band | functional.pad(band, (0, 0, 1, -1)) | functional.pad(band, (0, 0, -1, 1))
    return band & is_labeled


def compute_joint_loss(stages: Sequence[Stage], ids: Tensor, settings: Loss, align_corners: bool) -> dict[str, Tensor]:
    """Compute the supervised loss.

    Args:
        stages: The network's output, with all heads.
        ids: N×H×W uint8 labels.
        settings: The weights and options of the loss.
        align_corners: As in the network's configuration.

    Returns:
        The weighted `residual`, `edge` and `merge` terms, and `floor` if there is a floor head. Their sum is the loss.
    """
    floor_ids, ids, floor_logits = ids, remove_floor_labels(ids), stages[-1].floor
    edge = compute_edge_target(ids, settings.edge_px)[:, None]
    class_targets = encode_one_hot(ids, stages[-1].merge.shape[1])
    g_merge, g_residual, g_edge = (
        _resize_targets(targets, stages[-1].merge, settings) for targets in (class_targets, class_targets & ~edge, edge)
    )
    is_labeled = g_merge.sum(1, keepdim=True)
    resize_logits = partial(_resize_logits, targets=g_merge, settings=settings, align_corners=align_corners)
    terms = dict.fromkeys(("residual", "edge", "merge"), g_merge.new_zeros(()))
    for stage in stages:
        terms["merge"] = terms["merge"] + settings.merge * compute_cross_entropy(resize_logits(stage.merge), g_merge)
        if stage.residual is not None:
            terms["residual"] = terms["residual"] + settings.residual * compute_cross_entropy(
                resize_logits(stage.residual), g_residual
            )
        if stage.edge is not None:
            edge_loss = _compute_dice_loss if settings.edge_kind == "dice" else _compute_binary_cross_entropy
            terms["edge"] = terms["edge"] + settings.edge * edge_loss(resize_logits(stage.edge), g_edge, is_labeled)
    if floor_logits is not None:
        terms["floor"] = compute_floor_loss(floor_logits, floor_ids, settings, align_corners)
    return terms


def compute_floor_loss(logits: Tensor, ids: Tensor, settings: Loss, align_corners: bool) -> Tensor:
    """Return the weighted floor term. Without floor labels it is 0, but stays in the graph, as DDP requires."""
    has_floor_label = remove_floor_labels(ids) != ids
    # Panes count as negatives only in images with floor labels: other datasets have no positives.
    has_floor_label |= has_floor_label.any((1, 2), keepdim=True) & (ids != 0) & (ids != IGNORE_INDEX)
    labels = torch.stack([ids == FLOOR, has_floor_label], dim=1)
    labels = _resize_targets(labels, logits, settings)
    logits = _resize_logits(logits, labels, settings, align_corners)
    floor_fraction, weight = labels.chunk(2, dim=1)
    return settings.floor * _compute_binary_cross_entropy(logits, floor_fraction / weight.clamp_min(1e-6), weight)


def remove_floor_labels(ids: Tensor) -> Tensor:
    """Return `ids` with `FLOOR` and `NOT_FLOOR` replaced by the background's id."""
    return ids.masked_fill((ids == FLOOR) | (ids == NOT_FLOOR), 0)


def encode_one_hot(ids: Tensor, class_count: int) -> Tensor:
    """Return N×(class_count + 1)×H×W bool: each class, then `ANY_FOREGROUND`. An ignored pixel is all false."""
    return torch.stack([ids == value for value in (*range(class_count), ANY_FOREGROUND)], dim=1)


def compute_cross_entropy(logits: Tensor, class_targets: Tensor) -> Tensor:
    """Return the mean cross entropy over the labeled pixels, or 0 if there is none."""
    log_probabilities = logits.contiguous().log_softmax(1)
    log_probabilities = torch.cat([log_probabilities, log_probabilities[:, 1:].logsumexp(1, keepdim=True)], dim=1)
    return -(log_probabilities * class_targets).sum() / class_targets.sum().clamp_min(1)


def _resize_targets(targets: Tensor, logits: Tensor, settings: Loss) -> Tensor:
    """Return the bool `targets` as floats, at the resolution where the loss is computed."""
    if settings.at_input_size:
        return targets.float()
    return functional.interpolate(targets.float(), size=logits.shape[2:], mode="area")


def _resize_logits(logits: Tensor, targets: Tensor, settings: Loss, align_corners: bool) -> Tensor:
    return resize_like(logits, targets, align_corners) if settings.at_input_size else logits


def _compute_dice_loss(logits: Tensor, targets: Tensor, is_labeled: Tensor) -> Tensor:
    probabilities, targets = (logits.sigmoid() * is_labeled).flatten(1), targets.flatten(1)
    return (
        1 - (2 * (probabilities * targets).sum(1) + 1) / ((probabilities.square() + targets.square()).sum(1) + 1)
    ).mean()


def _compute_binary_cross_entropy(logits: Tensor, targets: Tensor, is_labeled: Tensor) -> Tensor:
    total = functional.binary_cross_entropy_with_logits(logits, targets, is_labeled, reduction="sum")
    return total / is_labeled.sum().clamp_min(1)
