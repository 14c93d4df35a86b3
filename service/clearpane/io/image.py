"""Decodes image files, PIL images and arrays to upright 8-bit RGB."""

import io
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, UnidentifiedImageError

from clearpane.results.errors import BadImageError, ClearpaneError, TooLargeError
from clearpane.results.row_bands import map_row_bands

register_heif_opener()

ImageInput = str | os.PathLike | bytes | Image.Image | np.ndarray
ShapeSelector = Callable[[int, int], tuple[int, int]]
"""Maps an image's upright width and height to the (height, width) that the caller needs."""

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")  # JPEG includes MPO
IMAGE_SUFFIXES = frozenset(
    suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")
)
MAX_PIXELS = 120_000_000
MAX_SIDE = 65_535
_MIN_PARALLEL_PIXELS = 1_000_000

_TRANSPOSE_METHODS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class DecodedImage:
    """Upright RGB `pixels`, possibly at a reduced scale, and the upright size at full resolution."""

    pixels: np.ndarray
    width: int
    height: int
    source: ImageInput = field(default=b"", repr=False)

    def get_full_resolution(self) -> np.ndarray:
        """Return the pixels at full resolution. If `pixels` is reduced, `source` is decoded again."""
        if self.pixels.shape[:2] == (self.height, self.width):
            return self.pixels
        return decode_image(self.source, max_pixels=self.width * self.height).pixels


def decode_image(
    source: ImageInput,
    *,
    min_shape: ShapeSelector | None = None,
    max_pixels: int = MAX_PIXELS,
    prefetch_full_resolution: bool = False,
) -> DecodedImage:
    """Decode an image to upright RGB. Transparency is ignored, and an animation gives its first frame.

    Args:
        source: A path, the bytes of a file, a PIL image or a uint8 RGB array.
        min_shape: A JPEG is decoded at the smallest scale from 1/1 to 1/8 that covers the shape that this returns. It
            is called once for any source, after the size limits are checked and before any pixel is decoded.
        max_pixels: The largest width × height to accept.
        prefetch_full_resolution: While a large JPEG is decoded at a reduced scale, decode it for
            `get_full_resolution` on a second thread.

    Returns:
        The pixels and the full upright size.

    Raises:
        BadImageError: `source` is not a complete image in a supported format.
        TooLargeError: The image exceeds `max_pixels` or `MAX_SIDE`.
        OSError: The path cannot be read.
    """
    if isinstance(source, np.ndarray):
        return _convert_array(source, min_shape, max_pixels)
    if isinstance(source, str | os.PathLike):
        source = Path(source).read_bytes()
    if not isinstance(source, bytes | bytearray | memoryview | Image.Image):
        raise BadImageError(
            f"the image has type {type(source).__name__}: pass a path, bytes, a PIL image or an RGB array"
        )
    try:
        if isinstance(source, Image.Image):
            source.load()  # so that the caller's image is not switched to a reduced scale
            return _decode_pillow_image(source, min_shape, max_pixels)
        if not source:
            raise BadImageError("the image is empty (0 bytes): send a complete image file")
        return _decode_file(source, min_shape, max_pixels, prefetch_full_resolution)
    except (ClearpaneError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise TooLargeError(f"the image is over the limit of {max_pixels / 1e6:g} megapixels: scale it down") from None
    except UnidentifiedImageError:
        raise BadImageError(
            "not an image, or its header is damaged: send a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC file"
        ) from None
    except Exception as error:  # Pillow's plugins report a damaged file with many exception types
        cause = " ".join(str(error).split())
        raise BadImageError(f"the image is cut off or damaged ({cause}): send the whole file") from error


def _convert_array(pixels: np.ndarray, min_shape: ShapeSelector | None, max_pixels: int) -> DecodedImage:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or channels not in (1, 3, 4):
        raise BadImageError(f"got a {pixels.dtype} array of shape {pixels.shape}: pass uint8 RGB, height × width × 3")
    height, width = pixels.shape[:2]
    _check_size(width, height, max_pixels)
    if min_shape:
        min_shape(width, height)
    if channels != 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if channels == 1 else cv2.COLOR_RGBA2RGB)
    return DecodedImage(np.ascontiguousarray(pixels), width, height)


