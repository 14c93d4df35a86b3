"""`WS /stream`: processes the latest frame of each connection, and drops older ones.

A stream has one job at a time, and queues the next only after the previous response is sent. Streams are therefore
served round-robin, and a slow reader holds at most one buffered frame.
"""

import asyncio
import base64
import itertools
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

from clearpane.obstacles import GlassMemory, Pose, TrackedFrame
from clearpane.protocol.messages import MAX_MESSAGE_HEADER, ErrorResponse, StreamRequest, StreamResponse
from clearpane.protocol.outputs import JSON_OUTPUTS
from clearpane.results.camera import parse_camera
from clearpane.results.errors import BadFormError, DeadlineError, InferenceError, OverloadedError
from clearpane.results.obstacles import Obstacles
from clearpane.results.timing import round_timings, time_stage
from clearpane.scheduling.job import Job
from clearpane.scheduling.latest_frame import LatestFrameBuffer
from clearpane.server.logs import log_event
from clearpane.server.query import StreamQuery
from clearpane.server.request_context import convert_to_client_error
from clearpane.server.service import Service

SUBPROTOCOL = "clearpane"

_INTERNAL_ERROR_CLOSE_CODE = 1011  # a close code of RFC 6455


async def serve_stream(service: Service, socket: WebSocket, query: StreamQuery) -> None:
    """Accept `socket` and serve it until it closes.

    Raises:
        ClearpaneError: `query` names an unknown model or size, or `max_streams` streams are open.
    """
    connection = _StreamConnection(service, socket, query)
    if service.open_streams >= service.settings.max_streams:
        raise OverloadedError(f"{service.open_streams} streams are open: close one, or raise --max-streams")
    service.open_streams += 1
    try:
        with service.metrics.streams.track_inprogress():
            await socket.accept(
                SUBPROTOCOL if SUBPROTOCOL in socket.scope.get("subprotocols", []) else None,
                [(MAX_MESSAGE_HEADER.encode(), b"%d" % service.max_message_bytes)],
            )
            await connection.serve()
    finally:
        service.open_streams -= 1


@dataclass(frozen=True)
class _ReceivedFrame:
    index: int
    message: bytes | None
    """None for a text message."""
    received_at_s: float


class _StreamConnection:
    def __init__(self, service: Service, socket: WebSocket, query: StreamQuery) -> None:
        self._service, self._socket, self._query = service, socket, query
        # The model is selected again for each frame, so that a stream follows a reload and keeps no old model alive.
        self._identity = socket.scope["request_context"].model = service.models.select_model(query).identity
        self._request_id = socket.scope["request_context"].request_id
        self._latest_frame: LatestFrameBuffer[_ReceivedFrame] = LatestFrameBuffer()
        self._frame_received = asyncio.Event()
        self._memory = GlassMemory()

    async def serve(self) -> None:
        tasks = [asyncio.create_task(self._receive_frames()), asyncio.create_task(self._send_responses())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(WebSocketDisconnect):
                done.pop().result()
        finally:
            for task in tasks:
                task.cancel()

    async def _receive_frames(self) -> None:
        for index in itertools.count():
            message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                return
            if self._latest_frame.put(_ReceivedFrame(index, message.get("bytes"), monotonic())):
                self._service.metrics.count_dropped_frame()
            self._frame_received.set()

    async def _send_responses(self) -> None:
        while True:
            while not self._latest_frame.has_frame:
                self._frame_received.clear()
                await self._frame_received.wait()
            job = Job(self._process_frame, deadline_s=monotonic() + self._service.settings.timeout_s)
            try:
                response = await self._service.run_job(job, asyncio.Future)  # a disconnect cancels this task
            except DeadlineError as error:
                await self._socket.close(_INTERNAL_ERROR_CLOSE_CODE, str(error))
                return
            self._record_frame(response)
            await self._socket.send_text(response.model_dump_json(exclude_unset=True))

    def _process_frame(self, job: Job) -> StreamResponse:
        """Process the frame that is the latest when a worker starts `job`."""
        frame = self._latest_frame.take()
        assert frame, "only this stream's single job empties the buffer"
        job.timings_ms["queue"] = (monotonic() - frame.received_at_s) * 1000
        job.deadline_s = min(job.deadline_s, self._service.compute_deadline_s(self._query, frame.received_at_s))
        fields: dict[str, Any] = {"id": frame.index}
        request = None
        try:
            if frame.message is None:
                raise BadFormError("a frame is a binary message: send the image file's bytes, not text")
            request = StreamRequest.unpack(frame.message, frame.index)
            fields["id"] = request.id
            handler, self._identity = self._service.models.select_model(self._query)
            content, unusable_fraction, obstacles = handler.handle_frame(self._query, request, job)
            job.check_deadline()
            is_json = self._query.output in JSON_OUTPUTS
            fields["result"] = json.loads(content) if is_json else base64.b64encode(content).decode()
            fields["unusable_fraction"] = unusable_fraction
            if obstacles and request.pose is not None:
                with time_stage(job.timings_ms, "geometry"):
                    fields["obstacles"], fields["scan"] = self._track_obstacles(obstacles, request, Pose(*request.pose))
            elif obstacles:
                fields["obstacles"] = obstacles
        except Exception as error:
            if request is not None:
                self._memory.mark_camera_failed(request.camera_id)
            fields = {"id": StreamRequest.read_id(frame.message or b"", frame.index)}
            fields["error"] = ErrorResponse.from_error(convert_to_client_error(error, self._request_id))
        timings_ms = round_timings(job.timings_ms | {"total": (monotonic() - frame.received_at_s) * 1000})
        return StreamResponse(
            **fields, model=self._identity.text, dropped=self._latest_frame.dropped_count, timings_ms=timings_ms
        )

    def _track_obstacles(self, obstacles: Obstacles, request: StreamRequest, pose: Pose) -> TrackedFrame:
        assert request.camera is not None
        assert request.stamp_s is not None
        camera = parse_camera(request.camera)
        return self._memory.track_obstacles(obstacles, camera, pose, request.stamp_s, camera_id=request.camera_id)

    def _record_frame(self, response: StreamResponse) -> None:
        code = response.error.code if response.error else None
        self._service.metrics.count_frame(self._identity.version, response.timings_ms, code)
        log_event(
            logging.ERROR if code == InferenceError.code else logging.DEBUG,
            response.error.detail if response.error else "ok",
            request_id=self._request_id,
            frame_id=response.id,
            model=response.model,
            code=code,
            timings_ms=response.timings_ms,
        )
