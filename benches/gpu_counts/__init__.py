"""Counts what our CUDA kernels and plain ones do on the stand-in driver. The counts are evidence, and not times."""
