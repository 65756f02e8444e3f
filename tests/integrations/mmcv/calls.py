"""Calls of `mmcv.ops` that reach every function which a compiled mmcv also has on a CPU.

Each takes a source of random numbers and returns a list of tensors: its results, and then its gradients.
"""

from functools import partial

import numpy as np
import torch


class Draw:
    """The numbers are NumPy's legacy ones, which are the same in every version."""

    def __init__(self, seed, device="cpu"):
        self._state, self._device = np.random.RandomState(seed), device

    def __call__(self, *shape, low=-1.0, high=1.0):
        return torch.tensor(self._state.uniform(low, high, shape), dtype=torch.float32, device=self._device)

    def boxes(self, count):
        corners = self(count, 2, low=0, high=12)
        return torch.cat([corners, corners + self(count, 2, low=0.2, high=10)], 1)

    def rotated(self, count):
        return torch.cat([self(count, 2, low=2, high=14), self(count, 2, low=0.5, high=9), 4 * self(count, 1)], 1)

    def scores(self, count):
        return self(count, low=0, high=1)

    def labels(self, count):
        return self(count, low=0, high=2).long()


def with_gradients(draw, function, *tensors):
    leaves = [tensor.requires_grad_() for tensor in tensors]
    output = function(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, draw(*output.shape))]


def nms(ops, draw, **options):
    return list(ops.nms(draw.boxes(40), draw.scores(40), 0.3, **options))


def batched_nms(ops, draw, **config):
    return list(ops.batched_nms(draw.boxes(40), draw.scores(40), draw.labels(40), {"iou_threshold": 0.3, **config}))


def soft_nms(ops, draw, **options):
    return list(ops.soft_nms(draw.boxes(30), draw.scores(30), **{"min_score": 0.1, **options}))


def nms_match(ops, draw, threshold):
    groups = ops.nms_match(torch.column_stack([draw.boxes(40), draw.scores(40)]), threshold)
    return [torch.cat(groups), torch.tensor([len(group) for group in groups])]


def at_the_threshold(ops, draw):
    """IoUs of exactly 0.6 and 0.7 in float32, of which one is above the float64 and one below."""
    results = []
    for width in (6, 7):
        dets = torch.tensor([[0, 0, 10, 1, 0.9], [0, 0, width, 1, 0.8]]).to(draw(1))
        boxes, scores, threshold = dets[:, :4].contiguous(), dets[:, 4].contiguous(), width / 10
        results += [*ops.nms(boxes, scores, threshold), *ops.nms_match(dets, threshold)]
        for method, min_score in [("naive", 0.1), ("naive", 0), ("linear", 0.1)]:
            results += ops.soft_nms(boxes, scores, threshold, method=method, min_score=min_score)
    return results


def nms_rotated(ops, draw, labelled=False, clockwise=True):
    return list(
        ops.nms_rotated(draw.rotated(30), draw.scores(30), 0.2, draw.labels(30) if labelled else None, clockwise)
    )


def bbox_overlaps(ops, draw, **options):
    return [ops.bbox_overlaps(draw.boxes(6), draw.boxes(6 if options.get("aligned") else 5), **options)]


def box_iou_rotated(ops, draw, **options):
    return [ops.box_iou_rotated(draw.rotated(6), draw.rotated(6 if options.get("aligned") else 5), **options)]


def roi_align(ops, draw, **options):
    rois = torch.column_stack([draw.labels(6), draw.boxes(6)])
    return with_gradients(draw, lambda maps: ops.RoIAlign((2, 3), 0.4, **options)(maps, rois), draw(2, 2, 6, 7))


def roi_align_rotated(ops, draw, **options):
    rois = torch.column_stack([draw.labels(6), draw.rotated(6)])
    return with_gradients(draw, lambda maps: ops.RoIAlignRotated((2, 3), 0.4, **options)(maps, rois), draw(2, 2, 6, 7))


# No two settings are equal, so that any mix-up shows. A 6 x 5 map gives a 4 x 5 output with a 2 x 3 kernel.
UNEVEN = (2, 1), (1, 2), (1, 2)


def deform_conv(ops, draw, groups, deform_groups):
    tensors = draw(2, 4, 6, 5), 2 * draw(2, 12 * deform_groups, 4, 5), draw(2, 4 // groups, 2, 3)
    return with_gradients(draw, lambda *args: ops.deform_conv2d(*args, *UNEVEN, groups, deform_groups), *tensors)


def modulated_deform_conv(ops, draw, groups=1, deform_groups=1, bias=True, size=(4, 5)):
    taps = 6 * deform_groups
    tensors = [draw(2, 4, 6, 5), 2 * draw(2, 2 * taps, *size), draw(2, taps, *size), draw(2, 4 // groups, 2, 3)]

    def convolve(maps, offset, mask, weight, bias=None):
        return ops.modulated_deform_conv2d(maps, offset, mask, weight, bias, *UNEVEN, groups, deform_groups)

    return with_gradients(draw, convolve, *tensors, *([draw(2)] if bias else []))


def attention_inputs(draw):
    value, locations, weights = draw(2, 16, 2, 3), draw(2, 3, 2, 2, 2, 2, low=-0.2, high=1.2), draw(2, 3, 2, 2, 2)
    shapes, starts = (torch.tensor(each, device=value.device) for each in ([[3, 4], [2, 2]], [0, 12]))
    return value, shapes, starts, locations, weights


def attention(ops, draw):
    value, shapes, _, locations, weights = attention_inputs(draw)
    attend = ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    return with_gradients(draw, lambda value, *rest: attend(value, shapes, *rest), value, locations, weights)


_VARIANTS = {
    nms: [{}, {"offset": 1}, {"score_threshold": 0.4, "max_num": 5}],
    batched_nms: [{}, {"type": "soft_nms", "min_score": 0.1}, {"split_thr": 10}],
    soft_nms: [
        {"method": method, **more}
        for method in ("naive", "linear", "gaussian")
        for more in ({}, {"offset": 1}, {"min_score": 2})
    ],
    nms_match: [{"threshold": 0.3}, {"threshold": 0}],
    at_the_threshold: [{}],
    nms_rotated: [{}, {"labelled": True}, {"clockwise": False}],
    bbox_overlaps: [{}, {"mode": "iof", "offset": 1}, {"aligned": True}],
    box_iou_rotated: [{}, {"mode": "iof"}, {"aligned": True, "clockwise": False}],
    roi_align: [{}, {"aligned": False}, {"sampling_ratio": 2}],
    roi_align_rotated: [{}, {"clockwise": True, "sampling_ratio": 2}, {"aligned": False}],
    deform_conv: [{"groups": 1, "deform_groups": 2}, {"groups": 2, "deform_groups": 1}],
    modulated_deform_conv: [{"groups": 2}, {"deform_groups": 2, "bias": False}, {"size": (6, 7)}],
    attention: [{}],
}
CALLS = {
    "-".join([call.__name__, *(f"{key}={value}" for key, value in options.items())]): partial(call, **options)
    for call, variants in _VARIANTS.items()
    for options in variants
}


def assert_agree(ours, theirs):
    """Indices are equal. Floats agree to 1e-5 in norm, as two float32 results with their own roundings can."""
    for left, right in zip(ours, theirs, strict=True):
        assert (left.shape, left.dtype) == (right.shape, right.dtype)
        assert error(left.cpu(), right) <= (1e-5 if left.is_floating_point() else 0), error(left.cpu(), right)


def error(ours, theirs):
    return float((ours.double() - theirs.double()).norm() / theirs.double().norm().clamp(min=1e-30))
