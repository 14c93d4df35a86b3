"""The parts of the OpenAPI document that FastAPI cannot infer: raw request bodies, errors and authentication."""

from typing import Any

from fastapi import Response

from clearpane.protocol.messages import ErrorResponse
from clearpane.protocol.outputs import MapsJson, SegmentationJson
from clearpane.results.camera import Camera
from clearpane.results.obstacles import Obstacles

UNUSABLE_FRACTION_HEADER = "X-Unusable-Fraction"
SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer", "description": "Only if the server has an API key."}}

_OPTIONAL_SECURITY: dict[str, Any] = {"security": [{}, {"key": []}]}
_FILE = {"type": "string", "format": "binary"}
_CAMERA = Camera.model_json_schema() | {
    "description": "The intrinsics and extrinsics. The example is for a 16:10 image such as docs/lobby.jpg. "
    "`width` and `height` must have the aspect ratio of `image`.",
    "example": {
        "width": 640,
        "height": 400,
        "fx": 525,
        "fy": 525,
        "cx": 319.5,
        "cy": 199.5,
        "position_m": [0, 0, 0.8],
        "pitch_deg": 0,
    },
}
_ERROR_DESCRIPTIONS = {
    400: "A malformed or truncated image or form",
    401: "The API key is missing or wrong",
    403: "The origin or host name is not allowed",
    404: "Unknown model",
    408: "The upload timed out or stalled",
    413: "Too many bytes or pixels",
    422: "An invalid parameter, camera or depth image, or a blind frame",
    500: "Inference failed",
    503: "Overloaded or not ready; see Retry-After",
    504: "The deadline passed",
}


def _describe_errors(*statuses: int) -> dict[int, Any]:
    return {status: {"model": ErrorResponse, "description": _ERROR_DESCRIPTIONS[status]} for status in statuses}


def _describe_form(required: list[str], **parts: Any) -> dict[str, Any]:
    return {"schema": {"type": "object", "required": required, "properties": parts, "additionalProperties": False}}


def _describe_operation(bodies: dict[str, Any], json_model: Any) -> dict[str, Any]:
    success = {"model": json_model, "description": "As set by `output`", "content": {"image/png": {"schema": _FILE}}}
    description = "The fraction of the image that is covered, blurred or badly exposed"
    success["headers"] = {UNUSABLE_FRACTION_HEADER: {"description": description, "schema": {"type": "number"}}}
    return {
        "responses": {200: success} | _describe_errors(*_ERROR_DESCRIPTIONS),
        "openapi_extra": {"requestBody": {"required": True, "content": bodies}} | _OPTIONAL_SECURITY,
    }


SEGMENT = _describe_operation(
    {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": _describe_form(["image"], image=_FILE)},
    SegmentationJson | MapsJson,
)
OBSTACLES = _describe_operation(
    {
        "multipart/form-data": _describe_form(
            ["image", "camera"], image=_FILE, camera=_CAMERA, depth=_FILE, lidar=_FILE
        )
        | {"encoding": {"camera": {"contentType": "application/json"}}}
    },
    Obstacles,
)
PROBE: dict[str, Any] = {"responses": _describe_errors(503), "response_model_exclude_none": True}
AUTHENTICATED: dict[str, Any] = {"responses": _describe_errors(401, 403), "openapi_extra": _OPTIONAL_SECURITY}
METRICS: dict[str, Any] = AUTHENTICATED | {
    "response_class": Response,
    "responses": {200: {"content": {"text/plain": {}}}} | _describe_errors(401, 403),
}
