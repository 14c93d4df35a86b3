"""The CPU execution backend."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np
import onnxruntime as ort

from clearpane.models.cache import CompileOptions
from clearpane.models.shapes import Shape
from clearpane.models.spec import INPUT_NAME, ModelSpec, Precision
from clearpane.runtime.backends.base import Backend
from clearpane.runtime.sessions import concatenate_outputs, create_session_options, list_output_names, open_session

MAX_CONCURRENCY = 16
"""Also the most workers that a scheduler has."""


class CpuBackend(Backend):
    """Runs one inference on `thread_count` threads for latency, or one on each thread for throughput.

    Threads that share an operator wait for the slowest, and some operators are serial, so single-threaded runs need
    less CPU time. ONNX Runtime fixes the thread count for each session, so they have a second one, which is opened on
    first use. Above `MAX_CONCURRENCY` threads, the concurrent runs share the remaining ones.
    """

    device = "cpu"
    max_batch = 1

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self.max_concurrency = min(thread_count, MAX_CONCURRENCY)
        self._concurrent_session: ort.InferenceSession | None = None
        self._session_lock = threading.Lock()

    @staticmethod
    @override
    def select_compile_options(spec: ModelSpec, precision: Precision | None = None) -> CompileOptions:
        precision = precision or spec.cpu_precision
        passes = {"int8": ("fix_shape", "skip_padding"), "fp16": ("fix_shape",), "fp32": ()}
        return CompileOptions(precision, passes[precision])

    @override
    def load_graph(self, graph_path: Path) -> None:
        self._graph_path = graph_path
        self._session = open_session(graph_path, create_session_options(self._thread_count))
        self._output_names = list_output_names(self._session)

    @override
    def run_batch(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self._run_images(self._session, pixels)

    @override
    def run_batch_concurrently(self, pixels: np.ndarray) -> list[np.ndarray]:
        if self._thread_count == 1:
            return self.run_batch(pixels)
        with self._session_lock:
            if not self._concurrent_session:
                # The session's pool has one thread fewer than this count, and each caller adds its own.
                options = create_session_options(1 + self._thread_count - self.max_concurrency)
                self._concurrent_session = open_session(self._graph_path, options)
        return self._run_images(self._concurrent_session, pixels)

    @override
    def warm_up(self, shapes: Sequence[Shape]) -> None:
        # The largest shape sizes the memory arena for all the others.
        self.run_batch(np.zeros((1, *max(shapes, key=math.prod), 3), np.uint8))

    def _run_images(self, session: ort.InferenceSession, pixels: np.ndarray) -> list[np.ndarray]:
        # Dynamic quantization takes its range from the whole batch, so one image would change another's result.
        return concatenate_outputs([session.run(self._output_names, {INPUT_NAME: image[None]}) for image in pixels])
