"""The loaded models by name, with the version and health of each."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

from clearpane.models import resolve_model_directory
from clearpane.models.checksums import compute_checksums
from clearpane.models.spec import ModelSpec
from clearpane.results.errors import ModelError, UnknownModelError
from clearpane.runtime.model import Model

MAX_CONSECUTIVE_FAILURES = 10
"""A model is unhealthy from this many consecutive failed inferences until its next successful one."""


class ModelVersion(NamedTuple):
    """Identifies a model's weights in responses, logs and metrics."""

    name: str
    weights_hash: str

    def __str__(self) -> str:
        """Return `NAME@HASH`, with the name percent-encoded so that it is valid in an HTTP header."""
        return f"{quote(self.name, safe='')}@{self.weights_hash}"


def compute_weights_hash(model: Model) -> str:
    """Return 12 hexadecimal digits that depend on the graph, the weights and the calibration, and not on the device."""
    checksums = list(compute_checksums(model.directory).values())
    if model.spec.pretrained:
        checksums.append(model.spec.pretrained.sha256)
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest()[:12]


@dataclass
class ModelHealth:
    """The inference failure counts of one model."""

    failure_count: int = 0
    consecutive_failure_count: int = 0

    @property
    def is_healthy(self) -> bool:
        """Whether fewer than `MAX_CONSECUTIVE_FAILURES` of the latest inferences failed."""
        return self.consecutive_failure_count < MAX_CONSECUTIVE_FAILURES

    def record_inference(self, *, succeeded: bool) -> None:
        """Update the counts. The caller serializes calls."""
        self.failure_count += not succeeded
        self.consecutive_failure_count = 0 if succeeded else self.consecutive_failure_count + 1


class ModelRegistry:
    """Holds models under the names in their `model.json`. Iteration yields them in order, the default first.

    Args:
        models: At least one model.

    Raises:
        ModelError: Two models have the same name.
    """

    def __init__(self, models: Iterable[Model]) -> None:
        self._models: dict[str, Model] = {}
        for model in models:
            name = model.spec.name
            if name in self._models:
                raise ModelError(f"two models are named {name!r}: change `name` in {model.directory / 'model.json'}")
            self._models[name] = model
        self._health = {name: ModelHealth() for name in self._models}
        self._versions = {name: ModelVersion(name, compute_weights_hash(model)) for name, model in self._models.items()}
        self._ordered_models = list(self._models.values())
        self._index_by_name: dict[str | None, int] = {None: 0} | {name: i for i, name in enumerate(self._models)}
        # `load_replacement` passes these on, with the names of `_index_by_name`.
        self._initial_specs = [model.spec for model in self]
        self._sources = [model.directory for model in self]

    @classmethod
    def load(cls, sources: Iterable[str | Path], device: str = "auto", threads: int | None = None) -> Self:
        """Load and warm up models.

        Args:
            sources: Model directories or names of built-in models. If empty, the default built-in model is loaded.
            device: As for `Model`.
            threads: As for `Model`.

        Returns:
            The registry, with the first source as its default.

        Raises:
            ClearpaneError: A model cannot be loaded or run on `device`, or two have the same name.
        """
        directories = [resolve_model_directory(source) for source in sources] or [resolve_model_directory()]
        return cls._load_directories(directories, [device] * len(directories), threads)

    def load_replacement(self, threads: int | None = None) -> Self:
        """Load and warm up the current content of the same directories. This registry is unchanged and stays usable.

        Each model is loaded on the device of the one that it replaces, so a full GPU is an error and not a fallback to
        the CPU. If its name differs, the earlier names are aliases for it.

        Args:
            threads: As for `Model`.

        Returns:
            A new registry.

        Raises:
            ClearpaneError: As for `load`, or a model is incompatible with the one first loaded from its directory.
        """
        replacement = self._load_directories(self._sources, [model.device for model in self], threads)
        for model, initial_spec in zip(replacement, self._initial_specs, strict=True):
            _check_compatibility(model, initial_spec)
        replacement._initial_specs = self._initial_specs
        replacement._index_by_name = self._index_by_name | replacement._index_by_name
        return replacement

    @classmethod
    def _load_directories(cls, directories: list[Path], devices: list[str], threads: int | None) -> Self:
        # Symlinks are resolved once, so that a swap during the load cannot mix the files of two models.
        registry = cls(
            Model(directory.resolve(), device, threads) for directory, device in zip(directories, devices, strict=True)
        )
        registry._sources = directories
        for model in registry:
            model.warm_up(concurrent=True)
        return registry

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models.values())

    def __len__(self) -> int:
        return len(self._models)

    def get_model(self, name: str | None = None) -> Model:
        """Return the model called `name`, or the default one for None.

        Raises:
            UnknownModelError: No model has that name.
        """
        if name not in self._index_by_name:
            raise UnknownModelError(f"model={str(name)[:60]!r} is not loaded: choose {' or '.join(self._models)}")
        return self._ordered_models[self._index_by_name[name]]

    def get_version(self, name: str) -> ModelVersion:
        """Return the version of the loaded model called `name`."""
        return self._versions[name]

    def get_health(self, name: str) -> ModelHealth:
        """Return the live health record of the loaded model called `name`."""
        return self._health[name]

    def list_unhealthy_names(self) -> list[str]:
        """Return the names of the unhealthy models."""
        return [name for name, health in self._health.items() if not health.is_healthy]


def _check_compatibility(model: Model, initial_spec: ModelSpec) -> None:
    """Raise `ModelError` if `model` would reject or mislead a client that was written for `initial_spec`."""
    if missing_sizes := sorted(initial_spec.sizes.keys() - model.spec.sizes.keys()):
        raise ModelError(
            f"{model.directory} lacks the sizes {missing_sizes} of {initial_spec.name!r}, which clients may request: "
            "export it with them, or restart the server"
        )
    if any(new != initial for new, initial in zip(model.spec.classes, initial_spec.classes, strict=False)):
        raise ModelError(
            f"{model.directory} has the classes {model.spec.classes} and {initial_spec.name!r} has "
            f"{initial_spec.classes}, so a class ID would change its meaning: restart the server to use it"
        )
