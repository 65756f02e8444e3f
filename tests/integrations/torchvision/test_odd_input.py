"""What torchvision accepts by accident, and answers rightly, gets the same answer under the patch."""

import pytest
import torch
from torchvision import ops

import boxwood

BOXES, SCORES = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]), torch.tensor([0.8, 0.9, 0.7])
MAP, ROIS = torch.linspace(-1, 1, 4 * 8 * 8).view(1, 4, 8, 8), torch.tensor([[0.0, 1, 1, 5, 6]])
NO_ROIS, OFFSET, WEIGHT = torch.zeros(0, 5), torch.full((1, 2, 8, 8), 0.3), torch.arange(12.0).view(3, 4, 1, 1)


def with_gradient(operator, input, *args):
    input = input.clone().requires_grad_()
    output = operator(input, *args)
    return output, torch.autograd.grad(output.sum(), input)


def pooled(features, boxes):
    return ops.MultiScaleRoIAlign(["a", "b"], 2, 2)(dict(zip("ab", features, strict=True)), boxes, [(32, 32)])


def with_a_wider_bias():
    """Of numbers whose sums are exact in float32."""
    return ops.deform_conv2d((8 * MAP).round(), torch.full_like(OFFSET, 0.5), WEIGHT, SCORES.double() / 3)


CALLS = {
    "one label": lambda: ops.batched_nms(BOXES, SCORES, torch.tensor([3]), 0.5),
    "labels that are not whole": lambda: ops.batched_nms(BOXES, SCORES, torch.tensor([0.5, 2.5, 0.5]), 0.5),
    "bool labels": lambda: ops.batched_nms(BOXES, SCORES, torch.tensor([True, False, True]), 0.5),
    "empty column of scores": lambda: ops.batched_nms(torch.zeros(0, 4), torch.zeros(0, 1), torch.zeros(0), 0.5),
    "empty column of labels": lambda: ops.batched_nms(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, 1), 0.5),
    "no boxes of five columns": lambda: ops.batched_nms(torch.zeros(0, 5), torch.zeros(0), torch.zeros(0), 0.5),
    "no boxes but scores": lambda: ops.batched_nms(torch.zeros(0, 4), SCORES, torch.zeros(3), 0.5),
    "bias of four axes": lambda: with_gradient(ops.deform_conv2d, MAP, OFFSET, WEIGHT, SCORES.view(1, 3, 1, 1)),
    "bias as a column": lambda: with_gradient(ops.deform_conv2d, MAP, OFFSET, WEIGHT, SCORES.view(3, 1)),
    "a wider bias": with_a_wider_bias,
    "a wider bias under autocast": torch.autocast("cpu")(with_a_wider_bias),
    "a narrower bias": lambda: with_gradient(ops.deform_conv2d, MAP, OFFSET, WEIGHT, SCORES.half()),
    "a bias of integers": lambda: with_gradient(ops.deform_conv2d, MAP, OFFSET, WEIGHT, torch.arange(3)),
    "more empty tables than images": lambda: pooled([MAP, MAP[..., ::2, ::2]], [ROIS[:, 1:], torch.zeros(0, 4)]),
    "masks of logits": lambda: ops.masks_to_boxes(MAP[0].clamp(max=0.2) * (MAP[0] != MAP[0, :, :1])),
    "narrow masks": lambda: ops.masks_to_boxes(torch.ones(40, 40, 2)),
    "a large sampling ratio": lambda: with_gradient(ops.roi_align, MAP.double(), ROIS.double(), 2, 1.0, 40),
    "a pyramid of an image padded to a square": lambda: ops.MultiScaleRoIAlign(["a"], 2, 2)(
        {"a": MAP}, [BOXES], [(18, 32)]
    ),
    "roi_align to no bins": lambda: with_gradient(ops.roi_align, MAP, ROIS, (0, 2)),
    "roi_pool to no bins": lambda: with_gradient(ops.roi_pool, MAP, ROIS, (2, 0)),
}
for operator in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
    CALLS[f"{operator.__name__} with a third axis"] = lambda f=operator: with_gradient(f, MAP, ROIS[..., None], 2)
    CALLS[f"{operator.__name__} of nothing"] = lambda f=operator: with_gradient(f, MAP[:, :, :0], NO_ROIS, 2)
    CALLS[f"{operator.__name__} of image 0.3"] = lambda f=operator: with_gradient(f, MAP, ROIS + 0.3, 2)


@pytest.mark.parametrize("name", CALLS)
def test_same_answer(name):
    expected = CALLS[name]()
    with boxwood.patch_torchvision():
        torch.testing.assert_close(CALLS[name](), expected)


def test_a_bias_of_any_shape_gets_its_gradient():
    bias = torch.zeros(1, 3, 1, 1, requires_grad=True)
    with boxwood.patch_torchvision():
        ops.deform_conv2d(MAP, OFFSET, WEIGHT, bias).sum().backward()
    torch.testing.assert_close(bias.grad, torch.full_like(bias, 64))
