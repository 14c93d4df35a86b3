import copy
import dataclasses

import numpy as np
import onnx
import pytest
import torch

from clearpane.compiler import convert_model
from clearpane.models.shapes import resize_image
from clearpane.models.spec import ModelSpec
from clearpane.results.errors import BadImageError, ModelError
from clearpane.runtime.model import Model
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.export import calibration, export, load_folder, model_directory
from clearpane_export.network import EBLNet, NetworkConfig, normalize_pixels
from testing.cuda_kernels import find_cuda_incompatibilities
from testing.images import make_test_image

IMAGES = [make_test_image(), make_test_image()[::-1]]


@pytest.fixture(scope="module")
def checkpoint():
    """The paper's network with a narrow decoder."""
    torch.manual_seed(0)
    network = EBLNet(NetworkConfig(width=16, skip_width=8, points=2, stages=1))
    for name, parameter in network.eval().named_parameters():  # so that the signal neither vanishes nor explodes
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=(1.5 / parameter[0].numel()) ** 0.5)
        elif name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.1)
    network.decoder.stages[-1].pred.classifier.weight.data /= 4  # random features are noisier in int8 than trained ones
    return Checkpoint(network, ("background", "glass", "mirror"), {"default": [(64, 96)]}, "narrow", "random weights")


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    export(checkpoint, directory, photos=IMAGES)
    return directory


def test_exported_graph_is_standard_and_symbolic_with_no_weights_or_paths(exported):
    graph = onnx.load(exported / "graph.onnx")
    onnx.checker.check_model(graph)
    pixels = graph.graph.input[0].type.tensor_type
    assert pixels.elem_type == onnx.TensorProto.UINT8
    assert [side.dim_param or side.dim_value for side in pixels.shape.dim] == ["batch", "height", "width", 3]
    assert {node.domain for node in graph.graph.node} == {""}
    assert {"TopK", "GatherElements", "ScatterElements"} <= {node.op_type for node in graph.graph.node}
    assert graph.ByteSize() < 100_000
    assert not [word for word in (b"residual_head", b".py") if word in graph.SerializeToString()]


def test_exported_model_in_int8_is_close_to_pytorch(checkpoint, exported):
    model, pixels = Model(exported, "cpu"), resize_image(IMAGES[1], (64, 96))[None]
    with torch.no_grad():
        expected = checkpoint.network(normalize_pixels(torch.from_numpy(pixels)))[-1].merge.softmax(1).numpy()
    assert model.precision == "int8"
    assert np.abs(model.run(pixels)[0] - expected).mean() < 0.25 * expected.std((2, 3)).mean()


def test_exported_graph_in_fp16_has_only_cuda_operators(exported):
    assert find_cuda_incompatibilities(convert_model(exported, "fp16")) == []


def test_load_folder_restores_exported_checkpoint(checkpoint, exported):
    reopened = load_folder(exported)
    assert dataclasses.replace(reopened, network=checkpoint.network) == checkpoint
    torch.testing.assert_close(reopened.network.state_dict(), checkpoint.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("operator", "attribute", "value", "output_name"),
    [("Softmax", "axis", 2, "the probabilities"), ("TopK", "largest", 0, "PGM's points")],
)
def test_export_with_parity_mismatch_fails_and_writes_nothing(
    checkpoint, exported, tmp_path, monkeypatch, operator, attribute, value, output_name
):
    graph = onnx.load(exported / "graph.onnx")
    node = next(node for node in graph.graph.node if node.op_type == operator)
    next(candidate for candidate in node.attribute if candidate.name == attribute).i = value
    monkeypatch.setattr(model_directory, "trace_network", lambda *_: graph)
    with pytest.raises(ModelError, match=f"disagrees with PyTorch on {output_name}"):
        export(checkpoint, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_export_with_excessive_quantization_error_selects_fp32(checkpoint, exported, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(model_directory, "trace_network", lambda *_: onnx.load(exported / "graph.onnx"))
    monkeypatch.setattr(calibration, "MAX_QUANTIZATION_ERROR", 0)
    export(checkpoint, tmp_path, photos=IMAGES[:1])
    assert ModelSpec.read(tmp_path).cpu_precision == "fp32"
    assert "exceeds" in caplog.text


def test_export_with_invalid_input_fails_before_tracing(checkpoint, exported, tmp_path):
    with pytest.raises(ModelError, match="--overwrite"):
        export(checkpoint, exported)
    with pytest.raises(ModelError, match="has 3 classes"):
        export(dataclasses.replace(checkpoint, classes=("background", "glass")), tmp_path)
    (tmp_path / "notes.jpg").write_text("not an image")
    with pytest.raises(BadImageError, match=r"notes\.jpg"):
        export(checkpoint, tmp_path, photos=[tmp_path / "notes.jpg"])
    diverged = copy.deepcopy(checkpoint)
    diverged.network.context.project.weight.data[0] = torch.nan
    with pytest.raises(ModelError, match=r"context\.project\.weight is not finite"):
        export(diverged, tmp_path)


@pytest.mark.parametrize(
    ("initial_name", "expected"), [("a", [[-3, -2], [4, 5], [1, 1]]), ("b", [[-1, -2], [4, 1], [2, 0]])]
)
def test_merge_calibrations_widens_ranges_only_for_same_graph(initial_name, expected):
    measured = {"a": np.array([[-1, -2], [4, 1], [2, 0]], np.float32)}
    initial = {initial_name: np.array([[-3, 0], [1, 5], [0, 2]], np.float32)}
    np.testing.assert_array_equal(calibration.merge_calibrations(measured, initial)["a"], expected)
