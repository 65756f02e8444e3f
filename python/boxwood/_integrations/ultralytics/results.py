"""What Ultralytics does with finished masks: scores and encodes them, draws them, and finds their outlines."""

import functools
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood import RleMasks, ops
from boxwood._integrations.deferred import rows, tensors
from boxwood._integrations.deferred.tensors import Encoded, Resized
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row
from boxwood.numpy import masks_to_boxes

_OPS, _PLOTTING, _VALIDATION = (
    "ultralytics.utils.ops",
    "ultralytics.utils.plotting",
    "ultralytics.models.yolo.segment.val",
)
_ALMOST_ONE = 1 - 5e-6
"""Ultralytics truncates enlarged masks, so a pixel needs all its cells. Our sum of their weights may be just short."""


def _scaled(masks: Tensor, size: Any, threshold: float, **options: Any) -> RleMasks:
    """The library's own function says which part of the masks is not padding."""
    scaled = sys.modules[_OPS].scale_masks(Resized.of(masks)[None], size, **options)[0]
    if not tensors.is_pending(scaled):
        raise Declined("it does not resize its masks as boxwood knows")
    runs: RleMasks = scaled.runs(threshold)[0]
    return runs


def _as_detector(validator: Any) -> Any:
    return super(sys.modules[_VALIDATION].SegmentationValidator, validator)


def _scale_predictions(self: Any, predn: dict[str, Any], pbatch: dict[str, Any]) -> dict[str, Any]:
    masks = predn["masks"]
    if masks.dtype != torch.uint8 or masks.numel() == 0 or masks.amax() > 1:
        raise Declined("its masks are not bytes of 0 and 1")
    runs = _scaled(masks, pbatch["ori_shape"], _ALMOST_ONE, ratio_pad=pbatch["ratio_pad"])
    encoded = Encoded.of(runs, [len(runs)], masks.device, torch.uint8)
    result: dict[str, Any] = _as_detector(self).scale_preds(predn, pbatch)
    return result | {"masks": encoded if tensors.thread.wants_runs else tensors.computed(encoded)}


def _add_to_json(self: Any, predn: dict[str, Any], pbatch: dict[str, Any]) -> None:
    masks = predn["masks"]
    if isinstance(masks, Encoded) and tensors.is_pending(masks):
        records = masks.runs().to_coco()
    elif masks.dtype in (torch.uint8, torch.bool) and masks.numel() and masks.amax() <= 1:
        records = RleMasks.from_dense(tensors.computed(masks)[:, None]).to_coco()
    else:
        raise Declined("its masks are not bytes of 0 and 1")
    _as_detector(self).pred_to_json(predn, pbatch)
    for entry, record in zip(self.jdict[-len(records) :], records, strict=True):
        entry["segmentation"] = record


def _match(self: Any, preds: dict[str, Tensor], batch: dict[str, Any]) -> dict[str, Any]:
    """The original multiplies the masks as floats. Our operator refuses soft ones, which so stay with it."""
    if not (len(batch["cls"]) and len(preds["cls"])):
        raise Declined("there are no detections, or no objects")
    overlaps = ops.mask_iou(batch["masks"][:, None], preds["masks"][:, None])
    result: dict[str, Any] = _as_detector(self)._process_batch(preds, batch)
    return result | {"tp_m": self.match_predictions(preds["cls"], batch["cls"], overlaps).cpu().numpy()}


def _has_masks_to_save(self: Any, preds: Any, *_others: Any) -> bool:
    return (
        isinstance(preds, list)
        and any("masks" in each for each in preds)
        and (self.args.save_json or self.args.save_txt)
    )


def _draw(self: Any, masks: Tensor, colors: Any, alpha: float) -> None:
    if isinstance(self.im, Tensor):
        raise Declined("its image is a tensor")
    if masks.ndim != 3 or len(masks) == 0 or len(colors) != len(masks):
        raise Declined("its shapes are unusual")
    image = np.asarray(self.im)
    picture = _scaled(masks, image.shape[:2], 0.5)._painted(image, colors, alpha, in_order=False)
    if self.pil:
        self.fromarray(picture)
    else:
        self.im[:] = picture


