"""The built-in model in int8 and fp16. The first run downloads its backbone."""

from collections import Counter

import onnx
import pytest

from clearpane.datasets import open_dataset
from clearpane.evaluation.run import evaluate
from clearpane.models import DEFAULT_MODEL_DIRECTORY, resolve_model_directory
from clearpane.models.cache import CompileOptions, prepare_graph
from clearpane.models.spec import ModelSpec
from clearpane.runtime.model import Model
from clearpane.segmenter import Segmenter
from testing.cuda_kernels import find_cuda_incompatibilities
from testing.gpu import HAS_GPU

MIN_IOU = {"small": 0.755, "default": 0.77}
# At size=small, rounding in one image can move the pooled IoU by 0.013.
MAX_INT8_IOU_CHANGE = {"small": 0.02, "default": 0.01}


def load_prepared_graph(precision):
    return onnx.load(
        prepare_graph(DEFAULT_MODEL_DIRECTORY, ModelSpec.read(DEFAULT_MODEL_DIRECTORY), CompileOptions(precision))
    )


@pytest.mark.parametrize(("name", "max_bytes"), [("default", 10e6), ("large", 20e6)])
def test_packaged_model_is_under_size_limit_and_uses_standard_operators(name, max_bytes):
    directory = resolve_model_directory(name)
    assert sum(path.stat().st_size for path in directory.iterdir()) < max_bytes
    graph = onnx.load(directory / "graph.onnx")
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}


def test_int8_graph_has_every_block_fused_and_quantized():
    assert ModelSpec.read(DEFAULT_MODEL_DIRECTORY).cpu_precision == "int8"
    counts = Counter(node.op_type for node in load_prepared_graph("int8").graph.node)
    assert counts["QAttention"] == counts["Gelu"] == 13
    assert counts["DynamicQuantizeMatMul"] == 13 * 3 + 1
    assert (counts["Conv"], counts["BatchNormalization"]) == (6, 1)  # Patch embedding and classifiers; input.


def test_fp16_graph_has_cuda_kernel_for_every_operator():
    assert find_cuda_incompatibilities(load_prepared_graph("fp16")) == []


@pytest.mark.slow
@pytest.mark.parametrize("size", ["small", "default"])
def test_int8_and_fp16_iou_on_real_images_is_close_to_fp32(shared, size):
    def compute_iou(precision, device="cpu"):
        segmenter = Segmenter(Model(None, device, precision=precision))
        return evaluate(segmenter, open_dataset(shared / "data/malls", "val"), size=size, boundary=False).scores.iou

    fp32_iou = compute_iou("fp32")
    assert fp32_iou > MIN_IOU[size]
    assert compute_iou("int8") == pytest.approx(fp32_iou, abs=MAX_INT8_IOU_CHANGE[size])
    assert compute_iou("fp16", "cuda" if HAS_GPU else "cpu") == pytest.approx(fp32_iou, abs=0.01)
