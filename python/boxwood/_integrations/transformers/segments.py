"""From the masks of a model's queries to transformers' map of segments, and its list of them."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from boxwood import RleMasks, ops
from boxwood._integrations.boxes import just_below
from boxwood._integrations.cutting import cut_out
from boxwood._integrations.replacing.row import Declined, Function

Segments = list[dict[str, Any]]


def expect_usual(*tensors: Tensor) -> None:
    if not all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors):
        raise Declined("its outputs are not float32 on the CPU")


def _keep_their_pixels(winners: Tensor, claimed: RleMasks, least_share: float) -> Tensor:
    """Which masks have won more than that share of as many pixels as they claim."""
    won, areas = torch.bincount(winners.flatten(), minlength=len(claimed)), torch.from_numpy(claimed.areas)
    return (won > 0) & (areas > 0) & ((won / areas).double() > least_share)


def _segment(number: int, label: Tensor, score: Tensor, **more: bool) -> dict[str, Any]:
    return {"id": number, "label_id": label.item(), **more, "score": round(score.item(), 6)}


def of_probabilities(
    original: Function,
    mask_probs: Tensor,
    pred_scores: Tensor,
    pred_labels: Tensor,
    mask_threshold: float,
    overlap_mask_area_threshold: float,
    label_ids_to_fuse: Collection[int],
    target_size: Any,
) -> tuple[Tensor, Segments]:
    """`compute_segments` of DETR, MaskFormer and their relatives."""
    expect_usual(mask_probs, pred_scores)
    if target_size is None:
        raise Declined("it has no size to resize to")
    size = int(target_size[0]), int(target_size[1])
    if "tvF" in original.__code__.co_names and (size[0] < mask_probs.shape[1] or size[1] < mask_probs.shape[2]):
        raise Declined("it averages as it shrinks the masks")
    weighted = mask_probs * pred_scores[:, None, None]
    winners, claimed = (
        ops.resize_argmax(weighted, size),
        RleMasks.from_resized(weighted, size, just_below(mask_threshold)),
    )

    numbers, segments, fused, number = torch.zeros(len(weighted), dtype=torch.int32), [], {}, 0  # type: ignore[var-annotated]
    for nth in _keep_their_pixels(winners, claimed, overlap_mask_area_threshold).nonzero()[:, 0].tolist():
        label = pred_labels[nth].item()
        # The library goes on counting from a fused segment's number, so later ones can repeat an earlier number.
        numbers[nth] = number = fused.get(label, number + 1)
        if is_fused := label in label_ids_to_fuse:
            fused[label] = number
        segments.append(_segment(number, pred_labels[nth], pred_scores[nth], was_fused=is_fused))
    return numbers.take(winners), segments


def of_logits(
    _original: Function,
    logits: Tensor,
    scores: Tensor,
    labels: Tensor,
    to_fuse: Collection[int] | None,
    mask_threshold: float,
    least_share: float,
    size: Any,
    /,
) -> tuple[Tensor, Segments]:
    """`compute_segments` of EoMT, which takes the sigmoid after resizing, so that the masks must be dense."""
    expect_usual(logits, scores)
    if size is not None and tuple(size) != logits.shape[1:]:
        raise Declined("its shapes are unusual")
    probabilities = logits.sigmoid()
    winners = ops.resize_argmax(probabilities, logits.shape[1:], weights=scores)
    claimed = RleMasks.from_dense(probabilities[:, None], just_below(mask_threshold))
    # The last number stands for a pixel whose winner does not claim it.
    owners = winners.where(probabilities.gather(0, winners[None])[0] >= mask_threshold, len(logits))
    owns_any = torch.bincount(owners.flatten(), minlength=len(logits) + 1)[:-1] > 0

    numbers, segments, fused = torch.full([len(logits) + 1], -1), [], {}  # type: ignore[var-annotated]
    for nth in (_keep_their_pixels(winners, claimed, least_share) & owns_any).nonzero()[:, 0].tolist():
        label = labels[nth].item()
        numbers[nth] = fused.get(label, len(segments))
        if label not in fused:
            if to_fuse and label in to_fuse:
                fused[label] = len(segments)
            segments.append(_segment(len(segments), labels[nth], scores[nth]))
    return numbers.take(owners), segments


def _nearest(images: Tensor, size: Any) -> Tensor:
    return interpolate(images[None], size, mode="nearest")[0]


def _finished(original: Function, numbers: Tensor, segments: Segments, as_runs: bool) -> dict[str, Any]:
    segmentation = original.__globals__["convert_segmentation_to_rle"](numbers) if as_runs else numbers
    return {"segmentation": segmentation, "segments_info": segments}


def _maskformer(
    original: Function,
    self: Any,
    outputs: Any,
    threshold: float,
    mask_threshold: float,
    overlap_mask_area_threshold: float,
    target_sizes: Any,
    return_coco_annotation: bool,
    return_binary_maps: bool,
) -> list[dict[str, Any]]:
    """Enlarging by the nearest cell can come last, and be done to the map alone."""
    expect_usual(outputs.class_queries_logits, outputs.masks_queries_logits)
    if return_coco_annotation and return_binary_maps:
        raise Declined("it asks for two forms of result")
    via = (384, 384) if "mask2former" in original.__module__ else None
    results = []
    for image, classes in enumerate(outputs.class_queries_logits):
        table = classes.softmax(-1)[:, :-1]
        scores, places = table.flatten().topk(len(table), sorted=False)
        # A mask's own score can only lower that of its class.
        may_pass = scores.double() >= threshold
        scores, places = scores[may_pass], places[may_pass]
        logits = outputs.masks_queries_logits[image][places // table.shape[1]]
        logits = interpolate(logits[:, None], via, mode="bilinear")[:, 0] if via else logits
        inside, (height, width) = logits > 0, logits.shape[1:]
        scores = scores * ((logits.sigmoid() * inside).flatten(1).sum(1) / (inside.flatten(1).sum(1) + 1e-6))

        size = (height, width) if target_sizes is None else tuple(target_sizes[image])
        is_sampled = torch.zeros(height, width, dtype=torch.bool)
        rows = _nearest(torch.arange(height, dtype=torch.float32).view(1, -1, 1), (size[0], 1)).long().unique()
        columns = _nearest(torch.arange(width, dtype=torch.float32).view(1, 1, -1), (1, size[1])).long().unique()
        is_sampled[rows[:, None], columns] = True
        kept = ((scores.double() >= threshold) & (inside & is_sampled).flatten(1).any(1)).nonzero()[:, 0]

        numbers, segments = torch.full([1, height, width], -1.0), []
        for number, nth in enumerate(kept.tolist()):
            numbers.masked_fill_(inside[nth], number)
            segments.append(_segment(number, places[nth] % table.shape[1], scores[nth], was_fused=False))
        result = _nearest(inside[kept].float(), size) if return_binary_maps and segments else _nearest(numbers, size)[0]
        results.append(_finished(original, result, segments, return_coco_annotation))
    return results


def _rf_detr(
    original: Function,
    self: Any,
    outputs: Any,
    threshold: float,
    mask_threshold: float,
    target_sizes: Any,
    return_coco_annotation: bool,
    return_binary_maps: bool,
    top_k: int | None,
    **_ignored: Any,
) -> list[dict[str, Any]]:
    """A better mask keeps the pixels that it shares with a worse one."""
    expect_usual(outputs.logits, outputs.pred_masks)
    if return_coco_annotation and return_binary_maps:
        raise Declined("it asks for two forms of result")
    _, queries, classes = outputs.logits.shape
    ranking = outputs.logits.sigmoid().flatten(1).topk(min(queries if top_k is None else top_k, queries * classes))
    results = []
    for image, (scores, places) in enumerate(zip(*ranking, strict=True)):
        scores, places = scores[scores > threshold], places[scores > threshold]
        logits = outputs.pred_masks[image][places // classes]
        size = logits.shape[1:] if target_sizes is None else [int(side) for side in target_sizes[image][:2]]
        masks = RleMasks.from_resized(logits, size, mask_threshold)
        if return_binary_maps and len(masks):
            kept = np.flatnonzero(masks.areas).tolist()
            result = masks[kept].to_dense()
        else:
            kept, result = [], np.full(size, -1, np.int32)
            for nth, (rows, columns, pixels) in enumerate(cut_out(masks)):
                if (is_new := pixels & (result[rows, columns] < 0)).any():
                    kept.append(nth)
                    np.copyto(result[rows, columns], len(kept), where=is_new)
        segments = [_segment(number, places[nth] % classes, scores[nth]) for number, nth in enumerate(kept, 1)]
        results.append(
            _finished(original, torch.from_numpy(result), segments, return_coco_annotation and len(masks) > 0)
        )
    return results


INSTANCES: dict[str, Function] = {"mask2former": _maskformer, "maskformer": _maskformer, "rf_detr": _rf_detr}
"""`post_process_instance_segmentation`, for the models in which it does not rest on `compute_segments`."""


def encoded(original: Function, segmentation: Tensor) -> list[list[Any]]:
    """For each number in the map, where its runs start, counted from 1 along the rows, and how long they are."""
    if not segmentation.is_cpu:
        raise Declined("its map is not on the CPU")
    pixels = segmentation.numpy().ravel()
    starts = np.flatnonzero(np.append(True, pixels[1:] != pixels[:-1]))
    numbers, runs = pixels[starts], np.stack([starts + 1, np.diff(starts, append=len(pixels))], 1)
    # The copies differ in what they fill their lists with.
    kind = type(original(torch.zeros(1, 1))[0][0])
    tables = (runs[numbers == number].ravel() for number in np.unique(numbers))
    return [
        each.tolist() if kind is int else list(torch.from_numpy(each) if kind is Tensor else each) for each in tables
    ]
