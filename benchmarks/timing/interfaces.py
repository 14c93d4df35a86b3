"""The latency of every other interface, on a small and a large image. The targets bound the slowest output."""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import cv2
import httpx
import numpy as np

from benchmarks.timing import targets
from benchmarks.timing.context import LARGE_SIZE, SMALL_SIZE, BenchmarkContext, encode_large_jpeg, encode_small_jpeg
from benchmarks.timing.measurement import (
    Case,
    HttpClient,
    compute_p50,
    compute_p99,
    cycle_inputs,
    open_http_client,
    time_interleaved,
)
from benchmarks.timing.report import Section, Table
from clearpane import Client, Segmenter
from clearpane.client import Stream
from clearpane.io.image import decode_image
from clearpane.io.png import encode_png
from clearpane.protocol.outputs import OutputFormat
from testing import scenes
from testing.images import encode_image, make_test_labels
from testing.renderer import RenderedFrame, make_camera

ROUND_COUNT = 12
IMAGE_SIZES = {"small": SMALL_SIZE, "large": LARGE_SIZE}
DIRECTORY_IMAGE_COUNTS = {"small": 64, "large": 24}
_RESULT_ATTRIBUTES = ("mask", "labels", "probability", "boundary", "regions")
_COMMANDS = ("segment", "segment --output json", "segment --output overlay", "evaluate")
_ENTRY_POINT = [sys.executable, "-c", "from clearpane.cli import main; main()"]


def measure_interfaces(context: BenchmarkContext) -> Section:
    images = {"small": context.small_jpegs, "large": context.large_jpegs}
    segmenter = Segmenter(context.model, context.device)
    with (
        context.start_server() as server,
        open_http_client(server.url) as http_client,
        Client(server.url) as client,
        client.stream() as stream,
    ):
        calls = _make_library_calls(segmenter, client, stream)
        cases = {}
        for size, files in images.items():
            posts = _make_segment_requests(http_client, files) | _make_obstacles_runs(http_client, segmenter, size)
            runs = posts | {name: cycle_inputs(call, files) for name, call in calls.items()}
            runs["`Segmenter.segment(file).overlay(pixels)`"] = _make_overlay_call(segmenter, files[0])
            cases |= {(name, size): Case(run) for name, run in runs.items()}
        times_ms = time_interleaved(cases, context.scale_count(ROUND_COUNT))
    rows = [
        [name, *(percentile(times_ms[name, size]) for size in images for percentile in (compute_p50, compute_p99))]
        for name in runs
    ]
    header = ["interface", "640×480 p50 ms", "p99", "12 megapixels p50 ms", "p99"]
    large_ms = {name: compute_p50(times_ms[name, "large"]) for name in runs}
    http_ms = [ms for name, ms in large_ms.items() if name.startswith("`POST") and "refine" not in name]
    python_ms = [ms for name, ms in large_ms.items() if name.startswith("`Segmenter")]
    commands_table, cli_ratio = _measure_commands(context, images)
    target_results = [
        targets.check_http_output_ratio(max(http_ms) / large_ms["`POST /segment?output=mask`"]),
        targets.check_python_output_ratio(max(python_ms) / large_ms["`Segmenter.segment(file).mask`"]),
        targets.check_cli_output_ratio(cli_ratio),
    ]
    # On a GPU the mask costs little more than decoding, so the ratios do not apply.
    return Section(
        target_results if context.device == "cpu" else [], [Table("Other interfaces", header, rows), commands_table]
    )


def _make_segment_requests(http_client: HttpClient, files: list[bytes]) -> dict[str, Callable[[], Any]]:
    paths = [*(f"/segment?output={output}" for output in get_args(OutputFormat)), "/segment?refine=true"]
    return {f"`POST {path}`": http_client.make_post_function(path, files) for path in paths}


