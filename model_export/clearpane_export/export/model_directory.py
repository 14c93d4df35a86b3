"""Writes a model directory from a checkpoint, and loads one as a checkpoint."""

import copy
import json
import logging
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors import numpy as numpy_files
from safetensors import torch as torch_files
from torch import Tensor

from clearpane.compiler import convert_model, load_graph
from clearpane.compiler.fold import PRETRAINED_NAMES_KEY
from clearpane.io.image import ImageInput, decode_image
from clearpane.models import resolve_model_directory
from clearpane.models.checksums import verify_checksums, write_checksums
from clearpane.models.model_directory import CALIBRATION_FILE, stage_model_directory
from clearpane.models.pretrained import fetch_pretrained_weights
from clearpane.models.shapes import resize_image
from clearpane.models.spec import GRAPH_FILE, WEIGHTS_FILE, ModelSpec
from clearpane.results.errors import ModelError
from clearpane_export.checkpoints import Checkpoint
from clearpane_export.export.calibration import calibrate_activations, is_int8_within_tolerance, merge_calibrations
from clearpane_export.export.parity import check_parity
from clearpane_export.export.tracing import trace_network
from clearpane_export.image_errors import name_image_in_errors
from clearpane_export.network import EBLNet, NetworkConfig
from clearpane_export.network.pretrained import load_frozen_weights, map_dinov2_keys
from clearpane_export.network.state_dict import load_state_strictly

log = logging.getLogger(__name__)

MAX_CALIBRATION_IMAGES = 32
"""A larger set is subsampled: more images barely change the activation ranges."""


def export(
    checkpoint: Checkpoint,
    folder: str | Path,
    *,
    photos: Sequence[ImageInput] = (),
    initial_model: Path | None = None,
    overwrite: bool = False,
) -> ModelSpec:
    """Export `checkpoint` to ONNX and write a model directory. Nothing is written on failure.

    Args:
        checkpoint: The network and its metadata.
        folder: The model directory to write.
        photos: Unlabeled, representative images for int8 calibration. Without them, a CPU runs the model in fp32.
        initial_model: The model directory that `checkpoint` was fine-tuned from. The int8 ranges include its own.
        overwrite: Replace a model in that directory.

    Returns:
        The spec that was written to `model.json`.

    Raises:
        ModelError: The directory contains a model, a weight is not finite, or the graph disagrees with PyTorch.
        BadImageError: A calibration image cannot be decoded.
    """
    spec = _create_spec(checkpoint)
    with stage_model_directory(Path(folder), overwrite=overwrite) as staging_directory:
        images = _load_calibration_images(photos, spec)
        network = copy.deepcopy(checkpoint.network).float().cpu().eval()
        weights = _get_stored_weights(network, use_fp16=spec.pretrained is not None)
        network.load_state_dict(weights, strict=False)
        (staging_directory / WEIGHTS_FILE).write_bytes(torch_files.save(weights))
        model = trace_network(network, spec.shapes[0])
        pretrained = fetch_pretrained_weights(spec.pretrained) if spec.pretrained else None
        if pretrained:
            with safe_open(pretrained, "numpy") as file:
                names = map_dinov2_keys(file.keys())
            inputs = {value.name for value in model.graph.input} - weights.keys()
            key_map = {model_key: pretrained_key for model_key, pretrained_key in names.items() if model_key in inputs}
            onnx.helper.set_metadata_props(model, {PRETRAINED_NAMES_KEY: json.dumps(key_map)})
        onnx.save(model, staging_directory / GRAPH_FILE)
        spec.write(staging_directory)

        graph = load_graph(staging_directory, pretrained)
        check_parity(network, graph, spec.shapes)
        if images:
            calibration, expected = calibrate_activations(graph, images)
            if initial_model and (initial_path := initial_model / CALIBRATION_FILE).exists():
                calibration = merge_calibrations(calibration, numpy_files.load_file(initial_path))
            (staging_directory / CALIBRATION_FILE).write_bytes(numpy_files.save(calibration))
            del graph, network  # the next step needs as much memory again
            if is_int8_within_tolerance(convert_model(staging_directory, "int8", pretrained), images, expected):
                spec = spec.model_copy(update={"cpu_precision": "int8"})
                spec.write(staging_directory)
        else:
            log.warning("There are no int8 calibration images, so a CPU will run this model in fp32, at half the speed")
        write_checksums(staging_directory)
    return spec


def load_folder(folder: str | Path | None = None) -> Checkpoint:
    """Load an exported model as a checkpoint, to fine-tune it or to export it again.

    Args:
        folder: A model directory or a built-in name. Defaults to the default model.

    Returns:
        The checkpoint, with its network on the CPU in eval mode.

    Raises:
        ModelError: The directory is missing, incomplete or damaged, or `export` did not write it.
    """
    directory = resolve_model_directory(folder)
    spec = ModelSpec.read(directory)
    if spec.network is None:
        raise ModelError(f"{directory} was not written by `clearpane-model export`, so its network is unknown")
    verify_checksums(directory)
    try:
        network = EBLNet(NetworkConfig(**spec.network))
        weights = torch_files.load_file(directory / WEIGHTS_FILE)
    except ValidationError as error:
        raise ModelError(
            f"{directory} has a network configuration that this release does not support: upgrade clearpane"
        ) from error
    except (OSError, SafetensorError) as error:
        raise ModelError(f"cannot read {directory / WEIGHTS_FILE} ({error}): copy the whole directory") from error
    load_frozen_weights(network, directory)
    load_state_strictly(network, weights, directory, network.trained_state())
    return Checkpoint(network.eval(), tuple(spec.classes), spec.sizes, spec.name, spec.source)


def _create_spec(checkpoint: Checkpoint) -> ModelSpec:
    config = checkpoint.network.config
    if len(checkpoint.classes) != config.class_count:
        raise ModelError(f"the network has {config.class_count} classes, not {', '.join(checkpoint.classes)}")
    return ModelSpec(
        name=checkpoint.name,
        classes=list(checkpoint.classes),
        sizes=checkpoint.sizes,
        cuda_precision="fp32" if config.context == "danet" else "fp16",  # its sums can overflow in fp16
        source=checkpoint.source,
        pretrained=config.backbone_spec.pretrained,
        network=config.model_dump(),
    )


def _get_stored_weights(network: EBLNet, use_fp16: bool) -> dict[str, Tensor]:
    """Return the trained state. With `use_fp16`, matrices are fp16; normalization statistics need fp32's range."""
    weights = {
        name: (tensor.half() if use_fp16 and tensor.ndim > 1 else tensor).contiguous()
        for name, tensor in network.trained_state().items()
    }
    if non_finite_keys := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise ModelError(f"{non_finite_keys[0]} is not finite, so training diverged: export an earlier checkpoint")
    return weights


def _load_calibration_images(sources: Sequence[ImageInput], spec: ModelSpec) -> list[np.ndarray]:
    """Decode an evenly spaced subset of `sources`, cycling through the model's input sizes."""
    images, sizes = [], cycle(spec.sizes)
    for index in np.linspace(0, len(sources) - 1, min(len(sources), MAX_CALIBRATION_IMAGES), dtype=int):
        source = sources[index]
        with name_image_in_errors(source if isinstance(source, str | Path) else f"photos[{index}]"):
            image = decode_image(source)
        images.append(resize_image(image.pixels, spec.select_input_shape(next(sizes), image.width, image.height)))
    return images
