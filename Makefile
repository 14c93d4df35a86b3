# uv creates $(VENV) with the interpreter in .python-version, which it downloads if necessary, from uv.lock.
# $(PYTHON) only installs uv where it is absent, and can be any version.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOCAL_UV := .venv-uv/bin/uv
UV := $(if $(shell command -v uv),uv,$(LOCAL_UV))

# uv installs no bytecode, so with this variable every process would compile all of its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test setup lint model uv check-venv

run: $(VENV)/.serving
	$(BIN)/clearpane serve $(ARGS)

test: $(VENV)/.developing
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

setup: $(VENV)/.developing

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Trains, calibrates, exports, tunes and scores a model: make model DATA=DIR. Run it again to resume.
RECIPE ?= default
RUN ?= runs/$(RECIPE)
PROCESSES ?= 2
INITIAL_MODEL ?= default
IS_DEFAULT := $(filter default,$(RECIPE))
IS_LARGE := $(filter large-cpu,$(RECIPE))
BUILT_IN_NAME := $(if $(IS_LARGE),large,$(IS_DEFAULT))
MODEL ?= $(if $(BUILT_IN_NAME),service/clearpane/models/$(BUILT_IN_NAME),$(RUN)/tuned)
# Without this, glibc hands each large tensor back to the kernel, and every step faults its pages in again.
KEEP_MEMORY := MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=2000000000
TRAIN := $(KEEP_MEMORY) $(BIN)/torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node $(PROCESSES) \
	-m clearpane_export train --data "$(DATA)"
# The default model has three further stages, and the large model has one.
LAST_RUN := $(RUN)$(if $(IS_DEFAULT),/distilled)$(if $(IS_LARGE),/continued)
model: $(VENV)/.developing
	@test -n "$(DATA)" || { echo "name the directory of datasets: make model DATA=DIR"; exit 2; }
	$(TRAIN) $(RECIPE) -o $(RUN) $(if $(IS_LARGE),--start-from $(INITIAL_MODEL)) $(ARGS)
	$(if $(IS_DEFAULT),$(TRAIN) floor -o $(RUN)/floor --start-from $(RUN)/last.pt)
	$(if $(IS_DEFAULT),$(TRAIN) doorways -o $(RUN)/doorways --start-from $(RUN)/floor/last.pt)
	$(if $(IS_DEFAULT),$(TRAIN) distilled-cpu -o $(LAST_RUN) --start-from $(RUN)/doorways/last.pt)
	$(if $(IS_LARGE),$(TRAIN) large-cpu-continued -o $(LAST_RUN) --start-from $(RUN)/last.pt)
	$(BIN)/clearpane-model export $(LAST_RUN)/last.pt -o $(RUN)/model --photos $(LAST_RUN)/validation/images --overwrite
	$(BIN)/clearpane tune $(LAST_RUN)/validation --model $(RUN)/model -o $(MODEL) --overwrite
	$(BIN)/clearpane prepare --model $(MODEL) -o $(RUN)/prepared --overwrite
	cp $(RUN)/prepared/reference.npz $(MODEL)
	$(BIN)/python benchmarks/accuracy.py --data "$(DATA)" --model $(MODEL) --store

uv: $(filter $(LOCAL_UV),$(UV))

# Runs outside the clone, where a pyenv shim does not read .python-version and fail on a version that it lacks.
# Debian and Ubuntu package pip and venv separately, so either one is sufficient.
$(LOCAL_UV):
	@rm -rf .venv-uv
	@echo "Installing uv in .venv-uv"
	@cd / && if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		$(PYTHON) -m pip install --quiet --target "$(CURDIR)/.venv-uv" uv; \
	else \
		$(PYTHON) -m venv "$(CURDIR)/.venv-uv" && "$(CURDIR)/.venv-uv/bin/python" -m pip install --quiet uv; \
	fi

# uv would replace a ROS environment, which must keep the system's Python and NumPy.
check-venv:
	@if grep -qsx 'include-system-site-packages = true' $(VENV)/pyvenv.cfg; then \
		echo "VENV=$(VENV) uses system site packages, as for ROS: pass another directory, such as VENV=.venv-dev" >&2; \
		exit 2; \
	fi

# --inexact keeps the packages that were installed by hand or by the other target.
SYNC := UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --inexact

$(VENV)/.serving: pyproject.toml uv.lock .python-version | uv check-venv
	$(SYNC)
	touch $@

$(VENV)/.developing: pyproject.toml uv.lock .python-version | uv check-venv
	$(SYNC) --extra train --extra dev
	touch $@ $(VENV)/.serving
