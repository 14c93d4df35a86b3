"""The schema of a recipe, the complete configuration of a training run. The field names are its TOML keys."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from clearpane.models.shapes import DEFAULT_SIZES
from clearpane_export.network import NetworkConfig


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LabelSelection(_Section):
    """Some class ids in another mask directory of a dataset."""

    masks: str
    ids: list[int]


class DataSource(_Section):
    folder: str = ""
    """A dataset's directory in one of the `--data` directories. Empty means each of those directories itself."""
    split: str | None = None
    """By default `train`, or all of a dataset that has no splits."""
    labels: Path | None = None
    """A COCO file outside the dataset, relative to the recipe."""
    unlabeled: bool = False
    """The directory holds only images. Those that `label_files` name are used, or all of them if there is none."""
    label_files: tuple[Path, ...] = ()
    """Files from `clearpane-model label`, relative to the recipe. Each one overrides the labels before it."""
    exclude: tuple[str, ...] = ()
    """Glob patterns for the file names of images to omit."""
    floor: LabelSelection | None = None
    """The floor's labels, for `network.floor`."""
    repeat: PositiveInt = 1
    """The number of times that each image occurs in an epoch."""
    repeat_with: dict[str, PositiveInt] = {}
    """The repeat count of the images that contain a class, by class name."""
    held_out: float = Field(default=0.0, ge=0, le=0.5)
    """The fraction held out for validation, in contiguous runs of images."""
    validation_split: str | None = None
    two_classes_are_foreground: bool = False
    """Treat a dataset's only foreground class as glass or mirror, regardless of its name."""


class Cutouts(LabelSelection):
    """Occluders for synthetic panes: these ids, from a dataset's training masks."""

    folder: str


class Synthetic(_Section):
    share: float = Field(default=0.0, ge=0, le=0.9)
    cutouts: Cutouts | None = None
    rendered_pairs: int = Field(default=0, ge=0)
    """The number of ray-traced scenes, each with its panes present and absent. A pair takes 1.6 MB of memory."""
    rendered_fraction: float = Field(default=0.5, ge=0, le=1)
    """The fraction of the synthetic samples that are ray-traced. The others are composited over training images."""

    @property
    def active_cutouts(self) -> Cutouts | None:
        """`cutouts`, or None if no sample would use them."""
        return self.cutouts if self.share and self.cutouts and self.cutouts.ids else None


class Distillation(_Section):
    teacher: str = ""
    """A built-in model's name, a model directory or a checkpoint. Empty means no distillation."""
    weight: float = Field(default=1.0, ge=0)
    """The loss weight of the teacher's classes and boundary. `loss.floor` weights its floor map."""


class Loss(_Section):
    """Equation 7's weights."""

    residual: float = Field(default=1.0, ge=0)
    edge: float = Field(default=3.0, ge=0)
    merge: float = Field(default=1.0, ge=0)
    """It can be 0 only with a teacher."""
    floor: float = Field(default=1.0, ge=0)
    edge_kind: Literal["dice", "bce"] = "dice"
    edge_px: int = Field(default=8, ge=2, multiple_of=2)
    at_input_size: bool = True
    """Upsample the logits, as the paper does. Otherwise the labels are downsampled, which is much faster."""


class Schedule(_Section):
    epochs: PositiveFloat = 1
    steps: PositiveInt | None = None
    """Overrides `epochs`."""
    batch_size: int = Field(default=32, ge=2)
    """Over all processes."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """`muon` leaves biases, norms and classifiers to AdamW."""
    learning_rate: PositiveFloat = 0.01
    adapter_rate_share: float = Field(default=0.1, ge=0)
    """The learning rate scale of the LoRA adapters. At 1, they degrade the pretrained features."""
    weight_decay: float = Field(default=1e-4, ge=0)
    poly_power: float = Field(default=0.9, ge=0)
    warm_up_steps: int = Field(default=0, ge=0)
    max_gradient_norm: PositiveFloat | None = None
    freeze_batch_norm_at: float = Field(default=1.0, ge=0, le=1)
    """The fraction of the run after which the statistics are frozen. Small-batch statistics leak image content."""
    feature_reuse: PositiveInt = 1
    """The number of training steps that use a sample, per pass through the frozen blocks and the teacher."""
    size_shares: dict[str, tuple[float, float]] = {"default": (1, 1)}
    """Each size's sampling weight, at the start of the run and at its end."""
    update_fraction: float = Field(default=1.0, gt=0, le=1)
    """After the last step, keep only this fraction of the change from the initial weights, to limit forgetting."""
    validations: PositiveInt = 16
    floor_only: bool = False
    """Train only the branch of `network.floor_width`. The whole backbone then counts as frozen for `feature_reuse`."""
    calibrate: bool = False
    """After the last step, apply temperature scaling, fitted on the validation images."""