def _decode_file(data: bytes, min_shape: ShapeSelector | None, max_pixels: int, prefetch: bool) -> DecodedImage:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if not prefetch or image.width * image.height < _MIN_PARALLEL_PIXELS:
        return replace(_decode_pillow_image(image, min_shape, max_pixels), source=data)
    futures: list[Future[DecodedImage]] = []
    with ThreadPoolExecutor(1, thread_name_prefix="decode") as executor:

        def start_prefetch() -> None:
            futures.append(executor.submit(decode_image, data, max_pixels=max_pixels))

        decoded = _decode_pillow_image(image, min_shape, max_pixels, start_prefetch)
    return replace(decoded, source=futures[0].result().pixels if futures else data)


def _decode_pillow_image(
    image: Image.Image, min_shape: ShapeSelector | None, max_pixels: int, on_reduced: Callable[[], None] | None = None
) -> DecodedImage:
    _check_size(*image.size, max_pixels)
    # A PNG's EXIF may follow its pixels, and Pillow orients a TIFF itself: read both after loading.
    orient_after_load = image.format in ("PNG", "TIFF")
    orientation = 1 if orient_after_load else get_exif_orientation(image)
    stored_size = image.size
    if min_shape:
        step = -1 if orientation in TRANSPOSED_ORIENTATIONS else 1
        height, width = min_shape(*stored_size[::step])
        image.draft(None, (height, width) if step < 0 else (width, height))
        if on_reduced and image.size != stored_size:
            on_reduced()
    image.load()
    if orient_after_load:
        orientation, stored_size = get_exif_orientation(image), image.size
    width, height = stored_size[::-1] if orientation in TRANSPOSED_ORIENTATIONS else stored_size
    return DecodedImage(_convert_to_rgb(apply_orientation(image, orientation)), width, height)


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if not width or not height:
        raise BadImageError(f"the image is {width}×{height}: width and height must be positive")
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise TooLargeError(
            f"the image is {width}×{height}, over the limit of {max_pixels / 1e6:g} megapixels "
            f"and {MAX_SIDE} pixels a side: scale it down"
        )


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation (1 to 8) from the part of the file that has been read."""
    try:  # PNG's own getexif would decode the whole image
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a image with a malformed EXIF block as it is stored
        return 1


def read_exif_orientation(path: Path) -> int:
    """Return the EXIF orientation in the header of the file at `path`, or 1 if the file cannot be parsed."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            return get_exif_orientation(image)
    except Exception:  # `decode_image` reports the error
        return 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` rotated or mirrored as the EXIF `orientation` specifies."""
    return image.transpose(_TRANSPOSE_METHODS[orientation]) if orientation in _TRANSPOSE_METHODS else image


def _convert_to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow would clip these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65_535:
            raise BadImageError("the image has float or 32-bit samples: save it with 8 or 16 bits a channel")
        return cv2.cvtColor((values >> 8).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    return copy_pixels(image if image.mode == "RGB" else image.convert("RGB"))


def copy_pixels(image: Image.Image) -> np.ndarray:
    """Return the values of `np.asarray(image)`, which makes two full-size copies, with one."""
    image.load()
    width, height = image.size
    if width * height < _MIN_PARALLEL_PIXELS:
        return np.asarray(image)

    def read_rows(rows: slice) -> np.ndarray:
        return np.asarray(image.crop((0, rows.start, width, rows.stop)))

    first_row = read_rows(slice(0, 1))[0]
    pixels = np.empty((height, *first_row.shape), first_row.dtype)
    map_row_bands(lambda rows: np.copyto(pixels[rows], read_rows(rows)), height, first_row.nbytes)
    return pixels
