import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from clearpane import Client
from testing.images import (
    CAMERA,
    compute_iou,
    decode_pixels,
    encode_image,
    make_door_frame,
    make_test_image,
    make_test_labels,
)
from testing.servers import start_server, wait_until

IMAGE = encode_image(make_test_image())


def post_segment(server, query="", **request):
    return server.http.post(f"/segment?{query}", **(request or {"content": IMAGE}))


def test_segment_by_default_returns_a_grayscale_mask(server):
    response = post_segment(server)
    mask = Image.open(io.BytesIO(response.content))
    assert (response.headers["content-type"], mask.mode, set(np.unique(mask))) == ("image/png", "L", {0, 255})
    assert compute_iou(np.asarray(mask), make_test_labels()) > 0.95


@pytest.mark.parametrize(("output", "mode"), [("labels", "P"), ("probability", "L"), ("boundary", "L")])
def test_png_output_equals_the_in_process_result(server, segmenter, output, mode):
    image = Image.open(io.BytesIO(post_segment(server, f"output={output}").content))
    assert image.mode == mode
    assert np.array_equal(image, getattr(segmenter.segment(IMAGE), output))


def test_overlay_changes_only_the_pane_pixels(server):
    overlay = decode_pixels(
        post_segment(
            server, "output=overlay", content=encode_image(make_test_image(1600, 1200), "JPEG", quality=95)
        ).content
    )
    changed = np.abs(overlay.astype(int) - make_test_image(1600, 1200)).max(axis=2) > 20
    assert compute_iou(changed, make_test_labels(1600, 1200)) > 0.9


def test_json_output_contains_every_png_output(server):
    response = post_segment(server, "output=json&refine=true").json()
    assert (response["width"], response["height"], response["model"]) == (640, 480, "toy")
    assert [region["class"] for region in response["regions"]] == ["glass", "mirror"]
    assert set(response["regions"][0]) == {"class", "confidence", "area", "box", "outline"}
    assert set(response["timings_ms"]) == {"queue", "decode", "infer", "refine", "encode"}
    for output in ("mask", "labels", "probability", "boundary"):
        assert base64.b64decode(response[output]) == post_segment(server, f"output={output}&refine=true").content


def test_threshold_size_and_model_parameters_change_the_mask(server, segmenter):
    def get_mask(query):
        return decode_pixels(post_segment(server, query).content) > 0

    assert get_mask("threshold=0.1").sum() > get_mask("").sum() > get_mask("threshold=0.9").sum()
    assert np.array_equal(get_mask('model=strict "é"'), get_mask("threshold=0.9"))
    assert np.array_equal(get_mask("size=small"), segmenter.segment(IMAGE, size="small").mask)


@pytest.mark.parametrize(
    "content_type",
    ["application/x-www-form-urlencoded", "application/json", "multipart/form-data", "multipart/form-data; boundary=x"],
)
def test_raw_body_with_any_content_type_is_accepted(server, content_type):
    assert (
        post_segment(server, content=IMAGE, headers={"content-type": content_type}).content
        == post_segment(server).content
    )


def test_form_and_chunked_bodies_give_the_same_mask(server):
    large = encode_image(make_test_image(1200, 900), "BMP")
    expected = post_segment(server, content=large).content
    assert post_segment(server, files={"anything": ("tür.jpg", large, "text/plain")}).content == expected
    assert post_segment(server, content=iter([large[:999], large[999:]])).content == expected


def test_form_without_exactly_one_complete_file_is_rejected(server):
    assert post_segment(server, files={"a": IMAGE, "b": IMAGE}).status_code == 422
    assert "query" in post_segment(server, files={"a": IMAGE}, data={"output": "json"}).json()["detail"]
    assert post_segment(server, files={str(number): b"x" for number in range(500)}).status_code == 422
    form = server.http.build_request("POST", "/", files={"a": IMAGE})
    for body in (form.read()[:-9], form.read().replace(b"\r\n", b"\n", 1)):
        response = post_segment(server, content=body, headers={"content-type": form.headers["content-type"]})
        assert (response.status_code, response.json()["code"]) == (400, "bad_form")


