"""The segmentation result type."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from clearpane.results.regions import Region, find_regions
from clearpane.results.row_bands import map_row_bands
from clearpane.results.threshold import convert_threshold_to_level

Color = tuple[int, int, int]

_CLASS_COLORS: list[Color] = [
    (0, 190, 255),
    (255, 70, 190),
    (255, 200, 0),
    (80, 220, 100),
    (255, 120, 40),
    (150, 110, 255),
]


@dataclass(frozen=True, eq=False)
class ProbabilityMaps:
    """Probabilities as uint8 (0-255), at whatever resolution they were computed."""

    foreground: np.ndarray
    """h×w: the sum over every class but the background."""
    by_class: np.ndarray
    """(C-1)×h×w: each class but the background."""
    boundary: np.ndarray
    """h×w: the pane edges."""
    floor: np.ndarray | None = None
    """h×w: the floor, or None if the model has no floor output."""
    usable: np.ndarray | None = None
    """The usability map, at its own resolution: 255 where glass would be visible. None counts as wholly usable."""

    @classmethod
    def from_probabilities(
        cls,
        probabilities: np.ndarray,
        boundary: np.ndarray,
        floor: np.ndarray | None = None,
        usable: np.ndarray | None = None,
    ) -> Self:
        """Quantize C×h×w class `probabilities` and the h×w `boundary` and `floor` maps, all floats from 0 to 1."""
        return cls(
            quantize_probabilities(probabilities[1:].sum(axis=0)),
            quantize_probabilities(probabilities[1:]),
            quantize_probabilities(boundary),
            None if floor is None else quantize_probabilities(floor),
            usable,
        )


@dataclass(eq=False)
class Segmentation:
    """The result for one image. Each array has the size of the upright image, and is computed on first access.

    >>> result = clearpane.Segmenter().segment("door.jpg")
    >>> result.mask.shape, [region.class_name for region in result.regions]
    ((480, 640), ['glass'])
    """

    width: int
    height: int
    model: str
    classes: tuple[str, ...]
    """Names by class id. Id 0 is the background."""
    threshold: float
    maps: ProbabilityMaps = field(repr=False)
    timings_ms: dict[str, float] = field(default_factory=dict)

    @cached_property
    def probability(self) -> np.ndarray:
        """H×W uint8: the probability of glass or mirror, from 0 to 255."""
        return self._upsample_map(self.maps.foreground)

    @cached_property
    def mask(self) -> np.ndarray:
        """H×W bool: where the foreground classes' probabilities add up to the threshold."""
        return self.to_mask_image().astype(bool)

    @property
    def min_foreground_level(self) -> int:
        """The lowest value of `probability` that is in the mask."""
        return convert_threshold_to_level(self.threshold)

    def to_mask_image(self) -> np.ndarray:
        """Return the mask as H×W uint8, 255 or 0. It is thresholded from `probability`, so the two always agree."""
        upsampled = self._upsample_map(self.maps.foreground)
        return cv2.threshold(upsampled, self.min_foreground_level - 1, 255, cv2.THRESH_BINARY, dst=upsampled)[1]

    @cached_property
    def labels(self) -> np.ndarray:
        """H×W uint8: 0 outside the mask, and inside it the id of the likeliest foreground class."""
        by_class, labels = self.maps.by_class, self.to_mask_image()
        # Upsampling is monotonic, so a class that never beats the first one at low resolution never does at all.
        class_ids = [index + 1 for index, plane in enumerate(by_class) if (plane > by_class[0]).any()]
        if not class_ids:
            return np.bitwise_and(labels, 1, out=labels)
        best, *scores = (self._upsample_map(by_class[class_id - 1]) for class_id in (1, *class_ids))

        def label_band(rows: slice) -> None:
            winners = np.ones_like(best[rows])
            for class_id, score in zip(class_ids, scores, strict=True):
                np.maximum(winners, (score[rows] > best[rows]).view(np.uint8) * np.uint8(class_id), out=winners)
                np.maximum(best[rows], score[rows], out=best[rows])
            labels[rows] &= winners

        map_row_bands(label_band, self.height, self.width)
        return labels

    @cached_property
    def boundary(self) -> np.ndarray:
        """H×W uint8: the probability that a pixel lies on the edge of a pane, from 0 to 255."""
        return self._upsample_map(self.maps.boundary)

    @cached_property
    def floor(self) -> np.ndarray | None:
        """H×W uint8: the probability that a pixel is floor, from 0 to 255. None if the result has no floor map."""
        return None if self.maps.floor is None else self._upsample_map(self.maps.floor)

    @cached_property
    def usable(self) -> np.ndarray:
        """H×W bool: False where the view is covered, blurred or badly exposed, so that `mask` is not evidence."""
        if self.maps.usable is None:
            return np.ones((self.height, self.width), bool)
        return self._upsample_map(self.maps.usable) >= 128

    @property
    def unusable_fraction(self) -> float:
        """The fraction of the image that is not `usable`."""
        return 0.0 if self.maps.usable is None else compute_unusable_fraction(self.maps.usable)

    @cached_property
    def regions(self) -> list[Region]:
        """The connected areas of each class, largest first."""
        return find_regions(self.labels, self.probability, self.classes)

    @property
    def palette(self) -> list[Color]:
        """An RGB color for each class id."""
        return [(0, 0, 0), *(_CLASS_COLORS[index % len(_CLASS_COLORS)] for index in range(len(self.classes) - 1))]

    def overlay(self, pixels: np.ndarray) -> np.ndarray:
        """Return a copy of the full-resolution RGB array `pixels` with each class tinted and outlined."""
        output, labels = np.empty(pixels.shape, np.uint8), self.labels
        colors = dict(enumerate(self.palette[1:], start=1))

        def tint_band(rows: slice) -> None:
            output[rows] = pixels[rows]
            for class_id, color in colors.items():
                inside = (labels[rows] == class_id).view(np.uint8)
                left, _, width, _ = cv2.boundingRect(inside)
                if width:
                    columns = slice(left, left + width)
                    tint = np.column_stack([0.6 * np.eye(3), 0.4 * np.array(color)])
                    cv2.copyTo(cv2.transform(pixels[rows, columns], tint), inside[:, columns], output[rows, columns])

        map_row_bands(tint_band, self.height, pixels[0].nbytes)
        thickness_px = max(1, round(max(self.width, self.height) / 400))
        for class_id, color in colors.items():
            if (inside := labels == class_id).any():
                contours, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
                cv2.drawContours(output, contours, -1, color, thickness_px)
        return output

    def _upsample_map(self, probability_map: np.ndarray) -> np.ndarray:
        return cv2.resize(probability_map, (self.width, self.height), interpolation=cv2.INTER_LINEAR)


def compute_unusable_fraction(usable: np.ndarray) -> float:
    """Return the unusable fraction of the usability map `usable`, to 3 decimal places."""
    return round(int(np.count_nonzero(usable < 128)) / usable.size, 3)


def quantize_probabilities(values: np.ndarray) -> np.ndarray:
    """Convert probabilities from 0 to 1 to uint8 levels from 0 to 255."""
    return (values * 255 + 0.5).clip(0, 255).astype(np.uint8)
