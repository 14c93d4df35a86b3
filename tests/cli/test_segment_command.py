import base64
import json
import sys
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from clearpane.cli import main
from clearpane.io.output_directory import MANIFEST_NAME
from clearpane.io.video import VideoReader, write_video
from testing.datasets import write_files
from testing.images import compute_iou, decode_pixels, encode_image, make_test_image, make_test_labels

JPEG = encode_image(make_test_image(160, 120), "JPEG")


@pytest.fixture
def run_segment(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["segment", "--model", str(toy_model), *arguments])


def list_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != MANIFEST_NAME)


def make_frames(count):
    return [np.roll(make_test_image(160, 120), 4 * index, axis=1) for index in range(count)]


def test_directory_run_lists_failures_and_continues(run_segment, tmp_path):
    good = {f"in/{index}.JPG": encode_image(frame, "JPEG") for index, frame in enumerate(make_frames(8))}
    write_files(tmp_path, good | {"in/3-cut.jpg": JPEG[:400], "in/notes.txt": b"x", "in/._0.JPG": b"x"})
    result = run_segment("in", "missing.jpg", "-o", "out")
    assert result.exit_code == 1
    for message in ("3-cut.jpg: the image is cut off", "missing.jpg: No such file", "2 of 10 files failed"):
        assert message in result.output
    assert list_names(tmp_path / "out") == [f"{index}.png" for index in range(8)]
    for index in range(8):
        mask = decode_pixels((tmp_path / f"out/{index}.png").read_bytes())
        assert compute_iou(mask, np.roll(make_test_labels(160, 120), 4 * index, axis=1)) > 0.93


def test_output_file_equals_server_response(run_segment, tmp_path, server):
    write_files(tmp_path, {"my.door.jpg": JPEG})
    for output in ("mask", "labels", "probability", "boundary", "overlay"):  # each replaces the last
        assert (
            run_segment("my.door.jpg", "-o", "a/b", "--output", output, "--refine", "--threshold", "0.7").exit_code == 0
        )
        expected = server.http.post(f"/segment?output={output}&refine=true&threshold=0.7", content=JPEG).content
        assert (tmp_path / "a/b/my.door.png").read_bytes() == expected
    run_segment("my.door.jpg", "-o", "a/b", "--output", "json")
    assert json.loads((tmp_path / "a/b/my.door.json").read_text())["regions"][0]["class"] == "glass"


def test_inputs_with_same_stem_keep_whole_names(run_segment, tmp_path):
    write_files(tmp_path, {"in/a.jpg": JPEG, "in/A.png": JPEG, "in/b.jpg": JPEG})
    assert run_segment("in", "in/../in/b.jpg", "-o", "out").exit_code == 0
    assert list_names(tmp_path / "out") == ["A.png.png", "a.jpg.png", "b.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in/a.png -o in --overwrite", "is an input"),
        ("in -o link", "is an input"),
        ("b/a.jpg -o b", "pass --overwrite"),
        ("alias/a.png -o in --overwrite", "is an input"),
        ("in b -o out", "would both be written"),
        (". -o out", "holds no image"),
        ("in -o out --size huge", "no size"),
        ("in x.mp4 -o out --output mask", "only an overlay"),
    ],
)
def test_conflicting_or_invalid_run_writes_nothing(run_segment, tmp_path, arguments, cause):
    write_files(tmp_path, {"in/a.png": JPEG, "b/a.jpg": JPEG, "b/a.png": JPEG})
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "alias").mkdir()
    (tmp_path / "alias/a.png").symlink_to("../in/a.png")
    before = sorted(tmp_path.rglob("*"))
    result = run_segment(*arguments.split())
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert cause in result.output
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "in/a.png").read_bytes() == (tmp_path / "b/a.png").read_bytes() == JPEG


def test_overwrite_replaces_symlink_and_not_its_target(run_segment, tmp_path):
    write_files(tmp_path, {"in/a.png": JPEG, "out/other": b""})
    (tmp_path / "out/a.png").symlink_to("../in/a.png")
    assert run_segment("in", "-o", "out").exit_code == 1
    assert run_segment("in", "-o", "out", "--overwrite").exit_code == 0
    assert (tmp_path / "in/a.png").read_bytes() == JPEG


def test_video_gives_overlay_for_each_frame(run_segment, tmp_path):
    write_video(tmp_path / "walk %d.MOV", make_frames(12), 12.5)
    assert run_segment("walk %d.MOV", "-o", "out").exit_code == 0
    with closing(VideoReader(tmp_path / "out/walk %d.mp4")) as video:
        assert (video.fps, video.frame_count) == (12.5, 12)
        for index, (overlay, frame) in enumerate(zip(video, make_frames(12), strict=True)):
            greener = overlay[..., 1].astype(int) - frame[..., 1] > 30  # as the tint of glass makes it
            assert compute_iou(greener, np.roll(make_test_labels(160, 120) == 1, 4 * index, axis=1)) > 0.8