def _outlines(original: Function, masks: Any, strategy: str) -> list[Any]:
    """The original on each mask's bounds, so that the points stay OpenCV's."""
    pixels = masks.astype(np.uint8, copy=False) if isinstance(masks, np.ndarray) else masks.byte().cpu().numpy()
    corners = masks_to_boxes(pixels[:, None])
    outlines = []
    for mask, corner, (x1, y1, x2, y2) in zip(pixels, corners, corners.astype(int).tolist(), strict=True):
        outlines.append(original(mask[None, y1 : y2 + 1, x1 : x2 + 1], strategy)[0] + corner[:2])
    return outlines


def _trial_masks(generator: torch.Generator) -> Tensor:
    """Two have several parts, and one is empty."""
    masks = torch.zeros(3, 12, 16, dtype=torch.uint8)
    masks[:2, 3:, 4:13] = (trial.uniform(generator, 2, 3, 3) > 0.45).repeat_interleave(3, 1).repeat_interleave(3, 2)
    return masks


def _validator_trial(generator: torch.Generator) -> Iterator[Call]:
    kind = sys.modules[_VALIDATION].SegmentationValidator
    validator = trial.blank(kind, jdict=[], class_map=[7, 8], iouv=torch.tensor([0.5, 0.9]), niou=2)
    masks, boxes, labels = _trial_masks(generator), trial.boxes(generator, 3), torch.tensor([0.0, 1, 1])
    found = {"masks": masks, "bboxes": boxes, "cls": labels, "conf": trial.uniform(generator, 3)}
    truth = {"masks": masks.roll(1, 2).float(), "bboxes": boxes, "cls": labels, "im_file": "1.png"}
    truth |= {"imgsz": (12, 16), "ori_shape": (80, 128), "ratio_pad": ((0.125, 0.125), (0, 1))}
    yield {"self": validator, "predn": found, "preds": found, "pbatch": truth, "batch": truth}


def _drawing_trial(generator: torch.Generator) -> Iterator[Call]:
    # Dimming it by a half or a quarter needs no rounding, and the colours' shares lie well between two levels.
    annotator = SimpleNamespace(pil=False, im=np.full((20, 32, 3), 128, np.uint8))
    yield {"self": annotator, "masks": _trial_masks(generator), "colors": [(1, 201, 51), (101, 21, 51), (3, 3, 3)]}


def _outlines_trial(generator: torch.Generator) -> Iterator[Call]:
    return ({"masks": _trial_masks(generator), "strategy": strategy} for strategy in ("all", "largest"))


_VALIDATOR = f"{_VALIDATION}:SegmentationValidator"
_SCALING = f"{_OPS}:scale_masks", rows.INTERPOLATE
_on_host = functools.partial(Row, reads=rows.tensors_in, ends_on_host=lambda *_, **__: True)

ROWS = [
    rows.caller(
        "ultralytics.models.yolo.detect.val:DetectionValidator.update_metrics",
        ("self.scale_preds", "self.pred_to_json", "self.save_one_txt"),
        wants_runs=True,
        applies=_has_masks_to_save,
    ),
    Row(
        f"{_VALIDATOR}.scale_preds",
        _scale_predictions,
        _validator_trial,
        _SCALING,
        reads=rows.tensors_in,
        ends_on_host=rows.runs_are_wanted,
    ),
    _on_host(f"{_VALIDATOR}.pred_to_json", _add_to_json, _validator_trial),
    Row(f"{_VALIDATOR}._process_batch", _match, _validator_trial, ("mask_iou",), reads=rows.tensors_in),
    _on_host(
        f"{_PLOTTING}:Annotator.masks",
        _draw,
        _drawing_trial,
        _SCALING,
        applies=lambda _, masks, *_others: isinstance(masks, Tensor),
    ),
    _on_host(f"{_OPS}:masks2segments", _outlines, _outlines_trial, takes_original=True),
]
