"""Compares a backend's outputs with the reference outputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clearpane.models.spec import FLOOR_OUTPUT_NAME, OUTPUT_NAMES, Precision

TOLERANCES: dict[Precision, tuple[float, float]] = {"fp32": (0.002, 0.02), "fp16": (0.004, 0.04), "int8": (0.02, 0.1)}
"""The absolute tolerance, and the one relative to the reference's mean absolute deviation, which are added.

Rounding moves the edges of a map, so its effect grows with the map's contrast. The error is a mean, because a swap of
two nearly equal ranks in PGM changes a few points by much more.
"""


class OutputParity(NamedTuple):
    """The mean absolute difference between one output and its reference, and the largest that is accepted."""

    output: str
    error: float
    """Infinite if the shapes differ or a value is not finite."""
    limit: float

    @property
    def passed(self) -> bool:
        """Whether `error` is within `limit`."""
        return self.error <= self.limit

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"{self.output!r} is missing, has another shape or is not finite"
        return f"{self.output!r} differs by {self.error:.4f} on average (limit {self.limit:.4f})"


def compare_outputs(
    outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], precision: Precision
) -> list[OutputParity]:
    """Return the parity of each of `references` with the output at its index, which was computed in `precision`."""
    absolute_tolerance, relative_tolerance = TOLERANCES[precision]
    results = []
    for index, (name, reference) in enumerate(zip([*OUTPUT_NAMES, FLOOR_OUTPUT_NAME], references, strict=False)):
        is_comparable = index < len(outputs) and outputs[index].shape == reference.shape
        error = float(np.abs(outputs[index] - reference).mean()) if is_comparable else math.inf
        deviation = float(np.abs(reference - reference.mean(axis=(-2, -1), keepdims=True)).mean())
        limit = absolute_tolerance + relative_tolerance * deviation
        results.append(OutputParity(name, error if math.isfinite(error) else math.inf, limit))
    return results
