"""The banded and contour-based fast paths, against direct per-pixel definitions."""

import io
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from clearpane.io.depth import convert_depth_to_meters, decode_depth, encode_depth
from clearpane.io.image import copy_pixels, decode_image
from clearpane.io.png import encode_png
from clearpane.results.errors import BadImageError
from clearpane.results.regions import MAX_REGIONS, find_regions
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from testing.images import encode_image, make_test_image

WIDTH, HEIGHT = 2101, 2003


def make_noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_result(by_class):
    maps = ProbabilityMaps(make_noise((9, 12), seed=1), by_class, by_class[0])
    return Segmentation(WIDTH, HEIGHT, "toy", ("background", *"abc"[: len(by_class)]), 0.5, maps)


@pytest.mark.parametrize(
    ("shape", "dtype", "flat"),
    [((HEIGHT, WIDTH), np.uint8, True), ((HEIGHT, WIDTH), np.uint16, False), ((1200, 1301, 3), np.uint8, False)],
)
def test_parallel_png_has_valid_checksums_and_round_trips(shape, dtype, flat):
    pixels = make_noise(shape, dtype)
    file = encode_png(pixels[::-1], flat=flat)
    Image.open(io.BytesIO(file)).verify()
    decoded = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(decoded[..., ::-1] if pixels.ndim == 3 else decoded, pixels[::-1])
    data, offset = b"", 8
    while offset < len(file):
        length = int.from_bytes(file[offset : offset + 4])
        data += file[offset + 8 : offset + 8 + length] * (file[offset + 4 : offset + 8] == b"IDAT")
        offset += 12 + length
    assert len(zlib.decompress(data)) == pixels.nbytes + len(pixels)  # zlib verifies the Adler-32


@given(st.integers(0, 10_000), st.floats(0.05, 0.95), st.integers(1, 3))
def test_regions_of_random_labels_match_connected_components(seed, density, scale):
    rng = np.random.default_rng(seed)
    labels = (rng.random((23, 31)) < density).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
    probability = make_noise(labels.shape, seed=seed)
    count, components, stats, _ = cv2.connectedComponentsWithStats(labels)
    expected = [
        (area, (left, top, left + width, top + height), round(probability[components == index].mean() / 255, 4))
        for index in range(1, count)
        for left, top, width, height, area in [stats[index].tolist()]
    ]
    regions = find_regions(labels, probability, ["background", "glass"])
    actual = sorted((region.area, region.box, region.confidence) for region in regions)
    assert [row[:2] for row in actual] == [row[:2] for row in sorted(expected)]
    assert [row[2] for row in actual] == pytest.approx([row[2] for row in sorted(expected)], abs=1.1e-4)


def test_regions_over_the_limit_keep_the_largest():
    labels = np.zeros((100, 100), np.uint8)
    labels[::2, ::2], labels[48:53, 48:53] = 1, 1
    regions = find_regions(labels, labels, ["background", "glass"])
    assert (len(regions), regions[0].area) == (MAX_REGIONS, 25)


@pytest.mark.parametrize("scales", [(1,), (1, 1, 1), (1, 0, 1), (1, 0, 0), (0, 1, 0)])
def test_labels_are_the_argmax_inside_the_mask(scales):
    result = make_result(make_noise((len(scales), 9, 12)) * np.array(scales, np.uint8)[:, None, None])
    scores = np.dstack([cv2.resize(plane, (WIDTH, HEIGHT)) for plane in result.maps.by_class])
    assert np.array_equal(result.labels, (scores.argmax(axis=2) + 1) * result.mask)


def test_large_overlay_tints_each_class_and_keeps_the_background():
    result, pixels = make_result(make_noise((2, 9, 12))), make_noise((HEIGHT, WIDTH, 3))
    overlay, kernel = result.overlay(pixels), np.ones((15, 15), np.uint8)
    for class_id, color in enumerate(result.palette):
        interior = cv2.erode((result.labels == class_id).view(np.uint8), kernel, borderValue=0).view(bool)
        expected = 0.6 * pixels[interior] + 0.4 * np.array(color) if class_id else pixels[interior].astype(float)
        assert np.abs(overlay[interior] - expected).max() <= bool(class_id)


def test_large_float_depth_encodes_to_rounded_millimeters():
    depth_m = np.random.default_rng(0).uniform(0.002, 65, (HEIGHT, WIDTH)).astype(np.float32)
    expected_mm = np.rint(depth_m * 1000).astype(np.uint16)
    depth_m[-1, :8] = np.nan, np.inf, -np.inf, -2, 0.0009, 65.535, 1e38, 65.534
    expected_mm[-1, :8] = 0, 0, 1, 0, 0, 0, 0, 65_534
    depth_mm = decode_depth(encode_depth(depth_m))
    assert np.array_equal(depth_mm, expected_mm)
    assert np.array_equal(convert_depth_to_meters(depth_mm), expected_mm * np.float32(0.001))


@pytest.mark.parametrize("mode", ["RGB", "I;16", "I;16B", "F"])
def test_copy_pixels_matches_asarray(mode):
    image = Image.frombytes(mode, (1301, 1000), (make_noise(1301 * 4000) // 4).tobytes())
    assert np.array_equal(copy_pixels(image), np.asarray(image))


@pytest.mark.parametrize("image_format", ["JPEG", "BMP"])
def test_prefetch_gives_the_same_pixels_and_errors(image_format):
    file = encode_image(make_test_image(1600, 1200), image_format)
    options = {"min_shape": lambda *_: (252, 336), "prefetch_full_resolution": True}
    prefetched, expected = decode_image(file, **options), decode_image(file, min_shape=options["min_shape"])
    assert np.array_equal(prefetched.pixels, expected.pixels)
    assert np.array_equal(prefetched.get_full_resolution(), expected.get_full_resolution())
    with pytest.raises(BadImageError, match="cut off"):
        decode_image(file[: len(file) // 2], **options)
