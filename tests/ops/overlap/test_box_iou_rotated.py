"""Rotated IoU against exact polygon clipping, on the boxes that are hard to get right."""

from math import cos, inf, nan, radians, sin

import pytest
import torch
import torchvision

import boxwood
from benches import workloads
from boxwood import InputError, ops
from boxwood._decompositions.box_iou_rotated import box_iou_rotated as decomposition
from tests.contract.cases.box_iou_rotated import scattered
from tests.contract.oracle import evaluate
from tests.references.box_iou_rotated import clipped
from tests.support.accuracy import assert_identical
from tests.support.stand_in import also_on_stand_in

with_torchvisions = pytest.mark.skipif(
    not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="this torchvision has no rotated IoU"
)

COUNT = 300
both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def iou(first, second, dtype=torch.float32):
    return float(ops.box_iou_rotated(torch.tensor([first], dtype=dtype), torch.tensor([second], dtype=dtype)))


def with_gradients(first, second):
    arguments = {"boxes1": first, "boxes2": second, "aligned": True}
    (output,), gradients = evaluate(ops.box_iou_rotated, arguments, ["boxes1", "boxes2"], layout=torch.ones_like)
    return output, *gradients


def magnitudes(low, high, *shape):
    return 10 ** (low + (high - low) * torch.rand(COUNT, *shape, dtype=torch.float64))


def slid(boxes, along, aside):
    """Moved by these shares of their own width and height."""
    x, y, width, height, angle = *boxes.T[:4], boxes[:, 4].deg2rad()
    x = x + along * width * angle.cos() + aside * height * angle.sin()
    y = y - along * width * angle.sin() + aside * height * angle.cos()
    return torch.column_stack([x, y, boxes[:, 2:]])


def quarter_turned(boxes):
    return boxes[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])


def nudged(boxes):
    return boxes * (1 + magnitudes(-16, -3, 1) * torch.randn(COUNT, 5))


def thin(boxes):
    boxes[:, 3] *= magnitudes(-7, -1)
    return boxes


def share(*choices):
    return torch.tensor(choices)[torch.randint(len(choices), (COUNT,))]


# From typical boxes to a pair for each.
FAMILIES = {
    "unrelated": lambda boxes: (boxes, scattered(COUNT).double()),
    "equal": lambda boxes: (boxes, boxes.clone()),
    "sides swapped": lambda boxes: (boxes, quarter_turned(boxes)),
    "half a turn apart": lambda boxes: (boxes, boxes + torch.tensor([0, 0, 0, 0, 180])),
    "nearly equal": lambda boxes: (boxes, nudged(boxes)),
    "nearly equal, sides swapped": lambda boxes: (boxes, nudged(quarter_turned(boxes))),
    "sharing edges": lambda boxes: (boxes, slid(boxes, share(0, 1 / 3, 0.5, 1), share(0, 0, 1))),
    "nearly sharing edges": lambda boxes: (boxes, nudged(slid(boxes, share(0, 1 / 3, 1), share(0, 0, 1)))),
    "nested in a corner": lambda boxes: (boxes, slid(boxes, 0.25, 0.25) * torch.tensor([1, 1, 0.5, 0.5, 1])),
    "thin across a box": lambda boxes: (thin(boxes), scattered(COUNT).double()),
    "thin and nearly equal": lambda boxes: (thin(boxes), nudged(boxes)),
    "thin and sharing edges": lambda boxes: (thin(boxes), slid(boxes, share(0, 0.5), share(0, 0.5, 1))),
    "tiny": lambda boxes: (tiny := boxes * torch.tensor([0.01, 0.01, 1e-5, 1e-5, 1]), slid(tiny, 0.7, share(0, 2))),
    "far from the origin": lambda boxes: (far := boxes + torch.tensor([1e7, -3e6, 0, 0, 0]), slid(far, 0.3, 0.1)),
}
every_family = pytest.mark.parametrize("family", FAMILIES)


@also_on_stand_in
@every_family
@both_precisions
@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
def test_against_exact_clipping(family, dtype, scale):
    lengths = torch.tensor([scale] * 4 + [1], dtype=torch.float64)
    first, second = ((boxes * lengths).to(dtype) for boxes in FAMILIES[family](scattered(COUNT).double()))
    actual, *gradients = with_gradients(first, second)
    assert (actual - clipped(first, second, aligned=True)).abs().max() < 1e-4
    assert actual.min() >= 0
    assert actual.max() <= 1
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert_identical(ops.box_iou_rotated(second, first, aligned=True), actual)
    assert_identical(ops.box_iou_rotated(first[:40], second[:40]).diagonal(), actual[:40])


