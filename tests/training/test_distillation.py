import dataclasses

import pytest
import torch

from clearpane.results.errors import BadParameterError
from clearpane_export.data.sampling import BatchDataset
from clearpane_export.data.splits import open_splits
from clearpane_export.loading import load_teacher
from clearpane_export.network import Stage
from clearpane_export.recipes import read_recipe
from clearpane_export.training.distillation import compute_distillation_loss
from clearpane_export.training.teachers import compute_soft_targets
from clearpane_export.training.validation import score_network
from tests.training.toy_dataset import CPU, train_recipe


def test_student_on_unlabeled_images_learns_teachers_classes(tiny_recipe, toy_dataset, trained_run, tmp_path):
    teacher = load_teacher(trained_run / "last.pt", CPU)
    settings = ["data=[{unlabeled=true}]", "schedule.steps=40", "schedule.feature_reuse=2", "seed=1"]
    student = train_recipe(tiny_recipe, toy_dataset / "images", tmp_path, *settings, teacher=teacher)
    recipe = read_recipe(tiny_recipe)
    assert score_network(student.network, open_splits(recipe, [toy_dataset]).validation_images, recipe, CPU).miou > 0.6


@torch.no_grad()
def test_model_directory_and_its_checkpoint_give_same_soft_targets(
    tiny_recipe, toy_dataset, trained_run, trained_model
):
    recipe = read_recipe(tiny_recipe)
    pixels, _ = BatchDataset(recipe, open_splits(recipe, [toy_dataset]))[0]
    teachers = [load_teacher(model, CPU) for model in (trained_run / "last.pt", trained_model)]
    expected, actual = (teacher.predict_soft_targets(pixels) for teacher in teachers)
    assert all(teacher.has_floor for teacher in teachers)
    assert actual.shape == expected.shape
    assert (actual - expected).abs().mean((0, 2, 3)).max() < 0.02


def test_teacher_with_only_onnx_graph_trains_student(tiny_recipe, toy_dataset, toy_model, tmp_path):
    teacher = load_teacher(toy_model, CPU)
    assert not teacher.has_floor
    student = train_recipe(tiny_recipe, toy_dataset, tmp_path, "schedule.steps=1", teacher=teacher)
    assert student.progress["step"] == 1


def test_teacher_with_other_classes_is_rejected(tiny_recipe, toy_dataset, trained_run, tmp_path):
    teacher = dataclasses.replace(load_teacher(trained_run / "last.pt", CPU), classes=("background", "things", "stuff"))
    with pytest.raises(BadParameterError, match=r"distillation\.teacher"):
        train_recipe(tiny_recipe, toy_dataset, tmp_path, teacher=teacher)


def test_distillation_loss_with_weight_0_has_gradient_only_for_floor(tiny_recipe):
    def make_stage():
        edge, merge, floor = (torch.randn(1, channels, 4, 6, requires_grad=True) for channels in (1, 3, 1))
        return Stage(edge, None, merge, None, floor)

    torch.manual_seed(0)
    student, teacher = make_stage(), make_stage()
    recipe = read_recipe(tiny_recipe, ["distillation.weight=0"])
    sum(compute_distillation_loss([student], compute_soft_targets(teacher).detach(), recipe).values()).backward()
    assert not student.merge.grad.any()
    assert not student.edge.grad.any()
    torch.testing.assert_close(student.floor.grad, (student.floor.sigmoid() - teacher.floor.sigmoid()) / 24)
