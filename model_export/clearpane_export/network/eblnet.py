"""The complete network: backbone, context head and decoder."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from clearpane_export.network.backbone_specs import DINOv2Spec, ResNetSpec
from clearpane_export.network.cascade import Baseline, Cascade, Stage
from clearpane_export.network.config import NetworkConfig
from clearpane_export.network.context import CONTEXT_HEADS
from clearpane_export.network.dinov2 import DINOv2
from clearpane_export.network.floor_branch import FloorBranch
from clearpane_export.network.layers import Backbone
from clearpane_export.network.resnet import ResNet

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BACKBONE_CLASSES: dict[type, Callable[..., Backbone]] = {DINOv2Spec: DINOv2, ResNetSpec: ResNet}


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert N×H×W×3 uint8 RGB to N×3×H×W floats, normalized with the ImageNet statistics."""
    mean, std = (
        255 * torch.tensor(values).to(pixels.device, non_blocking=True)[:, None, None]
        for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return (pixels.permute(0, 3, 1, 2).float() - mean) / std


class EBLNet(nn.Module):
    """Figure 2 of the paper, with random initial weights. The `pretrained` module loads the backbone's."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone: Backbone = _BACKBONE_CLASSES[type(config.backbone_spec)](config.backbone_spec, config)
        self.context = CONTEXT_HEADS[config.context](self.backbone.channels.top, config)
        self.decoder = (Cascade if config.rdm else Baseline)(self.backbone.channels, config)
        self.floor_branch = FloorBranch(self.backbone.channels, config) if config.floor_width else None

    def forward(
        self,
        images: Tensor,
        *,
        all_heads: bool = False,
        points: Sequence[Tensor] | None = None,
        frozen_features: Sequence[Tensor] | None = None,
    ) -> list[Stage]:
        """Run the network.

        Args:
            images: N×3×H×W normalized input.
            all_heads: Also run the residual heads, which only the loss reads.
            points: Overrides the N×K indices that each PGM selects.
            frozen_features: A cached result of `backbone.forward_frozen_blocks(images)`.

        Returns:
            Each stage's logits. The last stage is the prediction.
        """
        if frozen_features is None:
            frozen_features = self.backbone.forward_frozen_blocks(images)
        features = self.backbone.forward_features(images, frozen_features)
        stages = self.decoder(features, self.context(features.top), all_heads, points)
        if self.floor_branch:
            stages[-1] = stages[-1]._replace(floor=self.floor_branch(features.low, features.top))
        return stages

    def trained_state(self) -> dict[str, Tensor]:
        """Return the state dict without the frozen pretrained tensors."""
        frozen = {name for name, parameter in self.named_parameters() if not parameter.requires_grad}
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}
