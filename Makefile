# Every target sets up what it needs in .venv. Only Python, Rust and make are assumed.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
export PYO3_PYTHON := $(BIN)/python
CARGO_TEST := cargo test --locked --features cuda,cudarc/cuda-12000,image,ndarray
# Workers that each spin up a thread for every core only slow each other down. Tests of threading ask for their own.
# glibc is told to keep freed memory, or much of the time would go to faulting it in again.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456 \
  $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: build stand-in demo test quick lint ptx check-ptx format bench bench-mmcv compare-mmcv test-mmdet test-repositories test-training test-service bench-rust gpu-counts clean

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/group-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --group $*
	touch $@

$(VENV)/group-mmdet $(VENV)/group-mmrotate $(VENV)/group-rfdetr $(VENV)/group-sahi: $(VENV)/group-%: $(VENV)/group-dev
	$(BIN)/python -m pip install --no-deps --group $*
	touch $@

# An isolated build would download torch again.
$(VENV)/group-sam: $(VENV)/group-dev
	SAM2_BUILD_CUDA=0 $(BIN)/python -m pip install --no-deps --no-build-isolation --group sam
	touch $@

build: $(VENV)/group-dev
	VIRTUAL_ENV=$(VENV) $(BIN)/maturin develop --release --locked

stand-in: $(VENV)/group-dev
	$(BIN)/python -m tests.cuda.build

demo: build
	$(BIN)/python examples/demo.py

# Optimising the crate twice more would take minutes longer than these few tests do without it.
test quick: export CARGO_PROFILE_TEST_OPT_LEVEL = 0
test: build $(VENV)/group-mmdet $(VENV)/group-rfdetr $(VENV)/group-sam
	LD_LIBRARY_PATH=$$($(BIN)/python -m tests.cuda.build) $(CARGO_TEST)
	for level in $$($(BIN)/python -c 'from boxwood import _native; print(*_native.simd_levels()[1:])'); do \
	  BOXWOOD_SIMD=$$level $(CARGO_TEST) --quiet --tests -- --skip cuda:: || exit 1; \
	done
	$(PYTEST)

# The crate's tests at one SIMD level, unless they have passed since it last changed.
$(VENV)/rust-passed: $(shell find rust_src tests/rust -type f) Cargo.toml Cargo.lock | build
	$(CARGO_TEST) --quiet --tests -- --skip cuda::
	touch $@

# Leaves out the stand-in GPU, and most of what compiles, exports or starts processes.
SLOW_FILES := cuda runtime benches contract/test_portable.py \
  $(addprefix integrations/,onnx test_run.py mmcv/test_mmdet.py torchvision/test_broken.py)
quick: build $(VENV)/rust-passed $(VENV)/group-mmdet $(VENV)/group-rfdetr $(VENV)/group-sam
	BOXWOOD_TEST_SEEDS=1 $(PYTEST) --exitfirst $(SLOW_FILES:%=--ignore=tests/%) \
	  -m 'not stand_in' -k 'not (compile or export or opcheck)'

lint: $(VENV)/group-dev
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo clippy --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --features cublas,cudarc/cuda-12000,image,ndarray
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

ptx: $(VENV)/group-dev
	$(BIN)/python cuda/build.py
	$(BIN)/python -m benches.plain_kernels.build

check-ptx: $(VENV)/group-dev
	$(BIN)/python cuda/build.py --check

format: $(VENV)/group-dev
	cargo fmt
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# For example: make bench ARGS='roi_align --quick'
bench: build $(VENV)/group-bench $(VENV)/group-sahi
	$(BIN)/python -m benches $(ARGS)

# The rows that have mmcv as a peer. It brings its own torch, so it gets an environment of its own, from micromamba.
.venv-mmcv:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge \
	  'mmcv=2.2.0=cpu*' opencv 'pytorch>=2.9' torchvision matplotlib-base

bench-mmcv: build .venv-mmcv
	PYTHONPATH=python .venv-mmcv/bin/python -m benches --against mmcv $(ARGS)

# Needs no GPU. For example: make gpu-counts ARGS=roi_align
gpu-counts: build
	$(BIN)/python -m benches.gpu_counts $(ARGS)

