"""The aarch64 wheel under qemu. `make test-arm` builds it and runs these."""
