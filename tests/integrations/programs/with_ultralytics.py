import functools
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import torchvision
from ultralytics.engine.results import Results
from ultralytics.models.yolo.segment import SegmentationValidator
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


def finished_masks():
    protos, coefficients, table = torch.randn(4, 16, 16), torch.randn(6, 4), boxes(6, 40)
    return ops.process_mask(protos, coefficients, table, (64, 64), upsample=True), table


def program_results():
    masks, table = finished_masks()
    rows = torch.cat([2 * table, torch.rand(6, 1), torch.zeros(6, 1)], 1)
    result = Results(np.zeros((96, 128, 3), np.uint8), "1.png", {0: "ant"}, boxes=rows, masks=masks)
    # A picture may differ by a grey level, which other tests allow for.
    return result.masks.xy, result.masks.xyn, result.summary(), result.plot() > 1


def program_validation():
    masks, table = finished_masks()
    with tempfile.TemporaryDirectory() as folder:
        validator = SegmentationValidator(save_dir=Path(folder), args={"save_txt": True, "plots": False})
        validator.data, validator.device, validator.training = {"val": ""}, torch.device("cpu"), True
        validator.dataloader = SimpleNamespace(dataset=SimpleNamespace(im_files=["images/1.png"]))
        validator.init_metrics(SimpleNamespace(names={0: "ant"}, end2end=False))
        # Asking for JSON at the start would install a package to evaluate it.
        validator.args.save_json = True
        batch = {"img": torch.zeros(1, 3, 64, 64), "im_file": ["images/1.png"], "masks": masks[:1].clone()}
        batch |= {"batch_idx": torch.zeros(1), "cls": torch.zeros(1, 1), "bboxes": ops.xyxy2xywh(table[:1]) / 64}
        batch |= {"ori_shape": [(96, 128)], "ratio_pad": [((0.5, 0.5), (0, 8))]}
        validator.update_metrics(
            [{"bboxes": table, "conf": torch.rand(6), "cls": torch.zeros(6), "masks": masks}], batch
        )
        assert validator.metrics.stats["tp_m"][0].any()
        return validator.jdict, validator.metrics.stats, (Path(folder) / "labels/1.txt").read_text()
