"""The cache of prepared graphs: a model's graph with its weights, compiled once for each backend and precision."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from clearpane.io.atomic_write import replace_durably
from clearpane.models.checksums import verify_checksums, write_checksums
from clearpane.models.model_directory import (
    CALIBRATION_FILE,
    CHECKSUMS_FILE,
    PREPARED_GRAPHS,
    PRETRAINED_FILE,
    list_model_files,
    stage_model_directory,
)
from clearpane.models.pretrained import compute_sha256, fetch_pretrained_weights
from clearpane.models.spec import GRAPH_FILE, WEIGHTS_FILE, ModelSpec, Precision
from clearpane.results.errors import ModelError

log = logging.getLogger(__name__)

CONVERTER_VERSION = 1
"""Part of the cache key. Increment it when the converter's output changes, to invalidate the prepared graphs."""


class CompileOptions(NamedTuple):
    """How an execution backend needs a graph to be compiled."""

    precision: Precision
    passes: tuple[str, ...] = ()
    """Keys of `clearpane.compiler.OPTIONAL_PASSES`, in the order in which they are applied."""


def get_cache_directory() -> Path:
    """Return CLEARPANE_CACHE, or the user's cache directory. It may not exist."""
    return Path(os.environ.get("CLEARPANE_CACHE") or user_cache_path("clearpane"))


def prepare_graph(directory: Path, spec: ModelSpec, options: CompileOptions) -> Path:
    """Find an intact prepared graph in the model directory or the cache, or compile one into the cache.

    A prepared graph is named `prepared-PRECISION-KEY-CHECKSUM.onnx`. KEY hashes the compiler's inputs, and CHECKSUM the
    file's own content, so one atomic rename stores both the graph and its checksum.

    Args:
        directory: The model directory.
        spec: Its spec.
        options: The precision and the graph passes.

    Returns:
        The path of an ONNX file that is ready to run.

    Raises:
        ModelError: A model file is missing or damaged, or the cache is not writable.
    """
    if not (directory / GRAPH_FILE).is_file():
        raise ModelError(f"{directory} has no {GRAPH_FILE}: copy the whole model directory")
    checksums = verify_checksums(directory)
    has_external_weights = spec.network or spec.pretrained or (directory / WEIGHTS_FILE).exists()
    if options.precision == "fp32" and not has_external_weights:
        return directory / GRAPH_FILE
    if options.precision == "int8" and not (directory / CALIBRATION_FILE).exists():
        raise ModelError(f"{directory} has no {CALIBRATION_FILE}, which int8 needs: export the model with --photos")
    prefix = f"prepared-{options.precision}-{_compute_cache_key(checksums.values(), spec, options)}"
    cache_directory = get_cache_directory()
    try:
        if graph_path := _find_intact_graph(directory, prefix) or _find_intact_graph(cache_directory, prefix):
            return graph_path
        cache_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_directory / f"{prefix}.lock"):
            for path in cache_directory.glob(f"{prefix}-*.onnx"):
                if _is_intact(path):  # Another process compiled it while this one waited for the lock.
                    return path
                path.unlink()
            return _compile_graph(directory, spec, options, cache_directory / prefix)
    except OSError as error:
        raise ModelError(
            f"cannot prepare the model in {cache_directory} ({error}): set CLEARPANE_CACHE to a writable directory, "
            "or serve a directory written by `clearpane prepare`"
        ) from error


def bundle_model(
    directory: Path, output_directory: Path, variants: Iterable[CompileOptions], *, overwrite: bool = False
) -> None:
    """Write a copy of a model that needs neither a network nor a cache.

    Args:
        directory: The model directory.
        output_directory: Where to write the copy.
        variants: The options of each prepared graph to include.
        overwrite: Whether to replace a model in `output_directory`.

    Raises:
        ModelError: The model cannot be prepared, or `output_directory` contains a model and `overwrite` is false.
    """
    spec = ModelSpec.read(directory)
    with stage_model_directory(output_directory, overwrite=overwrite) as staging_directory:
        for path in list_model_files(directory):
            if not path.match(PREPARED_GRAPHS):
                shutil.copyfile(path, staging_directory / path.name)
        if not (staging_directory / CHECKSUMS_FILE).exists():
            write_checksums(staging_directory)
        if spec.pretrained:  # A later release can then prepare the model again offline.
            shutil.copyfile(fetch_pretrained_weights(spec.pretrained, directory), staging_directory / PRETRAINED_FILE)
        for options in variants:
            graph_path = prepare_graph(directory, spec, options)
            shutil.copyfile(graph_path, staging_directory / graph_path.name)


def _compute_cache_key(checksums: Iterable[str], spec: ModelSpec, options: CompileOptions) -> str:
    """Hash every input of the compiler. The key does not depend on the CPU or GPU model."""
    parts = [str(CONVERTER_VERSION), *checksums, repr(spec.pretrained), repr(spec.shapes), *options.passes]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:24]


def _compute_checksum(path: Path) -> str:
    return compute_sha256(path)[:16]


def _is_intact(graph_path: Path) -> bool:
    try:
        return graph_path.stem.endswith(f"-{_compute_checksum(graph_path)}")
    except FileNotFoundError:  # Another process has just deleted a damaged file.
        return False


def _find_intact_graph(directory: Path, prefix: str) -> Path | None:
    for path in directory.glob(f"{prefix}-*.onnx"):
        if _is_intact(path):
            return path
        log.warning("Ignoring %s, which is damaged: its content does not match the checksum in its name", path)
    return None


def _compile_graph(directory: Path, spec: ModelSpec, options: CompileOptions, output_prefix: Path) -> Path:
    """Run the compiler in a subprocess, so that the server never holds the fp32 weights or imports `onnx`."""
    log.info("Preparing %s in %s, once", spec.name, options.precision)
    # The download runs in this process, where its progress bar is visible.
    pretrained_paths = [fetch_pretrained_weights(spec.pretrained, directory)] if spec.pretrained else []
    temporary_path = output_prefix.with_suffix(".partial")
    paths = [str(path.absolute()) for path in (directory, temporary_path, *pretrained_paths)]
    command = [sys.executable, "-m", "clearpane.compiler", options.precision, ",".join(options.passes), *paths]
    try:
        # `-m` puts the working directory on sys.path, so the user's own could shadow a module.
        process = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True, errors="replace"
        )
        if process.returncode:
            last_line = process.stderr.strip().rpartition("\n")[2]
            cause = last_line or f"the compiler exited with status {process.returncode}, possibly out of memory"
            raise ModelError(f"cannot prepare {directory}: {cause}")
        graph_path = Path(f"{output_prefix}-{_compute_checksum(temporary_path)}.onnx")
        replace_durably(temporary_path, graph_path)
        return graph_path
    finally:
        temporary_path.unlink(missing_ok=True)
