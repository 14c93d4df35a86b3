"""Everything that the docs of commit 0a4a35f show still works. Add to these lists; never rename or remove an entry.

Removing an entry is a breaking change, which needs an upgrade step in CHANGELOG.md.
"""

import ast
import inspect
import json
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

import clearpane
from clearpane.cli import main as service_command
from clearpane.datasets import open_dataset
from clearpane.evaluation.run import evaluate
from clearpane.models.spec import ModelSpec
from clearpane.obstacles import GlassMemory, Pose
from clearpane.refine import WcfSettings, wcf
from clearpane.results import errors
from clearpane.results.camera import parse_camera
from clearpane.ros.metrics import NodeMetrics
from clearpane.ros.settings import parse_settings
from clearpane.runtime.model import Model
from clearpane.server.settings import Settings
from testing.datasets import CLASS_IDS, THREE_CLASSES_TEXT, write_files, write_mask_dataset
from testing.images import CAMERA, decode_pixels, encode_image, make_door_frame, make_test_image
from testing.programs import REPOSITORY_ROOT
from testing.servers import start_server

TESTS_DIRECTORY = Path(__file__).parent
IMAGE = encode_image(make_test_image())

PARAMETERS_BY_IMPORT_PATH = {
    "clearpane:Segmenter": "device threads",
    "clearpane:Segmenter.segment": "image refine threshold size",
    "clearpane:Segmenter.obstacles": "image camera depth settings",
    "clearpane:Segmenter.repair_depth": "image camera depth settings",
    "clearpane:Client": "api_key timeout_s model jpeg_quality",
    "clearpane:Client.segment": "image refine threshold size",
    "clearpane:Client.obstacles": "image camera depth settings",
    "clearpane:Client.repair_depth": "image camera depth settings",
    "clearpane:Client.models": "",
    "clearpane:Client.stream": "size",
    "clearpane:Segmentation.overlay": "",
    "clearpane:ObstacleSettings": "robot_height_m rail_height_m near_range_m max_range_m",
    "clearpane.datasets:open_dataset": "labels",
    "clearpane.evaluation.run:evaluate": "",
    "clearpane.obstacles:GlassMemory.update": "",
    "clearpane.obstacles:Pose": "x_m y_m yaw_rad",
    "clearpane.refine:wcf": "boundary",
    "clearpane.refine:refine_probabilities": "",
    "clearpane.refine:WcfSettings": "sigma radius epsilon tree_weight boundary_weight",
    "clearpane.results.camera:parse_camera": "",
    "clearpane.server.app:create_app": "settings",
    "clearpane_export.export:export": "checkpoint folder photos",
    "clearpane_export.export:load_folder": "folder",
}
FLAGS_BY_COMMAND = {
    "clearpane serve": "--model --device --threads --host --port --api-key --allow-origin --max-request-mib "
    "--max-megapixels --max-buffered-mib --max-streams --queue-s --timeout-s --log-level",
    "clearpane segment": "-o --output --refine --threshold --size --model --device",
    "clearpane evaluate": "--split --labels --masks --match --model --device --size --threshold --refine "
    "--json --report",
    "clearpane tune": "-o --model --min-recall --split --photos",
    "clearpane prepare": "-o --model",
    "clearpane ros": "--model --device --size --refine --server",
    "clearpane-model train": "--data -o --set --start-from",
    "clearpane-model finetune": "-o --model --set",
    "clearpane-model export": "-o --photos --overwrite --output-stride --classes",
}
ENVIRONMENT_VALUES = {
    "CLEARPANE_MODEL": "model-a",
    "CLEARPANE_DEVICE": "cuda",
    "CLEARPANE_THREADS": "3",
    "CLEARPANE_HOST": "127.0.0.2",
    "CLEARPANE_PORT": "8123",
    "CLEARPANE_API_KEY": "secret",
    "CLEARPANE_ALLOW_ORIGIN": "https://a.example.com,https://b.example.com",
    "CLEARPANE_MAX_REQUEST_MIB": "3",
    "CLEARPANE_MAX_MEGAPIXELS": "178",
    "CLEARPANE_MAX_BUFFERED_MIB": "100",
    "CLEARPANE_MAX_STREAMS": "3",
    "CLEARPANE_QUEUE_S": "3",
    "CLEARPANE_TIMEOUT_S": "3",
    "CLEARPANE_LOG_LEVEL": "debug",
}
ERROR_STATUSES = {
    400: "bad_image bad_form",
    401: "bad_key",
    403: "forbidden_origin",
    404: "unknown_model",
    408: "slow_upload",
    413: "too_large",
    422: "bad_parameter bad_camera bad_depth blind_frame",
    500: "inference_failed bad_model internal",
    503: "overloaded not_ready",
    504: "deadline",
}
ERROR_CODES_BY_CLASS = {
    "BadImageError": "bad_image",
    "OverloadedError": "overloaded",
    "DeadlineError": "deadline",
    "UnreachableError": "unreachable",
}
LABELS_BY_METRIC = {
    "clearpane_requests_total": "route status",
    "clearpane_errors_total": "code",
    "clearpane_request_duration_seconds_bucket": "route",
    "clearpane_stage_duration_seconds_bucket": "stage",
    "clearpane_queue_depth": "",
    "clearpane_streams": "",
    "clearpane_stream_frames_total": "outcome",
    "clearpane_model_info": "model device precision requested_device",
}
OBSTACLE_SETTINGS = {"robot_height_m": 1.2, "rail_height_m": 0.05, "near_range_m": 0.4, "max_range_m": 8.0}
ROS_PARAMETERS = OBSTACLE_SETTINGS | {
    "image_topic": "/camera/image_raw",
    "camera_info_topic": "/camera/info",
    "rectified": True,
    "depth_topic": "/camera/depth",
    "max_depth_skew_ms": 10.0,
    "base_frame": "base",
    "camera_position_m": (0.1, 0.0, 0.8),
    "camera_roll_deg": 1.0,
    "camera_pitch_deg": 10.0,
    "camera_yaw_deg": 2.0,
    "odom_topic": "/odometry",
    "max_age_ms": 400.0,
    "threshold": 0.4,
    "clear_after_s": 2.0,
    "hold_range_m": 1.0,
    "forget_after_s": 30.0,
    "metrics_host": "127.0.0.2",
    "metrics_port": 0,
}
ROS_METRICS = "result_age_seconds_count dropped_frames_total faults_total unranged_panes_total healthy"
ROS_ERROR_CODES = (
    "no_frames no_depth no_camera_info bad_camera no_transform no_odometry bad_image bad_depth blind_frame over_age "
    "stalled unreachable deadline"
)
SCORE_KEYS = (
    "iou iou_per_image precision recall f_beta false_positive_rate empty_photos empty_photos_marked class_iou miou "
    "miou_with_background acc mae ber boundary_f1 split photos class_match worst_photos"
)
MODEL_JSON_KEYS = (
    "format_version name source scores classes sizes preprocessing threshold refinement cpu_precision cuda_precision "
    "pretrained network"
)
RECIPE_NAMES = "default cc-by gdd msd trans10k gdd-finetune msd-finetune trans10k-finetune"
RECIPE_KEYS = {
    "": "name seed classes sizes imagenet augment",
    "network": "backbone output_stride deep_stem context width stages points rdm low high residual_learning",
    "data": "folder split labels repeat repeat_with held_out validation_split",
    "synthetic": "share cutouts",
    "loss": "residual edge merge edge_kind edge_px at_input_size",
    "schedule": "epochs steps batch_size optimizer learning_rate feature_reuse",
}
REPOSITORY_PATHS = (
    "docker-compose.yml docker-compose.gpu.yml docs/lobby.jpg deploy/ros/clearpane.yaml deploy/ros/clearpane.launch.py "
    "deploy/ros/fastdds.xml deploy/ros/nav2.yaml deploy/prometheus/prometheus.yml deploy/prometheus/alerts.yml "
    "deploy/grafana/dashboards/clearpane.json deploy/kubernetes/base/kustomization.yaml deploy/kubernetes/gpu "
    "deploy/ray/local.py deploy/ray/serve.yaml benchmarks/speed.py benchmarks/accuracy.py benchmarks/load.py "
    "benchmarks/stream.py benchmarks/obstacles.py benchmarks/ros_node.py benchmarks/ablation.py "
    "benchmarks/wcf_accuracy.py benchmarks/wcf_speed.py"
)
NAMES_BY_FILE = {
    "Makefile": "run: test: lint: setup: model: DATA MODEL RECIPE ARGS",
    "Dockerfile": "BASE_IMAGE ONNXRUNTIME /opt/clearpane/model",
    "docker-compose.yml": "PUBLISH_ON CLEARPANE_API_KEY",
    "docker-compose.gpu.yml": "GPU_MODEL",
    "deploy/prometheus/alerts.yml": "ClearpaneDown ClearpaneNoFrames ClearpaneSlow ClearpaneErrors ClearpaneShedding "
    "ClearpaneBadFrames ClearpaneOnCpu",
}
FORMAT1_CHECKPOINT_OUTPUTS = [1.7878, -1.6936, 0.6247, 0.1446, 0.9884, -1.0022]
"""What commit 0a4a35f returned for `summarize_checkpoint_outputs`. Never record these again."""


