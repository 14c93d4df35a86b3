"""Inference alone, against the same network in OpenVINO with NNCF's default int8 quantization."""

import sys
from collections.abc import Callable

import numpy as np

from benchmarks.timing import targets
from benchmarks.timing.context import BenchmarkContext
from benchmarks.timing.measurement import Case, compute_p50, cycle_inputs, time_interleaved
from benchmarks.timing.report import Section, Table
from clearpane.compiler.fold import fold_weights, load_weights
from clearpane.models.pretrained import fetch_pretrained_weights
from clearpane.models.shapes import resize_image
from clearpane.runtime.model import Model

ROUND_COUNT, RUNS_PER_ROUND = 10, 4
InferFunction = Callable[[np.ndarray], np.ndarray]


def measure_inference(context: BenchmarkContext) -> Section:
    model, fp32_model = Model(context.model, "cpu"), Model(context.model, "cpu", precision="fp32")
    shape = model.spec.select_input_shape("default", 640, 480)
    batches = [resize_image(pixels, shape)[None] for pixels in context.pixels]
    functions: dict[str, InferFunction] = {
        f"clearpane, {model.precision}": lambda batch: model.backend.run_batch(batch)[0],
        "OpenVINO, int8": _compile_with_openvino(model, batches),
    }
    cases = {name: Case(cycle_inputs(infer, batches), RUNS_PER_ROUND) for name, infer in functions.items()}
    medians_ms = [compute_p50(each) for each in time_interleaved(cases, context.scale_count(ROUND_COUNT)).values()]
    expected = np.array([fp32_model.backend.run_batch(batch)[0] for batch in batches])
    rows = [
        [name, median_ms, f"{np.abs([infer(batch) for batch in batches] - expected).mean():.4f}"]
        for (name, infer), median_ms in zip(functions.items(), medians_ms, strict=True)
    ]
    return Section(
        [targets.check_openvino_speedup(medians_ms[1] / medians_ms[0])],
        [Table("Inference alone", ["runtime", "p50 ms", "mean error of a probability, against fp32"], rows)],
    )


def _compile_with_openvino(model: Model, batches: list[np.ndarray]) -> InferFunction:
    """Quantize the unfused fp32 graph at the shape of `batches`, which are also the calibration data."""
    sys.modules["openvino_telemetry"] = None  # both packages then use their stubs, and send no usage data
    import nncf
    import openvino

    pretrained = model.spec.pretrained
    graph = load_weights(model.directory, pretrained and fetch_pretrained_weights(pretrained, model.directory))
    fold_weights(graph)
    core = openvino.Core()
    network = core.read_model(graph.to_model().SerializeToString())
    network.reshape(batches[0].shape)
    network = nncf.quantize(
        network, nncf.Dataset(batches), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(batches)
    )
    compiled = core.compile_model(network, "CPU", {"INFERENCE_NUM_THREADS": model.thread_count})
    return lambda batch: compiled(batch)[0]
