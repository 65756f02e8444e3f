"""torchvision's detectors, narrowed and with random weights, patched against unpatched."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

import boxwood
from tests.integrations.torchvision.test_patch import native_calls

WIDTH, CLASSES, KEYPOINTS, SIDE = 32, 3, 4, 96
TWO_STAGE = ["Faster R-CNN", "Mask R-CNN", "Keypoint R-CNN"]
MODELS = [*TWO_STAGE, "RetinaNet", "FCOS", "SSDlite"]


def backbone(levels):
    """Strides of 4, 8 and 16, or the first of them, to which the pyramid adds the next."""
    stages = [nn.Sequential(nn.Conv2d(c, 8, s, s), nn.GroupNorm(2, 8), nn.ReLU()) for c, s in [(3, 4), (8, 2), (8, 2)]]
    names = {name: name for name in "012"[:levels]}
    return BackboneWithFPN(nn.Sequential(*stages[:levels]), names, [8] * levels, WIDTH)


def anchors(levels, ratios=(0.5, 1.0, 2.0)):
    return AnchorGenerator(((12,), (24,), (48,), (80,))[: levels + 1], (ratios,) * (levels + 1))


def pooler(size):
    # A small canonical box, so that images this small use every level.
    return MultiScaleRoIAlign(list("012"), size, 2, canonical_scale=48)


def ssdlite():
    model = detection.ssdlite320_mobilenet_v3_large(num_classes=CLASSES, weights_backbone=None, detections_per_img=20)
    model.transform.fixed_size = SIDE, SIDE
    # With the initial statistics the signal dies out, and all scores tie.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.head(list(model.backbone(torch.rand(8, 3, SIDE, SIDE) * 2 - 1).values()))
    return model


def build(name, levels=3):
    sizes = {"min_size": SIDE, "max_size": 2 * SIDE}
    if name == "SSDlite":
        return ssdlite()
    if name in ("RetinaNet", "FCOS"):
        kind, ratios = (detection.FCOS, (1.0,)) if name == "FCOS" else (detection.RetinaNet, (0.5, 1.0, 2.0))
        settings = {"score_thresh": 0.0, "topk_candidates": 50, "nms_thresh": 0.3}
        model = kind(backbone(levels), CLASSES, anchor_generator=anchors(levels, ratios), **sizes, **settings)
        # The initial weights give scores so close that some tie.
        nn.init.normal_(model.head.classification_head.cls_logits.weight, std=20 if name == "RetinaNet" else 0.05)
        return model
    settings = {
        "rpn_anchor_generator": anchors(levels),
        "rpn_post_nms_top_n_test": 60,
        "box_roi_pool": pooler(7),
        "box_head": TwoMLPHead(WIDTH * 49, WIDTH),
        "box_predictor": FastRCNNPredictor(WIDTH, CLASSES),
        "box_batch_size_per_image": 32,
        "box_detections_per_img": 8,
    }
    if name == "Mask R-CNN":
        head, predictor = MaskRCNNHeads(WIDTH, [8], 1), MaskRCNNPredictor(8, 8, CLASSES)
        settings |= {"mask_roi_pool": pooler(14), "mask_head": head, "mask_predictor": predictor}
        return detection.MaskRCNN(backbone(levels), **sizes, **settings)
    if name == "Keypoint R-CNN":
        head, predictor = KeypointRCNNHeads(WIDTH, [8]), KeypointRCNNPredictor(8, KEYPOINTS)
        settings |= {"keypoint_roi_pool": pooler(14), "keypoint_head": head, "keypoint_predictor": predictor}
        return detection.KeypointRCNN(backbone(levels), **sizes, **settings)
    return detection.FasterRCNN(backbone(levels), **sizes, **settings)


def images(dtype=torch.float32):
    return [torch.rand(3, SIDE, width, dtype=dtype) for width in (SIDE, SIDE + 24)]


def target(image):
    boxes = torch.tensor([[5, 8, 24, 25], [30, 12, 66, 52], [10, 20, 88, 90]], dtype=image.dtype)
    points = boxes[:, None, :2] + torch.rand(3, KEYPOINTS, 2) * (boxes[:, None, 2:] - boxes[:, None, :2])
    return {
        "boxes": boxes,
        "labels": torch.tensor([1, 2, 1]),
        "masks": torch.randint(2, (3, *image.shape[1:]), dtype=torch.uint8),
        "keypoints": nn.functional.pad(points.float(), (0, 1), value=1),
    }


@pytest.mark.parametrize("name", MODELS)
def test_inference(name):
    # In float64, no rounding swaps two scores or moves a keypoint to the next pixel.
    model, inputs = build(name).double().eval(), images(torch.float64)
    with torch.inference_mode():
        expected = model(inputs)
        with boxwood.patch_torchvision(), native_calls() as called:
            actual = model(inputs)
    assert called == ["nms"] + ["multi_scale_roi_align"] * (name in TWO_STAGE)
    assert all(len(found["boxes"]) >= 8 for found in expected)
    assert_close(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_training_step(name):
    model, inputs = build(name).double().train(), images(torch.float64)
    targets = [target(image) for image in inputs]

    def step():
        torch.manual_seed(1)  # Anchors and proposals are sampled.
        model.zero_grad()
        losses = model(inputs, targets)
        sum(losses.values()).backward()
        return losses, {name: parameter.grad for name, parameter in model.named_parameters()}

    expected = step()
    with boxwood.patch_torchvision(), native_calls() as called:
        actual = step()
    # One-stage detectors train without any of the operators.
    assert ("multi_scale_roi_align_backward" in called) == (name in TWO_STAGE)
    assert ("roi_align" in called) == (name == "Mask R-CNN")
    assert all(loss > 0 for loss in expected[0].values())
    assert next(iter(expected[1].values())).any()
    assert_close(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.skipif(torch.__version__ < (2, 10), reason="this torch cannot export the slice of a data-dependent length")
def test_a_whole_ssdlite_exports():
    model = build("SSDlite").eval().requires_grad_(False)
    example, other = ([torch.rand(3, SIDE, SIDE)] for _ in range(2))
    with boxwood.patch_torchvision():
        program = torch.export.export(model, (example,))
    assert "boxwood" not in str(program.graph)
    expected = model(other)
    assert len(expected[0]["boxes"]) == 20
    assert_close(program.module()(other), expected)
