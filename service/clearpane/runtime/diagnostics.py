"""The report of `clearpane benchmark`: where a model runs, whether its outputs are right, and how fast it is."""

import math
import platform
from collections import Counter
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import numpy as np
import onnxruntime as ort
from pydantic import BaseModel

from clearpane.models.shapes import Shape, resize_image
from clearpane.runtime.backends import cuda
from clearpane.runtime.backends.cuda_device import query_compute_capability
from clearpane.runtime.model import Model
from clearpane.runtime.reference import load_reference_input
from clearpane.runtime.sessions import create_session_options, open_session

_WARM_UP_RUN_COUNT = 2
_CPU_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


class ParityReport(BaseModel):
    """An `OutputParity`. `error` is None if the output has another shape or is not finite."""

    output: str
    error: float | None
    limit: float
    passed: bool


class LatencyReport(BaseModel):
    """The inference time for one image at the first input shape of `size`."""

    size: str
    shape: Shape
    run_count: int
    p50_ms: float
    max_ms: float


class BenchmarkReport(BaseModel):
    """The output of `clearpane benchmark --json`."""

    model: str
    device: str
    hardware: str
    backend: str
    precision: str
    threads: int | None
    """None on a GPU."""
    placement: dict[str, dict[str, int]]
    """The node count of each operator, by execution provider."""
    parity: list[ParityReport]
    latency: list[LatencyReport]
    """Empty if the parity check fails."""


def benchmark_model(model: Model, run_count: int) -> BenchmarkReport:
    """Inspect `model`, check its parity, and time `run_count` inferences at each of its sizes.

    Raises:
        ClearpaneError: The model cannot be run, or its reference outputs cannot be computed.
    """
    parity = [
        ParityReport(output=output, error=None if math.isinf(error) else error, limit=limit, passed=error <= limit)
        for output, error, limit in model.measure_parity()
    ]
    sizes = model.spec.sizes if all(result.passed for result in parity) else {}
    return BenchmarkReport(
        model=model.spec.name,
        device=model.device,
        hardware=_describe_cpu() if model.device == "cpu" else _describe_gpu(),
        backend=f"ONNX Runtime {ort.__version__}",
        precision=model.precision,
        threads=model.thread_count if model.device == "cpu" else None,
        placement=_count_placements(model),
        parity=parity,
        latency=[_measure_latency(model, size, run_count) for size in sizes],
    )


def _measure_latency(model: Model, size: str, run_count: int) -> LatencyReport:
    shape = model.spec.sizes[size][0]
    pixels, times_ms = resize_image(load_reference_input(model.spec)[0], shape)[None], []
    for _ in range(_WARM_UP_RUN_COUNT + run_count):
        start_s = perf_counter()
        model.predict(pixels)
        times_ms.append((perf_counter() - start_s) * 1000)
    p50_ms, max_ms = np.percentile(times_ms[_WARM_UP_RUN_COUNT:], [50, 100]).round(2).tolist()
    return LatencyReport(size=size, shape=shape, run_count=run_count, p50_ms=p50_ms, max_ms=max_ms)


def _count_placements(model: Model) -> dict[str, dict[str, int]]:
    if model.device == "cuda":
        session = cuda.open_cuda_session(model.graph_path, capture=False)
    else:
        options = create_session_options(1)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = open_session(model.graph_path, options)
    placement: dict[str, dict[str, int]] = {}
    for (provider, operator), count in Counter(cuda.list_node_placements(session)).most_common():
        placement.setdefault(provider, {})[operator] = count
    return placement


def _describe_cpu() -> str:
    """Return the CPU's name, and the instruction set extensions that determine the speed of int8."""
    fields: dict[str, str] = {}
    with suppress(OSError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        fields = {key.strip(): value.strip() for key, _, value in lines}
    flags = fields.get("flags", fields.get("Features", "")).split()
    return ", ".join([fields.get("model name", platform.machine()), *(name for name in _CPU_FEATURES if name in flags)])


def _describe_gpu() -> str:
    return f"compute capability {query_compute_capability()}"
