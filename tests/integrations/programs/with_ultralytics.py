import functools
from unittest import mock

import torch
import torchvision
from ultralytics.nn.modules.transformer import MSDeformAttn
from ultralytics.utils import metrics, nms, ops

from tests.integrations.programs import boxes, exported, with_gradients


def heads(count=60):
    """With three classes and an angle."""
    values = torch.rand(2, 8, count)
    values[:, :4] = 10 + 40 * values[:, :4]
    return values


def suppress(values, **options):
    return nms.non_max_suppression(values, nc=3, max_time_img=1e9, **options)


def program_nms():
    spoiled = heads()
    spoiled[:, 5, ::2] = torch.nan
    options = {}, {"multi_label": True, "classes": [0]}, {"rotated": True}, {"conf_thres": 1, "return_idxs": True}
    results = [suppress(values, **chosen) for values in (heads(), spoiled) for chosen in options]
    with torch.autocast("cpu"):
        return results, suppress(heads())


def program_oriented_nms_at_the_extremes():
    def kept(second, threshold):
        values = torch.tensor([[100, 100, 20, 10, 0.9, 0, 0, 0], [*second, 0.8, 0, 0, 0]]).T[None]
        return suppress(values, iou_thres=threshold, rotated=True)

    return kept([190, 100, 20, 10], 0), kept([100, 100, 20, 10], 0.9999), kept([100, 100, 0, 0], 0.01)


def program_masks():
    protos, coefficients, table = torch.randn(4, 16, 16), torch.randn(70, 4), boxes(70, 40)
    table[:3] = torch.tensor([[torch.nan, 0, 30, 30], [40, 40, 10, 10], [-torch.inf, 0, torch.inf, 64]])
    return [
        call(protos, coefficients[:count], table[:count], (64, 64))
        for call in (ops.process_mask, functools.partial(ops.process_mask, upsample=True), ops.process_mask_native)
        for count in (0, 5, 70)
    ]


def program_overlaps():
    turned = 2 + 20 * torch.rand(6, 5)
    return [
        *(metrics.box_iou(boxes(4, extent), boxes(5, extent)) for extent in (100, 1e-3)),
        metrics.batch_probiou(turned, turned),
    ]


def program_overrides():
    def masks():
        arguments = torch.ones(1, 16, 16), torch.ones(1, 1), torch.tensor([[16.0, 16, 32, 32]]), (64, 64)
        return ops.process_mask_native(*arguments).sum(), ops.process_mask(*arguments, upsample=True).sum()

    values, results = heads(), []
    for owner, name, override in [
        (ops, "crop_mask", lambda masks, table: masks),
        (ops, "crop_mask", functools.wraps(ops.crop_mask)(lambda masks, table: masks)),
        (ops, "scale_masks", lambda masks, shape: masks.new_zeros(1, 1, *shape)),
        (torchvision.ops, "nms", lambda table, scores, threshold: scores.argsort()),
        (nms, "batch_probiou", lambda first, second: torch.zeros(len(first), len(second))),
        (nms, "xywh2xyxy", lambda table: table),
    ]:
        with mock.patch.object(owner, name, override):
            results.append([masks(), suppress(values), suppress(values, rotated=True)])
    return results, masks()


def program_attention_of_rt_detr():
    layer, references, value = MSDeformAttn(8, 2, 2, 3), torch.rand(1, 3, 1, 4), torch.randn(1, 16, 8)
    torch.nn.init.normal_(layer.attention_weights.weight)

    def run(query):
        return layer(query, references, value, [(3, 4), (2, 2)])

    return with_gradients(run, torch.randn(1, 3, 8)), exported(run, torch.randn(1, 3, 8))
