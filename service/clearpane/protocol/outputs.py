"""Encodes a segmentation in each `output` format, for the server and the command line."""

import base64
import json
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from clearpane.io.png import decode_png, encode_png
from clearpane.results.errors import ClearpaneError
from clearpane.results.regions import Region
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from clearpane.results.timing import round_timings, time_stage

OutputFormat = Literal["mask", "labels", "probability", "boundary", "overlay", "json", "maps"]
JSON_OUTPUTS = ("json", "maps")

Base64Png = Annotated[str, Field(json_schema_extra={"contentEncoding": "base64", "contentMediaType": "image/png"})]

_PNG_ENCODERS: dict[str, Callable[[Segmentation], bytes]] = {
    "mask": lambda result: encode_png(result.to_mask_image(), flat=True),
    "labels": lambda result: encode_png(result.labels, palette=result.palette, flat=True),
    "probability": lambda result: encode_png(result.probability),
    "boundary": lambda result: encode_png(result.boundary),
}


class _SegmentationMetadata(BaseModel):
    width: int
    height: int
    model: str
    classes: tuple[str, ...] = Field(description="Names by class id. Id 0 is the background.")
    threshold: float
    unusable_fraction: float = Field(
        default=0.0, description="The fraction of the image in which an empty mask is not evidence of no glass."
    )
    timings_ms: dict[str, float]


class SegmentationJson(_SegmentationMetadata):
    """`output=json`: the regions, and every map at the image's size, from one inference."""

    regions: list[Region]
    mask: Base64Png
    labels: Base64Png
    probability: Base64Png
    boundary: Base64Png


class MapsJson(_SegmentationMetadata):
    """`output=maps`: the probabilities at the resolution they were computed. Every other output derives from them."""

    foreground: Base64Png
    by_class: list[Base64Png] = Field(description="Each class but the background.")
    boundary: Base64Png
    floor: Base64Png | None = Field(default=None, description="Null if the model has no floor output.")
    usable: Base64Png | None = Field(default=None, description="The usability map: 255 where glass would be visible.")

    def to_segmentation(self) -> Segmentation:
        """Decode the maps and return the `Segmentation` that they came from."""
        foreground, boundary, *by_class = map(_decode_map, (self.foreground, self.boundary, *self.by_class))
        floor, usable = (None if text is None else _decode_map(text) for text in (self.floor, self.usable))
        maps = ProbabilityMaps(foreground, np.stack(by_class), boundary, floor, usable)
        return Segmentation(self.width, self.height, self.model, self.classes, self.threshold, maps, self.timings_ms)


def encode_output(result: Segmentation, output: OutputFormat, get_pixels: Callable[[], np.ndarray]) -> bytes:
    """Encode `result`, and add the `encode` stage to its timings.

    Args:
        result: The segmentation.
        output: The format.
        get_pixels: Returns the full-resolution RGB image. It is called only for an overlay.

    Returns:
        JSON for the formats in `JSON_OUTPUTS`, otherwise a PNG.
    """
    with time_stage(result.timings_ms, "encode"):
        if output == "overlay":
            return encode_png(result.overlay(get_pixels()))
        if output in _PNG_ENCODERS:
            return _PNG_ENCODERS[output](result)
        fields = _encode_json_fields(result) if output == "json" else _encode_maps_fields(result.maps)
    schema = SegmentationJson if output == "json" else MapsJson
    return schema(**fields, **_get_metadata(result)).model_dump_json().encode()


def encode_frame_line(index: int, stamp_s: float, outcome: Segmentation | ClearpaneError) -> bytes:
    """Return a video frame's line of JSON Lines: `output=json` without its two large maps, or an error's `code`."""
    fields: dict = {"frame": index, "stamp_s": round(stamp_s, 6)}
    if isinstance(outcome, ClearpaneError):
        fields |= {"code": outcome.code, "detail": str(outcome)}
    else:
        fields |= _get_metadata(outcome) | {"regions": [region.model_dump() for region in outcome.regions]}
        fields |= {name: _encode_base64(_PNG_ENCODERS[name](outcome)) for name in ("mask", "labels")}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _get_metadata(result: Segmentation) -> dict:
    metadata = {name: getattr(result, name) for name in _SegmentationMetadata.model_fields}
    return metadata | {"timings_ms": round_timings(result.timings_ms)}


def _encode_json_fields(result: Segmentation) -> dict:
    return {"regions": result.regions} | {
        name: _encode_base64(encode(result)) for name, encode in _PNG_ENCODERS.items()
    }


def _encode_maps_fields(maps: ProbabilityMaps) -> dict:
    planes = {"foreground": maps.foreground, "boundary": maps.boundary, "floor": maps.floor, "usable": maps.usable}
    fields = {name: _encode_base64(encode_png(plane)) for name, plane in planes.items() if plane is not None}
    return fields | {"by_class": [_encode_base64(encode_png(plane)) for plane in maps.by_class]}


def _decode_map(text: str) -> np.ndarray:
    return decode_png(base64.b64decode(text))


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
