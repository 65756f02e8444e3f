"""Boxes that say what their numbers mean are never read as something else."""

import pandas as pd
import pytest
import torch
from torchvision.tv_tensors import BoundingBoxes

import boxwood.numpy
from boxwood import InputError, ops
from tests.support.accuracy import assert_identical

SCORES, MAPS = torch.tensor([0.9, 0.8]), torch.arange(4 * 40 * 40.0).view(1, 4, 40, 40)
UPRIGHT = {
    "nms": lambda call, boxes: call(boxes, SCORES, 0.3),
    "batched_nms": lambda call, boxes: call(boxes, SCORES, torch.zeros(2), 0.3),
    "soft_nms": lambda call, boxes: call(boxes, SCORES),
    "merge_boxes": lambda call, boxes: call(boxes, SCORES, 0.3),
    "box_iou": lambda call, boxes: call(torch.ones(1, 4), boxes),
    "paste_masks": lambda call, boxes: call(torch.ones(2, 3, 3), boxes, 40),
    "paste_masks clip": lambda call, boxes: call(torch.ones(2, 3, 3), torch.ones(2, 4), 40, clip=boxes),
    "crop_boxes": lambda call, boxes: call(MAPS[0, 0], boxes, 2),
    "crop_boxes of a batch": lambda call, boxes: call(MAPS[0, :1, ..., None], [boxes], 2),
    "multi_scale_roi_align": lambda call, boxes: call([MAPS], [boxes], 2, [1.0]),
} | dict.fromkeys(["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"], lambda call, boxes: call(MAPS, [boxes], 2))
ROTATED = {
    "nms_rotated": lambda call, boxes: call(boxes, SCORES, 0.3),
    "box_iou_rotated": lambda call, boxes: call(boxes, torch.ones(1, 5)),
    "roi_align_rotated": lambda call, boxes: call(MAPS, [boxes], 2),
    "crop_boxes rotated": lambda call, boxes: call(MAPS[0, 0], boxes, 2, rotated=True),
}
NUMBERS = torch.tensor([[10.0, 10, 20, 20, 30], [15, 15, 20, 20, 0]])
each_module = pytest.mark.parametrize("module", [ops, boxwood.numpy], ids=["torch", "numpy"])


def labelled(fmt):
    return BoundingBoxes(NUMBERS[:, : 4 + fmt.endswith("R")], format=fmt, canvas_size=(40, 40))


@each_module
@pytest.mark.parametrize("name", UPRIGHT | ROTATED)
def test_another_format_is_refused_and_the_right_one_is_read(module, name):
    use, function = (UPRIGHT | ROTATED)[name], getattr(module, name.split()[0])
    right, *others = ["XYXY", "XYWH", "CXCYWH"] if name in UPRIGHT else ["CXCYWHR", "XYWHR"]
    for other in others:
        with pytest.raises(InputError, match=f"format {right}, got {other}. Convert"):
            use(function, labelled(other))
    plain = labelled(right).as_subclass(torch.Tensor)
    torch.testing.assert_close(use(function, labelled(right)), use(function, plain), rtol=0, atol=0)


@each_module
def test_fmt_must_agree_with_the_boxes(module):
    boxes = labelled("XYWH")
    assert float(module.box_iou(boxes, boxes, fmt="xywh")[0, 1]) == pytest.approx(225 / 575)
    with pytest.raises(InputError, match="boxes1: expected the format XYWH, got XYXY"):
        module.box_iou(labelled("XYXY"), boxes, fmt="xywh")
    batch = BoundingBoxes(boxes.data, format="XYWH", canvas_size=(40, 40))
    with pytest.raises(InputError, match="boxes: expected the format XYXY, got XYWH"):
        module.multiclass_nms(batch, SCORES[None, :, None], 0.3, 2)


def test_a_compiled_call_takes_labelled_boxes():
    boxes = labelled("XYXY")
    assert_identical(torch.compile(ops.box_iou, backend="eager")(boxes, boxes), ops.box_iou(boxes.data, boxes.data))


@pytest.mark.parametrize("names", [["x", "y", "w", "h"], ["Left", "Top", "Width", "Height"]])
def test_a_frame_of_sizes_is_not_read_as_corners(names):
    frame = pd.DataFrame(NUMBERS[:, :4].numpy(), columns=names)
    with pytest.raises(InputError, match=r"boxes: expected corners.*Convert"):
        boxwood.numpy.nms(frame, SCORES, 0.3)
    assert boxwood.numpy.box_iou(frame, frame, fmt="xywh")[0, 1] == pytest.approx(225 / 575)
