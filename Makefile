# Every target sets up what it needs in .venv. Only Python, Rust and make are assumed.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
export PYO3_PYTHON := $(BIN)/python
# Workers that each spin up a thread for every core only slow each other down. Tests of threading ask for their own.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: build demo test lint ptx check-ptx format bench bench-mmcv bench-rust clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/group-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --group $*
	touch $@

build: $(VENV)/group-dev
	VIRTUAL_ENV=$(VENV) $(BIN)/maturin develop --release --locked

demo: build
	$(BIN)/python examples/demo.py

test: build
	LD_LIBRARY_PATH=$$($(BIN)/python -m tests.cuda.build) cargo test --locked --features cuda
	for level in $$($(BIN)/python -c 'from boxwood import _native; print(*_native.simd_levels()[1:])'); do \
	  BOXWOOD_SIMD=$$level cargo test --locked --features cuda --quiet --tests -- --skip cuda:: || exit 1; \
	done
	$(PYTEST)

lint: $(VENV)/group-dev
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo clippy --locked -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

ptx: $(VENV)/group-dev
	$(BIN)/python cuda/build.py

check-ptx: $(VENV)/group-dev
	$(BIN)/python cuda/build.py --check

format: $(VENV)/group-dev
	cargo fmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# For example: make bench ARGS='roi_align --quick'
bench: build $(VENV)/group-bench
	$(BIN)/python -m benches $(ARGS)

# The rows that have mmcv as a peer. It brings its own torch, so it gets an environment of its own, from micromamba.
.venv-mmcv:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge \
	  'mmcv=2.2.0=cpu*' opencv 'pytorch>=2.9' torchvision matplotlib-base

bench-mmcv: build .venv-mmcv
	PYTHONPATH=python .venv-mmcv/bin/python -m benches 'soft_nms linear' 'soft_nms gaussian' 'nms_rotated mtcnn' \
	  'roi_align_rotated box_head' $(ARGS)

bench-rust:
	cargo bench --locked

clean:
	rm -rf .venv* target out python/boxwood/_native.*.so

# Builds the wheel and tries it as on a new machine. ARGS='--brief --device cpu' takes about a minute.
.PHONY: check-hardware
check-hardware: $(VENV)/group-dev
	rm -rf out/wheel
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out out/wheel
	$(BIN)/python scripts/check_hardware.py out/wheel/*.whl $(ARGS)
