"""python -m clearpane.runtime.reference_worker MODEL_DIRECTORY [PRETRAINED_PATH] > OUTPUTS.npz

Runs the directory's own graph on the reference input, on the CPU in fp32. The weights are fed as graph inputs, so the
compiler and ONNX Runtime's graph optimizers take no part, and the process holds one copy of them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from safetensors import safe_open

from clearpane.models.spec import GRAPH_FILE, INPUT_NAME, WEIGHTS_FILE, ModelSpec
from clearpane.runtime.cpu_quota import count_available_cpus
from clearpane.runtime.reference import load_reference_input
from clearpane.runtime.sessions import create_session_options, list_output_names, open_session


def compute_outputs(directory: Path, pretrained_path: Path | None = None) -> list[np.ndarray]:
    """Return the outputs of the model in `directory` for the reference input."""
    options = create_session_options(count_available_cpus())
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    session = open_session(directory / GRAPH_FILE, options)
    float_names = {value.name for value in session.get_inputs() if value.type == "tensor(float)"}
    pretrained_names = json.loads(session.get_modelmeta().custom_metadata_map.get("pretrained_names", "{}"))
    inputs = {INPUT_NAME: load_reference_input(ModelSpec.read(directory))}
    for name in {value.name for value in session.get_inputs()} - {INPUT_NAME}:
        is_pretrained = pretrained_path and name in pretrained_names
        # Reopening the file unmaps the pages that were read, which halves the peak resident memory.
        with safe_open(pretrained_path if is_pretrained else directory / WEIGHTS_FILE, "numpy") as file:
            tensor = file.get_tensor(pretrained_names[name] if is_pretrained else name)
        inputs[name] = tensor.astype(np.float32, copy=False) if name in float_names else tensor
    return session.run(list_output_names(session), inputs)


if __name__ == "__main__":
    np.savez(sys.stdout.buffer, *compute_outputs(*map(Path, sys.argv[1:])))
