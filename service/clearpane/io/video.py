"""Reads and writes video files with PyAV."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from clearpane.results.errors import BadImageError

_DEFAULT_FPS = 30.0
_DURATION_TOLERANCE_S = 1.0
_MPEG4_MAX_TIME_BASE_DENOMINATOR = 65_535


class VideoReader:
    """Iterates over RGB frames as a player shows them: with the edit list, display matrix and pixel aspect applied.

    Args:
        path: A video file in any format that FFmpeg reads.

    Attributes:
        fps: The mean frame rate.
        frame_count: An estimate from the declared duration, or 0 if the file has none.

    Raises:
        BadImageError: The file is not a video. Iteration raises it if the file is truncated or corrupt.
        OSError: The file cannot be opened.
    """

    def __init__(self, path: Path) -> None:
        self._file_size = path.stat().st_size
        try:
            self._container = av.open(_make_file_url(path))
        except av.FFmpegError as error:
            if isinstance(error, PermissionError):
                raise
            raise BadImageError(f"not a video, or it is cut off or damaged ({error.strerror})") from None
        streams = [s for s in self._container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            self.close()
            raise BadImageError("not a video: the file has no video stream")
        self._stream = streams[0]
        self._duration_s = (self._container.duration or 0) / av.time_base
        # A raw stream has no timestamps, so its average rate is only the demuxer's default.
        rates = [self._stream.average_rate, self._stream.guessed_rate][:: 1 if self._duration_s else -1]
        self.fps = next((float(rate) for rate in rates if rate and 0.01 <= float(rate) <= 600), _DEFAULT_FPS)
        self.frame_count = round(self._duration_s * self.fps)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (pixels for _, pixels in self.read_stamped_frames())

    def read_stamped_frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each frame with its presentation time in seconds since the first. Without timestamps, `fps` sets it."""
        frame_count, display_matrix = 0, np.eye(3, dtype=np.int32)
        start_s: float | None = None
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        try:
            for frame in self._decode_frames():
                if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
                    display_matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
                pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * pixel_aspect), height=frame.height)
                start_s = start_s if frame_count else frame.time
                stamp_s = frame_count / self.fps
                if self._duration_s and start_s is not None and frame.time is not None:
                    stamp_s = frame.time - start_s
                yield stamp_s, _apply_display_matrix(pixels, display_matrix)
                frame_count += 1
            if not frame_count:
                raise EOFError("no frame can be decoded")
        except (av.FFmpegError, EOFError) as error:
            cause = getattr(error, "strerror", None) or error
            raise BadImageError(f"the video is cut off or damaged after {frame_count} frames: {cause}") from None

    def close(self) -> None:
        """Close the file."""
        self._container.close()

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Raise `EOFError` for the kinds of truncation that FFmpeg reports as a normal end of stream."""
        if any(entry.pos + entry.size > self._file_size for entry in self._stream.index_entries):
            raise EOFError(f"its index points past the end of the file ({self._file_size} bytes)")
        end_s, has_keyframe = 0.0, False
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                end_s = max(end_s, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream_index != self._stream.index:
                continue
            has_keyframe |= packet.is_keyframe
            if packet.is_corrupt and has_keyframe:
                raise EOFError("a packet is incomplete")
            try:
                yield from self._stream.decode(packet)
            except av.InvalidDataError:
                if has_keyframe:  # a capture of a live stream may start between keyframes
                    raise
        if "matroska" in self._container.format.name and end_s < self._duration_s - _DURATION_TOLERANCE_S:
            raise EOFError(f"it ends at {end_s:.1f} s of {self._duration_s:.1f} s")


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Encode `frames` as MPEG-4 Part 2 at a constant frame rate.

    Args:
        path: The output file. Its suffix selects the container.
        frames: H×W×3 uint8 RGB arrays. All are scaled to the size of the first.
        fps: The frame rate.

    Raises:
        OSError: The file cannot be written, or the encoder rejects the frame size.
    """
    rate = 1 / Fraction(1 / fps).limit_denominator(_MPEG4_MAX_TIME_BASE_DENOMINATOR)
    try:
        with av.open(_make_file_url(path), "w") as container:
            stream = container.add_stream("mpeg4", rate, options={"qmin": "3", "qmax": "3"})  # constant quality
            for index, pixels in enumerate(frames):
                if not index:
                    stream.cctx.height, stream.cctx.width = pixels.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise OSError(f"cannot write a video in {path.parent}: {error.strerror}") from None


def _make_file_url(path: Path) -> str:
    """The scheme keeps FFmpeg from reading a name as a URL, and from following a playlist to the network."""
    return f"file:{path.absolute()}"


def _apply_display_matrix(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the nearest rotation by a multiple of 90° and any mirroring. The matrix maps row vectors (x, y, 1)."""
    (x_scale, x_to_y), (y_to_x, y_scale) = matrix[:2, :2].tolist()
    if abs(x_to_y) > abs(x_scale):
        pixels, x_scale, y_scale = pixels.swapaxes(0, 1), y_to_x, x_to_y
    return np.ascontiguousarray(pixels[:: int(math.copysign(1, y_scale)), :: int(math.copysign(1, x_scale))])
