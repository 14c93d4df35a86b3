"""The table of backbone variants. Adding a variant of a known family is adding a row."""

from dataclasses import dataclass

from clearpane.models.spec import PretrainedWeights


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """What training and export need to know about a backbone."""

    size_divisibility: int = 1
    """Input height and width must be multiples of this."""
    pretrained: PretrainedWeights | None = None
    """The pinned hub file with the frozen weights, which checkpoints and model directories then omit."""


@dataclass(frozen=True, kw_only=True)
class ResNetSpec(BackboneSpec):
    """A ResNet, or a ResNeXt if `group_count` is above 1."""

    block_counts: tuple[int, int, int, int]
    group_count: int = 1


@dataclass(frozen=True, kw_only=True)
class DINOv2Spec(BackboneSpec):
    """A DINOv2 vision transformer. `size_divisibility` is its patch size."""

    width: int
    head_count: int
    output_blocks: tuple[int, int, int, int]
    """The blocks whose outputs the decoder reads, counted from 1. The last one is the depth."""
    size_divisibility: int = 14

    @property
    def depth(self) -> int:
        return self.output_blocks[-1]


def _pin_dinov2(variant: str, revision: str, sha256: str) -> PretrainedWeights:
    return PretrainedWeights(
        repo=f"facebook/dinov2-{variant}", file="model.safetensors", revision=revision, sha256=sha256
    )


BACKBONES: dict[str, BackboneSpec] = {
    "resnet50": ResNetSpec(block_counts=(3, 4, 6, 3)),
    "resnet101": ResNetSpec(block_counts=(3, 4, 23, 3)),
    "resnext101": ResNetSpec(block_counts=(3, 4, 23, 3), group_count=32),
    "dinov2_small": DINOv2Spec(
        width=384,
        head_count=6,
        output_blocks=(4, 8, 10, 12),
        pretrained=_pin_dinov2(
            "small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
    ),
    "dinov2_base": DINOv2Spec(
        width=768,
        head_count=12,
        output_blocks=(4, 8, 10, 12),
        pretrained=_pin_dinov2(
            "base",
            "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
        ),
    ),
    "dinov2_large": DINOv2Spec(
        width=1024,
        head_count=16,
        output_blocks=(8, 16, 20, 24),
        pretrained=_pin_dinov2(
            "large",
            "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
            "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
        ),
    ),
}
