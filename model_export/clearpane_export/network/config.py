"""The EBLNet variant to build. The defaults give the upstream ResNet-50 network."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from clearpane_export.network.backbone_specs import BACKBONES, BackboneSpec, DINOv2Spec


class NetworkConfig(BaseModel):
    """Checkpoints and model directories store these fields, so their meanings and defaults must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    class_count: int = Field(default=3, ge=2, le=255)
    backbone: str = "resnet50"
    """A key of `BACKBONES`."""
    output_stride: Literal[8, 16] = 8
    deep_stem: bool = True
    """ResNet: three 3×3 convolutions as in the authors' release, or one 7×7. ResNeXt always has the 7×7."""
    frozen_blocks: int = Field(default=12, ge=0)
    """DINOv2: the number of leading blocks without LoRA adapters."""
    adapter_rank: int = Field(default=16, ge=1)

    context: Literal["aspp", "fcn", "psp", "danet", "attention"] = "aspp"
    width: int = Field(default=256, ge=8, multiple_of=8)
    skip_width: int = Field(default=48, ge=8, multiple_of=8)
    """The channels of F_low and of F_high."""
    edge_groups: Literal[1, 2, 4, 8] = 8
    align_corners: bool = True

    rdm: bool = True
    """Without it the decoder is DeepLabV3+'s, the paper's baseline, and the settings below are not read."""
    stages: int = Field(default=3, ge=1, le=3)
    low: bool = True
    high: bool = True
    residual_learning: bool = True
    points: int = Field(default=96, ge=0)
    """PGM's K. 0 disables PGM."""
    point_mixing: Literal["rank", "affinity"] = "rank"
    floor: bool = False
    """Add a head that predicts where the first surface in the line of sight is the floor."""
    floor_width: int = Field(default=0, ge=0, multiple_of=8)
    """The channels of a floor branch on the backbone's features. With 0, the head reads the decoder's last features."""

    @property
    def backbone_spec(self) -> BackboneSpec:
        return BACKBONES[self.backbone]

    @model_validator(mode="after")
    def _validate_fields(self) -> "NetworkConfig":
        if self.backbone not in BACKBONES:
            raise ValueError(f"backbone={self.backbone!r} is not one of {', '.join(BACKBONES)}")
        if isinstance(spec := self.backbone_spec, DINOv2Spec) and self.frozen_blocks > spec.depth:
            raise ValueError(f"frozen_blocks={self.frozen_blocks} exceeds the {spec.depth} blocks of {self.backbone}")
        if self.floor and not self.rdm:
            raise ValueError("floor=true requires rdm=true")
        if self.floor_width and not self.floor:
            raise ValueError(f"floor_width={self.floor_width} requires floor=true")
        if self.points == 1:
            raise ValueError("points=1 is invalid: use at least 2, or 0 to disable PGM")
        return self
