"""Whole torchvision detectors, narrowed: the exported program and onnxruntime against the unpatched model."""

import re

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead

import boxwood
from tests.integrations.onnx.test_contract import GUIDE
from tests.integrations.torchvision.test_models import SIDE, WIDTH, build
from tests.support.programs import reloaded

pytestmark = pytest.mark.skipif(
    torch.__version__ < (2, 10), reason="this torch cannot export the slice of a data-dependent length"
)

# The fewest from which a pooler chooses. Each adds seconds to an export.
LEVELS = 2


@torch.no_grad()
def count_agreed(model, program, session, image):
    """The number of detections, on which all three agree."""
    (expected,) = model([image])
    assert_close(program([image]), [expected], rtol=1e-5, atol=1e-4)
    outputs = session.run(None, {session.get_inputs()[0].name: image.numpy()})
    assert_close(dict(zip(expected, map(torch.from_numpy, outputs), strict=True)), expected, rtol=1e-4, atol=1e-3)
    return len(expected["boxes"])


def dim_on_black(model):
    """Makes the scores of a black image low, and those of noise high. Without that, every image has detections."""
    model.transform.image_mean = [0.0] * 3
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
    return model.eval()


def faster_r_cnn():
    """With the batch norm of the second version. A black image has no proposals either."""
    model = build("Faster R-CNN", LEVELS)
    model.roi_heads.box_head = FastRCNNConvFCHead((WIDTH, 7, 7), [8], [WIDTH], nn.BatchNorm2d)
    model.rpn.score_thresh = 0.501
    return dim_on_black(model)


def retinanet():
    model = build("RetinaNet", LEVELS)
    model.head.classification_head.conv = model.head.regression_head.conv = nn.Identity()  # Fewer nodes to export.
    nn.init.normal_(model.head.classification_head.cls_logits.weight, std=0.05)
    model.score_thresh, model.detections_per_img = 0.501, 10
    return dim_on_black(model)


@pytest.mark.parametrize("make", [faster_r_cnn, retinanet])
def test_fixed_size(make):
    model, example = make(), torch.rand(3, 80, 100)
    with boxwood.patch_torchvision():
        program = torch.export.export(model, ([example],))
    assert "boxwood" not in str(program.graph)
    converted = torch.onnx.export(program, dynamo=True, verbose=False)
    runners = model, reloaded(program), onnxruntime.InferenceSession(converted.model_proto.SerializeToString())
    assert count_agreed(*runners, torch.rand_like(example)) >= 8
    assert count_agreed(*runners, torch.zeros_like(example)) == 0


def test_mask_r_cnn_of_any_size_as_on_the_page(tmp_path, monkeypatch):
    model, names = dim_on_black(build("Mask R-CNN", LEVELS)), {}
    model.roi_heads.score_thresh = 0.334  # A black image has proposals, in which three classes are equally likely.
    monkeypatch.setattr(detection, "maskrcnn_resnet50_fpn", lambda **_: model)
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], names)
    assert "boxwood" not in str(names["program"].graph)
    runners = model, reloaded(names["program"]), names["session"]
    # Python's floats resize this side to one pixel less than the model's least size.
    short = next(side for side in range(40, 200) if int(side * (SIDE / side)) < SIDE)
    for size in [(120, 75), (50, 171), (short, short + 9)]:
        assert count_agreed(*runners, torch.rand(3, *size)) == 8
    assert count_agreed(*runners, torch.zeros(3, 70, 90)) == 0
