import base64
import json
import math
import time

import cv2
import httpx
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from clearpane import Client
from clearpane.obstacles import Pose
from clearpane.results.errors import BadParameterError
from testing.images import (
    compute_iou,
    decode_pixels,
    encode_image,
    make_incompressible_image,
    make_test_image,
    make_test_labels,
)
from testing.renderer import RenderedFrame, make_camera
from testing.scenes import make_head_on_scene
from testing.servers import TIMEOUT_S, start_server, wait_until

IMAGE = encode_image(make_test_image(160, 120))


def open_stream(server, query="", **options):
    return connect(f"{server.stream_url}?{query}", proxy=None, **options)


def receive_response(stream):
    return json.loads(stream.recv(TIMEOUT_S))


def count_frames(server, outcome):
    return server.get_metric("stream_frames_total", outcome=outcome)


def test_response_has_the_frame_index_or_the_client_id(server):
    with open_stream(server) as stream:
        for message, frame_id in [(IMAGE, 0), (b'{"id": "left-7"}\n' + IMAGE, "left-7"), (IMAGE, 2)]:
            stream.send(message)
            response = receive_response(stream)
            assert (response["id"], response["dropped"], "error" in response) == (frame_id, 0, False)
            assert compute_iou(decode_pixels(base64.b64decode(response["result"])), make_test_labels(160, 120)) > 0.9


@pytest.mark.parametrize(
    ("message", "code", "frame_id"),
    [
        (b'{"id": 9}\n' + IMAGE[:99], "bad_image", 9),
        (b"", "bad_image", 0),
        ("text", "bad_form", 0),
        (b'{"id": 9}' + bytes(9), "bad_form", 0),
        (b'{"di": 9}\n' + IMAGE, "bad_form", 0),
        (b'{"id": 9, "camera": {}, "depth_bytes": 999999}\n' + IMAGE, "bad_form", 9),
        (b'{"id": "left", "depth_bytes": -1}\n' + IMAGE, "bad_form", "left"),
        (b'{"id": 9, "depth_bytes": 1}\n' + IMAGE, "bad_form", 9),
        (b'{"id": [9]}\n' + IMAGE, "bad_form", 0),
        (b'{"id": 9, "camera": {"fx": 1}}\n' + IMAGE, "bad_camera", 9),
        (b'{"id": 9, "camera": {}, "pose": {"x_m": 0, "y_m": 0, "yaw_rad": 0}}\n' + IMAGE, "bad_form", 9),
        (b'{"id": 9, "camera": {}, "stamp_s": 1, "pose": {"x_m": NaN, "y_m": 0, "yaw_rad": 0}}\n', "bad_form", 9),
    ],
    ids=[
        "truncated",
        "empty",
        "text",
        "no newline",
        "unknown name",
        "long depth",
        "negative depth",
        "depth without camera",
        "invalid id",
        "camera",
        "pose without stamp",
        "NaN pose",
    ],
)
def test_invalid_frame_gets_an_error_with_its_id_and_the_stream_continues(server, message, code, frame_id):
    with open_stream(server, "output=json") as stream:
        stream.send(message)
        response = receive_response(stream)
        assert (response["id"], response["error"]["code"], "result" in response) == (frame_id, code, False)
        stream.send(IMAGE)
        assert receive_response(stream)["result"]["regions"][0]["class"] == "glass"


def test_expired_frame_gets_a_deadline_error_and_the_stream_continues(server):
    with open_stream(server, "timeout_ms=0.001") as stream:
        for _ in range(30):
            stream.send(IMAGE)
            assert receive_response(stream)["error"]["code"] == "deadline"


def test_flooding_stream_drops_old_frames_and_does_not_starve_another(toy_model, block_model):
    with start_server(toy_model) as server, open_stream(server) as flood, open_stream(server) as quiet:
        spy = block_model(server)
        flood.send(IMAGE)
        spy.wait_for_calls(1)
        for _ in range(30):
            flood.send(IMAGE)
        wait_until(lambda: count_frames(server, "dropped") == 29)
        quiet.send(encode_image(make_test_image(120, 160)))
        wait_until(lambda: server.service.scheduler.inference_queue_depth == 1)
        spy.release()
        first, last = receive_response(flood), receive_response(flood)
        assert (first["id"], last["id"], last["dropped"], receive_response(quiet)["dropped"]) == (0, 30, 29, 0)
        assert [batch.shape[1] for batch in spy.batches] == [252, 336, 252]


