"""What is supplied to detectron2, called as it would call it. The package here is made up, from our own references."""

import sys
from importlib import import_module

import pytest
import torch

import boxwood
from boxwood._integrations import detectron2
from tests.integrations.mmcv.calls import Draw
from tests.references.box_iou_rotated import box_iou_rotated
from tests.references.deform_conv2d import deform_conv2d
from tests.references.nms_rotated import nms_rotated
from tests.references.roi_align_rotated import roi_align_rotated
from tests.support.accuracy import assert_accurate
from tests.support.calls import TAKEN, counted
from tests.support.packages import installing
from tests.support.processes import python

CONVOLUTION, EVALUATION = "detectron2.layers.deform_conv", "detectron2.evaluation.fast_eval_api"
PACKAGE = {
    CONVOLUTION: "from detectron2 import _C\ndeform_conv = modulated_deform_conv = None",
    EVALUATION: "from detectron2 import _C\nCOCOeval, COCOeval_opt = int, float",
    detectron2.BOXES: """
from tests.references.box_iou import box_iou
class Boxes:
    def __init__(self, tensor): self.tensor = tensor
def pairwise_iou(boxes1, boxes2): return box_iou(boxes1.tensor, boxes2.tensor).float().nan_to_num(0)
def pairwise_ioa(boxes1, boxes2): return box_iou(boxes2.tensor, boxes1.tensor, metric="iof").float().nan_to_num(0).T
""",
    detectron2.MASKS: """
import torch
from tests.references.paste_masks import paste_masks
def paste_masks_in_image(masks, boxes, image_shape, threshold=0.5):
    boxes = getattr(boxes, "tensor", boxes)
    near = torch.cat([boxes[:, :2].floor() - 1, boxes[:, 2:].ceil() + 1], 1)
    return paste_masks(masks, boxes, image_shape, clip=near) >= threshold
""",
}


@pytest.fixture
def install(tmp_path):
    with installing(tmp_path, "detectron2") as install, boxwood.patch_all():
        yield install


@pytest.fixture
def extension(install):
    install(PACKAGE)
    return import_module("detectron2._C")