def find_missing(expected_names, actual_names):
    """Return the names in the space-separated `expected_names` that `actual_names` lacks."""
    return [name for name in expected_names.split() if name not in actual_names]


def summarize_checkpoint_outputs(network):
    """Seed each stored tensor by its sorted position, and return each stage's mean class and edge logits."""
    import torch

    rng = np.random.RandomState(0)  # this generator's stream is stable across NumPy versions
    with torch.no_grad():
        for _, tensor in sorted(network.trained_state().items()):
            if tensor.ndim > 1:
                tensor.copy_(torch.tensor(rng.normal(0, tensor[0].numel() ** -0.5, tensor.shape)))
            elif tensor.is_floating_point():
                tensor.copy_(torch.tensor(rng.uniform(0.2, 1, tensor.shape)))
        stages = network(torch.tensor(rng.normal(size=(1, 3, 56, 84)), dtype=torch.float32))
    return [*stages[-1].merge.mean((0, 2, 3)).tolist(), *(stage.edge.mean().item() for stage in stages)]


@pytest.fixture(scope="module")
def server(toy_model):
    with start_server(toy_model) as server:
        yield server


@pytest.fixture
def dataset_directory(tmp_path):
    write_mask_dataset(write_files(tmp_path, {"classes.txt": THREE_CLASSES_TEXT}) / "test", CLASS_IDS)
    return tmp_path


