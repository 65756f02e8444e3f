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


def frame(names):
    return pd.DataFrame(NUMBERS[:, : len(names.split(","))].numpy(), columns=names.split(","))


@pytest.mark.parametrize(
    "names", ["x, y, w, h", "Left,Top,Width,Height", "bb_left,bb_top,bb_width,bb_height", "boxX,boxY,boxW,boxH"]
)
def test_a_frame_of_sizes_is_not_read_as_corners(names):
    for held in (frame(names), [row for _, row in frame(names).iterrows()]):
        with pytest.raises(InputError, match=r"boxes: expected columns that hold \(left, top, right, bottom\)"):
            boxwood.numpy.nms(held, SCORES, 0.3)
    assert boxwood.numpy.box_iou(frame(names), frame(names), fmt="xywh")[0, 1] == pytest.approx(225 / 575)


@pytest.mark.parametrize(
    ("names", "fmt"),
    [("XMin,XMax,YMin,YMax", "xyxy"), ("cx,cy,w,h", "xywh"), ("xmin,ymin,xmax,ymax", "xywh"), ("x,y,h,w", "cxcywh")],
)
def test_columns_in_another_format_are_refused(names, fmt):
    with pytest.raises(InputError, match="boxes1: expected columns"):
        boxwood.numpy.box_iou(frame(names), NUMBERS[:, :4], fmt)


@pytest.mark.parametrize(
    "names", ["x0,y0,x1,y1", "X1,Y1,X2,Y2", "xmin,ymin,xmax,ymax", "left,top,right,bottom", "a,b,c,d"]
)
def test_columns_of_corners_are_read(names):
    assert boxwood.numpy.nms(frame(names), SCORES, 0.3).tolist() == [0, 1]
    assert boxwood.numpy.crop_boxes(MAPS[0, 0], frame(names), 2).shape == (2, 1, 2, 2)


def test_y_may_come_first_only_where_no_image_is_read():
    assert boxwood.numpy.nms(frame("ymin,xmin,ymax,xmax"), SCORES, 0.3).tolist() == [0, 1]
    with pytest.raises(InputError, match="boxes: expected columns"):
        boxwood.numpy.crop_boxes(MAPS[0, 0], frame("ymin,xmin,ymax,xmax"), 2)


def test_corners_and_a_score_are_neither_a_roi_nor_a_rotated_box():
    with pytest.raises(InputError, match="boxes: expected columns"):
        boxwood.numpy.nms_rotated(frame("x1,y1,x2,y2,score"), SCORES, 0.3)
    with pytest.raises(InputError, match="boxes: expected columns"):
        boxwood.numpy.roi_align(MAPS, frame("x1,y1,x2,y2,score"), 2)


def test_a_list_does_not_hide_a_format():
    with pytest.raises(InputError, match="boxes1: expected the format XYXY"):
        boxwood.numpy.box_iou([labelled("XYWH")], [labelled("XYWH")])
    with pytest.raises(InputError, match="boxes: expected columns"):
        boxwood.numpy.multiclass_nms([frame("x,y,w,h")], SCORES[None, :, None], 0.3, 2)
