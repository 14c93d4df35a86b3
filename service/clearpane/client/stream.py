"""The client of `WS /stream`."""

import itertools
import math
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Self

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.sync.client import connect

from clearpane.client.payloads import encode_depth_payload, encode_image_payload, parse_error_response
from clearpane.io.depth import DepthInput
from clearpane.io.image import ImageInput
from clearpane.protocol.messages import MAX_MESSAGE_HEADER, StreamRequest, StreamResponse
from clearpane.protocol.outputs import MapsJson
from clearpane.results.camera import CameraInput, parse_camera
from clearpane.results.errors import BadParameterError, ClearpaneError, DeadlineError, TooLargeError, UnreachableError
from clearpane.results.obstacles import Obstacles, Scan
from clearpane.results.segmentation import Segmentation
from clearpane.scheduling.latest_frame import LatestFrameBuffer

_CLOSE_TIMEOUT_S = 1
_PING_INTERVAL_S = 1
_MIN_PING_TIMEOUT_S = 2  # a pong can queue behind large responses, so a short timeout_s must not end the stream
_WATCHDOG_INTERVAL_S = 0.1


@dataclass(frozen=True)
class FrameResult:
    """The response to one frame. If `error` is set, reading `segmentation`, `obstacles` or `scan` raises it."""

    _response: StreamResponse

    @property
    def id(self) -> int | str:
        """The ID that `Stream.send` returned."""
        return self._response.id

    @property
    def dropped(self) -> int:
        """Total number of this stream's frames and results that newer ones replaced."""
        return self._response.dropped

    @property
    def timings_ms(self) -> dict[str, float]:
        """Duration of each stage on the server."""
        return self._response.timings_ms

    @property
    def error(self) -> ClearpaneError | None:
        """The error of this frame, or None."""
        return self._response.error.to_error() if self._response.error else None

    @cached_property
    def segmentation(self) -> Segmentation:
        """The segmentation of the frame."""
        if error := self.error:
            raise error
        return MapsJson.model_validate(self._response.result).to_segmentation()

    @property
    def obstacles(self) -> Obstacles:
        """The panes and the scan. Raises `BadParameterError` if the frame had no camera."""
        if self._response.obstacles is None:
            raise self.error or BadParameterError(f"frame {self.id!r} was sent with camera=None: pass one to send()")
        return self._response.obstacles

    @property
    def scan(self) -> Scan:
        """The tracked 360° scan. Raises `BadParameterError` if the frame had no pose."""
        if self._response.scan is None:
            raise self.error or BadParameterError(f"frame {self.id!r} was sent with pose=None: pass one to send()")
        return self._response.scan


