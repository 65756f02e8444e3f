"""What SAM's automatic generation does to each mask, on runs. Its packages and transformers all have these helpers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood import RleMasks, ops
from boxwood._integrations.deferred import rows
from boxwood._integrations.deferred.tensors import Encoded, Resized, Steps, is_pending
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row

_EMPTY_RECORD = {"size": [1, 1], "counts": [1]}


def _stability(masks: Resized, threshold: float, offset: float, /) -> Tensor:
    core, halo = (torch.from_numpy(runs.areas).int() for runs in masks.runs(threshold + offset, threshold - offset))
    return (core / halo).view(masks.shape[:-2]).to(masks.device)


def _boxes(masks: Encoded, /) -> Tensor:
    return ops.masks_to_boxes(masks.runs()).long().view(*masks.shape[:-2], 4).to(masks.device)


def _records(masks: Encoded, /) -> list[dict[str, Any]]:
    if masks.ndim != 3:
        raise Declined("its shapes are unusual")
    # Generation keeps millions of these counts until its NMS. Sharing the equal ones takes a quarter of the memory.
    records, seen = masks.runs().to_coco(compressed=False), {}  # type: ignore[var-annotated]
    return [record | {"counts": list(map(seen.setdefault, record["counts"], record["counts"]))} for record in records]


def _decoded(original: Function, rle: dict[str, Any]) -> Any:
    """In the original's column-major order, and as an array or a tensor, like its result."""
    counts, (height, width) = np.asarray(rle["counts"]), rle["size"]
    if counts.sum() != height * width:
        raise Declined("its counts do not add up")
    mask = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T
    like = original(_EMPTY_RECORD)
    return torch.from_numpy(mask).to(like.device) if isinstance(like, Tensor) else mask


def _logits(generator: torch.Generator) -> Resized:
    logits = 6 * trial.uniform(generator, 3, 4, 5) - 3
    logits[0] = -0.1  # It has no pixel.
    return Resized.of(logits, Steps(size=(9, 14)))


def trial_runs(generator: torch.Generator) -> RleMasks:
    return _logits(generator).runs(0)[0]


def _stability_trial(generator: torch.Generator) -> Iterator[Call]:
    offsets = dict.fromkeys(["threshold_offset", "stability_score_offset"], 0.75)
    yield {"masks": _logits(generator), "mask_threshold": 0.25, **offsets}


def _masks_trial(generator: torch.Generator) -> Iterator[Call]:
    yield dict.fromkeys(["masks", "tensor", "input_mask"], Encoded.of(trial_runs(generator), [3], torch.device("cpu")))


def _decoding_trial(generator: torch.Generator) -> Iterator[Call]:
    return ({"rle": record} for record in trial_runs(generator).to_coco(compressed=False))


def _row(where: str, ours: Function, calls: Function, kind: type[Tensor]) -> Row:
    def applies(masks: Any, *_others: Any) -> bool:
        return type(masks) is kind and is_pending(masks) and masks.numel() > 0

    return Row(where, ours, calls, applies=applies, reads=rows.nothing)


def helper_rows(module: str, stability: str, boxes: str, encoding: str, decoding: str) -> list[Row]:
    """From the names that a module has for the four helpers."""
    return [
        _row(f"{module}:{stability}", _stability, _stability_trial, Resized),
        _row(f"{module}:{boxes}", _boxes, _masks_trial, Encoded),
        _row(f"{module}:{encoding}", _records, _masks_trial, Encoded),
        Row(f"{module}:{decoding}", _decoded, _decoding_trial, takes_original=True, reads=rows.nothing),
    ]
