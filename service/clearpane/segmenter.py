"""In-process segmentation: preprocess, infer (a batch) and postprocess."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from clearpane import refine as refinement
from clearpane.io.depth import DepthInput
from clearpane.io.image import MAX_PIXELS, DecodedImage, ImageInput, decode_image
from clearpane.models.shapes import Shape, fit_longest_side, resize_image
from clearpane.obstacles import Frame, ObstaclePipeline
from clearpane.options import DEFAULT_OPTIONS, InferenceOptions
from clearpane.quality import assess_frame
from clearpane.results.camera import CameraInput
from clearpane.results.lidar import LidarInput
from clearpane.results.obstacles import Obstacles, ObstacleSettings
from clearpane.results.segmentation import ProbabilityMaps, Segmentation
from clearpane.results.timing import time_stage
from clearpane.runtime.model import Model

REFINE_SIDE_PX = 640
"""The maximum side of the WCF guide image, which makes its cost and radius independent of the camera resolution."""


@dataclass(frozen=True)
class PreprocessedInput:
    """One decoded and resized image, with its options."""

    image: DecodedImage
    pixels: np.ndarray
    """RGB at one of the model's input shapes."""
    usable: np.ndarray
    """The usability map from `assess_frame`."""
    options: InferenceOptions
    timings_ms: dict[str, float]


class ModelOutput(NamedTuple):
    """The float outputs for one image: C×h×w class probabilities, and h×w boundary and optional floor maps."""

    probabilities: np.ndarray
    boundary: np.ndarray
    floor: np.ndarray | None = None


