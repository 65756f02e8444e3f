"""torchvision's `masks_to_boxes` under the patch."""

from unittest import mock

import pytest
import torch
import torchvision

import boxwood
from tests.contract.cases.masks_to_boxes import blobs
from tests.support.accuracy import assert_identical
from tests.support.calls import spying_on_kernel


@pytest.fixture
def native():
    with spying_on_kernel("masks_to_boxes") as spy:
        yield spy


@pytest.mark.parametrize("module", [torchvision.ops, torchvision.ops.boxes], ids=["ops", "boxes"])
def test_it_is_ours_until_the_patch_is_undone(module, native):
    masks = blobs(9, 30, 41).float().requires_grad_()
    expected = module.masks_to_boxes(masks)
    with boxwood.patch_torchvision():
        imported = module.masks_to_boxes
        assert_identical(imported(masks=masks), expected)
    assert_identical([imported(masks), module.masks_to_boxes(masks)], [expected] * 2)
    assert native.call_count == 1


@pytest.mark.parametrize(
    "masks",
    [torch.ones(0, 4, 5), torch.ones(3, 0, 5), torch.tensor([]), torch.ones(0, 1, 4, 5), torch.eye(3)[None] * 1j],
    ids=["no masks", "no pixels", "empty vector", "four axes", "complex"],
)
def test_odd_input_gives_what_torchvision_gives(masks):
    expected = torchvision.ops.masks_to_boxes(masks)
    with boxwood.patch_torchvision():
        assert_identical(torchvision.ops.masks_to_boxes(masks), expected)


def test_other_devices_stay_with_torchvision():
    def outcome():
        try:
            return torchvision.ops.masks_to_boxes(torch.ones(3, 4, 5, device="meta")).shape
        except NotImplementedError as error:  # Older versions cannot do without the data.
            return str(error)

    expected = outcome()
    with boxwood.patch_torchvision(), mock.patch.object(boxwood.ops, "masks_to_boxes", side_effect=AssertionError):
        assert outcome() == expected


def test_compiled():
    masks = blobs(9, 30, 41)
    expected = torchvision.ops.masks_to_boxes(masks)
    with boxwood.patch_torchvision():
        compiled = torch.compile(lambda masks: torchvision.ops.masks_to_boxes(masks), fullgraph=True, backend="eager")
        assert_identical(compiled(masks), expected)
