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
from boxwood._integrations.replacing import trial
from boxwood._integrations.ultralytics import suppression
from boxwood._integrations.ultralytics.patching import ROWS
from tests.contract.recording import Recorder
from tests.support.accuracy import assert_identical
from tests.support.calls import TAKEN, counted, spying_on_kernel, unlisted_helpers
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
    assert reached & {"nms", "nms_rotated"}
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
    assert reached & {"nms", "nms_rotated"}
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
    assert_nms_is_ours_and_the_same((heads, None), **options)


def assert_nms_is_ours_and_the_same(heads, **options):
    with counted() as calls:
        actual, expected, _ = with_and_without(lambda: nms.non_max_suppression(heads, **options))
    assert calls["non_max_suppression"] == {TAKEN: 1}
    assert_identical(actual, expected)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("classes", [None, [], [2, 0, 2, 9], 1], ids=str)
@pytest.mark.parametrize("iou_thres", [0.0, 0.6])
def test_nms_of_tied_and_spoiled_scores(multi_label, classes, iou_thres):
    """The first few candidates end within a tie. At a threshold of 0 they are too few, and the rest are needed."""
    heads = torch.rand(3, 4 + 3, 400)
    heads[:, :4] = 10 + 60 * heads[:, :4]
    heads[:, 4:] = (8 * heads[:, 4:]).round() / 8
    heads[0, 4, ::3], heads[0, 5, 1], heads[1, 4:] = torch.nan, torch.inf, 0
    options = {"classes": classes, "multi_label": multi_label, "max_det": 9, "return_idxs": True}
    assert_nms_is_ours_and_the_same(heads, iou_thres=iou_thres, **options)


class OnAnotherDevice(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize("best_class_only", [False, True])
@pytest.mark.parametrize("most", [72, 30_000])
def test_off_the_cpu_the_same_candidates_are_found_without_nms(best_class_only, most):
    """On a GPU, ranking by `multiclass_nms` would compare every pair. The first 72 end within a tie."""
    head = (8 * torch.rand(400, 4 + 3)).round() / 8
    rule, best = suppression._Rule(3, None, best_class_only, 0.25, 0.6, most, 9, 0, False), head[:, 4:].amax(1)
    found = []
    for kind, calls in [(torch.Tensor, 1), (OnAnotherDevice, 0)]:
        with spying_on_kernel("multiclass_nms") as kernel:
            *columns, is_cut = rule._candidates(head.as_subclass(kind), best, int((best > 0.25).sum()), most)
        assert (kernel.call_count, is_cut) == (calls, most == 72)
        # NMS takes them by score, and equal ones in the order that they come in.
        found.append(sorted(zip(*(each.tolist() for each in columns), strict=True), key=lambda row: -row[2]))
    assert found[0] == found[1]


def test_probiou_is_ultralytics_even_of_equal_and_of_distant_boxes():
    boxes = torch.tensor([[100.0 + 3 * step, 100, 20, 10, 0] for step in range(40)])
    actual, expected, reached = with_and_without(lambda: metrics.batch_probiou(boxes, boxes))
    assert reached == {"box_iou_rotated"}
    torch.testing.assert_close(actual, expected)
    assert_identical(actual > 0, expected > 0)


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
@pytest.mark.parametrize("count", [0, 40, 100])
def test_masks_at_the_models_own_size(upsample, count):
    prototypes, coefficients, boxes, size = workloads.prototypes(count)
    boxes[::3] = 8 * (boxes[::3] / 8).round() - 40  # On the corners of cells, and some beyond the image.
    with poisoned():
        actual, expected, _ = with_and_without(
            lambda: ops.process_mask(prototypes, coefficients, boxes, size, upsample)
        )
    (assert_same_but_for_edges if count else assert_identical)(actual, expected)


@pytest.mark.parametrize("row", [row for row in ROWS if row.trial], ids=lambda row: row.name)
def test_a_row_lists_every_helper_that_it_bypasses(row):
    assert not unlisted_helpers(row)


def test_the_trial_of_nms_has_no_time_limit(monkeypatch):
    monkeypatch.setattr(nms, "time", SimpleNamespace(time=itertools.count(step=1e6).__next__))
    assert not trial.failure(nms.non_max_suppression, ROWS[0].forms, ROWS[0].trial)


def test_the_handle():
    handle = boxwood.patch_ultralytics()
    assert "keeps its own" not in repr(handle)
    assert "CUDA tensors" not in repr(handle)
    with boxwood.patch_ultralytics(cuda=True) as again:
        assert again is handle
        assert "CUDA tensors" in repr(handle)
    handle.undo()
    with Recorder() as recorder:
        metrics.box_iou(torch.tensor([[0.0, 0, 9, 9]]), torch.ones(1, 4))
    assert not recorder.calls


@pytest.mark.parametrize("first", [True, False])
def test_the_patch_may_come_or_go_in_the_middle_of_a_validation(first, tmp_path):
    """The validator stores a function at its start, and compares that with the module's for each image."""
    subject = model(yolo.CONFIGURATIONS["segment"])
    data = yolo.data_set(subject, tmp_path / "data", SIZE)
    options = {"data": str(data), "plots": False, "project": str(tmp_path), "rect": False, "max_det": 10}
    expected = subject.val(save_txt=True, **options).results_dict
    if first:
        boxwood.patch_ultralytics()
    subject.add_callback(
        "on_val_batch_start", lambda _: boxwood.patch_ultralytics().undo() if first else boxwood.patch_ultralytics()
    )
    try:
        assert subject.val(save_txt=True, **options).results_dict == expected
    finally:
        subject.reset_callbacks()


def test_calls_that_are_left_to_ultralytics():
    small, turned = torch.rand(5, 4).sort().values, torch.rand(4, 5)
    calls = [
        lambda: metrics.box_iou(small, small),
        lambda: metrics.box_iou(100 * small, 100 * small, eps=1.0),
        lambda: metrics.box_iou((100 * small).requires_grad_(), small),
        lambda: metrics.batch_probiou(turned, turned),
        lambda: metrics.batch_probiou(9 + turned[:1].expand(2001, 5), 9 + turned[:1]),
        lambda: metrics.batch_probiou(9 + turned.numpy(), 9 + turned.numpy()),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 80).reshape(1, 8, 10).double()),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 80).reshape(1, 8, 10), 0.25, 0.0, nc=3, rotated=True),
        lambda: nms.non_max_suppression(torch.linspace(0, 1, 80).reshape(1, 8, 10), nc=3, rotated=True),
        lambda: ops.process_mask(torch.ones(2, 8, 8), torch.ones(1, 2), torch.tensor([[0.0, 0, 32, 32]]), (32, 32)),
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
from ultralytics.utils.nms import non_max_suppression
# The IoU of the two is 0.6 in float32, which is more than 0.6.
pair = torch.tensor([[[5.0, 3], [5, 5], [10, 6], [10, 10], [0.9, 0.8]]])
def run():
    return [non_max_suppression(heads, iou_thres=0.6)[0].tolist() for heads in (pair, many)]
many = 9 * torch.rand(1, 6, 50)
expected, patch = run(), boxwood.patch_ultralytics()
assert run() == expected
assert "non_max_suppression: took 2, passed on 0" in str(patch)
assert not {"torchvision", "torch._dynamo"} & set(sys.modules)
"""
    python("-c", code)
