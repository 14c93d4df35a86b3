"""Interleaved timing, so that drift in the machine's speed affects every case equally, and an HTTP load generator."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import uvloop

from benchmarks.loopback import Connection, Response
from clearpane.results.errors import ClearpaneError

JPEG_HEADER = "Content-Type: image/jpeg\r\n"
_REQUESTS_PER_CONNECTION = 20  # reconnecting spreads the clients over a baseline server's processes


@dataclass
class Case:
    run: Callable[[], Any]
    runs_per_round: int = 1


def cycle_inputs[T](call: Callable[[T], Any], inputs: Sequence[T]) -> Callable[[], Any]:
    """Return a function that passes the next of `inputs` to `call` each time."""
    input_cycle = itertools.cycle(inputs)
    return lambda: call(next(input_cycle))


def time_interleaved[K](cases: Mapping[K, Case], round_count: int, *, warm_up: bool = True) -> dict[K, list[float]]:
    """Run every case in every round, and return each case's durations in milliseconds."""
    times_ms: dict[K, list[float]] = {name: [] for name in cases}
    if warm_up:
        for case in cases.values():
            case.run()
    for _, (name, case) in itertools.product(range(round_count), cases.items()):
        for _ in range(case.runs_per_round):
            start_s = perf_counter()
            case.run()
            times_ms[name].append((perf_counter() - start_s) * 1000)
    return times_ms


def compute_p50(values: Sequence[float]) -> float:
    return float(np.median(values))


def compute_p99(values: Sequence[float]) -> float:
    return float(np.percentile(values, 99))


class HttpClient:
    """Sends requests to one server. Any status but 200 raises, since fast errors would inflate throughput."""

    def __init__(self, loop: asyncio.AbstractEventLoop, url: str) -> None:
        self._loop, self._url, self._connection = loop, url, Connection(url)

    def post(self, target: str, body: bytes, headers: str = JPEG_HEADER) -> Response:
        return self._loop.run_until_complete(self._post_request(self._connection, target, body, headers))

    def make_post_function(
        self, target: str, bodies: Sequence[bytes], headers: str = JPEG_HEADER
    ) -> Callable[[], Response]:
        """Return a function that posts the next of `bodies`."""
        body_cycle = itertools.cycle(bodies)
        return lambda: self.post(target, next(body_cycle), headers)

    def measure_throughput(
        self, bodies: Sequence[bytes], client_count: int, duration_s: float, headers: str = JPEG_HEADER
    ) -> tuple[float, list[float]]:
        """Run closed-loop clients, and return the requests per second and each request's latency in milliseconds."""
        times_ms, body_cycle, start_s = [], itertools.cycle(bodies), perf_counter()

        async def run_client() -> None:
            with closing(Connection(self._url)) as connection:
                for request_count in itertools.count(1):
                    if (sent_s := perf_counter()) > start_s + duration_s:
                        return
                    await self._post_request(connection, "/segment", next(body_cycle), headers)
                    times_ms.append((perf_counter() - sent_s) * 1000)
                    if request_count % _REQUESTS_PER_CONNECTION == 0:
                        connection.close()

        async def run_all_clients() -> None:
            await asyncio.wait_for(asyncio.gather(*(run_client() for _ in range(client_count))), duration_s + 60)

        uvloop.run(run_all_clients())
        return len(times_ms) / (perf_counter() - start_s), times_ms

    def close(self) -> None:
        self._connection.close()

    async def _post_request(self, connection: Connection, target: str, body: bytes, headers: str) -> Response:
        response = await connection.request("POST", target, body, headers)
        if response.status != 200:
            raise ClearpaneError(f"{self._url}{target} returned {response.status}: {response.body[:300]!r}")
        return response


@contextmanager
def open_http_client(url: str) -> Iterator[HttpClient]:
    with closing(uvloop.new_event_loop()) as loop, closing(HttpClient(loop, url)) as http_client:
        yield http_client


def parse_server_timing(response: Response) -> dict[str, float]:
    """Return the Server-Timing header as milliseconds by stage."""
    pairs = (part.split(";dur=") for part in response.headers["server-timing"].split(", "))
    return {stage: float(duration_ms) for stage, duration_ms in pairs}