@pytest.mark.parametrize(
    "query",
    ["treshold=0.5", "threshold=50", "threshold=0", "threshold=nan", "threshold=", "output=gif", "refine=maybe",
     "size=huge", "timeout_ms=-1", "size=small&size=default"],
)  # fmt: skip
def test_invalid_query_gets_422_naming_the_parameter(server, query):
    response = post_segment(server, query)
    assert (response.status_code, response.json()["code"]) == (422, "bad_parameter")
    assert query.split("=")[0] in response.json()["detail"]


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("POST", "/segment?model=x", 404, "unknown_model"),
        ("GET", "/x", 404, "no_route"),
        ("GET", "/segment", 405, "no_route"),
    ],
)
def test_routing_errors_are_json_with_a_code(server, method, path, status, code):
    response = server.http.request(method, path)
    assert (response.status_code, set(response.json()), response.json()["code"]) == (status, {"detail", "code"}, code)


def test_every_response_has_timings_and_a_unique_id(server):
    responses = [
        post_segment(server),
        post_segment(server, content=b"x"),
        server.http.get("/healthz"),
        server.http.get("/x"),
    ]
    for response in responses:
        stages = dict(each.split(";dur=") for each in response.headers["server-timing"].split(", "))
        assert list(stages) == ["queue", "decode", "infer", "refine", "encode", "total"]
        assert sum(map(float, stages.values())) <= 2 * float(stages["total"]) + 0.05
    assert len({response.headers["x-request-id"] for response in responses}) == 4


def test_client_request_id_is_kept_only_if_valid(server):
    assert server.http.get("/healthz", headers={"x-request-id": "cam-1.42"}).headers["x-request-id"] == "cam-1.42"
    assert "<" not in server.http.get("/healthz", headers={"x-request-id": "<b>"}).headers["x-request-id"]


def test_concurrent_clients_get_their_own_masks(server):
    def compute_shifted_iou(shift):
        mask = decode_pixels(
            post_segment(server, content=encode_image(np.roll(make_test_image(320, 240), shift, 1), "BMP")).content
        )
        return compute_iou(mask, np.roll(make_test_labels(320, 240), shift, 1))

    with ThreadPoolExecutor(3) as pool:
        assert min(pool.map(compute_shifted_iou, range(0, 320, 12))) > 0.9


def test_informational_routes_return_their_content(server):
    first, second = server.http.get("/models").json()
    assert (first["name"], first["default"], first["device"], first["precision"]) == ("toy", True, "cpu", "fp32")
    assert not second["default"]
    assert server.http.get("/readyz").json() == {"status": "ready"}
    assert "openapi.json" in server.http.get("/docs").text
    assert server.http.get("/").headers["content-type"].startswith("text/html")


def test_metrics_count_requests_under_bounded_labels(toy_model):
    with start_server(toy_model) as server:
        post_segment(server), post_segment(server, content=b"x"), server.http.get("/secret-path")
        text = wait_until(lambda: (text := server.http.get("/metrics").text).count('route="other"') and text)
        assert server.get_metric("requests_total", route="/segment", status="200", model="toy") == 1
        assert server.get_metric("requests_total", route="/segment", status="400", model="toy") == 1
        assert server.get_metric("requests_total", route="other", model="") == 1
        assert server.get_metric("errors_total", code="bad_image") == 1
        assert server.get_metric("request_duration_seconds_count", route="/segment") == 1
        assert server.get_metric("stage_duration_seconds_count", stage="infer") == 1
        assert server.get_metric("queue_depth") == 0
        assert server.get_metric("model_info", model="toy", device="cpu", precision="fp32", requested_device="cpu") == 1
    assert "secret-path" not in text


def post_obstacles(server, query="", **changes):
    parts = {"image": encode_image(make_door_frame()[0]), "camera": json.dumps(CAMERA)} | changes
    return server.http.post(
        f"/obstacles?{query}", files={name: data for name, data in parts.items() if data is not None}
    )


