"""The rows of `segment_anything` and `sam2`."""

import math
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from boxwood import RleMasks, ops
from boxwood._integrations.cutting import cut_out
from boxwood._integrations.deferred import rows
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Row
from boxwood._integrations.sam import helpers

_HELPERS = "calculate_stability_score", "batched_mask_to_box", "mask_to_rle_pytorch", "rle_to_mask"
_GENERATOR = "segment_anything.automatic_mask_generator"


def _without_small_regions(mask_data: Any, min_area: float, nms_thresh: float) -> Any:
    if not mask_data["rles"]:
        return mask_data
    library, least = sys.modules[_GENERATOR], max(math.ceil(min_area), 0)
    before = RleMasks.from_coco(mask_data["rles"])
    filled = before.without_small_regions(holes=least)
    after = filled.without_small_regions(islands=least)
    is_intact = torch.from_numpy((before.areas == filled.areas) & (filled.areas == after.areas))

    masks = list(after)
    for nth in np.flatnonzero((after.areas == 0) & (filled.areas > 0)):
        # One island stays. Among equals, that depends on OpenCV's order, which goes by blocks of 2 x 2 pixels.
        ((rows_, columns, pixels),) = cut_out(filled[nth], multiple=2)
        largest = RleMasks.from_dense(library.remove_small_regions(pixels, min_area, "islands")[0])
        masks[nth] = largest.placed(columns.start, rows_.start, before.image_size)

    boxes = ops.masks_to_boxes(RleMasks.concatenate(masks))
    scores = is_intact.to(torch.get_default_dtype())
    keep = library.batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold=nms_thresh)
    for nth in keep[~is_intact[keep]].tolist():
        (mask_data["rles"][nth],), mask_data["boxes"][nth] = masks[nth].to_coco(compressed=False), boxes[nth].long()
    mask_data.filter(keep)
    return mask_data


def _small_regions_trial(generator: torch.Generator) -> Iterator[Call]:
    runs = helpers.trial_runs(generator)
    for least in 1, 8, 70:
        data = sys.modules[_GENERATOR].MaskData(rles=runs.to_coco(False), boxes=ops.masks_to_boxes(runs).long())
        yield {"mask_data": data, "min_area": least, "nms_thresh": 0.9}


def _resizing_trial(generator: torch.Generator) -> Iterator[Call]:
    owner = SimpleNamespace(image_encoder=SimpleNamespace(img_size=16), max_hole_area=0, max_sprinkle_area=0)
    sizes = {"input_size": (12, 16), "original_size": (21, 28), "orig_hw": (21, 28)}
    yield {"self": owner, "masks": trial.uniform(generator, 2, 3, 4, 4), **sizes}


def _package(name: str, generator: str, predictor: str, resizing: str, holder: str) -> list[Row]:
    """The predictor's attribute `holder` has the method that is `resizing`."""
    predicts, resizes = predictor.rpartition(".")[2], f"{holder}.postprocess_masks"
    container = (f"MaskData.{method}" for method in ("__init__", "__setitem__", "__getitem__", "filter"))
    methods = f"self.predictor.{predicts}", f"self.predictor.{resizes}", "self.refine_with_m2m"
    generating = (*_HELPERS[:3], "uncrop_masks", *container, *methods)
    return [
        *helpers.helper_rows(f"{name}.utils.amg", *_HELPERS),
        rows.resizing(resizing, _resizing_trial),
        rows.caller(predictor, (f"self.{resizes}",)),
        rows.caller(f"{name}.automatic_mask_generator:{generator}._process_batch", generating, wants_runs=True),
    ]


ROWS = [
    *_package(
        "segment_anything",
        "SamAutomaticMaskGenerator",
        "segment_anything.predictor:SamPredictor.predict_torch",
        "segment_anything.modeling.sam:Sam.postprocess_masks",
        holder="model",
    ),
    *_package(
        "sam2",
        "SAM2AutomaticMaskGenerator",
        "sam2.sam2_image_predictor:SAM2ImagePredictor._predict",
        "sam2.utils.transforms:SAM2Transforms.postprocess_masks",
        holder="_transforms",
    ),
    # sam2 has this function too, and never calls it.
    Row(
        f"{_GENERATOR}:SamAutomaticMaskGenerator.postprocess_small_regions",
        _without_small_regions,
        _small_regions_trial,
        (*_HELPERS[1:], "remove_small_regions"),
        reads=rows.nothing,
    ),
]
