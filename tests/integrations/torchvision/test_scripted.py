"""TorchScript under `boxwood.patch_torchvision`: it gains through the dispatcher, and never records our operators."""

import io

import pytest
import torch
import torchvision
from torch import Tensor
from torch.testing import assert_close
from torchvision.models.detection import roi_heads

import boxwood
from tests.integrations.torchvision.test_models import build, images
from tests.integrations.torchvision.test_patch import detections, native_calls, pyramid

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:RCNN always returns")


def reloaded(module):
    """`module`, through a file that names nothing of ours."""
    file = io.BytesIO()
    torch.jit.save(module, file)
    file.seek(0)
    loaded = torch.jit.load(file)
    assert "boxwood" not in str(loaded.inlined_graph)
    return loaded


def test_code_scripted_earlier_gains():
    @torch.jit.script
    def crop_survivors(features: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
        return torchvision.ops.roi_align(features, [boxes[torchvision.ops.nms(boxes, scores, 0.3)]], 3, 0.25)

    features = torch.randn(1, 3, 25, 25, dtype=torch.float64, requires_grad=True)
    boxes, scores, _ = detections()

    def run():
        crops = crop_survivors(features, boxes.double(), scores.double())
        return crops, torch.autograd.grad(crops.square().sum(), features)

    expected = run()
    with boxwood.patch_torchvision(), native_calls() as called:
        assert_close(run(), expected, rtol=1e-12, atol=1e-12)
    assert called == ["nms", "roi_align", "roi_align_backward"]


def test_scripting_a_replacement_compiles_the_original():
    candidates = detections()
    with boxwood.patch_torchvision():
        scripted = reloaded(torch.jit.script(torchvision.ops.batched_nms))
    assert torch.equal(scripted(*candidates, 0.4), torchvision.ops.batched_nms(*candidates, 0.4))


def test_masks_to_boxes_is_traced_as_torchvision_wrote_it():
    masks = torch.rand(5, 9, 11) < 0.1
    with boxwood.patch_torchvision():
        traced = torch.jit.trace(torchvision.ops.masks_to_boxes, masks)
    assert torch.equal(reloaded(traced)(masks), torchvision.ops.masks_to_boxes(masks))


def test_masks_to_boxes_is_scripted_as_torchvision_wrote_it():
    masks = torch.rand(5, 9, 11) < 0.1

    def outcome():
        try:
            return reloaded(torch.jit.script(torchvision.ops.masks_to_boxes))(masks).tolist()
        except RuntimeError as error:  # That of torchvision 0.26 cannot be scripted.
            return str(error)

    with boxwood.patch_torchvision():
        patched = outcome()
    assert patched == outcome()


def test_a_model_scripted_while_patched_outlives_the_patch():
    model, inputs = build("Faster R-CNN").eval().requires_grad_(False), images()
    with boxwood.patch_torchvision(), native_calls() as while_patched:
        scripted = reloaded(torch.jit.script(model))
        _, patched = scripted(inputs)
    with native_calls() as afterwards:
        _, unpatched = scripted(inputs)
    assert (while_patched, afterwards) == (["nms", "roi_align"], [])
    assert_close(patched, model(inputs))
    assert_close(unpatched, model(inputs))


def test_a_trace_records_torchvisions_operators():
    pooler, (maps, boxes, sizes) = pyramid()

    def run(maps, boxes, candidates):
        return pooler(maps, boxes, sizes), torchvision.ops.batched_nms(*candidates, 0.4)

    with boxwood.patch_torchvision():
        traced = reloaded(torch.jit.trace(run, (maps, boxes, detections()), check_trace=False))
    others = maps, [table.flip(0) * 0.7 for table in boxes], detections(50)
    assert_close(traced(*others), run(*others), rtol=0, atol=0)


def test_pasting_is_scripted_and_traced_as_torchvisions():
    masks, boxes = torch.rand(3, 1, 7, 7), detections(3)[0]

    def paste(masks, boxes):
        return roi_heads.paste_masks_in_image(masks, boxes, (110, 120))

    with boxwood.patch_torchvision():
        scripted = reloaded(torch.jit.script(roi_heads.paste_masks_in_image))
        traced = reloaded(torch.jit.trace(paste, (masks, boxes), check_trace=False))
    assert_close(scripted(masks, boxes, (110, 120), 1), paste(masks, boxes))
    assert_close(traced(masks, boxes), paste(masks, boxes))
