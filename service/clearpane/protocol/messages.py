"""Schemas of the error, health and model responses, and of the stream's messages."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, model_validator

from clearpane.results.errors import BadFormError, ClearpaneError
from clearpane.results.obstacles import Obstacles, Scan
from clearpane.results.validation_errors import format_validation_error

FrameId = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)] | Annotated[str, Field(max_length=200)]

MAX_MESSAGE_HEADER = "x-max-message-bytes"
"""The header of the stream's handshake response that states the size limit of one message."""

_MAX_HEADER_BYTES = 4096
_MAX_POSITION_M = 1e8  # UTM coordinates fit


class ErrorResponse(BaseModel):
    """The body of every error response."""

    detail: str = Field(description="The cause and the remedy.")
    code: str = Field(description="A stable identifier of the error type.")

    @classmethod
    def from_error(cls, error: ClearpaneError) -> Self:
        """Return the response that reports `error`."""
        return cls(detail=str(error), code=error.code)

    def to_error(self) -> ClearpaneError:
        """Return an exception of the type that the server raised."""
        error_types = {
            error_type.code: error_type for error_type in ClearpaneError.__subclasses__() if "code" in vars(error_type)
        }
        error = error_types.get(self.code, ClearpaneError)(self.detail)
        error.code = self.code
        return error


class HealthResponse(BaseModel):
    """The result of a health or readiness probe that passed."""

    status: str = Field(description="ok or ready, or degraded if some of the models are unhealthy.")
    unhealthy_models: list[str] | None = Field(default=None, description="Omitted if the server has an API key.")


class ModelInfo(BaseModel):
    """A loaded model, with the device and precision in use."""

    name: str
    weights_hash: str = Field(default="", description="The HASH of the `X-Model: NAME@HASH` response header.")
    default: bool
    healthy: bool = Field(default=True, description="False from 10 consecutive failed inferences to the next success.")
    device: str
    precision: str
    classes: list[str]
    sizes: dict[str, list[tuple[int, int]]] = Field(description="For each size, its (height, width) input shapes.")
    threshold: float
    scores: dict[str, float]
    source: str


class FramePose(BaseModel):
    """The robot's planar pose in the odometry frame."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    x_m: float = Field(ge=-_MAX_POSITION_M, le=_MAX_POSITION_M)
    y_m: float = Field(ge=-_MAX_POSITION_M, le=_MAX_POSITION_M)
    yaw_rad: float


class _FrameIdHeader(BaseModel):
    id: FrameId | None = None


class FrameHeader(_FrameIdHeader):
    """The optional line of JSON before a frame's image."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    camera: dict[str, Any] | None = None
    depth_bytes: int = Field(default=0, ge=0, description="Length of the depth file at the end of the message.")
    pose: FramePose | None = Field(default=None, description="At `stamp_s`. It makes the stream track this frame.")
    stamp_s: float | None = Field(default=None, description="The capture time, on any clock.")
    camera_id: FrameId | None = Field(default=None, description="Tells the cameras of one robot apart.")

    @model_validator(mode="after")
    def _validate_tracking_fields(self) -> Self:
        if self.pose is not None and (self.camera is None or self.stamp_s is None):
            raise ValueError("`pose` requires `camera` and `stamp_s`")
        return self


@dataclass(frozen=True)
class StreamRequest:
    """One binary message to `/stream`: an image file, alone or between a header line and a depth file."""

    id: int | str
    image: bytes
    camera: dict[str, Any] | None = None
    depth: bytes | None = None
    pose: tuple[float, float, float] | None = None
    stamp_s: float | None = None
    camera_id: int | str | None = None

    def pack(self) -> bytes:
        """Return the binary message."""
        header: dict[str, Any] = {"id": self.id, "camera": self.camera, "depth_bytes": len(self.depth or b"")}
        if self.pose is not None:
            pose = dict(zip(FramePose.model_fields, self.pose, strict=True))
            header |= {"pose": pose, "stamp_s": self.stamp_s, "camera_id": self.camera_id}
        return b"".join([json.dumps(header, default=float).encode(), b"\n", self.image, self.depth or b""])

    @classmethod
    def unpack(cls, message: bytes, default_id: int) -> Self:
        """Parse a binary message.

        Args:
            message: An image file, optionally with a header line and a depth file.
            default_id: The ID to use if the header has none.

        Raises:
            BadFormError: The header is invalid, or does not match the message.
        """
        if not message.startswith(b"{"):  # no image format starts with this byte
            return cls(default_id, message)
        start = message.find(b"\n", 0, _MAX_HEADER_BYTES) + 1
        if not start:
            raise BadFormError(f"a frame's header must end with a newline within {_MAX_HEADER_BYTES} bytes")
        try:
            header = FrameHeader.model_validate_json(message[:start])
        except ValidationError as error:
            raise BadFormError(f"the frame's header is invalid: {format_validation_error(error)}") from None
        end = len(message) - header.depth_bytes
        if end < start:
            raise BadFormError(
                f"depth_bytes={header.depth_bytes} exceeds the {len(message) - start} bytes after the header: "
                "give the length of the depth file that ends the message"
            )
        if header.depth_bytes and header.camera is None:
            raise BadFormError(f"depth_bytes={header.depth_bytes} requires `camera` in the frame's header")
        frame_id = default_id if header.id is None else header.id
        pose = (header.pose.x_m, header.pose.y_m, header.pose.yaw_rad) if header.pose else None
        depth = message[end:] or None
        return cls(frame_id, message[start:end], header.camera, depth, pose, header.stamp_s, header.camera_id)

    @staticmethod
    def read_id(message: bytes, default_id: int) -> int | str:
        """Return the ID in the header of `message` even if its other fields are invalid, or else `default_id`."""
        with suppress(ValidationError):
            header = _FrameIdHeader.model_validate_json(message[:_MAX_HEADER_BYTES].partition(b"\n")[0])
            if header.id is not None:
                return header.id
        return default_id


class StreamResponse(BaseModel):
    """One text message from `/stream`. It has `result` or `error`."""

    id: int | str
    dropped: int = Field(description="Total number of this stream's frames that newer ones replaced.")
    timings_ms: dict[str, float]
    model: str | None = Field(default=None, description="NAME@HASH, as in `X-Model`. A reload changes it.")
    result: str | dict[str, Any] | None = Field(
        default=None, description="What /segment returns, with a PNG in base64."
    )
    unusable_fraction: float | None = Field(default=None, description="As in /segment. Present with `result`.")
    obstacles: Obstacles | None = Field(default=None, description="For a frame that came with a camera.")
    scan: Scan | None = Field(default=None, description="The tracked 360° scan, for a frame that came with a pose.")
    error: ErrorResponse | None = None
