"""PNG encoding and decoding of results.

The chunks are assembled here so that ISA-L does the compression: a mask is then written 5 to 30 times faster than by
OpenCV or Pillow, whose zlib would take longer over a 12-megapixel mask than the network takes over the image. Each
band of rows is an independent run of deflate blocks in its own IDAT chunk, so the bands are compressed in parallel.
"""

import io
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from PIL import Image

from clearpane.results.row_bands import map_row_bands
from clearpane.results.segmentation import Color

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GRAY, _RGB, _PALETTE = 0, 2, 3
_FILTER_NONE, _FILTER_UP = 0, 2
_ZLIB_HEADER = b"\x78\x01"
_FINAL_DEFLATE_BLOCK = b"\x03\x00"  # empty, with fixed Huffman codes
_ADLER_MODULUS = 65_521


class _CompressedBand(NamedTuple):
    chunk: list[bytes]
    adler32: int
    scanline_bytes: int


def encode_png(pixels: np.ndarray, *, palette: Sequence[Color] | None = None, flat: bool = False) -> bytes:
    """Encode `pixels` as a PNG file.

    Args:
        pixels: H×W uint8 or uint16 values, or H×W×3 RGB.
        palette: The color of each value, for a palette PNG.
        flat: Skip the row filter, which is faster for images of large uniform areas.

    Returns:
        The bytes of the file.
    """
    height, width = pixels.shape[:2]
    color_type = _PALETTE if palette else _RGB if pixels.ndim == 3 else _GRAY
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, color_type, 0, 0, 0)
    parts = [_SIGNATURE, *_encode_chunk(b"IHDR", header)]
    if palette:
        parts += _encode_chunk(b"PLTE", bytes(value for color in palette for value in color))
    bands = map_row_bands(lambda rows: _compress_band(pixels[rows], flat), height, pixels[0].nbytes)
    parts += _encode_chunk(b"IDAT", _ZLIB_HEADER)
    parts += [part for band in bands for part in band.chunk]
    parts += _encode_chunk(b"IDAT", _FINAL_DEFLATE_BLOCK + struct.pack(">I", _combine_adler32(bands)))
    return b"".join([*parts, *_encode_chunk(b"IEND", b"")])


def decode_png(data: bytes) -> np.ndarray:
    """Return the stored values of a result PNG: for a palette PNG, the indices."""
    return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))


def _compress_band(pixels: np.ndarray, flat: bool) -> _CompressedBand:
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(len(pixels), -1).view(np.uint8)
    scanlines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    unfiltered_count = len(rows) if flat else 1
    scanlines[:unfiltered_count, 0], scanlines[:unfiltered_count, 1:] = _FILTER_NONE, rows[:unfiltered_count]
    if not flat:
        scanlines[1:, 0] = _FILTER_UP
        np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    compressor = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)
    blocks = compressor.compress(scanlines.data) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
    return _CompressedBand(_encode_chunk(b"IDAT", blocks), isal_zlib.adler32(scanlines.data), scanlines.size)


def _combine_adler32(bands: Sequence[_CompressedBand]) -> int:
    """Return the Adler-32 (RFC 1950) of the concatenated scanlines, from that of each band."""
    low, high = 1, 0
    for band in bands:
        band_high, band_low = divmod(band.adler32, 1 << 16)
        high = (high + band_high + (low - 1) * band.scanline_bytes) % _ADLER_MODULUS
        low = (low + band_low - 1) % _ADLER_MODULUS
    return high << 16 | low


def _encode_chunk(chunk_type: bytes, data: bytes) -> list[bytes]:
    return [
        struct.pack(">I", len(data)),
        chunk_type,
        data,
        struct.pack(">I", isal_zlib.crc32(data, isal_zlib.crc32(chunk_type))),
    ]
