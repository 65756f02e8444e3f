"""torchvision's upright `box_iou` and its relatives under the patch."""

import pickle

import pytest
import torch
import torchvision
from torchvision.models.detection.rpn import RegionProposalNetwork

import boxwood
from tests.contract.cases.box_iou import scattered
from tests.integrations.programs import boxes
from tests.support.accuracy import assert_identical
from tests.support.calls import TAKEN, counted, spying_on_kernel

NAMES = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
every_function = pytest.mark.parametrize("function", [getattr(torchvision.ops, name) for name in NAMES], ids=NAMES)


@pytest.fixture
def native():
    with spying_on_kernel("box_iou") as spy:
        yield spy


@every_function
def test_it_is_ours_until_the_patch_is_undone(function, native):
    def with_gradient():
        result = function(first, boxes2=second)
        return result, *torch.autograd.grad(result.sum(), first)

    first, second = scattered(7).requires_grad_(), scattered(20)
    expected = with_gradient()
    with boxwood.patch_torchvision():
        torch.testing.assert_close(with_gradient(), expected)
    assert_identical(with_gradient(), expected)
    assert native.call_count == 1


@every_function
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float16, torch.float64], ids=str)
def test_results_have_torchvisions_dtype(function, dtype):
    first, second = scattered(7).round().to(dtype), scattered(20).round().to(dtype)
    with boxwood.patch_torchvision():
        result = function(first, second)
    assert result.dtype == function(first, second).dtype
    torch.testing.assert_close(result.float(), function(first.float(), second.float()))


@pytest.mark.parametrize("scale", [1, 0.01], ids=["pixels", "normalised"])
@pytest.mark.parametrize("way", ["backward", "torch.func", "compiled"])
def test_the_complete_loss_of_a_flat_box_has_a_gradient(scale, way):
    flat, target = scale * torch.tensor([[10.0, 50, 70, 50]]), scale * torch.tensor([[20.0, 40, 60, 64]])

    def loss(boxes):
        return torchvision.ops.complete_box_iou_loss(boxes, target.to(boxes), "sum")

    def gradient(function, boxes):
        return torch.autograd.grad(function(boxes.requires_grad_()), boxes)[0]

    assert gradient(loss, flat.clone()).isnan().any()
    # The limit from a box that is all but flat, except for the overlap, which only such a box has.
    nearly = flat.double() + torch.tensor([0, 0, 0, 1e-12])
    expected = gradient(lambda boxes: loss(boxes) + torchvision.ops.box_iou(boxes, target.double()).sum(), nearly)
    with boxwood.patch_torchvision():
        function = torch.compile(loss, fullgraph=True, backend="aot_eager") if way == "compiled" else loss
        actual = torch.func.grad(loss)(flat) if way == "torch.func" else gradient(function, flat)
    torch.testing.assert_close(actual, expected.float())


def test_another_eps_stays_with_torchvision():
    first, second = scattered(7), scattered(20)
    with boxwood.patch_torchvision():
        result = torchvision.ops.distance_box_iou(first, second, eps=100.0)
    assert_identical(result, torchvision.ops.distance_box_iou(first, second, eps=100.0))
    assert not torch.allclose(result, torchvision.ops.distance_box_iou(first, second))


def test_a_model_that_was_built_before_gains_and_can_be_pickled(native):
    network = RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, {}, {}, 0.7)
    arguments = [scattered(200)], [{"boxes": scattered(4)}]
    expected = network.assign_targets_to_anchors(*arguments)
    with boxwood.patch_torchvision():
        assert_identical(network.assign_targets_to_anchors(*arguments), expected)
        assert b"boxwood" not in pickle.dumps(network)
    assert native.call_count == 1


@every_function
def test_compiled(function):
    first, second = scattered(7), scattered(20)
    with boxwood.patch_torchvision():
        compiled = torch.compile(lambda *boxes: function(*boxes), fullgraph=True, backend="eager")
        assert_identical(compiled(first, second), function(first, second))


LOSSES = [getattr(torchvision.ops, f"{kind}_box_iou_loss") for kind in ("generalized", "distance", "complete")]


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_of_normalised_boxes_stay_with_torchvision(loss):
    first, second = boxes(5, 0.5), boxes(5, 0.5)
    with boxwood.patch_torchvision(), counted() as calls:
        loss(first, second), loss(200 * first, 200 * second)
    assert calls == {loss.__name__: {TAKEN: 1, "its eps could show, as on normalised boxes": 1}}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_tangent_of_a_loss_is_its_finite_difference(loss):
    box, target, step = torch.tensor([[[10.0, 10, 70, 30]], [[20, 5, 50, 64]], [[0, 0, 0, 1]]]).double()
    with boxwood.patch_torchvision():
        _, tangent = torch.func.jvp(lambda box: loss(box, target), (box,), (step,))
    torch.testing.assert_close(tangent, (loss(box + 1e-5 * step, target) - loss(box - 1e-5 * step, target)) / 2e-5)
