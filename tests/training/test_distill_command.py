import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from clearpane import Segmenter
from clearpane.datasets import open_dataset
from clearpane.io.image import decode_image
from clearpane.io.video import write_video
from clearpane.models import DEFAULT_MODEL_DIRECTORY
from clearpane.models.model_directory import CALIBRATION_FILE
from clearpane.models.spec import ModelSpec
from clearpane_export.cli import main
from clearpane_export.site_labels import write_teacher_dataset
from testing.datasets import write_files
from testing.toy_models import write_toy_model
from tests.training.test_finetune import FAST_OPTIONS
from tests.training.toy_dataset import write_toy_dataset


def make_frame(index):
    """Return a textured gray frame with a blue pane, which the toy model marks, at one of 12 positions."""
    pixels = np.kron(
        np.random.default_rng(index).integers(90, 150, (16, 16, 1), np.uint8), np.ones((6, 8, 3), np.uint8)
    )
    top, left = 24 * (index // 4), 28 * (index % 4)
    pane = pixels[top : top + 48, left : left + 44]
    pane[:] = pane + np.array([-80, -30, 105])
    return pixels


def run_distill(*arguments):
    return CliRunner().invoke(main, ["distill", *map(str, arguments)])


def test_dataset_has_distinct_frames_with_teachers_masks(toy_model, tmp_path):
    write_video(tmp_path / "walk.mp4", [make_frame(index // 2) for index in range(8)], 10)
    student = write_toy_model(tmp_path / "student", classes=["background", "mirror", "glass"])
    (tmp_path / "dataset").mkdir()
    options = {"student": student, "teacher": toy_model, "count": 200, "stride": 1, "image_topics": (), "device": "cpu"}

    counts = write_teacher_dataset([tmp_path / "walk.mp4"], tmp_path / "dataset", **options)

    dataset = open_dataset(tmp_path / "dataset")
    assert (counts.scored, len(dataset)) == (8, 4)
    for index in range(len(dataset)):
        pixels, ids = dataset.load(index)
        assert np.mean((ids == dataset.classes.index("glass")) == (pixels[..., 2] > 190)) > 0.97


@pytest.mark.slow
def test_distill_on_unlabeled_images_learns_teachers_masks(trained_model, tmp_path):
    site = write_toy_dataset(tmp_path / "site") / "images"
    settings = ["--set=schedule.steps=25", "--set=schedule.learning_rate=0.002", *FAST_OPTIONS]
    result = run_distill(site, "-o", tmp_path / "model", "--teacher", trained_model, *settings)

    assert result.exit_code == 0, result.output
    before, after = (float(line.split()[2]) for line in result.stdout.splitlines()[2:4])
    assert after > before + 0.1
    pixels = decode_image(site / "5.png").pixels[:, ::-1].copy()
    assert np.mean(Segmenter(tmp_path / "model", "cpu").segment(pixels).mask == (pixels.max(2) > 190)) > 0.9
    assert ModelSpec.read(tmp_path / "model").threshold == ModelSpec.read(DEFAULT_MODEL_DIRECTORY).threshold
    initial_calibration = load_file(DEFAULT_MODEL_DIRECTORY / CALIBRATION_FILE)
    for name, (minima, maxima, _) in load_file(tmp_path / "model" / CALIBRATION_FILE).items():
        assert (minima <= initial_calibration[name][0]).all()
        assert (maxima >= initial_calibration[name][1]).all()


@pytest.mark.parametrize("cause", ["--overwrite", "schedule.stepz", "model.json"])
def test_distill_with_invalid_arguments_fails_before_labeling(cause, toy_model, tmp_path):
    site = write_files(tmp_path / "site", {"0.png": make_frame(0)})
    output_directory = toy_model if cause == "--overwrite" else tmp_path / "model"
    settings = ["--set=schedule.stepz=1"] * (cause == "schedule.stepz")
    result = run_distill(site, "-o", output_directory, "--model", toy_model, "--teacher", site, *settings)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output
    assert not (tmp_path / "model").exists()
