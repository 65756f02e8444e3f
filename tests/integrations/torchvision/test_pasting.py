"""`paste_masks_in_image` under `boxwood.patch_torchvision`, against the same calls without it."""

import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection import roi_heads, transform

import boxwood
from benches import workloads
from boxwood._integrations.replacing import devices
from boxwood._integrations.torchvision.patching import LIBRARY
from tests.integrations.torchvision.test_models import build, images
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.calls import TAKEN, spying_on_kernel

SIZE = (40, 50)


@pytest.fixture
def kernel():
    with spying_on_kernel("paste_masks") as spy:
        yield spy


def detections(count=30, cells=(28, 28), dtype=torch.float64):
    return torch.rand(count, 1, *cells, dtype=dtype), workloads.scattered_boxes(count, SIZE[1], SIZE[0], 0.5, 70)


def without_and_with(*arguments):
    expected = roi_heads.paste_masks_in_image(*arguments)
    with boxwood.patch_torchvision():
        return expected, roi_heads.paste_masks_in_image(*arguments)


@pytest.mark.parametrize(("cells", "padding"), [((28, 28), 1), ((7, 12), 1), ((14, 14), 0), ((9, 9), 3)], ids=str)
@pytest.mark.parametrize("box_dtype", [*FLOATS, torch.int64], ids=str)
def test_same_result(kernel, cells, padding, box_dtype):
    masks, boxes = detections(cells=cells)
    # Rounding could put a corner on the far edge of the image, where torchvision fails.
    expected, actual = without_and_with(masks, (0.9 * boxes).to(box_dtype), SIZE, padding)
    assert_accurate(actual, expected)
    assert actual.is_contiguous()
    kernel.assert_called_once()


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrower_masks(kernel, dtype):
    masks, boxes = detections(dtype=dtype)
    expected, actual = without_and_with(masks, boxes, SIZE)
    assert actual.dtype == expected.dtype
    assert_accurate(actual, roi_heads.paste_masks_in_image(masks.double(), boxes, SIZE))
    kernel.assert_called_once()


def test_odd_boxes(kernel):
    nan = torch.nan
    boxes = [[9, 9, 9, 9], [9.9, 3, 10.1, 30], [20, 20, 10, 10], [20, 5, 19.9, 30], [-30, -20, 90, 70], [-0.9] * 4]
    boxes += [[0, 0, 50, 40], [49.5, 39.5, 50, 40], [nan] * 4, [nan, 3, nan, 20]]
    expected, actual = without_and_with(detections(len(boxes))[0], torch.tensor(boxes), SIZE)
    assert_accurate(actual, expected)
    kernel.assert_called_once()


def test_a_box_outside_the_image_gives_zeros_where_torchvision_fails():
    arguments = detections(1)[0], torch.tensor([[-30.0, 5, -10, 20]]), SIZE
    with pytest.raises(RuntimeError):
        roi_heads.paste_masks_in_image(*arguments)
    with boxwood.patch_torchvision():
        assert_identical(roi_heads.paste_masks_in_image(*arguments), torch.zeros(1, 1, *SIZE, dtype=torch.float64))


def test_no_masks():
    assert_identical(*without_and_with(*detections(0), SIZE))


def test_what_only_torchvision_takes_stays_with_it():
    masks, boxes = detections(4)
    assert_identical(*without_and_with(masks.repeat(1, 2, 1, 1), boxes, SIZE))
    assert_identical(*without_and_with(masks[:3], boxes, SIZE))
    assert_identical(*without_and_with(masks, torch.cat([boxes, boxes], 1), SIZE))


def test_derivatives_stay_with_torchvision(kernel):
    masks, boxes = detections(4)

    def derivatives():
        def paste(masks):
            return roi_heads.paste_masks_in_image(masks, boxes, SIZE)

        leaf = masks.clone().requires_grad_()
        return torch.autograd.grad(paste(leaf).square().sum(), leaf), torch.func.jvp(paste, (masks,), (masks,))

    expected = derivatives()
    with boxwood.patch_torchvision():
        assert_identical(derivatives(), expected)
        kernel.assert_not_called()
        with torch.no_grad():
            roi_heads.paste_masks_in_image(masks.requires_grad_(), boxes, SIZE)
    kernel.assert_called_once()


@pytest.mark.parametrize(("cuda", "reason"), [(False, "CUDA was not asked for"), (True, TAKEN)])
def test_cuda_is_left_alone_unless_asked_for(cuda, reason):
    with torch._subclasses.FakeTensorMode():
        masks = torch.empty(0, 1, 5, 5, device="cuda")
    with boxwood.patch_torchvision(cuda=cuda):
        assert (TAKEN if devices.is_ours(masks, LIBRARY.devices) else devices.reason(masks)) == reason


def test_a_function_that_was_imported_before_gains_until_the_patch_is_undone(kernel):
    imported = transform.paste_masks_in_image
    with boxwood.patch_torchvision():
        imported(*detections(2), SIZE)
    imported(*detections(2), SIZE)
    kernel.assert_called_once()


def test_compiles_whole():
    arguments = *detections(), SIZE
    with boxwood.patch_torchvision():
        actual = torch.compile(roi_heads.paste_masks_in_image, fullgraph=True, backend="aot_eager")(*arguments)
    assert_accurate(actual, roi_heads.paste_masks_in_image(*arguments))


def test_mask_rcnn_pastes_once_for_each_image(kernel):
    model, inputs = build("Mask R-CNN").double().eval(), images(torch.float64)
    with torch.inference_mode():
        expected = model(inputs)
        with boxwood.patch_torchvision():
            assert_close(model(inputs), expected, rtol=1e-10, atol=1e-10)
    assert all(found["masks"].any() for found in expected)
    assert kernel.call_count == len(inputs)
