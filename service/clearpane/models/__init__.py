"""The model artifact: its spec, directory, pretrained weights and cache of prepared graphs."""

import logging
from pathlib import Path

log = logging.getLogger(__name__)

BUILT_IN_MODEL_NAMES = ("default", "large")
DEFAULT_MODEL_DIRECTORY = Path(__file__).parent / "default"


def resolve_model_directory(model: str | Path | None = None) -> Path:
    """Return the directory of a model that is given by path or by built-in name.

    If the working directory has a subdirectory with a built-in name, it takes precedence provided that it contains
    `model.json`. A warning then says which of the two is used.

    Args:
        model: A model directory, one of `BUILT_IN_MODEL_NAMES`, or None for the default model.

    Returns:
        The model directory, which is not checked for existence.
    """
    if not model:
        return DEFAULT_MODEL_DIRECTORY
    path = Path(model)
    if str(path) not in BUILT_IN_MODEL_NAMES:
        return path
    if (path / "model.json").exists():
        log.warning("Using the directory %s, not the built-in model %r", path.absolute(), path.name)
        return path.absolute()
    if path.is_dir():
        log.warning("Using the built-in model %r, because %s has no model.json", path.name, path.absolute())
    return DEFAULT_MODEL_DIRECTORY.with_name(path.name)
