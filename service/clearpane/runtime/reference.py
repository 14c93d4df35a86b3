"""The reference outputs of a model: what its unmodified fp32 graph gives on a CPU for one built-in image."""

import hashlib
import io
import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from clearpane.io.atomic_write import write_atomically
from clearpane.io.image import decode_image
from clearpane.models.cache import get_cache_directory
from clearpane.models.checksums import compute_checksums
from clearpane.models.model_directory import REFERENCE_FILE
from clearpane.models.pretrained import compute_sha256, fetch_pretrained_weights
from clearpane.models.shapes import resize_image
from clearpane.models.spec import ModelSpec
from clearpane.results.errors import ModelError

log = logging.getLogger(__name__)

_IMAGE_PATH = Path(__file__).with_name("reference_image.jpg")
"""A reduced copy of the rendered docs/lobby.jpg. It shows glass, so that an empty mask cannot match the reference."""


def load_reference_input(spec: ModelSpec) -> np.ndarray:
    """Return the built-in image as a batch of one, at the first shape of the model's default size."""
    return resize_image(decode_image(_IMAGE_PATH).pixels, spec.sizes["default"][0])[None]


def load_reference_outputs(directory: Path, spec: ModelSpec) -> list[np.ndarray]:
    """Read the reference outputs from the model directory or the cache, or compute them and try to cache them.

    Args:
        directory: The model directory.
        spec: Its spec.

    Returns:
        The outputs for `load_reference_input`, in the order of `list_output_names`.

    Raises:
        ModelError: No reference is stored, and it cannot be computed.
    """
    key = _compute_key(directory, spec)
    cache_path = get_cache_directory() / f"reference-{key}.npz"
    if outputs := _read_outputs(directory / REFERENCE_FILE, key) or _read_outputs(cache_path, key):
        return outputs
    outputs = _compute_outputs(directory, spec)
    with suppress(OSError):  # A read-only container computes it at each start.
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        _write_outputs(cache_path, key, outputs)
    return outputs


def store_reference_outputs(directory: Path, spec: ModelSpec) -> None:
    """Write `REFERENCE_FILE` to the model directory, so that other machines are compared with this one.

    Raises:
        ModelError: The reference cannot be computed.
    """
    _write_outputs(directory / REFERENCE_FILE, _compute_key(directory, spec), load_reference_outputs(directory, spec))


def _compute_key(directory: Path, spec: ModelSpec) -> str:
    """Hash everything that the outputs depend on, so that a reference of other weights is never used."""
    checksums = [*compute_checksums(directory).values(), compute_sha256(_IMAGE_PATH)]
    parts = [*checksums, spec.pretrained.sha256 if spec.pretrained else "", repr(spec.sizes["default"][0])]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:24]


def _read_outputs(path: Path, key: str) -> list[np.ndarray] | None:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return [arrays[name] for name in arrays if name != "key"] if arrays["key"] == key else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Exception as error:  # zipfile and NumPy raise many types. The archive's CRC-32 detects changed values.
        log.warning("Ignoring %s, which cannot be read: %s", path, error)
        return None


def _write_outputs(path: Path, key: str, outputs: list[np.ndarray]) -> None:
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, *outputs, key=key)


def _compute_outputs(directory: Path, spec: ModelSpec) -> list[np.ndarray]:
    """Run the fp32 graph in a subprocess, so that the server never holds its weights."""
    log.info("Computing the reference outputs of %s", spec.name)
    paths = [directory, fetch_pretrained_weights(spec.pretrained, directory)] if spec.pretrained else [directory]
    command = [sys.executable, "-m", "clearpane.runtime.reference_worker", *(str(path.absolute()) for path in paths)]
    # `-m` puts the working directory on sys.path, so the user's own could shadow a module.
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"exit status {process.returncode}, possibly out of memory"
        raise ModelError(f"cannot run {directory} in fp32 on the CPU: {cause}")
    with np.load(io.BytesIO(process.stdout)) as arrays:
        outputs = list(arrays.values())
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{directory} gives values that are not numbers in fp32 on the CPU: export the model again")
    return outputs
