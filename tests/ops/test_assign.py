"""The values of `assign_task_aligned` that follow from its definition, at its edges."""

import math

import pytest
import torch

from boxwood import InputError
from boxwood.ops import assign_task_aligned
from tests.contract.case import moved
from tests.contract.cases.assign_task_aligned import grid, scene
from tests.support.stand_in import also_on_stand_in

pytestmark = also_on_stand_in


def in_a_row(boxes, truth, device, scores=None, **options):
    """Predictions at (4, 4), (12, 4) and so on. Returns the matches and the targets as lists."""
    points = torch.tensor([[4.0 + 8 * nth, 4] for nth in range(len(boxes))])
    scores = torch.tensor(scores or [1.0] * len(boxes))[None, :, None]
    tensors = scores, torch.tensor([boxes]).float(), points, torch.tensor([truth]).float(), torch.zeros(1, len(truth))
    results = assign_task_aligned(*moved(tensors, device), **{"metric": "iou"} | options)
    return [result[0].cpu().tolist() for result in results]


def test_targets_are_alignments_scaled_to_the_best_overlap(device):
    boxes, scores = [[0, 0, 8, 8], [0, 0, 16, 8], [0, 0, 24, 8]], [1, 0.64, 0.04]
    matches, targets = in_a_row(boxes, [[0, 0, 32, 8]], device, scores, beta=1)
    assert matches == [0, 0, 0]
    assert targets == pytest.approx([0.75 * alignment / 0.4 for alignment in (0.25, 0.4, 0.15)])


def test_a_contested_point_goes_to_the_closest_object_even_if_that_did_not_claim_it(device):
    boxes = [[0, 0, 15, 8], [0, 0, 16, 8]]
    matches, _ = in_a_row(boxes, [[0, 0, 9, 8], [0, 0, 10, 8], [0, 0, 16, 8]], device, top_k=1)
    assert matches == [2, 2]


def test_the_edge_is_outside_an_upright_box_and_inside_a_rotated_one(device):
    assert in_a_row([[4, 0, 20, 8]] * 3, [[4, 0, 20, 8]], device)[0] == [-1, 0, -1]
    for turned in ([12, 4, 16, 8, 0], [12, 4, 8, 16, 90], [12, 4, 16, 8, -540]):
        assert in_a_row([turned] * 4, [turned], device, metric="probiou") == [[0, 0, 0, -1], [1, 1, 1, 0]]


def test_boxes_with_no_area_have_no_candidates(device):
    assert in_a_row([[0, 0, 8, 8]], [[4, 4, 4, 4], [8, 8, 0, 0], [math.nan] * 4], device) == [[-1], [0]]
    assert in_a_row([[4, 4, 8, 8, 0]], [[4, 4, 0, 8, 0], [4, 4, -8, 8, 0]], device, metric="probiou") == [[-1], [0]]


def test_a_candidate_that_does_not_overlap_is_claimed_unless_that_is_ruled_out(device):
    boxes, truth = [[50, 50, 60, 60]] * 3, [[0, 0, 24, 8]]
    assert in_a_row(boxes, truth, device, top_k=2) == [[0, 0, -1], [0, 0, 0]]
    assert in_a_row(boxes, truth, device, top_k=2, positive_only=True) == [[-1, -1, -1], [0, 0, 0]]


@pytest.mark.parametrize(("metric", "beta"), [("ciou", 6), ("probiou", 6), ("iou", 0)])
@pytest.mark.parametrize(("name", "value"), [("scores", math.nan), ("scores", -1), ("boxes", math.nan)])
def test_a_prediction_that_is_no_number_spoils_the_targets_of_its_image_alone(metric, beta, name, value, device):
    arguments = scene(2, 9, grid(64), metric=metric, beta=beta)
    matches, targets = (result.cpu() for result in assign_task_aligned(**moved(arguments, device)))
    arguments[name][0, matches[0].argmax()] = value
    spoilt = assign_task_aligned(**moved(arguments, device))[1].cpu()
    assert spoilt[0].isnan().all()
    assert torch.equal(spoilt[1], targets[1])


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_a_point_that_is_nowhere_changes_nothing_else(value, device):
    arguments = scene(2, 9, torch.cat([torch.full((1, 2), -99.0), grid(64)]))
    expected = assign_task_aligned(**arguments)
    arguments["points"][0] = value
    torch.testing.assert_close(moved(assign_task_aligned(**moved(arguments, device)), "cpu"), expected)


@pytest.mark.parametrize("label", [3, -2, 0.5, math.nan])
def test_a_label_that_is_no_class_is_refused_or_on_a_gpu_gives_nan(label, device, on_stand_in):
    arguments = scene(2, 9, grid(64))
    arguments["labels"] = arguments["labels"].float()
    arguments["labels"][1, 4] = label
    if device == "cpu" and not on_stand_in:
        with pytest.raises(InputError, match=r"labels.*3 classes"):
            assign_task_aligned(**arguments)
    else:
        assert assign_task_aligned(**moved(arguments, device))[1].cpu().isnan().all(1).tolist() == [False, True]


@pytest.mark.not_on_stand_in
@pytest.mark.parametrize("second", [[0, 1, 2], [0, 0, 9], [0, 1, 80], [0, 9, 0], [2, 0, 0], [0, 2, -1]])
def test_pairs_must_ascend_and_exist(second):
    with pytest.raises(InputError, match=r"pairs.*row 1"):
        assign_task_aligned(**scene(2, 9, grid(64)), pairs=torch.tensor([[0, 1, 2], second]), overlaps=torch.ones(2))


def test_wild_pairs_are_refused_or_on_a_gpu_stay_in_bounds(device, on_stand_in):
    pairs = torch.tensor([[0, 0, 2**40], [0, 0, -5], [0, 0, 3], [7, -1, 3]])
    arguments = scene(1, 2, grid(64)) | {"labels": torch.zeros(1, 2), "pairs": pairs, "overlaps": torch.ones(4)}
    if device == "cpu" and not on_stand_in:
        with pytest.raises(InputError, match="pairs"):
            assign_task_aligned(**arguments)
    else:
        assert assign_task_aligned(**moved(arguments, device))[0].cpu().eq(0).nonzero().tolist() == [[0, 3]]
