"""Post-training int8 calibration: activation ranges, and the resulting quantization error."""

import logging
from collections.abc import Sequence

import numpy as np
import onnx
from tqdm import tqdm

from clearpane.compiler import list_calibrated_tensors
from clearpane.compiler.graph import Graph
from clearpane.compiler.weights import Calibration
from clearpane.models.spec import INPUT_NAME, OUTPUT_NAMES
from clearpane_export.export.sessions import open_low_memory_session

log = logging.getLogger(__name__)

MAX_QUANTIZATION_ERROR = 0.02
"""The mean change in a pixel's class probabilities (half their L1 distance) above which int8 is not used."""


def calibrate_activations(graph: Graph, images: Sequence[np.ndarray]) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """Run `graph` in fp32 on `images` and record its activation ranges.

    Returns:
        The per-channel minimum, maximum and mean of each quantized tensor, and each image's class probabilities.
    """
    names = list_calibrated_tensors(graph)
    session = open_low_memory_session(graph.to_model(names))

    def measure_image(image: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        probabilities, *tensors = session.run([OUTPUT_NAMES[0], *names], {INPUT_NAME: image[None]})
        # Tokens need per-channel statistics. A feature map has one scale, so it counts as one channel.
        tables = (tensor.reshape(-1, tensor.shape[-1] if tensor.ndim == 3 else 1) for tensor in tensors)
        return probabilities, [np.stack([rows.min(0), rows.max(0), rows.mean(0)]) for rows in tables]

    measurements = [
        measure_image(image) for image in tqdm(images, "Calibrating", unit="image", disable=None, leave=False)
    ]
    calibration = {
        name: _combine_statistics([statistics[index] for _, statistics in measurements])
        for index, name in enumerate(names)
    }
    return calibration, [probabilities for probabilities, _ in measurements]


def merge_calibrations(calibration: Calibration, initial_calibration: Calibration) -> dict[str, np.ndarray]:
    """Widen each range of `calibration` to include that of `initial_calibration`, and average the means.

    Ranges from one site clip the activations of other scenes. A calibration of another graph is ignored.
    """
    if _get_shapes(calibration) != _get_shapes(initial_calibration):
        return dict(calibration)
    return {name: _combine_statistics([rows, initial_calibration[name]]) for name, rows in calibration.items()}


def _combine_statistics(statistics: Sequence[np.ndarray]) -> np.ndarray:
    minima, maxima, means = np.stack(statistics, axis=1)
    return np.stack([minima.min(0), maxima.max(0), means.mean(0)])


def _get_shapes(calibration: Calibration) -> dict[str, tuple[int, ...]]:
    return {name: rows.shape for name, rows in calibration.items()}


def is_int8_within_tolerance(
    int8_model: onnx.ModelProto, images: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> bool:
    """Return whether the output for `images` is within `MAX_QUANTIZATION_ERROR` of the fp32 output `expected`."""
    session = open_low_memory_session(int8_model)
    results = (session.run(OUTPUT_NAMES[:1], {INPUT_NAME: image[None]})[0] for image in images)
    mean_error = np.mean(
        [np.abs(result - reference).sum(1).mean() / 2 for result, reference in zip(results, expected, strict=True)]
    )
    if mean_error <= MAX_QUANTIZATION_ERROR:
        log.info("int8 quantization error: %.4f", mean_error)
        return True
    log.warning(
        "int8 quantization error %.3f exceeds %g: a CPU will run this model in fp32", mean_error, MAX_QUANTIZATION_ERROR
    )
    return False
