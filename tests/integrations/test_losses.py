"""Under the patches, training losses, their gradients and the random state are what they are without."""

import inspect
import math
import pkgutil
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from ultralytics.utils import tal

import boxwood
from boxwood._integrations.replacing import trial
from tests.support import losses
from tests.support.calls import TAKEN, counted, unlisted_helpers
from tests.support.stand_in import also_on_stand_in

YOLOS = [f"{version}n{task}" for version in (11, 26) for task in ("", "-seg", "-pose", "-obb")]
ROWS = losses.transformers_rows()
MATCHED = [row for row in ROWS if ".loss." in row.module]
in_each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def without_ties_at_zero(self, metrics, select=tal.TaskAlignedAssigner.select_topk_candidates, **options):
    """Which points fill up an object's claims is up to `topk`. This is the choice of points outside the object."""
    return select(self, metrics, **options) * (metrics != 0)


def compared(step, dtype=torch.float32):
    """Returns the calls of the patched run, and its loss."""
    with nullcontext() if dtype == torch.float32 else torch.autocast("cpu", dtype):
        with mock.patch.object(tal.TaskAlignedAssigner, "select_topk_candidates", without_ties_at_zero):
            expected = losses.outcome(step)
        with boxwood.patch_ultralytics(), boxwood.patch_transformers(), counted() as calls:
            actual = losses.outcome(step)
    assert torch.equal(actual[-1], expected[-1])
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    if not expected[0].isfinite():
        assert actual[0].isnan() == expected[0].isnan()
        assert [bool(each.isfinite().all()) for each in actual] == [bool(each.isfinite().all()) for each in expected]
    else:
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours - theirs).float().norm() <= (2e-5 + torch.finfo(dtype).eps) * theirs.float().norm()
    return calls, actual[0]


def assert_taken(calls, *names):
    assert {name: set(calls[name]) for name in names} == {name: {TAKEN} for name in names}


@also_on_stand_in
@in_each_precision
@pytest.mark.parametrize("name", YOLOS)
def test_yolo(name, dtype):
    calls, _ = compared(losses.yolo_step(name, dtype=dtype)[0], dtype)
    assert_taken(calls, "_forward", *["calculate_segmentation_loss"] * name.endswith("seg"))


@pytest.mark.parametrize("name", ["11n-seg", "26n-seg"])
def test_yolo_with_a_map_for_each_object(name):
    assert_taken(compared(losses.yolo_step(name, overlap=False)[0])[0], "_forward", "calculate_segmentation_loss")


@pytest.mark.parametrize("name", YOLOS)
@pytest.mark.parametrize("kept", [0, 15], ids=["no objects", "an empty image"])
def test_yolo_with_few_objects(name, kept):
    def drop(batch, _outputs):
        batch.update({key: batch[key][:kept] for key in batch.keys() & {"batch_idx", "cls", "bboxes", "keypoints"}})

    assert compared(losses.yolo_step(name, edit=drop)[0])[1].isfinite()


@pytest.mark.parametrize("name", YOLOS)
def test_yolo_with_boxes_that_have_no_area_or_cross_the_edge(name):
    def spoil(batch, _outputs):
        batch["bboxes"][0::5, 2] = batch["bboxes"][1::7, 2:4] = 0
        batch["bboxes"][3, :4] = torch.tensor([0.95, 0.9, 0.4, 0.5])

    assert_taken(compared(losses.yolo_step(name, edit=spoil)[0])[0], "_forward")


@pytest.mark.parametrize("name", ["11n", "11n-obb"])
@pytest.mark.parametrize("angle", [0, math.pi / 2])
def test_yolo_with_points_on_the_edges_of_boxes(name, angle):
    def align(batch, _outputs):
        batch["bboxes"][:, :4] = (batch["bboxes"][:, :4] * 16).ceil() / 16 + torch.tensor([1, 1, 0, 0]) / 32
        batch["bboxes"][:, 4:] = angle

    assert_taken(compared(losses.yolo_step(name, edit=align)[0])[0], "_forward")


@pytest.mark.parametrize(
    ("name", "output"),
    [(name, output) for name in ("11n", "11n-obb", "26n-seg") for output in ("scores", "boxes")]
    + [("11n-seg", "proto"), ("11n-seg", "mask_coefficient"), ("26n-pose", "kpts")],
)
def test_yolo_with_predictions_that_are_no_numbers(name, output):
    def spoil(_batch, outputs):
        outputs.get("one2many", outputs)[output][1, ..., 1::2] = math.nan

    assert compared(losses.yolo_step(name, edit=spoil)[0])[1].isnan()


def test_an_unknown_assigner_keeps_its_own_code():
    step, criterion = losses.yolo_step("11n")
    criterion.assigner.__class__ = type("TaskAlignedAssigner", (tal.TaskAlignedAssigner,), {})
    assert compared(step)[0]["_forward"] == {"its class is not one that boxwood knows": 1}


@pytest.mark.parametrize(
    ("owner", "name", "override"),
    [
        (tal, "bbox_iou", lambda first, second, **_: (first - second).abs().sum(1, True).neg().div(99).exp()),
        (tal.TaskAlignedAssigner, "iou_calculation", lambda _, first, second: second[:, 2] / 999),
    ],
)
def test_a_programs_own_measure_of_overlap_wins(owner, name, override):
    with mock.patch.object(owner, name, override):
        (reason,) = compared(losses.yolo_step("11n")[0])[0]["_forward"]
    assert reason.startswith("the program has its own")


