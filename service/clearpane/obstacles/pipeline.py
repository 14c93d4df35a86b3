"""The per-frame sequence that every interface shares: validate, segment, rectify, range and track."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from clearpane.io.depth import DepthInput, convert_depth_to_meters, decode_depth
from clearpane.io.image import DecodedImage, ImageInput, decode_image
from clearpane.obstacles.detection import find_obstacles_and_unusable_bearings, repair_depth
from clearpane.obstacles.glass_map_evidence import compute_visible_ranges_m
from clearpane.obstacles.memory import GlassMemory, Pose
from clearpane.obstacles.rectification import rectify_depth
from clearpane.quality import assess_frame
from clearpane.results.camera import Camera, CameraInput, Distortion, parse_camera
from clearpane.results.errors import BadDepthError
from clearpane.results.lidar import LidarInput, parse_lidar_scan
from clearpane.results.obstacles import Obstacles, ObstacleSettings, Scan
from clearpane.results.segmentation import Segmentation
from clearpane.results.timing import time_stage

PoseLookup = Callable[[float], Pose | None]
"""Returns the robot's pose at a stamp in seconds, or None if there is no odometry."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One camera capture: the input of `ObstaclePipeline`.

    Attributes:
        image: A path, encoded bytes, a PIL image or an RGB array.
        camera: The intrinsics and extrinsics. They are scaled to the size of `image`.
        depth: A depth image that is registered to `image`, at the same size.
        distortion: The lens distortion of `image`. None selects that of `camera`, which by default has none.
        pose: The robot's pose in the odometry frame at `stamp_s`, for tracking. A `PoseLookup` is called after
            inference, when more of the odometry around `stamp_s` has arrived.
        stamp_s: The capture time, for tracking.
        depth_rectified: False if `depth` has the distortion of `image`.
        camera_id: Identifies the camera to a shared tracker. None identifies it by its position and yaw.
        lidar: A planar scan from the time of `image`. Its returns on posts, plates and walls range the panes.
    """

    image: ImageInput
    camera: CameraInput
    depth: DepthInput | None = None
    distortion: Distortion | None = None
    pose: Pose | PoseLookup | None = None
    stamp_s: float = 0.0
    depth_rectified: bool = True
    camera_id: Hashable = field(default=None, kw_only=True)
    lidar: LidarInput | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The output of `ObstaclePipeline.process_frame`.

    Attributes:
        image: The decoded image.
        segmentation: The segmentation in the coordinates of `image`, so not rectified.
        obstacles: The panes and the scan of this frame. With tracking, each pane has a `track_id`.
        scan: The 360° tracked scan if the pipeline has a `GlassMemory`, otherwise `obstacles.scan`.
        pose: The pose that tracking used, or None if nothing was tracked.
        unusable_bearings_rad: The angles of the beams that are unknown because the image is unusable there.
        camera: The camera, scaled to the size of `image`.
        rectified_depth: The decoded depth, or None if the frame had none.
    """

    image: DecodedImage
    segmentation: Segmentation
    obstacles: Obstacles
    scan: Scan
    pose: Pose | None
    unusable_bearings_rad: np.ndarray
    camera: Camera
    rectified_depth: np.ndarray | None

    def compute_visible_ranges_m(self) -> np.ndarray | None:
        """Return the `visible_ranges_m` of `GlassMap.update`, or None if the frame had no usable depth."""
        if self.rectified_depth is None or not self.obstacles.depth_used:
            return None
        depth_m = convert_depth_to_meters(self.rectified_depth, self.camera.depth_scale)
        return compute_visible_ranges_m(self.obstacles.scan, self.camera, depth_m)


