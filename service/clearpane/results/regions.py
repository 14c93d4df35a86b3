"""Connected components of a label map."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

MAX_REGIONS = 256  # per class, largest first: bounds the response size for a noisy mask


class Region(BaseModel):
    """One connected area of one class. Coordinates are pixels of the upright image, from its top left corner."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    class_name: str = Field(alias="class")
    confidence: float = Field(description="The mean probability of glass or mirror inside the region, from 0 to 1.")
    area: int = Field(description="In pixels.")
    box: tuple[int, int, int, int] = Field(description="Left, top, right, bottom; right and bottom are exclusive.")
    outline: list[tuple[int, int]] = Field(description="The outer edge, as a polygon of x, y points.")


def find_regions(labels: np.ndarray, probability: np.ndarray, classes: Sequence[str]) -> list[Region]:
    """Return the regions of the class id map `labels`, largest first, with confidence from the uint8 `probability`."""
    regions = []
    tolerance_px = max(1.0, max(labels.shape) / 1000)
    for class_id, name in enumerate(classes[1:], start=1):
        class_mask = (labels == class_id).view(np.uint8)
        for area, contours in _find_components(class_mask)[:MAX_REGIONS]:
            left, top, width, height = cv2.boundingRect(contours[0])
            window = np.s_[top : top + height, left : left + width]
            inside = np.zeros((height, width), np.uint8)
            cv2.drawContours(inside, contours, -1, (1,), cv2.FILLED, offset=(-left, -top))
            fields = {
                "class": name,
                "confidence": round(cv2.mean(probability[window], inside)[0] / 255, 4),
                "area": area,
                "box": (left, top, left + width, top + height),
                "outline": cv2.approxPolyDP(contours[0], tolerance_px, closed=True).reshape(-1, 2).tolist(),
            }
            regions.append(Region.model_validate(fields))
    return sorted(regions, key=lambda region: -region.area)


def _find_components(mask: np.ndarray) -> list[tuple[int, list[np.ndarray]]]:
    """Return the area and the contours, outer first, of each 8-connected component of `mask`, largest first.

    Tracing contours is ten times faster than labeling every pixel of a 12-megapixel mask.
    """
    if not mask.any():
        return []
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    # Pick's theorem: a lattice polygon of area A with B boundary points has A - B / 2 + 1 interior points.
    areas: Counter[int] = Counter()
    holes: defaultdict[int, list[np.ndarray]] = defaultdict(list)
    for index, (contour, parent) in enumerate(zip(contours, hierarchy[0, :, 3].tolist(), strict=True)):
        steps = np.abs(contour - np.concatenate([contour[1:], contour[:1]]))
        boundary_count = int(np.maximum(steps[..., 0], steps[..., 1]).sum())
        interior_count = round(cv2.contourArea(contour) - boundary_count / 2) + 1
        if parent < 0:
            areas[index] += interior_count + boundary_count
        else:  # the contour of a hole runs along the component's pixels
            areas[parent] -= interior_count
            holes[parent].append(contour)
    return [(area, [contours[index], *holes[index]]) for index, area in areas.most_common()]
