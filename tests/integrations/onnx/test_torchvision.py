"""torchvision's own operators through the table, with torchvision's kernels as the oracle."""

import functools
import sys

import pytest
import torch
import torchvision.ops as theirs

import boxwood
from tests.integrations.onnx.exported import Exported, assert_all_agree

raw = torch.ops.torchvision


def scene(count, batch=2, height=11, width=14):
    corners = torch.rand(count, 2) * 16 - 2
    boxes = torch.cat([corners, corners + 3 + torch.rand(count, 2) * 14], 1)
    return {
        "input": torch.randn(batch, 12, height, width),
        "rois": torch.cat([torch.randint(batch, (count, 1)), boxes], 1),
        "scores": torch.randint(4, (count,)) / 4,  # With ties, whose order ONNX leaves open.
        "weight": torch.randn(4, 6, 3, 2),
        "bias": torch.randn(4),
        "offset": torch.randn(batch, 24, (height + 1) // 2, width + 2),
        "mask": torch.rand(batch, 12, (height + 1) // 2, width + 2),
    }


def operators(input, rois, scores, weight, bias, offset, mask):
    settings = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    return {
        "nms": theirs.nms(rois[:, 1:], scores, 0.3),
        "roi_align": theirs.roi_align(input, rois, (2, 3), 0.5),
        "aligned": theirs.roi_align(input, rois, (2, 3), 0.5, 2, aligned=True),
        "roi_pool": theirs.roi_pool(input, rois, (2, 3), 0.5),
        "argmax": raw.roi_pool(input, rois, 0.5, 2, 3)[1],
        "ps_roi_align": theirs.ps_roi_align(input, rois, (2, 3), 0.5, 2),
        "ps_roi_pool": theirs.ps_roi_pool(input, rois, (2, 3), 0.5),
        "channel_mapping": raw.ps_roi_pool(input, rois, 0.5, 2, 3)[1],
        "deform_conv2d": theirs.deform_conv2d(input, offset, weight, **settings),
        "modulated": theirs.deform_conv2d(input, offset, weight, bias, mask=mask, **settings),
    }


@functools.cache
def model():
    with boxwood.patch_torchvision():
        return Exported(operators, scene(5), scene(6, 3, 15, 9))


@pytest.mark.parametrize("count", [0, 1, 30])
def test_other_sizes_than_at_export(count):
    assert_all_agree(model(), **scene(count, 4, 13, 10))


def test_the_table_needs_no_torchvision(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    monkeypatch.setattr(torch.ops, "torchvision", object())
    assert {operator.namespace for operator in boxwood.onnx_translations()} == {"boxwood"}
