"""Tensors past 2³¹ elements give what their last small part gives alone. This needs about 14 GB."""

import pytest
import torch

from boxwood import RleMasks, ops
from tests.contract.cases.assign_task_aligned import grid, scene
from tests.contract.cases.masks_to_boxes import blobs
from tests.contract.cases.resize_masks import smooth
from tests.support.accuracy import assert_accurate, assert_identical

PAST = 2**31 + 2**22
ROI_OPERATORS = {
    "roi_align": lambda input, rois: ops.roi_align(input, rois, 2, sampling_ratio=2),
    "roi_pool": lambda input, rois: ops.roi_pool(input, rois, 2),
    "ps_roi_align": lambda input, rois: ops.ps_roi_align(input, rois, 2),
    "ps_roi_pool": lambda input, rois: ops.ps_roi_pool(input, rois, 2),
    "multi_scale_roi_align": lambda input, rois: ops.multi_scale_roi_align([input], rois, 2, [1.0]),
    "roi_align_rotated": lambda input, rois: ops.roi_align_rotated(input, torch.cat([rois, rois[:, -1:]], 1), 2),
}
MASK_MAKERS = {
    "resize_masks": lambda logits: ops.resize_masks(logits, 2048, 0.0),
    "paste_masks": lambda logits: ops.paste_masks(
        logits, torch.tensor([[9.0, 9, 2000, 2000]] * len(logits)), 2048, 0.0
    ),
    "RleMasks": lambda logits: torch.from_numpy(RleMasks.from_resized(logits, 2048).to_dense()),
}


def ending_with(last, memory_format=torch.contiguous_format):
    """A batch of zeros that is past the limit, with `last` as its last item."""
    shape = PAST // last.numel() + 1, *last.shape[1:]
    batch = torch.empty(shape, dtype=last.dtype, memory_format=memory_format).zero_()
    batch[-1:] = last
    return batch


def both_passes(function, tensor, *others):
    tensor = tensor.detach().requires_grad_()
    output = function(tensor, *others)
    return output.detach(), torch.autograd.grad(output, tensor, torch.ones_like(output))[0]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", ROI_OPERATORS)
def test_pooling_from_a_huge_batch(name, memory_format):
    image = torch.randn(1, 64, 256, 256).bfloat16().contiguous(memory_format=memory_format)
    batch, rois = ending_with(image, memory_format), torch.tensor([[0.0, 20, 30, 50, 44]])
    expected = both_passes(ROI_OPERATORS[name], image, rois)
    rois[0, 0] = len(batch) - 1
    output, gradient = both_passes(ROI_OPERATORS[name], batch, rois)
    torch.testing.assert_close((output, gradient[-1:]), expected)
    assert not gradient[:2].any()


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_pooling_to_a_huge_result(name):
    input, rois = torch.randn(1, 1024, 8, 8).bfloat16(), torch.tensor([[0.0, 1, 1, 6, 7]])
    output = getattr(ops, name)(input, rois.expand(PAST // 2**18, 5), 16)
    torch.testing.assert_close(output[-1:], getattr(ops, name)(input, rois, 16))


def test_convolution_to_a_huge_result():
    image, offset = torch.randn(1, 1, 64, 64).bfloat16(), torch.randn(1, 2, 64, 64)
    weight, images = torch.randn(1024, 1, 1, 1), PAST // 2**22
    output = ops.deform_conv2d(image.expand(images, -1, -1, -1), offset.expand(images, -1, -1, -1), weight)
    assert_identical(output[-1:], ops.deform_conv2d(image, offset, weight))


def test_attention_over_a_huge_batch():
    value, locations = torch.randn(1, 128 * 128, 8, 32).bfloat16(), torch.rand(1, 5, 8, 1, 4, 2)

    def attend(value):
        many = locations.expand(len(value), *locations.shape[1:])
        return ops.ms_deform_attn(value, [(128, 128)], many, many[..., 0])

    actual = [tensor[-1:] for tensor in both_passes(attend, ending_with(value))]
    assert_identical(actual, both_passes(attend, value))


def test_multiclass_nms_of_a_huge_batch():
    boxes, scores = torch.rand(1, 8192, 4).cumsum(2), torch.rand(1, 8192, 512).bfloat16()
    batch = ending_with(scores)
    actual = ops.multiclass_nms(boxes.expand(len(batch), -1, -1), batch, 0.5, 20, 0.99)
    assert_identical([tensor[-1:] for tensor in actual], ops.multiclass_nms(boxes, scores, 0.5, 20, 0.99))


def test_rotated_iou_of_a_huge_number_of_pairs():
    boxes = (torch.rand(46_400, 5) * torch.tensor([3000, 3000, 60, 60, 360])).bfloat16()
    assert_accurate(ops.box_iou_rotated(boxes, boxes)[-3:], ops.box_iou_rotated(boxes[-3:].double(), boxes))


def test_assignment_in_a_huge_batch():
    arguments = scene(1, 9, grid(320), classes=2048)
    scores, points = arguments.pop("scores").bfloat16(), arguments.pop("points")
    batch = ending_with(scores)
    many = {name: arguments[name].repeat_interleave(len(batch), 0) for name in ("boxes", "truth", "labels")}
    actual = [tensor[-1:] for tensor in ops.assign_task_aligned(batch, points=points, **many)]
    assert_identical(actual, ops.assign_task_aligned(scores, points=points, **arguments))


def test_letterbox_of_a_huge_batch():
    frame = torch.randint(256, (1, 1080, 1920, 3), dtype=torch.uint8)
    assert_identical(ops.letterbox(ending_with(frame), 32)[-1:], ops.letterbox(frame, 32))


@pytest.mark.parametrize("name", MASK_MAKERS)
def test_masks_to_a_huge_result(name):
    logits = smooth(1, 20, 30)
    assert_identical(MASK_MAKERS[name](logits.expand(PAST // 2**22, -1, -1))[-1:], MASK_MAKERS[name](logits))


def test_argmax_of_a_huge_batch():
    scores = torch.randn(1, 16, 512, 512).bfloat16()
    assert_identical(ops.resize_argmax(ending_with(scores), 16)[-1:], ops.resize_argmax(scores, 16))


def test_runs_of_a_huge_batch():
    mask = blobs(1, 2048, 2048)
    assert RleMasks.from_dense(ending_with(mask))[-1] == RleMasks.from_dense(mask)
