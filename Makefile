PYTHON ?= $(shell command -v python$$(cat .python-version) || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
# Two processes of one thread each are much quicker than one of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
GET_TTNN := $(BIN)/ttport setup --only-ttnn
NO_TTNN := echo 'Going on without ttnn: the emulator needs none.'

.PHONY: setup demo test test-all test-simulator lint plans

setup: $(VENV)/.installed
	@$(GET_TTNN) || $(NO_TTNN)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@# Only tests use it. It asks for OpenCV 5, which would overwrite the OpenCV 4 that other tests need.
	$(BIN)/pip install --quiet --no-deps ultralytics
	touch $@

demo: $(VENV)/.installed
	@if $(GET_TTNN); then backend=auto; else backend=emulator; $(NO_TTNN); fi; \
	    $(BIN)/python demos/unet_brain_mri.py --backend $$backend

test: setup
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: setup
	$(PYTEST) $(ARGS)

test-simulator: setup
	$(BIN)/pytest --backend simulator -k simulator $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes every shipped plan anew. A file's name is MODEL-TARGET-SIZE-PRESET.toml.
plans: setup
	for file in models/*/plans/*.toml; do \
	    $(BIN)/ttport plan $$(basename $$file .toml | sed -E 's/-([^-]*)-([^-]*)-([^-]*)$$/ --target \1 --size \2 --preset \3/') --out $$file $(ARGS) || exit; \
	done
