"""Under the patch, Ultralytics' own `predict` and `val` give what they give without it."""

import functools
import itertools
from types import SimpleNamespace

import onnx
import pytest
import torch
from PIL import Image
from ultralytics.utils import metrics, nms, ops, patches

import boxwood
from benches import workloads, yolo
from boxwood import InputError
from tests.contract.recording import Recorder
from tests.support.accuracy import assert_identical
from tests.support.processes import python
from tests.support.settings import poisoned

Image.open = patches._image_open  # Importing Ultralytics replaced it, which other tests would notice.

# Its padding is not a whole number of the prototypes' cells.
SIZE = (250, 256)
CONFIGURATIONS = [*yolo.CONFIGURATIONS.values(), "yolo26n-seg.yaml"]


@pytest.fixture(autouse=True)
def _restored(monkeypatch):
    # On a busy machine, Ultralytics would run out of time and drop images.
    monkeypatch.setattr(nms, "time", SimpleNamespace(time=lambda: 0))
    threads = torch.get_num_threads()
    yield
    boxwood.patch_ultralytics().undo()
    torch.set_num_threads(threads)


@functools.cache
def model(configuration):
    return yolo.build(configuration, SIZE, SIZE[1], detections=20)


def with_and_without(function):
    """Also returns the operators that were reached."""
    with boxwood.patch_ultralytics(), Recorder() as recorder:
        actual = function()
    return actual, function(), {operator.name().removeprefix("boxwood::") for operator, *_ in recorder.calls}