def _make_obstacles_runs(http_client: HttpClient, segmenter: Segmenter, size: str) -> dict[str, Callable[[], Any]]:
    """Use a rendered scene, because the depth must match the image."""
    camera = make_camera(0.8, pitch_deg=10)
    frame = RenderedFrame(scenes.SCENES[0](2).faces, camera)
    encode_jpeg = encode_small_jpeg if size == "small" else encode_large_jpeg
    parts = {"image": encode_jpeg(frame.render_color(0)), "camera": camera.model_dump_json()}
    depth_mm = cv2.resize(
        frame.render_depth_mm(noise=0.004, holes=0.15), IMAGE_SIZES[size], interpolation=cv2.INTER_NEAREST
    )
    depth = {"depth": encode_png(depth_mm)}

    def make_form_request(target: str, files: dict[str, Any]) -> Callable[[], Any]:
        form = httpx.Request("POST", "http://localhost", files=files)
        return http_client.make_post_function(
            target, [form.read()], f"Content-Type: {form.headers['content-type']}\r\n"
        )

    return {
        "`POST /obstacles`": make_form_request("/obstacles", parts),
        "`POST /obstacles`, with depth": make_form_request("/obstacles", parts | depth),
        "`POST /obstacles?output=depth`": make_form_request("/obstacles?output=depth", parts | depth),
        "`Segmenter.repair_depth`": lambda: segmenter.repair_depth(parts["image"], camera, depth["depth"]),
    }


def _make_overlay_call(segmenter: Segmenter, file: bytes) -> Callable[[], Any]:
    pixels = decode_image(file).pixels
    return lambda: segmenter.segment(file).overlay(pixels)


def _make_library_calls(segmenter: Segmenter, client: Client, stream: Stream) -> dict[str, Callable[[bytes], Any]]:
    def segment_over_stream(file: bytes) -> np.ndarray:
        stream.send(file)
        return stream.receive().segmentation.mask

    return {
        f"`Segmenter.segment(file).{name}`": lambda file, name=name: getattr(segmenter.segment(file), name)
        for name in _RESULT_ATTRIBUTES
    } | {
        "`Client.segment(file).mask`": lambda file: client.segment(file).mask,
        "the stream, from `send` to the mask": segment_over_stream,
    }


def _measure_commands(context: BenchmarkContext, images: dict[str, list[bytes]]) -> tuple[Table, float]:
    """Time each command on one image and on a directory, to separate startup time from time per image.

    Returns:
        The table, and the time per large image of the slowest output relative to the mask.
    """
    counts = {size: context.scale_count(count) for size, count in DIRECTORY_IMAGE_COUNTS.items()}
    with tempfile.TemporaryDirectory() as name:
        root, cases, output_indices = Path(name), {}, itertools.count()

        def make_case(command: str, directory: Path) -> Case:
            def run_command() -> None:
                output_directory = root / f"out-{next(output_indices)}"
                arguments = [directory / "images", "-o", output_directory] if command != "evaluate" else [directory]
                completed = subprocess.run(
                    [*_ENTRY_POINT, *command.split(), *arguments, *context.model_flags], capture_output=True
                )
                if completed.returncode:
                    raise SystemExit(completed.stderr.decode())

            return Case(run_command)

        for size, files in images.items():
            for count in (1, counts[size]):
                directory = _write_dataset(root / f"{size}-{count}", files, IMAGE_SIZES[size], count)
                cases |= {(command, size, count): make_case(command, directory) for command in _COMMANDS}
        times_ms = time_interleaved(cases, context.scale_count(2), warm_up=False)
    rows, per_image_ms = [], {}
    for command, size in itertools.product(_COMMANDS, images):
        one_ms, all_ms = (compute_p50(times_ms[command, size, count]) for count in (1, counts[size]))
        label = "640×480" if size == "small" else "12 megapixels"
        per_image_ms[command, size] = (all_ms - one_ms) / (counts[size] - 1)
        rows.append([f"`clearpane {command}`", label, one_ms, counts[size], all_ms, per_image_ms[command, size]])
    header = ["command", "image size", "one image, ms", "directory images", "directory, ms", "ms per additional image"]
    slowest_ms = max(per_image_ms[command, "large"] for command in _COMMANDS if command != "evaluate")
    return Table("Commands", header, rows), slowest_ms / per_image_ms["segment", "large"]


def _write_dataset(directory: Path, files: list[bytes], size: tuple[int, int], count: int) -> Path:
    """Write `count` images with synthetic labels: only the evaluation time is measured."""
    mask = encode_image((make_test_labels(*size) > 0).view(np.uint8) * np.uint8(255))
    for part in ("images", "masks"):
        (directory / part).mkdir(parents=True)
    for index, file in zip(range(count), itertools.cycle(files)):
        (directory / "images" / f"{index}.jpg").write_bytes(file)
        (directory / "masks" / f"{index}.png").write_bytes(mask)
    return directory
