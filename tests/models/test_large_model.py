"""The built-in `large` model. The first run downloads its backbone."""

from pathlib import Path

import pytest

from clearpane.segmenter import Segmenter
from testing.images import compute_iou


@pytest.mark.slow
def test_model_passes_parity_check_in_int8_and_marks_same_panes_as_default():
    image_path = Path(__file__).parents[2] / "docs/lobby.jpg"
    segmenter = Segmenter("large", "cpu")
    result = segmenter.segment(image_path)

    assert (segmenter.model.spec.name, segmenter.model.precision) == ("large", "int8")
    assert compute_iou(result.mask, Segmenter(None, "cpu").segment(image_path).mask) > 0.7
    assert result.floor[-10:].mean() > 128 > result.floor[:10].mean()
