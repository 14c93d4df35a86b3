"""deploy/prometheus and the dashboard, with a real Prometheus that scrapes real servers."""

import json
import math
import re
import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import prometheus_client
import pytest
import yaml
from websockets.sync.client import connect

from clearpane import Client, Segmenter
from clearpane.results.errors import ClearpaneError
from clearpane.ros.metrics import NodeMetrics
from clearpane.ros.settings import parse_settings
from testing.images import encode_image, make_test_image
from testing.programs import REPOSITORY_ROOT, find_free_port, find_program, run_program
from testing.servers import start_server, wait_until

PROMETHEUS_DIRECTORY = REPOSITORY_ROOT / "deploy/prometheus"
DASHBOARD = json.loads((REPOSITORY_ROOT / "deploy/grafana/dashboards/clearpane.json").read_text())
KEY = "secret"


@pytest.fixture(scope="module")
def servers(toy_model):
    with (
        start_server(toy_model) as unlocked,
        start_server(toy_model, api_key=KEY) as locked,
        start_server(toy_model, api_key="x") as other,
    ):
        yield {"no key": unlocked, "key": locked, "another key": other}


def format_instance(server):
    return f"127.0.0.1:{server.port}"


@pytest.fixture(scope="module")
def robot(toy_model):
    """The ROS node's metrics and their address, for a rig whose rear camera sends nothing."""
    cameras = {"cameras": ["front", "rear"], "front.image_topic": "front", "rear.image_topic": "rear"}
    metrics = NodeMetrics(parse_settings(cameras))
    server, _ = prometheus_client.start_http_server(0, "127.0.0.1", metrics.registry)
    yield metrics, f"127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def record_robot_frames(metrics, toy_model):
    front, pixels = metrics.cameras["front"], make_test_image()
    front.observe_frame(pixels, Segmenter(toy_model, "cpu").segment(pixels))
    front.ages.observe(0.1)
    for _ in range(2):
        front.observe_frame(pixels * 0, None)
        front.count_error("blind_frame")
    metrics.component_healthy.labels("map").set(0)


@pytest.fixture(scope="module")
def query(servers, robot, toy_model, tmp_path_factory):
    """A function that runs PromQL. Only the targets, key path and intervals differ from the shipped configuration."""
    directory = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((PROMETHEUS_DIRECTORY / "prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    job, robot_job = config["scrape_configs"]
    metrics, robot_address = robot
    robot_job["static_configs"] = [{"targets": [robot_address]}]
    job["authorization"]["credentials_file"] = "key"
    job["static_configs"] = [
        {"targets": list(map(format_instance, servers.values())), "labels": {"expected_device": "cuda"}}
    ]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    (directory / "key").write_text(KEY)
    shutil.copy(PROMETHEUS_DIRECTORY / "alerts.yml", directory)
    run_program("promtool", "check", "config", "--lint-fatal", directory / "prometheus.yml")

    address = f"127.0.0.1:{find_free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([find_program("prometheus"), *flags, "--log.level=warn"], cwd=directory) as prometheus,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):

        def query(expression):
            time.sleep(0.02)
            assert prometheus.poll() is None
            with suppress(httpx.ConnectError):
                response = http.get("/api/v1/query", params={"query": expression})
                if response.status_code != 503:  # still starting
                    assert response.status_code == 200, response.text
                    return [(each["metric"], float(each["value"][1])) for each in response.json()["data"]["result"]]
            return []

        try:
            wait_until(lambda: query("count(clearpane_model_info) == 2 and count(up) == 4"))
            record_robot_frames(metrics, toy_model)
            for server in (servers["no key"], servers["key"]):
                send_requests(server)
            yield query
        finally:
            prometheus.kill()


def send_requests(server):
    """Send three successful requests and one that fails."""
    image = encode_image(make_test_image())
    with Client(server.url, api_key=KEY) as client:
        client.segment(image)
        client.segment(image, refine=True)
        with pytest.raises(ClearpaneError):
            client.segment(b"not an image")
    with connect(server.stream_url, additional_headers={"X-API-Key": KEY}, proxy=None) as stream:
        stream.send(image)
        assert "result" in json.loads(stream.recv())


@pytest.mark.parametrize("name", ["no key", "key"])
def test_scraped_count_equals_successful_requests(servers, query, name):
    wait_until(
        lambda: query(
            f'sum(clearpane_request_duration_seconds_count{{instance="{format_instance(servers[name])}"}}) == 3'
        )
    )


@pytest.mark.parametrize("name", ["no key", "key"])
def test_every_dashboard_query_returns_numbers(servers, robot, query, name):
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])):
        expression = (
            target["expr"].replace("$__rate_interval", "10m").replace("$instance", format_instance(servers[name]))
        ).replace("$robot", robot[1])
        samples = wait_until(lambda text=expression: [each for each in query(text) if math.isfinite(each[1])])
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(samples[0][0]), expression
    instances = format_instance(servers[name]), robot[1]
    for variable, instance in zip(DASHBOARD["templating"]["list"][1:], instances, strict=True):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert instance in [labels[label] for labels, _ in query(selector)]


def test_rollout_doc_queries_return_a_series_for_the_served_model(servers, query):
    page = (REPOSITORY_ROOT / "docs/rollout.md").read_text("utf-8")
    expressions = re.findall(r"```promql\n(.+?)```", page, re.S)
    [model] = servers["no key"].http.get("/models").json()
    assert expressions
    for expression in expressions:
        [(labels, _)] = wait_until(lambda text=expression: [each for each in query(text) if math.isfinite(each[1])])
        assert labels == {"model": "toy", "weights_hash": model["weights_hash"]}


def test_alert_expressions_match_exported_metrics(servers, query):
    def query_alert(alert, name):
        return query(f'ALERTS{{alertname="{alert}", instance="{format_instance(servers[name])}"}}')

    wait_until(lambda: query_alert("ClearpaneDown", "another key"))
    wait_until(lambda: query_alert("ClearpaneOnCpu", "key"))
    wait_until(lambda: query_alert("ClearpaneBadFrames", "key"))
    wait_until(lambda: query('ALERTS{alertname="ClearpaneCameraBlind", camera="front"}'))
    wait_until(lambda: query('ALERTS{alertname="ClearpaneCameraStale", camera="rear"}'))
    rules = (PROMETHEUS_DIRECTORY / "alerts.yml").read_text()
    for metric in set(re.findall(r"(?<!:)\bclearpane_\w+", rules)):
        assert query(metric), metric
    for code in "|".join(re.findall(r'code=~"(.+?)"', rules)).split("|"):
        assert query(f'clearpane_errors_total{{code="{code}"}}'), code


def test_promtool_passes_the_metrics(servers, robot):
    run_program("promtool", "check", "metrics", input=prometheus_client.generate_latest(robot[0].registry).decode())
    run_program("promtool", "check", "metrics", input=servers["no key"].http.get("/metrics").raise_for_status().text)


def test_promtool_passes_a_test_of_every_alert():
    run_program("promtool", "test", "rules", "alerts.test.yml", cwd=PROMETHEUS_DIRECTORY)
    alerts = set(re.findall(r"alert: (\w+)", (PROMETHEUS_DIRECTORY / "alerts.yml").read_text()))
    assert set(re.findall(r'alertname="(\w+)"', (PROMETHEUS_DIRECTORY / "alerts.test.yml").read_text())) == alerts
    docs = "".join(path.read_text("utf-8") for path in (REPOSITORY_ROOT / "docs").glob("*.md"))
    assert set(re.findall(r"^\| `(Clearpane\w+)` \|.*\| \d+ \w+ \|$", docs, re.M)) == alerts
