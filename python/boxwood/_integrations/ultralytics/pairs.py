"""The candidates of YOLO26's assigners for key points and masks, which measure each pair in their own way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood import ops
from boxwood._integrations.host import Integers, beside, on_host, ranges, starts_of_runs
from boxwood._integrations.replacing.row import Declined
from boxwood._integrations.ultralytics.windows import logits_in_windows, pixel_bounds

_SHORTLIST = 3
"""An object's masks are compared at this many times as many points as it claims."""
_LARGEST_SHARE = 0.25
"""If the average object covers more of its image, whole maps are faster than windows."""


@dataclass(frozen=True)
class Pairs:
    objects: Integers
    """Of each pair, counted through the whole batch. They ascend."""
    indices: tuple[Tensor, Tensor, Tensor]
    """The image, the object in it and the point, on the device."""


def listed(assigner: Any, by_level: bool, regions: Tensor, truth: Tensor, is_real: Tensor, points: Tensor) -> Pairs:
    """The points in each region. If `by_level`, those of the levels that suit the object, unless that leaves none."""
    levels = [(truth[..., 2:] - truth[..., :2]).prod(2).clamp(min=0).sqrt(), assigner.anc_strides] if by_level else []
    boxes, places, *sizes = on_host(regions.where(is_real[..., None], 0).flatten(0, 1), points, *levels)
    objects, found = _inside(np.where(np.isfinite(boxes).all(1, keepdims=True), boxes, 0), *places.T)
    if by_level:
        (least, most), sides, strides = assigner.level_range, sizes[0].ravel()[objects], sizes[1][found]
        suits = (sides >= least * strides) | (strides == sizes[1].min())
        suits &= (sides <= most * strides) | (strides == sizes[1].max())
        suits |= np.bincount(objects[suits], minlength=len(boxes))[objects] == 0
        objects, found = objects[suits], found[suits]
    images, within, chosen = beside(np.stack([*np.divmod(objects, truth.shape[1]), found]), truth)
    return Pairs(objects, (images, within, chosen))


def _inside(boxes: NDArray[np.float64], x: NDArray[np.float64], y: NDArray[np.float64]) -> tuple[Integers, Integers]:
    """Each box with each of its points. A box takes one stretch of each row of points that it crosses."""
    is_first = np.concatenate([[True], (y[1:] != y[:-1]) | (x[1:] <= x[:-1])])
    left, top, right, bottom = boxes.T
    objects, rows = np.nonzero((y[is_first] > top[:, None]) & (y[is_first] < bottom[:, None]))
    # Complex numbers sort by their real part, and then by the other.
    keys = is_first.cumsum() - 1 + 1j * x
    starts = keys.searchsorted(rows + 1j * left[objects], "right")
    counts = (keys.searchsorted(rows + 1j * right[objects]) - starts).clip(0)
    return objects.repeat(counts), ranges(starts, counts)


def with_masks(
    assigner: Any,
    pairs: Pairs,
    scores: Tensor,
    boxes: Tensor,
    classes: Tensor,
    truth: Tensor,
    pd_coef: Tensor,
    mask_scale: Tensor,
    proto: Tensor,
    gt_masks: Tensor,
) -> Tensor:
    """The mean of each pair's CIoU and the IoU of its masks, which counts as 0 unless the boxes make the shortlist."""
    images, objects, points = pairs.indices
    firsts = starts_of_runs(pairs.objects)
    if len(points) > _LARGEST_SHARE * len(firsts) * boxes.shape[1]:
        raise Declined("the original is as fast on the masks of large objects")
    overlaps = ops.box_iou(truth[images, objects], boxes[images, points], aligned=True, metric="ciou").clamp_(min=0)
    if not len(overlaps):
        return overlaps
    alignments = scores[images, points, classes[images, objects]].pow(assigner.alpha) * overlaps.pow(assigner.beta)
    chosen, owners = _shortlist(pairs, firsts, alignments + assigner.eps, _SHORTLIST * assigner.topk, boxes.shape[1])

    (corners,) = on_host(boxes[images[chosen], points[chosen]] * mask_scale[images[chosen]])
    bounds = pixel_bounds(corners, proto.shape[2:])
    # Each level of the network predicts boxes of its own size, and one window for all would be the largest.
    areas = (bounds[:, 2:] - bounds[:, :2]).prod(1)
    sizes = np.frexp(areas)[1] // 2 - (areas == 0)
    order = np.lexsort([sizes, owners])
    chosen, owners, bounds = chosen[beside(order, boxes)], owners[order], bounds[order]
    images, objects, edges = images[chosen], objects[chosen], beside(bounds, boxes).int()
    true_areas, ious = _areas(gt_masks), torch.zeros_like(overlaps)
    coefficients, starts = pd_coef[images, points[chosen]], starts_of_runs(owners, sizes[order])
    for batch, logits in logits_in_windows(proto, coefficients, owners // truth.shape[1], bounds, starts):
        owner = images[batch.masks[:, :1]], objects[batch.masks[:, :1]]
        predicted = (logits > 0) & batch.inside(edges[batch.masks])
        shared = _count(predicted & gt_masks.flatten(2)[(*owner, batch.places)][:, None])
        union = true_areas[owner] + _count(predicted) - shared
        ious[chosen[batch.masks]] = (shared / union.clamp(min=1)).to(ious.dtype)
    return (overlaps + ious) / 2


def _shortlist(pairs: Pairs, starts: Integers, values: Tensor, most: int, points: int) -> tuple[Tensor, Integers]:
    """The pairs with the `most` largest of each object's `values`, which are positive, and their objects.

    An object that has more gets a row of all `points`. Boxes that overlap nothing tie, yet their masks may differ much,
    and only in such a row does `topk` choose as it does for Ultralytics.
    """
    counts = np.diff(starts, append=len(values))
    few, many = ranges(starts[counts <= most], counts[counts <= most]), counts > most
    rows, among = (
        beside(np.arange(many.sum()).repeat(counts[many]), values),
        beside(ranges(starts[many], counts[many]), values),
    )
    columns, table = pairs.indices[2][among], values.new_zeros(many.sum(), points)
    table[rows, columns] = values[among]
    best = table.topk(min(most, points)).indices + points * torch.arange(len(table), device=table.device)[:, None]
    chosen = among[torch.searchsorted(rows * points + columns, best.flatten())]
    owners = np.concatenate([pairs.objects[few], pairs.objects[starts[many]].repeat(most)])
    return torch.cat([beside(few, values), chosen]), owners


def _areas(masks: Tensor) -> Tensor:
    """In stretches that a byte can count, since a sum first copies everything into its own dtype."""
    stretches = masks.bool().view(torch.uint8).split(255, -1)
    return torch.cat([stretch.sum(-1, dtype=torch.uint8) for stretch in stretches], -1).sum(-1)


def _count(flags: Tensor) -> Tensor:
    return flags.sum(-1, dtype=torch.int32)
