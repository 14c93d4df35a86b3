"""The floor output, from labels through export to the served model."""

import numpy as np
import pytest
import torch
from PIL import Image

from clearpane.compiler import load_graph
from clearpane.io.image import decode_image
from clearpane.models.pretrained import fetch_pretrained_weights
from clearpane.models.shapes import resize_image
from clearpane.results.errors import ModelError
from clearpane.runtime.model import Model
from clearpane_export.data.labels import FLOOR, NOT_FLOOR
from clearpane_export.data.splits import open_splits
from clearpane_export.export import load_folder
from clearpane_export.export.parity import check_parity
from clearpane_export.network import normalize_pixels
from clearpane_export.recipes import read_recipe
from tests.training.toy_dataset import train_recipe, write_toy_dataset


def test_floor_masks_split_only_labeled_background(tiny_recipe, tmp_path):
    write_toy_dataset(tmp_path, 2)
    (tmp_path / "scene").mkdir()
    scene_ids = np.repeat(np.uint8([255, 0, 7]), 32)[:, None].repeat(128, axis=1)
    for index in range(2):
        Image.fromarray(scene_ids).save(tmp_path / "scene" / f"{index}.png")
    recipe = read_recipe(tiny_recipe, ["network.floor=true", "data=[{floor={masks='scene', ids=[7]}}]"])

    ids = open_splits(recipe, [tmp_path]).training[0].load().ids

    class_ids = np.asarray(Image.open(tmp_path / "masks" / "0.png"))
    background_ids = np.repeat([0, NOT_FLOOR, FLOOR], 32)[:, None]
    np.testing.assert_array_equal(ids, np.where(class_ids > 0, class_ids, background_ids))


def test_floor_only_run_learns_floor_and_keeps_masks(tiny_recipe, toy_dataset, trained_run, tmp_path):
    initial = train_recipe(tiny_recipe, toy_dataset, tmp_path / "initial", "schedule.steps=1")
    settings = ["network={floor=true, floor_width=8}", f"data=[{{label_files=['{trained_run / 'floor.xz'}']}}]"]
    settings += ["schedule={floor_only=true, steps=60, feature_reuse=4, learning_rate=0.03}"]
    trained = train_recipe(tiny_recipe, toy_dataset, tmp_path / "floor", *settings, initial_checkpoint=initial)

    pixels = resize_image(decode_image(toy_dataset / "images" / "0.png").pixels, (56, 70))[None]
    with torch.no_grad():
        before, after = (each.network(normalize_pixels(torch.from_numpy(pixels)))[-1] for each in (initial, trained))
    assert torch.equal(after.merge, before.merge)
    assert after.floor[..., -2:, :].sigmoid().mean() > after.floor[..., :8, :].sigmoid().mean() + 0.3


@pytest.mark.slow
def test_exported_floor_output_matches_pytorch_and_labels(trained_model, toy_dataset):
    pixels = resize_image(decode_image(toy_dataset / "images" / "0.png").pixels, (56, 70))[None]
    floor = Model(trained_model, "cpu").predict(pixels)[2]
    with torch.no_grad():
        expected = (
            load_folder(trained_model).network(normalize_pixels(torch.from_numpy(pixels)))[-1].floor[:, 0].sigmoid()
        )
    assert np.abs(floor - expected.numpy()).mean() < 1e-3
    assert floor[:, -2:].mean() > floor[:, :8].mean() + 0.2


@pytest.mark.slow
def test_parity_check_with_different_floor_head_fails(trained_model):
    network = load_folder(trained_model).network
    graph = load_graph(trained_model, fetch_pretrained_weights(network.config.backbone_spec.pretrained))
    network.decoder.floor_head.bias.data += 1
    with pytest.raises(ModelError, match="on the floor map"):
        check_parity(network, graph, [(56, 70)])
