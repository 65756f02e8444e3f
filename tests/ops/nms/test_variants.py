"""The other metrics, the search that is not greedy, and the forms of `multiclass_nms` that YOLO needs."""

import pytest
import torch

from benches.workloads import scattered_boxes
from boxwood import InputError, ops
from tests.contract.cases import multiclass_nms, nms, nms_rotated
from tests.ops.nms import test_sizes
from tests.references import nms as reference
from tests.references.nms_rotated import ios_from_iou, probiou
from tests.references.nms_rotated import nms_rotated as rotated_reference
from tests.support.accuracy import assert_identical
from tests.support.programs import reloaded


def specks():
    """Heaps of tiny boxes fill some cells of the grid, and larger boxes lie on them and beside them."""
    heaps = scattered_boxes(40, 3000, 3000, 1, 2)[:, :2].repeat(50, 2)
    return torch.cat([scattered_boxes(2000, 25, 25, 0.05, 0.3) + heaps, scattered_boxes(3000, 3000, 3000, 20, 60)])


SCENES = nms.SCENES | {name: lambda make=make: torch.cat(make())[::3] for name, make in test_sizes.SCENES.items()}


@pytest.mark.parametrize("scene", [*SCENES.values(), specks], ids=[*SCENES, "specks"])
def test_the_grid_is_exact_by_the_smaller_area(scene):
    boxes = scene()
    # With the small boxes first, many are kept before a large one comes that holds them.
    small_first = -(boxes[:, 2:] - boxes[:, :2]).prod(1)
    for threshold, scores in [(0.0, small_first), (0.9, small_first), (0.6, torch.rand(len(boxes)))]:
        expected = reference.nms(boxes, scores, threshold, metric="ios")
        assert_identical(ops.nms(boxes, scores, threshold, metric="ios"), expected, f"at {threshold}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("farthest", [13, 18])
def test_huge_boxes_beyond_the_last_cell(dtype, farthest):
    """As from a decoder that has diverged. Listed cell by cell, they would take all memory."""
    sides = 10 ** (5 + (farthest - 5) * torch.rand(300, 2))
    corners = 5 * sides * torch.rand(300, 2)
    boxes = torch.cat([scattered_boxes(2700, 1000, 1000, 5, 60), torch.cat([corners, corners + sides], 1)]).to(dtype)
    scores = torch.rand(len(boxes))
    expected = reference.nms(boxes, scores, 0.5, metric="ios")
    assert_identical(ops.nms(boxes, scores, 0.5, metric="ios"), expected)
    assert_identical(ops.merge_boxes(boxes, scores, 0.5, metric="ios")[2], expected)
    _, _, keep, groups = ops.merge_boxes(boxes, scores, 0.5, metric="ios", method="weighted")
    assert_identical(groups[keep], torch.arange(len(keep)))


def all_pairs(boxes, metric):
    if metric == "probiou":
        return probiou(boxes[:, None], boxes)
    iou = ops.box_iou_rotated(boxes, boxes)
    return iou if metric == "iou" else ios_from_iou(iou, boxes[:, None], boxes)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e9), (1e-100, 0), (1e100, 0)])
@pytest.mark.parametrize("greedy", [True, False])
def test_thin_rotated_boxes_meet_all_their_rivals(scale, shift, greedy):
    """Lines of many lengths and widths, in bundles whose members lie beside and across each other."""
    lines = (torch.rand(40, 5) * torch.tensor([500, 500, 200, 6, 180]) + torch.tensor([0, 0, 30, 1, 0])).repeat(30, 1)
    lines[:, 2:4] *= 4 ** torch.randn(len(lines), 2).mul(0.4)
    lines[:, [0, 1, 4]] += 4 * torch.randn(len(lines), 3) * torch.rand(len(lines), 1)
    lines[::3] = lines[::3, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])
    boxes = lines.double() * torch.tensor([scale] * 4 + [1], dtype=torch.float64) + torch.tensor(
        [shift, -shift, 0, 0, 0]
    )
    scores, table = torch.rand(len(boxes)), ops.box_iou_rotated(boxes, boxes).numpy()
    rows, labels = torch.arange(len(boxes))[:, None], torch.zeros(len(boxes))

    def overlap(box, others):
        return table[int(box[0]), others[:, 0].astype(int)]

    for threshold in [0.0, 0.03125, 0.125, 0.25, 0.5, 0.75]:
        expected = reference.suppress(rows, scores, labels, threshold, None, None, overlap, greedy)
        assert len(expected) < len(boxes)
        assert_identical(ops.nms_rotated(boxes, scores, threshold, greedy=greedy), expected)