@every_family
def test_decomposition_against_exact_clipping(family):
    first, second = (boxes.requires_grad_() for boxes in FAMILIES[family](scattered(COUNT).double()))
    actual = decomposition(first, second, True)
    assert (actual - clipped(first.detach(), second.detach(), aligned=True)).abs().max() < 1e-4
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(actual.sum(), [first, second]))


@also_on_stand_in
@both_precisions
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([5, 7, 60, 20, 30], [5, 7, 20, 60, 120], 1),
        ([0, 0, 60, 20, 30], [20 * cos(radians(30)), -20 * sin(radians(30)), 60, 20, 30], 0.5),
        ([0.5, 0.5, 0.004, 0.004, 0], [0.506, 0.5, 0.004, 0.004, 0], 0),
        ([100, 100, 1e-7, 900, 7], [110, 120, 200, 240, 11], 0),
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, 45], 2**-0.5),
        ([0, 0, 6, 2, 0], [0, 0, 6, 2, 90 + 360 * 2**15], 0.2),
    ],
)
def test_known_pairs(first, second, expected, dtype):
    assert iou(first, second, dtype) == pytest.approx(expected, abs=1e-6)


@also_on_stand_in
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_areas_that_float64_cannot_hold(scale):
    assert iou([0, 0, 6 * scale, 2 * scale, 0], [0, 0, 6 * scale, 2 * scale, 90], torch.float64) == pytest.approx(0.2)


@also_on_stand_in
def test_recorded_detections():
    boxes = workloads.recorded("mtcnn_astronaut_rotated")[0]
    assert ops.box_iou_rotated(boxes[[1553, 2287]], boxes[[2287, 1553]], True).tolist() == pytest.approx(
        [0.3418] * 2, abs=5e-5
    )
    actual = ops.box_iou_rotated(boxes[::13], boxes[::13])
    assert (actual - clipped(boxes[::13], boxes[::13])).abs().max() < 1e-6
    assert_identical(actual.T, actual)


@also_on_stand_in
@with_torchvisions
def test_angles_turn_as_torchvisions_do():
    first, second = scattered(50), scattered(60)
    expected = torchvision.ops.box_iou(first, second, "cxcywhr")
    torch.testing.assert_close(ops.box_iou_rotated(first, second), expected, atol=1e-4, rtol=0)


@both_precisions
@with_torchvisions
def test_patched_torchvision_is_right_and_keeps_its_dtype(dtype):
    first, second = (boxes.to(dtype) for boxes in FAMILIES["sharing edges"](scattered(COUNT).double()))
    with boxwood.patch_torchvision():
        actual = torchvision.ops.box_iou(first[:50], second[:50], "cxcywhr")
    assert_identical(actual, ops.box_iou_rotated(first[:50], second[:50]).float())


@also_on_stand_in
@pytest.mark.parametrize(
    ("column", "value"),
    [*((column, value) for column in range(5) for value in (nan, inf, -inf)), (2, 0), (3, 0), (2, -5), (3, -5)],
)
def test_box_that_is_not_finite_or_has_no_area(column, value):
    first, second = scattered(9, side=3), scattered(9, side=3)
    expected = with_gradients(first, second)
    first[4, column] = value
    for actual, clean in zip(with_gradients(first, second), expected, strict=True):
        assert_identical(actual.abs(), clean.abs().index_fill(0, torch.tensor(4), 0))
    assert not ops.box_iou_rotated(first, first)[4].any()


@also_on_stand_in
def test_equal_boxes_have_an_iou_of_one_and_no_gradient():
    boxes = scattered(50).double()
    output, *gradients = with_gradients(boxes, boxes)
    assert (output == 1).all()
    assert all(gradient.abs().max() < 1e-15 for gradient in gradients)


@also_on_stand_in
def test_boxes_that_are_apart_get_no_gradient_from_a_logarithm():
    boxes = torch.tensor([[0, 0, 60, 2, 45.0], [9, 9, 60, 2, 45]], requires_grad=True)
    ops.box_iou_rotated(boxes[:1], boxes[1:]).log().sum().backward()
    assert not boxes.grad.any()


def test_descent_on_the_iou_finds_the_target():
    target = scattered(20) + torch.tensor([0, 0, 20, 20, 0])
    boxes = (target + torch.tensor([4, -3, 6, -5, 15])).requires_grad_()
    optimizer = torch.optim.Adam([boxes], 0.2)
    for _ in range(150):
        optimizer.zero_grad()
        (1 - ops.box_iou_rotated(boxes, target, aligned=True)).sum().backward()
        optimizer.step()
    assert ops.box_iou_rotated(boxes, target, aligned=True).min() > 0.97


@also_on_stand_in
def test_batches_that_do_not_broadcast():
    with pytest.raises(InputError, match=r"boxes2: .*broadcast.*\[2, 4, 5\]"):
        ops.box_iou_rotated(scattered(2, 4), scattered(3, 4))
