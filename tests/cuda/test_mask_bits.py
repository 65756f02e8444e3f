"""What the operators on packed masks do only on a GPU."""

import pytest
import torch

import boxwood.numpy
from boxwood import InputError, ops
from tests.contract.cases.masks_to_boxes import blobs
from tests.cuda import standin
from tests.references.mask_iou import mask_iou
from tests.support.accuracy import assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


def test_bytes_are_read_as_vectors_from_any_address():
    """An odd number of pixels starts each of the masks at another offset from a multiple of 16."""
    masks = blobs(17, 91, 93) | (torch.rand(17, 91, 93) < 0.3)
    assert_identical(ops.mask_iou(masks, masks[:3].float()), mask_iou(masks, masks[:3]).float())


def test_packing_reads_little_more_than_the_masks():
    masks = blobs(4, 128, 256)
    with standin.recorded() as calls:
        ops.masks_to_boxes(masks)
    assert sum(call.sectors for call in calls if call.kernel == "mask_pack_1") < 1.1 * masks.numel() / 32


def test_nms_of_more_words_than_a_warp_has_lanes():
    masks, scores = torch.rand(2200, 2, 5) < 0.5, torch.rand(2200)
    expected = boxwood.numpy.mask_nms(masks.numpy(), scores.numpy(), 0.9)
    assert_identical(ops.mask_nms(masks, scores, 0.9), torch.from_numpy(expected))


def test_too_many_pixels_are_refused():
    with pytest.raises(InputError, match=r"masks.*2\^31 on a GPU"):
        ops.masks_to_boxes(torch.ones(1, 1, 1).expand(1, 2**16, 2**15))
