"""Naive operators, written from the definitions, that share nothing with the kernels."""
