"""Task-aligned assignment, step by step, from every pair of an object and a point."""

from collections import defaultdict

import torch

from tests.references.box_iou import box_iou
from tests.references.box_iou_rotated import box_iou_rotated


def holds(regions, points):
    """`[B, G, A]`."""
    regions, points = regions.double()[..., None, :], points.double()
    if regions.shape[-1] == 4:
        return ((points > regions[..., :2]) & (points < regions[..., 2:])).all(-1)
    (x, y), angle = (points - regions[..., :2]).unbind(-1), regions[..., 4].deg2rad()
    turned = torch.stack([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], -1)
    return (turned.abs() <= regions[..., 2:4] / 2).all(-1)


def assign_task_aligned(
    scores,
    boxes,
    points,
    truth,
    labels,
    top_k=10,
    alpha=0.5,
    beta=6.0,
    metric="ciou",
    regions=None,
    final_k=None,
    eps=0.0,
    positive_only=False,
    pairs=None,
    overlaps=None,
):
    if pairs is None:
        pairs = holds(truth if regions is None else regions, points).nonzero()
        measure = box_iou_rotated if metric == "probiou" else box_iou
        images, objects, places = pairs.T
        overlaps = measure(truth[images, objects].double(), boxes[images, places].double(), aligned=True, metric=metric)
    # Of each object, its candidates as (alignment, overlap, point).
    candidates, scores, labels = defaultdict(list), scores.double().numpy(), labels.long().tolist()
    for (image, nth, point), overlap in zip(pairs.tolist(), overlaps.double().clamp(min=0).tolist(), strict=True):
        if (label := labels[image][nth]) >= 0:
            candidates[image, nth].append((scores[image, point, label] ** alpha * overlap**beta, overlap, point))

    def best(among, count):
        ranked = sorted(among, key=lambda candidate: (-candidate[0], candidate[2]))
        return ranked if count is None else [each for each in ranked if each[0] > 0 or not positive_only][:count]

    claims, rivals = defaultdict(list), defaultdict(list)
    for (image, nth), among in candidates.items():
        for _, overlap, point in among:
            rivals[image, point].append((-overlap, nth))
        for _, _, point in best(among, top_k):
            claims[image, point].append(nth)
    owners = {
        place: claimants[0] if len(claimants) == 1 else min(rivals[place])[1] for place, claimants in claims.items()
    }

    matches, targets = torch.full(scores.shape[:2], -1), torch.zeros(scores.shape[:2], dtype=torch.float64)
    for (image, nth), among in candidates.items():
        kept = best([each for each in among if owners.get((image, each[2])) == nth], final_k)
        for alignment, _, point in kept:
            matches[image, point] = nth
            targets[image, point] = alignment and alignment / (kept[0][0] + eps) * max(each[1] for each in kept)
    return matches, targets
