"""The interface of an execution backend."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from clearpane.models.cache import CompileOptions
from clearpane.models.shapes import Shape
from clearpane.models.spec import ModelSpec, Precision


class Backend(ABC):
    """Selects how a model's graph is compiled for one kind of device, and runs the compiled graph."""

    device: ClassVar[str]
    max_batch: ClassVar[int]
    """The largest batch that is faster than running its images one at a time."""
    max_concurrency: int = 1
    """The number of `run_batch_concurrently` calls that together fill the device."""

    @staticmethod
    @abstractmethod
    def select_compile_options(spec: ModelSpec, precision: Precision | None = None) -> CompileOptions:
        """Select the precision and the graph passes. This does not need the device.

        Args:
            spec: The model's spec.
            precision: Overrides the precision that `spec` gives for this device.

        Returns:
            The options for `prepare_graph`.
        """

    @abstractmethod
    def load_graph(self, graph_path: Path) -> None:
        """Load a prepared graph onto the device.

        Args:
            graph_path: The result of `prepare_graph`.
        """

    @abstractmethod
    def run_batch(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Run the graph. Thread-safe.

        Args:
            pixels: Contiguous uint8 RGB, N×H×W×3, for any N.

        Returns:
            The outputs in the order of `list_output_names`.
        """

    def run_batch_concurrently(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return the outputs of `run_batch`, using only one of `max_concurrency` parts of the device."""
        return self.run_batch(pixels)

    @abstractmethod
    def warm_up(self, shapes: Sequence[Shape]) -> None:
        """Do the one-time work of the first runs.

        Args:
            shapes: Every input shape of the model.
        """
