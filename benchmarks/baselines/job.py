"""The work of a baseline server's worker. Only the framework, and for `pytorch` the runtime, differ."""

import os
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel

from clearpane.io.image import ImageInput
from clearpane.models.spec import ModelSpec
from clearpane.protocol.outputs import encode_output
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane.runtime.model import Prediction
from clearpane.segmenter import Segmenter

CONFIG_VARIABLE = "BASELINE_SERVER_CONFIG"


class ServerConfig(BaseModel):
    """The settings of a baseline server, passed to its processes as JSON in an environment variable."""

    model: Path | None = None
    pytorch: bool = False
    workers: int = 1
    api_servers: int = 1
    """LitServe."""
    fast_queue: bool = False
    """LitServe."""
    batch: int = 1
    threads: int = 1
    """BentoML: requests that one worker runs at once. 0 runs them on its event loop."""

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ[CONFIG_VARIABLE])


class PyTorchModel:
    """A replacement for `clearpane.runtime.model.Model`: eager, fp32, with only the heads that the result needs."""

    def __init__(self, model_directory: Path | None, threads: int) -> None:
        import torch

        from clearpane.models import DEFAULT_MODEL_DIRECTORY
        from clearpane_export.export import load_folder
        from clearpane_export.network.transformer import Projection

        torch.set_num_threads(threads)
        self.spec = ModelSpec.read(model_directory or DEFAULT_MODEL_DIRECTORY)
        self._network = load_folder(model_directory).network
        # Merge the LoRA adapters once: the training modules would merge them on every request.
        for parent in list(self._network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, Projection):
                    weight, bias = (
                        torch.cat([getattr(part, key) for part in child.parts]) for key in ("weight", "bias")
                    )
                    merged = torch.nn.Linear(*weight.shape[::-1])
                    merged.load_state_dict(
                        {"weight": weight + child.up @ child.down if child.rank else weight, "bias": bias}
                    )
                    setattr(parent, name, merged)

    def predict(self, pixels: np.ndarray) -> Prediction:
        import torch

        from clearpane_export.network import normalize_pixels

        with torch.inference_mode():
            last_stage = self._network(normalize_pixels(torch.from_numpy(pixels)))[-1]
            return Prediction(last_stage.merge.softmax(1).numpy(), last_stage.compute_boundary().numpy())


class SegmentationJob:
    """Converts image files to mask PNGs. The cores are divided evenly among the workers."""

    def __init__(self, config: ServerConfig) -> None:
        cv2.setNumThreads(0)  # as in clearpane's server
        threads = max(1, count_available_cpus() // config.workers)
        model = PyTorchModel(config.model, threads) if config.pytorch else config.model
        self._segmenter = Segmenter(model, "cpu", threads=threads)

    def __call__(self, images: list[ImageInput]) -> list[bytes]:
        batch = [self._segmenter.preprocess(image) for image in images]
        results = map(self._segmenter.postprocess, batch, self._segmenter.infer(batch))
        return [
            encode_output(result, "mask", model_input.image.get_full_resolution)
            for result, model_input in zip(results, batch, strict=True)
        ]
