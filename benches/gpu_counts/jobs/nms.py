"""NMS. The plain side sorts and gathers on the host, for nothing, where ours pays for its sort."""

from functools import partial

import torch
from torch import Tensor

from boxwood import ops

from ... import workloads
from ..job import TRAINING_BATCHES, Job, Rivals
from ..plain import Plain

MOST_DETECTIONS = 300


def plain_nms(device: Plain, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    order, words = scores.argsort(descending=True, stable=True), -(-len(boxes) // 64)
    bits, is_kept = device.empty(len(boxes), words, dtype=torch.int64), device.empty(len(boxes), dtype=torch.bool)
    mask = "plain_nms_rotated_mask" if boxes.shape[1] == 5 else "plain_nms_mask"
    device.launch(mask, 64 * words**2, [boxes[order], bits], [len(boxes)], [threshold], block=64)
    device.launch("plain_nms_walk", 64, [bits, is_kept], [len(boxes)], block=64)
    return order[is_kept.download()]


def nms(name: str, _images: int) -> Rivals:
    arguments = workloads.nms(name)
    return Rivals(partial(ops.nms, *arguments), lambda device: plain_nms(device, *arguments))


def rotated(name: str, _images: int) -> Rivals:
    arguments = workloads.rotated_nms(name)
    return Rivals(partial(ops.nms_rotated, *arguments), lambda device: plain_nms(device, *arguments))


def multiclass(count: int, threshold: float, images: int) -> Rivals:
    head = workloads.detector_head(images, count).mul(torch.tensor([4] * 4 + [1] * 80))
    head[..., :4].round_()  # Whole numbers, which the plain side's moving apart of the classes does not round.
    boxes, scores = head[..., :4], head[..., 4:]
    classes = scores.shape[2]

    def plain(device: Plain) -> list[Tensor]:
        passed, places = (
            device.zeros(1, dtype=torch.int32),
            device.upload(torch.zeros(scores.numel(), dtype=torch.int32)),
        )
        device.launch("plain_filter", scores.numel(), [head, passed, places], [scores.numel(), classes], [threshold])
        found = places.download()[: passed.download()].sort().values.long()
        result = torch.full((2, images, MOST_DETECTIONS), -1)
        for image in range(images):
            own = found[found // (count * classes) == image] % (count * classes)
            rows, labels = own // classes, own % classes
            moved = boxes[image, rows] + 2 * boxes.abs().max() * labels[:, None]
            keep = plain_nms(device, moved, scores[image, rows, labels], 0.5)[:MOST_DETECTIONS]
            result[:, image, : len(keep)] = torch.stack([rows[keep], labels[keep]])
        return list(result)

    return Rivals(lambda: ops.multiclass_nms(boxes, scores, 0.5, MOST_DETECTIONS, threshold)[:2], plain)


JOBS = [
    *(Job(f"nms {workloads.NMS[name][0]:,} boxes", partial(nms, name)) for name in ("frame", "proposals", "crowded")),
    *(Job(f"nms_rotated {workloads.NMS[name][0]:,} boxes", partial(rotated, name)) for name in ("frame", "proposals")),
    Job("multiclass_nms 8,400 x 80 above 0.25", partial(multiclass, 8_400, 0.25), [32], most_bytes=32 * 10**6),
    Job("multiclass_nms 3,000 x 80 above 0.01", partial(multiclass, 3_000, 0.01), TRAINING_BATCHES),
]
