"""What is particular to rotated RoIs. The edges that they share with upright ones are in `test_edges.py`."""

from math import inf, nan

import pytest
import torch

import boxwood
from boxwood import InputError, ops
from tests.contract.cases.roi_align import scene
from tests.contract.cases.roi_align_rotated import CASE, rotated
from tests.contract.oracle import Oracle
from tests.ops.roi.test_edges import pooled
from tests.support.accuracy import assert_accurate
from tests.support.stand_in import also_on_stand_in

each_sampling = pytest.mark.parametrize("ratio", [-1, 1, 2])


@also_on_stand_in
@each_sampling
@pytest.mark.parametrize("quarters", range(-1, 5))
def test_quarter_turns_are_roi_align_turned(features, ratio, quarters):
    """Whole corners put samples on the very edge of the map, which only an exact turn keeps there."""
    upright = scene(2, 1, 12, 14, 60, 12)["boxes"].round().double()
    boxes = rotated(upright, 90 * quarters)
    boxes[:, 3:5] = boxes[:, 3:5].roll(quarters, 1)
    expected = ops.roi_align(features.double(), upright, 2, 0.5, ratio, aligned=True).rot90(-quarters, (2, 3))
    assert_accurate(ops.roi_align_rotated(features, boxes.float(), 2, 0.5, ratio), expected)


@also_on_stand_in
@pytest.mark.parametrize("degrees", [nan, inf, -inf])
def test_angle_that_is_not_finite(features, degrees):
    output, gradient = pooled(ops.roi_align_rotated, features, torch.tensor([[0, 5, 5, 4, 4, degrees]]))
    assert output.isnan().all()
    assert not gradient.any()


@also_on_stand_in
@pytest.mark.parametrize("degrees", [0, 30, 45, 89.99999, 3e38])
@pytest.mark.parametrize("sides", [(1e9, 1e9), (3e38, 3e38), (1e18, 3), (1e-30, 1e18)], ids=str)
def test_cost_of_a_vast_box_is_bounded_by_the_map(features, degrees, sides):
    boxes = torch.tensor([[0, 5, 5, *sides, degrees], [1, max(sides) / 4, 5, *sides, degrees]])
    for tensor in pooled(ops.roi_align_rotated, features, boxes):
        assert tensor.abs().max() < 1e-6


@also_on_stand_in
@pytest.mark.parametrize("size", [(6, 6), (1, 40), (40, 2)], ids=str)
def test_box_far_larger_than_the_map_has_the_defined_value(size):
    boxes = torch.tensor([[0, 3, 3, 400, 300, 33], [0, -90, 70, 501, 380, -70.0], [0, 2, 2, 350, 2.5, 91]])
    Oracle(CASE, {"input": torch.randn(1, 2, *size), "boxes": boxes, "output_size": (2, 3)}).check()


@also_on_stand_in
def test_largest_sampling_ratio():
    output = ops.roi_align_rotated(torch.ones(1, 4, 6, 6), torch.tensor([[0.0, 3, 3, 3, 3, 20]]), 1, 1, 32)
    assert_accurate(output, torch.ones_like(output).double())


def test_adaptive_sampling_says_why_it_cannot_be_decomposed():
    inputs = CASE.tensor_arguments(0)
    program = torch.export.export(ops.RoIAlignRotated(2, 0.5, -1), (inputs["input"], inputs["boxes"]))
    with pytest.raises(InputError, match=r"sampling_ratio.*depends on the data"):
        program.run_decompositions(boxwood.decompositions())
