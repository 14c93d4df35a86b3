from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clearpane.results.errors import DatasetError
from clearpane_export.data import augmentation, rendered_samples, synthetic
from clearpane_export.data.augmentation import Sample
from clearpane_export.data.labels import FLOOR, NOT_FLOOR
from clearpane_export.data.sampling import BatchDataset
from clearpane_export.data.splits import open_splits, select_held_out_indices
from clearpane_export.recipes import read_recipe
from clearpane_export.training.sample_pool import POOL_BATCH_COUNT, replay_samples
from tests.training.toy_dataset import write_toy_dataset

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.sampled_from([(56, 70), (70, 42)]))
def test_perspective_crop_keeps_labels_aligned_with_pixels(seed, shape):
    ids = np.zeros((120, 200), np.uint8)
    ids[30:90, 20:110] = 1
    cropped = augmentation.apply_random_perspective_crop(
        Sample(np.dstack([ids * 255] * 3), ids), shape, np.random.default_rng(seed)
    )
    assert cropped.ids.shape == shape
    # An edge that passes through pixel centers can round either way, so mismatches are allowed only next to an edge.
    is_mismatch = (cropped.pixels[..., 0] > 127) != cropped.ids
    is_near_edge = cv2.morphologyEx(cropped.ids, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    assert is_mismatch.mean() < 0.02
    assert not (is_mismatch & ~is_near_edge)[1:-1, 1:-1].any()


def test_compose_scene_yields_glass_mirror_and_empty_scenes():
    rng, fractions = np.random.default_rng(0), []
    room = Sample(rng.integers(0, 255, (96, 128, 3), np.uint8), np.zeros((96, 128), np.uint8))
    person = Sample(room.pixels[:40, :20], np.ones((40, 20), np.uint8))
    for _ in range(80):
        scene = synthetic.compose_scene(
            lambda: room, lambda: person, synthetic.ClassIds(glass=3, mirror=5), (56, 70), rng
        )
        assert scene.pixels.shape == (56, 70, 3)
        assert set(np.unique(scene.ids)) <= {0, 3, 5}
        fractions.append([np.mean(scene.ids == 3), np.mean(scene.ids == 5)])
    glass, mirror = np.transpose(fractions)
    assert glass.max() > 0.9
    assert mirror.max() > 0.05
    assert (glass + mirror).min() == 0


@given(st.integers(2, 500), st.floats(0.01, 0.5))
def test_held_out_indices_form_at_most_two_runs(image_count, fraction):
    held_out = select_held_out_indices(image_count, fraction)
    assert len(held_out) == max(1, round(image_count * fraction))
    assert held_out <= set(range(image_count))
    assert sum(index - 1 not in held_out for index in held_out) <= 2


def test_epoch_over_all_processes_has_each_training_image_once(tiny_recipe, toy_dataset):
    recipe = read_recipe(tiny_recipe, ["data=[{held_out=0.33}]"])
    splits = open_splits(recipe, [toy_dataset])
    assert not {image.path for image in splits.training} & {image.path for image in splits.validation["rooms"]}
    shards = [BatchDataset(recipe, splits, rank, world_size=2) for rank in range(2)]
    batch_pixels = torch.cat([shard[step][0] for step in range(2) for shard in shards])
    assert torch.equal(batch_pixels, torch.cat([BatchDataset(recipe, splits)[step][0] for step in range(2)]))
    expected = [augmentation.resize_sample(image.load(), (56, 70)).pixels.sum() for image in splits.training]
    assert sorted(pixels.sum().item() for pixels in batch_pixels) == sorted(expected)


def test_image_held_out_by_one_source_is_omitted_from_other_sources(tiny_recipe, toy_dataset):
    recipe = read_recipe(tiny_recipe, ['data=[{held_out=0.25}, {folder="images", unlabeled=true}]'])
    splits = open_splits(recipe, [toy_dataset])
    training_counts = Counter(image.path for image in splits.training)
    assert set(training_counts.values()) == {2}
    assert training_counts.keys().isdisjoint(image.path for image in splits.validation_images)


def test_open_splits_with_missing_mask_names_the_file(tiny_recipe, tmp_path):
    (write_toy_dataset(tmp_path) / "masks" / "7.png").unlink()
    with pytest.raises(DatasetError, match=r"7\.png"):
        open_splits(read_recipe(tiny_recipe), [tmp_path])


def test_replay_pool_is_bounded_and_keeps_features_with_their_sample():
    sources = [(torch.tensor([[2 * step], [2 * step + 1]]),) * 2 for step in range(200)]
    batches = list(replay_samples([(pixels, pixels + 1000) for pixels, _ in sources], reuse_count=3, seed=0))
    assert all(torch.equal(features, pixels + 1000) for pixels, features in batches)
    assert len(batches[-1][0]) == 6
    use_counts = Counter(value for batch in batches for value in batch[0].flatten().tolist())
    assert max(use_counts.values()) == 3
    assert 3 * 400 - use_counts.total() == POOL_BATCH_COUNT * 4


def test_rendered_samples_use_recipe_class_ids_and_floor_labels(tiny_recipe, monkeypatch):
    monkeypatch.setattr(rendered_samples, "RENDER_SHAPE", (48, 64))
    settings = ['classes=["background","mirror","glass"]', "network.floor=true", "synthetic.rendered_pairs=2"]
    wall = Sample(np.full((60, 80, 3), 128, np.uint8), np.zeros((60, 80), np.uint8))
    samples = rendered_samples.render_samples(read_recipe(tiny_recipe, settings), [lambda: wall])
    assert len(samples) == 4
    assert {2, FLOOR, NOT_FLOOR} <= set(np.unique([sample.ids for sample in samples])) <= {1, 2, FLOOR, NOT_FLOOR}
    assert ((samples[0].ids == 2) & (samples[1].ids != 2)).any()
