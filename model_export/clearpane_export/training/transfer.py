"""Transfers trained weights between networks, before and after fine-tuning."""

import logging

from clearpane_export.checkpoints import Checkpoint
from clearpane_export.network import EBLNet
from clearpane_export.network.state_dict import load_state_strictly
from clearpane_export.network.transformer import is_adapter

log = logging.getLogger(__name__)

_FLOOR_PREFIXES = ("decoder.floor_head.", "floor_branch.")
_CLASSIFIER_SUFFIXES = ("pred.classifier.weight", "residual_head.classifier.weight")


def transfer_weights(source: Checkpoint, network: EBLNet) -> None:
    """Copy the trained weights of `source` to `network`, in place.

    The two may differ in their classes, their floor head and their DINOv2 variant.

    Raises:
        ModelError: The two networks differ in another way, such as the decoder's width.
    """
    state, new_state = source.network.trained_state(), network.trained_state()
    source_config, config = source.network.config, network.config
    state = {key: value for key, value in state.items() if key in new_state or not key.startswith(_FLOOR_PREFIXES)}
    state = {key: new_state[key] for key in new_state if key.startswith(_FLOOR_PREFIXES)} | state
    if source_config.class_count != config.class_count:
        log.info("reinitializing the classifiers, because the class count differs")
        state |= {key: new_state[key] for key in new_state if key.endswith(_CLASSIFIER_SUFFIXES)}
    has_frozen_backbones = source_config.backbone_spec.pretrained and config.backbone_spec.pretrained
    if has_frozen_backbones and source_config.backbone != config.backbone:
        state = {
            key: value
            for key, value in state.items()
            if not is_adapter(key) and key in new_state and value.shape == new_state[key].shape
        }
        log.info(
            "keeping %d of %d tensors, because the initial model's backbone is %s",
            len(state),
            len(new_state),
            source_config.backbone,
        )
        state = new_state | state
    load_state_strictly(network, state, f"the initial model {source.name}", new_state)


def interpolate_weights(initial_network: EBLNet, network: EBLNet, update_fraction: float) -> None:
    """Keep only `update_fraction` of the change from `initial_network` to `network`, in place, to limit forgetting."""
    initial_state = initial_network.trained_state()
    for key, value in network.trained_state().items():
        if value.is_floating_point():
            value.lerp_(initial_state[key].to(value.device), 1 - update_fraction)