def with_gradients(function, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    grad = Draw(1)(*output.shape)
    return [output, *torch.autograd.grad(output, leaves, grad.to(output.dtype))], grad


def test_rotated_operators(extension):
    draw, operators = Draw(0), torch.ops.detectron2
    boxes, scores, maps = draw.rotated(20) * torch.tensor([1, 1, 1, 1, 50]), draw(20), draw(2, 3, 12, 14)
    assert_accurate(operators.box_iou_rotated(boxes[7:], boxes[:7]), box_iou_rotated(boxes[7:], boxes[:7]))
    assert operators.box_iou_rotated(boxes.double(), boxes[:0].double()).dtype == torch.float32
    kept = operators.nms_rotated(boxes, scores, 0.1)
    assert len(boxes) > len(kept)
    assert kept.tolist() == list(map(int, nms_rotated(boxes, scores, 0.1)))

    rois = torch.cat([torch.arange(20)[:, None] % 2, boxes], 1)
    (pooled, gradient), grad = with_gradients(
        lambda maps: roi_align_rotated(maps, rois, (2, 3), 0.25, 0), [maps.double()]
    )
    assert_accurate(operators.roi_align_rotated_forward(maps, rois, 0.25, 2, 3, 0), pooled)
    assert_accurate(operators.roi_align_rotated_backward(grad, rois, 0.25, 2, 3, *maps.shape, 0), gradient)


def convolution_case(modulated):
    """Two groups of each kind, and other settings on each axis."""
    draw, settings = Draw(0), ((2, 1), (1, 2), (1, 2))
    tensors = [draw(2, 4, 7, 8), draw(2, 24, 4, 10), draw(6, 2, 3, 2), *([draw(6), draw(2, 12, 4, 10)] * modulated)]

    def reference(input, offset, weight, bias=None, mask=None):
        return deform_conv2d(input, offset, weight, bias, *settings, mask)

    return tensors, settings, *with_gradients(reference, [tensor.double() for tensor in tensors])


def assert_all_accurate(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_accurate(*(each.detach() for each in pair))


def test_the_kernels_of_the_plain_convolution(extension):
    (input, offset, weight), _, expected, grad = convolution_case(modulated=False)
    output, for_input, for_offset, for_weight = actual = [torch.zeros(each.shape) for each in expected]
    unused, settings = torch.empty(0), (2, 3, 1, 2, 2, 1, 2, 1, 2, 2)  # Widths come first.
    extension.deform_conv_forward(input, weight, offset, output, unused, unused, *settings, 2)
    extension.deform_conv_backward_input(input, offset, grad, for_input, for_offset, weight, unused, *settings, 2)
    extension.deform_conv_backward_filter(input, offset, grad, for_weight, unused, unused, *settings, 1, 2)
    assert_all_accurate(actual, expected)


def test_the_kernels_of_the_modulated_convolution(extension):
    (input, offset, weight, bias, mask), _, expected, grad = convolution_case(modulated=True)
    output, for_input, for_offset, for_weight, for_bias, for_mask = actual = [
        torch.zeros(each.shape) for each in expected
    ]
    unused, settings = torch.empty(0), (3, 2, 2, 1, 1, 2, 1, 2, 2, 2, True)
    tensors = input, weight, bias, unused, offset, mask
    extension.modulated_deform_conv_forward(*tensors, output, unused, *settings)
    gradients = for_input, for_weight, for_bias, for_offset, for_mask
    extension.modulated_deform_conv_backward(*tensors, unused, *gradients, grad, *settings)
    assert_all_accurate(actual, expected)


@pytest.mark.parametrize("modulated", [False, True])
def test_its_convolutions_train_on_a_cpu(extension, modulated):
    layers, (tensors, settings, expected, _) = import_module(CONVOLUTION), convolution_case(modulated)

    def convolve(input, offset, weight, bias=None, mask=None, groups=(2, 2)):
        if modulated:
            return layers.modulated_deform_conv(input, offset, mask, weight, bias, *settings, *groups)
        return layers.deform_conv(input, offset, weight, *settings, *groups)

    assert_all_accurate(with_gradients(convolve, tensors)[0], expected)
    with pytest.raises(boxwood.InputError, match="offset"):
        convolve(*tensors, groups=(2, 1))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_extension_that_was_built_wins(install, is_compiled):
    install(PACKAGE | ({"detectron2._C": ""} if is_compiled else {}))
    assert (import_module(CONVOLUTION).deform_conv is None) == is_compiled
    assert import_module(EVALUATION).COCOeval_opt is (float if is_compiled else int)
    assert hasattr(sys.modules["detectron2._C"], "get_cuda_version") != is_compiled


def test_a_patch_that_comes_too_late_says_so(tmp_path, capsys):
    with installing(tmp_path, "detectron2") as install:
        install({CONVOLUTION: "try:\n from detectron2 import _C\nexcept ImportError:\n pass"})
        import_module(CONVOLUTION)
        boxwood.patch_all().undo()
    assert "Restart, and patch before importing it" in capsys.readouterr().err


def test_overlaps_and_pasting(extension):
    structures, pasting = import_module(detectron2.BOXES), import_module(detectron2.MASKS)
    table = torch.tensor([[0.0, 0, 40, 40], [8, 8, 24, 72], [5, 5, 5, 9], [torch.nan, 0, 9, 9]])
    first, second = structures.Boxes(table), structures.Boxes(table[:2])
    with counted() as calls:
        assert structures.pairwise_iou(first, second)[:, 0].tolist() == pytest.approx([1, 512 / 2112, 0, 0])
        assert structures.pairwise_ioa(first, second)[0].tolist() == [1, 0.5]
        # A value of just the threshold is inside, and nothing lies more than a pixel beyond the box.
        assert pasting.paste_masks_in_image(torch.full((2, 4, 4), 0.5), second, (80, 80))[0, 20, 20]
        assert pasting.paste_masks_in_image(torch.ones(2, 4, 4), table[:2], (80, 80), 0.01)[0, 20].sum() == 41
    assert calls == {"pairwise_iou": {TAKEN: 1}, "pairwise_ioa": {TAKEN: 1}, "paste_masks_in_image": {TAKEN: 2}}


def test_boxwood_run_supplies_each_extension(tmp_path):
    for package in "detectron2", "sam2":
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    script = f"""
import importlib.metadata, sys
sys.path.insert(0, {str(tmp_path)!r})
import DCNv3, detectron2._C, sam2._C, torch
labels, areas = sam2._C.get_connected_componnets(torch.tensor([[[[1, 0, 0, 1], [0, 1, 0, 0]]]], dtype=torch.uint8))
print(importlib.metadata.version("DCNv3"), labels.flatten().tolist(), areas.flatten().tolist())
"""
    printed = python("-m", "boxwood", "run", sys.executable, "-c", script).stdout
    assert printed == "1.1 [1, 0, 0, 2, 0, 1, 0, 0] [2, 0, 0, 1, 0, 2, 0, 0]\n"
