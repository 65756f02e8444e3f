"""Tests of the CUDA back end, on a stand-in driver that executes the shipped PTX on the CPU."""
