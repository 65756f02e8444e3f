"""`python -m boxwood check`: every operator beside a reference that shares no code with the kernels."""