@pytest.mark.parametrize("import_path", PARAMETERS_BY_IMPORT_PATH)
def test_documented_callable_imports_and_has_its_parameters(import_path):
    if import_path.startswith("clearpane_export"):
        pytest.importorskip("torch")
    parameters = inspect.signature(pkgutil.resolve_name(import_path)).parameters
    assert not find_missing(PARAMETERS_BY_IMPORT_PATH[import_path], parameters)


@pytest.mark.parametrize("command", FLAGS_BY_COMMAND)
def test_documented_command_has_its_flags(command):
    program, subcommand = command.split()
    main = service_command
    if program == "clearpane-model":
        pytest.importorskip("torch")
        main = pkgutil.resolve_name("clearpane_export.cli:main")
    result = CliRunner().invoke(main, [subcommand, "--help"])
    assert result.exit_code == 0
    assert not find_missing(FLAGS_BY_COMMAND[command], re.findall(r"--?[\w-]+", result.stdout.partition("Options:")[2]))


@pytest.mark.parametrize("variable", ENVIRONMENT_VALUES)
def test_documented_variable_changes_its_setting(variable, monkeypatch):
    field_name = variable.removeprefix("CLEARPANE_").lower()
    default = getattr(Settings(), field_name)
    monkeypatch.setenv(variable, ENVIRONMENT_VALUES[variable])
    assert getattr(Settings(), field_name) != default


def test_cache_variable_selects_the_directory_of_prepared_graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEARPANE_CACHE", str(tmp_path))
    clearpane.Segmenter(TESTS_DIRECTORY / "models/version1", "cpu")
    assert list(tmp_path.rglob("*.onnx"))


def test_documented_error_codes_keep_their_classes_and_statuses():
    error_classes = [clearpane.ClearpaneError, *clearpane.ClearpaneError.__subclasses__()]
    pairs = {(error_class.status, error_class.code) for error_class in error_classes}
    assert {(status, code) for status, codes in ERROR_STATUSES.items() for code in codes.split()} <= pairs
    assert {name: getattr(errors, name).code for name in ERROR_CODES_BY_CLASS} == ERROR_CODES_BY_CLASS
    assert issubclass(errors.DatasetError, clearpane.ClearpaneError)


@pytest.mark.parametrize("path", ["/", "/healthz", "/readyz", "/models", "/metrics", "/docs", "/openapi.json"])
def test_documented_get_route_returns_200(server, path):
    assert server.http.get(path).status_code == 200