def test_obstacles_with_and_without_depth_ranges_a_door(server):
    for depth, method in [(None, "floor"), (encode_image(make_door_frame()[1]), "depth")]:
        response = post_obstacles(server, depth=depth)
        (pane,) = response.json()["panes"]
        assert (pane["class"], pane["method"]) == ("glass", method)
        assert pane["range_m"] <= 2 <= pane["at_most_m"] < 2.2
        assert pane["range_m"] > (1.9 if depth else 0.45)  # the toy model has no floor output
        assert {"glass", "clear"} <= set(response.json()["scan"]["states"])
        assert "geometry" in response.headers["server-timing"]


def test_obstacles_with_lidar_ranges_a_door_at_the_wall_around_it(server):
    angles = np.radians(np.arange(-40, 40, 0.5))
    ranges_m = np.where(np.abs(angles) < 0.18, None, 2 / np.cos(angles)).tolist()
    lidar = json.dumps({"angle_min": angles[0], "angle_increment": np.radians(0.5), "ranges": ranges_m})
    (pane,) = post_obstacles(server, lidar=lidar).json()["panes"]
    assert (pane["method"], pane["range_m"]) == ("lidar", pytest.approx(2, rel=0.03))
    ros_scan = json.loads(lidar) | {
        "ranges": [np.inf if each is None else each for each in ranges_m],
        "range_max": np.inf,
    }
    with Client(server.url) as client:
        assert client.obstacles(make_door_frame()[0], CAMERA, lidar=ros_scan).panes[0].range_m == pane["range_m"]


def test_obstacles_accepts_camera_as_field_or_file_with_bom(server):
    expected = post_obstacles(server).json()["scan"]
    field = server.http.post(
        "/obstacles", files={"image": encode_image(make_door_frame()[0])}, data={"camera": json.dumps(CAMERA)}
    )
    assert field.json()["scan"] == expected
    assert post_obstacles(server, camera=json.dumps(CAMERA, indent=1).encode("utf-8-sig")).json()["scan"] == expected


def test_obstacles_with_empty_depth_part_equals_no_depth(server):
    assert post_obstacles(server, depth=b"").json()["scan"] == post_obstacles(server).json()["scan"]


def test_obstacles_reads_settings_from_the_query(server):
    assert post_obstacles(server, "rail_height_m=0.2").json()["panes"][0]["range_m"] == pytest.approx(1.5, rel=0.06)


def test_obstacles_with_depth_output_returns_repaired_depth(server):
    depth_mm = make_door_frame()[1]
    repaired_mm = decode_pixels(post_obstacles(server, "output=depth", depth=encode_image(depth_mm)).content)
    assert repaired_mm[200, 320] == pytest.approx(2000, rel=0.03)
    assert np.array_equal(repaired_mm[:, :200], depth_mm[:, :200])


@pytest.mark.parametrize(
    ("query", "changes", "code", "expected_text"),
    [
        ("", {"camera": None}, "bad_parameter", "camera"),
        ("", {"dpeth": b"x"}, "bad_parameter", "dpeth"),
        ("", {"camera": json.dumps(CAMERA | {"fx": -1})}, "bad_camera", "fx"),
        ("", {"image": encode_image(make_test_image(640, 360))}, "bad_camera", "aspect"),
        ("", {"depth": encode_image(np.ones((240, 320), np.uint16))}, "bad_depth", "320×240"),
        ("", {"depth": IMAGE}, "bad_depth", "16-bit"),
        ("", {"lidar": b"{}"}, "bad_parameter", "lidar.angle_min"),
        ("output=depth", {}, "bad_depth", "depth"),
        ("", {"image": encode_image(make_test_image() * 0)}, "blind_frame", "too dark"),
        ("robot_height_m=0", {}, "bad_parameter", "robot_height_m"),
    ],
)
def test_obstacles_with_invalid_input_gets_422_naming_the_field(server, query, changes, code, expected_text):
    response = post_obstacles(server, query, **changes)
    assert (response.status_code, response.json()["code"]) == (422, code)
    assert expected_text in response.json()["detail"]
