"""The inputs of every benchmark group: the images, the model and the run counts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from benchmarks.loopback import load_images
from clearpane.datasets import Dataset, open_dataset
from clearpane.io.image import decode_image
from clearpane.results.errors import DatasetError
from testing.images import encode_image, make_test_image
from testing.servers import ServerProcess, start_server_process

SMALL_SIZE, LARGE_SIZE = (640, 480), (4000, 3000)
LARGE_FILE_BYTES = range(2_000_000, 3_300_000)  # phone JPEGs are 2 to 4 MB, and decode time grows with size


@dataclass
class BenchmarkContext:
    data: Path | None
    model: Path | None
    device: str
    quick: bool

    def scale_count(self, full_count: int) -> int:
        return max(1, full_count // 10) if self.quick else full_count

    @property
    def model_flags(self) -> list[str]:
        return ["--device", self.device, *(["--model", str(self.model)] if self.model else [])]

    @contextmanager
    def start_server(self, *flags: str, model: Path | None = None) -> Iterator[ServerProcess]:
        with start_server_process(
            *(["--device", self.device, "--model", model] if model else self.model_flags), *flags
        ) as server:
            yield server

    @cached_property
    def labeled_dataset(self) -> Dataset | None:
        with suppress(DatasetError):
            return open_dataset(self.data, purpose="evaluate") if self.data else None
        return None

    @cached_property
    def pixels(self) -> list[np.ndarray]:
        """Eight images at 640×480."""
        if self.labeled_dataset:
            indices = np.linspace(0, len(self.labeled_dataset) - 1, 8, dtype=int)
            images = [decode_image(self.labeled_dataset.get_image_path(index)).pixels for index in indices]
        else:
            images = (
                [np.asarray(pixels) for pixels in load_images(self.data, 8)]
                if self.data
                else map(_make_textured_image, range(8))
            )
        return [cv2.resize(pixels, SMALL_SIZE, interpolation=cv2.INTER_AREA) for pixels in images]

    @cached_property
    def small_jpegs(self) -> list[bytes]:
        return [encode_small_jpeg(pixels) for pixels in self.pixels]

    @cached_property
    def large_jpegs(self) -> list[bytes]:
        return [encode_large_jpeg(pixels) for pixels in self.pixels[: self.scale_count(2)]]


def encode_small_jpeg(pixels: np.ndarray) -> bytes:
    return encode_image(pixels, "JPEG", quality=90)


def encode_large_jpeg(pixels: np.ndarray) -> bytes:
    """Upsample `pixels` to 12 megapixels, and add noise so that the JPEG is as large as a camera's."""
    noise = np.random.default_rng(0).integers(-8, 9, (*LARGE_SIZE[::-1], 1), np.int16)
    noisy = (cv2.resize(pixels, LARGE_SIZE, interpolation=cv2.INTER_CUBIC) + noise).clip(0, 255).astype(np.uint8)
    jpegs = (encode_image(noisy, "JPEG", quality=quality) for quality in range(92, 0, -2))
    return next(jpeg for jpeg in jpegs if len(jpeg) in LARGE_FILE_BYTES)


def _make_textured_image(seed: int) -> np.ndarray:
    """Return panes under multi-octave noise, which compresses about as well as a camera image."""
    rng = np.random.default_rng(seed)
    octaves = (
        rng.normal(0, 2 * step**0.5, (SMALL_SIZE[1] // step, SMALL_SIZE[0] // step)) for step in (1, 2, 4, 8, 16, 32)
    )
    detail = sum(cv2.resize(octave, SMALL_SIZE, interpolation=cv2.INTER_CUBIC) for octave in octaves)
    return (np.roll(make_test_image(*SMALL_SIZE), 40 * seed, axis=1) + detail[..., None]).clip(0, 255).astype(np.uint8)
