"""The mechanics of the speed benchmark. No test asserts on a timing."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import speed
from benchmarks.baselines.job import SegmentationJob, ServerConfig
from benchmarks.timing import targets
from benchmarks.timing.context import BenchmarkContext
from benchmarks.timing.measurement import Case, open_http_client, time_interleaved
from clearpane.results.errors import ClearpaneError
from testing.images import compute_iou, decode_pixels
from testing.servers import start_server

SCRIPT = Path(__file__).parents[2] / "benchmarks/speed.py"


def test_large_jpeg_has_the_resolution_and_file_size_of_a_phone_image():
    [image] = BenchmarkContext(None, None, "cpu", quick=True).large_jpegs
    assert decode_pixels(image).shape == (3000, 4000, 3)
    assert 2e6 <= len(image) <= 4e6


def test_time_interleaved_alternates_cases_and_excludes_the_warm_up():
    order = []
    times_ms = time_interleaved(
        {"a": Case(lambda: order.append("a")), "b": Case(lambda: order.append("b"), 2)}, round_count=2
    )
    assert "".join(order) == "ab" + "abb" * 2
    assert [len(samples) for samples in times_ms.values()] == [2, 4]


def test_target_compares_in_its_own_direction_and_has_no_result_when_unmeasured():
    assert [targets.check_default_speedup(value).passed for value in (49.9, 50, None)] == [False, True, None]
    assert [targets.check_memory(value).passed for value in (500, 501)] == [True, False]


def test_measure_throughput_raises_on_an_error_response(toy_model):
    with (
        start_server(toy_model) as server,
        open_http_client(server.url) as http_client,
        pytest.raises(ClearpaneError, match="returned 400"),
    ):
        http_client.measure_throughput([b"not an image"], client_count=1, duration_s=60)


@pytest.fixture
def _restore_torch_thread_count():
    """The baseline sets the process's thread count, which changes the rounding in later training tests."""
    import torch

    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.slow
@pytest.mark.usefixtures("_restore_torch_thread_count")
def test_pytorch_baseline_job_returns_the_same_mask_as_onnx_runtime():
    pytest.importorskip("torch")
    image = (SCRIPT.parents[1] / "docs/lobby.jpg").read_bytes()
    masks = [decode_pixels(SegmentationJob(ServerConfig(pytorch=pytorch))([image])[0]) for pytorch in (True, False)]
    assert compute_iou(*masks) > 0.95


@pytest.mark.slow
def test_speed_command_prints_and_writes_target_results(toy_model, tmp_path):
    options = ["--quick", "--only", "footprint", "--model", toy_model, "--json", tmp_path / "speed.json"]
    completed = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)
    target_results = json.loads((tmp_path / "speed.json").read_text())["groups"]["footprint"]["target_results"]
    assert [result["name"] in completed.stdout for result in target_results] == [True] * 3
    assert completed.returncode == (not all(result["passed"] for result in target_results))


@pytest.mark.parametrize("group", speed.GROUPS)
def test_each_group_resolves_to_a_function(group):
    assert callable(pkgutil.resolve_name(f"benchmarks.timing.{speed.GROUPS[group][0]}"))
