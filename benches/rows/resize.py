"""From a segmenter's logits to dense masks and maps of classes."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

import boxwood.ops

from .. import workloads
from ..row import BOXWOOD, Call, Cliff, Contest, Contestant, Pair, Row, Target, bound, scaling_row
from ..shapes import random_size
from .paste_masks import FULL_HD, pixel_difference

INTERPOLATE = "interpolate"


def interpolated(
    masks: Tensor, size: Sequence[int], via: Sequence[int] | None = None, window: Sequence[int] | None = None
) -> Tensor:
    values = masks[None] if via is None else interpolate(masks[None], via, mode="bilinear")
    if window is not None:
        values = values.narrow(2, window[0], window[2]).narrow(3, window[1], window[3])
    resized: Tensor = interpolate(values, size, mode="bilinear")[0]
    return resized


def thresholded() -> Contest:
    logits, chain = workloads.sam()[0], workloads.SAM_CHAIN
    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.resize_masks, logits, FULL_HD, 0.0, **chain))
    peer = Contestant(INTERPOLATE, "peer", bound(lambda: interpolated(logits, FULL_HD, **chain) > 0))
    return Contest([logits], [ours, peer], pixel_difference)


def argmax(draw: Callable[[], Tensor]) -> Contest:
    scores = draw()
    ours = Contestant(BOXWOOD, "ours", bound(boxwood.ops.resize_argmax, scores, FULL_HD))
    peer = Contestant(INTERPOLATE, "peer", bound(lambda: interpolated(scores, FULL_HD).argmax(0)))
    return Contest([scores], [ours, peer], pixel_difference)


def argmax_at_scale(multiple: int) -> tuple[list[Tensor], Callable[[], Call]]:
    scores = workloads.class_scores(30 * multiple)
    return [scores], bound(boxwood.ops.resize_argmax, scores, FULL_HD)


def random_noise() -> tuple[Tensor, tuple[int, int]]:
    return torch.randn(random_size(40), random_size(300), random_size(300)), (random_size(800), random_size(800))


def random_masks() -> Pair:
    masks, size = random_noise()
    return partial(boxwood.ops.resize_masks, masks, size, 0.0), lambda: interpolated(masks, size) > 0


def random_scores() -> Pair:
    scores, size = random_noise()
    return partial(boxwood.ops.resize_argmax, scores, size), lambda: interpolated(scores, size).argmax(0)


def tied_classes(multiple: int) -> Cliff:
    scores = workloads.class_scores(20 * multiple)
    hard, ordinary = (partial(boxwood.ops.resize_argmax, each, FULL_HD) for each in (torch.zeros_like(scores), scores))
    return Cliff(hard, ordinary, [scores], most=1.5)


ROWS = [
    Row("resize_masks sam threshold", thresholded, [Target(INTERPOLATE, 10)]).with_headline(
        "resize_masks of SAM's logits to 1080p masks"
    ),
    Row("resize_argmax sam", partial(argmax, lambda: workloads.sam()[0]), [Target(INTERPOLATE, 20)]),
    Row("resize_argmax 150 classes", partial(argmax, workloads.class_scores), [Target(INTERPOLATE, 20)]).with_headline(
        "resize_argmax of 150 classes to 1080p"
    ),
    scaling_row("resize_argmax scaling classes", argmax_at_scale),
]
SWEEP = {"resize_masks": random_masks, "resize_argmax": random_scores}
CLIFFS = {"resize_argmax of classes that all tie": tied_classes}