# In a folder of its own, so that the packages from conda-forge stay as they are.
.venv-mmcv/mmdet: | .venv-mmcv
	.venv-mmcv/bin/python -m pip install --no-deps --target $@ \
	  mmdet==3.3.0 onedl-mmengine==0.10.12 mmrotate==1.0.0rc1 e2cnn pycocotools scipy shapely terminaltables tqdm

# ARGS chooses models by words in their names. ARGS=--record stores the results with which `make test` compares.
compare-mmcv: build .venv-mmcv/mmdet
	PYTHONPATH=python:.venv-mmcv/mmdet .venv-mmcv/bin/python -m tests.integrations.mmcv.compare $(ARGS)

# For example: make test-mmdet ARGS='dino mmrotate'
test-mmdet: build $(VENV)/group-mmdet $(VENV)/group-mmrotate
	$(BIN)/python -m tests.integrations.mmcv.models $(ARGS)

# For example: make test-repositories CHECKOUTS=~/src ARGS='sam2 DINO'
test-repositories: $(VENV)/group-dev
	$(BIN)/python scripts/check_repositories.py $(CHECKOUTS) $(ARGS)

# For example: make test-training ARGS='yolo26n-obb --processes 2'
test-training: build
	$(BIN)/python scripts/check_training.py $(or $(ARGS),yolo11n-seg)

test-service: build
	cargo build --release --locked --example service
	YOLO_OFFLINE=1 YOLO_AUTOINSTALL=false YOLO_VERBOSE=false $(BIN)/python -m scripts.check_service target/release/examples/service

bench-rust:
	cargo bench --locked

clean:
	rm -rf .venv* target out python/boxwood/_native.*.so

.PHONY: libtorch example-libtorch test-libtorch

# PROFILE=dev leaves the library unoptimised, which builds much faster.
PROFILE = release
LIBTORCH_OUT := $(CURDIR)/out/libtorch
ifeq ($(PROFILE),dev)
libtorch: export CARGO_PROFILE_DEV_DEBUG = false
LIBTORCH_BUILT := target/debug
else
# The Python extension has the same file name, so in one folder each would have the other built again.
libtorch: export CARGO_TARGET_DIR = target/libtorch
LIBTORCH_BUILT := target/libtorch/$(PROFILE)
endif

# Needs neither Python nor torch. torch keeps pointers into the library, so `nodelete` makes dlclose leave it loaded.
libtorch:
	cargo rustc --locked --lib --profile $(PROFILE) --features libtorch --crate-type cdylib -- \
	  -C link-arg=-Wl,-z,nodelete,-soname,libboxwood.so
	install -D $(LIBTORCH_BUILT)/libboxwood.so $(LIBTORCH_OUT)/libboxwood.so

example-libtorch: TORCH = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/torch
example-libtorch: build libtorch
	$(CXX) -std=c++20 examples/libtorch/main.cpp -o $(LIBTORCH_OUT)/detect -I$(TORCH)/include \
	  -L$(TORCH)/lib -L$(LIBTORCH_OUT) -Wl,-rpath,$(TORCH)/lib:$(LIBTORCH_OUT) \
	  -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 -lboxwood
	$(BIN)/python examples/libtorch/compare.py $(LIBTORCH_OUT)/detect

test-libtorch: build libtorch
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q tests/libtorch

.PHONY: local-wheel dist check-hardware test-oldest check-targets test-arm check-release fuzz valgrind stress

local-wheel: $(VENV)/group-dev
	rm -rf out/wheel
	$(BIN)/maturin build --release --locked --interpreter $(BIN)/python --out out/wheel

# A manylinux2014 wheel and the sdist. zig links against that old glibc, with no container.
dist: $(VENV)/group-dev $(VENV)/group-wheel
	rm -rf dist
	PATH=$(BIN):$$PATH maturin build --release --locked --zig --compatibility manylinux2014 --out dist
	$(BIN)/maturin sdist --out dist