class Recipe(_Section):
    name: str
    seed: int = Field(default=0, ge=0)
    classes: tuple[str, ...] = Field(min_length=2)
    sizes: dict[str, list[tuple[PositiveInt, PositiveInt]]] = DEFAULT_SIZES
    imagenet: str | None = None
    """A ResNet's starting weights: a name on the Hugging Face hub, or a file."""
    augment: Literal["flip", "robot"] = "flip"
    cache_images: bool = False
    """Decode each image once and keep it in memory."""
    network: NetworkConfig
    data: list[DataSource] = Field(min_length=1)
    synthetic: Synthetic = Synthetic()
    distillation: Distillation = Distillation()
    loss: Loss = Loss()
    schedule: Schedule = Schedule()

    @model_validator(mode="before")
    @classmethod
    def _count_classes(cls, fields: dict[str, Any]) -> dict[str, Any]:
        network = fields.get("network", {})
        if isinstance(network, dict) and isinstance(fields.get("classes"), list | tuple):
            return fields | {"network": network | {"class_count": max(2, len(fields["classes"]))}}
        return fields

    @model_validator(mode="after")
    def _validate_sections(self) -> "Recipe":
        shapes, size_weights = (
            [shape for input_shapes in self.sizes.values() for shape in input_shapes],
            self.schedule.size_shares,
        )
        if not self.sizes.get("default") or not all(
            self.sizes.get(size) for size in size_weights if any(size_weights[size])
        ):
            raise ValueError("sizes needs a shape for `default` and for each name in schedule.size_shares")
        if not size_weights or any(
            min(ends) < 0 or sum(ends) == 0 for ends in zip(*size_weights.values(), strict=True)
        ):
            raise ValueError(f"schedule.size_shares={size_weights} must be non-negative, and not all 0")
        backbone, divisor = self.network.backbone, self.network.backbone_spec.size_divisibility
        if invalid_sides := [side for shape in shapes for side in shape if side % divisor]:
            raise ValueError(f"sizes has a side of {invalid_sides[0]}, but {backbone} needs a multiple of {divisor}")
        if self.network.backbone_spec.pretrained and self.imagenet:
            raise ValueError(f"imagenet={self.imagenet!r} is only for ResNets: {backbone} has pinned weights")
        height, width = min(shapes, key=math.prod)
        if height * width < 16 * self.network.points:
            raise ValueError(
                f"network.points={self.network.points} exceeds the {height * width // 16} feature map cells of input "
                f"shape {height}x{width}: lower network.points or remove that shape from sizes"
            )
        if self.schedule.floor_only and (not self.network.floor_width or self.distillation.teacher):
            raise ValueError("schedule.floor_only=true requires network.floor_width, and no distillation.teacher")
        if not self.loss.merge and not (self.distillation.teacher and self.distillation.weight):
            raise ValueError("loss.merge=0 requires distillation.teacher, and a distillation.weight above 0")
        if unknown := {name for source in self.data for name in source.repeat_with} - set(self.classes):
            raise ValueError(f"repeat_with names {sorted(unknown)}, which are not in classes")
        if self.synthetic.share and "glass" not in self.classes:
            raise ValueError(f"synthetic.share={self.synthetic.share} requires a class named glass")
        return self
