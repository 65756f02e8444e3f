"""What `deform_conv2d` does only on the CPU: products of bfloat16 pairs, and the cutting of its work into tasks."""

import re
from math import inf, nan
from pathlib import Path

import pytest
import torch

import boxwood
from boxwood import ops
from tests.contract.case import cast
from tests.contract.cases.deform_conv2d import CASE, layer
from tests.contract.oracle import Oracle
from tests.ops.deform_conv2d.test_deform_conv2d import results
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.settings import SIMD_LEVELS, on_threads, simd_level, torch_threads

# Each has enough filters in a group for its samples to be rounded.
WIDE_LAYERS = {
    "whole vectors": {"channels": 64, "filters": 64, "size": (8, 8)},
    "odd pixels and filters": {"channels": 38, "filters": 35, "size": (7, 5)},
    "odd channels": {"channels": 37, "filters": 33, "size": (7, 5)},
    "several tiles": {"channels": 6, "filters": 32, "size": (15, 47)},
    "groups": {"channels": 36, "filters": 66, "size": (5, 9), "groups": 2, "offset_groups": 3},
    "many taps": {"channels": 34, "filters": 40, "size": (5, 7), "kernel": 5, "padding": 2},
    "more filters than a pass": {"channels": 2, "filters": 701, "size": (13, 15), "kernel": 1, "padding": 0},
    "few pixels": {"channels": 8, "filters": 48, "size": (1, 3)},
}


def lowered(arguments, *names):
    return arguments | {name: arguments[name].bfloat16() for name in names}


@pytest.mark.parametrize("kind", WIDE_LAYERS)
@pytest.mark.parametrize("level", SIMD_LEVELS)
def test_bfloat16_features_and_weight(kind, level):
    """The other tensors are float32, so their gradients show that nothing on the way to them is rounded."""
    with simd_level(level):
        Oracle(CASE, lowered(layer(3, **WIDE_LAYERS[kind]), "input", "weight")).check()


def has_fast_bfloat16():
    description = Path("/proc/cpuinfo")
    is_fit = description.exists() and re.search("AuthenticAMD.*avx512_bf16", description.read_text(), re.DOTALL)
    return bool(is_fit) and boxwood.simd_level() == "avx512"


@pytest.mark.parametrize("names", [("input", "weight"), ("input",), ("weight",)], ids=" and ".join)
def test_samples_are_rounded_only_for_bfloat16_products(names):
    """Two samples of 1 + 2⁻⁹ and 1 cancel only if they are rounded."""
    input, weight = torch.ones(1, 4, 8, 8), torch.tensor([1.0, 0, -1, 0]).view(1, 4, 1, 1).repeat(32, 1, 1, 1)
    mask = torch.tensor([1 + 2.0**-9, 1]).view(1, 2, 1, 1).expand(1, 2, 8, 8)
    arguments = {"input": input, "offset": torch.zeros(1, 4, 8, 8), "weight": weight, "mask": mask}
    is_rounded = len(names) == 2 and has_fast_bfloat16()
    assert ops.deform_conv2d(**lowered(arguments, *names)).unique().tolist() == [0 if is_rounded else 2.0**-9]


@pytest.mark.parametrize("value", [nan, inf])
def test_padding_of_pairs_spreads_nothing(value):
    """An odd last pixel or filter is paired with zeros, and not with what an earlier tile or call left behind."""
    arguments = lowered(layer(1, 6, 35, (21, 21)), "input", "weight")
    results(arguments | {"input": torch.full_like(arguments["input"], value)})
    arguments["input"][0, 0, 0, 0] = value
    found, truth = results(arguments), results(cast(arguments, torch.float64), precision=torch.bfloat16)
    for name in truth:
        assert torch.equal(found[name].isfinite(), truth[name].isfinite()), name


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("size", [(9, 11), (30, 90)], ids=str)
def test_forward_has_the_same_bits_however_many_threads_cut_it(dtype, size):
    arguments = cast(layer(2, 40, 300, size), dtype)
    with torch_threads(1):
        expected = ops.deform_conv2d(**arguments)
    for threads in (2, 7, 64):
        assert_identical(on_threads(threads, lambda: ops.deform_conv2d(**arguments)), expected, f"{threads} threads")


SHIFTS = {
    "near": lambda offset: offset,
    "whole": torch.round,
    "all far down": lambda offset: offset + 40,
    "all far up": lambda offset: offset - 40,
    "all outside": lambda offset: offset + 1000,
    "wild": lambda offset: 30 * offset,
    "a few infinite": lambda offset: offset.where(offset.abs() < 6, offset * inf),
}


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("geometry", [{}, {"stride": 2, "padding": 5, "dilation": 3}], ids=["plain", "strided"])
def test_an_image_whose_gradient_is_summed_in_bands(shift, geometry):
    arguments = cast(layer(1, 8, 40, (130, 70), **geometry), torch.float64)
    arguments["offset"] = SHIFTS[shift](arguments["offset"])
    found = results(arguments)
    truth = results(arguments | {"offset": arguments["offset"].clamp(-1e4, 1e4)}, CASE.peer)
    for name in truth:
        assert_accurate(found[name], truth[name], what=name)
