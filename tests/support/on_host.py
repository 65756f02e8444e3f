"""Calls of what is no operator of torch, and so has no case in the contract: `RleMasks` and `yolo_detections`."""

import itertools
from functools import partial
from random import choice

import torch

import boxwood.numpy
from boxwood import RleMasks
from tests.contract.cases import mask_iou, mask_nms, paste_masks, resize_masks
from tests.contract.cases.masks_to_boxes import blobs

COUNT, SIZE = 5, (11, 13)


def runs():
    return RleMasks.from_dense(blobs(COUNT, *SIZE))


def method(function, draw=dict):
    return function, lambda: {"self": runs()} | draw()


def records():
    """Their numbers are in tensors, which the fuzzer can spoil."""
    return [
        {key: torch.tensor(value) if isinstance(value, list) else value for key, value in record.items()}
        for record in runs().to_coco(compressed=choice([False, True]))
    ]


def on_runs(case, name):
    arguments = case.typical(0) | {"metric": choice(["iou", "ios"]), "threshold": 0.5}
    return arguments | {name: RleMasks.from_dense(arguments[name])}


def yolo(task, layout):
    """Two images of 64 x 96 pixels, with three classes."""
    anchors = {"v5": 378, "v8": 126, "end2end": 30}[layout]
    rand = partial(torch.rand, 2, anchors)
    if layout == "end2end":
        numbers = [rand(2) * 30, rand(2) * 30 + 34, rand(1), (3 * rand(1)).floor()]
    else:
        numbers = [rand(2) * 64, rand(2) * 30 + 4, rand(4 if layout == "v5" else 3)]
    points = rand(6) * torch.tensor([64, 64, 1] * 2)
    head = torch.cat([*numbers, {"detect": rand(0), "segment": rand(4) - 0.5, "pose": points, "obb": rand(1)}[task]], 2)
    prototypes = [torch.randn(2, 4, 16, 24)] * (task == "segment")
    return {
        "outputs": [head.mT if layout == "v8" else head, *prototypes],
        "input_size": (64, 96),
        "frame_size": choice([(50, 70), (50, 70, 3), torch.tensor([[50, 70], [130, 40]])]),
        "task": task,
        "score_threshold": choice([0.25, 0.8]),
        "iou_threshold": choice([0.7, 0.2]),
        "max_output": choice([300, 4]),
        "class_agnostic": choice([False, True]),
        "layout": choice([None, layout]),
        "class_count": choice([None, 3]),
        "keypoint_shape": (2, 3) if task == "pose" else None,
    }


# By name, a function and one that draws good values for all its parameters.
CALLS = {
    "from_dense": (RleMasks.from_dense, lambda: {"masks": blobs(COUNT, *SIZE).float(), "threshold": 0.5}),
    "from_resized": (RleMasks.from_resized, lambda: resize_masks.typical(0) | {"threshold": 0.1}),
    "from_pasted": (
        RleMasks.from_pasted,
        lambda: paste_masks.typical(0) | {"threshold": 0.5, "padding": choice(["zeros", "border"])},
    ),
    "from_coco": (RleMasks.from_coco, lambda: {"records": records(), "image_size": choice([None, SIZE])}),
    "concatenate": (RleMasks.concatenate, lambda: {"parts": [runs(), runs()]}),
    "image_size": method(RleMasks.image_size.fget),
    "areas": method(RleMasks.areas.fget),
    "to_coco": method(RleMasks.to_coco, lambda: {"compressed": choice([False, True])}),
    "to_dense": method(RleMasks.to_dense),
    "to_polygons": method(RleMasks.to_polygons, lambda: {"tolerance": choice([0.0, 1.5])}),
    "placed": method(RleMasks.placed, lambda: {"x": 4, "y": -3, "image_size": (20, 15)}),
    "united": method(RleMasks.united, lambda: {"groups": torch.randint(3, (COUNT,))}),
    "without_small_regions": method(RleMasks.without_small_regions, lambda: {"islands": 3, "holes": 2}),
    "draw": method(
        RleMasks.draw,
        lambda: {
            "image": torch.randint(256, (*SIZE, 3)).byte(),
            "colors": torch.randint(256, (COUNT, 3)),
            "alpha": 0.3,
        },
    ),
    "__getitem__": method(RleMasks.__getitem__, lambda: {"index": choice([-1, torch.randint(COUNT, (3,))])}),
    "masks_to_boxes of runs": (boxwood.numpy.masks_to_boxes, lambda: {"masks": runs(), "threshold": 0.5}),
    "mask_iou of runs": (boxwood.numpy.mask_iou, partial(on_runs, mask_iou.CASE, "masks1")),
    "mask_nms of runs": (boxwood.numpy.mask_nms, partial(on_runs, mask_nms.CASE, "masks")),
} | {
    f"yolo_detections {task} {layout}": (boxwood.numpy.yolo_detections, partial(yolo, task, layout))
    for task, layout in itertools.product(["detect", "segment", "pose", "obb"], ["v5", "v8", "end2end"])
    if layout != "v5" or task in ("detect", "segment")
}
