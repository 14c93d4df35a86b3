"""Opens and validates a recipe's datasets, and splits them into training and validation images."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from clearpane.datasets import IGNORE_INDEX, ClassMatch, Dataset, match_classes, open_dataset
from clearpane.datasets.matching import merge_classes
from clearpane.io.image import IMAGE_SUFFIXES, decode_image
from clearpane.models.shapes import fit_longest_side
from clearpane.results.errors import DatasetError
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane_export.data.augmentation import Sample
from clearpane_export.data.labels import ANY_FOREGROUND, add_floor_labels, apply_label_layer, read_label_file
from clearpane_export.data.rendered_samples import render_samples
from clearpane_export.image_errors import name_image_in_errors
from clearpane_export.recipes import DataSource, LabelSelection, Recipe

log = logging.getLogger(__name__)

HELD_OUT_RUN_COUNT = 2
MAX_SIDE_PX = 1024  # more than any crop needs
MIN_CUTOUT_AREA_PX = 5000


@dataclass(frozen=True)
class LabeledImage:
    path: Path
    load: Callable[[], Sample]
    """Returns the pixels and the recipe's class ids. A large JPEG is decoded at a reduced scale."""


@dataclass
class TrainingSplits:
    training: list[LabeledImage] = field(default_factory=list)
    """One epoch: a repeated image is listed that many times."""
    validation: dict[str, list[LabeledImage]] = field(default_factory=dict)
    """By dataset name."""
    cutouts: list[Sample] = field(default_factory=list)
    rendered: list[Sample] = field(default_factory=list)

    @property
    def validation_images(self) -> list[LabeledImage]:
        return [image for images in self.validation.values() for image in images]


def open_splits(recipe: Recipe, data_directories: Sequence[Path]) -> TrainingSplits:
    """Open every data source of `recipe`, and read each file once so that an invalid one fails before training.

    Raises:
        DatasetError: A dataset is missing or invalid, or no training image remains.
    """
    splits = TrainingSplits()
    cutouts = recipe.synthetic.active_cutouts
    names = [source.folder for source in recipe.data if source.folder] + ([cutouts.folder] if cutouts else [])
    roots = {name: _find_dataset(name, data_directories) for name in names}
    if all(source.folder for source in recipe.data):
        _log_unused_directories(roots, data_directories)
    for source in recipe.data:
        for root in [roots[source.folder]] if source.folder else data_directories:
            images = _open_source(root, source, recipe)
            held_out = select_held_out_indices(len(images), source.held_out)
            validation = [images[index] for index in sorted(held_out)]
            if source.validation_split:
                update = {"split": source.validation_split, "labels": None, "label_files": (), "floor": None}
                validation += _open_source(root, source.model_copy(update=update), recipe)
            if validation:
                splits.validation.setdefault(root.resolve().name, []).extend(validation)
            for image in images:
                splits.training += [image] * _compute_repeat_count(image, source, recipe.classes)
    # Validation images are removed last, because two sources can read one directory, with and without labels.
    validation_paths = {image.path for image in splits.validation_images}
    splits.training = [image for image in splits.training if image.path not in validation_paths]
    if not splits.training:
        raise DatasetError("no training image remains: label more images, or lower held_out")
    if cutouts:
        splits.cutouts = _extract_cutouts(roots[cutouts.folder], cutouts)
    if recipe.synthetic.share and recipe.synthetic.rendered_pairs:
        splits.rendered = render_samples(recipe, [image.load for image in splits.training])
    return splits


def select_held_out_indices(image_count: int, fraction: float) -> set[int]:
    """Select contiguous runs, because a video frame between two training frames would inflate the score."""
    held_out_count = max(1, round(image_count * fraction)) if fraction else 0
    indices: set[int] = set()
    for run, members in enumerate(np.array_split(range(held_out_count), HELD_OUT_RUN_COUNT), start=1):
        end = image_count * run // HELD_OUT_RUN_COUNT
        indices.update(range(end - len(members), end))
    return indices


def find_image_paths(directory: Path) -> list[Path]:
    """Return the sorted paths of the images below `directory`, except hidden files."""
    return sorted(path for path in directory.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)


def list_images(directory: Path) -> dict[str, Path]:
    """Find the images below `directory`, keyed as in a label file: by file name without the suffix.

    Raises:
        DatasetError: Two images have the same key.
    """
    paths: dict[str, Path] = {}
    for path in find_image_paths(directory):
        if paths.setdefault(path.stem, path) != path:
            raise DatasetError(f"{paths[path.stem]} and {path} have the same name {path.stem!r}: rename one")
    return paths


def _find_dataset(name: str, data_directories: Sequence[Path]) -> Path:
    exact_matches = [directory for directory in data_directories if directory.resolve().name == name]
    for candidate in (*exact_matches, *(directory / name for directory in data_directories)):
        if candidate.is_dir():
            return candidate
    raise DatasetError(f"the recipe needs the dataset {name!r}: pass its directory, or the parent, with --data")


