# Shared by the scripts in this directory, which source it.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$checkout"
unset PYTHONDONTWRITEBYTECODE  # uv installs no bytecode, so every process would compile all of its imports

# Puts uv on PATH, and installs it first if it is absent.
require_uv() {
    make --silent -C "$checkout" uv
    command -v uv >/dev/null || PATH=$PATH:$checkout/.venv-uv/bin
}

# Changes to an empty directory with an empty model cache. On exit, stops the background jobs and deletes it.
enter_temporary_directory() {
    temporary_directory=$(mktemp -d)
    trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$temporary_directory"' EXIT
    cd "$temporary_directory"
    export CLEARPANE_CACHE=$temporary_directory/cache
    unset PYTHONPATH VIRTUAL_ENV
}

# check_server PID PORT PYTHON: waits until the server is ready, and writes its mask of docs/lobby.jpg to mask.png.
# Fails unless the model runs in int8 (fp16 on a GPU), the mask is plausible and PYTHON's environment has no PyTorch.
check_server() {
    local pid=$1 port=$2 python=$3 deadline=$((SECONDS + 300))
    until curl --silent --fail "localhost:$port/readyz" -o /dev/null; do
        kill -0 "$pid" 2>/dev/null || { echo "the server exited before it was ready" >&2; return 1; }
        ((SECONDS < deadline)) || { echo "the server was not ready on port $port within 300 s" >&2; return 1; }
        sleep 1
    done
    curl --silent --show-error --fail "localhost:$port/" -o page.html
    curl --silent --show-error --fail "localhost:$port/models" -o models.json
    curl --silent --show-error --fail --data-binary @"$checkout/docs/lobby.jpg" "localhost:$port/segment" -o mask.png
    "$python" - "$checkout/docs/lobby.jpg" <<'END'
import importlib.util, json, pathlib, sys
import cv2

assert not importlib.util.find_spec("torch"), "serving must not install PyTorch"
[model] = json.loads(pathlib.Path("models.json").read_text())
assert (model["device"], model["precision"]) in {("cpu", "int8"), ("cuda", "fp16")}, model
mask = cv2.imread("mask.png")
assert mask.shape == cv2.imread(sys.argv[1]).shape, mask.shape
foreground_fraction = mask.mean() / 255
assert 0.1 < foreground_fraction < 0.9, foreground_fraction
END
}
