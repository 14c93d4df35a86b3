from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest

from clearpane.io.video import VideoReader, write_video
from clearpane.results.errors import BadImageError
from testing.images import make_test_image

FRAME = make_test_image(160, 120)


def encode_h264(path, frame_count=3, *, matrix=None, pixel_aspect=None, first_pts=0, options=None):
    """Write frames that shift right by 4 px each, at 10 frames per second."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 10, width=160, height=120)
        if matrix:
            a, b, c, d = (value << 16 for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        if pixel_aspect:
            stream.cctx.sample_aspect_ratio = pixel_aspect
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(np.roll(FRAME, 4 * index, axis=1), format="rgb24")
            frame.pts = first_pts + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames(path):
    with closing(VideoReader(path)) as video:
        return list(video)


def compute_mean_error(frame, expected):
    return np.abs(frame.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), np.rot90(FRAME, -1)),
        ((0, -1, 1, 0), np.rot90(FRAME)),
        ((-1, 0, 0, -1), FRAME[::-1, ::-1]),
        ((-1, 0, 0, 1), FRAME[:, ::-1]),
        ((1, 0, 0, -1), FRAME[::-1]),
        ((0, 1, 1, 0), FRAME.swapaxes(0, 1)),
        ((0, -1, -1, 0), FRAME.swapaxes(0, 1)[::-1, ::-1]),
    ],
)
def test_display_matrix_rotates_and_mirrors_frames(tmp_path, matrix, expected):
    assert compute_mean_error(read_frames(encode_h264(tmp_path / "a.mp4", matrix=matrix))[0], expected) < 4


def test_non_square_pixels_are_scaled_to_display_width(tmp_path):
    frame = read_frames(encode_h264(tmp_path / "a.mp4", pixel_aspect=Fraction(3, 2)))[0]
    assert compute_mean_error(frame, make_test_image(240, 120)) < 4


def test_edit_list_hides_trimmed_frames(tmp_path):
    frames = read_frames(encode_h264(tmp_path / "a.mp4", 30, first_pts=-20))
    assert len(frames) == 10
    assert compute_mean_error(frames[0], np.roll(FRAME, 80, axis=1)) < 4


@pytest.mark.parametrize("suffix", ["mkv", "ts", "3gp", "h264", "flv", "avi"])
def test_container_gives_every_frame_and_frame_rate(tmp_path, suffix):
    with closing(VideoReader(encode_h264(tmp_path / f"a.{suffix}", 12))) as video:
        assert (video.fps, len(list(video))) == (10, 12)


@pytest.mark.parametrize(("suffix", "options"), [("mp4", {}), ("mp4", {"movflags": "faststart"}), ("mkv", {})])
def test_truncated_file_raises(tmp_path, suffix, options):
    path = encode_h264(tmp_path / f"a.{suffix}", 100, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadImageError, match="cut off or damaged"):
        read_frames(path)


@pytest.mark.parametrize("fps", [0.5, 30_000 / 1001, 120_000 / 1001])
def test_written_video_keeps_odd_size_and_frame_rate(tmp_path, fps):
    frame = make_test_image(161, 121)
    write_video(tmp_path / "a.mp4", [frame] * 4, fps)
    with closing(VideoReader(tmp_path / "a.mp4")) as video:
        assert video.fps == pytest.approx(fps, rel=1e-4)
        assert [compute_mean_error(decoded, frame) < 4 for decoded in video] == [True] * 4


def test_stamps_follow_a_variable_frame_rate_from_the_first_frame(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("libx264", 10, width=160, height=120)
        for pts in (20, 21, 27):
            frame = av.VideoFrame.from_ndarray(FRAME, format="rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with closing(VideoReader(tmp_path / "a.mkv")) as video:
        assert [stamp_s for stamp_s, _ in video.read_stamped_frames()] == pytest.approx([0, 0.1, 0.7])
