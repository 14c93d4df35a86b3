"""The decoders: the paper's cascade of RDM, PGM and Pred, and the DeepLabV3+ baseline that it is compared with."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from clearpane_export.network.config import NetworkConfig
from clearpane_export.network.layers import Channels, Features, make_conv, make_conv_bn_relu, resize_like
from clearpane_export.network.pgm import PGM
from clearpane_export.network.rdm import RDM


class Stage(NamedTuple):
    """One stage's logits at 1/4 of the input. A field is None if its head is absent or was not run."""

    edge: Tensor | None
    """F_b, N×1×h×w."""
    residual: Tensor | None
    """F_r, N×classes×h×w."""
    merge: Tensor
    """F_m, N×classes×h×w."""
    points: Tensor | None
    """The N×K flat indices that PGM refined."""
    floor: Tensor | None = None
    """N×1×h×w. Only the last stage has it."""

    def compute_boundary(self) -> Tensor:
        """Return the N×h×w boundary probability: the edge head's, or else the background probability's local range."""
        if self.edge is not None:
            return self.edge[:, 0].sigmoid()
        background = self.merge.softmax(1)[:, :1]
        return (functional.max_pool2d(background, 3, 1, 1) + functional.max_pool2d(-background, 3, 1, 1))[:, 0]


class Head(nn.Module):
    """`depth` 3×3 layers, then a 1×1 classifier."""

    def __init__(self, in_channels: int, width: int, out_channels: int, depth: int = 1) -> None:
        super().__init__()
        layers = (make_conv_bn_relu(width if index else in_channels, width) for index in range(depth))
        self.body = nn.Sequential(*(part for layer in layers for part in layer))
        self.classifier = make_conv(width, out_channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features before the classifier, and the logits."""
        features = self.body(x)
        with torch.autocast(x.device.type, enabled=False):  # in half precision, PGM's top K would be ties
            return features, self.classifier(features.to(self.classifier.weight.dtype))


class CascadeStage(nn.Module):
    """The RDM, PGM and heads of one stage."""

    def __init__(self, high_channels: int, config: NetworkConfig, is_last: bool) -> None:
        super().__init__()
        width, classes = config.width, config.class_count
        self.rdm = RDM(high_channels, config)
        self.edge_head = Head(width, width, 1)
        self.residual_head = Head(width, width, classes) if config.residual_learning else None
        self.pgm = PGM(config) if config.points else None
        self.pred = Head(2 * width, width, classes, depth=2) if is_last else Head(width, width, classes)


class Cascade(nn.Module):
    """The paper's decoder: `config.stages` stages, each of which refines the previous one's features."""

    def __init__(self, channels: Channels, config: NetworkConfig) -> None:
        super().__init__()
        self.align_corners = config.align_corners
        self.low = make_conv(channels.low, config.skip_width) if config.low else None
        self.stages = nn.ModuleList(
            CascadeStage(channels.high[index], config, is_last=index == config.stages - 1)
            for index in range(config.stages)
        )
        self.floor_head = nn.Conv2d(config.width, 1, 1) if config.floor and not config.floor_width else None

    @property
    def classifier(self) -> nn.Module:
        """The layer that outputs the final class logits."""
        return self.stages[-1].get_submodule("pred.classifier")

    def forward(
        self, features: Features, context: Tensor, all_heads: bool, points: Sequence[Tensor] | None
    ) -> list[Stage]:
        f_low = None if self.low is None else self.low(features.low)
        f_in = fine_context = resize_like(context, features.low, self.align_corners)
        results = []
        for index, stage in enumerate(self.stages):
            assert isinstance(stage, CascadeStage)
            is_last = index == len(self.stages) - 1
            f_edge, f_residual = stage.rdm(f_in, f_low, features.high[index])
            edge = stage.edge_head(f_edge)[1]
            residual = stage.residual_head(f_residual)[1] if all_heads and stage.residual_head else None
            f_merge, point_indices = f_residual + f_edge, None
            if stage.pgm:
                point_indices = points[index] if points else stage.pgm.select_points(edge)
                f_merge = stage.pgm(f_merge, point_indices)
            f_pred, merge = stage.pred(torch.cat([fine_context, f_merge], dim=1) if is_last else f_merge)
            floor = self.floor_head(f_pred).float() if is_last and self.floor_head else None
            results.append(Stage(edge, residual, merge, point_indices, floor))
            if not is_last:  # down to the context's size and up again, as released
                f_in = resize_like(resize_like(f_pred, context, self.align_corners), features.low, self.align_corners)
        return results


class Baseline(nn.Module):
    """DeepLabV3+'s decoder."""

    def __init__(self, channels: Channels, config: NetworkConfig) -> None:
        super().__init__()
        self.align_corners = config.align_corners
        self.low = make_conv(channels.low, config.skip_width)
        self.pred = Head(config.width + config.skip_width, config.width, config.class_count, depth=2)

    @property
    def classifier(self) -> nn.Module:
        return self.pred.classifier

    def forward(
        self, features: Features, context: Tensor, all_heads: bool, points: Sequence[Tensor] | None
    ) -> list[Stage]:
        joined = torch.cat([resize_like(context, features.low, self.align_corners), self.low(features.low)], dim=1)
        return [Stage(None, None, self.pred(joined)[1], None)]
