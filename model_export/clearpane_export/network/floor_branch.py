"""A floor head that reads only the backbone, so that it can be added to a model without changing its masks."""

import torch
from torch import Tensor, nn

from clearpane_export.network.cascade import Head
from clearpane_export.network.config import NetworkConfig
from clearpane_export.network.layers import Channels, make_conv_bn_relu, resize_like


class FloorBranch(nn.Module):
    """Maps `Features.low` and `Features.top` to N×1×h×w floor logits at 1/4 of the input."""

    def __init__(self, channels: Channels, config: NetworkConfig) -> None:
        super().__init__()
        self.align_corners = config.align_corners
        self.projection = make_conv_bn_relu(channels.top, config.floor_width, 1)
        self.head = Head(config.floor_width + channels.low, config.floor_width, 1, depth=2)

    def forward(self, low: Tensor, top: Tensor) -> Tensor:
        return self.head(torch.cat([resize_like(self.projection(top), low, self.align_corners), low], dim=1))[1]
