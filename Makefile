PYTHON ?= python3
TORCH ?= torch==2.13.0
GPU_PYTHON ?= 3.12
GPU_ARCH ?= x86_64
BIN := .venv/bin
UPLOT := node_modules/uplot
VENDOR := src/stepscope/render/page/front/vendor

.PHONY: demo test lint vendor versions gpu-wheels

demo: .venv/.demo
	$(BIN)/stepscope demo

test: lint
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -q -n 2 --dist worksteal

versions:
	benchmarks/versions.sh

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	node_modules/.bin/biome ci --error-on-warnings
	$(BIN)/python scripts/sheet_types.py > node_modules/.sheets.d.ts
	node_modules/.bin/tsc

# The page carries its chart library, at the version in package.json.
vendor: node_modules/.installed
	{ sed 's|^|// |' $(UPLOT)/LICENSE; echo; cat $(UPLOT)/dist/uPlot.iife.min.js; echo 'export default uPlot;'; } > $(VENDOR)/uplot.js
	cp $(UPLOT)/dist/uPlot.min.css $(VENDOR)/uplot.css

# What benchmarks/on_gpu.py needs on a machine with no registry. pip reads markers for its own Python, so what pytest
# needs on 3.10 is named. That machine keeps its own numpy and setuptools, and scalars need no server and no images.
gpu-wheels:
	rm -rf .gpu-wheels
	$(PYTHON) -m pip download -q -d .gpu-wheels --only-binary=:all: --python-version $(GPU_PYTHON) \
		$(foreach libc,2014 $(addprefix _2_,17 24 26 27 28),--platform manylinux$(libc)_$(GPU_ARCH)) \
		".[tensorboard]" pytest pytest-timeout pytest-xdist exceptiongroup tomli
	rm -f $(foreach name,numpy setuptools grpcio pillow tensorboard_data_server,.gpu-wheels/$(name)-*.whl)
	du -sh .gpu-wheels

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(PIP_FLAGS) "$(TORCH)" -e ".[dev]"
	touch $@ .venv/.demo

node_modules/.installed: package.json
	npm install --silent --no-audit --no-fund
	touch $@