class ModelInput(Protocol):
    """The attributes that the pipeline reads from the result of `preprocess`."""

    @property
    def image(self) -> DecodedImage: ...

    @property
    def timings_ms(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class _DecodedInput:
    image: DecodedImage
    timings_ms: dict[str, float] = field(default_factory=dict)


class _SegmentedFrame(NamedTuple):
    image: DecodedImage
    segmentation: Segmentation
    camera: Camera
    rectified_depth: np.ndarray | None


class ObstaclePipeline[InputT: ModelInput]:
    """Converts frames to obstacles. The caller supplies inference, so it can be local, scheduled or remote.

    A frame is validated between `preprocess` and `segment`, so an invalid one costs no inference. Construction is
    cheap enough to do for each request. A pipeline with a `memory` is stateful and not thread-safe.

    Args:
        preprocess: Decodes an image to the argument of `segment`.
        segment: Runs inference and postprocessing. Its result carries the usability map, and either it or
            `preprocess` raises `BlindFrameError` for a blind frame.
        settings: The geometry settings. None selects the defaults.
        memory: The tracker. None disables tracking. Pipelines on one thread can share it.

    Attributes:
        settings: The geometry settings, which can be replaced between frames.
    """

    def __init__(
        self,
        preprocess: Callable[[ImageInput], InputT],
        segment: Callable[[InputT], Segmentation],
        settings: ObstacleSettings | None = None,
        memory: GlassMemory | None = None,
    ) -> None:
        self._preprocess, self._segment = preprocess, segment
        self.settings, self._memory = settings, memory

    @staticmethod
    def from_segment_function(
        segment_pixels: Callable[[np.ndarray], Segmentation],
        settings: ObstacleSettings | None = None,
        memory: GlassMemory | None = None,
    ) -> "ObstaclePipeline":
        """Create a pipeline from a function that segments a full-resolution RGB array, such as `Client.segment`.

        The pipeline assesses a frame only if the result of `segment_pixels` has no usability map.
        """

        def segment_input(decoded: _DecodedInput) -> Segmentation:
            segmentation = segment_pixels(decoded.image.pixels)
            if segmentation.maps.usable is not None:
                return segmentation
            return replace(segmentation, maps=replace(segmentation.maps, usable=assess_frame(decoded.image.pixels)))

        return ObstaclePipeline(lambda image: _DecodedInput(decode_image(image)), segment_input, settings, memory)

    def process_frame(self, frame: Frame) -> FrameResult:
        """Detect the obstacles in `frame`, and update the tracker if there is one.

        Returns:
            The segmentation, the panes and the scan.

        Raises:
            BadImageError: `frame.image` cannot be decoded.
            BadCameraError: `frame.camera` is invalid, has another aspect ratio than the image, or lacks a pitch.
            BadParameterError: `frame.pose` or `frame.stamp_s` is not finite, or `frame.lidar` is invalid.
            BadDepthError: `frame.depth` is invalid, has another size than the image, or contradicts the floor plane.
            BlindFrameError: The image has no usable region, or is too small to judge.
        """
        lidar = None if frame.lidar is None else parse_lidar_scan(frame.lidar)
        image, segmentation, camera, depth = self._segment_frame(frame)
        obstacles, bearings_rad = find_obstacles_and_unusable_bearings(
            segmentation, camera, depth, self.settings, lidar
        )
        if self._memory is None:
            return FrameResult(image, segmentation, obstacles, obstacles.scan, None, bearings_rad, camera, depth)
        pose = frame.pose(frame.stamp_s) if callable(frame.pose) else frame.pose
        obstacles, scan = self._memory.track_obstacles(
            obstacles, camera, pose, frame.stamp_s, camera_id=frame.camera_id
        )
        return FrameResult(image, segmentation, obstacles, scan, pose, bearings_rad, camera, depth)

    def repair_depth(self, frame: Frame) -> np.ndarray:
        """Fill the panes into `frame.depth`. The tracker is not updated.

        Returns:
            Rectified H×W float32 depth in meters, with 0 for no reading.

        Raises:
            BadDepthError: `frame.depth` is None.
            ClearpaneError: The frame is invalid, as in `process_frame`.
        """
        if frame.depth is None:
            raise BadDepthError("depth: got None, but depth repair requires a depth image")
        _, segmentation, camera, depth = self._segment_frame(frame)
        assert depth is not None
        with time_stage(segmentation.timings_ms, "geometry"):
            return repair_depth(segmentation, camera, depth, self.settings)

    def _segment_frame(self, frame: Frame) -> _SegmentedFrame:
        model_input = self._preprocess(frame.image)
        image = model_input.image
        with time_stage(model_input.timings_ms, "decode"):
            camera = parse_camera(frame.camera).scale_to(image.width, image.height)
            depth = None if frame.depth is None else decode_depth(frame.depth, (image.width, image.height))
        if frame.distortion is not None:
            model, coefficients = frame.distortion.model, tuple(frame.distortion.coefficients)
            camera = camera.model_copy(update={"distortion_model": model, "distortion_coefficients": coefficients})
        if depth is not None and not frame.depth_rectified and camera.distortion:
            depth = rectify_depth(depth, camera, camera.distortion)
        return _SegmentedFrame(image, self._segment(model_input), camera, depth)
