"""The baseline servers, LitServe and BentoML: their candidate settings, and a launcher on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.baselines.job import CONFIG_VARIABLE, ServerConfig
from benchmarks.timing.measurement import JPEG_HEADER
from clearpane.results.errors import ClearpaneError
from clearpane.runtime.cpu_quota import count_available_cpus
from testing.programs import REPOSITORY_ROOT, find_free_port

_STARTUP_TIMEOUT_S = 180


@dataclass
class BaselineServer:
    framework: str
    config: ServerConfig

    @property
    def settings(self) -> str:
        explicit_values = self.config.model_dump(exclude_unset=True, exclude={"model", "pytorch"})
        return ", ".join(f"{name}={value}" for name, value in explicit_values.items())

    @property
    def takes_json(self) -> bool:
        return self.framework == "BentoML" and self.config.batch > 1

    def build_command(self, port: int) -> list[str]:
        if self.framework == "LitServe":
            return ["benchmarks.baselines.litserve_server", str(port)]
        return [
            "bentoml",
            "serve",
            "benchmarks.baselines.bentoml_server:SegmentService",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]


def list_litserve_candidates(**model_config: object) -> list[BaselineServer]:
    core_count = count_available_cpus()
    candidates = [
        {"workers": core_count, "api_servers": 1, "fast_queue": True},
        {"workers": core_count, "api_servers": 1, "fast_queue": True, "batch": 4},
        {"workers": core_count, "api_servers": core_count},
        {"workers": 1, "api_servers": 1, "fast_queue": True, "batch": 4},
    ]
    return [BaselineServer("LitServe", ServerConfig(**model_config, **settings)) for settings in candidates]


def list_bentoml_candidates(**model_config: object) -> list[BaselineServer]:
    core_count = count_available_cpus()
    candidates = [
        {"workers": core_count, "threads": 0},
        {"workers": core_count, "threads": 1},
        {"workers": core_count, "batch": 4},
        {"workers": 1, "threads": core_count},
    ]
    return [BaselineServer("BentoML", ServerConfig(**model_config, **settings)) for settings in candidates]


class ServerHandle:
    """A server that is suspended while others are measured, because an idle baseline server polls its queues."""

    def __init__(self, url: str, pid: int, *, takes_json: bool = False) -> None:
        self.url, self._process, self._takes_json = url, psutil.Process(pid), takes_json
        self.headers = "Content-Type: application/json\r\n" if takes_json else JPEG_HEADER

    def encode_request(self, image: bytes) -> bytes:
        return json.dumps({"images": [b64encode(image).decode()]}).encode() if self._takes_json else image

    def decode_response(self, body: bytes) -> bytes:
        return b64decode(json.loads(body)[0]) if self._takes_json else body

    def list_processes(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    def get_cpu_time_s(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())

    def signal_processes(self, action: str) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in self.list_processes():
                with suppress(psutil.NoSuchProcess):
                    getattr(process, action)()

    @contextmanager
    def resume_temporarily(self) -> Iterator[None]:
        self.signal_processes("resume")
        yield
        self.signal_processes("suspend")


@contextmanager
def start_baseline_server(baseline: BaselineServer) -> Iterator[ServerHandle]:
    port = find_free_port()  # neither framework can bind port 0 and report the result
    with tempfile.TemporaryDirectory() as temporary_directory, (Path(temporary_directory) / "log").open("w") as log:
        variables = {CONFIG_VARIABLE: baseline.config.model_dump_json(), "BENTOML_DO_NOT_TRACK": "true"}
        environment = os.environ | variables | {"BENTOML_HOME": temporary_directory, "TMPDIR": temporary_directory}
        command = [sys.executable, "-m", *baseline.build_command(port)]
        with subprocess.Popen(command, cwd=REPOSITORY_ROOT, env=environment, stdout=log, stderr=log) as popen:
            server = ServerHandle(f"http://127.0.0.1:{port}", popen.pid, takes_json=baseline.takes_json)
            try:
                if not _wait_until_ready(server.url, popen):
                    raise ClearpaneError(f"{baseline.framework} was not ready within {_STARTUP_TIMEOUT_S} s")
                yield server
            except ClearpaneError:
                print(Path(log.name).read_text()[-3000:], file=sys.stderr)
                raise
            finally:
                workers = server.list_processes()[1:] if popen.poll() is None else []
                server.signal_processes("kill")
                psutil.wait_procs(workers, timeout=10)  # or their CPU time would count as a disturbance


def _wait_until_ready(url: str, popen: subprocess.Popen) -> bool:
    deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
    with httpx.Client(trust_env=False) as http:
        while popen.poll() is None and time.monotonic() < deadline_s:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/readyz").is_success:
                    return True
            time.sleep(0.1)
    return False