@pytest.mark.parametrize(
    ("name", "owner", "function"),
    [
        ("26n-seg", tal.TaskAlignedAssigner, "pair_overlaps"),
        ("26n-seg", torch.nn.functional, "binary_cross_entropy_with_logits"),
        ("11n-seg", torch, "einsum"),
    ],
)
def test_a_function_that_the_program_has_wrapped_wins(name, owner, function):
    original = getattr(owner, function)
    with mock.patch.object(owner, function, lambda *args, **options: original(*args, **options) / 2):
        calls, _ = compared(losses.yolo_step(name)[0])
    assert any(reason.endswith(function) for reasons in calls.values() for reason in reasons)


def test_yolo26_compares_the_same_masks_when_boxes_tie():
    corners = torch.tensor([0.05, 0.3]) * torch.rand(3, 6, 2)
    thin = torch.cat([corners, corners + torch.tensor([0.9, 0.02])], 2) + torch.tensor([0, 0.3, 0, 0.3])

    def shrink(_batch, outputs):
        for branch in outputs.values():
            branch["boxes"] /= 3

    assert_taken(compared(losses.yolo_step("26n-seg", thin, edit=shrink)[0])[0], "_forward")


def test_the_masks_of_large_objects_are_left_to_ultralytics():
    calls, _ = compared(losses.yolo_step("26n-seg", losses.shares(3, 2) / 9 + torch.tensor([0, 0, 0.8, 0.8]))[0])
    assert TAKEN not in calls["_forward"] | calls["calculate_segmentation_loss"]


@in_each_precision
@pytest.mark.parametrize("name", losses.POINT_LOSSES)
def test_points(name, dtype):
    step = losses.point_step(name, counts=(3, 1, 7), logits=(3 * torch.randn(3, 5, 9, 11)).to(dtype))
    assert_taken(compared(step, dtype)[0], "loss_masks", "sample_point", "pair_wise_sigmoid_cross_entropy_loss")


@pytest.mark.parametrize(
    "logits",
    [torch.zeros(3, 5, 9, 11), torch.ones(3, 5, 9, 11).tril(), torch.ones(3, 5, 9, 11).tril().log().relu() * math.inf],
    ids=["equal", "many equal", "NaN"],
)
def test_points_whose_uncertainty_ties(logits):
    assert_taken(compared(losses.point_step("mask2former", logits=logits))[0], "loss_masks")


@pytest.mark.parametrize("options", [{"sizes": (24, 24, 17)}, {"counts": (0, 0, 0)}], ids=str)
def test_points_that_are_left_to_transformers(options):
    assert TAKEN not in compared(losses.point_step("mask2former", **options))[0]["loss_masks"]


@in_each_precision
@pytest.mark.parametrize("row", MATCHED, ids=lambda row: row.name)
def test_matched_pairs(row, dtype):
    def rounded(call):
        call["outputs"] = {name: each.to(dtype) for name, each in call["outputs"].items()}

    assert_taken(compared(losses.matched_step(row, rounded), dtype)[0], row.name.rpartition(".")[2])


@pytest.mark.parametrize("row", MATCHED, ids=lambda row: row.name)
@pytest.mark.parametrize("empty", ["objects", "both", "no pairs"])
def test_matched_pairs_with_no_area(row, empty):
    def spoil(call):
        call["targets"][0]["boxes"][1, 2:] = 0
        call["outputs"]["pred_boxes"][0, 0, 2] *= empty != "both"
        call["indices"] = [tuple(each[: 0 if empty == "no pairs" else 3] for each in call["indices"][0])]

    compared(losses.matched_step(row, spoil))


def test_transformers_still_refuses_boxes_that_are_no_numbers():
    step = losses.matched_step(MATCHED[0], lambda call: call["outputs"]["pred_boxes"].fill_(math.nan))
    with boxwood.patch_transformers(), pytest.raises(ValueError, match="boxes1 must be in"):
        losses.outcome(step)


def test_a_row_lists_every_helper_that_it_bypasses():
    assert {row.name: names for row in ROWS if (names := unlisted_helpers(row))} == {}


def test_the_matchers_costs_have_the_same_bits():
    from transformers.models.mask2former import modeling_mask2former as library

    masks, points = 9 * torch.randn(20, 1, 30, 30), torch.rand(1, 999, 2).repeat(20, 1, 1)

    def costs():
        logits = library.sample_point(masks, points, align_corners=False)[:, 0]
        return library.pair_wise_sigmoid_cross_entropy_loss(logits, logits[:7].sigmoid())

    with boxwood.patch_transformers():
        actual = costs()
    assert torch.equal(actual, costs())


def test_a_trial_leaves_the_programs_random_numbers_alone():
    state = torch.get_rng_state()
    for row in ROWS:
        original = inspect.unwrap(pkgutil.resolve_name(row.where))
        assert not trial.failure(original, [partial(row.ours, *[original] * row.takes_original)], row.trial)
    assert torch.equal(torch.get_rng_state(), state)