class Segmenter:
    """Segments glass and mirrors in this process. Thread-safe.

    >>> result = clearpane.Segmenter().segment("door.jpg")
    >>> result.mask.shape
    (480, 640)

    Args:
        model: A model directory or a loaded `Model`. None selects the default model.
        device: "auto", "cpu" or "cuda".
        threads: The number of inference threads. None selects it from the available CPUs.
        max_pixels: The maximum pixel count of an input image.

    Raises:
        ModelError: The model cannot be loaded.
        DeviceError: `device` is not available.
    """

    def __init__(
        self,
        model: str | os.PathLike | Model | None = None,
        device: str = "auto",
        *,
        threads: int | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if model is None or isinstance(model, str | os.PathLike):
            model = Model(None if model is None else os.fspath(model), device, threads)
        self.model, self.max_pixels = model, max_pixels

    def segment(
        self, image: ImageInput, *, refine: bool = False, threshold: float | None = None, size: str = "default"
    ) -> Segmentation:
        """Segment one image.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            refine: Whether to apply WCF refinement.
            threshold: The minimum foreground probability. None selects the model's threshold.
            size: The name of one of the model's input sizes.

        Returns:
            The mask, labels, probabilities and regions, at the size of the upright image.

        Raises:
            BadImageError: `image` cannot be decoded.
            TooLargeError: `image` has more than `max_pixels` pixels.
            BadParameterError: `threshold` or `size` is invalid.
            BlindFrameError: `image` has no usable region, or is too small to judge.
        """
        return self._segment_preprocessed(self.preprocess(image, InferenceOptions(refine, threshold, size)))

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
        """Segment and range the glass in one rectified image.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            camera: The intrinsics and extrinsics, as a `Camera`, a mapping or JSON.
            depth: Depth that is registered to `image`: uint16 millimeters or float meters, as an array or a file.
            lidar: A planar scan from the time of `image`, as a `LidarScan`, a mapping or JSON.
            settings: The geometry settings. None selects the defaults.
            refine: Whether to apply WCF refinement.
            threshold: The minimum foreground probability. None selects the model's threshold.
            size: The name of one of the model's input sizes.

        Returns:
            The panes and a laser-style scan, in meters in the robot frame.

        Raises:
            BadImageError: `image` cannot be decoded.
            TooLargeError: `image` has more than `max_pixels` pixels.
            BadParameterError: `lidar`, `threshold` or `size` is invalid.
            BadCameraError: `camera` is invalid, or has another aspect ratio than `image`.
            BadDepthError: `depth` is invalid, or has another size than `image`.
            BlindFrameError: `image` has no usable region, or is too small to judge.
        """
        pipeline = self._create_pipeline(InferenceOptions(refine, threshold, size), settings)
        return pipeline.process_frame(Frame(image, camera, depth, lidar=lidar)).obstacles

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
        """Fill the panes of one rectified image into its depth.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            camera: The intrinsics and extrinsics, as a `Camera`, a mapping or JSON.
            depth: Depth that is registered to `image`: uint16 millimeters or float meters, as an array or a file.
            settings: The geometry settings. None selects the defaults.
            refine: Whether to apply WCF refinement.
            threshold: The minimum foreground probability. None selects the model's threshold.
            size: The name of one of the model's input sizes.

        Returns:
            H×W float32 depth in meters, with 0 for no reading.

        Raises:
            BadImageError: `image` cannot be decoded.
            TooLargeError: `image` has more than `max_pixels` pixels.
            BadParameterError: `threshold` or `size` is invalid.
            BadCameraError: `camera` is invalid, or has another aspect ratio than `image`.
            BadDepthError: `depth` is invalid, or has another size than `image`.
            BlindFrameError: `image` has no usable region, or is too small to judge.
        """
        pipeline = self._create_pipeline(InferenceOptions(refine, threshold, size), settings)
        return pipeline.repair_depth(Frame(image, camera, depth))

    def preprocess(
        self,
        image: ImageInput,
        options: InferenceOptions = DEFAULT_OPTIONS,
        *,
        on_size: Callable[[int, int], None] | None = None,
        timings_ms: dict[str, float] | None = None,
        prefetch_full_resolution: bool = False,
    ) -> PreprocessedInput:
        """Decode `image`, judge its usability and resize it to an input shape of the model.

        Args:
            image: A path, encoded bytes, a PIL image or an RGB array.
            options: The inference options.
            on_size: Called with the width and height before any pixel is decoded.
            timings_ms: The dictionary that collects the stage timings. None creates one.
            prefetch_full_resolution: As for `decode_image`. It makes an overlay faster while a core is idle.

        Returns:
            One element of a batch for `infer`.

        Raises:
            BadImageError: `image` cannot be decoded.
            TooLargeError: `image` has more than `max_pixels` pixels.
            BadParameterError: `options.size` is invalid.
            BlindFrameError: `image` has no usable region, or is too small to judge.
        """
        spec = self.model.spec

        def select_decode_shape(width: int, height: int) -> Shape:
            shape = spec.select_input_shape(options.size, width, height)
            if on_size:
                on_size(width, height)
            guide_shape = fit_longest_side((height, width), REFINE_SIDE_PX) if options.refine else shape
            return max(shape[0], guide_shape[0]), max(shape[1], guide_shape[1])

        timings_ms = {} if timings_ms is None else timings_ms
        with time_stage(timings_ms, "decode"):
            decoded = decode_image(
                image,
                min_shape=select_decode_shape,
                max_pixels=self.max_pixels,
                prefetch_full_resolution=prefetch_full_resolution,
            )
            usable = assess_frame(decoded.pixels)
            pixels = resize_image(decoded.pixels, spec.select_input_shape(options.size, decoded.width, decoded.height))
        return PreprocessedInput(decoded, pixels, usable, options, timings_ms)

    def infer(self, batch: Sequence[PreprocessedInput], *, concurrent: bool = False) -> list[ModelOutput]:
        """Run the network on `batch`, at most `model.max_batch` inputs of one shape, and return an output for each.

        `concurrent` is as for `Model.predict`.
        """
        pixels = batch[0].pixels[None] if len(batch) == 1 else np.stack([model_input.pixels for model_input in batch])
        batch_timings_ms: dict[str, float] = {}
        with time_stage(batch_timings_ms, "infer"):
            prediction = self.model.predict(pixels, concurrent=True) if concurrent else self.model.predict(pixels)
        for model_input in batch:
            model_input.timings_ms.update(batch_timings_ms)
        floors = [None] * len(batch) if prediction.floor is None else prediction.floor
        return [ModelOutput(*maps) for maps in zip(prediction.probabilities, prediction.boundary, floors, strict=True)]

    def postprocess(self, model_input: PreprocessedInput, model_output: ModelOutput) -> Segmentation:
        """Apply WCF if `model_input.options.refine` is set, and return `model_output` as a `Segmentation`."""
        spec, decoded = self.model.spec, model_input.image
        probabilities, boundary, floor = model_output
        if model_input.options.refine:
            with time_stage(model_input.timings_ms, "refine"):
                probabilities = refinement.refine_probabilities(
                    make_guide_image(decoded), probabilities, spec.refinement, boundary
                )
        threshold = model_input.options.resolve_threshold(spec.threshold)
        maps = ProbabilityMaps.from_probabilities(probabilities, boundary, floor, model_input.usable)
        return Segmentation(
            decoded.width, decoded.height, spec.name, tuple(spec.classes), threshold, maps, model_input.timings_ms
        )

    def _create_pipeline(self, options: InferenceOptions, settings: ObstacleSettings | None) -> ObstaclePipeline:
        return ObstaclePipeline(partial(self.preprocess, options=options), self._segment_preprocessed, settings)

    def _segment_preprocessed(self, model_input: PreprocessedInput) -> Segmentation:
        return self.postprocess(model_input, self.infer([model_input])[0])


def make_guide_image(decoded: DecodedImage) -> np.ndarray:
    """Return the guide image for WCF: `decoded`, reduced to at most `REFINE_SIDE_PX` on its longest side."""
    shape = fit_longest_side((decoded.height, decoded.width), REFINE_SIDE_PX)
    return decoded.pixels if decoded.pixels.shape[:2] == shape else resize_image(decoded.pixels, shape)