def test_truncated_video_fails_and_leaves_no_file(run_segment, tmp_path):
    write_video(tmp_path / "whole.avi", make_frames(40), 10)
    whole = (tmp_path / "whole.avi").read_bytes()
    write_files(tmp_path, {"in/cut.avi": whole[: len(whole) // 2], "in/text.mp4": b"text", "in/ok.jpg": JPEG})
    result = run_segment("in", "-o", "out")
    assert "cut.avi: the video is cut off" in result.output
    assert "text.mp4: not a video" in result.output
    assert (result.exit_code, list_names(tmp_path / "out")) == (1, ["ok.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such file names")
def test_non_utf8_file_names_are_processed(run_segment, tmp_path):
    write_files(tmp_path, {"in/\udce9.jpg": JPEG})
    write_video(tmp_path / "in/\udce9.mp4", make_frames(2), 10)
    assert run_segment("in", "-o", "out").exit_code == 0
    assert list_names(tmp_path / "out") == ["\udce9.mp4", "\udce9.png"]


@pytest.mark.parametrize("is_edited_output", [False, True])
def test_user_file_is_replaced_only_with_overwrite(run_segment, tmp_path, is_edited_output):
    write_files(tmp_path, {"images/a.jpg": JPEG, "images/b.jpg": JPEG})
    if is_edited_output:
        assert run_segment("images/b.jpg", "-o", "masks").exit_code == 0
    write_files(tmp_path, {"masks/b.png": b"corrected"})

    result = run_segment("images", "-o", "masks")

    assert (result.exit_code, list_names(tmp_path / "masks")) == (1, ["b.png"])
    assert "b.png was not written by clearpane, or was edited since" in result.stderr
    assert (tmp_path / "masks/b.png").read_bytes() == b"corrected"
    assert run_segment("images", "-o", "masks", "--overwrite").exit_code == 0
    assert decode_pixels((tmp_path / "masks/b.png").read_bytes()).shape == (120, 160)


@pytest.mark.parametrize("arguments", ["in -o out", "in -o in", "in/a.jpg -o in"])
def test_repeated_command_succeeds_and_writes_same_files(run_segment, tmp_path, arguments):
    write_files(tmp_path, {"in/a.jpg": JPEG})
    write_video(tmp_path / "in/b.avi", make_frames(2), 10)
    assert run_segment(*arguments.split()).exit_code == 0
    paths = sorted(tmp_path.rglob("*"))
    assert run_segment(*arguments.split()).exit_code == 0
    assert sorted(tmp_path.rglob("*")) == paths


def test_directory_run_reads_every_video_suffix_and_lists_skipped_entries(run_segment, tmp_path):
    write_files(tmp_path, {"in/notes.txt": "x", "in/corridor/a.jpg": JPEG, "in/lobby/b.jpg": JPEG})
    for name in ("c.MTS", "d.ts", "e.3gp"):
        write_video(tmp_path / "in" / name, make_frames(3), 10)
    result = run_segment("in", "in/lobby", "-o", "out")
    assert list_names(tmp_path / "out") == ["b.png", "c.mp4", "d.mp4", "e.mp4"]
    assert [line for line in result.stderr.splitlines() if "Skipped" in line] == [
        "Skipped in/corridor: subdirectory",
        "Skipped in/notes.txt: not an image or video suffix",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file names")
@pytest.mark.parametrize(
    "files", [{".jpg": JPEG}, {".jpg": b"x"}, {".jpg": JPEG, ".txt": "x"}, {".mp4": b"x"}, {"/a": "x"}]
)
def test_control_characters_in_file_names_are_escaped(run_segment, tmp_path, files):
    name = "a\nb\x1b]0;c\x07\x9b"
    write_files(tmp_path, {f"{name}/{name}{suffix}": content for suffix, content in files.items()})
    output = run_segment(name, "-o", "out").output
    assert r"a\nb\x1b]0;c\x07\x9b" in output
    assert not any(text in output for text in ("a\nb", "\x1b]", "\x07", "\x9b"))


def test_flags_without_effect_on_output_format_print_warning(run_segment, tmp_path):
    write_files(tmp_path, {"a.jpg": JPEG})
    result = run_segment("a.jpg", "-o", "out", "--output", "boundary", "--threshold", "0.2", "--refine")
    assert "--threshold has no effect" in result.stderr
    assert "--refine has no effect" in result.stderr


def test_blind_image_fails_and_partly_unusable_image_warns(run_segment, tmp_path):
    covered = make_test_image()
    covered[:, :340] = 10
    write_files(tmp_path, {"in/black.png": covered * 0, "in/covered.png": covered})
    write_video(tmp_path / "in" / "clip.mp4", [covered * 0, covered], 10)
    result = run_segment("in", "-o", "out")
    assert result.exit_code == 1
    assert "clip.mp4: blind frames 0\n" in result.stderr
    assert "clip.mp4: warning: up to 50% of a frame is unusable" in result.stderr
    assert "black.png: the frame is too dark" in result.stderr
    assert "covered.png: warning: 50% of the image is unusable" in result.stderr
    assert [path.name for path in (tmp_path / "out").glob("*.png")] == ["covered.png"]


def test_video_with_json_output_writes_a_line_per_frame(run_segment, tmp_path):
    frames = make_frames(5)
    frames[2] = frames[2] * 0
    write_video(tmp_path / "clip.mp4", frames, 10)
    write_files(tmp_path, {"a.jpg": JPEG})
    assert run_segment("clip.mp4", "a.jpg", "-o", "out", "--output", "json").exit_code == 0
    assert list_names(tmp_path / "out") == ["a.json", "clip.jsonl"]
    lines = [json.loads(line) for line in (tmp_path / "out/clip.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["stamp_s"]) for line in lines] == [(index, index / 10) for index in range(5)]
    blind_line = lines.pop(2)
    assert (blind_line["code"], "regions" in blind_line) == ("blind_frame", False)
    image_fields = json.loads((tmp_path / "out/a.json").read_text())
    for line in lines:
        assert line.keys() ^ image_fields.keys() == {"frame", "stamp_s", "probability", "boundary"}
        assert line["regions"][0].keys() == image_fields["regions"][0].keys()
        expected = np.roll(make_test_labels(160, 120), 4 * line["frame"], axis=1)
        assert compute_iou(decode_pixels(base64.b64decode(line["mask"])), expected) > 0.9
