"""The library for libtorch. `make test-libtorch` builds it and runs these."""

from pathlib import Path

LIBRARY = str(Path(__file__).parents[2] / "out/libtorch/libboxwood.so")