def assert_same_but_for_edges(actual, expected):
    """A logit within rounding of 0 can fall on either side."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert (actual != expected).sum() <= 1e-5 * expected.sum()
    assert expected.sum() > 200


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@pytest.mark.parametrize("retina_masks", [False, True])
def test_predict(configuration, retina_masks):
    image = yolo.frame(size=(2 * SIZE[0], 2 * SIZE[1]))
    predict = functools.partial(model(configuration).predict, image, retina_masks=retina_masks, conf=0.03)
    (actual,), (expected,), reached = with_and_without(predict)
    assert len(expected) > 10
    assert "multiclass_nms" in reached
    for part in ("boxes", "obb", "keypoints"):
        if getattr(expected, part) is not None:
            assert_identical(getattr(actual, part).data, getattr(expected, part).data)
    if expected.masks is not None:
        assert "paste_masks" in reached
        assert_same_but_for_edges(actual.masks.data, expected.masks.data)


@pytest.mark.parametrize("task", yolo.CONFIGURATIONS)
def test_val(task, tmp_path):
    subject = model(yolo.CONFIGURATIONS[task])
    data = yolo.data_set(subject, tmp_path / "data", SIZE)
    val = functools.partial(subject.val, data=str(data), plots=False, project=str(tmp_path), rect=False)
    actual, expected, reached = with_and_without(lambda: val().results_dict)
    assert actual == expected
    assert all(value > 0 for name, value in expected.items() if "mAP50(" in name), expected
    assert {"multiclass_nms", *(["mask_iou"] if task == "segment" else [])} <= reached
    assert any(name.startswith("box_iou") for name in reached)


@pytest.mark.parametrize(
    ("rotated", "multi_label", "options"),
    list(
        itertools.product(
            [False, True],
            [False, True],
            [
                {},
                {"agnostic": True},
                {"classes": [1, 4]},
                {"max_det": 7, "iou_thres": 0.01},
                {"max_nms": 50},
                {"conf_thres": 1},
            ],
        )
    ),
    ids=str,
)
def test_each_option_of_nms(rotated, multi_label, options):
    heads = torch.rand(2, 4 + 5 + 2, 300)
    heads[:, :4] = 10 + heads[:, :4] * torch.tensor([200, 200, 60, 60])[:, None]
    options = {
        "conf_thres": 0.6,
        "nc": 5,
        "rotated": rotated,
        "multi_label": multi_label,
        "return_idxs": True,
    } | options
    actual, expected, reached = with_and_without(lambda: nms.non_max_suppression((heads.clone(), None), **options))
    assert "multiclass_nms" in reached
    assert_identical(actual, expected)


@pytest.mark.parametrize(
    "size", [(1080, 1920), (640, 480), (427, 640), (428, 640), (1000, 753), (375, 1242), (67, 101)], ids=str
)
def test_masks_of_any_frame(size):
    prototypes, coefficients, boxes, _ = workloads.prototypes(6)
    boxes = boxes * torch.tensor([size[1], size[0]] * 2) / 640
    with poisoned():
        actual, expected, _ = with_and_without(lambda: ops.process_mask_native(prototypes, coefficients, boxes, size))
    assert_same_but_for_edges(actual, expected)


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize("count", [0, 40])
def test_masks_at_the_models_own_size(upsample, count):
    prototypes, coefficients, boxes, size = workloads.prototypes(count)
    boxes[::3] = 8 * (boxes[::3] / 8).round() - 40  # On the corners of cells, and some beyond the image.
    with poisoned():
        actual, expected, _ = with_and_without(
            lambda: ops.process_mask(prototypes, coefficients, boxes, size, upsample)
        )
    (assert_same_but_for_edges if count else assert_identical)(actual, expected)


def test_every_function_is_replaced_wherever_it_was_imported_and_then_restored():
    from ultralytics.models.yolo.detect import val

    def functions():
        return [
            nms.non_max_suppression,
            ops.process_mask,
            ops.process_mask_native,
            metrics.mask_iou,
            val.box_iou,
            nms.batch_probiou,
        ]

    before, handle = functions(), boxwood.patch_ultralytics()
    assert "keeps its own" not in repr(handle)
    assert "CUDA" not in repr(handle)
    patched = functions()
    assert not set(patched) & set(before)
    with boxwood.patch_ultralytics(cuda=True) as again:
        assert again is handle
        assert "CUDA tensors" in repr(handle)
    assert functions() == patched
    handle.undo()
    assert functions() == before
    with Recorder() as recorder:
        patched[3](torch.ones(1, 4), torch.ones(1, 4))
    assert not recorder.calls


def test_a_function_that_has_changed_keeps_its_own_code(monkeypatch):
    monkeypatch.setattr(metrics, "box_iou", lambda box1, box2, eps=0, original=metrics.box_iou: original(box1, box2))
    monkeypatch.setattr(metrics, "mask_iou", lambda mask1, mask2, eps=0: mask1 @ mask2.T)
    monkeypatch.delattr(ops, "process_mask_native")
    listing = repr(boxwood.patch_ultralytics())
    assert "box_iou keeps its own code: its parameters" in listing
    assert "mask_iou keeps its own code: its result" in listing
    assert "process_mask_native keeps its own code: this version" in listing
    assert listing.count("keeps its own") == 3


def test_calls_that_are_left_to_ultralytics():
    small, turned = torch.rand(5, 4).sort().values, torch.rand(4, 5)
    calls = [
        lambda: metrics.box_iou(small, small),
        lambda: metrics.box_iou(100 * small, 100 * small, eps=1.0),
        lambda: metrics.box_iou((100 * small).requires_grad_(), small),
        lambda: metrics.batch_probiou(turned, turned),
        lambda: metrics.batch_probiou(9 + turned.numpy(), 9 + turned.numpy()),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 80).reshape(1, 8, 10).double()),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 80).reshape(1, 8, 10), 0.25, 0.0, nc=3, rotated=True),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 60).reshape(1, 10, 6), end2end=True),
    ]
    for call in calls:
        actual, expected, reached = with_and_without(call)
        assert not reached
        assert_identical(actual, expected)
    with boxwood.patch_ultralytics(), pytest.raises(AssertionError, match="Confidence"):
        nms.non_max_suppression(torch.rand(1, 8, 10), conf_thres=2)
    with pytest.raises(InputError, match="cuda"):
        boxwood.patch_ultralytics(cuda="yes")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["obb", "segment"])
def test_an_exported_model_needs_no_boxwood(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with boxwood.patch_ultralytics():
        path = model(yolo.CONFIGURATIONS[task]).export(format="onnx", nms=True, imgsz=64, simplify=False)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}


def test_nms_is_reached_without_torchvision():
    code = """
import sys, torch, boxwood
from ultralytics.utils.nms import non_max_suppression as imported_before
from ultralytics.utils import nms
boxwood.patch_ultralytics()
heads = 9 * torch.rand(1, 6, 50)
with torch.profiler.profile() as profile:
    (actual,) = nms.non_max_suppression(heads.clone())
assert "boxwood::nms" in {event.name for event in profile.events()}
assert torch.equal(actual, imported_before(heads)[0])
assert "torchvision" not in sys.modules
"""
    python("-c", code)
