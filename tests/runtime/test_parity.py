"""The check of a backend's outputs against the reference outputs, and `clearpane benchmark`."""

import json
import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

from clearpane.cli import main
from clearpane.models.pretrained import compute_sha256
from clearpane.models.spec import ModelSpec
from clearpane.results.errors import DeviceError, ModelError
from clearpane.runtime import reference
from clearpane.runtime.backends.cpu import CpuBackend
from clearpane.runtime.model import Model
from clearpane.runtime.parity import compare_outputs
from clearpane.runtime.registry import ModelRegistry


@pytest.fixture
def miscompiled(tiny):
    """The tiny model, with a bundled int8 graph that has a valid checksum and negated logits."""
    graph_path = Model(tiny, "cpu").graph_path
    graph, output_path = onnx.load(graph_path), tiny / "partial"
    softmax = [node for node in graph.graph.node if node.op_type == "Softmax"][-1]
    negation = onnx.helper.make_node("Neg", [softmax.input[0]], ["negated"])
    graph.graph.node.insert(list(graph.graph.node).index(softmax), negation)
    softmax.input[0] = "negated"
    onnx.save(graph, output_path, format="protobuf")
    output_path.rename(tiny / f"{graph_path.stem.rpartition('-')[0]}-{compute_sha256(output_path)[:16]}.onnx")
    return tiny


def forbid_computation(monkeypatch):
    def raise_model_error(directory, spec):
        raise ModelError("out of memory")

    monkeypatch.setattr(reference, "_compute_outputs", raise_model_error)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_format1_model_passes_in_every_precision_with_a_margin(tiny, precision):
    results = Model(tiny, "cpu", precision=precision).measure_parity()
    assert [result.output for result in results] == ["probabilities", "boundary"]
    assert all(result.error < result.limit / 2 for result in results)


def test_miscompiled_graph_is_refused_with_the_output_and_remedies(miscompiled):
    with pytest.raises(DeviceError, match=r"'probabilities' differs by 0\.\d+ on average \(limit 0\.02") as caught:
        Model(miscompiled, "cpu", precision="int8")
    assert "boundary" not in str(caught.value)
    assert 'set "cpu_precision" to "fp32"' in str(caught.value)
    assert f"delete {miscompiled}" in str(caught.value)


def test_int8_mismatch_is_served_in_fp32_with_a_warning(miscompiled, caplog):
    model = Model(miscompiled, "cpu")
    assert (model.precision, "Using fp32" in caplog.text) == ("fp32", True)
    assert all(result.passed for result in model.measure_parity())


@pytest.mark.parametrize("corrupt", [np.zeros_like, lambda output: output * np.nan, lambda output: output[..., 1:]])
def test_broken_kernel_is_refused(tiny, monkeypatch, corrupt):
    run_batch = CpuBackend.run_batch
    monkeypatch.setattr(CpuBackend, "run_batch", lambda *arguments: list(map(corrupt, run_batch(*arguments))))
    with pytest.raises(DeviceError, match="wrong outputs on cpu in fp32"):
        ModelRegistry.load([tiny], "cpu")


def test_missing_floor_output_fails():
    maps = [np.zeros((1, 4, 4), np.float32)] * 3
    assert [result.passed for result in compare_outputs(maps[:2], maps, "fp16")] == [True, True, False]


def test_reference_is_cached_and_recomputed_if_damaged_or_stale(tiny, empty_cache, monkeypatch):
    spec = ModelSpec.read(tiny)
    expected = reference.load_reference_outputs(tiny, spec)[0]
    [cache_path] = empty_cache.glob("reference-*.npz")
    shutil.copyfile(cache_path, tiny / reference.REFERENCE_FILE)
    weights = load_file(tiny / "weights.safetensors")
    flipped = {"pred.classifier.weight": weights["pred.classifier.weight"][::-1].copy()}
    save_file(weights | flipped, tiny / "weights.safetensors")
    assert np.allclose(reference.load_reference_outputs(tiny, spec)[0], expected[:, ::-1], atol=1e-5)

    forbid_computation(monkeypatch)
    assert np.allclose(reference.load_reference_outputs(tiny, spec)[0], expected[:, ::-1], atol=1e-5)
    for path in empty_cache.glob("reference-*.npz"):
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="out of memory"):
        reference.load_reference_outputs(tiny, spec)


def test_bundle_without_reference_is_checked_with_an_unwritable_cache(miscompiled, monkeypatch):
    monkeypatch.setenv("CLEARPANE_CACHE", str(miscompiled / "model.json" / "cache"))
    with pytest.raises(DeviceError, match="wrong outputs"):
        Model(miscompiled, "cpu")


def test_model_loads_with_a_warning_if_the_reference_cannot_be_computed(tiny, monkeypatch, caplog):
    forbid_computation(monkeypatch)
    monkeypatch.setattr(reference, "_read_outputs", lambda path, key: None)
    assert Model(tiny, "cpu").precision == "int8"
    assert "Skipping the parity check" in caplog.text


def test_benchmark_reports_placement_parity_and_latency(tiny):
    arguments = ["benchmark", "--model", str(tiny), "--device", "cpu", "--runs", "2"]
    report = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert (report["device"], report["precision"]) == ("cpu", "int8")
    assert report["placement"]["CPUExecutionProvider"]["QLinearConv"] > 0
    assert [result["passed"] for result in report["parity"]] == [True, True]
    assert [latency["size"] for latency in report["latency"]] == list(ModelSpec.read(tiny).sizes)
    labels = {line.split()[0] for line in CliRunner().invoke(main, arguments).stdout.splitlines()}
    assert labels == {"model", "device", "backend", "placement", "parity", "latency"}


def test_benchmark_of_miscompiled_graph_prints_report_and_exits_1(miscompiled):
    result = CliRunner().invoke(main, ["benchmark", "--model", str(miscompiled), "--device", "cpu", "--json"])
    assert (result.exit_code, json.loads(result.stdout)["parity"][0]["passed"]) == (1, False)
    assert "gives wrong outputs" in result.stderr