def test_stalled_reader_pauses_inference_and_still_gets_the_last_frame(toy_model):
    noise = encode_image(make_incompressible_image(1100, 825), "BMP")
    with start_server(toy_model) as server, open_stream(server, "output=overlay", max_queue=1, max_size=None) as stream:
        sent_count = 0
        while count_frames(server, "dropped") < 5:  # a response is 3 MB, so a few fill the socket's buffers
            answered_count = count_frames(server, "answered")
            stream.send(noise)
            sent_count += 1
            deadline_s = time.monotonic() + 0.3
            while count_frames(server, "answered") == answered_count and time.monotonic() < deadline_s:
                time.sleep(0.01)
            assert count_frames(server, "answered") < 30
        while (response := receive_response(stream))["id"] != sent_count - 1:
            assert "result" in response
        assert count_frames(server, "answered") + response["dropped"] == sent_count


def test_invalid_query_or_excess_stream_fails_the_handshake(toy_model):
    def get_handshake_error(query):
        with pytest.raises(InvalidStatus) as caught, open_stream(server, query):
            pass
        return caught.value.response.status_code, json.loads(caught.value.response.body)["code"]

    with start_server(toy_model, max_streams=1) as server:
        assert get_handshake_error("size=huge") == (422, "bad_parameter")
        with open_stream(server):
            assert get_handshake_error("") == (503, "overloaded")
        wait_until(lambda: server.get_metric("streams") == 0)
        with open_stream(server) as stream:
            stream.send(IMAGE)
            assert receive_response(stream)["id"] == 0


def render_door(camera, pose=None):
    """Return a door at 2 m, in which only the glass is blue, as the toy model requires."""
    frame = RenderedFrame(make_head_on_scene(2.0).faces, camera, pose)
    gray = frame.render_color()[..., 1:2]
    return np.where(frame.labels[..., None] > 0, gray // 3 + np.uint8([0, 0, 150]), gray), frame.render_depth_mm()


def test_frames_with_pose_are_tracked_for_each_connection(server):
    camera, turned = make_camera(width=320, pitch_deg=10), Pose(0, 0, math.pi)
    (door, door_depth), (hall, _) = render_door(camera), render_door(camera, turned)
    with Client(server.url) as client, client.stream() as stream, client.stream() as other_stream:
        stream.send(door, camera, door_depth, pose=Pose(0, 0, 0), stamp_s=5, camera_id="front")
        assert {pane.track_id for pane in stream.receive().obstacles.panes} == {1}
        stream.send(hall, camera)
        with pytest.raises(BadParameterError, match="pose=None"):
            _ = stream.receive().scan
        for each in (stream, other_stream):
            each.send(hall, camera, pose=turned, stamp_s=5.1, camera_id="front")
        assert stream.receive().scan.ranges[0] == pytest.approx(2, rel=0.06)
        assert other_stream.receive().scan.states[0] == "unknown"


def test_failed_frame_makes_its_cameras_sector_unknown(server):
    front, rear = make_camera(width=320, yaw_deg=0), make_camera(width=320, yaw_deg=180)
    hall, states = render_door(rear)[0], []
    with Client(server.url) as client, client.stream() as stream:
        for image, camera in [(hall, rear), (hall, front), (hall * 0, rear), (hall, front)]:
            stream.send(image, camera, pose=Pose(0, 0, 0), stamp_s=0, camera_id=str(camera.yaw_deg))
            result = stream.receive()
            states.append(result.error.code if result.error else result.scan.states[0])
    assert states == ["clear", "clear", "blind_frame", "unknown"]


def test_obstacles_route_undistorts_with_the_cameras_coefficients(server):
    camera, coefficients = make_camera(width=320, pitch_deg=10), [-0.4, 0.1, 0, 0, 0]
    rectified = render_door(camera)[0]
    pixels = np.float32(np.dstack(np.meshgrid(range(320), range(240)))).reshape(-1, 1, 2)
    table = cv2.undistortPoints(pixels, camera.matrix, np.array(coefficients), P=camera.matrix).reshape(240, 320, 2)
    raw = cv2.remap(rectified, table, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    def measure_width_rad(image, **fields):
        files = {"image": encode_image(image), "camera": json.dumps(camera.model_dump() | fields)}
        panes = httpx.post(f"{server.url}/obstacles", files=files, trust_env=False).json()["panes"]
        return np.ptp([pane["edges"]["bearings_rad"] for pane in panes])

    expected_rad = measure_width_rad(rectified)
    assert measure_width_rad(raw, distortion_coefficients=coefficients) == pytest.approx(expected_rad, rel=0.02)
    assert measure_width_rad(raw) < 0.96 * expected_rad
