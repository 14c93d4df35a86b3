"""Depth images: uint16 units or float meters along the optical axis.

0, NaN and +inf mean no reading, and −inf means too close to measure (REP 117 and 118).
"""

import io
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from clearpane.io.image import copy_pixels
from clearpane.io.png import encode_png
from clearpane.results.camera import DEFAULT_DEPTH_SCALE
from clearpane.results.errors import BadDepthError
from clearpane.results.row_bands import map_row_bands

DepthInput = np.ndarray | bytes | str | os.PathLike
_FORMAT_HINT = "send a 16-bit gray PNG in millimeters, or float meters as a TIFF or .npy file"
_MAX_DEPTH_M = 65.535
_MIN_BANDED_PIXELS = 1_000_000


def decode_depth(source: DepthInput, size: tuple[int, int] | None = None) -> np.ndarray:
    """Read and validate a depth image.

    Args:
        source: An array, or the path or bytes of a PNG, TIFF or .npy file.
        size: The required width and height, which are those of the color image.

    Returns:
        An H×W array of uint16 millimeters or float32 meters.

    Raises:
        BadDepthError: `source` is corrupt, or has the wrong type, unit or size.
    """
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    depth = source if isinstance(source, np.ndarray) else _parse_depth_file(source, size)
    if depth.ndim == 3 and depth.shape[2] == 1:
        depth = depth[..., 0]
    if depth.ndim != 2 or not (depth.dtype.kind == "f" or depth.dtype.str[1:] == "u2"):
        raise BadDepthError(
            f"depth: {depth.dtype.name} values of shape {depth.shape} are not a depth image; {_FORMAT_HINT}"
        )
    _check_size((depth.shape[1], depth.shape[0]), size)
    if depth.dtype.kind == "u":
        return np.ascontiguousarray(depth, np.uint16)
    sample = depth[::8, ::8]
    readings = sample[np.isfinite(sample) & (sample > 0)]
    if np.count_nonzero(np.isfinite(sample) & (sample < 0)) > 20 * readings.size:
        raise BadDepthError("depth: the values are negative; send distances along the optical axis, with z forward")
    if np.count_nonzero(readings > 100) > 0.9 * readings.size:
        raise BadDepthError(
            f"depth: float values must be meters, but the median is {np.median(readings):g}; divide millimeters by 1000"
        )
    return np.ascontiguousarray(depth, np.float32)


def convert_depth_to_meters(depth: np.ndarray, depth_scale: float = DEFAULT_DEPTH_SCALE) -> np.ndarray:
    """Return decoded `depth` as float32 meters, with 0 for every kind of missing reading and −inf for too close.

    Args:
        depth: The result of `decode_depth`.
        depth_scale: Meters per unit of uint16 depth.
    """
    return _convert_in_bands(lambda band: _convert_to_meters(band, depth_scale), depth, np.float32)


def encode_depth(depth: np.ndarray) -> bytes:
    """Encode `depth` as a 16-bit PNG in millimeters. A reading that is too close becomes 1 mm.

    Raises:
        BadDepthError: `depth` is not a valid depth array.
    """
    depth = decode_depth(depth)
    if depth.dtype != np.uint16:
        depth = _convert_in_bands(_convert_to_millimeters, depth, np.uint16)
    return encode_png(depth)


def _convert_to_meters(depth: np.ndarray, depth_scale: float) -> np.ndarray:
    if depth.dtype == np.uint16:
        # Some cameras write the largest value where they have no reading.
        return depth * (depth != 0xFFFF) * np.float32(depth_scale)
    return np.where(_is_in_range(depth) | (depth == -np.inf), depth, np.float32(0))


def _convert_to_millimeters(depth_m: np.ndarray) -> np.ndarray:
    # NaN, infinities and overflows cast to arbitrary values, which the mask clears. `np.where` is 3 times slower.
    with np.errstate(invalid="ignore", over="ignore"):
        depth_mm = np.rint(depth_m * np.float32(1000)).astype(np.int32).astype(np.uint16)
    return depth_mm * _is_in_range(depth_m) + (depth_m == -np.inf)


def _is_in_range(depth_m: np.ndarray) -> np.ndarray:
    return (depth_m >= 0.001) & (depth_m < _MAX_DEPTH_M)


def _convert_in_bands(convert: Callable[[np.ndarray], np.ndarray], depth: np.ndarray, dtype: type) -> np.ndarray:
    """Return the elementwise `convert(depth)`. For a large image, its temporary arrays stay in the CPU cache."""
    if depth.size < _MIN_BANDED_PIXELS:
        return convert(depth)
    output: np.ndarray = np.empty(depth.shape, dtype)
    map_row_bands(lambda rows: np.copyto(output[rows], convert(depth[rows])), len(depth), depth[0].nbytes)
    return output


def _parse_depth_file(data: bytes, size: tuple[int, int] | None) -> np.ndarray:
    try:
        return _read_npy(data) if data.startswith(b"\x93NUMPY") else _read_image(data, size)
    except BadDepthError:
        raise
    except Exception as error:  # the parsers raise many types on a damaged file
        raise BadDepthError(f"depth: {len(data)} bytes are not a whole depth image; {_FORMAT_HINT}") from error


def _read_npy(data: bytes) -> np.ndarray:
    """Parse `data` as a .npy file and return a zero-copy view.

    `np.load` allocates the shape that the header declares before it validates the data length.
    """
    file, npy = io.BytesIO(data), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran_order else "C")


def _read_image(data: bytes, size: tuple[int, int] | None) -> np.ndarray:
    with Image.open(io.BytesIO(data), formats=["PNG", "TIFF"]) as image:
        _check_size(image.size, size)  # before any pixel is decoded
        return copy_pixels(image)


def _check_size(actual: tuple[int, int], expected: tuple[int, int] | None) -> None:
    if 0 in actual:
        raise BadDepthError(f"depth: the image is empty ({actual[0]}×{actual[1]}); {_FORMAT_HINT}")
    if expected and actual != expected:
        raise BadDepthError(
            f"depth: it is {actual[0]}×{actual[1]} and the image is {expected[0]}×{expected[1]}; "
            "send depth that is registered to the color image, at its size"
        )
