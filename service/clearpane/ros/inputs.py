"""Converts image messages to arrays, and pairs color with depth."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from clearpane.io.image import decode_image
from clearpane.results.errors import BadDepthError, BadImageError, ClearpaneError
from clearpane.scheduling.latest_frame import LatestFrameBuffer

# The channel count and the conversion to RGB.
_COLOR_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_QUEUE_SIZE = 8  # per topic, for pairing


def get_stamp_s(message: Any) -> float:
    """Return the header stamp of `message` in seconds."""
    return message.header.stamp.sec + message.header.stamp.nanosec * 1e-9


def find_nearest_message(messages: Iterable[Any], stamp_s: float, max_skew_s: float) -> Any | None:
    """Return the message whose stamp is nearest to `stamp_s`, or None if none is within `max_skew_s`."""
    nearest = min(messages, key=lambda message: abs(get_stamp_s(message) - stamp_s), default=None)
    return nearest if nearest is not None and abs(get_stamp_s(nearest) - stamp_s) <= max_skew_s else None


def read_color(message: Any) -> np.ndarray:
    """Return the RGB pixels of an `Image` or `CompressedImage` message.

    Raises:
        BadImageError: The encoding is unsupported, or the data is truncated.
    """
    if not hasattr(message, "encoding"):
        return decode_image(bytes(message.data)).pixels
    if message.encoding not in _COLOR_ENCODINGS:
        raise BadImageError(
            f"the image's encoding is {message.encoding!r}; publish one of {', '.join(_COLOR_ENCODINGS)}"
        )
    channels, conversion = _COLOR_ENCODINGS[message.encoding]
    pixels = _view_pixels(message, np.dtype(np.uint8), channels, BadImageError)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def read_depth(message: Any) -> np.ndarray:
    """Return a zero-copy view of a depth `Image` message.

    Raises:
        BadDepthError: The encoding is unsupported, or the data is truncated.
    """
    if message.encoding not in DEPTH_ENCODINGS:
        raise BadDepthError(f"the depth's encoding is {message.encoding!r}; publish 16UC1 or 32FC1")
    dtype = np.dtype((">" if message.is_bigendian else "<") + DEPTH_ENCODINGS[message.encoding])
    return _view_pixels(message, dtype, 1, BadDepthError)[..., 0]


def _view_pixels(message: Any, dtype: np.dtype, channels: int, error_type: type[ClearpaneError]) -> np.ndarray:
    height, width, step = message.height, message.width, message.step
    pixel_bytes = dtype.itemsize * channels
    if not height * width or step < width * pixel_bytes or len(message.data) < height * step:
        raise error_type(
            f"{len(message.data)} bytes with step {step} are not a {width}×{height} {message.encoding} image"
        )
    return np.ndarray((height, width, channels), dtype, message.data, strides=(step, pixel_bytes, dtype.itemsize))


class FrameMessages(NamedTuple):
    """A color message and its matching depth message, if depth is configured."""

    image: Any
    depth: Any | None


class FrameSynchronizer:
    """Pairs color and depth messages by stamp, and keeps the latest complete frame for one consumer thread.

    Args:
        max_skew_s: The maximum difference between the two stamps. None means that there is no depth topic.
    """

    def __init__(self, max_skew_s: float | None) -> None:
        self._max_skew_s = max_skew_s
        self._unpaired_images: deque[Any] = deque(maxlen=_QUEUE_SIZE)
        self._depths: deque[Any] = deque(maxlen=_QUEUE_SIZE)
        self._latest_image = LatestFrameBuffer[Any]()
        self._lock = threading.Lock()
        self._dropped_count = 0

    @property
    def has_frame(self) -> bool:
        """Whether a complete frame has arrived since the last `take_frame`."""
        return self._latest_image.has_frame

    def put_image(self, message: Any) -> bool:
        """Add a color message, and return whether it completes a frame."""
        with self._lock:
            self._dropped_count += len(self._unpaired_images) == _QUEUE_SIZE
            self._unpaired_images.append(message)
            return self._release_latest_image()

    def put_depth(self, message: Any) -> bool:
        """Add a depth message, and return whether it completes a frame."""
        with self._lock:
            self._depths.append(message)
            return self._release_latest_image()

    def take_frame(self) -> FrameMessages | None:
        """Remove and return the latest complete frame, or None if there is none."""
        with self._lock:
            image = self._latest_image.take()
            # Pairing again here selects a closer depth message, if one has arrived in the meantime.
            frame = None if image is None else self._pair_with_depth(image)
            self._dropped_count += image is not None and frame is None
        return frame

    def take_dropped_count(self) -> int:
        """Return the number of images that were dropped since the last call."""
        with self._lock:
            dropped_count, self._dropped_count = self._dropped_count, 0
        return dropped_count

    def _release_latest_image(self) -> bool:
        """Move the latest image that has a matching depth message to the buffer, and drop the older images."""
        for index, image in reversed(list(enumerate(self._unpaired_images))):
            if self._pair_with_depth(image):
                for _ in range(index + 1):
                    self._unpaired_images.popleft()
                self._dropped_count += index + self._latest_image.put(image)
                return True
        return False

    def _pair_with_depth(self, image: Any) -> FrameMessages | None:
        if self._max_skew_s is None:
            return FrameMessages(image, None)
        depth = find_nearest_message(self._depths, get_stamp_s(image), self._max_skew_s)
        return None if depth is None else FrameMessages(image, depth)
