"""The HTTP client, on persistent connections."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from time import monotonic
from typing import Any, Self

import httpx
import numpy as np
from pydantic import TypeAdapter

from clearpane.client.payloads import encode_depth_payload, encode_image_payload, parse_error_response
from clearpane.client.stream import Stream
from clearpane.io.depth import DepthInput, convert_depth_to_meters, decode_depth
from clearpane.io.image import ImageInput
from clearpane.options import InferenceOptions
from clearpane.protocol.messages import ModelInfo
from clearpane.protocol.outputs import MapsJson
from clearpane.results.camera import CameraInput, parse_camera
from clearpane.results.errors import BadDepthError, BadParameterError, DeadlineError, UnreachableError
from clearpane.results.lidar import LidarInput, parse_lidar_scan
from clearpane.results.obstacles import Obstacles, ObstacleSettings
from clearpane.results.segmentation import Segmentation

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class Client:
    """Provides the methods of `Segmenter` through a server. Thread-safe.

    >>> with clearpane.Client("http://localhost:8000") as client:
    ...     client.segment("door.jpg").mask.shape
    (480, 640)

    Args:
        url: The server's base URL.
        api_key: The server's API key.
        timeout_s: Timeout for connecting, sending and receiving. It is also sent as the server-side deadline.
        model: The name of a loaded model. None selects the server's default.
        jpeg_quality: If given, arrays and PIL images are sent as JPEG. Otherwise they are sent losslessly.

    Raises:
        BadParameterError: `url` is not an HTTP or HTTPS URL.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        api_key: str | None = None,
        timeout_s: float = 30,
        model: str | None = None,
        jpeg_quality: int | None = None,
    ) -> None:
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise BadParameterError(
                f"url={url!r} is not a URL ({error}): give one like http://localhost:8000"
            ) from None
        if base.scheme not in ("http", "https") or not base.host:
            raise BadParameterError(f"url={url!r} is not an HTTP URL: give one like http://localhost:8000")
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._timeout_s, self._model, self._jpeg_quality = timeout_s, model, jpeg_quality
        self._headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._use_proxy = base.host not in _LOOPBACK_HOSTS  # requests to loopback must not pass through $HTTP_PROXY
        self._http = httpx.Client(base_url=base, headers=self._headers, timeout=timeout_s, trust_env=self._use_proxy)

    def segment(
        self, image: ImageInput, *, refine: bool = False, threshold: float | None = None, size: str = "default"
    ) -> Segmentation:
        """Segment glass and mirrors in one image.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            refine: Apply WCF refinement.
            threshold: The foreground probability threshold. None selects the model's.
            size: One of the model's input sizes.

        Returns:
            The segmentation, at the size of the upright image.

        Raises:
            ClearpaneError: The server rejected the request, timed out or is unreachable.
        """
        query = self._build_query("maps", InferenceOptions(refine, threshold, size))
        body = self._send_request(
            "POST", "segment", params=query, content=encode_image_payload(image, self._jpeg_quality)
        )
        with self._translate_parse_errors():
            return MapsJson.model_validate_json(body).to_segmentation()

    def obstacles(
        self,
        image: ImageInput,
        camera: CameraInput,
        depth: DepthInput | None = None,
        *,
        lidar: LidarInput | None = None,
        settings: ObstacleSettings | None = None,
        refine: bool = False,
        threshold: float | None = None,
        size: str = "default",
    ) -> Obstacles:
        """Detect the glass and mirror obstacles in one frame.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            camera: The intrinsics and extrinsics.
            depth: A depth image that is registered to `image`.
            lidar: A planar scan from the time of `image`.
            settings: The geometry settings. None selects the defaults.
            refine: Apply WCF refinement.
            threshold: The foreground probability threshold. None selects the model's.
            size: One of the model's input sizes.

        Returns:
            The panes and a laser-style scan, in meters in the robot frame.

        Raises:
            ClearpaneError: The server rejected the request, timed out or is unreachable.
        """
        query = self._build_query("json", InferenceOptions(refine, threshold, size), settings)
        body = self._post_obstacles(image, camera, depth, query, lidar)
        with self._translate_parse_errors():
            return Obstacles.model_validate_json(body)

    def repair_depth(
        self,
        image: ImageInput,
        camera: CameraInput,
        depth: DepthInput,
        *,
        settings: ObstacleSettings | None = None,
        refine: bool = False,
        threshold: float | None = None,
        size: str = "default",
    ) -> np.ndarray:
        """Fill the detected panes into a depth image.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            camera: The intrinsics and extrinsics.
            depth: A depth image that is registered to `image`.
            settings: The geometry settings. None selects the defaults.
            refine: Apply WCF refinement.
            threshold: The foreground probability threshold. None selects the model's.
            size: One of the model's input sizes.

        Returns:
            Float32 depth in meters, rounded to millimeters, with 0 for no reading.

        Raises:
            ClearpaneError: The server rejected the request, timed out or is unreachable.
        """
        body = self._post_obstacles(
            image, camera, depth, self._build_query("depth", InferenceOptions(refine, threshold, size), settings)
        )
        with self._translate_parse_errors():
            return convert_depth_to_meters(decode_depth(body))

    def stream(
        self,
        *,
        settings: ObstacleSettings | None = None,
        refine: bool = False,
        threshold: float | None = None,
        size: str = "default",
    ) -> Stream:
        """Connect to `/stream`, which processes only the latest frame.

        Args:
            settings: The geometry settings. None selects the defaults.
            refine: Apply WCF refinement.
            threshold: The foreground probability threshold. None selects the model's.
            size: One of the model's input sizes.

        Returns:
            The open stream. Close it, or use it as a context manager.

        Raises:
            ClearpaneError: The server rejected the request, timed out or is unreachable.
        """
        query = httpx.QueryParams(self._build_query("maps", InferenceOptions(refine, threshold, size), settings))
        url = f"ws{self.url.removeprefix('http')}/stream?{query}"
        return Stream(url, self._headers, self._timeout_s, self._jpeg_quality, self._use_proxy)

    def models(self) -> list[ModelInfo]:
        """Return the server's models, the default first."""
        body = self._send_request("GET", "models")
        with self._translate_parse_errors():
            return TypeAdapter(list[ModelInfo]).validate_json(body)

    def close(self) -> None:
        """Close the HTTP connections. Open streams are not affected."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _build_query(
        self, output: str, options: InferenceOptions, settings: ObstacleSettings | None = None
    ) -> dict[str, Any]:
        query = {"output": output, **asdict(options), "model": self._model}
        query |= {"timeout_ms": self._timeout_s * 1000} | (settings.model_dump() if settings else {})
        return {name: value for name, value in query.items() if value is not None}

    def _post_obstacles(
        self,
        image: ImageInput,
        camera: CameraInput,
        depth: DepthInput | None,
        query: dict[str, Any],
        lidar: LidarInput | None = None,
    ) -> bytes:
        files = {
            "camera": parse_camera(camera).model_dump_json().encode(),
            "image": encode_image_payload(image, self._jpeg_quality),
        }
        if depth is not None:
            files["depth"] = encode_depth_payload(depth)
        if lidar is not None:
            files["lidar"] = parse_lidar_scan(lidar).model_dump_json().encode()
        return self._send_request("POST", "obstacles", params=query, files=files)

    def _send_request(self, method: str, route: str, **request: Any) -> bytes:
        deadline_s = monotonic() + self._timeout_s
        chunks = []
        try:
            with self._http.stream(method, route, **request) as response:
                for chunk in response.iter_bytes():
                    if monotonic() > deadline_s:  # the timeout of httpx applies to each read, not to their total
                        raise httpx.ReadTimeout("the response is incomplete")
                    chunks.append(chunk)
        except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout) as error:
            raise DeadlineError(f"{self.url} did not respond within timeout_s={self._timeout_s:g}") from error
        except httpx.HTTPError as error:
            raise UnreachableError(f"cannot reach {self.url} ({error}): check that `clearpane serve` runs") from error
        if response.status_code != httpx.codes.OK:
            raise parse_error_response(self.url, response.status_code, b"".join(chunks))
        return b"".join(chunks)

    @contextmanager
    def _translate_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError, BadDepthError) as error:
            raise parse_error_response(self.url, httpx.codes.OK, b"") from error
