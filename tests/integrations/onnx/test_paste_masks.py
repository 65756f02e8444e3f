"""Pasting in ONNX, with each setting and with an image whose size is dynamic."""

import pytest
import torch

from boxwood import ops
from tests.contract.cases.paste_masks import around, odd_boxes, spoiled
from tests.integrations.onnx.exported import Exported, assert_all_agree


def paste(masks, boxes, clip, image):
    return {
        (threshold, padding, kept is None): ops.paste_masks(masks, boxes, image.shape, threshold, padding, kept)
        for threshold, padding, kept in [(None, "border", None), (0.4, "border", clip), (-0.2, "zeros", None)]
    }


def scene(count, height, width):
    boxes, clip = around(count, height, width), around(count, height, width, 2)
    return {"masks": torch.randn(count, 1, 5, 6), "boxes": boxes, "clip": clip, "image": torch.zeros(height, width)}


@pytest.fixture(scope="module")
def model():
    return Exported(paste, scene(4, 20, 30), scene(7, 21, 31))


@pytest.mark.parametrize("sizes", [(9, 33, 12), (1, 1, 1), (0, 8, 9)], ids=str)
def test_other_sizes_than_at_export(model, sizes):
    assert_all_agree(model, **scene(*sizes))


def test_odd_boxes_and_values(model):
    arguments = scene(60, 19, 23)
    odd = {"boxes": odd_boxes()["boxes"], "clip": odd_boxes()["boxes"]}
    assert_all_agree(model, **arguments | odd | {"masks": spoiled(arguments["masks"], 0.05, [torch.nan])})
