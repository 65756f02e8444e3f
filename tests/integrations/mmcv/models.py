"""Detectors from the configs that mmdet and mmrotate ship, with random weights, and a step of each.

Run as a program, it takes every family through inference and a training step, on mmcv-lite.
"""

import collections.abc
import contextlib
import importlib
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import boxwood

FAMILIES = {
    "mmdet": [
        "faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco",
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco",
        "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco",
        "sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco",
        "point_rend/point-rend_r50-caffe_fpn_ms-1x_coco",
        "pisa/faster-rcnn_r50_fpn_pisa_1x_coco",
        "dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
        "dcnv2/faster-rcnn_r50-mdconv-group4-c3-c5_fpn_1x_coco",
        "retinanet/retinanet_r50_fpn_1x_coco",
        "guided_anchoring/ga-retinanet_r50_fpn_1x_coco",
        "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco",
        "gfl/gfl_r50_fpn_1x_coco",
        "dyhead/atss_r50_fpn_dyhead_1x_coco",
        "tood/tood_r50_fpn_1x_coco",
        "vfnet/vfnet_r50_fpn_1x_coco",
        "reppoints/reppoints-moment_r50_fpn_1x_coco",
        "yolo/yolov3_mobilenetv2_8xb24-320-300e_coco",
        "yolox/yolox_tiny_8xb8-300e_coco",
        "rtmdet/rtmdet_tiny_8xb32-300e_coco",
        "deformable_detr/deformable-detr_r50_16xb2-50e_coco",
        "dino/dino-4scale_r50_8xb2-12e_coco",
        "mask2former/mask2former_r50_8xb2-lsj-50e_coco",
    ],
    "mmrotate": [
        "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota",
        "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota",
        "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota",
        "roi_trans/roi-trans-le90_r50_fpn_1x_dota",
        "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota",
        "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota",
    ],
}
SIZE = 256


def config(package, name):
    """With nothing to download, and no score too low to be a detection."""
    from mmengine import Config

    if package == "mmrotate":
        # Its last release refuses a later mmdet by its number, and imports a name that Python 3.10 removed.
        importlib.import_module("mmdet").__version__ = "3.1.0"
        collections.Sequence = collections.abc.Sequence
    loaded = Config.fromfile(Path(importlib.import_module(package).__file__).parent / ".mim/configs" / f"{name}.py")
    override(loaded.model, init_cfg=None, batch_augments=None, score_thr=0.0, conf_thr=0.0, min_score=1e-6)
    if "pisa" in name:
        loaded.model.train_cfg.rcnn.sampler.score_thr = 0.0
    return loaded


def override(tree, **values):
    """Sets these keys wherever they occur."""
    if isinstance(tree, dict):
        tree.update({key: value for key, value in values.items() if key in tree})
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else []:
        override(branch, **values)


def build(loaded):
    from mmengine.logging import MessageHub, MMLogger
    from mmengine.registry import MODELS, init_default_scope

    MMLogger.get_current_instance().setLevel("ERROR")
    MessageHub.get_current_instance().update_info("epoch", 0)  # TOOD asks.
    init_default_scope(loaded.default_scope)
    torch.manual_seed(0)
    model = MODELS.build(loaded.model)
    model.init_weights()
    with torch.no_grad():
        # Weights that start at zero would hide gradients, and put deformable samples on whole positions.
        for parameter in model.parameters():
            if not parameter.any() and parameter.ndim > 1:
                parameter.normal_(std=0.1 / parameter[0].numel() ** 0.5)
            elif not parameter.any():
                parameter.uniform_(0, 0.2)  # Positive, because some biases are the sizes of boxes.
    return model


def batch(model, package, size, training):
    from mmdet.structures import DetDataSample
    from mmdet.structures.bbox import HorizontalBoxes
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData

    torch.manual_seed(1)
    np.random.seed(1)
    samples = []
    for _ in range(2 if training else 1):  # Guided anchoring detects in one image at a time.
        corners = size * 0.4 * torch.rand(3, 2)
        corners = torch.cat([corners, corners + size * (0.2 + 0.35 * torch.rand(3, 2))], 1)
        truth = InstanceData(bboxes=HorizontalBoxes(corners), labels=torch.randint(10, [3]))
        if package == "mmrotate":
            from mmrotate.structures import RotatedBoxes

            truth.bboxes = RotatedBoxes(torch.column_stack([truth.bboxes.cxcywh, torch.rand(3) - 0.5]))
        elif model.with_mask or hasattr(model, "panoptic_head"):
            masks = np.zeros((3, size, size), np.uint8)
            for mask, (left, top, right, bottom) in zip(masks, corners.long().tolist(), strict=True):
                mask[top:bottom, left:right] = 1
            truth.masks = BitmapMasks(masks, size, size)
        facts = {"img_shape": (size, size), "ori_shape": (size, size), "scale_factor": (1.0, 1.0)}
        samples.append(DetDataSample(metainfo=facts, gt_instances=truth, ignored_instances=truth[:0]))
    images = list(torch.randint(256, [len(samples), 3, size, size], dtype=torch.uint8))
    return model.data_preprocessor({"inputs": images, "data_samples": samples}, training)


def train(model, package, size=SIZE):
    """The loss, and all the gradients in one vector."""
    model.train().zero_grad()
    loss, _ = model.parse_losses(model(**batch(model, package, size, True), mode="loss"))
    loss.backward()
    return loss.detach(), torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def check(model, package, size=SIZE):
    """Returns the loss and the number of detections."""
    loss, gradients = train(model, package, size)
    assert loss.isfinite()
    assert 0 < gradients.norm() < float("inf")
    with torch.no_grad():
        found = [each.pred_instances for each in model.eval()(**batch(model, package, size, False), mode="predict")]
    assert all(len(each) > 0 and each.scores.isfinite().all() for each in found)
    return float(loss), sum(map(len, found))


@contextlib.contextmanager
def counting(extension):
    """Counts the calls of each function that is supplied."""
    counts, originals = collections.Counter(), {name: getattr(extension, name) for name in extension.__all__}

    def counted(name):
        return lambda *args, **kwargs: counts.update([name]) or originals[name](*args, **kwargs)

    vars(extension).update({name: counted(name) for name in originals})
    try:
        yield counts
    finally:
        vars(extension).update(originals)


def chosen(words):
    """The families whose package or config has one of these words in its name, or all."""
    pairs = [(package, name) for package, names in FAMILIES.items() for name in names]
    return [pair for pair in pairs if not words or any(word in "/".join(pair) for word in words)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    boxwood.patch_mmcv()
    for package, name in chosen(sys.argv[1:]):
        with counting(importlib.import_module("mmcv._ext")) as counts:
            loss, detections = check(build(config(package, name)), package)
        print(f"{name}: loss {loss:.4g}, {detections} detections, through {', '.join(counts) or 'no function'}")
