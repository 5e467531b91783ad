PYTHON ?= $(shell command -v python3.12 || command -v python3)
BIN := .venv/bin
TTNN := $(shell sed -n 's/^TESTED_TTNN = "\(.*\)"/\1/p' models/common/toolchain.py)
HAS_WHEEL := sys_platform == "linux" and platform_machine == "x86_64" and python_version in "3.10 3.12"

.PHONY: setup demo test test-all test-simulator lint plans

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'ttnn==$(TTNN); $(HAS_WHEEL)' --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python demos/unet_brain_mri.py

test: setup
	$(BIN)/pytest -m 'not slow' $(ARGS)

test-all: setup
	$(BIN)/pytest $(ARGS)

test-simulator: setup
	$(BIN)/pytest --backend simulator -k simulator $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Writes every shipped plan anew. A file's name is MODEL-TARGET-SIZE-PRESET.toml.
plans: setup
	for file in models/*/plans/*.toml; do \
	    $(BIN)/ttport plan $$(basename $$file .toml | sed -E 's/-([^-]*)-([^-]*)-([^-]*)$$/ --target \1 --size \2 --preset \3/') --out $$file $(ARGS) || exit; \
	done