def test_unknown_route_or_method_returns_no_route(server):
    responses = [server.http.get("/missing"), server.http.get("/segment")]
    results = [(response.status_code, response.json()["code"]) for response in responses]
    assert results == [(404, "no_route"), (405, "no_route")]


@pytest.mark.parametrize("output", ["mask", "labels", "probability", "boundary", "overlay"])
def test_segment_route_accepts_documented_query_and_returns_png(server, output):
    query = {"output": output, "refine": True, "threshold": 0.5, "size": "small", "model": "toy", "timeout_ms": 60_000}
    response = server.http.post("/segment", params=query, content=IMAGE, headers={"X-Request-ID": "front-17"})
    assert decode_pixels(response.content).shape[:2] == (480, 640)
    assert response.headers["X-Request-ID"] == "front-17"
    stages = re.findall(r"(\w+);dur", response.headers["Server-Timing"])
    assert not find_missing("queue decode infer refine encode total", stages)


def test_json_responses_have_documented_keys(server):
    common_keys = "width height model classes threshold timings_ms"
    result = server.http.post("/segment?output=json", files={"image": IMAGE}).json()
    maps = server.http.post("/segment?output=maps", content=IMAGE).json()
    assert not find_missing(f"{common_keys} regions mask labels probability boundary", result)
    assert not find_missing("class confidence area box outline", result["regions"][0])
    assert not find_missing(f"{common_keys} foreground by_class boundary", maps)
    assert not find_missing("name classes sizes scores device precision", server.http.get("/models").json()[0])
    assert not find_missing("detail code", server.http.post("/segment").json())


def test_obstacles_route_accepts_documented_form_and_returns_documented_keys(server):
    pixels, depth_mm = make_door_frame()
    camera = json.dumps(CAMERA | {"roll_deg": 0, "pitch_deg": 0, "yaw_deg": 0})
    files = {"image": encode_image(pixels), "camera": camera, "depth": encode_image(depth_mm)}
    result = server.http.post("/obstacles", params=OBSTACLE_SETTINGS, files=files).json()
    assert not find_missing("panes scan model timings_ms", result)
    assert not find_missing("class confidence method overhead range_m ends_m", result["panes"][0])
    assert not find_missing("angle_min angle_increment range_max states ranges at_most", result["scan"])
    assert "geometry" in result["timings_ms"]
    assert decode_pixels(server.http.post("/obstacles?output=depth", files=files).content).dtype == np.uint16


def test_stream_route_accepts_documented_header_and_returns_documented_keys(server):
    pixels, depth_mm = make_door_frame()
    depth = encode_image(depth_mm)
    header = json.dumps({"id": "front-17", "camera": CAMERA, "depth_bytes": len(depth)})
    with connect(server.stream_url, subprotocols=["clearpane"], proxy=None) as websocket:
        websocket.send(f"{header}\n".encode() + encode_image(pixels) + depth)
        assert not find_missing("id dropped timings_ms result obstacles", json.loads(websocket.recv()))
        websocket.send(b"not an image")
        assert json.loads(websocket.recv())["error"]["code"] == "bad_image"


def test_metrics_route_has_documented_names_and_labels(server):
    server.http.post("/segment", content=IMAGE)
    server.http.post("/segment", content=b"not an image")
    samples = [
        sample
        for family in text_string_to_metric_families(server.http.get("/metrics").text)
        for sample in family.samples
    ]
    labels_by_metric = {sample.name: sample.labels for sample in samples}
    assert not [name for name, labels in LABELS_BY_METRIC.items() if find_missing(labels, labels_by_metric[name])]
    assert not find_missing("answered dropped failed", [sample.labels.get("outcome") for sample in samples])


def test_segmenter_and_client_results_have_documented_attributes(server, toy_model):
    pixels, depth_mm = make_door_frame()
    camera = parse_camera(json.dumps(CAMERA))
    with clearpane.Client(server.url) as client:
        for backend in (clearpane.Segmenter(toy_model, device="cpu", threads=1), client):
            result = backend.segment(pixels)
            attributes = "mask labels probability boundary regions width height model classes threshold timings_ms"
            assert not find_missing(attributes, dir(result))
            assert not find_missing("class_name confidence area box outline", dir(result.regions[0]))
            assert result.overlay(pixels).shape == pixels.shape
            assert backend.repair_depth(pixels, camera, depth_mm)[240, 320] == pytest.approx(2, abs=0.1)
            scan = backend.obstacles(pixels, camera, depth_mm, settings=clearpane.ObstacleSettings()).scan
            assert "glass" in GlassMemory().update(scan, camera, Pose(0, 0, 0), 0.0).states
        assert client.models()[0].device == "cpu"
        with client.stream(size="small") as stream:
            stream.send(pixels, camera, depth_mm, id="front-1")
            result = stream.receive()
        assert (result.id, result.dropped, result.error) == ("front-1", 0, None)
        assert result.segmentation.mask.any()
        assert result.obstacles.panes


