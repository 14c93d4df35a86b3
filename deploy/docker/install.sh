#!/bin/sh
# install.sh PREFIX ONNXRUNTIME MODEL: writes PREFIX/{venv,model,kernels}, which serve offline and read-only.
# ONNXRUNTIME is one or more requirements or wheel URLs. Every other package has the version in uv.lock.
# MODEL is the name of a built-in model.
set -euf
prefix=$1
onnxruntime=$2
model=$3
source_directory=$(cd "$(dirname "$0")/../.." && pwd)
python=$prefix/venv/bin/python
umask 022

uv_directory=$(mktemp -d)
trap 'rm -rf "$uv_directory"' EXIT
uv=$uv_directory/bin/uv
python3 -m venv "$prefix/venv"
"$python" -m pip install --quiet --target "$uv_directory" uv

# The cache is on another mount, and the installed files will be read-only, so bytecode cannot be compiled later.
export UV_PYTHON="$python" UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1
"$uv" export --project "$source_directory" --frozen --no-default-groups --no-emit-project --no-header \
    --no-emit-package onnxruntime --no-emit-package onnxruntime-gpu >"$prefix/requirements.txt"
# shellcheck disable=SC2086
"$uv" pip install --requirement "$prefix/requirements.txt" $onnxruntime
"$uv" pip install --no-deps --reinstall-package clearpane "$source_directory"

"$prefix/venv/bin/clearpane" prepare --model "$model" -o "$prefix/model"
NUMBA_CACHE_DIR=$prefix/kernels "$python" -c "from clearpane.refine import warm_up; warm_up()"

cp "$source_directory/deploy/docker/healthcheck.py" "$prefix/"
chmod -R a+rX "$prefix/model" "$prefix/kernels" "$prefix/healthcheck.py"
