"""A model that is loaded on a device."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clearpane.models import resolve_model_directory
from clearpane.models.cache import prepare_graph
from clearpane.models.spec import GRAPH_FILE, ModelSpec, Precision
from clearpane.options import DEVICES
from clearpane.results.errors import DeviceError, InferenceError, ModelError
from clearpane.runtime.backends import cuda
from clearpane.runtime.backends.base import Backend
from clearpane.runtime.backends.cpu import CpuBackend
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane.runtime.parity import OutputParity, compare_outputs
from clearpane.runtime.reference import load_reference_input, load_reference_outputs

log = logging.getLogger(__name__)

_CUDA_LOCK = threading.Lock()
"""Held by every model's CUDA calls. While one thread captures a CUDA graph, another thread's CUDA calls can fail."""


class Prediction(NamedTuple):
    """The float32 outputs for a batch of N images, at the network's output resolution."""

    probabilities: np.ndarray
    """Class probabilities, N×C×h×w."""
    boundary: np.ndarray
    """Boundary probabilities, N×h×w."""
    floor: np.ndarray | None = None
    """Floor probabilities, N×h×w, or None if the model has no floor output."""


class Model:
    """Loads a model on a device, and compiles its graph for that device on first use.

    >>> model = Model(device="cpu")
    >>> probabilities, boundary, floor = model.predict(np.zeros((1, 252, 336, 3), np.uint8))

    Args:
        directory: A model directory, a built-in model's name, or None for the default model.
        device: "cpu", "cuda", or "auto" for CUDA if it works and the CPU otherwise.
        threads: The number of CPU threads. The default is the number of CPUs available to the process.
        precision: Overrides the precision that the model's spec gives for the device.
        check_parity: Whether to call `check_parity` after loading.

    Attributes:
        backend: The execution backend.
        device: The device in use: "cpu" or "cuda".
        precision: The precision in use.
        max_batch: The largest batch that is faster than running its images one at a time.
        max_concurrency: The number of `predict(..., concurrent=True)` calls that together fill the device.
        thread_count: The number of CPU threads.
        graph_path: The prepared graph that the backend runs.

    Raises:
        DeviceError: `device` is unknown, is "cuda" and CUDA does not work, or fails the parity check.
        ModelError: The model cannot be read, compiled or loaded.
    """

    backend: Backend
    precision: Precision
    _device_lock: AbstractContextManager

    def __init__(
        self,
        directory: str | Path | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        precision: Precision | None = None,
        check_parity: bool = True,
    ) -> None:
        if device not in DEVICES:
            raise DeviceError(f"there is no device {device!r}: choose {', '.join(DEVICES[:-1])} or {DEVICES[-1]}")
        self.directory = resolve_model_directory(directory)
        self.spec = ModelSpec.read(self.directory)
        self.thread_count = threads or count_available_cpus()
        if device == "cpu" or not self._try_cuda(precision, required=device == "cuda"):
            self._load_backend(CpuBackend(self.thread_count), precision)
        self.device, self.max_batch = self.backend.device, self.backend.max_batch
        self.max_concurrency = self.backend.max_concurrency
        if check_parity and not precision and self.precision == "int8":
            self._check_parity_or_use_fp32()
        elif check_parity:
            self.check_parity()
        log.info("%s runs on %s in %s", self.spec.name, self.device, self.precision)

    def predict(self, pixels: np.ndarray, *, concurrent: bool = False) -> Prediction:
        """Run the network on a batch. Thread-safe.

        Args:
            pixels: uint8 RGB, N×H×W×3.
            concurrent: Use one CPU thread, for a caller that runs up to `max_concurrency` inferences at once. Each
                takes longer, and together they finish sooner. It has no effect on a GPU.

        Returns:
            The class probabilities, the boundary map and the floor map.

        Raises:
            InferenceError: The backend failed, or an output is not finite.
            ModelError: The graph and the spec have different numbers of classes.
        """
        outputs = self._run_backend(pixels, concurrent)
        if (class_count := outputs[0].shape[1]) != len(self.spec.classes):
            raise ModelError(
                f"class count mismatch in {self.directory}: model.json lists {len(self.spec.classes)} classes, "
                f"but the graph output 'probabilities' has {class_count} channels"
            )
        # NaN is below every threshold, so it would give an empty mask.
        if not np.isfinite(sum(output.sum() for output in outputs)):
            raise InferenceError(f"the model gave values that are not numbers, on {self.device} in {self.precision}")
        return Prediction(*outputs)

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class probabilities and the boundary map of `predict`."""
        return self.predict(pixels)[:2]

    def warm_up(self, *, concurrent: bool = False) -> None:
        """Allocate memory and, on CUDA, capture each shape's graph, so that the first requests are not slower.

        Args:
            concurrent: Also prepare for `predict(..., concurrent=True)`, which then reads no file.

        Raises:
            InferenceError: The backend failed, or an output is not finite.
        """
        try:
            with self._device_lock:
                self.backend.warm_up(self.spec.shapes)
        except Exception as error:
            raise InferenceError(f"the model failed to warm up: {_format_error(error)}") from error
        self.predict(self._make_blank_batch(), concurrent=concurrent)  # Also validates the outputs.

    def measure_parity(self) -> list[OutputParity]:
        """Compare each output for the built-in image with that of the unmodified fp32 graph on a CPU.

        Raises:
            InferenceError: The backend failed.
            ModelError: No reference is stored, and it cannot be computed.
        """
        references = load_reference_outputs(self.directory, self.spec)
        return compare_outputs(self._run_backend(load_reference_input(self.spec)), references, self.precision)

    def check_parity(self) -> None:
        """Reject a device that computes wrong outputs. If the reference cannot be computed, only log a warning.

        Raises:
            DeviceError: An output of `measure_parity` is over its limit.
            InferenceError: The backend failed.
        """
        if self.device == "cpu" and self.graph_path == self.directory / GRAPH_FILE:
            return  # The backend runs the reference computation itself.
        try:
            mismatches = [str(result) for result in self.measure_parity() if not result.passed]
        except ModelError as error:  # A prepared graph must keep working where its backbone is no longer available.
            log.warning("Skipping the parity check of %s: %s", self.spec.name, error)
            return
        if not mismatches:
            return
        fixes = [f"delete {self.graph_path} to have it compiled again"] * (self.graph_path.name != GRAPH_FILE)
        if self.precision != "fp32":
            fixes.append(f'set "{self.device}_precision" to "fp32" in {self.directory / "model.json"}')
        fixes.append("reinstall ONNX Runtime" if self.device == "cpu" else "update the driver, or pass --device cpu")
        raise DeviceError(
            f"{self.spec.name} gives wrong outputs on {self.device} in {self.precision}: against the fp32 reference "
            f"for the built-in image, {' and '.join(mismatches)}. Try in turn: {'; '.join(fixes)}"
        )

    def _check_parity_or_use_fp32(self) -> None:
        """int8 ranges that were calibrated at one site can clip on the built-in image, with no fault in the device."""
        try:
            self.check_parity()
        except DeviceError as mismatch:
            try:
                self._load_backend(CpuBackend(self.thread_count), "fp32")
            except ModelError:
                raise mismatch from None
            self.check_parity()
            log.warning("Using fp32, which is slower: %s", mismatch)

    def _run_backend(self, pixels: np.ndarray, concurrent: bool = False) -> list[np.ndarray]:
        run_batch = self.backend.run_batch_concurrently if concurrent else self.backend.run_batch
        try:
            with self._device_lock:
                return run_batch(np.ascontiguousarray(pixels))
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise InferenceError(f"the model failed: {_format_error(error)}") from error

    def _make_blank_batch(self) -> np.ndarray:
        return np.zeros((1, *self.spec.shapes[0], 3), np.uint8)

    def _load_backend(self, backend: Backend, precision: Precision | None) -> None:
        options = backend.select_compile_options(self.spec, precision)
        graph_path = prepare_graph(self.directory, self.spec, options)
        try:
            backend.load_graph(graph_path)
        except Exception as error:
            is_cached = graph_path.parent != self.directory
            fix = "delete it and try again" if is_cached else "export or copy the model again"
            raise ModelError(f"cannot load {graph_path} ({_format_error(error)}): {fix}") from error
        self.backend, self.precision, self.graph_path = backend, options.precision, graph_path
        self._device_lock = _CUDA_LOCK if backend.device == "cuda" else nullcontext()

    def _try_cuda(self, precision: Precision | None, required: bool) -> bool:
        """Load the CUDA backend and return whether a run on it succeeds."""
        log_level = logging.INFO
        try:
            cuda.require_gpu()
            log_level = logging.WARNING
            self._load_backend(cuda.CudaBackend(), precision)
            with self._device_lock:
                self.backend.run_batch(self._make_blank_batch())
        except ModelError:
            raise
        except Exception as error:
            cause = cuda.explain_failure(_format_error(error))
            if required:
                raise DeviceError(f"cannot use CUDA: {cause}. Fix that, or pass --device cpu") from error
            log.log(log_level, "Using the CPU, not CUDA: %s", cause)
            return False
        return True


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())
