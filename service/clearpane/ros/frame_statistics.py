"""Statistics of a frame whose change over hours shows a dirty lens, a lighting change or a different site."""

import math

import cv2
import numpy as np

from clearpane.results.segmentation import Segmentation

_SAMPLE_SIZE = (320, 240)


def measure_brightness_and_sharpness(pixels: np.ndarray) -> tuple[float, float]:
    """Return the mean gray level of the RGB array `pixels` from 0 to 1, and its sharpness.

    Sharpness is the ratio of the L2 norms of the Laplacian and the gradient, so it does not depend on the contrast.
    It is 0 for a uniform image.
    """
    gray = cv2.cvtColor(cv2.resize(pixels, _SAMPLE_SIZE), cv2.COLOR_RGB2GRAY)
    gradient_norm = math.hypot(*map(cv2.norm, cv2.spatialGradient(gray)))
    # Both kernels smooth the sensor noise, which would otherwise count as detail.
    laplacian_norm = cv2.norm(cv2.Laplacian(gray, cv2.CV_16S, ksize=3))
    return cv2.mean(gray)[0] / 255, laplacian_norm / gradient_norm if gradient_norm else 0.0


def measure_glass_fraction_and_confidence(segmentation: Segmentation) -> tuple[float, float | None]:
    """Return the fraction of the image that is in the mask, and the mask's mean probability, or None if it is empty."""
    levels = segmentation.maps.foreground
    mask_levels = levels[levels >= segmentation.min_foreground_level]
    return mask_levels.size / levels.size, float(mask_levels.mean()) / 255 if mask_levels.size else None
