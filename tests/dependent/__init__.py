"""A second crate that depends on ours. It takes minutes to build, so only `make check-release` runs it."""