def _log_unused_directories(roots: Mapping[str, Path], data_directories: Sequence[Path]) -> None:
    for directory in data_directories:
        if not any(root in (directory, directory / name) for name, root in roots.items()):
            log.warning("--data %s has no effect: the recipe reads only %s", directory, ", ".join(roots))


def _open_source(root: Path, source: DataSource, recipe: Recipe) -> list[LabeledImage]:
    label_files = [read_label_file(path) for path in source.label_files]
    labeled_names = {name for layers in label_files for name in layers}
    if source.unlabeled:
        paths = [path for name, path in list_images(root).items() if name in labeled_names or not source.label_files]
        images = [LabeledImage(path, partial(_load_unlabeled, path)) for path in paths]
    else:
        images = _open_labeled(root, source, recipe)
    if missing := sorted(labeled_names - {image.path.stem for image in images}):
        raise DatasetError(f"label_files name {len(missing)} images that {root} lacks, such as {missing[0]!r}")
    images = [image for image in images if not any(map(image.path.match, source.exclude))]

    def finalize_image(image: LabeledImage) -> LabeledImage:
        def load_sample() -> Sample:
            pixels, ids = image.load()
            for layers in label_files:
                if (layer := layers.get(image.path.stem)) is not None:
                    ids = apply_label_layer(ids, layer)
            return Sample(pixels, ids)

        result = replace(image, load=cache(load_sample) if recipe.cache_images else load_sample)
        if recipe.cache_images or source.unlabeled:
            result.load()
        return result

    with ThreadPoolExecutor(count_available_cpus()) as pool:
        return list(pool.map(finalize_image, images))


def _open_labeled(root: Path, source: DataSource, recipe: Recipe) -> list[LabeledImage]:
    dataset = open_dataset(root, source.split, labels=source.labels, purpose="train")
    dataset.check()
    match = match_classes(dataset.classes, recipe.classes)
    if source.two_classes_are_foreground and len(dataset.classes) == 2 and match.targets == (0, 1):
        match = merge_classes(dataset.classes, recipe.classes, match.targets)
    log.info("%s: %d images, classes %s", root, len(dataset), match.description)
    floor = None
    if source.floor and recipe.network.floor:
        floor = open_dataset(root, source.split, masks=source.floor.masks, purpose="train"), source.floor.ids
    return [
        LabeledImage(dataset.get_image_path(index), partial(_load_labeled, dataset, index, match, floor))
        for index in range(len(dataset))
    ]


def _compute_decode_shape(width: int, height: int) -> tuple[int, int]:
    return fit_longest_side((height, width), MAX_SIDE_PX)


def _load_labeled(dataset: Dataset, index: int, match: ClassMatch, floor: tuple[Dataset, list[int]] | None) -> Sample:
    image = dataset.read_image(index, _compute_decode_shape)

    def load_ids(source: Dataset) -> np.ndarray:
        ids = source.read_labels(index, image.width, image.height)
        return cv2.resize(ids, image.pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    ids = match(load_ids(dataset))
    if match.merged:
        ids = np.where(ids == 1, np.uint8(ANY_FOREGROUND), ids)
    if floor:
        floor_dataset, floor_ids = floor
        scene_ids = load_ids(floor_dataset)
        ids = np.where(scene_ids == IGNORE_INDEX, ids, add_floor_labels(ids, np.isin(scene_ids, floor_ids)))
    return Sample(image.pixels, ids)


def _load_unlabeled(path: Path) -> Sample:
    with name_image_in_errors(path):
        pixels = decode_image(path, min_shape=_compute_decode_shape).pixels
    return Sample(pixels, np.full(pixels.shape[:2], IGNORE_INDEX, np.uint8))


def _compute_repeat_count(image: LabeledImage, source: DataSource, classes: Sequence[str]) -> int:
    if not source.repeat_with:
        return source.repeat
    ids = image.load().ids
    counts = (count for name, count in source.repeat_with.items() if (ids == classes.index(name)).any())
    return max([source.repeat, *counts])


def _extract_cutouts(root: Path, selection: LabelSelection) -> list[Sample]:
    dataset, cutouts = open_dataset(root, masks=selection.masks, purpose="train"), []
    for index in range(len(dataset)):
        pixels, ids = dataset.load(index)
        _, components, stats, _ = cv2.connectedComponentsWithStats(np.isin(ids, selection.ids).view(np.uint8))
        for component, (left, top, width, height, area) in enumerate(stats[1:], start=1):
            if area >= MIN_CUTOUT_AREA_PX:
                window = np.s_[top : top + height, left : left + width]
                cutouts.append(Sample(pixels[window].copy(), (components[window] == component).view(np.uint8)))
    return cutouts