# Tries the wheel as on a new machine, and writes out/hardware/report.md. ARGS='--help' lists the steps, and
# ARGS='--brief --device cpu' takes about a minute.
check-hardware: local-wheel
	$(BIN)/python scripts/check_hardware.py out/wheel/*.whl $(ARGS)

# What only the oldest torch has: TorchScript, and the paths that do without its newer interfaces.
test-oldest: local-wheel
	$(BIN)/python scripts/check_release.py versions out/wheel/*.whl --only $(BIN)/python 2.9 \
	  --tests tests/ops/test_scripted.py tests/integrations/torchvision/test_scripted.py tests/runtime/test_dlpack.py

CROSS_TARGETS := aarch64-apple-darwin aarch64-unknown-linux-gnu x86_64-pc-windows-msvc

# A Rust of its own, from micromamba. A standard library works only with the compiler of its own version.
.venv-rust:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge rust=1.90 $(CROSS_TARGETS:%=rust-std-%=1.90)

# Type-checks the crate and the extension module for the platforms that the tests do not run on.
check-targets: .venv-rust $(BIN)/python
	PATH=$(CURDIR)/.venv-rust/bin:$$PATH PYO3_CROSS_PYTHON_VERSION=3.10 CARGO_TARGET_DIR=target/cross \
	  cargo check --locked --features python,cublas,image,ndarray $(CROSS_TARGETS:%=--target %)

ARM := aarch64-unknown-linux-gnu
ARM_TOOLS := $(CURDIR)/.venv-qemu
QEMU := $(ARM_TOOLS)/bin/qemu-execve-aarch64 -L $(ARM_TOOLS)/aarch64-conda-linux-gnu/sysroot -E LD_LIBRARY_PATH=$(CURDIR)/.venv-arm/lib

.venv-qemu:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge qemu-execve-aarch64 gcc_linux-aarch64

.venv-arm:
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge --platform linux-aarch64 --no-pyc python=3.12 libstdcxx

# Builds the aarch64 wheel, and runs the crate's tests and the NumPy operators under qemu, on x86-64 Linux.
test-arm: build .venv-rust .venv-qemu .venv-arm
	rm -rf out/arm
	export PATH=$(CURDIR)/.venv-rust/bin:$$PATH CARGO_TARGET_DIR=target/cross \
	  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(ARM_TOOLS)/bin/aarch64-conda-linux-gnu-gcc \
	  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='$(QEMU)' && \
	cargo test --locked --target $(ARM) --features image,ndarray --lib --test rust && \
	$(BIN)/maturin build --release --locked --target $(ARM) --compatibility linux --out out/arm
	$(BIN)/python -m pip install --quiet --target out/arm/site --only-binary :all: --python-version 3.12 \
	  --platform linux_aarch64 --platform manylinux_2_28_aarch64 out/arm/*.whl
	BOXWOOD_ARM_PYTHON='$(QEMU) -E PYTHONPATH=out/arm/site .venv-arm/bin/python' $(BIN)/python -m pytest -q tests/arm

check-release: dist example-libtorch
	$(MAKE) check-hardware ARGS='--brief --device cpu'
	cargo package --locked --features cublas,cudarc/cuda-12000,image,ndarray
	$(BIN)/python -m pytest -q tests/dependent
	$(BIN)/python scripts/check_release.py installs dist/*.whl
	$(BIN)/python scripts/check_release.py versions dist/*.whl

# Both fuzzers at once, each in 8 GB of address space. For example: make fuzz FUZZ_SECONDS=60 FUZZ_SEED=7000000
FUZZ_SECONDS ?= 1200
FUZZ_SEED ?= 0
fuzz: export BOXWOOD_FUZZ_SECONDS = $(FUZZ_SECONDS)
fuzz: export BOXWOOD_FUZZ_SEED = $(FUZZ_SEED)
fuzz: build
	$(CARGO_TEST) --no-run
	ulimit -v 8000000; \
	$(CARGO_TEST) --test rust fuzz -- --nocapture & native=$$!; \
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -s tests/ops/test_fuzz.py; status=$$?; \
	wait $$native && exit $$status

valgrind:
	$(CARGO_TEST) --config 'target."cfg(unix)".runner="valgrind --quiet --error-exitcode=1"' --lib --test rust -- --skip cuda::

stress: build
	$(BIN)/python -m pytest -q tests/stress
