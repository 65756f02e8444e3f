"""What the patch replaces for an export is out of everything else's way. `onnx/test_detectors.py` exports."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.models.detection import roi_heads
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

import boxwood
from tests.support.calls import counted

ANY_SIZE = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}


class Batch(nn.Module):
    def __init__(self):
        super().__init__()
        self.transform = GeneralizedRCNNTransform(64, 100, [0.5] * 3, [0.2] * 3)

    def forward(self, images):
        return self.transform(images)[0].tensors


def test_undo_leaves_the_heads_no_forward_of_their_own():
    with boxwood.patch_torchvision():
        assert "forward" in vars(MaskRCNNHeads)
    assert "forward" not in vars(MaskRCNNHeads)


def test_someone_elses_method_is_left_alone(monkeypatch):
    monkeypatch.setattr(BoxCoder, "decode", lambda self, rel_codes, boxes: rel_codes)
    with boxwood.patch_torchvision() as handle:
        assert "BoxCoder.decode keeps its own code: something else has replaced it" in str(handle)


def test_the_methods_compile_whole():
    head, coder, batch = MaskRCNNHeads(3, [4], 1, nn.BatchNorm2d).eval(), BoxCoder((1.0,) * 4), Batch().eval()

    def run(image, boxes):
        return head(batch([image])), coder.decode(boxes, [boxes])

    arguments = torch.rand(3, 40, 50), torch.rand(5, 4)
    with boxwood.patch_torchvision():
        actual = torch.compile(run, fullgraph=True, backend="eager")(*arguments)
    assert_close(actual, run(*arguments), rtol=0, atol=0)


def test_compiled_pasting_keeps_its_gradient():
    masks, boxes = torch.rand(2, 1, 7, 7, requires_grad=True), torch.tensor([[1.0, 2, 9, 8]] * 2)
    with boxwood.patch_torchvision():
        paste = torch.compile(roi_heads.paste_masks_in_image, dynamic=True, backend="eager")
        assert paste(masks, boxes, (12, 12)).requires_grad


@pytest.mark.skipif(torch.__version__ < (2, 10), reason="this torch exports no detector")
def test_two_images_of_any_sizes():
    model = Batch().eval()
    with boxwood.patch_torchvision():
        example = [torch.rand(3, 40, 50), torch.rand(3, 70, 60)]
        program = torch.export.export(model, (example,), dynamic_shapes=([ANY_SIZE] * 2,))
    for sizes in [[(90, 45), (49, 49)], [(30, 80), (64, 96)]]:
        images = [torch.rand(3, *size) for size in sizes]
        assert_close(program.module()(images), model(images), rtol=0, atol=0)


@pytest.mark.skipif(torch.__version__ < (2, 10), reason="this torch exports no detector")
def test_strides_that_cannot_be_worked_out_take_one_call():
    class Crops(nn.Module):
        def __init__(self):
            super().__init__()
            self.pooler = MultiScaleRoIAlign(["0"], 2, 2)

        def forward(self, image):
            maps = nn.functional.avg_pool2d(image[None], 7, 4)
            return self.pooler({"0": maps}, [torch.tensor([[2.0, 3, 30, 20]])], [image.shape[1:]])

    model, example, other = Crops(), torch.rand(3, 64, 80), torch.rand(3, 90, 70)
    with boxwood.patch_torchvision():
        # Without that call, torchvision's code runs, so an export that may fix the size goes on working.
        with counted() as calls:
            torch.export.export(Crops(), (example,), dynamic_shapes=(dict.fromkeys(ANY_SIZE, torch.export.Dim.AUTO),))
        assert list(calls["_setup_scales"]) == [
            "its strides cannot be worked out: call the model once before the export"
        ]
        model(example)
        program = torch.export.export(model, (example,), dynamic_shapes=(ANY_SIZE,))
    assert_close(program.module()(other), model(other))
