"""The compose files, as the real client reads them. `config` needs no engine."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from testing.programs import REPOSITORY_ROOT, run_program


def render_project(*files, **variables):
    flags = [f"--file={name}" for name in ("docker-compose.yml", *files)]
    flags.append(f"--env-file={os.devnull}")  # not the developer's own .env
    return json.loads(run_program("docker-compose", *flags, "config", "--format=json", env=variables))


@pytest.fixture(scope="module")
def services():
    return render_project()["services"]


def resolve_host_path(service, path):
    """Return the host file that is mounted at `path` in `service`."""
    [mount] = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def test_every_port_is_on_loopback_and_grafana_has_no_admin(services):
    ports = {
        name: [(port["host_ip"], port["target"]) for port in service["ports"]] for name, service in services.items()
    }
    assert ports == {
        "clearpane": [("127.0.0.1", 8000)],
        "prometheus": [("127.0.0.1", 9090)],
        "grafana": [("127.0.0.1", 3000)],
    }
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_service_configs_reference_mounted_files_and_service_ports(services):
    prometheus, grafana = services["prometheus"], services["grafana"]
    job, _ = yaml.safe_load(resolve_host_path(prometheus, prometheus["command"][0].partition("=")[2]).read_text())[
        "scrape_configs"
    ]
    assert job["static_configs"][0]["targets"] == [f"clearpane:{services['clearpane']['ports'][0]['target']}"]
    assert job["authorization"]["credentials_file"] == prometheus["configs"][0]["target"]

    provisioning = resolve_host_path(grafana, "/etc/grafana/provisioning")
    [source] = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())["datasources"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    [provider] = yaml.safe_load((provisioning / "dashboards/clearpane.yml").read_text())["providers"]
    home = resolve_host_path(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert list(resolve_host_path(grafana, provider["options"]["path"]).iterdir()) == [home]


def test_api_key_and_publish_address_apply_to_expected_services():
    project = render_project(CLEARPANE_API_KEY="secret", PUBLISH_ON="0.0.0.0")
    assert project["services"]["clearpane"]["environment"]["CLEARPANE_API_KEY"] == "secret"
    assert project["configs"]["api-key"]["content"] == "secret"
    assert [name for name, service in project["services"].items() if service["ports"][0]["host_ip"] == "0.0.0.0"] == [
        "clearpane"
    ]


@pytest.mark.parametrize(
    ("variables", "model", "tag"), [({}, "large", "cuda-large"), ({"GPU_MODEL": "default"}, "default", "cuda-default")]
)
def test_gpu_override_builds_selected_model_into_its_own_image(variables, model, tag):
    server = render_project("docker-compose.gpu.yml", **variables)["services"]["clearpane"]
    assert (server["build"]["args"], server["image"]) == ({"MODEL": model}, f"clearpane:{tag}")


def test_gpu_override_reserves_gpu_and_requires_cuda(services):
    server = render_project("docker-compose.gpu.yml")["services"]["clearpane"]
    assert server["command"] == ["serve", "--device", "cuda"]
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    stages = re.findall(r"^FROM base AS (\w+)", (REPOSITORY_ROOT / "Dockerfile").read_text(), re.M)
    assert stages == [server["build"]["target"], services["clearpane"]["build"]["target"]]