@pytest.mark.parametrize("settings", ["fcn", "fastfcn", "deeplab", "pspnet", WcfSettings()], ids=str)
def test_wcf_accepts_documented_presets(settings):
    probabilities = np.stack([np.full((6, 8), probability, np.float32) for probability in (0.2, 0.8)])
    assert (wcf(make_test_image(32, 24), probabilities, settings) == np.ones((24, 32))).all()


def test_dataset_and_evaluation_snippets_run(dataset_directory, toy_model):
    dataset = open_dataset(dataset_directory, "test")
    dataset.check()
    pixels, class_ids = dataset.load(0)
    assert (pixels.shape[:2], list(dataset.classes)) == (class_ids.shape, ["background", "glass", "mirror"])
    assert evaluate(clearpane.Segmenter(toy_model, "cpu"), dataset).scores.iou > 0.9


def test_evaluate_json_has_documented_keys(dataset_directory, toy_model):
    arguments = ["evaluate", str(dataset_directory), "--model", str(toy_model), "--device", "cpu", "--json"]
    assert not find_missing(SCORE_KEYS, json.loads(CliRunner().invoke(service_command, arguments).stdout))


def test_ros_parameters_metrics_and_error_codes_exist():
    settings = parse_settings(ROS_PARAMETERS)
    assert {name: getattr(settings, name) for name in ROS_PARAMETERS} == ROS_PARAMETERS
    samples = [sample for family in NodeMetrics(settings).registry.collect() for sample in family.samples]
    assert not find_missing(ROS_METRICS, [sample.name.removeprefix("clearpane_ros_") for sample in samples])
    assert not find_missing(ROS_ERROR_CODES, [sample.labels.get("code") for sample in samples])


def test_ros_source_names_the_documented_topics():
    """The node itself needs rclpy: tests/ros subscribes to these topics where that is installed."""
    trees = [ast.parse(path.read_text()) for path in (Path(clearpane.__file__).parent / "ros").glob("*.py")]
    constants = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert not find_missing("clearpane ~/scan ~/points ~/mask /diagnostics no_memory", constants)


def test_documented_recipes_load_and_have_documented_keys():
    pytest.importorskip("torch")
    from clearpane_export.recipes import read_recipe

    recipes = {name: read_recipe(name).model_dump(by_alias=True) for name in RECIPE_NAMES.split()}
    sections = recipes["default"] | {"": recipes["default"], "data": recipes["default"]["data"][0]}
    assert not [key for section, keys in RECIPE_KEYS.items() for key in find_missing(keys, sections[section])]


def test_documented_repository_files_exist_and_contain_documented_names():
    assert not [path for path in REPOSITORY_PATHS.split() if not (REPOSITORY_ROOT / path).exists()]
    for path, names in NAMES_BY_FILE.items():
        assert not find_missing(names, (REPOSITORY_ROOT / path).read_text())


@pytest.mark.usefixtures("isolated_cache")
@pytest.mark.parametrize(("precision", "max_mean_error"), [("fp32", 1e-5), ("int8", 0.01)])
def test_format1_model_directory_gives_recorded_outputs(precision, max_mean_error):
    model_directory = TESTS_DIRECTORY / "models/version1"
    expected = np.load(model_directory / "pytorch.npz")
    prediction = Model(model_directory, "cpu", precision=precision).predict(expected["pixels"])
    assert np.abs(prediction.probabilities - expected["probabilities"]).mean() < max_mean_error
    assert np.abs(prediction.boundary - expected["boundary"]).mean() < max_mean_error
    assert not find_missing(MODEL_JSON_KEYS, ModelSpec.read(model_directory).model_dump(by_alias=True))


def test_format1_checkpoint_gives_recorded_outputs():
    pytest.importorskip("torch")
    from clearpane_export import checkpoints

    network = checkpoints.load(TESTS_DIRECTORY / "network/format1.pt").network
    assert summarize_checkpoint_outputs(network) == pytest.approx(FORMAT1_CHECKPOINT_OUTPUTS, abs=1e-3)