@pytest.mark.parametrize("scene", ["many kept", "all sizes", "huge", "strips", "a pile", "degenerate"])
@pytest.mark.parametrize(("metric", "greedy"), [("iou", False), ("ios", True), ("probiou", True), ("probiou", False)])
def test_rotated_boxes_meet_all_their_rivals(scene, metric, greedy):
    """The search must find whatever a table of all pairs does."""
    boxes, scores, *_ = nms_rotated.turned(nms.awkward, SCENES[scene]).values()
    table = all_pairs(boxes.double(), metric).float().numpy()
    rows, labels = torch.arange(len(boxes))[:, None], torch.zeros(len(boxes))

    def overlap(box, others):
        return table[int(box[0]), others[:, 0].astype(int)]

    for threshold in [0.0, 0.02, 0.5, 0.8]:
        expected = reference.suppress(rows, scores, labels, threshold, None, None, overlap, greedy)
        assert_identical(ops.nms_rotated(boxes, scores, threshold, metric=metric, greedy=greedy), expected)
        first = ops.nms_rotated(boxes, scores, threshold, max_output=120, metric=metric, greedy=greedy)
        assert_identical(first, expected[:120])


def test_a_dropped_box_has_a_say_unless_the_search_is_greedy(device):
    boxes = torch.tensor([[x, 0.0, 10, 10, 0] for x in (0, 3, 6)], device=device)
    scores = torch.tensor([3.0, 2, 1], device=device)
    assert ops.nms_rotated(boxes, scores, 0.5).tolist() == [0, 2]
    assert ops.nms_rotated(boxes, scores, 0.5, greedy=False).tolist() == [0]


@pytest.mark.parametrize("threshold", [-0.5, 1.0])
def test_thresholds_at_which_all_or_no_pairs_clash(threshold, device):
    boxes = torch.tensor([[0.0, 0, 9, 9], [2, 2, 3, 3], [50, 50, 60, 60], [5, 5, 5, 5], [9, 9, 0, 0]], device=device)
    scores, expected = -torch.arange(5.0, device=device), [0] if threshold < 0 else list(range(5))
    assert ops.nms(boxes, scores, threshold, metric="ios").tolist() == expected
    turned = torch.column_stack([boxes, scores])
    assert ops.nms_rotated(turned, scores, threshold, metric="probiou", greedy=False).tolist() == expected


def test_best_class_leaves_other_classes_alone(device):
    boxes = torch.tensor([[[5.0, 5, 10, 10], [5, 6, 10, 10]]], device=device)
    scores = torch.tensor([[[0.9, 0.8, 0.5], [0.1, 0.7, 0.2]]], device=device)

    def detect(**options):
        indices, labels, counts = ops.multiclass_nms(boxes, scores, 0.5, 6, fmt="cxcywh", **options)
        return torch.stack([indices[0], labels[0]], 1)[: counts[0]].tolist()

    assert detect() == [[0, 0], [0, 1], [0, 2]]
    assert detect(best_class=True) == [[0, 0], [1, 1]]
    assert detect(best_class=True, class_agnostic=True) == detect(class_agnostic=True) == [[0, 0]]


class Variants(torch.nn.Module):
    """Some calls end in a default, which torch drops from them."""

    def forward(self, boxes, turned, scores, classes):
        return (
            ops.nms(boxes, scores, 0.5, metric="ios"),
            ops.batched_nms(boxes, scores, classes.argmax(1), 0.5, metric="ios"),
            ops.nms_rotated(turned, scores, 0.5, metric="probiou"),
            ops.nms_rotated(turned, scores, 0.5, greedy=False),
            ops.multiclass_nms(turned[None, :, :4], classes[None], 0.5, 30, fmt="cxcywh")[0],
            ops.multiclass_nms(boxes[None], classes[None], 0.5, 30, best_class=True)[0],
        )


def variant_inputs():
    arguments = nms.typical(1)
    turned = nms_rotated.turned(lambda: arguments)["boxes"]
    return arguments["boxes"], turned, arguments["scores"], torch.rand(len(turned), 3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, inputs: reloaded(torch.export.export(model, inputs)),
        lambda model, _: torch.fx.symbolic_trace(model),
    ],
    ids=["compiled", "exported", "traced"],
)
def test_graphs_keep_the_settings(convert):
    inputs = variant_inputs()
    assert_identical(convert(Variants(), inputs)(*inputs), Variants()(*inputs))


def test_operators_can_be_called_without_the_later_settings():
    boxes, scores, *_ = nms_rotated.turned(nms.typical, 0).values()
    operators, expected = torch.ops.boxwood, rotated_reference(boxes, scores, 0.3, greedy=False)
    assert_identical(operators.nms_rotated(boxes, scores, None, 0.3, None, None, greedy=False), expected)
    head = multiclass_nms.head(1, 20, 3).values()
    assert_identical(operators.multiclass_nms(*head, 0.5, 9, None, False), ops.multiclass_nms(*head, 0.5, 9))


@pytest.mark.parametrize(
    ("name", "settings"), [("soft_nms", (0.3, 0.5, 0.1, "linear")), ("merge_boxes", (0.3, "iou", "union"))]
)
def test_an_operator_without_a_gpu_kernel_names_missing_boxes(name, settings):
    with pytest.raises(InputError, match="boxes: expected a tensor"):
        getattr(torch.ops.boxwood, name)(None, torch.rand(3), None, *settings)
