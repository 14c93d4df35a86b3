"""Runs a dataset through the pipeline that serves requests, and scores the results."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from clearpane.datasets import IGNORE_INDEX, ClassMatch, Dataset, match_classes
from clearpane.datasets.classes import BACKGROUND, FOREGROUND
from clearpane.datasets.matching import merge_classes
from clearpane.evaluation.metrics import ConfusionCounts, MetricAccumulator, Scores, compute_confusion_counts
from clearpane.io.image import ImageInput, decode_image
from clearpane.options import DEFAULT_OPTIONS, InferenceOptions
from clearpane.results.errors import BadImageError, BlindFrameError, DatasetError, TooLargeError
from clearpane.results.segmentation import Segmentation
from clearpane.scheduling.concurrent_inference import ConcurrentSegmenter, map_in_order
from clearpane.segmenter import Segmenter


@dataclass(frozen=True)
class ImageScore:
    """The result for one image. Both fractions are relative to its scored pixels."""

    index: int
    name: str
    iou: float | None
    false_negative_fraction: float
    false_positive_fraction: float

    @property
    def error_fraction(self) -> float:
        """The fraction of pixels that are false negatives or false positives."""
        return self.false_negative_fraction + self.false_positive_fraction


class Evaluator:
    """Evaluates one model, with one set of options, on one dataset.

    Args:
        segmenter: The model.
        dataset: The labeled images.
        options: The inference options.
        class_overrides: Passed to `match_classes`.

    Attributes:
        match: The mapping from dataset ids to the ids of `classes`.
        blind_indices: The images so far that the pipeline rejected as blind frames.

    Raises:
        DatasetError: The dataset's classes cannot be matched to the model's.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        dataset: Dataset,
        options: InferenceOptions = DEFAULT_OPTIONS,
        *,
        class_overrides: Mapping[str, str] | None = None,
    ) -> None:
        spec = segmenter.model.spec
        self.segmenter, self.dataset, self.options = segmenter, dataset, options
        self.threshold = options.resolve_threshold(spec.threshold)
        self.match = _match_for_scoring(dataset, spec.classes, class_overrides)
        self.classes = (BACKGROUND, FOREGROUND) if self.match.merged else tuple(spec.classes)
        self.blind_indices: set[int] = set()
        self._concurrent_segmenter = ConcurrentSegmenter(segmenter, options)

    def segment(self, image: ImageInput) -> Segmentation:
        """Segment `image` with this evaluator's options. Thread-safe."""
        return self._concurrent_segmenter.segment(image)[0]

    def predict_mask(self, image: ImageInput) -> np.ndarray:
        """Return the mask of `image`, which is empty for a blind frame. Thread-safe."""
        try:
            return self.segment(image).mask
        except BlindFrameError:
            decoded = decode_image(image)
            return np.zeros((decoded.height, decoded.width), bool)

    def predict_with_ground_truth(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Segment image `index`. A blind frame is predicted as all background, so its foreground counts as missed.

        Returns:
            The predicted and the ground truth ids into `classes`, at the image's full size.

        Raises:
            DatasetError: The image or its labels are invalid.
        """
        try:
            with translate_image_errors(self.dataset, index):
                result = self.segment(self.dataset.get_image_path(index))
        except BlindFrameError:
            self.blind_indices.add(index)
            ground_truth = self.match(self.dataset.load(index)[1])
            return np.zeros_like(ground_truth), ground_truth
        predicted = result.to_mask_image() & 1 if self.match.merged else result.labels
        return predicted, self.match(self.dataset.read_labels(index, result.width, result.height))

    def map_images[T](self, function: Callable[[int], T]) -> Iterator[T]:
        """Call `function` concurrently on each image index, and yield the results in order.

        Raises:
            DatasetError: A sample is invalid. The message lists every invalid sample.
        """
        self.dataset.check(quick=True)
        try:
            with closing(map_in_order(function, range(len(self.dataset)))) as results:
                yield from tqdm(results, total=len(self.dataset), unit="image", leave=False, disable=None)
        except DatasetError:
            self.dataset.check()
            raise

    def run(self, *, boundary: bool = True) -> "Evaluation":
        """Score every image. `boundary` selects whether boundary F1 is computed."""

        def count_pixels(index: int) -> ConfusionCounts:
            predicted, ground_truth = self.predict_with_ground_truth(index)
            return compute_confusion_counts(predicted, ground_truth, len(self.classes), boundary=boundary)

        accumulator, image_scores = MetricAccumulator(self.classes, boundary=boundary), []
        for index, counts in enumerate(self.map_images(count_pixels)):
            accumulator.add_counts(counts)
            scored_px = max(1, int(counts.confusion.sum()))
            fractions = counts.false_negative_px / scored_px, counts.false_positive_px / scored_px
            image_scores.append(ImageScore(index, self.dataset.names[index], counts.iou, *fractions))
        blind_names = [self.dataset.names[index] for index in sorted(self.blind_indices)]
        return Evaluation(self, accumulator.compute_scores(), image_scores, blind_names)


@dataclass(frozen=True)
class Evaluation:
    """The scores of a dataset and of each of its images."""

    evaluator: Evaluator
    scores: Scores
    image_scores: list[ImageScore]
    blind_image_names: list[str]

    def list_worst_images(self, count: int = 12) -> list[ImageScore]:
        """Return up to `count` images by `error_fraction`. IoU would rank one false pixel in an empty image first."""
        with_errors = [score for score in self.image_scores if score.error_fraction]
        return sorted(with_errors, key=lambda score: -score.error_fraction)[:count]


def evaluate(
    segmenter: Segmenter,
    dataset: Dataset,
    *,
    refine: bool = False,
    threshold: float | None = None,
    size: str = "default",
    boundary: bool = True,
) -> Evaluation:
    """Score a model as it is served.

    >>> evaluate(clearpane.Segmenter(), open_dataset("GDD", "test")).scores.iou

    Args:
        segmenter: The model.
        dataset: The labeled images, from `open_dataset`.
        refine: Apply WCF refinement.
        threshold: The minimum foreground probability. Defaults to the model's.
        size: The name of one of the model's input sizes.
        boundary: Compute boundary F1, the slowest metric.

    Returns:
        The scores of the dataset and of each image.

    Raises:
        DatasetError: A sample is invalid, or the classes cannot be matched.
        BadParameterError: `threshold` or `size` is invalid.
    """
    return Evaluator(segmenter, dataset, InferenceOptions(refine, threshold, size)).run(boundary=boundary)


@contextmanager
def translate_image_errors(dataset: Dataset, index: int) -> Iterator[None]:
    """Raise a failure to read image `index` as a `DatasetError` that names the file."""
    try:
        yield
    except (BadImageError, TooLargeError, OSError) as error:
        raise DatasetError(f"{dataset.get_image_path(index)}: {error}") from None


def _match_for_scoring(dataset: Dataset, model_classes: list[str], overrides: Mapping[str, str] | None) -> ClassMatch:
    """Merge the model's classes for a dataset with one foreground class, whose published scores are binary."""
    match = match_classes(dataset.classes, model_classes, overrides)
    if len(model_classes) > 2 and len(set(match.targets) - {0, IGNORE_INDEX}) == 1:
        return merge_classes(dataset.classes, model_classes, match.targets)
    return match
