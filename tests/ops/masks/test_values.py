"""Masks that hold something else than 0 and 1: probabilities, logits, and bools whose bytes are 255."""

from math import inf, nan

import numpy as np
import pytest
import torch
from PIL import Image

import boxwood
import boxwood.numpy
from boxwood import InputError, ops
from tests.support.accuracy import FLOATS, assert_identical
from tests.support.stand_in import also_on_stand_in

STEPS = torch.arange(64.0)
# Two discs that do not touch.
LOGITS = torch.stack([10 - torch.hypot(STEPS - centre, STEPS[:, None] - centre) for centre in (15, 48)])
SCORES = torch.tensor([0.9, 0.8])
each_module = pytest.mark.parametrize("module", [ops, boxwood.numpy], ids=["torch", "numpy"])


@each_module
@pytest.mark.parametrize(("masks", "threshold"), [(LOGITS, 0), (LOGITS.sigmoid()[:, None], 0.5)], ids=["logits", "p"])
def test_soft_masks_need_a_threshold(module, masks, threshold):
    calls = {
        "masks_to_boxes": ([masks], [[6, 6, 24, 24], [39, 39, 57, 57]]),
        "mask_iou": ([masks, masks], [[1, 0], [0, 1]]),
        "mask_nms": ([masks, SCORES, 0.5], [0, 1]),
    }
    for name, (arguments, expected) in calls.items():
        assert getattr(module, name)(*arguments, threshold=threshold).tolist() == expected
        with pytest.raises(InputError, match=r"masks1?: expected whole numbers .*`threshold`.* in mask 0"):
            getattr(module, name)(*arguments)


@each_module
def test_masks_along_the_last_axis_are_refused(module):
    decoded = (LOGITS > 0).permute(1, 2, 0)
    with pytest.raises(InputError, match=r"masks: .*not \[H, W, N\]: transpose"):
        module.masks_to_boxes(decoded)
    with pytest.raises(InputError, match=r"masks1: .*not \[H, W, N\]"):
        module.mask_iou(decoded, decoded)
    assert len(module.masks_to_boxes(decoded[:, None])) == 64


@pytest.mark.parametrize("shape", [(480, 640, 61), (256, 1600, 4), (120, 640, 1), (28, 28, 3)], ids=str)
def test_what_pycocotools_decodes_is_refused(shape):
    with pytest.raises(InputError, match=r"not \[H, W, N\]"):
        boxwood.numpy.masks_to_boxes(np.zeros(shape, np.uint8, order="F"))


@also_on_stand_in
@pytest.mark.parametrize(("scale", "threshold"), [(255, 127), (2, -1)])
def test_a_threshold_leaves_bools_as_they_are(scale, threshold):
    soft = LOGITS.sigmoid() * scale - 2 * (threshold < 0)
    assert ops.mask_iou(soft, soft > threshold, threshold=threshold).tolist() == [[1, 0], [0, 1]]


def with_one_odd_pixel(value, dtype):
    masks = (LOGITS > 0).to(dtype)
    masks[1, 63, 2] = value
    return masks


each_odd_pixel = pytest.mark.parametrize("value", [0.5, 1.5, -1, nan, inf, 6e-8])
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)


@each_odd_pixel
@each_float
def test_one_odd_pixel_is_refused(value, dtype):
    masks = with_one_odd_pixel(value, dtype)
    for held in (masks, masks.mT, masks.permute(1, 2, 0).contiguous().permute(2, 0, 1)):
        with pytest.raises(InputError, match=r"masks2: .* in mask 1"):
            ops.mask_iou(LOGITS > 0, held)


def assert_second_is_nan(boxes, overlaps):
    assert boxes.isnan().tolist() == [[False] * 4, [True] * 4]
    assert overlaps.isnan().tolist() == [[False, True], [True, True]]


@pytest.mark.stand_in
@pytest.mark.usefixtures("host")
@each_odd_pixel
@each_float
def test_on_a_gpu_an_odd_pixel_gives_nan_unless_the_call_waits(value, dtype):
    masks = with_one_odd_pixel(value, dtype)
    assert_second_is_nan(ops.masks_to_boxes(masks), ops.mask_iou(masks, masks))
    with pytest.raises(InputError, match=r"masks: expected whole numbers .*`threshold`"):
        ops.mask_nms(masks, SCORES, 0.5)


class Measures(torch.nn.Module):
    def forward(self, masks):
        return ops.masks_to_boxes(masks), ops.mask_iou(masks, masks, "iof")


def test_a_decomposed_program_gives_nan():
    masks = with_one_odd_pixel(0.5, torch.float32)
    program = torch.export.export(Measures(), (masks,)).run_decompositions(boxwood.decompositions())
    assert_second_is_nan(*program.module()(masks))


@also_on_stand_in
def test_a_registered_operator_with_its_released_arguments_takes_any_value():
    masks = torch.tensor([[[0, 0.5, -0.0, nan, -2, 0]]])
    assert torch.ops.boxwood.masks_to_boxes(masks).tolist() == [[1, 0, 4, 0]]
    assert torch.ops.boxwood.mask_iou(masks, masks != 0, "iou").tolist() == [[1]]


def as_pil_stores(bools):
    stored = np.array(Image.fromarray(bools.numpy()))
    assert stored.view(np.uint8).max() == 255
    return torch.from_numpy(stored)


@also_on_stand_in
def test_a_bool_is_1_whatever_its_byte():
    square = torch.zeros(28, 28, dtype=torch.bool)
    square[7:21, 7:21] = True
    box = torch.tensor([[0.0, 0, 280, 280]])
    pasted = ops.paste_masks(as_pil_stores(square)[None], box, 280, 0.5)
    assert_identical(pasted, ops.paste_masks(square[None], box, 280, 0.5))
    assert pasted.sum() == 19_560

    # As labels and as scores, two that are true are equal.
    boxes, mixed = box.expand(2, 4), torch.tensor([1, 255], dtype=torch.uint8).view(torch.bool)
    assert ops.batched_nms(boxes, SCORES, mixed, 0.5).tolist() == [0]
    assert ops.nms(boxes, mixed, 0.5).tolist() == [0]