class Stream:
    """A connection from `Client.stream`, on which only the latest frame and result are kept.

    One thread may send while another receives.

    >>> with client.stream() as stream:
    ...     stream.send("door.jpg", id="front-1")
    ...     stream.receive().segmentation.mask.shape
    (480, 640)
    """

    def __init__(
        self, url: str, headers: dict[str, str], timeout_s: float, jpeg_quality: int | None, use_proxy: bool
    ) -> None:
        self._url, self._timeout_s, self._jpeg_quality = url.partition("?")[0], timeout_s, jpeg_quality
        self._frame_counter = itertools.count()
        self._is_closed = False
        self._resources = ExitStack()
        try:
            self._connection = self._resources.enter_context(
                connect(
                    url,
                    additional_headers=headers,
                    proxy=True if use_proxy else None,
                    open_timeout=timeout_s,
                    ping_interval=_PING_INTERVAL_S,
                    ping_timeout=max(timeout_s, _MIN_PING_TIMEOUT_S),
                    close_timeout=_CLOSE_TIMEOUT_S,
                    compression=None,
                    max_size=None,
                )
            )
        except InvalidStatus as error:
            body = bytes(error.response.body or b"")
            raise parse_error_response(self._url, error.response.status_code, body) from None
        except (OSError, WebSocketException) as error:
            raise UnreachableError(f"cannot reach {self._url} ({error}): check that `clearpane serve` runs") from error
        assert self._connection.response
        self._max_message_bytes = float(self._connection.response.headers.get(MAX_MESSAGE_HEADER, math.inf))
        self._latest_message: LatestFrameBuffer[str | bytes] = LatestFrameBuffer()
        self._close_reason: ConnectionClosed | None = None
        self._write_deadlines_s: list[float] = []
        self._reader = threading.Thread(target=self._read_messages, name="stream-reader", daemon=True)
        self._reader.start()
        threading.Thread(target=self._enforce_write_deadlines, name="stream-watchdog", daemon=True).start()

    def send(
        self,
        image: ImageInput,
        camera: CameraInput | None = None,
        depth: DepthInput | None = None,
        *,
        id: int | str | None = None,
        pose: tuple[float, float, float] | None = None,
        stamp_s: float | None = None,
        camera_id: int | str | None = None,
    ) -> int | str:
        """Send one frame, without waiting for its result.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            camera: If given, the result also has obstacles.
            depth: A depth image that is registered to `image`. It requires `camera`.
            id: The frame's ID. The default is its index on this stream, from 0.
            pose: The robot's `Pose` in the odometry frame at `stamp_s`. If given, the server tracks the glass, and the
                result has the tracked scan. It requires `camera` and `stamp_s`.
            stamp_s: The capture time, on any clock.
            camera_id: Identifies the camera, if the stream carries several.

        Returns:
            The frame's ID.

        Raises:
            TooLargeError: The frame exceeds the server's message limit. It is not sent, and the stream stays open.
            DeadlineError: The server did not read the frame within the client's `timeout_s`. The stream is closed.
            UnreachableError: The connection was lost.
        """
        index = next(self._frame_counter)
        request = StreamRequest(
            index if id is None else id,
            encode_image_payload(image, self._jpeg_quality),
            None if camera is None else parse_camera(camera).model_dump(),
            None if depth is None else encode_depth_payload(depth),
            pose,
            stamp_s,
            camera_id,
        )
        message = request.pack()
        if len(message) > self._max_message_bytes:
            raise TooLargeError(
                f"frame {request.id!r} has {len(message)} bytes, over the server's limit of "
                f"{self._max_message_bytes / 2**20:g} MiB: send a smaller image, or set jpeg_quality"
            )
        deadline_s = monotonic() + self._timeout_s
        try:
            with self._limit_write(deadline_s):
                self._connection.send(message)
        except ConnectionClosed as reason:
            if monotonic() > deadline_s:
                raise DeadlineError(
                    f"{self._url} did not read the frame within timeout_s={self._timeout_s:g}: open a new stream"
                ) from reason
            raise self._create_disconnect_error(reason) from reason
        return request.id

    def receive(self, timeout_s: float | None = None) -> FrameResult:
        """Return the latest unread result.

        Args:
            timeout_s: Maximum time to wait for one. The default is the client's `timeout_s`.

        Raises:
            DeadlineError: No result arrived within `timeout_s`.
            UnreachableError: The connection was closed or lost.
        """
        timeout_s = self._timeout_s if timeout_s is None else timeout_s
        message = self._latest_message.take(timeout_s)
        if message is None and self._close_reason:
            raise self._create_disconnect_error(self._close_reason)
        if message is None:
            raise DeadlineError(f"no result arrived within timeout_s={timeout_s:g}: check that frames are being sent")
        dropped_result_count = self._latest_message.dropped_count
        try:
            response = StreamResponse.model_validate_json(message)
        except ValueError as error:
            raise parse_error_response(self._url, 101, b"") from error
        response.dropped += dropped_result_count
        return FrameResult(response)

    def __iter__(self) -> Iterator[FrameResult]:
        """Yield results until `close` is called. Any other end of the stream raises, as in `receive`."""
        try:
            while True:
                yield self.receive()
        except UnreachableError:
            if not self._is_closed:
                raise

    def close(self) -> None:
        """Close the connection, within about a second even if the server does not respond."""
        self._is_closed = True
        with self._limit_write(monotonic() + _CLOSE_TIMEOUT_S):
            self._resources.close()
        self._reader.join(_CLOSE_TIMEOUT_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_messages(self) -> None:
        """Drain the socket continuously, because results would otherwise become stale in its buffers."""
        try:
            while True:
                self._latest_message.put(self._connection.recv())
        except ConnectionClosed as reason:
            self._close_reason = reason
            self._latest_message.close()

    @contextmanager
    def _limit_write(self, deadline_s: float) -> Iterator[None]:
        self._write_deadlines_s.append(deadline_s)
        try:
            yield
        finally:
            self._write_deadlines_s.remove(deadline_s)

    def _enforce_write_deadlines(self) -> None:
        """Interrupt an overdue write. `websockets` has no send timeout, and a blocked send also blocks its pings."""
        while self._reader.is_alive():
            self._reader.join(_WATCHDOG_INTERVAL_S)
            if monotonic() > min(self._write_deadlines_s.copy(), default=math.inf):
                with suppress(OSError):
                    self._connection.socket.shutdown(socket.SHUT_RDWR)

    def _create_disconnect_error(self, reason: ConnectionClosed) -> ClearpaneError:
        if reason.rcvd and reason.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
            return TooLargeError("a frame exceeded the server's message limit, which closed the stream")
        return UnreachableError(f"the stream to {self._url} has ended ({reason}): open a new one")
